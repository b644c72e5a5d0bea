"""The order of the examples in an epoch, and which of them --dev-share holds out.

The seed and the epoch number are the only random state that training has.
"""

import numpy as np

from hpcstruct.core.types import Array

PIECES_PER_WINDOW = 256

_GOLDEN = 0x9E3779B97F4A7C15


def shuffled(count: int, seed: int, epoch: int) -> Array:
    """An int32 permutation that no NumPy release can change, so that checkpoints stay valid."""
    stream = mix(mix(np.array([seed], np.uint64)) + np.uint64(epoch))
    keys = mix(stream + np.arange(count, dtype=np.uint64) * np.uint64(_GOLDEN))
    return np.argsort(keys).astype(np.int32)


class Windows:
    """A shuffle that needs only about `window` sites at a time, or all of them if that is 0.

    The corpus is cut into pieces of consecutive examples. Of each run of neighbouring pieces,
    every window takes one at random, so all windows have the same mixture of the corpus's parts.
    An epoch goes through the windows in turn, and shuffles the examples within each.
    """

    def __init__(self, offsets: Array, window: int) -> None:
        sites = int(offsets[-1])
        self.count = -(-sites // window) if window else 1
        pieces = self.count * PIECES_PER_WINDOW
        self.cuts = np.searchsorted(offsets, np.arange(pieces + 1) * sites // pieces)
        """Piece p has the examples cuts[p]:cuts[p + 1], which may be none."""

    def pieces(self, seed: int, epoch: int) -> Array:
        """[windows, PIECES_PER_WINDOW]: the pieces of each window."""
        keys = shuffled(len(self.cuts) - 1, seed, epoch).reshape(-1, self.count)
        return (np.argsort(keys) + self.count * np.arange(len(keys))[:, None]).T

    def order(self, seed: int, epoch: int) -> Array:
        order, done = np.empty(self.cuts[-1], np.int32), 0
        for number, pieces in enumerate(self.pieces(seed, epoch)):
            firsts, sizes = self.cuts[pieces], np.diff(self.cuts)[pieces]
            examples = np.repeat(firsts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
            within = shuffled(len(examples), seed, epoch + (number << 32))
            order[done : done + len(examples)] = examples[within]
            done += len(examples)
        return order


def held_out(first: int, count: int, share: float) -> Array:
    """Bool [count], for the examples from number `first` on.

    Multiples of the golden ratio spread the chosen ones evenly, yet with no period.
    """
    numbers = np.arange(first + 1, first + 1 + count, dtype=np.uint64)
    return numbers * np.uint64(_GOLDEN) < np.uint64(min(int(share * 2**64), 2**64 - 1))


def mix(words: Array) -> Array:
    """The finaliser of SplitMix64 (Steele et al. 2014). It is a bijection, so keys never tie."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)
