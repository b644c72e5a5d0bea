"""What a reader finds in a file, and how that becomes a matrix laid out by columns.

One rank of each node runs the reader. All of the node's ranks then share the copying, if the
file's own layout will not do, and read from the one copy.
"""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, ClassVar

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.memory import format_bytes
from hpcstruct.core.types import Array
from hpcstruct.selection.matrices.base import DenseArray, Matrix, check_matrix
from hpcstruct.selection.matrices.files import ENTRY, DenseFile, FileArray, SparseFile
from hpcstruct.selection.matrices.tiles import TileReader, copy_tiles, raw_tiles

_LARGEST_PIECE = 1 << 25


@dataclass(frozen=True)
class Request:
    """A file, and the user's word on whatever it leaves open."""

    path: str
    dataset: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    header: bool | None = None


@dataclass
class Workspace:
    """Two scratch files that a node's ranks share, and this rank's part in filling them."""

    spool: IO[bytes]
    """For data on its way to `columns`."""
    columns: IO[bytes]
    budget: int
    """Bytes of memory that reading may take."""
    rank: int = 0
    ranks: int = 1
    on_progress: Callable[[int, int], None] = lambda done, total: None
    """Hears of values copied, and their total, or 0 while that is unknown."""

    @property
    def piece_bytes(self) -> int:
        """How much data to handle at once, leaving room for a few copies of it."""
        return min(self.budget // 8, _LARGEST_PIECE)

    def require_memory(self, source: str, what: str, size: float, remedy: str) -> None:
        if size > self.budget:
            cause = (
                f"{what} would take {format_bytes(size)}, "
                f"but the memory budget is {format_bytes(self.budget)}"
            )
            raise bad_file(source, cause, remedy)


@dataclass(kw_only=True)
class Stored(ABC):
    """Small enough to send to other ranks."""

    is_sparse: ClassVar[bool] = False

    source: str
    shape: tuple[int, int]
    kind: str
    """The format, for the screen."""
    dtype: np.dtype = field(default_factory=lambda: np.dtype(np.float64))
    names: list[str] | None = None
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_matrix(self.source, self.shape, self.dtype)

    def copying_steps(self, space: Workspace) -> Sequence[Callable[[], None]]:
        """Every rank must finish each step before any starts the next."""
        return ()

    @abstractmethod
    def open(self, space: Workspace, files: contextlib.ExitStack, may_map: int) -> Matrix:
        """The matrix, after copying. Up to `may_map` bytes of it may be mapped into memory."""

    def _dense(self, file: IO[bytes], offset: int, may_map: int) -> Matrix:
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        if size <= may_map:
            with contextlib.suppress(OSError):  # not every file system can map
                array = np.memmap(file, self.dtype, "r", offset, self.shape, "F")
                return DenseArray(self.source, array)
        return DenseFile(FileArray(self.source, file, self.dtype, offset), self.shape)

    def _transpose(self, read: TileReader, grain: tuple[int, int], space: Workspace) -> None:
        target = FileArray(self.source, space.columns, self.dtype)
        self._copy(read, self.shape, grain, target, space)

    def _copy(
        self,
        read: TileReader,
        shape: tuple[int, int],
        grain: tuple[int, int],
        target: FileArray,
        space: Workspace,
    ) -> None:
        size = shape[0] * shape[1]
        target.require_room(size // space.ranks)
        pieces = copy_tiles(read, shape, grain, target, space.piece_bytes, space.rank, space.ranks)
        for done in pieces:
            space.on_progress(done, size)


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
                values = FileArray(self.source, file, self.dtype, self.offset)
                self._transpose(raw_tiles(values, self.shape[1]), (1, 1), space)

        return () if self.by_columns else (transpose,)

    def open(self, space: Workspace, files: contextlib.ExitStack, may_map: int) -> Matrix:
        if self.by_columns:
            return self._dense(files.enter_context(self._own_file(space)), self.offset, may_map)
        space.spool.close()
        return self._dense(space.columns, 0, may_map)

    @contextlib.contextmanager
    def _own_file(self, space: Workspace) -> Iterator[IO[bytes]]:
        if self.path is None:
            yield space.spool
        else:
            with open(self.path, "rb") as file:
                yield file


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
    target.require_room(array.size)
    for done in copy_tiles(lambda *tile: array[tile], shape, (1, 1), target, space.piece_bytes):
        space.on_progress(done, array.size)
    return stored


def choose_array(request: Request, shapes: dict[str, tuple[int, ...]]) -> str:
    """The array that the user named, or else the only matrix, be there vectors beside it."""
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
