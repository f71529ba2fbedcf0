"""The paper's search for CrysFracGNN's sizes and optimiser settings, with Optuna."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from tqdm import tqdm

from vacform.config.energy_training import CrysFracSettings
from vacform.energy.crysfracgnn import CrysFracTask, read_crysfrac_settings
from vacform.energy.split import Split
from vacform.errors import VacformError, create_missing_extra_error
from vacform.fitting.checkpoints import Checkpoints
from vacform.fitting.distributed import open_process_group
from vacform.fitting.history import get_model_name
from vacform.fitting.loop import fit_network
from vacform.fitting.run import write_final_model
from vacform.fitting.task import OVERALL
from vacform.inference.lattice_energy import LatticeEnergyModel
from vacform.support.files import check_new_file, lock_file, report_write_errors

try:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage
except ImportError as error:
    raise create_missing_extra_error("the search needs Optuna", "crysfracgnn", error) from error

FORMAT_VERSION = 1
_RECORD_PREFIX = b'{"op_code":'


def suggest_settings(trial: optuna.trial.BaseTrial, base: CrysFracSettings) -> CrysFracSettings:
    """Sample a trial's settings. Each of the three networks has 0 to 6 layers, of 1, 2, 4, ... or 256 units."""

    def suggest_widths(name: str) -> tuple[int, ...]:
        layers = range(trial.suggest_int(f"{name}_layers", 0, 6))
        return tuple(2 ** trial.suggest_int(f"{name}_{layer + 1}_log2", 0, 8) for layer in layers)

    return replace(
        base,
        channels=suggest_widths("crystal"),
        fraction_nodes=suggest_widths("fraction"),
        fusion_nodes=suggest_widths("fusion"),
        learning_rate=trial.suggest_float("learning_rate", 1e-5, 1e-1, log=True),
        plateau_patience=trial.suggest_int("plateau_patience", 1, 100),
        gamma=trial.suggest_float("gamma", 0.1, np.nextafter(1, 0)),  # torch rejects exactly 1
    )


class _NoLock:
    """`tune` locks the journal. Optuna's own lock file would outlive a killed process and delay the next search."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _open_study(journal: Path) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    remedy = "choose another output, or delete it"
    content = journal.read_bytes() if journal.is_file() else b""
    if not _RECORD_PREFIX.startswith(content[: len(_RECORD_PREFIX)]):
        raise VacformError(f"{journal} is not the journal of a search: {remedy}")
    if content and not content.endswith(b"\n"):
        os.truncate(journal, content.rfind(b"\n") + 1)  # an interrupted write, to which Optuna would append
    try:
        storage = JournalStorage(JournalFileBackend(str(journal), _NoLock()))  # type: ignore[arg-type]
        return optuna.create_study(storage=storage, study_name="crysfracgnn", load_if_exists=True)
    except (ValueError, KeyError, TypeError) as error:
        raise VacformError(f"{journal} is corrupt ({error!r}): {remedy}") from error


def tune(
    split: Split,
    output: str | os.PathLike[str],
    trials: int = 100,
    *,
    seed: int = 1,
    progress: bool = True,
    **settings: Any,
) -> LatticeEnergyModel:
    """Search for the settings with the lowest validation error, and write that trial's model.

    A stopped search resumes from the journal `MODEL.trials`. `trials` is the total, including completed trials. The
    other arguments are those of `vacform.energy.training.train`.
    """
    output, base = Path(output), read_crysfrac_settings(settings)
    journal = output.with_name(get_model_name(output) + ".trials")
    with lock_file(output), lock_file(journal), report_write_errors(journal):
        check_new_file(output)
        checkpoints = _run_search(get_model_name(output), split, journal, base, trials, seed, progress)
        return LatticeEnergyModel(write_final_model(checkpoints, output))


def _run_search(
    name: str, split: Split, journal: Path, base: CrysFracSettings, trial_count: int, seed: int, progress: bool
) -> Checkpoints:
    study = _open_study(journal)
    # Journals store this text, so its items must stay plain dictionaries, tuples, strings and numbers.
    identity = repr((FORMAT_VERSION, split.provenance, f"{split.training.scale:.6g}", seed, base.to_metadata()))
    if study.user_attrs.get("identity", identity) != identity:
        raise VacformError(f"{journal} is a search with other data or settings: choose another output, or delete it")
    study.set_user_attr("identity", identity)
    completed_count = len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE]))

    def run_trial(trial: optuna.trial.BaseTrial) -> Checkpoints:
        with open_process_group("cpu", seed, single_process=True) as process_group:
            task = CrysFracTask(name, split, suggest_settings(trial, base), max(completed_count, trial_count))
            checkpoints = Checkpoints(task)
            fit_network(task, checkpoints, process_group, progress=False)
        return checkpoints

    best = None
    study.sampler = optuna.samplers.TPESampler(seed=seed + completed_count)
    remaining = range(completed_count, trial_count)
    for _ in (bar := tqdm(remaining, initial=completed_count, total=trial_count, unit="trial", disable=not progress)):
        trial = study.ask()
        checkpoints = run_trial(trial)
        study.tell(trial, checkpoints.best_rows[OVERALL]["validation_rmse_meV"])
        best = checkpoints if study.best_trial.number == trial.number else best
        bar.set_postfix_str(f"best validation RMSE {study.best_value:.3f} meV/atom")
    # A best trial that predates this run is retrained from the same seed.
    return best or run_trial(optuna.trial.FixedTrial(study.best_params))
