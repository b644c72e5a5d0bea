"""Models and checkpoints as HDF5 files. docs/checkpoints.md gives the layout.

A tree is a nested dict of arrays and JSON values. Every array is stored as a dataset at its
path in the tree, and the other values as JSON in one more dataset.
HDF5 checksums its own structures, and each dataset carries a CRC-32 of its values. HDF5 sees
only Python file objects, so it takes no locks and a failed write can be hidden from it.
"""

import json
import os
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

import h5py
import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.memory import aligned_zeros
from hpcstruct.core.types import Array, Tree

try:  # ISA-L gives zlib's format and checksums several times faster.
    from isal.isal_zlib import compress, crc32
except ImportError:  # It is not built for every processor.
    compress, crc32 = zlib.compress, zlib.crc32

VERSION = 3
KINDS = ("model", "checkpoint", "selection-checkpoint", "jackknife", "result", "encoded corpus")

_COMPRESSED = ("model", "result")
_JSON = "tree.json"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SUPERBLOCK_BYTES = 48
_LAYOUT = ("v110", "v110")  # This is the oldest layout whose chunk indexes have checksums.
_CHUNK_BYTES = 1 << 19
_COMPRESS_FROM_BYTES = 1 << 12
_SAMPLES, _SAMPLE_VALUES = 16, 2048
_BEST_DEFLATE_RATIO = 1032
_NUMERIC = "biuf"


class UnreadableFile(InputError):
    """A truncated, damaged or foreign file, in whose place a caller may try an older copy."""

    def __init__(self, path: str | os.PathLike[str], kind: str, cause: str) -> None:
        remedy = f"Give a whole {kind} file that hpcstruct wrote"
        super().__init__(*bad_file(path, cause, remedy).args)
        self.cause = cause


def write_tree(file: BinaryIO, kind: str, tree: Tree) -> None:
    """Write to an empty file opened as "w+b". A failed write raises its plain OSError.

    Models are compressed, so zero weights take almost no room. Checkpoints are not: their
    arrays go from memory to the file with no copy.
    """
    if kind not in KINDS:
        raise ValueError(f"unknown kind of file: {kind}")
    arrays: dict[str, Array] = {}
    values = _split(tree, "", arrays)
    text = json.dumps({"arrays": list(arrays), "values": values}, default=_plain_number)
    arrays[_JSON] = np.array(text.encode("ascii"))
    sink = _DeferredErrors(file)
    try:
        with h5py.File(sink, "w", libver=_LAYOUT) as root:
            root.attrs["format"] = np.bytes_(f"hpcstruct {kind}")
            root.attrs["version"] = np.int32(VERSION)
            for name, array in arrays.items():
                _write_array(root, name, np.asarray(array, order="C"), kind in _COMPRESSED)
    finally:
        if sink.error is not None:
            raise sink.error


def read_tree(path: str | os.PathLike[str], kind: str, with_arrays: bool = True) -> Tree:
    """Read and verify a whole file. Its arrays are writable and start on a cache line.

    If `with_arrays` is false, the arrays are left as None, so even a large file is read quickly.
    """
    try:
        with open(path, "rb") as file:
            return read_open_tree(file, path, kind, with_arrays)
    except OSError as error:
        cause = f"cannot be read ({error.strerror or error})"
        raise bad_file(path, cause, f"Give the path of a readable {kind} file") from None


def array_bytes(tree: Tree) -> int:
    """The room that a tree's arrays take in a checkpoint."""
    arrays: dict[str, Array] = {}
    _split(tree, "", arrays)
    return sum(array.nbytes for array in arrays.values())


class _DeferredErrors:
    """A file wrapper that hides the first failure from HDF5 and keeps it in `error`.

    After a failed write HDF5 cannot close the file, and may crash when the process exits.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: BaseException | None = None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._file, name)

        def attempt(*arguments: Any) -> Any:
            if self.error is None:
                try:
                    return method(*arguments)
                except (OSError, KeyboardInterrupt) as error:
                    self.error = error
            return len(arguments[0]) if name == "write" else 0

        return attempt


def _split(tree: Tree, prefix: str, arrays: dict[str, Array]) -> Tree:
    """Move the arrays to `arrays`, by path, and return the tree with None in their places."""
    values: Tree = {}
    for key, value in tree.items():
        if not isinstance(key, str):
            raise TypeError(f"cannot store the key {key!r} in /{prefix}: keys must be strings")
        count = len(arrays)
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in _NUMERIC:
                raise TypeError(f"cannot store /{prefix}{key}: {value.dtype} is not numeric")
            arrays[prefix + key], values[key] = value, None
        elif isinstance(value, dict):
            values[key] = _split(value, f"{prefix}{key}/", arrays)
        else:
            values[key] = value
        if len(arrays) > count and (key in ("", ".", _JSON) or "/" in key or "\0" in key):
            raise TypeError(f"cannot store an array under the key {key!r}")
    return values


def _plain_number(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"cannot store a {type(value).__name__} as JSON")


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _write_array(root: h5py.File, name: str, array: Array, compressed: bool) -> None:
    if compressed and array.ndim > 0 and array.nbytes >= _COMPRESS_FROM_BYTES:
        rows = min(len(array), max(1, _CHUNK_BYTES // array[:1].nbytes))
        chunk_shape = (rows, *array.shape[1:])
        shuffle = _packs_better_shuffled(array)
        dataset = root.create_dataset(
            name, array.shape, array.dtype, chunks=chunk_shape, compression=1, shuffle=shuffle
        )
        for first in range(0, len(array), rows):
            chunk = array[first : first + rows]
            if len(chunk) < rows:  # HDF5 stores only whole chunks.
                padding = np.zeros((rows - len(chunk), *array.shape[1:]), array.dtype)
                chunk = np.concatenate([chunk, padding], dtype=array.dtype)
            corner = (first,) + (0,) * (array.ndim - 1)
            dataset.id.write_direct_chunk(corner, _packed(chunk, shuffle))
    else:
        dataset = root.create_dataset(name, data=array)
    dataset.attrs["crc32"] = np.uint32(crc32(_bytes_of(array)))


def _packed(array: Array, shuffle: bool) -> bytes:
    """Compress a chunk. HDF5's shuffle filter groups the bytes by their position in a value."""
    if shuffle:
        array = array.reshape(-1).view(np.uint8).reshape(-1, array.itemsize).T.copy()
    return compress(_bytes_of(array), 1)


def _packs_better_shuffled(array: Array) -> bool:
    """Try a sample, since shuffling helps indices and dense weights but not sparse weights."""
    flat = array.reshape(-1)
    firsts = range(0, len(flat), max(len(flat) // _SAMPLES, _SAMPLE_VALUES))
    sample = np.concatenate([flat[first : first + _SAMPLE_VALUES] for first in firsts])
    return len(_packed(sample, True)) < 0.97 * len(_packed(sample, False))


def read_open_tree(
    file: BinaryIO, path: str | os.PathLike[str], kind: str, with_arrays: bool = True
) -> Tree:
    """`read_tree` on a file that is open, or in memory. `path` names it in errors."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if not _SIGNATURE.startswith(file.read(len(_SIGNATURE))):
        raise UnreadableFile(path, kind, f"not an hpcstruct {kind} (it is not an HDF5 file)")
    truncated = UnreadableFile(path, kind, f"the file is truncated after {size:,} bytes")
    if size < _SUPERBLOCK_BYTES:
        raise truncated
    try:
        with h5py.File(file, "r") as root:
            _check_format(root, path, kind)
            index = json.loads(_read_array(root, _JSON, size).item())
            for name in index["arrays"] if with_arrays else ():
                *parents, key = name.split("/")
                branch = index["values"]
                for parent in parents:
                    branch = branch[parent]
                branch[key] = _read_array(root, name, size)
            return dict(index["values"])
    except InputError:
        raise
    except MemoryError:
        cause = f"the {kind} does not fit in memory"
        raise bad_file(path, cause, "Give the job more memory") from None
    except Exception as error:  # h5py raises many types of exception for damage.
        if "truncated file" in str(error):
            raise truncated from None
        detail = error.args[0] if len(error.args) == 1 else error
        raise UnreadableFile(path, kind, f"the file is damaged ({detail})") from None


def _check_format(root: h5py.File, path: str | os.PathLike[str], kind: str) -> None:
    stored = root.attrs["format"] if "format" in root.attrs else None  # noqa: SIM401
    if not isinstance(stored, bytes) or not stored.startswith(b"hpcstruct "):
        raise UnreadableFile(path, kind, f"not an hpcstruct {kind} (another program's HDF5 file)")
    found = stored.decode("ascii").removeprefix("hpcstruct ")
    if found != kind:
        remedy = "Give the run's model.h5" if kind == "model" else "Choose another --out"
        raise bad_file(path, f"this is a {found}, not a {kind}", remedy)
    version = int(root.attrs["version"])
    if version > VERSION:
        cause = f"a newer hpcstruct wrote it (format version {version}; this one reads {VERSION})"
        raise bad_file(path, cause, "Upgrade hpcstruct")


def _read_array(root: h5py.File, name: str, file_size: int) -> Array:
    dataset = _stored_dataset(root, name)
    if dataset.dtype.kind not in ("S" if name == _JSON else _NUMERIC):
        raise ValueError(f"/{name} has the wrong type")
    if dataset.nbytes > file_size * _BEST_DEFLATE_RATIO:
        raise ValueError(f"/{name} is larger than the file could hold")
    array = aligned_zeros(dataset.size, dataset.dtype).reshape(dataset.shape)
    if array.size:
        dataset.read_direct(array)
    if crc32(_bytes_of(array)) != dataset.attrs["crc32"]:
        raise ValueError(f"/{name} fails its checksum")
    return array


def _stored_dataset(root: h5py.File, name: str) -> h5py.Dataset:
    """Open a dataset, unless reading it would open another file or load a filter plugin."""
    node = root
    for part in name.split("/"):
        if not node.id.links.exists(part.encode()):
            raise ValueError(f"/{name} is missing")
        if not isinstance(node.get(part, getlink=True), h5py.HardLink):
            raise ValueError(f"/{name} is a link")
        node = node[part]
    if node.external or node.is_virtual:
        raise ValueError(f"/{name} is stored in another file")
    storage = node.id.get_create_plist()
    filters = {storage.get_filter(place)[0] for place in range(storage.get_nfilters())}
    if not filters <= {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE}:
        raise ValueError(f"/{name} needs an unknown filter")
    return node
