"""Each example runs from end to end at a tiny size, and gives the expected physical trends."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from vacform.labelling import read_recipe
from vacform.structures import read_frames

EXAMPLES = Path(__file__).parents[2] / "examples"
needs_potential = pytest.mark.potential("FeNiCrCoCu-heafixed.setfl")


def run_example(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stdout[-2000:] + finished.stderr[-2000:]
    return finished.stdout


def run_lammps(name, directory, **variables):
    run_example("run.py", name, "-o", directory, *(token for pair in variables.items() for token in ("--var", *pair)))
    assert (directory / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@needs_potential
def test_shock_raises_the_enthalpy_behind_its_front(tmp_path):
    run_lammps("shock", tmp_path, width=3, length=20, speed=5)
    atoms = list(read_frames(tmp_path / "shock.dump"))[2]
    z, answered = atoms.positions[:, 2], atoms.arrays["answered"] == 1
    behind, ahead = answered & (z > 12) & (z < 22), answered & (z > 50) & (z < 62)
    assert atoms.arrays["pressure"][behind].mean() > atoms.arrays["pressure"][ahead].mean() + 5e4
    assert atoms.arrays["enthalpy"][behind].mean() > atoms.arrays["enthalpy"][ahead].mean() + 0.2


@needs_potential
def test_tension_lowers_the_enthalpy_and_creates_vacancies(tmp_path):
    run_lammps("tension", tmp_path, size=4, steps=800, rate=2000)
    _, _, pressure, enthalpy, _, removed, _ = np.loadtxt(tmp_path / "history.txt").T
    assert enthalpy[pressure.argmin()] < enthalpy[0] - 0.2
    assert removed[0] == 0 < removed[-1]


@needs_potential
def test_grain_interiors_have_the_bulk_energy(tmp_path):
    run_lammps("boundary", tmp_path, period=1, depth=3, iterations=40)
    (atoms,) = read_frames(tmp_path / "boundary.dump")
    is_bulk = np.abs(np.abs(atoms.positions[:, 1]) - atoms.cell[1, 1] / 4) < 5
    assert atoms.arrays["answered"][is_bulk].all()
    assert 1.45 < atoms.arrays["formation"][is_bulk].mean() < 1.65


@needs_potential
def test_cascade_core_is_unanswered(tmp_path):
    run_lammps("cascade", tmp_path, size=6, recoil=300, steps=240)
    unanswered = np.loadtxt(tmp_path / "history.txt")[:, 2]
    assert unanswered[0] == 0
    assert unanswered.max() > 10


@needs_potential
def test_dislocation_field_matches_direct_relaxations(tmp_path):
    run_lammps("dislocation", tmp_path, radius=25, length=3, iterations=60)
    header, _, *rows = (re.split(r" *\| *", line) for line in (tmp_path / "results.md").read_text().splitlines()[2:])
    compressed, stretched, _ = (dict(zip(header, row, strict=True)) for row in rows)
    assert float(compressed["direct"]) < -0.03 and float(stretched["direct"]) > 0.03
    assert float(compressed["MAE, sample"]) < 0.02 and float(stretched["MAE, sample"]) < 0.02


@needs_potential
def test_polycrystal_boundaries_attract_vacancies(tmp_path):
    run_lammps("polycrystal", tmp_path, atoms=1000, grains=2, steps=100, iterations=60)
    rows = {row["group"]: row for row in csv.DictReader((tmp_path / "populations.csv").read_text().splitlines())}
    assert float(rows["boundaries"]["effective_energy_eV"]) < float(rows["grains"]["effective_energy_eV"]) - 0.1


@needs_potential
def test_paper_example_runs_and_second_run_reuses_its_outputs(tmp_path):
    recipe = (EXAMPLES / "paper/quick.toml").read_text()
    tiny = {
        "count": 3,
        "sites": 8,
        "epochs": 2,
        "strain_grid.uniaxial": [-0.08, -0.04, 0.08],
        "strain_grid.shear": [0.04],
    }
    for key, value in (tiny | {"lattice_constant": "3.54\nrepeat = 3"}).items():
        recipe = re.sub(f"(?m)^{key} = .*", f"{key} = {value}", recipe)
    (tmp_path / "tiny.toml").write_text(recipe)
    directory = tmp_path / "run"
    arguments = ("paper/reproduce.py", "--recipe", tmp_path / "tiny.toml", "--ranks", 1, "-o", directory)
    first_output = run_example(*arguments)
    assert {path.name for path in directory.glob("*.png")} == {f"figure{number}.png" for number in range(2, 9)}
    rows = [
        row for row in csv.DictReader((directory / "energies.csv").read_text().splitlines()) if row["element"] == "all"
    ]
    energies = {float(row["volumetric_strain"]): float(row["energy_eV"]) for row in rows}
    assert energies[-0.08] > energies[0] > energies[0.08]

    finished = [*directory.glob("data/shards/*"), directory / "model.training/state.pt"]
    times = [path.stat().st_mtime_ns for path in finished]
    assert run_example(*arguments) == first_output
    assert [path.stat().st_mtime_ns for path in finished] == times


@needs_potential
def test_full_recipe_has_the_papers_size():
    (group,) = read_recipe(EXAMPLES / "paper/paper.toml").groups
    assert group.count * group.sites >= 500_000
    assert group.grid.count == 2 * 16  # the unstrained state is on both grids, and is always labelled


def test_missing_potential_is_reported_with_its_source(tmp_path):
    copy = shutil.copy(EXAMPLES / "run.py", tmp_path)  # a user may have put the file beside the original's scripts
    command = [sys.executable, copy, "shock", "-o", tmp_path / "output"]
    finished = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LAMMPS_POTENTIALS": ""})
    assert finished.returncode == 1 and "Traceback" not in finished.stderr
    assert all(text in finished.stderr for text in ("FeNiCrCoCu-heafixed.setfl", "Farkas and Caro", "https://"))
    assert not (tmp_path / "output").exists()
