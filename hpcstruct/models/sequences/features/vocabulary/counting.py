"""Finds the commonest features of a corpus exactly, in memory that does not grow with it.

Each block is tallied on its own, and its tally is put aside in buckets by the keys' top bits. A
range of buckets, a partition, is then small enough to be merged across all blocks at once.

The kernels' hash tables hold indices into their output, which only grows. An index from before the
current stretch of work counts as an empty slot, so a table is never cleared and stays in the cache.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch, prefetch_to_write
from hpcstruct.models.blocks import Blocks
from hpcstruct.models.sequences.features.vocabulary.keyed import Keyed

ENTRY_BITS = 40
"""A place in the corpus is a block's number, shifted by this, plus an entry of that block."""
FEATURE = np.dtype([("key", "<u8"), ("first", "<i8"), ("count", "<i8")])
"""`first` is the place where it first occurs."""
PAIR = np.dtype([("feature", "<i4"), ("outcome", "<i4"), ("count", "<u4")])
PARTITION_PAIRS = 1 << 20
"""About how many pairs a rank merges at once."""

_TALLY = np.dtype([("key", "<u8"), ("first", "<i8"), ("outcome", "<i4"), ("count", "<u4")])
_BUCKET_BITS = 10
_BUCKETS = 1 << _BUCKET_BITS
_MOST = 2**32 - 1
_MIXER = 0x9E3779B97F4A7C15
_AHEAD = 16


class Counted(NamedTuple):
    """`parts` name the scratch arrays that hold the kept features."""

    parts: list[str]
    dropped: int
    """The number of features that `limit` excluded."""
    dropped_count: int
    """How often the commonest of those occurs."""

    def collect(self, blocks: Blocks) -> tuple[Array, Array]:
        """Each `FEATURE`, and each `PAIR` of one of them and an outcome."""
        features = [blocks.get(f"{part}-features") for part in self.parts]
        pairs = [blocks.get(f"{part}-pairs") for part in self.parts]
        joined = _joined(pairs)
        firsts = np.cumsum([0, *map(len, features[:-1])], dtype=np.int32)
        joined["feature"] += np.repeat(firsts, list(map(len, pairs)))
        return _joined(features), joined


def count_features(
    blocks: Blocks,
    name: str,
    observe: Callable[[int], tuple[Keyed, Array]],
    min_count: int,
    limit: int,
) -> Counted:
    """Keep the features seen `min_count` times; of those, the `limit` commonest, unless it is 0.

    `observe` gives a block's features and each site's outcome. Among equally common features the
    lowest keys win, which favours no part of the corpus.
    """

    def tally(block: int) -> Array:
        place = f"{name}-tally-{block}"
        if blocks.holds(place):
            return _bucket_starts(blocks.get(place))
        found, starts = _tally(*observe(block), block)
        blocks.put(place, found)
        return starts

    starts = np.array(blocks.deal(len(blocks), tally, "counting features"))
    count = min(max(1 + int(starts[:, -1].sum()) // PARTITION_PAIRS, blocks.ranks), _BUCKETS)
    cuts = np.arange(count + 1) * _BUCKETS // count

    def put(part: str, features: Array, pairs: Array) -> None:
        blocks.put(f"{part}-features", features)
        blocks.put(f"{part}-pairs", pairs)

    def merge(part: int) -> tuple[Array, Array]:
        bounds = starts[:, cuts[part] : cuts[part + 1] + 1]
        spans = bounds[:, [0, -1]].tolist()
        tallies = [blocks.get(f"{name}-tally-{n}", *span) for n, span in enumerate(spans)]
        ends = np.cumsum(list(map(len, tallies)))
        features, pairs = _merged(_joined(tallies), bounds + (ends - bounds[:, -1])[:, None])
        put(f"{name}-merged-{part}", features, pairs)
        return np.unique(features["count"], return_counts=True)

    histograms = blocks.deal(count, merge, "merging the counts")
    least, quotas, kept, dropped = _threshold(histograms, min_count, limit)
    blocks.expect_features(kept)
    if not least:
        return Counted([f"{name}-merged-{part}" for part in range(count)], 0, 0)

    def select(part: int) -> int:
        features, pairs = Counted([f"{name}-merged-{part}"], 0, 0).collect(blocks)
        is_kept, tied = features["count"] > least, np.flatnonzero(features["count"] == least)
        if quotas[part] and len(tied):
            keys = features["key"][tied]
            is_kept[tied] = keys <= np.sort(keys)[: quotas[part]][-1]
        pairs = pairs.take(np.flatnonzero(is_kept[pairs["feature"]]))
        pairs["feature"] = np.cumsum(is_kept, dtype=np.int32)[pairs["feature"]] - 1
        put(f"{name}-kept-{part}", features.take(np.flatnonzero(is_kept)), pairs)
        return int((features["count"] * ~is_kept).max(initial=0))

    commonest_dropped = max(blocks.deal(count, select, "choosing features"))
    blocks.discard(f"{name}-merged-")
    return Counted([f"{name}-kept-{part}" for part in range(count)], dropped, commonest_dropped)


def _threshold(
    histograms: list[tuple[Array, Array]], min_count: int, limit: int
) -> tuple[int, Array, int, int]:
    """The count above which all features stay, how many with just that count stay in each
    partition, how many stay in all, and how many the limit drops.

    A histogram has a partition's distinct counts, and the number of features with each.
    """
    counts, places = np.unique(
        np.concatenate([counts for counts, _ in histograms]), return_inverse=True
    )
    sizes = np.bincount(places, np.concatenate([sizes for _, sizes in histograms])).astype(np.int64)
    sizes[counts < min_count] = 0
    if not limit or sizes.sum() <= limit:
        return min_count - 1, np.zeros(len(histograms), np.int64), int(sizes.sum()), 0
    least = int(counts[np.cumsum(sizes[::-1])[::-1] > limit][-1])
    tied = np.array([sizes[counts == least].sum() for counts, sizes in histograms])
    room = limit - sizes[counts > least].sum() - (np.cumsum(tied) - tied)
    return least, np.clip(room, 0, tied), limit, int(sizes.sum()) - limit


def _joined(parts: list[Array]) -> Array:
    """NumPy copies records field by field, and bytes several times faster."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def _table_for(items: int) -> Array:
    return np.full(4 << int(items).bit_length(), -1, np.int32)


def _tally(keyed: Keyed, outcomes: Array, block: int) -> tuple[Array, Array]:
    """The block's keys with their outcomes, by bucket, and where each bucket starts.

    A pair is listed again for each template that gives it.
    """
    sites = np.argsort(outcomes.astype(np.min_scalar_type(outcomes.max(initial=0))), kind="stable")
    ordered = outcomes[sites].astype(np.int32)
    runs = np.flatnonzero(np.diff(ordered, prepend=-1, append=-1))
    cells, templates = keyed.ids.shape[1], len(keyed.groups)
    # Only the pages that the kernels fill take any memory.
    found, count = np.empty(keyed.entry_count, _TALLY), 0
    items, item_runs = np.empty((cells, 3), np.int32), np.empty_like(runs)
    for group in np.unique(keyed.groups).tolist():
        ids, own = keyed.ids[group], np.flatnonzero(keyed.groups == group)
        latest = np.full(ids.max(initial=0) + 1, -1, np.int32)
        _count_ids(keyed.starts, ids, sites, runs, latest, items, item_runs)
        table = _table_for(np.diff(item_runs).max(initial=0))
        for template in own.tolist():
            keys, origin = keyed.keys[keyed.bases[template] :], (block << ENTRY_BITS) + template
            count = _count_keys(
                items, item_runs, ordered[runs[:-1]], keys, origin, templates, table, found, count
            )
    starts, by_bucket = _bucket_starts(found[:count]), np.empty(count, _TALLY)
    _sort_by_bucket(found[:count], starts.copy(), by_bucket)
    return by_bucket, starts


def _merged(tallies: Array, bounds: Array) -> tuple[Array, Array]:
    """Bucket b of block n is `tallies[bounds[n, b] : bounds[n, b + 1]]`."""
    features, pairs = np.empty(len(tallies), FEATURE), np.empty(len(tallies), PAIR)
    most = np.diff(bounds).sum(axis=0).max()
    counts = _merge(tallies, bounds, _table_for(most), _table_for(most), features, pairs)
    return features[: counts[0]], pairs[: counts[1]]


@kernel(_nrt=False)
def _count_ids(
    starts: Array, ids: Array, sites: Array, runs: Array, latest: Array, items: Array, ends: Array
) -> None:
    """List the distinct ids in each of the `runs` of `sites`, which have one outcome. O(cells).

    Run r gets `items[ends[r] : ends[r + 1]]`, each with its id, its first cell and its count.
    """
    count = ends[0] = 0
    for run in range(len(runs) - 1):
        first = count
        for place in range(runs[run], runs[run + 1]):
            site = np.uint64(sites[np.uint64(place)])
            for cell in range(starts[site], starts[site + np.uint64(1)]):
                own = np.uint64(ids[np.uint64(cell)])
                # The next free item is filled in any case, which saves a branch.
                new, is_new = np.uint64(count), latest[own] < first
                items[new, 0], items[new, 1], items[new, 2] = own, cell, 0
                item = count if is_new else latest[own]
                latest[own] = item
                items[np.uint64(item), 2] += 1
                count += is_new
        ends[run + 1] = count


@kernel(_nrt=False)
def _count_keys(
    items: Array,
    runs: Array,
    outcomes: Array,
    keys: Array,
    origin: int,
    templates: int,
    table: Array,
    found: Array,
    count: int,
) -> int:
    """Append one template's distinct keys in each run to `found`, whose new length is returned."""
    for run in range(len(outcomes)):
        first, end, mask = count, runs[run + 1], np.uint64(3)
        while mask < 2 * (end - runs[run]):
            mask += mask + np.uint64(1)
        for item in range(runs[run], end):
            prefetch(keys, items[np.uint64(min(item + _AHEAD, end - 1)), 0])
            key, own = keys[np.uint64(items[np.uint64(item), 0])], np.uint64(item)
            slot = key & mask
            while table[slot] >= first and found[np.uint64(table[slot])].key != key:
                slot = (slot + np.uint64(1)) & mask
            if table[slot] >= first:
                found[np.uint64(table[slot])].count += items[own, 2]
            else:
                table[slot], new = count, found[np.uint64(count)]
                new.key, new.first = key, origin + items[own, 1] * templates
                new.outcome, new.count = outcomes[run], items[own, 2]
                count += 1
    return count


@kernel
def _bucket_starts(found: Array) -> Array:
    starts = np.zeros(_BUCKETS + 1, np.int64)
    for place in range(len(found)):
        starts[np.int64(found[place].key >> np.uint64(64 - _BUCKET_BITS)) + 1] += 1
    for bucket in range(_BUCKETS):
        starts[bucket + 1] += starts[bucket]
    return starts


@kernel(_nrt=False)
def _sort_by_bucket(found: Array, starts: Array, out: Array) -> None:
    for place in range(len(found)):
        bucket = found[place].key >> np.uint64(64 - _BUCKET_BITS)
        prefetch_to_write(out, starts[bucket] + 4)
        out[np.uint64(starts[bucket])] = found[place]
        starts[bucket] += 1


@kernel(_nrt=False)
def _merge(
    tallies: Array, bounds: Array, by_key: Array, by_pair: Array, features: Array, pairs: Array
) -> tuple[int, int]:
    """Add up the tallies a bucket at a time. Returns the numbers of features and pairs filled."""
    feature_count, pair_count, mask = 0, 0, np.uint64(len(by_key) - 1)
    for bucket in range(bounds.shape[1] - 1):
        first_feature, first_pair = feature_count, pair_count
        for block in range(len(bounds)):
            for place in range(bounds[block, bucket], bounds[block, bucket + 1]):
                tally = tallies[np.uint64(place)]
                slot = tally.key & mask
                while by_key[slot] >= first_feature and features[by_key[slot]].key != tally.key:
                    slot = (slot + np.uint64(1)) & mask
                if by_key[slot] < first_feature:
                    by_key[slot], new = feature_count, features[np.uint64(feature_count)]
                    new.key, new.first, new.count = tally.key, tally.first, 0
                    feature_count += 1
                number = by_key[slot]
                feature = features[np.uint64(number)]
                feature.first = min(feature.first, tally.first)
                feature.count += tally.count

                slot = (tally.key + np.uint64(tally.outcome) * np.uint64(_MIXER)) & mask
                while by_pair[slot] >= first_pair:
                    pair = pairs[np.uint64(by_pair[slot])]
                    if pair.feature == number and pair.outcome == tally.outcome:
                        pair.count = min(np.int64(pair.count) + np.int64(tally.count), _MOST)
                        break
                    slot = (slot + np.uint64(1)) & mask
                else:
                    by_pair[slot], pair = pair_count, pairs[np.uint64(pair_count)]
                    pair.feature, pair.outcome, pair.count = number, tally.outcome, tally.count
                    pair_count += 1
    return feature_count, pair_count
