"""User-defined modules, as TorchScript and as `torch.export` programs."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.export import Dim

import vacform
from vacform import torch_backend
from vacform.features import FeatureBuilder
from vacform.inference.vacancy import SITE_DTYPE
from vacform.torch_backend import evaluator
from vacform.torch_backend.description import SHELL_FEATURES
from vacform.torch_backend.evaluator import HostedEvaluator

STORED_TWO_HOP = Path(__file__).parents[1] / "stored" / "0.1" / "two-hop.safetensors"


def stack_outputs(energy: Tensor) -> Tensor:
    return torch.stack([energy, 2 * energy, torch.zeros_like(energy), torch.full_like(energy, -1.0)], 1)


class OneStage(nn.Module):
    def forward(self, features: dict[str, Tensor]) -> Tensor:
        return stack_outputs(features["moments"][:, 0].sum(1) / 50 + features["species"])


class Embed(nn.Module):
    def forward(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return features["moments"][:, 0] / 50, features["moments"][:, 1:4, 1] + features["species"].unsqueeze(1)


class ReadOut(nn.Module):
    def forward(self, shell: dict[str, Tensor], state: Tensor, messages: Tensor) -> Tensor:
        projections = (messages[shell["shell_index"].long()] * shell["shell_direction"]).sum(2)
        return stack_outputs(state.sum(1) + (projections * shell["shell_radial"].sum(2)).sum(1) / 10)


class TwoStages(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Embed(), ReadOut()

    @torch.jit.export
    def embed(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return self.first(features)

    @torch.jit.export
    def read_out(self, shell: dict[str, Tensor], state: Tensor, messages: Tensor) -> Tensor:
        return self.second(shell, state, messages)


def export_program(module, *inputs):
    def mark_dynamic(value):
        if isinstance(value, dict):
            return {name: mark_dynamic(tensor) for name, tensor in value.items()}
        return [Dim.AUTO] * value.ndim

    return torch.export.export(module, inputs, dynamic_shapes=tuple(map(mark_dynamic, inputs)))


@pytest.fixture(scope="module")
def description():
    return torch_backend.describe("custom")


@pytest.mark.parametrize("file_format", ["TorchScript", "traced by save", "torch.export"])
@pytest.mark.parametrize("stages", [1, 2])
def test_hosted_module_matches_direct_call(description, alloy, tmp_path, monkeypatch, stages, file_format):
    example = description.features(alloy(2, rattle=0.05))
    module = OneStage() if stages == 1 else TwoStages()
    if file_format == "torch.export" and stages == 1:
        module = export_program(module, example)
    elif file_format == "torch.export":
        shell = {name: example[name] for name in SHELL_FEATURES}
        module = {
            "embed": export_program(Embed(), example),
            "read_out": export_program(ReadOut(), shell, *Embed()(example)),
        }
    path = tmp_path / ("custom.pt2" if file_format == "traced by save" else "custom.pt")
    torch_backend.save(module, path, description)

    monkeypatch.setitem(evaluator.CPU_BATCH, "two-hop", 107)  # the last batch is one atom
    atoms = alloy(3, rattle=0.15)
    features = description.features(atoms)
    expected = OneStage()(features) if stages == 1 else ReadOut()(features, *Embed()(features))
    model = vacform.load(path, backend="torch")
    assert model.file.is_torchscript == (file_format == "TorchScript")
    sites = model.predict(atoms, outside="keep")
    assert model.name == "custom" and sites.answered.mean() > 0.9
    np.testing.assert_allclose(np.column_stack([sites.energy, sites.volume]), expected[:, :2], atol=1e-4)
    np.testing.assert_array_equal(sites.sigma, 1)


def test_features_are_zero_copy_and_batched(description, alloy, tmp_path, monkeypatch):
    torch_backend.save(OneStage(), tmp_path / "custom.pt", description)
    hosted = HostedEvaluator(torch_backend.load(tmp_path / "custom.pt").file)
    built, received, original_rows = [], [], FeatureBuilder.compute_rows

    def record_rows(*arguments, **keywords):
        arrays = original_rows(*arguments, **keywords)
        built.append((arrays["moments"].ctypes.data, len(arrays["moments"])))
        return arrays

    def record_forward(features):
        received.append((features["moments"].data_ptr(), len(features["moments"])))
        return OneStage()(features)

    monkeypatch.setattr(FeatureBuilder, "compute_rows", record_rows)
    monkeypatch.setitem(hosted._stages, "forward", record_forward)
    positions = alloy(11).positions
    hosted.embed(positions, np.zeros(5324, np.int32), 5324, np.empty((5324, 0), np.float32), 1)
    hosted.read_out(np.empty(5324, SITE_DTYPE), None, 1)
    assert received == built and [size for _, size in received] == [2048, 2048, 1228]


def test_custom_elements_and_geometry(alloy, tmp_path):
    description = torch_backend.describe("brass", elements=["Cu", "Zn"], geometry={"neighbour_range": [1, 999]})
    torch_backend.save(OneStage(), tmp_path / "brass.pt", description)
    atoms = alloy(2, a=4.2)
    atoms.symbols = ["Cu", "Zn"] * 16
    sites = vacform.load(tmp_path / "brass.pt", backend="torch").predict(atoms)
    np.testing.assert_allclose(sites.energy, OneStage()(description.features(atoms))[:, 0], atol=1e-5)
    with pytest.raises(vacform.VacformError, match="unknown geometry cutof; the choices are"):
        torch_backend.describe("typo", geometry={"cutof": 5})
    with pytest.raises(vacform.VacformError, match="a vacancy formation model, such as"):
        torch_backend.describe("hops", like="CoCrFeNi-barriers")


class SpeciesDependentOutputs(nn.Module):
    def forward(self, features: dict[str, Tensor]) -> Tensor:
        species = features["species"].float()
        return torch.stack([1 / species, species, species, species - 2.5], 1)


def test_logit_and_non_finite_outputs_leave_sites_unanswered(description, alloy, tmp_path):
    torch_backend.save(SpeciesDependentOutputs(), tmp_path / "custom.pt", description)
    atoms = alloy(2)
    sites = vacform.load(tmp_path / "custom.pt", backend="torch").predict(atoms)
    np.testing.assert_array_equal(sites.answered, np.isin(atoms.symbols, description.card["elements"][1:3]))


class TenOutputs(nn.Module):
    def forward(self, features: dict[str, Tensor]) -> Tensor:
        energy = features["moments"][:, 0].sum(1) / 50
        zero = torch.zeros_like(energy)
        extra = [30 * (energy - 1.3) + features["species"], zero, zero + 11, energy, zero + 9, zero - 12]
        return torch.cat([stack_outputs(energy), torch.stack(extra, 1)], 1)


@pytest.mark.parametrize("like", ["CoCrFeNi", STORED_TWO_HOP, "CoCrFeNi-deepsets"])
def test_output_count_and_not_the_template_decides_the_reference(alloy, tmp_path, like):
    description, atoms = torch_backend.describe("custom", like=like, elements=["Co", "Cr", "Fe", "Ni"]), alloy(2)
    for module in SpeciesDependentOutputs(), SpeciesDependentRemoval():
        torch_backend.save(module, tmp_path / "custom.pt", description)
        model = vacform.load(tmp_path / "custom.pt", backend="torch")
        assert model.has_removal_energy == isinstance(module, SpeciesDependentRemoval)
        assert model.predict(atoms).reference == ("sample" if model.has_removal_energy else "local")


def test_module_with_ten_outputs_gets_the_reservoir(description, alloy, tmp_path):
    torch_backend.save(TenOutputs(), tmp_path / "custom.pt", description)
    atoms = alloy(3, rattle=0.08)
    outputs = TenOutputs()(description.features(atoms)).numpy()
    sites = vacform.load(tmp_path / "custom.pt", backend="torch").predict(atoms)
    assert sites.answered.all()
    np.testing.assert_allclose(sites.stability, 1 / (1 + np.exp(-outputs[:, 7])), atol=1e-5)
    for element, potential in sites.chemical_potentials.items():
        rows = atoms.symbols == element
        assert potential == pytest.approx(np.mean(outputs[rows, 0] - outputs[rows, 4]), abs=1e-5)
        np.testing.assert_allclose(sites[rows].energy, outputs[rows, 4] + potential, atol=1e-4)


class SpeciesDependentRemoval(SpeciesDependentOutputs):
    def forward(self, features: dict[str, Tensor]) -> Tensor:
        return -features["species"].float().unsqueeze(1).repeat(1, 10)


class WrongOutputShape(nn.Module):
    def forward(self, features: dict[str, Tensor]) -> Tensor:
        return features["moments"][:, 0, 0]


class MisspeltFeatureName(nn.Module):
    def forward(self, features: dict[str, Tensor]) -> Tensor:
        return features["momemts"]


class MissingReadOut(OneStage):
    @torch.jit.export
    def embed(self, features: dict[str, Tensor]) -> Tensor:
        return features["moments"]


@pytest.mark.parametrize(
    "module, message",
    [
        (WrongOutputShape(), r"must return a tensor of shape \[3, 4\] or \[3, 10\], not one of shape \[3\]"),
        (MisspeltFeatureName(), "momemts"),
        (MissingReadOut(), "both `embed` and `read_out`"),
        (print, "must be a torch.nn.Module"),
    ],
)
def test_invalid_module_is_not_written(description, tmp_path, module, message):
    with pytest.raises(vacform.VacformError, match=message):
        torch_backend.save(module, tmp_path / "custom.pt", description)
    assert list(tmp_path.iterdir()) == []


class FixedBatchSize(nn.Module):
    def forward(self, features):
        return torch.zeros(len(features["species"]), 4)


@pytest.mark.parametrize(
    ("module", "name", "message"),
    [
        (FixedBatchSize(), "custom.pt2", "torch.export cannot trace FixedBatchSize for a variable number of atoms"),
        (FixedBatchSize(), "custom.pt", "TorchScript cannot compile FixedBatchSize"),
        (MissingReadOut(), "custom.pt2", "both `embed` and `read_out`"),
        (WrongOutputShape(), "custom.pt2", "must return a tensor of shape"),
    ],
)
def test_unconvertible_module_is_not_written(description, tmp_path, module, name, message):
    with pytest.raises(vacform.VacformError, match=message):
        torch_backend.save(module, tmp_path / name, description)
    assert list(tmp_path.iterdir()) == []


class WithDropout(OneStage):
    def forward(self, features):
        return nn.functional.dropout(super().forward(features), 0.5, self.training)


def test_save_traces_in_evaluation_mode_and_restores_training_mode(description, alloy, tmp_path):
    module, atoms = WithDropout(), alloy(2)
    torch_backend.save(module, tmp_path / "custom.pt2", description)
    assert module.training
    sites = vacform.load(tmp_path / "custom.pt2", backend="torch").predict(atoms)
    np.testing.assert_allclose(sites.energy, OneStage()(description.features(atoms))[:, 0], atol=1e-5)


def rewrite_description(content, change):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(*(change(name, old.read(name)) if name.endswith("vacform.json") else (name, old.read(name))))
    return result.getvalue()


@pytest.mark.parametrize(
    "corrupt, message",
    [
        (lambda content: content[:-200], "is corrupt"),
        (lambda content: content.replace(b"two-hop", b"two-hip"), "is corrupt.*CRC"),
        (
            lambda content: rewrite_description(content, lambda name, text: (name + ".old", text)),
            "vacform.torch_backend.save",
        ),
        (lambda content: rewrite_description(content, lambda name, text: (name, b"{}")), "description inside"),
        (
            lambda content: rewrite_description(content, lambda name, text: (name, b'{"module_format_version": 2}')),
            "update vacform",
        ),
    ],
)
def test_corrupt_file_is_rejected(description, tmp_path, corrupt, message):
    path = tmp_path / "custom.pt"
    torch_backend.save(OneStage(), path, description)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(vacform.VacformError, match=message):
        vacform.load(path, backend="torch")
