"""Hildreth's method for the quadratic programme of MIRA."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

TOLERANCE = 1e-8
MAX_STEPS = 10_000


@kernel
def hildreth(gram: Array, shortfalls: Array, cap: float) -> Array:
    """Maximise a.f - a.G.a / 2 over 0 <= a <= cap (Hildreth 1957), and return a.

    gram G is float64 [n, n] with a positive diagonal; shortfalls f, float64 [n], are loss
    minus margin and are overwritten. Each step solves exactly for the coordinate i that is
    furthest from optimal: a[i] += clip(f[i] / G[i, i]), f -= step * G[i]. O(n) a step.
    """
    count = len(shortfalls)
    multipliers = np.zeros(count)
    for _ in range(MAX_STEPS):
        worst, worst_error = -1, TOLERANCE
        for row in range(count):
            rising = shortfalls[row] if multipliers[row] < cap else 0.0
            falling = -shortfalls[row] if multipliers[row] > 0 else 0.0
            error = max(rising, falling)
            if error > worst_error:
                worst, worst_error = row, error
        if worst < 0:
            break
        old = multipliers[worst]
        multipliers[worst] = min(max(old + shortfalls[worst] / gram[worst, worst], 0.0), cap)
        step = multipliers[worst] - old
        for row in range(count):
            shortfalls[row] -= step * gram[worst, row]
    return multipliers
