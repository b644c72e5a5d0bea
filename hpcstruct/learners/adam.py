"""Adam with decoupled weight decay (Loshchilov & Hutter 2019), for layers with dense gradients."""

import math

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Settings
from hpcstruct.jit.compiled import kernel
from hpcstruct.learners.base import WHOLE, Learner, Problem

UNIT = 2.0**-16
"""Gradients are summed as whole multiples of this, so their order does not matter."""
_FIRST_DECAY, _SECOND_DECAY = 0.9, 0.99
_WARM_UP_STEPS = 30
_AVERAGED_SHARE = 0.12


class Adam(Learner):
    """It predicts with a moving average over about the last eighth of its steps.

    That takes the place of a falling rate, so more epochs can be added to a finished run.
    """

    name = "adam"
    options = (
        Option("learning_rate", float, 0.002, "the size of a step in each weight", minimum=0),
        Option("weight_decay", float, 0.05, "weights shrink by this times the rate", minimum=0),
    )

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self._rate, self._decay = settings["learning_rate"], settings["weight_decay"]
        for name in ("mean", "square", "average"):
            self.private[name] = problem.allocate_private(problem.weight_count, np.float32)

    @classmethod
    def bytes_per_weight(cls, settings: Settings) -> int:
        return 16

    def step(self, total: Array, part: slice) -> None:
        """Move a part of the weights against `total`, the int32 gradient, and advance the clock."""
        self.clock += 1
        rate = self._rate * min(self.clock / _WARM_UP_STEPS, 1)
        unbiased = math.sqrt(1 - _SECOND_DECAY**self.clock) / (1 - _FIRST_DECAY**self.clock)
        arrays = (each[part] for each in (total, self.weights, *self.private.values()))
        _step(
            *arrays,
            rate * unbiased,
            1 - rate * self._decay,
            min(1 / (_AVERAGED_SHARE * self.clock), 1),
        )

    def write_weights(self, out: Array, part: slice = WHOLE) -> None:
        out[part] = self.private["average"][part]


@kernel
def add_in_units(total: Array, gradient: Array, limit: float) -> None:
    """total += the gradient in UNITs, clipped to `limit` of them. NaN counts as 0. O(weights)."""
    bound = np.float32(limit)
    for index in range(len(total)):
        value = gradient[index] * np.float32(1 / UNIT)
        total[index] += np.int32(np.rint(min(max(value, -bound), bound) if value == value else 0))


@kernel
def _step(
    total: Array,
    weights: Array,
    mean: Array,
    square: Array,
    average: Array,
    rate: float,
    kept: float,
    share: float,
) -> None:
    """All arrays are [weights]. The tiny terms keep idle weights' moments from going subnormal."""
    first, second, tiny = (
        np.float32(1 - _FIRST_DECAY),
        np.float32(1 - _SECOND_DECAY),
        np.float32(1e-12),
    )
    for index in range(len(total)):
        gradient = np.float32(total[index]) * np.float32(UNIT) + tiny
        mean[index] += first * (gradient - mean[index])
        square[index] += second * (gradient * gradient - square[index])
        change = np.float32(rate) * mean[index] / (np.sqrt(square[index]) + np.float32(1e-4))
        weights[index] = np.float32(kept) * weights[index] - change
        average[index] += np.float32(share) * (weights[index] - average[index])
