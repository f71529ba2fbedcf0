"""Fragments of LAMMPS scripts for the tests."""

import os

IS_KOKKOS = "-k on" in os.environ.get("LAMMPS_ARGUMENTS", "")
ELEMENTS = "Fe Ni Cr Co"
COLUMNS = "output energy volume sigma answered outside keep"
FARKAS_FILE = "FeNiCrCoCu-heafixed.setfl"
EAM = f"pair_style eam/alloy\npair_coeff * * {FARKAS_FILE} {ELEMENTS}\n"
# LAMMPS ships this potential. Scripts that need forces use it and its model; the others use the default model.
MEAM_FILES = "library_2nn.meam Mo Co Ni V Fe Al Cr MoCoNiVFeAlCr_2nn.meam"
MEAM = f"pair_style meam\npair_coeff * * {MEAM_FILES} {ELEMENTS}\n"
MEAM_MODEL = "CoCrFeNi-Wang2023"
NVE = "velocity all create 900 7 loop geom\nfix move all nve\ntimestep 0.004\n"


def format_crystal(box="block 0 4 0 4 0 4", *, before="", types=4, extra="", fill="box", units="metal", orient=""):
    """A random alloy of four types with thermal disorder, the same on any number of ranks."""
    return f"""
units {units}
atom_modify map yes
{before}
lattice fcc 3.55 {orient}
region box {box}
create_box {types} box {extra}
{"create_atoms 1 box" if fill == "box" else fill}
{ALLOY}
"""


ALLOY = """
mass * 56
reset_atoms id sort yes
set group all type/fraction 2 0.5 11
set group all type/fraction 3 0.33 12
set group all type/fraction 4 0.25 13
displace_atoms all random 0.08 0.08 0.08 14 units box
"""


def format_compute(model="CoCrFeNi", elements=ELEMENTS, keywords=COLUMNS, name="ev", group="all"):
    return f"compute {name} {group} vacform {model} {elements} {keywords}\n"


def format_meam_compute(**arguments):
    return format_compute(MEAM_MODEL, **arguments)


def format_dump(every=1, columns="c_ev[*]", name="out"):
    return f"""
dump {name} all custom {every} {name}.dump id type x y z {columns}
dump_modify {name} sort id format float %.17g
"""


def get_column(frame, name):
    return frame.arrays[name].ravel()
