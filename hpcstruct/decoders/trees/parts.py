"""The scores of a dependency tree's parts, as every tree decoder takes them.

Words are 1..n and 0 is the root. A tree is int32 [n + 1], each word's head; entry 0 is 0.
A decoder fills `trees` int32 [k, n + 1] and `scores` float64 [k], best first, and returns
how many trees it found. Each has exactly one word under the root.

A decoder must end and return valid trees even if scores are not finite, or change during the
search, as they do in lock-free training.
"""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel


class Parts(NamedTuple):
    """The scores of one sentence's arcs and, in second order, of its adjacent siblings.

    A word's sibling is the closest dependent of the same head that lies between it and the head.

    All scores are float32. In first order, every array but `arcs` is empty.
    """

    arcs: Array
    """[head, dependent]; -inf forbids the arc."""
    nearest: Array
    """[head, dependent], added when the dependent has no sibling."""
    pairs: Array
    """[sibling, dependent], added when it has one."""
    triples: Array
    """[dependent is right of head, head's class, dependent's, sibling's], added with `pairs`."""
    classes: Array
    """Uint8 [n + 1]: each word's class, which is the number of its coarse tag."""

    @classmethod
    def of_arcs(cls, arcs: Array) -> "Parts":
        """The first-order parts with these scores, [n + 1, n + 1]."""
        none, triples = np.zeros((0, 0), np.float32), np.zeros((2, 0, 0, 0), np.float32)
        return cls(
            np.array(arcs, np.float32, order="C"), none, none, triples, np.zeros(0, np.uint8)
        )


@kernel(forceinline=True, _nrt=False)
def sibling_score(parts: Parts, head: int, sibling: int, dependent: int) -> float:
    """Return an arc's second-order score. Pass `head` as `sibling` if the dependent has none."""
    if sibling == head:
        return parts.nearest[head, dependent]
    classes = parts.classes
    side = np.int64(dependent > head)
    triple = parts.triples[side, classes[head], classes[dependent], classes[sibling]]
    return parts.pairs[sibling, dependent] + triple


@kernel(_nrt=False)
def find_siblings(tree: Array, siblings: Array, latest: Array) -> None:
    """Fill `siblings` [n + 1] with each word's sibling, or its head if it has none. O(n).

    `latest` [n + 1] is scratch space.
    """
    for step in (1, -1):
        for word in range(len(tree)):
            latest[word] = word
        for place in range(1, len(tree)):
            word = place if step > 0 else len(tree) - place
            head = tree[word]
            if (word - head) * step > 0:
                siblings[word] = latest[head]
                latest[head] = word


@kernel
def subtree_intervals(tree: Array) -> tuple[Array, Array]:
    """Preorder numbers (starts, ends): u is at or under v if starts[v] <= starts[u] < ends[v].

    O(n).
    """
    size = len(tree)
    starts, ends = np.zeros(size, np.int32), np.zeros(size, np.int32)
    next_child, next_sibling = np.zeros(size, np.int32), np.zeros(size, np.int32)
    for word in range(1, size):
        next_sibling[word] = next_child[tree[word]]
        next_child[tree[word]] = word
    word, visited = 0, 1
    for _ in range(2 * size - 1):
        child = next_child[word]
        if child:
            next_child[word] = next_sibling[child]
            starts[child] = visited
            visited += 1
            word = child
        else:
            ends[word] = visited
            word = tree[word]
    return starts, ends


@kernel(_nrt=False)
def shortlist(scores: Array, entries: Array, first: int, score: float, entry: tuple) -> None:
    """Insert a score and its entry into the descending list `scores[first:]`, dropping the last.

    The caller checks that `score` beats that last score. `entries` is int64 [k, len(entry)].
    Of equal scores, the earlier stays ahead. O(k).
    """
    place = len(scores) - 1
    while place > first and score > scores[place - 1]:
        scores[place] = scores[place - 1]
        for field in range(len(entry)):
            entries[place, field] = entries[place - 1, field]
        place -= 1
    scores[place] = score
    for field in range(len(entry)):
        entries[place, field] = entry[field]
