"""Hosts that a recipe builds, and the detection of sites at a defect."""

import numpy as np
import pytest
from ase import units
from ase.geometry import minkowski_reduce
from scipy.spatial.transform import Rotation

from vacform.crystal.prototypes import PROTOTYPES
from vacform.crystal.structure_types import BCC, FCC, HCP, OTHER, classify_structure_types
from vacform.features import neighbour_pairs
from vacform.labelling import read_recipe
from vacform.labelling.defects import HOST_KINDS
from vacform.labelling.host import relax_host
from vacform.labelling.structure import at_defect, compute_crystal_volumes, find_orientation
from vacform.labelling.thermal import sample_thermal_frames_with_defects


def build_defect(write_recipe, cells, cell_index=0, lattice="fcc"):
    recipe = read_recipe(write_recipe(cells, crystal={"lattice": lattice, "lattice_constant": 3.5}))
    return recipe.groups[0].defect_builder(cell_index, np.random.default_rng(cell_index))


@pytest.mark.parametrize(("name", "kind"), [("fcc", FCC), ("hcp", HCP), ("bcc", BCC)])
def test_structure_analysis_of_rotated_crystal_with_vacancy(name, kind):
    lattice, rotation = PROTOTYPES[name], Rotation.from_rotvec([0.3, -0.5, 0.9]).as_matrix()
    atoms = lattice.build(2.6, lattice.repeat)
    cell = atoms.cell.array @ rotation
    positions = atoms.positions @ rotation + np.random.default_rng(0).normal(0, 0.02, (len(atoms), 3))
    assert (classify_structure_types(positions, cell) == kind).all()
    assert compute_crystal_volumes(positions, cell, name).mean() == pytest.approx(
        atoms.get_volume() / len(atoms), rel=1e-3
    )
    assert at_defect(positions[1:], cell, name, shells=0).sum() == lattice.shell_neighbours
    assert lattice.shell_neighbours < at_defect(positions[1:], cell, name).sum() < 70
    if name != "hcp":
        # The orientation is the rotation, up to a symmetry of the cube.
        symmetry = rotation @ find_orientation(positions, cell, name)
        np.testing.assert_allclose(symmetry, symmetry.round(), atol=0.05)


def test_isolated_atoms_are_classified_as_defects():
    assert at_defect(np.array([[0.0, 0, 0], [9, 9, 9]]), 20 * np.eye(3)).all()


@pytest.mark.parametrize(
    ("host", "lattice"), [(host, name) for host in HOST_KINDS for name in HOST_KINDS[host].prototypes]
)
def test_every_host_has_min_width_and_no_overlaps(write_recipe, host, lattice):
    for cell_index in (0, 5, 10):
        defect = build_defect(write_recipe, {"host": host}, cell_index, lattice)
        assert np.linalg.norm(minkowski_reduce(defect.cell_matrix)[0], axis=1).min() > 4.5
        assert not len(neighbour_pairs(defect.positions, defect.cell_matrix, (True,) * 3, 0.5)[0])
        is_perfect = host in ("shock", "yielded", "ordered")
        assert at_defect(2.5 * defect.positions, 2.5 * defect.cell_matrix, lattice).any() != is_perfect


def test_stacking_faults_have_expected_hcp_layer_counts(write_recipe):
    layers = []
    for cell_index in range(4):
        defect = build_defect(write_recipe, {"host": "faults"}, cell_index)
        types = classify_structure_types(2.5 * defect.positions, 2.5 * defect.cell_matrix)
        assert np.isin(types, [FCC, HCP]).all()
        layers.append((types == HCP).sum() / 25)
    assert layers[:3] == [2, 2, 2] and layers[3] >= 4


@pytest.mark.parametrize("character", ["edge", "screw", "mixed"])
def test_dislocations_dissociate_into_partials(write_recipe, engine, character):
    defect = build_defect(write_recipe, {"host": "dislocations", "characters": character, "atoms": 500})
    rattled = 2.49 * defect.positions + np.random.default_rng(0).normal(0, 0.03, defect.positions.shape)
    cell, positions = engine.minimise_cell(
        2.49 * defect.cell_matrix, rattled, np.full(len(rattled), 3), relax_shape=True
    )
    counts = np.bincount(classify_structure_types(positions, cell), minlength=4)
    assert counts[FCC] > 0.6 * len(rattled) and counts[HCP] >= 10 and counts[OTHER] + counts[BCC] >= 10


def test_defective_host_label_matches_fixed_cell_energy_at_zero_pressure(label_one_cell, load_plain_lammps):
    [(state, frames)], _ = label_one_cell({"host": "vacancies", "atoms": 108, "number": 2, "sites": 5})
    assert len(state.species) == 106 and at_defect(frames[0].positions, state.lattice)[state.labelled].sum() >= 4
    lammps = load_plain_lammps(state.lattice, frames[0].positions, state.species)
    energy, pressure, volume = (lammps.get_thermo(name) for name in ("pe", "press", "vol"))
    assert abs(pressure) < 300  # bar
    site = np.flatnonzero(state.labelled)[0]
    lammps.commands_list([f"group vacancy id {site + 1}", "delete_atoms group vacancy", "minimize 0 1e-3 500 1000"])
    relaxation_volume = (lammps.get_thermo("press") - pressure) * units.bar * volume / (190 * units.GPa)
    fixed_cell = lammps.get_thermo("pe") - energy + state.chemical_potentials[state.species[site]]
    assert state.energy[site] == pytest.approx(fixed_cell, abs=0.012)  # up to the elastic energy
    assert state.volume[site] == pytest.approx(volume / 106 + relaxation_volume, abs=0.3)


def test_slab_has_lower_surface_energies_and_relaxes_along_normal(label_one_cell):
    cells = {"host": "surface", "planes": [1, 0, 0], "atoms": 200, "sites": 20, "strain_grid": {"hydrostatic": -0.02}}
    [(state, frames), (compressed, _)], _ = label_one_cell(cells, elements=["Ni"])
    outermost = at_defect(frames[0].positions, state.lattice, shells=0)
    assert np.nanmean(state.energy[outermost]) < np.nanmean(state.energy[~outermost]) - 0.4
    assert np.diag(compressed.deformation)[:2] == pytest.approx(0.98) and compressed.deformation[2, 2] > 1.01


def test_grain_boundary_binds_vacancies(label_one_cell):
    [(state, frames)], _ = label_one_cell(
        {"host": "boundary", "planes": [3, 1, 1], "atoms": 300, "sites": 20}, elements=["Ni"]
    )
    assert 0.1 < at_defect(frames[0].positions, state.lattice, shells=0).mean() < 0.5
    assert state.labelled.sum() >= 10 and np.nanmin(state.energy) < np.nanmax(state.energy) - 0.2


def test_shocked_cell_has_stacking_faults_and_only_enthalpies(label_one_cell, load_plain_lammps):
    cells = {"host": "shock", "planes": [1, 0, 0], "volume_ratio": 0.86, "shock_temperature_K": 700, "sites": 3}
    [(state, frames)], _ = label_one_cell(cells | {"atoms": 300})
    assert [frame.variant for frame in frames] == ["relaxed", "700 K"]
    assert 0.15 < (classify_structure_types(frames[0].positions, state.lattice) == HCP).mean() < 0.8
    assert np.isnan(state.energy).all() and np.isnan(state.volume).all() and np.isnan(state.deformation).all()
    lammps = load_plain_lammps(state.lattice, frames[0].positions, state.species)
    energy, pressure, volume = (lammps.get_thermo(name) for name in ("pe", "press", "vol"))
    assert state.pressure_GPa == pytest.approx(pressure / 1e4, abs=0.01) and 35 < state.pressure_GPa < 55
    assert state.chemical_potentials[state.species].sum() == pytest.approx(energy, abs=0.02 * len(state.species))
    site = np.flatnonzero(state.labelled)[0]
    lammps.commands_list([f"group vacancy id {site + 1}", "delete_atoms group vacancy", "minimize 0 1e-3 500 1000"])
    fixed_cell = lammps.get_thermo("pe") - energy + state.chemical_potentials[state.species[site]]
    assert state.enthalpy[site] == pytest.approx(
        fixed_cell + pressure * units.bar * volume / len(state.species), abs=0.02
    )


def test_thermal_frame_drops_only_labels_near_rearrangement(label_one_cell, engine, monkeypatch):
    [(state, frames)], _ = label_one_cell({"host": "vacancies", "number": 1, "sites": 160})
    host = relax_host(engine, state.lattice, frames[0].positions, state.species, 2.5, has_defects=True)
    neighbours = np.flatnonzero(at_defect(host.positions, host.cell_matrix, shells=0))
    first, _, vectors = neighbour_pairs(host.positions, host.cell_matrix, (True,) * 3, 3.0)
    hopped = host.positions.copy()
    hopped[neighbours[0]] -= vectors[first == neighbours[0]].sum(axis=0)  # into the vacancy
    monkeypatch.setattr(engine, "run_heating_ramp", lambda *_: [host.positions + 0.01, hopped])
    intact, [(changed, changed_frames)] = sample_thermal_frames_with_defects(
        engine, host, state, (300, 900), np.random.default_rng(0)
    )
    assert [frame.variant for frame in intact + changed_frames] == ["300 K", "relaxed", "900 K"]
    assert not changed.labelled[neighbours[0]] and 80 <= changed.labelled.sum() < 160
    np.testing.assert_array_equal(changed.energy[changed.labelled], state.energy[changed.labelled])
