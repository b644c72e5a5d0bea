"""Transposing a dense matrix that need not fit in memory, one tile at a time."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.selection.matrices.files import FileArray

TileReader = Callable[[slice, slice], Array]
"""From rows and columns, both within bounds, to that part of a matrix."""

_STRIP_ROWS = 256  # as many cache lines and pages as a transposition can keep at hand


def tile_shape(shape: tuple[int, int], grain: tuple[int, int], values: int) -> tuple[int, int]:
    """About so many values in whole grains, as square as may be: long reads and long writes."""

    def fit(axis: int, wanted: int) -> int:
        return shape[axis] if wanted >= shape[axis] else max(wanted // grain[axis], 1) * grain[axis]

    columns = fit(1, values // fit(0, math.isqrt(values)))
    return fit(0, values // columns), columns


def copy_tiles(
    read: TileReader,
    shape: tuple[int, int],
    grain: tuple[int, int],
    target: FileArray,
    tile_bytes: int,
    rank: int = 0,
    ranks: int = 1,
) -> Iterator[int]:
    """Write this rank's tiles to `target` by columns, and yield how far all ranks have come."""
    rows, columns = shape
    height, width = tile_shape(shape, grain, max(tile_bytes // target.dtype.itemsize, 1))
    corners = itertools.product(range(0, rows, height), range(0, columns, width))
    done = 0
    for top, left in itertools.islice(corners, rank, None, ranks):
        tile = read(slice(top, min(top + height, rows)), slice(left, min(left + width, columns)))
        tile = by_columns(tile).T
        if height >= rows:
            target.write(left * rows, tile)
        else:
            for column, values in enumerate(tile, left):
                target.write(column * rows + top, values)
        done += tile.size * ranks
        yield done


def raw_tiles(values: FileArray, columns: int) -> TileReader:
    """Tiles of a matrix that is stored row after row."""

    def read(down: slice, across: slice) -> Array:
        if across.stop - across.start == columns:
            return values.read(down.start * columns, down.stop * columns).reshape(-1, columns)
        starts = np.arange(down.start, down.stop) * columns
        return values.gather(starts + across.start, starts + across.stop).reshape(len(starts), -1)

    return read


def by_columns(array: Array) -> Array:
    """Like `np.asfortranarray`, but kinder to the cache."""
    if array.flags.f_contiguous:
        return array
    copy = np.empty(array.shape, array.dtype, "F")
    for top in range(0, len(array), _STRIP_ROWS):
        copy[top : top + _STRIP_ROWS] = array[top : top + _STRIP_ROWS]
    return copy
