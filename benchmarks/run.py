"""`make bench`: every feature through every interface, against a baseline, as a table and a plot.

Each module of benchmarks/speed that defines `measure_comparisons` runs in a separate single-threaded process. The total
is about five minutes; use an idle machine. To run one module alone: `python -m benchmarks.speed.compute --help`.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from common.comparison import Comparison, Settings
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vacform.support.plotting import get_colours
from vacform.support.tables import format_table

BENCHMARKS_DIRECTORY = Path(__file__).parent
SCRIPTS = [
    path.stem
    for path in sorted(BENCHMARKS_DIRECTORY.glob("speed/*.py"))
    if "\ndef measure_comparisons(" in path.read_text("utf-8")
]
FIRST_FEATURE = "vacancy energies"


def run_script(script, options):
    """Return a script's rows, or None if it failed."""
    with tempfile.NamedTemporaryFile("r") as rows:
        command = [sys.executable, __file__, "--only", script, "--rows-file", rows.name, *["--quick"] * options.quick]
        one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        start_time = time.monotonic()
        status = subprocess.call(command, env=os.environ | one_thread, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        print(f"{script}: {'FAILED after ' * bool(status)}{time.monotonic() - start_time:.0f} s", file=sys.stderr)
        return None if status else load_rows(rows.name)


def save_rows(rows, path):
    Path(path).write_text(json.dumps([asdict(row) for row in rows], indent=1) + "\n")


def load_rows(path):
    return [Comparison(**row) for row in json.loads(Path(path).read_text())]


def sort_rows(rows):
    """Sort by feature, interface and baseline, each in order of first appearance, and then by size."""
    features = [FIRST_FEATURE, *(row.feature for row in rows)]
    interfaces = [(row.feature, row.interface) for row in rows]
    pairs = [(row.feature, row.interface, row.baseline) for row in rows]

    def get_sort_key(row):
        interface = row.feature, row.interface
        return (
            features.index(row.feature),
            interfaces.index(interface),
            pairs.index((*interface, row.baseline)),
            row.atoms,
        )

    return sorted(rows, key=get_sort_key)


def format_number(value):
    return f"{float(f'{value:.3g}'):,.10g}"


def format_duration(seconds):
    size, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns")) if seconds >= pair[0])
    return f"{format_number(seconds / (size or 1e-9))} {unit}"


def format_results(rows):
    return format_table(
        [
            {
                "feature": row.feature,
                "through": row.interface,
                "atoms": f"{row.atoms:,}",
                "vacform": f"{format_duration(row.seconds)}/{row.unit}",
                "baseline": row.baseline,
                "baseline's time": f"{format_duration(row.baseline_seconds)}/{row.unit}",
                "vacform is faster by": f"{format_number(row.baseline_seconds / row.seconds)}×",
            }
            for row in rows
        ]
    )


def plot_results(rows, path):
    """One line for each feature and baseline, with a dot for each interface at its largest size."""
    lines = {}
    for row in rows:
        lines.setdefault((row.feature, row.baseline), {})[row.interface] = row.baseline_seconds / row.seconds
    colour = get_colours({row.interface for row in rows})
    figure = Figure(figsize=(9, 1.3 + 0.3 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for height, ratios in enumerate(lines.values()):
        axes.plot([1, min(ratios.values())], [height] * 2, color="0.8", linewidth=1.5, zorder=1)
        for index, (interface, ratio) in enumerate(ratios.items()):
            axes.scatter(ratio, height + 0.16 * (index - (len(ratios) - 1) / 2), color=colour[interface], zorder=2)
        low, high = (f"{float(f'{extremum(ratios.values()):.2g}'):,.10g}" for extremum in (min, max))
        text = f"{low}×" if low == high else f"{low} to {high}×"
        axes.annotate(text, (max(ratios.values()), height), (9, 0), textcoords="offset points", va="center", size=9)
    axes.axvline(1, color="0.3", linewidth=1)
    axes.set_yticks(
        range(len(lines)), [f"{feature} vs {baseline}".replace("`", "") for feature, baseline in lines], size=9
    )
    axes.set(xscale="log", xlabel="times faster than the baseline, on one core", ylim=(len(lines) - 0.4, -0.6))
    axes.set_xlim(right=axes.get_xlim()[1] * 8)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    keys = [Line2D([], [], marker="o", linestyle="", color=value, label=name) for name, value in colour.items()]
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only small cases, as a smoke test")
    parser.add_argument("--only", nargs="*", choices=SCRIPTS, default=SCRIPTS, help="other scripts' rows are reused")
    parser.add_argument(
        "--output", type=Path, default=BENCHMARKS_DIRECTORY.parent / "build/bench", help="default: build/bench"
    )
    parser.add_argument("--rows-file", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rows_file:
        sys.path[0] = str(BENCHMARKS_DIRECTORY.parent)
        script = importlib.import_module(f"benchmarks.speed.{options.only[0]}")
        save_rows(list(script.measure_comparisons(Settings(options.quick))), options.rows_file)
        return

    output = options.output / "quick" if options.quick else options.output
    output.mkdir(parents=True, exist_ok=True)
    failed = []
    for script in options.only:
        (output / f"{script}.json").unlink(missing_ok=True)
        if (rows := run_script(script, options)) is None:
            failed.append(script)
        else:
            save_rows(rows, output / f"{script}.json")
    paths = [output / f"{script}.json" for script in SCRIPTS]
    if rows := sort_rows([row for path in paths if path.exists() for row in load_rows(path)]):
        (output / "speed.md").write_text(format_results(rows) + "\n", encoding="utf-8")
        plot_results(rows, output / "speed.png")
        print(f"{format_results(rows)}\n\nWrote speed.md and speed.png in {output}")
    if failed:
        raise SystemExit(f"These scripts failed, so their rows are missing: {', '.join(failed)}")


if __name__ == "__main__":
    main()
