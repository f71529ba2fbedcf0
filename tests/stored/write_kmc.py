"""Writes two stopped kMC runs, with and without `hops`: `python write_kmc.py RELEASE/kmc`. It overwrites nothing."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import ase.io
import numpy as np
from ase.build import bulk

import vacform
from vacform.kmc import KineticMonteCarlo
from vacform.kmc.run_directory import RunDirectory

MODELS = Path(__file__).absolute().parent / "0.2" / "stopped"
SETTINGS = {"temperature_K": 1500, "seed": 5, "pressure_GPa": 0}
RUN_OPTIONS = {"adaptive": {"max_hops": 15_360, "frames": 2}, "fixed": {"hops": 1000, "frames": 2}}
REMAINING_HOPS = 150  # few, since rounding on another processor eventually changes a hop


def write_stopped_run(simulation, name):
    """Write the interrupted run, and return the results of the uninterrupted one."""
    result, save_checkpoint = simulation.run(**RUN_OPTIONS[name]), RunDirectory.save_checkpoint

    def save_and_stop(directory, checkpoint_name, arrays):
        if checkpoint_name != "replica-0":
            save_checkpoint(directory, checkpoint_name, arrays)
        elif arrays["hops"] >= result.hops[-1] - REMAINING_HOPS:
            save_checkpoint(directory, checkpoint_name, arrays)
            raise KeyboardInterrupt

    with mock.patch.object(RunDirectory, "save_checkpoint", save_and_stop), suppress(KeyboardInterrupt):
        simulation.run(folder=name, checkpoint_seconds=0, **RUN_OPTIONS[name])
    return {
        "settings": SETTINGS,
        "run_options": RUN_OPTIONS[name],
        "time_s": result.time_s[0].tolist(),
        "diffusion": {
            group: [diffusion.mean.value, diffusion.equilibrium_mean.value, diffusion.correlation.value]
            for group, diffusion in result.diffusion.items()
        },
    }


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    model = vacform.load(MODELS / "model.safetensors")
    alloy = bulk("Ni", a=model.lattice_constant, cubic=True).repeat(3)
    alloy.symbols = np.random.default_rng(0).permutation(np.resize(["Cr", "Ni", "Ni", "Ni"], len(alloy)))
    ase.io.write("alloy.extxyz", alloy, parallel=False)
    atoms = ase.io.read("alloy.extxyz", parallel=False)
    simulation = KineticMonteCarlo(atoms, model, vacancy_model=MODELS / "vacancy-model.safetensors", **SETTINGS)
    expected = {name: write_stopped_run(simulation, name) for name in RUN_OPTIONS}
    Path("expected.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
