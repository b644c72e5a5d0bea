"""Grids in memory, whether they came from arrays or from images."""

import hashlib
import itertools
from dataclasses import dataclass

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.corpus import counted

PICTURES_PER_BLOCK = 8


@dataclass(frozen=True)
class Picture:
    """One grid. A label belongs to a pixel, or to a square cell of pixels."""

    name: str
    """The key that pairs a predicted grid with its gold grid."""
    place: str
    """The grid's location, for error messages."""
    pixels: Array | None
    """Finite numbers [height, width, channels]."""
    labels: Array | None
    """Integers [rows, columns]."""

    def refusal(self, cause: str, remedy: str) -> InputError:
        return bad_file(self.place, cause, remedy)


@dataclass(frozen=True)
class Grids:
    """Grids need no parsing, so this serves as both `Dataset` and `Block`."""

    path: str
    format: str
    pictures: list[Picture]

    def __len__(self) -> int:
        return len(self.pictures)

    def taken(self, is_wanted: Array) -> "Grids":
        return Grids(self.path, self.format, list(itertools.compress(self.pictures, is_wanted)))

    def parse(self) -> "Grids":
        return self

    def pixels(self) -> list[Array]:
        return [self._present(each, each.pixels, "features") for each in self.pictures]

    def labels(self) -> list[Array]:
        return [self._present(each, each.labels, "labels") for each in self.pictures]

    def describe(self) -> str:
        sites = sum(labels.size for labels in self.labels())
        return f"{counted(len(self), 'grid')}, {counted(sites, 'site')} ({self.format})"

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for pixels, labels in zip(self.pixels(), self.labels(), strict=True):
            digest.update(np.array(pixels.shape + labels.shape, "<i8").tobytes())
            digest.update(pixels.astype("<f4").tobytes())
            digest.update(labels.astype("<i8").tobytes())
        return digest.hexdigest()

    @staticmethod
    def _present(picture: Picture, array: Array | None, what: str) -> Array:
        if array is None:
            remedy = "Give every grid both features (an image, or X) and labels (a mask, or y)"
            raise picture.refusal(f"this grid has no {what}", remedy)
        return array


def size_in_words(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "one number"
