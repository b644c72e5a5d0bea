"""The interface for reading a matrix by columns, and its dense and sparse in-memory forms."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array

Block = Any
"""Columns of a matrix as the rows of a float64 array or CSR array. Never write to one."""

FORMATS = "The formats that can be read are HDF5, npy, npz, MATLAB, svmlight, CSV and TSV"

MAX_EXTENT = 2**31 - 1
"""The most rows, and the most columns, that a matrix may have."""


class Matrix(ABC):
    """`source` names the matrix in messages. `names` holds the column names, if there are any."""

    is_sparse = False
    is_standardised = False
    returns_views = False
    """Whether `read` returns a range of adjacent columns as a view, without copying it."""

    def __init__(self, source: str, shape: tuple[int, ...]) -> None:
        self.source = source
        self.rows, self.columns = map(int, shape)
        self.names: list[str] | None = None
        self.text_columns: list[str] = []
        """The names of a table's columns that hold no numbers, and so are not in the matrix."""

    @abstractmethod
    def read(self, columns: Array) -> Block:
        """The columns with these numbers, which must ascend."""

    def column_bytes(self, columns: Array) -> Array:
        """The memory that each of these columns takes in a block."""
        return np.full(len(columns), 8 * self.rows)


class DenseArray(Matrix):
    """An array of any real type, in memory or mapped, that is laid out by columns."""

    def __init__(self, source: str, array: Array) -> None:
        super().__init__(source, array.shape)
        self._columns = np.asarray(array).T
        self.returns_views = array.dtype == np.float64

    def read(self, columns: Array) -> Block:
        first, last = columns[0], columns[-1]
        is_unbroken = last - first < len(columns)
        block = self._columns[first : last + 1] if is_unbroken else self._columns[columns]
        return np.require(block, np.float64, ["C_CONTIGUOUS", "ALIGNED"])


class SparseMatrix(Matrix):
    """Column i owns the entries `starts[i]:starts[i + 1]`."""

    is_sparse = True
    starts: Array

    def column_bytes(self, columns: Array) -> Array:
        return 32 * (self.starts[columns + 1] - self.starts[columns]).astype(np.int64)


class SparseArray(SparseMatrix):
    """A SciPy sparse array or matrix in any of its formats."""

    def __init__(self, source: str, array: Any) -> None:
        check_matrix(source, array.shape, array.dtype)
        super().__init__(source, array.shape)
        self._columns = sparse.csr_array(array.T)
        self.starts = self._columns.indptr

    def read(self, columns: Array) -> Block:
        block = self._columns[columns].astype(np.float64, copy=False)
        block.sum_duplicates()
        return block


def check_matrix(source: str, shape: tuple[int, ...], dtype: Any) -> None:
    if len(shape) != 2:
        cause = f"it has the shape {tuple(shape)}, not two dimensions"
        raise bad_file(source, cause, "Give a row per example and a column per feature")
    if np.dtype(dtype).kind not in "biuf":
        cause = f"it holds values of type {np.dtype(dtype)}"
        raise bad_file(source, cause, "Convert them to real numbers")
    if min(shape) < 1:
        cause = f"it is empty ({shape[0]} rows, {shape[1]} columns)"
        raise bad_file(source, cause, "Give a matrix with at least one value")
    if max(shape) > MAX_EXTENT:
        cause = f"it has {shape[0]:,} rows and {shape[1]:,} columns"
        raise bad_file(source, cause, f"Keep both below {MAX_EXTENT + 1:,}")
