"""Ranks claim an epoch's steps from a shared counter, so a slow rank simply takes fewer."""

import numpy as np

from hpcstruct.mpi.team import Team
from hpcstruct.parallel.lockfree.racing import fetch_and_add

CLOSED = 1 << 40
"""Added to the counter as the flag that tells all ranks to pause."""


class StepCounter:
    """A counter in the memory of one node. Every step that is claimed must be done."""

    def __init__(self, team: Team, steps_per_claim: int = 1) -> None:
        self._team, self._steps_per_claim = team, steps_per_claim
        self._counter = team.node_array(1, np.int64)
        self._end = self._closed_at = 0

    def open(self, position: int, end: int) -> None:
        """Collective: offer the steps from `position` up to `end`."""
        self._end = self._closed_at = end
        if self._team.is_root:
            self._counter[0] = position
        self._team.rest()

    def claim(self) -> range:
        """Take the next steps: none once they have run out or a rank has closed the counter."""
        first = self._add(self._steps_per_claim)
        return range(first, min(first + self._steps_per_claim, self._end))

    def close(self) -> None:
        """Stop all ranks from claiming further steps."""
        self._closed_at = min(self._closed_at, self._add(CLOSED))

    def position(self) -> int:
        """Collective: the number of steps claimed, as the first rank to call `close` read it."""
        return min(self._team.gather_to_all(self._closed_at))

    def _add(self, amount: int) -> int:
        return fetch_and_add(self._counter, amount)
