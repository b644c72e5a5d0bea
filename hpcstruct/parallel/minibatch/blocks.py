"""Blocks: the form in which records pass between ranks and nodes.

A block is int32: its length, its number of records, each record's example and offset, and then the
records. Blocks hold no absolute position, so a message is blocks one after another.

A gradient keeps its layout. The rank that made a constraint sorts its entries by stripe, and
writes them after the header as

    ends      2 S offsets from the first entry, for S stripes: where each of 2 S lists ends
    entries   for each stripe, a list of entries of value 1 or -1, as an index whose top bit is the
              sign, and then a list of the others, as pairs of an index and a value

No index repeats in a constraint, so the order of its entries never affects a result.
"""

import numpy as np

from hpcstruct.core.records import (
    CHANNELS,
    EXAMPLE,
    FIRST,
    GROUPS,
    HEADER,
    RUNS,
    USED,
    WIDTH,
    next_record,
    record_ends,
    record_indices,
    record_values,
    starts_in_example_order,
    with_room,
)
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch

_LENGTH, _COUNT, _DIRECTORY = range(3)
_ONE, _MAGNITUDE = 0x3F800000, 0x7FFFFFFF  # the bits of float32 1, and all but the sign
_TOGETHER_BITS = 6  # 64 neighbouring weights share a stripe, so that few cache lines have two


@kernel(forceinline=True, _nrt=False)
def _stripe_of(index: int, stripes: int) -> np.uint32:
    """Hashing divides the frequent features evenly. A run belongs to its first index's stripe."""
    hashed = np.uint32((np.uint32(index) >> np.uint32(_TOGETHER_BITS)) * np.uint32(0x9E3779B1))
    return np.uint32((hashed >> np.uint32(16)) * np.uint32(stripes) >> np.uint32(16))


@kernel(forceinline=True, _nrt=False)
def copy_words(source: Array, target: Array) -> None:
    """Numba's slice assignment is several times slower, and slow to compile."""
    for word in range(len(source)):
        target[word] = source[word]


@kernel
def make_block(buffer: Array, stripes: int, are_constraints: bool, negligible: float) -> Array:
    """A block of all the records in a buffer. O(entries).

    A gradient loses those groups of runs whose values are all smaller than `negligible`.
    """
    starts = starts_in_example_order(buffer)
    used = _DIRECTORY + 2 * len(starts)
    block = np.empty(used + buffer[USED] + 2 * stripes * len(starts), np.int32)
    for record, start in enumerate(starts):
        block[_DIRECTORY + 2 * record] = buffer[start + EXAMPLE]
        block[_DIRECTORY + 2 * record + 1] = used
        source = buffer[start : next_record(buffer, start)]
        if are_constraints:
            used += _pack(source, stripes, block[used:])
        elif negligible > 0 and source[GROUPS] and source[CHANNELS] == 1:
            used += _drop_groups(source, negligible, block[used:])
        else:
            copy_words(source, block[used:])
            used += len(source)
    block[_LENGTH], block[_COUNT] = used, len(starts)
    return block[:used]


@kernel
def _drop_groups(record: Array, negligible: float, out: Array) -> int:
    """Copy a gradient without its negligible groups, and return the words written."""
    indices, ends, width = record_indices(record, 0), record_ends(record, 0), record[WIDTH]
    values, kept = record_values(record, 0, 0), np.empty((len(ends), 2), np.int64)
    runs = groups = 0
    for group, end in enumerate(ends):
        matters = False
        for value in values[group * width : (group + 1) * width]:
            matters |= not abs(value) < negligible
        if matters:
            first = ends[group - 1] if group else 0
            copy_words(indices[first:end], out[HEADER + runs :])
            runs += end - first
            kept[groups, 0], kept[groups, 1] = group, runs
            groups += 1
    copy_words(record[:HEADER], out)
    out[RUNS], out[GROUPS] = runs, groups
    for place in range(groups):
        out[HEADER + runs + place] = kept[place, 1]
        row = record[HEADER + len(indices) + len(ends) + kept[place, 0] * width :]
        copy_words(row[:width], out[HEADER + runs + groups + place * width :])
    return next_record(out, 0)


@kernel
def _pack(record: Array, stripes: int, out: Array) -> int:
    """Write a constraint by a counting sort, and return the words written."""
    indices, values = record_indices(record, 0), record[HEADER + record[RUNS] :]
    ends, entries = out[HEADER : HEADER + 2 * stripes], out[HEADER + 2 * stripes :]
    copy_words(record[:HEADER], out)
    lists = np.empty(len(indices), np.uint32)
    for entry in range(len(indices)):
        lists[entry] = 2 * _stripe_of(indices[entry], stripes) + (
            values[entry] & _MAGNITUDE != _ONE
        )
    sizes = np.zeros(2 * stripes, np.int32)
    for chosen in lists:
        sizes[chosen] += 1
    words = 0
    for number, size in enumerate(sizes):
        ends[number] = words  # This moves to the list's end as the list fills.
        words += int(size) << (number & 1)
    for entry, chosen in enumerate(lists):
        place = np.uint32(ends[chosen])
        # Without a branch: an entry of one word writes its value first, and then overwrites it.
        is_pair = chosen & np.uint32(1)
        entries[place + is_pair] = values[entry]
        entries[place] = indices[entry] | (values[entry] & ~_MAGNITUDE & (np.int32(is_pair) - 1))
        ends[chosen] = place + is_pair + np.uint32(1)
    return HEADER + 2 * stripes + words


@kernel
def read_blocks(
    words: Array,
    spans: Array,
    low: int,
    high: int,
    stripes: int,
    are_constraints: bool,
    buffer: Array,
) -> tuple[Array, Array]:
    """Copy every record to `buffer`, with only the entries of the stripes from `low` up to `high`.

    The blocks lie in the `spans`, int64 [n, 2], of `words`. Returns the buffer and its records'
    starts, in example order. The cost is O(entries taken) for constraints, and O(runs) otherwise.
    """
    count = room = 0
    for span in spans:
        prefetch(words, span[0])
    for span in spans:
        block = span[0]
        while block < span[1]:
            count += words[block + _COUNT]
            block += words[block + _LENGTH]
        room += 2 * (span[1] - span[0])
    keys, count = np.empty(count, np.int64), 0
    for span in spans:
        block = span[0]
        while block < span[1]:
            for record in range(words[block + _COUNT]):
                example = np.int64(words[block + _DIRECTORY + 2 * record])
                start = block + words[block + _DIRECTORY + 2 * record + 1]
                prefetch(words, start)
                keys[count] = example << 32 | start
                count += 1
            block += words[block + _LENGTH]
    sort_keys(keys)
    buffer[USED] = FIRST
    buffer = with_room(buffer, room)
    for record in range(count):
        source, out = words[keys[record] & 0xFFFFFFFF :], buffer[buffer[USED] :]
        copy_words(source[:HEADER], out)
        if low == high:
            out[RUNS] = out[GROUPS] = 0
        elif are_constraints:
            _unpack(source, low, high, stripes, out)
        elif high - low == stripes:
            copy_words(source[: next_record(source, 0)], out)
        else:
            _take_runs(source, low, stripes, out)
        keys[record] = buffer[USED]
        buffer[USED] += next_record(out, 0)
    return buffer, keys


@kernel(_nrt=False)
def _unpack(packed: Array, low: int, high: int, stripes: int, out: Array) -> None:
    ends, entries = packed[HEADER : HEADER + 2 * stripes], packed[HEADER + 2 * stripes :]
    runs = 0
    for chosen in range(2 * low, 2 * high):
        runs += (ends[chosen] - (ends[chosen - 1] if chosen else 0)) >> (chosen & 1)
    out[RUNS] = runs
    done = 0
    for stripe in range(low, high):
        units = entries[ends[2 * stripe - 1] if stripe else 0 : ends[2 * stripe]]
        indices, values = out[HEADER + done :], out[HEADER + runs + done :]
        for entry in range(len(units)):
            indices[entry] = units[entry] & _MAGNITUDE
            values[entry] = units[entry] & ~_MAGNITUDE | _ONE
        pairs = entries[ends[2 * stripe] : ends[2 * stripe + 1]]
        indices, values = indices[len(units) :], values[len(units) :]
        for entry in range(len(pairs) // 2):
            indices[entry], values[entry] = pairs[2 * entry], pairs[2 * entry + 1]
        done += len(units) + len(pairs) // 2


@kernel
def _take_runs(record: Array, stripe: int, stripes: int, out: Array) -> None:
    """Copy the runs of a gradient that are in one stripe, with no branch for each run."""
    indices, ends, kept = record_indices(record, 0), record_ends(record, 0), np.uint64(0)
    values, chosen = (
        record[HEADER + len(indices) + len(ends) : next_record(record, 0)],
        out[HEADER:],
    )
    if len(ends):
        new_ends, first = np.empty(len(ends), np.int32), 0
        for group, end in enumerate(ends):
            for index in indices[first:end]:
                chosen[kept] = index
                kept += np.uint64(_stripe_of(index, stripes) == stripe)
            new_ends[group], first = kept, end
        copy_words(new_ends, chosen[kept:])
        copy_words(values, chosen[np.int64(kept) + len(ends) :])
    else:
        for run in range(len(indices)):
            chosen[kept] = run
            kept += np.uint64(_stripe_of(indices[run], stripes) == stripe)
        width, target = np.uint64(record[WIDTH]), kept
        for channel in range(record[CHANNELS]):
            for run in chosen[:kept]:
                source = np.uint64(channel * len(indices) + run) * width
                for offset in range(width):
                    chosen[target + offset] = values[source + offset]
                target += width
        for place in range(kept):
            chosen[place] = indices[np.uint32(chosen[place])]
    out[RUNS] = kept


@kernel(_nrt=False)
def sort_keys(keys: Array) -> None:
    """Sort int64 keys in place. It is a Shell sort, as Numba takes seconds to compile NumPy's."""
    gap = len(keys)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for unsorted in range(gap, len(keys)):
            key, place = keys[unsorted], unsorted
            while place >= gap and keys[place - gap] > key:
                keys[place] = keys[place - gap]
                place -= gap
            keys[place] = key
