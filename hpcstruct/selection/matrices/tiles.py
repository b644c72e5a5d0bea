"""Transposing a dense matrix that need not fit in memory, one tile at a time."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.selection.matrices.files import FileArray, Workspace

TileReader = Callable[[slice, slice], Array]
"""Returns the part of a matrix at a slice of rows and a slice of columns, both within bounds."""

_STRIP_ROWS = 256  # Transposing this many rows at a time keeps them in the cache and the TLB.


def tile_shape(shape: tuple[int, int], chunk: tuple[int, int], values: int) -> tuple[int, int]:
    """The shape of a tile of about `values` values that consists of whole HDF5 chunks.

    It is as square as possible, so that both reads of rows and writes of columns are long.
    """

    def fit(axis: int, wanted: int) -> int:
        return shape[axis] if wanted >= shape[axis] else max(wanted // chunk[axis], 1) * chunk[axis]

    columns = fit(1, values // fit(0, math.isqrt(values)))
    return fit(0, values // columns), columns


def copy_tiles(
    read: TileReader,
    shape: tuple[int, int],
    target: FileArray,
    space: Workspace,
    chunk: tuple[int, int] = (1, 1),
) -> None:
    """Write this rank's share of the tiles to `target`, column after column."""
    rows, columns = shape
    target.require_room(rows * columns // space.ranks)
    height, width = tile_shape(shape, chunk, space.piece_length(target.dtype.itemsize))
    corners = itertools.product(range(0, rows, height), range(0, columns, width))
    done = 0
    for top, left in itertools.islice(corners, space.rank, None, space.ranks):
        tile = read(slice(top, min(top + height, rows)), slice(left, min(left + width, columns)))
        tile = by_columns(tile).T
        if height >= rows:
            target.write(left * rows, tile)
        else:
            for column, values in enumerate(tile, left):
                target.write(column * rows + top, values)
        done += tile.size * space.ranks
        space.on_progress(done, rows * columns)


def raw_tiles(values: FileArray, columns: int) -> TileReader:
    """Tiles of a matrix that is stored row after row."""

    def read(down: slice, across: slice) -> Array:
        if across.stop - across.start == columns:
            return values.read(down.start * columns, down.stop * columns).reshape(-1, columns)
        starts = np.arange(down.start, down.stop) * columns
        return values.gather(starts + across.start, starts + across.stop).reshape(len(starts), -1)

    return read


def by_columns(array: Array) -> Array:
    """Like `np.asfortranarray`, but copying in strips to avoid cache misses."""
    if array.flags.f_contiguous:
        return array
    copy = np.empty(array.shape, array.dtype, "F")
    for top in range(0, len(array), _STRIP_ROWS):
        copy[top : top + _STRIP_ROWS] = array[top : top + _STRIP_ROWS]
    return copy
