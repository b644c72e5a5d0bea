"""Balancing a recogniser's precision and recall, by a bias that each entity adds to its score.

The likeliest labelling leaves out every doubtful entity, which costs F1 when most entities are new
to the model. The bias is added to the weights of the transitions from `O` into a chunk, so every
decoder and file format follows it without knowing of it. Unlike a bias against `O` at each word,
it does not make entities longer.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.models.sequences.base import Tally
from hpcstruct.models.sequences.features.vocabulary.pairs import pairs_of
from hpcstruct.models.sequences.features.vocabulary.vocabulary import Vocabulary

STEP, MOST_STEPS, PATIENCE = 0.5, 12, 2
"""The search leaves zero in steps of log odds, until F1 is lower `PATIENCE` steps past the best.
It crosses level stretches, as when the model finds no entity at all."""
PRICE = 0.2
"""Each unit of bias must gain this much F1, divided by the root of the number of gold and predicted
chunks. Without this price, a small dev set would choose a bias by chance."""


def opening_weights(edges: Vocabulary, atom_counts: list[int], states: list[str]) -> Array:
    """The indices of the plain transition weights from `O` to another state. There may be none."""
    rows, pairs = pairs_of(edges.table)
    is_plain = np.array(atom_counts, int)[edges.state["origins"]["templates"][rows]] == 0
    is_outside = np.array(states) == "O"
    before, after = np.divmod(pairs, len(states))
    return edges.table.first + np.flatnonzero(is_plain & is_outside[before] & ~is_outside[after])


def with_bias(weights: Array, openings: Array, bias: float) -> Array:
    """A copy. Zeros stay, since a pair that was never observed may have a place but no weight."""
    biased = weights.copy()
    biased[openings[weights[openings] != 0]] += np.float32(bias)
    return biased


def best_bias(tallies: Callable[[float], list[Tally]], temperature: float) -> float:
    """`tallies` scores the dev data under a bias. Scores over `temperature` are log odds."""

    @functools.cache
    def ratio_at(steps: int) -> list[int]:
        """Twice the right chunks, and the gold plus the predicted ones."""
        ratios = [each.ratios["f1"] for each in tallies(steps * STEP * temperature)]
        return np.sum(ratios, axis=0).tolist()

    price = PRICE * STEP / math.sqrt(max(ratio_at(0)[1], 1))

    def f1(steps: int) -> float:
        right, total = ratio_at(steps)
        return right / max(total, 1)

    best = 0
    for direction in (1, -1):
        for steps in range(direction, direction * (MOST_STEPS + 1), direction):
            best = max(best, steps, key=lambda each: f1(each) - price * abs(each))
            if abs(steps - best) >= PATIENCE and f1(steps) < f1(best):
                break
        if best:
            break
    return best * STEP * temperature
