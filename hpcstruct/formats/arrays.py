"""Named arrays in npz and HDF5 files. Reading runs no code and opens no other file."""

import contextlib
import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcstruct.core.errors import HpcstructError, bad_file
from hpcstruct.core.memory import format_bytes, node_memory
from hpcstruct.core.types import Array
from hpcstruct.formats.output import open_output
from hpcstruct.formats.text.scanning.decoding import name_of

_SUFFIXES = {".npz": "npz", ".h5": "hdf5", ".hdf5": "hdf5", ".hdf": "hdf5"}
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HDF5_STARTS = (0, 512, 1024, 2048)  # A user block, such as MATLAB's header, may come first.
_PLAIN_KINDS = "biufSU"


def array_format(path: str) -> str | None:
    """`npz` or `hdf5`, judged by content; None for other files, missing files and pipes."""
    if not os.path.isfile(path):
        return None
    with contextlib.suppress(OSError), open(path, "rb") as file:
        head = file.read(_HDF5_STARTS[-1] + len(_HDF5_SIGNATURE))
        if any(head.startswith(_HDF5_SIGNATURE, start) for start in _HDF5_STARTS):
            return "hdf5"
        if head.startswith(b"PK\x03\x04"):
            first_name = head[30 : 30 + int.from_bytes(head[26:28], "little")]
            return "npz" if first_name.endswith(b".npy") else None
    return None


def read_arrays(path: str) -> dict[str, Array]:
    """Every array of numbers or text, by name. One in an HDF5 group is named `group/name`."""
    if array_format(path) == "npz":
        with damage_as_error(path), zipfile.ZipFile(path) as archive:
            members = [item for item in archive.infolist() if item.filename.endswith(".npy")]
            _check_size(path, sum(member.file_size for member in members))
            return {item.filename[:-4]: _read_member(path, archive, item) for item in members}
    with open_datasets(path) as datasets, damage_as_error(path):
        _check_size(path, sum(dataset.nbytes for dataset in datasets.values()))
        return {name: _read_dataset(dataset) for name, dataset in datasets.items()}


@contextlib.contextmanager
def open_datasets(path: str) -> Iterator[dict[str, Any]]:
    """An HDF5 file's datasets of numbers or text, unread, for a caller that reads slices."""
    import h5py  # The import takes a tenth of a second, which reading text should not pay.

    if array_format(path) != "hdf5":
        cause = "this is neither an npz nor an HDF5 file"
        if path == "-" or Path(path).is_fifo():
            raise bad_file(name_of(path), "arrays cannot be read from a pipe", "Name a file")
        if not os.path.exists(path):
            raise bad_file(path, "there is no such file", "Check the path")
        if not os.access(path, os.R_OK):
            raise bad_file(path, "the file cannot be read", "Check its permissions")
        raise bad_file(path, cause, "Save named arrays with numpy.savez or h5py")
    datasets = {}

    def collect(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.shape is None:
            return
        if item.external or item.is_virtual:
            raise bad_file(path, f"{name} is stored in another file", "Copy it into this one")
        if item.dtype.kind in _PLAIN_KINDS or h5py.check_string_dtype(item.dtype):
            datasets[name] = item

    with contextlib.ExitStack() as stack:
        with damage_as_error(path):
            root = stack.enter_context(h5py.File(path, "r", locking=False))
            root.visititems(collect)  # This follows no link to another file.
        yield datasets


def write_arrays(
    path: str | None, arrays: Mapping[str, Array], default_format: str = "npz"
) -> None:
    """Write in the format that the name's ending gives. None is standard output."""
    # Build the file in memory: both writers seek, and HDF5 cannot recover from a failed write.
    memory = io.BytesIO()
    if _SUFFIXES.get(Path(path or "").suffix.lower(), default_format) == "npz":
        with zipfile.ZipFile(memory, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
    else:
        import h5py

        with h5py.File(memory, "w") as root:
            for name, array in arrays.items():
                root[name] = array.astype(h5py.string_dtype()) if array.dtype.kind == "U" else array
    with open_output(path) as file:
        file.write(memory.getbuffer())


def require_array(path: str, arrays: Mapping[str, Array], name: str, meaning: str) -> Array:
    """`arrays[name]`, or an error that lists the arrays in the file."""
    if name not in arrays:
        found = ", ".join(map(repr, list(arrays)[:8]))
        if len(arrays) > 8:
            found += ", ..."
        cause = f"there is no array {name!r} (found: {found or 'none'})"
        raise bad_file(path, cause, f"Save {meaning} under that name")
    return arrays[name]


def finite_reals(path: str, name: str, array: Array) -> Array:
    """`array` as contiguous float32. A value that is not finite in float32 is refused."""
    if array.dtype.kind not in "biuf":
        raise bad_file(path, f"{name} holds text, not numbers", "Save it as numbers")
    with np.errstate(over="ignore"):
        reals = np.asarray(array, np.float32, order="C")
    is_finite = np.isfinite(reals)
    if not is_finite.all():
        place = np.unravel_index(np.argmin(is_finite), array.shape)
        cause = f"{name}[{', '.join(map(str, place))}] is {array[place]}"
        raise bad_file(path, cause, "Replace missing values, and keep all below 1e38")
    return reals


def whole_numbers(path: str, name: str, array: Array) -> Array:
    """`array` as int64. A value that is not a whole number is refused."""
    if array.dtype.kind not in "biuf":
        raise bad_file(path, f"{name} holds text, not numbers", "Save it as whole numbers")
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.int64)
    for place in np.argwhere(whole != array)[:1].tolist():
        raise bad_file(path, f"{name}{place} is {array[tuple(place)]}", "Give whole numbers")
    return whole


def _check_size(path: str, size: int) -> None:
    if size > node_memory():
        cause = f"the arrays take {format_bytes(size)}, more than this job's memory"
        raise bad_file(path, cause, "Split the file, or give the job more memory")


def _read_member(path: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    cause = f"{member.filename[:-4]} holds Python objects, which are not safe to load"
    raise bad_file(path, cause, "Save plain arrays of numbers, one for each shape")


def _read_dataset(dataset: Any) -> Array:
    if dataset.dtype.kind in "OS":
        return np.array(dataset.asstr("utf-8", "replace")[()], str)
    return np.asarray(dataset[()])


@contextlib.contextmanager
def damage_as_error(path: str) -> Iterator[None]:
    try:
        yield
    except (HpcstructError, MemoryError):
        raise
    except Exception as error:  # The libraries raise many types of exception for damage.
        cause = f"the file is damaged or cut short ({error})"
        raise bad_file(path, cause, "Copy or save it again") from None
