"""Corrupt or extreme input gives a correct result or a clear error, within 4 GB of memory and 30 s of CPU time."""

import gzip
import json
import os
import resource
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import ase.io
import numpy as np
import pytest

import vacform
from vacform.structures import Frame, open_frame_writer, read_frames

STORED_DIRECTORY = Path(__file__).parent / "stored/0.1"
LATTICE_COMMANDS = ["kmc -T 1000", "energy anneal"]
HUGE_COUNT = 10**12
DUMP_HEADER = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n{}\nITEM: BOX BOUNDS pp pp pp\n" + "0 {side}\n" * 3
DUMP_HEADER += "ITEM: ATOMS id element x y z\n"
CUBE = "9 0 0\n0 9 0\n0 0 9\n"
CFG_CELL = "".join(f"H0({i},{j}) = {9 * (i == j)} A\n" for i in (1, 2, 3) for j in (1, 2, 3))
CIF_HEADER = (
    "data_x\n"
    + "".join(f"_cell_length_{axis} 9\n" for axis in "abc")
    + "".join(f"_cell_angle_{angle} 90\n" for angle in ("alpha", "beta", "gamma"))
    + "_symmetry_Int_Tables_number 225\nloop_\n_atom_site_label\n"
    + "".join(f"_atom_site_fract_{axis}\n" for axis in "xyz")
)


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))  # a timeout; each test needs under a tenth of it


@pytest.fixture
def run_limited(tmp_path):
    """A function that runs `vacform ARGUMENTS` under the resource limits and returns its output."""

    def run_command(*arguments, fails, python="-mvacform"):
        command = [sys.executable, python, *map(str, arguments)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        process = subprocess.run(
            command, cwd=tmp_path, env=environment, preexec_fn=set_resource_limits, capture_output=True, text=True
        )
        text = process.stdout + process.stderr
        assert process.returncode == int(fails) and "Traceback" not in text and "out of memory" not in text, text
        return text

    return run_command


def format_dump(positions, side):
    rows = "".join(f"{index + 1} Ni {x} {y} {z}\n" for index, (x, y, z) in enumerate(positions))
    return DUMP_HEADER.format(len(positions), side=side) + rows


EXTREME_STRUCTURES = {
    "a dump of 1e12 atoms": (DUMP_HEADER.format(HUGE_COUNT, side=9) + "1 Ni 0 0 0\n", f"after 1 of {HUGE_COUNT} atoms"),
    "a data file of 1e12 atoms": (
        f"title\n\n{HUGE_COUNT} atoms\n{HUGE_COUNT} atom types\n0 9 xlo xhi\n0 9 ylo yhi\n0 9 zlo zhi\n\nAtoms\n\n1 1 "
        "0 0 0\n",
        f"after 1 of {HUGE_COUNT} atoms",
    ),
    "an xyz of 1e12 atoms": (f"{HUGE_COUNT}\n\nNi 0 0 0\n", f"after 1 of {HUGE_COUNT} atoms"),
    "a cfg of 1e12 atoms": (
        f"Number of particles = {HUGE_COUNT}\n{CFG_CELL}59 Ni 0 0 0 0 0 0\n",
        f"after 1 of {HUGE_COUNT} atoms",
    ),
    "a POSCAR of 1e12 atoms": (f"x\n1\n{CUBE}Ni\n{HUGE_COUNT}\nDirect\n0 0 0\n", f"after 1 of {HUGE_COUNT} atoms"),
    "a type of 1e12": (
        format_dump([], 9).replace("element", "type").replace("S\n0", "S\n1") + f"1 {HUGE_COUNT} 0 0 0\n",
        "types must be at most",
    ),
    "1e9 columns": (f"1\nProperties={':'.join(f'c{n}:R:9999' for n in range(10**5))}\n0\n", "the limit is 100,000"),
    "one long token": (format_dump([[0, 0, 0]] * 10**4, 9).replace("Ni", "N" * 10**6, 1), "a token of at most 256"),
    "a box of 1e-6 A": (format_dump([[0, 0, 0]], 1e-6), "cell"),
    "an atom at 1e300 A": (format_dump([[0, 0, 1e300]], 9), "past the limit"),
    "a CIF of 1e4 sites and 192 symmetries": (
        CIF_HEADER + "".join(f"Ni{n} {n / 10**4} 0.1 0.2\n" for n in range(10**4)),
        "the limit is 1,000,000",
    ),
}


@pytest.mark.parametrize("name", EXTREME_STRUCTURES)
def test_extreme_structure_is_rejected(run_limited, tmp_path, name):
    content, cause = EXTREME_STRUCTURES[name]
    (tmp_path / "in").write_text(content)
    assert cause in run_limited("predict", "in", "-e", "Ni", "-o", "out.xyz", fails=True)
    assert os.listdir(tmp_path) == ["in"]


def test_8_gb_line_is_rejected(run_limited, tmp_path):
    (tmp_path / "in.gz").write_bytes(gzip.compress(bytes(10**6)) * 8000)
    assert "a line has over" in run_limited("predict", "in.gz", fails=True)


def test_crystal_in_huge_box_is_predicted(run_limited, alloy, tmp_path):
    atoms = alloy(5, rattle=0.03)
    atoms.pbc = False
    expected = vacform.load("CoCrFeNi").predict(atoms).energy
    assert np.isfinite(expected).sum() > 30
    atoms.set_cell([1e6] * 3)
    atoms.positions, atoms.pbc = (atoms.positions - 5) % 1e6, True  # so that it lies in all eight corners
    with open_frame_writer(tmp_path / "in.dump") as write:
        write(Frame(atoms))
    run_limited("predict", "in.dump", "-o", "out.xyz", "--plot", "out.png", fails=False)
    np.testing.assert_allclose(
        next(read_frames(tmp_path / "out.xyz")).arrays["vacancy_formation_energy"], expected, atol=1e-4
    )


@pytest.mark.parametrize("command", ["predict", "predict -m CoCrFeNi-deepsets", *LATTICE_COMMANDS])
def test_million_coincident_atoms_are_rejected(run_limited, tmp_path, command):
    row = "W 1 1 1\n" if "energy" in command else "Ni 1 1 1\n"
    (tmp_path / "in.xyz").write_text('1000000\nLattice="223 0 0 0 223 0 0 0 223"\n' + row * 10**6)
    assert "too dense" in run_limited(*command.split(), "in.xyz", fails=True)


@pytest.mark.parametrize("command", LATTICE_COMMANDS)
def test_lattice_commands_reject_huge_box(run_limited, alloy, tmp_path, command):
    text = format_dump(alloy(4).positions, 3.538 * 282_645)  # its sites would fit the box
    (tmp_path / "in.dump").write_text(text.replace("Ni", "W") if "energy" in command else text)
    assert "far more than a crystal" in run_limited(*command.split(), "in.dump", fails=True)


def test_compute_rejects_million_coincident_atoms(run_limited, tmp_path):
    (tmp_path / "in.lmp").write_text(
        "units metal\nregion box block 0 200 0 200 0 200\ncreate_box 1 box\nmass 1 59\n"
        "region spot block 50 50.001 50 50.001 50 50.001\ncreate_atoms 1 random 1000000 1 spot\n"
        "compute ev all vacform CoCrFeNi Ni\nthermo_style custom step c_ev[1]\nrun 0"
    )
    assert "dens" in run_limited("lammps", "-in", "in.lmp", fails=True)


def test_compute_result_is_independent_of_box_size(run_limited, tmp_path):
    """LAMMPS's sorting and neighbour bins would exhaust the memory, so they are disabled."""
    script = (
        "clear\nunits metal\natom_modify sort 0 0\nlattice fcc 3.52\n"
        "region box block -{0} {0} -{0} {0} -{0} {0} units box\n"
        "create_box 1 box\nmass 1 59\nregion grain block 0 5 0 5 0 5\ncreate_atoms 1 region grain\nneighbor 2 nsq\n"
        'compute ev all vacform CoCrFeNi Ni\nrun 0\nprint "result $(c_ev[1]:%.4f) $(c_ev[2])"\n'
    )
    (tmp_path / "in.lmp").write_text(script.format(50) + script.format(5e5))
    small, large = [
        line for line in run_limited("lammps", "-in", "in.lmp", fails=False).splitlines() if line[:6] == "result"
    ]
    assert small == large and 1 < float(large.split()[1]) < 2


@pytest.mark.parametrize("name", ["in.dump", "in.xyz.gz", "in.data", "POSCAR", "in.cfg", "in.cif", "in.traj"])
def test_truncated_structure_is_rejected(run_limited, alloy, tmp_path, name):
    path = tmp_path / name
    if name == "in.dump":
        path.write_text(format_dump(alloy().positions, 11))
    else:
        options = {"format": "lammps-data", "masses": True} if name == "in.data" else {}
        ase.io.write(path, alloy(rattle=0.02), parallel=False, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert f"Error: {name}" in run_limited("predict", name, "-o", "out.xyz", fails=True)


def modify_header(content, change):
    """Return the safetensors `content` with `change` applied to its first tensor's header entry."""
    (size,) = struct.unpack("<Q", content[:8])
    header = json.loads(content[8 : 8 + size])
    next(entry for name, entry in header.items() if name != "__metadata__").update(change)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + content[8 + size :]


CORRUPTIONS = {
    "truncated": lambda content: content[: len(content) // 2],
    "bit flip": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "a header of 1e12 bytes": lambda content: struct.pack("<Q", HUGE_COUNT) + content[8:],
    "1e12 values": lambda content: modify_header(
        content, {"shape": [10**6, 10**6], "data_offsets": [0, 4 * HUGE_COUNT]}
    ),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_model_is_rejected(run_limited, tmp_path, corruption):
    (tmp_path / "bad.safetensors").write_bytes(
        CORRUPTIONS[corruption]((STORED_DIRECTORY / "two-hop.safetensors").read_bytes())
    )
    assert "cannot load the model file" in run_limited("info", "bad.safetensors", fails=True)


def test_8_gb_model_file_is_rejected(run_limited, tmp_path):
    with open(tmp_path / "bad.safetensors", "wb") as file:
        file.truncate(8 * 10**9)  # sparse
    assert "a model has at most" in run_limited("info", "bad.safetensors", fails=True)


def test_module_with_4_gb_uncompressed_size_is_rejected(run_limited, tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.pt", "w") as archive:
        archive.writestr("module/data.pkl", b"")
        archive.getinfo("module/data.pkl").file_size = 4 * 10**9
    script = (
        "units metal\nregion box block 0 9 0 9 0 9\ncreate_box 1 box\ncompute ev all vacform bad.pt Ni backend torch"
    )
    (tmp_path / "in.lmp").write_text(script)
    assert "unpacks to" in run_limited("lammps", "-in", "in.lmp", fails=True)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_shard_is_rejected(run_limited, tmp_path, corruption):
    shard = shutil.copytree(STORED_DIRECTORY / "data", tmp_path / "data") / "shards/00-000002.safetensors"
    shard.write_bytes(CORRUPTIONS[corruption](shard.read_bytes()))
    code = "import vacform.dataset as d\ntry: d.DataSet('data').compute_summary()\n"
    code += "except ValueError as error: exit(str(error))"
    assert f"{shard.name} is corrupt" in run_limited(code, python="-c", fails=True)  # as training does first
