"""Leaving columns out of a matrix and standardising the rest, as its blocks are read."""

from collections.abc import Sequence

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.selection.matrices.base import Block, Matrix

# Standardised columns all have one norm, so rounding would choose the first pivot. Shrinking
# each by this much for every column before it gives that tie to the lowest column.
_TIE_BREAK = 1e-14


class PreparedMatrix(Matrix):
    """Columns keep their numbers. One that is left out reads as zeros, and so is never chosen."""

    def __init__(self, matrix: Matrix, exclude: Sequence[str | int], standardise: bool) -> None:
        super().__init__(matrix.source, (matrix.rows, matrix.columns))
        self.names, self._matrix = matrix.names, matrix
        self.is_standardised = standardise
        self.is_sparse = matrix.is_sparse and not standardise  # Centring fills a column.
        self._is_left_out = np.zeros(matrix.columns, bool)
        for name in exclude:
            self._is_left_out[_columns_named(matrix, name)] = True
        if self._is_left_out.all():
            raise bad_file(self.source, "--exclude leaves no column", "Exclude fewer")

    def read(self, columns: Array) -> Block:
        block, is_left_out = self._matrix.read(columns), self._is_left_out[columns]
        if not self.is_standardised and not is_left_out.any():
            return block
        if self.is_sparse:
            block = block.copy()
            block.data[np.repeat(is_left_out, np.diff(block.indptr))] = 0
            return block
        block = block.toarray() if self._matrix.is_sparse else np.array(block)
        block[is_left_out] = 0
        # A block with NaN or infinity stays as it is, so that the scan can say where they are.
        if self.is_standardised and np.isfinite(block).all():
            _standardise(block, 1 - _TIE_BREAK * columns)
        return block

    def column_bytes(self, columns: Array) -> Array:
        stored = self._matrix.column_bytes(columns)
        return stored if self.is_sparse else np.maximum(stored, 8 * self.rows)


def _standardise(block: Array, deviations: Array) -> None:
    """Give each row of `block` mean 0 and that standard deviation. A constant row becomes 0."""
    least, most = block.min(axis=1), block.max(axis=1)
    block[least == most] = 0
    # A power of two keeps the squares finite, and rounds nothing.
    np.ldexp(block, -np.frexp(np.maximum(most, -least))[1][:, None], out=block)
    for _ in range(2):  # The second round removes what rounding left of a large mean.
        block -= block.mean(axis=1, keepdims=True)
    found = np.sqrt(np.vecdot(block, block) / block.shape[1])
    block *= (deviations / np.where(found > 0, found, 1))[:, None]


def _columns_named(matrix: Matrix, name: str | int) -> list[int]:
    """Text is a column's name if there is such a column, and otherwise its number."""
    names = matrix.names or []
    if name in names or name in matrix.text_columns:
        return [column for column, each in enumerate(names) if each == name]
    if str(name).isdecimal() and int(name) < matrix.columns:
        return [int(name)]
    remedy = f"Give --exclude numbers from 0 to {matrix.columns - 1}"
    if names:
        remedy += f", or names such as {', '.join(repr(each[:40]) for each in names[:5])}"
    raise bad_file(matrix.source, f"there is no column {name!r}", remedy)
