"""Finding the fields of UTF-8 text in one pass."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

_TAB, _LF, _CR, _SPACE = b"\t\n\r "


def split_fields(codes: Array, at_spaces: bool) -> tuple[Array, Array, Array]:
    """Each field's start and end, and the number of fields up to the end of each line.

    `codes` are bytes that end with a tab and a line feed.
    """
    starts, ends = np.empty((2, len(codes) // 2), np.int64)
    totals = np.empty(len(codes), np.int64)
    lines = _split(codes, at_spaces, starts, ends, totals)
    return starts[: totals[lines - 1]], ends[: totals[lines - 1]], totals[:lines]


@kernel(_nrt=False)
def _split(codes: Array, at_spaces: bool, starts: Array, ends: Array, totals: Array) -> int:
    """Returns the number of lines. A CR ends one unless it starts CR LF or CR CR LF. O(bytes)."""
    fields = lines = start = 0
    for place in range(len(codes)):
        code = codes[np.uint64(place)]
        if code > _SPACE or not (code in (_TAB, _LF, _CR) or (at_spaces and code == _SPACE)):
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
