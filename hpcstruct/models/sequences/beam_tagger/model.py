"""A tagger that sees the two labels before, decoded by beam search (Collins 2002).

With L labels, the weights begin with rows of L that score a label given its history: a row for
each previous label (the sentence's start counts as label L), one row shared by all rare pairs of
previous labels, and a row for each common pair. The features' weights follow.
"""

from typing import Any, Self

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.records import Records
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.jit.lanes import LANES
from hpcstruct.models.base import MarginModel, longest_example
from hpcstruct.models.blocks import Blocks, Encoder
from hpcstruct.models.sequences.base import (
    ALL_ALLOWED,
)
from hpcstruct.models.sequences.beam_tagger import kernels
from hpcstruct.models.sequences.features.scoring.pruning import (
    NO_LISTS,
)
from hpcstruct.models.sequences.features.vocabulary.union import Part
from hpcstruct.models.sequences.growth import (
    grown_pruning,
    joined_labels,
    survey_alike,
    unite_nodes,
)
from hpcstruct.models.sequences.labelled import Labelled
from hpcstruct.models.sequences.linear import LinearTagger, part_count, sites_of, stored_sites

TRIGRAM_BUDGET = 2**23
"""The most weights spent on pairs of previous labels."""


class BeamTagger(LinearTagger, MarginModel):
    name = "beam-tagger"
    max_labels = 4000
    has_edges = False
    options = (
        *LinearTagger.options,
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
        kernels.predict(*self._problem(examples, ids), weights, self._beam, allowed, 0, paths)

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
        scores = kernels.predict(*problem, weights, max(self._beam, count), allowed, first, paths)
        return paths[scores > -np.inf], scores[scores > -np.inf]

    def constraints(
        self, examples: Examples, ids: Array, weights: Array, k_best: int, records: Records
    ) -> None:
        width = max(self._beam, k_best)
        records.buffer = kernels.constraints(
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
