"""A full or read-only disk gives one message with the user's path, and leaves no partial file."""

import errno
import json
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from vacform import VacformError
from vacform.support.files import atomic_write
from vacform.support.plotting import create_panels

# Runs in a private mount namespace. For each mount option set, it runs each command on a new tmpfs.
RUN_ON_TMPFS = """
import json, subprocess, sys
from pathlib import Path
from click.testing import CliRunner
from vacform.cli import main

directory, results = Path(sys.argv[1]), []
for options in ("size=4k", "ro", "nr_inodes=3"):
    for name, (arguments, output_name) in json.loads(sys.argv[2]).items():
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", directory], check=True)
        if options == "size=4k":
            (directory / "filler").write_bytes(bytes(4096))
        if options == "nr_inodes=3":
            (directory / "filler").touch()
            if name == "predict":  # it takes no lock
                (directory / "filler2").touch()
        result = CliRunner().invoke(main, [*arguments, "-o", str(directory / output_name)], catch_exceptions=False)
        files = [path for path in directory.rglob("*") if path.is_file() and path.stat().st_size or path.name[0] == "."]
        results.append([options, name, result.exit_code, result.output, [path.name for path in files]])
        subprocess.run(["umount", "--lazy", directory], check=True)
print(json.dumps(results))
"""


@contextmanager
def limit_file_size(byte_count):
    """Writes beyond `byte_count` then fail with EFBIG, part of the way through a file, as on a disk that fills up."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def read_tree(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_every_command_names_its_output_on_a_full_or_read_only_disk(commands, tmp_path, subtests):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(["env", *namespace, "mount", "-t", "tmpfs", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("this system does not allow a tmpfs in a private mount namespace")
    arguments = [*namespace, sys.executable, "-c", RUN_ON_TMPFS, tmp_path, json.dumps(commands)]
    run = subprocess.run(arguments, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    for options, name, exit_code, output, file_names in json.loads(run.stdout.splitlines()[-1]):
        with subtests.test(f"{name} with {options}"):
            message = output.splitlines()[-1]
            assert exit_code == 1 and message.startswith(f"Error: cannot write {tmp_path}/out")
            assert message.endswith(os.strerror(errno.EROFS if options == "ro" else errno.ENOSPC))
            assert "/." not in message and set(file_names) <= {"filler"}


@pytest.mark.parametrize("name", ["label", "train-barriers", "energy-anneal"])
def test_run_resumes_after_a_write_error(commands, cli, tmp_path, name):
    arguments, output_name = commands[name]
    cli(*arguments, "-o", tmp_path / "expected" / output_name)
    expected = read_tree(tmp_path / "expected")
    with limit_file_size(max(map(len, expected.values())) - 100):
        message = cli(*arguments, "-o", tmp_path / "actual" / output_name, fails=True)
    assert f"cannot write {tmp_path}/actual/out" in message and message.endswith("File too large\n")
    assert not list(tmp_path.rglob(".*"))
    cli(*arguments, "-o", tmp_path / "actual" / output_name)
    actual = read_tree(tmp_path / "actual")
    assert actual.keys() == expected.keys()
    # Checkpoints hold timestamps, and a model file's header has no fixed order.
    assert all(actual[path] == expected[path] for path in actual if path.suffix in (".csv", ".json", ".extxyz"))


@pytest.mark.parametrize("name", ["thermo", "evaluate"])
def test_failed_run_preserves_earlier_output(commands, cli, tmp_path, name):
    earlier_names = ("energies.csv", "fits.csv", "errors.json", "history.png")
    for earlier_name in earlier_names:
        (tmp_path / earlier_name).write_text("earlier")
    with limit_file_size(15_000):  # the tables fit, and the plots do not
        assert f"cannot write {tmp_path}: File too large" in cli(*commands[name][0], "-o", tmp_path, fails=True)
    assert read_tree(tmp_path) == dict.fromkeys(map(Path, earlier_names), b"earlier")


@pytest.mark.parametrize("name", ["plot.png", "plot.pdf", "plot.svg"])
def test_plot_write_error_names_the_path(tmp_path, name):
    with pytest.raises(VacformError) as raised, limit_file_size(500), create_panels(tmp_path / name, 1):
        pass
    assert isinstance(raised.value, OSError) and raised.value.errno == errno.EFBIG
    assert raised.value.filename == str(tmp_path / name) and not any(tmp_path.iterdir())


def test_input_error_is_not_attributed_to_the_output(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"), atomic_write(tmp_path / "out"):
        (tmp_path / "absent").read_bytes()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_stdout_gives_a_one_line_error():
    with open("/dev/full", "w") as stdout:
        run = subprocess.run(
            [sys.executable, "-m", "vacform", "info"], stdout=stdout, stderr=subprocess.PIPE, text=True
        )
    assert run.returncode != 0 and "standard output" in run.stderr and len(run.stderr.splitlines()) == 1
