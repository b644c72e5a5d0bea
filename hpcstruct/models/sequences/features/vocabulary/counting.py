"""Finds the commonest features of a corpus exactly, in memory that does not grow with it.

Each block is tallied on its own, and its tally is put aside in order of the keys' top bits. A range
of those bits, a partition, is then small enough to be merged across all blocks at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch
from hpcstruct.models.blocks import Blocks
from hpcstruct.models.hashing import combine
from hpcstruct.models.sequences.features.vocabulary.index import number_keys

PAIR = np.dtype([("key", "<u8"), ("first", "<i8"), ("outcome", "<i4"), ("count", "<u4")])
"""A feature with one outcome. `first` is where they first occur together: the block's number,
shifted by `ENTRY_BITS`, plus the entry in that block."""
ENTRY_BITS = 40
PARTITION_PAIRS = 1 << 20
"""About how many pairs a rank merges at once."""

_BUCKET_BITS = 12
_BUCKETS = 1 << _BUCKET_BITS
_MOST = 2**32 - 1


class Observed(NamedTuple):
    """A block's features, as `Keyed` holds them, and each site's outcome."""

    starts: Array
    ids: Array
    keys: Array
    outcomes: Array


class Counted(NamedTuple):
    """`parts` name the scratch arrays of `PAIR` that hold the kept features."""

    parts: list[str]
    dropped: int
    """The number of features that `limit` excluded."""
    dropped_count: int
    """How often the commonest of those occurs."""


def count_features(
    blocks: Blocks, name: str, observe: Callable[[int], Observed], min_count: int, limit: int
) -> Counted:
    """Keep the features seen `min_count` times; of those, the `limit` commonest, unless it is 0.

    Among equally common features the lowest keys win, which favours no part of the corpus.
    """

    def tally(block: int) -> Array:
        place = f"{name}-tally-{block}"
        if blocks.holds(place):
            pairs = blocks.get(place)
        else:
            blocks.put(place, pairs := _tally(observe(block), block))
        return _bucket_starts(pairs["key"])

    starts = blocks.deal(len(blocks), tally, "counting features")
    count = min(1 + sum(int(each[-1]) for each in starts) // PARTITION_PAIRS, _BUCKETS)
    cuts = np.arange(count + 1) * _BUCKETS // count

    def merge(part: int) -> tuple[Array, Array]:
        spans = (each[cuts[part : part + 2]].tolist() for each in starts)
        tallies = [blocks.get(f"{name}-tally-{n}", *span) for n, span in enumerate(spans)]
        pairs = _merged(tallies)
        features, _ = number_keys(np.ascontiguousarray(pairs["key"]))
        totals = np.bincount(features, pairs["count"]).astype(np.int64)
        blocks.put(f"{name}-merged-{part}", pairs)
        blocks.put(f"{name}-merged-totals-{part}", totals[features])
        return np.unique(totals[totals >= min_count], return_counts=True)

    histograms = blocks.deal(count, merge, "merging the counts")
    least, quotas, dropped = _threshold(histograms, min_count, limit)
    blocks.expect_features(sum(int(sizes.sum()) for _, sizes in histograms) - dropped)

    def select(part: int) -> int:
        pairs = blocks.get(f"{name}-merged-{part}")
        totals = blocks.get(f"{name}-merged-totals-{part}")
        is_kept, tied = totals > least, np.flatnonzero(totals == least)
        if quotas[part] and len(tied):
            keys = pairs["key"][tied]
            is_kept[tied] = keys <= np.unique(keys)[: quotas[part]][-1]
        blocks.put(f"{name}-kept-{part}", pairs if is_kept.all() else pairs[is_kept])
        return int(totals.max(initial=0, where=~is_kept))

    commonest_dropped = max(blocks.deal(count, select, "choosing features"))
    blocks.discard(f"{name}-merged-")
    return Counted([f"{name}-kept-{part}" for part in range(count)], dropped, commonest_dropped)


def _threshold(
    histograms: list[tuple[Array, Array]], min_count: int, limit: int
) -> tuple[int, Array, int]:
    """The count above which all features stay, how many with just that count stay in each
    partition, and how many features the limit drops.

    A histogram has a partition's distinct counts, and the number of features with each.
    """
    counts, places = np.unique(
        np.concatenate([counts for counts, _ in histograms]), return_inverse=True
    )
    sizes = np.bincount(places, np.concatenate([sizes for _, sizes in histograms])).astype(np.int64)
    if not limit or sizes.sum() <= limit:
        return min_count - 1, np.zeros(len(histograms), np.int64), 0
    least = int(counts[np.cumsum(sizes[::-1])[::-1] > limit][-1])
    tied = np.array([sizes[counts == least].sum() for counts, sizes in histograms])
    room = limit - sizes[counts > least].sum() - (np.cumsum(tied) - tied)
    return least, np.clip(room, 0, tied), int(sizes.sum()) - limit


def _tally(found: Observed, block: int) -> Array:
    """The block's distinct pairs, by bucket."""
    features, firsts = number_keys(found.keys)
    outcomes = found.outcomes.astype(np.int32, copy=False)
    sites = np.argsort(outcomes.astype(np.min_scalar_type(outcomes.max(initial=0))), kind="stable")
    # Only the pages that the kernel fills take any memory.
    pairs, latest = np.empty(len(found.ids), PAIR), np.full(len(firsts), -1, np.int32)
    origin, counts = block << ENTRY_BITS, np.empty(len(found.ids), np.uint32)
    count = _count_pairs(*found[:3], outcomes, sites, features, origin, latest, counts, pairs)
    by_bucket = np.empty(count, PAIR)
    _sort_by_bucket(pairs[:count], _bucket_starts(pairs["key"][:count]), by_bucket)
    return by_bucket


def _merged(tallies: list[Array]) -> Array:
    """Add up the blocks' counts of each pair. The earliest block gives its `first`."""
    if len(tallies) == 1:
        return tallies[0]
    pairs = np.concatenate(tallies)
    numbers, firsts = number_keys(_pair_keys(pairs))
    merged = pairs.take(firsts)
    merged["count"] = np.minimum(np.bincount(numbers, pairs["count"]), _MOST)
    return merged


@kernel(_nrt=False)
def _count_pairs(
    starts: Array,
    ids: Array,
    keys: Array,
    outcomes: Array,
    sites: Array,
    features: Array,
    origin: int,
    latest: Array,
    counts: Array,
    pairs: Array,
) -> int:
    """Fill `pairs` and return their number. O(entries), with no hashing.

    `sites` are in order of their outcomes, so a feature's `latest` pair either has the current
    outcome or was made before that outcome's first pair.
    """
    count, outcome, first_pair = 0, -1, 0
    for place in range(len(sites)):
        site, next_site = sites[place], sites[min(place + 1, len(sites) - 1)]
        further = sites[min(place + 2, len(sites) - 1)]
        prefetch(ids, starts[sites[min(place + 4, len(sites) - 1)]])
        for entry in range(starts[further], starts[further + 1]):
            prefetch(features, ids[np.uint64(entry)])
        for entry in range(starts[next_site], starts[next_site + 1]):
            slot = np.uint64(ids[np.uint64(entry)])
            prefetch(latest, features[slot])
            prefetch(keys, slot)
        if outcomes[site] != outcome:
            outcome, first_pair = outcomes[site], count
        for entry in range(starts[site], starts[site + 1]):
            slot = np.uint64(ids[np.uint64(entry)])
            feature = np.uint64(features[slot])
            if latest[feature] < first_pair:
                latest[feature], new = count, pairs[np.uint64(count)]
                new.key, new.first, new.outcome = keys[slot], origin + entry, outcome
                counts[np.uint64(count)] = 0
                count += 1
            counts[np.uint64(latest[feature])] += 1
    for pair in range(count):
        pairs[pair].count = counts[pair]
    return count


@kernel
def _bucket_starts(keys: Array) -> Array:
    starts = np.zeros(_BUCKETS + 1, np.int32)
    for key in keys:
        starts[np.int64(key >> np.uint64(64 - _BUCKET_BITS)) + 1] += 1
    for bucket in range(_BUCKETS):
        starts[bucket + 1] += starts[bucket]
    return starts


@kernel(_nrt=False)
def _sort_by_bucket(pairs: Array, starts: Array, out: Array) -> None:
    for place in range(len(pairs)):
        bucket = pairs[place].key >> np.uint64(64 - _BUCKET_BITS)
        out[starts[bucket]] = pairs[place]
        starts[bucket] += 1


@kernel
def _pair_keys(pairs: Array) -> Array:
    keys = np.empty(len(pairs), np.uint64)
    for place in range(len(pairs)):
        keys[place] = combine(pairs[place].key, pairs[place].outcome)
    return keys
