"""What the models that give each site of a sequence one label share."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.notes import note
from hpcstruct.core.options import Option
from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.dense import read_sequences
from hpcstruct.formats.text.sentences.column import BLANK
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, quoted
from hpcstruct.formats.text.sentences.listed import listed_corpus
from hpcstruct.formats.text.sentences.unknown import Blanks
from hpcstruct.models.abilities import ChunkingModel, FixedLabelModel, ListModel, RankingModel
from hpcstruct.models.blocks import BlockModel, Blocks
from hpcstruct.models.lists import (
    Batch,
    as_sentences,
    check_lengths,
    sentence_batch,
    sentences_to_learn,
)
from hpcstruct.models.sequences import fixed_labels
from hpcstruct.models.sequences.chunks import chunks_of
from hpcstruct.models.sequences.features.one_sentence import keyed_sentence
from hpcstruct.models.sequences.inputs import SequenceInput, TemplateInput
from hpcstruct.models.sequences.labelled import Labelled, gold_column, no_labels
from hpcstruct.models.sequences.lists import dataset_of
from hpcstruct.models.text import TEXT_OPTIONS
from hpcstruct.scoring.chunk_notes import first_non_tag
from hpcstruct.scoring.labels import Ratios, are_chunk_tags, label_ratios

INPUTS = {
    "conllu": "models.sequences.inputs:TemplateInput",
    "columns": "models.sequences.inputs:TemplateInput",
    "jsonl": "models.sequences.inputs:TemplateInput",
    "crfsuite": "models.sequences.given_features:AttributeInput",
    "arrays": "models.sequences.given_features:DenseInput",
}
"""How each format of training data is read."""

ALL_ALLOWED = np.zeros((0, 0), bool)


class Tally(NamedTuple):
    """One block's scores, its gold labels, and why they may give no chunk F1."""

    ratios: Ratios
    names: list[str]
    note: str | None = None
    place: tuple[str, str] = ("", "")
    """The file and the column of the labels."""


class SequenceModel(BlockModel, ListModel, RankingModel, FixedLabelModel, ChunkingModel):
    """Its state has `input` and `labels` (their names). A subclass says where scores come from.

    Examples for training have int32 `gold`. An entry `allowed`, bool [sites, labels], confines
    inference to the labels that it marks.
    """

    max_labels: ClassVar[int]
    has_edges: ClassVar[bool]
    """Whether it can use features of label pairs."""
    options: ClassVar[tuple[Option, ...]] = (
        Option(
            "label",
            str,
            "",
            "the column to predict, or one key as in misc:name (default: upos, or the last column)",
            is_fixed=True,
        ),
        Option(
            "input_columns",
            str,
            "",
            "the columns that a tagger reads, with commas (default: form, or all but the label)",
            is_fixed=True,
        ),
        *TEXT_OPTIONS,
    )

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.input: SequenceInput = input_of(state["input"])
        self.labels: list[str] = state["labels"]
        self.list_format = state["input"]["format"]
        self._last_note: str | None = None

    @classmethod
    def read(cls, path: str, settings: Settings) -> Corpus:
        return read_sequences(path, settings.get("format"), settings.get("encoding"))

    @classmethod
    def choose_reading(cls, sample: Corpus, settings: Settings, old: Self | None) -> Tree:
        if old is not None:
            check_kind(old.input, sample)
            return {"input": old.input.state}
        return {"input": load(INPUTS[sample.format]).choose(sample, settings, cls.has_edges).state}

    @classmethod
    def columns_read(cls, data: Corpus, settings: Settings) -> list[str]:
        reader = input_of(settings["input"])
        check_kind(reader, data)
        names = reader.columns_read(data)
        has_key = any(name.startswith("feats:") for name in names[:1])
        return list(dict.fromkeys([*names, "feats"])) if has_key else names

    @classmethod
    def blanks(cls, sample: Corpus, settings: Settings) -> Blanks | None:
        name = input_of(settings["input"]).label_column(sample)
        has_labels = sample.schema.word_column and name in sample.columns
        is_wanted = settings["skip_unknown"] and not settings.get("unknown_label")
        return Blanks.of(sample, name) if has_labels and is_wanted else None

    @classmethod
    def labelled(cls, blocks: Blocks, settings: Settings) -> Labelled:
        """The first step of a survey: choose how to read the blocks, and list their labels."""
        chosen = settings if "input" in settings else cls.choose_reading(blocks[0], settings, None)
        return Labelled(blocks, input_of(chosen["input"]), cls.max_labels, settings)

    def has_setting(self, key: str, value: Any, before: Any) -> bool:
        """A default may be spelt out, and a template file may have moved or changed."""
        reader = self.input.state
        if key == "template":
            return isinstance(self.input, TemplateInput) and reader[
                "templates"
            ] == self.input.with_defaults(value, True)
        if value == before or key not in ("label", "input_columns"):
            return bool(value == before)
        own = [reader.get("label", "")] if key == "label" else reader.get("inputs", [""])
        return bool(value.lower().replace(",", " ").split() == [name.lower() for name in own])

    @classmethod
    def from_lists(
        cls, name: str, inputs: list[Any], answers: list[Any] | None, format: str | None
    ) -> Corpus:
        sentences = sentences_to_learn(name, inputs)
        if answers is None:
            return listed_corpus(name, sentences)
        labels = as_sentences(f"the answers of {name}", answers)
        check_lengths(name, sentences, labels)
        return dataset_of(name, sentences, labels, format)

    def batch_of(self, name: str, inputs: list[Any]) -> Batch:
        is_one = len(inputs) == 1 and type(inputs[0]) is list and self.list_format == "crfsuite"
        if is_one and (sentence := keyed_sentence(inputs[0])):
            return Batch(sentence, [0, len(inputs[0])])
        return sentence_batch(name, inputs, lambda s: dataset_of(name, s, None, self.list_format))

    def made_up_examples(self) -> list[Any]:
        return [[self.input.made_up_site()] * 2]

    def to_lists(self, batch: Batch, predicted: Array) -> list[Any]:
        if batch.dataset.format == "arrays":
            return batch.split(self.render(batch.dataset, predicted))
        return batch.split(list(map(self.labels.__getitem__, predicted[:, 0].tolist())))

    def open_input(self, path: str, settings: Settings) -> Source:
        return self.input.open(path, settings)

    def render(self, data: Corpus, predicted: Array) -> Any:
        return self.input.render(data, Column(predicted[:, 0], self.labels))

    def tally(self, data: Corpus, predicted: Array) -> Tally:
        gold = self.gold(data)
        ratios = label_ratios(gold, Column(predicted[:, 0], self.labels), data.offsets)
        if BLANK in gold.names and BLANK not in self.labels and len(gold.names) > 1:
            ratios["accuracy"] = ratios["accuracy"][0], int(np.sum(gold.ids_in([BLANK]) < 0))
        text = first_non_tag(data, gold, "there is no chunk F1")
        return Tally(ratios, gold.names, text, (data.path, self.input.label_column(data)))

    def scores(self, tallies: list[Tally]) -> dict[str, float]:
        scores = super().scores([each.ratios for each in tallies])
        names = list({name for each in tallies for name in each.names})
        if names == ["_"] and tallies[0].place[1]:
            raise no_labels(*tallies[0].place)
        if are_chunk_tags(names):
            return scores
        text = next((each.note for each in tallies if each.note), None)
        if text and text != self._last_note:
            note(text)
        self._last_note = text
        return {"accuracy": scores["accuracy"]}

    def gold(self, data: Corpus) -> Column:
        check_kind(self.input, data)
        return gold_column(self.input, data)

    @abstractmethod
    def n_best(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        """Up to `count` label sequences, int32 [count, sites], and their scores, best first."""

    def best_answers(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> list[Tree]:
        paths, scores = self.n_best(examples, example, weights, count)
        return [
            {"score": score, "labels": [self.labels[label] for label in path]}
            for path, score in zip(paths.tolist(), scores.tolist(), strict=True)
        ]

    def require_chunks(self, asker: str) -> None:
        if not are_chunk_tags(self.labels):
            shown = ", ".join(map(quoted, self.labels[:4]))
            raise InputError(
                f"{asker} needs chunk tags, such as B-PER, I-PER and O, but the model's labels are "
                f"{shown}, ... Train on such tags."
            )

    def chunks(self, examples: Examples, example: int, weights: Array) -> list[Tree]:
        return chunks_of(Column(self.n_best(examples, example, weights, 1)[0][0], self.labels))

    def with_fixed_labels(
        self, data: Corpus, examples: Examples, weights: Array, fixed: Column | None
    ) -> Examples:
        if fixed is None:
            fixed = fixed_labels.labels_in(data, self.input.label_column(data), self.labels)
        allowed = fixed_labels.allowed_labels(data, fixed, self.labels)
        examples = {**examples, "allowed": allowed}
        sentences = np.searchsorted(data.offsets, np.flatnonzero(~allowed.all(1)), "right") - 1
        for sentence in np.unique(sentences).tolist():
            if not len(self.n_best(examples, sentence, weights, 1)[0]):
                cause = "no legal sequence of chunk tags fits the labels fixed in this sentence"
                remedy = "Correct them, or train with --tag-scheme none"
                raise data.refusal(data.offsets[sentence], cause, remedy)
        return examples

    def label_names(self) -> list[str]:
        return self.labels


def input_of(state: Tree) -> SequenceInput:
    return load(INPUTS[state["format"]])(state)


def check_kind(reader: SequenceInput, data: Corpus) -> None:
    if data.format not in reader.formats:
        cause = f"this was read as {data.describe()}, but the model takes {reader.title}"
        raise bad_file(data.path, cause, "Give such a file, or name its format with --format")
