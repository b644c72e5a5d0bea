"""Dot products between the constraints of a minibatch.

They are summed in fixed point. Integer addition is associative, so ranks can each take some
of the indices and still get the same bits as one rank. Counts of features stay exact.
"""

import math

import numpy as np

from hpcstruct.core.records import NORM, RUNS, record_indices, record_values
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch

_INDEX, _OLDER, _RECORD, _VALUE = range(4)  # the columns of the hash table's `entries`
_AHEAD = 16


@kernel
def _fixed_point_scale(buffer: Array, starts: Array) -> float:
    """A power of two under which, by Cauchy-Schwarz, no sum of products overflows int64."""
    largest = 0.0
    for start in starts:
        largest = max(largest, buffer.view(np.float32)[start + NORM])
    return 2.0 ** (60 - 2 * math.frexp(largest)[1])


@kernel
def dot_products(buffer: Array, starts: Array, scratch: Array) -> tuple[Array, Array]:
    """Int64 [n (n + 1) / 2]: the lower triangle, by rows, for the n constraints at `starts`.

    Also returns the uint32 `scratch`, or a larger one: reusing it avoids page faults.
    A hash table chains the entries that share an index, so the cost is the number of
    entries plus the number of such pairs, not n times the entries.
    """
    count = len(starts)
    scale = _fixed_point_scale(buffer, starts)
    products = np.zeros(count * (count + 1) // 2, np.int64)
    total = longest = np.int64(0)
    for record in range(count):
        total += buffer[starts[record] + RUNS]
        longest = max(longest, buffer[starts[record] + RUNS])
        square = np.int64(0)
        for value in record_values(buffer, starts[record], 0):
            square += np.int64(scale * value * value)
        products[record * (record + 3) // 2] = square
    if count < 2:
        return products, scratch

    bits = 4
    while (1 << bits) < 2 * total:
        bits += 1
    slots, words = 1 << bits, 4 * (total + 1)
    if len(scratch) < slots + words:
        scratch = np.empty(2 * (slots + words), np.uint32)
    newest, entries = scratch[:slots], scratch[slots : slots + words].reshape(-1, 4)
    for slot in range(slots):
        newest[slot] = 0
    cursors, inserted = np.empty((longest, 2), np.uint32), np.int64(0)
    for record in range(count):
        indices = record_indices(buffer, starts[record])
        values = record_values(buffer, starts[record], 0)
        active = _insert(indices, values, record, bits, newest, entries, inserted, cursors)
        row = products[record * (record + 1) // 2 :]
        _add_products(
            indices, values, scale, entries, entries.view(np.float32), cursors, active, row
        )
        inserted += len(indices)
    return products, scratch


@kernel(forceinline=True)
def _slot(index: int, bits: int) -> np.uint64:
    return (np.uint64(np.uint32(index)) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)


@kernel(_nrt=False)
def _insert(
    indices: Array,
    values: Array,
    record: int,
    bits: int,
    newest: Array,
    entries: Array,
    inserted: int,
    cursors: Array,
) -> np.uint64:
    """Insert a record's entries into the hash table, numbered from `inserted` + 1.

    `newest` holds each slot's latest entry, and each entry links to the next older one, or to 0.
    Every entry whose slot was occupied adds a row to `cursors`: its place in the record and that
    older entry. Returns the number of rows.
    """
    active = np.uint64(0)
    for place in range(len(indices)):
        index, entry = np.uint32(indices[place]), np.uint64(inserted + place + 1)
        prefetch(newest, _slot(indices[min(place + _AHEAD, len(indices) - 1)], bits))
        slot = _slot(indices[place], bits)
        older = newest[slot]
        prefetch(entries, 4 * older)
        newest[slot] = entry
        entries[entry, _INDEX], entries[entry, _OLDER] = index, older
        entries[entry, _RECORD] = record
        entries[entry, _VALUE] = np.float32(values[place]).view(np.uint32)
        cursors[active, 0], cursors[active, 1] = place, older
        active += np.uint64(older != 0)
    return active


@kernel(_nrt=False)
def _add_products(
    indices: Array,
    values: Array,
    scale: float,
    entries: Array,
    reals: Array,
    cursors: Array,
    active: np.uint64,
    row: Array,
) -> None:
    """Add a record's products with the earlier records to its `row` of the triangle.

    The cursors follow their hash chains together, a link at a time, so that no load waits for
    another and no branch depends on a chain's length.
    """
    while active:
        left = np.uint64(0)
        for cursor in range(active):
            place, entry = cursors[cursor, 0], cursors[cursor, 1]
            product = np.int64(scale * values[place] * reals[entry, _VALUE])
            is_same = entries[entry, _INDEX] == np.uint32(indices[place])
            row[entries[entry, _RECORD]] += product * is_same
            older = entries[entry, _OLDER]
            prefetch(entries, 4 * older)
            cursors[left, 0], cursors[left, 1] = place, older
            left += np.uint64(older != 0)
        active = left


@kernel
def gram_matrix(products: Array, buffer: Array, starts: Array) -> Array:
    """Float64 [n, n] from the summed `dot_products`."""
    unit = 1 / _fixed_point_scale(buffer, starts)
    gram = np.empty((len(starts), len(starts)))
    place = 0
    for row in range(len(starts)):
        for column in range(row + 1):
            gram[row, column] = gram[column, row] = products[place] * unit
            place += 1
    return gram
