"""Wapiti's patterns (Lavergne, Cappé and Yvon 2010), as templates over derived columns.

Wapiti applies a command to its markers for positions beyond the sentence too, and has absolute
positions. So each command becomes a column of its own, which the template reads at row 0.
Stored models depend on the meaning of patterns.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.column import Column
from hpcstruct.models.sequences.features.templates.templates import (
    EDGE,
    NODE,
    TRANSFORMS,
    Atom,
    Template,
    TemplateError,
)

_KINDS = {"u": (NODE,), "b": (EDGE,), "*": (NODE, EDGE)}
_ONLY_WAPITI = re.compile(r"^[ub*]|%[XTMtm]\[|%x\[([@+ ]|-?\d+, |-?(9|[1-9]\d+),)|#.*%(?!\w+\[)")
_COMMAND = re.compile(r'%(\w+)\[(@?) *([-+]?\d{1,9}), *(\d{1,9})(?:,"((?:[^"\\]|\\.)*)")?\]')
_REGEX_ITEM = re.compile(r"(\\.|.)([*?]?)")
_REACH = 5
_MARKERS = [f"_x{side}{distance}" for side in "-+" for distance in "1234#"]
_CLASSES: dict[str, Callable[[str], bool]] = {
    "a": str.isalpha,
    "d": str.isdigit,
    "l": str.islower,
    "p": lambda letter: unicodedata.category(letter)[0] in "PS",
    "s": str.isspace,
    "u": str.isupper,
    "w": str.isalnum,
}


class Command(NamedTuple):
    """%name[row,column,"regex"], with @ before an absolute row."""

    name: str
    is_absolute: bool
    row: int
    column: int
    regex: str | None


def are_patterns(lines: Sequence[str]) -> bool:
    """Whether any line has syntax that Wapiti takes and CRF++ does not."""
    return any(map(_ONLY_WAPITI.search, lines))


class Patterns:
    """Templates by kind. Their column n is the result of `commands[n]`."""

    def __init__(self, column_count: int, added: Sequence[str] = ()) -> None:
        """The `added` macros read further columns, which follow the data's."""
        self._added = list(added)
        self.templates: dict[str, list[Template]] = {NODE: [], EDGE: []}
        self._commands: dict[str, dict[Command, int]] = {NODE: {}, EDGE: {}}
        self._column_count = column_count

    def add(self, line: str) -> None:
        line = line.partition("#")[0].rstrip()
        line = line[0].lower() + line[1:]
        if line[0] not in _KINDS:
            cause = f"a pattern starts with U, B or *, not {line[0]!r}"
            raise TemplateError(cause, "Write it like U01:%x[-1,0], or start a comment with #")
        texts = tuple(_COMMAND.split(line)[::6])
        for text in texts:
            if "%" in text:
                raise TemplateError(
                    f"{text[text.index('%') :][:20]!r} is not a macro",
                    'Write %x[row,column] or %t[row,column,"regex"]; # always starts a comment',
                )
        commands = [self._command(found) for found in _COMMAND.finditer(line)]
        for kind in _KINDS[line[0]]:
            numbers = self._commands[kind]
            atoms = (Atom(numbers.setdefault(each, len(numbers)), "x", 0) for each in commands)
            self.templates[kind].append(Template(texts, tuple(atoms)))

    def columns(
        self, kind: str, inputs: Sequence[tuple[Array, list[str]]], offsets: Array
    ) -> list[tuple[Array, list[str]]]:
        """For each command of the templates of a kind: each word's result, and the results."""
        firsts, lengths = (
            np.repeat(each, np.diff(offsets)) for each in (offsets[:-1], np.diff(offsets))
        )
        results: dict[tuple[str, int, str | None], Column] = {}
        columns = []
        for name, is_absolute, row, column, regex in self._commands[kind]:
            ids, words = inputs[column]
            if (name, column, regex) not in results:
                results[name, column, regex] = Column.of(_apply(name, regex, words))
            places = np.arange(len(ids)) - firsts + row
            if is_absolute:
                places = lengths + row if row < 0 else np.full(len(ids), row - 1)
            found = np.select(
                [places < 0, places >= lengths],
                [
                    (-places - 1).clip(0, _REACH - 1),
                    _REACH + (places - lengths).clip(0, _REACH - 1),
                ],
                len(_MARKERS) + ids.take(firsts + places, mode="clip"),
            )
            result = results[name, column, regex]
            columns.append((result.ids[found], result.names))
        return columns

    def _command(self, found: re.Match[str]) -> Command:
        command = Command(found[1], bool(found[2]), int(found[3]), int(found[4]), found[5])
        if command.name in self._added and command.column == 0 and command.regex is None:
            return command._replace(
                name="x", column=self._column_count + self._added.index(command.name)
            )
        takes_regex = command.name in ("t", "T", "m", "M")
        if not takes_regex and command.name not in ("X", *TRANSFORMS):
            raise TemplateError(f"there is no macro %{command.name}", "Use x, t or m")
        if takes_regex == (command.regex is None):
            cause = f"%{command.name} takes {'a' if takes_regex else 'no'} regular expression"
            raise TemplateError(cause, 'Write %x[row,column] or %t[row,column,"regex"]')
        if command.column >= self._column_count:
            last = self._column_count - 1
            raise TemplateError(
                f"column {command.column} is not an input: the last input column is {last}",
                "Count columns from 0, and leave out the label's",
            )
        _compile(command.regex or "", "")
        return command


def _apply(name: str, regex: str | None, words: list[str]) -> list[str]:
    """A command's result for each marker and then each word."""
    if regex is None and name != "X":
        return _MARKERS + TRANSFORMS[name](words)
    texts = _MARKERS + words
    if regex is not None:
        matches = map(_compile(regex, "".join(set("".join(texts)))).search, texts)
        if name in "tT":
            return ["true" if match else "false" for match in matches]
        texts = [match[0] if match else "" for match in matches]
    return [text.lower() for text in texts] if name.isupper() else texts


def _compile(regex: str, alphabet: str) -> re.Pattern[str]:
    """Wapiti's regular expression, for texts whose characters are all in `alphabet`.

    Its `*` takes as few characters as it can. Brackets, bars and `+` stand for themselves.
    """
    parts = ["^"] if regex.startswith("^") else []
    items = _REGEX_ITEM.findall(regex.removeprefix("^"))
    for place, (item, repeat) in enumerate(items, 1):
        if item in "*?":
            cause = f'{item} has nothing to repeat in "{regex}"'
            raise TemplateError(cause, f"Write \\{item} for the character itself")
        if item == "$" and not repeat and place == len(items):
            part = r"\Z"
        elif len(item) == 2 and (test := _CLASSES.get(item[1].lower())):
            members = "".join(each for each in alphabet if test(each) == item[1].islower())
            part = f"[{re.escape(members)}]" if members else r"[^\s\S]"
        else:
            part = "." if item == "." else re.escape(item[-1])
        parts.append(part + repeat.replace("*", "*?"))
    return re.compile("".join(parts), re.DOTALL)
