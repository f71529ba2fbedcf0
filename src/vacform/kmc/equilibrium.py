"""The equilibrium vacancy concentration of the simulated crystal, and the vacancy binding that invalidates it."""

import numpy as np
from ase import units
from numpy.typing import NDArray

from vacform import _core
from vacform.crystal.site_map import VACANT, get_offsets_through_shell
from vacform.errors import VacformError
from vacform.inference.vacancy import EV_PER_GPA_A3, NativeVacancyModel
from vacform.kmc.schedule import BLOCK_COUNT
from vacform.kmc.walk import Arrays, System

MAX_FULLY_SAMPLED_SITES = 32_000
SUBSAMPLED_SITES = 4_000
MIN_ANSWERED_FRACTION = 0.98
BOUND_SHELLS = 2  # a vacancy with another one in these shells counts as bound
_MAX_BINDING_INTERVALS = 2000
_BIN_WIDTH = 0.1  # Å³; the concentration's binning error is 0.3% at 30 GPa and 800 K
_MIN_VOLUME, _BIN_COUNT = -10.0, 400
HISTOGRAM_SHAPE = (_BIN_COUNT + 1, 2)


def sample_formation(system: System, model: NativeVacancyModel, arrays: Arrays) -> NDArray[np.float32]:
    """Return rows of energy, volume, a flag and sigma. The flag is 1 if answered, 0 if not, and -1 near a vacancy."""
    mapping, site_count = system.mapping, len(system.mapping)
    rng = np.random.default_rng([system.seed, arrays["hops"]])
    is_subsampled = site_count > MAX_FULLY_SAMPLED_SITES
    sites = rng.integers(site_count, size=SUBSAMPLED_SITES) if is_subsampled else np.arange(site_count)
    translation = np.full(VACANT + 1, VACANT, np.uint8)
    translation[: len(system.model.elements)] = [
        model.elements.index(element) if element in model.elements else VACANT for element in system.model.elements
    ]
    values = _core.LatticeState(mapping.crystal, translation[arrays["occupancy"]], None, model.core).compute_formation(
        sites
    )
    # Near a vacancy, the model gives the formation energy of a pair.
    excluded = mapping.get_neighbours(
        arrays["vacancies"], [(0, 0, 0), *get_offsets_through_shell(mapping.lattice, BOUND_SHELLS)]
    )
    flags = np.where(np.isin(sites, excluded), -1, values["answered"])
    return np.column_stack([values["energy"], values["volume"], flags, values["sigma"]]).astype(np.float32)


def make_formation_histogram(rows: NDArray, temperature_K: float) -> NDArray[np.float64]:
    """Reduce rows of `sample_formation` to sums that add across samples, and still allow any pressure.

    For each bin of formation volume V, the columns are the sums of w = exp(-energy / kT) and of w V. A last row has the
    number of answered sites and of all sites that are not near a vacancy.
    """
    energy, volume = rows[rows[:, 2] == 1, :2].astype(float).T
    bins = np.clip((volume - _MIN_VOLUME) // _BIN_WIDTH, 0, _BIN_COUNT - 1).astype(int)
    weights = np.exp(-energy / (units.kB * temperature_K))
    sums = [np.bincount(bins, values, _BIN_COUNT) for values in (weights, weights * volume)]
    site_counts = np.array([len(energy), np.count_nonzero(rows[:, 2] >= 0)], float)
    return np.vstack([np.column_stack(sums), site_counts])


def compute_concentrations(histograms: NDArray, temperature_K: float, pressure_GPa: float, model_name: str) -> NDArray:
    """Return the mean over sites of exp(-H/kT), for each of the `histograms`."""
    answered_counts, site_counts = histograms[:, -1].T
    if not site_counts.all():
        raise VacformError("every site is within two shells of a vacancy, expected a dilute cell")
    if (fraction := (answered_counts / site_counts).min()) < MIN_ANSWERED_FRACTION:
        raise VacformError(f"{1 - fraction:.0%} of the sites are outside the domain of the vacancy model {model_name}")
    weights, weighted_volumes = np.moveaxis(histograms[:, :-1], -1, 0)
    volumes = np.divide(weighted_volumes, weights, out=np.zeros_like(weights), where=weights > 0)
    # Differences of cumulative histograms can leave rounding noise in an empty bin.
    volumes = np.clip(volumes, _MIN_VOLUME, _MIN_VOLUME + _BIN_COUNT * _BIN_WIDTH)
    exponents = -pressure_GPa * EV_PER_GPA_A3 * volumes / (units.kB * temperature_K)
    return (weights * np.exp(exponents)).sum(axis=1) / answered_counts


def estimate_formation_error(rows: NDArray, temperature_K: float, pressure_GPa: float) -> float:
    """Return the Boltzmann-weighted mean of the vacancy model's sigma over rows of `sample_formation`, in eV."""
    energy, volume, _, sigma = rows[rows[:, 2] == 1].astype(float).T
    if not len(energy):
        return np.nan
    enthalpy = energy + pressure_GPa * EV_PER_GPA_A3 * volume
    return float(np.average(sigma, weights=np.exp((enthalpy.min() - enthalpy) / (units.kB * temperature_K))))


def sum_bound_displacements(system: System, paths: NDArray, final_sites: NDArray, final_paths: NDArray) -> NDArray:
    """Return, for each block, the squared displacement of bound vacancies and of all vacancies.

    `paths` is [sample, vacancy, 3]. Displacement is the weight since a few mobile pairs can dominate the transport.
    """
    if system.vacancy_count == 1:
        return np.tile([0.0, 1.0], (BLOCK_COUNT, 1))
    mapping, offsets = system.mapping, get_offsets_through_shell(system.mapping.lattice, BOUND_SHELLS)
    starts = np.unique(np.linspace(0, len(paths) - 2, _MAX_BINDING_INTERVALS).astype(int))
    sites = np.column_stack(
        [
            mapping.get_neighbours([site], paths[starts, vacancy] - final_paths[vacancy])[0]
            for vacancy, site in enumerate(final_sites)
        ]
    )
    is_bound = np.array([np.isin(mapping.get_neighbours(row, offsets), row).any(axis=1) for row in sites])
    squares = (((paths[starts + 1] - paths[starts]) @ mapping.axes) ** 2).sum(axis=2)
    rows = np.column_stack([(squares * is_bound).sum(axis=1), squares.sum(axis=1)])
    return np.array([block.sum(axis=0) for block in np.array_split(rows, BLOCK_COUNT)])
