"""The graph-based dependency parser: score every arc, find the best tree, then label it."""

import functools
from typing import Any, Self

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.records import Records
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.decoders.trees.search import choose_decoder
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.models.base import MarginModel, longest_example
from hpcstruct.models.blocks import Blocks, Encoder, Size
from hpcstruct.models.trees.arcs import FIXED_HEADS, MAX_WORDS, ArcModel, Potentials, check_lengths
from hpcstruct.models.trees.base import ParserModel
from hpcstruct.models.trees.graph_parser.decoding import (
    add_tree_constraints,
    parse,
    sentence_labels,
    sentence_parts,
)
from hpcstruct.models.trees.graph_parser.keys import (
    LINE,
    MAX_CLASSES,
    TERM,
    compile_templates,
)
from hpcstruct.models.trees.graph_parser.templates import READ, available, choose_templates

_ROOT_CLASS, _RARE_CLASS, _FIRST_CLASS = range(3)
# Arcs may exceed the longest in training by this over its words: small treebanks show less.
_SLACK_WORDS = 300_000
_WEIGHTS_PER_WORD = 16
_FEWEST_BITS, _MOST_BITS = 20, 23
# For each word, a template needs room for its keys and for its part of an update.
_BYTES_PER_TEMPLATE = 200


class GraphParser(ArcModel, MarginModel):
    """Examples also hold `classes`, uint8 [words]: the commonest coarse tags, numbered."""

    name = "graph-parser"
    options = (
        *ParserModel.options,
        Option(
            "order",
            int,
            2,
            "1 scores arcs alone; 2 adds adjacent siblings",
            choices=(1, 2),
            is_fixed=True,
        ),
        Option(
            "non_projective",
            bool,
            False,
            "search among trees with crossing arcs too",
            is_fixed=True,
        ),
        Option("cost_augmented", bool, True, "train against the best trees by score plus loss"),
    )

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.weight_count = state["weight_count"]
        templates = compile_templates(state["templates"], self.attributes)
        # A plain tuple, since Numba is slow to recognise a named one.
        self._tables = (*templates, np.array(state["reach"], np.int32))
        self.decoder = choose_decoder(state["non_projective"], state["order"])
        self._search = self.relations.groups, self.decoder, state["cost_augmented"]
        self._is_spanning = state["non_projective"] and state["order"] == 1

    @classmethod
    def search_state(cls, settings: Settings) -> Tree:
        return {"cost_augmented": settings["cost_augmented"]}

    @classmethod
    def survey(cls, blocks: Blocks, settings: Settings) -> tuple[Self, Encoder]:
        blocks.map(check_lengths, "checking the lengths")
        state, encode_words = cls.prepare(blocks, settings, READ, not settings["non_projective"])
        encode_words = functools.lru_cache(1)(encode_words)
        state |= {key: settings[key] for key in ("order", "non_projective")}
        state["tag_column"] = READ.index(str(available("tag", state["columns"])))
        state["tags"], closed = _survey_atoms(blocks, encode_words, state["tag_column"])

        def encode(block: Corpus) -> Examples:
            examples = encode_words(block)
            return examples | {"classes": _classes(state, examples)}

        longest = _longest_arcs(blocks, encode, len(state["tags"]) + _FIRST_CLASS)
        state["reach"] = _reach(longest, blocks.site_count)
        state["templates"], state["weight_count"] = _lay_out(state, blocks.site_count, closed)
        return cls(state), encode

    def projected(self, half: Self, growth: float, sites: int, settings: Settings) -> Size:
        return Size(_lay_out(self.state, sites, set())[1], 0)

    def survey_growth(
        self, weights: Array, blocks: Blocks, settings: Settings
    ) -> tuple[Self, Encoder, Array]:
        """Feature keys hold the numbers of the tags' classes, so new tags count as rare ones."""
        state, encode = self.with_new_relations(blocks, settings)
        added, classes = (
            len(state["relations"]["own"]) - len(self.relations),
            state["reach"].shape[1],
        )
        reach = np.maximum(state["reach"], _longest_arcs(blocks, encode, classes)).astype(np.int32)
        grown = type(self)(state | {"reach": reach, "weight_count": self.weight_count + added})
        first_triple = len(weights) - 2 * classes**3
        return grown, encode, np.insert(weights, first_triple, np.zeros(added))

    def encode(self, data: Corpus) -> Examples:
        check_lengths(data)
        examples = super().encode(data)
        return {**examples, "classes": _classes(self.state, examples)}

    def describe(self) -> str:
        shape = "non-projective" if self.state["non_projective"] else "projective"
        return f"{super().describe()}; order {self.state['order']}, {shape}"

    def costs(self, examples: Examples) -> Array:
        """Microseconds, fitted to training on English at order 2. Order 1 is in proportion."""
        lengths = np.diff(examples["offsets"]).astype(np.float64)
        cubic = 0 if self._is_spanning else 2e-4
        return 6 + lengths * (5.5 + lengths * (0.15 + lengths * cubic))

    def scratch_bytes(self, examples: Examples) -> int:
        size = longest_example(examples) + 1
        per_pair = 44 if self._is_spanning else 20 if self.state["order"] == 1 else 28
        templates = sum(map(len, self.state["templates"].values()))
        return size * (size * per_pair + templates * _BYTES_PER_TEMPLATE)

    def constraints(
        self, examples: Examples, ids: Array, weights: Array, k_best: int, records: Records
    ) -> None:
        """Up to `k_best` records for each example's heads, then one for its labels."""
        words, gold = _words(examples), (examples["heads"], examples["labels"])
        records.buffer = add_tree_constraints(
            self._tables, self._search, words, gold, ids, weights, k_best, records.buffer
        )

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        if FIXED_HEADS in examples:
            return super().predict(examples, ids, weights, out)
        scores = np.empty((len(ids), 1))
        parse(self._tables, self._search, _words(examples), ids, weights, out[None], scores)
        return None

    def potentials(self, examples: Examples, example: int, weights: Array) -> Potentials:
        words = slice(*examples["offsets"][example : example + 2])
        task = self._tables, examples["atoms"][words], examples["classes"][words], weights
        return sentence_parts(*task), lambda tree: sentence_labels(*task, tree, len(self.relations))

    def n_best(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        if FIXED_HEADS in examples:
            return super().n_best(examples, example, weights, count)
        start, end = examples["offsets"][example : example + 2]
        atoms, classes = examples["atoms"][start:end], examples["classes"][start:end]
        words = np.array([0, end - start], np.int64), atoms, classes
        out, scores = np.empty((count, end - start, 2), np.int32), np.full((1, count), -np.inf)
        parse(self._tables, self._search, words, np.zeros(1, np.int32), weights, out, scores)
        found = 1 + np.count_nonzero(scores[0, 1:] > -np.inf)
        return out[:found], scores[0, :found]


def _words(examples: Examples) -> tuple[Array, Array, Array]:
    return examples["offsets"], examples["atoms"], examples["classes"]


def _classes(state: Tree, examples: Examples) -> Array:
    tags, atoms = state["tags"], examples["atoms"][:, state["tag_column"]]
    places = np.searchsorted(tags, atoms).clip(max=len(tags) - 1)
    return np.where(tags[places] == atoms, places + _FIRST_CLASS, _RARE_CLASS).astype(np.uint8)


def _survey_atoms(blocks: Blocks, encode: Encoder, tag_column: int) -> tuple[Array, set[str]]:
    """The commonest tags, and the attributes that have no more values than there are classes."""

    def count(block: Corpus) -> tuple[Array, Array, list[Array]]:
        atoms = encode(block)["atoms"]
        values = [np.unique(column)[: MAX_CLASSES + 1] for column in atoms.T]
        return *np.unique(atoms[:, tag_column], return_counts=True), values

    tags, counts, values = zip(*blocks.map(count, "counting the tags"), strict=True)
    distinct, places = np.unique(np.concatenate(tags), return_inverse=True)
    commonest = np.argsort(-np.bincount(places, np.concatenate(counts)), kind="stable")
    sizes = [len(np.unique(np.concatenate(each))) for each in zip(*values, strict=True)]
    closed = {name for name, size in zip(READ, sizes, strict=True) if size <= MAX_CLASSES}
    return np.sort(distinct[commonest[: MAX_CLASSES - _FIRST_CLASS]]), closed


def _reach(longest: Array, word_count: int) -> Array:
    """The longest arcs to score, as `score_parts` takes them: somewhat beyond those seen.

    Every gold arc is within reach. So are the root and a word's neighbours, so a tree exists.
    """
    reach = (longest + 1 + _SLACK_WORDS // word_count).astype(np.int32)
    reach[:, _ROOT_CLASS] = MAX_WORDS
    return reach


def _longest_arcs(blocks: Blocks, encode: Encoder, class_count: int) -> Array:
    """Among the gold arcs, by direction, the head's class and the dependent's."""

    def measure(block: Corpus) -> Array:
        examples = encode(block)
        offsets, heads, classes = examples["offsets"], examples["heads"], examples["classes"]
        words = np.flatnonzero(heads)
        above = (np.repeat(offsets[:-1], np.diff(offsets)) + heads - 1)[words]
        longest = np.zeros((2, class_count, class_count), np.int16)
        kinds = (words > above).astype(np.intp), classes[above], classes[words]
        np.maximum.at(longest, kinds, np.abs(words - above).astype(np.int16))
        return longest

    return np.max(blocks.map(measure, "measuring the arcs"), axis=0).astype(np.int64)


def _lay_out(state: Tree, word_count: int, closed: set[str]) -> tuple[dict[str, list[Any]], int]:
    """Give each template a region of the weights, as `compile_templates` takes it.

    Features of words come first. Those of tags alone are few and often read, so a region of
    their own keeps them in cache. Then come the labels' rows, and the sibling triples.
    """
    bits = min(max((_WEIGHTS_PER_WORD * word_count).bit_length(), _FEWEST_BITS), _MOST_BITS)
    quarter = bits - 2
    label_start = (1 << bits) + (1 << quarter)

    def region(part: str, text: str) -> tuple[int, int]:
        if part == "label":
            return label_start, quarter
        is_of_tags = all(name in closed for _, _, name in TERM.findall(text))
        return (1 << bits, quarter) if is_of_tags else (0, bits)

    templates = {
        part: [[text, *region(part, text)] for text in texts]
        for part, texts in choose_templates(state["columns"], state["order"]).items()
    }
    last_row = len(state["relations"]["own"]) + LINE
    return templates, label_start + (1 << quarter) + last_row + 2 * state["reach"].shape[1] ** 3
