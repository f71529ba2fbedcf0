"""`CoCrFeNi` in samples that are not uniform.

The polycrystal's labels are those of `python -m benchmarks.accuracy.microstructure --seed 1`.
"""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk

import vacform
from vacform.labelling.validation_report import compute_roc_area
from vacform.structures import read_frames

DIRECTORY = Path(__file__).parent


@pytest.fixture(scope="module")
def model():
    return vacform.load("CoCrFeNi")


@pytest.mark.parametrize(
    ("index", "max_grain_error", "max_boundary_error"), [(0, 0.025, 0.075), (1, 0.04, 0.125)], ids=["relaxed", "300 K"]
)
def test_polycrystal_errors_are_within_limits(model, index, max_grain_error, max_boundary_error):
    frame = ase.io.read(DIRECTORY / "labels" / "farkas2018-polycrystal.extxyz.gz", index, parallel=False)
    sites, stable, in_grain = model.predict(frame), frame.arrays["ref_stable"], frame.arrays["structure_type"] > 0
    errors, selected = np.abs(sites.removal_energy - frame.arrays["ref_removal_energy"]), sites.answered & (stable >= 0)
    assert sites.answered[stable >= 0].mean() >= 0.9
    assert errors[selected & (stable == 1) & in_grain].mean() < max_grain_error
    assert errors[selected & (stable == 1) & ~in_grain].mean() < max_boundary_error
    assert (errors <= 2 * sites.sigma)[selected].mean() >= 0.85
    assert np.nanmedian(sites.sigma[in_grain]) <= 0.04
    assert compute_roc_area(sites.stability[selected], stable[selected] == 1) >= 0.85


def test_hot_polycrystal_has_no_confident_outliers(model):
    """Small random displacements leave every environment as it is. Release 0.3 read -0.98 ± 0.006 eV at one atom."""
    (atoms,) = read_frames(DIRECTORY / "polycrystal-900K.data.gz", ["Fe", "Ni", "Cr", "Co"])
    random, predictions = np.random.default_rng(0), [model.predict(atoms)]
    predictions += [
        model.predict(atoms, positions=atoms.positions + random.normal(0, 0.05, (len(atoms), 3))) for _ in range(20)
    ]
    energies, sigmas = (np.array([getattr(sites, name) for sites in predictions]) for name in ("energy", "sigma"))
    jumps = np.abs(energies - np.ma.median(np.ma.masked_invalid(energies), axis=0).filled(np.nan))
    assert np.isfinite(energies).mean() > 0.9
    assert not (jumps > np.maximum(0.5, 5 * sigmas)).any()
    assert not ((energies < 0.5) & (sigmas < 0.05)).any()


def test_local_reference_reads_each_state_of_a_shocked_bar_as_it_reads_alone(model):
    unshocked = bulk("Ni", a=3.538, cubic=True).repeat((4, 4, 10))
    unshocked.symbols = np.random.default_rng(0).permutation(np.resize(model.elements, len(unshocked)))
    shocked = unshocked.copy()
    shocked.set_cell(unshocked.cell.array * [1, 1, 0.9], scale_atoms=True)
    bar = unshocked + shocked
    bar.positions[len(unshocked) :, 2] += unshocked.cell[2, 2]
    bar.cell[2, 2] += shocked.cell[2, 2]
    is_interior = np.tile(np.abs(unshocked.get_scaled_positions()[:, 2] - 0.5) < 0.15, 2)
    alone = np.concatenate([model.predict(state, reference="local").energy for state in (unshocked, shocked)])
    np.testing.assert_allclose(model.predict(bar, reference="local").energy[is_interior], alone[is_interior], atol=1e-4)
    # With one reservoir, vacancies are drawn to the compressed state instead.
    shifts = (model.predict(bar, reference="sample").energy - alone)[is_interior].reshape(2, -1).mean(axis=1)
    assert shifts[0] > 0.2 and shifts[1] < -0.2
