"""Approximate second-order search with crossing arcs (McDonald & Pereira 2006)."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.decoders.trees.eisner import eisner
from hpcstruct.decoders.trees.parts import (
    Parts,
    find_siblings,
    shortlist,
    sibling_score,
    subtree_intervals,
)
from hpcstruct.jit.compiled import kernel

_CHANGES_PER_WORD = 2
"""This bounds the climb, which rounding errors or lock-free updates could make endless."""


@kernel
def climb(parts: Parts, trees: Array, scores: Array) -> int:
    """From the best projective tree, change one head at a time while the score rises.

    The first tree returned is the one where the climb ends. The others are the best k - 1 trees
    that differ from it in one head. The word under the root never changes. Each change takes
    O(n^2). `parts.py` gives the shapes.
    """
    size, wanted = len(parts.arcs), len(scores)
    eisner(parts, trees[:1], scores[:1])
    tree = trees[0]
    gains = np.empty(max(wanted - 1, 1), np.float64)
    changes = np.empty((len(gains), 2), np.int64)
    for remaining in range(_CHANGES_PER_WORD * size, -1, -1):
        _best_changes(parts, tree, gains, changes)
        if remaining == 0 or not gains[0] > 0:
            break
        tree[changes[0, 0]] = changes[0, 1]
        scores[0] += gains[0]
    for rank in range(1, wanted):
        if not gains[rank - 1] > -np.inf:
            return rank
        for word in range(size):
            trees[rank, word] = tree[word]
        trees[rank, changes[rank - 1, 0]] = changes[rank - 1, 1]
        scores[rank] = scores[0] + gains[rank - 1]
    return wanted


@kernel
def _best_changes(parts: Parts, tree: Array, gains: Array, changes: Array) -> None:
    """List the best (word, new head) changes that keep `tree` a tree, and their gains. O(n^2)."""
    size = len(tree)
    starts, ends = subtree_intervals(tree)
    siblings, scratch = np.empty(size, np.int32), np.empty(size, np.int32)
    find_siblings(tree, siblings, scratch)
    # outward[0, word] is the next dependent of the word's head, going away from that head.
    # outward[1, head] and outward[2, head] are a head's nearest left and right dependents.
    outward = np.zeros((3, size), np.int32)
    for word in range(1, size):
        row = 1 + (word > tree[word]) if siblings[word] == tree[word] else 0
        outward[row, siblings[word]] = word
    held = np.empty(size, np.float64)
    for word in range(1, size):
        head, inner, outer = tree[word], siblings[word], outward[0, word]
        held[word] = _worth(parts, head, inner, word, outer)

    for rank in range(len(gains)):
        gains[rank] = -np.inf
    for head in range(1, size):
        for step in (-1, 1):
            inner, outer = head, outward[1 + (step > 0), head]
            for word in range(head + step, size if step > 0 else 0, step):
                if word == outer:
                    inner, outer = word, outward[0, word]
                elif parts.arcs[head, word] > -np.inf:
                    gain = _worth(parts, head, inner, word, outer) - held[word]
                    if gain > gains[-1] and not starts[word] <= starts[head] < ends[word]:
                        shortlist(gains, changes, np.int64(0), gain, (word, head))


@kernel(forceinline=True, _nrt=False)
def _worth(parts: Parts, head: int, inner: int, word: int, outer: int) -> float:
    """Return the score gained by attaching `word` to `head` between two of its dependents.

    `inner` is the nearer one, or `head` if there is none. `outer` is the farther one, or 0.
    """
    worth = np.float64(parts.arcs[head, word]) + sibling_score(parts, head, inner, word)
    if outer:
        after = np.float64(sibling_score(parts, head, word, outer))
        worth += after - sibling_score(parts, head, inner, outer)
    return worth
