"""What the dependency parsers share: their input, their gold trees, and their output."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from hpcstruct.core import notes
from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.formats.text.sentences.listed import listed_corpus
from hpcstruct.formats.text.sentences.spelling import plain_column
from hpcstruct.formats.text.sentences.unknown import Blanks
from hpcstruct.models.abilities import ListModel, RankingModel, TagReadingModel
from hpcstruct.models.blocks import BlockModel, Blocks, Encoder
from hpcstruct.models.hashing import hash_strings
from hpcstruct.models.lists import (
    Batch,
    sentences_to_learn,
    treebank_batch,
)
from hpcstruct.models.text import SINGLE_SUBJECT, TEXT_OPTIONS, TextModel
from hpcstruct.models.trees.lifting import NOT_LIFTED
from hpcstruct.models.trees.relations import MAX_RELATIONS, NO_LABEL, Relations
from hpcstruct.models.trees.words import ATTRIBUTES, INPUT_COLUMNS
from hpcstruct.scoring.labels import Ratios
from hpcstruct.scoring.trees import tree_ratios

HEAD, LABEL = 0, 1
_IMPLAUSIBLE = 1e-6
_FEW_SENTENCES = 10


class ParserModel(TextModel, BlockModel, ListModel, RankingModel, TagReadingModel):
    """`predict` gives each word a head (from 1; one 0 a sentence) and a label of `relations`.

    The root word's label is ignored. Examples hold `offsets` and `atoms`, uint32 [words,
    len(attributes)], which are 0 for an unused column. Those for training also hold gold
    `heads` and `labels` (int32; the root's label is -1), with one root a sentence.
    """

    outputs = 2
    learns_trees = True
    options: ClassVar[tuple[Option, ...]] = (
        Option(
            "input_columns",
            str,
            ",".join(INPUT_COLUMNS),
            "the columns that a parser reads; leave out those that the text to parse will lack",
            is_fixed=True,
        ),
        *TEXT_OPTIONS,
        SINGLE_SUBJECT,
    )
    learns_unlabelled_arcs: ClassVar[bool] = True
    """Whether a word whose relation is unknown can still teach its head."""

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.relations = Relations(state["relations"])
        self.attributes: list[str] = state["attributes"]
        self.columns: list[str] = state["columns"]
        self._has_warned = False

    @classmethod
    def columns_read(cls, data: Corpus, settings: Settings) -> list[str]:
        _check_format(data)
        return list(dict.fromkeys(["form", *_chosen_columns(settings), "head", "deprel"]))

    @classmethod
    def blanks(cls, sample: Corpus, settings: Settings) -> Blanks | None:
        needs_relations = not cls.learns_unlabelled_arcs and not sample.is_unknown("deprel").all()
        names = ("head", "deprel") if needs_relations else ("head",)
        return Blanks(names) if settings["skip_unknown"] else None

    @classmethod
    def prepare(
        cls, blocks: Blocks, settings: Settings, attributes: list[str], lifted: bool
    ) -> tuple[Tree, Encoder]:
        """The shared part of the state, for `survey` to add to, and the examples' encoder.

        `attributes` are keys of `words.ATTRIBUTES`. `lifted` makes the gold trees projective.
        """
        _check_format(blocks[0])
        relations, gold = Relations.survey(blocks, lifted, settings)
        if relations.state.get("has_unknown") and not cls.learns_unlabelled_arcs:
            cause = "its first sentences have no DEPREL, though later ones have"
            raise bad_file(blocks.path, cause, "Name a file with relations first")
        read, chosen = {ATTRIBUTES[each][0] for each in attributes}, _chosen_columns(settings)
        counts = blocks.map(
            lambda block: [block.is_unknown(name).sum() for name in chosen], "finding empty columns"
        )
        blanks = dict(zip(chosen, np.sum(counts, axis=0) / blocks.site_count, strict=True))
        columns = [name for name, share in blanks.items() if share < 1 and name in read]
        if not columns:
            cause = f"nothing to parse from: {', '.join(blanks)} is empty or unused"
            raise bad_file(blocks.path, cause, "Name other columns with --input-columns")
        state = cls.search_state(settings) | {
            "relations": relations.state,
            "attributes": attributes,
            "columns": columns,
            "blank_shares": [float(blanks[name]) for name in columns],
        }
        state |= {"normalises": True} if settings["normalise"] else {}
        return state, lambda block: _encode(block, state) | gold(block)

    def with_new_relations(self, blocks: Blocks, settings: Settings) -> tuple[Tree, Encoder]:
        """The shared part of `survey_growth`. Hashed features need no weights for new words."""
        new, encode_new = self.survey(blocks, settings)
        relations, moved = _unite(self.relations, new.relations)
        if len(relations["names"]) > MAX_RELATIONS:
            cause = f"it brings the relations to over {MAX_RELATIONS}"
            raise bad_file(blocks.path, cause, "Use the relations that the model has")

        def encode(block: Corpus) -> Examples:
            gold = encode_new(block)
            labels = np.where(gold["labels"] == NO_LABEL, NO_LABEL, moved[gold["labels"]])
            return self.encode(block) | {"heads": gold["heads"], "labels": labels}

        return self.state | self.search_state(settings) | {"relations": relations}, encode

    def has_setting(self, key: str, value: Any, before: Any) -> bool:
        if key == "input_columns" and value != before:
            return set(value.lower().replace(",", " ").split()) == set(self.columns)
        return super().has_setting(key, value, before)

    @classmethod
    def from_lists(
        cls, name: str, inputs: list[Any], answers: list[Any] | None, format: str | None
    ) -> Corpus:
        sentences = sentences_to_learn(name, inputs)
        if answers is not None:
            remedy = "Give only the sentences, with head and deprel among each word's fields"
            raise bad_file(name, "a parser takes no pair (X, y)", remedy)
        return listed_corpus(name, sentences)

    def batch_of(self, name: str, inputs: list[Any]) -> Batch:
        return treebank_batch(name, inputs)

    def to_lists(self, batch: Batch, predicted: Array) -> list[Any]:
        heads, relations = self._decode(batch.dataset, predicted)
        return batch.split(list(zip(heads.tolist(), relations.values(), strict=True)))

    def encode(self, data: Corpus) -> Examples:
        _check_format(data)
        self._warn_of_missing_columns(data)
        return _encode(data, self.state)

    def describe(self) -> str:
        columns = ", ".join(self.columns).upper()
        return f"HEAD and DEPREL ({len(self.relations)} labels) from {columns}"

    def label_names(self) -> list[str]:
        return self.relations.names

    @abstractmethod
    def n_best(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        """Up to `count` trees, int32 [trees, words, outputs], and their scores, best first."""

    def best_answers(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> list[Tree]:
        """Restoring lifted arcs can make two trees one, which then keeps its better score."""
        trees, scores = self.n_best(examples, example, weights, count)
        offsets = np.array([0, trees.shape[1]])
        found: dict[tuple[bytes, bytes], dict[str, Any]] = {}
        for tree, score in zip(trees, scores.tolist(), strict=True):
            heads, relations = self.relations.decode(offsets, tree[:, 0], tree[:, 1])
            answer = {"score": score, "heads": heads.tolist(), "relations": relations.values()}
            found.setdefault((heads.tobytes(), relations.ids.tobytes()), answer)
        return list(found.values())

    def annotate(self, corpus: Corpus, predicted: Array) -> dict[str, Column]:
        heads, relations = self._decode(corpus, predicted)
        return {"head": Column.of_numbers(heads), "deprel": relations}

    def tally(self, data: Corpus, predicted: Array) -> Ratios:
        _check_format(data)
        return tree_ratios(data, *self._decode(data, predicted))

    def _decode(self, corpus: Corpus, predicted: Array) -> tuple[Array, Column]:
        return self.relations.decode(corpus.offsets, predicted[:, HEAD], predicted[:, LABEL])

    def _warn_of_missing_columns(self, corpus: Corpus) -> None:
        """A short text may lack FEATS by chance, so warn only if training makes that unlikely."""
        words = int(corpus.offsets[-1])
        if len(corpus) < _FEW_SENTENCES and corpus.is_unknown("form").all():
            return  # This is a line of underscores.
        missing = [
            name
            for name, share in zip(self.columns, self.state["blank_shares"], strict=True)
            if share**words < _IMPLAUSIBLE and corpus.is_unknown(name).all()
        ]
        if missing and not self._has_warned:
            self._has_warned = True
            present = ",".join(name for name in self.columns if name not in missing) or "form"
            notes.warn(
                f"{corpus.path} has no {', '.join(missing).upper()}, which this parser "
                "was trained with, so its trees will be much worse. Fill in what is missing, "
                f"or train a parser with --input-columns {present}."
            )


def _unite(old: Relations, new: Relations) -> tuple[Tree, Array]:
    """The old labels and then the others, and each new label's number."""
    names = Column.of([*old.names, *new.names])
    renamed = names.ids[len(old.names) :]
    sought = np.where(new.sought == NOT_LIFTED, NOT_LIFTED, renamed[new.sought])
    pairs = zip(old.own.tolist(), old.sought.tolist(), strict=True)
    numbers = {pair: label for label, pair in enumerate(pairs)}
    pairs = zip(renamed[new.own].tolist(), sought.tolist(), strict=True)
    moved = np.array([numbers.setdefault(pair, len(numbers)) for pair in pairs], np.int32)
    state = {"names": names.names, "root": int(renamed[new.root])}
    state["has_unknown"] = old.state.get("has_unknown", False) or new.state["has_unknown"]
    state["single"] = [
        kinds for kinds in old.state.get("single", []) if kinds in new.state["single"]
    ]
    state |= {"own": [pair[0] for pair in numbers], "sought": [pair[1] for pair in numbers]}
    return state, moved


def _check_format(corpus: Corpus) -> None:
    if "head" not in corpus.columns:
        cause = "a parser needs CoNLL-U or CoNLL-X, and this was read as plain columns"
        raise bad_file(corpus.path, cause, "Give a file with ten tab-separated columns")


def _chosen_columns(settings: Settings) -> list[str]:
    chosen = settings["input_columns"].lower().replace(",", " ").split()
    if not chosen or not set(chosen) <= set(INPUT_COLUMNS):
        raise InputError(
            f"--input-columns is {settings['input_columns']!r}, but must list some of "
            f"{','.join(INPUT_COLUMNS)}."
        )
    return [name for name in INPUT_COLUMNS if name in chosen]


def _encode(corpus: Corpus, state: Tree) -> Examples:
    attributes, columns = state["attributes"], state["columns"]
    spelt = ("form", "lemma") if state.get("normalises") else ()
    atoms = np.zeros((corpus.offsets[-1], len(attributes)), np.uint32)
    for place, attribute in enumerate(attributes):
        name, derive = ATTRIBUTES[attribute]
        if name in columns:
            column = plain_column(corpus.columns[name]) if name in spelt else corpus.columns[name]
            hashes = hash_strings([derive(text) for text in column.names])
            atoms[:, place] = hashes.astype(np.uint32)[column.ids]
    return {"offsets": corpus.offsets, "atoms": atoms}
