"""A step size for each feature, fixed before training, and the updates that use it."""

import numpy as np

from hpcstruct.core.records import WIDTH, record_ends, record_indices, record_values
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch, prefetch_to_write
from hpcstruct.jit.lanes import LANES, load, spread, store

SETTLED = 1e-3
"""A site whose marginals are all this close to its gold label makes no update."""
_AHEAD = 16


@kernel
def add_with_gains(
    target: Array, factor: float, buffer: Array, starts: Array, coefficients: Array, gains: Array
) -> None:
    """target += factor * gains * sum of coefficients[r] * record r, in order. O(entries).

    `gains` is float32 [weights], and is the same all along a run. Groups whose values are all
    smaller than SETTLED are left out.
    """
    for record in range(len(starts)):
        start, multiple = starts[record], factor * coefficients[record]
        indices, values = record_indices(buffer, start), record_values(buffer, start, 0)
        width, ends = np.uint64(buffer[start + WIDTH]), record_ends(buffer, start)
        if len(ends):
            _add_groups(target, multiple, gains, indices, ends, values, width)
        else:
            _add_rows(target, multiple, gains, indices, values, width)


@kernel(_nrt=False)
def _add_rows(
    target: Array, multiple: float, gains: Array, indices: Array, values: Array, width: np.uint64
) -> None:
    for run in range(len(indices)):
        _fetch(target, gains, indices[min(run + _AHEAD, len(indices) - 1)])
        first = np.uint64(indices[run])
        _add_run(target, first, multiple * gains[first], values, np.uint64(run) * width, width)


@kernel(_nrt=False)
def _add_groups(
    target: Array,
    multiple: float,
    gains: Array,
    indices: Array,
    ends: Array,
    values: Array,
    width: np.uint64,
) -> None:
    for group in range(len(ends)):
        source, is_unsettled = np.uint64(group) * width, False
        for offset in range(width):
            is_unsettled |= not abs(values[source + np.uint64(offset)]) < SETTLED
        if is_unsettled:
            runs = range(ends[group - 1] if group else np.int32(0), ends[group])
            for run in runs:
                _fetch(target, gains, indices[np.uint64(run)])
            for run in runs:
                first = np.uint64(indices[np.uint64(run)])
                _add_run(target, first, multiple * gains[first], values, source, width)


@kernel(forceinline=True, _nrt=False)
def _fetch(target: Array, gains: Array, index: int) -> None:
    prefetch_to_write(target, index)
    prefetch(gains, index)


@kernel(forceinline=True, _nrt=False)
def _add_run(
    target: Array,
    first: np.uint64,
    multiple: float,
    values: Array,
    source: np.uint64,
    width: np.uint64,
) -> None:
    offset, lanes = np.uint64(0), np.uint64(LANES)
    while offset + lanes <= width:
        added = load(values, source + offset) * spread(multiple)
        store(target, first + offset, load(target, first + offset) + added)
        offset += lanes
    while offset < width:
        target[first + offset] += multiple * values[source + offset]
        offset += np.uint64(1)


@kernel
def shrink(weights: Array, gains: Array, penalty: float) -> None:
    """weights /= 1 + penalty * gains: the proximal step of an L2 penalty. O(weights)."""
    for index in range(len(weights)):
        weights[index] /= np.float32(1) + np.float32(penalty) * gains[index]
