"""Adaptive runs. Small cells at high temperature converge in seconds; a benchmark covers realistic ones."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk

from vacform.embedding import LatticeState
from vacform.kmc import KineticMonteCarlo
from vacform.kmc.adaptive_recorder import estimate_lag_bias, sum_moment_growth
from vacform.kmc.diffusion import compute_diffusion, compute_jackknife, compute_min_relative_error
from vacform.kmc.replica import Job, Replica
from vacform.kmc.schedule import make_adaptive_schedule

MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
VACFORM = [sys.executable, "-m", "vacform"]


@pytest.fixture
def structure_file(alloy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    atoms = alloy(3)
    atoms.symbols = np.random.default_rng(0).permutation(np.resize(["Co", "Ni"], len(atoms)))
    ase.io.write("alloy.extxyz", atoms, parallel=False)
    return "alloy.extxyz"


def read_outputs(directory):
    return {name: Path(directory, name).read_bytes() for name in ("results.json", "history.csv", "trajectory.extxyz")}


def test_pure_nickel_converges_to_exact_diffusivities():
    atoms = bulk("Ni", a=3.52, cubic=True).repeat(5)
    result = KineticMonteCarlo(atoms, temperature_K=1000).run()
    exact = 3.52e-10**2 * LatticeState(atoms, "CoCrFeNi-barriers").hops(0, 1000).rate[0]
    assert result.converged and result.settings["hops"] == result.hops[-1] == 3 * result.settings["equilibration"]
    for name, expected in (("vacancy", exact), ("Ni", 0.7815 * exact / 499)):
        mean = result.diffusion[name].mean
        assert mean.value == pytest.approx(expected, rel=0.12, abs=0) and 0.01 < mean.error / mean.value <= 0.05


def test_alloy_converges_and_reports_convergence(cli, structure_file):
    output = cli("kmc", structure_file, "-T", 4000, "--frames", 6, "-o", "run", "--pressure", 0)
    results = json.loads(Path("run/results.json").read_text())
    assert "Converged to 5%" in output and results["converged"] is True
    for diffusion in results["diffusion_m2_per_s"].values():
        assert all(diffusion[key]["error"] <= 0.05 * diffusion[key]["value"] for key in ("mean", "equilibrium_mean"))
    hops = [frame.info["timestep"] for frame in ase.io.read("run/trajectory.extxyz", ":", parallel=False)]
    assert 3 < len(hops) - 1 <= 6 and len(set(np.diff(hops[:-1]))) == 1 and hops[-1] == results["settings"]["hops"]
    assert "omit --hops" in cli(
        "kmc", structure_file, "-T", 4000, "--frames", 6, "-o", "run", "--hops", 100, fails=True
    )


def test_low_temperature_run_stops_early_as_not_converged(alloy):
    result = KineticMonteCarlo(alloy(3), temperature_K=300).run()
    assert result.converged is False and result.hops[-1] < 100_000
    assert "NOT CONVERGED" in str(result) and "raise --max-hops, which is 1e+08" in result.notes[-1]


def test_result_is_independent_of_kills_ranks_and_max_hops(cli, structure_file):
    arguments = ["kmc", structure_file, "-T", "4000", "--replicas", "2", "--frames", "8", "--max-hops"]
    cli(*arguments, 35_000, "-o", "uninterrupted")
    assert json.loads(Path("uninterrupted/results.json").read_text())["settings"]["hops"] == 30_720

    assert "NOT CONVERGED" in cli(*arguments, 20_000, "-o", "resumed")
    checkpoint = Path("resumed/checkpoints/replica-0.npz")
    inode, command = checkpoint.stat().st_ino, [*VACFORM, *arguments, "35000", "-o", "resumed"]
    with subprocess.Popen([*command, "--checkpoint-seconds", "0"], stderr=subprocess.DEVNULL) as process:
        while checkpoint.stat().st_ino == inode and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    with np.load(checkpoint) as arrays:
        assert 15_360 < arrays["hops"] < 30_720
    finished = subprocess.run(
        [MPIRUN, "-n", "2", *command], capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=300
    )
    assert finished.stdout.count("Wrote") == 1, finished.stderr
    assert read_outputs("resumed") == read_outputs("uninterrupted")


def test_moment_growth_is_unbiased_by_oscillation_and_has_calibrated_errors():
    """Each path is a random walk with a variance of 2/3 per step and axis, plus bounded noise."""
    rng, z_scores = np.random.default_rng(0), []
    for _ in range(200):
        paths = rng.integers(-1, 2, (61, 200, 3)).cumsum(axis=0) + rng.integers(-1, 2, (61, 200, 3))
        estimate = compute_jackknife(float, np.einsum("bii->b", sum_moment_growth(paths, 10)) / (4 * 200 * 3))
        z_scores.append((estimate.value - 2 / 3) / estimate.error)
    assert abs(np.mean(z_scores)) < 0.3 and 0.7 < np.std(z_scores) < 1.4


def test_min_error_equals_scatter_of_ideal_random_walks():
    paths = np.random.default_rng(0).integers(-1, 2, (400, 61, 20, 3)).cumsum(axis=1)
    traces = np.array([np.einsum("bii->", sum_moment_growth(values, 10)) for values in paths])
    assert traces.std() / traces.mean() == pytest.approx(compute_min_relative_error(4 * 20), rel=0.1)


def test_lag_bias_is_estimated_for_each_species():
    """Species 0 is a random walk. Species 1 also oscillates, with a mean squared displacement of 6 lag^(1/3)."""
    rng, times = np.random.default_rng(0), np.arange(61)
    covariance = np.cbrt(times[1:, None]) + np.cbrt(times[1:]) - np.cbrt(np.abs(times[1:, None] - times[1:]))
    oscillation = np.pad(np.linalg.cholesky(3 * covariance), [(1, 0), (0, 0)]) @ rng.normal(size=(60, 15_000))
    paths = rng.normal(size=(2, 61, 15_000)).cumsum(axis=1)
    paths[1] += oscillation
    paths = np.rint(100 * paths).astype(np.int32).reshape(2, 61, 5000, 3)

    def sum_moments(lag):
        return np.stack([sum_moment_growth(values, lag) for values in paths], axis=1) / (100**2 * 40 * 15_000)

    actual_bias = np.einsum("bsii->s", sum_moments(10)) - 1
    assert actual_bias[1] > 0.25
    assert estimate_lag_bias(sum_moments, 10, np.array([-1 / 2, -2 / 3])) == pytest.approx(actual_bias, abs=0.04)


def test_lag_bias_enters_only_its_own_element_error(alloy):
    simulation = KineticMonteCarlo(alloy(3), temperature_K=1400)
    system = simulation.system
    schedule = make_adaptive_schedule(system.atom_counts, 108, 1, 0, 0)
    summary = Replica(Job(system, schedule, None, None, np.inf), 0).advance_to(schedule.min_hops, int)
    iron_bias = 0.2 * np.einsum("bsii->s", summary.tracers.moments) * [0, 0, 1, 0]
    unbiased, biased = (
        compute_diffusion(system, [replace(summary, lag_biases=biases)], None) for biases in (None, iron_bias)
    )
    expected = np.hypot(unbiased["Fe"].mean.error, 0.2 * unbiased["Fe"].mean.value)
    assert biased["Fe"].mean.error / expected == pytest.approx(1)
    assert biased["Cr"].mean.error == unbiased["Cr"].mean.error
    assert summary.lag_biases.sum() > 0 and biased["atoms"].mean.error > unbiased["atoms"].mean.error


@pytest.mark.parametrize("seed", range(20))
def test_each_check_has_complete_blocks_and_lags_within_equilibration(seed):
    rng = np.random.default_rng(seed)
    atom_counts = (10 ** rng.uniform(1.5, 5, rng.integers(1, 6))).astype(int)
    vacancy_count, frame_count = int(10 ** rng.uniform(0, 3)), int(rng.integers(1, 200))
    schedule = make_adaptive_schedule(atom_counts, int(atom_counts.sum()), vacancy_count, 0, frame_count)
    for hops in itertools.islice(schedule.iterate_check_hops(), 40):
        lags = schedule.get_tracer_lag(hops), schedule.get_vacancy_lag(hops), 1
        for grid, lag in zip((schedule.tracers, schedule.vacancies, schedule.history), lags, strict=True):
            assert hops % (15 * grid.get_interval(hops)) == 0 and 0 < 6 * lag * grid.get_interval(hops) <= hops
        assert hops <= frame_count * schedule.get_frame_interval(hops)
