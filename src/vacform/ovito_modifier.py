"""A modifier for OVITO's pipelines. OVITO Pro finds it through the entry point `OVITO.Modifier`."""

from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray
from ovito.data import DataCollection
from ovito.pipeline import ModifierInterface
from traits.api import Bool, Enum, Float, Str

from vacform.errors import VacformError
from vacform.inference.registry import load_vacancy_model
from vacform.structures.elements import resolve_types, validate_elements
from vacform.structures.pressure import check_pressure, check_pressures
from vacform.structures.site_columns import build_site_columns, select_reference


class VacancyModifier(ModifierInterface):
    """Adds the columns of `vacform predict` as particle properties."""

    model = Str("CoCrFeNi", label="Model (a name or a file)")
    elements = Str("", label="Elements (one for each type, unless the types are named)")
    enthalpy = Bool(False, label="Add the enthalpy")
    pressure_GPa = Float(0.0, label="Pressure for the enthalpy (GPa)")
    pressure_property = Str("", label="Per-atom pressure instead (a property, GPa)")
    occupancy = Bool(False, label="Add the occupancy")
    temperature_K = Float(300.0, label="Temperature for the occupancy (K)")
    reference = Enum("default", "sample", "local", label="Reference")
    chemical_potentials = Str("", label="Chemical potentials (eV, as in Co=-4.407 Cr=-4.197)")

    def modify(self, data: DataCollection, **_: Any) -> None:
        atoms, model = self._build_atoms(data), load_vacancy_model(self.model)
        pressure, potentials = self._get_pressure(data), self._parse_chemical_potentials()
        reference = select_reference(None if self.reference == "default" else self.reference, potentials, pressure)
        sites = model.predict(atoms, reference=reference, chemical_potentials=potentials)
        for name, values in build_site_columns(sites, pressure, self.temperature_K if self.occupancy else None).items():
            data.particles_.create_property(name, data=values)
        data.attributes["vacform.reference"] = sites.reference
        if sites.reference == "sample":
            for element, potential in sites.chemical_potentials.items():
                data.attributes[f"vacform.chemical_potential.{element}"] = float(potential)
        data.attributes["vacform.unanswered"] = int((~sites.answered).sum())
        if sites.unanswered_reason:
            data.attributes["vacform.unanswered_reason"] = sites.unanswered_reason
        if sites.answered.any():
            data.attributes["vacform.mean_energy"] = float(sites.energy[sites.answered].mean())

    def _get_pressure(self, data: DataCollection) -> float | NDArray | None:
        if not (name := self.pressure_property):
            return check_pressure(self.pressure_GPa, "pressure_GPa") if self.enthalpy or self.occupancy else None
        choices = [key for key, values in data.particles.items() if values.ndim == 1]
        if name not in choices:
            raise VacformError(
                f"pressure_property must be a scalar property, one of {', '.join(choices)}, got {name!r}"
            )
        return check_pressures(np.asarray(data.particles[name], float), f"the property {name} of pressure_property")

    def _parse_chemical_potentials(self) -> dict[str, float] | None:
        pairs = [token.partition("=") for token in self.chemical_potentials.replace(",", " ").split()]
        try:
            potentials = {element.capitalize(): float(value) for element, _, value in pairs}
        except ValueError:
            potentials = {}
        if len(potentials) < len(pairs):
            raise VacformError(
                "chemical_potentials must be ELEMENT=NUMBER for each element once, as in Co=-4.407 Cr=-4.197, "
                f"got {self.chemical_potentials!r}"
            )
        return potentials or None

    def _build_atoms(self, data: DataCollection) -> Atoms:
        if data.particles is None or data.particles.particle_types is None:
            raise VacformError("vacform needs particles that have the property 'Particle Type'")
        if data.cell is not None and data.cell.is2D:
            raise VacformError("the models describe three-dimensional crystals, and the simulation cell is 2D")
        types = data.particles.particle_types
        names = {particle_type.id: particle_type.name for particle_type in types.types}
        try:
            numbers = resolve_types(np.asarray(types), validate_elements(self.elements.replace(",", " ")), names)
        except VacformError as error:
            raise VacformError(str(error).replace("--elements", "the modifier's `elements`")) from None
        box = {} if data.cell is None else {"cell": np.asarray(data.cell)[:, :3].T, "pbc": data.cell.pbc}
        return Atoms(numbers=numbers, positions=np.asarray(data.particles.positions), **box)
