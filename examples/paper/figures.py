"""Figs. 4 to 7: the network's predictions along uniaxial strain, in a cell that it was trained on and in a new one."""

import numpy as np

from vacform.support.plotting import PALETTE, create_panels
from vacform.thermo import population

TEMPERATURE_K = 300
SITE_QUANTILES = (0, 0.25, 0.5, 0.75, 1)  # of the energy at zero strain; these sites are plotted
MAX_POINT_COUNT = 20_000


def plot_figures(pairs, paths, output_directory):
    """`pairs` are rows of (label, prediction). `paths` has each cell's predicted crystals, in order of strain."""
    with (
        create_panels(output_directory / "figure4.png", 2) as (parity, energies),
        create_panels(output_directory / "figure5.png", 1) as (enthalpies,),
        create_panels(output_directory / "figure6.png", 2) as (probabilities, entropy),
        create_panels(output_directory / "figure7.png", 1) as (concentration,),
    ):
        points = np.random.default_rng(0).permutation(pairs)[:MAX_POINT_COUNT]
        parity.scatter(*points.T, s=5, alpha=0.4, linewidths=0, color=PALETTE[0])
        parity.axline((1.5, 1.5), slope=1, color="black", linewidth=0.8)
        parity.set(xlabel="label (eV)", ylabel="prediction (eV)")

        for (name, path), colour in zip(paths.items(), PALETTE, strict=False):
            path = [crystal for crystal in path if crystal.has_concentration()]
            if not path:
                continue
            strain = [crystal.loading.volumetric_strain for crystal in path]
            pressure = [crystal.pressure_GPa for crystal in path]
            vacancies = [population(crystal.enthalpy, TEMPERATURE_K, min_answered_fraction=0) for crystal in path]
            unstrained = path[np.abs(strain).argmin()].energy
            order = np.argsort(unstrained)[: np.isfinite(unstrained).sum()]
            sites = order[np.round(np.multiply(SITE_QUANTILES, len(order) - 1)).astype(int)]

            def plot_curves(panel, x, y, colour=colour, label=name, **style):
                panel.plot(x, y, ".-", color=colour, linewidth=1, markersize=4, **style)[0].set_label(label)

            plot_curves(energies, strain, [crystal.energy[sites] for crystal in path])
            plot_curves(enthalpies, pressure, [crystal.enthalpy[sites] for crystal in path])
            plot_curves(probabilities, pressure, [state.log_probabilities[sites] / np.log(10) for state in vacancies])
            plot_curves(entropy, pressure, [state.entropy_kB for state in vacancies])
            plot_curves(concentration, pressure, [state.log_concentration / np.log(10) for state in vacancies])
            entropic = [state.log_entropic_concentration / np.log(10) for state in vacancies]
            concentration.plot(pressure, entropic, ":", color=colour, label=f"{name}, Eq. 39")

        energies.set(xlabel="volumetric strain", ylabel="formation energy of 5 sites (eV)")
        energies.locator_params("x", nbins=6)
        for panel, label in (
            (enthalpies, "formation enthalpy of 5 sites (eV)"),
            (probabilities, f"log$_{{10}}$ probability of 5 sites, {TEMPERATURE_K} K"),
            (entropy, f"configurational entropy ($k_B$), {TEMPERATURE_K} K"),
            (concentration, f"log$_{{10}}$ vacancies per site, {TEMPERATURE_K} K"),
        ):
            panel.set(xlabel="pressure (GPa)", ylabel=label)
        energies.margins(y=0.15)
        for panel in (energies, enthalpies, entropy, concentration):
            if panel.lines:
                panel.legend(frameon=False, fontsize="small", ncols=2 if panel is energies else 1)
