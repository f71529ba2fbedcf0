"""The shared style of plots. It avoids pyplot, so it needs no display and does not affect the user's figures."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from vacform.errors import VacformError
from vacform.support.files import atomic_write

# Okabe and Ito's palette, which is safe for colour-blind readers.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#999999", "#F0E442")


def get_colours(names: Iterable[str]) -> dict[str, str]:
    """Return a colour of PALETTE for each name, assigned in sorted order."""
    return {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(sorted(names))}


@contextmanager
def create_panels(path: str | os.PathLike[str], count: int) -> Iterator[list[Axes]]:
    """Yield `count` axes side by side, and save them to `path` when the block succeeds."""
    formats = FigureCanvasBase.get_supported_filetypes()
    if Path(path).suffix.lower()[1:] not in formats:
        raise VacformError(f"unknown image format for {str(path)!r}: end it in .png, .pdf or .svg")
    figure = Figure(figsize=(4.6 * count, 3.6), layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    with atomic_write(path) as temporary:
        yield axes
        buffer = io.BytesIO()  # a full disk then gives an OSError, whichever backend draws the format
        figure.savefig(buffer, format=Path(path).suffix.lower()[1:], dpi=110)
        temporary.write_bytes(buffer.getvalue())
