import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from ase.build import bulk, make_supercell
from ase.calculators.calculator import PropertyNotImplementedError

import vacform
from vacform.config.energy_training import CrysFracSettings
from vacform.crystal.decoration import DecoratedCell
from vacform.energy import clusters
from vacform.energy.annealing import anneal, build_random_cell
from vacform.energy.cells import read_cells
from vacform.energy.evaluation import evaluate_energies
from vacform.energy.recipe import read_recipe
from vacform.inference.model_writer import write_model
from vacform.networks import crysfracgnn
from vacform.structures import Frame, open_frame_writer, read_frames

ROOT = Path(__file__).parents[2]
BUNDLED_MODEL = "MoNbTaW-energy"


@pytest.fixture(params=["local", "crysfracgnn", BUNDLED_MODEL])
def model(request, trained):
    return vacform.load(trained.get(request.param, BUNDLED_MODEL))


@pytest.mark.parametrize("seed", range(3))
def test_energy_per_atom_is_invariant_to_supercell_symmetry_order_and_rattling(model, seed):
    rng = np.random.default_rng(seed)
    atoms = build_random_cell(model, rng.integers(1, 4, 3), {}, seed)
    other = make_supercell(atoms, np.triu(rng.integers(1, 3, (3, 3))))
    other = other[rng.permutation(len(other))]
    other.set_cell(other.cell @ np.linalg.qr(rng.normal(size=(3, 3)))[0] * -1.02, scale_atoms=True)
    other.positions += rng.normal(0, 0.05, (len(other), 3)) + rng.normal(0, 20, 3)
    assert model.energy(other) / len(other) == pytest.approx(model.energy(atoms) / len(atoms), abs=1e-6)


def test_larger_training_cells_make_distant_shells_identifiable(cli, data, trained, tmp_path):
    """The potential's cutoff is 6.2 Å, so 16-atom cells alone cannot determine it, and training warns."""
    options = ("--test", data / "test-54.extxyz", "--epochs", 1, "-o")
    assert "too small to distinguish shell 4" in cli(
        "energy", "train", data / "train.extxyz", *options, tmp_path / "small"
    )
    output = cli("energy", "train", data / "train.extxyz", data / "larger.extxyz", *options, tmp_path / "mixed")
    assert "too small to distinguish" not in output
    small, mixed = (vacform.load(tmp_path / name).card["errors in meV/atom"]["test-54"] for name in ("small", "mixed"))
    assert mixed["RMSE"] < 0.3 * small["RMSE"]


def test_both_architectures_converge(trained, data):
    target_std = vacform.load(trained["crysfracgnn"]).card["network"]["scale"] * 1000
    local, graph = (vacform.load(path).card["errors in meV/atom"] for path in trained.values())
    assert local["validation"]["RMSE"] < 0.2 * target_std
    cells = read_cells(data / "train.extxyz")
    errors = (vacform.load(trained["crysfracgnn"]).predict_energies(cells) - [cell.energy for cell in cells]) / 16
    assert 1000 * errors.std() < 0.9 * target_std
    assert graph["test-54"]["cells"] == 4


def test_only_identifiable_clusters_are_selected():
    def list_squared_pair_distances(repeat):
        orbits = clusters.select_identifiable_orbits(
            [DecoratedCell.from_atoms(bulk("W", cubic=True).repeat(repeat))], 4
        )
        return [int((orbit.members[0, 1] ** 2).sum()) for orbit in orbits if orbit.size == 2]

    assert list_squared_pair_distances(2) == [3, 4, 8, 12]
    assert list_squared_pair_distances(5) == [3, 4, 8, 11, 12, 16, 19, 20]


def test_crysfracgnn_has_the_layer_sizes_of_table_1():
    network = crysfracgnn.CrysFracGNN(4, CrysFracSettings())
    assert [layer.out_channels for layer in network.crystal] == [128, 2, 256, 64, 256]
    assert [layer.out_features for layer in network.fraction[::2]] == [16, 4, 128]
    assert [layer.out_features for layer in network.fusion[::2]] == [64, 2, 4, 16, 1]
    graph = crysfracgnn.build_graph(DecoratedCell.from_atoms(bulk("W", cubic=True).repeat(2)), np.arange(16) % 4, 4)
    assert graph.sources.shape == (16, 15) and graph.edge_weights.long().bincount().tolist() == [1, 8, 6]


@pytest.mark.parametrize("node_count", [5, 300], ids=["dense", "sparse"])
@pytest.mark.parametrize("sizes", [(3, 6, 1), (6, 3, 1), (6, 3, 4)], ids=str)
def test_attention_values_and_gradients_match_the_definition(sizes, node_count):
    torch.manual_seed(0)
    layer = crysfracgnn.GraphAttention(*sizes).double()
    torch.nn.init.normal_(layer.bias)
    x = torch.randn(2, node_count, sizes[0], dtype=torch.float64, requires_grad=True)
    sources, edge_weights = torch.randint(node_count, (2, node_count, 7)), torch.rand(2, 7, dtype=torch.float64)

    mapped = layer.lin(x).unflatten(2, (layer.heads, -1))
    neighbours = mapped[torch.arange(2)[:, None, None], sources]  # [graphs, nodes, edges, heads, channels]
    edges = layer.lin_edge(edge_weights[:, None, :, None]).unflatten(3, (layer.heads, -1))
    scores = (neighbours * layer.att_src + mapped[:, :, None] * layer.att_dst + edges * layer.att_edge).sum(4)
    coefficients = torch.nn.functional.leaky_relu(scores, 0.2).softmax(2)
    expected = (coefficients[..., None] * neighbours).sum(2).mean(2) + layer.bias

    actual, inputs = layer(x, sources, edge_weights), [x, *layer.parameters()]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in (actual, expected)))


def test_crysfracgnn_keeps_the_order_of_a_batch_of_mixed_sizes():
    torch.manual_seed(0)
    network = crysfracgnn.CrysFracGNN(2, CrysFracSettings(channels=(8,), fraction_nodes=(), fusion_nodes=()))
    cells = [DecoratedCell.from_atoms(bulk("W", cubic=True).repeat(repeat)) for repeat in (2, 3, 3, 2, 1, 2)]
    rng = np.random.default_rng(0)
    graphs = [crysfracgnn.build_graph(cell, rng.integers(2, size=len(cell)), 2) for cell in cells]
    expected = [network.predict([graph])[0] for graph in graphs]
    assert len(set(expected)) == len(graphs)
    np.testing.assert_allclose(network.predict(graphs), expected, atol=1e-6)


def test_calculator_updates_when_the_decoration_changes(model):
    atoms = build_random_cell(model, (3, 3, 3), {}, 0)
    atoms.calc = pickle.loads(pickle.dumps(vacform.LatticeEnergyCalculator(model.path)))
    before = atoms.get_potential_energy()
    atoms.numbers = np.sort(atoms.numbers)
    assert before != atoms.get_potential_energy() == pytest.approx(model.energy(atoms), abs=1e-8)
    if model.architecture == "local":
        assert atoms.get_potential_energies() == pytest.approx(model.site_energies(atoms[::-1])[::-1], abs=1e-6)
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_forces()


def test_invalid_structures_are_rejected_with_the_cause(model):
    valid = build_random_cell(model, (3, 3, 3), {}, 0)
    unknown_element, dummy, slab, bohr = (valid.copy() for _ in range(4))
    unknown_element.symbols[0], dummy.symbols[0], slab.pbc = "Fe", "X", (True, True, False)
    bohr.set_cell(valid.cell * 1.89, scale_atoms=True)
    cases = {"Fe is not in": unknown_element, "dummy": dummy, "periodic": slab, "lattice constant": bohr}
    cases |= {"no atom on 1 of its 54": valid[1:], "fit the bcc": bulk("W", "fcc", a=4.0, cubic=True).repeat(2)}
    for message, atoms in cases.items():
        with pytest.raises(vacform.VacformError, match=message):
            model.energy(atoms)


def test_out_of_domain_composition_is_rejected_but_can_be_evaluated(cli, tmp_path):
    teacher = vacform.load(BUNDLED_MODEL)
    with open_frame_writer(tmp_path / "binaries.extxyz") as write:
        for seed in range(24):
            atoms = build_random_cell(teacher, (2, 2, 2), {"Mo": 1, ("Nb", "Ta")[seed % 2]: 1}, seed)
            atoms.info["energy"] = teacher.energy(atoms)
            write(Frame(atoms))
    cli("energy", "train", tmp_path / "binaries.extxyz", "--epochs", 1, "-o", tmp_path / "model")
    model = vacform.load(tmp_path / "model")
    assert model.energy(atoms) == pytest.approx(teacher.energy(atoms), abs=0.02 * len(atoms))
    for amounts, message in ({"Mo": 3, "Ta": 1}, "75.0% Mo"), ({"Mo": 2, "Nb": 1, "Ta": 1}, "both Nb and Ta"):
        other = build_random_cell(teacher, (2, 2, 2), amounts, 0)
        for predict in (model.energy, model.site_energies, lambda cell: next(anneal(model, cell, [900]))):
            with pytest.raises(vacform.VacformError, match=message):
                predict(other)
        report = evaluate_energies(model, [("other", [DecoratedCell.from_atoms(other, energy=0.0)])])
        assert np.isfinite(report.tables["cells"]["other"]["RMSE"])

    near = build_random_cell(teacher, (3, 3, 3), {"Mo": 28, "Ta": 26}, 0)
    with pytest.raises(vacform.VacformError, match="one fixed ratio"):
        model.energy(near)
    assert next(anneal(model, near, [900], sweeps=5)).acceptance > 0


def test_model_of_the_wrong_kind_is_rejected(cli, data, tmp_path):
    with pytest.raises(vacform.VacformError, match="expected a lattice-energy model"):
        vacform.LatticeEnergyCalculator("CoCrFeNi")
    with pytest.raises(vacform.VacformError, match="energy of a whole cell"):
        vacform._core.Predictor(vacform.load(BUNDLED_MODEL).core, "cpu", None)
    output = cli("predict", data / "test-54.extxyz", "-m", BUNDLED_MODEL, "-o", tmp_path / "out.extxyz", fails=True)
    assert "MoNbTaW-energy is a lattice-energy model" in output


@pytest.mark.parametrize("corrupt", [lambda x: x[..., :1], lambda x: x * np.nan, None])
def test_reader_rejects_corrupt_tensors(tmp_path, corrupt):
    model = vacform.load(BUNDLED_MODEL)
    for name in ("moments", "head", "first.weight", "first.centre", "cluster.0.offsets", "cluster.5.energy"):
        tensors = model.tensors()
        original = tensors.pop(name)
        tensors |= {name: np.ascontiguousarray(corrupt(original))} if corrupt else {}
        with pytest.raises(vacform.VacformError, match="cannot load the model file"):
            write_model(tmp_path / "corrupt", tensors, model.card, vacform.load)


def test_training_rejects_invalid_options_and_keeps_files(cli, data, trained, tmp_path):
    train = ("energy", "train", data / "train.extxyz", "-o", tmp_path / "model")
    assert "exists" in cli(*train[:-1], trained["local"], fails=True)
    assert "already in another set" in cli(*train, "--test", data / "train.extxyz", fails=True)
    assert "Its keys are energy" in cli(*train, "--energy-key", "E", fails=True)
    assert "setting of CrysFracGNN" in cli(*train, "--patience", 3, fails=True)
    assert "at least 10" in cli("energy", "train", data / "test-16.extxyz", *train[-2:], fails=True)
    assert not any(tmp_path.iterdir())


def test_test_set_name_may_have_spaces_and_commas(cli, data, tmp_path):
    path = shutil.copy(data / "test-54.extxyz", tmp_path / "Mo,Nb,W cells.extxyz")
    output = cli("energy", "train", data / "train.extxyz", "--test", path, "--epochs", 1, "-o", tmp_path / "model")
    assert "Mo,Nb,W cells" in output


def test_evaluate_command_matches_the_metadata_under_symmetry(cli, data, trained, tmp_path):
    expected = vacform.load(trained["local"]).card["errors in meV/atom"]["test-54"]["RMSE"]
    arguments = (trained["local"], data / "test-54.extxyz", "--symmetry", "--plot", tmp_path / "parity.png")
    _, _, count, error, *_ = cli("energy", "evaluate", *arguments).splitlines()[-1].split("|")
    assert (int(count), float(error)) == (4 * 48, pytest.approx(expected, abs=1e-3))
    assert (tmp_path / "parity.png").stat().st_size > 1000


def test_search_resumes_and_writes_its_best_trial(cli, data, tmp_path):
    tune = ("energy", "tune", data / "train.extxyz", "--epochs", 2, "-o", tmp_path / "best.safetensors")
    errors = []
    for trials in (2, 3, 3):
        cli(*tune, "--trials", trials)
        errors.append(vacform.load(tune[-1]).card["errors in meV/atom"]["validation"]["RMSE"])
        tune[-1].unlink()
    assert errors[0] >= errors[1] == errors[2]
    assert "other data or settings" in cli(*tune, "--seed", 2, fails=True)
    journal = tmp_path / "best.trials"
    complete = journal.read_bytes()
    for content, message in (b"my own\nnotes", "is not the journal"), (complete + b"[1\n" + complete, "is corrupt"):
        journal.write_bytes(content)
        assert f"best.trials {message}" in cli(*tune, fails=True)
        assert journal.read_bytes() == content

    # A killed process leaves an incomplete record and Optuna's lock file.
    journal.write_bytes(complete + b'{"op_code":4,"wor')
    journal.with_suffix(".trials.lock").symlink_to(journal)
    cli(*tune, "--trials", 3)
    assert journal.read_bytes().startswith(complete)
    assert vacform.load(tune[-1]).card["errors in meV/atom"]["validation"]["RMSE"] == errors[2]


@pytest.mark.potential("Ta-W-Nb-Mo.snapcoeff", "Ta-W-Nb-Mo.snapparam")
def test_bundled_model_records_its_labels_and_needs_no_torch():
    card = vacform.load(BUNDLED_MODEL).card
    assert "SNAP" in card["labels"]
    assert card["provenance"]["recipe"] == read_recipe(ROOT / "recipes" / f"{BUNDLED_MODEL}.toml").values
    script = "import sys, vacform, ase.build; vacform.LatticeEnergyCalculator().calculate(ase.build.bulk('W'))"
    subprocess.run([sys.executable, "-c", script + "; assert 'torch' not in sys.modules"], check=True)


def test_example_writes_the_table_and_the_plots(data, trained, recipe_path):
    command = [sys.executable, ROOT / "examples/lattice_energy/reproduce.py", "--recipe", recipe_path, "-o", data]
    subprocess.run(command, check=True, capture_output=True)
    (row,) = (line for line in (data / "table2.md").read_text().splitlines() if "test-54" in line)
    expected = vacform.load(trained["local"]).card["errors in meV/atom"]["test-54"]["RMSE"]
    assert float(row.split("|")[-2]) == pytest.approx(expected, abs=0.01)
    assert len(list(data.glob("figure[78]-*.png"))) == 4


def test_benchmark_fits_icet_to_the_same_cells(data, trained):
    files = [data / f"{name}.extxyz" for name in ("train", "validation")]
    command = [sys.executable, "-m", "benchmarks.accuracy.lattice_energy", *files, "--cutoffs", "4.6", "3.3"]
    row = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1].split("|")
    assert int(row[2]) == len(list(read_frames(files[1])))
    assert float(row[3]) < 500 * vacform.load(trained["crysfracgnn"]).card["network"]["scale"]
