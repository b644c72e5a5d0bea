"""Pseudo-projective lifting and its inverse (Nivre & Nilsson 2005, the Head scheme).

Both work on a whole corpus: offsets int64 [sentences + 1], and heads int32 [words] that count
from 1 within a sentence, 0 being the root.
"""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.decoders.trees.parts import subtree_intervals
from hpcstruct.jit.compiled import kernel

NOT_LIFTED = -1


@kernel
def lift(offsets: Array, heads: Array) -> None:
    """Make single-rooted trees projective, in place.

    The shortest non-projective arc, leftmost on ties, moves to its head's head until none is
    left. O(n^2) for each move at worst, and about O(n) on real trees.
    """
    for sentence in range(len(offsets) - 1):
        first = offsets[sentence] - 1
        tree = np.zeros(offsets[sentence + 1] - first, np.int32)
        for word in range(1, len(tree)):
            tree[word] = heads[first + word]
        while True:
            lifted = _shortest_non_projective(tree)
            if lifted == 0:
                break
            heads[first + lifted] = tree[lifted] = tree[tree[lifted]]


@kernel
def restore(offsets: Array, heads: Array, relations: Array, sought: Array) -> None:
    """Reattach each lifted word, in place, to the nearest descendant of its head that fits.

    A word fits if its entry in `relations` equals the lifted word's in `sought` (both int32
    [words]). The search is breadth-first and left to right, and skips the word's own subtree,
    so a tree stays a tree. O(n) for each lifted word.
    """
    for sentence in range(len(offsets) - 1):
        first = offsets[sentence] - 1
        tree = heads[first + 1 : offsets[sentence + 1]]
        for word in range(1, len(tree) + 1):
            if sought[first + word] == NOT_LIFTED or tree[word - 1] == 0:
                continue
            first_child, sibling = _children(tree)
            queue = np.empty(len(tree) + 1, np.int64)
            queue[0] = tree[word - 1]
            done, queued = 0, 1
            while done < queued:
                if done > 0 and relations[first + queue[done]] == sought[first + word]:
                    tree[word - 1] = queue[done]
                    break
                child = first_child[queue[done]]
                done += 1
                while child != 0:
                    if child != word:
                        queue[queued] = child
                        queued += 1
                    child = sibling[child]


@kernel
def _children(tree: Array) -> tuple[Array, Array]:
    """Return each word's first child and its next sibling, with 0 for none. O(n)."""
    first_child, sibling = np.empty(len(tree) + 1, np.int64), np.empty(len(tree) + 1, np.int64)
    for word in range(len(tree) + 1):
        first_child[word] = 0
    for word in range(len(tree), 0, -1):
        sibling[word] = first_child[tree[word - 1]]
        first_child[tree[word - 1]] = word
    return first_child, sibling


@kernel
def _shortest_non_projective(tree: Array) -> int:
    """Return the dependent of the shortest non-projective arc, or 0 if there is none.

    `tree` is int32 [n + 1], as described in `decoders/trees/parts.py`.
    """
    starts, ends = subtree_intervals(tree)
    found, shortest = 0, len(tree)
    for word in range(1, len(tree)):
        head = tree[word]
        if head != 0 and abs(head - word) < shortest:
            for between in range(min(head, word) + 1, max(head, word)):
                if not starts[head] <= starts[between] < ends[head]:
                    found, shortest = word, abs(head - word)
                    break
    return found
