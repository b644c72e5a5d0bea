"""Dot products between the constraints of a minibatch."""

import numpy as np

from hpcstruct.core.compiled import kernel
from hpcstruct.core.records import RUNS, record_indices, record_values
from hpcstruct.core.types import Array


@kernel
def gram_matrix(buffer: Array, starts: Array) -> Array:
    """Float64 [n, n] for the n constraints at `starts`.

    A hash table chains the entries that share an index, so the cost is the number of
    entries plus the number of such pairs, not n times the entries.
    """
    count = len(starts)
    gram = np.zeros((count, count))
    total = 0
    for record in range(count):
        total += buffer[starts[record] + RUNS]
        for value in record_values(buffer, starts[record], 0):
            gram[record, record] += np.float64(value) * value
    if count < 2:
        return gram

    bits = 4
    while (1 << bits) < 2 * total:
        bits += 1
    newest = np.zeros(1 << bits, np.uint32)  # by hash: the latest entry's number, from 1
    entries = np.empty((total + 1, 4), np.uint32)  # index, older entry, record, value
    amounts = entries.view(np.float32)
    entry = 0
    for record in range(count):
        indices = record_indices(buffer, starts[record])
        values = record_values(buffer, starts[record], 0)
        for place in range(len(indices)):
            index, value = np.uint32(indices[place]), values[place]
            slot = (np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)
            older = newest[slot]
            entry += 1
            newest[slot] = entry
            entries[entry, 0], entries[entry, 1], entries[entry, 2] = index, older, record
            amounts[entry, 3] = value
            while older:
                if entries[older, 0] == index:
                    gram[record, entries[older, 2]] += np.float64(value) * amounts[older, 3]
                older = entries[older, 1]
    for record in range(count):
        for earlier in range(record):
            gram[earlier, record] = gram[record, earlier]
    return gram
