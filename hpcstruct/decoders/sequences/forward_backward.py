"""Log Z and the marginals of a first-order chain, and their derivatives along a direction.

Scores are laid out as in `viterbi`. With factors f = exp(nodes) and M = exp(edges), the scaled
recursions (Rabiner 1989) are

    a[t] = (a[t - 1] M) * r[t],  where r[t] = f[t] / c[t] and c[t] makes a[t] sum to 1
    b[t - 1] = M g[t],           where g[t] = r[t] * b[t]

Then log Z = sum of log c, a site's marginals are a * b, and an edge's are M * outer(a, g).
"""

from typing import Any, NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.decoders.sequences.viterbi import edge_row
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.lanes import (
    LANES,
    exp_lanes,
    lane_max,
    lane_sum,
    lane_zeros,
    lanes_above,
    larger,
    load,
    multiply_add,
    padded,
    spread,
    store,
)

SAFE_RANGE = 200.0
SAFE_SHARE = 1e-100
"""The scaled recursions cannot underflow if every finite score is within SAFE_RANGE of its row's
maximum, and every positive entry of a is at least SAFE_SHARE."""


Span = tuple[int, int]
"""A strided range of an array: the first flat index, and the step."""


class EdgeFactors(NamedTuple):
    """M = exp(edges), for each row of edges. Sequences that share their edges can reuse it."""

    matrices: Array  # float64 [rows, L, padded(L)], each divided by its greatest entry
    transposes: Array
    log_scale: float  # the sum of those entries' logarithms
    is_safe: bool  # whether every finite score is within SAFE_RANGE of its row's maximum


class _Recursions(NamedTuple):
    """The arrays of the recursions above, initially 0.

    A second instance holds the derivatives of a, b and g, and leaves r unused.
    """

    a: Array
    b: Array
    g: Array
    r: Array
    sums: Array  # scratch, [L, padded(L)]


@kernel
def edge_factors(edges: Array, labels: int) -> EdgeFactors:
    flat = lane_zeros(edges.shape)
    log_scale, is_safe = _exponentiate(edges, np.int64(len(edges) > 1), flat)
    matrices, transposes = _as_matrices(flat, labels)
    return EdgeFactors(matrices, transposes, log_scale, is_safe)


@kernel
def forward_backward(
    nodes: Array, edges: Array, factors: EdgeFactors, node_slopes: Any, edge_slopes: Any
) -> tuple[float, Array, Array]:
    """Log Z, and marginals [channels, *nodes.shape] and [channels, *edges.shape]. O(n L^2).

    The slopes are the scores' derivatives along some direction, 0 in the padding. Unless they
    are None or empty, a second channel has the marginals' derivatives, by dual numbers, and
    `node_slopes` is overwritten. A shared row of edges gets the sum over the sites. Padding is 0.
    """
    labels = factors.matrices.shape[1]
    tables = _new_recursions(nodes, labels)
    log_z, is_exact = _forward(nodes, factors, tables)
    if not is_exact:
        log_z, uniform_nodes, conditionals = _conditioned(nodes, edges, labels)
        factors, tables = edge_factors(conditionals, labels), _new_recursions(nodes, labels)
        _forward(uniform_nodes, factors, tables)
    channels = 1 if node_slopes is None else 1 + (len(node_slopes) > 0)
    at_nodes = lane_zeros((channels, nodes.shape[0], nodes.shape[1]))
    at_edges = lane_zeros((channels, edges.shape[0], edges.shape[1]))
    _backward(factors, tables, at_nodes[0], at_edges[0])
    if node_slopes is not None and channels == 2:
        slopes, dual = _factor_slopes(factors, edge_slopes), _new_recursions(nodes, labels)
        _differentiate(factors, slopes, tables, dual, node_slopes, at_nodes[1], at_edges[1])
    return log_z, at_nodes, at_edges


@kernel
def marginals_of(nodes: Array, edges: Array, labels: int) -> tuple[float, Array, Array]:
    """`forward_backward` without derivatives, whose code is then not compiled."""
    log_z, at_nodes, at_edges = forward_backward(
        nodes, edges, edge_factors(edges, labels), None, None
    )
    return log_z, at_nodes[0], at_edges[0]


@kernel
def _new_recursions(nodes: Array, labels: int) -> _Recursions:
    rows = lane_zeros((4, nodes.shape[0], nodes.shape[1]))
    return _Recursions(rows[0], rows[1], rows[2], rows[3], lane_zeros((labels, nodes.shape[1])))


@kernel
def _as_matrices(flat: Array, labels: int) -> tuple[Array, Array]:
    """Reshape each row of L * L values to a padded matrix. Returns these and their transposes."""
    both, size = lane_zeros((2, len(flat), labels, padded(labels))), np.uint64(labels)
    for row in range(len(flat)):
        for last in range(size):
            for label in range(size):
                both[0, row, last, label] = both[1, row, label, last] = flat[
                    row, last * size + label
                ]
    return both[0], both[1]


@kernel
def _factor_slopes(factors: EdgeFactors, edge_slopes: Array) -> EdgeFactors:
    """The derivative of M, given the derivative of the edge scores."""
    rows, labels, _ = factors.matrices.shape
    flat = lane_zeros((rows, edge_slopes.shape[1]))
    for row in range(rows):
        for last in range(labels):
            for label in range(labels):
                slope = edge_slopes[edge_row(edge_slopes, row), last * labels + label]
                flat[row, last * labels + label] = slope * factors.matrices[row, last, label]
    matrices, transposes = _as_matrices(flat, labels)
    return EdgeFactors(matrices, transposes, 0.0, factors.is_safe)


@kernel(forceinline=True, _nrt=False)
def _add_rows(
    shares: Array, share_span: Span, rows: Array, row_span: Span, count: int, out: Array, site: int
) -> None:
    """out[site] += the sum over k < count of (scalar k of `shares`) * (row k of `rows`)."""
    (first_share, share_step), (first_row, row_step) = share_span, row_span
    stride, block = out.shape[1], 0
    while block + 3 * LANES <= stride:  # three sums at once hide each other's latency
        at = site * stride + block
        low, middle, high = load(out, at), load(out, at + LANES), load(out, at + 2 * LANES)
        for k in range(count):
            share = spread(shares.flat[np.uint64(first_share + k * share_step)])
            row = first_row + k * row_step + block
            low = multiply_add(share, load(rows, row), low)
            middle = multiply_add(share, load(rows, row + LANES), middle)
            high = multiply_add(share, load(rows, row + 2 * LANES), high)
        store(out, at, low)
        store(out, at + LANES, middle)
        store(out, at + 2 * LANES, high)
        block += 3 * LANES
    while block < stride:
        total, other = load(out, site * stride + block), spread(0.0)
        for k in range(count):
            share = spread(shares.flat[np.uint64(first_share + k * share_step)])
            term = load(rows, first_row + k * row_step + block)
            total, other = other, multiply_add(share, term, total)
        store(out, site * stride + block, total + other)
        block += LANES


@kernel(forceinline=True, _nrt=False)
def _add_product(vectors: Array, source: int, matrices: Array, out: Array, site: int) -> None:
    """out[site] += vectors[source] times the matrix of the edge between the two sites."""
    _, labels, stride = matrices.shape
    rows = edge_row(matrices, max(source, site)) * labels * stride, stride
    _add_rows(vectors, (source * stride, np.int64(1)), matrices, rows, labels, out, site)


@kernel(_nrt=False)
def _add_edges(left: Array, matrices: Array, right: Array, sums: Array, out: Array) -> None:
    """out[t] += matrices[t] * outer(left[t - 1], right[t]) for t >= 1."""
    rows, labels, stride = matrices.shape
    for row in range(rows):
        first, end = max(row, 1), len(left) if rows == 1 else row + 1
        for at in range(0, sums.size, LANES):
            store(sums, at, spread(0.0))
        for label in range(labels):
            shares = (first - 1) * stride + label, stride
            _add_rows(left, shares, right, (first * stride, stride), end - first, sums, label)
        for block in range(0, labels, LANES):
            for label in range(labels):
                place = label * stride + block
                marginal = load(matrices, row * sums.size + place) * load(sums, place)
                at = edge_row(out, row) * out.shape[1] + label * labels + block
                store(out, at, load(out, at) + marginal)


@kernel(_nrt=False)
def _exponentiate(scores: Array, first: int, factors: Array) -> tuple[float, bool]:
    """Set `factors` to exp(scores - the row's maximum), for the rows from `first` on.

    Returns the sum of the maxima, and whether every finite score is within SAFE_RANGE of its own.
    """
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


@kernel(_nrt=False)
def _forward(nodes: Array, factors: EdgeFactors, tables: _Recursions) -> tuple[float, bool]:
    """Fill a and r. Returns log Z, and False if a value may have underflowed."""
    a, r, matrices = tables.a, tables.r, factors.matrices
    length, stride = nodes.shape
    log_z, is_exact = _exponentiate(nodes, np.int64(0), r)
    if length > 1:
        log_z += factors.log_scale * (length - 1 if len(matrices) == 1 else 1)
        is_exact &= factors.is_safe
    product = 1.0
    for site in range(length):
        here, total = site * stride, spread(0.0)
        if site > 0:
            _add_product(a, site - 1, matrices, a, site)
        for at in range(here, here + stride, LANES):
            arriving = load(r, at) * load(a, at) if site > 0 else load(r, at)
            store(a, at, arriving)
            total += arriving
        normaliser, has_tiny = lane_sum(total), 0
        inverse = spread(1 / normaliser)
        for at in range(here, here + stride, LANES):
            share, factor = load(a, at) * inverse, load(r, at) * inverse
            store(a, at, share)
            store(r, at, factor)
            has_tiny |= lanes_above(spread(SAFE_SHARE), share) & lanes_above(factor, spread(0.0))
        for label in range(stride if has_tiny else 0):
            if a[site, label] == 0:  # no path reaches this label, so its b could overflow
                r[site, label] = 0.0
            elif a[site, label] < SAFE_SHARE:
                is_exact = False
        product *= normaliser
        if not 1e-30 < product < 1e30:
            log_z, product = log_z + np.log(product), 1.0
    return log_z + np.log(product), is_exact


@kernel
def _conditioned(nodes: Array, edges: Array, labels: int) -> tuple[float, Array, Array]:
    """The fallback after underflow: log Z, and new node and edge scores that are safe to scale.

    The new scores define the same distribution. The edges are log p(y[t - 1] | y[t]), from a
    forward pass in logarithms, which makes a[t] uniform at every site but the last. This is exact
    for any weights, but takes an exp for each pair of labels at each site.
    """
    length = len(nodes)
    sums, uniform = lane_zeros(nodes.shape), lane_zeros(nodes.shape)
    conditionals = lane_zeros((length, edges.shape[1]))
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
            uniform[site, label] = 0.0 if is_plain else sums[site, label]
    top, total = -np.inf, 0.0
    for label in range(labels):
        top = max(top, sums[-1, label])
    for label in range(labels):
        total += np.exp(sums[-1, label] - top)
    return top + np.log(total), uniform, conditionals


@kernel(_nrt=False)
def _backward(factors: EdgeFactors, tables: _Recursions, at_nodes: Array, at_edges: Array) -> None:
    a, b, g, r, sums = tables
    length, stride = a.shape
    for site in range(length - 1, -1, -1):
        if site + 1 < length:
            _add_product(g, site + 1, factors.transposes, b, site)
        for at in range(site * stride, (site + 1) * stride, LANES):
            rest = load(b, at) if site + 1 < length else spread(1.0)
            store(b, at, rest)
            store(g, at, load(r, at) * rest)
            store(at_nodes, at, load(a, at) * rest)
    _add_edges(a, factors.matrices, g, sums, at_edges)


@kernel(_nrt=False)
def _differentiate(
    factors: EdgeFactors,
    slopes: EdgeFactors,
    tables: _Recursions,
    dual: _Recursions,
    node_slopes: Array,
    at_nodes: Array,
    at_edges: Array,
) -> None:
    """Write the marginals' derivatives, by the product rule on each recursion.

    Each site's node slopes are shifted by a constant so that the derivative of log Z is 0. The
    shift leaves the marginals unchanged, and the normalisers c then need no derivative.
    """
    a, b, g, r, sums = tables
    da, db, dg, _, _ = dual
    matrices, transposes, _, _ = factors
    d_matrices, d_transposes, _, _ = slopes
    length, stride = a.shape
    for site in range(length):
        for left, right in ((da, matrices), (a, d_matrices)):
            if site > 0:
                _add_product(left, site - 1, right, da, site)
        here, total = site * stride, spread(0.0)
        for at in range(here, here + stride, LANES):
            slope = load(da, at) * load(r, at) + load(a, at) * load(node_slopes, at)
            store(da, at, slope)
            total += slope
        mean = spread(lane_sum(total))
        for at in range(here, here + stride, LANES):
            store(da, at, load(da, at) - mean * load(a, at))
            store(node_slopes, at, load(node_slopes, at) - mean)

    for site in range(length - 1, -1, -1):
        for left, right in ((dg, transposes), (g, d_transposes)):
            if site + 1 < length:
                _add_product(left, site + 1, right, db, site)
        for at in range(site * stride, (site + 1) * stride, LANES):
            store(dg, at, load(r, at) * load(db, at) + load(g, at) * load(node_slopes, at))
            store(at_nodes, at, load(da, at) * load(b, at) + load(a, at) * load(db, at))

    for left, middle, right in ((da, matrices, g), (a, d_matrices, g), (a, matrices, dg)):
        _add_edges(left, middle, right, sums, at_edges)
