"""Telling a cell that nobody filled in from one whose value is `_`, and leaving such words out."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.corpus import Corpus, first_text_column

_ALWAYS_FILLED = ("lemma", "upos", "xpos", "head", "deprel")
_IMPROBABLE = 0.01
_FREQUENT = 5


class Blanks(NamedTuple):
    """How to read `_` in the columns that a model learns. It is chosen once, from a sample."""

    names: tuple[str, ...]
    is_value: bool = False
    """Whether `_` is an answer, as FEATS has for a word without features."""
    feats_share: float = 0.0
    """If positive, that is the share of such words in sentences that have features."""

    @classmethod
    def of(cls, sample: Corpus, name: str) -> Self:
        if name in sample.unknown or (sample.format == "conllu" and name in _ALWAYS_FILLED):
            return cls((name,))
        has_feats = sample.format == "conllu" and name.partition(":")[0] == "feats"
        is_blank = sample.is_unknown(name := "feats" if has_feats else name)
        is_labelled = ~whole_sentences(sample, is_blank)
        if has_feats:
            share = (is_blank[is_labelled].sum() + 1) / (is_labelled.sum() + 2)
            return cls((name,), True, float(share))
        return cls((name,), _follows_the_words(sample, name, is_blank, is_labelled))

    def unknown(self, corpus: Corpus) -> Array:
        """Bool [words]. A sentence lacks FEATS if its file does, or chance does not explain it."""
        is_blank = np.any([corpus.is_unknown(name) for name in self.names], axis=0)
        if not self.is_value:
            return is_blank
        if not self.feats_share:
            return np.zeros_like(is_blank)
        lengths, files = np.diff(corpus.offsets), corpus.origin.files
        is_bare = np.logical_and.reduceat(is_blank, corpus.offsets[:-1])
        is_sure = self.feats_share**lengths < _IMPROBABLE
        by_file = np.isin(files, files[is_sure]) & ~np.isin(files, files[~is_bare])
        return np.repeat(is_bare & (is_sure | by_file), lengths)

    def known_part(self, corpus: Corpus) -> Corpus:
        """The runs of words that have an answer, each as a sentence. Trees are kept only whole."""
        if not (is_known := ~self.unknown(corpus)).all() and "head" in self.names:
            is_known = whole_sentences(corpus, is_known)
        if is_known.all():
            return corpus
        cuts = np.union1d(corpus.offsets, np.flatnonzero(np.diff(is_known)) + 1)
        known = cut_up(corpus, cuts).taken(is_known[cuts[:-1]])
        return replace(known, left_out=int(np.count_nonzero(~is_known)))


def unknown_cells(treebank: Corpus, name: str) -> Array:
    """Bool [words], for a whole treebank. A few sentences may have no features by chance."""
    is_unknown = Blanks.of(treebank, name).unknown(treebank)
    return is_unknown & (name != "feats" or is_unknown.mean() > _IMPROBABLE)


def whole_sentences(corpus: Corpus, is_true: Array) -> Array:
    """Bool [words]: whether this holds for every word of the sentence."""
    return np.repeat(np.logical_and.reduceat(is_true, corpus.offsets[:-1]), np.diff(corpus.offsets))


def cut_up(corpus: Corpus, offsets: Array) -> Corpus:
    """The same words in shorter sentences. `offsets` include the corpus's own."""
    owners = np.searchsorted(corpus.offsets, offsets[:-1], "right") - 1
    origin = corpus.origin._replace(files=corpus.origin.files[owners])
    return replace(corpus, offsets=offsets, origin=origin)


def _follows_the_words(sample: Corpus, name: str, is_blank: Array, is_labelled: Array) -> bool:
    """Whether `_` is a label like any other. Gaps in the annotation strike any word alike."""
    blanks, names = is_blank[is_labelled], sample.columns[name].names
    if not blanks.any() or ("O" in names and any(each[:2] in ("B-", "I-") for each in names)):
        return False
    words = sample.columns[first_text_column(sample)].ids[is_labelled]
    counts, empty = np.bincount(words), np.bincount(words, blanks)
    counts, empty = counts[counts >= _FREQUENT], empty[counts >= _FREQUENT]
    by_word = np.minimum(empty, counts - empty).sum()
    return bool(by_word <= 0.5 * min(empty.sum(), counts.sum() - empty.sum()) + _FREQUENT)
