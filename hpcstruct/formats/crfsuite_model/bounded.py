"""Reading numbers from untrusted bytes."""

import numpy as np

from hpcstruct.core.types import Array


class Damaged(Exception):
    """Its argument says what is wrong with the file."""


def require(condition: object, fault: str) -> None:
    if not np.all(condition):  # type: ignore[call-overload]
        raise Damaged(fault)


def words_at(data: Array, offsets: Array | int, what: str) -> Array:
    """The uint32 at each byte offset, as int64."""
    offsets = np.asarray(offsets, np.int64)
    require((offsets >= 0) & (offsets <= len(data) - 4), f"{what} lies outside its section")
    return data[offsets[..., None] + np.arange(4)].view("<u4")[..., 0].astype(np.int64)


def run_at(data: Array, offset: int, count: int, what: str) -> Array:
    """`count` consecutive uint32, as int64."""
    require(offset + 4 * count <= len(data), f"{what} lies outside its section")
    return data[offset : offset + 4 * count].view("<u4").astype(np.int64)


def section_at(data: Array, offset: int, name: bytes) -> Array:
    """A section starts with its name and its size."""
    what = f"the section {name.decode()}"
    size = int(words_at(data, offset + 4, what))
    require(data[offset : offset + 4].tobytes() == name, f"{what} is missing")
    require(offset + size <= len(data), f"{what} is cut short")
    return data[offset : offset + size]


def places_in(starts: Array, counts: Array) -> Array:
    """The numbers from each start on, so many of each, end to end."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
