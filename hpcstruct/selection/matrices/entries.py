"""Sorting a sparse matrix's entries by column, on disk, in three passes over them."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.selection.matrices.base import check_matrix
from hpcstruct.selection.matrices.files import ENTRY, FileArray, Workspace
from hpcstruct.selection.matrices.stored import StoredSparse

Entries = tuple[Array, Array, Array]
"""Rows, columns and values."""

_COUNTING_BYTES = 32  # per column


def sort_entries(source: str, pieces: Iterable[Entries], space: Workspace) -> Array:
    """Write the entries to `space.columns`, sorted by column, and return the column offsets.

    This is a bucket sort: the first pass counts each column's entries, the second distributes
    them into buckets, and the third sorts each bucket in memory. The offsets end at the last
    column that has an entry.
    """
    spool, target = (FileArray(source, file, ENTRY) for file in (space.spool, space.columns))
    counts, total = np.zeros(0, np.int64), 0
    for rows, columns, values in pieces:
        entries = np.empty(len(rows), ENTRY)
        entries["row"], entries["column"], entries["value"] = rows, columns, values
        missing = int(columns.max(initial=-1)) + 1 - len(counts)
        if missing > 0:
            _require_counting_room(source, len(counts) + missing, space)
            counts = np.pad(counts, (0, missing))
        np.add.at(counts, entries["column"], 1)
        spool.write(total, entries)
        total += len(entries)
        space.on_progress(total, 0)
    starts = np.concatenate([[0], np.cumsum(counts)])
    target.require_room(total)

    # A bucket is a range of whole columns that holds about `length` entries.
    length = space.piece_length()
    bucket_of = starts[:-1] // length
    edges = np.append(starts[np.searchsorted(bucket_of, np.arange(total // length + 1))], total)
    cursors = edges.copy()
    for start in range(0, total, length):
        entries = _by_column(spool.read(start, min(start + length, total)))
        buckets = bucket_of[entries["column"]]
        cuts = [0, *(np.flatnonzero(np.diff(buckets)) + 1), len(entries)]
        for first, end in itertools.pairwise(cuts):
            target.write(cursors[buckets[first]], entries[first:end])
            cursors[buckets[first]] += end - first
    if total > length:
        for start, stop in itertools.pairwise(edges):
            target.write(start, _by_column(target.read(start, stop)))
    return starts


def store_entries(
    source: str, kind: str, shape: tuple[int, int], pieces: Iterable[Entries], space: Workspace
) -> StoredSparse:
    """Sort the entries of a matrix whose shape is known."""

    def checked() -> Iterator[Entries]:
        for piece in pieces:
            check_matrix(source, shape, piece[2].dtype)
            for indices, extent in zip(piece[:2], shape, strict=True):
                if len(indices) and not 0 <= indices.min() <= indices.max() < extent:
                    cause = f"an entry lies outside the matrix's shape, {shape}"
                    raise bad_file(source, cause, "Write the file again")
            yield piece

    check_matrix(source, shape, np.float64)
    _require_counting_room(source, shape[1], space)
    starts = sort_entries(source, checked(), space)
    starts = np.pad(starts, (0, shape[1] + 1 - len(starts)), "edge")
    return StoredSparse(source=source, shape=shape, kind=kind, starts=starts)


def expand(
    starts: Array, read: Callable[[int, int], tuple[Array, Array]], length: int
) -> Iterator[Entries]:
    """The entries of a CSR matrix with row offsets `starts`, in pieces of `length` entries.

    `read(start, stop)` returns the column indices and values of consecutive ranges.
    """
    starts = starts.astype(np.int64)
    if starts[0] != 0 or (np.diff(starts) < 0).any():
        raise ValueError("its index pointers do not ascend from 0")
    for start in range(0, starts[-1], length):
        stop = min(start + length, int(starts[-1]))
        yield np.searchsorted(starts, np.arange(start, stop), "right") - 1, *read(start, stop)


def transposed(pieces: Iterable[Entries]) -> Iterator[Entries]:
    return ((columns, rows, values) for rows, columns, values in pieces)


def _by_column(entries: Array) -> Array:
    return entries.take(np.argsort(entries["column"], kind="stable"))


def _require_counting_room(source: str, columns: int, space: Workspace) -> None:
    remedy = "Check the column numbers, or raise the budget"
    space.require_memory(source, f"counting {columns:,} columns", _COUNTING_BYTES * columns, remedy)
