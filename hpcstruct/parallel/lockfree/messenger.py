"""Nonblocking messages between ranks that look for them only between their steps."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcstruct.core.types import Array
from hpcstruct.mpi.mpi_team import MpiTeam

UPDATES, STEPS_WANTED, STEPS_GRANTED, PAUSE = range(4)
"""The tags of messages."""


class Messenger:
    """Carries int32 arrays. A rank that waits for anything must keep calling `serve`.

    Sends are synchronous: one is complete only when its receiver has taken it. That tells a
    sender how far the others lag, and tells all ranks when no message is left.
    """

    def __init__(self, team: MpiTeam) -> None:
        self.handlers: dict[int, Callable[[Array, int], None]] = {}
        """By tag, what `serve` calls with a message and the rank that sent it."""
        self._world = team.world
        self._status = MPI.Status()
        self._sending: dict[int, deque[list[MPI.Request]]] = defaultdict(deque)
        self._arriving: list[tuple[MPI.Request, Any, Array, int]] = []

    def open(self) -> None:
        """Collective. A communicator of its own keeps all other messages from `serve`."""
        self._comm = self._world.Dup()

    def send(self, tag: int, message: Array, ranks: Iterable[int]) -> None:
        """Start sending. The message must not be changed afterwards."""
        self.backlog(tag)
        self._sending[tag].append([self._comm.Issend(message, rank, tag) for rank in ranks])

    def backlog(self, tag: int) -> int:
        """The number of this rank's messages from the oldest that some receiver has not taken."""
        sending = self._sending[tag]
        while sending and MPI.Request.Testall(sending[0]):
            sending.popleft()
        return len(sending)

    def serve(self) -> None:
        """Let MPI progress, and handle the messages that have arrived."""
        status = self._status
        self._comm.Iprobe()  # A probe may not report a message that it has itself brought in.
        while (found := self._comm.Improbe(status=status)) is not None:
            message = np.empty(status.Get_count() // 4, np.int32)
            handler = self.handlers[status.tag]
            self._arriving.append((found.Irecv(message), handler, message, status.source))
        arriving, self._arriving = self._arriving, []
        for request, handler, message, sender in arriving:
            if request.Test():
                handler(message, sender)
            else:
                self._arriving.append((request, handler, message, sender))

    def close(self) -> None:
        """Collective: serve until every rank's messages have been handled."""
        while any(self.backlog(tag) for tag in self.handlers):
            self.serve()
        barrier = self._comm.Ibarrier()
        while not barrier.Test():
            self.serve()
        # Rank 0 may have granted steps after it entered the barrier.
        while self._arriving or self.backlog(STEPS_GRANTED):
            self.serve()
        self._comm.Free()
