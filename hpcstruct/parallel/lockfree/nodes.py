"""What lock-free training adds on several nodes: granting steps, and passing updates on."""

from collections.abc import Callable

import numpy as np

from hpcstruct.core.records import Records
from hpcstruct.core.types import Array
from hpcstruct.mpi.mpi_team import MpiTeam
from hpcstruct.parallel.lockfree.messenger import (
    PAUSE,
    STEPS_GRANTED,
    STEPS_WANTED,
    UPDATES,
    Messenger,
)
from hpcstruct.parallel.lockfree.racing import NodeLock
from hpcstruct.parallel.lockfree.step_counter import StepCounter
from hpcstruct.parallel.packets import Packing, Update

EXAMPLES_PER_CLAIM = 4
"""A rank decodes this many in one call. Remote updates come about as late in any case."""
CLAIMS_PER_GRANT = 8
"""For each rank of the node that asks."""
EXAMPLES_PER_MESSAGE = 8
MOST_BACKLOG = 2
"""A rank waits rather than have more messages under way. This bounds how stale weights can be."""


class GrantingCounter(StepCounter):
    """The counter lies on rank 0's node, and rank 0 grants runs of steps to the other nodes.

    Their ranks claim from a queue of two runs. A node's leader asks for the second while the
    first is in use, so that no rank waits for the network.
    """

    def __init__(self, team: MpiTeam, messenger: Messenger, batch_size: int) -> None:
        super().__init__(team, max(1, EXAMPLES_PER_CLAIM // batch_size))
        self._messenger = messenger
        self._lock = NodeLock(team.node_array(1, np.int64))
        self._queue = team.node_array(5, np.int64)
        """The first step and the end of each run, and whether the last grant has come."""
        self._has_asked = self._has_closed = False
        messenger.handlers |= {
            STEPS_WANTED: self._grant,
            STEPS_GRANTED: self._enqueue,
            PAUSE: lambda *_: self.close(),
        }

    def open(self, position: int, end: int) -> None:
        self._has_closed = False
        if self._team.is_node_leader:
            self._queue[:] = 0
        super().open(position, end)

    def claim(self) -> range:
        if self._team.node == 0:
            return super().claim()
        while True:
            with self._lock:
                step, end, spare, spare_end, is_last = self._queue.tolist()
                if step == end:
                    step, end, spare, spare_end = spare, spare_end, 0, 0
                steps = range(step, min(step + self._steps_per_claim, end))
                self._queue[:4] = steps.stop, end, spare, spare_end
            if spare == spare_end and self._team.is_node_leader and not is_last:
                self._ask()
            if steps or is_last:
                return steps
            self._messenger.serve()

    def close(self) -> None:
        if self._team.node == 0:
            super().close()
        elif not self._has_closed:
            self._has_closed = True
            self._messenger.send(PAUSE, np.zeros(0, np.int32), [0])

    def _ask(self) -> None:
        if not self._has_asked:
            self._has_asked = True
            self._messenger.send(STEPS_WANTED, np.array([self._team.node_size], np.int32), [0])

    def _grant(self, message: Array, leader: int) -> None:
        # Grants shrink towards the end of the epoch, so that all nodes finish together.
        claims_left = (self._end - self._add(0)) // (self._team.size * self._steps_per_claim)
        claims = max(1, min(CLAIMS_PER_GRANT, claims_left // 3))
        count = int(message[0]) * claims * self._steps_per_claim
        first = self._add(count)
        run = np.array([min(first, self._end), min(first + count, self._end)], np.int64)
        self._messenger.send(STEPS_GRANTED, run.view(np.int32), [leader])

    def _enqueue(self, message: Array, _: int) -> None:
        first, end = message.view(np.int64).tolist()
        with self._lock:
            self._queue[2:] = first, end, end == self._end
        self._has_asked = False


class UpdateRelay:
    """Sends a rank's updates to one rank of every other node, which applies them there.

    The ranks of a node take equal shares of the senders, and no node gets an update twice.
    """

    def __init__(
        self, team: MpiTeam, messenger: Messenger, packing: Packing, apply: Callable[[Update], None]
    ) -> None:
        self._messenger, self._packing = messenger, packing
        nodes = np.array(team.nodes)
        place = np.count_nonzero(nodes < team.node) + team.node_rank
        others = (np.flatnonzero(nodes == node) for node in range(team.node_count))
        self._receivers = [int(each[place % len(each)]) for each in others if team.rank not in each]
        self._outgoing: list[Array] = []
        self._incoming = Records().buffer
        self._examples = 0
        messenger.handlers[UPDATES] = lambda message, _: apply(self._unpack(message))

    def warm_up(self) -> None:
        self._packing.pack(*self._unpack(np.zeros(0, np.int32)))

    def add(self, update: Update | None, example_count: int) -> None:
        """Note a step, whose update leaves with the next message."""
        if update:
            self._outgoing.append(self._packing.pack(*update))
        self._examples += example_count

    def exchange(self) -> None:
        """Send a message if one is due, and apply those that have come."""
        if self._examples >= EXAMPLES_PER_MESSAGE:
            self.flush()
        self._messenger.serve()

    def flush(self) -> None:
        self._examples = 0
        if self._outgoing:
            while self._messenger.backlog(UPDATES) >= MOST_BACKLOG:
                self._messenger.serve()
            self._messenger.send(UPDATES, np.concatenate(self._outgoing), self._receivers)
            self._outgoing.clear()

    def _unpack(self, message: Array) -> Update:
        update = self._packing.unpack(message, np.array([[0, len(message)]]), 0, 1, self._incoming)
        self._incoming = update.buffer
        return update
