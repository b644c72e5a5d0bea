"""Projecting the time on more cores than this machine has, from a real run on as many ranks.

Between two collectives the slowest rank's CPU time counts, and each collective costs its time
on two ranks once per level of a binary tree. The ranks share one node, and contention for
memory is left out. Ranks that take turns on a core evict each other's caches, which the
projection keeps. Synchronous training does the same work in every run, so each stretch of a
rank's work counts with its median over the repeats: a disturbance is not taken for imbalance.
"""

import functools
import json
import math
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import MPIRUN
from hpcstruct.parallel.phases import DECODING, UPDATING


@dataclass(frozen=True)
class Projection:
    """Seconds per epoch. `measured` is the run's wall time, which means little if cores lack."""

    seconds: float
    measured: float
    waiting: float
    """1 - all ranks' decoding / (ranks x the slowest rank's), summed over the steps."""
    decoding: float
    """The mean rank's CPU time."""


def project(settings: dict[str, Any], ranks: int, epochs: int, repeats: int = 1) -> Projection:
    traced = _trace(ranks, epochs, repeats, json.dumps(settings))
    strategy, replayed, walls = settings.get("parallel", "minibatch"), [], []
    for runs in zip(*traced, strict=True):
        laps = [run["laps"] for run in runs]
        if strategy == "minibatch":
            medians = [np.median(of_rank, 0) for of_rank in zip(*laps, strict=True)]
            replayed.append(_replay_lock_step(medians))
        else:
            replayed.append(np.median([_replay_free_running(each, strategy) for each in laps], 0))
        walls.append(np.median([run["wall"] for run in runs]))
    seconds, slowest, decoding = np.mean(replayed, 0)
    return Projection(seconds, np.mean(walls), 1 - decoding / ranks / slowest, decoding / ranks)


def _replay_lock_step(laps_by_rank: list[Any]) -> tuple[float, float, float]:
    """(The epoch, the slowest ranks' decoding, all decoding), in seconds."""
    work, decoding = [], []
    for laps in laps_by_rank:
        phase, cpu, sizes = laps.T
        is_work = np.isin(phase, (DECODING, UPDATING))
        stretch = np.cumsum(~is_work) - ~is_work
        count = int((~is_work).sum()) + 1
        work.append(np.bincount(stretch, cpu * is_work, count))
        decoding.append(np.bincount(stretch, cpu * (phase == DECODING), count))
    messages = _message_seconds(sizes[~is_work], len(laps_by_rank))
    return np.max(work, 0).sum() + messages, np.max(decoding, 0).sum(), np.sum(decoding)


def _replay_free_running(laps_by_rank: list[Any], strategy: str) -> tuple[float, float, float]:
    """Ranks that draw their work share it evenly, but for the last step; shards are fixed."""
    ranks = len(laps_by_rank)
    phase, cpu, _ = np.concatenate(laps_by_rank).T
    decoding, updating = cpu[phase == DECODING], cpu[phase == UPDATING].sum()
    if strategy == "ipm":
        own = [sum(s for p, s, _ in laps if p in (DECODING, UPDATING)) for laps in laps_by_rank]
        sizes = np.array([size for _, _, size in laps_by_rank[0] if size])
        seconds = max(own) + _message_seconds(sizes, ranks)
    else:
        seconds = (decoding.sum() + updating) / ranks + decoding.max() * (ranks > 1)
        if strategy != "lockfree":
            seconds = max(seconds, updating)  # which holds the lock
    return seconds, seconds - updating / ranks, decoding.sum()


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
