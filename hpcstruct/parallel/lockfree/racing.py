"""Kernels for ranks that write to the same memory at the same time."""

import os
import time

import numpy as np

from hpcstruct.core.records import record_indices, record_values
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import atomic_add, atomic_swap, prefetch_to_write
from hpcstruct.learners.sparse import PREFETCH_AHEAD

_SPINS_BEFORE_SLEEP = 200


@kernel
def add_constraints_atomically(
    target: Array, factor: float, buffer: Array, starts: Array, coefficients: Array
) -> None:
    """Like `add_constraints`, but no concurrent write is lost. O(entries)."""
    for record in range(len(starts)):
        multiple = factor * coefficients[record]
        if multiple == 0:
            continue
        start = starts[record]
        indices, values = record_indices(buffer, start), record_values(buffer, start, 0)
        for run in range(len(indices)):
            prefetch_to_write(target, indices[min(run + PREFETCH_AHEAD, len(indices) - 1)])
            atomic_add(target, indices[run], multiple * values[run])


@kernel
def fetch_and_add(counter: Array, amount: int) -> int:
    return atomic_add(counter, 0, amount)


@kernel
def _swap(flag: Array, value: int) -> int:
    return atomic_swap(flag, 0, value)


class NodeLock:
    """A spin lock in one int64 that a node shares.

    MPI's own exclusive lock is not used, because it blocks until the window's owner next calls MPI.
    """

    def __init__(self, flag: Array) -> None:
        self._flag = flag

    def __enter__(self) -> None:
        spins = 0
        while _swap(self._flag, 1):
            spins += 1
            if spins < _SPINS_BEFORE_SLEEP:
                os.sched_yield()
            else:
                time.sleep(1e-5)  # the holder may be waiting for this core

    def __exit__(self, *_: object) -> None:
        _swap(self._flag, 0)


def warm_up_racing() -> None:
    scratch = np.zeros(1, np.int64)
    with NodeLock(scratch):
        fetch_and_add(scratch, 0)
