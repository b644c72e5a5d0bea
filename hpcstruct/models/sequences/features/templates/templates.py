"""The template language: CRF++'s, with more macros. Stored models depend on its meaning."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array

MAX_OFFSET = 8
NODE, EDGE = "U", "B"

_MACRO = re.compile(r"%(\w+)\[(-?[0-9]{1,9}),([0-9]{1,9})\]")
_REPEATS = re.compile(r"(.)(?=\1)", re.DOTALL)
_LONG_REPEATS = re.compile(r"(.)(?=\1{4})", re.DOTALL)


class _CharacterClasses(dict[int, str]):
    def __missing__(self, point: int) -> str:
        found = chr(point)
        letter = "X" if found.isupper() else "x"
        self[point] = "d" if found.isdigit() else letter if found.isalpha() else found
        return self[point]


_CLASSES = _CharacterClasses()
LONGEST_RUNS = {"shape": 4, "kind": 1}
"""The transforms that give each character's class, and the repeats of a class that they keep."""
Transform = Callable[[list[str]], list[str]]


def classes_of(points: Array) -> Array:
    """The code points of these characters' classes."""
    table = np.zeros(points.max(initial=0) + 1, points.dtype)
    table[points] = 1
    used = np.flatnonzero(table)
    table[used] = [ord(_CLASSES[point]) for point in used.tolist()]
    return table[points]


def _lower(words: list[str]) -> list[str]:
    return list(map(str.lower, words))


def _cut(part: slice) -> Transform:
    return lambda words: [word.lower()[part] for word in words]


def _classes_without(repeats: re.Pattern[str]) -> Transform:
    def transform(words: list[str]) -> list[str]:
        classes = [word.translate(_CLASSES) for word in words]
        shortened = {pattern: repeats.sub("", pattern) for pattern in set(classes)}
        return [shortened[pattern] for pattern in classes]

    return transform


def _having(test: Callable[[str], object]) -> Transform:
    return lambda words: ["yes" if test(word) else "no" for word in words]


TRANSFORMS: dict[str, Transform] = {
    "x": list,
    "lower": _lower,
    "shape": _classes_without(_LONG_REPEATS),
    "kind": _classes_without(_REPEATS),
    "digit": _having(re.compile(r"\d").search),
    "hyphen": lambda words: ["yes" if "-" in word else "no" for word in words],
    "upper": _having(lambda word: word != word.lower()),
    **{f"prefix{length}": _cut(slice(length)) for length in range(1, 10)},
    **{f"suffix{length}": _cut(slice(-length, None)) for length in range(1, 10)},
    **{f"last{place}": _cut(slice(-place, 1 - place or None)) for place in range(1, 10)},
}


class Atom(NamedTuple):
    """One macro of a template: %transform[offset,column]."""

    column: int
    transform: str
    offset: int


class Template(NamedTuple):
    """A feature's name is texts[0], atoms[0], texts[1], ..., texts[-1], joined."""

    texts: tuple[str, ...]
    atoms: tuple[Atom, ...]


class TemplateError(ValueError):
    """Its two arguments are the cause and the remedy."""


def parse_template(line: str, column_count: int, added: Sequence[str] = ()) -> Template:
    """The `added` macros read further columns, which follow the `column_count` of the data."""
    if not line.startswith((NODE, EDGE)):
        raise TemplateError(
            f"a template starts with U or B, not {line[:1]!r}",
            "Write it like U01:%x[-1,0], or start a comment with #",
        )
    pieces = _MACRO.split(line)
    texts = tuple(pieces[::4])
    for text in texts:
        if "%" in text:
            raise TemplateError(
                f"{text[text.index('%') :][:20]!r} is not a macro",
                "Write %x[row,column] with no spaces and no plus sign",
            )
    columns, offsets = map(int, pieces[3::4]), map(int, pieces[2::4])
    atoms = tuple(map(Atom, columns, pieces[1::4], offsets))
    for atom in atoms:
        _check(atom, column_count, added)
    as_columns = {
        name: {"column": column_count + n, "transform": "x"} for n, name in enumerate(added)
    }
    return Template(texts, tuple(a._replace(**as_columns.get(a.transform, {})) for a in atoms))  # type: ignore[arg-type]


def _check(atom: Atom, column_count: int, added: Sequence[str]) -> None:
    if atom.transform in added and atom.column:
        cause = f"%{atom.transform} describes the words, which are in column 0"
        raise TemplateError(cause, f"Write %{atom.transform}[{atom.offset},0]")
    if atom.transform.startswith(("vector", "lexicon")) and atom.transform not in added:
        remedy = f"Use {', '.join(added)}" if added else "Add --vectors or --lexicon"
        raise TemplateError(f"there is no macro %{atom.transform}", remedy)
    if atom.transform not in (*TRANSFORMS, *added):
        raise TemplateError(
            f"there is no macro %{atom.transform}",
            "Use x, lower, shape, kind, digit, hyphen, upper, or prefix, suffix or last 1 to 9",
        )
    if abs(atom.offset) > MAX_OFFSET:
        raise TemplateError(
            f"row {atom.offset} is too far away", f"Use rows from -{MAX_OFFSET} to {MAX_OFFSET}"
        )
    if atom.column >= column_count:
        raise TemplateError(
            f"column {atom.column} is not an input: the last input column is {column_count - 1}",
            "Count columns from 0, and leave out the label's",
        )
