"""The loops of `kernels`, with the same arguments, over the lattices of `pruned_scores`."""

import numpy as np

from hpcstruct.core.records import add_constraint, add_record, record_indices, record_values
from hpcstruct.core.types import Array
from hpcstruct.decoders.sequences.forward_backward import edge_factors, forward_backward
from hpcstruct.decoders.sequences.viterbi import best_paths, path_score
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.lanes import lane_zeros
from hpcstruct.models.sequences.chain.pruned_scores import (
    EMPTY,
    KEPT,
    PrunedStructure,
    lattice,
    pair_of,
    slopes_along,
)
from hpcstruct.models.sequences.chain.scores import Sequences
from hpcstruct.models.sequences.features.scoring.linear import list_difference
from hpcstruct.models.sequences.features.scoring.pruning import (
    list_outcome,
    list_part_difference,
)

NEGLIGIBLE = 1e-3
"""A record leaves out the outcomes whose marginals are this close to gold."""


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
            right = pair_of(chain, slots, site, 0, 0)
            found = pair_of(chain, slots, site, path[site - 1], path[site])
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
            node_slopes, edge_slopes = slopes_along(chain, data, first, slots, direction)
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
                    pair = pair_of(chain, slots, site, before, slot)
                    slope = at_edges[last, site, before * KEPT + slot]
                    end = list_outcome(
                        data.edges, at, chain.edges, pair, slope, indices, amounts[last], count
                    )
                    for entry in range(count, end):
                        amounts[0, entry] = amount
                    count = end
    return count
