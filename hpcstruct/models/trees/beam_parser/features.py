"""List the indices of the weights that score a sequence of shift-reduce actions."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.trees.beam_parser.templates import (
    MOVES,
    START,
    STOP,
    Templates,
    feature_index,
)
from hpcstruct.models.trees.beam_parser.view import (
    LABEL_SHIFT,
    MOVE_MASK,
    SHIFT,
    TREE,
    VIEW,
    attach,
    fill_view,
    plant,
)


@kernel
def list_features(
    templates: Templates, words: Array, actions: Array, skipped: int, indices: Array, count: int
) -> int:
    """Write the features of `actions[skipped:]` from `indices[count]`; return the new count.

    Each action has at most one feature per template. O(actions * templates).
    """
    view = np.empty(VIEW, np.uint32)
    trees = np.empty((len(actions) + 1) * TREE, np.uint32)  # Row r is s0 after r actions.
    below = np.empty(len(actions) + 1, np.int64)
    for atom in range(TREE):
        trees[atom] = 0
    below[0] = word = 0
    for step in range(len(actions)):
        action, s1 = np.int64(actions[step]), below[step]
        if step >= skipped:
            fill_view(view, trees, step, s1, below[s1], words, word)
            move = action & MOVE_MASK
            count = _list_target(templates, view, np.int64(MOVES), move, indices, count)
            if move != SHIFT:
                count = _list_target(templates, view, move, action >> LABEL_SHIFT, indices, count)
        if action == SHIFT:
            plant(trees, step + 1, words, word)
            below[step + 1] = step
            word += 1
        else:
            attach(trees, step + 1, s1, step, action)
            below[step + 1] = below[s1]
    return count


@kernel(forceinline=True, _nrt=False)
def _list_target(
    templates: Templates, view: Array, target: int, column: int, indices: Array, count: int
) -> int:
    first = templates.groups[templates.bounds[target], START]
    for template in range(first, templates.groups[templates.bounds[target + 1] - 1, STOP]):
        row = feature_index(templates, template, target, view)
        indices[np.uint64(count)] = np.int64(row) + column
        count += 1
    return count
