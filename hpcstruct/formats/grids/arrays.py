"""Grids in named arrays. Features X pair with labels y of the same suffix or group (X_7, Y_7)."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.arrays import (
    array_format,
    finite_reals,
    read_arrays,
    whole_numbers,
    write_arrays,
)
from hpcstruct.formats.grids import shapes
from hpcstruct.formats.grids.base import PICTURES_PER_BLOCK, Grids, Picture
from hpcstruct.formats.output import refuse_terminal

_NAME = re.compile(r"(?P<group>.*/)?(?P<letter>[XxYy])(?P<suffix>(?![a-zA-Z])[^/]*)", re.DOTALL)
_LAYOUTS = (
    "Save one grid as X [height, width, features] and y [height, width], or a stack of them "
    "with one more axis in front"
)


@dataclass
class _Pair:
    """The names of the arrays of one grid, or of one stack of grids."""

    features: str | None = None
    labels: str | None = None
    is_stack: bool = False


class ArraySource:
    """`path` is FILE, or FILE:PART for the arrays whose suffix or group starts with PART.

    An X with three axes and no y may be one grid or a stack; the model's number of `channels`
    decides which. If `arrays` are given, no file is read.
    """

    def __init__(
        self, path: str, channels: int | None = None, arrays: dict[str, Array] | None = None
    ) -> None:
        self.path = path
        file, part = split_part(path)
        if arrays is not None:
            self._format, self._arrays, part = "arrays", arrays, ""
        elif file == shapes.NAME and part:
            self._format, self._arrays, part = "generated", shapes.noisy_shapes(part), ""
        else:
            self._arrays = read_arrays(file)
            self._format = array_format(file) or ""
        self._pairs = _chosen(path, _pair_up(path, self._arrays), part)
        self._pictures = {
            key: self._unstack(key, pair, channels) for key, pair in self._pairs.items()
        }

    def read(self) -> Grids:
        pictures = [picture for stack in self._pictures.values() for picture in stack]
        return Grids(self.path, self._format, pictures)

    def blocks(self) -> Iterator[Grids]:
        pictures = self.read().pictures
        for first in range(0, len(pictures), PICTURES_PER_BLOCK):
            yield Grids(self.path, self._format, pictures[first : first + PICTURES_PER_BLOCK])

    @contextlib.contextmanager
    def writer(self, output: str | None) -> Iterator[Callable[[dict[str, Array]], None]]:
        """Write the chosen feature arrays unchanged, each with its predicted labels."""
        refuse_terminal(output, ".npz")
        predicted: dict[str, Array] = {}
        yield predicted.update
        arrays = {}
        for key, pair in self._pairs.items():
            assert pair.features is not None
            stack = [predicted[picture.name] for picture in self._pictures[key]]
            arrays[pair.features] = self._arrays[pair.features]
            name = pair.labels or _NAME.sub(r"\g<group>y\g<suffix>", pair.features)
            arrays[name] = np.stack(stack) if pair.is_stack else stack[0]
        write_arrays(output, arrays, "hdf5" if self._format == "hdf5" else "npz")

    def _unstack(self, key: str, pair: _Pair, channels: int | None) -> list[Picture]:
        path, name = self.path, pair.features or pair.labels
        pixels = labels = None
        if pair.labels is not None:
            labels = whole_numbers(path, pair.labels, self._arrays[pair.labels])
            self._check_axes(pair.labels, 2)
            pair.is_stack = labels.ndim == 3
        if pair.features is not None:
            pixels = self._arrays[pair.features]
            if pixels.dtype != np.uint8:
                pixels = finite_reals(path, pair.features, pixels)
            if labels is None:
                is_flat_stack = pixels.ndim == 3 and channels == 1 != pixels.shape[2]
                pair.is_stack = pixels.ndim > 3 or is_flat_stack
            self._check_axes(pair.features, 2 + pair.is_stack)
            if pixels.ndim == 2 + pair.is_stack:
                pixels = pixels[..., None]
        if not pair.is_stack:
            return [Picture(key, f"{path}, {name}", pixels, labels)]
        counts = [len(array) for array in (pixels, labels) if array is not None]
        if counts[0] != counts[-1]:
            cause = f"{pair.features} has {counts[0]} grids, but {pair.labels} has {counts[1]}"
            raise bad_file(path, cause, _LAYOUTS)
        return [
            Picture(
                f"{key}[{number}]",
                f"{path}, {name}[{number}]",
                None if pixels is None else pixels[number],
                None if labels is None else labels[number],
            )
            for number in range(counts[0])
        ]

    def _check_axes(self, name: str, fewest: int) -> None:
        array = self._arrays[name]
        if array.ndim not in (fewest, fewest + 1) or not array.size:
            raise bad_file(self.path, f"{name} has the shape {array.shape}", _LAYOUTS)


def split_part(path: str) -> tuple[str, str]:
    """FILE:PART as (FILE, PART). A file with a colon in its name is taken whole."""
    file, _, part = path.rpartition(":")
    return (file, part) if file and not os.path.exists(path) else (path, "")


def _pair_up(path: str, arrays: dict[str, Array]) -> dict[str, _Pair]:
    """Pair arrays by group and suffix, sorted naturally so that the file's order is ignored."""
    pairs: dict[str, _Pair] = {}
    for found in filter(None, map(_NAME.fullmatch, arrays)):
        key = ((found["group"] or "") + found["suffix"].lstrip("_-")).rstrip("/")
        pair = pairs.setdefault(key, _Pair())
        role = "features" if found["letter"] in "Xx" else "labels"
        if getattr(pair, role) is not None:
            cause = f"both {getattr(pair, role)} and {found[0]} could be the {role}"
            raise bad_file(path, cause, "Remove or rename one")
        setattr(pair, role, found[0])
    if not pairs:
        names = ", ".join(list(arrays)[:8]) or "none"
        raise bad_file(path, f"there is no array X or y (found: {names})", _LAYOUTS)
    order = sorted(pairs, key=lambda key: re.sub(r"\d+", lambda run: run[0].zfill(20), key))
    return {key: pairs[key] for key in order}


def _chosen(path: str, pairs: dict[str, _Pair], part: str) -> dict[str, _Pair]:
    parts = {key: re.split(r"[-_/]|(?<=[a-zA-Z])(?=\d)", key)[0] for key in pairs}
    known = list(dict.fromkeys(parts.values()))
    if not part and "train" in known and {"test", "dev", "val"} & set(known):
        cause = "the file holds training and held-out grids"
        raise bad_file(path, cause, f"Choose one part, as in {path}:train")
    if part and part not in known:
        cause = f"there is no part {part!r} (found: {', '.join(known[:8]) or 'none'})"
        raise bad_file(path, cause, "Name the arrays like X_train and y_train, or train/X")
    return {key: pair for key, pair in pairs.items() if part in ("", parts[key])}
