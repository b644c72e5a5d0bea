"""Noticing a row of totals, which would be taken for one huge example."""

import re

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.selection.matrices.lines import Line

_CAPTION = re.compile(r"""(?i)[\s,;|"]*(grand |sub-?)?(totals?|sum|mean|average)\b[\s:"]*[,;|\s]""")
_ROUNDING = 0.01


class TotalsWatch:
    """Such a row has a caption like `Total`, or is first or last and the sum of the others."""

    def __init__(self) -> None:
        self._captioned: int | None = None
        self._ends: list[tuple[int, Array]] = []
        self._sums: Array | float = 0.0
        self._rows = 0

    def add(self, batch: list[Line], values: Array, has_captions: bool) -> None:
        """`values` are the rows that the lines of `batch` hold."""
        if not len(values):
            return
        if has_captions and self._captioned is None:
            self._captioned = next((line for line, text in batch if _CAPTION.match(text)), None)
        numbered = (line for line, text in reversed(batch) if re.search(r"\d", text))
        last_line = next(numbered, batch[-1][0])
        self._ends = (self._ends[:1] or [(batch[0][0], values[0])]) + [(last_line, values[-1])]
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums = self._sums + values.sum(axis=0)
        self._rows += len(values)

    def line(self) -> int | None:
        """The line of a row of totals, if there seems to be one."""
        for line, row in self._ends if self._rows > 3 else []:
            is_sum = np.abs(self._sums / 2 - row) < _ROUNDING / 2 * np.abs(row)
            if is_sum.sum() >= max(2, 0.6 * len(row)):
                return line
        return self._captioned
