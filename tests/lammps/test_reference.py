"""The keywords `reference` and `chemical_potentials`, and the outputs `removal_energy`, `stability` and `occupancy`."""

import numpy as np
import pytest
from ase import units
from reference_networks import RemovalTwoHop, TwoHop
from scipy.special import expit

import vacform
from vacform import _core

from .snippets import NVE, format_compute, format_crystal, format_dump, get_column

KCAL_PER_MOL = units.kcal / units.mol
OUTPUTS = ("energy", "sigma", "removal_energy", "stability", "answered")
POTENTIALS = {"Co": -4.4, "Cr": -4.1, "Fe": -4.3, "Ni": -4.5}
WITH_HELIUM = ("Fe", "Ni", "Cr", "Co", "X")
CRYSTAL = format_crystal("prism 0 4 0 4 0 4 1 0 0")
SPHERE = format_crystal(
    "block -1 5 -1 5 -1 40",
    before="processors 1 1 *\nboundary f f f",
    fill="region blob sphere 2 2 2 2.2\ncreate_atoms 1 region blob",
)
HELIUM = format_crystal("block 0 6 0 6 0 6", types=5) + "set atom 300 type 5\n"
RUN = format_dump() + "run 0\n"
OCCUPANCY = "output occupancy enthalpy answered"
SOURCES = (
    "compute s all stress/atom NULL\ncompute height all property/atom z\nvariable height atom z\n"
    "variable number equal 1\nfix height all store/state 0 z\n"
)
DEFAULT_REFERENCES = {
    "": "sample",
    "pressure 0": "sample",
    "pressure v_number": "sample",
    "pressure c_thermo_press": "sample",
    "pressure v_height": "local",
    "pressure c_height": "local",
    "pressure f_height": "local",
    "stress c_s": "local",
    "stress c_s reference sample": "sample",
    "pressure 0 reference local": "local",
}


def format_potentials(unit=1.0):
    return "chemical_potentials " + " ".join(f"{name} {value / unit!r}" for name, value in POTENTIALS.items())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return vacform.load(RemovalTwoHop(noise=0.02).save(tmp_path_factory.mktemp("model")))


def build_scripts(path):
    def format_outputs(keywords="", **arguments):
        return format_compute(path, keywords=f"output {' '.join(OUTPUTS)} outside keep {keywords}", **arguments)

    def format_fix(keywords):
        compute = format_compute(path, "Fe Ni Cr Co NULL", f"output enthalpy answered outside -9 {keywords}")
        return f"{HELIUM}{compute}fix go all vacform 1 c_ev 0.001 5 count 3 file events.txt\n{format_dump()}run 1"

    return {
        "moving": CRYSTAL + NVE + format_outputs() + format_dump() + "run 2",
        "empty_ranks": SPHERE + format_outputs() + RUN,
        "rerun": f"{CRYSTAL}{NVE}{format_dump(2, '', 'saved')}run 4\nundump saved\nunfix move\n"
        f"{format_outputs()}{format_dump()}rerun saved.dump dump x y z",
        "torch": CRYSTAL + format_outputs("backend torch") + RUN,
        "torch_empty_ranks": SPHERE + format_outputs("backend torch") + RUN,
        "emulated_gpu": CRYSTAL + format_outputs("device emulated:0") + RUN,
        "emulated_gpu_empty_ranks": SPHERE + format_outputs("device emulated") + RUN,
        "local": CRYSTAL + format_outputs("reference local") + RUN,
        "potentials": CRYSTAL + SOURCES + format_outputs(f"{format_potentials().lower()} pressure v_height") + RUN,
        "real_units": format_crystal(units="real") + format_outputs(format_potentials(KCAL_PER_MOL)) + RUN,
        "group": f"{CRYSTAL}region low block INF INF INF INF INF 1.2\ngroup low region low\n"
        f"{format_outputs(group='low')}{RUN}",
        "defaults": CRYSTAL
        + SOURCES
        + "".join(format_compute(path, keywords=words, name=f"d{k}") for k, words in enumerate(DEFAULT_REFERENCES))
        + format_dump(columns=" ".join(f"c_d{k}" for k in range(len(DEFAULT_REFERENCES))))
        + "run 0",
        "redefined_pressure": f"{CRYSTAL}variable p atom z\n{format_outputs('pressure v_p')}run 0\n"
        f"variable p delete\nvariable p equal 0\n{RUN}",
        # The temperature is 0 in one part, and the enthalpies have both signs.
        "occupancy": f"{HELIUM}variable T atom (x>5)*100*x\nvariable p atom -6e4*z\n"
        + "".join(
            format_compute(
                path, "Fe Ni Cr Co NULL", f"{OCCUPANCY} stability pressure v_p temperature v_T {words}", name
            )
            for name, words in {"ev": "", "number": "outside 7"}.items()
        )
        + format_dump(columns="c_ev[*] c_number[*]")
        + 'run 0\nprint "mean $(c_ev[1])"',
        "occupancy_real_units": format_crystal(units="real")
        + format_compute(path, keywords=f"{OCCUPANCY} pressure 5e4 temperature 3000")
        + RUN,
        "occupancy_with_stress": CRYSTAL
        + SOURCES
        + format_compute(path, keywords=f"{OCCUPANCY} local_pressure stress c_s temperature 3000")
        + RUN,
        "fix_sample": format_fix("pressure 0"),
        "fix_local": format_fix("pressure 0 reference local"),
        "missing_potential": SPHERE + format_outputs("chemical_potentials Co -4.4 Cr -4.1 Fe -4.3") + RUN,
    }


@pytest.fixture(scope="module", params=[1, 2, 4], ids="{}-ranks".format)
def results(request, run_scripts, model):
    return run_scripts(build_scripts(model.path), request.param)


def assert_outputs_match(frame, sites, energy_unit=1.0, mask=True):
    assert sites.answered.sum() > 50
    for index, name in enumerate(OUTPUTS, 1):
        actual = get_column(frame, f"c_ev[{index}]") * (energy_unit if index <= 3 else 1)
        np.testing.assert_allclose(actual, getattr(sites, name) * mask * 1.0, atol=1e-4, rtol=0, err_msg=name)


@pytest.mark.parametrize(
    "name",
    [
        "moving",
        "empty_ranks",
        "rerun",
        "torch",
        "torch_empty_ranks",
        "emulated_gpu",
        "emulated_gpu_empty_ranks",
        "redefined_pressure",
    ],
)
def test_sample_reference_matches_python(results, model, name):
    if name.startswith("emulated") and not _core.is_built_for("emulated"):
        pytest.skip("vacform was built without VACFORM_EMULATED_GPU")
    frames = results[name].read_frames()
    assert frames
    for frame in frames:
        sites = model.predict(frame, outside="keep", reference="sample")
        assert np.abs(sites.energy - model.predict(frame, outside="keep", reference="local").energy).max() > 0.01
        assert_outputs_match(frame, sites)


def test_local_reference_matches_python(results, model):
    (frame,) = results["local"].read_frames()
    assert_outputs_match(frame, model.predict(frame, outside="keep", reference="local"))


@pytest.mark.parametrize(("name", "energy_unit"), [("potentials", 1.0), ("real_units", KCAL_PER_MOL)])
def test_chemical_potentials_match_python(results, model, name, energy_unit):
    (frame,) = results[name].read_frames()
    assert_outputs_match(frame, model.predict(frame, outside="keep", chemical_potentials=POTENTIALS), energy_unit)


def test_reservoir_includes_atoms_outside_the_group(results, model):
    (frame,) = results["group"].read_frames()
    assert_outputs_match(frame, model.predict(frame, outside="keep"), mask=frame.positions[:, 2] < 1.2 * 3.55)


def test_default_reference_is_local_only_for_a_per_atom_pressure(results, model):
    (frame,) = results["defaults"].read_frames()
    for k, (keywords, reference) in enumerate(DEFAULT_REFERENCES.items()):
        expected = model.predict(frame, reference=reference).energy
        np.testing.assert_allclose(get_column(frame, f"c_d{k}"), expected, atol=1e-4, rtol=0, err_msg=keywords)


def test_occupancy_is_bounded_and_zero_for_unanswered_sites(results):
    (frame,) = results["occupancy"].read_frames(WITH_HELIUM)
    occupancy, enthalpy, answered, stability = (get_column(frame, f"c_ev[{i}]") for i in (1, 2, 3, 4))
    x, answered = frame.positions[:, 0], answered == 1
    assert 0.5 < answered.mean() < 1 and set(occupancy[answered & (x <= 5)]) == {0, 1}
    expected = np.where(x > 5, expit(-enthalpy / (units.kB * 100 * np.maximum(x, 5))), enthalpy < 0) * answered
    np.testing.assert_allclose(occupancy, expected, rtol=1e-3, atol=1e-200)
    np.testing.assert_array_equal(get_column(frame, "c_number[1]"), occupancy)
    assert (stability[~answered] == 1e20).all()
    assert results["occupancy"].read_printed("mean") == pytest.approx([occupancy[answered].mean()])


def test_occupancy_matches_python_in_real_units(results, model):
    (frame,) = results["occupancy_real_units"].read_frames()
    expected = model.predict(frame).occupancy(temperature_K=3000, pressure_GPa=5e4 * 101325e-9)
    np.testing.assert_allclose(get_column(frame, "c_ev[1]"), expected, rtol=1e-3)


def test_one_temperature_serves_stress_and_occupancy(results, model):
    (frame,) = results["occupancy_with_stress"].read_frames()
    pressure_GPa = get_column(frame, "c_ev[4]") / 1e4
    assert pressure_GPa.mean() == pytest.approx(4 / 3.55**3 * units.kB * 3000 / units.GPa, rel=0.05)
    expected = model.predict(frame).occupancy(temperature_K=3000, pressure_GPa=pressure_GPa)
    np.testing.assert_allclose(get_column(frame, "c_ev[1]"), expected, rtol=1e-3)


@pytest.mark.parametrize("reference", ["sample", "local"])
def test_fix_removes_the_answered_sites_of_lowest_enthalpy_under_the_reference(results, model, reference):
    result = results[f"fix_{reference}"]
    energy = model.predict(result.read_frames(WITH_HELIUM)[0], reference=reference).energy
    assert np.isnan(energy).any()
    events = np.loadtxt(result.directory / "events.txt")
    np.testing.assert_array_equal(events[:, 2], np.argsort(energy)[:3] + 1)
    np.testing.assert_allclose(events[:, 8], np.sort(energy)[:3], atol=1e-4, rtol=0)


def test_missing_chemical_potential_stops_every_rank(results):
    results["missing_potential"].assert_failed_on_all_ranks("Ni")


def test_invalid_keywords_name_the_cause(run_scripts, model, tmp_path):
    basic_model = TwoHop().save(tmp_path)
    cases = [
        (model.path, "reference bulk", "the choices are sample, local"),
        (model.path, f"reference local {format_potentials()}", "not 'local'"),
        (model.path, "chemical_potentials", "missing argument: expected an element and a number"),
        (model.path, "chemical_potentials -4.4 -4.1 -4.3 -4.5", "expected an element before each number"),
        (model.path, "chemical_potentials Co nan", "the chemical potential of Co, a number, not 'nan'"),
        (model.path, "chemical_potentials Co -4 Co -3", "of Co is given twice"),
        (model.path, "chemical_potentials Co -4 co -3", "of Co is given twice"),
        (model.path, "chemical_potentials Cu -3", "given for 'Cu'"),
        (model.path, "chemical_potentials Co -4 presure 0", "unknown keyword 'presure'"),
        (model.path, "output occupancy temperature 900", "the occupancy needs a pressure"),
        (model.path, "output occupancy pressure 0", "the occupancy needs a temperature"),
        (model.path, "output occupancy pressure 0 temperature -1", "0 or more, not -1"),
        *(
            (basic_model, keywords, "retrain")
            for keywords in ("reference sample", format_potentials(), "output removal_energy", "output stability")
        ),
    ]
    scripts = {
        str(k): CRYSTAL + format_compute(path, keywords=keywords) + format_dump(columns="c_ev") + "run 0"
        for k, (path, keywords, _) in enumerate(cases)
    }
    for result, (*_, message) in zip(run_scripts(scripts, 2).values(), cases, strict=True):
        result.assert_failed_on_all_ranks(message)
