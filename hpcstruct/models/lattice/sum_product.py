"""Loopy belief propagation (sum-product) on a grid, with dual numbers.

Potentials and messages are positive, so channel 1 holds the tangent of their logarithm: a
product adds tangents, and a sum takes their weighted mean.
"""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.lattice.grid import (
    Grid,
    LabelCount,
    Limits,
    Parts,
    by_side,
    count_parts,
    parts_with_nodes,
    tangent_size,
)

EDGE_LIMIT = 20.0
"""Edge scores are clipped to this, so that products of messages stay within float64."""
NODE_LIMIT = 300.0


def bethe_loss(scores: Parts, gold: Array, grid: Grid, limits: Limits) -> tuple[float, Parts]:
    """Return -log p(gold) with Bethe's estimate of log Z, and its derivative by each part's score.

    Both are exact on a single row or column.
    """
    log_partition, marginals = propagate_beliefs(scores, grid, limits)
    counts = count_parts(gold, scores.nodes.shape[2], grid)
    return log_partition - scores.dot(counts), marginals.subtract(counts)


def propagate_beliefs(scores: Parts, grid: Grid, limits: Limits) -> tuple[float, Parts]:
    """Return Bethe's estimate of log Z and the marginals. This clips the edge scores in place.

    log Z = sum over edges of log Z_ij + sum over sites of (1 - degree) log Z_i, where each Z
    normalises a belief (Yedidia et al. 2005). Its derivative by the messages is zero at a fixed
    point, so small errors in them barely change it.
    """
    for edges in scores.agreements[0], scores.pairs[0]:
        np.clip(edges, -EDGE_LIMIT, EDGE_LIMIT, out=edges)
    labels = scores.label_count
    unary, diagonal = np.empty_like(scores.nodes), np.empty_like(scores.agreements)
    shift = _gather_exponents(*scores, labels, unary, diagonal)
    table = by_side(scores.pairs)
    for exponents in unary[0], diagonal[0], table[0]:
        np.exp(exponents, out=exponents)

    channels, sites, _ = unary.shape
    messages = np.zeros((channels, sites, 4, len(labels)))
    messages[0] = 1
    potentials = unary, diagonal, table, grid.neighbours, labels
    tolerances = limits.tolerance, limits.tolerance * tangent_size(scores)
    _pass_messages(*potentials, messages, limits.sweeps, *tolerances)
    marginals = parts_with_nodes(np.empty_like(unary))
    normalisers, powers = np.ones((2, sites, 3))
    _form_beliefs(*potentials, messages, *marginals, normalisers, powers)
    return shift + float(np.vdot(np.log(normalisers), powers)), marginals


@kernel(_nrt=False)
def _gather_exponents(
    nodes: Array, agreements: Array, pairs: Array, labels: LabelCount, unary: Array, diagonal: Array
) -> float:
    """Fill in the log potentials, and return the sum of each site's best node score.

    `unary` [channels, sites, labels] receives the node scores minus their site's best. `diagonal`
    [channels, sites, 2, labels] receives each edge's whole score when its two labels are equal.
    """
    shift = 0.0
    for channel in range(len(nodes)):
        for site in range(nodes.shape[1]):
            best = nodes[0, site, 0]
            for label in range(len(labels)):
                best = max(best, nodes[0, site, label])
            shift += best if channel == 0 else 0.0
            for label in range(len(labels)):
                score = nodes[channel, site, label]
                unary[channel, site, label] = score if channel else max(score - best, -NODE_LIMIT)
                for side in range(2):
                    diagonal[channel, site, side, label] = (
                        agreements[channel, site, side, label] + pairs[channel, side, label, label]
                    )
    return shift


@kernel(forceinline=True, _nrt=False)
def _cavity(unary: Array, messages: Array, site: int, side: int, label: int) -> float:
    """A site's belief without the message from one side."""
    near = messages[0, site, (side ^ 1) & 3, label] * messages[0, site, (side ^ 3) & 3, label]
    return unary[0, site, label] * near * messages[0, site, (side ^ 2) & 3, label]


@kernel(forceinline=True, _nrt=False)
def _cavity_tangent(unary: Array, messages: Array, site: int, side: int, label: int) -> float:
    near = messages[1, site, (side ^ 1) & 3, label] + messages[1, site, (side ^ 3) & 3, label]
    return unary[1, site, label] + near + messages[1, site, (side ^ 2) & 3, label]


@kernel(forceinline=True, _nrt=False)
def _edge(
    diagonal: Array, table: Array, channel: int, owner: int, side: int, own: int, other: int
) -> float:
    if own == other:
        return diagonal[channel, owner, side & 1, own]
    return table[channel, side, own, other]


@kernel
def _pass_messages(
    unary: Array,
    diagonal: Array,
    table: Array,
    neighbours: Array,
    labels: LabelCount,
    messages: Array,
    sweeps: int,
    tolerance: float,
    tangent_tolerance: float,
) -> None:
    """Iterate `messages` [channels, receiving site, its side, labels] to a fixed point.

    m_i->j(b) = sum over a of cavity_i(a) edge(a, b). A sweep sends right and down in reading
    order, then left and up in reverse, and skips the sites whose messages have not changed.
    O(sites labels^2) a sweep at most.
    """
    sites, is_dual = len(neighbours), len(unary) > 1
    is_stale = np.ones((sites, 2), np.bool_)
    sent, tangents = np.empty(len(labels)), np.empty(len(labels))
    for _ in range(sweeps):
        is_settled = True
        for backwards in range(2):
            for place in range(sites):
                site = np.uint32(sites - 1 - place if backwards else place)
                if not is_stale[site, backwards]:
                    continue
                is_stale[site, backwards] = False
                for direction in range(2):
                    side = (2 * backwards + direction) & 3
                    if neighbours[site, side] < 0:
                        continue
                    target = np.uint32(neighbours[site, side])
                    owner = target if backwards else site
                    total = 0.0
                    for other in range(len(labels)):
                        value = tangent = 0.0
                        for own in range(len(labels)):
                            term = _cavity(unary, messages, site, side, own)
                            term *= _edge(diagonal, table, 0, owner, side, own, other)
                            value += term
                            if is_dual:
                                tangent += term * (
                                    _cavity_tangent(unary, messages, site, side, own)
                                    + _edge(diagonal, table, 1, owner, side, own, other)
                                )
                        sent[other] = value
                        if is_dual:
                            tangents[other] = tangent / value
                        total += value

                    facing, has_changed = side ^ 2, False
                    for other in range(len(labels)):
                        change = sent[other] - total * messages[0, target, facing, other]
                        has_changed |= abs(change) > tolerance * sent[other]
                        if is_dual:
                            change = tangents[other] - tangents[0]
                            change -= messages[1, target, facing, other]
                            has_changed |= abs(change) > tangent_tolerance
                    if has_changed:
                        for other in range(len(labels)):
                            messages[0, target, facing, other] = sent[other] * (1 / total)
                            if is_dual:
                                messages[1, target, facing, other] = tangents[other] - tangents[0]
                        is_stale[target, 0] = is_stale[target, 1] = True
                        is_settled = False
        if is_settled:
            return


@kernel
def _form_beliefs(
    unary: Array,
    diagonal: Array,
    table: Array,
    neighbours: Array,
    labels: LabelCount,
    messages: Array,
    nodes: Array,
    agreements: Array,
    pairs: Array,
    normalisers: Array,
    powers: Array,
) -> None:
    """Fill in the marginals (`nodes`, `agreements`, `pairs`) and the factors of Bethe's Z.

    Z is the product of `normalisers ** powers`. Both are [sites, 3], with columns for a site's two
    edges and for the site itself; they start as ones. O(sites labels^2).
    """
    count, is_dual = len(labels), len(unary) > 1
    joint = np.empty((2, count, count))
    for site in range(len(neighbours)):
        total = mean = 0.0
        for own in range(count):
            belief = _cavity(unary, messages, site, 0, own) * messages[0, site, 0, own]
            nodes[0, site, own] = belief
            total += belief
            if is_dual:
                tangent = _cavity_tangent(unary, messages, site, 0, own) + messages[1, site, 0, own]
                nodes[1, site, own] = tangent
                mean += belief * tangent
        for own in range(count):
            nodes[0, site, own] *= 1 / total
            if is_dual:
                nodes[1, site, own] = nodes[0, site, own] * (nodes[1, site, own] - mean / total)
        normalisers[site, 2] = total
        for side in range(4):
            powers[site, 2] -= neighbours[site, side] >= 0

        for side in range(2):
            if neighbours[site, side] < 0:
                continue
            target = np.uint32(neighbours[site, side])
            total = mean = 0.0
            for own in range(count):
                for other in range(count):
                    joint[0, own, other] = (
                        _cavity(unary, messages, site, side, own)
                        * _edge(diagonal, table, 0, site, side, own, other)
                        * _cavity(unary, messages, target, side ^ 2, other)
                    )
                    total += joint[0, own, other]
                    if is_dual:
                        joint[1, own, other] = (
                            _cavity_tangent(unary, messages, site, side, own)
                            + _edge(diagonal, table, 1, site, side, own, other)
                            + _cavity_tangent(unary, messages, target, side ^ 2, other)
                        )
                        mean += joint[0, own, other] * joint[1, own, other]
            normalisers[site, side] = total
            for own in range(count):
                for other in range(count):
                    belief = joint[0, own, other] * (1 / total)
                    pairs[0, side, own, other] += belief
                    if own == other:
                        agreements[0, site, side, own] = belief
                    if is_dual:
                        tangent = belief * (joint[1, own, other] - mean / total)
                        pairs[1, side, own, other] += tangent
                        if own == other:
                            agreements[1, site, side, own] = tangent
