"""The includes of csrc/ point down its layers, and form no cycle between directories."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[2] / "csrc"

# From low to high. The directories of one layer may depend on each other in one direction only.
LAYERS = [
    ["support"],
    ["math"],
    ["geometry", "simd", "io"],
    ["vacancy", "lattice"],
    ["barriers", "lattice_energy"],
    ["kmc", "loading"],
]
LAYER_INDICES = {directory: index for index, layer in enumerate(LAYERS) for directory in layer}

# The directory of csrc/src that each header of csrc/include/vacform belongs to.
PUBLIC_HEADERS = {
    "support": ["device", "error", "random"],
    "geometry": ["atoms"],
    "io": ["model"],
    "vacancy": ["domain", "evaluator", "features", "local_pressure", "predictor", "reference", "site_predictor"],
    "lattice": ["lattice"],
    "barriers": ["barriers"],
    "kmc": ["lattice_state"],
}
HEADER_DIRECTORIES = {f"vacform/{name}.hpp": owner for owner, names in PUBLIC_HEADERS.items() for name in names}


def get_directory(path):
    return HEADER_DIRECTORIES.get(path, path.split("/")[0])


@pytest.fixture(scope="module")
def includes():
    """Every (including file, included file) of the core, as paths relative to the include directories."""
    return [
        (path.relative_to(root).as_posix(), included)
        for root in (CSRC / "src", CSRC / "include")
        for path in root.rglob("*.*")
        for included in re.findall(r'^#include "(.+)"', path.read_text(encoding="utf-8"), re.MULTILINE)
    ]


def test_every_directory_has_a_layer(includes):
    assert {get_directory(path) for pair in includes for path in pair} == set(LAYER_INDICES)


def test_no_file_includes_a_higher_layer(includes):
    violations = [
        (source, included)
        for source, included in includes
        if LAYER_INDICES[get_directory(included)] > LAYER_INDICES[get_directory(source)]
    ]
    assert not violations


def test_directories_form_no_cycle(includes):
    graph = TopologicalSorter()
    for source, included in includes:
        if get_directory(source) != get_directory(included):
            graph.add(get_directory(source), get_directory(included))
    assert next(graph.static_order()) == "support"  # a cycle raises CycleError


def test_public_headers_include_no_private_header(includes):
    assert not [pair for pair in includes if pair[0].startswith("vacform/") and not pair[1].startswith("vacform/")]
