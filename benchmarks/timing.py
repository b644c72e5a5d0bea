"""Timing epochs in alternation: on one rank, on two real ranks, and replayed on more.

`time_cases` launches this file on two ranks. Each corpus is loaded once, and the second rank
sleeps while the first works alone.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness import MPIRUN

_MESSAGE_BYTES = (16, 1 << 12, 1 << 15, 1 << 18, 1 << 21)


@dataclass
class Case:
    """A job's first epochs. Unless `is_replayed`, `ranks` is 1 or 2, on the launch's nodes."""

    settings: dict[str, Any]
    ranks: int = 1
    is_replayed: bool = False
    nodes: int = 1
    epochs: int = 1
    seconds: list[float] = field(default_factory=list)
    """An epoch's mean time in each round."""


def time_cases(cases: list[Case], rounds: int, env: dict[str, str] | None = None) -> None:
    """Fill in the cases' results."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "cases.json")
        file.write_text(json.dumps([vars(case) for case in cases], default=str))
        program = [sys.executable, "-m", "benchmarks.timing", str(file), str(rounds)]
        subprocess.run([MPIRUN, "-n", "2", *program], check=True, env=os.environ | (env or {}))
        for case, found in zip(cases, json.loads(file.read_text()), strict=True):
            vars(case).update(found)


def _main(file: Path, rounds: int) -> None:
    from hpcstruct.command import limit_threads

    limit_threads()
    from hpcstruct.mpi.launch import join_team

    team, cases = join_team(), [Case(**each) for each in json.loads(file.read_text())]
    network = _network(team) if team.node_count > 1 else None
    corpora: dict[str, Any] = {}
    tasks = [_task(case, team, corpora) for case in cases]
    for _ in range(rounds):
        for case, (strategy, task) in zip(cases, tasks, strict=True):
            with team.memory_scope():
                if case.is_replayed and team.is_root:
                    _replay(case, task, network)
                elif not case.is_replayed and (case.ranks > 1 or team.is_root):
                    _train(case, strategy, task)
                team.rest()
    if team.is_root:
        file.write_text(json.dumps([vars(case) for case in cases]))


def _task(case: Case, team: Any, corpora: dict[str, Any]) -> tuple[Any, Any]:
    from hpcstruct.learners.gradient import FEATURE_GAINS
    from hpcstruct.mpi.team import Team
    from hpcstruct.parallel.base import Task
    from hpcstruct.runs.progress import Progress
    from hpcstruct.training.data import preparation
    from hpcstruct.training.data.gains import first_gains
    from hpcstruct.training.data.inputs import Inputs
    from hpcstruct.training.job.job import resolve_job, sized_for

    job = resolve_job(None, case.settings)

    def encode() -> Any:
        inputs = Inputs(job, None, {}, Progress("none"))
        inputs.read({})
        return preparation.encode(inputs)

    if (key := f"{case.settings['model']} {case.settings['train']}") not in corpora:
        shared = team.share(team.on_root(encode))
        corpora[key] = job.model_class(shared["model"]), shared["train"]
    model, examples = corpora[key]
    job = sized_for(job, len(examples["offsets"]) - 1)
    settings = job.settings | {FEATURE_GAINS: first_gains(model, examples, job.settings)}
    own = team if case.ranks == 2 and not case.is_replayed else Team()
    return job.strategy_class, Task(own, model, examples, job.learner_class, settings)


def _train(case: Case, strategy_class: Any, task: Any) -> None:
    strategy, team = strategy_class(task), task.team
    team.together(strategy.warm_up)
    team.together(strategy.warm_up_sharing)
    strategy.start(None)
    for array in (*strategy.learner.published.values(), *strategy.learner.private.values()):
        array[::512] += 0  # Shared arrays are touched when they are made, so these must be too.
    team.rest()
    strategy.phases.restart()
    started = time.perf_counter()
    for epoch in range(1, case.epochs + 1):
        strategy.advance(epoch, lambda _: False)
    case.seconds.append((time.perf_counter() - started) / case.epochs)


def _replay(case: Case, task: Any, network: Any) -> None:
    from benchmarks.replay import Replay

    replay = Replay(task, case.ranks, case.nodes, network)
    epochs = [replay.epoch(epoch) for epoch in range(1, case.epochs + 1)]
    case.seconds.append(statistics.mean(each.seconds for each in epochs))


def _network(team: Any) -> Any:
    """Bounce messages between the nodes. What the sender does not spend, the receiver does."""
    import numpy as np

    from benchmarks.replay import Network
    from hpcstruct.parallel.minibatch.exchange import Link

    link, sending, receiving = Link(team.leaders), [], []

    def send(message: Any) -> float:
        started = time.perf_counter()
        link.send(1 - team.node, message)
        return time.perf_counter() - started

    for size in _MESSAGE_BYTES:
        message, sends, trips = np.zeros(size // 4, np.int32), [], []
        for _ in range(50):
            started = time.perf_counter()
            sends += [send(message)] if team.is_root else []
            while not list(link.arrivals()):
                pass
            sends += [] if team.is_root else [send(message)]
            trips.append((time.perf_counter() - started) / 2)
        trip = statistics.median(trips)
        # A long message is sent while the link is polled, at about half the cost of its trip.
        sending.append(max(statistics.median(sends), trip / 2))
        receiving.append(max(trip - sending[-1], 0))
    while not link.is_idle:
        list(link.arrivals())
    started = time.perf_counter()
    for _ in range(1000):
        list(link.arrivals())
    poll = (time.perf_counter() - started) / 1000
    team.rest()
    return Network(poll, _MESSAGE_BYTES, tuple(sending), tuple(receiving))


if __name__ == "__main__":
    _main(Path(sys.argv[1]), int(sys.argv[2]))
