"""Accuracy of a column of labels, and the F1 of the chunks that they mark."""

import re
from collections.abc import Sequence

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.corpus import Column

CHUNK_TAG = re.compile(r"O|[BIESLUM](-.+)?")
_OPENING, _CLOSING = "BSU", "ESLU"
Ratios = dict[str, tuple[int, int]]
"""Each score's numerator and denominator, which add up over the parts of a corpus."""


def label_ratios(gold: Column, predicted: Column, offsets: Array) -> Ratios:
    """`accuracy`, and `f1` if the gold labels could be part of a corpus of chunk tags."""
    ratios = {"accuracy": ratio(predicted.ids_in(gold.names) == gold.ids)}
    if all(map(CHUNK_TAG.fullmatch, gold.names)):
        counts = count_chunks(gold, predicted, offsets, False)[1]
        in_gold, in_predicted, right = counts.sum(axis=1).tolist()
        ratios["f1"] = 2 * right, in_gold + in_predicted
    return ratios


def total_scores(parts: Sequence[Ratios]) -> dict[str, float]:
    """In per cent, the scores that every part of a corpus has."""
    names = [name for name in parts[0] if all(name in part for part in parts)]
    sums = (np.sum([part[name] for part in parts], axis=0).tolist() for name in names)
    return {name: 100 * top / max(low, 1) for name, (top, low) in zip(names, sums, strict=True)}


def ratio(is_right: Array) -> tuple[int, int]:
    return int(np.count_nonzero(is_right)), len(is_right)


def per_cent(is_right: Array) -> float:
    return 100 * int(np.count_nonzero(is_right)) / max(len(is_right), 1)


def are_chunk_tags(names: Sequence[str]) -> bool:
    """Whether all are `O` or a position with a type, like `B-NP`, or all are bare positions."""
    if not all(map(CHUNK_TAG.fullmatch, names)):
        return False
    bare = {name for name in names if len(name) == 1} - {"O"}
    is_typed = any(len(name) > 1 for name in names)
    return not bare if is_typed else "B" in bare and len(names) > 1


def count_chunks(
    gold: Column, predicted: Column, offsets: Array, is_strict: bool
) -> tuple[list[str], Array]:
    """The chunk types, and [3, types]: how many of each are gold, predicted, and right."""
    types, kinds = compared_chunks(gold, predicted, offsets, is_strict)
    return types, np.array([np.bincount(each[each >= 0], minlength=len(types)) for each in kinds])


def compared_chunks(
    gold: Column, predicted: Column, offsets: Array, is_strict: bool
) -> tuple[list[str], Array]:
    """The types, and [3, words]: that of a gold, predicted and right chunk starting there, or -1.

    A chunk is right if its first word, last word and type all are. With `is_strict`, it must
    open with B, S or U, and close with E, L, S or U if the gold tags mark ends.
    """
    types: dict[str, int] = {}
    gold_ends, gold_types = find_chunks(gold, offsets, types)
    ends, found_types = find_chunks(predicted, offsets, types)
    if is_strict:
        marks_ends = _has_position(gold, _CLOSING).any()
        for column, chunk_ends in ((gold, gold_ends), (predicted, ends)):
            is_closed = _has_position(column, _CLOSING)[chunk_ends - 1] | ~marks_ends
            chunk_ends[~(_has_position(column, _OPENING) & is_closed)] = 0
    is_right = (ends > 0) & (ends == gold_ends) & (found_types == gold_types)
    starts = [gold_ends > 0, ends > 0, is_right]
    return list(types), np.where(starts, [gold_types, found_types, found_types], -1)


def find_chunks(column: Column, offsets: Array, types: dict[str, int]) -> tuple[Array, Array]:
    """For each word: the end of the chunk that starts there, or 0, and its type's number.

    These are conlleval's rules: a chunk starts at B, after O or E, and where the type changes,
    so a stray I opens one. S and U are chunks of one word; L is read as E, and M as I.
    """
    tags = [name if CHUNK_TAG.fullmatch(name) else "O" for name in column.names]
    kinds = np.array([types.setdefault(tag[2:], len(types)) for tag in tags], np.int32)[column.ids]
    inside, opens, closes = (
        _has_position(column, each) for each in ("BIESLUM", _OPENING, _CLOSING)
    )
    continues = np.zeros(len(kinds) + 1, bool)
    continues[1:-1] = (inside & ~closes)[:-1] & (inside & ~opens)[1:] & (kinds[:-1] == kinds[1:])
    continues[offsets] = False
    ends = np.zeros(len(kinds), np.int64)
    ends[inside & ~continues[:-1]] = np.flatnonzero(inside & ~continues[1:]) + 1
    return ends, kinds


def _has_position(column: Column, positions: str) -> Array:
    tags = [bool(CHUNK_TAG.fullmatch(name)) and name[0] in positions for name in column.names]
    return np.array(tags, bool)[column.ids]
