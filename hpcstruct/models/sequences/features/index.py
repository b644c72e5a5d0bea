"""An exact map from 64-bit feature keys to rows, numbered in order of first appearance."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch

_AHEAD = 16
"""How many keys ahead the hash table is prefetched."""


def number_keys(keys: Array) -> tuple[Array, Array]:
    """Number the distinct keys as rows.

    Returns each key's row (int32, shaped like `keys`), and the flat index in `keys` at which each
    row first appears.
    """
    flat = keys.reshape(-1)
    rows = np.empty(len(flat), np.int32)
    firsts = np.empty(len(flat), np.int64)
    count = _number(flat, rows, firsts)
    return rows.reshape(keys.shape), firsts[:count].copy()


def build_table(keys: Array) -> Array:
    """A hash table for `find_rows`, uint64 [2 * slots]. The `keys` must be distinct.

    Each slot holds (key, row + 1), so zero marks an empty one.
    """
    table = np.zeros(2 << (2 * len(keys) + 1).bit_length(), np.uint64)
    _fill(table, keys)
    return table


def find_rows(table: Array, keys: Array) -> Array:
    """Each key's row (int32, shaped like `keys`), or -1 if the table lacks it."""
    rows = np.empty(keys.size, np.int32)
    _find(table, keys.reshape(-1), rows)
    return rows.reshape(keys.shape)


@kernel(forceinline=True)
def _home(table: Array, key: int) -> np.uint64:
    return np.uint64(key) & np.uint64(len(table) - 2)


@kernel(forceinline=True)
def _slot(table: Array, key: int) -> int:
    """The slot that holds `key`, or the empty one where it belongs, by linear probing."""
    slot = np.int64(_home(table, key))
    while table[slot + 1] != 0 and table[slot] != key:
        slot = (slot + 2) & (len(table) - 1)
    return int(slot)


@kernel
def _fill(table: Array, keys: Array) -> None:
    for row in range(len(keys)):
        slot = _slot(table, keys[row])
        table[slot], table[slot + 1] = keys[row], row + 1


@kernel
def _find(table: Array, keys: Array, rows: Array) -> None:
    for place in range(len(keys)):
        prefetch(table, _home(table, keys[min(place + _AHEAD, len(keys) - 1)]))
        rows[place] = np.int64(table[_slot(table, keys[place]) + 1]) - 1


@kernel
def _number(keys: Array, rows: Array, firsts: Array) -> int:
    table = np.zeros(1 << 12, np.uint64)
    count = 0
    for place in range(len(keys)):
        if 4 * count >= len(table):
            table = np.zeros(4 * len(table), np.uint64)
            for row in range(count):
                slot = _slot(table, keys[firsts[row]])
                table[slot], table[slot + 1] = keys[firsts[row]], row + 1
        prefetch(table, _home(table, keys[min(place + _AHEAD, len(keys) - 1)]))
        slot = _slot(table, keys[place])
        if table[slot + 1] == 0:
            firsts[count] = place
            count += 1
            table[slot], table[slot + 1] = keys[place], count
        rows[place] = np.int64(table[slot + 1]) - 1
    return count
