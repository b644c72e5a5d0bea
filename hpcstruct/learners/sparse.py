"""Learners whose step adds a multiple of each record to the weights."""

import numpy as np

from hpcstruct.core.records import WIDTH, record_ends, record_indices, record_values, row_of_run
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch_to_write
from hpcstruct.jit.lanes import LANES, load, spread, store
from hpcstruct.learners.base import OnlineLearner

PREFETCH_AHEAD = 24


class SparseLearner(OnlineLearner):
    """A step is linear in its records, so ranks can add steps in any order, or average them.

    A strategy may set `clock` itself, call `coefficients`, and `add` to `targets`.
    Parameter mixing averages the ranks' targets just before `end_epoch`.
    """

    def targets(self) -> list[tuple[Array, float]]:
        """(array, factor) pairs: step `self.clock` adds factor * update. (weights, 1) is first."""
        return [(self.weights, 1.0)]

    def add(
        self, target: Array, factor: float, buffer: Array, starts: Array, coefficients: Array
    ) -> None:
        """Add a step's update to one of the `targets`."""
        add_records(target, factor, buffer, starts, coefficients)

    def apply(
        self, buffer: Array, starts: Array, coefficients: Array, example_count: int, part: range
    ) -> None:
        """`part` must be all the weights. Ranks split this update by splitting the records."""
        for target, factor in self.targets():
            self.add(target, factor, buffer, starts, coefficients)

    def step(self, buffer: Array, starts: Array, example_count: int) -> None:
        if len(starts):
            super().step(buffer, starts, example_count)
        else:
            self.clock += 1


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
        width, ends = buffer[start + WIDTH], record_ends(buffer, start)
        if width == 1 and not len(ends):
            for run in range(len(indices)):
                prefetch_to_write(target, indices[min(run + PREFETCH_AHEAD, len(indices) - 1)])
                target[np.uint32(indices[run])] += multiple * values[run]
        else:
            _add_runs(target, multiple, indices, ends, values, np.uint64(width))


@kernel(_nrt=False)
def _add_runs(
    target: Array, multiple: float, indices: Array, ends: Array, values: Array, width: np.uint64
) -> None:
    in_lanes, row = width - width % np.uint64(LANES), np.int64(0)
    for run in range(len(indices)):
        ahead = np.uint64(indices[min(run + PREFETCH_AHEAD // 2, len(indices) - 1)])
        prefetch_to_write(target, ahead)
        prefetch_to_write(target, ahead + width - np.uint64(1))
        row = row_of_run(ends, run, row)
        first, source = np.uint64(indices[run]), np.uint64(row) * width
        for block in range(0, np.int64(in_lanes), LANES):
            at = np.uint64(block)
            added = load(values, source + at) * spread(multiple)
            store(target, first + at, load(target, first + at) + added)
        offset = in_lanes
        while offset < width:
            target[first + offset] += multiple * values[source + offset]
            offset += np.uint64(1)
