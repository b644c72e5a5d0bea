"""Cutting text into units, the pieces between which a token or a sentence may end.

A unit is a run of letters, a run of digits, or one other character. In a script that is written
without spaces, each letter is a unit. Accents and the parts of an emoji stay with what they follow.
Stored models depend on these rules.
"""

import functools
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array

_SPACE, _LETTER, _DIGIT, _FLAG, _JOINER, _SINGLE, _UNSPACED = range(7)
_ZERO_WIDTH_JOINER = 0x200D
_SKIN_TONES, _FLAG_LETTERS = range(0x1F3FB, 0x1F400), range(0x1F1E6, 0x1F200)
_SENTENCE_MARKS = ".?!\u2026\u3002\uff1f\uff01\u0964\u0965\u061f\u06d4\u0589\u1362"
"""Latin, CJK, Devanagari, Arabic, Armenian and Ethiopic marks, and the ellipsis."""
_UNSPACED_SHARE = 0.03
"""A script has no spaces if tokens end between this share of its adjacent letters."""


class Units(NamedTuple):
    """Unit n is text[starts[n]:ends[n]]."""

    starts: Array
    ends: Array
    is_unspaced: Array


def find_units(text: str, unspaced: tuple[str, ...]) -> Units:
    """`unspaced` names the scripts whose letters are units."""
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    kinds = np.zeros(points.max(initial=0) + 1, np.int8)
    kinds[points] = 1
    used = np.flatnonzero(kinds)
    kinds[used] = [_kind(point, unspaced) for point in used.tolist()]
    kinds = np.concatenate([[_SPACE], kinds[points], [_SPACE]])
    follows_text = np.append(False, kinds[:-1] != _SPACE)
    joins = follows_text & (kinds == _JOINER)
    joins[2:] |= (points == _ZERO_WIDTH_JOINER) & (kinds[2:] > _JOINER)
    kinds = kinds[np.maximum.accumulate(np.where(joins, 0, np.arange(len(kinds))))]
    is_cut = ~joins[1:] & ((kinds[1:] != kinds[:-1]) | (kinds[1:] >= _JOINER))
    starts = np.flatnonzero(is_cut & (kinds[1:] != _SPACE))
    ends = np.flatnonzero(is_cut & (kinds[:-1] != _SPACE))
    return Units(starts, ends, kinds[starts + 1] == _UNSPACED)


def merged(units: Units, spans: list[tuple[int, int]]) -> tuple[Units, Array]:
    """The units with those of each span as one, and which units those are."""
    is_inside, is_whole = np.zeros((2, len(units.starts)), bool)
    for first, end in np.searchsorted(units.starts, spans).reshape(-1, 2).tolist():
        is_whole[first : min(first + 1, end)], is_inside[first + 1 : end] = True, True
    opens, closes = ~is_inside, ~np.roll(is_inside, -1)
    return Units(units.starts[opens], units.ends[closes], units.is_unspaced[opens]), is_whole[opens]


def unspaced_scripts(text: str, token_starts: Array) -> tuple[str, ...]:
    """The scripts in which the text's tokens often follow one another without a space."""
    pairs: Counter[str] = Counter()
    cuts: Counter[str] = Counter()
    for letter, count in Counter(text).items():
        pairs[_script(letter)] += count
    for start in token_starts[token_starts > 0].tolist():
        if text[start - 1].isalpha() or _kind(ord(text[start - 1]), ()) == _JOINER:
            cuts.update(
                {_script(text[start - 1]), _script(text[start])} if text[start].isalpha() else ()
            )
    scripts = (name for name, count in cuts.items() if count > _UNSPACED_SHARE * pairs[name])
    return tuple(sorted(filter(None, scripts)))


def role_of(unit: str) -> str:
    """A class that lets a mark which a small treebank lacks be treated like others of its kind."""
    if unit[0] in _SENTENCE_MARKS:
        return "stop"
    category = unicodedata.category(unit[0])
    return "quote" if unit[0] in "\"'" or category in ("Pi", "Pf") else category


@functools.cache
def _script(letter: str) -> str:
    """The first word of a letter's name, such as LATIN, THAI or CJK."""
    return unicodedata.name(letter, "").partition(" ")[0] if letter.isalpha() else ""


@functools.cache
def _kind(point: int, unspaced: tuple[str, ...]) -> int:
    letter = chr(point)
    if letter.isspace():
        return _SPACE
    if unicodedata.category(letter) in ("Mn", "Mc", "Me", "Cf") or point in _SKIN_TONES:
        return _JOINER
    if letter.isalpha():
        return _UNSPACED if _script(letter) in unspaced else _LETTER
    return _DIGIT if letter.isdigit() else _FLAG if point in _FLAG_LETTERS else _SINGLE
