"""The `output`, `pressure` and `outside` keywords, and the global vector."""

import numpy as np
import pytest
from ase import units
from ase.geometry import get_distances

import vacform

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

ENTHALPY = "output enthalpy pressure"
HELIUM = format_crystal("block 0 6 0 6 0 6", types=5) + "set atom 300 type 5\n"
WITH_HELIUM = ("Fe", "Ni", "Cr", "Co", "He")


def format_helium_compute(name, keywords="", group="all"):
    return format_compute(
        elements="Fe Ni Cr Co NULL", keywords=f"output energy sigma answered {keywords}", name=name, group=group
    )


SCRIPTS = {
    "columns": format_crystal()
    + format_compute(keywords="", name="plain")
    + format_compute(keywords="output sigma energy volume")
    + "variable second atom c_ev[2]\nvariable plain atom c_plain\n"
    + format_dump(columns="c_plain c_ev[*] v_second v_plain")
    + "run 0",
    # Only the dump requests the pressure on steps 3 and 6, so the compute must have the virial tallied.
    "pressures": format_crystal()
    + MEAM
    + NVE
    + "thermo_style custom step\n"
    + "compute p all pressure thermo_temp\nvariable p equal c_p\nvariable graded atom 1e4*z\n"
    + format_meam_compute(keywords=f"{ENTHALPY} 5e4", name="number")
    + format_meam_compute(keywords=f"{ENTHALPY} c_p", name="scalar")
    + format_meam_compute(keywords=f"{ENTHALPY} c_p[3]", name="zz")
    + format_meam_compute(keywords=f"{ENTHALPY} v_p", name="equal")
    + format_meam_compute(keywords=f"{ENTHALPY} v_graded", name="graded")
    + format_dump(3, "c_number c_scalar c_zz c_equal c_graded")
    + 'run 7\nprint "after the run $(c_scalar[1])"',
    "reference_pressures": format_crystal()
    + MEAM
    + NVE
    + "variable p atom press\nvariable zz atom pzz\n"
    + format_dump(3, "v_p v_zz")
    + "run 7",
    "real_units": format_crystal(units="real")
    + format_compute(keywords=f"{ENTHALPY} 5e4")
    + format_dump(columns="c_ev")
    + "run 0",
    "helium": HELIUM
    + "group iron type 1\n"
    + format_helium_compute("ev")
    + format_helium_compute("number", "outside -7")
    + format_helium_compute("nan", "outside nan")
    + format_helium_compute("keep", "outside keep")
    + format_helium_compute("local", "reference local")
    + format_helium_compute("iron", group="iron")
    + "fix histogram all ave/histo 1 1 1 0 3 10 c_ev[1] mode vector kind peratom\n"
    + format_dump(columns="c_ev[*] c_number[*] c_nan[*] c_keep[*] c_local[1]")
    + "run 2\n"
    + "".join(
        f'print "global {name} {" ".join(f"$(c_{name}[{i}])" for i in (1, 2, 3, 4))}"\n'
        for name in ("ev", "keep", "iron")
    ),
    # A slab of a tenth of the atoms is as disordered as a melt.
    "molten": format_crystal("block 0 20 0 4 0 4")
    + "region melt block 0.25 2.25 INF INF INF INF\ngroup melt region melt\n"
    + "displace_atoms melt random 0.9 0.9 0.9 5 units box\n"
    + format_compute(keywords="output energy enthalpy volume sigma answered pressure -5e4")
    + "compute low all reduce min c_ev[1] c_ev[2]\n"
    + "variable weight atom exp(-c_ev[1]/(8.617333e-5*900))\ncompute sum all reduce sum v_weight\n"
    + "compute mean all reduce ave c_ev[*]\n"
    + "fix histogram all ave/histo 1 1 1 -5 5 20 c_ev[1] mode vector kind peratom\n"
    + format_dump()
    + "run 0\n"
    + 'print "reduced $(c_low[1]) $(c_low[2]) $(c_sum)"\n'
    + f'print "means {" ".join(f"$(c_mean[{i}])" for i in range(1, 5))}"\n'
    + f'print "counts {" ".join(f"$(f_histogram[{i}][2])" for i in range(1, 21))}"\n',
    "letter_case": format_crystal() + format_compute("cocrfeNI", "fe NI Cr cO") + format_dump() + "run 0",
    "nothing_answered": format_crystal()
    + "change_box all x scale 2 y scale 2 z scale 2 remap\n"
    + format_compute(keywords="")
    + 'run 0\nprint "global ev $(c_ev[1]) $(c_ev[2])"',
}


@pytest.fixture(scope="module", params=[1, 2], ids="{}-ranks".format)
def results(request, run_scripts):
    return run_scripts(SCRIPTS, request.param)


def test_default_is_the_energy_and_columns_follow_the_argument_order(results):
    (frame,) = results["columns"].read_frames()
    sites = vacform.load("CoCrFeNi").predict(frame)
    expected = {"c_plain": sites.energy, "c_ev[1]": sites.sigma, "c_ev[2]": sites.energy, "c_ev[3]": sites.volume}
    for name, values in (expected | {"v_plain": sites.energy, "v_second": sites.energy}).items():
        np.testing.assert_allclose(get_column(frame, name), values, atol=1e-4, rtol=0, err_msg=name)


def test_enthalpy_matches_python_for_every_pressure_source(results):
    frames, references = results["pressures"].read_frames(), results["reference_pressures"].read_frames()
    assert len(frames) == 3
    for frame, reference in zip(frames, references, strict=True):
        pressure, zz = get_column(reference, "v_p"), get_column(reference, "v_zz")
        bars = {"number": 5e4, "scalar": pressure, "zz": zz, "equal": pressure, "graded": 1e4 * frame.positions[:, 2]}
        for name, value in bars.items():
            sites = vacform.load(MEAM_MODEL).predict(frame, reference="local" if name == "graded" else None)
            expected = sites.energy + value * units.bar * sites.volume
            np.testing.assert_allclose(get_column(frame, f"c_{name}"), expected, atol=1e-4, rtol=0, err_msg=name)
    assert 0.5 < results["pressures"].read_printed("after the run")[0] < 3


def test_real_units_take_atmospheres(results):
    (frame,) = results["real_units"].read_frames()
    expected = vacform.load("CoCrFeNi").predict(frame).enthalpy(pressure_GPa=5e4 * 101325e-9)
    np.testing.assert_allclose(get_column(frame, "c_ev") * units.kcal / units.mol, expected, atol=1e-4, rtol=0)


def test_sites_near_a_null_atom_are_unanswered(results):
    frame = results["helium"].read_frames(WITH_HELIUM)[0]
    model = vacform.load("CoCrFeNi")
    distance = get_distances(frame.positions[299], frame.positions, frame.cell, True)[1][0]
    answered = get_column(frame, "c_ev[3]") == 1
    assert not answered[distance < model.cutoff].any()
    far = distance > model.cutoff + model.card["geometry"]["shell_cutoff"]
    assert far.any() and answered[far].all()

    frame.symbols[299] = "Ni"
    expected = model.predict(frame, reference="local").energy[answered]
    np.testing.assert_allclose(get_column(frame, "c_local[1]")[answered], expected, atol=1e-4)


def test_outside_sets_the_value_of_unanswered_sites(results):
    frame = results["helium"].read_frames(WITH_HELIUM)[0]
    answered = get_column(frame, "c_ev[3]") == 1
    for name, fill_value in {"ev": 1e20, "number": -7, "nan": np.nan}.items():
        np.testing.assert_array_equal(get_column(frame, f"c_{name}[3]"), answered)
        for i in 1, 2:
            expected = np.where(answered, get_column(frame, f"c_keep[{i}]"), fill_value)
            np.testing.assert_array_equal(get_column(frame, f"c_{name}[{i}]"), expected)
    kept = get_column(frame, "c_keep[1]")[~answered]
    assert np.isfinite(kept).all() and (kept != 0).all()


def test_first_unanswered_site_is_logged_once(results):
    answered = get_column(results["helium"].read_frames(WITH_HELIUM)[0], "c_ev[3]") == 1
    lines = [line for line in results["helium"].log.splitlines() if "sites of compute ev," in line]
    assert len(lines) == 1
    assert f"step 0 the model's domain excludes {(~answered).sum()} sites" in lines[0]
    assert f"atom {np.argmin(answered) + 1}." in lines[0]


def test_global_vector_averages_answered_sites_and_counts_the_others(results):
    frame = results["helium"].read_frames(WITH_HELIUM)[-1]
    answered = get_column(frame, "c_ev[3]") == 1
    all_atoms = np.ones(len(frame), bool)
    for name, group in {"ev": all_atoms, "keep": all_atoms, "iron": frame.symbols == "Fe"}.items():
        means = [get_column(frame, f"c_ev[{i}]")[answered & group].mean() for i in (1, 2)]
        expected = [*means, answered[group].mean(), (~answered & group).sum()]
        np.testing.assert_allclose(results["helium"].read_printed(f"global {name}"), expected, rtol=1e-9)
    assert results["nothing_answered"].read_printed("global ev") == [1e20, 256]


def test_reductions_over_a_partly_molten_sample_equal_their_masked_values(results):
    (frame,) = results["molten"].read_frames()
    answered = get_column(frame, "c_ev[5]") == 1
    assert 0.1 <= 1 - answered.mean() < 0.3
    energy, enthalpy = (get_column(frame, f"c_ev[{i}]")[answered] for i in (1, 2))
    expected = [energy.min(), enthalpy.min(), np.exp(-energy / (8.617333e-5 * 900)).sum()]
    np.testing.assert_allclose(results["molten"].read_printed("reduced"), expected, rtol=1e-9)
    np.testing.assert_array_equal(results["molten"].read_printed("counts"), np.histogram(energy, 20, (-5, 5))[0])
    assert min(results["molten"].read_printed("means")) >= 1e19


def test_model_and_element_names_ignore_letter_case(results):
    results["letter_case"].assert_matches_python()
