"""Recognising grids: a folder or an image file is images, and anything else is arrays."""

import os
from pathlib import Path

from hpcstruct.core.errors import bad_file
from hpcstruct.formats.arrays import array_format, read_arrays
from hpcstruct.formats.grids import shapes
from hpcstruct.formats.grids.arrays import ArraySource, split_part
from hpcstruct.formats.grids.base import Grids
from hpcstruct.formats.grids.image_files import SUFFIXES
from hpcstruct.formats.grids.image_folders import ImageSource, read_masks


def open_grids(
    path: str, format: str | None = None, channels: int | None = None
) -> ArraySource | ImageSource:
    fitting = ("images",) if _is_images(path) else ("arrays", "npz", "hdf5")
    if format not in (None, *fitting):
        cause = f"--format is {format!r}, but a lattice reads this as {fitting[0]}"
        raise bad_file(path, cause, "Leave --format out")
    return ImageSource(path) if _is_images(path) else ArraySource(path, channels)


def holds_grids(path: str) -> bool:
    """Whether `path` holds grids. A file with an array `lengths` holds sequences instead."""
    file, part = split_part(path)
    if part and (file == shapes.NAME or array_format(file)):
        return True
    return "lengths" not in read_arrays(path) if array_format(path) else _is_images(path)


def read_labelled_grids(path: str) -> Grids:
    """Read grids for scoring, which needs their labels but not their features."""
    return read_masks(path) if _is_images(path) else ArraySource(path).read()


def _is_images(path: str) -> bool:
    return os.path.isdir(path) or Path(path).suffix.lower() in SUFFIXES
