"""The beam tagger's linear model: the scores of sites, and the features that tell paths apart."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.lanes import padded
from hpcstruct.models.sequences.features.scoring.linear import list_difference, score_sites
from hpcstruct.models.sequences.features.scoring.pruning import (
    Pruning,
    list_at,
    list_part_difference,
    score_listed,
)
from hpcstruct.models.sequences.features.vocabulary.pairs import PairTable, Sites


@kernel
def listed_scores(
    sites: Sites,
    lists: Array,
    first: int,
    length: int,
    table: PairTable,
    pruning: Pruning,
    weights: Array,
    allowed: Array,
) -> tuple[Array, Array]:
    """Float64 [length, padded(outcomes)], set for the labels of each site's list, and the lists."""
    nodes, listed = np.empty((length, padded(table.width))), np.zeros(length, np.int32)
    if not len(lists):
        score_sites(sites, first, table, weights, 1.0, nodes)
    for site in range(length):
        if len(lists):
            listed[site] = own = np.int64(list_at(lists, allowed, first + site))
            score_listed(
                sites, first + site, table, pruning, own, weights, 1.0, nodes[site : site + 1]
            )
        for label in range(allowed.shape[1]):
            if not allowed[first + site, label]:
                nodes[site, label] = -np.inf
    return nodes, listed


@kernel(_nrt=False)
def path_difference(
    sites: Sites,
    first: int,
    table: PairTable,
    pruning: Pruning,
    trigram_rows: Array,
    gold: Array,
    path: Array,
    indices: Array,
    amounts: Array,
) -> tuple[int, int]:
    """List gold's features less the prefix `path`'s. Returns the entries and the wrong labels."""
    labels = len(trigram_rows) - 1
    count, wrong, last_wrong = int(np.int64(0)), 0, -3
    for site in range(len(path)):
        if path[site] != gold[site]:
            wrong, last_wrong = wrong + 1, site
            at, right, found = first + site, np.int64(gold[site]), np.int64(path[site])
            count = list_difference(sites, at, table, right, found, indices, amounts, count)
            if len(pruning.parts):
                count = list_part_difference(
                    sites, at, table, pruning, right, found, indices, amounts, count
                )
        if site - last_wrong <= 2:
            for side in range(2):
                chosen = path if side else gold
                last = chosen[site - 1] if site > 0 else labels
                earlier = chosen[site - 2] if site > 1 else labels
                indices[count] = last * labels + chosen[site]
                indices[count + 1] = trigram_rows[earlier, last] * labels + chosen[site]
                amounts[count] = amounts[count + 1] = 1 - 2 * side
                count += 2
    return count, wrong
