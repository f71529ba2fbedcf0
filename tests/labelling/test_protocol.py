"""The labels of perfect crystals, against physics and against plain LAMMPS."""

from dataclasses import replace

import numpy as np
import pytest
from ase import units

from vacform.crystal.prototypes import PROTOTYPES
from vacform.labelling import preconditioner, read_recipe, vacancy
from vacform.labelling.cell import label_cell
from vacform.labelling.decoration import build_shell_matrices, decorate_sites, draw_counts, draw_order
from vacform.labelling.engine import Engine
from vacform.labelling.host import UnstableHostError
from vacform.labelling.protocol import CellLabeller
from vacform.labelling.reference_cells import create_reference_cell
from vacform.labelling.relaxation import relax_positions
from vacform.labelling.strains import create_deformation

FULL_SIZE = {"lattice": "fcc", "lattice_constant": 3.54}


@pytest.fixture(scope="module")
def stretched_states(label_one_cell):
    """The states of one 256-atom cell at stretches of 1, 0.92 and 1.08."""
    states, dropped = label_one_cell({"sites": 24, "strain_grid": {"uniaxial": [-0.08, 0.08]}}, crystal=FULL_SIZE)
    assert not dropped
    return states


@pytest.fixture(scope="module")
def host(engine, write_recipe):
    recipe = read_recipe(write_recipe(crystal=FULL_SIZE))
    return create_reference_cell(engine, recipe.crystal, recipe.groups[0], 0, np.random.default_rng(0)).host


def test_chemical_potentials_are_near_pure_metal_values(stretched_states):
    """With Eq. 3's sign, chromium would be lowest instead of highest."""
    assert stretched_states[0][0].chemical_potentials == pytest.approx([-4.41, -4.20, -4.40, -4.45], abs=0.01)


def test_mean_energy_decreases_with_tension(stretched_states):
    relaxed, compressed, extended = (state for state, _ in stretched_states)
    assert compressed.pressure_GPa > 20 and abs(relaxed.pressure_GPa) < 0.01 and extended.pressure_GPa < -10
    assert np.nanmean(compressed.energy) > np.nanmean(relaxed.energy) + 0.04 > np.nanmean(extended.energy) + 0.07
    pressure = compressed.pressure_GPa * units.GPa
    np.testing.assert_allclose(compressed.enthalpy, compressed.energy + pressure * compressed.volume)


def test_labels_match_protocol_in_plain_lammps(stretched_states, load_plain_lammps):
    host, frames = stretched_states[0]

    def relax_with_lammps(site, stretch):
        lammps = load_plain_lammps(host.lattice, frames[0].positions, host.species)
        if site is not None:
            lammps.commands_list([f"group vacancy id {site + 1}", "delete_atoms group vacancy compress no"])
        lammps.commands_list(["fix free all box/relax iso 0", "minimize 0 1e-3 500 1000", "unfix free"])
        lammps.commands_list([f"change_box all x scale {stretch} remap", "minimize 0 1e-3 500 1000"])
        return np.array([lammps.get_thermo("pe"), lammps.get_thermo("vol")])

    for state, _ in stretched_states:
        perfect = relax_with_lammps(None, state.deformation[0, 0])
        for site in np.flatnonzero(state.labelled)[:2]:
            energy, volume = relax_with_lammps(site, state.deformation[0, 0]) - perfect
            assert state.energy[site] == pytest.approx(
                energy + state.chemical_potentials[state.species[site]], abs=5e-3
            )
            assert state.volume[site] == pytest.approx(volume + perfect[1] / len(state.species), abs=0.05)


def test_rearranging_host_raises_error(engine, host):
    labeller = CellLabeller(engine, host, np.arange(8), 0.03, np.random.default_rng(0))
    compression, shear = create_deformation("uniaxial", -0.1), create_deformation("shear", 0.1)
    for deformation in (compression, shear):
        assert labeller.label_deformation(deformation)[0].labelled.sum() == 8
    with pytest.raises(UnstableHostError):
        labeller.label_deformation(shear @ compression)


def test_unconverged_labels_are_dropped_and_counted(label_one_cell, monkeypatch):
    def fail_every_tenth_site(engine, start, solver, tolerance, sites=(), max_displacement=np.inf):
        tolerance = 0.0 if sites and sites[0] % 10 == 0 else tolerance
        return relax_positions(engine, start, solver, tolerance, sites, max_displacement)

    monkeypatch.setattr(vacancy, "relax_positions", fail_every_tenth_site)
    [(state, _)], dropped = label_one_cell({"sites": 30})
    assert not state.labelled[::10].any()
    assert dropped == {"labels not converged": 30 - state.labelled.sum()} and dropped.total() > 0


def test_sparse_and_dense_preconditioners_reach_same_minimum(engine, host, monkeypatch):
    def relax_vacancy(harmonic):
        return relax_positions(engine, host.positions, harmonic.create_solver([5], harmonic.get_bonds([5])), 0.01, [5])

    engine.load_cell(host.cell_matrix, host.positions, host.species)
    dense = relax_vacancy(host.preconditioner)
    monkeypatch.setattr(preconditioner, "_MAX_DENSE_ATOMS", 100)
    sparse = preconditioner.HarmonicPreconditioner(engine, host.cell_matrix, host.positions, host.species, host.spacing)
    assert relax_vacancy(sparse).energy == pytest.approx(dense.energy, abs=1e-4)


def test_masking_atom_equals_deleting_it(write_recipe, host, load_plain_lammps):
    """In a skewed, left-handed cell, and in the caller's order: LAMMPS's arrays have ghosts, and it renumbers atoms."""
    random = np.random.default_rng(1)
    rotation = np.linalg.qr(random.normal(size=(3, 3)))[0]
    rotation *= -np.sign(np.linalg.det(rotation))
    cell_matrix = np.array([[1, 0, 0], [3, 1, 0], [0, -2, 1]]) @ host.cell_matrix @ rotation
    positions = host.positions + random.normal(0, 0.05, host.positions.shape)
    # test_packed_eam.py compares the packed style's masking with this one.
    with Engine(read_recipe(write_recipe()).potential, allow_packed=False) as engine:
        engine.load_cell(cell_matrix, positions @ rotation, host.species)
        masked = engine.evaluate_forces(positions @ rotation, [7])
    lammps = load_plain_lammps(host.cell_matrix, np.delete(positions, 7, 0), np.delete(host.species, 7))
    order = np.argsort(lammps.numpy.extract_atom("id")[:255])
    assert masked.energy == pytest.approx(lammps.get_thermo("pe"), abs=1e-7)
    assert masked.pressure / units.bar == pytest.approx(lammps.get_thermo("press"), rel=1e-6)
    np.testing.assert_allclose(
        np.delete(masked.forces, 7, 0), lammps.numpy.extract_atom("f")[order] @ rotation, atol=1e-7
    )


def test_setting_species_in_place_equals_reloading(engine, host):
    species = np.roll(host.species, 1)
    engine.load_cell(host.cell_matrix, host.positions, host.species)
    engine.set_species(species)
    substituted = engine.evaluate_forces(host.positions)
    engine.load_cell(host.cell_matrix, host.positions, species)
    assert substituted.energy == pytest.approx(engine.evaluate_forces(host.positions).energy, abs=1e-9)


def test_pure_metal_labels_are_invariant_to_type_splitting(label_one_cell, write_recipe):
    [(pure, _)], _ = label_one_cell({"sites": 2}, elements=["Ni"])
    recipe = read_recipe(write_recipe(elements=["Co", "Ni"]))
    lines = tuple(tuple("Ni" if token == "Co" else token for token in line) for line in recipe.potential.lines)
    with Engine(replace(recipe.potential, lines=lines)) as engine:
        [(split, _)], _ = label_cell(engine, recipe, (0, 0))
    assert set(split.species[split.labelled]) == {0, 1}
    assert split.energy[split.labelled] == pytest.approx(np.nanmean(pure.energy), abs=1e-3)
    assert np.nanmean(pure.energy) == pytest.approx(1.61, abs=0.03)  # the potential's published value


def test_thermal_frame_energies_match_stated_temperatures(label_one_cell, engine):
    [(state, frames)], _ = label_one_cell({"sites": 1, "temperatures_K": [900, 300]}, crystal=FULL_SIZE)
    assert [frame.variant for frame in frames] == ["relaxed", "ideal", "300 K", "900 K"]
    energies = []
    for frame in frames:
        engine.load_cell(state.lattice, frame.positions, state.species)
        energies.append(engine.evaluate_forces(frame.positions).energy)
    assert (np.array(energies[2:]) - energies[0]) / (1.5 * 256 * units.kB) == pytest.approx([300, 900], rel=0.2)


def compute_warren_cowley(species, shell):
    """1 - P(b next to a) / c_b for the elements that are present. `shell` counts the bonds between two sites."""
    occupation = (species[:, None] == np.unique(species)).astype(float)
    bonds = occupation.T @ (shell @ occupation)
    return 1 - bonds / bonds.sum(axis=1, keepdims=True) / occupation.mean(axis=0)


@pytest.mark.parametrize("prototype", PROTOTYPES.values(), ids=PROTOTYPES)
def test_short_range_order_is_near_zero(prototype):
    sites, random = prototype.build(1.0, prototype.repeat), np.random.default_rng(0)
    shells, counts = build_shell_matrices(sites, 1.0), draw_counts(np.full((4, 2), 0.25), len(sites), random)
    species = decorate_sites(counts, shells, random)
    assert np.array_equal(np.bincount(species), counts)
    assert max(np.abs(compute_warren_cowley(species, shell)).max() for shell in shells) < 0.03


def test_short_range_order_reaches_its_target():
    sites, counts = PROTOTYPES["fcc"].build(1.0, (4, 4, 4)), np.array([100, 0, 78, 78])
    shell = build_shell_matrices(sites, 1.0)[0]
    for random in map(np.random.default_rng, range(3)):
        order = draw_order(counts, 0.15, random)
        actual = compute_warren_cowley(decorate_sites(counts, [shell], random, order), shell)
        np.testing.assert_allclose(actual, order[np.ix_(counts > 0, counts > 0)], atol=0.05)
        assert np.abs(actual - np.diag(np.diag(actual))).max() == pytest.approx(0.15, abs=0.03)


def test_counts_stay_in_their_ranges():
    ranges = np.array([[0.1, 0.7], [0.0, 0.2], [0.0, 0.0], [0.2, 0.5]])
    for random in map(np.random.default_rng, range(30)):
        counts = draw_counts(ranges, 256, random)
        assert counts.sum() == 256 and counts[2] == 0
        assert (counts > 256 * ranges[:, 0] - 1).all() and (counts < 256 * ranges[:, 1] + 1).all()
