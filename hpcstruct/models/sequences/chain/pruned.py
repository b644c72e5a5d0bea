"""The chain's kernels for hundreds of labels. They take the same arguments as those of `kernels`.

Each site keeps the KEPT labels of its list that score best on their own, as in MarMoT (Müller,
Schmid and Schütze 2013). In training, the gold label is always one of them. Inference is then
exact on that lattice, whose states are the slots 0 to KEPT - 1 and whose edges differ at each site.
"""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.records import add_constraint, add_record, record_indices, record_values
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.lanes import lane_zeros, padded
from hpcstruct.models.sequences.chain.forward_backward import edge_factors, forward_backward
from hpcstruct.models.sequences.chain.kernels import Sequences
from hpcstruct.models.sequences.chain.viterbi import best_paths, edge_stride, path_score
from hpcstruct.models.sequences.features.scoring.linear import list_difference
from hpcstruct.models.sequences.features.scoring.pruning import (
    Pruning,
    list_at,
    list_outcome,
    list_part_difference,
    score_listed,
    weight_index,
)
from hpcstruct.models.sequences.features.vocabulary.pairs import PairTable

KEPT = 8
"""Stored models depend on it."""
NEGLIGIBLE = 1e-3
"""A record leaves out the outcomes whose marginals are this close to gold."""
EMPTY = -1
"""The label of a slot that a short list leaves unused."""


class PrunedStructure(NamedTuple):
    nodes: PairTable
    edges: PairTable
    pruning: Pruning


@kernel
def lattice(
    chain: PrunedStructure,
    data: Sequences,
    example: int,
    weights: Array,
    scale: float,
    anchor: Array,
    gold: Array,
) -> tuple[Array, Array, Array]:
    """Each slot's label, int32 [n, KEPT], and the scores of nodes and edges as in `viterbi.py`.

    The scores use scale * weights, plus `anchor` unless that is empty. Unless `gold`, the labels of
    all sites, is empty, slot 0 has the gold label. O(n * (listed labels + KEPT^2) * features).
    """
    first, pruning = data.offsets[example], chain.pruning
    length = data.offsets[example + 1] - first
    slots, nodes = np.empty((length, KEPT), np.int32), lane_zeros((length, KEPT))
    scores, added = lane_zeros((1, padded(chain.nodes.width))), lane_zeros((1, 0))
    if len(anchor):
        added = lane_zeros(scores.shape)
    for site in range(length):
        at = first + site
        listed = np.int64(list_at(data.lists, data.allowed, at))
        score_listed(data.nodes, at, chain.nodes, pruning, listed, weights, scale, scores)
        if len(anchor):
            score_listed(data.nodes, at, chain.nodes, pruning, listed, anchor, 1.0, added)
        for slot in range(KEPT):
            slots[site, slot], nodes[site, slot] = EMPTY, -np.inf
        size = fixed = 1 if len(gold) else 0
        for place in range(pruning.label_starts[listed], pruning.label_starts[listed + 1]):
            label = pruning.labels[place]
            score = scores[0, label] + (added[0, label] if len(anchor) else 0.0)
            if fixed and label == gold[at]:
                slots[site, 0], nodes[site, 0] = label, score
            elif len(data.allowed) and not data.allowed[at, label]:
                continue
            elif size < KEPT or score > nodes[site, KEPT - 1]:
                size = min(size + 1, KEPT)
                slot = size - 1
                while slot > fixed and nodes[site, slot - 1] < score:
                    slots[site, slot] = slots[site, slot - 1]
                    nodes[site, slot] = nodes[site, slot - 1]
                    slot -= 1
                slots[site, slot], nodes[site, slot] = label, score
    edges = lane_zeros((length, edge_stride(KEPT)))
    _add_edge_scores(chain, data, first, slots, weights, scale, edges)
    if len(anchor):
        _add_edge_scores(chain, data, first, slots, anchor, 1.0, edges)
    return slots, nodes, edges


@kernel(forceinline=True, _nrt=False)
def _pair(chain: PrunedStructure, slots: Array, site: int, before: int, slot: int) -> int:
    """The outcome of an edge between two slots."""
    return slots[site - 1, before] * (len(chain.pruning.part_starts) - 1) + slots[site, slot]


@kernel(_nrt=False)
def _add_edge_scores(
    chain: PrunedStructure,
    data: Sequences,
    first: int,
    slots: Array,
    weights: Array,
    scale: float,
    edges: Array,
) -> None:
    bounds, rows, _ = data.edges
    for site in range(1, len(slots)):
        for entry in range(bounds[2 * (first + site)], bounds[2 * (first + site + 1)]):
            for before in range(KEPT):
                for slot in range(KEPT if slots[site - 1, before] != EMPTY else 0):
                    if slots[site, slot] == EMPTY:
                        break
                    pair = _pair(chain, slots, site, before, slot)
                    index = weight_index(chain.edges, np.int64(rows[entry]), pair)
                    if index >= 0:
                        edges[site, before * KEPT + slot] += scale * weights[index]


@kernel
def predict(
    chain: PrunedStructure, data: Sequences, ids: Array, weights: Array, out: Array
) -> None:
    for place in range(len(ids)):
        example = np.int64(ids[place])
        slots, nodes, edges = lattice(chain, data, example, weights, 1.0, weights[:0], out[:0])
        paths, _ = best_paths(nodes, edges, np.int64(KEPT), np.int64(1))
        for site in range(len(nodes)):
            out[data.offsets[example] + site] = slots[site, paths[0, site]]


@kernel(forceinline=True, _nrt=False)
def _entries(data: Sequences, first: int, length: int, per_node: int, per_edge: int) -> int:
    nodes, edges, end = data.nodes.bounds, data.edges.bounds, 2 * (first + length)
    return per_node * (nodes[end] - nodes[2 * first]) + per_edge * (edges[end] - edges[2 * first])


@kernel
def constraints(
    chain: PrunedStructure,
    data: Sequences,
    ids: Array,
    weights: Array,
    gold: Array,
    importance: Array,
    k_best: int,
    margin: float,
    buffer: Array,
) -> Array:
    """Only words have a dictionary, and every sentence of words has an `importance` of 1."""
    for place in range(len(ids)):
        example = np.int64(ids[place])
        slots, nodes, edges = lattice(chain, data, example, weights, 1.0, weights[:0], gold)
        first = data.offsets[example]
        for site in range(len(nodes)):
            nodes[site, 0] -= margin
        paths, _ = best_paths(nodes, edges, np.int64(KEPT), k_best)
        room = _entries(data, first, len(nodes), 2 * chain.pruning.widest, 2)
        indices, amounts = np.empty(room, np.int32), np.empty(room, np.float32)
        for rank in range(len(paths)):
            count, wrong = _difference(chain, data, first, slots, paths[rank], indices, amounts)
            loss = wrong * (margin if margin > 0 else 1.0)
            if count:
                buffer = add_constraint(
                    buffer, example, loss, indices[:count], amounts[:count], weights, margin > 0
                )
    return buffer


@kernel(_nrt=False)
def _difference(
    chain: PrunedStructure,
    data: Sequences,
    first: int,
    slots: Array,
    path: Array,
    indices: Array,
    amounts: Array,
) -> tuple[int, int]:
    """List gold's features less those of `path`. Returns the entries and the wrong labels."""
    count, wrong = int(np.int64(0)), 0
    for site in range(len(path)):
        at, right, found = first + site, np.int64(slots[site, 0]), np.int64(slots[site, path[site]])
        if right != found:
            wrong += 1
            count = list_difference(
                data.nodes, at, chain.nodes, right, found, indices, amounts, count
            )
            count = list_part_difference(
                data.nodes, at, chain.nodes, chain.pruning, right, found, indices, amounts, count
            )
        if site > 0 and (path[site - 1] or path[site]):
            right = _pair(chain, slots, site, 0, 0)
            found = _pair(chain, slots, site, path[site - 1], path[site])
            count = list_difference(
                data.edges, at, chain.edges, right, found, indices, amounts, count
            )
    return count, wrong


@kernel
def gradients(
    chain: PrunedStructure,
    data: Sequences,
    ids: Array,
    weights: Array,
    gold: Array,
    importance: Array,
    possible: Array,
    anchor: Array,
    scale: float,
    direction: Array,
    total: Array,
    buffer: Array,
) -> tuple[float, Array]:
    """Every label must be known, so `possible` is empty."""
    summed_loss, kept, least = 0.0, np.int64(KEPT), 0.0 if len(total) else NEGLIGIBLE
    node_slopes = edge_slopes = lane_zeros((0, 0))
    by_outcome = lane_zeros((2, chain.nodes.width))
    for place in range(len(ids)):
        example = np.int64(ids[place])
        slots, nodes, edges = lattice(chain, data, example, weights, scale, anchor, gold)
        first, length = data.offsets[example], len(nodes)
        if len(direction):
            node_slopes, edge_slopes = _slopes(chain, data, first, slots, direction)
        log_z, at_nodes, at_edges = forward_backward(
            nodes, edges, edge_factors(edges, kept), node_slopes, edge_slopes
        )
        loss = log_z - path_score(nodes, edges, kept, np.zeros(length, np.int32))
        summed_loss += loss
        room = _entries(data, first, length, KEPT * chain.pruning.widest, KEPT * KEPT)
        indices, amounts = np.empty(room, np.int32), np.empty((len(at_nodes), room), np.float32)
        count = _list_gradient(
            chain, data, first, slots, at_nodes, at_edges, least, by_outcome, indices, amounts
        )
        if len(total):
            for entry in range(count):
                total[indices[entry]] += amounts[0, entry]
            continue
        one, zero = np.int64(1), np.int64(0)
        buffer, start = add_record(buffer, example, loss, count, one, len(amounts), zero)
        stored_indices = record_indices(buffer, start)
        for channel in range(len(amounts)):
            stored_values = record_values(buffer, start, channel)
            for entry in range(count):
                stored_indices[entry] = indices[entry]
                stored_values[entry] = amounts[channel, entry]
    return summed_loss, buffer


@kernel
def _slopes(
    chain: PrunedStructure, data: Sequences, first: int, slots: Array, direction: Array
) -> tuple[Array, Array]:
    """The derivatives of the lattice's scores along `direction`."""
    nodes, edges = lane_zeros(slots.shape), lane_zeros((len(slots), edge_stride(KEPT)))
    scores = lane_zeros((1, padded(chain.nodes.width)))
    for site in range(len(slots)):
        at, listed = first + site, np.int64(data.lists[first + site])
        score_listed(data.nodes, at, chain.nodes, chain.pruning, listed, direction, 1.0, scores)
        for slot in range(KEPT):
            nodes[site, slot] = scores[0, slots[site, slot]] if slots[site, slot] != EMPTY else 0.0
    _add_edge_scores(chain, data, first, slots, direction, 1.0, edges)
    return nodes, edges


@kernel(_nrt=False)
def _list_gradient(
    chain: PrunedStructure,
    data: Sequences,
    first: int,
    slots: Array,
    at_nodes: Array,
    at_edges: Array,
    least: float,
    by_outcome: Array,
    indices: Array,
    amounts: Array,
) -> int:
    """List features . (marginals - gold), and its derivative if there is a second channel.

    Outcomes whose amounts are at most `least` are left out. `by_outcome` is zero before and after.
    """
    starts, parts = chain.pruning.part_starts, chain.pruning.parts
    count, last = int(np.int64(0)), len(amounts) - 1
    for site in range(len(slots)):
        size, at = 0, first + site
        while size < KEPT and slots[site, size] != EMPTY:
            size += 1
        at_nodes[0, site, 0] -= 1.0
        at_edges[0, site, 0] -= 1.0
        for is_listing in range(2):
            for slot in range(size):
                label = slots[site, slot]
                for place in range(starts[label] - 1, starts[label + 1]):
                    outcome = np.int64(parts[place] if place >= starts[label] else label)
                    if not is_listing:
                        by_outcome[0, outcome] += at_nodes[0, site, slot]
                        by_outcome[1, outcome] += at_nodes[last, site, slot]
                        continue
                    amount, slope = by_outcome[0, outcome], by_outcome[1, outcome]
                    by_outcome[0, outcome] = by_outcome[1, outcome] = 0.0
                    if not abs(amount) <= least:
                        end = list_outcome(
                            data.nodes,
                            at,
                            chain.nodes,
                            outcome,
                            slope,
                            indices,
                            amounts[last],
                            count,
                        )
                        for entry in range(count, end):
                            amounts[0, entry] = amount
                        count = end
        for before in range(KEPT if site > 0 else 0):
            for slot in range(size if slots[site - 1, before] != EMPTY else 0):
                amount = at_edges[0, site, before * KEPT + slot]
                if not abs(amount) <= least:
                    pair = _pair(chain, slots, site, before, slot)
                    slope = at_edges[last, site, before * KEPT + slot]
                    end = list_outcome(
                        data.edges, at, chain.edges, pair, slope, indices, amounts[last], count
                    )
                    for entry in range(count, end):
                        amounts[0, entry] = amount
                    count = end
    return count
