"""After a command changes atoms between runs, the compute gives their current values or asks for `run 0`."""

import numpy as np
import pytest

from vacform.lammps import start

from .snippets import COLUMNS, MEAM, MEAM_MODEL, NVE, format_compute, format_crystal, format_meam_compute, get_column

SMALL = format_crystal("block 0 3 0 3 0 3")
WRITE = "write_dump all custom out.dump id type x y z c_ev[*] modify sort id format float %.17g append yes\n"
LOWEST = "compute lowest all reduce min c_ev[1]\n"
PRINT = 'print "{} $(c_ev[1]) $(c_lowest)"\n'
AFTER_READ = f"{SMALL}{format_compute()}{LOWEST}run 0\n{WRITE}{PRINT.format('before')}"
SET_TYPE = "set atom 1*30 type 2\n"
POSITION_CHANGES = {
    "displace": "group one id 5\ndisplace_atoms one move 0.05 0 0 units box\n",
    "set_position": "variable shifted atom x+0.05\nset atom 5 x v_shifted\n",
    "change_box": "change_box all x scale 1.001 remap\n",
    "delete": "group one id 5\ndelete_atoms group one\n",
    "create": "create_atoms 1 single 0.25 0.25 0.25\n",
    "read_dump": "read_dump out.dump 0 x y z\n",
    "replicate": "replicate 2 1 1\n",
}


def build_pressure_script(keywords, commands):
    compute = format_meam_compute(keywords=f"{COLUMNS} {keywords}")
    sources = "compute s all stress/atom NULL\nvariable press equal press\nvariable number equal 1e4\n"
    return f"{SMALL}{MEAM}{NVE}{sources}{compute}run 2\n{WRITE}{commands}{WRITE}"


STALE_SCRIPTS = {
    **{f"{name}_then_dump": AFTER_READ + change + WRITE for name, change in POSITION_CHANGES.items()},
    "displace_then_mean": AFTER_READ + POSITION_CHANGES["displace"] + 'print "$(c_ev[1])"',
    "delete_then_reduce": AFTER_READ + POSITION_CHANGES["delete"] + 'print "$(c_lowest)"',
    "type_with_stress": build_pressure_script("stress c_s", SET_TYPE),
    "type_with_pressure": build_pressure_script("pressure v_press", SET_TYPE),
    "write_data_with_stress": build_pressure_script("stress c_s", "write_data saved\n"),
}
CURRENT_SCRIPTS = {
    "type_with_number": build_pressure_script("pressure v_number", SET_TYPE),
    "type_then_run": build_pressure_script("stress c_s", f"{SET_TYPE}run 0\n"),
    "write_restart_with_pressure": build_pressure_script("pressure v_press", "write_restart saved\n"),
    "set_velocity_with_stress": build_pressure_script("stress c_s", "set type 1 vx 0\n"),
}
SCRIPTS = {
    "set_type": AFTER_READ + SET_TYPE + PRINT.format("after") + WRITE,
    "set_type_after_clear": f"{SMALL}{format_compute()}clear\n{AFTER_READ}{SET_TYPE}{WRITE}{PRINT.format('after')}",
    "changes_with_runs": AFTER_READ + "".join(f"{change}run 0\n{WRITE}" for change in POSITION_CHANGES.values()),
    "redefined_variable": f"{SMALL}variable p equal 0\n"
    + format_compute(keywords="output local_pressure energy pressure v_p")
    + f"run 0\n{WRITE}variable p equal 7\n{WRITE}",
}


@pytest.fixture(scope="module", params=[1, 2], ids="{}-ranks".format)
def results(request, run_scripts):
    return run_scripts(SCRIPTS | STALE_SCRIPTS | CURRENT_SCRIPTS, request.param)


@pytest.mark.parametrize("name", STALE_SCRIPTS)
def test_stale_ghosts_or_virial_stop_every_rank(results, name):
    results[name].assert_failed_on_all_ranks("use 'run 0' first")
    assert (results[name].directory / "out.dump").read_text().count("ITEM: TIMESTEP") == 1


@pytest.mark.parametrize("name", CURRENT_SCRIPTS)
def test_valid_pressure_needs_no_new_run(results, name):
    assert len(results[name].assert_matches_python(MEAM_MODEL)) == 2


@pytest.mark.parametrize("name", ["set_type", "set_type_after_clear"])
def test_dump_mean_and_reduction_follow_a_change_of_types(results, name):
    frames = results[name].assert_matches_python()
    assert (frames[0].numbers != frames[1].numbers).any()
    for label, frame in zip(("before", "after"), frames, strict=True):
        energy, answered = get_column(frame, "c_ev[1]"), get_column(frame, "c_ev[4]") == 1
        assert results[name].read_printed(label) == pytest.approx([energy[answered].mean(), energy.min()])


def test_run_updates_the_values_after_each_change(results):
    frames = results["changes_with_runs"].assert_matches_python()
    assert len(frames) == 1 + len(POSITION_CHANGES) and len(frames[-1]) == 216


def test_second_dump_reads_a_redefined_variable(results):
    assert [get_column(frame, "c_ev[1]")[0] for frame in results["redefined_variable"].read_frames()] == [0, 7]


def test_library_array_follows_a_change_of_types():
    with start() as lmp:
        lmp.commands_string(f"{SMALL}{format_compute(keywords='outside keep')}run 0")
        energies = []
        for command in "", SET_TYPE, "run 0":
            lmp.commands_string(command)
            energies.append(lmp.numpy.extract_compute("ev", 1, 1)[:108].copy())
    assert np.abs(energies[1] - energies[0]).max() > 0.05
    np.testing.assert_allclose(np.sort(energies[1]), np.sort(energies[2]), atol=1e-5)
