"""Finding tokens and sentences together, by labelling each unit of the text.

A label says whether its unit opens a sentence, opens a token, or is inside one. It ends in `+` if
the token goes on, and in `*` if the token is multiword here though its text is not always.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.reading import PLAIN_TEXT, RAW_TEXT
from hpcstruct.formats.text.sentences.column import Column, composed
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.formats.text.sentences.spelling import INVISIBLE, plain
from hpcstruct.models.pipeline import conventions
from hpcstruct.models.pipeline.conventions import are_marks, having
from hpcstruct.models.pipeline.layout import BLANK_LINE, MARKER, read_layout
from hpcstruct.models.pipeline.treebank import NO_GAP, PARAGRAPH, SPACE, table
from hpcstruct.models.pipeline.units import Units, find_units, merged, role_of, unspaced_scripts
from hpcstruct.models.stored import StoredModel

COLUMNS = "form,chunk,role"
"""A unit's text, the text between spaces that holds it, and its `role_of`. The first and the last
start with a space if one precedes the unit."""

_SENTENCES_A_SEQUENCE = 6
_LONGEST_CHUNK = 40
_LINE_END = re.compile(r"[\r\n\u2029]")
_INVISIBLE_RUN = re.compile(f"[{INVISIBLE}\u200c\u200d]+")
_ONE_MARK = re.compile(r"--|\.\.\.")
"""These stand for a dash and an ellipsis, which cannot be cut up."""
_ADDRESS = "httpaddress"
"""Every URL and e-mail address is seen as this word."""
_TEMPLATES = """
    bias x0 x-1 lower-2 lower-1 lower0 lower1 lower2 lower-1/lower0 lower0/lower1 lower-2/lower-1
    lower1/lower2 lower-1/lower1 lower-1/kind0 kind-1/x0 lower0/kind1 kind0/lower1
    lower-2/lower-1/kind0 shape-2/lower-1/shape0 kind-1/kind0/kind1 kind-3/kind-2/kind-1/kind0
    kind0/kind1/kind2 suffix2:-1/kind0 lower-1/lower0/lower1 kind-2/kind-1/lower0
    kind0@1/kind0/kind-1 lower0@1/lower0 prefix4:0@1/kind0 suffix4:0@1/kind0 lower-1@1/kind0
    x0@2 x-1@2/prefix1:0@2 x-1@2/x0@2 x-2@2/x-1@2/prefix1:0@2 x-2@2/x-1@2/x0@2 x-1@2/x0@2/x1@2
    x0@2/x1@2 x-2@2/x-1@2/x0@2/x1@2 x-3@2/x-2@2/x-1@2/x0@2 shape-2/x-1@2/prefix1:0@2 lower-2/x-1@2
    x-1@2/lower0
"""


class Tokens(NamedTuple):
    """Token n is text[starts[n]:ends[n]]."""

    starts: Array
    ends: Array
    opens_sentence: Array
    opens_paragraph: Array
    is_multiword: Array
    texts: Column  # composed, with single spaces, and without the line ends that are nothing


class _View(NamedTuple):
    """A text's units as a model sees them."""

    units: Units
    forms: Column
    is_spaced: Array
    is_address: Array


class Segmenter:
    """Its state has the `unspaced` scripts, and says whether tokens may hold spaces.

    If it has the treebank's `habits`, text is read by `conventions.py` and `layout.py`.
    """

    def __init__(self, state: Tree) -> None:
        self._unspaced, self._has_spaces = tuple(state["unspaced"]), state["has_spaces"]
        self._habits: Tree = state.get("habits", {})

    def __call__(
        self, text: str, model: StoredModel, caseless: StoredModel | None, format: str = RAW_TEXT
    ) -> Tokens:
        """`caseless` is the model for text without capitals, or with nothing else."""
        is_running = format == RAW_TEXT
        starts, joins = read_layout(text) if self._habits and is_running else ([], [])
        joined = conventions.edited(text, ((*span, "") for span in joins))
        seen = conventions.respelt(joined.text) if self._habits else joined
        view = self._view(seen.text)
        units, places = view.units, joined.places[seen.places]
        if not len(units.starts):
            none = np.zeros(0, bool)
            return Tokens(units.starts, units.ends, none, none, none, Column.of([]))
        origins, follows_space = places[units.starts], _follows_space(units)
        opens_paragraph = _at(origins, [0, *(found.end() for found in BLANK_LINE.finditer(text))])
        starts = starts if is_running else [found.end() for found in _LINE_END.finditer(text)]
        is_first = opens_paragraph | _at(origins, starts)
        opens, opens_sentence, is_multiword = self._labels(view, is_first, model, caseless)
        opens |= follows_space & (~view.is_spaced | (not self._has_spaces))
        if self._habits:
            markers = filter(None, (MARKER.match(text, at) for at in origins[is_first].tolist()))
            for marker in markers:
                opens_sentence[
                    slice(*np.searchsorted(origins, (marker.start(), marker.end() + 1)))
                ] = 0
            for found in _ONE_MARK.finditer(seen.text):
                opens[slice(*np.searchsorted(units.starts, (found.start() + 1, found.end())))] = 0
            opens_sentence &= ~_runs_through_addresses(view)
            opens |= view.is_address | np.append(False, view.is_address[:-1])
        opens = (follows_space if format == PLAIN_TEXT else opens) & (
            np.diff(origins, prepend=-1) > 0
        )
        opens_sentence = (opens_sentence & opens & is_running) | is_first
        opens |= is_first
        firsts, lasts = units.starts[opens], units.ends[np.append(opens[1:], True)] - 1
        starts_at, ends_at = _with_invisible(
            joined.text, seen.places[firsts], seen.places[lasts] + 1
        )
        texts = cut_out(joined.text, starts_at, ends_at).mapped(lambda name: " ".join(name.split()))
        marks = opens_sentence[opens], opens_paragraph[opens], is_multiword[opens]
        return Tokens(joined.places[starts_at], joined.places[ends_at - 1] + 1, *marks, texts)

    def labelled_units(self, treebank: Corpus, ambiguous: Collection[str]) -> list[Corpus]:
        """What the model learns from, and then what the caseless one does, if there is to be one.

        `ambiguous` are the tokens, in lower case, that are multiword only sometimes.
        """
        text, starts, words = _running_text(treebank, bool(self._habits))
        view = self._view(text)
        tokens = np.searchsorted(starts, view.units.starts, "right") - 1
        opens = np.diff(tokens, prepend=-1) > 0
        opens_sentence = opens & np.isin(words, treebank.offsets)[tokens]
        is_marked = having(treebank.columns["token"], lambda name: plain(name).lower() in ambiguous)
        is_marked = is_marked[words] & (np.diff(words, append=treebank.offsets[-1]) > 1)
        codes = 4 * (opens.astype(np.int32) + opens_sentence) + 2 * np.append(~opens[1:], False)
        names = [
            a + b + c for a in ("inside", "token", "sentence") for b in ("", "+") for c in ("", "*")
        ]
        labels = {"label": Column(codes + (opens & is_marked[tokens]), names).renumbered()}
        # A long paragraph is cut up, so that the ranks can share it.
        is_first = _at(view.units.starts, [0, *(each.end() for each in BLANK_LINE.finditer(text))])
        counts = np.cumsum(opens_sentence)
        counts = counts - np.maximum.accumulate(np.where(is_first, counts, 0))
        is_first |= opens_sentence & (counts % _SENTENCES_A_SEQUENCE == 0)
        views = [view, _lowered(view)] if self._habits.get("is_cased") else [view]
        return [_table(treebank.path, each, is_first, labels) for each in views]

    def _view(self, text: str) -> _View:
        habits, units = self._habits, find_units(text, self._unspaced)
        spans = conventions.addresses(text) if habits and not habits["splits_addresses"] else []
        units, is_address = merged(units, spans)
        forms, is_spaced = cut_out(text, units.starts, units.ends), _follows_space(units)
        if not habits or not len(is_spaced):
            return _View(units, forms, is_spaced, is_address)
        stand_ins = conventions.stand_ins(habits)
        forms = Column(np.where(is_address, len(forms.names), forms.ids), [*forms.names, _ADDRESS])
        forms = forms.renumbered().mapped(lambda name: stand_ins.get(name, name))
        view = _View(
            units, forms, conventions.habitual_spaces(forms, is_spaced, habits), is_address
        )
        return view if habits["has_capitals"] else _lowered(view)

    def _labels(
        self, view: _View, is_first: Array, model: StoredModel, caseless: StoredModel | None
    ) -> list[Array]:
        """Which units open a token, which a sentence, and which a multiword token."""
        found, count = [np.zeros(len(is_first), bool) for _ in range(3)], len(is_first)
        is_mark = are_marks(view.forms) & (not self._habits.get("has_marks", True))
        lacks_case = (
            conventions.lack_case(view.forms, is_first) if caseless else np.zeros(count, bool)
        )
        sequences = np.cumsum(is_first)
        for stage, is_own in ((model, ~lacks_case & ~is_mark), (caseless, lacks_case & ~is_mark)):
            if stage is not None and is_own.any():
                own = _taken(view._replace(is_spaced=view.is_spaced | np.roll(is_mark, 1)), is_own)
                own = own if stage is model else _lowered(own)
                opens = np.diff(sequences[is_own], prepend=0) > 0
                labels = stage.labels(_table("the text", own, opens, {}))
                for marks, pattern in zip(found, ("^[ts]", "^s", r"\*"), strict=True):
                    marks[is_own] = having(labels, re.compile(pattern).search)
        if is_mark.any():  # The treebank has no punctuation, so the marks alone must decide.
            is_spaced = _follows_space(view.units)
            differs = np.append(True, np.diff(view.forms.ids) != 0) | is_spaced
            found[0] |= (is_mark | np.roll(is_mark, 1)) & differs
            has_stop = np.isin(
                sequences, sequences[having(view.forms, conventions.STOPS.__contains__)]
            )
            found[1] = np.where(has_stop, conventions.after_stops(view.forms, is_spaced), found[1])
        return found


def survey(treebank: Corpus, normalises: bool) -> Tree:
    text, starts, _ = _running_text(treebank, normalises)
    has_spaces = any(len(token.split()) > 1 for token in treebank.columns["token"].names)
    state = {"unspaced": list(unspaced_scripts(text, starts)), "has_spaces": has_spaces}
    return state | ({"habits": conventions.survey_habits(text, starts)} if normalises else {})


def cut_out(text: str, starts: Array, ends: Array) -> Column:
    """These parts of the text, in the composed form in which a treebank's words are read."""
    parts = map(text.__getitem__, map(slice, starts.tolist(), ends.tolist()))
    return composed(Column.of(list(parts)))


def _running_text(treebank: Corpus, normalises: bool) -> tuple[str, Array, Array]:
    """The text, where each token starts in it, and each token's first word."""
    tokens, gaps = (np.array(treebank.columns[name].values(), object) for name in ("token", "gap"))
    # Text whose sentences have no space between them is often stored a sentence a line.
    every_other = treebank.offsets[1:-1:2]
    gaps[every_other[gaps[every_other] == NO_GAP]] = SPACE
    gaps[gaps == PARAGRAPH] = 2 * PARAGRAPH
    words = np.flatnonzero(tokens != "")
    pieces = (gaps[words] + tokens[words]).tolist()
    text, starts = (
        "".join(pieces),
        np.cumsum(list(map(len, pieces))) - list(map(len, tokens[words])),
    )
    if normalises:
        text, places = conventions.respelt(text)
        starts = np.minimum(np.searchsorted(places, starts), len(text) - 1)
    return text, starts, words


def _at(origins: Array, places: list[int]) -> Array:
    """Bool [units]: the first unit at or after each of these places."""
    is_chosen = np.zeros(len(origins) + 1, bool)
    is_chosen[np.searchsorted(origins, places)] = True
    return is_chosen[:-1]


def _follows_space(units: Units) -> Array:
    return np.append(True, units.starts[1:] > units.ends[:-1])[: len(units.starts)]


def _with_invisible(text: str, starts: Array, ends: Array) -> tuple[Array, Array]:
    """The tokens with the invisible characters that touch them, those after a token first."""
    limits = np.append(starts[1:], len(text))
    for found in () if text.isascii() else _INVISIBLE_RUN.finditer(text):
        before = np.searchsorted(starts, found.start(), "right") - 1
        if before >= 0 and ends[before] == found.start():
            ends[before] = min(found.end(), limits[before])
        elif before + 1 < len(starts) and starts[before + 1] == found.end():
            starts[before + 1] = found.start()
    return starts, ends


def _runs_through_addresses(view: _View) -> Array:
    """The units at and after an address that lies between two words of one sentence."""
    follows_word = np.roll(having(view.forms, str.isalpha), 1)
    goes_on = np.roll(having(view.forms, lambda name: name.islower() or name in ",.;"), -1)
    is_inside = view.is_address & follows_word & goes_on & ~np.roll(view.is_address, -1)
    return is_inside | np.roll(is_inside, 1)


def _lowered(view: _View) -> _View:
    return view._replace(forms=view.forms.mapped(str.lower))


def _taken(view: _View, is_wanted: Array) -> _View:
    if is_wanted.all():
        return view
    units = Units(*(each[is_wanted] for each in view.units))
    return _View(units, view.forms.taken(is_wanted), *(each[is_wanted] for each in view[2:]))


def _table(path: str, view: _View, is_first: Array, more: dict[str, Column]) -> Corpus:
    units, bare, is_spaced, _ = view
    is_spaced = is_spaced | (is_first & _follows_space(units))
    both = bare.names + [" " + name for name in bare.names]
    forms = Column(bare.ids + len(bare.names) * is_spaced, both).renumbered()
    opens = is_spaced | units.is_unspaced | np.append(True, units.is_unspaced[:-1])
    ends = np.cumsum(np.array(list(map(len, bare.names)))[bare.ids])
    starts, ends = np.append(0, ends[:-1])[opens], ends[np.append(opens[1:], True)]
    chunks = cut_out("".join(bare.values()), starts, np.minimum(ends, starts + _LONGEST_CHUNK))
    columns = {"form": forms, "chunk": Column(chunks.ids[np.cumsum(opens) - 1], chunks.names)}
    columns["role"] = forms.mapped(
        lambda form: (" " if form[0] == " " else "") + role_of(form.lstrip(" "))
    )
    lengths = np.diff(np.flatnonzero(np.append(is_first, True)))
    return table(path, lengths, columns | more, _TEMPLATES.split())
