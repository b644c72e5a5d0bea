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
from hpcstruct.models.sequences.features.vocabulary.keyed import NO_VALUES, Keyed

FREQUENT = 4
"""Under `--pairs frequent`, a feature seen this many times gets a full row."""
FULL_ROW_BUDGET = 2**24
"""The most weights that `--pairs frequent` spends on full rows, however many outcomes there are."""
COMMON = 32
"""Under `--pairs observed`, a feature seen this often gets a full row, provided that at least
1/16 of the row would be live."""
MAX_TABLE_END = 2**31 - 2**24
"""The weight index by which a table must end. It leaves a margin below `records.MAX_WEIGHTS`."""


class Seen(NamedTuple):
    """The distinct pairs of the training data."""

    order: Array  # [features]: the features as they first appear
    features: Array  # [pairs]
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
    """Return the table, whose weights start at `first`, and each row's place in `seen.order`.

    Under `--pairs observed`, `min_count` applies to pairs, as in CRFsuite. Otherwise it applies to
    features, as in CRF++.
    """
    features = seen.features.astype(np.intp)
    counts = np.bincount(features, seen.counts, len(seen.order))
    is_kept = counts >= max(min_count, 1)
    is_full = is_kept & (pairs == "all")
    if pairs == "frequent":
        is_full = counts >= max(min_count, FREQUENT)
        if np.count_nonzero(is_full) > (room := FULL_ROW_BUDGET // width):
            commonest = seen.order[is_full[seen.order]]
            is_full[commonest[np.argsort(-counts[commonest], kind="stable")[room:]]] = False

    is_listed = (is_kept & ~is_full)[features]
    if pairs == "observed":
        is_listed &= seen.counts >= min_count
    listed = np.flatnonzero(is_listed)
    features = features[listed]
    sizes = np.bincount(features, minlength=len(counts))
    is_masked = (counts >= COMMON) & (16 * sizes >= width) & (pairs == "observed")
    is_full |= is_masked | (sizes == width)
    full = np.flatnonzero(is_full[seen.order])
    others = np.flatnonzero(((sizes > 0) & ~is_full)[seen.order])
    places, rows = np.concatenate([full, others]), np.empty(len(counts), np.int32)
    rows[seen.order[places]] = np.arange(len(places), dtype=np.int32)
    codes = np.sort(rows[features].astype(np.int64) << 32 | seen.outcomes[listed])
    rows, outcomes = codes >> 32, codes.astype(np.int32)
    in_full = rows.searchsorted(len(full))

    starts = np.flatnonzero(np.diff(rows[in_full:], prepend=-1, append=len(places) + 1))
    starts += first + len(full) * width
    if starts[-1] > MAX_TABLE_END:
        raise InputError(
            f"These features and labels need {starts[-1]:,} weights, and the limit is "
            f"{MAX_TABLE_END:,}. Use --pairs frequent, or raise --min-count."
        )
    is_live = np.zeros((len(full) * is_masked.any(), width), bool)
    if len(is_live):
        is_live[rows[:in_full], outcomes[:in_full]] = True
    live = np.packbits(is_live, axis=1, bitorder="little")
    table = PairTable(width, first, len(full), starts.astype(np.int32), outcomes[in_full:], live)
    return table, places


def arrange(keyed: Keyed, rows: Array, table: PairTable) -> Sites:
    """Put each site's full rows before its partial rows, and drop features that `table` lacks.

    `rows` has the row of each of the keys, which is negative for a feature to drop.
    """
    bounds, values = np.zeros(2 * len(keyed.starts) - 1, np.int64), keyed.values
    new_rows, waiting = (np.empty(keyed.entry_count + 1, np.int32) for _ in range(2))
    new_values = np.empty(len(values) + 1, np.float32)
    _arrange(*keyed[:4], values, rows, table.full_rows, bounds, new_rows, new_values, waiting)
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
    groups: Array,
    bases: Array,
    values: Array,
    rows: Array,
    full_rows: int,
    bounds: Array,
    new_rows: Array,
    new_values: Array,
    waiting: Array,
) -> None:
    """O(entries). A site's partial rows are `waiting` until its full rows are written.

    Each entry is written, and is kept only by advancing a count. That needs no branch.
    """
    count = np.uint64(0)
    for site in range(len(starts) - 1):
        first, partial = count, np.uint64(0)
        cells = range(np.uint64(starts[site]), np.uint64(starts[site + 1]))
        for cell in cells:
            for template in range(len(groups)):
                row = rows[np.uint64(bases[template] + ids[np.uint64(groups[template]), cell])]
                new_rows[count] = waiting[partial] = row
                # As an unsigned number, a dropped feature's row lies beyond the full ones.
                count += np.uint64(np.uint64(row) < np.uint64(full_rows))
                partial += np.uint64(row >= full_rows)
        for place in range(partial):
            new_rows[count + place] = waiting[place]
        bounds[2 * site + 1], bounds[2 * site + 2] = count, count + partial
        if len(values):  # There is then only one template.
            middle = count
            for cell in cells:
                row = rows[np.uint64(ids[0, cell])]
                if row >= full_rows:
                    new_values[middle] = values[cell]
                    middle += np.uint64(1)
                elif row >= 0:
                    new_values[first] = values[cell]
                    first += np.uint64(1)
        count += partial
