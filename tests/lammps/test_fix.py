"""`fix vacform` removes atoms at its stated rates and weights, independently of the rank count and of restarts."""

import numpy as np
import pytest
from ase import units
from ase.geometry import get_distances
from scipy import stats

from .snippets import (
    MEAM,
    MEAM_MODEL,
    NVE,
    format_compute,
    format_crystal,
    format_dump,
    format_meam_compute,
    get_column,
)

COLUMNS = ["step", "time", "id", "type", "x", "y", "z", "energy", "enthalpy", "temperature"]
ENTHALPY = format_compute(keywords="output enthalpy answered energy pressure 0")
FROZEN = format_crystal("prism 0 6 0 6 0 6 1 0 0") + ENTHALPY
TOTALS = '\nprint "totals $(f_go[1]) $(f_go[2]) $(f_go[3]) $(f_go[4]) $(f_go[5]) $(atoms)"\n'
FIX_WITH_SEPARATION = "fix go all vacform 2 c_ev 3000 11 rate 2000 separation 5 file events.txt\n"


def format_fix(arguments, group="all"):
    return f"fix go {group} vacform {arguments} file events.txt\n"


def format_dump_with_ids(every):
    return "variable id atom id\n" + format_dump(every, "v_id c_ev[*]")


REPRODUCIBLE_SCRIPTS = {
    "rate": FROZEN + FIX_WITH_SEPARATION + format_dump_with_ids(2) + "run 12" + TOTALS,
    "split_run": FROZEN + FIX_WITH_SEPARATION + "run 2\nrun 0\nrun 3\nrun 1 pre no\nrun 6" + TOTALS,
    **{
        f"restart_at_{step}": f"{FROZEN}{FIX_WITH_SEPARATION}run {step}\n"
        "write_restart saved\nclear\nread_restart saved\n"
        f"{ENTHALPY}{FIX_WITH_SEPARATION}run {12 - step}{TOTALS}"
        for step in (4, 5)
    },
    "rebalanced": FROZEN
    + "comm_style tiled\nfix share all balance 1 0.9 rcb\n"
    + FIX_WITH_SEPARATION
    + "run 12"
    + TOTALS,
    "empty_ranks": FROZEN
    + "if \"$(extract_setting(world_size)) == 4\" then 'balance 0.9 y 0.0001'\n"
    + FIX_WITH_SEPARATION
    + "run 12"
    + TOTALS,
    # The separation rejects over 256 of the first candidates, so the ranks need several rounds.
    "count": FROZEN + format_fix("5 c_ev 900 11 count 45 separation 5") + format_dump_with_ids(1) + "run 1" + TOTALS,
}
BIG = format_crystal("block 0 16 0 16 0 16")
SERIAL_SCRIPTS = {
    "statistics": BIG
    + ENTHALPY
    + "variable T atom 3000+40*x\n"
    + format_fix("4 c_ev v_T 5 rate 300")
    + format_dump_with_ids(4)
    + "run 12"
    + TOTALS,
    "weights": BIG + ENTHALPY + format_fix("1 c_ev 2500 5 count 200") + format_dump_with_ids(1) + "run 1",
    "negative": BIG
    + format_compute(keywords="output enthalpy answered energy pressure -1e8")
    + format_fix("1 c_ev 1 5 rate 20")
    + format_dump_with_ids(1)
    + "run 1"
    + TOTALS,
    "changing_step": FROZEN
    + "fix go all vacform 4 c_ev 1e12 5 rate 1e-6\n"
    + "run 1\ntimestep 0.003\nrun 9\ntimestep 0.0005\nrun 14"
    + TOTALS,
    "reset_timestep": FROZEN + format_fix("1 c_ev 1e9 5 rate 10") + "run 1\nreset_timestep 0\n" * 5,
    "group_and_region": format_crystal("block 0 6 0 6 0 6", types=5)
    + "set atom 300 type 5\ngroup iron type 1\n"
    + "region low block INF INF INF INF INF 3.2\n"
    + format_compute(elements="Fe Ni Cr Co NULL", keywords="output enthalpy answered energy pressure 0 outside -9")
    + format_fix("10 c_ev 900 3 count 1000 region low", "iron")
    + format_dump_with_ids(10)
    + "run 1"
    + TOTALS,
    "cold_half": FROZEN
    + "compute x all property/atom x\nvariable T atom 900*(c_x>10)\nfix T all ave/atom 1 1 1 v_T\n"
    + format_fix("1 c_ev f_T 3 count 30")
    + "run 1",
    "rerun": FROZEN
    + format_dump(2, "", "saved")
    + "run 6\nundump saved\n"
    + format_fix("2 c_ev 3000 11 rate 2000")
    + "rerun saved.dump dump x y z"
    + TOTALS,
    "moving": format_crystal("block 0 5 0 5 0 5")
    + MEAM
    + NVE
    + "compute s all stress/atom NULL\nthermo_style custom step\n"
    + format_meam_compute(keywords="output enthalpy answered energy stress c_s")
    + "fix pull all deform 1 x scale 1.01\n"
    + "fix go all vacform 3 c_ev c_thermo_temp 5 count 4 separation 7\n"
    + "fix more all vacform 3 c_ev 1e9 6 rate 1\n"
    + format_meam_compute(name="check")
    + format_dump(4, "c_check[*]")
    + "run 8"
    + TOTALS,
}


@pytest.fixture(scope="module")
def results_by_rank_count(run_scripts):
    scripts = REPRODUCIBLE_SCRIPTS | {"moving": SERIAL_SCRIPTS["moving"]}
    return {
        1: run_scripts(REPRODUCIBLE_SCRIPTS | SERIAL_SCRIPTS, 1),
        2: run_scripts(scripts, 2),
        4: run_scripts(scripts, 4),
    }


@pytest.fixture(scope="module")
def results(results_by_rank_count):
    return results_by_rank_count[1]


def read_events(result):
    assert result.errors == []
    lines = (result.directory / "events.txt").read_text().splitlines()
    assert lines[0].split() == ["#", *COLUMNS]
    return np.rec.fromarrays(np.array([line.split() for line in lines[1:]], float).T, names=COLUMNS)


def compute_min_distance(actual, frame):
    positions = np.column_stack([actual.x, actual.y, actual.z])
    distances = get_distances(positions, cell=frame.cell, pbc=True)[1]
    return distances[np.triu_indices(len(actual), 1)].min()


@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("name", REPRODUCIBLE_SCRIPTS)
def test_events_do_not_depend_on_ranks_or_restarts(results_by_rank_count, ranks, name):
    reference = results_by_rank_count[1]["count" if name == "count" else "rate"]
    expected, actual = read_events(reference), read_events(results_by_rank_count[ranks][name])
    assert len(expected) > 20
    np.testing.assert_array_equal(actual[["step", "time", "id", "type"]], expected[["step", "time", "id", "type"]])
    np.testing.assert_allclose(
        results_by_rank_count[ranks][name].read_printed("totals"), reference.read_printed("totals"), rtol=1e-5
    )


def test_event_log_matches_global_vector_and_atoms(results):
    actual, frames = read_events(results["rate"]), results["rate"].read_frames()
    assert len(set(actual.step)) > 3
    removed, last, energy, enthalpy, _, atoms = results["rate"].read_printed("totals")
    assert (removed, last, atoms) == (len(actual), (actual.step == 10).sum(), 864 - len(actual))
    assert (energy, enthalpy) == pytest.approx((actual.energy.sum(), actual.enthalpy.sum()))
    assert set(get_column(frames[0], "v_id")) - set(get_column(frames[-1], "v_id")) == set(actual.id)
    for event in actual:
        frame = frames[int(event.step) // 2]
        (i,) = np.flatnonzero(get_column(frame, "v_id") == event.id)
        assert (event.x, event.y, event.z) == pytest.approx(frame.positions[i])
        assert (event.enthalpy, event.time) == pytest.approx((get_column(frame, "c_ev[1]")[i], event.step * 0.001))


@pytest.mark.parametrize("name", ["rate", "count"])
def test_minimum_vacancy_distance_equals_separation(results, name):
    assert 5 <= compute_min_distance(read_events(results[name]), results[name].read_frames()[0]) < 5.2


def test_events_match_their_rates(results):
    actual = read_events(results["statistics"])
    probabilities, is_removed = [], []
    for step, frame in zip((0, 4, 8), results["statistics"].read_frames(), strict=False):
        temperature = 3000 + 40 * frame.positions[:, 0]
        barrier = np.maximum(get_column(frame, "c_ev[1]"), 0)
        rate = 300 * np.exp(-barrier / (units.kB * temperature)) * get_column(frame, "c_ev[2]")
        probabilities.append(-np.expm1(-rate * 4 * 0.001))
        is_removed.append(np.isin(get_column(frame, "v_id"), actual.id[actual.step == step]))
    probabilities, is_removed = np.concatenate(probabilities), np.concatenate(is_removed)
    assert results["statistics"].read_printed("totals")[4] == pytest.approx(probabilities.sum(), rel=1e-4)
    for quarter in np.array_split(np.argsort(probabilities), 4):
        expected = probabilities[quarter].sum()
        assert abs(is_removed[quarter].sum() - expected) < 4 * np.sqrt(expected)
    assert is_removed.sum() > 200


def test_count_mode_samples_with_boltzmann_weights(results):
    actual, enthalpy = (
        read_events(results["weights"]),
        np.sort(get_column(results["weights"].read_frames()[0], "c_ev[1]")),
    )
    assert len(actual) == 200

    def compute_p_value(temperature):
        weights = np.cumsum(np.exp(-enthalpy / (units.kB * temperature)))
        return stats.kstest(actual.enthalpy, lambda value: np.interp(value, enthalpy, weights / weights[-1])).pvalue

    assert compute_p_value(2500) > 1e-3
    assert max(compute_p_value(1250), compute_p_value(1e9)) < 1e-3


def test_no_rate_exceeds_the_attempt_frequency(results):
    negative = (get_column(results["negative"].read_frames()[0], "c_ev[1]") < 0).sum()
    assert negative > 16000 and np.median(read_events(results["negative"]).enthalpy) < -100
    removed, *_, expected, _ = results["negative"].read_printed("totals")
    assert expected == pytest.approx(negative * -np.expm1(-20 * 0.001))
    assert abs(removed - expected) < 4 * np.sqrt(expected)


def test_draws_cover_elapsed_time_when_timestep_changes(results):
    time = 0.001 + 9 * 0.003 + 14 * 0.0005
    assert results["changing_step"].read_printed("totals")[4] == pytest.approx(864 * 1e-6 * time)


def test_reset_timestep_does_not_repeat_the_random_numbers(results):
    assert len(read_events(results["reset_timestep"])) == pytest.approx(5 * 8.6, abs=22)


def test_only_answered_sites_of_the_group_and_region_are_removed(results):
    frame = results["group_and_region"].read_frames(("Fe", "Ni", "Cr", "Co", "He"))[0]
    is_eligible = (frame.symbols == "Fe") & (frame.positions[:, 2] < 3.2 * 3.55)
    answered = get_column(frame, "c_ev[2]") == 1
    assert (is_eligible & answered).any() and (is_eligible & ~answered).any()
    assert set(read_events(results["group_and_region"]).id) == set(get_column(frame, "v_id")[is_eligible & answered])
    assert f"only {(is_eligible & answered).sum()} of the 1000 sites" in results["group_and_region"].log


def test_site_at_zero_temperature_is_never_removed(results):
    actual = read_events(results["cold_half"])
    assert len(actual) == 30 and (actual.x > 10).all() and (actual.temperature == 900).all()


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_dynamics_continue_with_two_fixes_that_log_to_lammps(results_by_rank_count, ranks):
    result = results_by_rank_count[ranks]["moving"]
    last = result.assert_matches_python(MEAM_MODEL, compute_id="check")[-1]
    assert result.log.count("Fix go removes an atom") == 4
    assert 0 < result.log.count("Fix more removes an atom") == 500 - 4 - len(last)


def test_rerun_draws_nothing(results):
    assert results["rerun"].read_printed("totals") == [0, 0, 0, 0, 0, 864]


@pytest.mark.parametrize("ranks", [1, 2])
def test_data_file_is_readable_after_ellipsoids_are_removed(run_scripts, ranks):
    script = (
        format_crystal(before="atom_style ellipsoid").replace("mass * 56", "set group all mass 56")
        + "set type 1*3 shape 1 1 2\ngroup shaped type 1 2 3\n"
        + ENTHALPY
        + format_fix("1 c_ev 900 3 count 5", "shaped")
        + 'run 1\nprint "shaped $(count(shaped))"\nwrite_data saved\n'
        + "clear\nunits metal\natom_style ellipsoid\nread_data saved"
    )
    result = run_scripts({"ellipsoids": script}, ranks)["ellipsoids"]
    assert len(read_events(result)) == 5
    assert f"\n{result.read_printed('shaped')[0]:.0f} ellipsoids\n" in (result.directory / "saved").read_text()
