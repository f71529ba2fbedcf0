"""The manual's LAMMPS examples run on a hot alloy, with the model of the potential that LAMMPS ships."""

import re
from pathlib import Path

import pytest

from .snippets import MEAM, MEAM_MODEL, NVE, format_crystal

EXPAND = "change_box all x scale 1.015 y scale 1.015 z scale 1.015 remap\n"  # to about zero pressure
DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
EXAMPLES = {
    f"{Path(page).stem}-{index}": block
    for page in ("reference/compute-vacform.md", "reference/fix-vacform.md", "how-to/lammps.md")
    for index, block in enumerate(
        re.findall(r"```lammps\n(.*?)```", (DOCS_DIRECTORY / page).read_text("utf-8"), re.DOTALL)
    )
    if "group-ID" not in block
}


def build_script(example):
    has_null = "NULL output" in example
    pair_commands = f"{MEAM[:-1]} Al\n" if has_null else MEAM
    example = example.replace("vacform CoCrFeNi ", f"vacform {MEAM_MODEL} ")
    region = "region gauge block INF INF INF INF 0 2\n"
    setup = f"{format_crystal(types=4 + has_null)}{EXPAND}{pair_commands}{NVE}{region}"
    return f'{setup}{example}run 100\nprint "mean $(c_ev[1])"\n'


@pytest.fixture(scope="module")
def outcomes(run_scripts):
    assert len(EXAMPLES) >= 6
    return run_scripts({name: build_script(example) for name, example in EXAMPLES.items()}, 1)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_gives_plausible_formation_energy(outcomes, name):
    (mean,) = outcomes[name].read_printed("mean")
    assert 1.2 < mean < 1.9
