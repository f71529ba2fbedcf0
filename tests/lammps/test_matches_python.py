"""The compute's values equal Python's predictions for the dumped frame, for any LAMMPS settings and rank count."""

import numpy as np
import pytest
from ase import units

from vacform import _core

from .snippets import (
    ALLOY,
    COLUMNS,
    IS_KOKKOS,
    MEAM,
    MEAM_MODEL,
    NVE,
    format_compute,
    format_crystal,
    format_dump,
    format_meam_compute,
)

COMPUTE_AND_DUMP = format_compute() + format_dump()
MEAM_COMPUTE_AND_DUMP = format_meam_compute() + format_dump()
MEAM_COMPUTE_AND_SPARSE_DUMP = format_meam_compute() + format_dump(every=4)
TILTED = "prism 0 4 0 4 0 4 1 -1 2"
SPHERE = "region blob sphere 2 2 2 2.2\ncreate_atoms 1 region blob"

SCRIPTS = {
    "meam": format_crystal() + MEAM + NVE + MEAM_COMPUTE_AND_SPARSE_DUMP + "run 8",
    "split_run": format_crystal() + MEAM + NVE + MEAM_COMPUTE_AND_DUMP + "run 3\nrun 1 pre no\nrun 4",
    "no_pair_style": format_crystal() + COMPUTE_AND_DUMP + "run 0",
    "short_pair_no_skin": format_crystal()
    + "pair_style zero 2.0\npair_coeff * *\nneighbor 0 bin\n"
    + NVE
    + COMPUTE_AND_DUMP
    + "run 1\nrun 1",
    "long_ghost_cutoff": format_crystal(before="comm_modify cutoff 9") + COMPUTE_AND_DUMP + "run 0",
    "rare_rebuilds": format_crystal()
    + MEAM
    + "neighbor 0.3 bin\nneigh_modify every 20 check no\n"
    + NVE
    + MEAM_COMPUTE_AND_SPARSE_DUMP
    + "run 8",
    "neighbor_nsq": format_crystal() + MEAM + "neighbor 1.0 nsq\n" + MEAM_COMPUTE_AND_DUMP + "run 0",
    "neighbor_multi": format_crystal()
    + "pair_style zero 3\npair_coeff * *\npair_coeff 1 1 6\nneighbor 1 multi\n"
    + COMPUTE_AND_DUMP
    + "run 0",
    "exclusions": format_crystal() + MEAM + "neigh_modify exclude type 1 2\n" + MEAM_COMPUTE_AND_DUMP + "run 0",
    "newton_off_ghost_velocities": format_crystal(before="newton off\ncomm_modify vel yes")
    + "pair_style zero 5\npair_coeff * *\n"
    + NVE
    + COMPUTE_AND_DUMP
    + "run 1",
    "bonds": format_crystal(
        before="atom_style full", extra="bond/types 1 extra/bond/per/atom 14 extra/special/per/atom 200"
    )
    + "pair_style zero 4\npair_coeff * *\nbond_style zero\nbond_coeff *\nspecial_bonds lj/coul 0 1 1\n"
    + "create_bonds many all all 1 2 2.9\n"
    + COMPUTE_AND_DUMP
    + "run 0",
    "reset_timestep": format_crystal()
    + MEAM
    + NVE
    + MEAM_COMPUTE_AND_DUMP
    + "run 1\nundump out\nreset_timestep 0\n"
    + format_dump()
    + "run 1",
    "triclinic": format_crystal(TILTED) + MEAM + NVE + MEAM_COMPUTE_AND_SPARSE_DUMP + "run 4",
    "general_triclinic": """
        units metal
        lattice custom 3.55 a1 0 0.5 0.5 a2 0.5 0 0.5 a3 0.5 0.5 0 basis 0.1 0.1 0.1 triclinic/general
        create_box 4 NULL 0 5 0 5 0 6
        create_atoms 1 box"""
    + ALLOY
    + COMPUTE_AND_DUMP
    + "run 0",
    "reoriented": format_crystal(
        "block 0 12 0 4 0 6", orient="orient x 1 1 0 orient y -1 1 0 spacing 0.353553390593 0.707106781187 0.5"
    )
    + COMPUTE_AND_DUMP
    + "run 0",
    "shrink_wrapped": format_crystal(before="boundary p p s") + MEAM + NVE + MEAM_COMPUTE_AND_SPARSE_DUMP + "run 4",
    "piston": format_crystal(before="boundary p p s")
    + MEAM
    + NVE
    + "fix piston all wall/piston zlo pos -0.2 vel 10 units box\n"
    + MEAM_COMPUTE_AND_SPARSE_DUMP
    + "run 8",
    "outputs_in_the_work_space": format_crystal("block 0 10 0 10 0 10")
    + NVE
    + COMPUTE_AND_DUMP
    + "run 1",  # small boxes use a separate buffer
    "four_atoms": format_crystal("block 0 1 0 1 0 1") + MEAM + MEAM_COMPUTE_AND_DUMP + "run 0",
    "huge_box": format_crystal("block -5630 5 -5630 5 -5630 5", fill=SPHERE)
    + "neighbor 2 nsq\natom_modify sort 0 0\n"
    + COMPUTE_AND_DUMP
    + "run 0",
    "empty_ranks": format_crystal("block -1 5 -1 5 -1 40", before="processors 1 1 *\nboundary f f f", fill=SPHERE)
    + MEAM
    + NVE
    + MEAM_COMPUTE_AND_DUMP
    + "run 1",
    "balance_shift": format_crystal("block -1 5 -1 5 -1 12", fill=SPHERE)
    + MEAM
    + MEAM_COMPUTE_AND_DUMP
    + "balance 1.0 shift xyz 10 1.0\nrun 0",
    "balance_tiled": format_crystal("block -1 5 -1 5 -1 12", fill=SPHERE)
    + MEAM
    + NVE
    + "comm_style tiled\n"
    + "fix share all balance 1 0.9 rcb\n"
    + MEAM_COMPUTE_AND_DUMP
    + "run 2",
    "gapped_ids": format_crystal()
    + "delete_atoms random count 3 yes all NULL 5 compress no\n"
    + MEAM
    + MEAM_COMPUTE_AND_DUMP
    + "run 0",
    "fix_deform": format_crystal()
    + MEAM
    + NVE
    + "fix pull all deform 1 x scale 1.04 z scale 0.97\n"
    + MEAM_COMPUTE_AND_DUMP
    + "run 3",
    "fix_deform_flip": format_crystal("prism 0 4 0 4 0 4 2 0 0")
    + MEAM
    + NVE
    + "fix shear all deform 1 xy delta 1.0 units box\n"
    + MEAM_COMPUTE_AND_DUMP
    + "run 4",
    "berendsen": format_crystal()
    + MEAM
    + NVE
    + "fix squeeze all press/berendsen iso 5e4 5e4 0.1 modulus 2e5\n"
    + MEAM_COMPUTE_AND_DUMP
    + "run 2",
    "npt": format_crystal(TILTED)
    + MEAM
    + "velocity all create 900 7 loop geom\n"
    + "fix move all npt temp 900 900 0.1 tri 5e4 5e4 0.05\n"
    + MEAM_COMPUTE_AND_SPARSE_DUMP
    + "run 4",
    "minimize": format_crystal()
    + MEAM
    + "fix relax all box/relax iso 0\n"
    + MEAM_COMPUTE_AND_DUMP
    + "minimize 0 0 3 10",
    "rerun": format_crystal()
    + MEAM
    + NVE
    + format_dump(2, "", "saved")
    + "run 4\nundump saved\nunfix move\n"
    + MEAM_COMPUTE_AND_DUMP
    + "rerun saved.dump dump x y z",
    "read_restart": format_crystal()
    + MEAM
    + NVE
    + format_meam_compute()
    + "run 2\nwrite_restart saved\nclear\nread_restart saved\n"
    + MEAM
    + MEAM_COMPUTE_AND_DUMP
    + "run 0",
    "atom_swap": format_crystal()
    + MEAM
    + "fix swap all atom/swap 1 2 3 1e6 types 1 2 ke no\n"
    + MEAM_COMPUTE_AND_DUMP
    + "run 2",
    "fix_set_type": format_crystal()
    + MEAM
    + "variable next atom (type%4)+1\nfix change all set 1 0 group all type v_next\n"
    + MEAM_COMPUTE_AND_DUMP
    + "run 2",
    "lost_atoms": format_crystal("block 0 4 0 4 -0.1 3.6", before="boundary p p f")
    + "thermo_modify lost ignore\nneighbor 0.2 bin\n"
    + "velocity all set 0 0 400 units box\nfix move all nve\n"
    + COMPUTE_AND_DUMP
    + "run 3",
    "dt_reset": format_crystal()
    + MEAM
    + NVE
    + "group hit id 100\nvelocity hit set 300 200 100 units box\n"
    + "fix step all dt/reset 1 NULL 0.004 0.1 units box\n"
    + MEAM_COMPUTE_AND_SPARSE_DUMP
    + "run 4",
    "two_threads": format_crystal(before="package omp 2") + COMPUTE_AND_DUMP + "run 0",
    "emulated_gpu": format_crystal(TILTED)
    + MEAM
    + NVE
    + format_meam_compute(keywords=f"{COLUMNS} device emulated")
    + format_dump()
    + "run 1",
    "wrapped_dump": format_crystal() + MEAM + NVE + MEAM_COMPUTE_AND_SPARSE_DUMP + "dump_modify out pbc yes\nrun 8",
    "type_labels": format_crystal()
    + "labelmap atom 1 Fe 2 Ni 3 Cr 4 Co\n"
    + format_compute(elements="")
    + format_dump()
    + "run 0",
    "unused_null_type": format_crystal(types=5) + format_compute(elements="Fe Ni Cr Co NULL") + format_dump() + "run 0",
    "dense": format_crystal("block 0 2 0 2 0 2")
    + "change_box all x scale 0.6 y scale 0.6 z scale 0.6 remap\n"
    + COMPUTE_AND_DUMP
    + "run 0",
    "after_the_run": format_crystal()
    + MEAM
    + NVE
    + format_meam_compute()
    + "run 2\n"
    + "write_dump all custom out.dump id type x y z c_ev[*] modify sort id format float %.17g",
}
if IS_KOKKOS:
    del SCRIPTS["neighbor_nsq"], SCRIPTS["neighbor_multi"]  # KOKKOS has only `neighbor bin`

TYPE_MAPS = {"reordered": "Co Cr Ni Fe", "subset": "Ni Fe Ni Fe", "one_element": "Ni Ni Ni Ni"}
STRETCH = np.array([[1.03, 0.02, 0], [0, 0.99, 0], [0, 0, 1]])

SPECIAL_SCRIPTS = {
    **{
        name: format_crystal() + format_compute(elements=elements) + format_dump() + "run 0"
        for name, elements in TYPE_MAPS.items()
    },
    "real_units": format_crystal(units="real") + COMPUTE_AND_DUMP + "run 0",
    "two_models": format_crystal(TILTED)
    + MEAM
    + NVE
    + format_meam_compute()
    + format_compute("CoCrFeNi-deepsets", name="paper", keywords=f"{COLUMNS} check no")
    + format_compute(
        "CoCrFeNi-deepsets", name="given", keywords=f"{COLUMNS} check no deformation {' '.join(map(str, STRETCH.flat))}"
    )
    + format_dump(columns="c_ev[*] c_paper[*] c_given[*]")
    + "run 1",
    "groups": format_crystal()
    + MEAM
    + NVE
    + "group iron type 1\nregion low block INF INF INF INF INF 1.5\n"
    + "group low dynamic all region low\nvariable low atom gmask(low)\n"
    + format_meam_compute()
    + format_meam_compute(name="iron", group="iron")
    + format_meam_compute(name="low", group="low")
    + format_dump(columns="c_ev[*] c_iron[1] c_low[1] v_low")
    + "run 1",
    **{
        name: format_crystal()
        + MEAM
        + NVE
        + "fix pull all deform 1 x scale 1.02\n"
        + observer
        + format_dump(4, "fx fy fz", "forces")
        + "run 4"
        for name, observer in {"with_compute": MEAM_COMPUTE_AND_DUMP, "without_compute": ""}.items()
    },
}


@pytest.fixture(scope="module", params=[1, 2, 4], ids="{}-ranks".format)
def results(request, run_scripts):
    return run_scripts(SCRIPTS | SPECIAL_SCRIPTS, request.param)


@pytest.mark.parametrize("name", SCRIPTS)
def test_values_match_python(results, require_package, name):
    if name == "two_threads":
        require_package("OPENMP")
    if name == "emulated_gpu" and not _core.is_built_for("emulated"):
        pytest.skip("vacform was built without VACFORM_EMULATED_GPU")
    results[name].assert_matches_python(results[name].get_model())


def test_scripts_exercise_their_named_conditions(results):
    assert results["meam"].read_frames()[-1].arrays["c_ev[4]"].all()
    assert len(results["four_atoms"].read_frames()[0]) == 4
    assert results["huge_box"].read_frames()[0].cell.lengths().min() > 20_000
    for name in "atom_swap", "fix_set_type":
        first, *_, last = results[name].read_frames()
        assert (first.numbers != last.numbers).any()
    first, *_, last = results["lost_atoms"].read_frames()
    assert len(last) < len(first)
    first, *_, last = results["fix_deform_flip"].read_frames()
    assert first.cell[1, 0] > 0 > last.cell[1, 0]


@pytest.mark.parametrize("name", TYPE_MAPS)
def test_values_match_python_for_any_type_map(results, name):
    results[name].assert_matches_python(elements=TYPE_MAPS[name].split())


def test_real_units_give_kcal_per_mol(results):
    results["real_units"].assert_matches_python(energy_unit=units.mol / units.kcal)


def test_computes_with_different_models_coexist(results):
    results["two_models"].assert_matches_python(MEAM_MODEL)
    results["two_models"].assert_matches_python("CoCrFeNi-deepsets", "paper")
    results["two_models"].assert_matches_python("CoCrFeNi-deepsets", "given", deformation=STRETCH)


def test_atoms_outside_the_group_read_zero_but_count_as_neighbours(results):
    for frame in results["groups"].assert_matches_python(MEAM_MODEL):
        all_values = frame.arrays["c_ev[1]"].ravel()
        for name, members in ("c_iron[1]", frame.symbols == "Fe"), ("c_low[1]", frame.arrays["v_low"].ravel() == 1):
            assert 0 < members.sum() < len(frame)
            np.testing.assert_array_equal(frame.arrays[name].ravel(), np.where(members, all_values, 0))


def test_adding_the_compute_changes_no_force(results):
    with_compute, without_compute = (results[name] for name in ("with_compute", "without_compute"))
    assert len(with_compute.read_frames(name="forces.dump")) == 2
    assert (with_compute.directory / "forces.dump").read_text() == (
        without_compute.directory / "forces.dump"
    ).read_text()


def test_short_ghost_cutoff_is_raised_and_logged_once(results):
    assert results["short_pair_no_skin"].log.count("raises the communication cutoff") == 1
    for name in {"long_ghost_cutoff", "neighbor_multi"} & set(results):
        assert "raises the communication cutoff" not in results[name].log
