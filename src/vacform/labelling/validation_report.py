"""The result of `validate`: its metrics, tables and parity plot."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vacform.crystal.structure_types import STRUCTURE_NAMES
from vacform.support.files import stage_directory
from vacform.support.tables import format_table, write_csv
lazy from vacform.support import plotting

SITE_DTYPE = np.dtype(
    [("frame", int), ("atom", int), ("element", "U2"), ("x", float), ("y", float), ("z", float)]
    + [("structure_type", "U5"), ("answered", int)]
    + [(name, float) for name in ("removal_energy", "sigma", "stability", "direct_removal_energy", "direct_stability")]
)
_TYPE_ORDER = (*STRUCTURE_NAMES[1:], STRUCTURE_NAMES[0])
_MAX_ERROR_BARS = 1000


@dataclass(frozen=True, eq=False)
class ValidationReport:
    """A model's errors against direct relaxations. Energies are in eV."""

    model_name: str
    """The model's name."""
    sites: np.ndarray
    """One record per site, with the fields `frame` and `atom` (both from 0), `element`, `x`, `y`, `z`,
    `structure_type` (after the quench), `answered`, the model's `removal_energy`, `sigma` and `stability`,
    `direct_removal_energy` and `direct_stability`. Unknown values are NaN."""
    has_removal_energy: bool
    """If False, the model's removal energy is derived from its enthalpy, and it has no `stability`."""
    is_potential_checked: bool
    """Whether the model records a potential, with which the one in use was compared."""

    @cached_property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """The columns of `format_text`, for each structure type and for `all`. An undefined metric is NaN."""
        groups = {name: self.sites[self.sites["structure_type"] == name] for name in _TYPE_ORDER} | {"all": self.sites}
        return {name: _compute_metrics(sites) for name, sites in groups.items() if len(sites)}

    def format_text(self) -> str:
        """Return the metrics as a table, with their definitions."""
        frame_count = len(np.unique(self.sites["frame"]))
        lines = [
            f"{self.model_name} against direct relaxations of {len(self.sites)} sites in {frame_count} "
            f"frame{'s' * (frame_count != 1)}, in eV\n",
            format_table(self._list_metric_rows(), 3) + "\n",
            "MAE, RMSE and bias (model - direct) are of the removal energy, on answered sites whose vacancy is stable.",
            "The columns from `median sigma` on cover all answered sites. The ROC area is that of `stability`.",
            "The common structure types get equally many sites, so `all` is not the frame's average.",
        ]
        if not self.has_removal_energy:
            lines.append(
                "This model has no `removal_energy` or `stability`: its enthalpy was converted with the chemical\n"
                "potentials and the pressure of each frame's crystalline atoms."
            )
        if not self.is_potential_checked:
            lines.append("The model records no potential, so it may not have been trained on this one.")
        if failure_count := int(np.isnan(self.sites["direct_stability"]).sum()):
            lines.append(f"The relaxation of {failure_count} sites did not converge; they count only in `answered`.")
        return "\n".join(lines)

    def write_files(self, directory: str | os.PathLike[str]) -> None:
        """Write `metrics.csv`, `sites.csv` and `parity.png` into `directory`, which is created if necessary."""
        with stage_directory(directory) as staging:
            site_rows = [dict(zip(self.sites.dtype.names or (), row, strict=True)) for row in self.sites.tolist()]
            for name, rows in (("metrics.csv", self._list_metric_rows()), ("sites.csv", site_rows)):
                write_csv(staging / name, [_round_values(row) for row in rows])
            self.plot_parity(staging / "parity.png")

    def plot_parity(self, path: str | os.PathLike[str]) -> None:
        """Plot the model's removal energies against the direct ones, in panels for stable and unstable sites."""
        sites = self.sites[np.isfinite(self.sites["removal_energy"] - self.sites["direct_removal_energy"])]
        groups = {"Stable": sites[sites["direct_stability"] == 1]}
        if len(unstable := sites[sites["direct_stability"] == 0]):
            groups["Unstable"] = unstable
        with plotting.create_panels(path, len(groups)) as axes:
            for panel, (title, group) in zip(axes, groups.items(), strict=True):
                for name in reversed(_TYPE_ORDER):
                    if len(points := group[group["structure_type"] == name]):
                        colour = plotting.PALETTE[_TYPE_ORDER.index(name)]
                        x, y = points["direct_removal_energy"], points["removal_energy"]
                        if len(group) <= _MAX_ERROR_BARS:
                            panel.errorbar(
                                x, y, 2 * points["sigma"], fmt="none", ecolor=colour, elinewidth=0.6, alpha=0.4
                            )
                        panel.scatter(x, y, s=10, color=colour, linewidths=0, label=name, zorder=3)
                if len(group):
                    values = np.concatenate([group["direct_removal_energy"], group["removal_energy"]])
                    limits = np.array([values.min(), values.max()]) + np.array([-1, 1]) * (
                        0.05 * np.ptp(values) or 0.05
                    )
                    panel.plot(limits, limits, color="0.6", linewidth=0.8)
                    panel.set(xlim=limits, ylim=limits)
                    panel.legend(frameon=False, reverse=True, loc="lower right")
                panel.set(xlabel="direct removal energy (eV)", ylabel="model ± 2 sigma (eV)")
                panel.set_title(f"{title}: {len(group)} answered sites", fontsize=11)

    def _list_metric_rows(self) -> list[dict[str, Any]]:
        return [{"type": name, **metrics} for name, metrics in self.metrics.items()]


def _compute_metrics(sites: np.ndarray) -> dict[str, Any]:
    errors = sites["removal_energy"] - sites["direct_removal_energy"]
    compared, errors = sites[np.isfinite(errors)], errors[np.isfinite(errors)]
    is_stable = compared["direct_stability"] == 1
    return {
        "sites": len(sites),
        "answered": _compute_mean(sites["answered"]),
        "stable": _compute_mean(sites["direct_stability"][np.isfinite(sites["direct_stability"])]),
        "MAE": _compute_mean(np.abs(errors[is_stable])),
        "RMSE": _compute_mean(errors[is_stable] ** 2) ** 0.5,
        "bias": _compute_mean(errors[is_stable]),
        "median sigma": float(np.median(compared["sigma"])) if len(compared) else np.nan,
        "within 2 sigma": _compute_mean(np.abs(errors) <= 2 * compared["sigma"]),
        "ROC area": compute_roc_area(compared["stability"], is_stable),
    }


def compute_roc_area(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the probability that a positive has a higher score than a negative, or NaN if that is undefined."""
    if is_positive.all() or not is_positive.any() or np.isnan(scores).any():
        return np.nan
    negatives = np.sort(scores[~is_positive])
    # The mean of both sides counts a tie as one half.
    lower_counts = [np.searchsorted(negatives, scores[is_positive], side) for side in ("left", "right")]
    return float(np.mean(lower_counts) / len(negatives))


def _compute_mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _round_values(row: dict[str, Any]) -> dict[str, Any]:
    return {name: round(value, 6) if isinstance(value, float) else value for name, value in row.items()}
