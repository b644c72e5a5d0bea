"""Taking a text matrix's lines in batches, so that no more than one batch is in memory."""

import re
from collections.abc import Iterable, Iterator

from hpcstruct.selection.matrices.files import Workspace

Line = tuple[int, str]
"""A line's number, from 1, and its text."""

_BATCH_CHARACTERS = 1 << 20
_LINE_OVERHEAD = 16  # Each parsed line takes extra memory, counted as this many characters.
_HEAD_CHARACTERS = 1 << 16
# The head has 200 lines with digits, or as few as 6 once it reaches _HEAD_CHARACTERS.
_HEAD_LINES = (6, 200)
_LONGEST_HEAD = 1 << 26  # characters
_CELL_LINES = 100  # A full batch takes at most this many more lines to close a quoted cell.


def take_head(lines: Iterator[Line]) -> list[Line]:
    """Take enough of the first lines to recognise the format and the layout."""
    head, size, filled = [], 0, 0
    for line in lines:
        head.append(line)
        size += len(line[1]) + _LINE_OVERHEAD
        filled += bool(re.search(r"\d", line[1]))
        if filled >= _HEAD_LINES[size < _HEAD_CHARACTERS] or size > _LONGEST_HEAD:
            break
    return head


def batches(lines: Iterable[Line], space: Workspace) -> Iterator[list[Line]]:
    """Group lines into batches that fit the memory budget, without splitting a quoted cell."""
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
