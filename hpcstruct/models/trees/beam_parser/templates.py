"""Templates over a parser's stack: their notation, and the tables that kernels read.

A template joins up to four atoms with `+`. An atom is `distance` (from s1 to s0) or
NODE.ATTRIBUTE. The nodes are the top three trees of the stack (s0, s1, s2), the next three words
of the queue (q0, q1, q2), and the children of s0 and s1: s0l is the leftmost, s0l2 the next, and
s0r and s0r2 likewise on the right.

Besides the attributes in `trees/words.py` there are `before` and `after` (the neighbours' UPOS)
and a child's `label`. On an outermost child such as s0l, `valency` is the number of children on
that side and `labels` is the set of their labels.
"""

import re
from itertools import groupby
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.hashing import hash_strings
from hpcstruct.models.trees.beam_parser import view as layout

ARITY = 4
MOVES = 0
"""A template's target is what it scores: the three `MOVES`, or the labels of `LEFT` or `RIGHT`."""
MOVE_WIDTH = 4
LINE = 16  # float32 weights in a cache line

PARTS = 8
"""The parts of a state are the head, left side and right side of s0 and of s1; s2; the queue."""
S0_PART, S1_PART, S2_PART, QUEUE_PART = 0, 3, 6, 7
START, STOP, TARGET = range(3)

_ATOM = re.compile(r"([sq])([012])(?:([lr])(2?))?\.(\w+)")
_ATTRIBUTES = {
    **{name: place for place, name in enumerate(layout.WORD_ATTRIBUTES)},
    "before": layout.BEFORE,
    "after": layout.AFTER,
    "label": layout.LABEL,
    "valency": layout.VALENCY,
    "labels": layout.LABEL_SET,
}


class Templates(NamedTuple):
    """Templates with one target that depend on the same parts form a group."""

    atoms: Array  # uint8 [templates * ARITY], indices into the view (see `view.py`)
    seeds: Array  # uint64 [templates]
    groups: Array  # int64 [groups, 3]: START, STOP, TARGET
    bounds: Array  # int64 [4]: target t has the groups bounds[t]:bounds[t + 1]
    parts: Array  # uint64 [groups * PARTS], all ones where the group depends on the part
    tree_factors: Array  # uint64 [TREE], zero for atoms that need not be in a signature
    label_count: int
    label_width: int  # label_count, rounded up to whole cache lines
    shift: int  # A key shifted right by this many bits is a weight's index.
    reads_labels: bool


def compile_templates(names: list[list[str]], label_count: int, bits: int) -> Templates:
    """Build the tables from `names`, which lists the templates of each target.

    Every feature's row of weights starts at an index below 2 ** bits.
    """
    rows = []
    for target, templates in enumerate(names):
        for name in templates:
            places, parts = zip(*map(_parse, name.split("+")), strict=True)
            padded = places + (layout.NOTHING,) * (ARITY - len(places))
            rows.append((target, sorted(set().union(*parts)), padded, f"{target} {name}"))
    rows.sort()
    groups, masks, start = [], [], 0
    for (target, read), members in groupby(rows, lambda row: row[:2]):
        stop = start + len(list(members))
        groups.append((start, stop, target))
        masks += [2**64 - 1 if part in read else 0 for part in range(PARTS)]
        start = stop
    atoms = np.array([row[2] for row in rows], np.uint8).reshape(-1)
    factors = _tree_factors(atoms)
    sides = factors[layout.WORD :].reshape(2, layout.SIDE)
    return Templates(
        atoms,
        hash_strings([row[3] for row in rows]),
        np.array(groups, np.int64),
        np.searchsorted([group[TARGET] for group in groups], range(len(names) + 1)),
        np.array(masks, np.uint64),
        factors,
        label_count,
        label_width(label_count),
        64 - bits,
        bool(sides[:, [layout.LABEL, layout.LABEL_SET]].any()),
    )


def label_width(label_count: int) -> int:
    return -(-label_count // LINE) * LINE


@kernel(forceinline=True, _nrt=False)
def feature_index(templates: Templates, template: int, target: int, view: Array) -> np.uint64:
    """Hash a feature to the start of its row of weights. Stored models depend on this hash."""
    atoms, first = templates.atoms, np.uint64(template) * np.uint64(ARITY)
    key = templates.seeds[np.uint64(template)]
    key += view[atoms[first]] * np.uint64(0x9E3779B97F4A7C15)
    key += view[atoms[first + np.uint64(1)]] * np.uint64(0xBF58476D1CE4E5B9)
    key += view[atoms[first + np.uint64(2)]] * np.uint64(0x94D049BB133111EB)
    key += view[atoms[first + np.uint64(3)]] * np.uint64(0xD6E8FEB86659FD93)
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    alignment = MOVE_WIDTH if target == MOVES else LINE
    return (key >> np.uint64(templates.shift)) & np.uint64(-alignment)


def _parse(atom: str) -> tuple[int, set[int]]:
    """Return an atom's index in the view, and the parts of the state that it depends on."""
    if atom == "distance":
        return layout.DISTANCE, {S0_PART, S1_PART}
    match = _ATOM.fullmatch(atom)
    assert match, atom
    kind, depth, side, second, attribute = match.groups()
    place = _ATTRIBUTES[attribute]
    if kind == "q":
        return layout.QUEUE + int(depth) * layout.WORD + place, {QUEUE_PART}
    place += (layout.S0, layout.S1, layout.S2)[int(depth)]
    head = (S0_PART, S1_PART, S2_PART)[int(depth)]
    if not side:
        return place, {head}
    place += (layout.LEFT_SIDE if side == "l" else layout.RIGHT_SIDE) + layout.WORD * bool(second)
    return place, {head, head + (1 if side == "l" else 2)}


def _tree_factors(atoms: Array) -> Array:
    """Return uint64 [TREE], the multipliers that hash a tree's atoms into a state's signature.

    They are random for atoms that templates read of s2's head or of any tree's sides, and 0 for
    the rest. Merging is exact only if the signature also covers what may be read later. So what
    is read of a second child counts for the outermost child too, which may become the second.
    """
    seen = np.zeros(layout.VIEW, bool)
    seen[atoms] = True
    read = seen[layout.S0 : layout.S1] | seen[layout.S1 : layout.S2]
    read[: layout.WORD] = seen[layout.S2 : layout.QUEUE]
    sides = read[layout.WORD :].reshape(2, layout.SIDE)
    sides[:, : layout.WORD] |= sides[:, layout.WORD : 2 * layout.WORD]
    return hash_strings([str(atom) for atom in range(layout.TREE)]) * read
