"""Scores of moves and labels, shared between parser states that agree on what is read.

Each group of templates is summed once per sentence for each value of the parts that it depends
on. A step first `request`s every state, which only prefetches the weights of new sums, and
then `settle`s them all, so that the cache misses overlap.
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

_SLOTS = 1 << 12
_SUMS = 1 << 16  # floats: enough for most sentences, and within the L2 cache
_SALT, _USED, _JOBS, _INDICES = range(4)


class Memo(NamedTuple):
    """A seat is a state's place within one step of the beam."""

    atoms: Array  # uint32 [VIEW], the view of one state
    parts: Array  # uint64 [PARTS], digests of the view's parts
    table: Array  # uint64 [_SLOTS, 2]: a key, and where its sum starts; newcomers evict
    sums: Array  # float32
    counts: Array  # int64 [4]
    jobs: Array  # uint32 [seats * groups, 2]: the group and start of each unsettled sum
    indices: Array  # uint32 [seats * templates], the weights that those jobs add
    starts: Array  # uint32 [seats, groups], into sums
    padding: Array  # float64 [label_width]: 0 for a label, -inf past the last
    labels: Array  # float64 [seats * 2 * label_width]


def make_memo(templates: Templates, seats: int) -> Memo:
    groups = len(templates.groups)
    return Memo(
        aligned_zeros(VIEW, np.uint32),
        np.zeros(PARTS, np.uint64),
        np.zeros((_SLOTS, 2), np.uint64),
        aligned_zeros(_SUMS + seats * groups * templates.label_width, np.float32),
        np.zeros(4, np.int64),
        np.zeros((seats * groups, 2), np.uint32),
        np.zeros(seats * len(templates.seeds), np.uint32),
        np.zeros((seats, groups), np.uint32),
        np.where(np.arange(templates.label_width) < templates.label_count, 0.0, -np.inf),
        aligned_zeros(seats * 2 * templates.label_width, np.float64),
    )


@kernel(forceinline=True, _nrt=False)
def begin_step(memo: Memo, is_first: bool) -> None:
    """Forget all sums at a sentence's first step, and when they fill their room."""
    if is_first or memo.counts[_USED] > _SUMS:
        memo.counts[_SALT] += 1
        memo.counts[_USED] = 0
    memo.counts[_JOBS] = memo.counts[_INDICES] = 0


@kernel(forceinline=True, _nrt=False)
def request(memo: Memo, templates: Templates, weights: Array, seat: int, targets: int) -> None:
    """Find or queue the sums for `memo.atoms`. Bit t of `targets` asks for target t."""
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
        slot = key & np.uint64(_SLOTS - 1)
        if memo.table[slot, 0] != key:
            width = MOVE_WIDTH if target == MOVES else templates.label_width
            memo.table[slot, 0], memo.table[slot, 1] = key, used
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
        memo.starts[np.uint64(seat), group] = memo.table[slot, 1]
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
def move_scores(memo: Memo, templates: Templates, seat: int) -> tuple[float, float, float]:
    shift = left = right = 0.0
    for group in range(np.uint64(templates.bounds[LEFT])):
        start = memo.starts[np.uint64(seat), group]
        shift += memo.sums[start]
        left += memo.sums[start + np.uint32(LEFT)]
        right += memo.sums[start + np.uint32(RIGHT)]
    return shift, left, right


@kernel(forceinline=True, _nrt=False)
def label_row(templates: Templates, seat: int, move: int) -> int:
    """Where `score_labels` leaves its scores in `memo.labels`."""
    return (2 * seat + move - LEFT) * templates.label_width


@kernel(forceinline=True, _nrt=False)
def score_labels(memo: Memo, templates: Templates, seat: int, move: int) -> float:
    """Sum the scores of every label of a move, and return the best."""
    row, best = label_row(templates, seat, move), spread(-np.inf)
    for label in range(0, templates.label_width, LINE):
        low, high = load(memo.padding, label), load(memo.padding, label + LANES)
        for group in range(templates.bounds[move], templates.bounds[move + 1]):
            start = memo.starts[np.uint64(seat), np.uint64(group)] + label
            low += load(memo.sums, start)
            high += load(memo.sums, start + LANES)
        store(memo.labels, row + label, low)
        store(memo.labels, row + label + LANES, high)
        best = larger(best, larger(low, high))
    return lane_max(best)


@kernel(forceinline=True, _nrt=False)
def take_label(memo: Memo, templates: Templates, seat: int, move: int) -> tuple[int, float, float]:
    """Strike out the best label left, the first on ties. Return it, its score and the next."""
    row = label_row(templates, seat, move)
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
