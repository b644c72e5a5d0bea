"""Sparse records: what models write, ranks exchange and learners read.

A buffer is one flat int32 array, so it travels as one message. Its entries are called words,
as in machine words. Word 0 counts the words in use. Records follow from word `FIRST`, each as

    header    HEADER words, the fields below
    indices   RUNS int32; each is the first index of a run of WIDTH consecutive weights
    ends      GROUPS int32: group g is the runs from ends[g - 1] up to ends[g]
    values    float32 [CHANNELS, rows, WIDTH]: a row for each group or, with none, for each run

A constraint is gold features minus a candidate's: WIDTH and CHANNELS are 1, there are no
groups, and no index repeats. A gradient may repeat indices and take several records; its second
channel, if any, is the Hessian-vector product. Groups let all the features of a site share one
row of values, which saves most of the traffic between ranks.
"""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch

MAX_WEIGHTS = 2**31 - 1
"""The most weights that a model may have, because records index them with int32."""

USED = 0
FIRST = 1

# The fields of a header. The first five are int32, and the rest are float32.
EXAMPLE, RUNS, WIDTH, CHANNELS, GROUPS = range(5)
LOSS = 5  # the example's loss
MARGIN, NORM = 6, 7  # a constraint's dot product with the weights, and its Euclidean length
HEADER = 8


class Records:
    """Owns a buffer. A kernel that writes returns it, since it may have had to grow."""

    def __init__(self) -> None:
        self.buffer: Array = np.zeros(1 << 12, np.int32)
        self.clear()

    def clear(self) -> None:
        self.buffer[USED] = FIRST

    def starts(self) -> Array:
        """Where each record begins, sorted by example number and then in the order written."""
        return starts_in_example_order(self.buffer)


@kernel
def with_room(buffer: Array, words: int) -> Array:
    """Return `buffer`, or a larger copy, with `words` free words."""
    used = buffer[USED]
    if used + words <= len(buffer):
        return buffer
    if used + words >= 2**31:
        raise MemoryError("a minibatch's updates exceed 8 GB; lower --batch-size")
    larger = np.empty(2 * (used + words), np.int32)
    for word in range(used):
        larger[word] = buffer[word]
    return larger


@kernel(forceinline=True)
def record_size(runs: int, width: int, channels: int, groups: int) -> int:
    return HEADER + runs + groups + channels * (groups if groups else runs) * width


@kernel(forceinline=True)
def record_indices(buffer: Array, start: int) -> Array:
    return buffer[start + HEADER : start + HEADER + buffer[start + RUNS]]


@kernel(forceinline=True)
def record_values(buffer: Array, start: int, channel: int) -> Array:
    """A view of one channel of a record's values, float32 [rows * width]."""
    runs, groups = buffer[start + RUNS], buffer[start + GROUPS]
    size = (groups if groups else runs) * buffer[start + WIDTH]
    first = start + HEADER + runs + groups + channel * size
    return buffer.view(np.float32)[first : first + size]


@kernel(forceinline=True)
def record_ends(buffer: Array, start: int) -> Array:
    first = start + HEADER + buffer[start + RUNS]
    return buffer[first : first + buffer[start + GROUPS]]


@kernel(forceinline=True, _nrt=False)
def row_of_run(ends: Array, run: int, earlier_row: int) -> np.int64:
    """Which row of values a run uses. The search starts at `earlier_row`.

    Pass the result for an earlier run of the same record, or 0.
    """
    if not len(ends):
        return np.int64(run)
    row = np.int64(earlier_row)
    while ends[np.uint64(row)] <= run:
        row += 1
    return row


@kernel
def add_record(
    buffer: Array, example: int, loss: float, runs: int, width: int, channels: int, groups: int
) -> tuple[Array, int]:
    """Append a header and return (buffer, start). The caller fills in the rest."""
    size = record_size(runs, width, channels, groups)
    buffer = with_room(buffer, size)
    start = np.int64(buffer[USED])
    buffer[USED] += size
    buffer[start + EXAMPLE] = example
    buffer[start + RUNS] = runs
    buffer[start + WIDTH] = width
    buffer[start + CHANNELS] = channels
    buffer[start + GROUPS] = groups
    reals = buffer.view(np.float32)
    reals[start + LOSS] = loss
    reals[start + MARGIN] = reals[start + NORM] = 0.0
    return buffer, int(start)


@kernel
def add_constraint(
    buffer: Array,
    example: int,
    loss: float,
    indices: Array,
    values: Array,
    weights: Array,
    within_loss: bool,
) -> Array:
    """Append a feature difference if it is a violation, and return the buffer.

    indices int32 [n] and values float32 [n] may repeat and cancel; both are overwritten.
    A violation has margin <= 0, or margin < loss when `within_loss` (which cost-augmented
    decoding needs). A difference of zero is dropped: no weights can satisfy it. O(n).
    """
    bits = 4
    while (1 << bits) < 4 * len(indices):
        bits += 1
    seen = np.zeros(1 << bits, np.int32)  # a hash table of positions in `indices`, plus 1
    mask = np.uint64((1 << bits) - 1)
    distinct = 0
    for entry in range(len(indices)):
        index = indices[entry]
        slot = (np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)
        while seen[slot] != 0 and indices[np.uint32(seen[slot] - 1)] != index:
            slot = (slot + np.uint64(1)) & mask
        if seen[slot] == 0:
            prefetch(weights, index)
            indices[distinct] = index
            values[distinct] = values[entry]
            distinct += 1
            seen[slot] = distinct
        else:
            values[np.uint32(seen[slot] - 1)] += values[entry]

    kept = 0
    margin = square = 0.0
    for entry in range(distinct):
        index, value = indices[entry], values[entry]
        margin += np.float64(weights[np.uint32(index)]) * value
        square += np.float64(value) * value
        indices[kept] = index
        values[kept] = value
        kept += value != 0
    if kept == 0 or not (margin <= 0 or (within_loss and margin < loss)):
        return buffer

    buffer, start = add_record(buffer, example, loss, kept, 1, 1, 0)
    buffer.view(np.float32)[start + MARGIN] = margin
    buffer.view(np.float32)[start + NORM] = np.sqrt(square)
    stored_indices, stored_values = record_indices(buffer, start), record_values(buffer, start, 0)
    for entry in range(kept):
        stored_indices[entry] = indices[entry]
        stored_values[entry] = values[entry]
    return buffer


@kernel(forceinline=True)
def next_record(buffer: Array, start: int) -> int:
    sizes = buffer[start + RUNS], buffer[start + WIDTH], buffer[start + CHANNELS]
    return start + record_size(*sizes, buffer[start + GROUPS])


@kernel
def starts_in_example_order(buffer: Array) -> Array:
    """Where each record begins, int64 [records], sorted by example number.

    Applying records in this order makes the weights independent of the number of ranks.
    """
    count, start = 0, np.int64(FIRST)
    while start < buffer[USED]:
        count += 1
        start = next_record(buffer, start)
    keys = np.empty(count, np.int64)
    start = np.int64(FIRST)
    for record in range(count):
        keys[record] = (np.int64(buffer[start + EXAMPLE]) << 32) | start
        start = next_record(buffer, start)
    keys = sort_by_high_word(keys)
    for record in range(count):
        keys[record] &= 0xFFFFFFFF
    return keys


@kernel
def sort_by_high_word(keys: Array) -> Array:
    """Int64 keys >= 0, sorted stably by their upper 32 bits. `keys` is overwritten. O(n).

    It is a radix sort, a byte at a time. Numba takes seconds to compile NumPy's sort.
    """
    spare, places, largest = np.empty(len(keys), np.int64), np.empty(256, np.int64), 0
    for key in keys:
        largest = max(largest, key)
    for shift in range(32, 64 if len(keys) > 1 else 0, 8):
        if largest >> shift == 0:
            break
        for digit in range(256):
            places[digit] = 0
        for key in keys:
            places[key >> shift & 255] += 1
        total = 0
        for digit in range(256):
            places[digit], total = total, total + places[digit]
        for key in keys:
            spare[places[key >> shift & 255]] = key
            places[key >> shift & 255] += 1
        keys, spare = spare, keys
    return keys
