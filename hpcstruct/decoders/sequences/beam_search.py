"""Beam search over label sequences, scoring each label with the two before (Collins 2002)."""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.lanes import LANES, lanes_above, load, spread

ANY = 0
"""The number of the list that has every label."""


class Beams(NamedTuple):
    """The beam after each step. Step t has sizes[t] items, best first.

    Step 0 holds only the start, whose label is L, the number of labels.
    """

    sizes: Array  # int64 [n + 1]
    scores: Array  # float64 [n + 1, width]
    labels: Array  # int32 [n + 1, width]
    parents: Array  # int32 [n + 1, width]: each item's predecessor in the step before


@kernel(forceinline=True)
def new_beams(length: int, width: int) -> Beams:
    shape = (length + 1, width)
    sizes = np.empty(length + 1, np.int64)
    return Beams(sizes, np.empty(shape), np.empty(shape, np.int32), np.empty(shape, np.int32))


@kernel(_nrt=False)
def search(
    nodes: Array,
    listed: Array,
    lists: tuple[Array, Array],
    weights: Array,
    trigram_rows: Array,
    k_best: int,
    beams: Beams,
) -> None:
    """Fill `beams`. O(n * width * L / LANES), plus O(width) for each item that enters a beam.

    View the weights as a matrix W with L columns. At site t, label y after the labels a, b scores

        nodes[t, y] + W[b, y] + W[trigram_rows[a, b], y]

    `nodes` is float64 [n, padded(L)], and `trigram_rows` is int32 [L + 1, L + 1]. Of the items that
    end in the same two labels only the best `k_best` stay. The others cannot win, so an unbounded
    beam is exact. A tie goes to the earlier item. Site t considers the labels of list `listed[t]`;
    `lists` has where each list starts, and the labels of all.
    """
    (sizes, scores, labels, parents), (list_starts, list_labels) = beams, lists
    label_count, width, stride = len(trigram_rows) - 1, scores.shape[1], nodes.shape[1]
    sizes[0], scores[0, 0], labels[0, 0], parents[0, 0] = 1, 0.0, label_count, 0
    for step in range(len(nodes)):
        before, now = np.uint64(step), np.uint64(step + 1)
        size, floor = 0, -np.inf  # once the beam is full, a new item must beat `floor`
        own, low, high = listed[before], 0, label_count
        if own != ANY:
            low, high = list_starts[own], list_starts[own + 1]
        for item in range(sizes[before]):
            last = labels[before, item]
            earlier = labels[step - 1, np.uint32(parents[before, item])] if step else last
            bigram = last * label_count
            trigram = trigram_rows[np.uint32(earlier), np.uint32(last)] * label_count
            for block in range(low, high, LANES):
                if own == ANY and size > 0:  # One path is kept even if no weight is finite.
                    history = load(weights, bigram + block) + load(weights, trigram + block)
                    local = load(nodes, step * stride + block) + history
                    if not lanes_above(local + spread(scores[before, item]), spread(floor)):
                        continue
                for slot in range(block, min(block + LANES, high)):
                    label = slot if own == ANY else np.int64(list_labels[np.uint64(slot)])
                    score = np.float64(weights[np.uint64(bigram + label)])
                    score += weights[np.uint64(trigram + label)]
                    score = nodes[before, np.uint64(label)] + score + scores[before, item]
                    if size > 0 and not score > floor:
                        continue
                    place, same_ending = size, 0
                    for held in range(size):
                        if labels[now, held] == label:
                            same_ending += labels[before, np.uint32(parents[now, held])] == last
                            if same_ending == k_best:
                                place = held
                                break
                    if place < size and not score > scores[now, place]:
                        continue
                    if place == size:
                        size = min(size + 1, width)
                        place = size - 1
                    while place > 0 and scores[now, np.uint64(place - 1)] < score:
                        source, target = np.uint64(place - 1), np.uint64(place)
                        scores[now, target] = scores[now, source]
                        labels[now, target] = labels[now, source]
                        parents[now, target] = parents[now, source]
                        place -= 1
                    scores[now, place], labels[now, place], parents[now, place] = score, label, item
                    if size == width:
                        floor = scores[now, width - 1]
        sizes[now] = size


@kernel(_nrt=False)
def trace(beams: Beams, step: int, item: int, path: Array) -> None:
    """Write the `step` labels that lead to an item into `path`."""
    for place in range(step, 0, -1):
        path[place - 1] = beams.labels[place, item]
        item = beams.parents[place, item]
