"""What Unicode and custom say of text, whether or not a treebank shows it.

The segmenter sees all text, its training data too, as if it were written in its treebank's habits.
Those are surveyed once, as `stops` (how often each mark that ends sentences occurs), `has_marks`,
`marks_stand_apart`, `has_capitals`, `is_cased` (both cases, in much of the text) and
`splits_addresses`. Stored models depend on these rules.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.column import Column
from hpcstruct.formats.text.sentences.spelling import PLAIN_OF, RESPELT
from hpcstruct.models.pipeline.layout import UNSPACED, Span

STOPS = (
    ".?!\u0589\u061f\u06d4\u0700\u0701\u0702\u0964\u0965\u104b\u1362\u1367\u166e\u17d4\u1803"
    "\u203c\u203d\u2047\u2048\u2049\u3002\ua4ff\ufe52\ufe56\ufe57\uff01\uff0e\uff1f\uff61"
)
"""Marks that end sentences, from Latin to Chinese."""
_KNOWN_STOP = 100
"""A rarer mark is seen as the treebank's commonest."""
_CLOSING, _OPENING = f"{STOPS},;:)]}}", "([{"
_ADDRESS = re.compile(
    rf"(?<![a-zA-Z0-9])(?i:(?:https?|ftp)://|www\.)[^\s<>\"{UNSPACED}]+"
    r"|(?<![a-zA-Z0-9._%+:-])(?:mailto:)?[a-zA-Z0-9._%+-]+@[a-zA-Z0-9-]+(?:\.[a-zA-Z0-9-]+)+"
)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_RARE = 0.002


class Edited(NamedTuple):
    """A text, and for each of its characters a place in the text that it was made from."""

    text: str
    places: Array


def edited(text: str, edits: Iterable[tuple[int, int, str]]) -> Edited:
    """The edits, in order, each replace a span by a few characters."""
    pieces, places, done = [], [], 0
    for start, end, new in edits:
        pieces += [text[done:start], new]
        places += [np.arange(done, start), np.full(len(new), start)]
        done = end
    return Edited(
        "".join([*pieces, text[done:]]), np.concatenate([*places, np.arange(done, len(text))])
    )


def respelt(text: str) -> Edited:
    """In the plain spelling. Where there are no spaces, only its shape shows that a quote opens."""

    def edits() -> Iterator[tuple[int, int, str]]:
        for found in RESPELT.finditer(text):
            new, (start, end) = PLAIN_OF.get(found[0], ""), found.span()
            if new not in ("'", '"') or not _UNSPACED.search(text, max(start - 1, 0), end + 1):
                yield start, end, new

    return edited(text, edits())


def addresses(text: str) -> list[Span]:
    """URLs and e-mail addresses, without the punctuation of the sentence round them."""
    spans = []
    for found in (
        _ADDRESS.finditer(text) if any(map(text.__contains__, ("@", "://", "ww."))) else ()
    ):
        address = found[0]
        end, unopened = len(address), address.count(")") - address.count("(")
        while address[end - 1] in ".,;:!?']}" or (address[end - 1] == ")" and unopened > 0):
            end, unopened = end - 1, unopened - (address[end - 1] == ")")
        spans.append((found.start(), found.start() + end))
    return spans


def survey_habits(text: str, token_starts: Array) -> Tree:
    """`text` is in the plain spelling."""
    counts, spans = Counter(text), np.array(addresses(text), np.int64).reshape(-1, 2)
    inside = np.searchsorted(token_starts, spans[:, 1]) - np.searchsorted(token_starts, spans[:, 0])
    marks = [start for start in token_starts.tolist() if text[start] in _CLOSING]
    upper, lower = (
        sum(n for c, n in counts.items() if test(c)) for test in (str.isupper, str.islower)
    )
    return {
        "stops": {mark: counts[mark] for mark in STOPS if counts[mark]},
        "has_marks": len(marks) > _RARE * len(token_starts),
        "marks_stand_apart": 2 * sum(text[start - 1].isspace() for start in marks) > len(marks),
        "has_capitals": upper > _RARE * lower,
        "is_cased": bool(not _is_caseless(upper, lower) and upper + lower > len(text) / 4),
        "splits_addresses": bool(len(spans) >= 5 and (inside > 1).mean() > 0.5),
    }


def stand_ins(habits: Tree, fewest: int = _KNOWN_STOP) -> dict[str, str]:
    """The treebank's commonest stop, for each that it has less often than this."""
    counts = habits["stops"]
    usual = max(counts, key=counts.get, default=".")
    return {mark: usual for mark in STOPS if counts.get(mark, 0) < fewest and mark != usual}


def are_marks(units: Column) -> Array:
    return having(units, lambda name: all(unicodedata.category(c)[0] == "P" for c in name))


def having(units: Column, test: Callable[[str], object]) -> Array:
    return np.array([bool(test(name)) for name in units.names], bool)[units.ids]


def habitual_spaces(units: Column, is_spaced: Array, habits: Tree) -> Array:
    """Which units would follow a space if the treebank's writers had written them."""
    ends_chunk = np.append(is_spaced[1:], True)
    if not habits["marks_stand_apart"]:
        closes, opens = (having(units, marks.__contains__) for marks in (_CLOSING, _OPENING))
        clings = closes & (ends_chunk | np.append(closes[1:], False))
        return is_spaced & ~clings & ~np.append(False, opens[:-1])
    is_mark = are_marks(units)
    opens_run = is_spaced | np.append(True, is_mark[1:] != is_mark[:-1])
    runs = np.cumsum(opens_run) - 1
    is_loose = is_mark & (np.bincount(runs, is_spaced | ends_chunk) > 0)[runs]
    differs = np.append(True, units.ids[1:] != units.ids[:-1])
    return is_spaced | (differs & (is_loose | np.append(False, is_loose[:-1])))


def lack_case(units: Column, is_first: Array) -> Array:
    """Bool [units]: whether the sequence is all in lower case, or in capitals."""
    sequences = np.cumsum(is_first) - 1
    upper, lower = (
        np.bincount(sequences, np.array([sum(map(test, name)) for name in units.names])[units.ids])
        for test in (str.isupper, str.islower)
    )
    return _is_caseless(upper, lower)[sequences]


def _is_caseless(upper: Array | int, lower: Array | int) -> Array:
    return np.less(upper, _RARE * lower) | np.less(lower, 10 * _RARE * upper)


def after_stops(units: Column, is_spaced: Array) -> Array:
    """Where a sentence starts by the marks alone: after a stop and its closing marks, at a space.

    A single capital before the stop is an initial.
    """
    is_stop, is_mark = having(units, STOPS.__contains__), are_marks(units)
    is_stop[1:] &= ~having(units, lambda name: len(name) == 1 and name.isupper())[:-1]
    latest = np.maximum.accumulate(
        np.where(is_stop | ~is_mark | is_spaced, np.arange(len(is_stop)), 0)
    )
    return np.append(False, is_stop[latest][:-1]) & is_spaced & ~is_stop
