"""Import of external labels."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase import units
from ase.build import sort
from ase.io import write

from vacform.crystal.prototypes import PROTOTYPES
from vacform.dataset import DataSet
from vacform.errors import VacformError
from vacform.labelling import cell_index, import_labels, label

ENERGY, VOLUME = "vacancy_formation_energy", "vacancy_formation_volume"


@pytest.fixture
def build_frame(alloy):
    def build_labelled_frame(seed=0, **info):
        atoms = alloy(2, seed=seed, rattle=0.02)
        atoms.arrays[ENERGY] = np.where(np.arange(32) < 3, 1.5 + 0.125 * np.arange(32), np.nan)
        atoms.info.update(info)
        return atoms

    return build_labelled_frame


def write_frames(directory, frames):
    write(directory / "dft.extxyz", frames, parallel=False)
    return directory / "dft.extxyz"


def test_labels_and_conditions_are_imported(cli, build_frame, tmp_path):
    frames = [build_frame(pressure_GPa=10.0), build_frame(temperature_K=300), build_frame(seed=1)]
    frames[0].arrays[VOLUME] = np.full(32, 7.0)
    assert "9 labels, in 3 frames of 2 cells" in cli("label", write_frames(tmp_path, frames), "-o", tmp_path / "data")
    dataset = DataSet(tmp_path / "data")
    samples = list(dataset.samples())
    assert [sample.frame.variant for sample in samples] == ["relaxed", "300 K", "relaxed"]
    for sample, atoms in zip(samples, frames, strict=True):
        assert [dataset.elements[index] for index in sample.state.species] == list(atoms.symbols)
        np.testing.assert_array_equal(sample.state.energy, atoms.arrays[ENERGY])
        np.testing.assert_allclose(sample.frame.positions, atoms.positions, atol=1e-5)
    assert samples[0].state.enthalpy[0] == pytest.approx(1.5 + 70 * units.GPa)
    assert np.isnan(samples[0].state.volume[3:]).all() and np.isnan(samples[1].state.volume).all()


def test_labels_are_imported_once_under_mpirun(build_frame, tmp_path):
    launch = [Path(sys.executable).with_name("mpirun"), "-n", "2", sys.executable, "-m", "vacform"]
    command = [*launch, "label", write_frames(tmp_path, [build_frame()]), "-o", tmp_path / "data"]
    first, second = (subprocess.run(command, capture_output=True, text=True, timeout=120) for _ in range(2))
    assert (first.returncode, first.stderr, first.stdout.count("3 labels")) == (0, "", 1)
    assert second.returncode == 1 and "is not empty" in second.stderr
    assert DataSet(tmp_path / "data").compute_summary().labels == 3


def test_cell_id_groups_frames_and_columns_can_be_named(build_frame, tmp_path):
    frames = [build_frame(seed, cell_id="a") for seed in range(2)]
    for atoms in frames:
        atoms.arrays["Evac"] = atoms.arrays.pop(ENERGY)
    assert import_labels([write_frames(tmp_path, frames)], tmp_path / "data", energy_column="Evac").cells() == [(0, 0)]


def test_element_sorted_frames_are_grouped_by_site_occupation(build_frame, tmp_path):
    frames = [sort(build_frame(seed)) for seed in range(3)]
    copy = frames[1].copy()
    copy.set_cell(copy.cell @ [[1.05, 0.04, 0], [0, 1, 0], [0, 0, 0.97]], scale_atoms=True)
    copy.rattle(0.1)
    copy.translate([3.5, 1.9, 0.2])
    copy.wrap()
    dataset = import_labels([write_frames(tmp_path, [*frames, copy])], tmp_path / "data")
    assert [dataset.count_frames(cell) for cell in dataset.cells()] == [1, 2, 1]


@pytest.mark.parametrize("lattice", ["fcc", "bcc", "hcp"])
def test_copies_are_matched_among_many_cells_with_bounded_work(lattice, monkeypatch):
    random, sites = np.random.default_rng(0), PROTOTYPES[lattice].build(2.5, (3, 3, 3))
    sites.symbols = np.sort(np.resize(["Co", "Cr", "Fe", "Ni"], len(sites)))
    orders = [random.permutation(len(sites)).reshape(-1, len(sites) // 2) for _ in range(300)]
    candidate_counts, find_match = [], cell_index._SequenceGroup._find_match
    monkeypatch.setattr(
        cell_index._SequenceGroup,
        "_find_match",
        lambda self, candidates, *rest: candidate_counts.append(len(candidates)) or find_match(self, candidates, *rest),
    )
    index = cell_index.CellIndex()

    def assign_cell(order):
        atoms = sites.copy()
        atoms.positions = sites.positions[np.sort(order).ravel()] + random.normal(0, 0.1, (len(sites), 3))
        atoms.positions[[5, 20]] = atoms.positions[random.permutation([5, 20])]
        atoms.translate(random.uniform(0, 9, 3))
        atoms.wrap()
        return index.assign_cell(atoms)

    keys = [assign_cell(order) for order in orders]
    assert len(set(keys)) == len(orders)
    assert [assign_cell(order) for order in orders] == keys
    assert np.mean(candidate_counts) < 2 * cell_index.RECENT_COUNT


@pytest.mark.parametrize(
    "labels", [np.full(32, 2.0), np.resize([1.5, 2.0], 32), np.linspace(-0.05, 2, 32).round(1) + 0.01]
)
def test_repeated_labels_of_equivalent_sites_are_imported(build_frame, tmp_path, labels):
    atoms = build_frame()
    atoms.arrays[ENERGY] = labels
    assert import_labels([write_frames(tmp_path, [atoms])], tmp_path / "data").compute_summary().labels == 32


def test_unlabelled_frame_is_dropped_and_counted(build_frame, tmp_path):
    frames = [build_frame(seed) for seed in range(2)]
    frames[0].arrays[ENERGY].fill(np.nan)
    summary = import_labels([write_frames(tmp_path, frames)], tmp_path / "data").compute_summary()
    assert (summary.cells, summary.labels, summary.dropped) == (1, 3, {"frames without a label": 1})


@pytest.mark.parametrize(
    ("invalidate", "message"),
    [
        (lambda atoms: atoms.arrays.update(Evac=atoms.arrays.pop(ENERGY)), "its columns are: .*Evac"),
        (lambda atoms: atoms.arrays[ENERGY].fill(0), "mark sites without a label by nan"),
        (lambda atoms: atoms.arrays[ENERGY].fill(-240), "expected a vacancy formation energy"),
        *(
            (lambda atoms, value=value: np.nan_to_num(atoms.arrays[ENERGY], False, value), "without a label by nan")
            for value in (-1, -0.5, 5, 9.99, -999, 1e20)
        ),
        (lambda atoms: atoms.arrays.update({VOLUME: np.full(32, -1.0)}), "volume = -1 at several sites"),
        (lambda atoms: atoms.info.update(pressure_GPa=50000), "pressure_GPa must be in GPa"),
        (lambda atoms: atoms.set_pbc(False), "must be periodic"),
        (lambda atoms: atoms.info.update(pressure_GPa="high"), "pressure_GPa = 'high'"),
    ],
)
def test_invalid_frame_is_reported_and_nothing_is_written(build_frame, tmp_path, invalidate, message):
    frames = [build_frame(), build_frame()]
    invalidate(frames[1])
    with pytest.raises(VacformError, match=f"frame 2 of .*{message}"):
        import_labels([write_frames(tmp_path, frames)], tmp_path / "data")
    assert [path.name for path in tmp_path.iterdir()] == ["dft.extxyz"]


def test_existing_data_set_is_not_overwritten(build_frame, write_recipe, tmp_path):
    path = write_frames(tmp_path, [build_frame()])
    import_labels([path], tmp_path / "data")
    with pytest.raises(VacformError, match="is not empty"):
        import_labels([path], tmp_path / "data")
    with pytest.raises(VacformError, match="they were imported"):
        label(write_recipe(), tmp_path / "data", progress=False)


def test_conflicting_options_are_rejected(cli, build_frame, write_recipe, tmp_path):
    assert "need --model" in cli("label", write_frames(tmp_path, [build_frame()]), "--sites", 3, fails=True)
    assert "a recipe must be the only input file" in cli("label", write_recipe(), "--energy-column", "e", fails=True)


@pytest.mark.parametrize("has_energy", [True, False])
def test_removal_energies_and_stabilities_are_imported(cli, build_frame, tmp_path, has_energy):
    atoms = build_frame()
    atoms.arrays["removal"] = np.array([12.25, 12.25, 4.5] + [np.nan] * 29)
    atoms.arrays["stability"] = np.array([1, -1, 0, 0] + [-1] * 28)
    if not has_energy:
        del atoms.arrays[ENERGY]
    cli("label", write_frames(tmp_path, [atoms]), "--removal-energy-column", "removal", "-o", tmp_path / "data")
    [sample] = DataSet(tmp_path / "data").samples()
    np.testing.assert_array_equal(sample.state.removal_energy, atoms.arrays["removal"])
    np.testing.assert_array_equal(sample.state.stability, [1, 1, 0, 0] + [np.nan] * 28)
    assert list(np.flatnonzero(np.isfinite(sample.state.energy))) == ([0, 1] if has_energy else [])
    assert (sample.state.structure_type == 1).all()


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("stability", [0.7] + [np.nan] * 31, "stability = 0.7, expected 1"),
        ("stability", [1, 1, 1] + [0] * 29, "stability = 0 at every site without an energy"),
        ("removal_energy", [-4711.5] + [np.nan] * 31, "expected a removal energy within"),
        ("removal_energy", [6.5] + [0.0] * 31, "removal_energy = 0 at several sites"),
    ],
)
def test_invalid_removal_labels_are_rejected(build_frame, tmp_path, column, values, message):
    atoms = build_frame()
    atoms.arrays[column] = np.array(values)
    with pytest.raises(VacformError, match=message):
        import_labels([write_frames(tmp_path, [atoms])], tmp_path / "data")
