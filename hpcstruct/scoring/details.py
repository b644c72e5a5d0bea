"""Where the errors are: scores by label, chunk type and relation, and the commonest confusions."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.scanning.decoding import name_of
from hpcstruct.formats.text.sentences.corpus import Column, counted
from hpcstruct.scoring.labels import are_chunk_tags, chunk_f1, count_chunks

MAX_CONFUSIONS = 10

_HEADINGS = {"labels": "label", "chunks": "chunk", "relations": "relation"}
_SCORES, _COUNTS = ("precision", "recall", "f1"), ("gold", "predicted", "right")


@dataclass(frozen=True)
class LabelPair:
    """Gold and predicted labels of the same sites."""

    gold: Column
    predicted: Column
    offsets: Array
    may_be_right: Array | bool = True
    """False for a site that is wrong whatever its label, such as a word with the wrong head."""

    @classmethod
    def of_numbers(cls, gold: Array, predicted: Array) -> Self:
        values = np.union1d(gold, predicted)
        names = list(map(str, values.tolist()))
        wanted, found = (Column(np.searchsorted(values, each), names) for each in (gold, predicted))
        return cls(wanted, found, np.array([0, len(gold)]))

    def numbered(self) -> tuple[list[str], Array, Array]:
        """The label names of both columns, and the gold and predicted labels as indices to them."""
        names = list(dict.fromkeys(self.gold.names + self.predicted.names))
        return names, self.gold.ids_in(names), self.predicted.ids_in(names)


def strict_f1(labels: LabelPair | None, gold_path: str, notes: list[str]) -> float:
    """The F1 of well-formed chunks. It adds to `notes` if some gold chunks are ill-formed."""
    if labels is None or not are_chunk_tags(labels.gold.names):
        cause = "the labels are not chunk tags such as B-NP"
        raise bad_file(name_of(gold_path), cause, "Leave out --strict, or check --label")
    total, well_formed = (
        int(count_chunks(labels.gold, labels.gold, labels.offsets, is_strict)[1][0].sum())
        for is_strict in (False, True)
    )
    if 2 * well_formed < total:
        cause = (
            "most chunks do not open with B, as in IOB1, so ill-formed ones cannot be told apart"
        )
        raise bad_file(name_of(gold_path), cause, "Leave out --strict, or convert the tags to IOB2")
    if well_formed < total:
        notes.append(
            f"strict_f1 leaves out {counted(total - well_formed, 'ill-formed gold chunk')}."
        )
    return chunk_f1(labels.gold, labels.predicted, labels.offsets, is_strict=True)


def break_down(
    labels: LabelPair | None, relations: LabelPair | None, is_strict: bool = False
) -> dict[str, Any]:
    """The tables of `--details` that apply to the data, as JSON values."""
    tables: dict[str, Any] = {}
    if labels is not None:
        tables["labels"] = _by_label(labels)
        if are_chunk_tags(labels.gold.names):
            chunks = count_chunks(labels.gold, labels.predicted, labels.offsets, is_strict)
            tables["chunks"] = _scores_from(*chunks)
        tables["confusions"] = _confusions(labels)
    if relations is not None:
        tables["relations"] = _by_label(relations)
        tables["relation_confusions"] = _confusions(relations)
    return tables


def _by_label(pair: LabelPair) -> dict[str, dict[str, float]]:
    names, gold, predicted = pair.numbered()
    ids = gold, predicted, gold[(gold == predicted) & pair.may_be_right]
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
    keys = (gold.astype(np.int64) * len(names) + predicted)[gold != predicted]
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
