"""Arrays and trees in a folder, each either whole or absent."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np

from hpcstruct.core.atomic import replacing
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.hdf5 import UnreadableFile, crc32, read_open_tree, write_tree

_KIND = "encoded corpus"
_CHECKSUM_BYTES = 4


class Scratch:
    """An array is an npy file followed by its CRC-32. Any rank may read or write any name."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._headers: dict[str, tuple[int, int, Any]] = {}

    def put(self, name: str, array: Array) -> None:
        array = np.ascontiguousarray(array)
        self._headers.pop(name, None)
        with replacing(self.folder / f"{name}.npy", syncs=False) as file:
            np.lib.format.write_array_header_1_0(
                file, np.lib.format.header_data_from_array_1_0(array)
            )
            file.write(array.view(np.uint8).data)
            file.write(_checksum(array.view(np.uint8).data))

    def holds(self, name: str) -> bool:
        """Whether the array is there and undamaged."""
        with contextlib.suppress(OSError, ValueError):
            data = (self.folder / f"{name}.npy").read_bytes()
            array = np.load(io.BytesIO(data), allow_pickle=False)
            return _checksum(array.view(np.uint8).data) == data[-_CHECKSUM_BYTES:]
        return False

    def get(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        with open(f"{self.folder}/{name}.npy", "rb", buffering=0) as file:
            if name not in self._headers:
                np.lib.format.read_magic(file)
                (length,), _, dtype = np.lib.format.read_array_header_1_0(file)
                self._headers[name] = file.tell(), length, dtype
            origin, length, dtype = self._headers[name]
            array = np.empty((length if stop is None else stop) - start, dtype)
            file.seek(origin + start * dtype.itemsize)
            if io.BufferedReader(file, 1).readinto(array.view(np.uint8).data) != array.nbytes:
                raise OSError(f"{file.name} is cut short")
            return array

    def put_tree(self, name: str, tree: Tree, is_synced: bool = False) -> None:
        with replacing(self.folder / f"{name}.h5", syncs=is_synced) as file:
            write_tree(file, _KIND, tree)

    def get_tree(self, name: str) -> Tree | None:
        """None if it is missing or damaged. A failure to read it is neither, and is raised."""
        path = self.folder / f"{name}.h5"
        try:
            # HDF5 would report a failed read as damage, so it gets the bytes from memory.
            return read_open_tree(io.BytesIO(path.read_bytes()), path, _KIND)
        except (FileNotFoundError, UnreadableFile):
            return None

    def discard(self, prefix: str) -> None:
        for path in self.folder.glob(f"{prefix}*"):
            path.unlink(missing_ok=True)


def _checksum(data: Any) -> bytes:
    return crc32(data).to_bytes(_CHECKSUM_BYTES, "little")
