"""The installed C library: through its CMake package from C, and function by function through ctypes."""

import ctypes
import os
import re
import subprocess
import sys
from ctypes import byref, c_double, c_int32, c_void_p
from pathlib import Path

import numpy as np
import pytest
from reference_geometry import build_crystal
from reference_networks import RemovalTwoHop, TwoHop

import vacform
from vacform import _core
from vacform.embedding import LatticeState, cmake_folder

EXAMPLE = Path(__file__).parents[2] / "examples" / "embedding"
OK, BAD_INPUT = 0, 1
HOPS = np.dtype(
    [("count", "i4"), ("answered", "i4"), ("target", "i4", 12), ("vector", "f8", (12, 3))]
    + [(name, "f8", 12) for name in ("barrier", "energy_change", "rate")]
)
SAMPLE, LOCAL = 0, 1
REMOVAL = np.dtype([("removal_energy", "f4"), ("stability", "f4")])
RESERVOIR = np.dtype(
    [("chemical_potentials", "f8", 118), ("pressure_GPa", "f8"), ("atomic_volume", "f8"), ("signal_fraction", "f8")]
)


class Structure(ctypes.Structure):
    _fields_ = [
        ("count", c_int32),
        ("positions", c_void_p),
        ("species", c_void_p),
        ("cell", c_double * 9),
        ("periodic", c_int32 * 3),
    ]


def run_command(*command):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_example_builds_as_strict_c_and_runs(tmp_path):
    strict = "-DCMAKE_C_FLAGS=-std=c99 -pedantic -Wall -Wextra -Werror"
    run_command("cmake", "-S", EXAMPLE, "-B", tmp_path, f"-Dvacform_DIR={cmake_folder()}", strict)
    run_command("cmake", "--build", tmp_path)
    output = run_command(tmp_path / "walk")
    assert all(0.7 < float(cost) < 2.4 for cost in re.findall(r"costs (\S+) eV", output))
    unstrained, in_tension = map(float, re.findall(r"take (\S+) s", output))
    assert 0 < in_tension < unstrained
    assert output.count("costs") == 2 and "rejected: " in output


@pytest.fixture(scope="module")
def library():
    (path,) = cmake_folder().parents[1].glob("libvacform.*")
    library = ctypes.CDLL(str(path))
    library.vacform_last_error.restype = library.vacform_version.restype = ctypes.c_char_p
    return library


def create_handle(function, *arguments):
    handle = c_void_p()
    assert function(*arguments, byref(handle)) == OK
    return handle


def to_c_structure(atoms):
    species = vacform.load("CoCrFeNi").get_species(atoms.numbers)
    structure = Structure(
        len(atoms), atoms.positions.ctypes.data, species.ctypes.data, (*atoms.cell[:].flat,), (1, 1, 1)
    )
    structure.arrays = atoms, species
    return structure


def test_c_and_python_give_the_same_values(library, alloy):
    assert library.vacform_version().decode() == vacform.__version__
    atoms = alloy(5, rattle=0.05)[1:]
    barriers, vacancies = (
        create_handle(library.vacform_model_load, name) for name in (b"CoCrFeNi-barriers", b"CoCrFeNi")
    )
    predictor = create_handle(library.vacform_predictor_create, vacancies, 1)
    lattice = create_handle(library.vacform_lattice_create, byref(to_c_structure(atoms)), barriers, vacancies)
    library.vacform_model_free(barriers), library.vacform_model_free(vacancies)

    sites = np.zeros(len(atoms), _core.SITE)
    assert library.vacform_predict(predictor, byref(to_c_structure(atoms)), None, len(atoms), sites.ctypes) == OK
    assert sites["energy"] == pytest.approx(vacform.load("CoCrFeNi").predict(atoms).energy, abs=1e-5)

    python_state = LatticeState(atoms, "CoCrFeNi-barriers", "CoCrFeNi")
    site, shear, hops = int(python_state.vacancy_sites[0]), np.eye(3) + np.eye(3, k=1) * 0.02, np.zeros(1, HOPS)
    assert library.vacform_lattice_hop(lattice, site, 4) == library.vacform_lattice_swap(lattice, 7, 90) == OK
    assert library.vacform_lattice_set_deformation(lattice, shear.ctypes) == OK
    site = python_state.hop(site, 4)
    python_state.swap(7, 90), python_state.set_deformation(shear)
    assert library.vacform_lattice_hops(lattice, site, c_double(900), c_double(10), hops.ctypes) == OK
    for name, values in vars(python_state.hops(site, 900)).items():
        np.testing.assert_array_equal(hops[name][0], values)
    selected, position = np.array([7, site], np.int32), np.zeros(3)
    assert library.vacform_lattice_formation(lattice, selected.ctypes, 2, sites.ctypes) == OK
    np.testing.assert_array_equal(sites["energy"][:2], python_state.formation(selected).energy)
    assert library.vacform_lattice_position(lattice, site, position.ctypes) == OK
    assert (position == python_state.positions(site)).all()
    updated, count = ctypes.POINTER(c_int32)(), c_int32()
    assert library.vacform_lattice_updated(lattice, byref(updated), byref(count)) == OK
    assert updated[: count.value] == [0]
    library.vacform_lattice_free(lattice), library.vacform_predictor_free(predictor)


@pytest.fixture
def create_predictor(library, tmp_path):
    """Returns a C predictor and the Python model of a random network, and frees the predictor after the test."""
    predictors = []

    def create(network):
        path = network.save(tmp_path)
        model = create_handle(library.vacform_model_load, os.fsencode(path))
        assert library.vacform_model_has_removal_energy(model) == isinstance(network, RemovalTwoHop)
        predictors.append(create_handle(library.vacform_predictor_create, model, 1))
        library.vacform_model_free(model)
        return predictors[-1], vacform.load(path)

    yield create
    for predictor in predictors:
        library.vacform_predictor_free(predictor)


def test_chosen_sites_match_full_prediction_under_each_reference(library, create_predictor):
    predictor, model = create_predictor(RemovalTwoHop(noise=0.03))
    atoms, chosen = build_crystal(6), np.array([500, 0, 333, 500], np.int32)
    atoms.symbols[0] = "X"
    structure, reservoir = to_c_structure(atoms), np.zeros(1, RESERVOIR)

    def assert_matches(**options):
        expected = model.predict(atoms, **options)[chosen]
        assert expected.answered.any() and not expected.answered.all()
        sites, plain_sites, removals = np.zeros(4, _core.SITE), np.zeros(5, _core.SITE), np.zeros(4, REMOVAL)
        arguments = predictor, byref(structure), chosen.ctypes, 4
        assert library.vacform_predict_removal(*arguments, sites.ctypes, removals.ctypes) == OK
        assert library.vacform_predict(*arguments, plain_sites.ctypes) == OK
        assert plain_sites.tobytes() == sites.tobytes() + bytes(16)  # the released struct has 16 bytes
        for records in sites, removals:
            for name in records.dtype.names:
                np.testing.assert_allclose(records[name], getattr(expected, name), atol=1e-4, err_msg=name)
        for index, value in enumerate(expected.occupancy(temperature_K=2000, pressure_GPa=3)):
            occupancy = c_double()
            assert (
                library.vacform_compute_occupancy(sites[index:].ctypes, c_double(2000), c_double(3), byref(occupancy))
                == OK
            )
            assert occupancy.value == pytest.approx(value, rel=1e-3, nan_ok=True)

    assert_matches()
    assert library.vacform_predictor_set_reference(predictor, LOCAL) == OK
    assert_matches(reference="local")
    assert library.vacform_compute_reservoir(predictor, byref(structure), reservoir.ctypes) == OK
    assert reservoir["chemical_potentials"][0, :4].tolist() == list(model.predict(atoms).chemical_potentials.values())
    assert library.vacform_predictor_set_reservoir(predictor, reservoir.ctypes) == OK
    assert_matches()
    potentials = np.array([-4.4, -4.1, -4.3, -4.5])
    assert library.vacform_predictor_set_chemical_potentials(predictor, potentials.ctypes) == OK
    assert_matches(chemical_potentials=dict(zip(model.elements, potentials, strict=True)))
    assert library.vacform_predictor_set_reference(predictor, SAMPLE) == OK
    assert_matches()


def test_reference_errors_name_the_cause(library, create_predictor):
    (basic, _), (full, _) = create_predictor(TwoHop()), create_predictor(RemovalTwoHop())
    structure, sites, removals = to_c_structure(build_crystal()), np.zeros(1, _core.SITE), np.zeros(1, REMOVAL)
    reservoir, invalid, out = np.zeros(1, RESERVOIR), np.zeros(1, RESERVOIR), byref(c_double())
    invalid["signal_fraction"] = 2
    assert library.vacform_predictor_set_reference(basic, LOCAL) == OK
    assert library.vacform_predictor_set_chemical_potentials(full, np.array([-4, np.nan, -4, -4]).ctypes) == OK
    for cause, function, *arguments in [
        ("retrain", "predictor_set_reference", basic, SAMPLE),
        ("retrain", "predictor_set_chemical_potentials", basic, np.zeros(4).ctypes),
        ("retrain", "predictor_set_reservoir", basic, reservoir.ctypes),
        ("retrain", "compute_reservoir", basic, byref(structure), reservoir.ctypes),
        ("retrain", "predict_removal", basic, byref(structure), None, 1, sites.ctypes, removals.ctypes),
        ("LOCAL, not 7", "predictor_set_reference", full, 7),
        ("not NaN", "predictor_set_chemical_potentials", full, np.full(4, np.nan).ctypes),
        ("of Co must be .* not inf", "predictor_set_chemical_potentials", full, np.full(4, np.inf).ctypes),
        ("signal_fraction .* not 2", "predictor_set_reservoir", full, invalid.ctypes),
        ("'removals' is NULL", "predict_removal", full, byref(structure), None, 1, sites.ctypes, None),
        ("lack Cr", "predict", full, byref(structure), None, 1, sites.ctypes),
        ("temperature_K .* not 0", "compute_occupancy", sites.ctypes, c_double(0), c_double(0), out),
    ]:
        assert getattr(library, f"vacform_{function}")(*arguments) == BAD_INPUT
        assert re.search(cause, library.vacform_last_error().decode())


def test_predictor_names_the_exceeded_range(library, alloy):
    model = create_handle(library.vacform_model_load, b"CoCrFeNi")
    predictor = create_handle(library.vacform_predictor_create, model, 1)
    get_reason = library.vacform_predictor_get_unanswered_reason
    get_reason.restype = ctypes.c_char_p
    cobalt, sites = alloy(4), np.zeros(1, _core.SITE)
    cobalt.symbols[:] = "Co"
    assert library.vacform_predict(predictor, byref(to_c_structure(cobalt)), None, 1, sites.ctypes) == OK
    assert sites["answered"] == 0 and b"100.0% Co" in get_reason(predictor)
    assert library.vacform_predict(predictor, byref(to_c_structure(alloy(4))), None, 1, sites.ctypes) == OK
    assert sites["answered"] == 1 and get_reason(predictor) == get_reason(None) == b""
    library.vacform_predictor_free(predictor), library.vacform_model_free(model)


def test_errors_return_status_and_message(library, alloy):
    barriers, vacancies = (
        create_handle(library.vacform_model_load, name) for name in (b"CoCrFeNi-barriers", b"CoCrFeNi")
    )
    crystal, melt, out = byref(to_c_structure(alloy(5))), byref(to_c_structure(alloy(5, rattle=1))), c_void_p()
    error_cases = [
        ("unknown model 'steel'.*CoCrFeNi", library.vacform_model_load, b"steel"),
        ("'name_or_path' is NULL", library.vacform_model_load, None),
        ("Al is not in the model", library.vacform_model_species, vacancies, b"Al"),
        ("barrier", library.vacform_predictor_create, barriers, 1),
        ("thread", library.vacform_predictor_create, vacancies, 0),
        ("barrier", library.vacform_lattice_create, crystal, vacancies, None),
        ("barrier", library.vacform_lattice_create, crystal, None, barriers),
        ("needs a barrier model, a vacancy model or both", library.vacform_lattice_create, crystal, None, None),
        ("not on .* lattice", library.vacform_lattice_create, melt, barriers, None),
        ("'lattice' is NULL", library.vacform_lattice_position, None, 0),
    ]
    for cause, function, *arguments in error_cases:
        assert function(*arguments, byref(out)) == BAD_INPUT
        assert re.search(cause, library.vacform_last_error().decode())
        assert out.value is None
