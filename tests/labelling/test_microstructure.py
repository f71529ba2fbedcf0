"""Polycrystals, yielded samples, cascade debris, nanoparticles and ordered phases."""

import numpy as np
import pytest
from ase import units
from ase.geometry import find_mic

from vacform.crystal.prototypes import IDEAL_C_OVER_A, PROTOTYPES
from vacform.crystal.structure_types import FCC, HCP, OTHER, classify_structure_types
from vacform.features import neighbour_pairs
from vacform.labelling import read_recipe
from vacform.labelling.annealing import anneal_microstructure
from vacform.labelling.crystal import Crystal
from vacform.labelling.decoration import draw_ordered_species
from vacform.labelling.defects.polycrystal import build_polycrystal
from vacform.labelling.structure import at_defect
from vacform.labelling.thermal import sample_thermal_copies

BICRYSTAL = {"host": "polycrystal", "grains": 2, "atoms": 400, "anneal_ps": 1}


def read_group(write_recipe, cells, lattice="fcc"):
    return read_recipe(write_recipe(cells, crystal={"lattice": lattice, "lattice_constant": 3.5})).groups[0]


@pytest.fixture(scope="module")
def hot_bicrystal(label_one_cell):
    states, _ = label_one_cell(BICRYSTAL | {"snapshot_K": 900, "sites": 20, "temperatures_K": 300, "thermal_copies": 2})
    return states


@pytest.mark.parametrize("lattice", PROTOTYPES)
@pytest.mark.parametrize(("grain_count", "atom_count"), [(2, 400), (2, 1500), (3, 1400), (5, 4000)])
def test_polycrystal_fills_its_cell_with_crystalline_grains(lattice, grain_count, atom_count):
    crystal = Crystal(PROTOTYPES[lattice], 2.5, PROTOTYPES[lattice].repeat, IDEAL_C_OVER_A)
    defect = build_polycrystal(crystal, grain_count, atom_count, np.random.default_rng(grain_count))
    assert abs(np.linalg.det(defect.cell_matrix)) == pytest.approx(atom_count * crystal.prototype.atomic_volume)
    assert 0.93 * atom_count < len(defect.positions) < 1.01 * atom_count
    assert 0.1 < at_defect(2.5 * defect.positions, 2.5 * defect.cell_matrix, lattice, shells=0).mean() < 0.75


def test_bicrystal_has_defects_only_at_its_two_boundaries(write_recipe):
    builder = read_group(write_recipe, BICRYSTAL | {"atoms": 900}).defect_builder
    for seed in range(3):
        defect = builder(0, np.random.default_rng(seed))
        is_at_defect = at_defect(2.5 * defect.positions, 2.5 * defect.cell_matrix, shells=0)
        half_height = defect.cell_matrix[2, 2] / 2
        distances = np.abs(defect.positions[:, 2] % half_height - half_height / 2)
        assert is_at_defect.any() and distances[is_at_defect].max() < 1.7


def test_microstructure_labels_match_plain_lammps(hot_bicrystal, load_plain_lammps):
    state, frames = hot_bicrystal[0]
    for stability, tolerance in ((1, 0.01), (0, 0.5)):
        errors, displacements = [], []
        for site in np.flatnonzero(state.stability == stability)[:3]:
            lammps = load_plain_lammps(state.lattice, frames[0].positions, state.species)
            energy = lammps.get_thermo("pe")
            lammps.commands_list([f"group vacancy id {site + 1}", "delete_atoms group vacancy"])
            before = np.reshape(lammps.gather_atoms("x", 1, 3), (-1, 3))
            lammps.command("minimize 0 1e-2 500 1000")
            shifts = np.reshape(lammps.gather_atoms("x", 1, 3), (-1, 3)) - before
            errors.append(abs(state.removal_energy[site] - lammps.get_thermo("pe") + energy))
            displacements.append(find_mic(shifts, state.lattice)[1].max())
        assert np.median(errors) < tolerance and (np.median(displacements) < 0.5) == stability


def test_only_stable_sites_have_enthalpies(hot_bicrystal):
    state, _ = hot_bicrystal[0]
    is_stable = state.stability == 1
    assert state.has_any_label.sum() == 20 and (state.structure_type[state.has_any_label] != FCC).sum() == 14
    np.testing.assert_array_equal(np.isfinite(state.removal_energy), state.has_any_label)
    np.testing.assert_array_equal(state.labelled, state.stability == 1)
    np.testing.assert_array_equal(np.isfinite(state.enthalpy), is_stable)
    reservoir = state.chemical_potentials[state.species] + state.pressure_GPa * units.GPa * state.atomic_volume
    assert state.enthalpy[is_stable] == pytest.approx((state.removal_energy + reservoir)[is_stable])
    assert np.isnan(state.energy).all() and np.isnan(state.deformation).all()


def test_snapshot_is_thermally_expanded_and_quenches_to_labelled_frame(hot_bicrystal, engine):
    state, (relaxed, snapshot) = hot_bicrystal[0]
    assert snapshot.variant == "900 K" and -11 < state.pressure_GPa < -4
    quenched = engine.minimise_positions(state.lattice, snapshot.positions, state.species, 0.01)
    assert np.abs(quenched - relaxed.positions).max() < 0.1
    assert [frame.variant for _, frames in hot_bicrystal[1:] for frame in frames] == ["300 K", "300 K"]


def test_thermal_copy_has_no_labels_at_atoms_that_changed_sites(hot_bicrystal, engine, monkeypatch):
    state, (relaxed, _) = hot_bicrystal[0]
    site = np.flatnonzero(state.has_any_label & (state.structure_type == FCC))[0]
    other = find_mic(relaxed.positions - relaxed.positions[site], state.lattice)[1].argsort()[1]
    swapped = relaxed.positions.copy()
    swapped[[site, other]] = swapped[[other, site]]
    monkeypatch.setattr(engine, "run_heating_ramp", lambda *_: [relaxed.positions + 0.01, swapped])
    (intact, _), (changed, _) = sample_thermal_copies(
        engine, state, relaxed.positions, 2.5, (300, 900), np.random.default_rng(0)
    )
    assert intact.has_same_labels(state) and np.isfinite(changed.structure_type).all()
    assert not changed.has_any_label[site] and changed.has_any_label.sum() >= 10


def test_yielded_cell_has_stacking_faults(write_recipe, engine):
    group = read_group(write_recipe, {"host": "yielded", "atoms": 400, "strain": 0.2, "anneal_ps": 0.5})
    random = np.random.default_rng(0)
    defect = group.defect_builder(0, random)
    species = random.integers(4, size=len(defect.positions))
    cell = anneal_microstructure(engine, defect, 2.5, species, group.microstructure, random)
    stretches = np.linalg.svd(np.linalg.solve(2.5 * defect.cell_matrix, cell.cell_matrix), compute_uv=False)
    assert np.log(stretches) == pytest.approx([0.2, -0.1, -0.1], abs=0.015)
    assert (classify_structure_types(cell.positions, cell.cell_matrix) == HCP).mean() > 0.05


def test_debris_has_stacking_fault_tetrahedron_and_interstitials(write_recipe, engine):
    group = read_group(write_recipe, {"host": "debris", "number": 21})
    defect = group.defect_builder(0, np.random.default_rng(0))
    assert 860 <= len(defect.positions) <= 864  # as many interstitials as vacancies, unless some overlapped
    cell_matrix = 2.49 * defect.cell_matrix
    positions = engine.minimise_positions(cell_matrix, 2.49 * defect.positions, np.full(len(defect.positions), 3), 0.3)
    types, distances = classify_structure_types(positions, cell_matrix), find_mic(positions, cell_matrix)[1]
    assert (types[distances < 7] == HCP).sum() >= 4 and (types[distances > 12] == OTHER).sum() >= 20


def test_particle_is_compressed_by_its_surface(label_one_cell):
    [(state, _)], _ = label_one_cell({"host": "particle", "atoms": 200, "anneal_ps": 1, "sites": 20}, elements=["Ni"])
    is_surface = state.structure_type == OTHER
    assert len(state.species) == 200 and state.pressure_GPa > 1
    assert np.nanmean(state.enthalpy[is_surface]) < np.nanmean(state.enthalpy[~is_surface]) - 0.3


@pytest.mark.parametrize(
    ("lattice", "phase", "fraction", "like_neighbour_counts"),
    [
        ("fcc", "L12", 1 / 4, (0, 6)),
        ("fcc", "L10", 1 / 2, (4, 6)),
        ("fcc", "D022", 1 / 4, (0, 4)),
        ("fcc", "L11", 1 / 2, (6, 0)),
        ("bcc", "B2", 1 / 2, (0, 6)),
        ("bcc", "D03", 1 / 4, (0, 0)),
        ("bcc", "B32", 1 / 2, (4, 0)),
        ("hcp", "D019", 1 / 4, (0, 6)),
        ("hcp", "B19", 1 / 2, (4, 6)),
    ],
)
def test_ordered_phase_has_its_coordination(write_recipe, lattice, phase, fraction, like_neighbour_counts):
    builder = read_group(write_recipe, {"host": "ordered", "phases": phase}, lattice).defect_builder
    defect = builder(0, np.random.default_rng(0))
    sublattice = defect.long_range_order.sublattice
    first, _, vectors = neighbour_pairs(defect.positions[sublattice], defect.cell_matrix, (True,) * 3, 1.5)
    is_first_shell = np.linalg.norm(vectors, axis=1) < 1.1
    assert sublattice.mean() == fraction
    for mask, expected in zip((is_first_shell, ~is_first_shell), like_neighbour_counts, strict=True):
        assert (np.bincount(first[mask], minlength=sublattice.sum()) == expected).all()


@pytest.mark.parametrize("order_parameter", [0.0, 0.6, 1.0])
def test_partial_order_has_bragg_williams_parameter(order_parameter):
    sublattice, composition = np.arange(8000) % 4 == 0, np.array([[0.75, 0.75], [0.25, 0.25]])
    species = draw_ordered_species(sublattice, composition, order_parameter, np.random.default_rng(0))
    assert species.sum() == 2000
    assert species[sublattice].mean() - species[~sublattice].mean() == pytest.approx(order_parameter, abs=0.03)


def test_ordered_phase_is_labelled_by_full_protocol(label_one_cell):
    cells = {"host": "ordered", "phases": "L12", "long_range_order": 1, "composition": {"Fe": 0.25, "Ni": 0.75}}
    [(state, frames), (strained, _)], _ = label_one_cell(cells | {"sites": 12, "strain_grid": {"hydrostatic": -0.01}})
    assert [frame.variant for frame in frames] == ["relaxed", "ideal"] and strained.pressure_GPa > 3
    for species in (2, 3):  # all sites of one element are equivalent
        energies = state.energy[state.labelled & (state.species == species)]
        assert np.ptp(energies) < 0.002 and 1 < energies[0] < 2.2
