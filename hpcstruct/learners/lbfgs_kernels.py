"""L-BFGS's passes over float32 vectors, each O(weights).

The search measures weight i in units of 1 / scales[i]. Only `weights`, `origin` and the loss's
gradient are in the model's own units.

A sum is kept as PARTS running sums, which entry i joins at i mod PARTS. The compiler can vectorise
that without reordering it, so the bits are the same on every processor.
"""

import math

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

DECAY = 0.9
"""The factor by which each iteration decays the sums of squares in `refit_diagonal`."""
PARTS = 512
_FLOOR = 1e-20


@kernel
def penalty(weights: Array, c1: float, c2: float) -> float:
    sums = np.zeros(PARTS)
    for first in range(0, len(weights), PARTS):
        for part in range(min(PARTS, len(weights) - first)):
            size = abs(np.float64(weights[np.uint64(first + part)]))
            sums[part] += size * (c1 + c2 * size)
    return sums.sum()


@kernel
def steepest_descent(weights: Array, scales: Array, gradient: Array, c1: float, out: Array) -> None:
    """Fill `out` with minus the pseudo-gradient."""
    for at in range(len(weights)):
        weight, slope, most = weights[at], np.float64(gradient[at]), c1 / scales[at]
        pull = min(most, max(-most, -slope)) if weight == 0 else math.copysign(most, weight)
        out[at] = -(slope + pull)


@kernel
def dot(vector: Array, other: Array) -> float:
    sums = np.zeros(PARTS)
    for first in range(0, len(vector), PARTS):
        for part in range(min(PARTS, len(vector) - first)):
            at = np.uint64(first + part)
            sums[part] += np.float64(vector[at]) * other[at]
    return sums.sum()


@kernel
def combine(vector: Array, multiple: float, added: Array, other: Array) -> float:
    """vector += multiple * added, and return vector . other."""
    sums = np.zeros(PARTS)
    for first in range(0, len(vector), PARTS):
        for part in range(min(PARTS, len(vector) - first)):
            at = np.uint64(first + part)
            vector[at] = value = vector[at] + np.float32(multiple) * added[at]
            sums[part] += np.float64(value) * other[at]
    return sums.sum()


@kernel
def stretch(vector: Array, factor: float, diagonal: Array, other: Array) -> float:
    """vector <- factor * diagonal * vector, and return vector . other."""
    sums = np.zeros(PARTS)
    for first in range(0, len(vector), PARTS):
        for part in range(min(PARTS, len(vector) - first)):
            at = np.uint64(first + part)
            vector[at] = value = np.float32(factor) * diagonal[at] * vector[at]
            sums[part] += np.float64(value) * other[at]
    return sums.sum()


@kernel
def move(
    weights: Array,
    scales: Array,
    origin: Array,
    direction: Array,
    downhill: Array,
    length: float,
    c1: float,
) -> float:
    """Step from `origin`, within its orthant under L1; return the first-order decrease."""
    sums = np.zeros(PARTS)
    for first in range(0, len(weights), PARTS):
        for part in range(min(PARTS, len(weights) - first)):
            at = np.uint64(first + part)
            old, slope, scale = origin[at], downhill[at], scales[at]
            new = old + np.float32(length) * direction[at] / scale
            side = slope if old == 0 else old
            stays = (c1 == 0) | ((new > 0) & (side > 0)) | ((new < 0) & (side < 0))
            weights[at] = new = new if stays else np.float32(0)
            sums[part] += (np.float64(new) - old) * scale * slope
    return sums.sum()


@kernel
def take_step(
    kept: Array,
    of_loss: Array,
    weights: Array,
    scales: Array,
    origin: Array,
    c2: float,
    step: Array,
    change: Array,
) -> float:
    """Store the gradient of loss + L2 penalty in `kept`, its `change` y, and the `step` s.

    Returns s . y. y is zero for weights that did not move, so that those which L1 holds at zero
    do not distort the curvature estimate for the others.
    """
    sums = np.zeros(PARTS)
    for first in range(0, len(kept), PARTS):
        for part in range(min(PARTS, len(kept) - first)):
            at = np.uint64(first + part)
            weight, scale = weights[at], scales[at]
            slope, moved = (of_loss[at] + 2 * c2 * weight) / scale, (weight - origin[at]) * scale
            difference = slope - kept[at]
            kept[at], step[at] = slope, moved
            change[at] = difference if moved != 0 else 0.0
            sums[part] += difference * moved
    return sums.sum()


@kernel
def refit_diagonal(
    diagonal: Array,
    step_squares: Array,
    change_squares: Array,
    step: Array,
    change: Array,
    curvature: float,
) -> float:
    """Update the diagonal initial estimate D of the inverse Hessian, and return y . D y.

    |s| / |y| over recent iterations estimates a weight's inverse curvature. Overlapping
    features make that too extreme, so D is its square root.
    """
    decay, floor, norm = np.float32(DECAY), np.float32(_FLOOR), np.float32(1 / np.sqrt(curvature))
    sums = np.zeros(PARTS)
    for first in range(0, len(diagonal), PARTS):
        for part in range(min(PARTS, len(diagonal) - first)):
            at = np.uint64(first + part)
            difference = change[at]
            moved, changed = norm * step[at], norm * difference
            step_squares[at] = above = decay * step_squares[at] + moved * moved + floor
            change_squares[at] = below = decay * change_squares[at] + changed * changed + floor
            diagonal[at] = guess = np.sqrt(np.sqrt(above / below))
            sums[part] += np.float64(guess * difference) * difference
    return sums.sum()
