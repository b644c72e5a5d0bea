"""A best labelling of a grid, by sequential tree-reweighted max-product (Kolmogorov 2006)."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.lattice.grid import Grid, LabelCount, Parts, by_side


def best_labelling(scores: Parts, grid: Grid, sweeps: int) -> Array:
    """Return int32 [sites]. The search is exact on a single row or column, else approximate."""
    nodes, agreements, table = scores.nodes[0], scores.agreements[0], by_side(scores.pairs)[0]
    return _search(nodes, agreements, table, grid.neighbours, scores.label_count, sweeps)


@kernel
def _search(
    nodes: Array,
    agreements: Array,
    table: Array,
    neighbours: Array,
    labels: LabelCount,
    sweeps: int,
) -> Array:
    """Pass messages for `sweeps` forward and backward sweeps, then choose the labels.

        m_i->j(b) = max over a of share_i belief_i(a) - m_j->i(a) + edge(a, b)

    All terms are logarithms, and `share` is one over the number of monotonic chains through a
    site. Labels are chosen in reading order, each given the earlier ones; the lowest wins a tie.
    A sweep takes O(sites labels^2).
    """
    sites, count = len(neighbours), len(labels)
    messages = np.zeros((sites, 4, count))
    belief = np.empty(count)
    for half_sweep in range(2 * sweeps):
        backwards = half_sweep & 1
        for place in range(sites):
            site = np.uint32(sites - 1 - place if backwards else place)
            has_two_later = min(neighbours[site, 0], neighbours[site, 1]) >= 0
            has_two_earlier = min(neighbours[site, 2], neighbours[site, 3]) >= 0
            share = 0.5 if has_two_later or has_two_earlier else 1.0
            for own in range(count):
                total = nodes[site, own]
                for side in range(4):
                    total += messages[site, side, own]
                belief[own] = share * total
            for direction in range(2):
                side = 2 * backwards + direction
                if neighbours[site, side] < 0:
                    continue
                target = np.uint32(neighbours[site, side])
                owner = target if backwards else site
                first = 0.0
                for other in range(count):
                    best = -np.inf
                    for own in range(count):
                        edge = table[side, own, other] - messages[site, side, own]
                        if own == other:
                            edge += agreements[owner, direction, own]
                        best = max(best, belief[own] + edge)
                    if other == 0:
                        first = best
                    messages[target, side ^ 2, other] = best - first

    labelling = np.zeros(sites, np.int32)
    for place in range(sites):
        best = -np.inf
        for own in range(count):
            total = nodes[place, own] + messages[place, 0, own] + messages[place, 1, own]
            for side in range(2, 4):
                earlier = neighbours[place, side]
                if earlier >= 0:
                    total += table[side, own, labelling[earlier]]
                    if own == labelling[earlier]:
                        total += agreements[earlier, side & 1, own]
            if total > best:
                best, labelling[place] = total, own
    return labelling
