"""svmlight and LIBSVM text: a row per line, as `LABEL INDEX:VALUE ...`. Labels may be absent."""

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.selection.matrices.base import MAX_EXTENT
from hpcstruct.selection.matrices.entries import Entries, sort_entries
from hpcstruct.selection.matrices.lines import Line, batches
from hpcstruct.selection.matrices.stored import StoredSparse, Workspace

_START = re.compile(r"\s*+(?P<label>[^\s:]++(?:\s++|$))?(?:qid:\d++(?:\s++|$))?")
_PAIRS = re.compile(r"(?:[0-9]++:[^\s:]++\s*+)*+")
_OPENING = re.compile(r"\s*(?:[^\s:]+\s+)?(?:qid:\d+\s+)?\d+:[-+.\w]+(?:\s+\d+:|\s*$|\s*#)")


def is_svmlight(head: list[Line]) -> bool:
    """Whether pairs open some line, and most lines hold pairs or just a label."""
    texts = [text for _, text in head if text.strip() and not text.lstrip().startswith("#")]
    paired = sum(bool(_OPENING.match(text)) for text in texts)
    bare = sum(bool(re.fullmatch(r"\s*[-+.\w]+\s*", text)) for text in texts)
    return paired > 0 and 2 * (paired + bare) >= len(texts)


def read_svmlight(source: str, lines: Iterable[Line], space: Workspace) -> StoredSparse:
    """Indices count from 1, unless a 0 occurs among them."""
    parser = _Parser(source)
    starts = sort_entries(source, map(parser.parse, batches(lines, space)), space)
    base = int(len(starts) > 1 and starts[1] == 0)
    kind = f"svmlight, index {base} is column 0"
    shape = parser.rows, len(starts) - 1 - base
    return StoredSparse(source=source, shape=shape, kind=kind, starts=starts[base:])


class _Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.rows = 0
        self._blank_lines = 0
        self._has_labels = False

    def parse(self, batch: list[Line]) -> Entries:
        found = list(self._rows(batch))
        counts = [pairs.count(":") for _, _, pairs in found]
        rows = np.repeat(np.array([row for row, _, _ in found], np.int64), counts)
        if not len(rows):
            return rows, rows, np.zeros(0)
        text = " ".join(pairs for _, _, pairs in found).replace(":", " ")
        try:
            indices, values = np.loadtxt([text], comments=None).reshape(-1, 2).T
        except ValueError:
            raise self._first_fault(found) from None
        if not np.isfinite(values).all() or indices.max() >= MAX_EXTENT:
            raise self._first_fault(found)
        columns = indices.astype(np.int64)
        if not np.diff(np.sort(rows << 31 | columns, kind="stable")).all():
            raise self._first_fault(found)
        return rows, columns, values

    def _rows(self, batch: list[Line]) -> Iterator[tuple[int, int, str]]:
        """Each row's number, line number and pairs."""
        for number, text in batch:
            text, comment, _ = text.partition("#")
            if not text.strip():
                self._blank_lines += not comment
                continue
            start = _START.match(text)
            assert start is not None
            self._has_labels |= bool(start["label"])
            if not self._has_labels:  # where rows have no label, a row of zeros is blank
                self.rows += self._blank_lines
            self._blank_lines = 0
            row = self.rows, number, text[start.end() :]
            if not _PAIRS.fullmatch(row[2]):
                raise self._first_fault([row])
            yield row
            self.rows += 1

    def _first_fault(self, found: list[tuple[int, int, str]]) -> InputError:
        for row, number, pairs in found:
            seen: set[int] = set()
            for pair in pairs.split():
                if fault := _fault(pair, row, seen):
                    return bad_file(self.source, f"{pair[:40]!r} {fault[0]}", fault[1], number)
        first = found[0][1]
        return bad_file(self.source, "the pairs from here on cannot be read", "Check them", first)


def _fault(pair: str, row: int, seen: set[int]) -> tuple[str, str] | None:
    index, _, text = pair.partition(":")
    if not re.fullmatch("[0-9]+", index) or not text:
        return "is not INDEX:VALUE", "Write a whole number, a colon and a number, with no space"
    if len(index) > 20 or int(index) >= MAX_EXTENT:
        return "has too large an index", f"Keep indices below {MAX_EXTENT:,}"
    if int(index) in seen:
        return "repeats an index of its line", "Give each index once"
    seen.add(int(index))
    try:
        value = float(text.replace("_", "?").encode())
    except ValueError:
        return "has a value that is not a number", "Write it with a decimal point, such as 1.5"
    if not math.isfinite(value):
        return f"is not finite (row {row}, counted from 0)", "Replace it with a finite number"
    return None
