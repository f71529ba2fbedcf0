"""Writes the reference labels of test_accuracy.py: `python tests/accuracy/make_labels.py [SET...]`.

It uses plain LAMMPS and ASE, and shares no code with vacform's labeller. Vacancy labels follow the four steps of
docs/reference/definitions.md, with `fix box/relax` at each site. No model is trained or selected on these cells.
"""

import sys
from itertools import permutations
from pathlib import Path

import ase.io
import numpy as np
from ase import units
from ase.build import bulk, fcc111, make_supercell
from ase.calculators.lammps import Prism
from ase.calculators.lammpslib import LAMMPSlib
from ase.geometry import find_mic, get_duplicate_atoms
from ase.mep import NEB
from ase.optimize import FIRE

from vacform.lammps import start
from vacform.lammps.potentials import search_potential_file

LABEL_DIRECTORY = Path(__file__).with_name("labels")
SITE_COUNT = 48
DEFORMATION = np.array([[0.96, 0.03, 0], [0, 1.01, 0], [0, 0, 1]])
FORCE_TOLERANCE = 0.02  # eV/Å, on the 2-norm
FARKAS = ("eam/alloy", "FeNiCrCoCu-heafixed.setfl", "Co Cr Fe Ni")
CHOI = ("meam", "library.meam Co Ni Cr Fe Mn CoNiCrFeMn.meam", "Co Cr Fe Mn Ni")
WANG = ("meam", "library_2nn.meam Mo Co Ni V Fe Al Cr MoCoNiVFeAlCr_2nn.meam", "Co Cr Fe Ni")
STARIKOV = ("adp", "W_Mo_Nb.adp.alloy", "Mo Nb W")
LI = ("snap", "Ta-W-Nb-Mo.snapcoeff Ta-W-Nb-Mo.snapparam", "Mo Nb Ta W")


class Simulator:
    """One LAMMPS instance. Each method returns new `Atoms`, with `energy` and `pressure_GPa` in their info."""

    def __init__(self, pair_style, arguments, elements):
        self.elements = elements.split()
        arguments = " ".join(str(search_potential_file(token) or token) for token in arguments.split())
        self.pair_commands = [f"pair_style {pair_style}", f"pair_coeff * * {arguments} {elements}"]
        self.lammps = start()
        setup = ["units metal", "atom_modify map array sort 0 0", "region box prism 0 20 0 20 0 20 0 0 0"]
        self.lammps.commands_list([*setup, f"create_box {len(self.elements)} box", *self.pair_commands])
        self.lammps.commands_list(["mass * 60", "neighbor 1.0 bin", "thermo_style custom pe press", "timestep 0.004"])

    def run_commands(self, atoms, *commands):
        prism = Prism(atoms.cell.array)
        box = "x final 0 {} y final 0 {} z final 0 {} xy final {} xz final {} yz final {}"
        self.lammps.commands_list(["delete_atoms group all", "change_box all " + box.format(*prism.get_lammps_prism())])
        positions = np.clip(atoms.get_scaled_positions(), 1e-9, 1 - 1e-9) @ prism.cell
        types = [self.elements.index(symbol) + 1 for symbol in atoms.symbols]
        self.lammps.create_atoms(len(atoms), range(1, len(atoms) + 1), types, positions.ravel().tolist())
        self.lammps.commands_list(list(commands))
        lower, upper, xy, yz, xz, *_ = self.lammps.extract_box()
        x, y, z = np.subtract(upper, lower)
        result = atoms.copy()
        result.cell = np.array([[x, 0, 0], [xy, y, 0], [xz, yz, z]]) @ prism.rot_mat.T
        result.positions = (np.reshape(self.lammps.gather_atoms("x", 1, 3), (-1, 3)) - lower) @ prism.rot_mat.T
        pressure = self.lammps.get_thermo("press") * units.bar / units.GPa
        result.info = {"energy": self.lammps.get_thermo("pe"), "pressure_GPa": pressure}
        return result

    def relax_structure(self, atoms, box_mode=None):
        minimize = f"minimize 0 {FORCE_TOLERANCE} 2000 6000"
        if box_mode is None:
            return self.run_commands(atoms, minimize)
        return self.run_commands(
            atoms, f"fix cell all box/relax {box_mode} 0 vmax 0.002", minimize, minimize, "unfix cell"
        )

    def run_dynamics(self, atoms, temperature_K):
        thermostat = f"fix thermostat all langevin {temperature_K} {temperature_K} 0.2 5 zero yes"
        dynamics = [f"velocity all create {2 * temperature_K} 4", "fix move all nve", thermostat, "run 250"]
        return self.run_commands(atoms, *dynamics, "unfix move", "unfix thermostat")


def assign_random_elements(atoms, elements, random):
    atoms.symbols = random.permutation(np.resize(elements, len(atoms)))
    return atoms


def deform_cell(atoms, deformation):
    deformed = atoms.copy()
    deformed.set_cell(atoms.cell.array @ deformation.T, scale_atoms=True)
    return deformed


def remove_atom(atoms, index):
    return atoms[np.arange(len(atoms)) != index]


def compute_chemical_potentials(simulator, crystal, random):
    """Fits mu to substitutions of every atom by every other element, in batches of 16, and to the total energy."""
    elements, counts = np.unique(list(crystal.symbols), return_counts=True)
    rows, substitution_energies = [], []
    for old, new in permutations(elements, 2):
        indices = random.permutation(crystal.symbols.search(old))
        for batch in np.array_split(indices, round(len(indices) / 16)):
            substituted = crystal.copy()
            substituted.symbols[batch] = [new] * len(batch)
            rows.append(1.0 * (elements == new) - (elements == old))
            substitution_energies.append(
                (simulator.relax_structure(substituted).info["energy"] - crystal.info["energy"]) / len(batch)
            )
    relative = np.linalg.lstsq(rows, substitution_energies)[0]
    return dict(zip(elements, relative + (crystal.info["energy"] - counts @ relative) / len(crystal), strict=True))


def build_frames(simulator, case, host, energies, volumes, temperatures_K):
    """Returns the relaxed host and its thermal copies, which share its labels."""
    frames = {"relaxed": host.copy()} | {f"{value} K": simulator.run_dynamics(host, value) for value in temperatures_K}
    for variant, frame in frames.items():
        frame.arrays |= {"reference_energy": energies, "reference_volume": volumes}
        frame.info = {"case": f"{case}, {variant}"}
    return list(frames.values())


def label_crystal(simulator, case, atoms, random):
    perfect = simulator.relax_structure(atoms, "iso")
    sites = random.choice(len(atoms), SITE_COUNT, replace=False)
    defective = [simulator.relax_structure(remove_atom(perfect, site), "iso") for site in sites]
    frames = []
    for name, deformation, temperatures_K in ("unstrained", np.eye(3), ()), ("strained", DEFORMATION, (900,)):
        host = simulator.relax_structure(deform_cell(perfect, deformation))
        mu = compute_chemical_potentials(simulator, host, random)
        energies, volumes = np.full((2, len(atoms)), np.nan)
        for site, cell in zip(sites, defective, strict=True):
            final = simulator.relax_structure(deform_cell(cell, deformation))
            energies[site] = final.info["energy"] - host.info["energy"] + mu[atoms.symbols[site]]
            volumes[site] = final.get_volume() - host.get_volume() * (1 - 1 / len(atoms))
        frames += build_frames(simulator, f"{case}{name}", host, energies, volumes, temperatures_K)
    return frames


def build_defective_cells(a):
    """Yields each case's name, its atoms, the mode of `box/relax`, and each atom's distance from the defect."""
    slab = fcc111("Ni", (4, 6, 9), a, orthogonal=True, periodic=True, vacuum=8)
    heights = slab.positions[:, 2] - slab.positions[:, 2].mean()
    yield "surface", slab, None, heights.max() - np.abs(heights)

    # Without one (111) plane, the periodic stacking ABC...AB has an intrinsic fault at the cell's boundary.
    fault = fcc111("Ni", (4, 6, 11), a, orthogonal=True, periodic=True)
    heights = fault.positions[:, 2] - fault.positions[:, 2].mean()
    yield "stacking fault", fault, "aniso", heights.max() - np.abs(heights)

    void = bulk("Ni", "fcc", a=a, cubic=True).repeat(4)
    radii = void.get_distances(0, range(len(void)), mic=True)
    yield "void", void[radii > 0.8 * a], "iso", radii[radii > 0.8 * a]

    # A Σ5 (210) tilt bicrystal: the upper half of the cell is the mirror image of the lower half.
    grain = make_supercell(bulk("Ni", "fcc", a=a, cubic=True), [[0, 0, 3], [1, -2, 0], [8, 4, 0]]).repeat((1, 2, 1))
    fractions = np.round(grain.get_scaled_positions(), 6) % 1
    lower = fractions[fractions[:, 2] < 0.5 + 1e-5]
    fractions = np.vstack([lower, lower * [1, 1, -1] % 1])
    boundary = ase.Atoms(["Ni"] * len(fractions), scaled_positions=fractions, cell=grain.cell.lengths(), pbc=True)
    get_duplicate_atoms(boundary, cutoff=1.8, delete=True)
    heights = boundary.get_scaled_positions()[:, 2]
    yield "grain boundary", boundary, "aniso", np.abs((heights + 0.25) % 0.5 - 0.25)


def label_defects(simulator, crystal, random):
    """Labels the sites nearest to each defect at zero pressure, except those where the vacancy is unstable."""
    crystal = simulator.relax_structure(crystal, "iso")
    mu, frames = compute_chemical_potentials(simulator, crystal, random), []
    for case, atoms, box_mode, distances in build_defective_cells((4 * crystal.get_volume() / len(crystal)) ** (1 / 3)):
        host = simulator.relax_structure(assign_random_elements(atoms, simulator.elements, random), box_mode)
        host = simulator.relax_structure(simulator.run_dynamics(host, 600), box_mode)
        energies, volumes = np.full((2, len(host)), np.nan)
        for site in np.argsort(distances + random.normal(0, 1e-3, len(host)))[:SITE_COUNT]:
            initial = remove_atom(host, site)
            final = simulator.relax_structure(initial)
            if find_mic(final.positions - initial.positions, host.cell)[1].max() < 0.6:
                energies[site] = final.info["energy"] - host.info["energy"] + mu[host.symbols[site]]
        frames += build_frames(simulator, case, host, energies, volumes, (300,))
    return frames


def label_vacancies(potential, structure_type, a, repeat, random, include_defects=False):
    simulator = Simulator(*potential)
    template = bulk("Ni", structure_type, a=a, cubic=True).repeat(repeat)
    crystal = assign_random_elements(template.copy(), simulator.elements, random)
    frames = label_crystal(simulator, "", crystal, random)
    if include_defects:
        frames += label_crystal(
            simulator, "CoCrNi, ", assign_random_elements(template, ["Co", "Cr", "Ni"], random), random
        )
        frames += label_defects(simulator, crystal, random)
    return frames


def label_barriers(random):
    """Each row of `hops` is the vacant site, the jumping atom, the climbing-image barrier and the energy change."""
    simulator = Simulator(*FARKAS)
    atom_types = {element: index for index, element in enumerate(simulator.elements, 1)}
    calculator = LAMMPSlib(lmpcmds=simulator.pair_commands, atom_types=atom_types, keep_alive=True)
    crystal = assign_random_elements(bulk("Ni", "fcc", a=3.54, cubic=True).repeat(4), simulator.elements, random)
    crystal, frames = simulator.relax_structure(crystal, "iso"), []
    for case, deformation in ("unstrained", np.eye(3)), ("strained", DEFORMATION):
        host, hops = simulator.relax_structure(deform_cell(crystal, deformation)), []
        for site in random.choice(len(host), 16, replace=False):
            jumper = random.choice(np.argsort(host.get_distances(site, range(len(host)), mic=True))[1:13])
            moved = host.copy()
            moved.positions[jumper] = host.positions[site]
            initial, final = (simulator.relax_structure(remove_atom(atoms, site)) for atoms in (host, moved))
            images = [initial, initial.copy(), final]
            for image in images:
                image.calc = calculator
            band = NEB(images, climb=True, method="improvedtangent", allow_shared_calculator=True)
            band.interpolate(mic=True)
            assert FIRE(band, logfile=None).run(fmax=0.01, steps=400)
            barrier = images[1].get_potential_energy() - initial.info["energy"]
            hops.append([site, jumper, barrier, final.info["energy"] - initial.info["energy"]])
        for variant, frame in ("relaxed", host), ("900 K", simulator.run_dynamics(host, 900)):
            frame.info = {"case": f"{case}, {variant}", "hops": np.ravel(hops)}
            frames.append(frame)
    return frames


def label_lattice_energies(random):
    """Random 54-atom cells on ideal sites, with their energy after a full relaxation."""
    simulator, frames = Simulator(*LI), []
    for _ in range(12):
        atoms = bulk("Mo", "bcc", a=3.23, cubic=True).repeat(3)
        atoms.symbols = random.choice(simulator.elements, len(atoms))
        atoms.info = {"reference_energy": simulator.relax_structure(atoms, "tri").info["energy"]}
        frames.append(atoms)
    return frames


LABEL_SETS = {
    "farkas2018": lambda random: label_vacancies(FARKAS, "fcc", 3.54, 4, random, include_defects=True),
    "choi2018": lambda random: label_vacancies(CHOI, "fcc", 3.59, 4, random),
    "wang2023": lambda random: label_vacancies(WANG, "fcc", 3.56, 4, random),
    "starikov2024": lambda random: label_vacancies(STARIKOV, "bcc", 3.2, 5, random),
    "farkas2018-barriers": label_barriers,
    "li2020-energies": label_lattice_energies,
}

if __name__ == "__main__":
    for set_name in sys.argv[1:] or LABEL_SETS:
        labelled_frames = LABEL_SETS[set_name](np.random.default_rng(2027))
        columns = ["symbols", "positions", *(key for key in labelled_frames[0].arrays if key.startswith("reference"))]
        path = LABEL_DIRECTORY / f"{set_name}.extxyz.gz"
        ase.io.write(path, labelled_frames, columns=columns, write_results=False, parallel=False)
