"""An end-to-end LAMMPS job, and a runner for commands in an environment that is isolated from this checkout."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from vacform.lammps.potentials import find_potential_file

MODEL = "CoCrFeNi-Wang2023"
MAIN_JOB = f"""
units metal
lattice fcc 3.58
region box block 0 6 0 6 0 6
create_box 4 box
create_atoms 1 box
set type 1 type/ratio 2 0.25 11
set type 1 type/ratio 3 0.333334 12
set type 1 type/ratio 4 0.5 13
pair_style meam
pair_coeff * * library_2nn.meam Mo Co Ni V Fe Al Cr MoCoNiVFeAlCr_2nn.meam Fe Ni Cr Co
velocity all create 900 14
fix move all nve
compute s all stress/atom NULL
compute ev all vacform {MODEL} Fe Ni Cr Co output energy enthalpy answered stress c_s average 5 0.1
fix go all vacform 10 c_ev 900 15 count 3 separation 6
dump sites all custom 40 sites.dump id type x y z c_ev[1] c_ev[3]
dump_modify sites sort id format float %.17g delay 40
run 40
"""


@pytest.fixture(scope="session")
def run_command():
    def run_command(*command, fails=False, variables=(), **options):
        unset = ("PYTHONPATH", "LAMMPS_POTENTIALS", "LAMMPS_PLUGIN_PATH", "LD_LIBRARY_PATH")
        environment = {"VACFORM_GPU": "off", "OMP_NUM_THREADS": "1", "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
        environment |= {name: value for name, value in os.environ.items() if name not in unset} | dict(variables)
        process = subprocess.run(
            list(map(str, command)),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3600,
            **options,
        )
        assert process.returncode == int(fails), process.stdout
        return process.stdout

    return run_command


@pytest.fixture(scope="session")
def write_main_job():
    """Writes in.main, whose output is sites.dump."""

    def write_job(directory):
        (directory / "in.main").write_text(MAIN_JOB)
        for name in "library_2nn.meam", "MoCoNiVFeAlCr_2nn.meam":
            shutil.copy(find_potential_file(name), directory)

    return write_job


@pytest.fixture(scope="session")
def check_main_job(run_command):
    """Checks that the fix created its vacancies, and that the compute agrees with this `vacform` program."""

    def check_job(directory, *vacform):
        options = ("--model", MODEL, "--elements", "Fe", "Ni", "Cr", "Co", "-o", "sites.csv")
        run_command(*vacform, "predict", "sites.dump", *options, cwd=directory)
        table = np.genfromtxt(directory / "sites.csv", delimiter=",", names=True, deletechars="")
        answered = table["vacancy_answered"] == 1
        assert len(table) == 864 - 3 and answered.mean() > 0.9
        np.testing.assert_array_equal(table["c_ev[3]"], answered)
        np.testing.assert_allclose(table["c_ev[1]"][answered], table["vacancy_formation_energy"][answered], atol=1e-4)

    return check_job
