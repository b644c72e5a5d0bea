"""A step's update as a value, which can be applied here or sent to another node."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcstruct.core.records import USED
from hpcstruct.core.types import Array


class Update(NamedTuple):
    """Target t of the learner gains factors[t] * sum of coefficients[r] * record at starts[r]."""

    factors: Array
    coefficients: Array
    starts: Array
    buffer: Array


_DTYPES = (np.float64, np.float64, np.int64, np.int32)


def pack(update: Update) -> Array:
    """A uint8 copy: four lengths, then the four arrays, padded to whole int64s."""
    arrays = update._replace(buffer=update.buffer[: update.buffer[USED]])
    lengths = np.array([len(array) for array in arrays], np.int64)
    padding = np.zeros(-arrays.buffer.nbytes % 8, np.uint8)
    return np.concatenate([part.view(np.uint8) for part in (lengths, *arrays, padding)])


def unpack(message: Array) -> Iterator[Update]:
    """Views of the updates that were packed one after another."""
    place = 0
    while place < len(message):
        lengths = np.frombuffer(message, np.int64, len(_DTYPES), place)
        place += lengths.nbytes
        arrays = []
        for length, dtype in zip(lengths, _DTYPES, strict=True):
            arrays.append(np.frombuffer(message, dtype, length, place))
            place += arrays[-1].nbytes
        place += -place % 8
        yield Update(*arrays)
