"""The program that `replay` launches: real training, with each rank's CPU time noted per phase.

mpirun -n P python -m benchmarks.trace OUT.json REPEATS SETTINGS_AS_JSON
mpirun -n 2 python -m benchmarks.trace OUT.json            (times the messages instead)
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from hpcstruct.command import limit_threads

limit_threads()

import numpy as np  # noqa: E402

from hpcstruct.mpi.launch import join_team  # noqa: E402
from hpcstruct.parallel import base  # noqa: E402
from hpcstruct.parallel.lockfree.strategy import Locked  # noqa: E402
from hpcstruct.parallel.phases import PhaseClock  # noqa: E402
from hpcstruct.training.job import resolve_job  # noqa: E402

MESSAGE_BYTES = [8, 1 << 11, 1 << 14, 1 << 17, 1 << 20, 1 << 23, 1 << 26]


class TracingClock(PhaseClock):
    """Keeps a list of laps, one for each phase run: (phase, CPU seconds, bytes reduced)."""

    def restart(self) -> None:
        super().restart()
        self.laps: list[tuple[int, float, int]] = []
        self.bytes = 0
        self._cpu = time.thread_time()

    def lap(self, phase: int) -> None:
        now = time.thread_time()
        self.laps.append((phase, now - self._cpu, self.bytes))
        self._cpu, self.bytes = now, 0

    def skip(self, seconds: float) -> None:
        self._cpu += seconds


class TimedLock:
    """Adds up the CPU seconds for which a lock is held. Waiting for it counts in no phase."""

    def __init__(self, lock: Any, clock: TracingClock) -> None:
        self._lock, self._clock, self.held = lock, clock, 0.0

    def __enter__(self) -> None:
        asked = time.thread_time()
        self._lock.__enter__()
        self._taken = time.thread_time()
        self._clock.skip(self._taken - asked)

    def __exit__(self, *error: object) -> None:
        self.held += time.thread_time() - self._taken
        self._lock.__exit__(*error)


def trace_training(repeats: int, flags: dict[str, Any]) -> Any:
    team, job = join_team(), resolve_job(None, flags)

    def encode() -> dict[str, Any]:
        data = job.model_class.read(job.settings["train"], job.settings)
        model, examples = job.model_class.build(data, job.settings)
        return {"state": model.state, "examples": examples}

    shared = team.share(team.on_root(encode))
    model = job.model_class(shared["state"])
    base.PhaseClock = TracingClock
    task = base.Task(team, model, shared["examples"], job.learner_class, job.settings)
    traced = []
    for _ in range(repeats):
        with team.memory_scope():
            traced.append(_trace_epoch(job.strategy_class(task)))
    return traced


def _trace_epoch(strategy: base.Strategy) -> Any:
    team, clock = strategy.team, strategy.phases
    for name in ("sum_on_node", "sum_to_all") if team.size > 1 else ():
        setattr(team, name, _counting(getattr(type(team), name).__get__(team), clock))
    team.on_root(strategy.warm_up)
    team.together(strategy.warm_up)
    strategy.start(None)
    lock = None
    if isinstance(strategy, Locked):
        strategy.lock = lock = TimedLock(strategy.lock, clock)
    team.rest()
    clock.restart()
    started = time.perf_counter()
    strategy.advance(1, lambda done: False)
    wall, held = time.perf_counter() - started, team.gather(lock.held if lock else 0.0)
    return {"wall": wall, "laps": team.gather(clock.laps), "held": held}


def _counting(reduce: Any, clock: TracingClock) -> Any:
    def counted(array: np.ndarray) -> None:
        clock.bytes += array.nbytes
        reduce(array)

    return counted


def time_messages() -> Any:
    """Median seconds of an Allreduce of each size; the smallest stands for any short message."""
    team, seconds = join_team(), []
    for size in MESSAGE_BYTES:
        array, times = np.zeros(size // 8, np.int64), []
        for _ in range(5 if size > 1 << 20 else 200):
            started = time.perf_counter()
            team.sum_on_node(array)
            times.append(time.perf_counter() - started)
        seconds.append(float(np.median(times)))
    return {"bytes": MESSAGE_BYTES, "seconds": seconds}


if __name__ == "__main__":
    out, *job = sys.argv[1:]
    found = trace_training(*map(json.loads, job)) if job else time_messages()
    if join_team().is_root:
        Path(out).write_text(json.dumps(found))
