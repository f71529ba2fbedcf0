import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk

import vacform
from vacform import VacformError
from vacform.inference.model_writer import write_model
from vacform.kmc import KineticMonteCarlo

MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
OUTPUT_NAMES = ("results.json", "history.csv", "final.extxyz", "trajectory.extxyz")


@pytest.fixture
def structure_file(alloy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ase.io.write("alloy.extxyz", alloy(5, rattle=0.05), parallel=False)
    return "alloy.extxyz"


def read_outputs(directory):
    return {name: Path(directory, name).read_bytes() for name in OUTPUT_NAMES}


def build_command(*arguments):
    return [sys.executable, "-m", "vacform", *map(str, arguments)]


def test_command_prints_report_and_writes_trajectory(cli, structure_file):
    output = cli(
        "kmc", structure_file, "--temperature", 1000, "--vacancies", 2, "--hops", "2e3", "--seed", 1, "--frames", 4
    )
    for phrase in ("10 THz", "correlation factor", "bound to another", "Cr-Fe"):
        assert phrase in output
    directory = Path("kmc-alloy-1000K-seed1")
    frames = ase.io.read(directory / "trajectory.extxyz", ":", parallel=False)
    assert [frame.info["timestep"] for frame in frames] == [0, 500, 1000, 1500, 2000]
    assert all(len(set(frame.arrays["id"])) == 500 and frame.symbols.count("X") == 2 for frame in frames)
    results = json.loads((directory / "results.json").read_text())
    assert results["time_s"] == [frames[-1].info["time"]]
    assert np.shape(results["diffusion_m2_per_s"]["Fe"]["tensor"]["error"]) == (3, 3)
    assert results["converged"] is None and "omit hops" in output
    assert json.loads((directory / "settings.json").read_text())["software"] == {"vacform": vacform.__version__}
    assert "2 of 500 sites vacant" in cli("kmc", directory / "final.extxyz", "-T", 900, "--hops", 100)


def test_killed_run_resumes_to_identical_files(cli, structure_file):
    arguments = [
        "kmc",
        structure_file,
        "-T",
        1100,
        "--vacancies",
        3,
        "--hops",
        7000,
        "--equilibration",
        999,
        "--frames",
        7,
    ]
    cli(*arguments, "-o", "uninterrupted")
    command = build_command(*arguments, "-o", "killed", "--checkpoint-seconds", 0)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not Path("killed/checkpoints/frame-2000.npz").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    with np.load("killed/checkpoints/replica-0.npz") as checkpoint:
        assert 999 < checkpoint["hops"] < 7000
    cli(*arguments, "-o", "killed")
    assert read_outputs("killed") == read_outputs("uninterrupted")


def test_ranks_give_identical_results_and_fail_collectively(cli, structure_file):
    arguments = ["kmc", structure_file, "-T", 1100, "--hops", 1000, "--replicas", 3, "--frames", 2]
    cli(*arguments, "-o", "one")
    run_options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": 300}
    run_options["env"] = os.environ | {"MPIEXEC_TIMEOUT": "280"}
    finished = subprocess.run([MPIRUN, "-n", "2", *build_command(*arguments, "-o", "two")], **run_options)
    assert finished.stdout.count("Wrote") == 1, finished.stderr
    assert read_outputs("one") == read_outputs("two")
    assert len(set(json.loads(read_outputs("two")["results.json"])["time_s"])) == 3

    Path("two/checkpoints/replica-1.npz").write_bytes(b"PK\x03\x04")
    failed = subprocess.run([MPIRUN, "-n", "2", *build_command(*arguments, "-o", "two")], **run_options)
    assert failed.returncode != 0 and failed.stderr.count("replica-1.npz is missing or corrupt") == 1


def test_pressure_can_be_added_without_rerunning(cli, structure_file):
    arguments = ["kmc", structure_file, "-T", 1000, "--hops", 500, "--strain", 0, 0, -0.03, "-o", "run"]
    assert "needs the crystal's static pressure" in cli(*arguments)
    written = Path("run/checkpoints/replica-0.npz").stat().st_mtime_ns
    assert "at 6.4 GPa" in cli(*arguments, "--pressure", 6.4)
    assert Path("run/checkpoints/replica-0.npz").stat().st_mtime_ns == written


def test_directory_with_different_run_or_other_files_is_rejected(cli, structure_file):
    cli("kmc", structure_file, "-T", 1000, "--hops", 100, "-o", "run", "--frames", 1)
    before = read_outputs("run")
    error_message = cli("kmc", structure_file, "-T", 900, "--hops", 100, "-o", "run", "--frames", 1, fails=True)
    assert "temperature_K=1000.0, but 900.0 was requested" in error_message
    assert "is not empty" in cli("kmc", structure_file, "-T", 900, "-o", ".", fails=True)
    assert read_outputs("run") == before


def test_run_resumes_after_model_is_replaced(cli, structure_file):
    model = vacform.load("CoCrFeNi-barriers")
    shutil.copy(model.path, "custom.safetensors")
    arguments = ["kmc", structure_file, "-T", 1000, "--hops", 100, "-o", "run", "--frames", 1]
    cli(*arguments, "-m", "custom.safetensors", "--vacancy-model", "CoCrFeNi")
    before = read_outputs("run")
    write_model(
        "custom.safetensors", model.tensors() | {"saddle.tilt": np.ones(1, np.float32)}, model.card, vacform.load
    )
    error_message = cli(*arguments, "-m", "custom.safetensors", "--vacancy-model", "CoCrFeNi", fails=True)
    cli(*arguments, *error_message.partition("Pass its copies:")[2].split())
    assert read_outputs("run") == before


def test_oversized_cluster_stops_run_unless_outside_is_keep(alloy, tmp_path):
    settings = {"temperature_K": 700, "vacancies": 20, "seed": 3}
    with pytest.raises(VacformError, match=r"after [1-9]\d* hops: more than \d vacancies form one cluster"):
        KineticMonteCarlo(alloy(5), **settings).run(3000, folder=tmp_path, frames=0)
    resumed = KineticMonteCarlo(alloy(5), outside="keep", **settings).run(3000, folder=tmp_path, frames=0)
    assert "outside the model's domain" in str(resumed)
    assert str(resumed) == str(KineticMonteCarlo(alloy(5), outside="keep", **settings).run(3000))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-T", "nan"], "temperature must be from"),
        (["--vacancies", 0], "vacancies must be an integer from 1 to 50"),
        (["--hops", 5], "hops must be an integer from 100"),
        (["--hops", 1000, "--equilibration", 1000], "part of the hops"),
        (["--hops", 1000, "--max-hops", 2000], "pass only one"),
        (["--max-hops", 1000], "with 500 sites needs at least 61440 hops"),
        (["--equilibration", 1e9], "lower --equilibration"),
        (["--pressure", 5], "contradicts the cell's strain"),
        (["--lattice-constant", "nan"], "from 1 to 10"),
        (["--lattice-constant", "hot"], "expected 'model' or a length"),
        (["--attempt-frequency", 1e13], "is in THz"),
        (["--strain", 0.02], "takes 3 values"),
        (["--strain", 0, 0, 2], "takes fractions"),
        (["--strain", 0, 0, -0.3], "outside"),
        (["--model", "CoCrFeNi"], "a barrier model"),
        (["--vacancy-model", "MoNbW"], "not in the model MoNbW"),
        (["--frame", 2], "from 1 to 1"),
    ],
)
def test_invalid_options_are_rejected_without_output(cli, structure_file, options, cause):
    assert cause in cli("kmc", structure_file, "-T", 1000, *options, fails=True)
    assert os.listdir() == [structure_file]


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        (bulk("Co", "hcp").repeat(6), "as in HCP"),
        (bulk("Cu", cubic=True).repeat(5), "Cu is not in the model"),
        (bulk("Ni", a=4.05, cubic=True).repeat(5), "outside"),
        (bulk("Cr", "fcc", a=3.54, cubic=True).repeat(5), "fraction of Cr"),
        (bulk("Ni", cubic=True), "cell"),
    ],
)
def test_out_of_domain_structures_are_rejected(atoms, cause):
    with pytest.raises(VacformError, match=cause):
        KineticMonteCarlo(atoms, temperature_K=1000)
