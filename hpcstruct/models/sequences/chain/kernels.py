"""The chain's loops over examples, which join its scores to the decoders of chains."""

import numpy as np

from hpcstruct.core.records import add_constraint
from hpcstruct.core.types import Array
from hpcstruct.decoders.sequences.forward_backward import edge_factors, forward_backward
from hpcstruct.decoders.sequences.viterbi import best_paths, edge_row, path_score
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.lanes import LANES, lane_zeros, load, spread, store
from hpcstruct.models.sequences.chain.scores import (
    BARRED,
    PLAIN,
    Sequences,
    Structure,
    edge_scores,
    node_scores,
    span_of,
)
from hpcstruct.models.sequences.features.scoring.linear import (
    add_features,
    list_difference,
    record_features,
)


@kernel
def predict(chain: Structure, data: Sequences, ids: Array, weights: Array, out: Array) -> None:
    edges, has_edges = lane_zeros((0, 0)), False
    for place in range(len(ids)):
        example = np.int64(ids[place])
        nodes = node_scores(chain, data, example, weights, 1.0, BARRED)
        if not has_edges:
            edges = edge_scores(chain, data, example, weights, 1.0, BARRED)
            has_edges = len(nodes) > 1 and not chain.edges_vary
        paths, _ = best_paths(nodes, edges, chain.nodes.width, np.int64(1))
        for site in range(len(nodes)):
            out[data.offsets[example] + site] = chain.written_as[paths[0, site]]


@kernel
def constraints(
    chain: Structure,
    data: Sequences,
    ids: Array,
    weights: Array,
    all_gold: Array,
    importance: Array,
    k_best: int,
    margin: float,
    buffer: Array,
) -> Array:
    """Append a constraint for each of an example's k best paths that violates the margin.

    Decoding is cost-augmented: each wrong state gains `margin` over the gold one. The loss is the
    number of wrong states, times `margin` if that is positive. An example's importance multiplies
    both its loss and its feature difference.
    """
    states, edges, has_edges = chain.nodes.width, lane_zeros((0, 0)), False
    for place in range(len(ids)):
        example = np.int64(ids[place])
        first, length, _ = span_of(chain, data, example)
        gold = all_gold[first : first + length]
        nodes = node_scores(chain, data, example, weights, 1.0, BARRED)
        if not has_edges:
            edges = edge_scores(chain, data, example, weights, 1.0, BARRED)
            has_edges = len(nodes) > 1 and not chain.edges_vary
        for site in range(length):
            nodes[site, gold[site]] -= margin
        paths, _ = best_paths(nodes, edges, states, k_best)
        room = 0
        for bounds in (data.nodes.bounds, data.edges.bounds):
            room += 2 * (bounds[2 * (first + length)] - bounds[2 * first])
        indices, amounts = np.empty(room, np.int32), np.empty(room, np.float32)
        for rank in range(len(paths)):
            count, wrong = _difference(chain, data, first, gold, paths[rank], indices, amounts)
            if count == 0:
                continue
            for entry in range(count):
                amounts[entry] *= importance[example]
            loss = importance[example] * wrong * (margin if margin > 0 else 1.0)
            buffer = add_constraint(
                buffer, example, loss, indices[:count], amounts[:count], weights, margin > 0
            )
    return buffer


@kernel(_nrt=False)
def _difference(
    chain: Structure,
    data: Sequences,
    first: int,
    gold: Array,
    path: Array,
    indices: Array,
    amounts: Array,
) -> tuple[int, int]:
    """List the gold path's features minus those of `path` in `indices` and `amounts`.

    Returns the number of entries listed and the number of wrong states.
    """
    states, count, wrong = chain.nodes.width, int(np.int64(0)), 0
    for site in range(len(path)):
        right, found = np.int64(gold[site]), np.int64(path[site])
        if right != found:
            wrong += 1
            count = list_difference(
                data.nodes, first + site, chain.nodes, right, found, indices, amounts, count
            )
        if site > 0:
            right, found = gold[site - 1] * states + right, path[site - 1] * states + found
            if right != found:
                count = list_difference(
                    data.edges, first + site, chain.edges, right, found, indices, amounts, count
                )
    return count, wrong


@kernel
def gradients(
    chain: Structure,
    data: Sequences,
    ids: Array,
    weights: Array,
    all_gold: Array,
    importance: Array,
    possible: Array,
    anchor: Array,
    scale: float,
    direction: Array,
    total: Array,
    buffer: Array,
) -> tuple[float, Array]:
    """Add the gradients to `total` or, if that is empty, to `buffer`. Returns (loss, buffer).

    The gradient is features . (marginals - gold). If `direction` is not empty, records also get the
    Hessian-vector product, which is features . (the marginals' derivative along `direction`).

    A negative gold state marks a partly labelled site. `possible` [sites, states] then marks the
    states that may be right, and the marginals over the paths through them take the place of gold.
    The scores use scale * weights, plus `anchor` (a warm start's weights) unless that is empty.
    """
    states, summed_loss = chain.nodes.width, 0.0
    edges = node_slopes = edge_slopes = lane_zeros((0, 0))
    factors, has_edges = edge_factors(edges, states), False
    for place in range(len(ids)):
        example = np.int64(ids[place])
        first, length, first_edge = span_of(chain, data, example)
        gold = all_gold[first : first + length]
        nodes = node_scores(chain, data, example, weights, scale, BARRED)
        if len(anchor):
            _add(nodes, 1.0, node_scores(chain, data, example, anchor, 1.0, PLAIN))
        if len(direction):
            node_slopes = node_scores(chain, data, example, direction, 1.0, PLAIN)
        if not has_edges:
            edges = edge_scores(chain, data, example, weights, scale, BARRED)
            if len(anchor):
                _add(edges, 1.0, edge_scores(chain, data, example, anchor, 1.0, PLAIN))
            factors, has_edges = edge_factors(edges, states), length > 1 and not chain.edges_vary
            if len(direction):
                edge_slopes = edge_scores(chain, data, example, direction, 1.0, PLAIN)
        log_z, at_nodes, at_edges = forward_backward(
            nodes, edges, factors, node_slopes, edge_slopes
        )
        if len(possible) and _confine(nodes, gold, possible[first : first + length]):
            gold_score, in_nodes, in_edges = forward_backward(
                nodes, edges, factors, node_slopes, edge_slopes
            )
            _add(at_nodes, -1.0, in_nodes)
            _add(at_edges, -1.0, in_edges)
        else:
            gold_score = path_score(nodes, edges, states, gold)
            for site in range(length):
                at_nodes[0, site, gold[site]] -= 1.0
                if site > 0:
                    at_edges[0, edge_row(edges, site), gold[site - 1] * states + gold[site]] -= 1.0
        loss = importance[example] * (log_z - gold_score)
        summed_loss += loss
        if importance[example] != 1:
            _scale(at_nodes, importance[example])
            _scale(at_edges, importance[example])
        if len(total):
            add_features(data.nodes, first, chain.nodes, at_nodes[0], total)
            add_features(data.edges, first_edge, chain.edges, at_edges[0], total)
        else:
            buffer = record_features(
                data.nodes, first, chain.nodes, at_nodes, example, loss, buffer
            )
            buffer = record_features(
                data.edges, first_edge, chain.edges, at_edges, example, 0.0, buffer
            )
    return summed_loss, buffer


@kernel(_nrt=False)
def _confine(nodes: Array, gold: Array, possible: Array) -> bool:
    """Give -inf to the states that are not possible. Returns whether any site has several left."""
    is_open = False
    for site in range(len(gold)):
        is_open |= gold[site] < 0
        for state in range(possible.shape[1]):
            if not possible[site, state]:
                nodes[site, state] = -np.inf
    return is_open


@kernel(_nrt=False)
def _add(array: Array, factor: float, other: Array) -> None:
    for at in range(0, array.size, LANES):
        store(array, at, load(array, at) + load(other, at) * spread(factor))


@kernel(_nrt=False)
def _scale(array: Array, factor: float) -> None:
    for at in range(0, array.size, LANES):
        store(array, at, load(array, at) * spread(factor))
