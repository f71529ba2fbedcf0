"""`Model.predict`'s options, errors, threads and workspace."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference_geometry as reference
from ase import Atoms
from reference_networks import TwoHop

import vacform
from vacform import VacformError
from vacform.support.mpi import get_default_thread_count


@pytest.fixture
def two_hop(tmp_path):
    return vacform.load(TwoHop().save(tmp_path))


@pytest.fixture
def slab():
    atoms = reference.build_crystal((3, 3, 5))
    atoms.pbc = [True, True, False]
    return atoms


def test_outside_sets_fill_value_of_unanswered_sites(two_hop, slab):
    kept = two_hop.predict(slab, outside="keep")
    assert 0 < kept.answered.sum() < len(slab) and np.isfinite(kept.energy).all()
    for sites, fill in ((two_hop.predict(slab), np.nan), (two_hop.predict(slab, outside=-1), -1)):
        for name in ("energy", "volume", "sigma"):
            np.testing.assert_array_equal(getattr(sites, name), np.where(kept.answered, getattr(kept, name), fill))
        expected = np.where(kept.answered, kept.energy + 5 * kept.volume / 160.21766, fill)
        np.testing.assert_allclose(sites.enthalpy(pressure_GPa=5), expected, rtol=1e-6)
    with pytest.raises(VacformError, match=f"{(~kept.answered).sum()} of 180 sites"):
        two_hop.predict(slab, outside="error")


@pytest.mark.parametrize(("pressure", "message"), [(None, "needs a pressure"), (np.nan, "finite"), ([1, 2], "shape")])
def test_enthalpy_rejects_invalid_pressure(two_hop, slab, pressure, message):
    with pytest.raises(VacformError, match=message):
        two_hop.predict(slab).enthalpy(pressure_GPa=pressure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outside": "skip"}, "a number, 'keep' or 'error'"),
        ({"threads": 0}, "threads must be"),
        ({"threads": 10**6}, "threads must be from 1 to 1024"),
        ({"device": "gpu"}, "the choices are cpu, cuda and hip"),
        ({"deformation": np.eye(3)}, "only Deep Sets models"),
        ({"positions": np.zeros((2, 3))}, "one for each position"),
        ({"positions": np.full((180, 3), np.nan)}, "not finite"),
    ],
)
def test_invalid_options_raise_and_leave_model_usable(two_hop, slab, options, message):
    before = two_hop.predict(slab).energy
    with pytest.raises(VacformError, match=message):
        two_hop.predict(slab, **options)
    np.testing.assert_array_equal(two_hop.predict(slab).energy, before)


def test_unknown_elements_are_named(two_hop, slab):
    slab.symbols[:2] = ["Mn", "He"]
    with pytest.raises(VacformError, match="He, Mn are not in the model random, whose elements are Co, Cr, Fe, Ni"):
        two_hop.predict(slab)


def test_empty_structure_gives_no_sites(model):
    assert model.predict(Atoms()).energy.shape == (0,)


def test_results_are_bit_identical_for_any_thread_count(model):
    atoms = reference.build_crystal(13 if model.architecture == "two-hop" else 7)
    serial = model.predict(atoms, threads=1).energy
    for threads in (2, 7, 3):
        np.testing.assert_array_equal(model.predict(atoms, threads=threads).energy, serial)


def test_worker_thread_error_is_propagated(two_hop):
    atoms = reference.build_crystal(13)
    atoms.positions[-1, 0] = np.nan
    with pytest.raises(VacformError, match="not finite"):
        two_hop.predict(atoms, threads=3)


def test_python_threads_may_share_a_model(two_hop):
    structures = [reference.build_crystal(3 + k % 3, seed=k) for k in range(12)]
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(pool.map(two_hop.predict, structures))
    for atoms, sites in zip(structures, concurrent, strict=True):
        np.testing.assert_array_equal(sites.energy, two_hop.predict(atoms).energy)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_can_use_threads(two_hop):
    atoms = reference.build_crystal(7)
    expected = two_hop.predict(atoms, threads=2).energy
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(two_hop.predict(atoms, threads=2).energy, expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_model_can_be_pickled(two_hop, slab):
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(two_hop)).predict(slab).energy, two_hop.predict(slab).energy
    )


def test_workspace_is_reused_and_independent_of_vacuum(two_hop):
    atoms = reference.build_crystal(12)
    two_hop.predict(atoms, threads=1)
    workspace_bytes = two_hop.get_memory_usage()
    two_hop.predict(atoms, threads=1)
    assert two_hop.get_memory_usage() == workspace_bytes
    atoms.cell, atoms.positions[0] = np.eye(3) * 1e6, 5e5
    two_hop.predict(atoms, threads=1)
    assert two_hop.get_memory_usage() < 1.2 * workspace_bytes


def test_default_threads_follow_the_environment(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "4")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert get_default_thread_count() == 3
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert get_default_thread_count() == 1


def test_unknown_vector_path_is_rejected(two_hop, slab, monkeypatch):
    monkeypatch.setenv("VACFORM_VECTOR_PATH", "sve9")
    with pytest.raises(VacformError, match="runs only: portable"):
        two_hop.predict(slab)


def test_package_import_defers_numerical_libraries():
    code = "import sys, vacform; assert not {'numpy', 'ase', 'torch', 'vacform._core'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
