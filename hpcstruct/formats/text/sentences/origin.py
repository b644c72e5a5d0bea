"""Where each sentence of a table came from, so that an error can point to it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.column import Column

Unit = Literal["line", "row", "index"]


class Origin(NamedTuple):
    paths: list[str]
    files: Array  # int32 [sentences]: places in `paths`
    lines: Array  # int64 [words]
    unit: Unit = "line"
    """`lines` are the lines of a text, the rows of an array, or a sentence's index in a list."""

    @classmethod
    def of(cls, path: str, offsets: Array, lines: Array, unit: Unit = "line") -> Self:
        return cls([path], np.zeros(len(offsets) - 1, np.int32), lines, unit)

    @classmethod
    def of_lists(cls, name: str, lengths: list[int]) -> Self:
        """For a program's sentences of these lengths, of which the empty ones are left out."""
        files = np.zeros(len(lengths) - lengths.count(0), np.int32)
        return cls([name], files, np.arange(len(lengths)).repeat(lengths), "index")

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        files = Column.joined([Column(part.files, part.paths) for part in parts])
        lines = np.concatenate([part.lines for part in parts])
        return cls(files.names, files.ids, lines, parts[0].unit)

    def place(self, offsets: Array, word: int) -> str:
        """Such as `train.txt, line 7`, `train.npz, row 6` or `train[3][0]`."""
        sentence = np.searchsorted(offsets, word, side="right") - 1
        path, line = self.paths[self.files[sentence]], self.lines[word]
        if self.unit == "index":
            return f"{path}[{line}][{word - offsets[sentence]}]"
        return f"{path}, {self.unit} {line}"


def describe_paths(paths: Sequence[str]) -> str:
    more = len(paths) - 1
    if not more:
        return paths[0]
    return f"{paths[0]} and {more:,} more {'file' if more == 1 else 'files'}"
