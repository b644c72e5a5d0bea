"""Passive-target RMA between nodes: a common step counter, and messages to the other nodes.

Over TCP an operation completes only while its target is inside MPI. So ranks call `serve`
between steps, and never sleep for long.
"""

from collections.abc import Callable
from typing import cast

import numpy as np
from mpi4py import MPI

from hpcstruct.core.types import Array
from hpcstruct.mpi.mpi_team import MpiTeam
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.lockfree.step_counter import StepCounter

EXAMPLES_PER_CLAIM = 8
INBOX_BYTES = 1 << 19

_LENGTH_BITS = 24
_LAST_PIECE = 1 << (_LENGTH_BITS - 1)


class RemoteStepCounter(StepCounter):
    """A counter in rank 0's window. Claiming several steps at once amortises the latency."""

    def __init__(self, team: Team, batch_size: int) -> None:
        super().__init__(team)
        self.steps_per_claim = max(1, EXAMPLES_PER_CLAIM // batch_size)
        self._window = cast(MpiTeam, team).open_window(8)

    def _set(self, value: int) -> None:
        self._apply(value, MPI.REPLACE)

    def _add(self, amount: int) -> int:
        return self._apply(amount, MPI.SUM)

    def _apply(self, operand: int, operation: MPI.Op) -> int:
        given, old = np.array([operand], np.int64), np.zeros(1, np.int64)
        self._window.Fetch_and_op(given, old, 0, op=operation)
        self._window.Flush(0)
        return int(old[0])


class Messenger:
    """Sends a rank's messages to all other nodes, and receives those that come to this one.

    Each sender has one inbox on every other node, in the window of the rank that reads it.

    A message is put as contiguous bytes: scattered accumulates are a thousand times slower
    under some libraries, and would race with the target node's own writes. A long message is
    cut into pieces. An inbox holds one piece and is reused only after the receiver has
    acknowledged it, which bounds how stale a node's weights can be.

    A rank's window holds, in this order: an int64 stamp per inbox (piece number, last-piece flag
    and length), the number of the last piece that each node has acknowledged, and the inboxes.
    """

    def __init__(self, team: Team, deliver: Callable[[Array], None]) -> None:
        self._team = team = cast(MpiTeam, team)
        self._deliver = deliver
        ranks_of: list[list[int]] = [[] for _ in range(team.node_count)]
        for rank, node in enumerate(team.nodes):
            ranks_of[node].append(rank)
        self._inbox_count = max(-(-team.size // len(ranks)) for ranks in ranks_of)
        self._receivers = [
            (node, ranks[team.rank % len(ranks)], team.rank // len(ranks))
            for node, ranks in enumerate(ranks_of)
            if node != team.node
        ]
        senders = enumerate(range(team.node_rank, team.size, team.node_size))
        self._senders = [(box, rank) for box, rank in senders if team.nodes[rank] != team.node]

        self._header_bytes = 8 * (self._inbox_count + team.node_count)
        self._window = team.open_window(self._header_bytes + self._inbox_count * INBOX_BYTES)
        memory = np.asarray(self._window.tomemory())
        header = memory[: self._header_bytes].view(np.int64)
        self._stamps, self._acknowledged = np.split(header, [self._inbox_count])
        self._inboxes = memory[self._header_bytes :].reshape(-1, INBOX_BYTES)
        self._pieces_sent = 0
        self._pieces_seen = [0] * self._inbox_count
        self._unfinished: list[list[Array]] = [[] for _ in range(self._inbox_count)]

    def send(self, message: Array) -> None:
        """Put uint8 `message` on every other node, once they have applied the previous one."""
        for first in range(0, len(message), INBOX_BYTES):
            piece = message[first : first + INBOX_BYTES]
            self._await_acknowledgements()
            for _, rank, box in self._receivers:
                self._window.Put(piece, rank, self._header_bytes + box * INBOX_BYTES)
            self._window.Flush_all()
            self._pieces_sent += 1
            is_last = first + INBOX_BYTES >= len(message)
            stamp = self._pieces_sent << _LENGTH_BITS | _LAST_PIECE * is_last | len(piece)
            self._write([(rank, box) for _, rank, box in self._receivers], stamp)

    def serve(self) -> None:
        """Let MPI progress, and deliver what has arrived."""
        self._team.world.Iprobe()
        self._window.Sync()
        for box, sender in self._senders:
            stamp = int(self._stamps[box])
            if stamp >> _LENGTH_BITS == self._pieces_seen[box]:
                continue
            self._window.Sync()
            self._pieces_seen[box] += 1
            self._unfinished[box].append(self._inboxes[box, : stamp % _LAST_PIECE].copy())
            if stamp & _LAST_PIECE:
                pieces, self._unfinished[box] = self._unfinished[box], []
                self._deliver(np.concatenate(pieces))
            self._write([(sender, self._inbox_count + self._team.node)], self._pieces_seen[box])

    def drain(self) -> None:
        """Collective: serve until every rank's messages have been applied everywhere."""
        self._await_acknowledgements()
        request = self._team.world.Ibarrier()
        while not request.Test():
            self.serve()

    def _await_acknowledgements(self) -> None:
        while any(self._acknowledged[node] < self._pieces_sent for node, _, _ in self._receivers):
            self.serve()

    def _write(self, places: list[tuple[int, int]], value: int) -> None:
        """Store `value` at each (rank, index of an int64 in that rank's window)."""
        word = np.array([value], np.int64)
        for rank, place in places:
            self._window.Accumulate(word, rank, 8 * place, MPI.REPLACE)
        self._window.Flush_all()
