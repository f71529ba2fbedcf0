"""Writes one fixture of each stored format, for later releases to load: `python write.py DIRECTORY`.

Run it once for each release that changes a format, on a new directory that holds a recipe.toml and an in.fix.
Existing fixtures are never rewritten.
"""

import os
import shutil
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from ase.build import bulk

import vacform
from vacform import torch_backend
from vacform.fitting.checkpoints import DirectoryCheckpoints
from vacform.labelling import label
from vacform.lammps import start
from vacform.training import train

CRYSTAL = """
units metal
atom_modify map yes
lattice fcc 3.54
region box block 0 4 0 4 0 4
create_box 2 box
create_atoms 2 box
mass * 56
set group all type/fraction 1 0.25 11
displace_atoms all random 0.05 0.05 0.05 14 units box
"""


def write_models(data):
    train(data, "two-hop.safetensors", progress=False)
    train(data, "deepsets.safetensors", {"architecture": "deepsets", "width": 16, "epochs": 40}, progress=False)
    for name in "two-hop", "deepsets":
        torch_backend.export(f"{name}.safetensors", f"{name}.pt")
        drop_source_locations(f"{name}.pt")
        shutil.rmtree(f"{name}.training")


def drop_source_locations(path):
    """Remove the absolute source paths that TorchScript stores for its tracebacks."""
    with zipfile.ZipFile(path) as archive:
        entries = [(entry, archive.read(entry)) for entry in archive.infolist()]
    with zipfile.ZipFile(path, "w") as archive:
        for entry, content in entries:
            if not entry.filename.endswith(".debug_pkl"):
                archive.writestr(entry, content)


def write_stopped_run(data, settings=None):
    """Write a training run that is interrupted halfway. The default settings are those of the two-hop model."""
    save = DirectoryCheckpoints.save_state

    def save_and_stop(checkpoints, *arguments):
        save(checkpoints, *arguments)
        if len(checkpoints.history) > 12:
            raise KeyboardInterrupt

    with mock.patch.object(DirectoryCheckpoints, "save_state", save_and_stop), suppress(KeyboardInterrupt):
        train(data, "stopped.safetensors", settings, progress=False)


def write_values(data):
    """Write the predictions for a rattled alloy with a vacancy and a displaced atom, and the data set's values."""
    random = np.random.default_rng(0)
    atoms = bulk("Ni", "fcc", a=3.54, cubic=True).repeat(4)[1:]
    atoms.symbols[random.random(len(atoms)) < 0.25] = "Cr"
    atoms.positions += random.normal(0, 0.04, (len(atoms), 3))
    atoms.positions[170] += [0.8, 0.8, 0]
    values = {"numbers": atoms.numbers, "positions": atoms.positions, "cell": atoms.cell.array}
    for name in "two-hop", "deepsets":
        sites = vacform.load(f"{name}.safetensors").predict(atoms, outside="keep")
        values |= {f"{name} {key}": getattr(sites, key) for key in ("energy", "volume", "sigma", "answered")}
    samples = list(data.samples())
    values["data positions"] = [sample.frame.positions.sum(0) for sample in samples]
    for key in "energy", "volume", "enthalpy", "pressure_GPa", "chemical_potentials", "lattice", "deformation":
        values[f"data {key}"] = [getattr(sample.state, key) for sample in samples]
    np.savez_compressed("values.npz", **values)


def write_restart():
    """Write a restart file with a pending draw, the events before it, and the events of the uninterrupted run."""
    with start(["-var", "stored", "."]) as lmp:
        lmp.commands_string(f"{CRYSTAL}\ninclude in.fix\nrun 4\nwrite_restart fix.restart")
        shutil.copy("events.txt", "events-before.txt")
        lmp.command("run 8")
        totals = [lmp.extract_fix("go", 0, 1, nrow=index) for index in range(5)]
    np.savetxt("totals.txt", totals)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    if Path("data").exists():
        sys.exit(f"{sys.argv[1]} already holds fixtures: use a new directory.")
    labelled = label("recipe.toml", "data", progress=False)
    write_models(labelled)
    write_stopped_run(labelled)
    write_values(labelled)
    write_restart()
