"""The result of a run, and its text and file outputs."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from vacform.kmc.convergence import MAX_RELATIVE_ERROR
from vacform.kmc.diffusion import Diffusion, Estimate
from vacform.kmc.run_directory import write_json
from vacform.structures import Frame, open_frame_writer
from vacform.support.files import atomic_write, lock_directory
from vacform.support.tables import format_table
lazy from vacform.support.plotting import PALETTE, create_panels

COMPONENTS = {"xx": (0, 0), "yy": (1, 1), "zz": (2, 2), "yz": (1, 2), "xz": (0, 2), "xy": (0, 1)}
# The keys of results.json, and the attribute that each one stores.
_STORED_ATTRIBUTES = {
    Estimate: {"value": "value", "error": "error", "model_error": "model_error", "total_error": "total_error"},
    Diffusion: {
        "tensor": "tensor",
        "mean": "mean",
        "equilibrium_tensor": "equilibrium_tensor",
        "equilibrium_mean": "equilibrium_mean",
        "correlation": "correlation",
        "hops": "hops",
    },
}


@dataclass(frozen=True, eq=False)
class Result:
    """The result of `KineticMonteCarlo.run`. `str(result)` formats it as tables.

    Attributes:
        settings: The run's settings, as stored in results.json.
        elements: The model's elements, in the order of the axes of `order`.
        diffusion: The diffusion of "vacancy", of all "atoms", and of each element present.
        converged: Whether an adaptive run met its criteria; if not, a note gives the reason. None if `hops` was set.
        concentration: The simulated number of vacancies per site.
        equilibrium_concentration: Vacancies per site at equilibrium, without vibrational entropy. If it is None, a
            note gives the reason.
        hops: The hop count, [sample].
        time_s: The simulated time, [replica, sample].
        energy_change: The cell's energy change in eV, [replica, sample].
        order: Warren-Cowley parameters of the first two shells, [replica, sample, shell, element, element].
        atoms: The first replica's final configuration.
        notes: Warnings about the validity of the results.
    """

    settings: dict[str, Any]
    elements: tuple[str, ...]
    diffusion: dict[str, Diffusion]
    converged: bool | None
    concentration: float
    equilibrium_concentration: Estimate | None
    hops: NDArray[np.int64]
    time_s: NDArray[np.float64]
    energy_change: NDArray[np.float64]
    order: NDArray[np.float64]
    atoms: Atoms
    notes: tuple[str, ...]

    def __str__(self) -> str:
        settings, replica_count = self.settings, len(self.time_s)
        lines = [
            f"{settings['model']} at {settings['temperature_K']:g} K, with an attempt frequency of "
            f"{settings['attempt_frequency_THz']:g} THz",
            f"{settings['vacancies']} of {settings['sites']} sites vacant; {replica_count} x {self.hops[-1]} hops, "
            f"in {self.time_s[:, -1].mean():.3g} s{' each' * (replica_count > 1)}",
            *([] if self.converged is None else [self._describe_convergence()]),
            "Strain along the cubic axes: "
            + ", ".join(f"{name} {round(settings['strain'][i][j], 4) + 0:g}" for name, (i, j) in COMPONENTS.items()),
            "\nDiffusivities as simulated, in m²/s, with sampling errors:\n",
            format_table(
                [
                    _format_row(name, diffusion.mean, diffusion.tensor)
                    | {"correlation factor": _format_fraction(diffusion.correlation)}
                    for name, diffusion in self.diffusion.items()
                ]
            ),
        ]
        if equilibrium := self.equilibrium_concentration:
            model_error = ""
            if equilibrium.total_error and equilibrium.value:
                model_error = f"± {equilibrium.total_error / equilibrium.value:.0%} with model error; "
            lines += [
                f"\nAt the equilibrium vacancy concentration c = "
                f"{_format_scientific(equilibrium.value, equilibrium.error)} ({model_error}"
                f"{settings['vacancy_model']} at {settings['pressure_GPa']:g} GPa, no vibrational entropy):\n",
                format_table(
                    [
                        _format_row(
                            "c x vacancy" if name == "vacancy" else name,
                            diffusion.equilibrium_mean,
                            diffusion.equilibrium_tensor,
                        )
                        for name, diffusion in self.diffusion.items()
                        if diffusion.equilibrium_mean and diffusion.equilibrium_tensor
                    ]
                ),
            ]
        if len(pairs := self._list_pairs()) > 1:
            first_shell = self.order[:, :, 0].mean(axis=0)
            orders = {
                "at the start": first_shell[0],
                "last tenth": first_shell[self.hops >= 0.9 * self.hops[-1]].mean(0),
            }
            rows = [
                {"": label} | {name: order[i, j] for name, (i, j) in pairs.items()} for label, order in orders.items()
            ]
            lines += ["\nWarren-Cowley order of first neighbours:\n", format_table(rows, digits=3)]
        return "\n".join(lines + [f"\nNote: {note}." for note in self.notes])

    def write(self, directory: Path) -> None:
        """Write results.json, history.csv, history.png and final.extxyz to `directory`."""
        summary = {
            "settings": self.settings,
            "converged": self.converged,
            "time_s": self.time_s[:, -1],
            "concentration": self.concentration,
            "equilibrium_concentration": self.equilibrium_concentration,
            "diffusion_m2_per_s": self.diffusion,
            "notes": self.notes,
        }
        with lock_directory(directory):
            write_json(directory / "results.json", _convert_to_json(summary))
            self._write_history(directory / "history.csv")
            with open_frame_writer(directory / "final.extxyz") as write:
                write(Frame(self.atoms))
            self._plot_history(directory / "history.png")

    def _describe_convergence(self) -> str:
        if not self.converged:
            return "NOT CONVERGED: see the note at the end"
        return (
            f"Converged to {MAX_RELATIVE_ERROR:.0%}; the first {self.settings['equilibration']} hops are equilibration"
        )

    def _list_pairs(self) -> dict[str, tuple[int, int]]:
        present = [(i, name) for i, name in enumerate(self.elements) if name in self.diffusion]
        return {f"{a}-{b}": (i, j) for (i, a), (j, b) in itertools.combinations_with_replacement(present, 2)}

    def _write_history(self, path: Path) -> None:
        replicas, hops = np.meshgrid(np.arange(len(self.time_s)), self.hops, indexing="ij")
        columns = {"replica": replicas, "hops": hops, "time_s": self.time_s, "energy_change_eV": self.energy_change}
        for shell in range(self.order.shape[2]):
            columns |= {
                f"order{shell + 1}_{name}": self.order[:, :, shell, i, j] for name, (i, j) in self._list_pairs().items()
            }
        table = np.column_stack([values.ravel() for values in columns.values()])
        with atomic_write(path) as temporary:
            formats = ["%d", "%d"] + ["%.7g"] * (len(columns) - 2)
            np.savetxt(temporary, table, formats, ",", header=",".join(columns), comments="", encoding="utf-8")

    def _plot_history(self, path: Path) -> None:
        time_s, order = self.time_s.mean(axis=0), self.order[:, :, 0].mean(axis=0)
        with create_panels(path, 2) as (left, right):
            for axes in (left, right):
                axes.ticklabel_format(axis="x", scilimits=(-2, 3), useMathText=True)
            for index, (name, (i, j)) in enumerate(self._list_pairs().items()):
                style = "-" if index < len(PALETTE) else ":"
                left.plot(time_s, order[:, i, j], style, color=PALETTE[index % len(PALETTE)], linewidth=1, label=name)
            left.set(xlabel="time (s)", ylabel="Warren-Cowley order, first shell")
            left.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
            right.plot(time_s, 1000 * self.energy_change.mean(axis=0) / self.settings["sites"], color=PALETTE[0])
            right.set(xlabel="time (s)", ylabel="energy change (meV per site)")


def _format_row(name: str, mean: Estimate, tensor: Estimate) -> dict[str, str]:
    """Format the mean, the diagonal, and the off-diagonal components that differ significantly from zero."""
    significant = np.eye(3, dtype=bool) | (np.abs(tensor.value) > 4 * tensor.error)
    row = {"": name, "mean": _format_scientific(mean.value, mean.error)}
    if mean.total_error is not None and mean.value:
        row["with model error"] = f"± {mean.total_error / abs(mean.value):.0%}"
    return row | {
        label: _format_scientific(tensor.value[index], tensor.error[index])
        for label, index in COMPONENTS.items()
        if significant[index]
    }


def _format_scientific(value: float, error: float) -> str:
    exponent = int(f"{max(abs(value), np.nan_to_num(error, posinf=0)):e}".partition("e")[2])
    return f"({value / 10.0**exponent:.2f} ± {error / 10.0**exponent:.2f})e{exponent}"


def _format_fraction(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} ± {estimate.error:.3f}" if math.isfinite(estimate.value) else "no hops"


def _convert_to_json(value: Any) -> Any:
    """Return `value` as JSON types: lists for arrays, and null for non-finite numbers."""
    if attributes := _STORED_ATTRIBUTES.get(type(value)):
        value = {key: getattr(value, attribute) for key, attribute in attributes.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
