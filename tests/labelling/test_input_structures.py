"""Users' structures, and the uncertain sites of their frames."""

import numpy as np
import pytest
from ase.build import bulk, fcc111
from ase.io import write
from reference_networks import TwoHop

import vacform
from vacform.dataset import DataSet
from vacform.errors import VacformError
from vacform.labelling import label, read_recipe, recipe_for_frames
from vacform.labelling.structure import at_defect


@pytest.fixture
def label_structure(tmp_path, label_one_cell):
    def run_labeller(atoms, key="structures", elements=("Co", "Cr", "Fe", "Ni"), **cells):
        write(tmp_path / "input.extxyz", atoms, parallel=False)
        return label_one_cell({key: "input.extxyz", **cells}, directory=tmp_path, elements=list(elements))

    return run_labeller


@pytest.fixture(scope="module")
def model_file(write_recipe, tmp_path_factory):
    """A model with random weights, whose metadata says that it was trained on the test recipe's labels."""
    dataset, network = label(write_recipe({"sites": 1}), tmp_path_factory.mktemp("data"), progress=False), TwoHop()
    network.card["provenance"] = {"potential": dataset.get_potential(), "data": [dataset.manifest]}
    return network.save(tmp_path_factory.mktemp("model"))


def test_perfect_structure_labels_match_generated_alloy(label_one_cell, label_structure, alloy):
    [(expected, frames)], _ = label_one_cell({"sites": 108})
    atoms = alloy()
    atoms.symbols, atoms.positions = np.array(["Co", "Cr", "Fe", "Ni"])[expected.species], frames[1].positions
    atoms.set_cell(expected.lattice)
    atoms.set_cell(1.01 * atoms.cell, scale_atoms=True)
    atoms.rotate(40, (1, 2, 3), rotate_cell=True)
    [(state, _)], _ = label_structure(atoms)
    np.testing.assert_allclose(state.energy[state.labelled], expected.energy[state.labelled], atol=0.005)
    np.testing.assert_allclose(state.volume[state.labelled], expected.volume[state.labelled], atol=0.02)


def test_rotated_defective_structure_uses_reference_with_same_orientation(label_structure):
    atoms = bulk("Ni", a=3.52, cubic=True).repeat(3)
    atoms.rotate((1, 1, 1), "x", rotate_cell=True)
    (perfect, _), (defective, _) = (
        label_structure(each, elements=["Ni"], sites=2, strain_grid={"uniaxial": 0.05})[0][1]
        for each in (atoms, atoms[1:])
    )
    assert defective.chemical_potentials == pytest.approx(perfect.chemical_potentials, abs=1e-3)
    assert defective.pressure_GPa == pytest.approx(perfect.pressure_GPa, abs=0.1)


def test_slab_is_scaled_to_bulk_lattice_constant(label_structure):
    slab = fcc111("Ni", (4, 4, 7), a=3.56, vacuum=6, periodic=True)
    slab.info.clear()
    [(state, _)], _ = label_structure(slab, elements=["Ni"], sites=3)
    assert np.linalg.norm(state.lattice[0]) / 4 * np.sqrt(2) == pytest.approx(3.52, abs=0.003)


def test_zero_temperature_frame_matches_protocol_enthalpy(label_one_cell, label_structure, alloy):
    [_, (expected, frames)], _ = label_one_cell({"sites": 108, "strain_grid": {"uniaxial": -0.05}})
    atoms = alloy()
    atoms.symbols, atoms.positions = np.array(["Co", "Cr", "Fe", "Ni"])[expected.species], frames[0].positions
    atoms.set_cell(expected.lattice)
    [(state, frames)], _ = label_structure(atoms, "frames", temperature_K=0)
    assert len(frames) == 1 and state.pressure_GPa == pytest.approx(expected.pressure_GPa, abs=0.01)
    # The fixed cell holds about 10 meV of elastic energy at 108 atoms.
    np.testing.assert_allclose(state.enthalpy[state.labelled], expected.enthalpy[state.labelled] + 0.01, atol=0.012)


def test_most_uncertain_sites_of_thermal_frame_are_labelled(cli, alloy, model_file, tmp_path):
    atoms, path = alloy(a=3.45, rattle=0.07)[1:], tmp_path / "thermal.data"
    order = ["Fe", "Ni", "Cr", "Co"]
    write(path, atoms, format="lammps-data", specorder=order, parallel=False)
    arguments = ["label", path, "-m", model_file, "-e", *order, "--sites", 6, "-o", tmp_path / "data", "-q"]
    assert "does not state its temperature" in cli(*arguments, fails=True)
    assert "6 labels, in 2 frames of 1 cells" in cli(*arguments, "--temperature", 600)
    relaxed, thermal = DataSet(tmp_path / "data").samples()
    assert thermal.frame.variant == "600 K" and np.isnan(thermal.state.energy).all() and thermal.state.pressure_GPa > 10
    np.testing.assert_allclose(thermal.frame.positions, atoms.positions, atol=1e-5)
    assert at_defect(relaxed.frame.positions, relaxed.state.lattice, shells=0).sum() == 12
    predicted = vacform.load(model_file).predict(atoms)
    assert predicted.answered.all()
    assert set(np.flatnonzero(thermal.state.labelled)) == set(np.argsort(-predicted.sigma)[:6])


def test_single_frame_files_form_one_group(alloy, model_file, tmp_path):
    paths = [tmp_path / f"thermal.{step}.extxyz" for step in range(6)]
    for seed, path in enumerate(paths):
        write(path, alloy(seed=seed), parallel=False)
    [group] = recipe_for_frames(paths, model_file, temperature_K=300, every=2).groups
    assert [list(atoms.numbers) for atoms in group.structures] == [list(alloy(seed=n).numbers) for n in (0, 2, 4)]


def test_out_of_domain_sites_get_half_of_labels(label_structure, alloy, model_file):
    atoms = alloy(4, rattle=0.03)
    atoms.positions[0] += 0.45 * (atoms.positions[1] - atoms.positions[0])  # closer than any model accepts
    is_out_of_domain = ~vacform.load(model_file).predict(atoms).answered
    [(state, _)], _ = label_structure(atoms, "frames", temperature_K=900, select_with=str(model_file), sites=4)
    assert state.labelled.sum() == 4 and (state.labelled & is_out_of_domain).sum() == 2


def test_generated_cell_sites_are_selected_by_uncertainty(label_one_cell, alloy, model_file):
    [(state, frames)], _ = label_one_cell({"select_with": str(model_file), "sites": 5})
    atoms = alloy()
    atoms.symbols, atoms.positions = np.array(["Co", "Cr", "Fe", "Ni"])[state.species], frames[0].positions
    atoms.set_cell(state.lattice)
    assert set(np.flatnonzero(state.labelled)) == set(np.argsort(-vacform.load(model_file).predict(atoms).sigma)[:5])


def test_liquid_frame_is_dropped(label_structure, alloy, engine):
    atoms = alloy(a=3.75)
    species = np.arange(108) % 4
    atoms.positions = engine.run_heating_ramp(
        atoms.cell.array, atoms.positions, species, [5000], np.random.default_rng(0)
    )[0]
    assert label_structure(atoms, "frames", temperature_K=5000) == ([], {"cells with too few crystalline atoms": 1})


@pytest.mark.parametrize(
    ("invalidate", "message"),
    [
        (lambda atoms: atoms.set_pbc([True, True, False]), "must be periodic"),
        (lambda atoms: atoms.set_chemical_symbols(["Cu"] * 108), "has Cu, but the elements are"),
        (lambda atoms: atoms.set_cell([7, 11, 11]), "repeats every 7.0 Å"),
        (lambda atoms: atoms.append(atoms[3]), "atoms number (4 and 109|109 and 4) are within"),
    ],
)
def test_invalid_structure_is_rejected(write_recipe, alloy, tmp_path, invalidate, message):
    atoms = alloy()
    invalidate(atoms)
    write(tmp_path / "input.extxyz", [alloy(), atoms], parallel=False)
    with pytest.raises(VacformError, match=f"frame 2 of .*{message}"):
        read_recipe(write_recipe({"structures": "input.extxyz"}, directory=tmp_path))
    assert (
        read_recipe(write_recipe({"structures": "input.extxyz", "every": 2}, directory=tmp_path)).groups[0].count == 1
    )
