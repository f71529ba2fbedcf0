"""The manual's Python examples run unmodified, and give the expected values."""

import math
import re
from pathlib import Path
from types import SimpleNamespace

import ase.io
import numpy as np
import pytest
from ase import units


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """A function that runs a page's examples, and returns their variables and the arguments of each `print` call."""
    monkeypatch.chdir(tmp_path)

    def run_page(page):
        text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
        printed = []
        variables = {"print": lambda *values: printed.append(values)}
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), variables)
        assert "nan" not in " ".join(str(value) for values in printed for value in values)
        return SimpleNamespace(**variables), printed

    return run_page


def test_lattice_energy_example(run_examples):
    _, printed = run_examples("how-to/anneal.md")
    energy, site_energies = printed[0]
    assert energy == pytest.approx(-0.39, abs=0.02)  # of a B2 MoTa cell
    assert site_energies.sum() == pytest.approx(energy)


def test_tutorial_example(run_examples):
    variables, printed = run_examples("tutorial.md")
    mean_energy, enthalpies = printed[0]
    assert mean_energy == pytest.approx(1.55, abs=0.05) and variables.sites.answered.all()
    assert enthalpies == pytest.approx(variables.sites.energy[:3])  # at zero pressure
    answered_count, unanswered_reason = printed[2]
    assert answered_count == 0 and "strain" in unanswered_reason


def test_ase_calculator_example(run_examples):
    run_examples("tutorial.md")  # writes the input file
    variables, _ = run_examples("how-to/ase.md")
    stored_enthalpies = ase.io.read("hot.extxyz").arrays["vacancy_formation_enthalpy"]
    assert np.isfinite(stored_enthalpies).all()
    assert stored_enthalpies == pytest.approx(variables.enthalpies, abs=1e-4)


def test_thermodynamics_example(run_examples):
    variables, printed = run_examples("how-to/thermodynamics.md")
    (concentration, entropy_kB, likeliest_site), (log10_concentration,), (_, fitted_energy) = printed
    energies = variables.sites.energy.astype(float)
    assert energies.mean() == pytest.approx(1.55, abs=0.05)
    assert concentration == pytest.approx(np.exp(-energies / (units.kB * 900)).mean(), rel=1e-4)
    assert log10_concentration == pytest.approx(math.log10(np.exp(-energies / (units.kB * 300)).mean()), abs=1e-4)
    assert 0 < entropy_kB < math.log(len(energies)) and likeliest_site == energies.argmin()
    assert fitted_energy == pytest.approx(1.52, abs=0.005)


def test_barrier_and_kmc_example(run_examples):
    variables, _ = run_examples("how-to/kmc.md")
    hop, hops = variables.hop, variables.hops
    assert len(set(hops.jumper)) == 12 and hops.barrier.mean() == pytest.approx(1.2, abs=0.1)
    assert hop.barrier == pytest.approx(hops.barrier[hops.jumper == 2])

    diffusion = variables.result.diffusion
    diffusivities = {element: diffusion[element].mean.value for element in ("Co", "Cr", "Fe", "Ni")}
    assert diffusivities["Fe"] < diffusivities["Ni"] < diffusivities["Cr"]
    assert 1e-16 < diffusivities["Cr"] < 1e-15  # m²/s at 1000 K, with one vacancy in 2,048 sites


def test_embedding_example(run_examples):
    _, ((site_energies,), (barriers, neighbour_energies)) = run_examples("how-to/embed.md")
    assert site_energies == pytest.approx([1.67, 1.50], abs=0.05)
    assert len(barriers) == 12 and barriers.mean() == pytest.approx(1.15, abs=0.2)
    assert neighbour_energies.mean() == pytest.approx(1.3, abs=0.25)
