"""Which (feature, outcome) pairs have a weight, and where it is.

An outcome is a label, or a pair of labels. A feature is a row of the table, and an entry is one
occurrence of a feature at a site. Full rows come first and have a weight for every outcome. Partial
rows follow, and have a weight for each outcome seen with the feature.

Full rows are much quicker to read, so a common feature gets one even under `--pairs observed`. Only
its observed pairs are then live: the other weights are never updated, and stay zero.
"""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

FREQUENT = 4
"""Under `--pairs frequent`, a feature seen this many times gets a full row."""
FULL_ROW_BUDGET = 2**24
"""The most weights that `--pairs frequent` spends on full rows, however many outcomes there are."""
COMMON = 32
"""Under `--pairs observed`, a feature seen this often gets a full row, provided that at least
1/16 of the row would be live."""
MAX_TABLE_END = 2**31 - 2**24
"""The weight index by which a table must end. It leaves a margin below `records.MAX_WEIGHTS`."""
NO_VALUES = np.zeros(0, np.float32)


class Seen(NamedTuple):
    """The distinct pairs of the training data. Features are numbered as they first appear."""

    features: Array  # int64 [pairs]
    outcomes: Array  # int32 [pairs]
    counts: Array  # [pairs]: how often each occurs


class Sites(NamedTuple):
    """The features at each site, with the full rows first.

    Site s has full rows in the entries bounds[2s]:bounds[2s + 1], and partial rows in bounds[2s +
    1]:bounds[2s + 2].
    """

    bounds: Array  # int64 [2 * sites + 1]
    rows: Array  # int32 [entries]
    values: Array  # float32 [entries], or empty if every value is 1


class PairTable(NamedTuple):
    """Where each row's weights are. `width` is the number of outcomes.

    Full row r starts at weight first + r * width. Partial row full_rows + r starts at weight
    starts[r].
    """

    width: int
    first: int
    full_rows: int
    starts: Array  # int32 [partial rows + 1]; the last is where the table's weights end
    outcomes: Array  # int32: the outcome of weight starts[0] + n, rising within a row
    live: Array  # uint8 [full_rows, ceil(width / 8)]: a bit for each pair; no rows if all are live


def lay_out(
    seen: Seen, width: int, first: int, pairs: str, min_count: int
) -> tuple[PairTable, Array]:
    """Return the table, whose weights start at `first`, and the feature in each of its rows.

    Under `--pairs observed`, `min_count` applies to pairs, as in CRFsuite. Otherwise it applies to
    features, as in CRF++.
    """
    counts = np.bincount(seen.features, seen.counts).astype(np.int64)
    is_kept = counts >= max(min_count, 1)
    is_full = is_kept & (pairs == "all")
    if pairs == "frequent":
        commonest = np.flatnonzero(counts >= max(min_count, FREQUENT))
        commonest = commonest[np.argsort(-counts[commonest], kind="stable")]
        is_full[commonest[: FULL_ROW_BUDGET // width]] = True

    is_listed = (is_kept & ~is_full)[seen.features]
    if pairs == "observed":
        is_listed &= seen.counts >= min_count
    codes = np.sort(seen.features[is_listed] * width + seen.outcomes[is_listed])
    rows, outcomes = np.divmod(codes, width)
    sizes = np.bincount(rows, minlength=len(counts))
    is_masked = (counts >= COMMON) & (16 * sizes >= width) & (pairs == "observed")
    is_full |= is_masked | (sizes == width)
    full, others = np.flatnonzero(is_full), np.flatnonzero((sizes > 0) & ~is_full)

    starts = first + len(full) * width + np.concatenate([[0], np.cumsum(sizes[others])])
    if starts[-1] > MAX_TABLE_END:
        raise InputError(
            f"These features and labels need {starts[-1]:,} weights, and the limit is "
            f"{MAX_TABLE_END:,}. Use --pairs frequent, or raise --min-count."
        )
    in_full = is_full[rows]
    is_live = np.zeros((len(full) * is_masked.any(), width), bool)
    if len(is_live):
        is_live[np.searchsorted(full, rows[in_full]), outcomes[in_full]] = True
    live = np.packbits(is_live, axis=1, bitorder="little")
    outcomes = outcomes[~in_full].astype(np.int32)
    table = PairTable(width, first, len(full), starts.astype(np.int32), outcomes, live)
    return table, np.concatenate([full, others])


def arrange(starts: Array, ids: Array, values: Array, rows: Array, table: PairTable) -> Sites:
    """Put each site's full rows before its partial rows, and drop features that `table` lacks.

    The first three arguments are those of `Keyed`. Entry e is of row `rows[ids[e]]`, which is
    negative for a feature to drop.
    """
    bounds = np.zeros(2 * len(starts) - 1, np.int64)
    new_rows, new_values = np.empty(len(ids) + 1, np.int32), np.empty(len(values) + 1, np.float32)
    _arrange(starts, ids, values, rows, table.full_rows, bounds, new_rows, new_values)
    return Sites(bounds, new_rows[: bounds[-1]], new_values[: bounds[-1] if len(values) else 0])


def repeated(pair: Sites, offsets: Array) -> Sites:
    """The features of the second site of `pair`, at each site but the first of its sequence."""
    bounds, rows = _repeat(pair.bounds, pair.rows, offsets)
    return Sites(bounds, rows, NO_VALUES)


def pairs_of(table: PairTable) -> tuple[Array, Array]:
    """The row and the outcome of each weight from `table.first` on."""
    rows, outcomes = np.divmod(np.arange(table.full_rows * table.width), table.width)
    others = np.repeat(table.full_rows + np.arange(len(table.starts) - 1), np.diff(table.starts))
    return np.concatenate([rows, others]), np.concatenate([outcomes, table.outcomes])


@kernel
def _repeat(pair_bounds: Array, pair_rows: Array, offsets: Array) -> tuple[Array, Array]:
    bounds, count = np.empty(2 * offsets[-1] + 1, np.int64), 0
    rows = np.empty((offsets[-1] - len(offsets) + 1) * len(pair_rows), np.int32)
    bounds[0] = 0
    for sequence in range(len(offsets) - 1):
        for site in range(offsets[sequence], offsets[sequence + 1]):
            has_edge = site > offsets[sequence]
            bounds[2 * site + 1] = count + has_edge * pair_bounds[3]
            for entry in range(has_edge * len(pair_rows)):
                rows[count] = pair_rows[entry]
                count += 1
            bounds[2 * site + 2] = count
    return bounds, rows


@kernel(_nrt=False)
def _arrange(
    starts: Array,
    ids: Array,
    values: Array,
    rows: Array,
    full_rows: int,
    bounds: Array,
    new_rows: Array,
    new_values: Array,
) -> None:
    """Each entry is written, and is kept only by advancing `count`. That needs no branch."""
    count = np.uint64(0)
    for site in range(len(starts) - 1):
        for part in range(2):
            # As an unsigned number, a dropped feature's row lies beyond both ranges.
            low, size = (full_rows, 2**31 - full_rows) if part else (0, full_rows)
            for entry in range(np.uint64(starts[site]), np.uint64(starts[site + 1])):
                new_rows[count] = row = rows[np.uint64(ids[entry])]
                if len(values):
                    new_values[count] = values[entry]
                count += np.uint64(np.uint64(row - low) < np.uint64(size))
            bounds[2 * site + part + 1] = count
