"""Writing chosen columns of a matrix, in the format that the file's name ends in."""

import codecs
import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.arrays import write_arrays
from hpcstruct.formats.output import check_output, open_output
from hpcstruct.selection.matrices.base import Matrix
from hpcstruct.selection.matrices.tables.cells import protect


def check_target(path: str, source: str) -> None:
    """Check the output path before the selection runs, so that no work is lost to a bad path."""
    if _suffix(path) not in _WRITERS:
        raise bad_file(path, "its ending names no format", f"Use one of {', '.join(_WRITERS)}")
    check_output(path, [source])


def write_columns(path: str, matrix: Matrix, columns: list[int]) -> None:
    """Write the columns in the order given, as float64."""
    _WRITERS[_suffix(path)](path, matrix, columns)


def _suffix(path: str) -> str:
    return Path(path).suffix.lower()


def _dense(matrix: Matrix, columns: list[int]) -> Array:
    values = np.empty((matrix.rows, len(columns)), order="F")
    for place, column in enumerate(columns):
        block = matrix.read(np.array([column]))
        values[:, place] = (block.toarray() if matrix.is_sparse else block)[0]
    return values


def _names(matrix: Matrix, columns: list[int]) -> list[str]:
    return [(matrix.names and matrix.names[column]) or f"column_{column}" for column in columns]


def _write_table(path: str, matrix: Matrix, columns: list[int]) -> None:
    delimiter = "\t" if _suffix(path) == ".tsv" else ","
    names = [protect(name) for name in _names(matrix, columns)]
    # A spreadsheet reads UTF-8 only if the file starts with a byte-order mark.
    encoding = "utf-8" if "".join(names).isascii() else "utf-8-sig"
    with open_output(path) as file:
        text = codecs.getwriter(encoding)(file)
        writer = csv.writer(
            text, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC
        )
        writer.writerow(names)
        writer.writerows(row.tolist() for row in _dense(matrix, columns))


def _write_npy(path: str, matrix: Matrix, columns: list[int]) -> None:
    with open_output(path) as file:
        np.save(file, _dense(matrix, columns))


def _write_named_arrays(path: str, matrix: Matrix, columns: list[int]) -> None:
    arrays = {"X": _dense(matrix, columns), "source_columns": np.array(columns, np.int64)}
    write_arrays(path, arrays | {"column_names": np.array(_names(matrix, columns), str)})


def _write_npz(path: str, matrix: Matrix, columns: list[int]) -> None:
    if not matrix.is_sparse or not columns:
        return _write_named_arrays(path, matrix, columns)
    block = matrix.read(np.sort(columns))[np.argsort(np.argsort(columns))]
    with open_output(path) as file:
        sparse.save_npz(file, block.T)


_WRITERS: dict[str, Callable[[str, Matrix, list[int]], None]] = {
    ".csv": _write_table,
    ".tsv": _write_table,
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".h5": _write_named_arrays,
    ".hdf5": _write_named_arrays,
}
