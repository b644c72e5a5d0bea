"""Allocating large arrays, and knowing how much memory there is."""

import contextlib
import ctypes
import math
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit import CACHE_LINE


def aligned_zeros(length: int, dtype: Any) -> Array:
    """A flat array of zeros that starts on a cache line, so that short rows span fewer lines."""
    size = length * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + size].view(dtype)


def node_memory() -> int:
    """Bytes that this job may use on this node: its RAM, or a lower control-group limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                text = _read(Path(f"/sys/fs/cgroup/{controllers}{folder}", name)).strip()
                if text.isdigit():
                    limits.append(int(text))
    return min(limits)


def free_disk(folder: str | Path) -> float:
    """Infinite if the file system does not tell."""
    with contextlib.suppress(OSError):
        if (disk := shutil.disk_usage(folder)).total > 0:
            return disk.free
    return math.inf


def release_free_memory() -> None:
    """Make glibc return the freed memory that it would keep. Other C libraries lack the call."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def format_bytes(size: float) -> str:
    if size < 1e6:
        return f"{size / 1e3:,.0f} kB"
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
