"""Drawing an epoch's steps on demand, so that a slow rank simply draws fewer."""

import numpy as np

from hpcstruct.mpi.team import Team
from hpcstruct.parallel.lockfree.racing import fetch_and_add

CLOSED = 1 << 40
"""Added to the counter as the flag that tells all ranks to pause."""


class Tickets:
    """A counter in the memory of one node. Every step that is drawn must be done."""

    steps_per_draw = 1

    def __init__(self, team: Team) -> None:
        self._team = team
        self._counter = team.node_array(1, np.int64)
        self._end = self._closed_at = 0

    def open(self, position: int, end: int) -> None:
        """Collective."""
        self._end = self._closed_at = end
        if self._team.is_root:
            self._set(position)
        self._team.rest()

    def draw(self) -> range:
        """Empty once the steps have run out or a rank has closed the counter."""
        first = self._add(self.steps_per_draw)
        return range(first, min(first + self.steps_per_draw, self._end))

    def close(self) -> None:
        self._closed_at = min(self._closed_at, self._add(CLOSED))

    def position(self) -> int:
        """Collective: the number of steps drawn. The first rank to close saw it."""
        return min(self._team.gather_to_all(self._closed_at))

    def _set(self, value: int) -> None:
        self._counter[0] = value

    def _add(self, amount: int) -> int:
        return fetch_and_add(self._counter, amount)
