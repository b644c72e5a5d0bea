"""The k best projective trees, in first order (Eisner 1996) or with siblings (McDonald &
Pereira 2006).

With r between h and d, and mirrored for leftward spans:

    joined(a, b)     = max complete(a, r) + complete(b, r + 1)
    incomplete(h, d) = arc(h, d) + joined(h, d)                                    order 1
    incomplete(h, d) = arc(h, d) + max(complete(d, h + 1) + nearest(h, d),         order 2
                           max incomplete(h, r) + joined(r, d) + sibling(h, r, d))
    complete(h, e)   = max incomplete(h, r) + complete(r, e)
    whole            = max arc(0, r) + complete(r, 1) + complete(r, n)

The chart keeps scores and no back-pointers. Each tree has one derivation, which is recovered top
down by recomputing the best split of each span.
"""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.decoders.trees.parts import Parts, shortlist
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.max_plus import LANES, max_of_sums

# The chart is four square tables, laid out so that the split point r runs along their rows.
# BY_END is COMPLETE transposed.
# In second order JOINED [d, r] includes the score of r as d's sibling.
_COMPLETE, _BY_END, _INCOMPLETE, _JOINED = range(4)
_PLANES = 4
_WHOLE = -1


@kernel
def eisner(parts: Parts, trees: Array, scores: Array) -> int:
    """Find the k best trees, in O(n^3 + k n^2) time and O(n^2 + k n) memory.

    `parts.py` gives the shapes. Each derivation but the best follows a better one up to some
    choice, departs from it there, and takes the best choices from then on. So reading a tree off
    the chart also lists its departures, and the best one listed is the next tree (Lawler 1972).
    """
    size, wanted = len(parts.arcs), len(scores)
    flat = np.zeros(_PLANES * size * size + LANES, np.float32)
    chart = flat[:-LANES].reshape(_PLANES, size, size)
    _fill(parts, flat, chart)

    departures = np.zeros((wanted, 3), np.int64)  # tree departed from, step, new split
    choices = np.empty((wanted, 3 * size), np.int64)
    pending = np.empty((2 * size, 3), np.int64)
    values = np.empty(size, np.float32)
    departures[0, 1] = -1
    for rank in range(wanted):
        scores[rank] = -np.inf
    for rank in range(wanted):
        if rank and not scores[rank] > -np.inf:
            return rank
        _read_tree(parts, chart, rank, departures, choices, pending, values, trees, scores)
    return wanted


@kernel(_nrt=False)
def _fill(parts: Parts, flat: Array, chart: Array) -> None:
    size = len(parts.arcs)
    arcs, second_order = parts.arcs, len(parts.classes) > 0
    by_end, incomplete = _BY_END * size * size, _INCOMPLETE * size * size
    for width in range(1, size - 1):
        for low in range(1, size - width):
            high = low + width
            # With unsigned indices, Numba omits its check for negative ones.
            left, right = np.uint64(low), np.uint64(high)
            joined = max_of_sums(flat, low * size + low, high * size + low + 1, width)
            rightward = leftward = joined
            if second_order:
                chart[_JOINED, right, left] = joined + parts.pairs[left, right]
                chart[_JOINED, left, right] = joined + parts.pairs[right, left]
                if arcs[left, right] > -np.inf:
                    rightward = _best_sibling(parts, chart, left, right, np.uint64(low + 1))
                if arcs[right, left] > -np.inf:
                    leftward = _best_sibling(parts, chart, right, left, np.uint64(high - 1))
            chart[_INCOMPLETE, left, right] = arcs[left, right] + rightward
            chart[_INCOMPLETE, right, left] = arcs[right, left] + leftward
        # This loop is separate because a vector load stalls on an entry that was just stored.
        for low in range(1, size - width):
            high = low + width
            left, right = np.uint64(low), np.uint64(high)
            low_row, high_row = low * size + low, high * size + low
            best = max_of_sums(flat, incomplete + low_row + 1, by_end + high_row + 1, width)
            chart[_COMPLETE, left, right] = chart[_BY_END, right, left] = best
            best = max_of_sums(flat, incomplete + high_row, by_end + low_row, width)
            chart[_COMPLETE, right, left] = chart[_BY_END, left, right] = best


@kernel(forceinline=True, _nrt=False)
def _best_sibling(parts: Parts, chart: Array, head: int, dependent: int, beside: int) -> float:
    best = chart[_COMPLETE, dependent, beside] + parts.nearest[head, dependent]
    for sibling in range(min(head, dependent) + np.uint64(1), max(head, dependent)):
        value = _after_sibling(parts, chart, head, sibling, dependent)
        best = value if value > best else best
    return best


@kernel(forceinline=True, _nrt=False)
def _after_sibling(parts: Parts, chart: Array, head: int, sibling: int, dependent: int) -> float:
    classes, side = parts.classes, np.uint64(dependent > head)
    triple = parts.triples[side, classes[head], classes[dependent], classes[sibling]]
    return chart[_INCOMPLETE, head, sibling] + chart[_JOINED, dependent, sibling] + triple


@kernel(_nrt=False)
def _weigh_splits(parts: Parts, chart: Array, span: tuple, values: Array) -> tuple[int, int]:
    """Fill `values` with the score of each split of a span, and return the range of splits.

    Terms that are the same for every split are left out. O(n).
    """
    kind, start, end = span
    second_order = len(parts.classes) > 0
    low, high, step = min(start, end), max(start, end), 1 if end > start else -1
    if kind == _WHOLE:
        for root in range(low, high + 1):
            values[root] = chart[_COMPLETE, root, low] + chart[_COMPLETE, root, high]
            values[root] += parts.arcs[0, root] + (parts.nearest[0, root] if second_order else 0)
        return low, high + 1
    if kind == _COMPLETE:
        for split in range(start + step, end + step, step):
            values[split] = chart[_INCOMPLETE, start, split] + chart[_BY_END, end, split]
        return low + (step > 0), high + (step > 0)
    if kind == _INCOMPLETE and second_order:
        values[start] = chart[_COMPLETE, end, start + step] + parts.nearest[start, end]
        for sibling in range(np.uint64(low + 1), np.uint64(high)):
            values[sibling] = _after_sibling(
                parts, chart, np.uint64(start), sibling, np.uint64(end)
            )
        return low + (step < 0), high + (step < 0)
    for split in range(low, high):
        values[split] = chart[_COMPLETE, low, split] + chart[_COMPLETE, high, split + 1]
    return low, high


@kernel(forceinline=True, _nrt=False)
def _push(pending: Array, depth: int, span: tuple) -> int:
    pending[depth, 0], pending[depth, 1], pending[depth, 2] = span
    return depth + (span[1] != span[2])


@kernel(_nrt=False)
def _read_tree(
    parts: Parts,
    chart: Array,
    rank: int,
    departures: Array,
    choices: Array,
    pending: Array,
    values: Array,
    trees: Array,
    scores: Array,
) -> None:
    """Follow derivation `rank` from the top, and shortlist the departures from it. O(n^2)."""
    origin, departs_at, departs_to = departures[rank, 0], departures[rank, 1], departures[rank, 2]
    trees[rank, 0] = 0
    _push(pending, np.int64(0), (_WHOLE, 1, len(parts.arcs) - 1))
    depth, step = 1, 0
    while depth:
        depth -= 1
        kind, start, end = pending[depth, 0], pending[depth, 1], pending[depth, 2]
        if step <= departs_at:
            split = departs_to if step == departs_at else choices[origin, step]
        else:
            first, stop = _weigh_splits(parts, chart, (kind, start, end), values)
            split = first
            for other in range(first + 1, stop):
                split = other if values[other] > values[split] else split
            if kind == _WHOLE:
                scores[rank] = values[split]
            if rank + 1 < len(scores):
                for other in range(first, stop):
                    score = scores[rank] + (np.float64(values[other]) - values[split])
                    if other != split and score > scores[-1]:
                        shortlist(scores, departures, rank + 1, score, (rank, step, other))
        choices[rank, step] = split
        step += 1

        if kind == _WHOLE:
            trees[rank, split] = 0
            halves = (_COMPLETE, split, start), (_COMPLETE, split, end)
        elif kind == _COMPLETE:
            trees[rank, split] = start
            halves = (_INCOMPLETE, start, split), (_COMPLETE, split, end)
        elif kind == _JOINED or len(parts.classes) == 0:
            halves = (_COMPLETE, min(start, end), split), (_COMPLETE, max(start, end), split + 1)
        elif split == start:
            beside = start + 1 if end > start else start - 1
            halves = (_COMPLETE, start, start), (_COMPLETE, end, beside)
        else:
            trees[rank, split] = start
            halves = (_INCOMPLETE, start, split), (_JOINED, split, end)
        depth = _push(pending, _push(pending, depth, halves[0]), halves[1])
