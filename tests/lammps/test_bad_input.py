"""Bad input stops every rank with a message that names the cause: no crash and no hang."""

import pytest

import vacform

from .snippets import NVE, format_compute, format_crystal, format_dump

SMALL = format_crystal("block 0 3 0 3 0 3")
RUN_AND_READ = 'run 0\nprint "$(c_ev[1])"\n'
WRITE = "write_dump all custom out.dump id c_ev[1]\n"
ENTHALPY = "output enthalpy pressure"
STRESS = SMALL + "compute s all stress/atom NULL\n"
FIX = SMALL + format_compute(keywords="pressure 0") + "fix go all vacform "

CASES = {
    "no_model": (SMALL + "compute ev all vacform", "missing argument: expected a model"),
    "unknown_model": (SMALL + format_compute("CoCrFeNl"), "CoCrFeNi-deepsets"),
    "unknown_element": (SMALL + format_compute(elements="Fe Ni Cr Cu"), "unknown element 'Cu'; give one for each type"),
    "lower_case_element": (SMALL + format_compute(elements="fe ni cr cu"), "unknown element 'cu'"),
    "bad_check": (SMALL + format_compute(keywords="check off"), "the choices are yes, no"),
    "temperature_without_stress": (SMALL + format_compute(keywords="temperature 900"), "apply to 'stress'"),
    "negative_temperature": (
        STRESS + format_compute(keywords="stress c_s temperature -1") + RUN_AND_READ,
        "0 or more, not -1",
    ),
    "too_few_elements": (SMALL + format_compute(elements="Fe Ni Cr"), "4 atom types but 3 elements"),
    "too_many_elements": (SMALL + format_compute(elements="Fe Ni Cr Co Ni"), "4 atom types but 5 elements"),
    "too_many_with_an_unsupported_one": (
        SMALL + format_compute(elements="Fe Ni Cr Co Cu"),
        "4 atom types but 5 elements",
    ),
    "no_elements": (SMALL + format_compute(elements=""), "4 atom types but 0 elements"),
    "unsupported_label": (
        SMALL + "labelmap atom 1 Fe 2 Ni 3 He 4 Co\n" + format_compute(elements=""),
        "give Fe Ni NULL Co",
    ),
    "unknown_keyword": (
        SMALL + format_compute(keywords="outputs energy"),
        "'outputs'; the keywords are output, pressure",
    ),
    "unknown_later_keyword": (SMALL + format_compute(keywords="outside 0 presure 1"), "unknown keyword 'presure'"),
    "unknown_output": (SMALL + format_compute(keywords="output entropy"), "'entropy'; the choices are energy, volume"),
    "repeated_keyword": (SMALL + format_compute(keywords="output energy output sigma"), "'output' is given twice"),
    "missing_value": (SMALL + format_compute(keywords="outside"), "missing argument: expected a value for 'outside'"),
    "bad_outside": (SMALL + format_compute(keywords="outside zero"), "a number, keep or error, not 'zero'"),
    "enthalpy_without_pressure": (SMALL + format_compute(keywords="output enthalpy"), "the enthalpy needs a pressure"),
    "pressure_with_unit": (SMALL + format_compute(keywords=f"{ENTHALPY} 5GPa"), "or v_name, not '5GPa'"),
    "missing_compute": (SMALL + format_compute(keywords=f"{ENTHALPY} c_p") + RUN_AND_READ, "there is no compute p"),
    "missing_variable": (SMALL + format_compute(keywords=f"{ENTHALPY} v_p") + RUN_AND_READ, "there is no variable p"),
    "per_atom_stress": (
        SMALL + "compute s all stress/atom NULL\n" + format_compute(keywords=f"{ENTHALPY} c_s") + RUN_AND_READ,
        "a per-atom stress is not a pressure",
    ),
    "index_too_large": (
        SMALL + format_compute(keywords=f"{ENTHALPY} c_thermo_press[7]") + RUN_AND_READ,
        "with at least 7 entries",
    ),
    "string_variable": (
        SMALL + "variable p string high\n" + format_compute(keywords=f"{ENTHALPY} v_p") + RUN_AND_READ,
        "equal-style",
    ),
    "infinite_pressure": (
        SMALL + "variable p equal 1e300*1e300\n" + format_compute(keywords=f"{ENTHALPY} v_p") + RUN_AND_READ,
        "not a finite",
    ),
    "circular_pressure": (
        SMALL + format_compute(keywords=f"{ENTHALPY} c_ev[1]") + RUN_AND_READ,
        "the pressure depends on compute ev",
    ),
    "short_deformation": (SMALL + format_compute("CoCrFeNi-deepsets", keywords="deformation 1 1 1"), "9 numbers"),
    "unsupported_deformation": (SMALL + format_compute(keywords="deformation 1 0 0 0 1 0 0 0 1"), "Deep Sets"),
    "stress_and_pressure": (STRESS + format_compute(keywords="stress c_s pressure 0"), "not both"),
    "stress_from_a_fix": (STRESS + format_compute(keywords="stress f_s"), "as c_ID, not 'f_s'"),
    "stress_from_a_pressure_compute": (
        STRESS + format_compute(keywords="stress c_thermo_press") + RUN_AND_READ,
        "stress/atom compute, not pressure",
    ),
    "stress_of_a_group": (
        SMALL
        + "group few type 1\ncompute s few stress/atom NULL\n"
        + format_compute(keywords="stress c_s")
        + RUN_AND_READ,
        "must be all",
    ),
    "small_radius": (STRESS + format_compute(keywords="stress c_s radius 3"), "from 6 to 20"),
    "radius_without_stress": (SMALL + format_compute(keywords="radius 8"), "apply to 'stress'"),
    "short_average": (STRESS + format_compute(keywords="stress c_s average 10"), "the time of 'average'"),
    "fix_without_mode": (FIX + "10 c_ev 900 1", "either 'rate NU' or 'count M'"),
    "fix_with_both_modes": (FIX + "10 c_ev 900 1 rate 1 count 2", "either 'rate NU' or 'count M'"),
    "fix_every_zero": (FIX + "0 c_ev 900 1 rate 1", "between draws must be an integer from 1"),
    "fix_at_zero_kelvin": (FIX + "10 c_ev 0 1 rate 1", "the temperature must be above 0"),
    "fix_below_zero_kelvin": (
        FIX + "10 c_ev v_T 1 rate 1\nvariable T atom 900-1e3*(id==9)\nrun 0",
        "atom 9 has the temperature -100",
    ),
    "fix_stale_temperature": (
        FIX + "3 c_ev f_T 1 rate 1\nfix T all ave/time 1 1 2 c_thermo_temp\nrun 3",
        "only every 2 steps",
    ),
    "fix_unknown_keyword": (FIX + "10 c_ev 900 1 rates 1", "the keywords are rate, count"),
    "fix_missing_region": (FIX + "10 c_ev 900 1 count 1 separation 3 region top", "there is no region top"),
    "fix_of_another_compute": (FIX + "10 c_thermo_pe 900 1 count 1", "expected a vacform compute"),
    "fix_unwritable_file": (
        FIX + "10 c_ev 900 1 count 1 file missing/events.txt\nrun 0",
        "cannot write missing/events.txt",
    ),
    "fix_without_pressure": (
        SMALL + format_compute() + "fix go all vacform 10 c_ev 900 1 count 1",
        "'pressure' or 'stress'",
    ),
    "unknown_backend": (SMALL + format_compute(keywords="backend jax"), "the choices are native, torch"),
    "unknown_device": (SMALL + format_compute(keywords="device gpu"), "the choices are cpu, cuda, hip"),
    "invalid_device_index": (SMALL + format_compute(keywords="device cuda:one"), "as in cuda:1"),
    # No build holds both CUDA and HIP code, so one of these two is always missing.
    "missing_device": (
        SMALL + format_compute(keywords="device hip") + format_compute(keywords="device cuda", name="b"),
        "cpu",
    ),
    "lj_units": (format_crystal(units="lj") + format_compute(), "the choices are metal, real"),
    "no_box": ("units metal\n" + format_compute(), "box"),
    "two_dimensions": (
        "units metal\ndimension 2\nregion box block 0 9 0 9 -1 1\ncreate_box 4 box\n" + format_compute(),
        "dimension 2",
    ),
    "comm_mode_multi": (
        SMALL
        + "pair_style zero 5\npair_coeff * *\nneighbor 2 multi\ncomm_modify mode multi\n"
        + format_compute()
        + RUN_AND_READ,
        "'comm_modify mode multi'",
    ),
    "comm_group": (
        SMALL + "group few type 1\natom_modify first few\ncomm_modify group few\n" + format_compute() + RUN_AND_READ,
        "'comm_modify group'",
    ),
    "outside_error": (
        format_crystal(types=5)
        + "set atom 256 type 5\n"
        + format_compute(elements="Fe Ni Cr Co NULL", keywords="outside error")
        + RUN_AND_READ,
        "'outside error' is set",
    ),
    # Only one rank detects this, after LAMMPS's own checks for the step.
    "nan_position": (
        format_crystal("block 0 6 0 6 0 6")
        + format_compute()
        + "variable x atom ternary(id==100,1e300*1e300-1e300*1e300,x)\n"
        + "fix corrupt all set 1 0 group all x v_x\n"
        + format_dump()
        + "run 1",
        "finite",
    ),
    "atoms_added_after_the_run": (
        SMALL + format_compute() + "run 0\ncreate_atoms 1 single 0.25 0.25 0.25\n" + WRITE,
        "'run 0'",
    ),
    "atoms_deleted_after_the_run": (
        SMALL + format_compute() + "run 0\ngroup one id 5\ndelete_atoms group one\n" + WRITE,
        "'run 0'",
    ),
    "atoms_deleted_after_a_dump": (
        SMALL
        + format_compute()
        + format_dump(name="during")
        + "run 0\ngroup one id 5\ndelete_atoms group one\n"
        + WRITE,
        "'run 0'",
    ),
    "atoms_deleted_after_a_mean": (
        SMALL + format_compute() + RUN_AND_READ + "group one id 5\ndelete_atoms group one\n" + WRITE,
        "'run 0'",
    ),
    "atoms_moved_after_the_run": (
        SMALL + format_compute() + "run 0\ndisplace_atoms all move 1.2 0 0\n" + WRITE,
        "'run 0'",
    ),
    "ghosts_never_rebuilt": (
        SMALL
        + NVE
        + "velocity all set 400 0 0 units box\nneigh_modify once yes\n"
        + format_compute()
        + format_dump(4)
        + "run 4",
        "beyond the cutoff of the ghost atoms",
    ),
}
CORRUPTIONS = {
    "truncated": lambda content: content[: len(content) // 2],
    "flipped": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "empty": lambda content: b"",
}


@pytest.fixture(scope="module", params=[1, 2], ids="{}-ranks".format)
def results(request, run_scripts, tmp_path_factory):
    scripts = {name: script for name, (script, _) in CASES.items()}
    directory = tmp_path_factory.mktemp("corrupt")
    for name, corrupt in CORRUPTIONS.items():
        (directory / f"{name}.safetensors").write_bytes(corrupt(vacform.load("CoCrFeNi").path.read_bytes()))
        scripts[name] = SMALL + format_compute(directory / f"{name}.safetensors")
    return run_scripts(scripts, request.param)


@pytest.mark.parametrize("name", CASES)
def test_error_names_the_cause(results, name):
    results[name].assert_failed_on_all_ranks(CASES[name][1])


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_error_names_a_corrupt_model_file(results, name):
    results[name].assert_failed_on_all_ranks(f"{name}.safetensors")
