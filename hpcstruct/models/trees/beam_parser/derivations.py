"""The k best action sequences in a shift-reduce chart (after Huang & Chiang 2005).

Each state is two nodes of a hypergraph, each with a list of its k best derivations. The inside
node derives the state's top tree, and the prefix node derives all of its actions so far.

    inside(reduced) = inside(predictor) + inside(top) + gain, over its edges
    prefix(shifted) = prefix(predictor) + gain, over its edges
    prefix(reduced) = prefix(base) + inside(reduced)
"""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.trees.beam_parser.chart import (
    ACTION,
    BASE,
    FIRST_EDGE,
    NEXT_EDGE,
    NONE,
    PREDICTOR,
    TOP,
    Chart,
)
from hpcstruct.models.trees.beam_parser.view import SHIFT

_INSIDE, _PREFIX = 0, 1
_EMPTY = 0  # This list holds one derivation, which has no actions.
_FIRST, _SECOND, _ACTION, _STEP = range(4)


@kernel
def best_derivations(chart: Chart, step: int, k: int) -> tuple[Array, Array]:
    """Return the k best derivations of `step` actions, best first.

    The result is their scores, float64 [found], and their actions, int32 [found, step], with
    found <= k. Only nodes reached through the first k edges into a state get a list, and each
    list takes O(k^2 log k) at worst.
    """
    slots, states, edges = chart.slots, chart.states, chart.edges
    finals = range(step * slots, step * slots + min(k, chart.sizes[step]))
    lists = np.zeros(((step + 1) * slots, 2), np.int32)
    for state in finals:
        lists[state, _PREFIX] = 1
    count = _number_lists(chart, lists, k)

    scores = np.empty((count + 1) * k, np.float64)
    parts = np.empty((len(scores), 4), np.int32)
    for entry in range(len(scores)):
        scores[entry] = -np.inf
    scores[_EMPTY] = 0.0
    empty, shift = np.int32(_EMPTY), np.int32(SHIFT)
    for state in range(slots, len(lists)):
        inside, prefix = lists[state, _INSIDE], lists[state, _PREFIX]
        if inside == prefix:
            continue
        edge, taken = states[state, FIRST_EDGE], state // slots - 1
        is_shifted = states[state, BASE] == state
        for _ in range(k if is_shifted or inside != _EMPTY else 0):
            predictor, gain = edges[edge, PREDICTOR], chart.gains[edge]
            if is_shifted:
                _join(
                    scores, parts, k, prefix, lists[predictor, _PREFIX], empty, gain, shift, taken
                )
            else:
                below, top = lists[predictor, _INSIDE], lists[edges[edge, TOP], _INSIDE]
                _join(scores, parts, k, inside, below, top, gain, edges[edge, ACTION], taken)
            edge = edges[edge, NEXT_EDGE]
            if edge == NONE:
                break
        if prefix != _EMPTY and not is_shifted:
            base = lists[states[state, BASE], _PREFIX]
            _join(scores, parts, k, prefix, base, inside, 0.0, shift, taken)
    for state in finals:
        _join(scores, parts, k, np.int32(count), lists[state, _PREFIX], empty, 0.0, shift, step)

    found = 0
    while found < k and scores[count * k + found] != -np.inf:
        found += 1
    actions = np.zeros((found, step), np.int32)
    waiting = np.empty(2 * step + 2, np.int64)
    for rank in range(found):
        waiting[0], depth = count * k + rank, 1
        while depth > 0:
            depth -= 1
            entry = waiting[depth]
            if entry != _EMPTY:
                if parts[entry, _ACTION] != SHIFT:
                    actions[rank, parts[entry, _STEP]] = parts[entry, _ACTION]
                waiting[depth], waiting[depth + 1] = parts[entry, _FIRST], parts[entry, _SECOND]
                depth += 2
    return scores[count * k : count * k + found], actions


@kernel(_nrt=False)
def _number_lists(chart: Chart, lists: Array, k: int) -> int:
    """Number the nodes that the marked ones depend on, and return the first unused number.

    `lists` is int32 [states, 2]. It holds 1 for each final node on entry, and the number of each
    needed node's list on return. O(states * k).
    """
    states, edges, count = chart.states, chart.edges, 1
    for state in range(len(lists) - 1, chart.slots - 1, -1):
        if lists[state, _INSIDE] + lists[state, _PREFIX] == 0:
            continue
        node = _PREFIX if states[state, BASE] == state else _INSIDE
        if node == _PREFIX:
            lists[state, _INSIDE] = _EMPTY
        elif lists[state, _PREFIX]:
            lists[state, _INSIDE] = lists[states[state, BASE], _PREFIX] = 1
        edge = states[state, FIRST_EDGE]
        for _ in range(k * lists[state, node]):
            lists[edges[edge, PREDICTOR], node] = 1
            if node == _INSIDE:
                lists[edges[edge, TOP], _INSIDE] = 1
            edge = edges[edge, NEXT_EDGE]
            if edge == NONE:
                break
        for node in range(2):
            if lists[state, node]:
                lists[state, node] = count
                count += 1
    lists[0, _PREFIX] = _EMPTY
    return count


@kernel(_nrt=False)
def _join(
    scores: Array,
    parts: Array,
    k: int,
    into: int,
    first: int,
    second: int,
    gain: float,
    action: int,
    step: int,
) -> None:
    """Merge the best pairs of derivations from sorted lists `first` and `second` into `into`."""
    for one in range(first * k, first * k + k):
        for other in range(second * k, second * k + k):
            score, place = scores[one] + scores[other] + gain, into * k + k - 1
            if not score > scores[place]:
                break
            while place > into * k and score > scores[place - 1]:
                scores[place] = scores[place - 1]
                for field in range(4):
                    parts[place, field] = parts[place - 1, field]
                place -= 1
            scores[place] = score
            parts[place, _FIRST], parts[place, _SECOND] = one, other
            parts[place, _ACTION], parts[place, _STEP] = action, step
