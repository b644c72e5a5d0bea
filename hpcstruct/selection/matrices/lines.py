"""Taking a text matrix's lines in batches, so that no more than one batch is in memory."""

import re
from collections.abc import Iterable, Iterator

from hpcstruct.selection.matrices.stored import Workspace

Line = tuple[int, str]
"""A line's number, from 1, and its text."""

_BATCH_CHARACTERS = 1 << 20
_LINE_OVERHEAD = 16  # a line costs as much memory as so many characters do when parsed
_HEAD_CHARACTERS = 1 << 16
_HEAD_LINES = (6, 200)  # with digits: at least, and at most
_LONGEST_HEAD = 1 << 26  # characters
_CELL_LINES = 100  # the most that a quoted cell may span across two batches


def take_head(lines: Iterator[Line]) -> list[Line]:
    """Enough of the first lines to tell the format by."""
    head, size, filled = [], 0, 0
    for line in lines:
        head.append(line)
        size += len(line[1]) + _LINE_OVERHEAD
        filled += bool(re.search(r"\d", line[1]))
        if filled >= _HEAD_LINES[size < _HEAD_CHARACTERS] or size > _LONGEST_HEAD:
            break
    return head


def batches(lines: Iterable[Line], space: Workspace) -> Iterator[list[Line]]:
    """No batch ends inside quotes."""
    limit = min(_BATCH_CHARACTERS, space.piece_bytes // 8)
    batch: list[Line] = []
    size = quotes = extra = 0
    for line in lines:
        batch.append(line)
        size += len(line[1]) + _LINE_OVERHEAD
        quotes += line[1].count('"')
        if size >= limit:
            extra += 1
            if quotes % 2 == 0 or extra > _CELL_LINES:
                yield batch
                batch, size, quotes, extra = [], 0, 0, 0
    if batch:
        yield batch
