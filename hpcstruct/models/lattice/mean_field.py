"""Mean field and pseudo-likelihood. Both use a site's distribution given its neighbours."""

import math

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

SMALLEST_EXPONENT = -300.0
"""This floor keeps products of two probabilities from becoming denormal, which is slow."""


def mean_field_loss(scores: Parts, gold: Array, grid: Grid, limits: Limits) -> tuple[float, Parts]:
    """Return an estimate of -log p(gold), and its derivative by each part's score.

    log Z is replaced by its mean-field lower bound, the expected score plus the entropy.
    """
    labels = scores.label_count
    beliefs = np.zeros_like(scores.nodes)
    edges = scores.agreements, by_side(scores.pairs)
    tolerances = limits.tolerance, limits.tolerance * tangent_size(scores)
    _settle(scores.nodes, *edges, *grid, labels, beliefs, limits.sweeps, *tolerances)
    marginals = parts_with_nodes(beliefs)
    _add_edge_products(marginals, 0, beliefs[0], beliefs[0], grid)
    if len(beliefs) > 1:
        _add_edge_products(marginals, 1, beliefs[0], beliefs[1], grid)
        _add_edge_products(marginals, 1, beliefs[1], beliefs[0], grid)
    entropy = -float(np.vdot(beliefs[0], np.log(beliefs[0])))
    slopes = marginals.subtract(count_parts(gold, len(labels), grid))
    return scores.dot(slopes) + entropy, slopes


def pseudo_likelihood_loss(
    scores: Parts, gold: Array, grid: Grid, _: Limits
) -> tuple[float, Parts]:
    """Return the negative log pseudo-likelihood, and its derivative by each part's score.

    It is the sum over sites of -log p(gold label | gold neighbours) (Besag 1975).
    """
    labels = scores.label_count
    given = np.zeros_like(scores.nodes)
    given[0, np.arange(len(gold)), gold] = 1
    slopes = parts_with_nodes(np.empty_like(given))
    edges = scores.agreements, by_side(scores.pairs)
    loss = _condition_all(scores.nodes, *edges, grid.neighbours, labels, given, slopes.nodes)
    for channel, residuals in enumerate(slopes.nodes):
        _add_edge_products(slopes, channel, residuals, given[0], grid)
        _add_edge_products(slopes, channel, given[0], residuals, grid)
    return loss, slopes


def _add_edge_products(parts: Parts, channel: int, own: Array, other: Array, grid: Grid) -> None:
    """For each edge i-j, add own[i, a] * other[j, b] to the parts that labels (a, b) use."""
    edges = parts.agreements[channel], parts.pairs[channel]
    _add_products(own, other, grid.neighbours, parts.label_count, *edges)


@kernel(_nrt=False)
def _add_products(
    own: Array, other: Array, neighbours: Array, labels: LabelCount, agreements: Array, pairs: Array
) -> None:
    for site in range(len(neighbours)):
        for side in range(2):
            if neighbours[site, side] >= 0:
                target = np.uint32(neighbours[site, side])
                for first in range(len(labels)):
                    agreements[site, side, first] += own[site, first] * other[target, first]
                    for second in range(len(labels)):
                        pairs[side, first, second] += own[site, first] * other[target, second]


@kernel(forceinline=True, _nrt=False)
def _condition(
    nodes: Array,
    agreements: Array,
    table: Array,
    neighbours: Array,
    labels: LabelCount,
    given: Array,
    site: int,
    out: Array,
) -> float:
    """Take the softmax of a site's expected scores, with its neighbours distributed as `given`.

    The rows of `out` [3, labels] receive the probabilities, their tangents, and the scores minus
    the best score. Return the sum of the exponentials of that last row. O(labels^2).
    """
    count, is_dual = len(labels), len(nodes) > 1
    best = -np.inf
    for own in range(count):
        score = nodes[0, site, own]
        tangent = nodes[1, site, own] if is_dual else 0.0
        for side in range(4):
            if neighbours[site, side] < 0:
                continue
            target = np.uint32(neighbours[site, side])
            owner = np.uint32(site) if side < 2 else target
            for other in range(count):
                edge = table[0, side, own, other]
                if own == other:
                    edge += agreements[0, owner, side & 1, own]
                score += edge * given[0, target, other]
                if is_dual:
                    edge_tangent = table[1, side, own, other]
                    if own == other:
                        edge_tangent += agreements[1, owner, side & 1, own]
                    tangent += edge_tangent * given[0, target, other]
                    tangent += edge * given[1, target, other]
        out[1, own], out[2, own] = tangent, score
        best = max(best, score)
    total = mean = 0.0
    for own in range(count):
        out[2, own] -= best
        out[0, own] = math.exp(max(out[2, own], SMALLEST_EXPONENT))
        total += out[0, own]
        mean += out[0, own] * out[1, own]
    for own in range(count):
        out[0, own] *= 1 / total
        out[1, own] = out[0, own] * (out[1, own] - mean * (1 / total))
    return total


@kernel
def _settle(
    nodes: Array,
    agreements: Array,
    table: Array,
    neighbours: Array,
    order: Array,
    labels: LabelCount,
    beliefs: Array,
    sweeps: int,
    tolerance: float,
    tangent_tolerance: float,
) -> None:
    """Maximise the mean-field bound by coordinate ascent, visiting the sites in `order`.

    `beliefs` [channels, sites, labels] receives the marginals. Sweep 0 ignores the neighbours, so
    each site starts from its own scores. Later sweeps skip the sites whose neighbours have not
    changed. A sweep takes O(sites labels^2) at most.
    """
    out = np.empty((3, len(labels)))
    no_beliefs = np.zeros_like(beliefs)
    is_stale = np.ones(len(order), np.bool_)
    for sweep in range(sweeps + 1):
        given, is_settled = beliefs if sweep else no_beliefs, True
        for place in range(len(order)):
            site = np.uint32(order[place])
            if not is_stale[site]:
                continue
            _condition(nodes, agreements, table, neighbours, labels, given, site, out)
            is_stale[site] = has_changed = sweep == 0
            for own in range(len(labels)):
                has_changed |= abs(out[0, own] - beliefs[0, site, own]) > tolerance
                if len(nodes) > 1:
                    has_changed |= abs(out[1, own] - beliefs[1, site, own]) > tangent_tolerance
            for channel in range(len(nodes)):
                for own in range(len(labels)):
                    beliefs[channel, site, own] = out[channel, own]
            if has_changed:
                is_settled = False
                for side in range(4):
                    if neighbours[site, side] >= 0:
                        is_stale[np.uint32(neighbours[site, side])] = True
        if is_settled:
            return


@kernel
def _condition_all(
    nodes: Array,
    agreements: Array,
    table: Array,
    neighbours: Array,
    labels: LabelCount,
    gold: Array,
    residuals: Array,
) -> float:
    """Condition each site on its gold neighbours, and return the pseudo-likelihood loss.

    `residuals` [channels, sites, labels] receives the probabilities minus the one-hot `gold`.
    """
    out = np.empty((3, len(labels)))
    loss = 0.0
    for site in range(len(neighbours)):
        loss += math.log(_condition(nodes, agreements, table, neighbours, labels, gold, site, out))
        for own in range(len(labels)):
            loss -= gold[0, site, own] * out[2, own]
            for channel in range(len(nodes)):
                residuals[channel, site, own] = out[channel, own] - gold[channel, site, own]
    return loss
