"""A first-order chain with exact inference: a CRF (Lafferty et al. 2001), or a large-margin one."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.options import Option
from hpcstruct.core.records import Records
from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.sentences.corpus import FEATURES, Column, Corpus, quoted
from hpcstruct.formats.text.sentences.listed import listed_corpus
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
from hpcstruct.models.sequences import partial_labels, tag_scheme
from hpcstruct.models.sequences.base import (
    ALL_ALLOWED,
    SequenceModel,
    Tally,
    part_count,
    sites_of,
    stored_sites,
)
from hpcstruct.models.sequences.chain import balance, explanation, kernels, pruned
from hpcstruct.models.sequences.chain.forward_backward import marginals_of
from hpcstruct.models.sequences.chain.growth import edge_pairs, grow_chain
from hpcstruct.models.sequences.chain.kernels import Sequences, Structure
from hpcstruct.models.sequences.chain.temperature import fit_temperature
from hpcstruct.models.sequences.chain.viterbi import best_paths, edge_stride
from hpcstruct.models.sequences.chunks import chunk_probability, continuations
from hpcstruct.models.sequences.features.scoring.pruning import NO_LISTS
from hpcstruct.models.sequences.features.scoring.scales import table_use
from hpcstruct.models.sequences.features.templates.templates import EDGE
from hpcstruct.models.sequences.features.vocabulary.pairs import NO_VALUES, Sites, repeated
from hpcstruct.models.sequences.features.vocabulary.vocabulary import Vocabulary
from hpcstruct.models.sequences.labelled import Labelled

_MOST_REFINED = 20
"""With more types than this, four states for each would make training much slower."""
_NO_TOTAL = np.zeros(0)
_NO_BUFFER = np.zeros(0, np.int32)


class Chain(
    SequenceModel,
    MarginModel,
    ProbabilisticModel,
    BalancingModel,
    DenseFeatureModel,
    ExplainingModel,
    ExportingModel,
):
    """Examples also have the sites of `edges`; those for training also their `importance`.

    If labels are partly known, `possible`, bool [sites, labels], marks those that may be right.
    """

    name = "chain"
    max_labels = 2000
    has_edges = True
    options = (
        *SequenceModel.options,
        Option(
            "transitions",
            str,
            "same",
            "which label pairs have weights: those observed, all, or the same choice as --pairs",
            choices=("same", "observed", "all"),
            is_fixed=True,
        ),
        Option(
            "tag_scheme",
            str,
            "auto",
            "forbid illegal chunk tags: auto if the training labels obey a scheme; "
            "bio or bioes to train in that scheme",
            choices=tag_scheme.CHOICES,
            is_fixed=True,
        ),
        Option(
            "refine_io",
            bool,
            True,
            "under --tag-scheme auto, train as BIOES on data that has only I- and O tags",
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

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.edges = Vocabulary(state["edges"])
        self.weight_count = self.edges.end + LANES
        self.states: list[str] = state["scheme"]["states"]
        self._written_as = np.array(state["scheme"]["written_as"], np.int32)
        tables = self.nodes.table, self.edges.table
        self._kernels: Any = kernels if self.dictionary is None else pruned
        self._structure: Any = (
            Structure(
                *tables, self.input.edges_vary, *_bars(state["scheme"]["legal"]), self._written_as
            )
            if self.dictionary is None
            else pruned.PrunedStructure(*tables, self.pruning)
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

    def share_indexes(self, blocks: Blocks) -> None:
        self.nodes.share_index(blocks)
        self.edges.share_index(blocks)

    @classmethod
    def dense_features(cls, data: Corpus, settings: Settings) -> Array | None:
        return data.numbers.get(FEATURES)

    def encode(self, data: Corpus) -> Examples:
        if self.input.edges_vary:
            edges = self.edges.encode(self.input.edges(data))
        else:
            edges = repeated(self._usual_edges, data.offsets)
        return super().encode(data) | stored_sites("edge", edges)

    @functools.cached_property
    def _usual_edges(self) -> Sites:
        """The edges of a sequence of two sites, which are all that there are unless they vary."""
        return self.edges.encode(self.input.edges(listed_corpus("", [["a", "b"]])))

    def describe(self) -> str:
        return super().describe() + tag_scheme.describe(self.state["scheme"])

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
            return length * pruned.KEPT * 500 * self.pruning.widest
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

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        self._kernels.predict(self._structure, _sequences(examples), ids, weights, out.reshape(-1))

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

    def n_best(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        paths, scores = self.best_states(examples, example, weights, count)
        return self._written_as[paths], scores

    def best_states(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        """`n_best`, in the states of the tag scheme."""
        states, nodes, edges = self._lattice(examples, example, weights)
        paths, scores = best_paths(nodes, edges, states.shape[1], count)
        paths, is_possible = states[np.arange(len(states)), paths], scores > -np.inf
        return paths[is_possible], scores[is_possible]

    def marginals(self, examples: Examples, example: int, weights: Array) -> tuple[float, Array]:
        """Log Z, and each label's probability at each site, float64 [sites, labels]."""
        states, nodes, edges = self._lattice(examples, example, weights, 1 / self.temperature)
        log_z, at_nodes, _ = marginals_of(nodes, edges, states.shape[1])
        by_label = np.zeros((len(states), len(self.labels)))
        places = np.arange(len(states))[:, None], self._written_as[states]
        np.add.at(by_label, places, at_nodes[:, : states.shape[1]])
        return log_z, by_label

    def label_probabilities(self, examples: Examples, example: int, weights: Array) -> Array:
        return self.marginals(examples, example, weights)[1]

    def best_answers(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> list[Tree]:
        log_z, _ = self.marginals(examples, example, weights)
        answers = super().best_answers(examples, example, weights, count)
        for answer in answers:
            answer["probability"] = math.exp(min(answer["score"] / self.temperature - log_z, 0))
        return answers

    def chunks(self, examples: Examples, example: int, weights: Array) -> list[Tree]:
        if not (chunks := super().chunks(examples, example, weights)):
            return chunks
        _, nodes, edges = self._lattice(examples, example, weights, 1 / self.temperature)
        # With a row of edges for each site, the marginals of pairs are not summed over the sites.
        edges = np.broadcast_to(edges, (len(nodes), edges.shape[1])).copy()
        _, at_nodes, at_edges = marginals_of(nodes, edges, count := len(self.states))
        marginals = at_nodes[:, :count], at_edges[:, : count**2].reshape(-1, count, count)
        for chunk in chunks:
            chunk["probability"] = chunk_probability(chunk, *self._chunk_rules, *marginals)
        return chunks

    @functools.cached_property
    def _chunk_rules(self) -> tuple[list[str], Array]:
        tags = [self.labels[label] for label in self._written_as]
        return tags, continuations(tags)

    def as_crfsuite(self, weights: Array) -> bytes:
        return load("models.sequences.chain.crfsuite:exported_bytes")(self, weights)

    def fit_temperature(self, data: Corpus, weights: Array) -> float | None:
        return fit_temperature(self, data, weights)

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
        data = _sequences(examples)
        return self._structure, data, ids, weights, examples["gold"], examples["importance"]

    def _likelihood(self, examples: Examples, ids: Array, weights: Array) -> tuple[Any, ...]:
        extras = examples.get("possible", ALL_ALLOWED), examples.get(ANCHOR, NO_VALUES)
        return *self._supervised(examples, ids, weights), *extras

    def _lattice(
        self, examples: Examples, example: int, weights: Array, scale: float = 1.0
    ) -> tuple[Array, Array, Array]:
        """The states that each site may have, int32 [sites, slots], and their scores."""
        task = self._structure, _sequences(examples), int(example), weights, scale
        if self.dictionary is not None:
            return pruned.lattice(*task, NO_VALUES, NO_LISTS)
        nodes, edges = kernels.lattice(*task)
        states = np.arange(len(self.states), dtype=np.int32)
        return np.broadcast_to(states, (len(nodes), len(states))), nodes, edges


def _from_labels(data: Labelled, settings: Settings) -> tuple[Tree, Encoder]:
    """Part of the state, and the encoder of the answers."""
    wanted, pruning = settings["tag_scheme"], data.prune(settings)
    if wanted == "auto" and settings["refine_io"] and tag_scheme.is_io(data.names):
        wanted = tag_scheme.REFINED_IO if len(data.names) < _MOST_REFINED else wanted
    labels, scheme, gold = tag_scheme.choose(data.blocks, data.gold, data.names, wanted)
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


def _sequences(examples: Examples) -> Sequences:
    sites = sites_of("node", examples), sites_of("edge", examples)
    extras = examples.get("allowed", ALL_ALLOWED), examples.get("lists", NO_LISTS)
    return Sequences(examples["offsets"], *sites, *extras)


def _bars(legal: Array) -> tuple[Array, Array]:
    """What to add to the scores of labels and of label pairs: -inf where illegal, else 0."""
    count = len(legal) - 1
    bars = np.where(legal, 0.0, -np.inf)
    node_bars = np.full((3, count + -count % LANES), -np.inf)
    node_bars[:, :count] = [np.zeros(count), bars[count, :count], bars[:count, count]]
    edge_bars = np.full(edge_stride(count), -np.inf)
    edge_bars[: count * count] = bars[:count, :count].reshape(-1)
    return node_bars, edge_bars
