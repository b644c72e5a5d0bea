"""Scores of moves and labels, cached so that states with the same features share the work.

The templates of a group read the same parts of a state (see `templates.py`), so the sum of
their weights is computed once per sentence for each value of those parts. A step first calls
`request` for every state, which queues the missing sums and prefetches their weights. It then
calls `settle` to compute them all, so that the processor's cache misses overlap.
"""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.memory import aligned_zeros
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch
from hpcstruct.jit.lanes import LANES, lane_max, larger, load, spread, store
from hpcstruct.models.hashing import combine
from hpcstruct.models.trees.beam_parser.templates import (
    LINE,
    MOVE_WIDTH,
    MOVES,
    PARTS,
    START,
    STOP,
    TARGET,
    Templates,
    feature_index,
)
from hpcstruct.models.trees.beam_parser.view import LEFT, RIGHT, VIEW

_BUCKETS = 1 << 12
_SUMS = 1 << 16  # This many floats are enough for most sentences, and fit in the L2 cache.
_SALT, _USED, _JOBS, _INDICES = range(4)
"""The entries of `Memo.counts`: a number mixed into every key, which is changed to empty the
cache, and how much of `sums`, `jobs` and `indices` is in use."""


class Memo(NamedTuple):
    """The cache of sums, and scratch space for one step. A slot is a place in the beam."""

    atoms: Array  # uint32 [VIEW], the view of one state
    parts: Array  # uint64 [PARTS], hashes of the view's parts
    table: Array  # uint64 [_BUCKETS, 2]: a key and its sum's start; a collision overwrites
    sums: Array  # float32
    counts: Array  # int64 [4]
    jobs: Array  # uint32 [slots * groups, 2]: the group and start of each queued sum
    indices: Array  # uint32 [slots * templates], the weights that those jobs add
    starts: Array  # uint32 [slots, groups], where each group's sum starts in `sums`
    padding: Array  # float64 [label_width]: 0 for a label, -inf past the last
    labels: Array  # float64 [slots * 2 * label_width]


def make_memo(templates: Templates, slots: int) -> Memo:
    groups = len(templates.groups)
    return Memo(
        aligned_zeros(VIEW, np.uint32),
        np.zeros(PARTS, np.uint64),
        np.zeros((_BUCKETS, 2), np.uint64),
        aligned_zeros(_SUMS + slots * groups * templates.label_width, np.float32),
        np.zeros(4, np.int64),
        np.zeros((slots * groups, 2), np.uint32),
        np.zeros(slots * len(templates.seeds), np.uint32),
        np.zeros((slots, groups), np.uint32),
        np.where(np.arange(templates.label_width) < templates.label_count, 0.0, -np.inf),
        aligned_zeros(slots * 2 * templates.label_width, np.float64),
    )


@kernel(forceinline=True, _nrt=False)
def begin_step(memo: Memo, is_first: bool) -> None:
    """Empty the queue. Also empty the cache at a sentence's first step, or when it is full."""
    if is_first or memo.counts[_USED] > _SUMS:
        memo.counts[_SALT] += 1
        memo.counts[_USED] = 0
    memo.counts[_JOBS] = memo.counts[_INDICES] = 0


@kernel(forceinline=True, _nrt=False)
def request(memo: Memo, templates: Templates, weights: Array, slot: int, targets: int) -> None:
    """Look up the sums for the state in `memo.atoms` and `memo.parts`, queueing missing ones.

    Bit t of `targets` is set if the scores of target t are wanted. O(templates) at worst.
    """
    used, jobs = memo.counts[_USED], np.uint64(memo.counts[_JOBS])
    queued = np.uint64(memo.counts[_INDICES])
    salt = combine(0, memo.counts[_SALT])
    for group in range(np.uint64(len(templates.groups))):
        target = templates.groups[group, TARGET]
        if not targets >> target & 1:
            continue
        key = salt + group
        for part in range(np.uint64(PARTS)):
            key += memo.parts[part] & templates.parts[group * np.uint64(PARTS) + part]
        bucket = key & np.uint64(_BUCKETS - 1)
        if memo.table[bucket, 0] != key:
            width = MOVE_WIDTH if target == MOVES else templates.label_width
            memo.table[bucket, 0], memo.table[bucket, 1] = key, used
            memo.jobs[jobs, 0], memo.jobs[jobs, 1] = group, used
            jobs += np.uint64(1)
            used += width
            for template in range(templates.groups[group, START], templates.groups[group, STOP]):
                index = feature_index(templates, template, target, memo.atoms)
                memo.indices[queued] = index
                queued += np.uint64(1)
                prefetch(weights, index)
                if target != MOVES:
                    for line in range(LINE, width, LINE):
                        prefetch(weights, index + np.uint64(line))
        memo.starts[np.uint64(slot), group] = memo.table[bucket, 1]
    memo.counts[_USED], memo.counts[_JOBS], memo.counts[_INDICES] = used, jobs, queued


@kernel(forceinline=True, _nrt=False)
def settle(memo: Memo, templates: Templates, weights: Array) -> None:
    """Compute the sums that were queued in this step."""
    queued = np.uint64(0)
    for job in range(np.uint64(memo.counts[_JOBS])):
        group, start = memo.jobs[job, 0], memo.jobs[job, 1]
        count = np.uint64(templates.groups[group, STOP] - templates.groups[group, START])
        if templates.groups[group, TARGET] == MOVES:
            shift = left = right = np.float32(0)
            for feature in range(queued, queued + count):
                index = memo.indices[feature]
                shift += weights[index]
                left += weights[index + np.uint32(LEFT)]
                right += weights[index + np.uint32(RIGHT)]
            memo.sums[start] = shift
            memo.sums[start + np.uint32(LEFT)] = left
            memo.sums[start + np.uint32(RIGHT)] = right
        else:
            for label in range(0, templates.label_width, LINE):
                low = high = spread(0.0)
                for feature in range(queued, queued + count):
                    low += load(weights, memo.indices[feature] + label)
                    high += load(weights, memo.indices[feature] + label + LANES)
                store(memo.sums, start + label, low)
                store(memo.sums, start + label + LANES, high)
        queued += count


@kernel(forceinline=True, _nrt=False)
def move_scores(memo: Memo, templates: Templates, slot: int) -> tuple[float, float, float]:
    shift = left = right = 0.0
    for group in range(np.uint64(templates.bounds[LEFT])):
        start = memo.starts[np.uint64(slot), group]
        shift += memo.sums[start]
        left += memo.sums[start + np.uint32(LEFT)]
        right += memo.sums[start + np.uint32(RIGHT)]
    return shift, left, right


@kernel(forceinline=True, _nrt=False)
def label_row(templates: Templates, slot: int, move: int) -> int:
    """Return where `score_labels` leaves this move's scores in `memo.labels`."""
    return (2 * slot + move - LEFT) * templates.label_width


@kernel(forceinline=True, _nrt=False)
def score_labels(memo: Memo, templates: Templates, slot: int, move: int) -> float:
    """Sum the scores of every label of a move, and return the best."""
    row, best = label_row(templates, slot, move), spread(-np.inf)
    for label in range(0, templates.label_width, LINE):
        low, high = load(memo.padding, label), load(memo.padding, label + LANES)
        for group in range(templates.bounds[move], templates.bounds[move + 1]):
            start = memo.starts[np.uint64(slot), np.uint64(group)] + label
            low += load(memo.sums, start)
            high += load(memo.sums, start + LANES)
        store(memo.labels, row + label, low)
        store(memo.labels, row + label + LANES, high)
        best = larger(best, larger(low, high))
    return lane_max(best)


@kernel(forceinline=True, _nrt=False)
def take_label(memo: Memo, templates: Templates, slot: int, move: int) -> tuple[int, float, float]:
    """Remove the best remaining label of a move, the first on ties.

    Return that label, its score, and the score of the next best.
    """
    row = label_row(templates, slot, move)
    score = _row_max(memo.labels, row, templates.label_width)
    label, last = 0, templates.label_count - 1
    while label < last and memo.labels[np.uint64(row + label)] < score:
        label += 1
    memo.labels[row + label] = -np.inf
    return label, score, _row_max(memo.labels, row, templates.label_width)


@kernel(forceinline=True, _nrt=False)
def _row_max(scores: Array, row: int, width: int) -> float:
    best = load(scores, row)
    for label in range(LANES, width, LANES):
        best = larger(best, load(scores, row + label))
    return lane_max(best)
