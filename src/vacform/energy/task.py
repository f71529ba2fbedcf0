"""What the training of both lattice-energy architectures shares: metadata, export and test errors."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import null_space

from vacform.energy.evaluation import evaluate_energies, predict_energies_per_atom
from vacform.energy.split import Examples, Split
from vacform.fitting.history import Metrics
from vacform.fitting.provenance import get_software_versions
from vacform.fitting.task import Task
from vacform.inference.lattice_energy import LatticeEnergyModel
from vacform.inference.model_writer import create_export_check, write_model

_EXPORT_TOLERANCE = 1e-5  # eV/atom


class EnergyTask(Task):
    architecture: str
    progress_format = "validation RMSE {validation_rmse_meV:.3f} meV/atom"
    flush_denormals = True  # Adam's moments of inactive units would otherwise slow every step

    def __init__(self, name: str, split: Split) -> None:
        self.name, self.split = name, split
        self.references = split.training.references  # eV

    @abstractmethod
    def predict_validation_targets(self) -> np.ndarray: ...

    @abstractmethod
    def export_tensors(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def describe_settings(self, epoch: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the provenance's `training`, and the architecture's own entries of the metadata."""

    def compute_validation_metrics(self, epoch: int) -> Metrics:
        loss = float(np.mean((self.predict_validation_targets() - self.split.validation.targets) ** 2))
        return {"validation_loss": loss, "validation_rmse_meV": 1000 * self.split.training.scale * loss**0.5}

    def export_model(self, path: Path, epoch: int, metrics: Metrics) -> None:
        training, validation = self.split.training, self.split.validation
        volumes = training.fit_element_values(np.array([cell.volume / len(cell) for cell in training.cells]))
        settings, architecture_entries = self.describe_settings(epoch)
        metadata = architecture_entries | {
            "name": self.name,
            "architecture": self.architecture,
            "elements": training.symbols,
            "lattice": training.cells[0].mapping.lattice,
            "labels": self.split.label_source,
            "references": dict(zip(training.symbols, self.references.tolist(), strict=True)),
            "volumes": dict(zip(training.symbols, volumes.tolist(), strict=True)),
            "domain": _measure_domain(training),
            "provenance": self.split.provenance | {"training": settings, "software": get_software_versions()},
        }
        tensors = {name: np.ascontiguousarray(array, np.float32) for name, array in self.export_tensors().items()}
        check = create_export_check(
            lambda file: predict_energies_per_atom(LatticeEnergyModel(file), validation.cells),
            validation.convert_to_energies(self.predict_validation_targets()),
            _EXPORT_TOLERANCE,
            "eV/atom",
        )
        write_model(path, tensors, metadata, check)

    def measure_test_errors(self, path: Path) -> dict[str, Any]:
        named_cells = [("validation", self.split.validation.cells), *self.split.tests.items()]
        return {"errors in meV/atom": evaluate_energies(LatticeEnergyModel(path), named_cells).metadata}


def _measure_domain(training: Examples) -> dict[str, Any]:
    symbols, fractions = training.symbols, training.fractions
    ranges, gram = np.column_stack([fractions.min(axis=0), fractions.max(axis=0)]), fractions.T @ fractions
    optional_entries = {
        "unmixed_pairs": [f"{symbols[first]}-{symbols[second]}" for first, second in np.argwhere(np.triu(gram == 0))],
        "unvaried": null_space(gram, rcond=1e-12).T.tolist(),  # combinations of the fractions that are always 0
    }
    return {
        "fraction_ranges": dict(zip(symbols, ranges.tolist(), strict=True)),
        "most_elements": int(np.count_nonzero(fractions, axis=1).max()),
        "training_atoms": [min(map(len, training.cells)), max(map(len, training.cells))],
    } | {key: values for key, values in optional_entries.items() if values}
