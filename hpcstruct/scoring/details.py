"""Where the errors are: scores by label, chunk type and relation, and the commonest confusions."""

import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.scoring.evaluation import LabelPair
from hpcstruct.scoring.labels import count_chunks

MAX_CONFUSIONS = 10

_HEADINGS = {"labels": "label", "chunks": "chunk", "relations": "relation"}
_SCORES, _COUNTS = ("precision", "recall", "f1"), ("gold", "predicted", "right")


def break_down(
    labels: LabelPair | None, relations: LabelPair | None, is_strict: bool = False
) -> dict[str, Any]:
    """The tables of `--details` that apply to the data, as JSON values."""
    tables: dict[str, Any] = {}
    if labels is not None:
        tables["labels"] = _by_label(labels)
        if labels.has_chunks:
            offsets = labels.alignment.offsets
            chunks = count_chunks(labels.gold, labels.predicted, offsets, is_strict)
            tables["chunks"] = _scores_from(*chunks)
        tables["confusions"] = _confusions(labels)
    if relations is not None:
        tables["relations"] = _by_label(relations)
        tables["relation_confusions"] = _confusions(relations)
    return tables


def _by_label(pair: LabelPair) -> dict[str, dict[str, float]]:
    names, gold, predicted = pair.numbered()
    ids = gold, predicted, gold[(gold == pair.alignment.facing(predicted)) & pair.may_be_right]
    return _scores_from(names, np.array([np.bincount(each, minlength=len(names)) for each in ids]))


def _scores_from(names: list[str], counts: Array) -> dict[str, dict[str, float]]:
    rows = sorted(zip(names, *counts.tolist(), strict=True), key=lambda row: (-row[1], row[0]))
    return {
        name: {
            "precision": 100 * right / max(predicted, 1),
            "recall": 100 * right / max(gold, 1),
            "f1": 200 * right / (gold + predicted),
            "gold": gold,
            "predicted": predicted,
            "right": right,
        }
        for name, gold, predicted, right in rows
        if gold + predicted
    }


def _confusions(pair: LabelPair) -> list[dict[str, Any]]:
    names, gold, predicted = pair.numbered()
    predicted = pair.alignment.facing(predicted)
    keys = (gold.astype(np.int64) * len(names) + predicted)[(gold != predicted) & (predicted >= 0)]
    keys, counts = np.unique(keys, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MAX_CONFUSIONS]
    return [
        {"gold": names[key // len(names)], "predicted": names[key % len(names)], "count": count}
        for key, count in zip(keys[commonest].tolist(), counts[commonest].tolist(), strict=True)
    ]


def as_text(tables: dict[str, Any]) -> Iterator[str]:
    """Each table of `break_down` that has rows, with aligned columns."""
    for key, table in tables.items():
        if key in _HEADINGS:
            rows = [[_HEADINGS[key], *_SCORES, *_COUNTS]]
            for name, row in table.items():
                scores = (f"{row[column]:.2f}" for column in _SCORES)
                rows.append([shown(name), *scores, *(f"{row[column]:,}" for column in _COUNTS)])
        else:
            rows = [[key.replace("_", " ") + " (gold -> predicted)", "count"]]
            for row in table:
                confusion = f"{shown(row['gold'])} -> {shown(row['predicted'])}"
                rows.append([confusion, f"{row['count']:,}"])
        if table:
            yield _aligned(rows)


def _aligned(rows: list[list[str]]) -> str:
    width = max(_width(row[0]) for row in rows)
    return "\n".join(
        name + " " * (width - _width(name)) + "".join(f" {cell:>10}" for cell in cells)
        for name, *cells in rows
    )


def shown(name: str) -> str:
    return name if name and name.isprintable() else repr(name)


def _width(text: str) -> int:
    """The width in a terminal, where an East Asian wide character takes two cells."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
