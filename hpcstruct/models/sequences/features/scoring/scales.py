"""How often each feature occurs, and how large its values are."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.base import FeatureUse
from hpcstruct.models.sequences.features.vocabulary.pairs import PairTable, Sites

SAMPLED_ENTRIES = 1 << 26
"""Indicator features are counted in evenly spaced blocks that hold about this many entries. With
values every entry is read, because a single huge one matters."""
_BLOCK = 1 << 12


def table_use(sites: Sites, table: PairTable) -> FeatureUse:
    widths = np.concatenate([np.full(table.full_rows, table.width), np.diff(table.starts)])
    stride = 1 if len(sites.values) else max(len(sites.rows) // SAMPLED_ENTRIES, 1)
    counts, squares = np.zeros((2, len(widths)))
    _count(sites.rows, sites.values, stride, counts, squares)
    return FeatureUse(widths, counts, squares if len(sites.values) else counts)


def table_scales(sites: Sites, table: PairTable) -> Array:
    """Float32, for each weight of the table: the root mean square of its feature's nonzero values.

    A feature that has none gets 1.
    """
    widths, counts, squares = table_use(sites, table)
    means = np.divide(squares, counts, out=np.ones(len(widths)), where=counts > 0)
    return np.repeat(np.sqrt(means).astype(np.float32), widths)


@kernel(_nrt=False)
def _count(rows: Array, values: Array, stride: int, counts: Array, squares: Array) -> None:
    """Count each row's entries in every `stride`-th block, and sum the squares of any values."""
    for first in range(0, len(rows), stride * _BLOCK):
        for entry in range(first, min(first + _BLOCK, len(rows))):
            if not len(values):
                counts[rows[entry]] += stride
            elif values[entry] != 0:
                counts[rows[entry]] += 1
                squares[rows[entry]] += np.float64(values[entry]) ** 2
