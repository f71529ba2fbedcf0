"""Every bundled model against labels that make_labels.py computed with plain LAMMPS. The limits are absolute."""

from functools import cache
from pathlib import Path

import ase.io
import numpy as np
import pytest

import vacform

# Model: its label set, and for each case the maximum mean absolute errors of the energy (eV) and the volume (Å³).
VACANCY_LIMITS = {
    "CoCrFeNi": (
        "farkas2018",
        {
            "unstrained, relaxed": (0.005, 0.08),
            "strained, relaxed": (0.008, 0.08),
            "strained, 900 K": (0.018, 0.1),
            "CoCrNi, unstrained, relaxed": (0.005, 0.08),
            "CoCrNi, strained, relaxed": (0.008, 0.08),
            "CoCrNi, strained, 900 K": (0.018, 0.1),
            "stacking fault, relaxed": (0.013, None),
            "stacking fault, 300 K": (0.015, None),
            "surface, relaxed": (0.015, None),
            "surface, 300 K": (0.02, None),
            "void, relaxed": (0.022, None),
            "void, 300 K": (0.033, None),
            "grain boundary, relaxed": (0.11, None),
            "grain boundary, 300 K": (0.17, None),
        },
    ),
    "CoCrFeNi-deepsets": (
        "farkas2018",
        {"unstrained, relaxed": (0.026, 0.26), "strained, relaxed": (0.037, 0.32), "strained, 900 K": (0.042, 0.35)},
    ),
    "CoCrFeNi-Wang2023": (
        "wang2023",
        {"unstrained, relaxed": (0.034, 0.2), "strained, relaxed": (0.07, 0.21), "strained, 900 K": (0.08, 0.21)},
    ),
    "CoCrFeMnNi": (
        "choi2018",
        {"unstrained, relaxed": (0.03, 0.19), "strained, relaxed": (0.047, 0.19), "strained, 900 K": (0.11, 0.24)},
    ),
    "MoNbW": (
        "starikov2024",
        {"unstrained, relaxed": (0.016, 0.45), "strained, relaxed": (0.042, 0.5), "strained, 900 K": (0.068, 0.56)},
    ),
}
BARRIER_MODEL, MAX_BARRIER_ERROR = "CoCrFeNi-barriers", 0.026
LATTICE_ENERGY_MODEL, MAX_ENERGY_RMSE_PER_ATOM = "MoNbTaW-energy", 0.002


@cache
def read_labels(set_name):
    return ase.io.read(Path(__file__).with_name("labels") / f"{set_name}.extxyz.gz", ":", parallel=False)


def test_every_bundled_model_has_limits():
    assert {*VACANCY_LIMITS, BARRIER_MODEL, LATTICE_ENERGY_MODEL} == set(vacform.shipped_models())


@pytest.mark.parametrize(
    ("name", "case"), [(name, case) for name, (_, limits) in VACANCY_LIMITS.items() for case in limits]
)
def test_vacancy_errors_are_within_limits(name, case):
    set_name, limits = VACANCY_LIMITS[name]
    (frame,) = (frame for frame in read_labels(set_name) if frame.info["case"] == case)
    sites = vacform.load(name).predict(frame)
    labelled = np.isfinite(frame.arrays["reference_energy"])
    assert sites.answered[labelled].mean() >= 0.95
    selected = labelled & sites.answered
    max_energy_error, max_volume_error = limits[case]
    assert np.abs(sites.energy - frame.arrays["reference_energy"])[selected].mean() < max_energy_error
    if max_volume_error:
        assert np.abs(sites.volume - frame.arrays["reference_volume"])[selected].mean() < max_volume_error


@pytest.mark.parametrize("frame", read_labels("farkas2018-barriers"), ids=lambda frame: frame.info["case"])
def test_barrier_errors_are_within_limits(frame):
    sites, jumpers, barriers, energy_changes = frame.info["hops"].reshape(-1, 4).T
    hops = vacform.load(BARRIER_MODEL).predict(frame, sites, jumpers)
    assert np.abs(hops.barrier - barriers).mean() < MAX_BARRIER_ERROR
    assert np.abs(hops.energy_change - energy_changes).mean() < MAX_BARRIER_ERROR


def test_lattice_energy_errors_are_within_limits():
    model, frames = vacform.load(LATTICE_ENERGY_MODEL), read_labels("li2020-energies")
    errors = [(model.energy(frame) - frame.info["reference_energy"]) / len(frame) for frame in frames]
    assert np.sqrt(np.mean(np.square(errors))) < MAX_ENERGY_RMSE_PER_ATOM
