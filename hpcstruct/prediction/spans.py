"""A tagger's chunks as spans of words and of text."""

from collections.abc import Sequence
from itertools import pairwise

from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.sentences.corpus import Corpus, words_of
from hpcstruct.models.abilities import ChunkingModel, having
from hpcstruct.models.base import Model


def chunker_of(model: Model, asker: str) -> ChunkingModel:
    chunker = having(ChunkingModel, model, asker)
    chunker.require_chunks(asker)
    return chunker


def sentence_texts(corpus: Corpus) -> list[str]:
    """Each sentence as its file spells it, or else its words joined by spaces."""
    words, texts = words_of(corpus), []
    for text, (first, end) in zip(corpus.texts(), pairwise(corpus.offsets), strict=True):
        own = words[first:end]
        texts.append(text if text and locate(own, text) else " ".join(own))
    return texts


def spans_of(
    model: ChunkingModel,
    examples: Examples,
    example: int,
    weights: Array,
    words: Sequence[str],
    text: str,
    in_document: Sequence[tuple[int, int] | None] = (),
) -> list[Tree]:
    """`words` are those of the sentence, which must occur in `text`, or empty if it has none.

    Offsets are into `text`, unless the words' places `in_document` are known.
    """
    places, spans = locate(words, text) or [], model.chunks(examples, example, weights)
    for span in spans if places else ():
        first, end = span["word_start"], span["word_end"]
        start, stop = places[first][0], places[end - 1][1]
        span |= {"words": list(words[first:end]), "text": text[start:stop]}
        if in_document and (opening := in_document[first]) and (closing := in_document[end - 1]):
            start, stop = opening[0], closing[1]
        span |= {"start": start, "end": stop}
    return spans


def locate(words: Sequence[str], text: str) -> list[tuple[int, int]] | None:
    """Each word's start and end, or None unless only spaces lie before and between them."""
    places, end = [], 0
    for word in words:
        start = end
        while text[start : start + 1].isspace() and not text.startswith(word, start):
            start += 1
        # Words are read in composed form, in which they can be shorter than in the text.
        stops = range(start + len(word), min(start + 4 * len(word), len(text)) + 1)
        end = next((n for n in stops if nfc(text[start:n]) == word), -1)
        if end < 0:
            return None
        places.append((start, end))
    return places
