"""A dictionary's entries as one array, which a model file compresses."""

from collections.abc import Iterable, Sequence

import numpy as np

from hpcstruct.core.types import Array


def pack_entries(entries: Iterable[Sequence[str]]) -> Array:
    """The fields come from a treebank's, so they hold no tab and no line end."""
    return np.frombuffer("\n".join(map("\t".join, entries)).encode(), np.uint8)


def unpack_entries(packed: Array) -> list[list[str]]:
    return [line.split("\t") for line in packed.tobytes().decode().split("\n") if line]
