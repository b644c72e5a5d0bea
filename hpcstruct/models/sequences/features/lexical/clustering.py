"""Classes of word vectors, by k-means (Lloyd 1982).

Vectors and centres are rounded to small whole numbers, so float32 holds every sum exactly. The
classes are then the same on any processor, with any BLAS.
"""

import numpy as np

from hpcstruct.core.shuffle import mix
from hpcstruct.core.types import Array

_LENGTH = 1000
_ROUNDS = 10
_ROWS_AT_ONCE = 4096


def rounded(vectors: Array) -> Array:
    """Scaled to one length, since a vector's direction carries its meaning."""
    vectors = vectors.astype(np.float64)
    lengths = np.sqrt(np.square(vectors).cumsum(axis=1)[:, -1:])
    return np.rint(vectors * _LENGTH / np.maximum(lengths, 1e-300)).astype(np.float32)


def find_centres(sample: Array, count: int, seed: int) -> Array:
    """Up to `count` centres of `rounded` vectors. O(rounds * sample * count * dimensions)."""
    order = np.argsort(mix(np.arange(len(sample), dtype=np.uint64) + np.uint64(seed << 32)))
    centres = sample[order[:count]]
    for _ in range(_ROUNDS):
        classes = nearest(sample, centres)
        sizes = np.bincount(classes, minlength=len(centres))[:, None]
        sums = np.array([np.bincount(classes, column, len(centres)) for column in sample.T]).T
        centres = np.where(sizes > 0, rounded(sums), centres)
    return centres


def nearest(vectors: Array, centres: Array) -> Array:
    parts = np.split(vectors, range(_ROWS_AT_ONCE, len(vectors), _ROWS_AT_ONCE))
    return np.concatenate([(part @ centres.T).argmax(axis=1) for part in parts])
