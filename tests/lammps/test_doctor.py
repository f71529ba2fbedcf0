"""`vacform doctor` passes a working installation, and names the remedy for a broken one."""

import re
import sys
from importlib import metadata

import pytest

from vacform.lammps.entry_point import get_plugin_path


@pytest.fixture
def run_doctor(run_program):
    def run_and_check(*arguments, status, **variables):
        process = run_program(sys.executable, "-m", "vacform", "doctor", *arguments, **variables)
        assert process.returncode == status and "Traceback" not in process.stderr, process.stdout + process.stderr
        return process.stdout + process.stderr

    return run_and_check


def write_shell_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def write_lammps_wrapper(directory):
    """PyPI's program without its wrapper, so that it loads only the plugins in `directory`, like a source build."""
    lmp = next(file for file in metadata.files("lammps") if file.parts == ("lammps", "lmp")).locate()
    mpi = next(file for file in metadata.files("mpich") if file.name == "libmpi.so.12").locate().parent
    return write_shell_script(
        directory / "lmp", f'LD_LIBRARY_PATH="{mpi}" LAMMPS_PLUGIN_PATH="{directory}" exec "{lmp}" "$@"'
    )


def test_working_installation_passes(run_doctor):
    text = run_doctor(status=0)
    for fragment in "vector path", "CoCrFeNi", "GPUs", "ok     plugin", "MPICH", "ok     lmp, MPI", "No faults":
        assert fragment in text
    for topic in "torch", "TorchScript", "torch in LAMMPS":
        assert re.search(f"^ok     {topic}: .* agrees with the native back end$", text, re.MULTILINE)


def test_torch_import_error_is_reported(run_doctor, tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libtorch_cpu.so: file too short')")
    text = run_doctor(status=1, PYTHONPATH=str(tmp_path))
    assert re.search("^fault  torch: .*libtorch_cpu.so: file too short", text, re.MULTILINE) and "1 fault." in text


def test_missing_plugin_is_reported(run_doctor, tmp_path):
    text = run_doctor("--lmp", write_lammps_wrapper(tmp_path), status=1)
    assert "no plugin was loaded" in text and "LAMMPS_PLUGIN_PATH" in text and "1 fault." in text


def test_plugin_for_another_release_is_reported(run_doctor, tmp_path):
    (tmp_path / "vacformplugin.so").write_bytes(get_plugin_path().read_bytes().replace(b"LAMMPS 2025", b"LAMMPS 2024"))
    text = run_doctor("--lmp", write_lammps_wrapper(tmp_path), status=1)
    assert "was built for LAMMPS 2024" in text and "build the plugin for this LAMMPS" in text


def test_launcher_of_another_mpi_is_reported(run_doctor, tmp_path):
    """Its processes do not connect, so each is a job of one rank."""
    text = run_doctor("--mpirun", write_shell_script(tmp_path / "mpirun", 'shift 2; "$@"; "$@"'), status=1)
    assert "two separate copies" in text and "use the mpirun of the MPI" in text


def test_unknown_vector_path_is_reported(run_doctor):
    assert "unset VACFORM_VECTOR_PATH" in run_doctor(status=1, VACFORM_VECTOR_PATH="avx9")
