"""Pairing the words of two files, which may split one text into different tokens and sentences.

The rules are those of the scorer of Universal Dependencies, against which the tests check them.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.layouts.documents import TOKEN_ROW
from hpcstruct.formats.text.scanning.decoding import split_lines
from hpcstruct.formats.text.sentences.column import Column, offsets_of
from hpcstruct.formats.text.sentences.corpus import Corpus, counted, quoted
from hpcstruct.scoring.tallies import Tallies, by_sentence, f1_tally

_SAME_TEXT = "Predict from the gold file, so that both have the same sentences and words"


class Alignment(NamedTuple):
    partners: Array
    """For each gold word, the predicted word that is the same piece of the text, or -1."""
    offsets: Array
    """Those of the gold sentences."""
    predicted_offsets: Array
    """The predicted words, by the gold sentence in which they start."""

    @classmethod
    def of_same_words(cls, offsets: Array) -> Self:
        return cls(np.arange(offsets[-1]), offsets, offsets)

    def facing(self, values: Array) -> Array:
        """Each gold word's partner's value, or -1."""
        return np.where(self.partners >= 0, values[self.partners], -1)

    def agree(self, gold: Column, predicted: Column) -> Array:
        return self.facing(predicted.ids_in(gold.names)) == gold.ids

    def tally(self, is_right: Array, marks: tuple[Array, Array] | None = None) -> Array:
        """F1, of all the words or of the gold and predicted ones that have `marks`."""
        sides = self.offsets, self.predicted_offsets
        if marks is None:
            return f1_tally(by_sentence(is_right, self.offsets), *map(np.diff, sides))
        right = by_sentence(is_right & marks[0], self.offsets)
        return f1_tally(right, *map(by_sentence, marks, sides))


class Spelling(NamedTuple):
    """A treebank's characters without its spaces, and where its parts lie among them."""

    text: str
    tokens: Array  # [tokens + 1]: each token's start, and the end of the last
    sentences: Array  # [sentences + 1], likewise
    starts: Array  # [words]: the start of the word's token
    ends: Array  # [words]
    is_part: Array  # bool [words]: whether that is a multiword token

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        forms, place = corpus.columns["form"].values(), 1 + list(corpus.columns).index("form")
        texts, is_part = [], []
        owners: list[int] = []
        left = 0  # How many words of a multiword token are still to come.
        for line in split_lines(nfc(corpus.render({}))):
            if not (row := TOKEN_ROW.match(line)):
                left = left if line.strip() else 0
            elif row[2]:
                texts.append(line.strip().split("\t" if "\t" in line else None)[place])
                left = int(row[2]) - int(row[1]) + 1
            else:
                if left <= 0:
                    texts.append(forms[len(owners)])
                owners.append(len(texts) - 1)
                is_part.append(left > 0)
                left -= 1
        texts = ["".join(text.split()) for text in texts]
        tokens = offsets_of(np.array(list(map(len, texts))))
        starts, ends = tokens[owners], tokens[1:][owners]
        sentences = np.append(starts[corpus.offsets[:-1]], tokens[-1])
        return cls("".join(texts), tokens, sentences, starts, ends, np.array(is_part))


def align(gold: Corpus, predicted: Corpus, wanted: Spelling, found: Spelling) -> Alignment:
    """Of two treebanks whose spellings have the same text."""
    partners = np.full(gold.offsets[-1], -1)
    for word, partner in _pairs(_words(gold, wanted), _words(predicted, found)):
        partners[word] = partner
    firsts = np.searchsorted(found.starts, wanted.sentences[:-1])
    return Alignment(partners, gold.offsets, np.append(firsts, len(found.starts)))


def splitting_tallies(wanted: Spelling, found: Spelling, alignment: Alignment) -> Tallies:
    def of_spans(gold: Array, predicted: Array) -> Array:
        same = np.minimum(np.searchsorted(predicted, gold[:-1]), len(predicted) - 2)
        is_right = (predicted[same] == gold[:-1]) & (predicted[same + 1] == gold[1:])
        own, given = (np.searchsorted(each, wanted.sentences) for each in (gold, predicted))
        return f1_tally(by_sentence(is_right, own), np.diff(own), np.diff(given))

    return {
        "tokens": of_spans(wanted.tokens, found.tokens),
        "sentences": of_spans(wanted.sentences, found.sentences),
        "words": alignment.tally(alignment.partners >= 0),
    }


class _Word(NamedTuple):
    start: int
    end: int
    is_part: bool
    form: str


def _words(corpus: Corpus, spelling: Spelling) -> list[_Word]:
    places = (each.tolist() for each in (spelling.starts, spelling.ends, spelling.is_part))
    return list(map(_Word, *places, corpus.columns["form"].mapped(str.lower).values()))


def _pairs(gold: list[_Word], predicted: list[_Word]) -> Iterator[tuple[int, int]]:
    """Plain tokens pair by their places, and the words round a multiword token by their forms."""
    g = p = 0
    while g < len(gold) and p < len(predicted):
        wanted, found = gold[g], predicted[p]
        if wanted.is_part or found.is_part:
            own, given = _stretch(gold, predicted, g, p)
            forms = [gold[n].form for n in own], [predicted[n].form for n in given]
            yield from ((own[a], given[b]) for a, b in _common_subsequence(*forms))
            g, p = own.stop, given.stop
        elif (wanted.start, wanted.end) == (found.start, found.end):
            yield g, p
            g, p = g + 1, p + 1
        elif wanted.start <= found.start:
            g += 1
        else:
            p += 1


def _stretch(gold: list[_Word], predicted: list[_Word], g: int, p: int) -> tuple[range, range]:
    """The words of each side from these on, until no multiword token of either is left open."""
    opener = gold[g] if gold[g].is_part else predicted[p]
    sides, firsts, end = (gold, predicted), [g, p], opener.end
    for side, word in enumerate((gold[g], predicted[p])):
        if not word.is_part and word.start < opener.start:
            firsts[side] += 1
    stops = firsts.copy()
    while True:
        coming = {side: sides[side][n] for side, n in enumerate(stops) if n < len(sides[side])}
        if not any(w.start < end if w.is_part else w.end <= end for w in coming.values()):
            return range(firsts[0], stops[0]), range(firsts[1], stops[1])
        side = min(coming, key=lambda side: coming[side].start)
        if coming[side].is_part:
            end = max(end, coming[side].end)
        stops[side] += 1


def _common_subsequence(first: list[str], second: list[str]) -> Iterator[tuple[int, int]]:
    """The places of a longest one. On a tie, a word of `first` is passed over."""
    longest = [[0] * (len(second) + 1) for _ in range(len(first) + 1)]
    for a in reversed(range(len(first))):
        for b in reversed(range(len(second))):
            without = max(longest[a + 1][b], longest[a][b + 1])
            longest[a][b] = longest[a + 1][b + 1] + 1 if first[a] == second[b] else without
    a = b = 0
    while longest[a][b]:
        if first[a] == second[b]:
            yield a, b
            a, b = a + 1, b + 1
        elif longest[a + 1][b] == longest[a][b]:
            a += 1
        else:
            b += 1


def require_same_words(gold: Corpus, predicted: Corpus, words: str | None) -> None:
    """Refuse files that differ in their sentence boundaries or in the column named `words`."""
    shared = min(gold.offsets[-1], predicted.offsets[-1])
    opens = [np.isin(np.arange(shared), each.offsets) for each in (gold, predicted)]
    other_word = np.zeros(shared, bool)
    if words is not None:
        wanted, found = gold.columns[words], predicted.columns[words]
        other_word = found.ids_in(wanted.names)[:shared] != wanted.ids[:shared]
    for word in np.flatnonzero(other_word | (opens[0] != opens[1]))[:1].tolist():
        there = f"line {gold.line_of(word)} of {gold.path}"
        if other_word[word]:
            texts = [quoted(column.names[column.ids[word]]) for column in (found, wanted)]
            cause = f"the word is {texts[0]}, but {texts[1]} on {there}"
        elif opens[1][word]:
            cause = f"a sentence starts here, but not on {there}"
        else:
            cause = f"a sentence goes on here, but a new one starts on {there}"
        raise predicted.refusal(word, cause, _SAME_TEXT)
    if gold.offsets[-1] != predicted.offsets[-1]:
        short, long = sorted((gold, predicted), key=lambda corpus: corpus.offsets[-1])
        cause = (
            f"the file ends after {counted(shared, 'word')}, "
            f"but {long.path} goes on at line {long.line_of(shared)}"
        )
        raise short.refusal(shared - 1, cause, _SAME_TEXT)
