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
def best_relations(scores: Array, groups: Array, tree: Array) -> Array:
    """Each word's best relation, int32 [n], and the first on ties. It overwrites `scores`.

    `scores` [n, at least R] scores each relation of the word's arc in `tree`. Two dependents of one
    head do not both get relations that share a bit of `groups`, int32 [R]: the one that loses less
    by it takes its best relation outside the group. O(n R + n^2 + R for each such pair).
    """
    relations = np.zeros(len(scores), np.int32)
    for word in range(len(scores)):
        relations[word] = _best_outside(scores[word], groups, np.int32(0))
    word = 0
    while word < len(scores):
        group, following = groups[relations[word]], word + 1
        for other in range(word if group and tree[word + 1] else 0):
            if tree[other + 1] == tree[word + 1] and groups[relations[other]] == group:
                own = _best_outside(scores[word], groups, group)
                theirs = _best_outside(scores[other], groups, group)
                loss = scores[word, relations[word]] - scores[word, own]
                gives_way = loss <= scores[other, relations[other]] - scores[other, theirs]
                loser, relation = (word, own) if gives_way else (other, theirs)
                if scores[loser, relation] > -np.inf and groups[relation] != group:
                    for each in range(len(groups)):
                        scores[loser, each] = (
                            -np.inf if groups[each] == group else scores[loser, each]
                        )
                    relations[loser], following = relation, loser
                    break
        word = following
    return relations


@kernel(_nrt=False)
def _best_outside(scores: Array, groups: Array, group: int) -> int:
    top, best = -np.inf, 0
    for relation in range(len(groups)):
        if scores[np.uint64(relation)] > top and not groups[np.uint64(relation)] & group:
            top, best = scores[np.uint64(relation)], relation
    return best
