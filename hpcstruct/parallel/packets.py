"""Packets: the form in which records pass between ranks and nodes.

A packet is int32: its length, its number of records, a directory, and then the records. A line of
the directory is a record's example, its offset and any float64 multiples that go with it. Packets
hold no absolute position, so a message is packets one after another.

The rank that made a record sorts its entries by stripe, so that a rank that updates one stripe
reads only its own. After the header come the ends of some lists of entries, and then the lists.

    constraint   two lists for each stripe. Entries of value 1 or -1 are an index whose top bit is
                 the sign; the others are pairs of an index and a value.
    gradient     a list of indices for each stripe and, within it, each group; then the values

Each weight still gets its changes in the order in which they were written.
"""

from typing import NamedTuple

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
    sort_by_high_word,
    with_room,
)
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch
from hpcstruct.learners.sparse import is_negligible

NO_MULTIPLES = np.zeros((0, 0))
_LENGTH, _COUNT, _DIRECTORY = range(3)
_ONE, _MAGNITUDE = 0x3F800000, 0x7FFFFFFF  # the bits of float32 1, and all but the sign
_TOGETHER_BITS = 6  # 64 neighbouring weights share a stripe, so that few cache lines have two


class Update(NamedTuple):
    """Target t of the learner gains the sum of multiples[t, r] * the record at starts[r]."""

    buffer: Array
    starts: Array
    multiples: Array = NO_MULTIPLES


class Packing(NamedTuple):
    """What the ranks that write and read packets must agree on."""

    stripes: int
    are_gradients: bool
    negligible: float
    """A gradient loses those groups of runs whose values are all smaller."""
    multiples: int = 0
    """How many go with each record. A record whose first multiple is 0 is left out."""

    def pack(self, buffer: Array, starts: Array, multiples: Array = NO_MULTIPLES) -> Array:
        return _pack(buffer, starts, multiples, self.stripes, self.are_gradients, self.negligible)

    def unpack(self, words: Array, spans: Array, low: int, high: int, buffer: Array) -> Update:
        """Every record, in example order, with the entries of the stripes from `low` up to `high`.

        The packets lie in the `spans`, int64 [n, 2], of `words`. The records overwrite `buffer`,
        or a larger copy.
        """
        form = self.stripes, self.are_gradients, self.multiples
        return Update(*_unpack(words, spans, low, high, *form, buffer))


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
def _pack(
    buffer: Array,
    starts: Array,
    multiples: Array,
    stripes: int,
    are_gradients: bool,
    negligible: float,
) -> Array:
    """A packet of the records at `starts`. O(entries + stripes * groups)."""
    line = 2 + 2 * len(multiples)
    room = used = _DIRECTORY + line * len(starts)
    runs = groups = np.int64(2)
    for start in starts:
        room += next_record(buffer, start) - start + stripes * max(buffer[start + GROUPS], 2)
        runs, groups = max(runs, buffer[start + RUNS]), max(groups, buffer[start + GROUPS])
    packet, count = np.empty(room, np.int32), 0
    chosen = np.empty((stripes if are_gradients else 1, runs), np.uint32)
    sizes = np.empty((groups + 1, stripes + 1), np.uint32)
    for record, start in enumerate(starts):
        if len(multiples) and multiples[0, record] == 0:
            continue
        at, count = _DIRECTORY + line * count, count + 1
        packet[at], packet[at + 1] = buffer[start + EXAMPLE], used
        for target in range(len(multiples)):
            bits = np.float64(multiples[target, record]).view(np.int64)
            packet[at + 2 + 2 * target], packet[at + 3 + 2 * target] = bits, bits >> 32
        source, out = buffer[start : next_record(buffer, start)], packet[used:]
        copy_words(source[:HEADER], out)
        if are_gradients:
            used += _pack_gradient(source, source.view(np.float32), negligible, chosen, sizes, out)
        else:
            used += _pack_constraint(source, stripes, chosen[0], out)
    packet[_LENGTH], packet[_COUNT] = used, count
    return packet[:used]


@kernel(_nrt=False)
def _pack_constraint(record: Array, stripes: int, lists: Array, out: Array) -> int:
    """Write the entries by a counting sort, and return the packed record's length."""
    indices, values = record[HEADER : HEADER + record[RUNS]], record[HEADER + record[RUNS] :]
    ends, entries = out[HEADER : HEADER + 2 * stripes], out[HEADER + 2 * stripes :]
    for entry in range(len(indices)):
        is_other = values[entry] & _MAGNITUDE != _ONE
        lists[entry] = 2 * _stripe_of(indices[entry], stripes) + is_other
    for number in range(len(ends)):
        ends[number] = 0
    for entry in range(len(indices)):
        ends[lists[entry]] += 1
    words = 0
    for number in range(len(ends)):
        # Each starts at its list's beginning, and moves to the end as the list fills.
        ends[number], words = words, words + (int(ends[number]) << (number & 1))
    for entry in range(len(indices)):
        place, is_pair = np.uint32(ends[lists[entry]]), lists[entry] & np.uint32(1)
        # Without a branch: an entry of one word writes its value first, and then overwrites it.
        entries[place + is_pair] = values[entry]
        entries[place] = indices[entry] | (values[entry] & ~_MAGNITUDE & (np.int32(is_pair) - 1))
        ends[lists[entry]] = place + is_pair + np.uint32(1)
    return HEADER + 2 * stripes + words


@kernel(_nrt=False)
def _pack_gradient(
    record: Array, reals: Array, negligible: float, chosen: Array, sizes: Array, out: Array
) -> int:
    """Write the runs and their values, and return the packed record's length.

    `chosen` [stripes, runs] collects each stripe's runs. Row k + 1 of `sizes` notes how many each
    has after the k-th group that is kept and, in its last column, which group that is.
    """
    runs, width, groups = record[RUNS], record[WIDTH], record[GROUPS]
    stripes, indices, values = len(chosen), record[HEADER:], HEADER + runs + groups
    filled, kept, first = sizes[0], 0, 0
    for stripe in range(stripes):
        filled[stripe] = 0
    for group in range(max(groups, 1)):
        end = indices[runs + group] if groups else runs
        may_go = groups > 0 and record[CHANNELS] == 1 and (kept > 0 or group + 1 < groups)
        if not (may_go and is_negligible(reals, values + group * width, width, negligible)):
            for run in range(np.uint64(first), np.uint64(end)):
                own = _stripe_of(indices[run], stripes)
                chosen[own, filled[own]] = run
                filled[own] += 1
            kept += 1
            for stripe in range(stripes):
                sizes[kept, stripe] = filled[stripe]
            sizes[kept, stripes] = group
        first = end

    done, lists = 0, out[HEADER + stripes * kept :]
    for stripe in range(stripes):
        for group in range(kept):
            out[HEADER + stripe * kept + group] = done + sizes[group + 1, stripe]
        target = lists[done:]
        for place in range(filled[stripe]):
            target[place] = indices[chosen[stripe, place]]
        done += filled[stripe]
    out[RUNS], out[GROUPS] = done, kept if groups else 0
    for channel in range(record[CHANNELS]):
        source = record[values + channel * (groups if groups else runs) * width :]
        for stripe in range(1 if groups else stripes):
            for place in range(kept if groups else np.int64(filled[stripe])):
                row = sizes[place + 1, stripes] if groups else chosen[stripe, place]
                copy_words(source[row * width : (row + 1) * width], lists[done:])
                done += width
    return HEADER + stripes * kept + done


@kernel
def _unpack(
    words: Array,
    spans: Array,
    low: int,
    high: int,
    stripes: int,
    are_gradients: bool,
    targets: int,
    buffer: Array,
) -> tuple[Array, Array, Array]:
    """The cost is O(entries taken), plus a gradient's groups."""
    count = room = 0
    for span in spans:
        prefetch(words, span[0])
    for span in spans:
        packet = span[0]
        while packet < span[1]:
            count += words[packet + _COUNT]
            packet += words[packet + _LENGTH]
        room += 2 * (span[1] - span[0])
    keys, places, count = np.empty(count, np.int64), np.empty((count, 2), np.int64), 0
    for span in spans:
        packet = span[0]
        while packet < span[1]:
            for record in range(words[packet + _COUNT]):
                line = packet + _DIRECTORY + (2 + 2 * targets) * record
                keys[count] = np.int64(words[line]) << 32 | count
                places[count, 0], places[count, 1] = line, packet + words[line + 1]
                prefetch(words, places[count, 1])
                count += 1
            packet += words[packet + _LENGTH]
    keys, multiples = sort_by_high_word(keys), np.empty((targets, count))
    buffer[USED] = FIRST
    buffer = with_room(buffer, room)
    for record in range(count):
        line, start = places[keys[record] & 0xFFFFFFFF]
        for target in range(targets):
            lower, upper = words[line + 2 + 2 * target], words[line + 3 + 2 * target]
            bits = np.int64(upper) << 32 | np.int64(np.uint32(lower))
            multiples[target, record] = np.int64(bits).view(np.float64)
        source, out = words[start:], buffer[buffer[USED] :]
        copy_words(source[:HEADER], out)
        if low == high:
            out[RUNS] = out[GROUPS] = 0
        elif are_gradients:
            _unpack_gradient(source, low, high, stripes, out)
        else:
            _unpack_constraint(source, low, high, stripes, out)
        keys[record] = buffer[USED]
        buffer[USED] += next_record(out, 0)
    return buffer, keys, multiples


@kernel(forceinline=True, _nrt=False)
def _list_start(ends: Array, number: int) -> np.int64:
    return np.int64(ends[number - 1] if number else 0)


@kernel(_nrt=False)
def _unpack_constraint(packed: Array, low: int, high: int, stripes: int, out: Array) -> None:
    ends, entries = packed[HEADER : HEADER + 2 * stripes], packed[HEADER + 2 * stripes :]
    runs = 0
    for chosen in range(2 * low, 2 * high):
        runs += (ends[chosen] - _list_start(ends, chosen)) >> (chosen & 1)
    out[RUNS] = runs
    done = 0
    for stripe in range(low, high):
        units = entries[_list_start(ends, 2 * stripe) : ends[2 * stripe]]
        indices, values = out[HEADER + done :], out[HEADER + runs + done :]
        for entry in range(len(units)):
            indices[entry] = units[entry] & _MAGNITUDE
            values[entry] = units[entry] & ~_MAGNITUDE | _ONE
        pairs = entries[ends[2 * stripe] : ends[2 * stripe + 1]]
        indices, values = indices[len(units) :], values[len(units) :]
        for entry in range(len(pairs) // 2):
            indices[entry], values[entry] = pairs[2 * entry], pairs[2 * entry + 1]
        done += len(units) + len(pairs) // 2


@kernel(_nrt=False)
def _unpack_gradient(packed: Array, low: int, high: int, stripes: int, out: Array) -> None:
    all_runs, width, groups = packed[RUNS], packed[WIDTH], packed[GROUPS]
    lists = max(groups, 1)
    ends, indices = packed[HEADER:], packed[HEADER + stripes * lists :]
    first = _list_start(ends, low * lists)
    out[RUNS] = runs = ends[high * lists - 1] - first
    if runs == 0:
        out[GROUPS] = 0
        return
    at = HEADER
    for group in range(lists):
        for number in range(low * lists + group, high * lists, lists):
            copy_words(indices[_list_start(ends, number) : ends[number]], out[at:])
            at += ends[number] - _list_start(ends, number)
        if groups:
            out[HEADER + runs + group] = at - HEADER
    # Every stripe needs all the groups' rows of values, but only its own runs' rows.
    rows, first, taken = (groups, 0, groups) if groups else (all_runs, first, runs)
    for channel in range(packed[CHANNELS]):
        values = indices[all_runs + (channel * rows + first) * width :]
        copy_words(values[: taken * width], out[at + groups + channel * taken * width :])
