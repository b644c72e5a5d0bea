"""svmlight and LIBSVM text: a row per line, as `LABEL INDEX:VALUE ...`. Labels may be absent."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.selection.matrices.base import FORMATS, MAX_EXTENT
from hpcstruct.selection.matrices.entries import Entries, sort_entries
from hpcstruct.selection.matrices.files import Workspace
from hpcstruct.selection.matrices.lines import Line, batches
from hpcstruct.selection.matrices.stored import StoredSparse

_START = re.compile(r"\s*+(?P<label>[^\s:]++(?:\s++|$))?(?:qid:\d++(?:\s++|$))?")
_PAIRS = re.compile(r"(?:[0-9]++:[^\s:]++\s*+)*+")
_COUNTS = re.compile(r"\s*+\d++(?:\s++\d++)++\s*")
_OPENING = re.compile(r"\s*(?:[^\s:]+\s+)?(?:qid:\d+\s+)?\d+:[-+.\w]+(?:\s+\d+:|\s*$|\s*#)")


def is_svmlight(head: list[Line]) -> bool:
    """Whether some line has INDEX:VALUE pairs, and at least half have pairs or only a label."""
    texts = [text for _, text in head if text.strip() and not text.lstrip().startswith("#")]
    paired = sum(bool(_OPENING.match(text)) for text in texts)
    bare = sum(bool(re.fullmatch(r"\s*[-+.\w]+\s*", text)) for text in texts)
    return paired > 0 and 2 * (paired + bare) >= len(texts)


def read_svmlight(source: str, lines: Iterable[Line], space: Workspace) -> StoredSparse:
    """Indices count from 1, unless a 0 occurs among them."""
    rows = 0

    def pieces() -> Iterator[Entries]:
        nonlocal rows
        for batch in batches(_rows(source, lines), space):
            if any(pairs for _, pairs in batch):
                yield _parse(source, batch, rows)
            rows += len(batch)

    starts = sort_entries(source, pieces(), space)
    base = int(len(starts) > 1 and starts[1] == 0)
    kind = f"svmlight, index {base} is column 0"
    shape = rows, len(starts) - 1 - base
    return StoredSparse(source=source, shape=shape, kind=kind, starts=starts[base:])


def _rows(source: str, lines: Iterable[Line]) -> Iterator[Line]:
    """Each row's line number and INDEX:VALUE pairs, without its label or comment."""
    blank_lines, has_labels = 0, False
    for number, line in lines:
        text, comment, _ = line.partition("#")
        if _COUNTS.fullmatch(text):
            cause = f"{text.strip()[:40]!r} has no INDEX:VALUE pairs"
            raise bad_file(source, cause, f"Remove a header of counts. {FORMATS}", number)
        if text.strip() and (start := _START.match(text)):
            has_labels |= bool(start["label"])
            if not has_labels:  # Without labels, a row of zeros is written as a blank line.
                yield from itertools.repeat((number, ""), blank_lines)
            blank_lines = 0
            yield number, text[start.end() :]
        elif not comment:
            blank_lines += 1


def _parse(source: str, batch: list[Line], first_row: int) -> Entries:
    """NumPy reads the whole batch. Pairs are examined one by one only to locate an error."""
    texts = [pairs for _, pairs in batch]
    rows = first_row + np.repeat(np.arange(len(texts)), [text.count(":") for text in texts])
    if all(map(_PAIRS.fullmatch, texts)):
        with contextlib.suppress(ValueError):
            numbers = np.loadtxt([" ".join(texts).replace(":", " ")], comments=None)
            if np.isfinite(numbers).all() and numbers[::2].max() < MAX_EXTENT:
                columns = numbers[::2].astype(np.int64)
                if np.diff(np.sort(rows << 31 | columns, kind="stable")).all():
                    return rows, columns, numbers[1::2]
    for row, (number, pairs) in enumerate(batch, first_row):
        seen: set[int] = set()
        for pair in pairs.split():
            if fault := _fault(pair, row, seen):
                raise bad_file(source, f"{pair[:40]!r} {fault[0]}", fault[1], number)
    raise bad_file(source, "the pairs from here on cannot be read", "Check them", batch[0][0])


def _fault(pair: str, row: int, seen: set[int]) -> tuple[str, str] | None:
    """What is wrong with a pair and how to fix it. `seen` collects the indices of its line."""
    index, _, text = pair.partition(":")
    if not re.fullmatch("[0-9]+", index) or not text:
        return "is not INDEX:VALUE", "Write a whole number, a colon and a number, with no space"
    if len(index) > 20 or int(index) >= MAX_EXTENT:
        return "has too large an index", f"Keep indices below {MAX_EXTENT:,}"
    if int(index) in seen:
        return "repeats an index of its line", "Give each index once"
    seen.add(int(index))
    try:
        # Unlike NumPy, float() accepts underscores and, in a str, digits that are not ASCII.
        value = float(text.replace("_", "?").encode())
    except ValueError:
        return "has a value that is not a number", "Write it with a decimal point, such as 1.5"
    if not math.isfinite(value):
        return f"is not finite (row {row}, counted from 0)", "Replace it with a finite number"
    return None
