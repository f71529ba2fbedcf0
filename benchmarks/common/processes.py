"""Launching and measuring subprocesses."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]  # the working directory for `python -m benchmarks...`
VACFORM = [sys.executable, "-m", "vacform"]


class ProcessUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_memory_MB: float


def build_mpirun_prefix(rank_count):
    """Prefers the launcher in this Python's directory, which matches PyPI's LAMMPS."""
    directories = [str(Path(sys.executable).parent), *os.get_exec_path()]
    return [shutil.which("mpirun", path=os.pathsep.join(directories)), "-n", str(rank_count)]


def measure_process(*command):
    """Run `command` to completion, and return its resource usage. Exits if it fails."""
    start_time = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stdin=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{process.args} exited with status {os.waitstatus_to_exitcode(status)}")
    return ProcessUsage(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
