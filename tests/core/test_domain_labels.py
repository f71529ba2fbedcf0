"""Off the nominal composition, a model's sites are unanswered or within 2 sigma of direct LAMMPS labels."""

from pathlib import Path

import numpy as np
import pytest

import vacform

pytest.importorskip("lammps")


@pytest.mark.parametrize(
    ("name", "near", "far"),
    [
        pytest.param("MoNbW", [0.31, 0.36, 0.33], [0.25, 0.5, 0.25], marks=pytest.mark.potential("W_Mo_Nb.adp.alloy")),
        pytest.param(
            "CoCrFeNi-deepsets",
            [0.23, 0.3, 0.23, 0.24],
            [0.2, 0.4, 0.2, 0.2],
            marks=pytest.mark.potential("FeNiCrCoCu-heafixed.setfl"),
        ),
    ],
)
def test_composition_limit_separates_accurate_from_inaccurate_samples(monkeypatch, tmp_path, name, near, far):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.accuracy.domain_labels import label_compositions

    model = vacform.load(name)
    for atoms, expected in zip(label_compositions(model, [near, far], tmp_path), (True, False), strict=True):
        sites, labels = model.predict(atoms, outside="keep"), atoms.arrays["ref_energy"]
        coverage = (np.abs(sites.energy - labels) < 2 * sites.sigma)[np.isfinite(labels)].mean()
        assert (sites.answered == expected).all()
        assert (coverage >= 0.75) == expected
