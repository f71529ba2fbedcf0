"""Selection of the model class for a file, and loading a model of a required kind."""

import os

from vacform.errors import VacformError
from vacform.inference.base import Model, NativeModel, resolve_model_path
from vacform.inference.vacancy import NativeVacancyModel, VacancyModel
lazy from vacform.inference.barriers import BarrierModel
lazy from vacform.inference.lattice_energy import LatticeEnergyModel

type ModelOrName = str | os.PathLike[str] | Model


def load_native_model(name_or_path: str | os.PathLike[str]) -> NativeModel:
    """Load a bundled model or a model file, as an instance of the class for its architecture."""
    file = NativeModel(resolve_model_path(name_or_path))
    match file.architecture:  # the core has rejected unknown architectures
        case "barriers":
            return BarrierModel(file.path, file.core)
        case "local" | "crysfracgnn":
            return LatticeEnergyModel(file.path, file.core)
        case _:
            return NativeVacancyModel(file.path, file.core)


def load_vacancy_model(model: ModelOrName) -> VacancyModel:
    """Load a vacancy formation model, or check the kind of a loaded one, which may use any back end."""
    return _load_as(model, VacancyModel, "CoCrFeNi")  # type: ignore[type-abstract]


def load_native_vacancy_model(model: ModelOrName) -> NativeVacancyModel:
    """As `load_vacancy_model`, for callers that run the model in the core."""
    loaded = load_vacancy_model(model)
    if not isinstance(loaded, NativeVacancyModel):
        raise VacformError(
            f"expected a model on the native back end, but {loaded.name} was loaded with backend='torch'"
        )
    return loaded


def load_barrier_model(model: ModelOrName) -> BarrierModel:
    """Load a barrier model, or check the kind of a loaded one."""
    return _load_as(model, BarrierModel, "CoCrFeNi-barriers")


def load_energy_model(model: ModelOrName) -> LatticeEnergyModel:
    """Load a lattice-energy model, or check the kind of a loaded one."""
    return _load_as(model, LatticeEnergyModel, "MoNbTaW-energy")


def _load_as[Kind: Model](model: ModelOrName, model_class: type[Kind], example: str) -> Kind:
    loaded = load_native_model(model) if isinstance(model, str | os.PathLike) else model
    if isinstance(loaded, model_class):
        return loaded
    actual = f"{loaded.name} is a {loaded.kind}" if isinstance(loaded, Model) else f"got {type(loaded).__name__}"
    raise VacformError(f"expected a {model_class.kind}, such as {example}, but {actual}")
