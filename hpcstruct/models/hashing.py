"""64-bit feature keys. Stored models depend on these exact functions: never change them."""

from collections.abc import Sequence

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel


@kernel(forceinline=True)
def combine(key: int, atom: int) -> np.uint64:
    """Extend a key by one integer; order matters. Both high and low bits are well mixed."""
    mixed = (np.uint64(key) + np.uint64(0x632BE59BD9B4E019)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32)) ^ np.uint64(atom)) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(31))


def hash_strings(strings: Sequence[str]) -> Array:
    """Hash strings to uint64 [len(strings)], alike in every process and on every machine."""
    points = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), "<u4")
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    return _hash_spans(points, lengths)


@kernel
def _hash_spans(points: Array, lengths: Array) -> Array:
    """Fold `combine` over each consecutive span of code points. O(len(points))."""
    keys = np.empty(len(lengths), np.uint64)
    start = 0
    for span in range(len(lengths)):
        key = np.uint64(lengths[span])
        for place in range(start, start + lengths[span]):
            key = combine(key, points[place])
        keys[span] = key
        start += lengths[span]
    return keys
