"""NumPy's npy and npz files, and SciPy's sparse npz. Archives are streamed, never loaded."""

import contextlib
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from hpcstruct.core.types import Array
from hpcstruct.formats.text.scanning.decoding import open_bytes
from hpcstruct.selection.matrices.entries import Entries, expand, store_entries, transposed
from hpcstruct.selection.matrices.files import FileArray, Workspace
from hpcstruct.selection.matrices.stored import Request, Stored, StoredDense, choose_array

NPY_MAGIC = b"\x93NUMPY"


class _Stream:
    """An npy file that is read from its start to its end."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape: Any
        self.shape, self.by_columns, self.dtype = read_header(file)
        self.size = int(np.prod(self.shape))

    def take(self, count: int) -> Array:
        return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)

    def describe(self, source: str, kind: str, path: str | None, offset: int = 0) -> StoredDense:
        layout = {"shape": self.shape, "dtype": self.dtype, "by_columns": self.by_columns}
        return StoredDense(source=source, kind=kind, path=path, offset=offset, **layout)

    def spool(self, source: str, kind: str, space: Workspace) -> StoredDense:
        stored = self.describe(source, kind, None)
        target = FileArray(source, space.spool, self.dtype)
        target.require_room(self.size)
        length = space.piece_length(self.dtype.itemsize)
        for start in range(0, self.size, length):
            target.write(start, self.take(min(length, self.size - start)))
            space.on_progress(start, self.size)
        return stored


def read_npy(request: Request, space: Workspace) -> Stored:
    with open(request.path, "rb") as file:
        if file.peek().startswith(NPY_MAGIC):
            return _Stream(file).describe(request.path, "npy", request.path, file.tell())
    with open_bytes(request.path) as (_, unpacked):
        return _Stream(unpacked).spool(request.path, "packed npy", space)


def read_npz(request: Request, space: Workspace) -> Stored:
    with zipfile.ZipFile(request.path) as archive, contextlib.ExitStack() as members:
        arrays = {
            name.removesuffix(".npy"): _Stream(members.enter_context(archive.open(name)))
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        if {"format", "shape", "data"} <= arrays.keys():
            shape = tuple(arrays["shape"].take(arrays["shape"].size).tolist())
            pieces = _sparse_entries(request.path, arrays, space)
            return store_entries(request.path, "sparse npz", shape, pieces, space)
        numeric = {name: each.shape for name, each in arrays.items() if each.dtype.kind in "biufc"}
        name = choose_array(request, numeric)
        return arrays[name].spool(request.path, f"npz, array {name}", space)


def _sparse_entries(path: str, arrays: dict[str, _Stream], space: Workspace) -> Iterator[Entries]:
    layout = arrays["format"].take(1).astype(str)[0]
    data, length = arrays["data"], space.piece_length()
    if layout in ("csr", "csc"):

        def read(start: int, stop: int) -> tuple[Array, Array]:
            return arrays["indices"].take(stop - start), data.take(stop - start)

        pieces = expand(arrays["indptr"].take(arrays["indptr"].size), read, length)
        yield from pieces if layout == "csr" else transposed(pieces)
    elif layout == "coo" and "row" in arrays:
        for start in range(0, data.size, length):
            count = min(length, data.size - start)
            yield arrays["row"].take(count), arrays["col"].take(count), data.take(count)
    else:
        space.require_memory(path, f"loading the {layout} format", 64 * data.size, "Save it as CSC")
        whole = sparse.load_npz(path).tocoo()
        yield whole.row, whole.col, whole.data
