"""The data that a program passes: paths, lists of examples, or pairs of inputs and answers."""

import os
from typing import Any

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Tree
from hpcstruct.formats.text.sentences.corpus import Column, counted, quoted, words_of
from hpcstruct.models.abilities import ListModel, ListTrainedModel, RawTextModel, class_with
from hpcstruct.models.base import Model
from hpcstruct.models.lists import Batch, as_sentences, check_lengths, listed
from hpcstruct.prediction.labelling import read_as_trained
from hpcstruct.prediction.spans import locate, sentence_texts

FilePath = str | os.PathLike[str]


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def labelled(model_class: type[Model], name: str, data: Any, format: str | None) -> Any:
    """The dataset of a pair (inputs, answers), or of sentences that hold their own labels."""
    reader = class_with(ListTrainedModel, model_class, f"{name} in memory")
    is_pair = isinstance(data, tuple) and len(data) == 2
    inputs = listed(name, data[0] if is_pair else data)
    answers = listed(f"the answers of {name}", data[1]) if is_pair else None
    if answers is not None and len(answers) != len(inputs):
        cause = f"there are {counted(len(inputs), 'example')}, but answers to {len(answers):,}"
        raise bad_file(name, cause, "Give a pair (X, y) of lists of one length")
    if not inputs:
        raise bad_file(name, "there are no examples", "Give at least one")
    return reader.from_lists(name, inputs, answers, format)


def unlabelled(model: ListModel, training: Tree, data: Any) -> Batch:
    """A file, or examples in the form that `model` takes."""
    if isinstance(data, Batch):
        return data
    if isinstance(model, RawTextModel) and isinstance(data, str) and not os.path.exists(data):
        raise bad_file(quoted(data), "there is no such file", "For raw text, call `annotate`")
    if is_path(data):
        return Batch(read_as_trained(model, training, os.fspath(data)))
    return model.batch_of("data", listed("data", data))


def spelt_sentences(batch: Batch, texts: Any) -> list[tuple[list[str], str]]:
    """The words and the text of each sentence that is not empty."""
    sentences = batch.split(words_of(batch.dataset))
    if not any(sentences):
        return [([], "")] * len(sentences)
    if texts is None:
        return list(zip(filter(None, sentences), sentence_texts(batch.dataset), strict=True))
    if len(texts := listed("texts", texts)) != len(sentences):
        cause = f"there are {counted(len(texts), 'text')} for {counted(len(sentences), 'sentence')}"
        raise bad_file("texts", cause, "Give one string for each sentence")
    for number, (words, text) in enumerate(zip(sentences, texts, strict=True)):
        if not isinstance(text, str) or locate(words, text) is None:
            cause = "this is not the sentence's words with only spaces between them"
            raise bad_file(f"texts[{number}]", cause, "Give the text that the words were cut from")
    return [pair for pair in zip(sentences, texts, strict=True) if pair[0]]


def fixed_column(batch: Batch, fixed: Any) -> Column:
    """Labels to keep, given for each word of each sentence; None leaves a word free."""
    rows = as_sentences("fixed", listed("fixed", fixed))
    words = batch.split(range(batch.offsets[-1]))
    if len(rows) != len(words):
        cause = f"there are labels for {counted(len(rows), 'sentence')}, not {len(words):,}"
        raise bad_file("fixed", cause, "Give a list for each sentence, with None for a free word")
    check_lengths("fixed", words, rows)
    return Column.of(["" if label is None else str(label) for row in rows for label in row])
