"""Finding tokens and sentences together, by labelling each unit of the text.

A label says whether its unit opens a sentence, opens a token, or is inside one. It ends in `+` if
the token goes on, and in `*` if the token is multiword here though its text is not always.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.column import Column, composed
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.models.pipeline.treebank import NO_GAP, PARAGRAPH, SPACE, table
from hpcstruct.models.pipeline.units import Units, find_units, role_of, unspaced_scripts
from hpcstruct.models.stored import StoredModel

BLANK_LINE = re.compile(r"(?>\r*+\n|\r)[^\S\r\n]*+[\r\n]|\u2029")
COLUMNS = "form,chunk,role"
"""A unit's text, the text between spaces that holds it, and its `role_of`. The first and the last
start with a space if one precedes the unit."""

_SENTENCES_A_SEQUENCE = 6
_LONGEST_CHUNK = 40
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


class Segmenter:
    """Its state has the `unspaced` scripts, and says whether tokens may hold spaces."""

    def __init__(self, state: Tree) -> None:
        self._unspaced, self._has_spaces = tuple(state["unspaced"]), state["has_spaces"]

    def __call__(self, text: str, model: StoredModel) -> Tokens:
        units = find_units(text, self._unspaced)
        if not len(units.starts):
            return Tokens(units.starts, units.ends, *[np.zeros(0, bool)] * 3)
        is_first = _opens_paragraph(text, units)
        labels = model.labels(_table("the text", text, units, is_first, {}))

        def having(pattern: str) -> Array:
            return np.array([bool(re.search(pattern, name)) for name in labels.names])[labels.ids]

        opens_sentence = having("^sentence") | is_first
        opens = opens_sentence | having("^token") | (_follows_space(units) & (not self._has_spaces))
        marks = opens_sentence[opens], is_first[opens], having(r"\*")[opens]
        return Tokens(units.starts[opens], units.ends[np.append(opens[1:], True)], *marks)


def survey(treebank: Corpus) -> Tree:
    text, starts, _ = _running_text(treebank)
    has_spaces = any(len(token.split()) > 1 for token in treebank.columns["token"].names)
    return {"unspaced": list(unspaced_scripts(text, starts)), "has_spaces": has_spaces}


def labelled_units(treebank: Corpus, state: Tree, ambiguous: Collection[str]) -> Corpus:
    """`ambiguous` are the tokens, in lower case, that are multiword only sometimes."""
    text, starts, words = _running_text(treebank)
    units = find_units(text, tuple(state["unspaced"]))
    tokens = np.searchsorted(starts, units.starts, "right") - 1
    opens = np.diff(tokens, prepend=-1) > 0
    opens_sentence = opens & np.isin(words, treebank.offsets)[tokens]
    column = treebank.columns["token"]
    is_marked = np.array([name.lower() in ambiguous for name in column.names])[column.ids[words]]
    is_marked &= np.diff(words, append=treebank.offsets[-1]) > 1
    codes = 4 * (opens.astype(np.int32) + opens_sentence) + 2 * np.append(~opens[1:], False)
    names = [
        a + b + c for a in ("inside", "token", "sentence") for b in ("", "+") for c in ("", "*")
    ]
    labels = Column(codes + (opens & is_marked[tokens]), names).renumbered()
    # A long paragraph is cut up, so that the ranks can share it.
    is_first, counts = _opens_paragraph(text, units), np.cumsum(opens_sentence)
    counts = counts - np.maximum.accumulate(np.where(is_first, counts, 0))
    is_first |= opens_sentence & (counts % _SENTENCES_A_SEQUENCE == 0)
    return _table(treebank.path, text, units, is_first, {"label": labels})


def cut_out(text: str, starts: Array, ends: Array) -> Column:
    """These parts of the text, in the composed form in which a treebank's words are read."""
    parts = map(text.__getitem__, map(slice, starts.tolist(), ends.tolist()))
    return composed(Column.of(list(parts)))


def _running_text(treebank: Corpus) -> tuple[str, Array, Array]:
    """The text, where each token starts in it, and each token's first word."""
    tokens, gaps = (np.array(treebank.columns[name].values(), object) for name in ("token", "gap"))
    # Text whose sentences have no space between them is often stored a sentence a line.
    every_other = treebank.offsets[1:-1:2]
    gaps[every_other[gaps[every_other] == NO_GAP]] = SPACE
    gaps[gaps == PARAGRAPH] = 2 * PARAGRAPH
    words = np.flatnonzero(tokens != "")
    pieces = (gaps[words] + tokens[words]).tolist()
    ends = np.cumsum(list(map(len, pieces)))
    return "".join(pieces), ends - list(map(len, tokens[words])), words


def _opens_paragraph(text: str, units: Units) -> Array:
    is_first = np.zeros(len(units.starts) + 1, bool)
    breaks = [0, *(found.end() for found in BLANK_LINE.finditer(text))]
    is_first[np.searchsorted(units.starts, breaks)] = True
    return is_first[:-1]


def _follows_space(units: Units) -> Array:
    return np.append(True, units.starts[1:] > units.ends[:-1])


def _table(path: str, text: str, units: Units, is_first: Array, more: dict[str, Column]) -> Corpus:
    is_spaced, plain = _follows_space(units), cut_out(text, units.starts, units.ends)
    both = plain.names + [" " + name for name in plain.names]
    forms = Column(plain.ids + len(plain.names) * is_spaced, both).renumbered()
    opens = is_spaced | units.is_unspaced | np.append(True, units.is_unspaced[:-1])
    starts, ends = units.starts[opens], units.ends[np.append(opens[1:], True)]
    chunks = cut_out(text, starts, np.minimum(ends, starts + _LONGEST_CHUNK))
    columns = {"form": forms, "chunk": Column(chunks.ids[np.cumsum(opens) - 1], chunks.names)}
    columns["role"] = forms.mapped(lambda form: " " * (form[0] == " ") + role_of(form.lstrip(" ")))
    lengths = np.diff(np.flatnonzero(np.append(is_first, True)))
    return table(path, lengths, columns | more, _TEMPLATES.split())
