"""The best label sequences of a first-order chain of n sites and L labels.

`nodes` is float64 [n, padded(L)], with -inf past L. `edges` is float64 [n, edge_stride(L)], or
has one row that all sites share: edges[t, i * L + j] scores label j at site t after label i.
A score of -inf forbids a choice.
"""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.lanes import LANES, larger, load, padded, spread, store


@kernel(forceinline=True)
def edge_stride(labels: int) -> int:
    """The length of a row of edges: L * L scores, padded so vector loads stay inside the row."""
    return padded(labels * labels + LANES)


@kernel(forceinline=True, _nrt=False)
def edge_row(edges: Array, site: int) -> int:
    return min(site, len(edges) - 1)


@kernel(_nrt=False)
def path_score(nodes: Array, edges: Array, labels: int, path: Array) -> float:
    score = nodes[0, path[0]]
    for site in range(1, len(nodes)):
        score += edges[edge_row(edges, site), path[site - 1] * labels + path[site]]
        score += nodes[site, path[site]]
    return score


@kernel
def best_paths(nodes: Array, edges: Array, labels: int, k_best: int) -> tuple[Array, Array]:
    """Up to k paths, int32 [k, n], and their scores, best first. It overwrites `nodes`.

    Viterbi's recurrence is d[t, j] = nodes[t, j] + max over i of (d[t - 1, i] + edge(i, j)), in
    O(n L^2 / LANES). Every further path leaves a better one at some site, and follows d back
    from there (Eppstein 1998), so each costs O(n L). Ties go to the lower label. If all paths
    are forbidden, one is returned with a score of -inf.
    """
    _maximise(nodes, edges, labels)
    paths, scores = np.empty((k_best, len(nodes)), np.int32), np.empty(k_best)
    count = _enumerate(nodes, edges, labels, paths, scores, np.empty((k_best, 3), np.int64))
    return paths[:count], scores[:count]


@kernel(_nrt=False)
def _maximise(nodes: Array, edges: Array, labels: int) -> None:
    stride = nodes.shape[1]
    for site in range(1, len(nodes)):
        before, matrix = np.uint64(site - 1), edge_row(edges, site) * edges.shape[1]
        for block in range(0, labels, LANES):
            best = other = spread(-np.inf)
            for label in range(labels):
                arriving = load(edges, matrix + label * labels + block)
                arriving += spread(nodes[before, np.uint64(label)])
                best, other = other, larger(best, arriving)  # two maxima, to hide latency
            here = site * stride + block
            store(nodes, here, load(nodes, here) + larger(best, other))


@kernel(forceinline=True, _nrt=False)
def _through(
    best: Array, edges: Array, labels: int, paths: Array, rank: int, site: int, label: int
) -> float:
    """The best score up to `label` at `site`, plus the edge into path `rank` at the next site."""
    score = best[np.uint64(site), np.uint64(label)]
    if site + 1 == len(best):
        return score
    pair = label * labels + paths[np.uint64(rank), np.uint64(site + 1)]
    return score + edges[np.uint64(edge_row(edges, site + 1)), np.uint64(pair)]


@kernel(_nrt=False)
def _enumerate(
    best: Array, edges: Array, labels: int, paths: Array, scores: Array, sidetracks: Array
) -> int:
    """Fill `paths` and `scores`, best first, from Viterbi's table `best`. Returns their number.

    `sidetracks` [k, 3] holds the candidates in order of score. Each is (the better path that it
    branches from, the site where it does, its label at that site).
    """
    size, rank, limit = 1, np.int64(0), len(scores)
    while rank < size:
        branch_site = sidetracks[rank, 1] if rank else len(best)
        for site in range(branch_site, len(best)):
            paths[rank, site] = (
                paths[sidetracks[rank, 0], site] if site > branch_site else sidetracks[rank, 2]
            )
        for site in range(branch_site - 1, -1, -1):
            top, choice = -np.inf, 0
            for label in range(labels):
                score = _through(best, edges, labels, paths, rank, site, label)
                if score > top:
                    top, choice = score, label
            paths[rank, site] = choice
            if site + 1 == len(best):
                scores[0] = top
            for label in range(labels if rank + 1 < limit else 0):
                score = scores[rank] - (
                    top - _through(best, edges, labels, paths, rank, site, label)
                )
                if label == choice or not score > (scores[-1] if size == limit else -np.inf):
                    continue
                size = min(size + 1, limit)
                place = size - 1
                while scores[place - 1] < score:
                    scores[place] = scores[place - 1]
                    for field in range(3):
                        sidetracks[place, field] = sidetracks[place - 1, field]
                    place -= 1
                scores[place] = score
                sidetracks[place, 0], sidetracks[place, 1], sidetracks[place, 2] = rank, site, label
        rank += 1
    return size
