"""The plugin loads automatically, can be reloaded, and rejects a LAMMPS that it was not built for."""

import ctypes
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import vacform
from vacform.lammps import start

from .snippets import format_compute, format_crystal

SMALL = format_crystal("block 0 2 0 2 0 2")
SCRIPT = SMALL + format_compute(keywords="") + 'run 0\nprint "unanswered $(c_ev[2]:%.0f)"\n'
PER_ATOM, VECTOR = 1, 1


def read_energies(lmp):
    return lmp.numpy.extract_compute("ev", PER_ATOM, VECTOR)[: lmp.get_natoms()].copy()


@pytest.mark.parametrize("ranks", [None, 2])
def test_lmp_loads_the_plugin(run_program, tmp_path, ranks):
    (tmp_path / "in.lmp").write_text(SCRIPT)
    process = run_program("lmp", "-in", "in.lmp", ranks=ranks, cwd=tmp_path)
    assert "\nunanswered 0\n" in process.stdout, process.stdout + process.stderr


@pytest.mark.skipif("VACFORM_TEST_LAMMPS" in os.environ, reason="only PyPI's LAMMPS reads the entry point")
def test_lammps_python_module_loads_the_plugin(run_program, tmp_path):
    code = f"from lammps import lammps; lammps().commands_string({SCRIPT!r})"
    process = run_program(sys.executable, "-c", code, cwd=tmp_path, LD_LIBRARY_PATH="", LAMMPS_PLUGIN_PATH="")
    assert "\nunanswered 0\n" in process.stdout, process.stdout + process.stderr


def test_entry_point_imports_no_heavy_modules(run_program):
    code = "import sys, vacform.lammps.entry_point as e; e.plugin_directory(); print(*sys.modules)"
    loaded = set(run_program(sys.executable, "-c", code).stdout.split())
    assert "vacform" in loaded
    assert loaded.isdisjoint({"numpy", "ase", "torch", "mpi4py", "vacform._core"})


def test_start_writes_no_output_by_default(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    with start() as lmp:
        lmp.commands_string(SCRIPT)
    assert capfd.readouterr().out == "" and list(tmp_path.iterdir()) == []
    with start(["-l", tmp_path / "my log"]) as lmp:
        lmp.commands_string(SCRIPT)
    assert "\nunanswered 0\n" in (tmp_path / "my log").read_text()


def test_start_names_the_extra_when_lammps_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "lammps", None)
    with pytest.raises(vacform.VacformError, match=r"\[lammps\]"):
        start()


@pytest.mark.parametrize(
    "original, patched", [(b"LAMMPS 202", b"LAMMPS 201"), (b"MPICH)", b"OTHER)"), (b"(32-", b"(64-")]
)
def test_plugin_built_for_another_lammps_raises_error(run_program, plugin, tmp_path, original, patched):
    (tmp_path / "other.so").write_bytes(plugin.read_bytes().replace(original, patched))
    (tmp_path / "in.lmp").write_text("plugin clear\nplugin load ./other.so\n" + SCRIPT)
    process = run_program("lmp", "-in", "in.lmp", cwd=tmp_path)
    assert process.returncode == 1
    assert "the plugin was built for" in process.stdout and patched.decode() in process.stdout


def test_missing_styles_library_is_reported(run_program, plugin, tmp_path):
    shutil.copy(plugin, tmp_path / "alone.so")
    (tmp_path / "in.lmp").write_text("plugin clear\nplugin load ./alone.so\n" + SCRIPT)
    process = run_program("lmp", "-in", "in.lmp", cwd=tmp_path)
    assert process.returncode == 1
    assert "cannot load its commands" in process.stdout and "vacformstyles.so" in process.stdout


def test_model_path_may_contain_spaces(tmp_path):
    copy = shutil.copy(vacform.load("CoCrFeNi").path, tmp_path / "my {model} 100%.safetensors")
    with start() as lmp:
        lmp.commands_string(SMALL + format_compute(f'"{copy}"', keywords="") + "run 0")
        assert read_energies(lmp).all()


def test_reloading_and_second_instance_do_not_change_values(plugin):
    with start() as first:
        first.commands_string(f"plugin load {plugin}\n" + SCRIPT)
        expected = read_energies(first)
        with start() as second:
            second.commands_string(SCRIPT.replace("CoCrFeNi", "CoCrFeNi-deepsets"))
            assert read_energies(second).all() and (read_energies(second) != expected).all()
        first.command("run 1")
        np.testing.assert_array_equal(read_energies(first), expected)
        first.commands_string("clear\n" + SCRIPT)
        np.testing.assert_array_equal(read_energies(first), expected)


def test_library_gets_an_error_before_the_first_run():
    with start() as lmp:
        lmp.commands_string(SMALL + format_compute(keywords=""))
        with pytest.raises(Exception, match="no values before its first run"):
            read_energies(lmp)
        lmp.command("run 0")
        assert read_energies(lmp).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_over_a_thousand_clears():
    def measure_resident_bytes(loop_count):
        for _ in range(loop_count):
            lmp.commands_string(script)
        return int(Path("/proc/self/statm").read_text().split()[1]) * ctypes.CDLL(None).getpagesize()

    script = "clear\n" + format_crystal("block 0 1 0 1 0 1") + format_compute() + 'run 0 post no\nprint "$(c_ev[1])"'
    with start() as lmp:
        before = measure_resident_bytes(20)
        assert measure_resident_bytes(1000) - before < 4e6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_all_outputs_of_a_million_atoms_take_at_most_500_bytes_each(run_program):
    script = f"""
        units metal
        lattice fcc 3.585
        region box block 0 50 0 50 0 100
        create_box 1 box
        create_atoms 1 box
        mass 1 59
        comm_modify cutoff 7.8  # that of eam/alloy with its skin
        {format_compute(elements="Ni", keywords="output energy volume enthalpy sigma answered pressure 0")}
        run 0 post no
    """
    code = f"""if True:
        import mmap
        from vacform.lammps import start
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
        lmp = start()
        lmp.commands_string({script!r})
        before = resident()
        lmp.eval("c_ev[1]")
        print((resident() - before) / lmp.get_natoms())
    """
    process = run_program(sys.executable, "-c", code)
    assert process.returncode == 0, process.stderr
    assert 48 < float(process.stdout) <= 500
