"""Learners whose step adds a multiple of each record to the weights."""

import functools

import numpy as np

from hpcstruct.core.records import GROUPS, HEADER, RUNS, WIDTH, record_indices, record_values
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch, prefetch_to_write
from hpcstruct.jit.lanes import LANES, load, spread, store
from hpcstruct.learners.base import OnlineLearner

PREFETCH_AHEAD = 24
NO_GAINS = np.zeros(0, np.float32)
_QUEUE = 32
"""How many runs wait, while their weights are fetched, before they are added. A power of two."""
_WIDE = 16


class SparseLearner(OnlineLearner):
    """A step is linear in its records, so ranks can add steps in any order, or average them.

    A strategy may set `clock` itself, call `coefficients`, and `add` to `targets`.
    Parameter mixing averages the ranks' targets just before `end_epoch`.
    """

    feature_gains: Array | None = None
    """Float32 [weights], the same all along a run, by which every gradient is multiplied."""

    def targets(self) -> list[tuple[Array, float]]:
        """(array, factor) pairs: step `self.clock` adds factor * update. (weights, 1) is first."""
        return [(self.weights, 1.0)]

    def add(
        self, target: Array, factor: float, buffer: Array, starts: Array, coefficients: Array
    ) -> None:
        """Add a step's update to one of the `targets`."""
        if self.needs_gradients:
            update = buffer, starts, coefficients
            add_gradients(target, factor, *update, *self._gain_tables, self.negligible)
        else:
            add_constraints(target, factor, buffer, starts, coefficients)

    @functools.cached_property
    def _gain_tables(self) -> tuple[Array, Array]:
        gains = NO_GAINS if self.feature_gains is None else self.feature_gains
        return gains, gains[_WIDE - 1 :: _WIDE].copy()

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
def add_constraints(
    target: Array, factor: float, buffer: Array, starts: Array, coefficients: Array
) -> None:
    """target += factor * sum of coefficients[r] * record r, in order. O(entries)."""
    for record in range(len(starts)):
        for index in record_indices(buffer, starts[min(record + 1, len(starts) - 1)])[:_QUEUE]:
            prefetch_to_write(target, index)
        start, multiple = starts[record], factor * coefficients[record]
        indices, values = record_indices(buffer, start), record_values(buffer, start, 0)
        for run in range(len(indices) if multiple else 0):
            prefetch_to_write(target, indices[min(run + _QUEUE, len(indices) - 1)])
            target[np.uint32(indices[run])] += multiple * values[run]


@kernel(forceinline=True, _nrt=False)
def is_negligible(values: Array, first: int, count: int, limit: float) -> bool:
    """Whether `count` values from `first` on are all smaller than `limit`. NaN is not."""
    matters = False
    for place in range(np.uint64(first), np.uint64(first + count)):
        matters |= not abs(values[place]) < limit
    return not matters


@kernel
def add_gradients(
    target: Array,
    factor: float,
    buffer: Array,
    starts: Array,
    coefficients: Array,
    gains: Array,
    wide_gains: Array,
    negligible: float,
) -> None:
    """target += factor * gains * sum of coefficients[r] * record r, in order. O(entries).

    Empty `gains` stand for 1. `wide_gains` holds the last of every _WIDE gains. A run at least that
    wide contains one of those, and the smaller table misses the cache less often.
    Groups whose values are all smaller than `negligible` are left out.
    """
    queue, multiples = np.zeros((_QUEUE, 3), np.uint32), np.zeros(_QUEUE)
    tables = target, gains, wide_gains, buffer.view(np.float32), queue, multiples
    _add_gradients(factor, buffer, starts, coefficients, negligible, *tables)


@kernel(_nrt=False)
def _add_gradients(
    factor: float,
    buffer: Array,
    starts: Array,
    coefficients: Array,
    negligible: float,
    target: Array,
    gains: Array,
    wide_gains: Array,
    reals: Array,
    queue: Array,
    multiples: Array,
) -> None:
    """A row of `queue` is a run's first index, where its values lie in `reals`, and its width."""
    slot = 0
    for record in range(len(starts)):
        start, multiple = starts[record], factor * coefficients[record]
        runs, width, groups = buffer[start + RUNS], buffer[start + WIDTH], buffer[start + GROUPS]
        indices, source, first = buffer[start + HEADER :], start + HEADER + runs + groups, 0
        for group in range(max(groups, 1)):
            end = indices[runs + group] if groups else runs
            if not (groups and is_negligible(reals, source, width, negligible)):
                for run in range(np.uint64(first), np.uint64(end)):
                    index, oldest = np.uint32(indices[run]), np.uint64(slot)
                    prefetch_to_write(target, index)
                    prefetch_to_write(target, index + width - 1)
                    if width >= _WIDE:
                        prefetch(wide_gains, index // _WIDE)
                    else:
                        prefetch(gains, index)
                    _add_run(target, gains, wide_gains, reals, queue[oldest], multiples[oldest])
                    queue[oldest, 0], queue[oldest, 1], queue[oldest, 2] = index, source, width
                    multiples[oldest], slot = multiple, (slot + 1) & (_QUEUE - 1)
                    source += 0 if groups else width
            first, source = end, source + width
    for later in range(slot, slot + _QUEUE):
        _add_run(target, gains, wide_gains, reals, queue[later % _QUEUE], multiples[later % _QUEUE])


@kernel(forceinline=True, _nrt=False)
def _add_run(
    target: Array, gains: Array, wide_gains: Array, reals: Array, run: Array, multiple: float
) -> None:
    first, source, width = np.uint64(run[0]), np.uint64(run[1]), np.uint64(run[2])
    if len(gains):
        multiple *= wide_gains[first // np.uint64(_WIDE)] if width >= _WIDE else gains[first]
    offset, lanes = np.uint64(0), np.uint64(LANES)
    while offset + lanes <= width:
        added = load(reals, source + offset) * spread(multiple)
        store(target, first + offset, load(target, first + offset) + added)
        offset += lanes
    while offset < width:
        target[first + offset] += multiple * reals[source + offset]
        offset += np.uint64(1)
