"""Beam search for arc-standard parsing with dynamic programming (Huang & Sagae 2010).

A word takes its left dependents before its right ones, as the oracle does, so each projective
tree has exactly one derivation.
"""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.trees.beam_parser.chart import (
    BASE,
    BELOW,
    DEEP_DIGEST,
    EDGES_PER_SLOT,
    ERRORS,
    FIRST_EDGE,
    GROUPS,
    INSIDE,
    NEXT_EDGE,
    NEXT_WORD,
    NONE,
    PREDICTOR,
    PREFIX,
    RIGHT_DIGEST,
    SHIFT_SCORE,
    SIGNATURE,
    Chart,
    extend,
    link,
)
from hpcstruct.models.trees.beam_parser.scores import (
    Memo,
    begin_step,
    label_row,
    move_scores,
    request,
    score_labels,
    settle,
    take_label,
)
from hpcstruct.models.trees.beam_parser.templates import (
    MOVES,
    QUEUE_PART,
    S0_PART,
    S1_PART,
    S2_PART,
    Templates,
)
from hpcstruct.models.trees.beam_parser.view import (
    LABEL_SHIFT,
    LEFT,
    MOVE_MASK,
    RIGHT,
    SHIFT,
    fill_view,
)

PREDICT, MAX_VIOLATION, EARLY = range(3)
_SLOT, _ACTION, _EDGE, _RANK = range(4)
# An item's rank counts the labels that its move has tried, or is this once its label is fixed.
_LABELLED = NONE


class Frontier(NamedTuple):
    """The candidate successors of one step, generated lazily.

    Taking a reduction adds two candidates: the same move with its next best label, and the same
    action with its next best predictor.
    """

    label_limit: int  # the most labels that one move of one state may try
    prefixes: Array  # float64 [room], the successor's score
    scores: Array  # float64 [room], its last action's score, without a label not yet chosen
    items: Array  # int32 [room, 4]: _SLOT, _ACTION, _EDGE, _RANK
    groups: Array  # int32 [labels]: a head takes no two labels that share a bit


def make_frontier(slots: int, label_limit: int, groups: Array) -> Frontier:
    room = (3 + EDGES_PER_SLOT) * slots
    items = np.zeros((room, 4), np.int32)
    return Frontier(label_limit, np.zeros(room), np.zeros(room), items, groups)


@kernel(_nrt=False)
def search(
    chart: Chart,
    frontier: Frontier,
    memo: Memo,
    templates: Templates,
    weights: Array,
    length: int,
    mode: int,
) -> int:
    """Fill the chart for `chart.words`, and return the step whose states are the result.

    With PREDICT, that is the last step. The other modes train (Huang, Fayong & Guo 2012), and
    return 0 if the best tree is `chart.gold`. Otherwise EARLY returns the first step whose beam
    has lost the gold prefix, and MAX_VIOLATION the step at which a wrong best state outscores the
    gold prefix by most. O(length * slots * (templates + slots)).
    """
    steps, slots = 2 * length - 1, chart.slots
    worst_step, worst = 0, -np.inf
    for step in range(steps):
        _score_step(chart, memo, templates, weights, step, mode != PREDICT)
        if mode != PREDICT:
            _follow_gold(chart, memo, templates, step)
        count = _offer_moves(chart, frontier, memo, templates, step, length)
        _fill_beam(chart, frontier, memo, templates, step, count)

        best = (step + 1) * slots
        if mode != PREDICT and chart.states[best, ERRORS] != 0:
            lead = chart.scores[best, PREFIX] - chart.scores[best + slots - 1, PREFIX]
            if lead >= worst or mode == EARLY:
                worst_step, worst = step + 1, lead
            if mode == EARLY and not _holds_gold(chart, step + 1):
                break
        elif step == steps - 1:
            return steps if mode == PREDICT else 0
    return worst_step


@kernel(forceinline=True, _nrt=False)
def _holds_gold(chart: Chart, step: int) -> bool:
    found = False
    for state in range(step * chart.slots, step * chart.slots + chart.sizes[step]):
        found |= chart.states[state, ERRORS] == 0
    return found


@kernel(forceinline=True, _nrt=False)
def _reductions(chart: Chart, state: int) -> int:
    """Return the reductions allowed in `state`, as a mask with bit LEFT or RIGHT set for each."""
    if chart.states[np.uint64(state), BELOW] == 0:
        return 0
    return 1 << RIGHT | (chart.digests[np.uint64(state), RIGHT_DIGEST] == 0) << LEFT


@kernel(_nrt=False)
def _score_step(
    chart: Chart,
    memo: Memo,
    templates: Templates,
    weights: Array,
    step: int,
    with_gold: bool,
) -> None:
    begin_step(memo, step == 0)
    size = chart.sizes[step]
    for place in range(size + with_gold):
        slot = place if place < size else chart.slots - 1
        state = step * chart.slots + slot if step else 0
        moves = _reductions(chart, state) if place < size else 1 << (chart.gold[step] & MOVE_MASK)
        s0 = np.uint64(state)
        s1 = np.uint64(chart.states[s0, BELOW])
        s2 = np.uint64(chart.states[s1, BELOW])
        word = chart.states[s0, NEXT_WORD]
        fill_view(memo.atoms, chart.trees, state, np.int64(s1), np.int64(s2), chart.words, word)
        for part in range(3):
            memo.parts[S0_PART + part] = chart.digests[s0, part]
            memo.parts[S1_PART + part] = chart.digests[s1, part] * np.uint64(0xBF58476D1CE4E5B9)
        memo.parts[S2_PART] = chart.digests[s2, DEEP_DIGEST]
        memo.parts[QUEUE_PART] = np.uint64(word) * np.uint64(0x94D049BB133111EB)
        request(memo, templates, weights, slot, moves | 1 << MOVES)
    settle(memo, templates, weights)


@kernel(_nrt=False)
def _follow_gold(chart: Chart, memo: Memo, templates: Templates, step: int) -> None:
    slot, action = chart.slots - 1, np.int64(chart.gold[step])
    state = step * chart.slots + slot if step else 0
    shift, left, right = move_scores(memo, templates, slot)
    chart.scores[state, SHIFT_SCORE] = shift
    predictor, gain, move = state, shift, action & MOVE_MASK
    if move != SHIFT:
        score_labels(memo, templates, slot, move)
        label = memo.labels[label_row(templates, slot, move) + (action >> LABEL_SHIFT)]
        predictor = chart.states[state, BELOW]
        gain = chart.scores[predictor, SHIFT_SCORE] + ((left if move == LEFT else right) + label)
    successor = (step + 1) * chart.slots + slot
    extend(chart, templates.tree_factors, successor, predictor, state, action, gain, np.int64(0))


@kernel(forceinline=True, _nrt=False)
def _offer(
    frontier: Frontier,
    place: int,
    prefix: float,
    score: float,
    slot: int,
    action: int,
    edge: int,
    rank: int,
) -> None:
    item, items = np.uint64(place), frontier.items
    frontier.prefixes[item], frontier.scores[item] = prefix, score
    items[item, _SLOT], items[item, _ACTION] = slot, action
    items[item, _EDGE], items[item, _RANK] = edge, rank


@kernel(_nrt=False)
def _offer_moves(
    chart: Chart, frontier: Frontier, memo: Memo, templates: Templates, step: int, length: int
) -> int:
    """Put each state's moves in the frontier, with their best label and predictor; count them."""
    count = zero = np.int64(0)
    for slot in range(chart.sizes[step]):
        state = step * chart.slots + slot
        prefix = chart.scores[state, PREFIX]
        shift, left, right = move_scores(memo, templates, slot)
        chart.scores[state, SHIFT_SCORE] = shift
        if chart.states[state, NEXT_WORD] < length:
            _offer(frontier, count, prefix + shift, shift, slot, np.int64(SHIFT), zero, zero)
            count += 1
        allowed = _reductions(chart, state)
        edge = np.int64(chart.states[chart.states[state, BASE], FIRST_EDGE])
        for move in range(LEFT, RIGHT + 1):
            if allowed >> move & 1:
                score = left if move == LEFT else right
                total = prefix + (score + score_labels(memo, templates, slot, move))
                _offer(frontier, count, total, score, slot, move, edge, zero)
                count += 1
    return int(count)


@kernel(_nrt=False)
def _fill_beam(
    chart: Chart, frontier: Frontier, memo: Memo, templates: Templates, step: int, count: int
) -> None:
    """Fill the next step's beam from the frontier, best first and the earliest on ties.

    A successor with the signature of an earlier one is merged into it, as one more edge.
    """
    first, size = (step + 1) * chart.slots, 0
    new_edge = first * EDGES_PER_SLOT
    while new_edge < (first + chart.slots) * EDGES_PER_SLOT:
        best, prefix = 0, frontier.prefixes[0]
        for place in range(1, count):
            if frontier.prefixes[np.uint64(place)] > prefix:
                best, prefix = place, frontier.prefixes[np.uint64(place)]
        if size == chart.slots - 1 or (size > 0 and not prefix > -np.inf):
            break
        frontier.prefixes[best] = -np.inf
        slot, action = (
            np.int64(frontier.items[best, _SLOT]),
            np.int64(frontier.items[best, _ACTION]),
        )
        edge, rank = np.int64(frontier.items[best, _EDGE]), np.int64(frontier.items[best, _RANK])
        top = step * chart.slots + slot
        predictor, gain, groups = top, frontier.scores[best], 0
        if action != SHIFT:
            head = top if action & MOVE_MASK == LEFT else np.int64(chart.edges[edge, PREDICTOR])
            groups = chart.states[head, GROUPS]
            if rank != _LABELLED:
                label, label_score, runner_up = take_label(memo, templates, slot, action)
                is_barred = frontier.groups[label] & groups != 0 and runner_up > -np.inf
                if is_barred or rank + 1 < frontier.label_limit:
                    total = chart.scores[top, PREFIX] + (gain + runner_up)
                    _offer(frontier, best, total, gain, slot, action, edge, rank + 1 - is_barred)
                if is_barred:
                    continue
                action, gain = action | label << LABEL_SHIFT, gain + label_score
            later = np.int64(chart.edges[edge, NEXT_EDGE])
            if later != NONE:
                total = chart.scores[chart.edges[later, PREDICTOR], PREFIX] + chart.gains[later]
                total += chart.scores[top, INSIDE] + gain
                _offer(frontier, count, total, gain, slot, action, later, np.int64(_LABELLED))
                count += 1
            predictor = chart.edges[edge, PREDICTOR]
            gain += chart.gains[edge]
            groups |= frontier.groups[action >> LABEL_SHIFT]

        state, is_error = first + size, np.int64(action != chart.gold[step])
        extend(chart, templates.tree_factors, state, predictor, top, action, gain, is_error)
        chart.states[state, GROUPS], twin = groups, first
        while chart.digests[np.uint64(twin), SIGNATURE] != chart.digests[state, SIGNATURE]:
            twin += 1
        link(chart, twin, twin == state, new_edge, predictor, top, action, gain)
        size += twin == state
        new_edge += 1
    chart.sizes[step + 1] = size
