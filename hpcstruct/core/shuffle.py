"""The order of the examples in an epoch.

The seed and the epoch number are the only random state that training has.
"""

import numpy as np

from hpcstruct.core.types import Array

_GOLDEN = 0x9E3779B97F4A7C15


def shuffled(count: int, seed: int, epoch: int) -> Array:
    """An int32 permutation that no NumPy release can change, so that checkpoints stay valid."""
    stream = _mix(_mix(np.array([seed], np.uint64)) + np.uint64(epoch))
    keys = _mix(stream + np.arange(count, dtype=np.uint64) * np.uint64(_GOLDEN))
    return np.argsort(keys).astype(np.int32)


def _mix(words: Array) -> Array:
    """The finaliser of SplitMix64 (Steele et al. 2014). It is a bijection, so keys never tie."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)
