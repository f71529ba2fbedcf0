"""The ASE calculator: caching, wrapping, and the pressure in its enthalpy."""

import ase.io
import numpy as np
import pytest
from ase import units
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.lj import LennardJones
from ase.md.verlet import VelocityVerlet
from reference_networks import RemovalTwoHop

import vacform
from vacform import VacancyCalculator, VacformError

ENERGIES, ENTHALPIES = "vacancy_formation_energies", "vacancy_formation_enthalpies"


def create_pair_calculator():
    return LennardJones(sigma=2.25, epsilon=0.5, rc=3.2)


@pytest.fixture(scope="module")
def model():
    return vacform.load("CoCrFeNi")


@pytest.fixture
def atoms(alloy):
    atoms = alloy(2, rattle=0.02)
    atoms.set_velocities(np.random.default_rng(0).normal(0, 0.03, (len(atoms), 3)))
    return atoms


def test_results_update_with_atoms_and_parameters(atoms, model):
    calculator = VacancyCalculator("CoCrFeNi", pressure_GPa=5)
    for _ in range(2):
        sites = model.predict(atoms)
        assert sites.answered.all()
        for name, values in (("energies", sites.energy), ("volumes", sites.volume), ("sigmas", sites.sigma)):
            assert calculator.get_property(f"vacancy_formation_{name}", atoms) == pytest.approx(values)
        assert calculator.get_property(ENTHALPIES, atoms) == pytest.approx(sites.enthalpy(pressure_GPa=5))
        atoms.numbers = np.roll(atoms.numbers, 1)
    calculator.get_property(ENTHALPIES, atoms)
    calculator.set(pressure_GPa=0, model="CoCrFeNi-deepsets", outside="keep")
    expected = vacform.load("CoCrFeNi-deepsets").predict(atoms, outside="keep").energy
    assert calculator.get_property(ENTHALPIES, atoms) == pytest.approx(expected)


def test_wrapper_preserves_forces_without_running_the_model(atoms, tmp_path):
    reference = atoms.copy()
    reference.calc, atoms.calc = create_pair_calculator(), VacancyCalculator("CoCrFeNi", create_pair_calculator())
    VelocityVerlet(reference, 2 * units.fs).run(3)
    with ase.io.Trajectory(tmp_path / "md.traj", "w", atoms) as trajectory:
        VelocityVerlet(atoms, 2 * units.fs).run(3)
        trajectory.write()
    np.testing.assert_array_equal(atoms.positions, reference.positions)
    assert atoms.calc.get_property(ENERGIES, atoms, allow_calculation=False) is None
    np.testing.assert_array_equal(
        ase.io.read(tmp_path / "md.traj", parallel=False).get_forces(), reference.get_forces()
    )


def test_pressure_includes_thermal_motion_and_excludes_drift(atoms, model):
    atoms.calc = VacancyCalculator(model, create_pair_calculator())
    sites = model.predict(atoms)
    for scale in (1, 2):  # only the momenta change, which ASE's cache ignores
        atoms.set_velocities(scale * (atoms.get_velocities() - atoms.get_momenta().sum(0) / atoms.get_masses().sum()))
        pressure = -atoms.get_stress(include_ideal_gas=True)[:3].mean() / units.GPa
        assert pressure > -atoms.get_stress()[:3].mean() / units.GPa + 0.3
        atoms.set_velocities(atoms.get_velocities() + [0.1, 0, 0])
        assert atoms.calc.get_property(ENTHALPIES, atoms) == pytest.approx(sites.enthalpy(pressure_GPa=pressure))


def test_stored_arrays_round_trip_through_extxyz(atoms, model, tmp_path):
    atoms.calc = VacancyCalculator(model, create_pair_calculator(), pressure_GPa=1)
    energy = atoms.get_potential_energy()
    atoms.calc.store_arrays(atoms, enthalpy=True)
    ase.io.write(tmp_path / "a.extxyz", atoms, parallel=False)
    loaded = ase.io.read(tmp_path / "a.extxyz", parallel=False)
    assert loaded.arrays["vacancy_formation_enthalpy"] == pytest.approx(model.predict(atoms).enthalpy(pressure_GPa=1))
    assert loaded.get_potential_energy() == pytest.approx(energy)


def test_invalid_use_raises_specific_errors(atoms, model):
    with pytest.raises(VacformError, match="an enthalpy needs a pressure"):
        VacancyCalculator(model).get_property(ENTHALPIES, atoms)
    with pytest.raises(PropertyNotImplementedError, match="a calculator to wrap"):
        VacancyCalculator(model).get_forces(atoms)
    with pytest.raises(VacformError, match="'pressure'; the choices are model, pressure_GPa"):
        VacancyCalculator(model, pressure=5)
    atoms.pbc = [True, True, False]
    with pytest.raises(VacformError, match="vacuum"):
        VacancyCalculator(model, create_pair_calculator()).get_property(ENTHALPIES, atoms)


def test_get_properties_works_before_and_after_a_vacancy_property(atoms):
    expected = create_pair_calculator().get_potential_energy(atoms)
    atoms.calc = VacancyCalculator("CoCrFeNi", create_pair_calculator())
    for name in ENERGIES, ENTHALPIES, ENERGIES:
        properties = atoms.get_properties(["energy", "forces"])
        assert properties["energy"] == pytest.approx(expected) and properties["forces"].shape == (len(atoms), 3)
        assert atoms.calc.get_property(name, atoms).shape == (len(atoms),)
    assert atoms.calc.export_properties()["energy"] == pytest.approx(expected)


def test_reference_options_and_removal_properties_match_predict(atoms, tmp_path):
    model, potentials = vacform.load(RemovalTwoHop().save(tmp_path)), {"Co": -4.4, "Cr": -4.2, "Fe": -4.3, "Ni": -4.5}
    pressures = np.linspace(0, 5, len(atoms))
    for parameters, options in (
        ({"pressure_GPa": 1}, {"reference": "sample"}),
        ({"pressure_GPa": 1, "reference": "local"}, {"reference": "local"}),
        ({"pressure_GPa": pressures}, {"reference": "local"}),
        ({"pressure_GPa": pressures, "reference": "sample"}, {"reference": "sample"}),
        ({"pressure_GPa": pressures, "chemical_potentials": potentials}, {"chemical_potentials": potentials}),
    ):
        atoms.calc, sites = VacancyCalculator(model, temperature_K=900, **parameters), model.predict(atoms, **options)
        occupancies = sites.occupancy(temperature_K=900, pressure_GPa=parameters["pressure_GPa"])
        for name, expected in (
            (ENERGIES, sites.energy),
            ("vacancy_removal_energies", sites.removal_energy),
            ("vacancy_stabilities", sites.stability),
            ("vacancy_occupancies", occupancies),
        ):
            assert atoms.calc.get_property(name, atoms) == pytest.approx(expected, abs=0)
    atoms.calc.store_arrays(atoms, occupancy=True)
    assert atoms.arrays["vacancy_occupancy"] == pytest.approx(occupancies, abs=0)
    ase.io.write(tmp_path / "a.traj", atoms, parallel=False)  # stores the parameters as JSON


def test_unavailable_property_names_the_remedy(atoms):
    calculator = VacancyCalculator("CoCrFeNi-deepsets", pressure_GPa=0)
    assert "vacancy_stabilities" not in calculator.implemented_properties
    with pytest.raises(PropertyNotImplementedError, match="retrain"):
        calculator.get_property("vacancy_stabilities", atoms)
    with pytest.raises(VacformError, match="temperature_K="):
        calculator.get_property("vacancy_occupancies", atoms)
