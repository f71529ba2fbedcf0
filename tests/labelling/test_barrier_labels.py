"""Barrier labels against ASE's climbing-image NEB, with forces from plain LAMMPS, in which the atoms are deleted."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.calculator import Calculator
from ase.mep import NEB
from ase.optimize import FIRE, LBFGS

from vacform import VacformError
from vacform.dataset import DataSet
from vacform.labelling import label, migration, read_recipe
from vacform.labelling.engine import Engine
from vacform.labelling.hops import label_hops
from vacform.lammps import start

HOPS = {"sites": 1, "temperatures_K": None}
STRAINED = HOPS | {"strain_grid": {"shear": [0.03]}}
BCC = {
    "elements": ["Cr", "Fe"],
    "potential": {"pair_style": "meam", "pair_coeff": "* * library.meam Co Ni Cr Fe Mn CoNiCrFeMn.meam Cr Fe"},
    "crystal": {"lattice": "bcc", "lattice_constant": 2.87, "repeat": 4},
}


class PlainLammpsCalculator(Calculator):
    implemented_properties = ("energy", "forces")

    def __init__(self, potential, atoms):
        super().__init__()
        self.lammps = start()
        (x, _, _), (xy, y, _), (xz, yz, z) = atoms.cell.array
        box = f"region box prism 0 {x} 0 {y} 0 {z} {xy} {xz} {yz}"
        self.lammps.commands_list(["units metal", "atom_modify map array sort 0 0", box])
        self.lammps.command(f"create_box {len(potential.elements)} box")
        types = [potential.elements.index(symbol) + 1 for symbol in atoms.symbols]
        self.lammps.create_atoms(len(atoms), None, types, atoms.get_positions(wrap=True).ravel().tolist())
        with potential.open_commands() as commands:
            self.lammps.commands_list([*commands, "neighbor 2.5 bin", "neigh_modify once yes", "run 0 post no"])
        self.positions = self.lammps.numpy.extract_atom("x")[: len(atoms)]
        self.wrap_shifts = self.positions - atoms.positions

    def calculate(self, atoms, properties, system_changes):
        super().calculate(atoms)
        self.positions[:] = atoms.positions + self.wrap_shifts
        self.lammps.command("run 1 pre no post no")
        forces = self.lammps.numpy.extract_atom("f")[: len(atoms)].copy()
        self.results = {"energy": self.lammps.get_thermo("pe"), "forces": forces}


def compute_ase_barrier(potential, hops, row, images):
    """Return the barrier and the energy change of one labelled hop."""
    state, (site, *others), jumper = hops.state[row], hops.vacancies[row], hops.jumper[row]
    cell = hops.cube[state] * hops.periods[:, None] / 2
    full = Atoms(np.array(potential.elements)[hops.species], hops.positions[state] + 0.3, cell=cell, pbc=True)
    band = [full.copy() for _ in range(images + 2)]
    for fraction, image in zip(np.linspace(0, 1, len(band)), band, strict=True):
        image.positions[jumper] += fraction * full.get_distance(jumper, site, mic=True, vector=True)
        del image[[site, *(other for other in others if other >= 0)]]
    calculator = PlainLammpsCalculator(potential, band[len(band) // 2])
    for image in band:
        image.calc = calculator
    for end in (band[0], band[-1]):
        LBFGS(end, logfile=None).run(fmax=0.005)
    neb = NEB(band, method="improvedtangent", allow_shared_calculator=True)
    for neb.climb, max_force in ((False, 0.2), (True, 0.015)):
        assert FIRE(neb, logfile=None).run(fmax=max_force, steps=300)
    energies = np.array([image.get_potential_energy() for image in band])
    calculator.lammps.close()
    return energies.max() - energies[0], energies[-1] - energies[0]


def label_first_cell(path):
    recipe = read_recipe(path)
    with Engine(recipe.potential) as engine:
        return recipe.potential, *label_hops(engine, recipe, (0, 0))


@pytest.mark.parametrize(
    ("cells", "top_level", "count", "images"),
    [
        (STRAINED, {}, 24, 1),
        (HOPS | {"vacancies": 2}, {}, 11, 3),
        pytest.param(HOPS, BCC, 8, 3, marks=pytest.mark.potential("CoNiCrFeMn.meam")),
    ],
    ids=["sheared", "divacancy", "bcc"],
)
def test_barriers_match_independent_neb(write_recipe, cells, top_level, count, images):
    potential, hops, dropped = label_first_cell(write_recipe(cells, labels="barriers", **top_level))
    # Of the four atoms next to both vacancies, some have a saddle point towards only one of them.
    assert len(hops.barrier) + dropped.total() == count
    assert dropped.total() <= (4 if "vacancies" in cells else 0)
    expected = compute_ase_barrier(potential, hops, -1, images)
    assert (hops.barrier[-1], hops.energy_change[-1]) == pytest.approx(expected, abs=0.004)


def test_single_image_falls_back_to_full_band_for_two_maxima(write_recipe, monkeypatch):
    """A Gaussian well is added at the midpoint of nickel's path. By symmetry, a single image stays in it."""
    evaluate_original = migration._HopPath.evaluate_forces

    def evaluate_with_well(path, positions, masked=()):
        is_spectator = np.isin(np.arange(len(positions)), [path.jumper, *path.vacancies], invert=True)
        drift = (positions - path._engine._loaded_geometry[1])[is_spectator].mean(axis=0)
        result, offset = evaluate_original(path, positions), path.compute_reaction_coordinate(positions - drift) - 0.5
        depth = 0.4 * np.exp(-((offset / 0.1) ** 2))
        force = 200 * offset * depth * path._vector / (path._vector @ path._vector)
        result.forces[path.jumper] -= force
        result.forces[is_spectator] += force / is_spectator.sum()
        return replace(result, energy=result.energy - depth)

    recipe = write_recipe(HOPS | {"composition": {"Ni": 1}}, labels="barriers")
    single = label_first_cell(recipe)[1].barrier
    monkeypatch.setattr(migration._HopPath, "evaluate_forces", evaluate_with_well)
    double = label_first_cell(recipe)[1].barrier
    assert len(double) == 12
    assert np.ptp(double) < 0.002
    assert (single - 0.35 < double).all()
    assert (double < single - 0.1).all()


def test_unconverged_hops_are_dropped_and_counted(write_recipe, monkeypatch):
    monkeypatch.setattr(migration, "find_saddle", lambda *arguments: None)
    _, hops, dropped = label_first_cell(write_recipe(HOPS, labels="barriers"))
    assert hops is None
    assert dropped == {"hops whose band did not converge": 12}


def test_run_resumes_bitwise_and_rejects_other_label_kind(write_recipe, tmp_path, cli):
    recipe = write_recipe(HOPS | {"count": 2}, labels="barriers")
    assert "24 labels" in cli("label", recipe, "-o", tmp_path, "-q")
    dataset = DataSet(tmp_path)
    before = dataset.get_shard_path((0, 1)).read_bytes()
    dataset.get_shard_path((0, 1)).unlink()
    assert label(recipe, tmp_path, progress=False).get_shard_path((0, 1)).read_bytes() == before
    with pytest.raises(VacformError, match="`labels` has changed"):
        label(write_recipe({"count": 2}), tmp_path)
    with pytest.raises(VacformError, match="holds labels of barriers"):
        dataset.read_states((0, 0))
    dataset.get_shard_path((0, 1)).write_bytes(before[:-4] + b"oops")
    with pytest.raises(VacformError, match="corrupt"):
        dataset.hops((0, 1))


@pytest.mark.parametrize(
    ("cells", "top_level", "message"),
    [
        ({"host": "faults"}, {}, "unknown key `host`"),
        ({"vacancies": [1, 9]}, {}, "`vacancies` must be"),
        ({"vacancies": 1.5}, {}, "an integer"),
        ({}, {"labels": "saddles"}, "one of barriers, vacancies"),
        ({}, {"crystal": {"lattice": "hcp", "lattice_constant": 2.5}}, "fcc or bcc"),
        ({}, {"crystal": {"lattice": "fcc", "lattice_constant": 5, "repeat": 2}}, "at least 3"),
        ({}, {"training": {"saddle_width": 40}}, "multiple of 16"),
    ],
)
def test_invalid_barrier_recipe_is_rejected(write_recipe, cells, top_level, message):
    with pytest.raises(VacformError, match=message):
        read_recipe(write_recipe(HOPS | cells, **{"labels": "barriers"} | top_level))
