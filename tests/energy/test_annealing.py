import csv
import signal
import subprocess
import sys
import time
from copy import deepcopy
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from ase import units

import vacform
from vacform.crystal.decoration import DecoratedCell
from vacform.energy.annealing import Annealer, anneal, build_random_cell
from vacform.energy.annealing_run import CHECKPOINT_NAME
from vacform.structures import read_frames


@pytest.fixture(scope="module")
def model():
    return vacform.load("MoNbTaW-energy")


@pytest.mark.parametrize("repeat", [(1, 1, 2), (1, 2, 3), (2, 2, 2), (5, 6, 7)])
def test_incremental_energy_matches_full_energy_with_wrapped_clusters(model, repeat, vector_path):
    atoms = build_random_cell(model, repeat, {}, 0)
    for stage in anneal(model, atoms, [5000, 800], sweeps=max(3, 2000 // len(atoms))):
        assert stage.atoms.info["lattice_energy"] == pytest.approx(model.energy(stage.atoms), abs=1e-5)
        assert sorted(stage.atoms.numbers) == sorted(atoms.numbers)
        assert stage.acceptance > 0


def test_averages_match_exact_enumeration(model):
    atoms = build_random_cell(model, (1, 2, 2), {"Mo": 4, "Ta": 3, "W": 1}, 0)
    cell, cells = DecoratedCell.from_atoms(atoms), []
    for tantalum in combinations(range(1, 8), 3):  # by translation, W may stay on site 0
        numbers = np.array([74] + [42] * 7, dtype=np.uint8)
        numbers[list(tantalum)] = 73
        cells.append(replace(cell, numbers=numbers))
    energies, thermal = model.predict_energies(cells), units.kB * 1500
    weights = np.exp((energies.min() - energies) / thermal)
    mean = np.average(energies, weights=weights)
    (stage,) = anneal(model, atoms, [1500], sweeps=12_000)
    assert stage.energy == pytest.approx(mean / 8, abs=1e-3)
    assert stage.heat_capacity == pytest.approx(
        np.average((energies - mean) ** 2, weights=weights) / thermal**2 / 8, 0.1
    )


def test_cooling_orders_mota_and_writes_readable_files(cli, model, tmp_path):
    options = ("--repeat", 4, "--composition", "MoTa", "-T", 9000, 1500, 600, 300, "--sweeps", 60)
    for name in ("first", "second"):
        cli("energy", "anneal", *options, "-o", tmp_path / name)
    table = (tmp_path / "first/anneal.csv").read_text()
    assert table == (tmp_path / "second/anneal.csv").read_text()
    hot, *_, cold = csv.DictReader(table.splitlines())
    assert float(cold["Mo-Ta"]) < -0.7 < -0.2 < float(hot["Mo-Ta"])
    assert float(cold["energy_eV_per_atom"]) < float(hot["energy_eV_per_atom"]) - 0.02
    (xyz,), (data,) = (read_frames(tmp_path / f"first/300K.{suffix}") for suffix in ("extxyz", "data"))
    assert model.energy(data) == pytest.approx(xyz.info["lattice_energy"], abs=1e-4)
    assert (tmp_path / "first/anneal.png").stat().st_size > 1000


def test_annealed_cell_is_valid_predict_input(cli, tmp_path):
    cli("energy", "anneal", "--repeat", 4, "--composition", "MoNbW", "-T", 900, "--sweeps", 5, "-o", tmp_path / "a")
    cli("energy", "anneal", tmp_path / "a/900K.data", "-T", 800, 800, "--sweeps", 5, "-o", tmp_path / "b")
    cli("predict", tmp_path / "b/800K-2.extxyz", "-m", "MoNbW", "-o", tmp_path / "sites.extxyz")
    (atoms,) = read_frames(tmp_path / "sites.extxyz")
    assert 2 < np.nanmean(atoms.arrays["vacancy_formation_energy"]) < 4


@pytest.mark.parametrize(("masses", "options"), [(False, ("-e", "W", "Ta", "Mo")), (True, ())])
def test_data_file_preserves_input_atom_types(cli, model, tmp_path, masses, options):
    atoms = build_random_cell(model, (3, 3, 3), {"W": 2, "Mo": 1}, 0)
    atoms.write(tmp_path / "in.data", format="lammps-data", specorder=["W", "Ta", "Mo"], masses=masses, parallel=False)
    cli("energy", "anneal", tmp_path / "in.data", *options, "-T", 900, "--sweeps", 3, "-o", tmp_path / "out")
    (data,), (xyz,) = (read_frames(tmp_path / f"out/900K.{suffix}") for suffix in ("data", "extxyz"))
    assert data.arrays["type"].tolist() == [{"W": 1, "Mo": 3}[symbol] for symbol in xyz.symbols]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--composition", "W"), "none can swap"),
        (("--composition", "MoFe"), "Fe is not in"),
        (("--composition", "Mo=1"), "must be a formula"),
        (("--composition", "Mo50Ta49W1", "--repeat", 2), "W rounds to none"),
        (("-T", 0), "from 0.001 to 1e6 K"),
        (("--repeat", 5000), "the limit is"),
        (("-m", "CoCrFeNi"), "expected a lattice-energy model"),
    ],
)
def test_invalid_options_are_rejected_without_output(cli, tmp_path, options, message):
    assert message in cli("energy", "anneal", *options, "-o", tmp_path / "out", fails=True)
    assert not any(tmp_path.iterdir())


def read_results(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != CHECKPOINT_NAME}


@pytest.mark.parametrize("sweeps", [2, 3])
def test_restore_after_any_batch_gives_identical_stages(model, vector_path, sweeps, monkeypatch):
    monkeypatch.setattr("vacform.energy.annealing._MAX_BATCH_TRIALS", 4)  # two batches in each block at 3 sweeps
    arguments = (model, build_random_cell(model, (3, 3, 3), {}, 0), [2000, 900], sweeps, 7)
    annealer, states = Annealer(*arguments), []
    expected = list(annealer.run_stages(lambda: states.append(deepcopy(annealer.get_state()))))
    for state in states[::7] + states[len(states) // 2 - 1 :: len(states) // 2]:
        resumed = Annealer(*arguments)
        resumed.restore_state(state)
        for actual, stage in zip(resumed.run_stages(), expected[state["stage_index"] :], strict=True):
            assert (actual.to_row(), actual.atoms, actual.atoms.info) == (stage.to_row(), stage.atoms, stage.atoms.info)


def test_killed_run_resumes_to_identical_files(cli, tmp_path):
    arguments = ["energy", "anneal", "--repeat", "4", "--sweeps", "60", "-q", "-T", "3000", "900", "900", "600", "300"]
    cli(*arguments, "-o", tmp_path / "expected")
    output = tmp_path / "actual"
    with subprocess.Popen([sys.executable, "-m", "vacform", *arguments, "-o", output]) as process:
        deadline = time.monotonic() + 120
        while not (output / "900K.extxyz").exists() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)
        try:
            assert "is locked by another" in cli(*arguments, "-o", output, fails=True)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL and not (output / "anneal.png").exists()
    modification_time = (output / "3000K.extxyz").stat().st_mtime_ns
    (output / ".01234567.partial.600K.data").write_text("incomplete")
    for _ in range(2):  # the second time, the run is already finished
        cli(*arguments, "-o", output)
        assert read_results(output) == read_results(tmp_path / "expected")
    assert (output / "3000K.extxyz").stat().st_mtime_ns == modification_time


def test_resume_rejects_different_settings_and_corrupt_checkpoints(cli, tmp_path):
    def run_anneal(*options, **keywords):
        return cli("energy", "anneal", "--repeat", 3, "--sweeps", 2, "-T", 900, *options, "-o", tmp_path, **keywords)

    run_anneal()
    expected = read_results(tmp_path)
    assert "sweeps=2, but 3 was requested" in run_anneal("--sweeps", 3, fails=True)
    assert "temperatures_K=[900.0], but [900.0, 800.0] was" in run_anneal("-T", 800, fails=True)
    assert "a different starting structure" in run_anneal("--composition", "MoTa", fails=True)
    assert read_results(tmp_path) == expected
    (tmp_path / "900K.data").unlink()
    assert "900K.data is missing" in run_anneal(fails=True)

    checkpoint = tmp_path / CHECKPOINT_NAME
    with np.load(checkpoint) as stored:
        state = dict(stored)
    np.savez(checkpoint, **state | {"sorted_sites": state["sorted_sites"] + 1})
    assert "is corrupt" in run_anneal(fails=True)
    np.savez(checkpoint, metadata='{"format_version": 2}')
    assert "upgrade vacform" in run_anneal(fails=True)
    checkpoint.write_bytes(checkpoint.read_bytes()[:100])
    assert "is corrupt" in run_anneal(fails=True)
    checkpoint.unlink()
    assert "is not empty" in run_anneal(fails=True)
