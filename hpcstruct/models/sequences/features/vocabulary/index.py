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
    rows, firsts = np.empty(len(flat), np.int32), np.empty(len(flat), np.int64)
    table = np.zeros(1 << (3 * len(flat) // 2).bit_length(), np.int32)
    count = _number(flat, table, np.empty_like(flat), rows, firsts)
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
        prefetch(table, _home(table, keys[min(row + _AHEAD, len(keys) - 1)]))
        slot = _slot(table, keys[row])
        table[slot], table[slot + 1] = keys[row], row + 1


@kernel
def _find(table: Array, keys: Array, rows: Array) -> None:
    for place in range(len(keys)):
        prefetch(table, _home(table, keys[min(place + _AHEAD, len(keys) - 1)]))
        rows[place] = np.int64(table[_slot(table, keys[place]) + 1]) - 1


@kernel(_nrt=False)
def _number(keys: Array, table: Array, distinct: Array, rows: Array, firsts: Array) -> int:
    """A slot of `table` holds row + 1, and `distinct` each row's key. Returns the rows' number."""
    count, mask = 0, np.uint64(len(table) - 1)
    for place in range(len(keys)):
        prefetch(table, keys[np.uint64(min(place + _AHEAD, len(keys) - 1))] & mask)
        key = keys[np.uint64(place)]
        slot = key & mask
        while table[slot] != 0 and distinct[np.uint64(table[slot] - 1)] != key:
            slot = (slot + np.uint64(1)) & mask
        if table[slot] == 0:
            distinct[np.uint64(count)], firsts[np.uint64(count)] = key, place
            count += 1
            table[slot] = count
        rows[np.uint64(place)] = table[slot] - 1
    return count
