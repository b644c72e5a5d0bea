"""What a reader finds in a file, and how that becomes a matrix laid out by columns.

One rank of each node runs the reader. If the file is not stored by columns, the node's ranks
then make one such copy together, and all of them read from it.
"""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, ClassVar

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.selection.matrices.base import DenseArray, Matrix, check_matrix
from hpcstruct.selection.matrices.files import ENTRY, DenseFile, FileArray, SparseFile, Workspace
from hpcstruct.selection.matrices.tiles import copy_tiles, raw_tiles


@dataclass(frozen=True)
class Request:
    """A matrix file, and the user's options for reading it."""

    path: str
    dataset: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    header: bool | None = None
    exclude: tuple[str | int, ...] = ()
    """Columns whose values are not needed, so that a table may have anything in them."""


@dataclass(kw_only=True)
class Stored:
    """Where and how a matrix is stored. It holds no values, so it is cheap to broadcast."""

    is_sparse: ClassVar[bool] = False

    source: str
    shape: tuple[int, int]
    kind: str
    """A description of the format, shown to the user."""
    dtype: np.dtype = field(default_factory=lambda: np.dtype(np.float64))
    names: list[str] | None = None
    text_columns: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_matrix(self.source, self.shape, self.dtype)

    def copying_steps(self, space: Workspace) -> Sequence[Callable[[], None]]:
        """The steps that copy the matrix by columns. All ranks finish one before the next."""
        return ()

    def open(self, space: Workspace, files: contextlib.ExitStack, may_map: int) -> Matrix:
        """The matrix, after copying. Up to `may_map` bytes of it may be mapped into memory."""
        space.spool.close()
        return self._dense(space.columns, 0, may_map)

    def _dense(self, file: IO[bytes], offset: int, may_map: int) -> Matrix:
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        if size <= may_map:
            with contextlib.suppress(OSError):  # Some file systems cannot map files.
                array = np.memmap(file, self.dtype, "r", offset, self.shape, "F")
                return DenseArray(self.source, array)
        return DenseFile(FileArray(self.source, file, self.dtype, offset), self.shape)


@dataclass(kw_only=True)
class StoredDense(Stored):
    """Plain values at `offset` in the file at `path`, or in the spool if that is None."""

    path: str | None
    by_columns: bool
    offset: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.by_columns = self.by_columns or 1 in self.shape
        end = self.offset + self.shape[0] * self.shape[1] * self.dtype.itemsize
        if self.path is not None and os.path.getsize(self.path) < end:
            raise bad_file(self.source, "the file is cut short", "Copy or write it again")

    def copying_steps(self, space: Workspace) -> Sequence[Callable[[], None]]:
        def transpose() -> None:
            with self._own_file(space) as file:
                read = raw_tiles(
                    FileArray(self.source, file, self.dtype, self.offset), self.shape[1]
                )
                copy_tiles(
                    read, self.shape, FileArray(self.source, space.columns, self.dtype), space
                )

        return () if self.by_columns else (transpose,)

    def open(self, space: Workspace, files: contextlib.ExitStack, may_map: int) -> Matrix:
        if self.by_columns:
            return self._dense(files.enter_context(self._own_file(space)), self.offset, may_map)
        return super().open(space, files, may_map)

    def _own_file(self, space: Workspace) -> contextlib.AbstractContextManager[IO[bytes]]:
        return open(self.path, "rb") if self.path else contextlib.nullcontext(space.spool)


@dataclass(kw_only=True)
class StoredSparse(Stored):
    """Entries that the reader has sorted into the workspace's `columns`."""

    is_sparse = True

    starts: Array

    def open(self, space: Workspace, files: contextlib.ExitStack, may_map: int) -> Matrix:
        space.spool.close()
        return SparseFile(FileArray(self.source, space.columns, ENTRY), self.shape, self.starts)


def spool_array(source: str, kind: str, array: Any, space: Workspace) -> StoredDense:
    """Copy anything that can be sliced like an array to the spool, laid out by columns."""
    shape = array.shape
    stored = StoredDense(
        source=source, shape=shape, kind=kind, dtype=array.dtype, path=None, by_columns=True
    )
    target = FileArray(source, space.spool, array.dtype)
    copy_tiles(lambda *tile: array[tile], shape, target, replace(space, rank=0, ranks=1))
    return stored


def choose_array(request: Request, shapes: dict[str, tuple[int, ...]]) -> str:
    """The array that the user named, or else the file's only matrix. Vectors are ignored."""
    tables = [name for name, shape in shapes.items() if len(shape) == 2]
    listing = ", ".join(f"{name} {shapes[name]}" for name in (tables or list(shapes))[:10])
    if request.dataset is not None:
        name = request.dataset.removeprefix("/")
        if name in shapes:
            return name
        cause = f"it has no numeric array called {request.dataset!r}"
        raise bad_file(request.path, cause, f"Name one of: {listing or 'none'}")
    matrices = [name for name in tables if min(shapes[name]) > 1] or tables
    if len(matrices) == 1:
        return matrices[0]
    if not matrices:
        cause = f"it has no numeric array of two dimensions (it has: {listing or 'none'})"
        raise bad_file(request.path, cause, "Give a file with a matrix")
    cause = f"it has several matrices: {listing}"
    raise bad_file(request.path, cause, "Name one with --dataset")
