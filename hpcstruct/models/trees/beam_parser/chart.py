"""The graph-structured stack: the states of a shift-reduce search and the edges into them.

A slot is a place in the beam. State `step * slots + slot` has taken `step` actions, and each
step's slots are filled best first. The last slot is outside the beam, and follows the gold
actions. State 0 is the empty stack.

An edge into a shifted state comes from a predictor (Huang & Sagae 2010), a state that it may
later reduce with. A reduced state has the predictors of its BASE, the shifted state that began
its top tree's span. An edge into it joins one such predictor with a state of the step before.
"""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.memory import aligned_zeros
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.hashing import combine
from hpcstruct.models.trees.beam_parser.view import (
    LEFT,
    LEFT_SIDE,
    LOOKAHEAD,
    MOVE_MASK,
    RIGHT_SIDE,
    SHIFT,
    SIDE,
    TREE,
    WORD,
    attach,
    plant,
)

NONE = -1
EDGES_PER_SLOT = 4
"""A step takes at most this many successors per slot, even if merging leaves slots empty."""

BASE, BELOW, NEXT_WORD, FIRST_EDGE, LAST_EDGE, ERRORS, INSIDE_ERRORS, GROUPS, _STATE_FIELDS = range(
    9
)
"""The columns of `Chart.states`. BELOW is the best predictor. ERRORS counts the actions of the
best derivation that are not gold, and INSIDE_ERRORS those among them that built the top tree.
GROUPS has the bits of `Relations.groups` that the dependents of the top tree's head have taken."""
PREFIX, INSIDE, SHIFT_SCORE = range(3)
"""The columns of `Chart.scores`: of all actions so far, of the top tree, and of shifting next."""
HEAD_DIGEST, LEFT_DIGEST, RIGHT_DIGEST, DEEP_DIGEST, SIGNATURE = range(5)
"""The columns of `Chart.digests`: hashes of the top tree's head, of its two sides, of what
features read of it once it is s2, and of the whole state."""
PREDICTOR, TOP, ACTION, NEXT_EDGE = range(4)
"""The columns of `Chart.edges`."""


class Chart(NamedTuple):
    slots: int
    words: Array  # uint32 [(length + LOOKAHEAD) * WORD]
    gold: Array  # int32 [steps], the oracle's actions
    sizes: Array  # int32 [steps + 1], the number of states in each step's beam
    states: Array  # int32 [states, fields]
    scores: Array  # float64 [states, 3]
    trees: Array  # uint32 [states * TREE], the tree on top of each state's stack
    digests: Array  # uint64 [states, 5]
    edges: Array  # int32 [edges, 4]; those into one state are linked best first
    gains: Array  # float64 [edges], the score of the shift, plus that of the reduction


def chart_bytes(length: int, slots: int) -> int:
    return 2 * length * slots * (4 * _STATE_FIELDS + 24 + 4 * TREE + 40 + 24 * EDGES_PER_SLOT)


def make_chart(length: int, slots: int) -> Chart:
    """Allocate a chart for sentences of up to `length` words."""
    states = 2 * length * slots
    chart = Chart(
        slots,
        np.zeros((length + LOOKAHEAD) * WORD, np.uint32),
        np.zeros(2 * length, np.int32),
        np.ones(2 * length, np.int32),
        np.zeros((states, _STATE_FIELDS), np.int32),
        np.zeros((states, 3), np.float64),
        aligned_zeros(states * TREE, np.uint32),
        np.zeros((states, 5), np.uint64),
        np.zeros((states * EDGES_PER_SLOT, 4), np.int32),
        np.zeros(states * EDGES_PER_SLOT, np.float64),
    )
    chart.states[0, FIRST_EDGE] = NONE
    return chart


@kernel(forceinline=True, _nrt=False)
def _digest(trees: Array, tree: int, factors: Array, start: int, count: int) -> np.uint64:
    total = np.uint64(0)
    for atom in range(np.uint64(count)):
        place = np.uint64(start) + atom
        total += trees[np.uint64(tree * TREE) + place] * factors[place]
    return total


@kernel(forceinline=True, _nrt=False)
def extend(
    chart: Chart,
    factors: Array,
    state: int,
    predictor: int,
    top: int,
    action: int,
    gain: float,
    is_error: int,
) -> None:
    """Fill in `state`, made by shifting from `predictor` or by reducing `predictor` with `top`.

    Its signature hashes everything that features can read of it, now or later, so states with
    equal signatures can be merged.
    """
    states, scores, digests = chart.states, chart.scores, chart.digests
    new, old, last = np.uint64(state), np.uint64(predictor), np.uint64(top)
    if action == SHIFT:
        word = states[old, NEXT_WORD]
        plant(chart.trees, state, chart.words, word)
        states[new, BASE], states[new, BELOW], states[new, NEXT_WORD] = state, predictor, word + 1
        states[new, INSIDE_ERRORS] = is_error
        scores[new, INSIDE] = 0.0
        digests[new, HEAD_DIGEST] = combine(1, word)
        digests[new, LEFT_DIGEST] = digests[new, RIGHT_DIGEST] = 0
        digests[new, DEEP_DIGEST] = combine(2, _digest(chart.trees, state, factors, 0, WORD))
        deep = digests[np.uint64(states[old, BELOW]), DEEP_DIGEST]
        stack, shown = combine(deep, word), old
    else:
        is_left = action & MOVE_MASK == LEFT
        head = last if is_left else old
        attach(chart.trees, state, predictor, top, action)
        states[new, BASE], states[new, BELOW] = states[old, BASE], states[old, BELOW]
        states[new, NEXT_WORD] = states[last, NEXT_WORD]
        is_error += states[last, INSIDE_ERRORS]
        states[new, INSIDE_ERRORS] = states[old, INSIDE_ERRORS] + is_error
        gain += scores[last, INSIDE]
        scores[new, INSIDE] = scores[old, INSIDE] + gain
        for digest in range(SIGNATURE):
            digests[new, digest] = digests[head, digest]
        side = LEFT_SIDE if is_left else RIGHT_SIDE
        changed = combine(side, _digest(chart.trees, state, factors, side, SIDE))
        digests[new, LEFT_DIGEST if is_left else RIGHT_DIGEST] = changed
        stack, shown = combine(3, states[old, BASE]), new
    states[new, ERRORS] = states[old, ERRORS] + is_error
    scores[new, PREFIX] = scores[old, PREFIX] + gain
    tree = digests[shown, HEAD_DIGEST] + digests[shown, LEFT_DIGEST] + digests[shown, RIGHT_DIGEST]
    digests[new, SIGNATURE] = stack + tree


@kernel(forceinline=True, _nrt=False)
def link(
    chart: Chart,
    state: int,
    is_new: bool,
    edge: int,
    predictor: int,
    top: int,
    action: int,
    gain: float,
) -> None:
    """Append `edge` to the linked list of edges into `state`."""
    edges, states = chart.edges, chart.states
    place, into = np.uint64(edge), np.uint64(state)
    edges[place, PREDICTOR], edges[place, TOP] = predictor, top
    edges[place, ACTION], edges[place, NEXT_EDGE] = action, NONE
    chart.gains[place] = gain
    if is_new:
        states[into, FIRST_EDGE] = edge
    else:
        edges[states[into, LAST_EDGE], NEXT_EDGE] = edge
    states[into, LAST_EDGE] = edge
