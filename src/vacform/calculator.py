"""Vacancy formation energies and lattice energies as ASE calculators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import BaseCalculator, Calculator, PropertyNotImplementedError, all_changes
from ase.outputs import Properties, all_outputs
from numpy.typing import ArrayLike

from vacform.errors import VacformError
from vacform.inference.lattice_energy import DEFAULT_MODEL
from vacform.inference.registry import ModelOrName, load_energy_model, load_vacancy_model
from vacform.structures.site_columns import select_reference, store_sites

ENTHALPIES = "vacancy_formation_enthalpies"
OCCUPANCIES = "vacancy_occupancies"
SITE_PROPERTIES = {
    "vacancy_formation_energies": "energy",
    "vacancy_formation_volumes": "volume",
    "vacancy_formation_sigmas": "sigma",
    "vacancy_answered": "answered",
}
REMOVAL_PROPERTIES = {"vacancy_removal_energies": "removal_energy", "vacancy_stabilities": "stability"}
VACANCY_PROPERTIES = (*SITE_PROPERTIES, *REMOVAL_PROPERTIES, ENTHALPIES, OCCUPANCIES)
PREDICT_OPTIONS = ("outside", "threads", "device", "deformation", "reference", "chemical_potentials")


class _ExactCacheCalculator(Calculator):
    atoms: Atoms | None

    def check_state(self, atoms: Atoms, tol: float = 0) -> list[str]:
        """Return the changes, by exact comparison. For a small cell, ASE's method is as slow as the model."""
        if self.atoms is None:
            return list(all_changes)
        old, new = ({"cell": state.cell.array, "pbc": state.pbc, **state.arrays} for state in (self.atoms, atoms))
        return [name for name in all_changes if not np.array_equal(old.get(name, ()), new.get(name, ()))]


class VacancyCalculator(_ExactCacheCalculator):
    """Per-atom `vacancy_formation_energies`, `_volumes`, `_enthalpies` and `_sigmas`, and `vacancy_answered`.

    Also `vacancy_occupancies` and, if the model has them, `vacancy_removal_energies` and `vacancy_stabilities`. The
    model runs only when one of these properties is requested.

    Args:
        model: A vacancy formation model, or its name or path.
        calculator: The source of energy, forces and stress, so that dynamics can run with this calculator attached.
        pressure_GPa: The pressure for the enthalpy. The default is the pressure from `calculator`. With one value per
            atom, `reference` defaults to "local".
        temperature_K: The temperature for the occupancy.
        **options: `outside`, `threads`, `device`, `deformation`, `reference` and `chemical_potentials`, as in
            `VacancyModel.predict`.
    """

    def __init__(
        self,
        model: ModelOrName = "CoCrFeNi",
        calculator: BaseCalculator | None = None,
        *,
        pressure_GPa: ArrayLike | None = None,
        temperature_K: float | None = None,
        **options: Any,
    ) -> None:
        self.calculator = calculator
        self._sites: Any = None
        super().__init__()
        self.set(model=model, pressure_GPa=pressure_GPa, temperature_K=temperature_K, **options)

    @property
    def implemented_properties(self) -> list[str]:
        names = [*self._get_site_properties(), ENTHALPIES, OCCUPANCIES]
        return [*names, *getattr(self.calculator, "implemented_properties", ())]

    def _get_site_properties(self) -> dict[str, str]:
        """Return the attribute of `Sites` for each property that needs no pressure."""
        return SITE_PROPERTIES | (REMOVAL_PROPERTIES if self.model.has_removal_energy else {})

    def set(self, **parameters: Any) -> dict[str, Any]:
        """Update parameters, and clear the cached results."""
        choices = ("model", "pressure_GPa", "temperature_K", *PREDICT_OPTIONS)
        if unknown := parameters.keys() - set(choices):
            raise VacformError(f"unknown parameter {min(unknown)!r}; the choices are {', '.join(choices)}")
        if "model" in parameters:
            model = parameters["model"]
            self.model = load_vacancy_model(model)
            parameters["model"] = self.model.name  # trajectories store the parameters, as JSON
        self.parameters.update(parameters)
        self.reset()
        return parameters

    def reset(self) -> None:
        super().reset()
        self._sites = None

    def get_property(self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True) -> Any:
        if name in REMOVAL_PROPERTIES and not self.model.has_removal_energy:
            raise PropertyNotImplementedError(
                f"the model {self.model.name} has no removal energy, and so no {name!r}: retrain it as a two-hop model"
            )
        if name not in self.implemented_properties:
            raise PropertyNotImplementedError(
                f"VacancyCalculator has no {name!r}, only {', '.join(self.implemented_properties)}. "
                "For energies and forces, give it a calculator to wrap: VacancyCalculator(model, calculator)"
            )
        atoms = self.atoms if atoms is None else atoms
        if atoms is None:
            raise VacformError(f"pass the atoms: get_property({name!r}, atoms)")
        if self.atoms is None or self.check_state(atoms):
            self.reset()
            self.atoms = atoms.copy()
        elif atoms is not self.atoms:  # ASE's check ignores these two, and the pressure depends on them
            self.atoms.set_array("momenta", atoms.arrays.get("momenta"))
            self.atoms.set_array("masses", atoms.arrays.get("masses"))

        if name not in VACANCY_PROPERTIES:
            assert self.calculator is not None
            value = self.calculator.get_property(name, atoms, allow_calculation)
            if value is not None:
                self.results.update(self.calculator.results)  # ASE's writers read `results`
            return value
        if allow_calculation:
            temperature = self._get_temperature_K() if name == OCCUPANCIES else None
            pressure = self.get_pressure_GPa(atoms) if name in (ENTHALPIES, OCCUPANCIES) else None
            if self._sites is None:
                self._predict_sites(atoms)
            if pressure is not None:
                self.results[ENTHALPIES] = self._sites.enthalpy(pressure_GPa=pressure)
                self.results.pop(OCCUPANCIES, None)  # the pressure changes with the momenta
            if temperature is not None:
                self.results[OCCUPANCIES] = self._sites.occupancy(temperature_K=temperature, pressure_GPa=pressure)
        return self.results[name].copy() if name in self.results else None

    def _predict_sites(self, atoms: Atoms) -> None:
        options = {key: self.parameters[key] for key in PREDICT_OPTIONS if key in self.parameters}
        options["reference"] = select_reference(
            options.get("reference"), options.get("chemical_potentials"), self.parameters["pressure_GPa"]
        )
        self._sites = self.model.predict(atoms, **options)
        self.results.update({key: getattr(self._sites, field) for key, field in self._get_site_properties().items()})

    def _get_temperature_K(self) -> float:
        if self.parameters["temperature_K"] is None:
            raise VacformError("an occupancy needs a temperature: give VacancyCalculator temperature_K=...")
        return self.parameters["temperature_K"]

    def calculate(
        self, atoms: Atoms | None = None, properties: Sequence[str] | None = None, system_changes: Any = None
    ) -> None:
        for name in properties or ["vacancy_formation_energies"]:
            self.get_property(name, atoms)

    def export_properties(self) -> Properties:
        """Return the results for `Atoms.get_properties`, which accepts only ASE's standard names."""
        return Properties({name: value for name, value in self.results.items() if name in all_outputs})

    def get_pressure_GPa(self, atoms: Atoms) -> Any:
        """Return `pressure_GPa` if set, or else the wrapped calculator's virial pressure plus the kinetic term."""
        if self.parameters["pressure_GPa"] is not None:
            return self.parameters["pressure_GPa"]
        if "stress" not in self.implemented_properties:
            raise VacformError(
                "an enthalpy needs a pressure: give VacancyCalculator pressure_GPa=..., "
                "or a calculator to wrap that computes the stress"
            )
        if not atoms.pbc.all():
            raise VacformError(
                "the stress of a cell that is not periodic along all three axes is averaged over its vacuum too, "
                "and is not the pressure in the material: give VacancyCalculator pressure_GPa=..."
            )
        stress = np.asarray(self.get_property("stress", atoms))
        virial = -(stress.trace() if stress.ndim == 2 else stress[:3].sum()) / 3
        # The centre-of-mass motion does not contribute to the pressure.
        momenta, masses = atoms.get_momenta(), atoms.get_masses()
        twice_kinetic = (momenta**2 / masses[:, None]).sum() - (momenta.sum(axis=0) ** 2).sum() / masses.sum()
        return float(virial + twice_kinetic / (3 * atoms.cell.volume)) / units.GPa

    def store_arrays(self, atoms: Atoms, *, enthalpy: bool = False, occupancy: bool = False) -> None:
        """Copy the results to `atoms.arrays`, under the column names of `vacform predict`, so that ASE writes them.

        `occupancy` implies `enthalpy`.
        """
        temperature = self._get_temperature_K() if occupancy else None
        pressure = self.get_pressure_GPa(atoms) if enthalpy or occupancy else None
        self.get_property("vacancy_formation_energies", atoms)
        store_sites(atoms, self._sites, pressure, temperature)


class LatticeEnergyCalculator(_ExactCacheCalculator):
    """The relaxed `energy` of a decoration. A `local` model also gives per-atom `energies`.

    Positions only assign atoms to sites, so there are no forces.
    """

    def __init__(self, model: ModelOrName = DEFAULT_MODEL) -> None:
        super().__init__()
        self.set(model=model)

    def set(self, **parameters: Any) -> dict[str, Any]:
        """Replace the model, and clear the cached results."""
        if unknown := parameters.keys() - {"model"}:
            raise VacformError(f"unknown parameter {min(unknown)!r}; the only parameter is model")
        if parameters:
            self.model = load_energy_model(parameters["model"])
            is_local = self.model.architecture == "local"
            self.implemented_properties = ["energy", "free_energy"] + ["energies"] * is_local
            self.parameters["model"] = self.model.name
            self.reset()
        return parameters

    def calculate(
        self, atoms: Atoms | None = None, properties: Sequence[str] | None = None, system_changes: Any = None
    ) -> None:
        self.results: dict[str, Any] = {}
        super().calculate(atoms)
        if "energies" in self.implemented_properties:
            self.results["energies"] = self.model.site_energies(self.atoms)
        energy = float(self.results["energies"].sum()) if self.results else self.model.energy(self.atoms)
        self.results |= {"energy": energy, "free_energy": energy}
