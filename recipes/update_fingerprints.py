"""Regenerates src/vacform/models/fingerprints.json, for models whose metadata has checksums but no fingerprint.

Usage: python recipes/update_fingerprints.py, with the potentials' files in LAMMPS_POTENTIALS.
"""

import json
from pathlib import Path

from vacform.config.recipe import PotentialTable
from vacform.labelling.engine import Engine
from vacform.labelling.potential import read_potential
from vacform.lammps.fingerprint import compute_fingerprint

TABLE_PATH = Path(__file__).resolve().parents[1] / "src/vacform/models/fingerprints.json"

# Pair style, pair_coeff's arguments before the elements, all elements of the files, nearest-neighbour distance in Å.
POTENTIALS = (
    ("eam/alloy", "FeNiCrCoCu-heafixed.setfl", "Co Cr Fe Ni Cu", 2.5),
    ("meam", "library.meam Co Ni Cr Fe Mn CoNiCrFeMn.meam", "Co Cr Fe Mn Ni", 2.54),
    ("adp", "W_Mo_Nb.adp.alloy", "Mo Nb W", 2.78),
    ("meam", "library_2nn.meam Mo Co Ni V Fe Al Cr MoCoNiVFeAlCr_2nn.meam", "Co Cr Fe Ni Al Mo V", 2.52),
)


def compute_entry(pair_style, arguments, elements, spacing):
    """Returns the table's key, which is the style and the sorted checksums of the files, and the fingerprint."""
    table = PotentialTable(pair_style=pair_style, pair_coeff=(f"* * {arguments} {elements}",))
    potential = read_potential(table, tuple(elements.split()), Path.cwd())
    with Engine(potential) as engine:
        return " ".join([pair_style, *sorted(potential.checksums.values())]), compute_fingerprint(engine, spacing)


if __name__ == "__main__":
    entries = [compute_entry(*potential) for potential in POTENTIALS]
    lines = [f"{json.dumps(key)}:\n {json.dumps(fingerprint)}" for key, fingerprint in entries]
    TABLE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
