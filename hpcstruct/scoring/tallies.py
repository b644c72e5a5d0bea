"""Scores as counts by sentence, from which the score of any sample of sentences follows."""

from collections.abc import Mapping

import numpy as np

from hpcstruct.core.types import Array

Tallies = dict[str, Array]
"""For each score, int64 [sentences, 2, classes]: numerators, then denominators.

A score is the mean ratio of the classes that occur. All scores but `iou` have one class.
"""


def by_sentence(counts: Array, offsets: Array) -> Array:
    """The sum of each sentence's words. A sentence may have none."""
    return np.diff(np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])[offsets])


def f1_tally(right: Array, gold: Array, predicted: Array) -> Array:
    """From counts by sentence. Where both sides have the same items, F1 is accuracy."""
    return np.stack([2 * right, gold + predicted], axis=1)[..., None]


def score_of(sums: Array) -> Array:
    """In per cent, from a tally that is summed over the sentences: [..., 2, classes]."""
    tops, bottoms = sums[..., 0, :], sums[..., 1, :]
    classes = np.maximum(np.count_nonzero(bottoms, axis=-1), 1)
    return (100 * tops / np.maximum(bottoms, 1)).sum(axis=-1) / classes


def scores_of(tallies: Mapping[str, Array]) -> dict[str, float]:
    return {name: float(score_of(tally.sum(axis=0))) for name, tally in tallies.items()}
