"""Huge pages for MPI's shared windows. NumPy already asks for them for its own arrays.

With small pages, most look-ups of hashed weights also miss the TLB, so a rank that uses shared
weights is slower than a lone process. This needs Linux 6.1; elsewhere it has no effect.
"""

import ctypes
import mmap
import platform
import sys

import numpy as np

from hpcstruct.core.types import Array

HUGE_PAGE = 1 << 21
_MADV_REMOVE = 9
_MADV_COLLAPSE = 25
_MREMAP_CALLS = {"x86_64": 25, "aarch64": 216, "ppc64le": 163}
"""The system call's number. UCX before 2023 hooks libc's mremap, and garbles its last argument."""
_MREMAP_TO_FIXED_ADDRESS = 3


def realigned(shared: Array) -> Array:
    """Map the same shared bytes again, at an address that huge pages can back.

    Linux requires the address and the offset in the backing file to agree modulo 2 MB.
    """
    call = _MREMAP_CALLS.get(platform.machine()) if sys.platform == "linux" else None
    if call is None or shared.nbytes < 2 * HUGE_PAGE:
        return shared
    offset = _file_offset(shared)
    if offset is None:
        return shared
    # When this reservation is garbage-collected, the mapping placed over it is removed too.
    room = np.frombuffer(mmap.mmap(-1, shared.nbytes + 2 * HUGE_PAGE, mmap.MAP_PRIVATE), np.uint8)
    skip = (offset - room.ctypes.data) % HUGE_PAGE
    within_page = offset % mmap.PAGESIZE
    syscall = ctypes.CDLL(None).syscall
    syscall.restype = ctypes.c_void_p
    target = room.ctypes.data + skip - within_page
    mapped = syscall(
        ctypes.c_long(call),
        ctypes.c_void_p(shared.ctypes.data - within_page),
        ctypes.c_size_t(0),  # an old size of zero duplicates a shared mapping
        ctypes.c_size_t(shared.nbytes + within_page),
        ctypes.c_long(_MREMAP_TO_FIXED_ADDRESS),
        ctypes.c_void_p(target),
    )
    return room[skip : skip + shared.nbytes] if mapped == target else shared


def use_huge_pages(shared: Array) -> None:
    """Back a new, `realigned` array of bytes with huge pages, for all ranks of the node.

    Linux merges only where there is a small page already. Touching just one in each huge page,
    and not all, makes this ten times faster.
    """
    shared[-shared.ctypes.data % HUGE_PAGE :: HUGE_PAGE] = 0
    _advise(shared, HUGE_PAGE, _MADV_COLLAPSE)


def discard_pages(shared: Array) -> None:
    """Give the array's pages back to the system, although they are still mapped."""
    _advise(shared, mmap.PAGESIZE, _MADV_REMOVE)


def _advise(shared: Array, page: int, advice: int) -> None:
    """Call madvise on the pages that lie wholly within the array."""
    skip = -shared.ctypes.data % page
    size = (shared.nbytes - skip) // page * page
    if sys.platform == "linux" and size > 0:
        start = ctypes.c_void_p(shared.ctypes.data + skip)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), advice)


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
