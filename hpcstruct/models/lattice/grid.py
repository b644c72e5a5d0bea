"""The layout of a grid, and the parts (sites and edges) whose scores add up to a labelling's.

Sites are numbered row by row. A site's sides are 0 right, 1 down, 2 left and 3 up, so side
`k ^ 2` faces side k, and a site owns the edges on its sides 0 and 1.
"""

import functools
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

LabelCount = tuple[int, ...]
"""A tuple with one dummy entry per label. Its length is part of its Numba type, so a kernel is
compiled for each number of labels, with the short loops over them unrolled."""


class Grid(NamedTuple):
    neighbours: Array
    """Int32 [sites, 4]; -1 where there is none."""
    checkerboard: Array
    """Int32 [sites]: the sites on a checkerboard's black squares, then those on its white."""


class Parts(NamedTuple):
    """One float64 number per part: its score, its marginal, or a loss's derivative by its score.

    A labelling scores nodes[i, y_i] at each site i. On i's edge to j in direction d it scores
    pairs[d, y_i, y_j], and agreements[i, d, y_i] too if y_i = y_j. The first axis makes each
    a dual number: channel 0 is the value and channel 1, if present, its tangent. A tangent is the
    derivative along one direction in weight space, which gives SMD its Hessian-vector product.
    """

    nodes: Array
    """[channels, sites, labels]"""
    agreements: Array
    """[channels, sites, 2, labels]"""
    pairs: Array
    """[channels, 2, labels, labels]"""

    @property
    def label_count(self) -> LabelCount:
        return (0,) * self.nodes.shape[2]

    def dot(self, other: "Parts") -> float:
        """The inner product of the values."""
        return sum(
            float(np.vdot(mine[0], theirs[0])) for mine, theirs in zip(self, other, strict=True)
        )

    def subtract(self, other: "Parts") -> "Parts":
        """Subtract `other`'s values from these, in place. Tangents are unchanged."""
        for mine, theirs in zip(self, other, strict=True):
            mine[0] -= theirs[0]
        return self


class Limits(NamedTuple):
    """Inference stops when no value changes by more than `tolerance`, or after `sweeps` sweeps."""

    sweeps: int
    tolerance: float


@functools.lru_cache(maxsize=64)
def make_grid(height: int, width: int, has_edges: bool = True) -> Grid:
    sites = np.arange(height * width, dtype=np.int32).reshape(height, width)
    neighbours = np.full((height, width, 4), -1, np.int32)
    if has_edges:
        neighbours[:, :-1, 0], neighbours[:, 1:, 2] = sites[:, 1:], sites[:, :-1]
        neighbours[:-1, :, 1], neighbours[1:, :, 3] = sites[1:], sites[:-1]
    is_white = np.add.outer(np.arange(height), np.arange(width)) % 2 == 1
    return Grid(neighbours.reshape(-1, 4), np.concatenate([sites[~is_white], sites[is_white]]))


def parts_with_nodes(nodes: Array) -> Parts:
    """Return parts with these node values and zero on every edge."""
    channels, sites, labels = nodes.shape
    return Parts(
        nodes, np.zeros((channels, sites, 2, labels)), np.zeros((channels, 2, labels, labels))
    )


def count_parts(labelling: Array, label_count: int, grid: Grid) -> Parts:
    """How often an int32 [sites] labelling uses each part, in one channel."""
    counts = parts_with_nodes(np.zeros((1, len(labelling), label_count)))
    _count(labelling, grid.neighbours, *counts)
    return counts


def by_side(pairs: Array) -> Array:
    """Expand `Parts.pairs` from two directions to four sides.

    The result is [channels, 4, own label, neighbour's label].
    """
    return np.concatenate([pairs, pairs.transpose(0, 1, 3, 2)], axis=1)


def tangent_size(scores: Parts) -> float:
    """Return the largest absolute tangent, which scales the tolerance on tangents."""
    return max(float(abs(part[1:]).max(initial=0)) for part in scores)


@kernel(_nrt=False)
def _count(
    labelling: Array, neighbours: Array, nodes: Array, agreements: Array, pairs: Array
) -> None:
    for site in range(len(labelling)):
        own = np.uint32(labelling[site])
        nodes[0, site, own] = 1
        for side in range(2):
            if neighbours[site, side] >= 0:
                other = np.uint32(labelling[np.uint32(neighbours[site, side])])
                pairs[0, side, own, other] += 1
                agreements[0, site, side, own] = own == other
