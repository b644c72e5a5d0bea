"""The 64-bit keys of feature names, and lists of names packed as arrays.

A key depends only on the whole name, yet a kernel can compute it from the hashes of the name's
parts, because a polynomial hash h has h(a + b) = h(a) * BASE^len(b) + h(b). Changing the hash or
the packing would break stored models.
"""

from collections.abc import Sequence

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.hashing import combine

_BASE = 0xD1342543DE82EF95


def hash_parts(parts: Sequence[str]) -> Array:
    """Uint64 [len(parts), 2]: h(part) and BASE^len(part) for each part."""
    return _hash_parts(*code_points(parts))


def code_points(parts: Sequence[str]) -> tuple[Array, Array]:
    """The parts' characters end to end, and each part's length."""
    return points_of("".join(parts)), np.fromiter(map(len, parts), np.int64, len(parts))


def packed_hashes(packed: Tree) -> Array:
    """`hash_parts` of packed names, without making a string of each."""
    return _hash_parts(points_of(_text_of(packed)), packed["lengths"].astype(np.int64))


def packed_keys(packed: Tree) -> Array:
    return _keys_of(packed_hashes(packed))


def name_keys(names: Sequence[str]) -> Array:
    """Each name's key, uint64 [len(names)]."""
    return _keys_of(hash_parts(names))


@kernel(forceinline=True)
def key_of(name_hash: int) -> np.uint64:
    return combine(np.uint64(0), name_hash)


@kernel(forceinline=True, _nrt=False)
def hash_span(points: Array, start: int, end: int) -> tuple[np.uint64, np.uint64]:
    value, power = np.uint64(0), np.uint64(1)
    for place in range(start, end):
        value = value * np.uint64(_BASE) + key_of(np.uint64(points[np.uint64(place)]))
        power *= np.uint64(_BASE)
    return value, power


@kernel
def _hash_parts(points: Array, lengths: Array) -> Array:
    hashes = np.empty((len(lengths), 2), np.uint64)
    start = 0
    for part in range(len(lengths)):
        hashes[part, 0], hashes[part, 1] = hash_span(points, start, start + lengths[part])
        start += lengths[part]
    return hashes


@kernel
def _keys_of(hashes: Array) -> Array:
    keys = np.empty(len(hashes), np.uint64)
    for name in range(len(keys)):
        keys[name] = key_of(hashes[name, 0])
    return keys


def pack_names(names: Sequence[str]) -> Tree:
    text = "".join(names).encode("utf-8", "surrogatepass")
    lengths = np.fromiter(map(len, names), np.int32, len(names))
    return {"text": np.frombuffer(text, np.uint8), "lengths": lengths}


def unpack_names(packed: Tree) -> list[str]:
    text = _text_of(packed)
    ends = np.cumsum(packed["lengths"], dtype=np.int64).tolist()
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def chosen_names(packed: Tree, chosen: Array) -> Tree:
    """The packed names with these indices, packed again."""
    points = spans_of(points_of(_text_of(packed)), packed["lengths"], chosen)
    text = str(points.data, "utf-32-le", "surrogatepass").encode("utf-8", "surrogatepass")
    return {"text": np.frombuffer(text, np.uint8), "lengths": packed["lengths"][chosen]}


def spans_of(values: Array, sizes: Array, chosen: Array) -> Array:
    """Cut `values` into consecutive spans of these `sizes`, and join the `chosen` spans."""
    ends, kept = np.cumsum(sizes, dtype=np.int64), sizes[chosen]
    places = np.repeat(ends[chosen] - np.cumsum(kept, dtype=np.int64), kept)
    places += np.arange(len(places))
    return values[places]


def _text_of(packed: Tree) -> str:
    return str(packed["text"].data, "utf-8", "surrogatepass")


def points_of(text: str) -> Array:
    return np.frombuffer(bytearray(text, "utf-32-le", "surrogatepass"), "<u4")
