"""`backend torch` in LAMMPS hosted by Python, and `vacform lammps`."""

import runpy
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch

import vacform
from vacform import _core, torch_backend

from .snippets import COLUMNS, ELEMENTS, NVE, format_compute, format_crystal, format_dump, get_column

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_module"
TORCH = f"{COLUMNS} backend torch"
STORED = Path(__file__).parents[1] / "stored" / "0.1"
PAIR_ZERO = "pair_style zero 5.0\npair_coeff * *\n"
# The stored models were trained on lattice constants of up to 3.52 Å.
COMPRESS = "change_box all x scale 0.988 y scale 0.988 z scale 0.988 remap\n"
STRETCH = np.diag([1.02, 1.0, 0.99])


class FailsOnNickel(torch.nn.Module):
    @torch.jit.export
    def embed(self, features: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        if bool((features["species"] == 3).any()):
            raise ValueError("nickel is not supported")
        return features["species"], features["moments"][:, 0]

    @torch.jit.export
    def read_out(self, shell: dict[str, torch.Tensor], state: torch.Tensor, messages: torch.Tensor) -> torch.Tensor:
        if bool((state == 2).any()):
            raise ValueError("iron is not supported")
        return -torch.ones(len(state), 4)


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    directory = tmp_path_factory.mktemp("modules")
    torch_backend.save(FailsOnNickel(), directory / "fails.pt", torch_backend.describe("fails"))
    torch_backend.export("CoCrFeNi", directory / "fast.pt")
    torch_backend.export("CoCrFeNi", directory / "fast.pt2")
    comparisons = {
        "bundled": ("CoCrFeNi", "CoCrFeNi", ELEMENTS),
        "pt2": (directory / "fast.pt2", "CoCrFeNi", ELEMENTS),
        "stored_two_hop": (STORED / "two-hop.pt", STORED / "two-hop.safetensors", "Cr Ni Ni Ni"),
        "stored_deepsets": (STORED / "deepsets.pt", STORED / "deepsets.safetensors", "Cr Ni Ni Ni"),
    }
    computes = format_compute(directory / "fast.pt", keywords=TORCH) + format_compute(
        "CoCrFeNi-deepsets", keywords=TORCH, name="paper"
    )
    computes_and_dump = computes + format_dump(columns="c_ev[*] c_paper[*]")
    sphere = "region blob sphere 2 2 2 2.2\ncreate_atoms 1 region blob"
    deformation_keywords = f"{TORCH} deformation {' '.join(map(str, STRETCH.flat))}"
    return {
        **{
            # Both back ends only read positions, so no potential is needed to move the atoms.
            name: format_crystal("prism 0 4 0 4 0 4 1 0 0")
            + COMPRESS * name.startswith("stored")
            + PAIR_ZERO
            + NVE
            + format_compute(module, elements, TORCH, "torch")
            + format_compute(native, elements, COLUMNS, "native")
            + format_dump(columns="c_torch[*] c_native[*]")
            + "run 2"
            for name, (module, native, elements) in comparisons.items()
        },
        **{
            # Only the last atom is of that element, so only one rank raises the exception.
            f"no_{name}": format_crystal()
            + "set group all type 1\nset atom 256 type 2\n"
            + format_compute(directory / "fails.pt", f"Co {element} Co Co", TORCH)
            + format_dump()
            + "run 0"
            for name, element in {"nickel": "Ni", "iron": "Fe"}.items()
        },
        "no_file": format_crystal() + format_compute("missing.pt", keywords=TORCH),
        "no_device": format_crystal()
        + format_compute(keywords=f"{TORCH} device hip")
        + format_compute(keywords=f"{TORCH} device cuda", name="b"),
        "hot": format_crystal("prism 0 4 0 4 0 4 1 0 0") + PAIR_ZERO + NVE + computes_and_dump + "run 1",
        "empty_rank": format_crystal("block -1 5 -1 5 -1 40", before="processors 1 1 *\nboundary f f f", fill=sphere)
        + computes_and_dump
        + "run 0",
        "given_strain": format_crystal()
        + format_compute("CoCrFeNi-deepsets", keywords=deformation_keywords)
        + format_dump()
        + "run 0",
        "emulated_gpu": format_crystal()
        + format_compute(directory / "fast.pt", keywords=f"{TORCH} device emulated")
        + format_dump()
        + "run 0",
        "helium": format_crystal("block 0 5 0 5 0 5", types=5)
        + "set atom 300 type 5\n"
        + format_compute(directory / "fast.pt", "Fe Ni Cr Co NULL", "output energy volume sigma answered backend torch")
        + format_dump()
        + "run 0",
    }


@pytest.fixture(scope="module", params=[1, 2, 4], ids="{}-ranks".format)
def results(request, run_scripts, scripts):
    return run_scripts(scripts, request.param)


@pytest.mark.parametrize("name", ["hot", "empty_rank"])
def test_bundled_models_agree_with_the_native_back_end(results, name):
    results[name].assert_matches_python()
    results[name].assert_matches_python("CoCrFeNi-deepsets", "paper")


@pytest.mark.parametrize("name", ["bundled", "pt2", "stored_two_hop", "stored_deepsets"])
def test_torch_agrees_with_the_native_compute_in_the_same_run(results, name):
    frames = results[name].read_frames()
    assert len(frames) == 3
    for frame in frames:
        assert get_column(frame, "c_native[4]").mean() > 0.5
        for index, tolerance in (1, 1e-4), (2, 1e-3), (3, 1e-4), (4, 0):
            actual, expected = (get_column(frame, f"c_{backend}[{index}]") for backend in ("torch", "native"))
            np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


def test_given_deformation_matches_python(results):
    results["given_strain"].assert_matches_python("CoCrFeNi-deepsets", deformation=STRETCH)


@pytest.mark.skipif(not _core.is_built_for("emulated"), reason="vacform was built without VACFORM_EMULATED_GPU")
def test_emulated_gpu_matches_python(results):
    results["emulated_gpu"].assert_matches_python()


def test_null_atom_invalidates_two_hop_neighbours_across_ranks(results):
    (frame,) = results["helium"].read_frames(("Fe", "Ni", "Cr", "Co", "X"))
    sites = vacform.load("CoCrFeNi").predict(frame, outside=1e20)
    assert 0 < sites.answered.sum() < len(frame)
    np.testing.assert_array_equal(get_column(frame, "c_ev[4]"), sites.answered)
    np.testing.assert_allclose(get_column(frame, "c_ev[1]"), sites.energy, atol=1e-4)


def test_python_exception_stops_every_rank(results):
    results["no_nickel"].assert_failed_on_all_ranks("nickel is not supported")
    results["no_iron"].assert_failed_on_all_ranks("iron is not supported")
    results["no_file"].assert_failed_on_all_ranks("unknown model 'missing.pt'")
    results["no_device"].assert_failed_on_all_ranks("cpu")


def test_torch_back_end_error_in_plain_lmp_names_the_remedy(run_program, tmp_path):
    (tmp_path / "in.lmp").write_text(format_crystal() + format_compute(keywords=TORCH))
    process = run_program("lmp", "-in", "in.lmp", cwd=tmp_path)
    assert process.returncode == 1 and "vacform lammps -in" in process.stdout


def test_example_runs_a_custom_module(run_program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLE / "make_module.py"), run_name="example")
    example["main"]()
    process = run_program("vacform", "lammps", "-in", EXAMPLE / "in.own_module", ranks=2, cwd=tmp_path)
    assert process.returncode == 0 and "on 2 procs" in (tmp_path / "log.lammps").read_text(), process.stderr
    assert "Warning" not in process.stderr
    frame = ase.io.read("own_module.dump", format="lammps-dump-text", parallel=False)
    expected = vacform.load("linear.pt2", backend="torch").predict(frame)
    np.testing.assert_allclose(get_column(frame, "c_own"), expected.energy, atol=1e-4)
    assert np.corrcoef(get_column(frame, "c_own"), get_column(frame, "c_bundled"))[0, 1] > 0.5


@pytest.mark.parametrize(
    "invalid_command", ["lattice none none", "read_data missing.data"], ids=["all ranks", "one rank"]
)
def test_vacform_lammps_forwards_arguments_and_exits_on_error(run_program, tmp_path, invalid_command):
    (tmp_path / "in.lmp").write_text(f'print "word $w"\n{invalid_command}\nprint "continued"\n')
    if invalid_command.startswith("read_data"):
        (tmp_path / "missing.data").write_text("")
    process = run_program("vacform", "lammps", "-var", "w", "two words", "-i", "in.lmp", ranks=2, cwd=tmp_path)
    assert process.returncode != 0 and "Traceback" not in process.stderr
    log = (tmp_path / "log.lammps").read_text()
    assert "\nword two words\n" in log and "ERROR" in log and "continued" not in log


def test_split_communicators_run_independent_instances(run_program, tmp_path):
    script = (
        format_crystal("block 0 2 0 2 0 2")
        + format_compute(elements="{0} {0} {0} {0}", keywords=TORCH)
        + format_dump(name="{0}")
        + "run 0"
    )
    code = f"""if True:
        from mpi4py import MPI
        from lammps import lammps
        rank = MPI.COMM_WORLD.rank
        lmp = lammps(cmdargs=["-log", "none"], comm=MPI.COMM_WORLD.Split(rank))
        lmp.commands_string({script!r}.format(["Fe", "Ni"][rank]))
    """
    process = run_program(sys.executable, "-c", code, ranks=2, cwd=tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr
    for element in "Fe", "Ni":
        frame = ase.io.read(
            tmp_path / f"{element}.dump", specorder=[element] * 4, format="lammps-dump-text", parallel=False
        )
        expected = vacform.load("CoCrFeNi").predict(frame, outside="keep").energy
        np.testing.assert_allclose(get_column(frame, "c_ev[1]"), expected, atol=1e-4)
