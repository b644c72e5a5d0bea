"""A first-order chain with exact inference: a CRF (Lafferty et al. 2001), or a large-margin one."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.options import Option
from hpcstruct.core.records import Records
from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.sentences.corpus import FEATURES, Column, Corpus, quoted
from hpcstruct.jit.lanes import LANES
from hpcstruct.models.abilities import (
    BalancingModel,
    DenseFeatureModel,
    ExplainingModel,
    ExportingModel,
)
from hpcstruct.models.base import (
    ANCHOR,
    FeatureUse,
    MarginModel,
    ProbabilisticModel,
    longest_example,
)
from hpcstruct.models.blocks import Blocks, Encoder, Size
from hpcstruct.models.sequences import partial_labels
from hpcstruct.models.sequences.base import (
    ALL_ALLOWED,
    Tally,
)
from hpcstruct.models.sequences.chain import balance, explanation
from hpcstruct.models.sequences.chain.decoding import SCHEME_OPTIONS, scheme_of
from hpcstruct.models.sequences.chain.growth import edge_pairs, grow_chain
from hpcstruct.models.sequences.chain.linear import LinearChain, sequences_of
from hpcstruct.models.sequences.chain.pruned_scores import KEPT
from hpcstruct.models.sequences.features.scoring.scales import table_use
from hpcstruct.models.sequences.features.templates.templates import EDGE
from hpcstruct.models.sequences.features.vocabulary.pairs import NO_VALUES
from hpcstruct.models.sequences.labelled import Labelled
from hpcstruct.models.sequences.linear import LinearTagger, part_count, sites_of, stored_sites

_NO_TOTAL = np.zeros(0)
_NO_BUFFER = np.zeros(0, np.int32)


class Chain(
    LinearChain,
    MarginModel,
    ProbabilisticModel,
    BalancingModel,
    DenseFeatureModel,
    ExplainingModel,
    ExportingModel,
):
    """Examples for training also have their `importance`.

    If labels are partly known, `possible`, bool [sites, labels], marks those that may be right.
    """

    name = "chain"
    options = (
        *LinearTagger.options,
        *SCHEME_OPTIONS,
        Option(
            "transitions",
            str,
            "same",
            "which label pairs have weights: those observed, all, or the same choice as --pairs",
            choices=("same", "observed", "all"),
            is_fixed=True,
        ),
        Option(
            "balance_recall",
            bool,
            True,
            "at the end, find more or fewer entities if that raises the dev data's chunk F1",
        ),
        Option("unknown_label", str, "", "the label that means any label; A|B then means either"),
    )

    @classmethod
    def survey(cls, blocks: Blocks, settings: Settings) -> tuple[Self, Encoder]:
        data = cls.labelled(blocks, settings)
        is_partial = partial_labels.is_partial(data.names, settings["unknown_label"])
        state, answers = (_from_partial_labels if is_partial else _from_labels)(data, settings)
        state |= {"input": data.reader.state, "unknown_label": settings["unknown_label"]}
        model = cls(state | cls.search_state(settings))
        model.share_indexes(blocks)

        def encode(block: Corpus) -> Examples:
            nodes = stored_sites("node", model.nodes.encode(data.nodes(block)))
            edges = stored_sites("edge", model.edges.encode(data.edges(block)))
            whole = {"offsets": block.offsets, "importance": data.reader.importance(block)}
            return answers(block) | nodes | edges | whole | model.lists(block)

        return model, encode

    def survey_growth(
        self, weights: Array, blocks: Blocks, settings: Settings
    ) -> tuple[Self, Encoder, Array]:
        return grow_chain(self, weights, blocks, settings)

    @classmethod
    def dense_features(cls, data: Corpus, settings: Settings) -> Array | None:
        return data.numbers.get(FEATURES)

    def tally(self, data: Corpus, predicted: Array) -> Tally:
        gold, unknown = self.gold(data), self.state["unknown_label"]
        if not partial_labels.is_partial(gold.names, unknown):
            return super().tally(data, predicted)
        found = Column(predicted[:, 0], self.labels)
        ratios = {"accuracy": partial_labels.accuracy(data, gold, unknown, found)}
        return Tally(ratios, [unknown], None, (data.path, ""))

    def scores(self, tallies: list[Tally]) -> dict[str, float]:
        if not any(each.ratios["accuracy"][1] for each in tallies):
            unknown = quoted(self.state["unknown_label"])
            raise bad_file(
                tallies[0].place[0], f"every label is {unknown}", "Label some of the data"
            )
        return super().scores(tallies)

    def projected(self, half: Self, growth: float, sites: int, settings: Settings) -> Size:
        size = super().projected(half, growth, sites, settings)
        if not self.input.edges_vary:
            return size
        edges = self.edges.projected(
            half.edges, growth, {**settings, "pairs": edge_pairs(settings)}
        )
        weights = size.weights + edges.weights - (self.edges.end - self.nodes.end)
        return Size(weights, size.features + edges.features)

    def scratch_bytes(self, examples: Examples) -> int:
        length, count = longest_example(examples), len(self.states)
        if self.dictionary is not None:
            return length * KEPT * 500 * self.pruning.widest
        return 64 * (
            2 * length * (count + LANES) + (length if self.input.edges_vary else 1) * count**2
        )

    def feature_use(self, examples: Examples) -> FeatureUse:
        nodes = table_use(sites_of("node", examples), self.nodes.table)
        edges = table_use(sites_of("edge", examples), self.edges.table)
        spare = [LANES], [0], [0]
        widths, counts, squares = map(np.concatenate, zip(nodes, edges, spare, strict=True))
        # An example's importance multiplies its curvature, as the square of a value does.
        importance = np.square(examples["importance"], dtype=np.float64).mean() ** 0.5
        return FeatureUse(widths, counts, squares * max(round(importance, 3), 1))

    def constraints(
        self, examples: Examples, ids: Array, weights: Array, k_best: int, records: Records
    ) -> None:
        if "possible" in examples:
            raise InputError(
                "The perceptron and MIRA need every label, but --unknown-label leaves some open. "
                "Use --learner sgd, smd or lbfgs."
            )
        records.buffer = self._kernels.constraints(
            *self._supervised(examples, ids, weights), k_best, self.margin, records.buffer
        )

    def gradients(
        self,
        examples: Examples,
        ids: Array,
        weights: Array,
        scale: float,
        direction: Array | None,
        records: Records,
    ) -> None:
        direction = NO_VALUES if direction is None else direction
        _, records.buffer = self._kernels.gradients(
            *self._likelihood(examples, ids, weights), scale, direction, _NO_TOTAL, records.buffer
        )

    def add_gradient(self, examples: Examples, ids: Array, weights: Array, total: Array) -> float:
        task = self._likelihood(examples, ids, weights)
        return self._kernels.gradients(*task, 1.0, NO_VALUES, total, _NO_BUFFER)[0]

    def as_crfsuite(self, weights: Array) -> bytes:
        return load("models.sequences.chain.crfsuite:exported_bytes")(self, weights)

    def fit_entity_bias(
        self, weights: Array, tallies: Callable[[Array], list[Tally]], temperature: float
    ) -> float:
        return balance.best_bias(lambda bias: tallies(self.with_bias(weights, bias)), temperature)

    def with_bias(self, weights: Array, bias: float) -> Array:
        openings = balance.opening_weights(self.edges, self.input.atom_counts(EDGE), self.states)
        return balance.with_bias(weights, openings, bias)

    def explain(
        self, examples: Examples, example: int, word: int, weights: Array, against: str | None
    ) -> Tree:
        found = explanation.explain(self, examples, example, word, weights, against)
        return dataclasses.asdict(found)

    def named_weights(self, weights: Array) -> Iterator[tuple[str, tuple[str, ...], float]]:
        """Each weight but the zeros: its feature, its state or pair of states, and its value."""
        yield from self.named_node_weights(weights, self.states)
        names, count = self.input.edge_names(self.edges.state["origins"]), len(self.states)
        for row, pair, weight in self.edges.nonzero(weights):
            yield names[row], (self.states[pair // count], self.states[pair % count]), weight

    def _supervised(self, examples: Examples, ids: Array, weights: Array) -> tuple[Any, ...]:
        data = sequences_of(examples)
        return self._structure, data, ids, weights, examples["gold"], examples["importance"]

    def _likelihood(self, examples: Examples, ids: Array, weights: Array) -> tuple[Any, ...]:
        extras = examples.get("possible", ALL_ALLOWED), examples.get(ANCHOR, NO_VALUES)
        return *self._supervised(examples, ids, weights), *extras


def _from_labels(data: Labelled, settings: Settings) -> tuple[Tree, Encoder]:
    """Part of the state, and the encoder of the answers."""
    pruning = data.prune(settings)
    labels, scheme, gold = scheme_of(data, settings)
    count = len(scheme["states"])

    def gold_pairs(block: Corpus) -> Array:
        states = gold(block)
        return np.roll(states, 1) * count + states

    nodes = data.node_vocabulary(gold, count + part_count(pruning), 0)
    edges = data.edge_vocabulary(gold_pairs, count * count, nodes.end, edge_pairs(settings))
    state = {"labels": labels, "scheme": scheme, "nodes": nodes.state, "edges": edges.state}
    return state | pruning, lambda block: {"gold": gold(block)}


def _from_partial_labels(data: Labelled, settings: Settings) -> tuple[Tree, Encoder]:
    if settings.get("pruning"):
        cause = "some labels are unknown, and the model of --warm-start is pruned"
        raise bad_file(data.blocks.path, cause, "Train that model with --prune-from 0")
    if data.reader.label_column(data.blocks[0]) == "feats":
        cause = f"--unknown-label would split the values of FEATS at each {partial_labels.OR}"
        remedy = "Give a column file that joins them with another sign"
        raise bad_file(data.blocks.path, cause, remedy)
    labels, scheme, answers = partial_labels.choose_scheme(data, settings)
    unknown, pairs = settings["unknown_label"], edge_pairs(settings)
    nodes, edges = partial_labels.build_features(data, answers, len(labels), unknown, pairs)
    return {"labels": labels, "scheme": scheme, "nodes": nodes.state, "edges": edges.state}, answers
