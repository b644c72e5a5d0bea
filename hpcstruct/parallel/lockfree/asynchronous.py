"""Asynchronous minibatch training (Gimpel, Das & Smith 2010)."""

from typing import ClassVar

import numpy as np

from hpcstruct.core.memory import aligned_zeros
from hpcstruct.core.records import MARGIN, record_indices, record_values
from hpcstruct.core.types import Array, Settings
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch
from hpcstruct.learners.averaged import AveragedLearner
from hpcstruct.learners.base import Learner
from hpcstruct.learners.sparse import PREFETCH_AHEAD
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import ShouldPause, Task
from hpcstruct.parallel.lockfree.strategy import Locked
from hpcstruct.parallel.packets import Update

JOURNAL_ENTRIES = 1 << 20


class Asynchronous(Locked):
    """A rank decodes a minibatch with a private, stale copy of the weights.

    It then takes the lock, recomputes the margins against the shared weights and updates them.
    It refreshes its copy after releasing the lock, since that work grows with the number of
    ranks. The journal, a ring buffer of changed indices, tells it which weights to copy.
    """

    name = "async"
    accepts = AveragedLearner
    defaults: ClassVar[Settings] = {"batch_size": 4}

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.copy = aligned_zeros(task.model.weight_count, np.float32)
        self.decoding_arrays = {"weights": self.copy}
        self.journal = self.team.node_array(JOURNAL_ENTRIES, np.int32)
        self.journal_end = self.team.node_array(1, np.int64)
        self.entries_seen = 0

    @classmethod
    def bytes_per_weight(cls, team: Team, learner: type[Learner], settings: Settings) -> int:
        return super().bytes_per_weight(team, learner, settings) + 4 * team.node_size

    def warm_up(self) -> None:
        super().warm_up()
        no_starts = np.zeros(0, np.int64)
        _recompute_margins(self.records.buffer, no_starts, self.copy)
        _note_changes(self.journal, 0, self.records.buffer, no_starts)
        _refresh(self.copy, self.copy, self.journal[:0])

    def advance(self, epoch: int, should_pause: ShouldPause) -> bool:
        self.copy[:] = self.learner.weights
        self.entries_seen = int(self.journal_end[0])
        return super().advance(epoch, should_pause)

    def learn(self, starts: Array, example_count: int) -> Update | None:
        update, weights = None, self.learner.weights
        with self.lock:
            if len(starts):
                _recompute_margins(self.records.buffer, starts, weights)
                update = self.make_update(starts, example_count)
                self.apply(update)
            end = int(self.journal_end[0])
            unseen = _entries(self.journal, self.entries_seen, end, len(weights))
        self.entries_seen = end
        if unseen is None:
            self.copy[:] = weights
        else:
            _refresh(self.copy, weights, unseen)
        return update

    def apply(self, update: Update) -> None:
        super().apply(update)
        end = int(self.journal_end[0])
        self.journal_end[0] = _note_changes(self.journal, end, update.buffer, update.starts)


@kernel
def _recompute_margins(buffer: Array, starts: Array, weights: Array) -> None:
    """Set each constraint's MARGIN to weights . values. O(entries)."""
    for start in starts:
        indices, values = record_indices(buffer, start), record_values(buffer, start, 0)
        margin = 0.0
        for entry in range(len(indices)):
            margin += np.float64(weights[np.uint32(indices[entry])]) * values[entry]
        buffer.view(np.float32)[start + MARGIN] = margin


@kernel
def _note_changes(journal: Array, end: int, buffer: Array, starts: Array) -> int:
    """Append the constraints' indices to the journal, and return its new end.

    `end` counts all entries ever written. The journal's length must be a power of two.
    """
    for start in starts:
        for index in record_indices(buffer, start):
            journal[end & (len(journal) - 1)] = index
            end += 1
    return end


def _entries(journal: Array, seen: int, end: int, weight_count: int) -> Array | None:
    """Copy the journal's entries from `seen` up to `end`.

    Returns None if some were overwritten, or if copying all the weights would be no more work.
    """
    if end - seen > min(len(journal), weight_count // 8):
        return None
    first = seen % len(journal)
    before_wrap = journal[first : first + end - seen]
    return np.concatenate((before_wrap, journal[: end - seen - len(before_wrap)]))


@kernel
def _refresh(copy: Array, weights: Array, changed: Array) -> None:
    """copy[changed] = weights[changed]. O(changed)."""
    for entry in range(len(changed)):
        ahead = changed[min(entry + PREFETCH_AHEAD, len(changed) - 1)]
        prefetch(weights, ahead)
        prefetch(copy, ahead)
        index = np.uint32(changed[entry])
        copy[index] = weights[index]
