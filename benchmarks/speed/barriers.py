"""CPU time per hop of the barrier labeller and the bundled model, against LAMMPS's `neb`, on a random alloy.

`neb` uses the minimum number of replicas for a climbing image, FIRE, and the labeller's force tolerance. Its ranks
busy-wait, so their CPU time would overstate its cost. Its cost is instead its step count times the CPU time of a FIRE
step on one rank, plus one relaxation of each endpoint. vacform's is the CPU time of all 12 hops of a vacancy, over 12.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import ase.io
import numpy as np
from threadpoolctl import threadpool_limits

import vacform
from benchmarks.common.comparison import Comparison
from benchmarks.common.crystals import build_random_alloy
from benchmarks.common.processes import ROOT, build_mpirun_prefix
from vacform.labelling import read_recipe
from vacform.labelling.engine import Engine
from vacform.labelling.host import relax_host
from vacform.labelling.migration import Migration
from vacform.lammps import start
from vacform.support.mpi import import_mpi
from vacform.support.tables import format_table

MODEL = "CoCrFeNi-barriers"
RECIPE = read_recipe(Path(__file__).parents[2] / "recipes" / f"{MODEL}.toml")


def get_species(atoms):
    return np.array([RECIPE.potential.elements.index(symbol) for symbol in atoms.symbols])


def create_migration(engine, atoms):
    """Relaxes `atoms` in place."""
    spacing = np.cbrt(atoms.get_volume() / len(atoms) * 2**0.5)
    host = relax_host(engine, atoms.cell.array, atoms.positions, get_species(atoms), spacing)
    atoms.positions = host.positions
    return Migration(engine, host, RECIPE.force_tolerance, RECIPE.images)


def create_vacancy_cell(lammps, atoms, positions, site):
    """Clear `lammps`, and create an orthogonal cell with `positions` and a vacancy at `site`."""
    box, is_occupied = "0 {} 0 {} 0 {}".format(*atoms.cell.lengths()), np.arange(len(atoms)) != site
    lammps.commands_list(["clear", "units metal", "atom_modify map array sort 0 0", f"region box block {box}"])
    lammps.command("create_box 4 box")
    wrapped = (positions[is_occupied] + 0.6) % atoms.cell.lengths()
    lammps.create_atoms(len(wrapped), None, (get_species(atoms)[is_occupied] + 1).tolist(), wrapped.ravel().tolist())
    with RECIPE.potential.open_commands() as commands:
        lammps.commands_list([*commands, "neighbor 0.5 bin", "thermo_style custom step pe"])


def run_neb_replica(directory):
    """The entry point of each MPI rank that `run_neb` launches."""
    atoms, world = ase.io.read(directory / "cell.extxyz", parallel=False), import_mpi().COMM_WORLD
    lammps, results = start(["-partition", f"{world.size}x1", "-in", "none"]), []
    for site, jumper in atoms.info["hops"].reshape(-1, 2):
        fraction, positions = world.rank / (world.size - 1), atoms.positions.copy()
        positions[jumper] += fraction * atoms.get_distance(jumper, site, mic=True, vector=True)
        create_vacancy_cell(lammps, atoms, positions, site)
        start_time = time.process_time()
        if fraction in (0, 1):
            lammps.command(f"minimize 0 {RECIPE.force_tolerance} 1000 3000")
        endpoint_seconds = world.allreduce(time.process_time() - start_time)
        lammps.commands_list(["reset_timestep 0", "min_style fire", "timestep 0.01", "fix band all neb 1.0"])
        lammps.command(f"neb 0 {RECIPE.force_tolerance} 1000 1000 5 none")
        steps, energies = lammps.get_thermo("step"), world.allgather(lammps.get_thermo("pe"))
        results.append(
            {"barrier": max(energies) - energies[0], "force calls": steps * world.size, "ends": endpoint_seconds}
        )
    if world.rank == 0:
        (directory / "results.json").write_text(json.dumps(results))


def run_neb(atoms, hops, replicas):
    with TemporaryDirectory() as directory:
        cell = atoms.copy()
        cell.info = {"hops": np.ravel(hops)}
        ase.io.write(Path(directory, "cell.extxyz"), cell, parallel=False)
        command = [*build_mpirun_prefix(replicas), sys.executable, "-m", __spec__.name, "--neb-rank", directory]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        subprocess.run(command, check=True, cwd=directory, env=environment, stdout=subprocess.DEVNULL, timeout=600)
        return json.loads(Path(directory, "results.json").read_text())


def measure_hop_seconds(atoms, neb_hops, replicas, vacancy_count=8):
    """Return each method's CPU seconds per hop, and the labeller's maximum difference from `neb`'s barriers."""
    model = vacform.load(MODEL)
    predicted = model.predict(atoms, range(len(atoms)))
    start_time = time.process_time()
    model.predict(atoms, range(len(atoms)))
    seconds = {"model": (time.process_time() - start_time) / len(predicted)}
    with Engine(RECIPE.potential) as engine:
        start_time = time.process_time()
        migration = create_migration(engine, atoms)
        labels = [
            migration.compute_hops([site], predicted.jumper[predicted.site == site]) for site in range(vacancy_count)
        ]
        seconds["labeller"] = (time.process_time() - start_time) / (12 * vacancy_count)
    results = run_neb(atoms, [(site, predicted.jumper[12 * site]) for site in range(neb_hops)], replicas)
    step = measure_fire_step(atoms)
    seconds["neb"] = np.mean([result["force calls"] * step + result["ends"] for result in results])
    return seconds, max(abs(result["barrier"] - hops[0].barrier) for result, hops in zip(results, labels, strict=False))


def measure_fire_step(atoms, steps=200):
    lammps = start()
    create_vacancy_cell(lammps, atoms, atoms.positions, 0)
    lammps.command("min_style fire")
    start_time = time.process_time()
    lammps.command(f"minimize 0 0 {steps} {10 * steps}")
    seconds = (time.process_time() - start_time) / lammps.get_thermo("step")
    lammps.close()
    return seconds


def measure_comparisons(settings):
    atoms = build_random_alloy(3 if settings.quick else 4)
    seconds, _ = measure_hop_seconds(atoms, 1 if settings.quick else 3, 3, 1 if settings.quick else 8)
    for feature, method in (("barrier labels", "labeller"), ("migration barriers", "model")):
        yield Comparison(feature, "Python", len(atoms), "hop", seconds[method], "LAMMPS's neb", seconds["neb"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--neb-hops", type=int, default=3, choices=range(1, 9), help="the number of `neb` runs")
    parser.add_argument("--replicas", type=int, default=3, help="the number of `neb` replicas, endpoints included")
    parser.add_argument("--neb-rank", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.neb_rank:
        return run_neb_replica(arguments.neb_rank)
    seconds, difference = measure_hop_seconds(build_random_alloy(4), arguments.neb_hops, arguments.replicas)
    rows = [
        {"by": name, "CPU ms a hop": 1e3 * cost, "speed-up over neb": seconds["neb"] / cost}
        for name, cost in seconds.items()
    ]
    print(f"{format_table(rows)}\n\nThe labeller and neb differ by at most {1e3 * difference:.1f} meV.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
