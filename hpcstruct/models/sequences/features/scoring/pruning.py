"""Scoring only a site's likely labels, with weights that labels share by their parts.

`NOUN|Case=Acc` has the parts `NOUN` and `Case=Acc`. With L labels, part p is outcome L + p of the
table, and a label's score is the sum over its own outcome and its parts' (Müller, Schmid and
Schütze 2013). Only full rows have weights for parts. The features are templates', of value 1.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch
from hpcstruct.jit.lanes import LANES, spread, store
from hpcstruct.models.sequences.features.scoring.dictionary import ANY
from hpcstruct.models.sequences.features.scoring.linear import (
    add_partial_rows,
    fetch_partial_rows,
    sum_full_rows,
)
from hpcstruct.models.sequences.features.vocabulary.pairs import PairTable, Sites

_SEPARATORS = re.compile(r"[\t|+:-]")


class Pruning(NamedTuple):
    """Ragged int32 arrays. Row r of `X` is X[X_starts[r]:X_starts[r + 1]]."""

    label_starts: Array
    labels: Array  # each list's labels, rising
    block_starts: Array
    blocks: Array  # the first of each LANES outcomes that include a list's labels or their parts
    sum_starts: Array
    sums: Array  # each list's pairs of a label and one of its parts, end to end
    part_starts: Array
    parts: Array  # each label's parts, as outcomes
    widest: int  # the most outcomes of one label, its own included


NO_LISTS = np.zeros(0, np.int32)
NO_PRUNING = Pruning(*[NO_LISTS] * 8, 1)  # type: ignore[call-arg, arg-type]


def shared_parts(labels: list[str]) -> list[str]:
    """The parts that tell some labels from others, and that two or more have."""
    counts = Counter(part for label in labels for part in _parts_of(label))
    return [part for part, count in counts.items() if 1 < count < len(labels)]


def pruning_state(labels: list[str], parts: list[str], dictionary: Tree) -> Tree:
    """`parts_of`, int32 [2, pairs], holds each label and each of its parts, as outcomes."""
    outcomes = {part: len(labels) + number for number, part in enumerate(parts)}
    pairs = [(n, outcomes.get(p)) for n, label in enumerate(labels) for p in _parts_of(label)]
    parts_of = np.array([pair for pair in pairs if pair[1]], np.int32).reshape(-1, 2).T.copy()
    return {"parts": parts, "parts_of": parts_of, "dictionary": dictionary}


def pruning_of(state: Tree, label_count: int) -> Pruning:
    owners, parts = state["parts_of"]
    part_starts = np.searchsorted(owners, np.arange(label_count + 1))
    every = np.array([np.full(label_count, ANY), np.arange(label_count)])
    lists, labels = np.hstack([every, state["dictionary"]["pairs"]]).astype(np.int64)
    sizes, width = np.diff(part_starts)[labels], label_count + len(state["parts"])
    width += -width % LANES
    places = np.repeat(part_starts[labels] - np.cumsum(sizes) + sizes, sizes)
    their_parts, their_lists = parts[places + np.arange(len(places))], np.repeat(lists, sizes)
    codes = np.unique(np.append(lists * width + labels, their_lists * width + their_parts) & -LANES)
    ends = np.arange(len(state["dictionary"]["keys"]) + 2)
    arrays = (
        *(np.searchsorted(lists, ends), labels),
        *(np.searchsorted(codes, ends * width), codes % width),
        2 * np.searchsorted(their_lists, ends),
        np.stack([np.repeat(labels, sizes), their_parts], axis=1).ravel(),
        *(part_starts, parts),
    )
    return Pruning._make([*(each.astype(np.int32) for each in arrays), 1 + int(sizes.max())])


def _parts_of(label: str) -> list[str]:
    """Tabs join the columns of a pipeline's tag, and each whole column is a part too."""
    pieces = [*label.split("\t"), *_SEPARATORS.split(label)]
    return list(filter(None, dict.fromkeys(pieces)))


@kernel(forceinline=True, _nrt=False)
def list_at(lists: Array, allowed: Array, site: int) -> int:
    """A site's list. One whose labels are confined by `allowed` ignores the dictionary."""
    for label in range(allowed.shape[1]):
        if not allowed[site, label]:
            return ANY
    return lists[site]


@kernel(_nrt=False)
def score_listed(
    sites: Sites,
    site: int,
    table: PairTable,
    pruning: Pruning,
    listed: int,
    weights: Array,
    scale: float,
    scores: Array,
) -> None:
    """Set scores[0, y] for each label y of a list. `scores` is float64 [1, padded(width)].

    Its other columns are scratch. The only label of a list scores 0, as it has no rival. The cost
    is O(entries * the list's blocks). It prefetches for the two sites that follow.
    """
    bounds, rows, _ = sites
    if 2 * site + 6 < len(bounds):
        for entry in range(bounds[2 * site + 5], bounds[2 * site + 6]):
            prefetch(table.starts, rows[np.uint64(entry)] - table.full_rows)
        fetch_partial_rows(sites, site + 1, table, weights)
    low, high = pruning.label_starts[listed], pruning.label_starts[listed + 1]
    if high - low == 1:
        scores[0, pruning.labels[low]] = 0.0
        return
    for place in range(pruning.block_starts[listed], pruning.block_starts[listed + 1]):
        block = np.int64(pruning.blocks[np.uint64(place)])
        store(scores, block, sum_full_rows(sites, site, table, weights, block) * spread(scale))
    add_partial_rows(sites, site, table, weights, scale, scores, np.int64(0))
    for place in range(pruning.sum_starts[listed], pruning.sum_starts[listed + 1], 2):
        label, part = pruning.sums[np.uint64(place)], pruning.sums[np.uint64(place + 1)]
        scores[0, np.uint32(label)] += scores[0, np.uint32(part)]


@kernel(forceinline=True, _nrt=False)
def weight_index(table: PairTable, row: int, outcome: int) -> int:
    """Where a pair's weight is, or -1 if it has none that may change."""
    if row < table.full_rows:
        if len(table.live) and not table.live[row, outcome >> 3] >> (outcome & 7) & 1:
            return -1
        return table.first + row * table.width + outcome
    for at in range(table.starts[row - table.full_rows], table.starts[row - table.full_rows + 1]):
        if table.outcomes[at - table.starts[0]] == outcome:
            return at
    return -1


@kernel(_nrt=False)
def list_outcome(
    sites: Sites,
    site: int,
    table: PairTable,
    outcome: int,
    amount: float,
    indices: Array,
    amounts: Array,
    count: int,
) -> int:
    """Append `amount` times the site's features with one outcome. Returns the new `count`."""
    for entry in range(sites.bounds[2 * site], sites.bounds[2 * site + 2]):
        index = weight_index(table, np.int64(sites.rows[np.uint64(entry)]), outcome)
        if index >= 0:
            indices[count], amounts[count] = index, amount
            count += 1
    return count


@kernel(_nrt=False)
def list_part_difference(
    sites: Sites,
    site: int,
    table: PairTable,
    pruning: Pruning,
    gold: int,
    other: int,
    indices: Array,
    amounts: Array,
    count: int,
) -> int:
    """`list_difference`, for the parts that only one of the two labels has."""
    starts, parts = pruning.part_starts, pruning.parts
    for own, rival, sign in ((gold, other, 1.0), (other, gold, -1.0)):
        for place in range(starts[own], starts[own + 1]):
            part, is_shared = np.int64(parts[place]), False
            for rival_place in range(starts[rival], starts[rival + 1]):
                is_shared |= parts[rival_place] == part
            if not is_shared:
                count = list_outcome(sites, site, table, part, sign, indices, amounts, count)
    return count
