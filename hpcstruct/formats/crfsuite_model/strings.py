"""A CQDB section, which numbers the labels or the attributes.

After a header and the places of 256 hash tables come the records (a number, a size and a string
that ends in a zero byte), the tables, and each number's record. Offsets count from the section.
"""

import struct

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.crfsuite_model.bounded import places_in, require, run_at, words_at

NAME = b"CQDB"
_HEADER = struct.Struct("<4s5I")
_BYTE_ORDER = 0x62445371
_TABLES = 256
_RECORDS_START = _HEADER.size + 8 * _TABLES


def write_strings(strings: list[bytes]) -> bytes:
    keys = [each + b"\0" for each in strings]
    records = [struct.pack("<2I", number, len(key)) + key for number, key in enumerate(keys)]
    offsets, hashes = np.cumsum([_RECORDS_START, *map(len, records)]), _hashes(keys)
    sizes = 2 * np.bincount(hashes % _TABLES, minlength=_TABLES)
    starts = np.cumsum(sizes) - sizes
    owners = [-1] * sizes.sum()
    spans = list(zip(starts.tolist(), sizes.tolist(), strict=True))
    for number, value in enumerate(hashes.tolist()):
        (start, size), slot = spans[value % _TABLES], value >> 8
        while owners[start + slot % size] >= 0:
            slot += 1
        owners[start + slot % size] = number
    slots = np.array([np.append(hashes, 0), np.append(offsets[:-1], 0)], "<u4").T[owners]
    tables = np.array([(offsets[-1] + 8 * starts) * (sizes > 0), sizes], "<u4").T
    links = offsets[-1] + slots.nbytes
    header = _HEADER.pack(
        NAME, links + 4 * len(keys), 0, _BYTE_ORDER, len(keys), links * bool(keys)
    )
    ending = slots.tobytes() + offsets[:-1].astype("<u4").tobytes()
    return b"".join([header, tables.tobytes(), *records, ending])


def read_strings(section: Array, count: int, longest: int) -> list[bytes]:
    """Each string's hash must be in the tables, which makes that a checksum."""
    _, _, _, order, listed, links = run_at(section, 0, 6, "a string table's header").tolist()
    require(order == _BYTE_ORDER and listed == count, "a string table's header is wrong")
    offsets = run_at(section, links, count, "a list of strings")
    sizes = words_at(section, offsets + 4, "a string")
    require(words_at(section, offsets, "a string") == np.arange(count), "a string is misnumbered")
    require(offsets + 8 + sizes <= len(section), "a string lies outside its section")
    require(sizes <= longest, f"a string has over {longest:,} bytes")
    require(sizes.sum() <= len(section), "strings overlap")
    data, spans = section.tobytes(), zip((offsets + 8).tolist(), sizes.tolist(), strict=True)
    keys = [data[start : start + size] for start, size in spans]
    require([key.find(0) == len(key) - 1 >= 0 for key in keys], "a string has no end")
    require(len(set(keys)) == count, "a string occurs twice")

    starts, lengths = run_at(section, _HEADER.size, 2 * _TABLES, "a hash table").reshape(-1, 2).T
    require(lengths.sum() == 2 * count, "the hash tables have the wrong size")
    slots = np.repeat(starts, lengths) + 8 * places_in(0 * starts, lengths)
    hashes, targets = (words_at(section, slots + shift, "a hash table") for shift in (0, 4))
    found = zip(targets[targets > 0].tolist(), hashes[targets > 0].tolist(), strict=True)
    wanted = zip(offsets.tolist(), _hashes(keys).tolist(), strict=True)
    require(sorted(found) == sorted(wanted), "the strings do not match their hash tables")
    return [key[:-1] for key in keys]


def _hashes(keys: list[bytes]) -> Array:
    """Bob Jenkins's lookup3 with seed 0, for keys that are not empty, all keys at once."""
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    padded = b"".join([key + b"\0" * (-len(key) % 12) for key in keys])
    triples, counts = np.frombuffer(padded, "<u4").reshape(-1, 3), (lengths + 11) // 12
    state = np.tile((0xDEADBEEF + lengths).astype(np.uint32), (3, 1))
    rows, places, lasts = np.arange(len(keys)), np.cumsum(counts) - counts, np.cumsum(counts) - 1
    while len(rows):
        state[:, rows] += triples[places].T
        goes_on = places < lasts[rows]
        rows, places = rows[goes_on], places[goes_on] + 1
        words = state[:, rows]
        for step, bits in enumerate((4, 6, 8, 16, 19, 4)):
            own, following, last = (words[(step + shift) % 3] for shift in range(3))
            own -= last
            own ^= _rotated(last, bits)
            last += following
        state[:, rows] = words
    for step, bits in enumerate((14, 11, 25, 16, 4, 14, 24)):
        own, before = state[(step + 2) % 3], state[(step + 1) % 3]
        own ^= before
        own -= _rotated(before, bits)
    return state[2]


def _rotated(words: Array, bits: int) -> Array:
    return (words << bits) | (words >> (32 - bits))
