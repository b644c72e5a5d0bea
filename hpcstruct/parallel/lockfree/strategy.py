"""Lock-free training on live, shared weights (Sun & Ma 2017), and its locked baseline."""

import contextlib
from typing import ClassVar, cast

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.records import EXAMPLE
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.jit.compiled import kernel
from hpcstruct.learners.sparse import SparseLearner
from hpcstruct.parallel.base import ShouldPause, Task
from hpcstruct.parallel.lockfree.racing import NodeLock, add_constraints_atomically, warm_up_racing
from hpcstruct.parallel.lockfree.step_counter import StepCounter
from hpcstruct.parallel.online import OnlineStrategy
from hpcstruct.parallel.packets import Packing, Update
from hpcstruct.parallel.phases import COMMUNICATING, DECODING, UPDATING, WAITING


class LockFree(OnlineStrategy):
    """Ranks claim steps, decode against their node's live weights, and add updates at once.

    The learner's clock follows the step's number, whichever rank takes it. Each node holds one
    copy of the weights, and gets the other nodes' updates a few examples late. Only rank 0's node
    keeps the learner's other targets, since decoding does not read them.
    """

    name = "lockfree"
    accepts = SparseLearner
    defaults: ClassVar[Settings] = {"batch_size": 1}
    learner: SparseLearner

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        team = self.team
        self.learner = self.make_learner(team.node_array, team.root_node_array)
        self.decoding_arrays = self.learner.published
        self.lock: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        # A lost write is only noise to SGD. An averaged learner must lose none, or its weights
        # and its accumulator would disagree.
        must_not_lose = team.node_size > 1 and len(self.learner.targets()) > 1
        self.add = add_constraints_atomically if must_not_lose else self.learner.add
        self.messenger = self.relay = None
        if team.node_count == 1:
            self.counter = StepCounter(team)
        else:
            from hpcstruct.mpi.mpi_team import MpiTeam
            from hpcstruct.parallel.lockfree.messenger import Messenger
            from hpcstruct.parallel.lockfree.nodes import GrantingCounter, UpdateRelay

            team, learner = cast(MpiTeam, team), self.learner
            packing = Packing(
                1, learner.needs_gradients, learner.negligible, len(learner.targets())
            )
            self.messenger = Messenger(team)
            self.counter = GrantingCounter(team, self.messenger, self.batch_size)
            self.relay = UpdateRelay(team, self.messenger, packing, self._receive)

    def warm_up(self) -> None:
        super().warm_up()
        warm_up_racing()
        no_starts = np.zeros(0, np.int64)
        for target, _ in self.learner.targets():
            self.add(target, 0.0, self.records.buffer, no_starts, np.zeros(0))
        if self.relay:
            self.relay.warm_up()
            _starts_of(self.records.buffer, no_starts, np.zeros(0, np.int32))

    def start(self, state: Tree | None) -> None:
        super().start(state)
        self._synchronise_nodes()

    def advance(self, epoch: int, should_pause: ShouldPause) -> bool:
        order, epoch_clock = self.epoch_order(epoch), (epoch - 1) * self.step_count
        failure = None
        self.counter.open(self.position, self.step_count)
        if self.messenger:
            self.messenger.open()
        try:
            self._work(order, epoch_clock, should_pause)
        except HpcstructError as error:
            failure = error
            self.counter.close()
            while self.counter.claim():  # This node's other ranks may await a grant.
                pass
        if self.messenger and self.relay:
            self.relay.flush()
            self.messenger.close()
        self.team.raise_together(failure)
        self.phases.lap(WAITING)
        self.position = self.counter.position()
        self.learner.clock = epoch_clock + self.position
        if self.position < self.step_count:
            return False
        self.position = 0
        self.team.on_root(self.learner.end_epoch)
        self._synchronise_nodes()
        self.phases.lap(COMMUNICATING)
        return True

    def _work(self, order: Array, epoch_clock: int, should_pause: ShouldPause) -> None:
        lap, relay, records, size = self.phases.lap, self.relay, self.records, self.batch_size
        while steps := self.counter.claim():
            lap(COMMUNICATING)
            self.learner.clock = epoch_clock + steps.start
            records.clear()
            claimed = order[steps.start * size : steps.stop * size]
            self.decode(claimed, self.decoding_arrays, self.learner)
            lap(DECODING)
            starts = records.starts()
            for step in steps:
                self.learner.clock, batch = epoch_clock + step, self.batch(order, step)
                own = starts if len(steps) == 1 else _starts_of(records.buffer, starts, batch)
                update = self.learn(own, len(batch))
                if relay:
                    relay.add(update, len(batch))
            lap(UPDATING)
            if relay:
                relay.exchange()
            if should_pause(steps.stop * size):
                self.counter.close()

    def learn(self, starts: Array, example_count: int) -> Update | None:
        """Make and apply the update for the records just decoded, if there are any."""
        if not len(starts):
            return None
        update = self.make_update(starts, example_count)
        with self.lock:
            self.apply(update)
        return update

    def make_update(self, starts: Array, example_count: int) -> Update:
        coefficients = self.learner.coefficients(self.records.buffer, starts, example_count)
        factors = np.array([[factor] for _, factor in self.learner.targets()])
        return Update(self.records.buffer, starts, factors * coefficients)

    def apply(self, update: Update) -> None:
        targets = self.learner.targets()
        for number in range(1 if self.team.node else len(targets)):
            self.add(
                targets[number][0], 1.0, update.buffer, update.starts, update.multiples[number]
            )

    def _receive(self, update: Update) -> None:
        self.phases.lap(COMMUNICATING)
        with self.lock:
            self.apply(update)
        self.phases.lap(UPDATING)

    def _synchronise_nodes(self) -> None:
        """Remove the rounding differences that come from nodes adding updates in any order."""
        self.team.broadcast_to_nodes(self.learner.weights)


class Locked(LockFree):
    """Like `LockFree`, with a node-wide lock around each write instead of atomic additions."""

    name = "locked"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.lock = NodeLock(self.team.node_array(1, np.int64))
        self.add = self.learner.add


@kernel
def _starts_of(buffer: Array, starts: Array, examples: Array) -> Array:
    """Those of `starts` whose records come from the few `examples`. O(records * examples)."""
    kept, count = np.empty_like(starts), 0
    for start in starts:
        for example in examples:
            if buffer[start + EXAMPLE] == example:
                kept[count] = start
                count += 1
    return kept[:count]
