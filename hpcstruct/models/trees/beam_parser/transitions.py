"""Convert between trees and arc-standard actions. Heads count from 1, and 0 means no head."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.trees.beam_parser.view import LABEL_SHIFT, LEFT, MOVE_MASK, RIGHT, SHIFT


@kernel
def oracle(heads: Array, labels: Array, actions: Array) -> None:
    """Write the 2n - 1 actions that build a projective tree with one root. O(n)."""
    length = len(heads)
    stack, missing = np.empty(length, np.int32), np.zeros(length + 1, np.int32)
    for head in heads:
        missing[head] += 1
    depth = word = 0
    for step in range(2 * length - 1):
        top, below = (stack[depth - 1], stack[depth - 2]) if depth > 1 else (0, 0)
        if depth > 1 and heads[below - 1] == top:
            actions[step] = labels[below - 1] << LABEL_SHIFT | LEFT
            missing[top] -= 1
            stack[depth - 2] = top
            depth -= 1
        elif depth > 1 and heads[top - 1] == below and missing[top] == 0:
            actions[step] = labels[top - 1] << LABEL_SHIFT | RIGHT
            missing[below] -= 1
            depth -= 1
        else:
            actions[step] = SHIFT
            word += 1
            stack[depth] = word
            depth += 1


@kernel
def build_arcs(actions: Array, arcs: Array) -> None:
    """Fill `arcs`, int32 [words, 2], with each word's head and label, or 0s if it has none yet."""
    stack = np.empty(len(arcs), np.int32)
    for word in range(len(arcs)):
        arcs[word, 0] = arcs[word, 1] = 0
    depth = word = 0
    for action in actions:
        if action == SHIFT:
            stack[depth] = word
            word += 1
            depth += 1
        else:
            depth -= 1
            head, child = stack[depth - 1], stack[depth]
            if action & MOVE_MASK == LEFT:
                head, child = child, head
            arcs[child, 0], arcs[child, 1] = head + 1, action >> LABEL_SHIFT
            stack[depth - 1] = head


@kernel
def partial_tree_loss(actions: Array, heads: Array, labels: Array) -> float:
    """Count the wrong arcs and the gold arcs made impossible (Zhao & Huang 2013); at least 1.

    An unbuilt arc is impossible once either end has left the stack. So a wrong head costs 2,
    and a wrong label on the right head costs 1.
    """
    arcs = np.empty((len(heads), 2), np.int32)
    build_arcs(actions, arcs)
    loss = 0
    for word in range(len(heads)):
        if arcs[word, 0] == 0:
            loss += heads[word] != 0 and arcs[heads[word] - 1, 0] != 0
        elif arcs[word, 0] != heads[word]:
            loss += 2
        else:
            loss += arcs[word, 1] != labels[word]
    return float(max(loss, 1))
