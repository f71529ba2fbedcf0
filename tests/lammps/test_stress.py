"""The `stress` keyword gives a continuum pressure at each atom."""

import numpy as np
import pytest
from ase import units

import vacform

from .snippets import EAM, FARKAS_FILE, MEAM, MEAM_MODEL, NVE, format_compute, format_crystal, format_dump, get_column

GPA = 1e4  # bar
STRESS = "compute s all stress/atom NULL\nvariable global atom press\n"
SQUEEZED = format_crystal("prism 0 5 0 5 0 5 1 0 0") + "change_box all x scale 0.9 remap\n" + MEAM + STRESS
HOT = SQUEEZED + NVE


def format_stress_compute(name="ev", source="s", keywords="", model=MEAM_MODEL):
    return format_compute(
        model, keywords=f"output local_pressure enthalpy stress c_{source} {keywords} outside keep", name=name
    )


def build_averaged_script(every):
    return HOT + format_stress_compute(keywords="average 2 0.05") + format_dump(every)


def build_rerun(computes, setup="", read="rerun saved.dump dump x y z"):
    """Returns a script that reruns a hot trajectory from its positions alone."""
    trajectory = f"{HOT}{format_dump(3, '', 'saved')}run 3\nundump saved\nunfix move\n"
    return f"{trajectory}{setup}{computes}{format_dump(3)}{read}"


def format_pressure_compute(definitions, source="v_p"):
    return f"{definitions}\n" + format_compute(MEAM_MODEL, keywords=f"output local_pressure answered pressure {source}")


READ_DUMP = "read_dump saved.dump 0 x y z\n"
TIME_AVERAGE = "fix mean all ave/time 3 1 3 c_thermo_press\n"
AT_REST = "velocity all set 0 0 0\n"
RERUNS_WITHOUT_VELOCITIES = {
    "rerun_at_rest": build_rerun(format_stress_compute(), AT_REST),
    "rerun_with_other_velocities": build_rerun(format_stress_compute()),
    "rerun_global_pressure": build_rerun(
        format_compute(MEAM_MODEL, keywords="output enthalpy answered pressure c_thermo_press"), AT_REST
    ),
    **{
        f"rerun_{name}": build_rerun(format_pressure_compute(*arguments), AT_REST)
        for name, arguments in {
            "thermo_keyword": ["variable p equal pzz"],
            "nested_variable": ["variable q equal c_thermo_press\nvariable p atom v_q"],
            "atom_stress": ["variable p atom -c_s[1]/11"],
            "reduced_stress": ["compute p all reduce ave c_s[1]", "c_p"],
            "time_average": [TIME_AVERAGE, "f_mean"],
            "time_average_in_variable": [f"{TIME_AVERAGE}variable q equal 1*f_mean\nvariable p equal (v_q)"],
        }.items()
    },
    "rerun_computed_temperature": build_rerun(format_stress_compute(keywords="temperature c_thermo_temp"), AT_REST),
    "read_dump": build_rerun(format_stress_compute(), AT_REST, f"{READ_DUMP}run 0"),
}
SCRIPTS = {
    "rerun_with_thermal_term": build_rerun(
        format_pressure_compute(
            "compute virial all pressure NULL virial\nvariable p equal c_virial+(atoms-1)*1.380649e2*900/vol"
        ),
        AT_REST,
    ),
    "read_dump_then_velocity": build_rerun(
        format_stress_compute(), AT_REST, f"{READ_DUMP}velocity all create 900 7 loop geom\nrun 0"
    ),
    "read_dump_then_dynamics": build_rerun(format_stress_compute(), AT_REST, f"{READ_DUMP}run 3"),
    "rerun_with_temperature": build_rerun(format_stress_compute(keywords="temperature 900"), AT_REST),
    "rerun_relaxed": f"{format_crystal('block 0 3 0 3 0 3')}{MEAM}{STRESS}minimize 0 0.05 200 400\n"
    f"write_dump all custom saved.dump id x y z\n"
    f"{format_stress_compute()}{format_dump(columns='c_ev[1] v_global')}rerun saved.dump dump x y z",
    "squeezed": HOT
    + format_stress_compute()
    + format_stress_compute("wide", keywords="radius 11")
    + format_dump(3, "c_ev[*] c_wide[1] v_global")
    + "run 3",
    "streaming": HOT
    + "velocity all set 10 -5 20 sum yes units box\n"
    + format_stress_compute()
    + format_dump()
    + "run 0",
    "sources": f"""{HOT}
        compute virial all stress/atom NULL virial
        compute drift all temp/com
        compute biased all stress/atom drift
        compute untouched all stress/atom NULL
        {format_stress_compute()}
        {format_stress_compute("from_virial", "virial")}
        {format_stress_compute("from_biased", "biased")}
        {format_dump(columns="c_s[1] c_ev[1] c_from_virial[1] c_from_biased[1] c_untouched[1] c_biased[1]")}
        run 0""",
    "real_units": format_crystal(units="real")
    + f"pair_style zero 3\npair_coeff * *\n{STRESS}velocity all create 900 7 loop geom\n"
    f"{format_stress_compute()}{format_dump(columns='c_ev[1] v_global')}run 0",
    # An ideal gas on a lattice, whose pressure is known everywhere: the left half is hot, and the top is a surface.
    "nonuniform": f"""{format_crystal("block 0 24 0 2 0 12", before="boundary p p s")}
        region left block INF 11.9 INF INF INF INF
        group left region left
        velocity left create 900 7 loop geom dist uniform
        {STRESS}{format_stress_compute()}{format_dump()}run 0""",
    "rerun": HOT
    + format_dump(3, "vx vy vz", "saved")
    + "run 3\nundump saved\nunfix move\n"
    + format_stress_compute()
    + format_dump(3)
    + "rerun saved.dump dump x y z vx vy vz",
    "averaged": build_averaged_script(1) + "run 12",
    "averaged_split_run": build_averaged_script(12) + "run 3\nrun 1\nrun 0\nrun 8",
    "averaged_with_restart": HOT
    + format_stress_compute(keywords="average 2 0.05")
    + f"""run 5
        write_restart saved
        clear
        read_restart saved
        {MEAM}{STRESS}fix move all nve
        {format_stress_compute(keywords="average 2 0.05")}{format_dump(12)}run 7""",
    "averaged_then_minimized": HOT
    + format_stress_compute()
    + format_stress_compute("mean", keywords="average 2 0.05")
    + "run 4\n"
    f"{format_dump(columns='c_ev[1] c_mean[1]')}minimize 0 0 2 10\nundump out\nuncompute mean\nrun 1",
}


@pytest.fixture(scope="module")
def results_by_rank_count(run_scripts):
    return {
        1: run_scripts(SCRIPTS | RERUNS_WITHOUT_VELOCITIES, 1),
        4: run_scripts({name: SCRIPTS[name] for name in ("squeezed", "nonuniform", "averaged")}, 4),
    }


@pytest.fixture(scope="module")
def results(results_by_rank_count):
    return results_by_rank_count[1]


def read_pressures(result, frame=-1, name="c_ev[1]"):
    return get_column(result.read_frames()[frame], name)


def test_uniform_sample_has_the_global_pressure_everywhere(results):
    for frame in results["squeezed"].read_frames():
        assert get_column(frame, "v_global")[0] > 25 * GPA
        for name in "c_ev[1]", "c_wide[1]":
            np.testing.assert_allclose(get_column(frame, name), get_column(frame, "v_global"), atol=0.5 * GPA)
            assert get_column(frame, name).mean() == pytest.approx(get_column(frame, "v_global")[0], abs=0.1 * GPA)


def test_vector_paths_agree(run_scripts, results, vector_path):
    actual = run_scripts({"nonuniform": SCRIPTS["nonuniform"]}, 1, VACFORM_VECTOR_PATH=vector_path)["nonuniform"]
    np.testing.assert_allclose(read_pressures(actual), read_pressures(results["nonuniform"]), rtol=1e-4, atol=1)


def test_enthalpy_uses_the_local_pressure(results):
    frame = results["squeezed"].read_frames()[-1]
    sites = vacform.load(MEAM_MODEL).predict(frame, outside="keep", reference="local")
    expected = sites.energy + get_column(frame, "c_ev[1]") * units.bar * sites.volume
    np.testing.assert_allclose(get_column(frame, "c_ev[2]"), expected, atol=1e-4, rtol=0)


def test_thermal_pressure_is_included_in_real_units(results):
    (frame,) = results["real_units"].read_frames()
    np.testing.assert_allclose(get_column(frame, "c_ev[1]"), get_column(frame, "v_global"), rtol=0.04)


def test_rerun_matches_the_original_run(results):
    np.testing.assert_allclose(read_pressures(results["rerun"]), read_pressures(results["squeezed"]), atol=1e-4 * GPA)


@pytest.mark.parametrize("name", RERUNS_WITHOUT_VELOCITIES)
def test_rerun_of_hot_frames_without_velocities_stops(results, name):
    results[name].assert_failed_on_all_ranks("' does not read vx, vy and vz")


@pytest.mark.parametrize("name", ["rerun_with_thermal_term", "read_dump_then_velocity"])
def test_frame_with_a_supplied_thermal_part_has_the_original_pressure(results, name):
    actual, expected = (read_pressures(results[key], 0).mean() for key in (name, "squeezed"))
    assert actual == pytest.approx(expected, abs=0.1 * GPA)


def test_dynamics_may_start_from_a_frame_without_velocities(results):
    assert len(results["read_dump_then_dynamics"].read_frames()) == 2


def test_rerun_of_relaxed_frames_needs_no_velocities(results):
    (frame,) = results["rerun_relaxed"].read_frames()
    assert get_column(frame, "c_ev[1]").mean() == pytest.approx(get_column(frame, "v_global")[0], abs=0.1 * GPA)


def test_temperature_replaces_the_velocities(results):
    """The thermal pressure is 1.2 GPa here, and the first frame has exactly 900 K."""
    actual, expected = (read_pressures(results[name], 0).mean() for name in ("rerun_with_temperature", "squeezed"))
    assert actual == pytest.approx(expected, abs=0.03 * GPA)


def test_streaming_velocity_does_not_change_the_pressure(results):
    np.testing.assert_allclose(
        read_pressures(results["streaming"]), read_pressures(results["squeezed"], 0), atol=1e-4 * GPA
    )


def test_source_kinetic_options_are_ignored_and_source_values_are_preserved(results):
    (frame,) = results["sources"].read_frames()
    for name in "c_from_virial[1]", "c_from_biased[1]":
        np.testing.assert_allclose(get_column(frame, name), get_column(frame, "c_ev[1]"), rtol=1e-6)
    for name in "c_s[1]", "c_biased[1]":  # one is read before the compute, and one after
        np.testing.assert_allclose(get_column(frame, name), get_column(frame, "c_untouched[1]"), rtol=0, atol=1e-3)


def test_pressure_follows_a_nonuniform_sample_up_to_a_free_surface(results):
    (frame,) = results["nonuniform"].read_frames()
    x, _, z = frame.positions.T
    ratio = get_column(frame, "c_ev[1]") * units.bar / (4 / 3.55**3 * units.kB * 900)
    hot, cold = np.abs(x - 6 * 3.55) < 5, np.abs(x - 18 * 3.55) < 5
    assert ratio[hot].mean() == pytest.approx(1, abs=0.1)
    assert ratio[hot & (z > z.max() - 2)].mean() == pytest.approx(1, abs=0.15)
    assert ratio[cold].max() < 0.01


@pytest.mark.parametrize("name", ["squeezed", "nonuniform", "averaged"])
def test_four_ranks_match_one_rank(results_by_rank_count, name):
    one, four = (results_by_rank_count[ranks][name].read_frames()[-1] for ranks in (1, 4))
    np.testing.assert_allclose(get_column(four, "c_ev[1]"), get_column(one, "c_ev[1]"), atol=1e-4 * GPA)
    np.testing.assert_allclose(get_column(four, "c_ev[2]"), get_column(one, "c_ev[2]"), atol=1e-4)


@pytest.mark.parametrize("name", ["averaged_split_run", "averaged_with_restart"])
def test_time_average_does_not_depend_on_dumps_or_restarts(results, name):
    np.testing.assert_allclose(read_pressures(results[name]), read_pressures(results["averaged"]), atol=1e-4 * GPA)


def test_time_average_weights_samples_by_their_age(run_scripts):
    script = (
        HOT + "compute virial all pressure NULL virial\nvariable mean equal c_virial\nvariable virial atom v_mean\n"
    )
    script += (
        format_stress_compute(keywords="radius 12 average 2 0.02")
        + format_stress_compute("now", keywords="radius 12")
        + format_dump(2, "c_ev[1] c_now[1] v_virial")
        + "run 12"
    )
    frames = run_scripts({"weights": script}, 1)["weights"].read_frames()
    virials = np.array([get_column(frame, "v_virial")[0] for frame in frames])
    mean = np.average(virials, weights=np.exp(np.arange(len(frames)) * 2 * 0.004 / 0.02))
    assert abs(mean - virials[-1]) > 0.1 * GPA
    change = get_column(frames[-1], "c_ev[1]") - get_column(frames[-1], "c_now[1]")
    assert change.mean() == pytest.approx(mean - virials[-1], rel=0.01)


def test_minimisation_resets_the_average(results):
    frame = results["averaged_then_minimized"].read_frames()[-1]
    np.testing.assert_array_equal(get_column(frame, "c_mean[1]"), get_column(frame, "c_ev[1]"))


@pytest.mark.potential(FARKAS_FILE)
def test_thermal_noise_adds_under_20_meV_at_900_K(run_scripts):
    script = format_crystal("block 0 10 0 10 0 10") + EAM + STRESS + NVE.replace("900", "1700") + "run 150\n"
    script += format_stress_compute(model="CoCrFeNi") + format_compute(
        keywords="output enthalpy pressure c_thermo_press reference local outside keep", name="even"
    )
    (frame,) = run_scripts({"hot": script + format_dump(columns="c_ev[2] c_even") + "run 0"}, 1)["hot"].read_frames()
    assert np.abs(get_column(frame, "c_ev[2]") - get_column(frame, "c_even")).mean() < 0.02
