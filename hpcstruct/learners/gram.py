"""Dot products between the constraints of a minibatch.

They are summed in fixed point. Integer addition is associative, so ranks can each take some
of the indices and still get the same bits as one rank. Counts of features stay exact.
"""

import math

import numpy as np

from hpcstruct.core.compiled import kernel
from hpcstruct.core.records import NORM, RUNS, record_indices, record_values
from hpcstruct.core.types import Array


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

    Also returns the uint32 `scratch`, or a larger one: fresh memory would fault at every step.
    A hash table chains the entries that share an index, so the cost is the number of
    entries plus the number of such pairs, not n times the entries.
    """
    count = len(starts)
    scale = _fixed_point_scale(buffer, starts)
    products = np.zeros(count * (count + 1) // 2, np.int64)
    total = 0
    for record in range(count):
        total += buffer[starts[record] + RUNS]
        square = np.int64(0)
        for value in record_values(buffer, starts[record], 0):
            square += np.int64(scale * value * value)
        products[record * (record + 3) // 2] = square
    if count < 2:
        return products, scratch

    bits = 4
    while (1 << bits) < 4 * total:
        bits += 1
    slots = 1 << bits
    if len(scratch) < 2 * slots + 4:
        scratch = np.empty(2 * slots + 4, np.uint32)
    newest = scratch[:slots]  # by hash: the latest entry's number, from 1
    for place in range(slots):
        newest[place] = 0
    entries = scratch[slots : 2 * slots + 4].reshape(-1, 4)  # index, older entry, record, value
    amounts = entries.view(np.float32)
    entry = np.uint64(0)
    for record in range(count):
        indices = record_indices(buffer, starts[record])
        values = record_values(buffer, starts[record], 0)
        row = np.uint64(record * (record + 1) // 2)
        for place in range(len(indices)):
            index, value = np.uint32(indices[place]), values[place]
            slot = (np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)
            older = newest[slot]
            entry += np.uint64(1)
            newest[slot] = entry
            entries[entry, 0], entries[entry, 1], entries[entry, 2] = index, older, record
            amounts[entry, 3] = value
            while older:
                product = np.int64(scale * value * amounts[older, 3])
                products[row + entries[older, 2]] += product * (entries[older, 0] == index)
                older = entries[older, 1]
    return products, scratch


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
