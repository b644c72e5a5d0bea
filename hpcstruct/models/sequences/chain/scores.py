"""The chain's linear model: the potentials of an example's sites and edges."""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.lanes import LANES, lane_zeros, load, store
from hpcstruct.models.sequences.features.scoring.linear import (
    score_sites,
)
from hpcstruct.models.sequences.features.vocabulary.pairs import PairTable, Sites

# Values for the `barred` argument.
BARRED, PLAIN = True, False


class Structure(NamedTuple):
    """The parts of a chain that kernels need.

    Its L states are its labels, or finer tags (such as BIOES) that are written as labels.
    """

    nodes: PairTable
    edges: PairTable
    edges_vary: bool  # if not, every site but the first has the same edge features
    node_bars: Array  # float64 [3, padded(L)]: -inf if forbidden at any, the first, the last site
    edge_bars: Array  # float64 [edge_stride(L)]: -inf on forbidden pairs
    written_as: Array  # int32 [L]: each state's label


class Sequences(NamedTuple):
    offsets: Array
    nodes: Sites
    edges: Sites
    allowed: Array  # bool [sites, labels], or no rows if every label is allowed everywhere
    lists: Array  # int32 [sites]: each word's list in the dictionary, or empty if there is none


@kernel(forceinline=True, _nrt=False)
def span_of(chain: Structure, data: Sequences, example: int) -> tuple[int, int, int]:
    """An example's first site, its length, and the first site whose edges are scored."""
    first, length = data.offsets[example], data.offsets[example + 1] - data.offsets[example]
    return first, length, first + (length > 1 and not chain.edges_vary)


@kernel
def node_scores(
    chain: Structure, data: Sequences, example: int, weights: Array, scale: float, barred: bool
) -> Array:
    """An example's node scores under scale * weights, laid out as `viterbi.py` describes.

    If `barred`, states that the tag scheme or `data.allowed` forbids score -inf.
    """
    first, length, _ = span_of(chain, data, example)
    bars, stride = chain.node_bars, chain.node_bars.shape[1]
    nodes = lane_zeros((length, stride))
    score_sites(data.nodes, first, chain.nodes, weights, scale, nodes)
    for site in range(length if barred else 0):
        for block in range(0, stride, LANES):
            scores = load(nodes, site * stride + block) + load(bars, block)
            if site == 0:
                scores += load(bars, stride + block)
            if site == length - 1:
                scores += load(bars, 2 * stride + block)
            store(nodes, site * stride + block, scores)
        for state in range(len(chain.written_as) if len(data.allowed) else 0):
            if not data.allowed[first + site, chain.written_as[state]]:
                nodes[site, state] = -np.inf
    return nodes


@kernel
def edge_scores(
    chain: Structure, data: Sequences, example: int, weights: Array, scale: float, barred: bool
) -> Array:
    """An example's edge scores under scale * weights. If `barred`, forbidden pairs score -inf.

    Unless `chain.edges_vary`, the result is one row that is the same for every example of two or
    more sites. Callers then compute it for the first such example and reuse it.
    """
    _, length, first_edge = span_of(chain, data, example)
    stride = len(chain.edge_bars)
    edges = lane_zeros((length if chain.edges_vary else 1, stride))
    score_sites(data.edges, first_edge, chain.edges, weights, scale, edges)
    for row in range(len(edges) if barred else 0):
        for pair in range(0, stride, LANES):
            at = row * stride + pair
            store(edges, at, load(edges, at) + load(chain.edge_bars, pair))
    return edges


@kernel
def lattice(
    chain: Structure, data: Sequences, example: int, weights: Array, scale: float
) -> tuple[Array, Array]:
    nodes = node_scores(chain, data, example, weights, scale, BARRED)
    return nodes, edge_scores(chain, data, example, weights, scale, BARRED)
