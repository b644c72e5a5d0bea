"""Checking the lists and arrays that a program gives in place of a file."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.corpus import Corpus, counted
from hpcstruct.formats.text.sentences.listed import kind_of, listed_corpus


@dataclass(frozen=True)
class Batch:
    """Data to label."""

    dataset: Any
    """None if there is no site at all."""
    listed_offsets: list[int] | None = None
    """Where each given sentence starts, the empty ones too, which `dataset` leaves out."""

    @property
    def offsets(self) -> list[int]:
        return self.listed_offsets or self.dataset.offsets.tolist()

    def split(self, values: Any) -> list[Any]:
        """A value for each site, cut into the examples as they were given."""
        return [values[start:end] for start, end in itertools.pairwise(self.offsets)]


def required(name: str, answers: list[Any] | None) -> list[Any]:
    if answers is None:
        raise bad_file(name, "there are no answers", "Give a pair (X, y) of lists")
    return answers


def sentences_to_learn(name: str, inputs: list[Any]) -> list[Any]:
    sentences = as_sentences(name, inputs)
    if not any(map(len, sentences)):
        raise bad_file(name, "every sentence is empty", "Give at least one word")
    return sentences


def sentence_batch(name: str, inputs: list[Any], corpus_of: Callable[[list[Any]], Corpus]) -> Batch:
    sentences = as_sentences(name, inputs)
    offsets = [0, *itertools.accumulate(map(len, sentences))]
    return Batch(corpus_of(sentences) if offsets[-1] else None, offsets)


def treebank_batch(name: str, inputs: list[Any]) -> Batch:
    """For a model of CoNLL-U, to which a word that is plain text is a FORM."""

    def corpus_of(sentences: list[Any]) -> Corpus:
        if isinstance(first_word(sentences), str):
            sentences = [[{"form": word} for word in sentence] for sentence in sentences]
        return listed_corpus(name, sentences)

    return sentence_batch(name, inputs, corpus_of)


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


def first_word(sentences: list[Any]) -> Any:
    return next(sentence[0] for sentence in sentences if len(sentence))


def as_array(name: str, values: Any, joined: bool = False) -> Array:
    try:
        array = np.concatenate(values) if joined else np.asarray(values)
        return np.array(array.tolist()) if array.dtype == object else array
    except (TypeError, ValueError):
        remedy = "Give arrays of numbers, with the same features at every site"
        raise bad_file(name, "the shapes do not agree", remedy) from None
