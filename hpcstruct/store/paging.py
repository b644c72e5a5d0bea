"""Mapping encoded examples, checking each piece before its first use, and reading ahead."""

import mmap
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.shuffle import PIECES_PER_WINDOW, Windows
from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.formats.hdf5 import crc32
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import Pager
from hpcstruct.store.dealing import unusable
from hpcstruct.store.writing import CHUNK_BYTES, HEADER_BYTES, counted_by, file_of

_ADVICE_BYTES = 1 << 17
"""Linux may read no more than this ahead for one request."""
_PIECES_AT_ONCE = 16


class MappedExamples(Pager):
    """Making it is collective. The ranks of a node share their record of what has been checked."""

    def __init__(
        self,
        files: tuple[Path, str],
        arrays: Tree,
        window: int,
        team: Team,
        damaged: Callable[[Path], HpcstructError],
    ) -> None:
        """`files` is the folder and the key. `damaged` marks the store and returns the error."""
        self._paths = {name: file_of(*files, name) for name in arrays}
        self._arrays, self._team, self._damaged = arrays, team, damaged
        self._maps: dict[str, mmap.mmap] = {}
        self.examples: Examples = team.together(lambda: {name: self._map(name) for name in arrays})
        count = len(self.examples["offsets"]) - 1
        whole = [name for name in arrays if name in ("offsets", "costs", "importance")]
        team.together(lambda: self._check_share(whole))
        # Bounds come first, because they tell which rows a piece has.
        self._paged = sorted(arrays.keys() - whole, key=lambda name: not counted_by(name))
        self._windows = Windows(self.examples["offsets"], window)
        self._is_checked = team.node_array(len(self._windows.cuts) - 1, np.uint8)
        self._needs_checks, self._next_at = True, count

    def check(self, ids: Array) -> None:
        if not self._needs_checks:
            return
        pieces = self._windows.cuts.searchsorted(ids, "right") - 1
        if self._is_checked[pieces].all():
            return
        for piece in np.unique(pieces).tolist():
            if not self._is_checked[piece]:
                for span in self._spans(piece):
                    self._check_bytes(*span)
                self._is_checked[piece] = 1

    def begin_epoch(self, seed: int, epoch: int) -> None:
        self._needs_checks = not self._is_checked[np.diff(self._windows.cuts) > 0].all()
        self._upcoming = self._windows.pieces(seed, epoch).reshape(-1)
        self._ends = np.cumsum(np.diff(self._windows.cuts)[self._upcoming])
        self._requested, self._next_at = 0, 0 if self._windows.count > 1 else self._ends[-1] + 1

    def follow(self, examples_done: int) -> None:
        """The next window is requested bit by bit while this one is in use."""
        if examples_done < self._next_at:
            return
        reached = int(self._ends.searchsorted(examples_done, "right"))
        first = max(self._requested, reached - reached % PIECES_PER_WINDOW)
        self._requested = min(reached + PIECES_PER_WINDOW + 4 * _PIECES_AT_ONCE, len(self._ends))
        for place in range(first, self._requested):
            if place % self._team.node_size == self._team.node_rank:
                self._request(self._upcoming[place])
        self._next_at = self._ends[min(reached + _PIECES_AT_ONCE, len(self._ends) - 1)] + 1

    def in_order(self, ids: Array) -> Iterator[Array]:
        cuts = self._windows.cuts
        first, last = cuts.searchsorted(ids[[0, -1]], "right") - 1 if len(ids) else (0, -1)
        requested = first
        for piece in range(first, last + 1, _PIECES_AT_ONCE):
            while requested <= min(piece + 3 * _PIECES_AT_ONCE, last):
                self._request(requested)
                requested += 1
            ends = cuts[[piece, min(piece + _PIECES_AT_ONCE, last + 1)]].astype(ids.dtype)
            self.check(some := ids[slice(*ids.searchsorted(ends))])
            yield some

    def part(self, first: int, stop: int) -> Examples:
        """The examples of a range, numbered from 0."""
        list(self.in_order(np.arange(first, stop, dtype=np.int32)))
        offsets = self.examples["offsets"][first : stop + 1]
        part = {name: each[first:stop] for name, each in self.examples.items()}
        for name in self._paged:
            is_indexed = name.endswith(("_rows", "_values"))
            rows = slice(None) if is_indexed else slice(*self._rows(name, *offsets[[0, -1]]))
            part[name] = self.examples[name][rows]
        return part | {"offsets": offsets - offsets[0]}

    def _map(self, name: str) -> Array:
        dtype, shape = np.dtype(self._arrays[name]["dtype"]), tuple(self._arrays[name]["shape"])
        try:
            with open(self._paths[name], "rb") as file:
                size = HEADER_BYTES + int(np.prod(shape)) * dtype.itemsize
                self._maps[name] = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        except (FileNotFoundError, ValueError):
            raise self._damaged(self._paths[name]) from None
        except OSError as error:
            raise unusable(self._paths[name].parent, error) from None
        # The array claims to be writable, or Numba would compile every kernel a second time.
        view = np.frombuffer(self._maps[name], np.uint8)
        data = view.ctypes.data + HEADER_BYTES, False
        interface = {"version": 3, "shape": shape, "typestr": dtype.str, "data": data}
        return np.asarray(SimpleNamespace(__array_interface__=interface, keeps=view))

    def _rows(self, name: str, first: int, stop: int) -> tuple[int, int]:
        """The rows of an array that belong to a range of sites."""
        array, sites = self.examples[name], int(self.examples["offsets"][-1])
        if name.endswith(("_rows", "_values")):
            bounds = name.rpartition("_")[0] + "_bounds"
            low, high = self._rows(bounds, first, stop)
            low, high = self.examples[bounds][[low, high - 1]].clip(0, len(array)).tolist()
            return low, high
        has_totals = counted_by(name) is not None
        each = (len(array) - has_totals) // sites
        return first * each, stop * each + has_totals

    def _spans(self, piece: int) -> Iterator[tuple[str, int, int]]:
        """For each array, the range of bytes that holds the piece, from the start of a chunk."""
        sites = self.examples["offsets"][self._windows.cuts[piece : piece + 2]].tolist()
        for name in self._paged:
            low, high = self._rows(name, *sites)
            if low < high:
                start, stop = (
                    HEADER_BYTES + n * self.examples[name].strides[0] for n in (low, high)
                )
                yield name, start - start % CHUNK_BYTES, stop

    def _request(self, piece: int) -> None:
        for name, start, stop in self._spans(piece):
            for at in range(start, stop, _ADVICE_BYTES):
                self._maps[name].madvise(mmap.MADV_WILLNEED, at, min(_ADVICE_BYTES, stop - at))

    def _check_share(self, names: list[str]) -> None:
        """The ranks of a node check these arrays whole, each its own part."""
        for name in names:
            chunks, team = -(-len(self._maps[name]) // CHUNK_BYTES), self._team
            ends = (chunks * (team.node_rank + end) // team.node_size for end in (0, 1))
            self._check_bytes(name, *(CHUNK_BYTES * end for end in ends))

    def _check_bytes(self, name: str, start: int, stop: int) -> None:
        data, checksums = memoryview(self._maps[name]), self._arrays[name]["checksums"]
        for at in range(start, stop, CHUNK_BYTES):
            if (
                crc32(data[max(at, HEADER_BYTES) : at + CHUNK_BYTES])
                != checksums[at // CHUNK_BYTES]
            ):
                raise self._damaged(self._paths[name])
