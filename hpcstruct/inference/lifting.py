"""Pseudo-projective lifting and its inverse (Nivre & Nilsson 2005, the Head scheme).

Both work on a whole corpus: offsets int64 [sentences + 1], and heads int32 [words] that count
from 1 within a sentence, 0 being the root.
"""

import numpy as np

from hpcstruct.core.compiled import kernel
from hpcstruct.core.types import Array

NOT_LIFTED = -1


@kernel
def lift(offsets: Array, heads: Array) -> None:
    """Make single-rooted trees projective, in place.

    The shortest non-projective arc, leftmost on ties, moves to its head's head until none is
    left. O(n^2) for each move at worst, and about O(n) on real trees.
    """
    for sentence in range(len(offsets) - 1):
        tree = heads[offsets[sentence] : offsets[sentence + 1]]
        entered, left = np.empty(len(tree) + 1, np.int64), np.empty(len(tree) + 1, np.int64)
        while True:
            _walk(tree, entered, left)
            word = _shortest_non_projective(tree, entered, left)
            if word == 0:
                break
            tree[word - 1] = tree[tree[word - 1] - 1]


@kernel
def restore(offsets: Array, heads: Array, relations: Array, sought: Array) -> None:
    """Lower each lifted word, in place, to the nearest word below its head that fits.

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
            eldest, sibling = _children(tree)
            queue = np.empty(len(tree) + 1, np.int64)
            queue[0] = tree[word - 1]
            done, queued = 0, 1
            while done < queued:
                if done > 0 and relations[first + queue[done]] == sought[first + word]:
                    tree[word - 1] = queue[done]
                    break
                child = eldest[queue[done]]
                done += 1
                while child != 0:
                    if child != word:
                        queue[queued] = child
                        queued += 1
                    child = sibling[child]


@kernel
def _children(tree: Array) -> tuple[Array, Array]:
    """Each word's first child and next sibling, or 0."""
    eldest, sibling = np.empty(len(tree) + 1, np.int64), np.empty(len(tree) + 1, np.int64)
    for word in range(len(tree) + 1):
        eldest[word] = 0
    for word in range(len(tree), 0, -1):
        sibling[word] = eldest[tree[word - 1]]
        eldest[tree[word - 1]] = word
    return eldest, sibling


@kernel
def _walk(tree: Array, entered: Array, left: Array) -> None:
    """Time a depth-first walk: w descends from h if entered[h] <= entered[w] < left[h]."""
    unvisited, sibling = _children(tree)
    word, clock = 0, 0
    while word != 0 or unvisited[0] != 0:
        child = unvisited[word]
        if child != 0:
            unvisited[word] = sibling[child]
            entered[child] = clock
            clock += 1
            word = child
        else:
            left[word] = clock
            word = tree[word - 1]


@kernel
def _shortest_non_projective(tree: Array, entered: Array, left: Array) -> int:
    """That arc's dependent, or 0."""
    found, shortest = 0, len(tree)
    for word in range(1, len(tree) + 1):
        head = tree[word - 1]
        if head != 0 and abs(head - word) < shortest:
            for between in range(min(head, word) + 1, max(head, word)):
                if not entered[head] <= entered[between] < left[head]:
                    found, shortest = word, abs(head - word)
                    break
    return found
