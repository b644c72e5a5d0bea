"""Annotating a program's texts, many at a time."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from hpcstruct.core.errors import InputError
from hpcstruct.core.types import Array
from hpcstruct.formats.text.layouts.documents import NOT_TEXT, Document, Passage
from hpcstruct.formats.text.reading import RAW_TEXT
from hpcstruct.formats.text.sentences.listed import kind_of
from hpcstruct.models.abilities import RawTextModel
from hpcstruct.models.stored import StoredModel
from hpcstruct.prediction.labelling import conllu_block

_BATCH_CHARACTERS = 100_000


def annotations(
    model: RawTextModel,
    weights: Array,
    texts: Iterable[str],
    conllu: bool,
    is_numbered: bool = True,
) -> Iterator[Any]:
    """Each text's sentences, or its CoNLL-U. If they are numbered, each text is a document."""
    batch: list[list[Passage]] = []
    size, whole = 0, "".join if conllu else list
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str) or (conllu and NOT_TEXT.search(text)):
            raise InputError(f"Text {number} is {kind_of(text)}. Give strings of valid characters.")
        document = Document.named(str(number)) if is_numbered else None
        passages = model.passages(iter([text]), True, weights, RAW_TEXT, document)
        batch.append(list(passages))
        if (size := size + len(text)) >= _BATCH_CHARACTERS:
            yield from map(whole, _annotated(model, weights, batch, conllu))
            batch, size = [], 0
    yield from map(whole, _annotated(model, weights, batch, conllu))


def _annotated(
    model: RawTextModel, weights: Array, batch: list[list[Passage]], conllu: bool
) -> Iterator[Any]:
    """Texts of one passage are labelled together, and longer ones a passage at a time."""
    for is_short, texts in itertools.groupby(batch, lambda passages: len(passages) == 1):
        if is_short:
            yield from _each(model, weights, [passages[0] for passages in texts], conllu, 0)
        for passages in () if is_short else texts:
            sentences: list[Any] = []
            for passage in passages:
                sentences += _each(model, weights, [passage], conllu, len(sentences))[0]
            yield sentences


def _each(
    model: RawTextModel, weights: Array, passages: list[Passage], conllu: bool, before: int
) -> list[list[Any]]:
    """Each passage's sentences, as lists of words or as text."""
    if not conllu:
        return model.annotated(passages, weights)
    found = model.tokenise(passages, weights, RAW_TEXT)
    if not found.sentence_count:
        return [[] for _ in passages]
    data = conllu_block(found.as_conllu(before, False), "the text").parse()
    predicted = StoredModel(model, weights, {}).predict(data)
    sentences = (each + "\n\n" for each in model.render(data, predicted).split("\n\n"))
    return [list(itertools.islice(sentences, count)) for count in found.sentence_counts()]
