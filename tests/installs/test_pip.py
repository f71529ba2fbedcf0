"""`make test-installs`: each installation method gives a vacform that works outside the checkout."""

import sys
import tarfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("installs")


@pytest.fixture(scope="module")
def bin_directory(run_command, directory):
    """A new environment's bin directory. The tests share it, to download the dependencies once."""
    run_command(sys.executable, "-m", "venv", directory / "venv")
    return directory / "venv/bin"


@pytest.fixture(scope="module")
def sdist(run_command, directory):
    run_command(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", directory, CHECKOUT)
    (path,) = directory.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        assert not [name for name in archive.getnames() if name.endswith((".so", ".o", ".pyc"))]
    return path.as_uri()


@pytest.fixture(scope="module")
def wheel(run_command, directory, bin_directory, sdist):
    run_command(bin_directory / "pip", "wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", directory, sdist)
    (path,) = directory.glob("*.whl")
    return path.as_uri()


@pytest.fixture
def git():
    return "git+" + CHECKOUT.as_uri().replace("://", "://localhost")  # older pip rejects such a URL with no host


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_main_job_runs(request, run_command, bin_directory, tmp_path, write_main_job, check_main_job, source):
    url = request.getfixturevalue(source)
    run_command(bin_directory / "pip", "uninstall", "--yes", "vacform")
    run_command(bin_directory / "pip", "install", "--no-compile", f"vacform[lammps] @ {url}", cwd=tmp_path)

    isolated_path = {"PATH": f"{bin_directory}:/usr/bin:/bin"}
    report = run_command("vacform", "doctor", cwd=tmp_path, variables=isolated_path)
    assert "ok     lmp, MPI" in report and "absent torch" in report and str(CHECKOUT / "src") not in report
    bundled = sorted(path.stem for path in (CHECKOUT / "src/vacform/models").glob("*.safetensors"))
    assert ", ".join(bundled) in report

    write_main_job(tmp_path)
    run_command("mpirun", "-n", 2, "lmp", "-in", "in.main", cwd=tmp_path, variables=isolated_path)
    check_main_job(tmp_path, bin_directory / "vacform")

    (packages,) = bin_directory.parent.glob("lib/python*/site-packages")
    run_command(
        "cmake", "-S", CHECKOUT / "examples/embedding", "-B", tmp_path / "walk", f"-DCMAKE_PREFIX_PATH={packages}"
    )
    run_command("cmake", "--build", tmp_path / "walk")
    assert "in tension" in run_command(tmp_path / "walk/walk", cwd=tmp_path)
