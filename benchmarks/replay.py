"""Projecting an epoch on more ranks than this machine has cores.

One process plays every rank of `minibatch`, with the real workers and the real schedule. Each
rank has a clock of its own, and the rank whose clock is earliest does its next task. The task
runs alone on the machine and is timed, and the other ranks see its result only once their clocks
have passed its end. A message costs its sender and its receiver what a `Network` says.

The projection leaves out the contention of real cores for memory, and the time of cache lines
that pass between them.
"""

import heapq
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import numpy as np

from hpcstruct import api
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import Task
from hpcstruct.parallel.minibatch import pipeline, pool, schedule
from hpcstruct.parallel.minibatch.strategy import Minibatch
from hpcstruct.parallel.phases import COMMUNICATING, DECODING, UPDATING
from hpcstruct.training import run

_POOL_WORDS = 1 << 24
"""Growing the pool would need all ranks at once. Its untouched pages cost nothing."""


@dataclass(frozen=True)
class Network:
    """The seconds of a poll, and those that the two ends spend on messages of these sizes."""

    poll: float = 0.0
    sizes: tuple[float, ...] = (0, 1)
    sending: tuple[float, ...] = (0, 0)
    receiving: tuple[float, ...] = (0, 0)
    latency: float = 0.0

    def seconds(self, costs: tuple[float, ...], size: int) -> float:
        return float(np.interp(size, self.sizes, costs)) * max(size / self.sizes[-1], 1)


@dataclass(frozen=True)
class Projection:
    seconds: float
    waiting: float
    """The share of the ranks' time in which they had no task."""
    weights: np.ndarray


class _PlayedTeam(Team):
    """The n-th shared array that a rank asks for is the n-th of its node."""

    def __init__(self, rank: int, size: int, nodes: int, arrays: list[np.ndarray]) -> None:
        self.rank, self.size, self.node_count, self.node_size = rank, size, nodes, size // nodes
        self.node, self.node_rank = divmod(rank, self.node_size)
        self.leaders, self._arrays, self._asked = self.node, arrays, itertools.count()

    def node_array(self, length: int, dtype: Any) -> np.ndarray:
        if (number := next(self._asked)) == len(self._arrays):
            self._arrays.append(super().node_array(length, dtype))
            if length < _POOL_WORDS * 2:
                self._arrays[-1].fill(0)  # Real shared arrays are touched when they are made.
        return self._arrays[number]

    def gather_to_all(self, value: Any) -> list[Any]:
        return [rank // self.node_size for rank in range(self.size)]

    def together(self, action: Callable[[], Any]) -> Any:
        return action()


class _PlayedLink:
    is_idle = True

    def __init__(self, replay: "Replay", node: int) -> None:
        self._replay, self._inbox = replay, replay.inboxes[node]

    def send(self, node: int, message: np.ndarray) -> None:
        replay, network = self._replay, self._replay.network
        replay.charge(network.seconds(network.sending, message.nbytes))
        replay.later(node, lambda: replay.inboxes[node].append(message), network.latency)

    def arrivals(self) -> Iterator[np.ndarray]:
        network = self._replay.network
        self._replay.charge(network.poll)
        while self._inbox:
            self._replay.charge(network.seconds(network.receiving, self._inbox[0].nbytes))
            yield self._inbox.pop(0)


class Replay:
    """`clock` gives the time that the tasks take."""

    def __init__(
        self,
        task: Task,
        ranks: int,
        nodes: int = 1,
        network: Network | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.network, self._clock = network or Network(), clock
        self.inboxes: dict[int, list[np.ndarray]] = defaultdict(list)
        self._events: list[tuple[float, int, int, Any]] = []
        self._numbers = itertools.count()
        arrays: dict[int, list[np.ndarray]] = defaultdict(list)
        teams = [_PlayedTeam(n, ranks, nodes, arrays[n * nodes // ranks]) for n in range(ranks)]
        sizes = dict.fromkeys(("FIRST_WORDS_PER_EXAMPLE", "_MOST_FIRST_WORDS"), _POOL_WORDS)
        with (
            mock.patch.multiple(pool, **sizes),
            mock.patch.object(pipeline, "Link", lambda node: _PlayedLink(self, node)),
        ):
            self._strategies = [Minibatch(replace(task, team=team)) for team in teams]
        self._workers = [each._pipeline.worker for each in self._strategies]
        self._strategies[0].warm_up()
        self._strategies[0].warm_up_sharing()

    def epoch(self, epoch: int) -> Projection:
        root, workers = self._strategies[0], self._workers
        started = self._clock()
        workers[0].order[:] = root.epoch_order(epoch)
        examples = workers[0].first_examples(0, 0)
        seconds = self._clock() - started
        for strategy, worker in zip(self._strategies, workers, strict=True):
            strategy.learner.clock = (epoch - 1) * root.step_count
            strategy.phases.restart()
            worker.begin(0, 0, examples, lambda _: False)
        seconds += max(self._timed(each._pipeline.fill_copies) for each in self._strategies)
        seconds += self._play()
        for strategy in self._strategies:
            strategy.learner.clock = epoch * root.step_count
        leaders = [each for each in self._strategies if each.team.is_node_leader]
        seconds += max(self._timed(each.learner.end_epoch) for each in leaders)
        phases = np.sum([each.phases.seconds for each in self._strategies], axis=0)
        busy = phases[[DECODING, UPDATING, COMMUNICATING]].sum() / len(workers)
        return Projection(seconds, 1 - busy / seconds, root.learner.weights)

    def charge(self, seconds: float) -> None:
        self._origin += seconds
        self._phases.seconds[COMMUNICATING] += seconds

    def later(self, node: int, action: Callable[[], object], delay: float = 0.0) -> None:
        """Do `action` when all clocks have reached the present of the rank that is at work."""
        self._queue(self._origin + self._clock() + delay, node, action)

    def _queue(self, when: float, node: int, what: Any) -> None:
        heapq.heappush(self._events, (when, next(self._numbers), node, what))

    def _timed(self, action: Callable[[], object]) -> float:
        started = self._clock()
        action()
        return self._clock() - started

    def _play(self) -> float:
        """An event is a rank's turn, or a change that wakes the idle ranks of a node."""
        finish, idle, now, end = schedule.finish, defaultdict(list), 0.0, 0.0

        def finish_later(*arguments: Any) -> None:
            if arguments[1] == schedule.RECEIVE:  # The same rank may act on it at once.
                finish(*arguments)
                self.later(node, lambda: None)
            else:
                self.later(node, lambda: finish(*arguments))

        for rank, strategy in enumerate(self._strategies):
            self._queue(0.0, strategy.team.node, rank)
        with mock.patch.object(schedule, "finish", finish_later):
            while self._events:
                now, _, node, what = heapq.heappop(self._events)
                if callable(what):
                    what()
                    for rank in idle.pop(node, ()):
                        self._queue(now, node, rank)
                    continue
                worker, self._phases = self._workers[what], self._strategies[what].phases
                self._phases._last = time.perf_counter()
                self._origin = now - self._clock()
                if worker.work():
                    self._queue(self._origin + self._clock(), node, what)
                elif worker.is_finished:
                    end = now
                else:
                    idle[node].append(what)
        assert all(worker.is_finished for worker in self._workers)
        return end


def task_of(job: dict[str, Any]) -> Task:
    """What a real run would train on. The run is broken off before its first step."""

    class Loaded(Exception):
        pass

    def stop(strategy: Minibatch, *_: Any) -> None:
        raise Loaded(strategy.task)

    try:
        with mock.patch.object(run, "Loop", stop):
            api.train(**job, progress="none")
    except Loaded as loaded:
        return loaded.args[0]
    raise AssertionError("The run never began.")
