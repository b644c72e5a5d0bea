"""Recognising a matrix file by its content, and handing it to its reader."""

import itertools
import os

from hpcstruct.core.errors import bad_file
from hpcstruct.formats.arrays import array_format, damage_as_error
from hpcstruct.formats.text.scanning.decoding import name_of, open_bytes, read_lines
from hpcstruct.selection.matrices.files import Workspace
from hpcstruct.selection.matrices.hdf5_files import read_hdf5
from hpcstruct.selection.matrices.lines import take_head
from hpcstruct.selection.matrices.matlab import read_matlab
from hpcstruct.selection.matrices.numpy_files import NPY_MAGIC, read_npy, read_npz
from hpcstruct.selection.matrices.stored import Request, Stored
from hpcstruct.selection.matrices.svmlight import is_svmlight, read_svmlight
from hpcstruct.selection.matrices.tables.table import read_table

_READERS = {"npy": read_npy, "npz": read_npz, "hdf5": read_hdf5, "matlab": read_matlab}


def read_matrix(request: Request, space: Workspace) -> Stored:
    kind = _binary_kind(request.path)
    if request.dataset is not None and kind in (None, "npy"):
        cause = "this kind of file has no named arrays"
        raise bad_file(name_of(request.path), cause, "Leave out --dataset")
    if kind is None:
        return _read_text(request, space)
    with damage_as_error(request.path):
        return _READERS[kind](request, space)


def is_pipe(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path))


def _binary_kind(path: str) -> str | None:
    if is_pipe(path):  # A pipe can be read only once, so it is always taken for text.
        return None
    with open_bytes(path) as (head, _):
        pass
    if head.startswith(NPY_MAGIC):
        return "npy"
    if kind := array_format(path):
        return kind
    if head.startswith(b"MATLAB 5.0 MAT") or (path.lower().endswith(".mat") and b"\0" in head):
        return "matlab"
    return None


def _read_text(request: Request, space: Workspace) -> Stored:
    source = name_of(request.path)
    lines = read_lines(request.path, request.encoding)
    head = take_head(lines)
    if head and head[0][1].startswith("%%MatrixMarket"):
        remedy = "Convert it with scipy.io.mmread and scipy.sparse.save_npz"
        raise bad_file(source, "Matrix Market files are not supported", remedy)
    if is_svmlight(head):
        return read_svmlight(source, itertools.chain(head, lines), space)
    return read_table(request, head, lines, space)
