import shutil
import subprocess
import sys

import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from ase.calculators.fd import calculate_numerical_stress
from ase.calculators.singlepoint import SinglePointCalculator

import vacform
from vacform.crystal.decoration import DecoratedCell
from vacform.energy.cells import read_cells, read_manifest
from vacform.energy.evaluation import build_symmetry_images
from vacform.energy.labelling import label
from vacform.energy.recipe import read_recipe
from vacform.energy.relaxation import LammpsCalculator
from vacform.energy.split import hold_out_cells
from vacform.structures import read_frames

EMT_RECIPE = """elements = ["Cu", "Au"]
calculator = { name = "emt" }
crystal = { lattice = "fcc", volumes = { Cu = 11.6, Au = 16.7 } }
cells = [{ count = 14, repeat = [1, 2, 2] }, { count = 4, repeat = [1, 2, 2], lowest_of = 50 }]
"""


def test_labels_are_minima_and_stress_matches_finite_differences(data, recipe_path):
    with LammpsCalculator(read_recipe(recipe_path).potential) as calculator:
        for name in ("test-16", "test-1024-layered"):
            atoms = next(read_frames(data / f"{name}.extxyz"))
            atoms.calc = calculator
            assert atoms.get_potential_energy() == pytest.approx(atoms.info["energy"], abs=1e-5)
            assert np.abs(atoms.get_forces()).max() < 0.005
            assert np.abs(atoms.get_stress()).max() < 2e-4
        atoms.set_cell(atoms.cell @ (np.eye(3) + np.random.default_rng(0).normal(0, 0.01, (3, 3))), scale_atoms=True)
        assert atoms.get_stress() == pytest.approx(calculate_numerical_stress(atoms), abs=1e-4)


def test_cells_follow_recipe_and_decorations_are_unique(data):
    cells = read_cells(sorted(data.glob("*.extxyz")))
    assert len({cell.fingerprint for cell in cells}) == len(cells) == 142
    training = read_cells(data / "train.extxyz")
    assert [len(set(cell.numbers)) for cell in training] == [3] * 50 + [2] * 9 + [1] * 3 + [3] * 20


def test_two_ranks_resume_interrupted_run_with_same_cells(data, recipe_path, tmp_path):
    shutil.copytree(data / "cells", tmp_path / "cells", ignore=shutil.ignore_patterns("4-1*", "5-*"))
    shutil.copy(data / "labels.json", tmp_path)
    command = ["mpirun", "-n", "2", sys.executable, "-m", "vacform", "energy", "label", recipe_path, "-o", tmp_path]
    result = subprocess.run(command, check=True, timeout=300, capture_output=True, text=True)
    assert result.stdout.count("train.extxyz: 82 cells") == 1
    assert "Warning" not in result.stderr
    for name in ("train.extxyz", "validation.extxyz"):
        expected, actual = read_cells(data / name), read_cells(tmp_path / name)
        assert [cell.energy for cell in actual] == pytest.approx([cell.energy for cell in expected], abs=1e-6)


def test_ase_calculator_labels_fcc_cells_for_training(cli, tmp_path):
    (tmp_path / "CuAu.toml").write_text(EMT_RECIPE)
    assert "18 cells" in cli("energy", "label", tmp_path / "CuAu.toml", "-o", tmp_path)
    atoms = next(read_frames(tmp_path / "train.extxyz"))
    assert EMT().get_potential_energy(atoms) == pytest.approx(atoms.info["energy"], abs=1e-6)
    gold_counts, energies = np.transpose(
        [(sum(cell.numbers == 79), cell.energy) for cell in read_cells(tmp_path / "train.extxyz")]
    )
    excess = energies - np.polyval(np.polyfit(gold_counts[:14], energies[:14], 2), gold_counts)
    assert excess[14:].mean() < -0.5 * excess[:14].std()  # the low-energy cells
    cli("energy", "train", tmp_path / "train.extxyz", "--epochs", 2, "-o", tmp_path / "model")
    model = vacform.load(tmp_path / "model")
    assert model.energy(atoms.repeat(2)) / 8 == pytest.approx(model.energy(atoms), abs=1e-5)
    assert model.energy(atoms) == pytest.approx(atoms.info["energy"], abs=0.01 * len(atoms))

    (tmp_path / "user.extxyz").write_text("a user's file")
    (tmp_path / "CuAu.toml").write_text(EMT_RECIPE.replace("}]", '}, { name = "user", count = 1 }]'))
    assert "would be overwritten" in cli("energy", "label", tmp_path / "CuAu.toml", "-o", tmp_path, fails=True)
    (tmp_path / "CuAu.toml").write_text("seed = 2\n" + EMT_RECIPE)
    assert "another recipe" in cli("energy", "label", tmp_path / "CuAu.toml", "-o", tmp_path, fails=True)


def test_calculator_object_is_recorded_and_checked_on_resume(tmp_path):
    class Other(EMT):
        pass

    (tmp_path / "CuAu.toml").write_text(EMT_RECIPE.split("cells =")[0] + "cells = [{ count = 2, repeat = 1 }]")
    recipe = read_recipe(tmp_path / "CuAu.toml")
    for _ in range(2):
        assert label(recipe, tmp_path, Other(), progress=False)["train"]["kept"] == 2
    assert read_manifest(tmp_path)["labels"] == "the ASE calculator Other"
    with pytest.raises(vacform.VacformError, match="another recipe, potential or calculator"):
        label(recipe, tmp_path, progress=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"user": 1}', "labels.json, which would be overwritten"),
        ('{"format_version": 2, "labels": "", "recipe": {}, "sha256": {}}', "has format 2"),
    ],
)
def test_unrecognised_manifest_is_not_overwritten(cli, tmp_path, text, message):
    (tmp_path / "CuAu.toml").write_text(EMT_RECIPE)
    (tmp_path / "labels.json").write_text(text)
    assert message in cli("energy", "label", tmp_path / "CuAu.toml", "-o", tmp_path, fails=True)
    assert (tmp_path / "labels.json").read_text() == text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"emt"', '"no.such:Thing"', "cannot create the calculator"),
        ('"fcc"', '"hcp"', "one of bcc, fcc"),
        (", Au = 16.7", "", "`Au` is missing"),
        ("count = 14", "count = 3, components = 1", "only 2 new decorations"),
        ("count = 14", "count = 1, lowest_of = 5", "fitted to the random cells"),
        ("count = 14", 'count = 1, name = "../x"', "names a file"),
        ("[1, 2, 2]", "90", "the limit is 50000"),
        ("Au", "Fe", "the calculator failed"),
    ],
)
def test_invalid_recipe_error_names_cause(cli, tmp_path, old, new, message):
    (tmp_path / "bad.toml").write_text(EMT_RECIPE.replace(old, new))
    assert message in cli("energy", "label", tmp_path / "bad.toml", "-o", tmp_path, fails=True)


@pytest.mark.parametrize("suffix", ["traj", "db", "extxyz.gz"])
def test_ase_formats_give_same_cells_without_intermediate_steps(data, tmp_path, suffix):
    frames = list(read_frames(data / "test-16.extxyz"))
    frames.insert(0, frames[0].copy())
    frames[0].rattle(0.05)
    frames[0].info["energy"] += 1
    for atoms in frames:
        atoms.calc = SinglePointCalculator(atoms, energy=atoms.info.pop("energy"))
    ase.io.write(tmp_path / f"cells.{suffix}", frames, parallel=False)
    with pytest.warns(UserWarning, match="earlier steps of a relaxation"):
        cells = read_cells(tmp_path / f"cells.{suffix}")
    expected = read_cells(data / "test-16.extxyz")
    assert [(cell.fingerprint, cell.energy) for cell in cells] == [(cell.fingerprint, cell.energy) for cell in expected]


def test_symmetry_images_and_supercells_stay_in_one_split(data):
    frames = list(read_frames(data / "validation.extxyz"))
    cells = [
        each
        for atoms in frames
        for each in (
            *build_symmetry_images(DecoratedCell.from_atoms(atoms)),
            DecoratedCell.from_atoms(atoms.repeat((1, 2, 3))),
        )
    ]
    assert len({cell.numbers.tobytes() for cell in cells[:48]}) > 20
    assert [len(split) for split in hold_out_cells(cells, 0.25, seed=3)] == [6 * 49, 2 * 49]
