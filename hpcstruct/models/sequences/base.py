"""What the models that give each site of a sequence one label share."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.notes import note
from hpcstruct.core.options import Option
from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.dense import read_sequences
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, counted, quoted
from hpcstruct.formats.text.sentences.listed import listed_corpus
from hpcstruct.models.abilities import ChunkingModel, FixedLabelModel, ListModel, RankingModel
from hpcstruct.models.base import SCALES
from hpcstruct.models.blocks import BlockModel, Blocks, Size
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
from hpcstruct.models.sequences.features.scoring.dictionary import Dictionary
from hpcstruct.models.sequences.features.scoring.pruning import NO_PRUNING, pruning_of
from hpcstruct.models.sequences.features.scoring.scales import table_scales
from hpcstruct.models.sequences.features.templates.templates import EDGE
from hpcstruct.models.sequences.features.vocabulary.pairs import Sites
from hpcstruct.models.sequences.features.vocabulary.vocabulary import Vocabulary
from hpcstruct.models.sequences.inputs import SequenceInput, TemplateInput
from hpcstruct.models.sequences.labelled import Labelled, gold_column, no_labels
from hpcstruct.models.sequences.lists import dataset_of
from hpcstruct.models.text import KNOWLEDGE_OPTIONS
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
    """Its state has `input`, `labels` (their names) and `nodes` (the features of one label).

    Examples have `offsets` and the sites of `nodes`; those for training also int32 `gold`.
    An entry `allowed`, bool [sites, labels], confines inference to the labels that it marks.
    A model with `pruning` in its state gives each site one of its dictionary's `lists`.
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
        Option(
            "template",
            Path,
            None,
            "a file of CRF++ templates or Wapiti patterns, in place of the built-in features",
            is_fixed=True,
        ),
        *KNOWLEDGE_OPTIONS,
        Option("min_count", int, 1, "drop features seen fewer times than this", minimum=1),
        Option(
            "max_features",
            int,
            5_000_000,
            "keep this many of the commonest features; 0 keeps all",
            minimum=0,
        ),
        Option(
            "pairs",
            str,
            "frequent",
            "which labels a feature has weights for: those observed with it, all, "
            "or all if the feature is frequent",
            choices=("frequent", "observed", "all"),
            is_fixed=True,
        ),
        Option(
            "prune_from",
            int,
            100,
            "with this many labels or more, consider only each word's likely ones, and share "
            "weights between labels with the same parts; 0 never does",
            minimum=0,
            is_fixed=True,
        ),
        Option(
            "margin",
            float,
            0.0,
            "the lead over a rival that the perceptron and MIRA want for each wrong label",
            minimum=0,
            maximum=1e6,
            suits_learner=True,
        ),
    )

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.input: SequenceInput = _input_of(state["input"])
        self.labels: list[str] = state["labels"]
        if isinstance(self.input, TemplateInput) and "keys" not in state["nodes"]:
            keys = self.input.node_keys(state["nodes"]["origins"])
            self.state = state | {"nodes": state["nodes"] | {"keys": keys}}
        self.nodes = Vocabulary(self.state["nodes"])
        self.parts: list[str] = []
        self.pruning, self.dictionary = NO_PRUNING, None
        if "pruning" in state:
            self.parts = state["pruning"]["parts"]
            self.pruning = pruning_of(state["pruning"], len(self.labels))
            self.dictionary = Dictionary(state["pruning"]["dictionary"])
        self.margin = float(state["margin"])
        self.list_format = state["input"]["format"]
        self._last_note: str | None = None

    def stored_state(self) -> Tree:
        """Omit the features' hash keys: they would be half the file, and follow from the names."""
        if not isinstance(self.input, TemplateInput):
            return self.state
        nodes = {name: part for name, part in self.nodes.state.items() if name != "keys"}
        return self.state | {"nodes": nodes}

    def feature_scales(self, examples: Examples) -> Array | None:
        """Only the features of single labels can have values."""
        sites, table = sites_of("node", examples), self.nodes.table
        if SCALES in examples or not len(sites.values):
            return examples.get(SCALES)
        scales = np.ones(self.weight_count, np.float32)
        scales[table.first : self.nodes.end] = table_scales(sites, table)
        return scales

    @classmethod
    def read(cls, path: str, settings: Settings) -> Corpus:
        return read_sequences(path, settings.get("format"), settings.get("encoding"))

    @classmethod
    def choose_reading(cls, sample: Corpus, settings: Settings, old: Self | None) -> Tree:
        if old is not None:
            _check_kind(old.input, sample)
            return {"input": old.input.state}
        return {"input": load(INPUTS[sample.format]).choose(sample, settings, cls.has_edges).state}

    @classmethod
    def columns_read(cls, data: Corpus, settings: Settings) -> list[str]:
        reader = _input_of(settings["input"])
        _check_kind(reader, data)
        return reader.columns_read(data)

    @classmethod
    def entries_per_site(cls, sample: Corpus, settings: Settings) -> float:
        reader = _input_of(settings["input"])
        edges = len(reader.atom_counts(EDGE)) * cls.has_edges
        return edges + reader.entries_per_site(sample)

    @classmethod
    def search_state(cls, settings: Settings) -> Tree:
        return {"margin": settings["margin"]}

    @classmethod
    def labelled(cls, blocks: Blocks, settings: Settings) -> Labelled:
        """The first step of a survey: choose how to read the blocks, and list their labels."""
        chosen = settings if "input" in settings else cls.choose_reading(blocks[0], settings, None)
        return Labelled(blocks, _input_of(chosen["input"]), cls.max_labels, settings)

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

    def encode(self, data: Corpus) -> Examples:
        _check_kind(self.input, data)
        nodes = self.nodes.encode(self.input.nodes(data))
        return {"offsets": data.offsets, **stored_sites("node", nodes), **self.lists(data)}

    def lists(self, data: Corpus) -> Examples:
        if self.dictionary is None or not isinstance(self.input, TemplateInput):
            return {}
        return {"lists": self.dictionary.lists(self.input.words(data))}

    def outcomes_of(self, state: int) -> list[int]:
        """The outcomes of `nodes` whose weights add up to a state's score."""
        starts = self.pruning.part_starts[state : state + 2].tolist() or [0]
        return [state, *self.pruning.parts[slice(*starts)].tolist()]

    def describe(self) -> str:
        size = counted(len(self.labels), "label")
        size += ", pruned, " if "pruning" in self.state else ", "
        size += counted(len(self.nodes), "feature")
        return f"{self.input.describe()} ({size}{self.nodes.describe_dropped()})"

    def open_input(self, path: str, settings: Settings) -> Source:
        return self.input.open(path, settings)

    def render(self, data: Corpus, predicted: Array) -> Any:
        return self.input.render(data, Column(predicted[:, 0], self.labels))

    def tally(self, data: Corpus, predicted: Array) -> Tally:
        gold = self.gold(data)
        ratios = label_ratios(gold, Column(predicted[:, 0], self.labels), data.offsets)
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

    def size(self) -> Size:
        return Size(self.weight_count, len(self.nodes))

    def projected(self, half: Self, growth: float, sites: int, settings: Settings) -> Size:
        nodes = self.nodes.projected(half.nodes, growth, settings)
        others = self.weight_count - (self.nodes.end - self.nodes.table.first)
        return Size(nodes.weights + others, nodes.features)

    def gold(self, data: Corpus) -> Column:
        _check_kind(self.input, data)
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

    def named_weights(self, weights: Array) -> Iterator[tuple[str, tuple[str, ...], float]]:
        return self.named_node_weights(weights, self.labels)

    def named_node_weights(
        self, weights: Array, outcomes: list[str]
    ) -> Iterator[tuple[str, tuple[str, ...], float]]:
        """Each weight of `nodes` but the zeros: its feature's name, its outcome, its value."""
        names = self.input.node_names(self.nodes.state["origins"])
        outcomes = outcomes + [f"*{part}*" for part in self.parts]
        for row, outcome, weight in self.nodes.nonzero(weights):
            yield names[row], (outcomes[outcome],), weight


def _input_of(state: Tree) -> SequenceInput:
    return load(INPUTS[state["format"]])(state)


def _check_kind(reader: SequenceInput, data: Corpus) -> None:
    if data.format not in reader.formats:
        cause = f"this was read as {data.describe()}, but the model takes {reader.title}"
        raise bad_file(data.path, cause, "Give such a file, or name its format with --format")


def part_count(state: Tree) -> int:
    return len(state["pruning"]["parts"]) if "pruning" in state else 0


def stored_sites(prefix: str, sites: Sites) -> Examples:
    return {f"{prefix}_{name}": array for name, array in sites._asdict().items()}


def sites_of(prefix: str, examples: Examples) -> Sites:
    return Sites(
        examples[prefix + "_bounds"], examples[prefix + "_rows"], examples[prefix + "_values"]
    )
