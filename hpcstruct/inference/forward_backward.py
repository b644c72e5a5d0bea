"""Log Z and the marginals of a first-order chain, and their derivatives along a direction.

Scores are laid out as in `viterbi`. With factors f = exp(nodes) and M = exp(edges), the scaled
recursions (Rabiner 1989) are

    a[t] = (a[t - 1] M) * r[t],  where r[t] = f[t] / c[t] and c[t] makes a[t] sum to 1
    b[t - 1] = M g[t],           where g[t] = r[t] * b[t]

Then log Z = sum of log c, a site's marginals are a * b, and an edge's are M * outer(a, g).
"""

from typing import Any, NamedTuple

import numpy as np

from hpcstruct.core.compiled import kernel
from hpcstruct.core.lanes import (
    LANES,
    exp_lanes,
    lane_max,
    lane_sum,
    lanes_above,
    larger,
    load,
    spread,
    store,
)
from hpcstruct.core.types import Array
from hpcstruct.inference.viterbi import edge_row

SAFE_RANGE = 200.0
SAFE_SHARE = 1e-100
"""Nothing underflows while scores lie this near their maximum and no a is positive but less."""


class _Sweep(NamedTuple):
    """The arrays of the recursions; or their derivatives, of which r's is not needed."""

    a: Array
    b: Array
    g: Array
    r: Array
    matrices: Array
    transposes: Array


@kernel
def forward_backward(
    nodes: Array, edges: Array, labels: int, node_slopes: Array, edge_slopes: Array
) -> tuple[float, Array, Array]:
    """Log Z, and marginals [channels, *nodes.shape] and [channels, *edges.shape]. O(n L^2).

    The slopes are the scores' derivatives along some direction, 0 in the padding. Unless they
    are empty, a second channel has the marginals' derivatives, by dual numbers; `node_slopes`
    is overwritten. A shared row of edges gets the sum over the sites. Padding comes out as 0.
    """
    sweep = _new_sweep(nodes, edges)
    log_z, is_exact = _forward(nodes, edges, labels, sweep)
    if not is_exact:
        log_z, even_nodes, conditionals = _conditioned(nodes, edges, labels)
        sweep = _new_sweep(even_nodes, conditionals)
        _forward(even_nodes, conditionals, labels, sweep)
    channels = 2 if len(node_slopes) else 1
    at_nodes = np.empty((channels, nodes.shape[0], nodes.shape[1]))
    at_edges = np.zeros((channels, edges.shape[0], edges.shape[1]))
    _backward(labels, sweep, at_nodes[0], at_edges[0])
    if channels == 2:
        dual = _new_sweep(nodes, sweep.matrices)
        _differentiate(labels, sweep, dual, node_slopes, edge_slopes, at_nodes[1], at_edges[1])
    return log_z, at_nodes, at_edges


@kernel(no_cpython_wrapper=True)
def _new_sweep(nodes: Array, edges: Array) -> _Sweep:
    rows = np.empty((4, nodes.shape[0], nodes.shape[1]))
    matrices = np.zeros((2, edges.shape[0], edges.shape[1]))
    return _Sweep(rows[0], rows[1], rows[2], rows[3], matrices[0], matrices[1])


@kernel(forceinline=True, _nrt=False, no_cpython_wrapper=True)
def _times(vectors: Array, site: int, labels: int, matrices: Array, edge: int, block: int) -> Any:
    """One block of lanes of vectors[site] times the matrix of site `edge`."""
    start = edge_row(matrices, edge) * matrices.shape[1] + block
    total = other = spread(0.0)
    for label in range(labels):
        share = spread(vectors[np.uint64(site), np.uint64(label)])
        total, other = other, total + share * load(matrices, start + label * labels)
    return total + other


@kernel(forceinline=True, _nrt=False, no_cpython_wrapper=True)
def _outer(left: Array, right: Array, first: int, end: int, label: int, block: int) -> Any:
    """One block of lanes of the sum of left[t - 1, label] * right[t] over first <= t < end."""
    total = other = spread(0.0)
    for site in range(first, end):
        share = spread(left[np.uint64(site - 1), np.uint64(label)])
        total, other = other, total + share * load(right, site * right.shape[1] + block)
    return total + other


@kernel(forceinline=True, _nrt=False, no_cpython_wrapper=True)
def _sites_of(matrices: Array, row: int, length: int) -> tuple[int, int]:
    return max(row, 1), length if len(matrices) == 1 else row + 1


@kernel(_nrt=False, no_cpython_wrapper=True)
def _exponentiate(scores: Array, first: int, factors: Array) -> tuple[float, bool]:
    """Each row from `first` over its maximum. Returns the maxima's sum, and whether all is safe."""
    stride, shifts, too_low = scores.shape[1], 0.0, 0
    for row in range(first, len(scores)):
        top = spread(-np.inf)
        for at in range(row * stride, (row + 1) * stride, LANES):
            top = larger(top, load(scores, at))
        shift = lane_max(top)
        shifts += shift
        for at in range(row * stride, (row + 1) * stride, LANES):
            below = load(scores, at) - spread(shift)
            too_low |= lanes_above(spread(-SAFE_RANGE), below) & lanes_above(below, spread(-np.inf))
            store(factors, at, exp_lanes(below))
    return shifts, too_low == 0


@kernel(_nrt=False, no_cpython_wrapper=True)
def _forward(nodes: Array, edges: Array, labels: int, sweep: _Sweep) -> tuple[float, bool]:
    """Fill a, r and the matrices. Returns log Z, and whether nothing can have underflowed."""
    a, r, matrices = sweep.a, sweep.r, sweep.matrices
    length, stride = nodes.shape
    log_z, is_exact = _exponentiate(nodes, np.int64(0), r)
    shifts, has_safe_edges = _exponentiate(edges, np.int64(len(edges) > 1 or length == 1), matrices)
    log_z += shifts * (length - 1 if len(edges) == 1 else 1)
    product = 1.0
    for site in range(length):
        here, total = site * stride, spread(0.0)
        for block in range(0, labels, LANES):
            arriving = load(r, here + block)
            if site > 0:
                arriving *= _times(a, site - 1, labels, matrices, site, block)
            store(a, here + block, arriving)
            total += arriving
        normaliser, doubtful = lane_sum(total), 0
        inverse = spread(1 / normaliser)
        for at in range(here, here + stride, LANES):
            share, factor = load(a, at) * inverse, load(r, at) * inverse
            store(a, at, share)
            store(r, at, factor)
            doubtful |= lanes_above(spread(SAFE_SHARE), share) & lanes_above(factor, spread(0.0))
        for label in range(labels if doubtful else 0):
            if a[site, label] == 0:  # no path reaches it, so nothing bounds its b
                r[site, label] = 0.0
            elif a[site, label] < SAFE_SHARE:
                is_exact = False
        product *= normaliser
        if not 1e-30 < product < 1e30:
            log_z, product = log_z + np.log(product), 1.0
    return log_z + np.log(product), is_exact and has_safe_edges


@kernel(no_cpython_wrapper=True)
def _conditioned(nodes: Array, edges: Array, labels: int) -> tuple[float, Array, Array]:
    """Log Z, and scores of the same distribution under which every a but the last is even.

    They are log p(y[t - 1] | y[t]), from a forward pass in logarithms. This is exact for any
    weights, but takes an exp for each pair of labels at each site.
    """
    length = len(nodes)
    sums, even = np.empty(nodes.shape), np.empty(nodes.shape)
    conditionals = np.zeros((length, edges.shape[1]))
    for site in range(length):
        for label in range(nodes.shape[1]):
            sums[site, label] = nodes[site, label]
            if site > 0 and label < labels:
                top = -np.inf
                for last in range(labels):
                    pair = last * labels + label
                    score = sums[site - 1, last] + edges[edge_row(edges, site), pair]
                    conditionals[site, pair], top = score, max(top, score)
                if top > -np.inf:
                    total = 0.0
                    for pair in range(label, labels * labels, labels):
                        total += np.exp(conditionals[site, pair] - top)
                    for pair in range(label, labels * labels, labels):
                        conditionals[site, pair] = conditionals[site, pair] - top - np.log(total)
                    top += np.log(total)
                sums[site, label] += top
            is_plain = site + 1 < length and sums[site, label] > -np.inf
            even[site, label] = 0.0 if is_plain else sums[site, label]
    top, total = -np.inf, 0.0
    for label in range(labels):
        top = max(top, sums[-1, label])
    for label in range(labels):
        total += np.exp(sums[-1, label] - top)
    return top + np.log(total), even, conditionals


@kernel(_nrt=False, no_cpython_wrapper=True)
def _transpose(labels: int, sweep: _Sweep) -> None:
    matrices, transposes, size = sweep.matrices, sweep.transposes, np.uint64(labels)
    for row in range(len(matrices)):
        for last in range(size):
            for label in range(size):
                transposes[row, label * size + last] = matrices[row, last * size + label]


@kernel(_nrt=False, no_cpython_wrapper=True)
def _backward(labels: int, sweep: _Sweep, at_nodes: Array, at_edges: Array) -> None:
    a, b, g, r, matrices, transposes = sweep
    length, stride = a.shape
    _transpose(labels, sweep)
    for site in range(length - 1, -1, -1):
        for block in range(0, labels, LANES):
            at, rest = site * stride + block, spread(1.0)
            if site + 1 < length:
                rest = _times(g, site + 1, labels, transposes, site + 1, block)
            store(b, at, rest)
            store(g, at, load(r, at) * rest)
            store(at_nodes, at, load(a, at) * rest)
    for row in range(len(matrices)):
        first, end = _sites_of(matrices, row, length)
        source, target = row * matrices.shape[1], edge_row(at_edges, row) * matrices.shape[1]
        for label in range(labels):
            for block in range(0, labels, LANES):
                pair = label * labels + block
                marginal = load(matrices, source + pair) * _outer(a, g, first, end, label, block)
                store(at_edges, target + pair, load(at_edges, target + pair) + marginal)


@kernel(_nrt=False, no_cpython_wrapper=True)
def _differentiate(
    labels: int,
    sweep: _Sweep,
    dual: _Sweep,
    node_slopes: Array,
    edge_slopes: Array,
    at_nodes: Array,
    at_edges: Array,
) -> None:
    """The product rule on each recursion. Shifting a site's slopes keeps log Z's slope at 0."""
    a, b, g, r, matrices, transposes = sweep
    da, db, dg, _, d_matrices, d_transposes = dual
    (length, stride), size = a.shape, matrices.shape[1]
    for row in range(len(matrices)):
        for pair in range(0, size, LANES):
            slope = load(edge_slopes, edge_row(edge_slopes, row) * size + pair)
            store(d_matrices, row * size + pair, load(matrices, row * size + pair) * slope)
    _transpose(labels, dual)

    for site in range(length):
        here, total = site * stride, spread(0.0)
        for block in range(0, labels, LANES):
            slope = load(a, here + block) * load(node_slopes, here + block)
            if site > 0:
                arriving = _times(da, site - 1, labels, matrices, site, block)
                arriving += _times(a, site - 1, labels, d_matrices, site, block)
                slope += arriving * load(r, here + block)
            store(da, here + block, slope)
            total += slope
        mean = spread(lane_sum(total))
        for at in range(here, here + stride, LANES):
            store(da, at, load(da, at) - mean * load(a, at))
            store(node_slopes, at, load(node_slopes, at) - mean)

    for site in range(length - 1, -1, -1):
        for block in range(0, labels, LANES):
            at, rest = site * stride + block, spread(0.0)
            if site + 1 < length:
                rest = _times(dg, site + 1, labels, transposes, site + 1, block)
                rest += _times(g, site + 1, labels, d_transposes, site + 1, block)
            store(db, at, rest)
            store(dg, at, load(r, at) * rest + load(g, at) * load(node_slopes, at))
            store(at_nodes, at, load(da, at) * load(b, at) + load(a, at) * rest)

    for row in range(len(matrices)):
        first, end = _sites_of(matrices, row, length)
        source, target = row * size, edge_row(at_edges, row) * size
        for label in range(labels):
            for block in range(0, labels, LANES):
                pair = label * labels + block
                slope = _outer(da, g, first, end, label, block)
                slope += _outer(a, dg, first, end, label, block)
                slope *= load(matrices, source + pair)
                slope += load(d_matrices, source + pair) * _outer(a, g, first, end, label, block)
                store(at_edges, target + pair, load(at_edges, target + pair) + slope)
