"""Learners whose step adds a multiple of each record to the weights."""

from abc import abstractmethod

import numpy as np

from hpcstruct.core.compiled import kernel
from hpcstruct.core.intrinsics import prefetch
from hpcstruct.core.records import RUNS, WIDTH, record_indices, record_values
from hpcstruct.core.types import Array
from hpcstruct.learners.base import OnlineLearner

PREFETCH_AHEAD = 24


class SparseLearner(OnlineLearner):
    """A step is linear in its records, so ranks can mix, race or ship such steps.

    Those strategies set `clock` themselves, call `coefficients`, and add to `targets`.
    They average the targets when they mix, just before `end_epoch`.
    """

    @abstractmethod
    def coefficients(self, buffer: Array, starts: Array, example_count: int) -> Array:
        """Float64 [records]: the multiple of each record to add at step `self.clock`."""

    def targets(self) -> list[tuple[Array, float]]:
        """(array, factor) pairs, weights first: step `self.clock` adds factor * update."""
        return [(self.weights, 1.0)]

    def step(self, buffer: Array, starts: Array, example_count: int) -> None:
        if len(starts):
            coefficients = self.coefficients(buffer, starts, example_count)
            for target, factor in self.targets():
                add_records(target, factor, buffer, starts, coefficients)
        self.clock += 1

    def changed(self, buffer: Array, starts: Array) -> Array | None:
        return _touched(buffer, starts)


@kernel
def add_records(
    target: Array, factor: float, buffer: Array, starts: Array, coefficients: Array
) -> None:
    """target += factor * sum of coefficients[r] * record r, in order. O(entries)."""
    for record in range(len(starts)):
        multiple = factor * coefficients[record]
        if multiple == 0:
            continue
        start = starts[record]
        indices, values = record_indices(buffer, start), record_values(buffer, start, 0)
        width = buffer[start + WIDTH]
        if width == 1:
            for run in range(len(indices)):
                prefetch(target, indices[min(run + PREFETCH_AHEAD, len(indices) - 1)])
                target[np.uint32(indices[run])] += multiple * values[run]
        else:
            for run in range(len(indices)):
                first, source = np.uint64(indices[run]), np.uint64(run * width)
                for offset in range(np.uint64(width)):
                    target[first + offset] += multiple * values[source + offset]


@kernel
def _touched(buffer: Array, starts: Array) -> Array:
    """Int32 indices of every weight in the records, with repeats."""
    count = 0
    for start in starts:
        count += buffer[start + RUNS] * buffer[start + WIDTH]
    touched = np.empty(count, np.int32)
    count = 0
    for start in starts:
        for first in record_indices(buffer, start):
            for offset in range(buffer[start + WIDTH]):
                touched[count] = first + offset
                count += 1
    return touched
