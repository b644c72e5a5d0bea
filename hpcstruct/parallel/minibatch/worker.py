"""One rank's part in an epoch: it claims the tasks of `schedule.py` and does them."""

import os
import time
from typing import Any

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.records import Records, starts_in_example_order
from hpcstruct.core.types import Array
from hpcstruct.learners.base import MeasuringLearner
from hpcstruct.learners.sparse import SparseLearner
from hpcstruct.mpi.launch import ranks_outnumber_cores
from hpcstruct.parallel.base import ShouldPause
from hpcstruct.parallel.minibatch import balance, schedule
from hpcstruct.parallel.minibatch.exchange import FAILED, PAUSES
from hpcstruct.parallel.minibatch.pool import COEFFICIENTS, SUMS, Pool
from hpcstruct.parallel.minibatch.schedule import (
    DECODE,
    END,
    FINISHED,
    GROW,
    HAS_FAILED,
    RECEIVE,
    SOLVE,
    WAIT,
    WANTS_PAUSE,
    Layout,
)
from hpcstruct.parallel.online import OnlineStrategy
from hpcstruct.parallel.packets import Packing
from hpcstruct.parallel.phases import COMMUNICATING, DECODING, UPDATING, WAITING

_SPIN_SECONDS = 0.003
_SLEEP_SECONDS = 0.0001


class Worker:
    """Does the tasks of a team that has one node. `leaders.py` adds the messages.

    A task that fails is still counted as done, and later tasks then do nothing. So every rank
    reaches the end of the pause that follows, where the failure can be raised on all.
    """

    def __init__(self, strategy: OnlineStrategy, layout: Layout) -> None:
        """The ranks of a node make their workers together."""
        self._strategy, self.layout, self._decodes = strategy, layout, True
        self._team = team = strategy.team
        self._learner = learner = strategy.learner
        self._counters = schedule.new_counters(layout, team.local_array)
        self._pool = Pool(team, layout, self._counters, strategy.batch_size)
        shape = balance.shard_table(layout.shards, strategy.batch_size).shape
        tables = team.local_array(layout.slots * shape[0] * shape[1], np.int32)
        self._shards = list(tables.reshape(-1, *shape))
        self._speeds = np.ones(layout.shards)
        self._rule = balance.RULES.index(strategy.task.settings["balance"])
        self.order = team.local_array(0 if team.node else strategy.task.example_count, np.int32)
        """The epoch's order, which rank 0 fills in."""
        self.copies = [learner.published] + [
            {"weights": team.local_array(len(learner.weights), np.float32)}
            for _ in range(layout.copies - 1)
        ]
        self._solves = team.is_root or (learner.solves_anywhere and team.node_count == 1)
        # Any other learner takes whole records, and picks out the entries of a range of weights.
        stripes = layout.stripes if isinstance(learner, SparseLearner | MeasuringLearner) else 1
        self._packing = Packing(stripes, learner.needs_gradients, learner.negligible)
        self._taken: list[Any] = [(None, Records().buffer, None) for _ in range(layout.slots)]
        self._headers = Records().buffer
        self._tasks = self._measure, self._solve, self._apply, self._decode

    def first_examples(self, position: int, version: int) -> list[list[Array]]:
        """On rank 0: for each step that can be decoded at once, each node's examples."""
        steps = range(position, min(version + self.layout.delay + 1, self.layout.steps))
        return [[each.copy() for each in self._divide(step)] for step in steps]

    def begin(
        self, position: int, version: int, examples: list[list[Array]], should_pause: ShouldPause
    ) -> None:
        """Prepare to work from a pause. The node's ranks must then meet before any works."""
        self._first, self._should_pause = version, should_pause
        self._epoch_clock = self._learner.clock - version
        self._taken = [(None, buffer, None) for _, buffer, _ in self._taken]
        self._busy = self._busy_seconds()
        self.position, self.version, self.is_finished = position, -1, False
        self.failure: HpcstructError | None = None
        self._pool.failure = None
        if self._team.is_node_leader:
            schedule.restart(self._counters, self.layout, version, position)
            for step in range(version, position):
                self._pool.clear(step)
                schedule.open_step(self._counters, step, 0, int(self._team.is_root))
            for step, by_node in enumerate(examples, position):
                self._open(step, by_node[self._team.node])

    def post_pending(self, pending: list[Array]) -> None:
        """On rank 0: supply the records that were decoded but not applied before the pause."""
        for step, buffer in enumerate(pending, self._first):
            self._pool.post(step, self._pool.first_node, self._packed(buffer))
            schedule.finish(self._counters, RECEIVE, step, 0)

    def pending(self) -> list[Array]:
        """On rank 0, once finished: a record buffer for each step that is not yet applied."""
        steps, stripes = range(self.version, self.position), self._packing.stripes
        return [self._read(step, 0, stripes, Records().buffer)[0] for step in steps]

    def copy_of(self, version: int) -> dict[str, Array]:
        """Where a version of the weights lies. An epoch's last is in the learner's own arrays."""
        return self.copies[(version - self.layout.steps) % self.layout.copies]

    def run(self) -> None:
        """Work until the epoch ends or pauses. A long wait sleeps, to leave the core to others."""
        patience, idle_since = 0 if ranks_outnumber_cores() else _SPIN_SECONDS, None
        while not self.is_finished:
            if self.work():
                idle_since = None
            elif idle_since is None:
                idle_since = time.perf_counter()
            elif time.perf_counter() - idle_since > patience:
                time.sleep(_SLEEP_SECONDS)
            else:
                os.sched_yield()
        self.failure = self.failure or self._pool.failure

    def work(self) -> bool:
        """Do one task. False if there was none."""
        counters, lap = self._counters, self._strategy.phases.lap
        task, step, part, version, has_failed = schedule.claim(
            counters, self._team.node_rank, self._solves, self._decodes
        )
        if version != self.version:
            self.version = version
            decoded = min(version + self.layout.delay + 1, self.layout.steps)
            if self._should_pause(decoded * self._strategy.batch_size):
                schedule.write(counters, WANTS_PAUSE, 1)
        if task >= WAIT:
            self.position, self.is_finished = step, task == FINISHED
            lap(WAITING)
            return False
        if task == GROW:
            self._pool.grow()
            lap(WAITING)
            return True
        try:
            if not has_failed:
                self._tasks[task](step, part)
        except HpcstructError as error:
            self.failure = self.failure or error
            schedule.write(counters, HAS_FAILED, 1)
        lap(DECODING if task == DECODE else UPDATING)
        if task == SOLVE:
            self._go_on(step)
        else:
            self._finish(task, step)
        return True

    def _finish(self, task: int, step: int) -> None:
        earlier, self._busy = self._busy, self._busy_seconds()
        nanoseconds = int(1e9 * (self._busy - earlier)) if self._decodes else 0
        schedule.finish(self._counters, task, step, nanoseconds)

    def _busy_seconds(self) -> float:
        seconds = self._strategy.phases.seconds
        return seconds[DECODING] + seconds[UPDATING] + seconds[COMMUNICATING]

    def _decode(self, step: int, shard: int) -> None:
        strategy, row = self._strategy, self._shards[step % len(self._shards)][shard]
        if size := row[0]:
            version = max(step - self.layout.delay, self._first)
            self._learner.clock = self._epoch_clock + version
            strategy.records.clear()
            strategy.decode(row[1 : 1 + size], self.copy_of(version), self._learner)
            packet = self._packed(strategy.records.buffer)
            self._pool.post(step, self._pool.first_shard + shard, packet)

    def _measure(self, step: int, stripe: int) -> None:
        assert isinstance(self._learner, MeasuringLearner)
        sums = self._learner.measure(*self._stripe(step, stripe), self.copy_of(step)["weights"])
        self._pool.post(step, SUMS + stripe, sums.view(np.int32))

    def _solve(self, step: int, _: int) -> None:
        learner, stripes = self._learner, self._packing.stripes
        learner.clock = self._epoch_clock + step
        self._headers, starts = self._read(step, 0, stripes * learner.reads_entries, self._headers)
        if not len(starts):
            return
        if isinstance(learner, MeasuringLearner):
            coefficients = learner.solve(self._pool.summed(step, stripes), self._headers, starts)
        else:
            coefficients = learner.coefficients(self._headers, starts, self._example_count(step))
        self._pool.post(step, COEFFICIENTS, coefficients.view(np.int32))

    def _apply(self, step: int, stripe: int) -> None:
        learner, pool, layout = self._learner, self._pool, self.layout
        learner.clock = self._epoch_clock + step
        if not isinstance(learner, SparseLearner):
            self._headers, starts = self._read(step, 0, self._packing.stripes, self._headers)
            part = range(
                *(len(learner.weights) * n // layout.stripes for n in (stripe, stripe + 1))
            )
            coefficients = pool.item(step, COEFFICIENTS).view(np.float64)
            learner.apply(self._headers, starts, coefficients, self._example_count(step), part)
            return
        weights = self.copy_of(step + 1)["weights"]
        # This copy also lacks the updates that went to the other copies since its last turn.
        for missing in range(max(self._first, step + 1 - layout.copies), step + 1):
            update = *self._stripe(missing, stripe), pool.item(missing, COEFFICIENTS).view("f8")
            learner.add(weights, 1.0, *update)
        if self._team.node == 0:  # The other nodes only decode, so they keep no average.
            for target, factor in learner.targets()[1:]:
                learner.add(target, factor, *update)

    def _go_on(self, step: int) -> list[Array]:
        """End a SOLVE task: open the next step, or pause there. Returns each node's examples."""
        following, examples = step + self.layout.delay + 1, []
        if following < self.layout.steps:
            if self._flags():
                schedule.write(self._counters, END, following)
            else:
                examples = self._divide(following)
                self._open(following, examples[0])
        self._finish(SOLVE, step)
        return examples

    def _flags(self) -> int:
        pauses = schedule.read(self._counters, WANTS_PAUSE)
        return PAUSES * pauses | (PAUSES | FAILED) * schedule.read(self._counters, HAS_FAILED)

    def _divide(self, step: int) -> list[Array]:
        return [self._strategy.batch(self.order, step)]

    def _open(self, step: int, examples: Array) -> None:
        shards = self._shards[step % len(self._shards)]
        balance.assign_shards(examples, self._strategy.costs, self._rule, self._speeds, shards)
        self._pool.clear(step)
        schedule.open_step(self._counters, step, self.layout.shards, self.layout.messages)

    def _example_count(self, step: int) -> int:
        size = self._strategy.batch_size
        return min(size, self._strategy.task.example_count - step * size)

    def _packed(self, buffer: Array) -> Array:
        return self._packing.pack(buffer, starts_in_example_order(buffer))

    def _read(self, step: int, low: int, high: int, buffer: Array) -> tuple[Array, Array]:
        return self._packing.unpack(*self._pool.records(step), low, high, buffer)[:2]

    def _stripe(self, step: int, stripe: int) -> tuple[Array, Array]:
        """A stripe's records, which are kept, as this rank may also get the stripe's next task."""
        slot = step % len(self._taken)
        key, buffer, starts = self._taken[slot]
        if key != (step, stripe):
            buffer, starts = self._read(step, stripe, stripe + 1, buffer)
            self._taken[slot] = (step, stripe), buffer, starts
        return buffer, starts
