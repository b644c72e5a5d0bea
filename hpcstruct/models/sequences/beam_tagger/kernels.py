"""The beam tagger's loops over sentences, which join its scores to the beam search."""

import numpy as np

from hpcstruct.core.records import add_constraint
from hpcstruct.core.types import Array
from hpcstruct.decoders.sequences.beam_search import Beams, new_beams, search, trace
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.sequences.beam_tagger.scores import listed_scores, path_difference
from hpcstruct.models.sequences.features.scoring.pruning import (
    Pruning,
)
from hpcstruct.models.sequences.features.vocabulary.pairs import PairTable, Sites


@kernel
def predict(
    offsets: Array,
    ids: Array,
    sites: Sites,
    lists: Array,
    table: PairTable,
    pruning: Pruning,
    trigram_rows: Array,
    weights: Array,
    width: int,
    allowed: Array,
    origin: int,
    paths: Array,
) -> Array:
    """Fill paths [k, sites from `origin`] with the k best; return the last example's scores."""
    scores = np.empty(len(paths))
    for example in ids:
        first, length = offsets[example], offsets[example + 1] - offsets[example]
        nodes, listed = listed_scores(sites, lists, first, length, table, pruning, weights, allowed)
        beams = new_beams(length, width)
        search(
            nodes,
            listed,
            (pruning.label_starts, pruning.labels),
            weights,
            trigram_rows,
            len(paths),
            beams,
        )
        for item in range(len(paths)):
            scores[item] = -np.inf
            if item < beams.sizes[length]:
                scores[item] = beams.scores[length, item]
                trace(beams, length, item, paths[item, first - origin :])
    return scores


@kernel
def constraints(
    offsets: Array,
    ids: Array,
    sites: Sites,
    lists: Array,
    table: PairTable,
    pruning: Pruning,
    trigram_rows: Array,
    weights: Array,
    width: int,
    k_best: int,
    all_gold: Array,
    margin: float,
    buffer: Array,
) -> Array:
    """Max-violation (Huang et al. 2012): the k best wrong prefixes at the worst step.

    Search adds `margin` for each wrong label. The loss is the number of wrong labels, times
    the margin if there is one.
    """
    allowed = np.empty((0, 0), np.bool_)
    for example in ids:
        first, length = offsets[example], offsets[example + 1] - offsets[example]
        gold = all_gold[first : first + length]
        nodes, listed = listed_scores(sites, lists, first, length, table, pruning, weights, allowed)
        beams = new_beams(length, width)
        for site in range(length):
            nodes[site, gold[site]] -= margin
        search(
            nodes,
            listed,
            (pruning.label_starts, pruning.labels),
            weights,
            trigram_rows,
            k_best,
            beams,
        )
        step, gold_item = _worst_step(nodes, weights, trigram_rows, gold, beams)
        if step == 0:
            continue
        path = np.empty(step, np.int32)
        entries = sites.bounds[2 * (first + step)] - sites.bounds[2 * first]
        room = 2 * pruning.widest * entries + 4 * step
        indices, amounts = np.empty(room, np.int32), np.empty(room, np.float32)
        for item in range(min(beams.sizes[step], k_best + (0 <= gold_item < k_best))):
            if item == gold_item:
                continue
            trace(beams, step, item, path)
            count, wrong = path_difference(
                sites, first, table, pruning, trigram_rows, gold, path, indices, amounts
            )
            loss = wrong * (margin if margin > 0 else 1.0)
            buffer = add_constraint(
                buffer, example, loss, indices[:count], amounts[:count], weights, margin > 0
            )
    return buffer


@kernel(_nrt=False)
def _worst_step(
    nodes: Array, weights: Array, trigram_rows: Array, gold: Array, beams: Beams
) -> tuple[int, int]:
    """The last step where a wrong prefix leads gold by most (0 if none ties), and gold's place."""
    count = len(trigram_rows) - 1
    earlier = last = count
    gold_score, gold_item = 0.0, 0
    worst, worst_step, worst_gold_item = 0.0, 0, -1
    for step in range(1, len(gold) + 1):
        label = gold[step - 1]
        history = np.float64(weights[last * count + label])
        history += weights[trigram_rows[earlier, last] * count + label]
        gold_score += nodes[step - 1, label] + history
        earlier, last = last, label
        parent, gold_item = gold_item, -1
        for item in range(beams.sizes[step]):
            if beams.parents[step, item] == parent and beams.labels[step, item] == label:
                gold_item = item
                break
        rival = np.int64(gold_item == 0)
        if rival < beams.sizes[step] and beams.scores[step, rival] - gold_score >= worst:
            worst, worst_step = beams.scores[step, rival] - gold_score, step
            worst_gold_item = gold_item
    return worst_step, worst_gold_item
