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
    points = np.frombuffer("".join(parts).encode("utf-32-le", "surrogatepass"), "<u4")
    return _hash_parts(points, np.fromiter(map(len, parts), np.int64, len(parts)))


def name_keys(names: Sequence[str]) -> Array:
    """Each name's key, uint64 [len(names)]."""
    return _keys_of(hash_parts(names))


@kernel(forceinline=True)
def key_of(name_hash: int) -> np.uint64:
    return combine(np.uint64(0), name_hash)


@kernel
def _hash_parts(points: Array, lengths: Array) -> Array:
    hashes = np.empty((len(lengths), 2), np.uint64)
    start = 0
    for part in range(len(lengths)):
        value, power = np.uint64(0), np.uint64(1)
        for place in range(start, start + lengths[part]):
            value = value * np.uint64(_BASE) + key_of(np.uint64(points[place]))
            power *= np.uint64(_BASE)
        hashes[part, 0], hashes[part, 1] = value, power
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
    text = packed["text"].tobytes().decode("utf-8", "surrogatepass")
    ends = np.cumsum(packed["lengths"], dtype=np.int64).tolist()
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
