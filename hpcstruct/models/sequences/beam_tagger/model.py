"""A tagger that sees the two labels before, decoded by beam search (Collins 2002).

With L labels, the weights begin with rows of L that score a label given its history: a row for
each previous label (the sentence's start counts as label L), one row shared by all rare pairs of
previous labels, and a row for each common pair. The features' weights follow.
"""

from typing import Any, Self

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.records import Records, add_constraint
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.lanes import LANES, padded
from hpcstruct.models.base import MarginModel, longest_example
from hpcstruct.models.blocks import Blocks, Encoder
from hpcstruct.models.sequences.base import (
    ALL_ALLOWED,
    SequenceModel,
    part_count,
    sites_of,
    stored_sites,
)
from hpcstruct.models.sequences.beam_tagger.search import Beams, new_beams, search, trace
from hpcstruct.models.sequences.features.scoring.linear import list_difference, score_sites
from hpcstruct.models.sequences.features.scoring.pruning import (
    NO_LISTS,
    Pruning,
    list_at,
    list_part_difference,
    score_listed,
)
from hpcstruct.models.sequences.features.vocabulary.pairs import PairTable, Sites
from hpcstruct.models.sequences.features.vocabulary.union import Part
from hpcstruct.models.sequences.growth import (
    grown_pruning,
    joined_labels,
    survey_alike,
    unite_nodes,
)
from hpcstruct.models.sequences.labelled import Labelled

TRIGRAM_BUDGET = 2**23
"""The most weights spent on pairs of previous labels."""


class BeamTagger(SequenceModel, MarginModel):
    name = "beam-tagger"
    max_labels = 4000
    has_edges = False
    options = (
        *SequenceModel.options,
        Option("beam", int, 4, "hypotheses kept at each step", minimum=1, maximum=4096),
    )

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.weight_count = self.nodes.end + LANES
        self._beam = int(state["beam"])
        self._trigram_rows = state["trigram_rows"]

    @classmethod
    def search_state(cls, settings: Settings) -> Tree:
        return super().search_state(settings) | {"beam": settings["beam"]}

    @classmethod
    def survey(cls, blocks: Blocks, settings: Settings) -> tuple[Self, Encoder]:
        data = cls.labelled(blocks, settings)
        pruning = data.prune(settings)
        count, trigram_rows = len(data.names), _number_histories(data)
        first = (int(trigram_rows.max()) + 1) * count
        state = {"input": data.reader.state, "labels": data.names, **pruning}
        width = count + part_count(state)
        nodes = data.node_vocabulary(lambda block: data.gold(block).ids, width, first)
        state |= {"nodes": nodes.state, "trigram_rows": trigram_rows}
        model = cls(state | cls.search_state(settings))
        model.nodes.share_index(blocks)

        def encode(block: Any) -> Examples:
            sites = stored_sites("node", model.nodes.encode(data.nodes(block))) | model.lists(block)
            return {"offsets": block.offsets, "gold": data.gold(block).ids, **sites}

        return model, encode

    def survey_growth(
        self, weights: Array, blocks: Blocks, settings: Settings
    ) -> tuple[Self, Encoder, Array]:
        new, _ = survey_alike(self, blocks, settings)
        labels, moved = joined_labels(self, blocks, self.labels, new.labels)
        count, old_count = len(labels), len(self.labels)
        rows = _grown_trigram_rows(
            self.state["trigram_rows"], new.state["trigram_rows"], moved, count
        )
        first = (int(rows.max()) + 1) * count
        nodes, places = unite_nodes(blocks, self, Part(new.nodes, moved), count, first, settings)
        state = new.state | {"labels": labels, "nodes": nodes.state, "trigram_rows": rows}
        grown = type(self)(state | grown_pruning(self, blocks, labels))

        start = np.zeros(grown.weight_count, np.float32)
        start[places] = weights[self.nodes.table.first : self.nodes.end]
        histories = start[:first].reshape(-1, count)[:, :old_count]
        old_histories = weights[: self.nodes.table.first].reshape(-1, old_count)
        end = count + len(old_histories) - old_count
        histories[:old_count], histories[count:end] = np.split(old_histories, [old_count])
        histories[end:] = histories[count + 1]  # These had shared the rare pairs' row.
        grown.nodes.share_index(blocks)

        def encode(block: Any) -> Examples:
            gold = block.columns[grown.input.label_column(block)].ids_in(labels)
            return grown.encode(block) | {"gold": gold}

        return grown, encode, start

    def scratch_bytes(self, examples: Examples) -> int:
        return longest_example(examples) * (8 * (self.nodes.table.width + LANES) + 20 * self._beam)

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        allowed, paths = examples.get("allowed", ALL_ALLOWED), out.reshape(1, -1)
        _predict(*self._problem(examples, ids), weights, self._beam, allowed, 0, paths)

    def n_best(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        """The beam is widened to `count`, so the first may be better than `predict`'s."""
        first, end = examples["offsets"][example : example + 2].tolist()
        problem = self._problem(examples, np.array([example], np.int32))
        allowed, paths = (
            examples.get("allowed", ALL_ALLOWED),
            np.empty((count, end - first), np.int32),
        )
        scores = _predict(*problem, weights, max(self._beam, count), allowed, first, paths)
        return paths[scores > -np.inf], scores[scores > -np.inf]

    def constraints(
        self, examples: Examples, ids: Array, weights: Array, k_best: int, records: Records
    ) -> None:
        width = max(self._beam, k_best)
        records.buffer = _constraints(
            *self._problem(examples, ids),
            weights,
            width,
            k_best,
            examples["gold"],
            self.margin,
            records.buffer,
        )

    def _problem(self, examples: Examples, ids: Array) -> tuple[Any, ...]:
        data = examples["offsets"], ids, sites_of("node", examples), examples.get("lists", NO_LISTS)
        return *data, self.nodes.table, self.pruning, self._trigram_rows


def _number_histories(data: Labelled) -> Array:
    """Int32 [L + 1, L + 1]: the row of weights for each pair of previous labels."""
    count = len(data.names)

    def count_histories(block: Any) -> tuple[Array, Array]:
        last = np.roll(data.gold(block).ids, 1)
        last[block.offsets[:-1]] = count
        earlier = np.roll(last, 1)
        earlier[block.offsets[:-1]] = count
        return np.unique(earlier * (count + 1) + last, return_counts=True)

    found = data.blocks.map(count_histories, "counting pairs of labels")
    codes, counts = map(np.concatenate, zip(*found, strict=True))
    seen, places = np.unique(codes, return_inverse=True)
    times = np.bincount(places, counts)
    common = seen[np.argsort(-times, kind="stable")[: TRIGRAM_BUDGET // count]]
    rows = np.full((count + 1, count + 1), count + 1, np.int32)
    rows.flat[common] = count + 2 + np.arange(len(common))
    return rows


def _grown_trigram_rows(old: Array, new: Array, moved: Array, count: int) -> Array:
    """The old rows in their order, then one for each other pair that is common in the new data."""
    rare, old_count = count + 1, len(old) - 1
    rows = np.full((count + 1, count + 1), rare, np.int32)
    kept, moved = np.append(np.arange(old_count), count), np.append(moved, count)
    rows[np.ix_(kept, kept)] = old + count - old_count
    is_added = (new > len(new)) & (rows[np.ix_(moved, moved)] == rare)
    room = max(TRIGRAM_BUDGET // count - (rows.max() - rare), 0)
    earlier, last = np.argwhere(is_added)[np.argsort(new[is_added])[:room]].T
    rows[moved[earlier], moved[last]] = rows.max() + 1 + np.arange(len(last))
    return rows


@kernel
def _node_scores(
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


@kernel
def _predict(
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
        nodes, listed = _node_scores(sites, lists, first, length, table, pruning, weights, allowed)
        beams = new_beams(length, width)
        search(nodes, listed, pruning, weights, trigram_rows, len(paths), beams)
        for item in range(len(paths)):
            scores[item] = -np.inf
            if item < beams.sizes[length]:
                scores[item] = beams.scores[length, item]
                trace(beams, length, item, paths[item, first - origin :])
    return scores


@kernel
def _constraints(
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
        nodes, listed = _node_scores(sites, lists, first, length, table, pruning, weights, allowed)
        beams = new_beams(length, width)
        for site in range(length):
            nodes[site, gold[site]] -= margin
        search(nodes, listed, pruning, weights, trigram_rows, k_best, beams)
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
            count, wrong = _difference(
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


@kernel(_nrt=False)
def _difference(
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
