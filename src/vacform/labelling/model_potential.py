"""The potential that a model was trained on, from its metadata or from the user, checked against its fingerprint."""

import json
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from vacform.config.recipe import PotentialTable
from vacform.config.validation import convert_table
from vacform.errors import VacformError
from vacform.inference.base import MODELS_DIRECTORY, Model
from vacform.labelling.engine import Engine
from vacform.labelling.potential import Potential, read_potential

_ENERGY_TOLERANCE = 1e-3  # eV per atom, as in the LAMMPS plugin's check


def read_named_potential(
    pair_style: str, pair_coeff: str | Sequence[str], default_elements: Sequence[str]
) -> Potential:
    """Parse LAMMPS's arguments. The elements are those that end `pair_coeff`, or else `default_elements`."""
    location = "the potential"
    lines = [pair_coeff] if isinstance(pair_coeff, str) else list(pair_coeff)
    table = convert_table({"pair_style": pair_style, "pair_coeff": lines}, PotentialTable, location)
    tokens = lines[0].split() if len(lines) == 1 else []
    elements = tuple(takewhile(chemical_symbols[1:].__contains__, reversed(tokens)))[::-1] or tuple(default_elements)
    return read_potential(table, elements, Path(), location)


def find_model_potential(model: Model, pair_style: str | None, pair_coeff: str | Sequence[str] | None) -> Potential:
    """Return the named potential. The default of either argument is that of the model's training labels."""
    if not (manifests := _list_manifests(model)):
        if pair_style is None or pair_coeff is None:
            raise VacformError(
                f"the model {model.name} was not trained on the labels of one LAMMPS potential: "
                "name the potential with both pair_style and pair_coeff"
            )
        return read_named_potential(pair_style, pair_coeff, model.elements)
    recipe = max((manifest["recipe"] for manifest in manifests), key=lambda recipe: len(recipe["elements"]))
    if pair_style is None and pair_coeff is None:
        location = f"the potential of the model {model.name}"
        table = convert_table(recipe["potential"], PotentialTable, location)
        return read_potential(table, tuple(recipe["elements"]), Path(), location)
    defaults = recipe["potential"]
    return read_named_potential(
        pair_style or defaults["pair_style"], pair_coeff or defaults["pair_coeff"], recipe["elements"]
    )


def check_model_potential(model: Model, potential: Potential, engine: Engine) -> bool:
    """Raise VacformError if the model was trained on another potential. Return False if it records none."""
    manifests = _list_manifests(model)
    if not manifests:
        return False
    remedy = "name the model's potential with pair_style and pair_coeff, or train a model on this one"
    expected = model.card["provenance"]["potential"]
    fingerprints = [manifest["fingerprint"] for manifest in manifests if "fingerprint" in manifest]
    if not fingerprints:
        table = json.loads((MODELS_DIRECTORY / "fingerprints.json").read_bytes())
        key = " ".join([expected["pair_style"], *expected["sha256"]])
        fingerprints = [table[key]] if key in table else []
    for fingerprint in fingerprints:
        difference, composition = _compare_fingerprint(engine, fingerprint)
        if not difference <= _ENERGY_TOLERANCE:
            raise VacformError(
                f"the potential is not that of the model {model.name}, {model.metadata.describe_potential()}: the "
                f"energy of a cluster of {composition} differs by {difference:.3f} eV per atom, expected at most "
                f"{_ENERGY_TOLERANCE:g}; {remedy}"
            )
    if not fingerprints and (actual := sorted(potential.checksums.values())) != expected["sha256"]:
        raise VacformError(
            f"the potential's files have SHA-256 {', '.join(actual) or 'none'}, but the model {model.name} was "
            f"labelled with {', '.join(expected['sha256']) or 'none'}: {remedy}"
        )
    return bool(fingerprints or expected["sha256"])


def _list_manifests(model: Model) -> list[dict[str, Any]]:
    """Return the manifests of the model's data sets, if all have one LAMMPS potential."""
    provenance = model.card.get("provenance", {})
    return provenance["data"] if provenance.get("potential") else []


def _compare_fingerprint(engine: Engine, fingerprint: dict[str, Any]) -> tuple[float, str]:
    """Return the largest difference in eV per atom among the clusters that `engine` can compute, and its elements."""

    def compute_mean_energy(positions: np.ndarray, species: np.ndarray) -> float:
        engine.load_cluster(positions, species)
        return engine.evaluate_cluster(positions).energy / len(species)

    cluster, elements = np.reshape(fingerprint["positions"], (-1, 3)), engine.elements
    isolated = np.array([compute_mean_energy(np.zeros((1, 3)), np.array([index])) for index in range(len(elements))])
    differences = [(0.0, "")]
    for composition, energies in fingerprint["energies"].items():
        if set(composition.split()) <= set(elements):
            species = np.resize([engine.elements.index(element) for element in composition.split()], len(cluster))
            for scale, expected in zip(fingerprint["scales"], energies, strict=False):
                actual = compute_mean_energy(scale * cluster, species) - isolated[species].mean()
                differences.append((float(np.nan_to_num(abs(actual - expected), nan=np.inf)), composition))
    return max(differences)
