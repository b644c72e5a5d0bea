"""The linear map from weights to each outcome's score at each site, and its transpose.

`pairs.py` defines outcomes, and full and partial rows. Scores are float64 [sites, at least
padded(width)]. Full rows are read LANES weights at a time, so the weights need LANES spare entries
at their end.
"""

from typing import Any

import numpy as np

from hpcstruct.core.records import HEADER, RUNS, add_record, record_size, with_room
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch
from hpcstruct.jit.lanes import LANES, load, only_lanes, spread, store
from hpcstruct.models.sequences.features.vocabulary.pairs import PairTable, Sites

_AHEAD = 2
"""How many sites ahead the weights are prefetched."""


@kernel(forceinline=True, _nrt=False)
def entry_value(values: Array, entry: int) -> float:
    return np.float64(values[np.uint64(entry)]) if len(values) else 1.0


@kernel(forceinline=True, _nrt=False)
def partial_row(table: PairTable, row: int) -> tuple[np.uint64, np.uint64]:
    """The start and end of a partial row's weights."""
    place = np.uint64(row - table.full_rows)
    return np.uint64(table.starts[place]), np.uint64(table.starts[place + np.uint64(1)])


@kernel(forceinline=True, _nrt=False)
def _live_bits(table: PairTable, row: int, outcome: int) -> int:
    """A bit for each of the LANES outcomes in `outcome`'s block, set if that pair is live."""
    return table.live[np.uint32(row), np.uint64(outcome >> 3)] if len(table.live) else 255


@kernel(forceinline=True, _nrt=False)
def _fetch_rows(sites: Sites, site: int, table: PairTable, weights: Array) -> None:
    bounds, rows, _ = sites
    for entry in range(bounds[2 * site], bounds[2 * site + 1]):
        start = table.first + rows[np.uint64(entry)] * table.width
        prefetch(weights, start)
        prefetch(weights, start + (table.width >> 1))
        prefetch(weights, start + table.width - 1)
    fetch_partial_rows(sites, site, table, weights)


@kernel(forceinline=True, _nrt=False)
def fetch_partial_rows(sites: Sites, site: int, table: PairTable, weights: Array) -> None:
    for entry in range(sites.bounds[2 * site + 1], sites.bounds[2 * site + 2]):
        low, _ = partial_row(table, sites.rows[np.uint64(entry)])
        prefetch(weights, low)
        prefetch(table.outcomes, low - np.uint64(table.starts[0]))


@kernel(forceinline=True, _nrt=False)
def sum_full_rows(sites: Sites, site: int, table: PairTable, weights: Array, block: int) -> Any:
    """The lanes that a site's full rows add to the scores of the outcomes from `block` on."""
    bounds, rows, values = sites
    total = other = spread(0.0)  # two sums, to hide latency
    for entry in range(bounds[2 * site], bounds[2 * site + 1]):
        row = load(weights, table.first + rows[np.uint64(entry)] * table.width + block)
        term = row * spread(values[np.uint64(entry)]) if len(values) else row
        total, other = other, total + term
    return total + other


@kernel(forceinline=True, _nrt=False)
def add_partial_rows(
    sites: Sites, site: int, table: PairTable, weights: Array, scale: float, scores: Array, at: int
) -> None:
    """Add what a site's partial rows score to row `at` of `scores`."""
    base = np.uint64(table.starts[0])
    for entry in range(sites.bounds[2 * site + 1], sites.bounds[2 * site + 2]):
        low, high = partial_row(table, sites.rows[np.uint64(entry)])
        value = scale * entry_value(sites.values, entry)
        while low < high:
            scores[np.uint64(at), np.uint32(table.outcomes[low - base])] += value * weights[low]
            low += np.uint64(1)


@kernel(_nrt=False)
def score_sites(
    sites: Sites, first: int, table: PairTable, weights: Array, scale: float, scores: Array
) -> None:
    """Fill `scores` for the sites from `first` on. Columns past `table.width` become 0.

        scores[n, y] = scale * sum of value * weight(row, y) over the entries of site first + n

    The cost is O(entries * width / LANES) for full rows, and O(pairs) for partial rows.
    """
    width, stride = table.width, scores.shape[1]
    for site in range(-_AHEAD, len(scores)):
        if site + _AHEAD < len(scores):
            _fetch_rows(sites, first + site + _AHEAD, table, weights)
        if site < 0:
            continue
        for block in range(0, width, LANES):
            total = sum_full_rows(sites, first + site, table, weights, block)
            store(scores, site * stride + block, total * spread(scale))
        for outcome in range(width, stride):
            scores[site, outcome] = 0.0
        add_partial_rows(sites, first + site, table, weights, scale, scores, site)


@kernel(_nrt=False)
def list_difference(
    sites: Sites,
    site: int,
    table: PairTable,
    gold: int,
    other: int,
    indices: Array,
    amounts: Array,
    count: int,
) -> int:
    """Append the site's features with outcome `gold`, minus its features with outcome `other`.

    They go into `indices` and `amounts` from position `count`. Returns the new count, which grows
    by at most twice the site's entries.
    """
    bounds, rows, values = sites
    base = np.uint64(table.starts[0])
    for entry in range(bounds[2 * site], bounds[2 * site + 1]):
        start, value = table.first + rows[entry] * table.width, entry_value(values, entry)
        indices[count], amounts[count] = start + gold, value
        count += _live_bits(table, rows[entry], gold) >> (gold & 7) & 1
        indices[count], amounts[count] = start + other, -value
        count += _live_bits(table, rows[entry], other) >> (other & 7) & 1
    for entry in range(bounds[2 * site + 1], bounds[2 * site + 2]):
        low, high = partial_row(table, rows[entry])
        value = entry_value(values, entry)
        while low < high:
            outcome = table.outcomes[low - base]
            if outcome == gold or outcome == other:  # noqa: SIM109
                indices[count], amounts[count] = low, value if outcome == gold else -value
                count += 1
            low += np.uint64(1)
    return count


@kernel(_nrt=False)
def add_features(sites: Sites, first: int, table: PairTable, amounts: Array, total: Array) -> None:
    """The transpose of `score_sites`. `amounts` must be 0 past `table.width`.

    total[weight(row, y)] += value * amounts[n, y], for each entry of site first + n
    """
    bounds, rows, values = sites
    width, stride, base = table.width, amounts.shape[1], np.uint64(table.starts[0])
    for site in range(len(amounts)):
        here = 2 * (first + site)
        if site + 1 < len(amounts):
            _fetch_rows(sites, first + site + 1, table, total)
        for entry in range(bounds[here], bounds[here + 1]):
            row, value = rows[np.uint64(entry)], spread(entry_value(values, entry))
            start = table.first + row * width
            for block in range(0, width, LANES):
                amount = load(amounts, site * stride + block) * value
                amount = only_lanes(amount, _live_bits(table, row, block))
                store(total, start + block, load(total, start + block) + amount)
        for entry in range(bounds[here + 1], bounds[here + 2]):
            low, high = partial_row(table, rows[np.uint64(entry)])
            multiple = entry_value(values, entry)
            while low < high:
                seen = np.uint32(table.outcomes[low - base])
                total[low] += multiple * amounts[np.uint64(site), seen]
                low += np.uint64(1)


@kernel
def record_features(
    sites: Sites,
    first: int,
    table: PairTable,
    amounts: Array,
    example: int,
    loss: float,
    buffer: Array,
) -> Array:
    """Append what `add_features` would add to `buffer` as records, and return the buffer.

    `amounts` is [channels, sites, stride]. One record has the full rows and the loss. If there are
    partial rows, a second record has their weights one by one.
    """
    bounds, channels = sites.bounds, len(amounts)
    runs = singles = np.int64(0)
    for here in range(2 * first, 2 * (first + amounts.shape[1]), 2):
        runs += bounds[here + 1] - bounds[here]
        for entry in range(bounds[here + 1], bounds[here + 2]):
            low, high = partial_row(table, sites.rows[np.uint64(entry)])
            singles += np.int64(high - low)
    zero, one = np.int64(0), np.int64(1)
    groups = zero if len(sites.values) or len(table.live) else amounts.shape[1]
    room = record_size(runs, table.width, channels, groups)
    room += record_size(singles, one, channels, zero)
    buffer = with_room(buffer, room + LANES)
    buffer, start = add_record(buffer, example, loss, runs, table.width, channels, groups)
    if groups:
        _write_groups(sites, first, table, amounts, buffer, buffer.view(np.float32), start)
    else:
        _write_full_rows(sites, first, table, amounts, buffer, buffer.view(np.float32), start)
    if singles:
        buffer, start = add_record(buffer, example, 0.0, singles, one, channels, zero)
        _write_singles(sites, first, table, amounts, buffer, buffer.view(np.float32), start)
    return buffer


@kernel(_nrt=False)
def _write_groups(
    sites: Sites, first: int, table: PairTable, amounts: Array, words: Array, reals: Array, at: int
) -> None:
    """Write the full rows as one group for each site.

    A site's features can share a row of values only if each has the value 1 and all pairs live.
    """
    bounds, rows, _ = sites
    channels, length, stride = amounts.shape
    run, ends = np.int64(0), at + HEADER + words[at + RUNS]
    for site in range(length):
        for entry in range(bounds[2 * (first + site)], bounds[2 * (first + site) + 1]):
            words[np.uint64(at + HEADER + run)] = table.first + rows[np.uint64(entry)] * table.width
            run += 1
        words[ends + site] = run
    for row in range(channels * length):
        for block in range(0, table.width, LANES):
            target = ends + length + row * table.width + block
            store(reals, target, load(amounts, row * stride + block))


@kernel(_nrt=False)
def _write_full_rows(
    sites: Sites, first: int, table: PairTable, amounts: Array, words: Array, reals: Array, at: int
) -> None:
    """Write a row of values for each full row.

    A row's last vector may overrun into the next row, which is written later and so corrects it.
    """
    bounds, rows, values = sites
    channels, length, stride = amounts.shape
    target = at + HEADER + words[at + RUNS]
    for channel in range(channels):
        index = at + HEADER
        for site in range(length):
            here, source = 2 * (first + site), (channel * length + site) * stride
            for entry in range(bounds[here], bounds[here + 1]):
                row, value = rows[np.uint64(entry)], spread(entry_value(values, entry))
                words[np.uint64(index)] = table.first + row * table.width
                for block in range(0, table.width, LANES):
                    amount = load(amounts, source + block) * value
                    store(reals, target + block, only_lanes(amount, _live_bits(table, row, block)))
                index, target = index + 1, target + table.width


@kernel(_nrt=False)
def _write_singles(
    sites: Sites, first: int, table: PairTable, amounts: Array, words: Array, reals: Array, at: int
) -> None:
    bounds, rows, values = sites
    runs, index = np.uint64(words[at + RUNS]), np.uint64(at + HEADER)
    base, one = np.uint64(table.starts[0]), np.uint64(1)
    for site in range(amounts.shape[1]):
        here = 2 * (first + site)
        for entry in range(bounds[here + 1], bounds[here + 2]):
            low, high = partial_row(table, rows[np.uint64(entry)])
            value = entry_value(values, entry)
            while low < high:
                seen = np.uint32(table.outcomes[low - base])
                words[index] = low
                reals[index + runs] = value * amounts[0, np.uint64(site), seen]
                if len(amounts) > 1:
                    reals[index + runs + runs] = value * amounts[1, np.uint64(site), seen]
                low, index = low + one, index + one
