"""A program's lists and arrays as the datasets that files give, and predictions as lists."""

import itertools
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.dense import DenseSequences
from hpcstruct.formats.grids.arrays import ArraySource
from hpcstruct.formats.text.attributes import AttributeSequences
from hpcstruct.formats.text.corpus import Column, counted
from hpcstruct.formats.text.listed import ListedCorpus, kind_of, place_of
from hpcstruct.models.base import Model
from hpcstruct.models.custom.model import OwnModel, Pairs
from hpcstruct.models.lattice.model import Lattice
from hpcstruct.models.sequences.base import SequenceModel
from hpcstruct.models.sequences.fixed_labels import FREE
from hpcstruct.models.trees.base import ParserModel

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Batch:
    """Data to label. `offsets` count empty sentences too, which `dataset` leaves out."""

    dataset: Any
    """None if there is no site at all."""
    offsets: list[int]

    def split(self, values: Any) -> list[Any]:
        """A value for each site, cut into the examples as they were given."""
        return [values[start:end] for start, end in itertools.pairwise(self.offsets)]


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def labelled(model_class: type[Model], name: str, data: Any, format: str | None) -> Any:
    """The dataset of a pair (inputs, answers), or of sentences that hold their own labels."""
    is_pair = isinstance(data, tuple) and len(data) == 2
    inputs = listed(name, data[0] if is_pair else data)
    answers = listed(f"the answers of {name}", data[1]) if is_pair else None
    if answers is not None and len(answers) != len(inputs):
        cause = f"there are {counted(len(inputs), 'example')}, but answers to {len(answers):,}"
        raise bad_file(name, cause, "Give a pair (X, y) of lists of one length")
    if not inputs:
        raise bad_file(name, "there are no examples", "Give at least one")
    if issubclass(model_class, OwnModel | Lattice):
        if answers is None:
            raise bad_file(name, "there are no answers", "Give a pair (X, y) of lists")
        is_own = issubclass(model_class, OwnModel)
        return Pairs(name, inputs, answers) if is_own else _grids(name, inputs, answers)
    sentences = as_sentences(name, inputs)
    if not any(map(len, sentences)):
        raise bad_file(name, "every sentence is empty", "Give at least one word")
    if answers is None:
        return ListedCorpus(name, sentences)
    if issubclass(model_class, ParserModel):
        remedy = "Give only the sentences, with head and deprel among each word's fields"
        raise bad_file(name, "a parser takes no pair (X, y)", remedy)
    labels = as_sentences(f"the answers of {name}", answers)
    check_lengths(name, sentences, labels)
    format = format or _format_of(sentences)
    if format == DenseSequences.format:
        return _dense(name, sentences, labels)
    texts = label_texts(f"the answers of {name}", labels)
    if format == AttributeSequences.format:
        return AttributeSequences.of(sentences, labels, name)
    if isinstance(_first_word(sentences), Mapping):
        remedy = "Give only the sentences, with the labels among each word's fields"
        raise bad_file(name, "CoNLL-U fields take no separate labels", remedy)
    return ListedCorpus(name, sentences, texts)


def format_of(model: Model) -> str | None:
    """How a model reads words that come with separate labels."""
    return model.input.state["format"] if isinstance(model, SequenceModel) else None


def unlabelled(model: Model, data: Any) -> Batch:
    """A file, or examples in the form that `model` takes."""
    name = "data"
    if is_path(data):
        dataset = model.read(os.fspath(data), {})
        return Batch(dataset, [] if isinstance(model, Lattice) else dataset.offsets.tolist())
    inputs = listed(name, data)
    if isinstance(model, Lattice):
        return Batch(_grids(name, inputs, []) if inputs else None, [])
    sentences = as_sentences(name, inputs)
    offsets = [0, *itertools.accumulate(map(len, sentences))]
    if not offsets[-1]:
        return Batch(None, offsets)
    if format_of(model) == DenseSequences.format:
        return Batch(_dense(name, sentences, None), offsets)
    if format_of(model) == AttributeSequences.format:
        return Batch(AttributeSequences.of(sentences, None, name), offsets)
    if isinstance(model, ParserModel) and isinstance(_first_word(sentences), str):
        sentences = [[{"form": word} for word in sentence] for sentence in sentences]
    return Batch(ListedCorpus(name, sentences), offsets)


def fixed_column(batch: Batch, fixed: Any) -> Column:
    """Labels to keep, given for each word of each sentence; None leaves a word free."""
    rows, words = (
        as_sentences("fixed", listed("fixed", fixed)),
        batch.split(range(batch.offsets[-1])),
    )
    if len(rows) != len(words):
        cause = f"there are labels for {counted(len(rows), 'sentence')}, not {len(words):,}"
        raise bad_file("fixed", cause, "Give a list for each sentence, with None for a free word")
    check_lengths("fixed", words, rows)
    return Column.of([FREE if label is None else str(label) for row in rows for label in row])


def answers(model: Model, batch: Batch, predicted: Array) -> list[Any]:
    """Each example's prediction, from int32 [sites, outputs]."""
    if isinstance(model, Lattice):
        return list(model.render(batch.dataset, predicted).values())
    if isinstance(model, ParserModel):
        tree = model.annotate(batch.dataset, predicted)
        arcs = zip(tree["head"].ids.tolist(), tree["deprel"].values(), strict=True)
        return batch.split(list(arcs))
    assert isinstance(model, SequenceModel)
    labels = Column(predicted[:, 0], model.labels)
    if isinstance(batch.dataset, DenseSequences):
        return batch.split(model.input.render(batch.dataset, labels))
    return batch.split(labels.values())


def listed(name: str, data: Any) -> list[Any]:
    if isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable):
        raise bad_file(name, f"this is {kind_of(data)}", "Give a list with an entry per example")
    return list(data)


def as_sentences(name: str, examples: list[Any]) -> list[Any]:
    """The examples as lists, tuples or arrays, though they came as generators."""
    if set(map(type, examples)) <= {list, tuple}:
        return examples
    for number, example in enumerate(examples):
        if isinstance(example, str | bytes | Mapping) or not isinstance(example, Iterable):
            cause = f"this is {kind_of(example)}, not a sentence"
            remedy = "Give a list of sentences, each a list with an entry per word"
            raise bad_file(f"{name}[{number}]", cause, remedy)
    return [np.asarray(each) if hasattr(each, "__array__") else list(each) for each in examples]


def check_lengths(name: str, sentences: Sequence[Any], labels: Sequence[Any]) -> None:
    for number, (sentence, row) in enumerate(zip(sentences, labels, strict=True)):
        if len(sentence) != len(row):
            cause = f"there are {counted(len(sentence), 'item')} and {counted(len(row), 'label')}"
            raise bad_file(f"{name}[{number}]", cause, "Give each item one label")


def label_texts(name: str, labels: Sequence[Any]) -> list[str]:
    texts = list(itertools.chain.from_iterable(labels))
    if set(map(type, texts)) != {str}:
        for site, text in enumerate(texts):
            if not isinstance(text, str):
                place = place_of(name, np.cumsum([0, *map(len, labels)]), site)
                raise bad_file(place, f"the label is {kind_of(text)}", "Give labels as text")
    return texts


def _first_word(sentences: list[Any]) -> Any:
    return next(sentence[0] for sentence in sentences if len(sentence))


def _format_of(sentences: list[Any]) -> str:
    word = _first_word(sentences)
    if isinstance(word, np.ndarray):
        return "columns" if word.dtype.kind in "OU" else DenseSequences.format
    if isinstance(word, list) and word and isinstance(word[0], numbers.Real):
        return DenseSequences.format
    return "columns" if isinstance(word, str | tuple) else AttributeSequences.format


def _dense(name: str, sentences: list[Any], labels: list[Any] | None) -> DenseSequences:
    kept = [number for number, sentence in enumerate(sentences) if len(sentence)]
    arrays = {"lengths": np.array([len(sentences[number]) for number in kept])}
    for key, parts in (("X", sentences), ("y", labels)):
        if parts is not None:
            arrays[key] = _as_array(name, [_as_array(name, parts[each]) for each in kept], True)
    return DenseSequences.of(name, arrays)


def _grids(name: str, inputs: list[Any], answers: list[Any]) -> Any:
    arrays = {
        f"{key}_{number}": _as_array(f"{name}[{number}]", grid)
        for key, grids in (("X", inputs), ("y", answers))
        for number, grid in enumerate(grids)
    }
    grids = ArraySource(name, arrays=arrays).read()
    if len(grids) != len(inputs):
        remedy = "Give each as X [height, width, features] and y [height, width]"
        raise bad_file(name, "a grid has too many axes", remedy)
    return grids


def _as_array(name: str, values: Any, joined: bool = False) -> Array:
    try:
        array = np.concatenate(values) if joined else np.asarray(values)
        return np.array(array.tolist()) if array.dtype == object else array
    except (TypeError, ValueError):
        remedy = "Give arrays of numbers, with the same features at every site"
        raise bad_file(name, "the shapes do not agree", remedy) from None
