"""The compute stops unless the simulation's interactions and elements are the model's."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vacform
from vacform.crystal.prototypes import PROTOTYPES
from vacform.inference.network_files import load_network, save_model
from vacform.labelling import label, read_recipe
from vacform.labelling.engine import Engine
from vacform.lammps import start
from vacform.lammps.fingerprint import build_cluster, compute_fingerprint
from vacform.lammps.potentials import find_potential_file

from .snippets import (
    COLUMNS,
    EAM,
    ELEMENTS,
    FARKAS_FILE,
    IS_KOKKOS,
    MEAM,
    MEAM_FILES,
    MEAM_MODEL,
    NVE,
    format_compute,
    format_crystal,
    format_dump,
)

ROOT = Path(__file__).parents[2]
BOX = "block 0 3 0 3 0 3"
SMALL = format_crystal(BOX)
FIVE_TYPES = format_crystal(BOX, types=5)
RUN = 'run 0 post no\nprint "mean $(c_ev[1])"\n'
SWAPPED = "Co Ni Cr Fe"
OTHER_POTENTIAL = "has other interactions"
CONTRADICTION = "contradict pair_coeff"
COMPUTE_NO = "pair_modify compute no\n"
MASSES = "mass 1 55.845\nmass 2 58.69\nmass 3 52\nmass 4 58.93\n"


def format_meam(elements):
    return f"pair_style meam\npair_coeff * * {MEAM_FILES} {elements}\n"


def format_eam(file, elements=ELEMENTS):
    return f"pair_style eam/alloy\npair_coeff * * {file} {elements}\n"


def format_overlay(style, arguments, overlay="zbl 1.0 2.0", coefficients="26 26"):
    return (
        f"pair_style hybrid/overlay {style} {overlay}\npair_coeff * * {style} {arguments} {ELEMENTS}\n"
        f"pair_coeff * * {overlay.split()[0]} {coefficients}\n"
    )


def build_script(pair, elements=ELEMENTS, model=MEAM_MODEL, system=SMALL, keywords=COLUMNS):
    return system + pair + format_compute(model, elements, keywords) + RUN


def build_adapt_script(value, keywords="", pair=MEAM, parameter="meam scale * *", **arguments):
    adapt = f"variable x equal {value}\nfix change all adapt 1 pair {parameter} v_x {keywords}\n"
    return build_script(pair + adapt, **arguments).replace(RUN, f"{format_dump()}run 2\n{RUN}")


def assert_check_result(result, message):
    """An empty `message` means that the run finishes, without the warning about an incomplete check."""
    if message:
        result.assert_failed_on_all_ranks(message)
        result.assert_failed_on_all_ranks("'check no'")
    else:
        assert result.read_printed("mean")
        assert "only the pair style's name" not in result.log


def build_force_scripts(system, pair, model):
    """Returns the same dynamics with and without the compute."""
    dynamics = f"{NVE}fix pull all deform 1 x scale 1.02\n{format_dump(3, 'fx fy fz', 'forces')}run 3\n"
    return {
        "with_compute": system + pair + format_compute(model) + format_dump(3) + dynamics,
        "without_compute": system + pair + dynamics,
    }


def assert_same_forces(results, model):
    assert len(results["with_compute"].assert_matches_python(model)) == 2
    actual, expected = (
        (results[name].directory / "forces.dump").read_text() for name in ("with_compute", "without_compute")
    )
    assert actual == expected


CASES = {
    "own": (build_script(MEAM), ""),
    "reordered": (build_script(format_meam(SWAPPED), SWAPPED), ""),
    "repeats": (build_script(format_meam("Ni Fe Ni Fe"), "Ni Fe Ni Fe"), ""),
    "null_type": (build_script(format_meam(f"{ELEMENTS} Al"), f"{ELEMENTS} NULL", system=FIVE_TYPES), ""),
    "zbl_overlay": (build_script(format_overlay("meam", MEAM_FILES)), ""),
    "hybrid_gas": (
        build_script(
            f"pair_style hybrid meam lj/cut 4\npair_coeff * * meam {MEAM_FILES} {ELEMENTS} NULL\n"
            "pair_coeff * 5 lj/cut 0.01 2\n",
            f"{ELEMENTS} NULL",
            system=FIVE_TYPES,
        ),
        "",
    ),
    "group_exclusion": (build_script(MEAM + "neigh_modify exclude group all all\n"), ""),
    "bonds": (
        build_script(
            MEAM + "bond_style zero\nbond_coeff *\ncreate_bonds many all all 1 2 2.9\n",
            system=format_crystal(
                BOX, before="atom_style full", extra="bond/types 1 extra/bond/per/atom 14 extra/special/per/atom 200"
            ),
        ),
        "",
    ),
    "tiled": (build_script(MEAM + "comm_style tiled\nbalance 0.9 rcb\n"), ""),
    "neighbor_multi": (build_script(MEAM + "neighbor 1 multi\n"), ""),
    "large_bins": (build_script(MEAM + "neigh_modify binsize 10\n"), ""),
    "replicated": (build_script(MEAM) + "replicate 2 1 1\n" + RUN, ""),
    "atoms_created_later": (
        format_crystal(BOX, fill="").partition("reset_atoms")[0]
        + MEAM
        + format_compute(MEAM_MODEL, SWAPPED)
        + "mass * 56\nrun 0 post no\ncreate_atoms 1 box\n"
        + RUN,
        CONTRADICTION,
    ),
    "swapped": (build_script(MEAM, SWAPPED), "those of 'Fe Ni Cr Co': atom type 1 is given as Co but interacts as Fe"),
    "wrong_repeat": (build_script(MEAM, "Fe Ni Cr Ni"), "atom type 4 is given as Ni but interacts as Co"),
    "unsupported_element": (build_script(format_meam("Fe Ni Cr Al")), "atom type 4 is given as Co but interacts as Al"),
    "swapped_in_minimize": (SMALL + MEAM + format_compute(MEAM_MODEL, SWAPPED) + "minimize 0 0 1 1", CONTRADICTION),
    "swapped_in_rerun": (
        f"{SMALL}write_dump all atom saved\n{MEAM}{format_compute(MEAM_MODEL, SWAPPED)}rerun saved dump x y z",
        CONTRADICTION,
    ),
    "later_pair_coeff": (build_script(MEAM) + f"pair_coeff * * {MEAM_FILES} {SWAPPED}\nrun 0", CONTRADICTION),
    "later_pair_coeff_second_compute": (
        build_script(MEAM + format_compute(MEAM_MODEL, "NULL Ni Cr NULL", name="first"))
        + format_meam(SWAPPED)
        + "run 0",
        CONTRADICTION,
    ),
    "later_pair_style": (build_script(MEAM) + "pair_style lj/cut 4\npair_coeff * * 0.2 2.3\nrun 0", OTHER_POTENTIAL),
    "long_range_overlay": (build_script(format_overlay("meam", MEAM_FILES, "lj/cut 5", "0.005 2.3")), OTHER_POTENTIAL),
    "compute_no": (build_script(MEAM + COMPUTE_NO), ""),
    "compute_no_hybrid": (build_script(format_overlay("meam", MEAM_FILES) + COMPUTE_NO), ""),
    "compute_no_swapped": (build_script(MEAM + COMPUTE_NO, SWAPPED), CONTRADICTION),
    "compute_no_other_model": (build_script(MEAM + COMPUTE_NO, model="CoCrFeNi"), OTHER_POTENTIAL),
    "later_compute_no_sub_style": (
        build_script(format_overlay("meam", MEAM_FILES)) + "pair_modify pair meam compute no\nrun 0",
        OTHER_POTENTIAL,
    ),
    "adapt": (build_adapt_script("0.9"), "its parameter 'scale' for atom types 1 and 1 is 0.9, expected 1"),
    "adapt_ramp": (build_adapt_script("ramp(1,0.9)", "reset yes"), "on step 1, its parameter 'scale'"),
    "adapt_unchanged": (build_adapt_script("1"), ""),
    "adapt_before_the_next_run": (
        build_script(MEAM) + "fix change all adapt 1 pair meam scale * * v_x\nvariable x equal 0.9\n"
        "run 0\nunfix change\nrun 0",
        OTHER_POTENTIAL,
    ),
    "adapt_overlay": (
        build_adapt_script("ramp(0,0.1)", "", format_overlay("meam", MEAM_FILES, "soft 4", "0"), "soft a * *"),
        "its parameter 'a'",
    ),
    "adapt_null_type": (
        build_adapt_script(
            "0.5", "", format_meam(f"{ELEMENTS} Al"), "meam scale 5 5", elements=f"{ELEMENTS} NULL", system=FIVE_TYPES
        ),
        "",
    ),
    **{
        f"scaled_by_{name}": (
            f"{SMALL}reset_timestep 100\nvariable x equal {factor}\npair_style hybrid/scaled v_x meam\n"
            f"pair_coeff * * meam {MEAM_FILES} {ELEMENTS}\n{format_compute(MEAM_MODEL)}run 2\n{RUN}",
            message,
        )
        for name, factor, message in [("one", "step>=100", ""), ("ramp", "ramp(1,0.9)", OTHER_POTENTIAL)]
    },
    "other_model": (
        build_script(MEAM, model="CoCrFeNi"),
        f"CoCrFeNi was trained on 'pair_style eam/alloy' with 'pair_coeff * * {FARKAS_FILE}",
    ),
    "same_style_other_files": (
        build_script(MEAM, model="CoCrFeMnNi"),
        f"simulation's 'pair_style meam{'/kk' * IS_KOKKOS}' has other",
    ),
    "stored_model": (build_script(MEAM, "Cr Ni Cr Ni", ROOT / "tests/stored/0.1/two-hop.safetensors"), OTHER_POTENTIAL),
    "check_no": (build_script(MEAM, SWAPPED, "CoCrFeNi", keywords="check no"), ""),
    "labels": (build_script("labelmap atom 1 fe 2 NI 3 Cr 4 Co\n"), ""),
    "placeholder_labels": (build_script("labelmap atom 1 A 2 B 3 C 4 D\n"), ""),
    "swapped_labels": (build_script("labelmap atom 1 Co 2 Ni 3 Cr 4 Fe\n"), "type 1 is labelled Co but given as Fe"),
    "unsupported_label": (build_script("labelmap atom 4 Cu\n"), "type 4 is labelled Cu but given as Co"),
    "masses": (build_script(MASSES), ""),
    "rounded_masses": (build_script("mass 1 56\nmass 2 59\nmass 3 52\nmass 4 59\n"), ""),
    "unit_masses": (build_script("mass * 1\n"), ""),
    "swapped_masses": (
        build_script(MASSES + "pair_style zero 3\npair_coeff * *\n", "Fe Co Cr Ni"),
        "type 2 has the mass of Ni, 58.69, but is given as Co",
    ),
    "interactions_override_masses": (build_script(format_meam(SWAPPED) + MASSES, SWAPPED), ""),
}
if IS_KOKKOS:  # which has neither `neighbor multi` nor `hybrid/scaled`
    del CASES["neighbor_multi"], CASES["scaled_by_one"], CASES["scaled_by_ramp"]


@pytest.fixture(scope="module", params=[1, 2], ids="{}-ranks".format)
def results(request, run_scripts):
    return run_scripts({name: script for name, (script, _) in CASES.items()}, request.param)


@pytest.mark.parametrize("name", CASES)
def test_check_accepts_only_the_models_simulation(results, name):
    assert_check_result(results[name], CASES[name][1])


@pytest.mark.parametrize("keywords", ["stress c_s", "pressure c_thermo_press", "pressure v_press"])
def test_pressure_without_the_pair_virial_is_rejected(keywords):
    sources = "compute s all stress/atom NULL\nvariable press equal press\n"
    with start() as lmp, pytest.raises(Exception, match="'pair_modify compute no' omits the virial"):
        lmp.commands_string(build_script(MEAM + COMPUTE_NO + sources, keywords=keywords))


def test_values_are_unavailable_after_a_failed_check():
    with start() as lmp:
        with pytest.raises(Exception, match=CONTRADICTION):
            lmp.commands_string(build_script(MEAM, SWAPPED))
        with pytest.raises(Exception, match="use 'run 0' first"):
            lmp.extract_compute("ev", 1, 2)


def test_torch_back_end_is_checked(run_scripts, tmp_path):
    from vacform import torch_backend

    torch_backend.export(MEAM_MODEL, tmp_path / "model.pt2")
    scripts = {
        name: build_script(MEAM, elements, tmp_path / "model.pt2", keywords="backend torch")
        for name, elements in {"own": ELEMENTS, "swapped": SWAPPED}.items()
    }
    results = run_scripts(scripts, 1)
    assert_check_result(results["own"], "")
    assert_check_result(results["swapped"], CONTRADICTION)


ACCELERATORS = {
    "plain": ((), ""),
    "opt": (("OPT",), "-sf opt"),
    "omp": (("OPENMP",), "-sf omp -pk omp 2"),
    "kk": (("KOKKOS",), "-k on -sf kk -pk kokkos newton on neigh half"),
    "kk_full": (("KOKKOS",), "-k on -sf kk -pk kokkos newton off neigh full comm device"),
}


@pytest.mark.parametrize(
    ("pair", "model", "accelerator"),
    [
        *((MEAM, MEAM_MODEL, name) for name in ("omp", "kk")),
        *(pytest.param(EAM, "CoCrFeNi", name, marks=pytest.mark.potential(FARKAS_FILE)) for name in ACCELERATORS),
    ],
    ids=lambda value: value.split()[1] if " " in value else value,
)
def test_accelerated_styles_are_checked_and_keep_their_forces(run_scripts, require_package, pair, model, accelerator):
    packages, arguments = ACCELERATORS[accelerator]
    require_package(*packages)
    style, files = ("meam", MEAM_FILES) if pair == MEAM else ("eam/alloy", FARKAS_FILE)
    scripts = build_force_scripts(format_crystal("prism 0 4 0 4 0 4 1 0 0"), pair, model) | {
        "swapped": build_script(pair, SWAPPED, model),
        "overlay": build_script(format_overlay(style, files), model=model),
        "minimize": f"{SMALL}{pair}{format_compute(model)}minimize 0 0 1 1\n{RUN}",
    }
    results = run_scripts(scripts, 2, LAMMPS_ARGUMENTS=arguments, OMP_NUM_THREADS="2" if accelerator == "omp" else "1")
    assert_same_forces(results, model)
    assert_check_result(results["swapped"], CONTRADICTION)
    assert_check_result(results["overlay"], "")
    assert_check_result(results["minimize"], "")


@pytest.mark.parametrize(
    ("files", "pair", "elements", "model", "message"),
    [
        ([FARKAS_FILE], EAM, ELEMENTS, "CoCrFeNi-deepsets", ""),
        ([FARKAS_FILE], EAM, ELEMENTS, MEAM_MODEL, OTHER_POTENTIAL),
        *(
            ([file], format_eam(file), ELEMENTS, "CoCrFeNi", "")
            for file in ("FeNiCrCoAl-heaweight.setfl", "FeNiCrCoCu-with-ZBL.eam.alloy")
        ),
        *(
            ([file], format_eam(file, elements), elements, "CoCrFeNi", OTHER_POTENTIAL)
            for file, elements in (
                ("FeNiCr.eam.alloy", "Fe Ni Cr Fe"),
                ("FeNiCrMn_EAM_Daramola2022.eam.alloy", "Fe Ni Cr Fe"),
                ("NiCoCr.lammps.eam", "Ni Co Cr Ni"),
            )
        ),
        *(
            (
                ["CoNiCrFeMn.meam"],
                f"pair_style meam\npair_coeff * * library.meam Co Ni Cr Fe Mn CoNiCrFeMn.meam {ELEMENTS}\n",
                ELEMENTS,
                model,
                message,
            )
            for model, message in (("CoCrFeNi", OTHER_POTENTIAL), ("CoCrFeMnNi", ""))
        ),
        (
            ["W_Mo_Nb.adp.alloy"],
            "pair_style adp\npair_coeff * * W_Mo_Nb.adp.alloy W Mo Nb W\n",
            "W Mo Nb W",
            "MoNbW",
            "",
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else value if value.startswith(("CoCr", "MoNb")) else "",
)
def test_published_potentials_are_accepted_or_rejected(
    require_potential, tmp_path, files, pair, elements, model, message
):
    for file in files:
        require_potential(file)
    script = build_script(pair, elements, model)
    with start(["-log", tmp_path / "log"]) as lmp:
        if message:
            with pytest.raises(Exception, match=message):
                lmp.commands_string(script)
        else:
            lmp.commands_string(script)
    assert "only the pair style's name" not in (tmp_path / "log").read_text()


@pytest.mark.potential(FARKAS_FILE)
def test_real_units_run_with_and_without_conversion(run_scripts, tmp_path):
    text = find_potential_file(FARKAS_FILE).read_text()
    (tmp_path / "converted.setfl").write_text("UNITS: metal " + text)
    system = format_crystal(BOX, units="real")
    results = run_scripts(
        {
            "converted": build_script(format_eam(tmp_path / "converted.setfl"), model="CoCrFeNi", system=system),
            "unconverted": build_script(EAM, model="CoCrFeNi", system=system),
            "swapped": build_script(format_eam(tmp_path / "converted.setfl"), SWAPPED, "CoCrFeNi", system),
        },
        1,
    )
    assert results["converted"].read_printed("mean") == results["unconverted"].read_printed("mean")
    assert ["eV as kcal/mol" in results[name].log for name in ("converted", "unconverted")] == [False, True]
    assert_check_result(results["swapped"], CONTRADICTION)


def write_model(path, dataset):
    """Writes the default model's network with metadata that names only `dataset`."""
    model = vacform.load("CoCrFeNi")
    atoms = PROTOTYPES["fcc"].build(2.5, (3, 3, 3))
    atoms.symbols = np.resize(model.elements, len(atoms))
    save_model(path, load_network(model), model.card | {"provenance": {"data": [dataset]}}, atoms)
    return path


def test_models_with_and_without_a_fingerprint_are_checked(run_scripts, tmp_path):
    """The potential is one that the bundled table lacks."""
    source = shutil.copy(find_potential_file("NiAlH_jea.eam.alloy"), tmp_path / "own.eam.alloy")
    (tmp_path / "recipe.toml").write_text(
        'elements = ["Ni"]\n[potential]\npair_style = "eam/alloy"\npair_coeff = "* * own.eam.alloy Ni"\n'
        '[crystal]\nlattice = "fcc"\nlattice_constant = 3.52\nrepeat = 3\n[[cells]]\ncount = 1\nsites = 1\n'
    )
    manifest = label(tmp_path / "recipe.toml", tmp_path / "data", progress=False).manifest
    assert manifest["sha256"] == {"own.eam.alloy": hashlib.sha256(source.read_bytes()).hexdigest()}
    released = {key: value for key, value in manifest.items() if key != "fingerprint"}
    models = {
        name: write_model(tmp_path / f"{name}.safetensors", data)
        for name, data in [("new", manifest), ("released", released)]
    }
    pairs = {
        "own": format_eam("NiAlH_jea.eam.alloy", "Ni Ni Ni Ni"),
        "other": format_eam("CuNi.eam.alloy", "Ni Ni Ni Ni"),
        "meam": format_meam("Ni Ni Ni Ni"),
    }
    scripts = {
        f"{age}_{name}": build_script(pair, "Ni Ni Ni Ni", model)
        for age, model in models.items()
        for name, pair in pairs.items()
    }

    without_file = run_scripts(scripts, 1)
    with_file = run_scripts(scripts, 2, LAMMPS_POTENTIALS=f"{tmp_path}:{find_potential_file('CuNi.eam.alloy').parent}")
    for results, age in (without_file, "new"), (with_file, "released"):
        for name, message in {"own": "", "other": OTHER_POTENTIAL, "meam": OTHER_POTENTIAL}.items():
            assert_check_result(results[f"{age}_{name}"], message)
    assert without_file["released_own"].read_printed("mean")
    assert "only the pair style's name" in without_file["released_own"].log
    assert_check_result(without_file["released_meam"], OTHER_POTENTIAL)


def test_bundled_table_agrees_with_the_labeller():
    recipe = read_recipe(ROOT / f"recipes/{MEAM_MODEL}.toml")
    table = json.loads((vacform.load("CoCrFeNi").path.parent / "fingerprints.json").read_text())
    stored = table[" ".join(["meam", *sorted(recipe.potential.checksums.values())])]
    with Engine(recipe.potential) as engine:
        computed = compute_fingerprint(engine, stored["scales"][0])
    assert computed["positions"] == stored["positions"] and len(computed["energies"]) == 4 + 6 + 4
    for composition, energies in computed["energies"].items():
        assert energies == pytest.approx(stored["energies"][composition], abs=2e-6)


def test_cluster_has_no_short_distance():
    positions = build_cluster()
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)[np.triu_indices(len(positions), 1)]
    assert 0.95 < distances.min() < 1


def test_description_names_the_potential():
    assert vacform.load("CoCrFeNi").metadata.describe_potential().startswith(f"eam/alloy {FARKAS_FILE} (Farkas")
