"""Sparse parameter averaging, shared by the large-margin learners."""

from typing import ClassVar

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Settings
from hpcstruct.jit.compiled import kernel
from hpcstruct.learners.base import WHOLE, Problem
from hpcstruct.learners.sparse import SparseLearner


class AveragedLearner(SparseLearner):
    """Predicts with a mean of the weights after every step.

    The update u of step t (from 0) also adds t^p * u to an accumulator a. After T steps,
    w - a / T^p is the mean in which step t counts (t + 1)^p - t^p times, and no step touches a
    weight that it does not change.
    """

    options: ClassVar[tuple[Option, ...]] = (
        Option(
            "average_power",
            int,
            1,
            "1 averages the weights of all steps alike; higher values favour later steps",
            minimum=1,
            maximum=8,
        ),
    )

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self._power: int = settings["average_power"]
        self.accumulator = problem.allocate_private(problem.weight_count, np.float64)
        self.private["accumulator"] = self.accumulator

    @classmethod
    def bytes_per_weight(cls, settings: Settings) -> int:
        return 4 + 8

    def targets(self) -> list[tuple[Array, float]]:
        return [(self.weights, 1.0), (self.accumulator, float(self.clock) ** self._power)]

    def write_weights(self, out: Array, part: slice = WHOLE) -> None:
        total = float(max(self.clock, 1)) ** self._power
        _write_mean(self.weights[part], self.accumulator[part], total, out[part])


@kernel
def _write_mean(weights: Array, accumulator: Array, total: float, out: Array) -> None:
    share = 1.0 / total
    for index in range(len(out)):
        out[index] = weights[index] - accumulator[index] * share
