"""Running the replicas on one or more MPI ranks, to a fixed length or to convergence."""

from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from vacform.kmc.analysis import Analysis, Analyzer
from vacform.kmc.convergence import Convergence, assess_convergence, list_fixed_run_notes, list_rare_element_notes
from vacform.kmc.diffusion import ReplicaSummary
from vacform.kmc.replica import Job, Replica
from vacform.kmc.schedule import AdaptiveSchedule, FixedSchedule
from vacform.kmc.walk import Arrays
from vacform.support.mpi import run_collective

_PROJECTION_MARGIN = 2  # a run stops early if it is projected to need this many times max_hops


@dataclass(frozen=True, eq=False)
class Outcome:
    hops: int
    equilibration: int
    converged: bool | None
    summaries: list[ReplicaSummary]
    analysis: Analysis
    convergence_notes: list[str]
    final_state: Arrays  # of the first replica


class Runner:
    """Runs the replicas. Methods are collective: every rank receives all summaries, and so takes the same branches."""

    def __init__(self, job: Job, analyzer: Analyzer, replica_count: int, comm: Any, show_progress: bool) -> None:
        self._job, self._analyzer, self._comm = job, analyzer, comm
        rank, rank_count = (comm.rank, comm.size) if comm else (0, 1)
        self._local_indices = range(rank, replica_count, rank_count)
        self._show_progress = show_progress and rank == 0

    def run_fixed(self, schedule: FixedSchedule) -> Outcome:
        final_states = []

        def run_local_replicas() -> dict[int, ReplicaSummary]:
            summaries = {}
            with self._open_progress_bar(schedule.hops) as bar:
                for index in self._local_indices:  # only one is in memory at a time
                    replica = Replica(self._job, index)
                    bar.update(replica.walk.hops)
                    summaries[index] = replica.advance_to(schedule.hops, bar.update)
                    if index == 0:
                        final_states.append(replica.walk.get_state())
            return summaries

        summaries = _sort_summaries(run_collective(self._comm, run_local_replicas))
        analysis = self._analyzer.analyze_replicas(summaries)
        notes = list_fixed_run_notes(self._job.system, schedule, summaries, analysis.diffusion)
        final_state = run_collective(self._comm, lambda: final_states)[0][0]
        return Outcome(schedule.hops, schedule.equilibration, None, summaries, analysis, notes, final_state)

    def run_adaptive(self, schedule: AdaptiveSchedule, max_hops: int) -> Outcome:
        replicas: list[Replica] = []

        def load_local_replicas() -> int:
            replicas.extend(Replica(self._job, index) for index in self._local_indices)
            return max((replica.walk.hops for replica in replicas), default=0)

        def advance_local_replicas() -> dict[int, ReplicaSummary]:
            return {replica.index: replica.advance_to(hops, bar.update) for replica in replicas}

        # A replica advances past a check only if it failed, so a resumed run skips the earlier checks.
        resumed_hops = max(run_collective(self._comm, load_local_replicas))
        hops = _find_check_hops(schedule, resumed_hops)
        with self._open_progress_bar(hops, sum(replica.walk.hops for replica in replicas)) as bar:
            while True:
                summaries = _sort_summaries(run_collective(self._comm, advance_local_replicas))
                analysis = self._analyzer.analyze_replicas(summaries)
                convergence = assess_convergence(self._job.system, schedule, hops, summaries, analysis.diffusion)
                next_hops = _find_check_hops(schedule, hops + 1)
                is_unreachable = next_hops > max_hops or convergence.projected_hops > _PROJECTION_MARGIN * max_hops
                bar.set_postfix_str(f"error {convergence.max_relative_error:.1%}", refresh=False)
                if not convergence.failures or is_unreachable:
                    bar.total = bar.n
                    break
                hops = next_hops
                projected_hops = min(max_hops, _find_check_hops(schedule, max(hops, convergence.projected_hops)))
                bar.total = len(replicas) * projected_hops

        notes = list_rare_element_notes(analysis.diffusion)
        if convergence.failures:
            notes = [_describe_failure(convergence, hops, max_hops)]
        final_states = run_collective(
            self._comm, lambda: [replica.walk.get_state() for replica in replicas if not replica.index]
        )
        return Outcome(hops, hops // 3, not convergence.failures, summaries, analysis, notes, final_states[0][0])

    def _open_progress_bar(self, hops: int, initial_hops: int = 0) -> tqdm:
        total, disable = len(self._local_indices) * hops, not self._show_progress
        return tqdm(total=total, initial=initial_hops, unit="hop", unit_scale=True, mininterval=1, disable=disable)


def _find_check_hops(schedule: AdaptiveSchedule, min_hops: int) -> int:
    return next(hops for hops in schedule.iterate_check_hops() if hops >= min_hops)


def _sort_summaries(by_rank: list[dict[int, ReplicaSummary]]) -> list[ReplicaSummary]:
    summaries = {index: summary for local in by_rank for index, summary in local.items()}
    return [summaries[index] for index in range(len(summaries))]


def _describe_failure(convergence: Convergence, hops: int, max_hops: int) -> str:
    projection = f" It needs at least {convergence.projected_hops:.1e} hops." * (convergence.projected_hops > hops)
    return (
        f"the run did not converge, and the diffusivities may be wrong by more than their errors. After {hops} hops, "
        f"{'; '.join(convergence.failures)}.{projection} To continue it, raise --max-hops, which is {max_hops:.3g}"
    )
