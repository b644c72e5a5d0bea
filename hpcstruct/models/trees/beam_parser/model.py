"""The labelled dynamic-programming shift-reduce parser of Huang & Sagae (2010)."""

import math
import threading
from typing import Self

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.records import Records, add_constraint
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.base import MarginModel, longest_example
from hpcstruct.models.blocks import Blocks, Encoder, Size
from hpcstruct.models.trees.base import ParserModel
from hpcstruct.models.trees.beam_parser.chart import Chart, chart_bytes, make_chart
from hpcstruct.models.trees.beam_parser.derivations import best_derivations
from hpcstruct.models.trees.beam_parser.feature_sets import FEATURE_SETS, spell_out
from hpcstruct.models.trees.beam_parser.features import list_features
from hpcstruct.models.trees.beam_parser.scores import Memo, make_memo
from hpcstruct.models.trees.beam_parser.search import (
    EARLY,
    MAX_VIOLATION,
    PREDICT,
    Frontier,
    make_frontier,
    search,
)
from hpcstruct.models.trees.beam_parser.templates import Templates, compile_templates
from hpcstruct.models.trees.beam_parser.transitions import build_arcs, oracle, partial_tree_loss
from hpcstruct.models.trees.beam_parser.view import WORD_ATTRIBUTES, fill_words

_UPDATES = {"max-violation": MAX_VIOLATION, "early": EARLY}
# The features in use grow about as the square root of the number of words.
_WEIGHTS_PER_ROOT_WORD = 1 << 14
_MOST_BITS = 26
# An arc enters the beam with one label for each 16 states, or it would crowd out other arcs.
_BEAM_PER_LABEL = 16


class BeamParser(ParserModel, MarginModel):
    name = "beam-parser"
    learns_unlabelled_arcs = False
    options = (
        *ParserModel.options,
        Option("beam", int, 8, "states kept at each step of the search", minimum=1, maximum=256),
        Option(
            "update",
            str,
            "max-violation",
            "where to cut the wrong parse that an update learns from",
            tuple(_UPDATES),
        ),
        Option("features", str, "rich", "the feature set", tuple(FEATURE_SETS), is_fixed=True),
    )

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.templates = compile_templates(state["templates"], len(self.relations), state["bits"])
        self.weight_count = (1 << state["bits"]) + self.templates.label_width
        self._width = state["beam"] + 1
        self._mode = _UPDATES[state["update"]]
        self._own = _Scratch(self.templates, self._width)

    @classmethod
    def search_state(cls, settings: Settings) -> Tree:
        label_limit = max(1, settings["beam"] // _BEAM_PER_LABEL)
        return {"beam": settings["beam"], "label_limit": label_limit, "update": settings["update"]}

    @classmethod
    def survey(cls, blocks: Blocks, settings: Settings) -> tuple[Self, Encoder]:
        state, encode = cls.prepare(blocks, settings, list(WORD_ATTRIBUTES), lifted=True)
        templates = spell_out(settings["features"], state["columns"])
        return cls(state | {"templates": templates, "bits": _bits(blocks.site_count)}), encode

    def projected(self, half: Self, growth: float, sites: int, settings: Settings) -> Size:
        return Size((1 << _bits(sites)) + self.templates.label_width, 0)

    def survey_growth(
        self, weights: Array, blocks: Blocks, settings: Settings
    ) -> tuple[Self, Encoder, Array]:
        state, encode = self.with_new_relations(blocks, settings)
        grown = type(self)(state)
        return grown, encode, np.pad(weights, (0, grown.weight_count - len(weights)))

    def describe(self) -> str:
        templates = len(self.templates.seeds)
        return f"{super().describe()}; {templates} templates, beam {self.state['beam']}"

    def costs(self, examples: Examples) -> Array:
        """Fitted on EWT: the first steps have few states, and later ones share fewer sums."""
        lengths = super().costs(examples)
        return np.maximum(lengths - 1.5, 0.4) * (1 + np.minimum(lengths, 100) / 600)

    def scratch_bytes(self, examples: Examples) -> int:
        longest = longest_example(examples)
        difference = 4 * longest * len(self.templates.seeds) * 40  # An update's three copies.
        memo = sum(each.nbytes for each in self._own.memo)
        return chart_bytes(longest, self._width) + difference + memo

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        words = examples["offsets"], examples["atoms"], ids
        _parse(*self._workspace(examples, 1), weights, *words, 0, out[None])

    def n_best(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        first, stop = examples["offsets"][example : example + 2].tolist()
        trees = np.empty((count, stop - first, self.outputs), np.int32)
        words = examples["offsets"], examples["atoms"], np.array([example], np.int32)
        scores = _parse(*self._workspace(examples, count), weights, *words, first, trees)
        return trees[: len(scores)], scores

    def constraints(
        self, examples: Examples, ids: Array, weights: Array, k_best: int, records: Records
    ) -> None:
        arrays = [examples[name] for name in ("offsets", "atoms", "heads", "labels")]
        workspace = self._workspace(examples, k_best, is_training=True)
        records.buffer = _add_constraints(
            *workspace, weights, *arrays, ids, self._mode, k_best, records.buffer
        )

    def _workspace(
        self, examples: Examples, k: int, is_training: bool = False
    ) -> tuple[Chart, Frontier, Memo, Templates]:
        own = self._own
        if examples["offsets"] is not own.fitted:
            own.fitted = examples["offsets"]
            if 2 * longest_example(examples) > len(own.chart.gold):
                own.chart = make_chart(longest_example(examples), self._width)
        if (k, is_training) not in own.frontiers:
            # Labels that no feature reads all merge, and only the k best can matter.
            limit = self.state["label_limit"] if self.templates.reads_labels else k
            groups = self.relations.groups * np.int32(not is_training)
            own.frontiers[k, is_training] = make_frontier(self._width, limit, groups)
        return own.chart, own.frontiers[k, is_training], own.memo, self.templates


class _Scratch(threading.local):
    """What the search overwrites. Each thread has its own."""

    def __init__(self, templates: Templates, width: int) -> None:
        self.memo, self.chart = make_memo(templates, width), make_chart(1, width)
        self.frontiers: dict[tuple[int, bool], Frontier] = {}
        self.fitted: Array | None = None


def _bits(word_count: int) -> int:
    return min((_WEIGHTS_PER_ROOT_WORD * math.isqrt(word_count)).bit_length(), _MOST_BITS)


@kernel
def _parse(
    chart: Chart,
    frontier: Frontier,
    memo: Memo,
    templates: Templates,
    weights: Array,
    offsets: Array,
    atoms: Array,
    ids: Array,
    origin: int,
    trees: Array,
) -> Array:
    """Fill trees [k, words from `origin`, 2] with the k best. Returns the last example's scores."""
    scores = np.empty(0, np.float64)
    for example in ids:
        first, stop = offsets[example], offsets[example + 1]
        fill_words(chart.words, atoms, first, stop - first)
        step = search(chart, frontier, memo, templates, weights, stop - first, PREDICT)
        scores, derivations = best_derivations(chart, step, len(trees))
        for rank in range(len(scores)):
            build_arcs(derivations[rank], trees[rank][first - origin : stop - origin])
    return scores


@kernel
def _add_constraints(
    chart: Chart,
    frontier: Frontier,
    memo: Memo,
    templates: Templates,
    weights: Array,
    offsets: Array,
    atoms: Array,
    heads: Array,
    labels: Array,
    ids: Array,
    mode: int,
    k: int,
    buffer: Array,
) -> Array:
    """Record the gold actions' features minus those of each of the k best wrong prefixes.

    Actions before the first difference cancel, so they are skipped.
    """
    for example in ids:
        first, stop = offsets[example], offsets[example + 1]
        fill_words(chart.words, atoms, first, stop - first)
        oracle(heads[first:stop], labels[first:stop], chart.gold)
        step = search(chart, frontier, memo, templates, weights, stop - first, mode)
        if step == 0:
            continue
        _, derivations = best_derivations(chart, step, k)
        for rank in range(len(derivations)):
            actions, shared = derivations[rank], np.int64(0)
            while shared < step and actions[shared] == chart.gold[shared]:
                shared += 1
            indices = np.empty(2 * (step - shared) * len(templates.seeds), np.int32)
            words, gold = chart.words, chart.gold[:step]
            golds = list_features(templates, words, gold, shared, indices, np.int64(0))
            count = list_features(templates, words, actions, shared, indices, golds)
            values = np.empty(count, np.float32)
            for entry in range(count):
                values[entry] = 1 if entry < golds else -1
            loss = partial_tree_loss(actions, heads[first:stop], labels[first:stop])
            buffer = add_constraint(buffer, example, loss, indices[:count], values, weights, False)
    return buffer
