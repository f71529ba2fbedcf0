"""Complete runs: MPI ranks, resuming, and the rejection of changed recipes."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from vacform.dataset import DataSet
from vacform.errors import VacformError
from vacform.labelling import label

CELLS = {"count": 4, "sites": 6, "temperatures_K": [300], "random_strains": {"count": 1, "uniaxial": 0.03}}
MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def build_command(recipe, directory):
    return [sys.executable, "-m", "vacform", "label", str(recipe), "-o", str(directory)]


def read_shards(directory):
    return {path.name: path.read_bytes() for path in (directory / "shards").iterdir()}


@pytest.fixture(scope="module")
def finished_run(write_recipe, tmp_path_factory):
    recipe, directory = write_recipe(CELLS), tmp_path_factory.mktemp("finished_run")
    assert label(recipe, directory, progress=False).compute_summary().labels == 4 * 2 * 6
    return recipe, directory


def test_two_ranks_write_identical_shards(finished_run, tmp_path):
    recipe, directory = finished_run
    run = subprocess.run(
        [MPIRUN, "-n", "2", *build_command(recipe, tmp_path)], capture_output=True, text=True, timeout=120
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("48 labels") == 1 and "4/4" in run.stderr
    assert read_shards(tmp_path) == read_shards(directory)


def test_killed_run_resumes_without_losing_or_repeating_cells(finished_run, tmp_path):
    """The run is a fresh process, which also shows that users need not import mpi4py before LAMMPS."""
    recipe, directory = finished_run
    with subprocess.Popen(build_command(recipe, tmp_path), stderr=subprocess.DEVNULL) as process:
        deadline = time.monotonic() + 120
        while not any(tmp_path.glob("shards/0*")) and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        process.kill()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("shards/0*")}
    assert process.returncode == -signal.SIGKILL and 0 < len(before) < 4
    (tmp_path / "shards" / ".0.partial.00-000003.safetensors").write_bytes(b"half a shard")
    label(recipe, tmp_path, progress=False)
    assert read_shards(tmp_path) == read_shards(directory)
    assert before == {path: path.stat().st_mtime_ns for path in before}


def test_data_set_can_grow_but_rejects_changed_recipe(finished_run, write_recipe, tmp_path):
    directory = shutil.copytree(finished_run[1], tmp_path / "data")
    manifest = (directory / "dataset.json").read_bytes()
    for recipe, message in [
        (write_recipe(CELLS, seed=2), "`seed` has changed"),
        (write_recipe(CELLS | {"sites": 7}), r"`sites` of \[\[cells\]\] number 1 has changed"),
        (write_recipe(CELLS | {"count": 3}), "it has more cells"),
    ]:
        with pytest.raises(VacformError, match=message):
            label(recipe, directory, progress=False)
    assert (directory / "dataset.json").read_bytes() == manifest
    label(write_recipe(CELLS | {"count": 5}), directory, progress=False)
    assert read_shards(directory).items() > read_shards(finished_run[1]).items()


def test_manifest_records_provenance(finished_run):
    manifest = DataSet(finished_run[1]).manifest
    assert manifest["recipe"]["cells"] == [CELLS] and manifest["software"]["lammps"] >= 20250722
    assert len(manifest["sha256"]["FeNiCrCoCu-heafixed.setfl"]) == 64


def test_recipe_error_terminates_both_ranks(write_recipe, tmp_path):
    recipe = write_recipe(potential={"pair_style": "eam/alloy", "pair_coeff": "* * absent.setfl Co Cr Fe Ni"})
    run = subprocess.run(
        [MPIRUN, "-n", "2", *build_command(recipe, tmp_path)], capture_output=True, text=True, timeout=120
    )
    assert run.returncode != 0 and "absent.setfl" in run.stderr and "Traceback" not in run.stderr
