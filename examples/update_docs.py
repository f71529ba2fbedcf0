"""Copy the plots and tables of completed example runs into the manual.

Usage: python examples/update_docs.py runs/paper-quick runs/shock ...
"""

import re
import sys
from pathlib import Path

from PIL import Image

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"


def update_fragment(run_directory: Path) -> None:
    """Replace docs/generated/NAME.md and its images with the results in `run_directory`."""
    plots = sorted(run_directory.glob("*.png"))
    results_path = run_directory / "results.md"
    if not plots or not results_path.is_file():
        sys.exit(f"expected results.md and a .png file in {run_directory}: run the example to completion first")
    is_paper = plots[0].stem.startswith("figure")
    name = "paper" if is_paper else plots[0].stem
    fragment_path = DOCS_DIRECTORY / "generated" / f"{name}.md"
    if not fragment_path.is_file():
        sys.exit(f"the manual has no results for {name}: create {fragment_path}, and include it in a page")
    results = results_path.read_text(encoding="utf-8").strip()
    links = ""
    for plot in plots:
        image_name = f"paper-{plot.name}" if is_paper else plot.name
        Image.open(plot).convert("RGB").quantize(128).save(DOCS_DIRECTORY / "images" / image_name, optimize=True)
        links += f"![{plot.stem}](../images/{image_name})\n\n"
    links = re.sub(r"!\[figure(\d)\]", r"**Fig. \1**\n\n![Fig. \1]", links)
    fragment_path.write_text(f"{links}{results}\n", encoding="utf-8")
    print(f"Updated {fragment_path}. Check the text of the page that includes it.")


if __name__ == "__main__":
    for argument in sys.argv[1:] or sys.exit(__doc__):
        update_fragment(Path(argument))
