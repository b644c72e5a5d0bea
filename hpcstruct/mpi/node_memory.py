"""The arrays that the ranks of one node share, and the room in /dev/shm that they take."""

import contextlib
import math
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.memory import aligned_zeros, format_bytes
from hpcstruct.core.types import Array
from hpcstruct.jit import CACHE_LINE
from hpcstruct.mpi.huge_pages import HUGE_PAGE, discard_pages, realigned, use_huge_pages

SHARED_FOLDER = "/dev/shm"
"""MPI maps its windows from files here, and a rank dies of a bus error when it is full."""

_MESSAGE_BYTES = 4 << 20
"""Room left for each rank's message buffers, which MPI maps at once but fills only later."""
_HEADROOM = 1.05
"""Open MPI refuses a window unless this multiple of its size is free."""


@dataclass(frozen=True, eq=False)
class _Block:
    window: MPI.Win
    array: Array
    number: int


class NodeMemory:
    """Only the ranks of one node call its methods, all together unless stated otherwise."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._blocks: list[_Block] = []
        self.allocations = 0
        """How many windows have been made so far."""
        self.deferred: int | None = None
        """Unless None, the bytes of the arrays that did not fit and were made private instead."""

    def allocate(self, length: int, dtype: Any) -> Array:
        size = length * np.dtype(dtype).itemsize
        if self._comm.size == 1 or size == 0:
            return aligned_zeros(length, dtype)
        if failure := self.lack_of_room(size):
            if self.deferred is None:
                raise failure
            self.deferred += size
            return aligned_zeros(length, dtype)
        is_leader = self._comm.rank == 0
        try:
            window = MPI.Win.Allocate_shared(size + CACHE_LINE if is_leader else 0, comm=self._comm)
        except MPI.Exception as error:
            raise HpcstructError(
                f"MPI cannot share memory between the ranks of a node ({error}). With Open MPI, "
                "set OMPI_MCA_osc=sm; otherwise use one rank on each node."
            ) from None
        _require_unified(window)
        # Sync is allowed only in an epoch. Without NOCHECK, locking waits for the other ranks.
        window.Lock_all(MPI.MODE_NOCHECK)
        raw = np.asarray(window.Shared_query(0)[0])
        skip = -raw.ctypes.data % CACHE_LINE
        array = realigned(raw[skip : skip + size])
        self._blocks.append(_Block(window, array, self.allocations))
        self.allocations += 1
        rank, ranks = self._comm.rank, self._comm.size
        start, end = size * rank // ranks, size * (rank + 1) // ranks
        use_huge_pages(array[start : end + HUGE_PAGE - 1])  # A page may straddle two ranks' parts.
        array[start:end] = 0
        self.barrier()
        return array.view(dtype)

    def free(self, array: Array) -> None:
        """Free the window that `array` starts. A private array has none."""
        self._free([each for each in self._blocks if each.array.ctypes.data == array.ctypes.data])

    def free_since(self, allocations: int) -> None:
        self._free([each for each in self._blocks if each.number >= allocations])

    def _free(self, blocks: list[_Block]) -> None:
        for block in reversed(blocks):
            self._blocks.remove(block)
            # A second mapping of the window would keep its pages for as long as any view lives.
            self._comm.Barrier()
            if self._comm.rank == 0:
                discard_pages(block.array)
            block.window.Unlock_all()
            block.window.Free()

    def sync(self) -> None:
        """Order this rank's earlier loads and stores before its later ones. Not collective."""
        for block in self._blocks:
            block.window.Sync()

    def barrier(self) -> None:
        self.sync()
        self._comm.Barrier()
        self.sync()

    def lack_of_room(self, size: int) -> HpcstructError | None:
        """The error to raise if `size` more bytes do not fit, beside the deferred ones."""
        if self._comm.size == 1:
            return None
        total, free = self._comm.bcast(_room() if self._comm.rank == 0 else None)
        wanted = _HEADROOM * (size + (self.deferred or 0)) + _MESSAGE_BYTES * self._comm.size
        if wanted <= free:
            return None
        held = sum(block.array.nbytes for block in self._blocks)
        # What is in use includes these arrays, MPI's own files and those of other jobs.
        need = total - free + wanted + (_HEADROOM - 1) * held
        amount = "at least {} of shared memory"
        if self.deferred is not None:
            amount = "{} of shared memory in all"
        return HpcstructError(
            f"The ranks of a node need {amount.format(format_bytes(need))}, but "
            f"{SHARED_FOLDER} holds {format_bytes(total)}. Enlarge it (in Docker, --shm-size), "
            "or use one rank on each node."
        )


def _require_unified(window: MPI.Win) -> None:
    """Raise unless plain loads and stores see the same copy of the window as MPI's operations."""
    if window.model != MPI.WIN_UNIFIED:
        raise HpcstructError(
            "This MPI library keeps separate public and private copies of a window, so ranks "
            "cannot share memory. Use another library, such as MPICH or Open MPI."
        )


def unlink_start_up_file() -> None:
    """Remove the name of the 2 MB that MPICH maps at its start, which a kill would leave behind.

    Every rank must have mapped the file already.
    """
    with contextlib.suppress(OSError):
        maps = Path("/proc/self/maps").read_text(errors="replace")
        for path in set(re.findall(r"/dev/shm/mpich_shm_\w+$", maps, re.MULTILINE)):
            os.unlink(path)


def _room() -> tuple[float, float]:
    """The total and the free bytes. Without the folder, as on macOS, there is no limit."""
    if not os.path.isdir(SHARED_FOLDER):
        return math.inf, math.inf
    usage = shutil.disk_usage(SHARED_FOLDER)
    return usage.total, usage.free
