"""Files from LAMMPS and ASE give the same result or error after CRLF conversion, compression or row reordering."""

import gzip
import re

import ase.io
import numpy as np
import pytest

import vacform
from vacform.lammps import start
from vacform.structures import read_frames

CANTOR = ["Co", "Ni", "Cr", "Fe", "Mn"]


@pytest.fixture(scope="module")
def crystal(alloy):
    atoms = alloy(3, a=3.595, rattle=0.03)
    atoms.symbols = np.random.default_rng(2).permutation(np.resize(CANTOR, len(atoms)))
    return atoms


@pytest.fixture(scope="module")
def input_directory(crystal, tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")
    ase.io.write(directory / "data.ase", crystal, format="lammps-data", specorder=[*CANTOR, "Al"], parallel=False)
    ase.io.write(directory / "POSCAR_sqs", crystal, format="vasp", sort=True, direct=True, parallel=False)
    with start() as lmp:
        lmp.commands_string(f"""
            units metal
            read_data "{directory}/data.ase"
            mass * 56
            velocity all create 300 1
            run 0 post no
            write_data "{directory}/relaxed.dat"
            write_dump all atom "{directory}/equil.dump"
            write_dump all cfg "{directory}/dump.*.cfg" mass type xs ys zs id modify element {" ".join(CANTOR)} Al
        """)
    return directory


def reverse_atom_rows(text):
    """Reverse each run of atom rows. In a POSCAR, only those of one element are reversed."""
    if "Direct" in text:
        lines = text.splitlines(keepends=True)
        return "".join(lines[:8] + lines[8:28][::-1] + lines[28:])
    atom = r"[\d.]+ *\n[A-Z][a-z] *\n[^\n]*\n" if "H0(1,1)" in text else r" *\d+(?: +[-+\d.e]+){3,} *\n"
    return re.sub(f"(?m)^(?:{atom})+", lambda match: "".join(re.findall(atom, match[0])[::-1]), text)


TRANSFORMS = {
    "": lambda text: text.encode(),
    ".crlf": lambda text: text.replace("\n", "\r\n").encode(),
    ".gz": lambda text: gzip.compress(text.encode()),
    ".reordered": lambda text: reverse_atom_rows(text).encode(),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", ["data.ase", "relaxed.dat", "equil.dump", "dump.0.cfg", "POSCAR_sqs"])
def test_transformed_file_gives_same_result_or_error(cli, crystal, input_directory, tmp_path, name, transform):
    path, original = tmp_path / (name + transform), (input_directory / name).read_text()
    path.write_bytes(TRANSFORMS[transform](original))
    assert (path.read_bytes() == original.encode()) == (transform == "")
    elements = [] if name in ("dump.0.cfg", "POSCAR_sqs") else ["--elements", *CANTOR]
    if elements:
        assert "does not name their elements" in cli("predict", path, fails=True)
    assert "Mn is not in the model" in cli("predict", path, *elements, fails=True)

    cli("predict", path, *elements, "-m", "CoCrFeMnNi", "-o", tmp_path / "out.xyz")
    actual = next(read_frames(tmp_path / "out.xyz")).arrays["vacancy_formation_energy"]
    expected = vacform.load("CoCrFeMnNi").predict(crystal).energy
    assert np.isfinite(expected).mean() > 0.9
    order = np.sort if name == "POSCAR_sqs" else np.asarray
    np.testing.assert_allclose(order(actual), order(expected), atol=1e-4)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_out_of_domain_crystal_gives_warning(cli, alloy, tmp_path, transform):
    ase.io.write(tmp_path / "wide", alloy(a=4.05), format="lammps-data", parallel=False)
    (tmp_path / f"copy{transform}").write_bytes(TRANSFORMS[transform]((tmp_path / "wide").read_text()))
    assert "every site is outside the range" in cli("predict", tmp_path / f"copy{transform}", "-e", "Co Cr Fe Ni")
