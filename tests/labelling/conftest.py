import json

import pytest
from ase.calculators.lammps import Prism
from threadpoolctl import threadpool_limits

from vacform.labelling import read_recipe
from vacform.labelling.cell import label_cell
from vacform.labelling.engine import Engine
from vacform.lammps import start

ELEMENTS = ["Co", "Cr", "Fe", "Ni"]


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items()) + "}"
    return (
        f"[{', '.join(map(format_toml, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)
    )


@pytest.fixture(autouse=True, scope="package")
def one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def write_recipe(tmp_path_factory, require_potential):
    """Writes a recipe for one 108-atom CoCrFeNi cell. The arguments replace its keys; None removes one of `cells`."""
    require_potential("FeNiCrCoCu-heafixed.setfl")

    def write_file(cells=(), directory=None, **top_level):
        elements = top_level.get("elements", ELEMENTS)
        values = {
            "elements": elements,
            "potential": {
                "pair_style": "eam/alloy",
                "pair_coeff": f"* * FeNiCrCoCu-heafixed.setfl {' '.join(elements)}",
            },
            "crystal": {"lattice": "fcc", "lattice_constant": 3.54, "repeat": 3},
        } | top_level
        group = {"count": 1, "sites": 8, "temperatures_K": []} | dict(cells)
        if not {"host", "frames", "structures", "strain_grid", "random_strains"} & group.keys():
            group["random_strains"] = {"count": 0}
        if {"frames", "structures"} & group.keys():
            del group["count"]
        values["cells"] = [{key: value for key, value in group.items() if value is not None}]
        path = (directory or tmp_path_factory.mktemp("recipe")) / "recipe.toml"
        path.write_text("".join(f"{key} = {format_toml(value)}\n" for key, value in values.items()), encoding="utf-8")
        return path

    return write_file


@pytest.fixture(scope="session")
def label_one_cell(write_recipe):
    """Labels one cell of such a recipe in this process. Returns its (state, frames) pairs and the drop counts."""

    def run_labeller(cells=(), cell_index=0, **top_level):
        recipe = read_recipe(write_recipe(cells, **top_level))
        with Engine(recipe.potential) as engine:
            return label_cell(engine, recipe, (0, cell_index))

    return run_labeller


@pytest.fixture(scope="session")
def engine(write_recipe):
    with Engine(read_recipe(write_recipe()).potential) as engine:
        yield engine


@pytest.fixture
def load_plain_lammps(write_recipe):
    """PlainLammpsCalculator LAMMPS with a cell loaded, which shares nothing with the labeller but the potential."""
    lammps, potential = start(), read_recipe(write_recipe()).potential

    def load_cell(cell_matrix, positions, species):
        prism = Prism(cell_matrix)
        box = "0 {} 0 {} 0 {} {} {} {}".format(*prism.get_lammps_prism())
        lammps.commands_list(["clear", "units metal", f"region box prism {box}", "create_box 4 box"])
        wrapped = prism.vector_to_lammps(positions + 0.1, wrap=True)
        lammps.create_atoms(len(species), range(1, len(species) + 1), (species + 1).tolist(), wrapped.ravel().tolist())
        with potential.open_commands() as commands:
            lammps.commands_list(commands)
        lammps.commands_list(["thermo_style custom pe press vol", "run 0 post no"])
        assert lammps.get_natoms() == len(species)
        return lammps

    yield load_cell
    lammps.close()
