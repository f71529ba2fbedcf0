"""Writes a barrier data set, a barrier model and a stopped kMC run: `python write_kinetics.py DIRECTORY`.

The directory holds a barriers.toml. As with write.py, existing fixtures are never rewritten.
"""

import os
import shutil
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import ase.io
import numpy as np
from ase.build import bulk

from vacform.barriers.training import train_barriers
from vacform.kmc import KineticMonteCarlo
from vacform.kmc.run_directory import RunDirectory
from vacform.labelling import label

VACANCY_MODEL = Path(__file__).absolute().parent / "0.1" / "two-hop.safetensors"


def run_simulation(directory, model, vacancy_model):
    atoms = ase.io.read("alloy.extxyz", parallel=False)
    simulation = KineticMonteCarlo(
        atoms, model, temperature_K=1200, vacancies=2, seed=5, vacancy_model=vacancy_model, pressure_GPa=0
    )
    return simulation.run(500, equilibration=100, folder=directory, frames=2, checkpoint_seconds=0)


def write_stopped_run():
    save = RunDirectory.save_checkpoint

    def save_and_stop(directory, name, arrays):
        save(directory, name, arrays)
        if name == "replica-0" and arrays["hops"] >= 320:
            raise KeyboardInterrupt

    with mock.patch.object(RunDirectory, "save_checkpoint", save_and_stop), suppress(KeyboardInterrupt):
        run_simulation("stopped", "barriers.safetensors", VACANCY_MODEL)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    if Path("hops").exists():
        sys.exit(f"{sys.argv[1]} already holds fixtures: use a new directory.")
    data = label("barriers.toml", "hops", progress=False)
    model = train_barriers(data, "barriers.safetensors", progress=False)
    shutil.rmtree("barriers.training")

    alloy = bulk("Ni", a=model.lattice_constant, cubic=True).repeat(4)
    alloy.symbols = np.random.default_rng(0).permutation(np.resize(["Cr", "Ni", "Ni", "Ni"], len(alloy)))
    alloy.set_cell(alloy.cell @ [[1, 0.002, 0], [0, 1, 0], [0, 0, 1.003]], scale_atoms=True)
    ase.io.write("alloy.extxyz", alloy[1:], parallel=False)
    write_stopped_run()
    shutil.move("barriers.safetensors", "stopped/model.safetensors")  # the run's copy is identical, so store only that

    hops = model.predict(ase.io.read("alloy.extxyz", parallel=False), range(8))
    values = {f"model {key}": value for key, value in asdict(hops).items()}
    for number, cell in enumerate(data.cells()):
        values |= {
            f"data {number} {key}": value for key, value in asdict(data.hops(cell)).items() if key != "positions"
        }
    uninterrupted = run_simulation(None, "stopped/model.safetensors", VACANCY_MODEL)
    values |= {
        "run time": uninterrupted.time_s,
        "run energy": uninterrupted.energy_change,
        "run end": uninterrupted.atoms.positions,
    }
    for name, diffusion in uninterrupted.diffusion.items():
        values[f"run {name}"] = [diffusion.mean.value, diffusion.equilibrium_mean.value, diffusion.correlation.value]
    np.savez_compressed("kinetics.npz", **values)
