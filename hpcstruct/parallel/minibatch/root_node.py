"""The ranks of rank 0's node, which gather records in shared memory and make the update."""

import numpy as np

from hpcstruct.core.records import (
    FIRST,
    HEADER,
    RUNS,
    USED,
    Records,
    record_indices,
    starts_in_example_order,
    with_room,
)
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import atomic_add
from hpcstruct.learners.averaged import StripedLearner
from hpcstruct.learners.base import OnlineLearner
from hpcstruct.mpi.mpi_team import MpiTeam
from hpcstruct.parallel.phases import COMMUNICATING, UPDATING, WAITING, PhaseClock

FIRST_POOL_WORDS = 1 << 20
_CLAIMED, _PAUSE = 0, 1  # shared counters: int32 words claimed in the pool, and a pause flag
_LINE_BITS = 4  # 16 weights fill a cache line, which two ranks should not both write


class RootNode:
    """`pool` is one record buffer that holds the whole minibatch after `gather`.

    A `StripedLearner`'s update is split: each rank changes one stripe of the weights. A weight
    still receives its changes in example order, so the split does not alter a single bit. Any
    other learner steps on rank 0 alone, with whole records.
    """

    def __init__(self, team: MpiTeam, learner: OnlineLearner, phases: PhaseClock) -> None:
        self._team = team
        self._learner = learner
        self._lap = phases.lap
        self._counters = team.local_array(2, np.int64)
        self.pool = team.local_array(FIRST_POOL_WORDS, np.int32)
        self._stripe = Records()
        self._splits_update = isinstance(learner, StripedLearner)
        if isinstance(learner, StripedLearner):
            learner.sum_over_stripes = self._sum

    def gather(self, records: Records, pause: bool) -> bool:
        """Copy each rank's records to the pool. True on rank 0 if any rank asks to pause."""
        team, counters = self._team, self._counters
        _copy_to_pool(self.pool, counters, records.buffer, pause)
        self._lap(UPDATING)
        team.node_comm.Barrier()
        self._lap(WAITING)
        if (words := FIRST + int(counters[_CLAIMED])) > len(self.pool):
            if words >= 2**31:
                raise MemoryError("a minibatch's updates exceed 8 GB; lower --batch-size")
            self.pool = team.local_array(2 * words, np.int32)
            if team.is_root:
                counters[_CLAIMED] = 0
            team.node_comm.Barrier()
            return self.gather(records, pause)
        self.pool[USED] = words
        return bool(counters[_PAUSE])

    def update(self, example_count: int) -> None:
        """Step the learner. The weights are complete only after `finish`."""
        team, learner, stripe = self._team, self._learner, self._stripe
        if self._splits_update:
            stripe.buffer, starts = _take_stripe(
                self.pool, team.node_rank, team.node_size, stripe.buffer
            )
            learner.step(stripe.buffer, starts, example_count)
        elif team.is_root:
            learner.step(self.pool, starts_in_example_order(self.pool), example_count)
        else:
            learner.clock += 1

    def finish(self) -> None:
        """Wait for every stripe, and empty the pool for the next step."""
        self._lap(UPDATING)
        self._team.node_comm.Barrier()
        self._lap(WAITING)
        if self._team.is_root:
            self._counters.fill(0)

    def _sum(self, array: Array) -> None:
        self._lap(UPDATING)
        self._team.sum_on_node(array)
        self._lap(COMMUNICATING)


def warm_up_root_node() -> None:
    empty = Records().buffer
    _copy_to_pool(empty, np.zeros(2, np.int64), empty, False)
    _take_stripe(empty, 0, 1, empty)


@kernel
def _copy_to_pool(pool: Array, counters: Array, buffer: Array, pause: bool) -> None:
    """Claim room in the pool, and copy the records there if they fit."""
    if pause:
        counters[_PAUSE] = 1
    words = buffer[USED] - FIRST
    first = FIRST + atomic_add(counters, _CLAIMED, words)
    if first + words <= len(pool):
        source, target = buffer[FIRST : FIRST + words], pool[first : first + words]
        for word in range(len(source)):
            target[word] = source[word]


@kernel
def _take_stripe(pool: Array, stripe: int, stripes: int, buffer: Array) -> tuple[Array, Array]:
    """Copy every constraint in example order, with only the entries of this stripe.

    Returns the buffer and its records' starts. Cache lines are hashed to stripes, so that
    frequent features are divided evenly. O(entries), with no branch per entry.
    """
    starts = starts_in_example_order(pool)
    buffer[USED] = FIRST
    buffer = with_room(buffer, np.int64(pool[USED]))
    lowest = np.uint32((stripe << 32) // stripes)
    span = np.uint32(((stripe + 1) << 32) // stripes - 1 - lowest)
    used = np.int64(FIRST)
    for record in range(len(starts)):
        start = starts[record]
        indices = record_indices(pool, start)
        places = buffer[used + HEADER :]
        kept = np.uint64(0)
        for place in range(len(indices)):
            places[kept] = place
            line = np.uint32(indices[place]) >> np.uint32(_LINE_BITS)
            kept += np.uint64(np.uint32(line * np.uint32(0x9E3779B1) - lowest) <= span)
        values = pool[start + HEADER + len(indices) :]
        for entry in range(kept):
            chosen = np.uint32(places[entry])
            places[entry], places[kept + entry] = indices[chosen], values[chosen]
        for field in range(HEADER):
            buffer[used + field] = pool[start + field]
        buffer[used + RUNS] = kept
        starts[record] = used
        used += HEADER + 2 * np.int64(kept)
    buffer[USED] = used
    return buffer, starts
