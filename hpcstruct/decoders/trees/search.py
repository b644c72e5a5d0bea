"""The best trees and their relations, by whichever decoder suits the order and the trees' shape."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.decoders.trees.eisner import eisner
from hpcstruct.decoders.trees.hill_climbing import climb
from hpcstruct.decoders.trees.parts import Parts
from hpcstruct.decoders.trees.spanning_tree import spanning_trees
from hpcstruct.jit.compiled import kernel

Chosen = bool | None


def choose_decoder(non_projective: bool, order: int) -> tuple[Chosen, ...]:
    """True for one decoder and None for the others, which Numba then does not compile."""
    choices = not non_projective, non_projective and order > 1, non_projective and order == 1
    return tuple(each or None for each in choices)


@kernel
def best_trees(
    parts: Parts, projective: Chosen, climbing: Chosen, spanning: Chosen, wanted: int
) -> tuple[Array, Array]:
    """Up to `wanted` trees and their scores, by the decoder that `choose_decoder` gave."""
    trees, scores = np.empty((wanted, len(parts.arcs)), np.int32), np.empty(wanted, np.float64)
    if projective is not None:
        count = eisner(parts, trees, scores)
    if climbing is not None:
        count = climb(parts, trees, scores)
    if spanning is not None:
        count = spanning_trees(parts.arcs, trees, scores)
    return trees[:count], scores[:count]


@kernel
def best_relations(scores: Array, count: int) -> Array:
    """Each word's best relation, int32 [n], and the first on ties. O(n * count).

    `scores` [n, at least count] scores each relation of the word's arc in one tree.
    """
    relations = np.zeros(len(scores), np.int32)
    for word in range(len(scores)):
        top, best = scores[word, 0], 0
        for relation in range(1, count):
            if scores[word, np.uint64(relation)] > top:
                top, best = scores[word, np.uint64(relation)], relation
        relations[word] = best
    return relations
