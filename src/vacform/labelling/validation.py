"""The comparison of a model with direct relaxations of sampled sites in a user's frames."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from itertools import chain, islice
from typing import Any

import numpy as np
from ase import Atoms, units
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from vacform.crystal.structure_types import OTHER, STRUCTURE_NAMES, classify_thermal_structure_types
from vacform.errors import VacformError
from vacform.inference.registry import ModelOrName, load_vacancy_model
from vacform.inference.vacancy import VacancyModel
from vacform.labelling.cutout import PRECISE_MAX_REMAINDER
from vacform.labelling.engine import Engine
from vacform.labelling.input_structures import prepare_frame, read_named_frames
from vacform.labelling.model_potential import check_model_potential, find_model_potential
from vacform.labelling.regions import FrameQuencher
from vacform.labelling.reservoir import RESERVOIR_RADIUS, Reservoir, measure_reservoir
from vacform.labelling.selection import interleave_sites
from vacform.labelling.validation_report import SITE_DTYPE, ValidationReport
from vacform.support.mpi import get_world_communicator, run_collective

type FrameSource = Atoms | str | os.PathLike[str]

# A type with fewer atoms than this fraction of the disordered ones is mostly chance motifs, and gets fewer sites.
_RARE_TYPE_FRACTION = 0.1
_PATCH_SIZE = 8  # sites per quenched sphere of a large frame
_WHOLE_RESERVOIR_BATCH_COUNT = 4
_MAX_RESERVOIR_SPHERES = 16  # of a large frame, which has one for each patch up to this number


def validate(
    model: ModelOrName,
    frames: FrameSource | Iterable[FrameSource],
    *,
    sites: int = 200,
    every: int = 1,
    types: Sequence[str] | None = None,
    pbc: ArrayLike | None = None,
    pair_style: str | None = None,
    pair_coeff: str | Sequence[str] | None = None,
    seed: int = 1,
    comm: Any = None,
    progress: bool = True,
) -> ValidationReport:
    """Compare a vacancy model with direct relaxations, at random sites of each structure type in the given frames.

    The model sees each frame as it is, and the direct values are those of its quench at fixed cell.

    Args:
        model: A model, a bundled model's name, or a path.
        frames: Structure files or `ase.Atoms`, of any size, temperature and periodicity.
        sites: The number of sites per frame, divided equally among its common structure types.
        every: The frame stride, across files.
        types: One element per atom type, for files without element names.
        pbc: Replaces the frames' periodicity.
        pair_style: The arguments of LAMMPS's `pair_style`. The default is the model's.
        pair_coeff: The arguments of its `pair_coeff`, or a list of such. The default is the model's, whose files are
            searched in the working directory, `LAMMPS_POTENTIALS` and LAMMPS's own potentials.
        seed: The seed of the sample of sites.
        comm: The mpi4py communicator whose ranks share the sites (default: `COMM_WORLD`). The call is collective, and
            its result does not depend on the rank count.
        progress: Whether to show a progress bar.

    Raises:
        VacformError: If a frame is invalid, or the potential is not found or is not the model's.
    """
    for name, value, minimum in (("sites", sites, 1), ("every", every, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < minimum:
            raise VacformError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    comm = get_world_communicator() if comm is None else comm
    vacancy_model = load_vacancy_model(model)
    potential = find_model_potential(vacancy_model, pair_style, pair_coeff)
    named_frames, tables = islice(enumerate(_iterate_frames(frames, types)), 0, None, every), []
    with (
        threadpool_limits(1),
        Engine(potential) as engine,
        tqdm(unit="site", total=0, smoothing=0, disable=not progress or comm.rank > 0) as bar,
    ):
        is_potential_checked = check_model_potential(vacancy_model, potential, engine)
        for frame_index, (frame_name, atoms) in named_frames:
            if pbc is not None:
                atoms = Atoms(atoms, pbc=pbc)
            comparison = _FrameComparison(vacancy_model, engine, atoms, frame_name, [seed, frame_index])
            tables.append(comparison.compare_sites(sites, comm, bar))
            tables[-1]["frame"] = frame_index
    if not tables:
        raise VacformError("frames is empty: pass a structure file or an ase.Atoms")
    return ValidationReport(
        vacancy_model.name, np.concatenate(tables), vacancy_model.has_removal_energy, is_potential_checked
    )


def _iterate_frames(
    frames: FrameSource | Iterable[FrameSource], types: Sequence[str] | None
) -> Iterator[tuple[str, Atoms]]:
    for number, source in enumerate([frames] if isinstance(frames, Atoms | str | os.PathLike) else frames, 1):
        yield from [(f"frame {number}", source)] if isinstance(source, Atoms) else read_named_frames([source], types)


class _FrameComparison:
    """Every rank selects the same tasks, and computes every `comm.size`-th of them."""

    def __init__(self, model: VacancyModel, engine: Engine, atoms: Atoms, frame_name: str, seed: list[int]) -> None:
        self._model, self._engine, self._atoms, self._frame_name, self._seed = model, engine, atoms, frame_name, seed
        self._quencher = FrameQuencher(prepare_frame(atoms, frame_name, engine.elements), engine.elements)
        # With explicit chemical potentials, of any value, sigma covers the removal energy's thermal noise in full.
        options: dict[str, Any] = (
            {"chemical_potentials": dict.fromkeys(model.elements, 0.0)} if model.has_removal_energy else {}
        )
        self._predicted = model.predict(atoms, outside="keep", threads=1, **options)

    def compare_sites(self, site_count: int, comm: Any, bar: tqdm) -> np.ndarray:
        """Return one `SITE_DTYPE` record per site, by atom index."""
        quencher, random = self._quencher, np.random.default_rng(self._seed)
        if quencher.is_whole:
            region = quencher.quench_region(self._engine, 0)
            self._types, self._labeller = (
                region.classify_rows(),
                region.create_labeller(self._engine, PRECISE_MAX_REMAINDER),
            )
        else:
            self._types = classify_thermal_structure_types(quencher.atoms.positions, quencher.atoms.cell.array)
        shuffled = random.permutation(len(self._types))
        strata = [shuffled[self._types[shuffled] == structure_type] for structure_type in range(len(STRUCTURE_NAMES))]
        weights = [min(1.0, (len(stratum) + 1) / (_RARE_TYPE_FRACTION * len(strata[OTHER]) + 1)) for stratum in strata]
        counts = np.bincount(self._types[interleave_sites(strata, weights)[:site_count]], minlength=len(strata))
        size = 1 if quencher.is_whole else _PATCH_SIZE
        tasks = [
            (stratum[start], min(size, int(count) - start))
            for stratum, count in zip(strata, counts, strict=True)
            for start in range(0, count, size)
        ]
        bar.total += counts.sum()
        final_count = bar.n + counts.sum()

        def relax_local_sites() -> list[np.ndarray]:
            tables = []
            for centre, count in tasks[comm.rank :: comm.size]:
                tables.append(self._relax_sites(centre, count))
                bar.update(min(count * comm.size, final_count - bar.n))
            return tables

        sphere_count = min(len(tasks), _MAX_RESERVOIR_SPHERES)
        reservoir = None if self._model.has_removal_energy else self._measure_reservoir(shuffled, sphere_count, comm)
        table = np.concatenate(list(chain.from_iterable(run_collective(comm, relax_local_sites))))
        bar.update(final_count - bar.n)
        table = np.sort(table, order=["atom", "direct_removal_energy"])
        table = table[np.unique(table["atom"], return_index=True)[1]]  # patches may overlap
        self._fill_predictions(table, reservoir)
        return table

    def _relax_sites(self, centre: int, count: int) -> np.ndarray:
        """Relax up to `count` random sites near `centre` that have its structure type after the quench."""
        quencher, structure_type = self._quencher, self._types[centre]
        if quencher.is_whole:
            sites = rows = np.array([centre])
            labeller = self._labeller
        else:
            region = quencher.quench_region(self._engine, centre)
            labeller = region.create_labeller(self._engine, PRECISE_MAX_REMAINDER)
            sites = np.random.default_rng([*self._seed, centre]).permutation(quencher.find_patch_sites(centre))
            types = region.classify_rows(region.find_rows(sites))
            if structure_type not in types:  # only thermal displacements gave `centre` its type
                structure_type = types[0]
            sites = sites[types == structure_type][:count]
            rows = region.find_rows(sites)
        table = np.zeros(len(sites), SITE_DTYPE)
        table["atom"], table["structure_type"] = sites, STRUCTURE_NAMES[structure_type]
        table["direct_removal_energy"], table["direct_stability"] = labeller.label_sites(rows)
        return table

    def _measure_reservoir(self, shuffled: np.ndarray, sphere_count: int, comm: Any) -> Reservoir:
        """Return the mean reservoir of the frame's crystalline atoms."""
        quencher, engine = self._quencher, self._engine
        prototype_name = self._model.metadata.domain.structure_type or "fcc"

        def measure_around(centre: int) -> Reservoir:
            region, random = quencher.quench_region(engine, centre), np.random.default_rng([*self._seed, centre])
            rows, batch_count = np.arange(len(region.atoms)), _WHOLE_RESERVOIR_BATCH_COUNT
            if not quencher.is_whole:
                rows, batch_count = region.finder.find_sphere(0, RESERVOIR_RADIUS * quencher.spacing).atoms, 1
            labeller = region.create_labeller(engine)
            return measure_reservoir(engine, labeller, region, rows, prototype_name, random, batch_count)

        centres = shuffled[self._types[shuffled] != OTHER][: 1 if quencher.is_whole else sphere_count]
        results = run_collective(
            comm, lambda: {centre: measure_around(centre) for centre in centres[comm.rank :: comm.size]}
        )
        by_centre = dict(chain.from_iterable(result.items() for result in results))
        reservoirs = [by_centre[centre] for centre in centres if np.isfinite(by_centre[centre].pressure)]
        if not reservoirs:
            raise VacformError(
                f"{self._frame_name} has too few {prototype_name} atoms for chemical potentials, which the model "
                f"{self._model.name} needs because it has no removal energy: use a model that has one"
            )
        potentials, pressures, volumes = (
            np.ma.masked_invalid(values) for values in zip(*map(astuple, reservoirs, strict=True), strict=True)
        )
        return Reservoir(potentials.mean(axis=0).filled(np.nan), pressures.mean(), volumes.mean())

    def _fill_predictions(self, table: np.ndarray, reservoir: Reservoir | None) -> None:
        predicted, sites = self._predicted, table["atom"]
        if reservoir is None:
            removal_energy, stability = predicted.removal_energy[sites], predicted.stability[sites]
        else:
            enthalpy = predicted.enthalpy(pressure_GPa=reservoir.pressure / units.GPa)[sites]
            removal_energy, stability = enthalpy - reservoir.enthalpy_offsets[self._quencher.species[sites]], np.nan
        table["element"], table["answered"] = list(self._atoms.symbols[sites]), predicted.answered[sites]
        table["x"], table["y"], table["z"] = self._atoms.positions[sites].T
        for name, values in (
            ("removal_energy", removal_energy),
            ("sigma", predicted.sigma[sites]),
            ("stability", stability),
        ):
            table[name] = np.where(table["answered"], values, np.nan)
