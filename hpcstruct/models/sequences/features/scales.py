"""How large the values of each weight's feature are."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.models.sequences.features.pairs import PairTable, Sites

ENTRIES_AT_ONCE = 1 << 22
"""The entries may be mapped from a file that is larger than memory, so they are read in pieces."""


def table_scales(sites: Sites, table: PairTable) -> Array:
    """Float32, for each weight of the table: the root mean square of its feature's nonzero values.

    A feature that has none gets 1.
    """
    widths = np.concatenate([np.full(table.full_rows, table.width), np.diff(table.starts)])
    squares, counts = np.zeros((2, len(widths)))
    for first in range(0, len(sites.values), ENTRIES_AT_ONCE):
        piece = slice(first, first + ENTRIES_AT_ONCE)
        rows, values = sites.rows[piece], sites.values[piece].astype(np.float64)
        squares += np.bincount(rows, values**2, len(widths))
        counts += np.bincount(rows, values != 0, len(widths))
    means = np.divide(squares, counts, out=np.ones(len(widths)), where=counts > 0)
    return np.repeat(np.sqrt(means).astype(np.float32), widths)
