"""What a shift-reduce parser's features can read of its stack and queue.

An atom is one uint32 value, such as the hash of a word's tag. Atoms are laid out in flat rows:

    word    the WORD_ATTRIBUTES, the UPOS BEFORE and AFTER it, its LABEL and its PLACE from 1
    side    the outermost child and the next one (each a word), then VALENCY and LABEL_SET
    tree    its head word, its left side and its right side
    view    the trees s0 and s1, the head of s2, three queue words, the distance, and a zero

WORD, SIDE, TREE and VIEW are the lengths of these rows. The atoms of a missing word or tree are
0. Stored models depend on the atoms' values: never change them.
"""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.hashing import combine

WORD_ATTRIBUTES = ("lower", "suffix", "lemma", "upos", "xpos", "feats", "case", "agreement")
BEFORE, AFTER, LABEL, PLACE, WORD = range(len(WORD_ATTRIBUTES), len(WORD_ATTRIBUTES) + 5)
VALENCY, LABEL_SET, SIDE = range(2 * WORD, 2 * WORD + 3)
LEFT_SIDE, RIGHT_SIDE, TREE = WORD, WORD + SIDE, WORD + 2 * SIDE
LOOKAHEAD = 3
S0, S1, S2, QUEUE = 0, TREE, 2 * TREE, 2 * TREE + WORD
DISTANCE, NOTHING, VIEW = range(QUEUE + LOOKAHEAD * WORD, QUEUE + LOOKAHEAD * WORD + 3)

SHIFT, LEFT, RIGHT = 0, 1, 2
"""The moves. An action is `label << LABEL_SHIFT | move`."""
LABEL_SHIFT, MOVE_MASK = 2, 3

_UPOS = WORD_ATTRIBUTES.index("upos")


@kernel(forceinline=True, _nrt=False)
def _copy(target: Array, start: int, source: Array, origin: int, count: int) -> None:
    for atom in range(np.uint64(count)):
        target[np.uint64(start) + atom] = source[np.uint64(origin) + atom]


@kernel(_nrt=False)
def fill_words(words: Array, atoms: Array, first: int, length: int) -> None:
    """Fill `words`, uint32 [(length + LOOKAHEAD) * WORD], from `atoms[first : first + length]`."""
    for atom in range((length + LOOKAHEAD) * WORD):
        words[atom] = 0
    for word in range(length):
        for attribute in range(BEFORE):
            words[word * WORD + attribute] = atoms[first + word, attribute]
        words[word * WORD + PLACE] = word + 1
        if word > 0:
            words[word * WORD + BEFORE] = atoms[first + word - 1, _UPOS]
            words[(word - 1) * WORD + AFTER] = atoms[first + word, _UPOS]


@kernel(forceinline=True, _nrt=False)
def plant(trees: Array, tree: int, words: Array, word: int) -> None:
    """Make row `tree` of the flat `trees` a one-word tree, or all 0 if `word` is past the end."""
    _copy(trees, tree * TREE, words, word * WORD, WORD)
    for atom in range(np.uint64(2 * SIDE)):
        trees[np.uint64(tree * TREE + WORD) + atom] = 0


@kernel(forceinline=True, _nrt=False)
def attach(trees: Array, tree: int, below: int, top: int, action: int) -> None:
    """Write the reduction of rows `below` and `top` to row `tree`, which must differ from both."""
    is_left = action & MOVE_MASK == LEFT
    head, child = (top, below) if is_left else (below, top)
    side = LEFT_SIDE if is_left else RIGHT_SIDE
    start = tree * TREE + side
    _copy(trees, tree * TREE, trees, head * TREE, TREE)
    _copy(trees, start + WORD, trees, head * TREE + side, WORD)
    _copy(trees, start, trees, child * TREE, WORD)
    label = action >> LABEL_SHIFT
    trees[start + LABEL] = label + 1
    trees[start + VALENCY] += 1
    bits = np.int64(combine(0, label))  # The set of labels is a 32-bit Bloom filter.
    trees[start + LABEL_SET] |= 1 << (bits & 31) | 1 << (bits >> 5 & 31) | 1 << (bits >> 10 & 31)


@kernel(forceinline=True, _nrt=False)
def fill_view(view: Array, trees: Array, s0: int, s1: int, s2: int, words: Array, q0: int) -> None:
    _copy(view, S0, trees, s0 * TREE, TREE)
    _copy(view, S1, trees, s1 * TREE, TREE)
    _copy(view, S2, trees, s2 * TREE, WORD)
    _copy(view, QUEUE, words, q0 * WORD, LOOKAHEAD * WORD)
    gap = int(np.int64(view[S0 + PLACE]) - np.int64(view[S1 + PLACE]))
    view[DISTANCE] = (min(gap, 5) + (gap > 7) + (gap > 12)) * (view[S1 + PLACE] != 0)
    view[NOTHING] = 0
