"""Projecting the time on more cores than this machine has, from a real run on as many ranks.

Between two collectives the slowest rank's CPU time counts, and each collective costs its time
on two ranks once per level of a binary tree. The ranks share one node, and contention for
memory is left out. Ranks that share a core use more CPU time for the same work, and the
projection does not correct for that. Synchronous training does the same work in every run, so
each interval between collectives counts with its median over the repeats. That keeps a passing
disturbance from looking like imbalance between the ranks.
"""

import functools
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import MPIRUN
from hpcstruct.parallel.phases import DECODING, UPDATING

MOST_RANKS = 48
"""The limit on real ranks, which all run on this machine and take over 100 MB each."""


@dataclass(frozen=True)
class Projection:
    """One epoch's times in seconds. `measured` is wall time, useful only with a core a rank."""

    ranks: int
    seconds: float
    measured: float
    decoding: float
    """The CPU time of decoding, averaged over the ranks."""
    slowest: np.ndarray
    """The slowest rank's decoding, by step."""
    message_bytes: np.ndarray

    @property
    def waiting(self) -> float:
        return 1 - self.decoding / self.slowest.sum()


def project(settings: dict[str, Any], ranks: int, repeats: int = 1) -> Projection:
    """Project the first epoch of a job on `ranks` cores."""
    return _replay(settings, _trace_epochs(settings, ranks, repeats))


def project_in_rounds(
    settings: dict[str, Any], counts: Sequence[int], rounds: int
) -> dict[int, Projection]:
    """Project each rank count. The runs alternate, so that a slow spell affects all alike."""
    runs: dict[int, list[Any]] = {ranks: [] for ranks in counts}
    for _ in range(rounds):
        for ranks in counts:
            runs[ranks] += _trace_epochs(settings, ranks, 1)
    return {ranks: _replay(settings, each) for ranks, each in runs.items()}


def _trace_epochs(settings: dict[str, Any], ranks: int, repeats: int) -> Any:
    if ranks > MOST_RANKS:
        sys.exit(f"{ranks} ranks could exhaust the memory. Widen a run on {MOST_RANKS} instead.")
    return _trace(ranks, repeats, json.dumps(settings))


def _replay(settings: dict[str, Any], runs: list[Any]) -> Projection:
    strategy = settings.get("parallel", "minibatch")
    laps, wall = [run["laps"] for run in runs], np.median([run["wall"] for run in runs])
    if strategy == "minibatch":
        medians = [np.median(of_rank, 0) for of_rank in zip(*laps, strict=True)]
        return _replay_lock_step(medians, wall)
    replayed = [_replay_free_running(run, strategy, wall) for run in runs]
    return sorted(replayed, key=lambda each: each.seconds)[len(runs) // 2]


def widen(whole: Projection, part: Projection, factor: int) -> Projection:
    """Extrapolate the minibatch job of `whole` to `factor` times its ranks.

    `part` is the same job and ranks with minibatches `factor` times smaller, so its ranks have
    as many sentences each as the wider run's would. The slowest of `factor` of its steps stands
    for one step's decoding. The update takes as long as in `whole`.
    """
    ranks = whole.ranks * factor
    slowest = np.maximum.reduceat(part.slowest, np.arange(0, len(part.slowest), factor))
    before, after = (_message_seconds(whole.message_bytes, each) for each in (whole.ranks, ranks))
    seconds = whole.seconds - whole.slowest.sum() + slowest.sum() - before + after
    decoding = part.decoding / factor
    return replace(whole, ranks=ranks, seconds=seconds, decoding=decoding, slowest=slowest)


def _replay_lock_step(laps_by_rank: list[Any], wall: float) -> Projection:
    ranks, work, decoding = len(laps_by_rank), [], []
    for laps in laps_by_rank:
        phase, cpu, sizes = laps.T
        is_work = np.isin(phase, (DECODING, UPDATING))
        stretch = np.cumsum(~is_work) - ~is_work
        count = int((~is_work).sum()) + 1
        work.append(np.bincount(stretch, cpu * is_work, count))
        decoding.append(np.bincount(stretch, cpu * (phase == DECODING), count))
    sizes, slowest = sizes[~is_work], np.max(decoding, 0)
    seconds = np.max(work, 0).sum() + _message_seconds(sizes, ranks)
    return Projection(ranks, seconds, wall, np.sum(decoding) / ranks, slowest[slowest > 0], sizes)


def _replay_free_running(run: Any, strategy: str, wall: float) -> Projection:
    """Project a strategy that has no barrier within an epoch.

    Under `ipm` the slowest shard counts. Under the others, ranks take examples from a common
    counter, so they share the work evenly except for the last step.
    """
    laps_by_rank = run["laps"]
    ranks, sizes = len(laps_by_rank), np.zeros(0)
    phase, cpu, _ = np.concatenate(laps_by_rank).T
    decoding, updating = cpu[phase == DECODING], cpu[phase == UPDATING].sum()
    if strategy == "ipm":
        own = [sum(s for p, s, _ in laps if p in (DECODING, UPDATING)) for laps in laps_by_rank]
        sizes = np.array([size for _, _, size in laps_by_rank[0] if size])
        seconds = max(own) + _message_seconds(sizes, ranks)
    else:
        seconds = (decoding.sum() + updating) / ranks + decoding.max() * (ranks > 1)
        seconds = max(seconds, sum(run["held"]))  # Only one rank at a time holds the lock.
    slowest = np.array([seconds - updating / ranks])
    return Projection(ranks, seconds, wall, decoding.sum() / ranks, slowest, sizes)


def _message_seconds(sizes: np.ndarray, ranks: int) -> float:
    if ranks == 1:
        return 0.0
    costs = _message_costs()
    past_table = np.maximum(sizes / costs["bytes"][-1], 1)
    each = np.interp(sizes, costs["bytes"], costs["seconds"]) * past_table
    return each.sum() * math.ceil(math.log2(ranks))


@functools.cache
def _message_costs() -> Any:
    return _trace(2)


def _trace(ranks: int, *arguments: object) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "trace.json")
        program = [sys.executable, "-m", "benchmarks.trace", str(out), *map(str, arguments)]
        subprocess.run([MPIRUN, "-n", str(ranks), *program], check=True)
        return json.loads(out.read_text())
