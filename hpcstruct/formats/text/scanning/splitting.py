"""Kernels that find the fields of UTF-8 text and read the IDs among them."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

_TAB, _LF, _CR, _SPACE = b"\t\n\r "
_HYPHEN, _DOT, _ZERO, _NINE = b"-.09"
_MAX_DIGITS = 9


def split_fields(codes: Array, at_spaces: bool) -> tuple[Array, Array, Array]:
    """Each field's start and end, and the number of fields up to the end of each line.

    `codes` are bytes that end with a tab and a line feed.
    """
    kind = np.int32 if len(codes) < 2**31 else np.int64
    starts, ends = np.empty((2, len(codes) // 2), kind)
    totals = np.empty(len(codes), kind)
    lines = _split(codes, at_spaces, starts, ends, totals)
    return starts[: totals[lines - 1]], ends[: totals[lines - 1]], totals[:lines]


@kernel(_nrt=False)
def _split(codes: Array, at_spaces: bool, starts: Array, ends: Array, totals: Array) -> int:
    """Returns the number of lines. A CR ends one unless it starts CR LF or CR CR LF. O(bytes)."""
    # The blanks are listed first, with no branch to mispredict. `totals` has room for them.
    blanks, highest = 0, _SPACE if at_spaces else _CR
    for place in range(len(codes)):
        totals[np.uint64(blanks)] = place
        blanks += codes[np.uint64(place)] <= highest
    fields = lines = start = 0
    for blank in range(blanks):
        place = totals[np.uint64(blank)]
        code = codes[np.uint64(place)]
        if code not in (_TAB, _LF, _CR, _SPACE):
            continue
        end = place
        while start < end and codes[np.uint64(start)] == _SPACE:
            start += 1
        while start < end and codes[np.uint64(end - 1)] == _SPACE:
            end -= 1
        if start < end:
            starts[np.uint64(fields)], ends[np.uint64(fields)] = start, end
            fields += 1
        start = place + 1
        if code == _LF or (code == _CR and codes[start + (codes[start] == _CR)] != _LF):
            totals[np.uint64(lines)] = fields
            lines += 1
    return lines


@kernel(_nrt=False)
def read_ids(codes: Array, starts: Array, ends: Array, ids: Array) -> None:
    """Fill `ids` [spans] with the value of each span of one to nine digits. O(bytes).

    A range or an empty node, such as 3-4 or 5.1, gets -2, and any other span -1.
    """
    for span in range(len(ids)):
        start, end, value, marks = starts[span], ends[span], 0, 0
        for place in range(start, end):
            code = codes[np.uint64(place)]
            if _ZERO <= code <= _NINE:
                value = 10 * value + code - _ZERO if place - start < _MAX_DIGITS else -1
            else:
                marks += 1 if code in (_HYPHEN, _DOT) and start < place < end - 1 else 2
        ids[span] = value if marks == 0 else -2 if marks == 1 else -1
