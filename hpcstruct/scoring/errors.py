"""The list of wrong sentence breaks, words, chunks, labels and arcs, each with its place."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.sentences.corpus import Corpus, quoted
from hpcstruct.scoring.alignment import Spelling, align
from hpcstruct.scoring.details import shown
from hpcstruct.scoring.evaluation import Evaluation, LabelPair
from hpcstruct.scoring.labels import find_chunks
from hpcstruct.scoring.treebanks import ROOT, head_words

Wrong = tuple[int, int, str, str | None, str | None]
"""The first word, the end, the kind of error, and the gold and predicted values."""


def list_errors(found: Evaluation) -> list[dict[str, Any]]:
    """JSON values, in the order of the gold file."""
    if found.corpora is None:
        raise InputError("--errors lists words, and grids have none. Use --details instead.")
    gold, predicted = found.corpora
    wrong: list[Wrong] = []
    if found.spellings is not None:
        wrong += _wrong_breaks(*found.spellings)
        wrong += _wrong_words(gold, predicted, *found.spellings)
    if (labels := found.labels) is not None:
        wrong += _wrong_chunks(labels) if labels.has_chunks else _wrong_labels(labels)
    if found.relations is not None:
        wrong += _wrong_arcs(found.relations, gold, predicted)
    words = gold.columns[found.words].values() if found.words else []
    errors = []
    for first, end, kind, wanted, given in sorted(wrong, key=lambda each: each[:2]):
        sentence = int(np.searchsorted(gold.offsets, first, side="right"))
        start, stop = gold.offsets[sentence - 1 : sentence + 1].tolist()
        errors.append(
            {
                "kind": kind,
                "line": gold.line_of(first) if gold.origin.unit == "line" else None,
                "sentence": sentence,
                "first": first - start + 1,
                "last": min(end, stop) - start,
                "words": " ".join(words[first:end]),
                "gold": wanted,
                "predicted": given,
                "text": " ".join(words[start:stop]),
            }
        )
    return errors


def as_text(errors: list[dict[str, Any]]) -> Iterator[str]:
    """A paragraph for each sentence that has errors."""
    for (sentence, text), own in itertools.groupby(errors, lambda e: (e["sentence"], e["text"])):
        lines = [f"sentence {sentence}" + (f": {shown(text)}" if text else "")]
        for error in own:
            place = f"line {error['line']}" if error["line"] else f"item {error['first']}"
            words = quoted(error["words"]) if text else f"items {error['first']}-{error['last']}"
            wanted, given = (
                "no such chunk" if error[key] is None else shown(error[key] or "chunk")
                for key in ("gold", "predicted")
            )
            lines.append(f"  {place}: {words}: gold {wanted}, predicted {given}")
        yield "\n".join(lines)


def _wrong_chunks(pair: LabelPair) -> Iterator[Wrong]:
    types: dict[str, int] = {}
    sides = []
    for column in pair.gold, pair.predicted:
        ends, kinds = find_chunks(column, pair.alignment.offsets, types)
        names, firsts = list(types), np.flatnonzero(ends).tolist()
        sides.append({(first, int(ends[first])): names[kinds[first]] for first in firsts})
    gold, predicted = sides
    for span in gold | predicted:
        if gold.get(span) != predicted.get(span):
            yield *span, "chunk", gold.get(span), predicted.get(span)


def _wrong_labels(pair: LabelPair) -> Iterator[Wrong]:
    names, gold, predicted = pair.numbered()
    predicted = pair.alignment.facing(predicted)
    for word in np.flatnonzero((gold != predicted) & (predicted >= 0)).tolist():
        yield word, word + 1, "label", names[gold[word]], names[predicted[word]]


def _wrong_arcs(pair: LabelPair, gold: Corpus, predicted: Corpus) -> Iterator[Wrong]:
    """Heads are numbered as in the gold sentence, and one that is no word of it is `?`."""
    names, wanted, found = pair.numbered()
    found, partners = pair.alignment.facing(found), pair.alignment.partners.tolist()
    gold_words = {partner: word for word, partner in enumerate(partners)}
    gold_heads, heads = gold.heads(), head_words(predicted).tolist()
    is_right = (wanted == found) & pair.may_be_right
    for word in np.flatnonzero(~is_right & (found >= 0)).tolist():
        sentence = np.searchsorted(gold.offsets, word, side="right")
        start, stop = gold.offsets[sentence - 1 : sentence + 1].tolist()
        head = heads[partners[word]]
        place = gold_words.get(head, -1)
        number = 0 if head == ROOT else place - start + 1 if start <= place < stop else "?"
        arcs = f"{gold_heads[word]}:{names[wanted[word]]}", f"{number}:{names[found[word]]}"
        yield word, word + 1, "arc", *arcs


def _wrong_breaks(gold: Spelling, predicted: Spelling) -> Iterator[Wrong]:
    """Each is listed at the gold token in which the sentence starts."""
    sides = "a new sentence", "the same sentence"
    for one, other, (wanted, given) in (gold, predicted, sides), (predicted, gold, sides[::-1]):
        places = np.setdiff1d(one.sentences, other.sentences)
        for word in np.searchsorted(gold.ends, places, side="right").tolist():
            yield word, word + 1, "sentence", wanted, given


def _wrong_words(gold: Corpus, predicted: Corpus, *spellings: Spelling) -> Iterator[Wrong]:
    """Each stretch between two words that have partners, as both files split it."""
    forms = gold.columns["form"].values(), predicted.columns["form"].values()
    partners = align(gold, predicted, *spellings).partners.tolist()
    pairs = [(word, partner) for word, partner in enumerate(partners) if partner >= 0]
    for before, after in itertools.pairwise([(-1, -1), *pairs, (len(forms[0]), len(forms[1]))]):
        own, given = (slice(a + 1, b) for a, b in zip(before, after, strict=True))
        if not forms[0][own] and not forms[1][given]:
            continue
        if not forms[0][own] or not forms[1][given]:  # A neighbour shows where the extra word is.
            back = int(before[0] >= 0)
            own, given = (slice(each.start - back, each.stop + 1 - back) for each in (own, given))
        yield own.start, own.stop, "words", " | ".join(forms[0][own]), " | ".join(forms[1][given])
