"""The messages between nodes: in each step, one to rank 0 from every other node, and one back.

Only the nodes' leaders send and receive, and they never wait for a message. Messages are int32.

    to rank 0   step, flags, node, microseconds busy; then the node's records, as packets
    back        step, flags, two lengths; the coefficients; the node's examples for the step that
                this update opens; then every record that the node did not make itself

A node repeats rank 0's additions in the same order, so its weights have the same bits.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hpcstruct.core.types import Array

PAUSES, FAILED = 1, 2  # the bits of a message's flags
_HEAD = 4
_TAG = 1
_NO_PACKETS = np.zeros(0, np.int32)


class Report(NamedTuple):
    """What a node sends to rank 0."""

    step: int
    flags: int
    node: int
    busy_microseconds: int
    packets: Array = _NO_PACKETS

    def head(self) -> Array:
        return np.array(self[:_HEAD], np.int32)

    @classmethod
    def of(cls, message: Array) -> "Report":
        step, flags, node, busy = message[:_HEAD].tolist()
        return cls(step, flags, node, busy, message[_HEAD:])


class Reply(NamedTuple):
    """What rank 0 sends to a node. `coefficients` are the int32 words of float64 values."""

    step: int
    flags: int
    coefficients: Array
    examples: Array
    packets: Array = _NO_PACKETS

    def head(self) -> Array:
        numbers = np.array((*self[:2], len(self.coefficients), len(self.examples)), np.int32)
        return np.concatenate((numbers, self.coefficients, self.examples))

    @classmethod
    def of(cls, message: Array) -> "Reply":
        step, flags, words, count = message[:_HEAD].tolist()
        rest = message[_HEAD + words :]
        return cls(step, flags, message[_HEAD : _HEAD + words], rest[:count], rest[count:])


class Link:
    """Sends and receives without blocking, on the communicator of the nodes' leaders."""

    def __init__(self, leaders: Any) -> None:
        from mpi4py import MPI

        self._leaders, self._status = leaders, MPI.Status()
        self._sending: list[Any] = []
        self._receiving: list[tuple[Any, Array]] = []

    def send(self, node: int, message: Array) -> None:
        self._sending.append(self._leaders.Isend(message, node, _TAG))

    def arrivals(self) -> Iterator[Array]:
        """The messages that have come in whole, in the order in which they began to arrive."""
        while self._sending and self._sending[0].Test():
            del self._sending[0]
        while found := self._leaders.Improbe(tag=_TAG, status=self._status):
            message = np.empty(self._status.count // 4, np.int32)
            self._receiving.append((found.Irecv(message), message))
        while self._receiving and self._receiving[0][0].Test():
            yield self._receiving.pop(0)[1]

    @property
    def is_idle(self) -> bool:
        return not self._sending
