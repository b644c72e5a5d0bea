"""L-BFGS's passes over float32 vectors, each O(weights).

They run on rank 0 while the other ranks wait, so each fuses several operations into one loop.
"""

import math

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

DECAY = 0.9
"""The factor by which each iteration decays the sums of squares in `refit_diagonal`."""
_FLOOR = 1e-20
_VECTORISED_SUMS = {"reassoc", "contract"}


@kernel(fastmath=_VECTORISED_SUMS)
def penalty(weights: Array, c1: float, c2: float) -> float:
    total = 0.0
    for at in range(len(weights)):
        size = abs(np.float64(weights[at]))
        total += size * (c1 + c2 * size)
    return total


@kernel(fastmath=_VECTORISED_SUMS)
def steepest_descent(weights: Array, gradient: Array, c1: float, out: Array) -> float:
    """Fill `out` with minus the pseudo-gradient, and return its squared length."""
    squares = 0.0
    for at in range(len(weights)):
        weight, slope = weights[at], np.float64(gradient[at])
        pull = min(c1, max(-c1, -slope)) if weight == 0 else math.copysign(c1, weight)
        out[at] = -(slope + pull)
        squares += (slope + pull) ** 2
    return squares


@kernel(fastmath=_VECTORISED_SUMS)
def combine(vector: Array, multiple: float, added: Array, other: Array) -> float:
    """vector += multiple * added, and return vector . other."""
    dot = 0.0
    for at in range(len(vector)):
        value = vector[at] + np.float32(multiple) * added[at]
        vector[at] = value
        dot += np.float64(value) * other[at]
    return dot


@kernel(fastmath=_VECTORISED_SUMS)
def stretch(vector: Array, scale: float, diagonal: Array, other: Array) -> float:
    """vector <- scale * diagonal * vector, and return vector . other."""
    dot = 0.0
    for at in range(len(vector)):
        value = np.float32(scale) * diagonal[at] * vector[at]
        vector[at] = value
        dot += np.float64(value) * other[at]
    return dot


@kernel(fastmath=_VECTORISED_SUMS)
def move(
    weights: Array, origin: Array, direction: Array, downhill: Array, length: float, c1: float
) -> float:
    """Step from `origin`, within its orthant under L1; return the first-order decrease."""
    predicted = 0.0
    for at in range(len(weights)):
        old, slope = origin[at], downhill[at]
        new = old + np.float32(length) * direction[at]
        side = slope if old == 0 else old
        stays = (c1 == 0) | ((new > 0) & (side > 0)) | ((new < 0) & (side < 0))
        new = new if stays else np.float32(0)
        weights[at] = new
        predicted += (np.float64(new) - old) * slope
    return predicted


@kernel(fastmath=_VECTORISED_SUMS)
def take_gradient(
    kept: Array, of_loss: Array, weights: Array, c2: float, step: Array, change: Array
) -> float:
    """Store the gradient of loss + L2 penalty in `kept` and its change y in `change`.

    Returns s . y for the `step` s. y is zero for weights that did not move, so that those which
    L1 holds at zero do not distort the curvature estimate for the others.
    """
    curvature = 0.0
    for at in range(len(kept)):
        slope = of_loss[at] + 2 * c2 * weights[at]
        difference = slope - kept[at]
        kept[at] = slope
        change[at] = difference if step[at] != 0 else 0.0
        curvature += difference * step[at]
    return curvature


@kernel(fastmath=_VECTORISED_SUMS)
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
    decay, floor, norm = np.float32(DECAY), np.float32(_FLOOR), np.float32(curvature**-0.5)
    total = 0.0
    for at in range(len(diagonal)):
        moved, changed = norm * step[at], norm * change[at]
        step_squares[at] = above = decay * step_squares[at] + moved * moved + floor
        change_squares[at] = below = decay * change_squares[at] + changed * changed + floor
        diagonal[at] = guess = np.sqrt(np.sqrt(above / below))
        total += np.float64(guess * change[at]) * change[at]
    return total
