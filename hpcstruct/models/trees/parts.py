"""The scores of a dependency tree's parts, as every tree decoder takes them.

Words are 1..n and 0 is the root. A tree is int32 [n + 1], each word's head; entry 0 is 0.
A decoder fills `trees` int32 [k, n + 1] and `scores` float64 [k], best first, and returns
how many trees it found. Each has exactly one word under the root.

Scores may be anything, and may change during the search, as they do in lock-free training:
a decoder still ends, and still returns trees.
"""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel


class Parts(NamedTuple):
    """A word's sibling is the next dependent of its head on the way back to that head.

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
    """Uint8 [n + 1]."""


@kernel(forceinline=True, _nrt=False)
def sibling_score(parts: Parts, head: int, sibling: int, dependent: int) -> float:
    """`sibling` is `head` itself for a dependent that has none."""
    if sibling == head:
        return parts.nearest[head, dependent]
    classes = parts.classes
    side = np.int64(dependent > head)
    triple = parts.triples[side, classes[head], classes[dependent], classes[sibling]]
    return parts.pairs[sibling, dependent] + triple


@kernel(_nrt=False)
def find_siblings(tree: Array, siblings: Array, latest: Array) -> None:
    """Fill `siblings` [n + 1] as `sibling_score` takes them. `latest` is scratch. O(n)."""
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
    next_child, brother = np.zeros(size, np.int32), np.zeros(size, np.int32)
    for word in range(1, size):
        brother[word] = next_child[tree[word]]
        next_child[tree[word]] = word
    word, visited = 0, 1
    for _ in range(2 * size - 1):
        child = next_child[word]
        if child:
            next_child[word] = brother[child]
            starts[child] = visited
            visited += 1
            word = child
        else:
            ends[word] = visited
            word = tree[word]
    return starts, ends


@kernel(_nrt=False)
def shortlist(scores: Array, entries: Array, first: int, score: float, entry: tuple) -> None:
    """Insert into the descending list `scores[first:]`, whose last score `score` must beat.

    `entries` is int64 [k, len(entry)]. Of equal scores, the earlier stays ahead. O(k).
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
