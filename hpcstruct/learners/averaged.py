"""Sparse parameter averaging, shared by the large-margin learners."""

from collections.abc import Callable

import numpy as np

from hpcstruct.core.compiled import kernel
from hpcstruct.core.types import Array, Settings
from hpcstruct.learners.base import Problem
from hpcstruct.learners.sparse import SparseLearner


class AveragedLearner(SparseLearner):
    """Predicts with the mean of the weights after every step.

    The update u of step t (from 0) also adds t * u to an accumulator a. The mean of T steps
    is then w - a / T, and no step touches a weight that it does not change.
    """

    sum_over_stripes: Callable[[Array], None] | None = None
    """Set when each of several learners is given only a stripe of every record's entries.

    It replaces an array by its sum over those learners, which all call it in the same step.
    """

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.accumulator = problem.allocate_private(problem.weight_count, np.float64)
        self.private["accumulator"] = self.accumulator

    @classmethod
    def bytes_per_weight(cls, settings: Settings) -> int:
        return 4 + 8

    def targets(self) -> list[tuple[Array, float]]:
        return [(self.weights, 1.0), (self.accumulator, float(self.clock))]

    def write_weights(self, out: Array) -> None:
        _write_mean(self.weights, self.accumulator, max(self.clock, 1), out)


@kernel
def _write_mean(weights: Array, accumulator: Array, steps: int, out: Array) -> None:
    share = 1.0 / steps
    for index in range(len(out)):
        out[index] = weights[index] - accumulator[index] * share
