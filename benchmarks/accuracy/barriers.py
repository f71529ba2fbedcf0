"""Errors of the barrier labeller and the bundled barrier model against reference barriers.

Each frame of the reference file is a relaxed CoCrFeNi cell without vacancies. Each row of its `hops` has the vacancy's
site, the jumping atom, the barrier and the energy change.
"""

import argparse
from pathlib import Path

import ase.io
import numpy as np
from threadpoolctl import threadpool_limits

import vacform
from benchmarks.speed.barriers import MODEL, RECIPE, create_migration
from vacform.labelling.engine import Engine
from vacform.support.tables import format_table


def measure_errors(path):
    model, rows = vacform.load(MODEL), []
    for frame_index, atoms in enumerate(ase.io.read(path, ":", parallel=False)):
        hops = np.array(atoms.info["hops"])
        sites, jumpers = hops[:, :2].astype(int).T
        predicted = model.predict(atoms, sites, jumpers)
        with Engine(RECIPE.potential) as engine:
            migration = create_migration(engine, atoms)
            labels = [migration.compute_hops([site], [jumper])[0] for site, jumper in zip(sites, jumpers, strict=True)]
        for name, values in (
            ("labeller", [(hop.barrier, hop.energy_change) for hop in labels]),
            ("model", np.transpose([predicted.barrier, predicted.energy_change])),
        ):
            barrier, change = 1e3 * np.abs(values - hops[:, 2:]).T
            rows.append(
                {"by": name, "cell": atoms.info.get("case", frame_index), "hops": len(hops)}
                | {"barrier: mean error (meV)": barrier.mean(), "largest": barrier.max()}
                | {"energy change: mean error (meV)": change.mean(), "its largest": change.max()}
            )
    return sorted(rows, key=lambda row: row["by"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path, help="an extxyz file")
    with threadpool_limits(1):
        print(format_table(measure_errors(parser.parse_args().reference), 1))


if __name__ == "__main__":
    main()
