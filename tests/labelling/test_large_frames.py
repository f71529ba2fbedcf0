"""Frames that are labelled in patches: their values, what is stored, MPI ranks and resuming."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.cluster import Octahedron
from ase.io import write
from scipy.spatial import KDTree

import vacform
from vacform.dataset import DataSet
from vacform.errors import VacformError
from vacform.labelling import label, read_recipe, run
from vacform.labelling.job import run_job
from vacform.labelling.regions import get_species

ELEMENTS = np.array(["Co", "Cr", "Fe", "Ni"])


@pytest.fixture(scope="module")
def write_frame_recipe(write_recipe, tmp_path_factory):
    def write_files(atoms, **cells):
        directory = tmp_path_factory.mktemp("frames")
        write(directory / "frames.traj", atoms, parallel=False)
        return write_recipe({"frames": "frames.traj", "temperature_K": 600, **cells}, directory=directory)

    return write_files


@pytest.fixture(scope="module")
def small_cell(alloy, engine):
    """A relaxed, uniaxially compressed cell."""
    atoms = alloy(4)
    atoms.set_cell(atoms.cell.array * [0.95, 1, 1], scale_atoms=True)
    species = get_species(atoms, engine.elements)
    atoms.positions = engine.minimise_positions(atoms.cell.array, atoms.positions, species, 1e-3)
    return atoms


def heat_tiling(cell, repeats):
    atoms = cell.repeat(repeats)
    atoms.rattle(0.05, seed=0)
    return atoms


@pytest.fixture(scope="module")
def finished_run(write_frame_recipe, small_cell, tmp_path_factory):
    atoms = heat_tiling(small_cell, (3, 3, 2))
    recipe = write_frame_recipe(atoms, sites=20, select_with="CoCrFeNi")
    return atoms, recipe, label(recipe, tmp_path_factory.mktemp("data"), progress=False)


def match_labelled_sites(sample, atoms):
    """Returns the indices in `atoms` of a thermal sample's labelled sites, identified by their neighbour distances."""

    def compute_distances(positions, boxsize=None):
        return KDTree(positions, boxsize=boxsize).query(positions, 6)[0]

    lengths = atoms.cell.lengths()
    tree = KDTree(compute_distances(atoms.positions % lengths, lengths))
    errors, sites = tree.query(compute_distances(sample.frame.positions)[sample.state.has_any_label])
    assert errors.max() < 1e-4
    return sites


def test_patches_hold_all_that_the_model_sees(finished_run):
    atoms, _, dataset = finished_run
    model, all_sites = vacform.load("CoCrFeNi"), []
    expected = model.predict(atoms, outside="keep", reference="local")
    assert dataset.cells() == [(0, 0)] and dataset.compute_summary().labels == 20
    assert [sample.frame.variant for sample in dataset.samples()] == ["relaxed", "600 K"] * 3
    for sample in list(dataset.samples())[1::2]:
        state, sites = sample.state, match_labelled_sites(sample, atoms)
        assert len(state.species) < 2000
        patch = Atoms(ELEMENTS[state.species], sample.frame.positions, cell=state.lattice, pbc=True)
        actual = model.predict(patch, outside="keep", reference="local").energy[state.has_any_label]
        np.testing.assert_allclose(actual, expected.energy[sites], atol=1e-4)
        all_sites += list(sites)
    assert len(set(all_sites)) == 20 and model.predict(atoms, outside="keep").sigma.argmax() in all_sites


@pytest.fixture(scope="module")
def expected(write_frame_recipe, small_cell, tmp_path_factory):
    """The small cell's labels, from relaxations of the whole cell."""
    dataset = label(write_frame_recipe(small_cell, sites=256), tmp_path_factory.mktemp("small"), progress=False)
    return dataset.read_sample((0, 0), 0)


@pytest.mark.parametrize("repeats", [(3, 3, 2), 6], ids=["whole quench", "local quench"])
def test_labels_match_those_of_the_small_frame(write_frame_recipe, small_cell, expected, repeats, tmp_path):
    atoms = heat_tiling(small_cell, repeats)
    recipe = write_frame_recipe(atoms, sites=8, select_with="CoCrFeNi")
    sample = label(recipe, tmp_path, progress=False).read_sample((0, 0), 1)
    state, sites = sample.state, match_labelled_sites(sample, atoms) % len(small_cell)
    assert (state.stability[state.has_any_label] == 1).all() and (state.structure_type[state.has_any_label] == 1).all()
    assert state.pressure_GPa == pytest.approx(expected.state.pressure_GPa, abs=0.15)
    assert state.chemical_potentials == pytest.approx(expected.state.chemical_potentials, abs=0.015)
    # The small cell is 5 meV higher, by the elastic energy of its fixed volume.
    for name, tolerance in (("removal_energy", 0.008), ("enthalpy", 0.02)):
        actual, reference = getattr(state, name)[state.has_any_label], getattr(expected.state, name)[sites]
        np.testing.assert_allclose(actual, reference - 0.005, atol=tolerance)


def test_two_ranks_share_one_frame_and_write_identical_shard(finished_run, tmp_path):
    _, recipe, dataset = finished_run
    launch = [Path(sys.executable).with_name("mpirun"), "-n", "2", sys.executable, "-m", "vacform"]
    result = subprocess.run([*launch, "label", recipe, "-o", tmp_path], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert DataSet(tmp_path).get_shard_path((0, 0)).read_bytes() == dataset.get_shard_path((0, 0)).read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dataset.json", "shards"]


def test_interrupted_frame_resumes_with_its_missing_patches(finished_run, tmp_path):
    _, recipe, dataset = finished_run
    labelled_keys = []

    class InterruptedJob(run._DataSetJob):
        def label_cell(self, key):
            labelled_keys.append(key)
            if len(labelled_keys) == 3:
                raise KeyboardInterrupt
            super().label_cell(key)

    with pytest.raises(KeyboardInterrupt):
        run_job(InterruptedJob(read_recipe(recipe), tmp_path), None, False)
    changed_recipe = Path(shutil.copy(recipe, recipe.with_name("changed.toml")))
    changed_recipe.write_text("seed = 5\n" + recipe.read_text())
    with pytest.raises(VacformError, match="`seed` has changed"):
        label(changed_recipe, tmp_path, progress=False)
    run_job(InterruptedJob(read_recipe(recipe), tmp_path), None, False)
    assert labelled_keys[3:] == [(0, 0, 2), (0, 0)]
    assert DataSet(tmp_path).get_shard_path((0, 0)).read_bytes() == dataset.get_shard_path((0, 0)).read_bytes()


def test_open_particle_gets_most_labels_at_its_surface(write_frame_recipe, tmp_path):
    particle = Atoms(Octahedron("Ni", 19, 4, latticeconstant=3.52))
    samples = list(label(write_frame_recipe(particle, sites=24, temperature_K=0), tmp_path, progress=False).samples())
    types, energies = (
        np.concatenate([getattr(sample.state, name)[sample.state.has_any_label] for sample in samples])
        for name in ("structure_type", "removal_energy")
    )
    assert len(samples) == 3 and len(types) == 24 and 16 <= (types == 0).sum() < 24
    assert energies[types == 0].mean() < energies[types == 1].mean() - 0.3
    for sample in samples:  # the padding must not touch the labelled atoms
        assert KDTree(sample.frame.positions).query(sample.frame.positions, [2])[0].min() > 2


def test_frame_without_crystal_is_dropped(write_frame_recipe, alloy, tmp_path):
    atoms = alloy(1, a=2.4)[:1].repeat(16)  # simple cubic
    summary = label(write_frame_recipe(atoms), tmp_path, progress=False).compute_summary()
    assert (summary.labels, summary.dropped) == (0, {"cells with too few crystalline atoms": 1})


def test_collapsed_frame_is_rejected_without_listing_its_pairs(write_frame_recipe, alloy):
    atoms = alloy(24)
    atoms.positions[:] = 1.0
    with pytest.raises(VacformError, match="atoms number 1 and 2 are within 1 Å"):
        read_recipe(write_frame_recipe(atoms))


def test_thermal_copies_of_large_frame_are_rejected(write_frame_recipe, alloy):
    with pytest.raises(VacformError, match="55296 atoms, expected at most 50000: .* without `temperatures_K`"):
        read_recipe(write_frame_recipe(alloy(24), temperatures_K=[300]))
