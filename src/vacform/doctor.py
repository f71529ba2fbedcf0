"""Checks of an installation. Each one runs the component that it checks, and names the remedy if that fails.

LAMMPS and MPI run in subprocesses, since a mismatch between their libraries causes a crash.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any, Literal

from vacform import __version__
from vacform.errors import VacformError
from vacform.lammps.entry_point import get_plugin_path
from vacform.lammps.instance import run_script
from vacform.support.mpi import get_default_thread_count
lazy from vacform import _core
lazy from vacform.crystal.prototypes import PROTOTYPES
lazy from vacform.inference.base import shipped_models
lazy from vacform.inference.registry import load_vacancy_model
lazy from vacform.loading import load
lazy from vacform.torch_backend import export

TIMEOUT_SECONDS = 120
MODEL = "CoCrFeNi"
LATTICE_CONSTANT = 3.52  # of nickel, the test crystal
SCRIPT = f"""
units metal
lattice fcc {LATTICE_CONSTANT}
region box block 0 4 0 4 0 4
create_box 1 box
create_atoms 1 box
mass 1 58.69
print "ranks: $(extract_setting(world_size))"
compute ev all vacform {MODEL} Ni backend {{backend}}
run 0 post no
print "energy: $(c_ev[1])"
"""
LAMMPS_PROGRAM = """
import sys
from vacform.lammps.instance import run_script
from vacform.support.mpi import import_mpi
vendor, version = import_mpi().get_vendor()
print("MPI: {} {}.{}.{}".format(vendor, *version), flush=True)
sys.exit(run_script(sys.argv[1:]))
"""
TORCH_PROGRAM = """
import sys
from vacform.doctor import run_torch_modules
run_torch_modules(sys.argv[1:])
"""
REINSTALL = "install vacform again, with `pip install --force-reinstall --no-deps .` in its source directory"


@dataclass(frozen=True)
class Finding:
    """A check's result. `absent` marks an optional component that is not installed, and `fault` one that fails."""

    topic: str
    state: Literal["ok", "absent", "fault"]
    text: str
    remedy: str = ""


def run_checks(lmp: str | None = None, mpirun: str | None = None) -> Iterator[Finding]:
    """Run all checks. `lmp` and `mpirun` override the LAMMPS executable and the launcher on the PATH."""
    yield Finding("vacform", "ok", f"{__version__} in {Path(__file__).parent}, Python {sys.executable}")
    try:
        import_module("vacform._core")
    except ImportError as error:
        yield Finding("core", "fault", f"cannot import vacform._core: {error}", REINSTALL)
        return
    is_forced = bool(os.environ.get("VACFORM_VECTOR_PATH"))
    try:
        path = _core.get_vector_path() + " (set by VACFORM_VECTOR_PATH; unset it for the fastest path)" * is_forced
        yield Finding("vector path", "ok", f"{path}; threads by default: {get_default_thread_count()}")
    except VacformError as error:
        yield Finding("vector path", "fault", str(error), "unset VACFORM_VECTOR_PATH")
        return
    try:
        yield Finding("models", "ok", ", ".join(load(name).name for name in shipped_models()))
        energy = _predict_energy()
    except VacformError as error:
        yield Finding("models", "fault", str(error), REINSTALL)
        return
    yield _check_gpus(energy)
    can_host_lammps = False
    for finding in _check_lammps(energy, lmp, mpirun):
        can_host_lammps |= (finding.topic, finding.state) == ("LAMMPS in Python", "ok")
        yield finding
    yield from _check_torch(energy, can_host_lammps)
    yield _check_extra("ovito", "ovito", "the OVITO modifier")


def _predict_energy(device: str = "cpu", model: str | Path = MODEL, backend: str = "native") -> float:
    """Return the vacancy formation energy of the test crystal, in eV."""
    atoms = PROTOTYPES["fcc"].build(LATTICE_CONSTANT / 2**0.5, (4, 4, 4))
    atoms.symbols[:] = "Ni"
    loaded = load_vacancy_model(load(model, backend=backend))
    return float(loaded.predict(atoms, outside="error", device=device).energy.mean())


def _is_close(actual: float, expected: float) -> bool:
    return abs(actual - expected) < 1e-4


def _check_gpus(energy: float) -> Finding:
    for kind, monitor, compiler in ("cuda", "nvidia-smi", "nvcc"), ("hip", "rocm-smi", "hipcc"):
        has_driver = shutil.which(monitor) is not None
        if _core.is_built_for(kind):
            try:
                count, actual = _core.get_device_count(kind), _predict_energy(kind)
            except VacformError as error:
                remedy = f"use a machine where `{monitor}` lists a GPU, or use the CPU"
                return Finding("GPUs", "fault" if has_driver else "absent", f"built for {kind}, but {error}", remedy)
            if not _is_close(actual, energy):
                text = f"{kind} gives {actual:.5f} eV where the CPU gives {energy:.5f}"
                return Finding("GPUs", "fault", text, "use the CPU, and report this with the GPU's name")
            return Finding("GPUs", "ok", f"{count} of kind {kind}; the first agrees with the CPU")
        if has_driver:
            remedy = f"with {compiler} on the PATH and VACFORM_GPU={kind} set, {REINSTALL}"
            text = f"this machine has {monitor}, but vacform was built without {kind}"
            return Finding("GPUs", "absent", text, remedy)
    return Finding("GPUs", "absent", "built for the CPU only", "see docs/how-to/gpu.md to build for CUDA or HIP")


def run_torch_modules(lammps_arguments: list[str]) -> None:
    """Print the energy from each format of module, and run LAMMPS if there are arguments. It runs in a subprocess."""
    print(f"torch.export energy: {_predict_energy(backend='torch')}", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        try:
            export(MODEL, path := Path(directory, "model.pt"))
            print(f"TorchScript energy: {_predict_energy(model=path, backend='torch')}", flush=True)
        except VacformError as error:
            print(f"TorchScript error: {error}", flush=True)
    if lammps_arguments:
        run_script(lammps_arguments)


def _check_torch(energy: float, can_host_lammps: bool) -> Iterator[Finding]:
    installed = _check_extra("torch", "train", "training and `backend torch`")
    if installed.state == "absent":
        yield installed
        return
    output = _run_command([sys.executable, "-c", TORCH_PROGRAM], "torch" if can_host_lammps else None)
    remedy = "reinstall torch with `pip install --force-reinstall torch`, or use the native back end"

    def check_energy(topic: str, label: str, subject: str) -> Finding:
        actual = _search_output(output, rf"^{label}: (\S+)")
        if actual is None:
            reason = _search_output(output, rf"^{topic} error: (.*)") or _find_error_message(output)
            state: Any = "absent" if "does not support TorchScript" in reason else "fault"
            return Finding(topic, state, f"{subject} fails: {reason}", remedy if state == "fault" else "")
        if not _is_close(float(actual), energy):
            text = f"{subject} gives {float(actual):.5f} eV where the native back end gives {energy:.5f}"
            return Finding(topic, "fault", text, remedy)
        return Finding(topic, "ok", f"{subject} agrees with the native back end")

    yield (finding := check_energy("torch", "torch.export energy", f"{installed.text}; a torch.export program"))
    if finding.state == "ok":
        yield check_energy("TorchScript", "TorchScript energy", "a .pt file")
        if can_host_lammps:
            yield check_energy("torch in LAMMPS", "energy", "`backend torch`")


def _check_extra(package: str, extra: str, use: str) -> Finding:
    try:
        return Finding(package, "ok", metadata.version(package))
    except metadata.PackageNotFoundError:
        return Finding(package, "absent", f"needed only for {use}", _format_install_hint(extra))


def _format_install_hint(extra: str) -> str:
    return f"run `pip install '.[{extra}]'` in vacform's source directory"


def _check_lammps(energy: float, lmp: str | None, mpirun: str | None) -> Iterator[Finding]:
    install_hint = _format_install_hint("lammps")
    if get_plugin_path().exists():
        yield Finding("plugin", "ok", f"{get_plugin_path()}, for PyPI's LAMMPS")
    else:
        yield Finding("plugin", "absent", "vacform was built without it", f"without VACFORM_LAMMPS=OFF, {REINSTALL}")

    if util.find_spec("lammps") and util.find_spec("mpi4py"):
        yield from _check_lammps_command("LAMMPS in Python", [sys.executable, "-c", LAMMPS_PROGRAM], energy, None)
    else:
        yield Finding("LAMMPS in Python", "absent", "needed for labelling and `backend torch`", install_hint)

    if program := _find_program("lmp", lmp):
        yield from _check_lammps_command("lmp", [program], energy, mpirun)
    else:
        yield Finding("lmp", "absent", "lmp is not on the PATH", f"pass its path with --lmp, or {install_hint}")


def _find_program(name: str, requested: str | None) -> str | None:
    """Return the program's path from the PATH, or else from the directory of this Python executable."""
    path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    program = shutil.which(requested or name, path=path)
    if requested and not program:
        raise VacformError(f"--{name} {requested}: there is no such program")
    return program and os.path.abspath(program)


def _check_lammps_command(topic: str, command: list[str], energy: float, mpirun: str | None) -> Iterator[Finding]:
    """Run the compute on one rank and, if that works, on two."""
    output = _run_command(command)
    name = ", ".join(filter(None, [_search_output(output, r"^LAMMPS \((.*)\)"), _search_output(output, r"^MPI: (.*)")]))
    prefix = f"{command[0]}: " if len(command) == 1 else ""
    if failure := _diagnose_output(output, energy):
        yield Finding(topic, "fault", f"{prefix}{name}{'; ' * bool(name)}{failure[0]}", failure[1])
        return
    yield Finding(topic, "ok", f"{prefix}{name}; `compute vacform` agrees with Python")

    topic = f"{topic}, MPI"
    launcher = _find_program("mpirun", mpirun)
    if not launcher:
        yield Finding(topic, "absent", "mpirun is not on the PATH", "add the directory of LAMMPS's MPI to the PATH")
        return
    output = _run_command([launcher, "-n", "2", *command])
    remedy = "use the mpirun of the MPI that this LAMMPS was built with: put it first on the PATH"
    if _search_output(output, r"^ranks: (\d+)") == "1":
        cause = "it belongs to another MPI, or this LAMMPS is serial"
        yield Finding(topic, "fault", f"{launcher} starts two separate copies, not two ranks: {cause}", remedy)
    elif failure := _diagnose_output(output, energy):
        yield Finding(topic, "fault", f"under {launcher}, {failure[0]}", f"follow its message, and {remedy}")
    else:
        yield Finding(topic, "ok", f"two ranks under {launcher} agree with Python")


def _diagnose_output(output: str, energy: float) -> tuple[str, str] | None:
    """Return the error in the output of SCRIPT and its remedy, or None if the run succeeded."""
    rebuild = "build the plugin for this LAMMPS and set LAMMPS_PLUGIN_PATH to its directory (docs/how-to/install.md)"
    if actual := _search_output(output, r"^energy: ([-\d.e]+)"):
        if _is_close(float(actual), energy):
            return None
        text = f"`compute vacform` gives {float(actual):.5f} eV where Python gives {energy:.5f}"
        return text, f"the plugin and its models are from another vacform release: {rebuild}"
    if incompatibility := _search_output(output, r"vacform: (the plugin .*)\. Rebuild"):
        return incompatibility, rebuild
    if "Unrecognized compute style" in output:
        reason = _search_output(output, r"^(Open of file .*)") or "no plugin was loaded"
        return f"`compute vacform` is not registered: {reason}", f"{rebuild}. LAMMPS needs its package PLUGIN"
    remedy = f"check that it runs a script without vacform; for PyPI's LAMMPS, {_format_install_hint('lammps')}"
    return f"the test script fails: {_find_error_message(output)}", remedy


def _find_error_message(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip(" -=\t")]
    exceptions = re.findall(r"^[\w.]+(?:Error|Exception): .*", output, re.MULTILINE)
    return _search_output(output, r"^(ERROR.*)") or " ".join(
        exceptions[-1:] or (lines[-1:] if "Traceback" in output else lines[:4])
    )


def _search_output(output: str, pattern: str) -> str | None:
    match = re.search(pattern, output, re.MULTILINE)
    return match[1] if match else None


def _run_command(command: Sequence[str], backend: str | None = "native") -> str:
    """Return a command's output, and the cause of an abnormal exit. Unless `backend` is None, it is passed SCRIPT."""
    with tempfile.TemporaryDirectory() as directory, open(Path(directory) / "out", "w+", errors="replace") as log:
        arguments = list(command)
        if backend:
            (script_path := Path(directory, "in")).write_text(SCRIPT.format(backend=backend))
            arguments += ["-in", str(script_path), "-log", "none", "-nocite"]
        try:
            process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            return f"ERROR: {command[0]} cannot be started: {error.strerror}"
        try:
            status = process.wait(TIMEOUT_SECONDS)
            exit_message = f"\nERROR: {signal.strsignal(-status)}" if status < 0 else ""
        except subprocess.TimeoutExpired:
            exit_message = f"\nERROR: timed out after {TIMEOUT_SECONDS} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)  # the group, since `lmp` may be a wrapper
        log.seek(0)
        return log.read() + exit_message
