"""A program's sentences of words, feature dicts or vectors, as the datasets that files give."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.formats.dense import dense_corpus
from hpcstruct.formats.text.sentences.attributes import attribute_corpus
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.formats.text.sentences.listed import kind_of, listed_corpus
from hpcstruct.models.lists import as_array, first_word


def dataset_of(
    name: str, sentences: list[Any], labels: list[Any] | None, format: str | None
) -> Corpus:
    """Without a `format`, the type of the first word decides how all are read."""
    format = format or _format_of(sentences)
    if format == "arrays":
        return _dense(name, sentences, labels)
    texts = None if labels is None else _label_texts(f"the answers of {name}", labels)
    if format == "crfsuite":
        return attribute_corpus(sentences, labels, name)
    if labels is not None and isinstance(first_word(sentences), Mapping):
        remedy = "Give only the sentences, with the labels among each word's fields"
        raise bad_file(name, "CoNLL-U fields take no separate labels", remedy)
    return listed_corpus(name, sentences, texts)


def _label_texts(name: str, labels: Sequence[Any]) -> list[str]:
    texts = list(itertools.chain.from_iterable(labels))
    if set(map(type, texts)) != {str}:
        for number, row in enumerate(labels):
            for site, text in enumerate(row):
                if not isinstance(text, str):
                    cause = f"the label is {kind_of(text)}"
                    raise bad_file(f"{name}[{number}][{site}]", cause, "Give labels as text")
    return texts


def _format_of(sentences: list[Any]) -> str:
    word = first_word(sentences)
    if isinstance(word, np.ndarray):
        return "columns" if word.dtype.kind in "OU" else "arrays"
    if isinstance(word, list) and word and isinstance(word[0], numbers.Real):
        return "arrays"
    return "columns" if isinstance(word, str | tuple) else "crfsuite"


def _dense(name: str, sentences: list[Any], labels: list[Any] | None) -> Corpus:
    kept = [number for number, sentence in enumerate(sentences) if len(sentence)]
    arrays = {"lengths": np.array([len(sentences[number]) for number in kept])}
    for key, parts in (("X", sentences), ("y", labels)):
        if parts is not None:
            arrays[key] = as_array(name, [as_array(name, parts[each]) for each in kept], True)
    return dense_corpus(name, arrays)
