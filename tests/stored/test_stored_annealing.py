"""An annealing run that an earlier release left unfinished. Never rewrite those files."""

import shutil
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize("release", ["0.4"])
def test_interrupted_annealing_resumes(release, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / release / "annealing", tmp_path / "stored"))
    modification_time = Path("stopped/1500K.data").stat().st_mtime_ns
    options = ("-T", 1500, 700, 300, "--sweeps", 10, "-o", "stopped")
    cli("energy", "anneal", "start.extxyz", "--model", "stopped/anneal-model.safetensors", *options)
    actual, expected = (np.loadtxt(path, delimiter=",", skiprows=1) for path in ("stopped/anneal.csv", "expected.csv"))
    assert actual == pytest.approx(expected, rel=1e-4)
    assert Path("stopped/1500K.data").stat().st_mtime_ns == modification_time
