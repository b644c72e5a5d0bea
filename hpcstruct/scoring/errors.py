"""The list of wrong chunks, labels and arcs, each with its sentence and its line."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.sentences.corpus import quoted
from hpcstruct.scoring.details import LabelPair, shown
from hpcstruct.scoring.files import Evaluation
from hpcstruct.scoring.labels import are_chunk_tags, find_chunks

Wrong = tuple[int, int, str, str | None, str | None]
"""The first word, the end, the kind of error, and the gold and predicted values."""


def list_errors(found: Evaluation) -> list[dict[str, Any]]:
    """JSON values, in the order of the gold file."""
    gold = found.gold
    if gold is None:
        raise InputError("--errors lists words, and grids have none. Use --details instead.")
    wrong: list[Wrong] = []
    if found.labels is not None:
        is_chunked = are_chunk_tags(found.labels.gold.names)
        wrong += _wrong_chunks(found.labels) if is_chunked else _wrong_labels(found.labels)
    if found.relations is not None:
        wrong += _wrong_arcs(found.relations, gold.heads(), found.predicted.heads())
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
                "last": end - start,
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
        ends, kinds = find_chunks(column, pair.offsets, types)
        names, firsts = list(types), np.flatnonzero(ends).tolist()
        sides.append({(first, int(ends[first])): names[kinds[first]] for first in firsts})
    gold, predicted = sides
    for span in gold | predicted:
        if gold.get(span) != predicted.get(span):
            yield *span, "chunk", gold.get(span), predicted.get(span)


def _wrong_labels(pair: LabelPair) -> Iterator[Wrong]:
    names, gold, predicted = pair.numbered()
    for word in np.flatnonzero(gold != predicted).tolist():
        yield word, word + 1, "label", names[gold[word]], names[predicted[word]]


def _wrong_arcs(pair: LabelPair, gold_heads: Any, heads: Any) -> Iterator[Wrong]:
    names, gold, predicted = pair.numbered()
    for word in np.flatnonzero((gold != predicted) | (gold_heads != heads)).tolist():
        wanted = f"{gold_heads[word]}:{names[gold[word]]}"
        yield word, word + 1, "arc", wanted, f"{heads[word]}:{names[predicted[word]]}"
