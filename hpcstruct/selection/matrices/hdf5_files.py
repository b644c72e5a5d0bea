"""Matrices in HDF5 files, among them MATLAB 7.3's, which are stored transposed."""

import contextlib
import math
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.arrays import open_datasets
from hpcstruct.selection.matrices.entries import expand, store_entries, transposed
from hpcstruct.selection.matrices.files import FileArray, Workspace
from hpcstruct.selection.matrices.stored import Request, Stored, StoredDense, choose_array
from hpcstruct.selection.matrices.tiles import TileReader, copy_tiles, raw_tiles, tile_shape

NAME_KEYS = ("column_names", "feature_names", "columns")

_SHORTEST_WRITE = 512  # Tiles with fewer rows are unpacked to the spool first, for longer writes.


@dataclass(kw_only=True)
class StoredChunks(Stored):
    """A dataset that only HDF5 can read. Copying unpacks each of its chunks exactly once."""

    dataset: str
    is_transposed: bool
    chunk: tuple[int, int]

    def copying_steps(self, space: Workspace) -> Sequence[Callable[[], None]]:
        spool = FileArray(self.source, space.spool, self.dtype)
        target = FileArray(self.source, space.columns, self.dtype)

        def unpack() -> None:
            with self._tiles() as read:
                copy_tiles(read, self.shape, target, space, self.chunk)

        def unpack_by_rows() -> None:
            with self._tiles() as read:
                shape, chunk = self.shape[::-1], self.chunk[::-1]
                copy_tiles(lambda across, down: read(down, across).T, shape, spool, space, chunk)

        def transpose() -> None:
            copy_tiles(raw_tiles(spool, self.shape[1]), self.shape, target, space)

        height, _ = tile_shape(self.shape, self.chunk, space.piece_length(self.dtype.itemsize))
        if height < min(self.shape[0], _SHORTEST_WRITE):
            return unpack_by_rows, transpose
        return (unpack,)

    @contextlib.contextmanager
    def _tiles(self) -> Iterator[TileReader]:
        with open_datasets(self.source) as datasets:
            data = datasets[self.dataset]

            def read(down: slice, across: slice) -> Array:
                try:
                    return data[across, down].T if self.is_transposed else data[down, across]
                except OSError as error:
                    cause = f"HDF5 cannot unpack {self.dataset} ({error})"
                    remedy = "Write it again, plain or with gzip"
                    raise bad_file(self.source, cause, remedy) from None

            yield read


def read_hdf5(request: Request, space: Workspace) -> Stored:
    with open_datasets(request.path) as datasets:
        name = choose_array(request, _shapes(datasets))
        if name not in datasets:
            return _matlab_sparse(request.path, name, datasets, space)
        data = datasets[name]
        is_matlab = "MATLAB_class" in data.attrs
        kind = f"MATLAB 7.3, variable {name}" if is_matlab else f"HDF5, dataset {name}"
        order = -1 if is_matlab else 1
        facts = {"source": request.path, "kind": kind, "shape": data.shape[::order]}
        facts["dtype"] = np.dtype(data.dtype.str)
        stored: Stored
        if _is_plain(data):
            offset = data.id.get_offset()
            stored = StoredDense(path=request.path, offset=offset, by_columns=is_matlab, **facts)
        else:
            chunk: Any = (data.chunks or (1, 1))[::order]
            stored = StoredChunks(dataset=name, is_transposed=is_matlab, chunk=chunk, **facts)
            size = 3 * math.prod(chunk) * data.dtype.itemsize
            remedy = "Raise the budget, or write smaller chunks"
            space.require_memory(request.path, "unpacking one chunk", size, remedy)
        stored.names = _column_names(name, datasets, stored.shape[1])
        return stored


def _shapes(datasets: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for name, data in datasets.items():
        if name.startswith("#") or data.attrs.get("MATLAB_class") == b"char":
            continue
        if "MATLAB_sparse" in data.parent.attrs:
            group = posixpath.dirname(name)
            shapes[group] = _sparse_shape(datasets[f"{group}/jc"])
        elif data.dtype.kind in "biuf":
            shapes[name] = data.shape[:: -1 if "MATLAB_class" in data.attrs else 1]
    return shapes


def _is_plain(dataset: h5py.Dataset) -> bool:
    """Whether the file holds the values in one piece, just as NumPy would."""
    return (
        dataset.id.get_offset() is not None
        and dataset.id.get_storage_size() == dataset.nbytes
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    )


def _column_names(name: str, datasets: dict[str, Any], count: int) -> list[str] | None:
    """Read the column names from an attribute of the dataset, or from a dataset beside it."""
    for key in NAME_KEYS:
        beside = posixpath.join(posixpath.dirname(name), key)
        names = datasets[name].attrs.get(key, datasets.get(beside))
        if getattr(names, "shape", None) == (count,) and names.dtype.kind in "SOU":
            return [
                each.decode(errors="replace") if isinstance(each, bytes) else str(each)
                for each in names[:]
            ]
    return None


def _sparse_shape(starts: h5py.Dataset) -> tuple[int, int]:
    return int(np.ravel(starts.parent.attrs["MATLAB_sparse"])[0]), len(starts) - 1


def _matlab_sparse(path: str, name: str, datasets: dict[str, Any], space: Workspace) -> Stored:
    def read(start: int, stop: int) -> tuple[Array, Array]:
        return datasets[f"{name}/ir"][start:stop], datasets[f"{name}/data"][start:stop]

    starts = datasets[f"{name}/jc"]
    pieces = transposed(expand(starts[:], read, space.piece_length()))
    return store_entries(path, f"MATLAB 7.3, variable {name}", _sparse_shape(starts), pieces, space)
