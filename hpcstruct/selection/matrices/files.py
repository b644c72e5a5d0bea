"""Scratch files, and matrices that are read from disk by columns without a memory map."""

import errno
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np
from scipy import sparse

from hpcstruct.core.errors import HpcstructError, bad_file
from hpcstruct.core.memory import format_bytes
from hpcstruct.core.types import Array
from hpcstruct.selection.matrices.base import Block, Matrix, SparseMatrix

ENTRY = np.dtype([("row", np.int32), ("column", np.int32), ("value", np.float64)])

_LARGEST_PIECE = 1 << 25  # bytes
_CHEAP_GAP = 1 << 12  # A gap of fewer bytes than this is cheaper to read than to skip.
_WINDOW = 1 << 20  # Only ranges that start in the same window of bytes share a read.


@dataclass
class Workspace:
    """Two scratch files that a node's ranks share, and this rank's part in filling them."""

    spool: IO[bytes]
    """The first copy of the data, in the order in which it was read."""
    columns: IO[bytes]
    """The data rearranged column after column."""
    budget: int
    """Bytes of memory that reading may take."""
    rank: int = 0
    ranks: int = 1
    on_progress: Callable[[int, int], None] = lambda done, total: None
    """Called with the number of values copied and their total, which is 0 while unknown."""

    @property
    def piece_bytes(self) -> int:
        """How much data to handle at once, leaving room for a few copies of it."""
        return min(self.budget // 8, _LARGEST_PIECE)

    def piece_length(self, item_bytes: int = 2 * ENTRY.itemsize) -> int:
        """How many items to handle at once. The default size suits sparse entries."""
        return max(self.piece_bytes // item_bytes, 1)

    def require_memory(self, source: str, what: str, size: float, remedy: str) -> None:
        if size > self.budget:
            cause = (
                f"{what} would take {format_bytes(size)}, "
                f"but the memory budget is {format_bytes(self.budget)}"
            )
            raise bad_file(source, cause, remedy)


class FileArray:
    """A flat array that starts `offset` bytes into an open file. `source` is for messages."""

    def __init__(self, source: str, file: IO[bytes], dtype: np.dtype, offset: int = 0) -> None:
        self.source = source
        self.file = file
        self.dtype = dtype
        self.offset = offset

    def read(self, start: int, stop: int) -> Array:
        values = np.empty(stop - start, self.dtype)
        self._fill(values.view(np.uint8).data, start * self.dtype.itemsize)
        return values

    def gather(self, starts: Array, stops: Array) -> Array:
        """Concatenate the ascending ranges `starts[i]:stops[i]`. Nearby ranges share a read."""
        size = self.dtype.itemsize
        lengths = stops - starts
        bounds = np.concatenate([[0], np.cumsum(lengths)])
        values = np.empty(bounds[-1], self.dtype)
        raw = values.view(np.uint8).data
        gaps = (starts[1:] - stops[:-1]) * size
        is_cut = (gaps >= _CHEAP_GAP) | (np.diff(starts * size // _WINDOW) > 0)
        firsts = np.concatenate([[0], np.flatnonzero(is_cut) + 1])
        ends = np.append(firsts[1:], len(starts))
        reads = np.stack([firsts, ends, starts[firsts], stops[ends - 1], *bounds[[firsts, ends]]])
        for first, end, start, stop, low, high in reads.T.tolist():
            if stop - start == high - low:
                self._fill(raw[low * size : high * size], start * size)
            else:
                shifts = np.repeat(starts[first:end] - bounds[first:end], lengths[first:end])
                values[low:high] = self.read(start, stop)[shifts + np.arange(low, high) - start]
        return values

    def write(self, start: int, values: Array) -> None:
        """Write to a scratch file. The user's own files are never written."""
        raw = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8).data
        place = self.offset + start * self.dtype.itemsize
        try:
            while raw:
                done = os.pwrite(self.file.fileno(), raw, place)
                raw, place = raw[done:], place + done
        except OSError as error:
            raise scratch_failure(self.source, error.strerror) from None

    def require_room(self, length: int) -> None:
        """Fail before copying starts if the disk has no room for `length` values."""
        disk = os.fstatvfs(self.file.fileno())
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < length * self.dtype.itemsize:
            raise scratch_failure(self.source, os.strerror(errno.ENOSPC))

    def _fill(self, raw: memoryview, place: int) -> None:
        place += self.offset
        while raw:
            done = os.preadv(self.file.fileno(), [raw], place)
            if not done:
                raise bad_file(self.source, "the file is cut short", "Copy or write it again")
            raw, place = raw[done:], place + done


def scratch_failure(source: str, cause: str | None) -> HpcstructError:
    return HpcstructError(
        f"{source}: a working copy cannot be written in {tempfile.gettempdir()} ({cause}). "
        "Set TMPDIR to a folder on a disk with room for it."
    )


class DenseFile(Matrix):
    def __init__(self, values: FileArray, shape: tuple[int, int]) -> None:
        super().__init__(values.source, shape)
        self._values = values

    def read(self, columns: Array) -> Block:
        starts = columns * self.rows
        values = self._values.gather(starts, starts + self.rows)
        return values.reshape(-1, self.rows).astype(np.float64, copy=False)


class SparseFile(SparseMatrix):
    """`entries` are of type ENTRY, sorted by column."""

    def __init__(self, entries: FileArray, shape: tuple[int, int], starts: Array) -> None:
        super().__init__(entries.source, shape)
        self._entries = entries
        self.starts = starts

    def read(self, columns: Array) -> Block:
        starts, stops = self.starts[columns], self.starts[columns + 1]
        entries = self._entries.gather(starts, stops)
        bounds = np.concatenate([[0], np.cumsum(stops - starts)])
        parts = entries["value"].copy(), entries["row"].copy(), bounds
        block = sparse.csr_array(parts, shape=(len(columns), self.rows))
        block.sum_duplicates()
        return block
