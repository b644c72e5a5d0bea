"""The potentials of a chain with hundreds of labels.

Each site keeps the KEPT labels of its list that score best on their own, as in MarMoT (Müller,
Schmid and Schütze 2013). In training, the gold label is always one of them. Inference is then
exact on that lattice, whose states are the slots 0 to KEPT - 1 and whose edges differ at each site.
"""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.decoders.sequences.viterbi import edge_stride
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.lanes import lane_zeros, padded
from hpcstruct.models.sequences.chain.scores import Sequences
from hpcstruct.models.sequences.features.scoring.pruning import (
    Pruning,
    list_at,
    score_listed,
    weight_index,
)
from hpcstruct.models.sequences.features.vocabulary.pairs import PairTable

KEPT = 8
"""Stored models depend on it."""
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
def pair_of(chain: PrunedStructure, slots: Array, site: int, before: int, slot: int) -> int:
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
                    pair = pair_of(chain, slots, site, before, slot)
                    index = weight_index(chain.edges, np.int64(rows[entry]), pair)
                    if index >= 0:
                        edges[site, before * KEPT + slot] += scale * weights[index]


@kernel
def slopes_along(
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
