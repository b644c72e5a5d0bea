"""Huge pages for shared windows, which NumPy's private arrays get by themselves.

Without them most look-ups of hashed weights also miss the address cache, so each of several
ranks is slower than one alone. This needs Linux 6.1; elsewhere both functions do nothing.
"""

import ctypes
import mmap
import sys

import numpy as np

from hpcstruct.core.types import Array

HUGE_PAGE = 1 << 21
_MADV_COLLAPSE = 25
_MREMAP_TO_FIXED_ADDRESS = 3


def realigned(shared: Array) -> Array:
    """The same shared bytes, mapped again where address and file offset agree modulo 2 MB."""
    if sys.platform != "linux" or shared.nbytes < 2 * HUGE_PAGE:
        return shared
    offset = _file_offset(shared)
    if offset is None:
        return shared
    # Dropping this reservation also unmaps what is mapped over it.
    room = np.frombuffer(mmap.mmap(-1, shared.nbytes + 2 * HUGE_PAGE, mmap.MAP_PRIVATE), np.uint8)
    skip = (offset - room.ctypes.data) % HUGE_PAGE
    lead = offset % mmap.PAGESIZE
    mremap = ctypes.CDLL(None).mremap
    mremap.restype = ctypes.c_void_p
    target = room.ctypes.data + skip - lead
    mapped = mremap(
        ctypes.c_void_p(shared.ctypes.data - lead),
        ctypes.c_size_t(0),  # an old size of zero duplicates a shared mapping
        ctypes.c_size_t(shared.nbytes + lead),
        _MREMAP_TO_FIXED_ADDRESS,
        ctypes.c_void_p(target),
    )
    return room[skip : skip + shared.nbytes] if mapped == target else shared


def use_huge_pages(shared: Array) -> None:
    """Merge the touched pages of a `realigned` array. One rank's call serves the node."""
    skip = -shared.ctypes.data % HUGE_PAGE
    size = (shared.nbytes - skip) // HUGE_PAGE * HUGE_PAGE
    if sys.platform == "linux" and size > 0:
        start = ctypes.c_void_p(shared.ctypes.data + skip)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), _MADV_COLLAPSE)


def _file_offset(shared: Array) -> int | None:
    """Where the array begins in its backing file, if one shared mapping holds all of it."""
    address = shared.ctypes.data
    try:
        with open("/proc/self/maps", "rb") as maps:
            for line in maps:
                span, permissions, offset = line.split()[:3]
                first, end = (int(bound, 16) for bound in span.split(b"-"))
                if first <= address <= end - shared.nbytes and permissions.endswith(b"s"):
                    return int(offset, 16) + address - first
    except OSError:
        pass
    return None
