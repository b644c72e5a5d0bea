"""Whether one system's scores really differ from another's, by resampling sentences in pairs."""

from collections.abc import Callable

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.scoring.tallies import Tallies, score_of

RESAMPLES = 9_999
MOST_UNITS = 5_000
"""More sentences are dealt at random into this many groups, which are resampled whole."""

_DRAWS_AT_ONCE = 1 << 20
_ROUNDING = 1e-9


def compare(one: Tallies, other: Tallies) -> dict[str, dict[str, float]]:
    """For each score that both have: `one` less `other`, its 95% interval, and a two-sided p.

    The interval is that of the bootstrap's percentiles. The p-value is the share of random
    exchanges of the systems' answers, sentence by sentence, that give as large a difference
    (approximate randomisation). It is exact for any number of sentences. The seed is fixed.
    """
    names = [name for name in one if name in other]
    if not names:
        return {}
    widths = [max(one[name].shape[2], other[name].shape[2]) for name in names]
    random = np.random.default_rng(0)
    # Axes: sentence, system, numerator or denominator, and the classes of all the scores.
    counts = np.stack([_side_by_side(each, names, widths) for each in (one, other)], axis=1)
    if len(counts) > MOST_UNITS:
        firsts = np.arange(MOST_UNITS) * len(counts) // MOST_UNITS
        counts = np.add.reduceat(random.permutation(counts), firsts)
    units, whole = len(counts), counts.sum(axis=0)

    def differences(sums: Array) -> Array:
        scores = np.array([score_of(each) for each in np.split(sums, np.cumsum(widths)[:-1], -1)])
        return scores[..., 0] - scores[..., 1]

    def drawn_again(count: int) -> Array:
        drawn = random.integers(units, size=(count, units)) + units * np.arange(count)[:, None]
        times = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        return np.tensordot(times.astype(float), counts, 1)

    def exchanged(count: int) -> Array:
        is_exchanged = random.integers(2, size=(count, units), dtype=bool)
        return whole + np.tensordot(is_exchanged.astype(float), changes, 1)

    def resampled(sums_of: Callable[[int], Array]) -> Array:
        step = max(_DRAWS_AT_ONCE // max(units, whole.size), 1)
        sizes = np.diff([*range(0, RESAMPLES, step), RESAMPLES])
        return np.concatenate([differences(sums_of(size)) for size in sizes], axis=1)

    observed, changes = differences(whole), counts[:, ::-1] - counts
    lows, highs = np.percentile(resampled(drawn_again), [2.5, 97.5], axis=1)
    as_large = np.abs(resampled(exchanged)) >= np.abs(observed)[:, None] - _ROUNDING
    chances = (as_large.sum(axis=1) + 1) / (RESAMPLES + 1)
    rows = np.stack([observed, lows, highs, chances], axis=1).tolist()
    return {
        name: dict(zip(("difference", "low", "high", "p"), row, strict=True))
        for name, row in zip(names, rows, strict=True)
    }


def _side_by_side(tallies: Tallies, names: list[str], widths: list[int]) -> Array:
    """Float64 [sentences, 2, all classes]. A class that only the other system has is empty."""
    padded = [
        np.pad(tallies[name], [(0, 0), (0, 0), (0, width - tallies[name].shape[2])])
        for name, width in zip(names, widths, strict=True)
    ]
    return np.concatenate(padded, axis=2).astype(float)
