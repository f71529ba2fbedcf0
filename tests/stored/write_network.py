"""Trains a small model in a newer model format, and stores its predictions: `python write_network.py DIRECTORY KEY...`.

Each KEY is a `[training]` key to set to true. The data and the structure are those of the first release;
with `removal_energy`, its recipe is labelled again, and that data set is stored too.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from ase import Atoms

from vacform.labelling import label
from vacform.training import train

FIRST_RELEASE = Path(__file__).parent / "0.1"

if __name__ == "__main__":
    directory, stored = Path(sys.argv[1]), np.load(FIRST_RELEASE / "values.npz")
    directory.mkdir(exist_ok=True)
    data, outputs = FIRST_RELEASE / "data", ["energy", "volume", "sigma", "answered"]
    if "removal_energy" in sys.argv[2:]:
        data = label(FIRST_RELEASE / "recipe.toml", directory / "removal-data", progress=False).directory
        outputs += ["removal_energy", "stability"]
    model = train(data, directory / "network.safetensors", dict.fromkeys(sys.argv[2:], True), progress=False)
    shutil.rmtree(directory / "network.training")
    sites = model.predict(Atoms(stored["numbers"], stored["positions"], cell=stored["cell"], pbc=True), outside="keep")
    values = {f"network {key}": getattr(sites, key) for key in outputs}
    np.savez_compressed(directory / "network.npz", **values)
