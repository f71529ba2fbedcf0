"""The labeller against a plain LAMMPS script of the same protocol, on the paper's strain grid.

Both sides relax the same cell to the same force tolerance, and find the chemical potentials at each strain from as many
substitutions. The script relaxes the volume once for each site. It is timed twice: with each F applied to the relaxed
cell, as the protocol reads, and tuned to start each strain from the one before. It runs on a few sites, and its cost is
scaled up to the whole cell. Differences are taken with the labeller's chemical potentials on both sides.

It also times labels from cut-outs in a tiling of a million atoms, and compares them with whole-frame relaxations of a
smaller tiling of the same cell.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ase.build import bulk

import vacform
from benchmarks.common.comparison import Comparison
from benchmarks.common.crystals import build_hot_crystal
from benchmarks.common.processes import build_mpirun_prefix
from benchmarks.common.timing import measure_seconds
from vacform.labelling import label, read_recipe
from vacform.labelling.cutout import CutoutLabeller
from vacform.labelling.engine import Engine
from vacform.labelling.model_potential import read_named_potential
from vacform.lammps import start
from vacform.lammps.potentials import find_potential_file
from vacform.support.tables import format_table

TOLERANCE = 0.03  # eV/Å
POTENTIAL = "FeNiCrCoCu-heafixed.setfl"
GRID = np.linspace(-0.08, 0.08, 17).round(2).tolist()
RECIPE = f"""
elements = ["Co", "Cr", "Fe", "Ni"]
force_tolerance = {TOLERANCE}
potential = {{ pair_style = "eam/alloy", pair_coeff = "* * {POTENTIAL} Co Cr Fe Ni" }}
crystal = {{ lattice = "fcc", lattice_constant = 3.54 }}

[[cells]]
strain_grid = {{ uniaxial = {GRID}, shear = {GRID} }}
temperatures_K = []
"""


class BaselineScript:
    """A direct implementation of the protocol in LAMMPS commands, on the labeller's relaxed cell."""

    def __init__(self, sample, deformations):
        self.lammps, self.sample, self.deformations = start(), sample, deformations
        side = sample.state.lattice[0, 0]
        self.run_commands("units metal", f"region box prism 0 {side} 0 {side} 0 {side} 0 0 0", "create_box 4 box")
        self.run_commands("pair_style eam/alloy", f'pair_coeff * * "{find_potential_file(POTENTIAL)}" Co Cr Fe Ni')
        self.run_commands("neighbor 0.5 bin", "thermo_style custom pe")

    def run_commands(self, *commands):
        self.lammps.commands_list(list(commands))

    def compute_energies(self, site=None, chained=False):
        """The energy at each deformation, of the perfect cell or with this site empty."""
        state = self.sample.state
        is_occupied = np.arange(len(state.species)) != site
        self.set_atoms(state.lattice[0, 0], self.sample.frame.positions[is_occupied], state.species[is_occupied] + 1)
        self.run_commands("fix free all box/relax iso 0", f"minimize 0 {TOLERANCE} 1000 3000", "unfix free")
        low, high, *_ = self.lammps.extract_box()
        side, atoms = high[0] - low[0], self.lammps.numpy
        relaxed = (
            atoms.extract_atom("x")[: is_occupied.sum()] - low,
            atoms.extract_atom("type")[: is_occupied.sum()].copy(),
        )
        energies = [self.lammps.get_thermo("pe")]
        self.set_atoms(side, *relaxed)
        for previous, deformation in zip(self.deformations, self.deformations[1:], strict=False):
            if not chained or np.abs(deformation - previous).max() > 0.015:  # or another ray of the grid starts
                self.set_atoms(side, *relaxed)
            stretch, shear = side * deformation[0, :2]
            self.run_commands(
                f"change_box all x final 0 {stretch} xy final {shear} remap", f"minimize 0 {TOLERANCE} 1000 3000"
            )
            energies.append(self.lammps.get_thermo("pe"))
        return np.array(energies)

    def relax_substituted_cell(self, random):
        """One of the 48 relaxations that the chemical potentials take at each strain."""
        state = self.sample.state
        types = state.species + 1
        types[random.permutation(np.flatnonzero(types == 1))[:16]] = random.integers(2, 5)
        self.set_atoms(state.lattice[0, 0], self.sample.frame.positions, types)
        self.run_commands(f"minimize 0 {4 * TOLERANCE} 1000 3000")

    def set_atoms(self, side, positions, types):
        self.run_commands(
            "delete_atoms group all", f"change_box all x final 0 {side} y final 0 {side} z final 0 {side}"
        )
        self.run_commands("change_box all xy final 0")
        wrapped = np.clip(positions % side, 1e-9, side - 1e-9)
        self.lammps.create_atoms(len(types), None, types.tolist(), wrapped.ravel().tolist())
        assert self.lammps.get_natoms() == len(types)


def write_recipe(directory, cells, sites):
    (directory / "recipe.toml").write_text(f"{RECIPE}count = {cells}\nsites = {sites}\n")
    return directory / "recipe.toml"


def compare_with_script(directory, sites, script_sites):
    recipe = read_recipe(write_recipe(directory, 1, sites))
    start_time = time.process_time()
    dataset = label(recipe, directory / "one cell", progress=False)
    labeller_seconds = (time.process_time() - start_time) / dataset.compute_summary().labels
    states = dataset.read_states((0, 0))
    script = BaselineScript(dataset.read_sample((0, 0), 0), [state.deformation for state in states])
    perfect, selected_sites = script.compute_energies(), np.flatnonzero(states[0].labelled)[:script_sites]
    potentials = np.array([state.chemical_potentials[state.species[selected_sites]] for state in states])
    start_time, random = time.process_time(), np.random.default_rng(0)
    for _ in range(48):
        script.relax_substituted_cell(random)
    substitution_seconds = (time.process_time() - start_time) / sites
    rows = []
    for chained in (False, True):
        start_time = time.process_time()
        costs = np.array([script.compute_energies(site, chained) - perfect for site in selected_sites]).T
        script_seconds = (time.process_time() - start_time) / costs.size + substitution_seconds
        difference = 1e3 * np.abs([state.energy[selected_sites] for state in states] - (costs + potentials))
        rows.append(
            {
                "script": "each strain from the last" if chained else "as the protocol reads",
                "script (CPU ms a label)": 1e3 * script_seconds,
                "vacform (CPU ms a label)": 1e3 * labeller_seconds,
                "speed-up": script_seconds / labeller_seconds,
                "mean difference (meV)": difference.mean(),
                "largest (meV)": difference.max(),
            }
        )
    return rows


def measure_rank_scaling(directory, sites):
    recipe, rows = write_recipe(directory, 2, sites), []
    for ranks in (1, 2):
        command = [sys.executable, "-m", "vacform", "label", recipe, "-q", "-o", directory / f"{ranks} ranks"]
        start_time = time.perf_counter()
        subprocess.run([*build_mpirun_prefix(ranks), *command], check=True, stdout=subprocess.DEVNULL, timeout=900)
        rows.append({"ranks": ranks, "two cells, with start-up (s)": time.perf_counter() - start_time})
    return [row | {"speed-up": [*rows[0].values()][1] / [*row.values()][1]} for row in rows]


def measure_cutouts(repeats, site_count, reference_repeats, reference_site_count):
    """Tiles a relaxed 864-atom alloy `repeats` times per axis for the cut-outs, and fewer for the whole frame."""
    random, cell = np.random.default_rng(0), bulk("Ni", a=3.538, cubic=True).repeat(6)
    species = random.permutation(np.arange(len(cell)) % 4)
    with Engine(read_named_potential("eam/alloy", f"* * {POTENTIAL} Co Cr Fe Ni", ())) as engine:
        cell.positions = engine.minimise_positions(cell.cell.array, cell.positions, species, 1e-3)
        frame, start_time = cell.repeat(repeats), time.process_time()
        labeller = CutoutLabeller(engine, frame.cell.array, frame.positions, np.resize(species, len(frame)))
        setup_seconds, sites = time.process_time() - start_time, random.choice(len(frame), site_count, replace=False)
        start_time = time.process_time()
        energies = labeller.label_sites(sites)[0]
        label_seconds = (time.process_time() - start_time) / site_count

        def compute_minimum_energy(atoms, kept):
            arguments = atoms.positions[kept], np.resize(species, len(atoms))[kept]
            return engine.evaluate_forces(engine.minimise_positions(atoms.cell.array, *arguments, TOLERANCE / 3)).energy

        reference = cell.repeat(reference_repeats)
        intact_energy, start_time = compute_minimum_energy(reference, slice(None)), time.process_time()
        expected = [
            compute_minimum_energy(reference, np.arange(len(reference)) != site % len(cell)) - intact_energy
            for site in sites[:reference_site_count]
        ]
    return {
        "atoms": len(frame),
        "set-up (CPU s)": setup_seconds,
        "cut-out (CPU ms a label)": 1e3 * label_seconds,
        "whole frame's atoms": len(reference),
        "whole frame (CPU ms a label)": 1e3 * (time.process_time() - start_time) / reference_site_count,
        "largest difference (meV)": 1e3 * np.abs(energies[:reference_site_count] - expected).max(),
    }


def measure_comparisons(settings):
    with TemporaryDirectory() as directory:
        row = compare_with_script(Path(directory), *((4, 1) if settings.quick else (256, 4)))[-1]
    labeller_seconds, script_seconds = (row[f"{side} (CPU ms a label)"] / 1e3 for side in ("vacform", "script"))
    yield Comparison("labelling", "Python", 256, "label", labeller_seconds, "a tuned LAMMPS script", script_seconds)

    repeats = 1 if settings.quick else 3
    row = measure_cutouts(repeats, 4 if settings.quick else 100, repeats, 1 if settings.quick else 4)
    cutout_seconds, whole_seconds = (row[f"{side} (CPU ms a label)"] / 1e3 for side in ("cut-out", "whole frame"))
    baseline = "LAMMPS's minimize"
    yield Comparison("labelling a frame", "Python", row["atoms"], "label", cutout_seconds, baseline, whole_seconds)

    model = vacform.load("CoCrFeNi")
    atoms = build_hot_crystal(model, 4)
    predicted = measure_seconds(lambda: model.predict(atoms), 0.2) / len(atoms)
    yield Comparison("vacancy energies", "Python", 256, "atom", predicted, "direct relaxation", script_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sites", type=int, default=256, help="the number of sites for the labeller, up to 256")
    parser.add_argument("--script-sites", type=int, default=8, help="the number of sites for the script")
    parser.add_argument("--no-ranks", action="store_true", help="skip the runs on one and two ranks")
    parser.add_argument("--only-cutouts", action="store_true", help="run only the million-atom frame")
    arguments = parser.parse_args()
    print(format_table([measure_cutouts(11, 300, 3, arguments.script_sites)], 2) + "\n", flush=True)
    if arguments.only_cutouts:
        return
    with TemporaryDirectory() as directory:
        print(
            format_table(compare_with_script(Path(directory), arguments.sites, arguments.script_sites), 2), flush=True
        )
        if not arguments.no_ranks:
            print("\n" + format_table(measure_rank_scaling(Path(directory), arguments.sites), 2))


if __name__ == "__main__":
    main()
