"""k-best MIRA with one joint quadratic programme per minibatch (Zhao & Huang 2013)."""

import math

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import Option
from hpcstruct.core.records import LOSS, MARGIN, record_indices, record_values
from hpcstruct.core.types import Array, Settings
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch
from hpcstruct.learners.averaged import AveragedLearner
from hpcstruct.learners.base import MeasuringLearner, Problem
from hpcstruct.learners.gram import dot_products, gram_matrix
from hpcstruct.learners.hildreth import hildreth
from hpcstruct.learners.sparse import PREFETCH_AHEAD

MAX_CONSTRAINTS = 4096  # the cost of a step grows with the square of their number
_LARGEST_TERM = 2.0**60


class Mira(AveragedLearner, MeasuringLearner):
    """Makes the smallest change that gives every constraint a margin of at least its loss."""

    name = "mira"
    reads_entries = False
    solves_anywhere = True
    options = (
        *AveragedLearner.options,
        Option("k_best", int, 1, "candidates per example", minimum=1, maximum=64),
        Option(
            "max_step",
            float,
            1.0,
            "cap on each constraint's multiplier, to limit the effect of contradictory examples",
            minimum=1e-9,
        ),
    )

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.k_best = settings["k_best"]
        self.max_step = settings["max_step"]
        self._scratch = np.zeros(0, np.uint32)
        constraints = min(problem.batch_size, problem.example_count) * self.k_best
        if constraints > MAX_CONSTRAINTS:
            raise InputError(
                f"MIRA would solve for {constraints:,} constraints at once; the limit is "
                f"{MAX_CONSTRAINTS:,}. Lower --batch-size or --k-best."
            )

    def measure(self, buffer: Array, starts: Array, weights: Array) -> Array:
        """The constraints' dot products and, if the weights have moved on, their new margins."""
        products, self._scratch = dot_products(buffer, starts, self._scratch)
        return _with_margins(products, buffer, starts, weights) if self.problem.delay else products

    def solve(self, sums: Array, buffer: Array, starts: Array) -> Array:
        return _multipliers(sums, buffer, starts, self.max_step)


@kernel(forceinline=True)
def _margin_scale(loss: float) -> float:
    """The fixed-point scale of a margin: a power of two that resolves 2^-32 of the loss."""
    return math.ldexp(1.0, 32 - math.frexp(loss)[1])


@kernel
def _with_margins(products: Array, buffer: Array, starts: Array, weights: Array) -> Array:
    """Int64: `products`, then each constraint's dot product with `weights`. O(entries).

    Terms are clipped, because processors convert a number that is out of range in different ways.
    """
    sums = np.empty(len(products) + len(starts), np.int64)
    for place in range(len(products)):
        sums[place] = products[place]
    for record, start in enumerate(starts):
        indices, values = record_indices(buffer, start), record_values(buffer, start, 0)
        scale, margin = _margin_scale(buffer.view(np.float32)[start + LOSS]), np.int64(0)
        for entry in range(len(indices)):
            prefetch(weights, indices[min(entry + PREFETCH_AHEAD, len(indices) - 1)])
            term = scale * values[entry] * weights[np.uint32(indices[entry])]
            term = term if term < _LARGEST_TERM else _LARGEST_TERM
            margin += np.int64(term if term > -_LARGEST_TERM else -_LARGEST_TERM)
        sums[len(products) + record] = margin
    return sums


@kernel
def _multipliers(sums: Array, buffer: Array, starts: Array, cap: float) -> Array:
    reals = buffer.view(np.float32)
    new_margins = sums[len(starts) * (len(starts) + 1) // 2 :]
    shortfalls = np.empty(len(starts))
    for record, start in enumerate(starts):
        loss, margin = np.float64(reals[start + LOSS]), np.float64(reals[start + MARGIN])
        if len(new_margins):
            margin = new_margins[record] / _margin_scale(loss)
        shortfalls[record] = loss - margin
    return hildreth(gram_matrix(sums, buffer, starts), shortfalls, cap)
