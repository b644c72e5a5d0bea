"""Stochastic gradient descent, whose steps stay sparse in spite of the L2 penalty."""

import math

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.jit.compiled import kernel
from hpcstruct.learners.base import WHOLE, Problem
from hpcstruct.learners.gradient import (
    C2,
    FEATURE_GAINS,
    GAINS,
    PER_FEATURE,
    LossWatch,
    first_gain,
    steps_per_epoch,
    wants_feature_gains,
)
from hpcstruct.learners.sparse import SparseLearner

SETTLED = 1e-3
"""With a gain for each feature, a site whose marginals are all this close to gold is skipped."""
SMALLEST_SCALE = 1e-20
"""The stored weights are the true ones divided by the scale, and must fit float32."""


class Sgd(SparseLearner):
    """w <- (1 - gain * 2 c2 b / N) w - gain * g, for the summed gradient g of b of N examples.

    The first factor accumulates in a scale, which `end_epoch` folds into the weights. With a
    gain for each feature that factor differs between weights, so the scale stays 1 and
    `end_epoch` applies the whole epoch's penalty.
    """

    name = "sgd"
    needs_gradients = True
    reads_entries = False
    options = (
        C2,
        *GAINS,
        Option(
            "schedule",
            str,
            PER_FEATURE,
            "how the step size falls: gentle is gain / (1 + epochs / 2), inverse is gain / steps; "
            "per-feature is gentle, with smaller gains for a chain's common features and large "
            "values",
            choices=(PER_FEATURE, "gentle", "fixed", "inverse"),
        ),
    )

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        # A replica decays at every step of the epoch, but sees only its share of the data.
        self._c2 = settings["c2"] / problem.replicas
        self._gain = first_gain(problem, settings)
        self._schedule = settings["schedule"]
        self._steps = steps_per_epoch(problem)
        self.feature_gains = settings.get(FEATURE_GAINS)
        self.negligible = 0.0 if self.feature_gains is None else SETTLED
        largest = self._gain if self.feature_gains is None else self.feature_gains.max()
        self._watch = LossWatch(problem, f"--gain {largest / 10:.2g} or less")
        self._plan(0)
        if not self._scales.min() >= SMALLEST_SCALE:
            raise InputError(
                f"--gain {self._gain:g} with --c2 {settings['c2']:g} would wipe out the weights "
                "in every epoch. Lower either, or use --schedule gentle."
            )

    @classmethod
    def bytes_per_weight(cls, settings: Settings) -> int:
        return 4 + 4 * wants_feature_gains(settings)

    def scale_at(self, clock: int) -> float:
        step = self._step_in_plan(clock)
        return float(self._scales[step])

    def coefficients(self, buffer: Array, starts: Array, example_count: int) -> Array:
        self._watch.add(self.clock, buffer, starts, example_count)
        step = self._step_in_plan(self.clock)
        return np.full(len(starts), -self._gains[step] / self._scales[step + 1])

    def end_epoch(self) -> None:
        self._step_in_plan(self.clock - 1)
        if self.feature_gains is None:
            self.weights *= np.float32(self._scales[-1])
        else:
            mean_gain = math.fsum(self._gains) / self._steps
            _shrink(self.weights, self.feature_gains, 2 * self._c2 * mean_gain)
        self._watch.check_finite(self.weights)

    def write_weights(self, out: Array, part: slice = WHOLE) -> None:
        np.multiply(self.weights[part], np.float32(self.scale_at(self.clock)), out=out[part])

    def state(self) -> Tree:
        return {**super().state(), "watch": self._watch.state(), "scale": self.scale_at(self.clock)}

    def restore(self, state: Tree) -> None:
        super().restore(state)
        self._watch.restore(state["watch"])
        if "scale" in state:  # Under `ipm`, the scale depends on the number of ranks.
            self.weights *= np.float32(state["scale"] / self.scale_at(self.clock))

    def _step_in_plan(self, clock: int) -> int:
        epoch, step = divmod(clock, self._steps)
        if epoch != self._planned_epoch:
            self._plan(epoch)
        return step

    def _plan(self, epoch: int) -> None:
        """Compute each step's gain in an epoch, and the scale before each step and at the end."""
        self._planned_epoch = epoch
        self._gains = self._gains_at(epoch * self._steps + np.arange(self._steps))
        count, batch_size = self.problem.example_count, self.problem.batch_size
        sizes = np.minimum(batch_size, count - batch_size * np.arange(self._steps))
        c2 = self._c2 if self.feature_gains is None else 0.0
        decays = np.maximum(0, 1 - self._gains * 2 * c2 * sizes / count)
        self._scales = np.concatenate([[1.0], np.cumprod(decays)])

    def _gains_at(self, clocks: Array) -> Array:
        if self._schedule == "fixed":
            return np.full(len(clocks), self._gain)
        if self._schedule == "inverse":
            return self._gain / (clocks + 1)
        if self.feature_gains is not None:
            return 1 / (1 + clocks / (2 * self._steps))
        # The penalty's curvature makes any first gain above 1 / (4 c2) needlessly noisy.
        first = self._gain / max(1, 4 * self._c2 * self.problem.replicas * self._gain)
        return first / (1 + clocks / (2 * self._steps))


@kernel
def _shrink(weights: Array, gains: Array, penalty: float) -> None:
    """weights /= 1 + penalty * gains: the proximal step of an L2 penalty. O(weights)."""
    for index in range(len(weights)):
        weights[index] /= np.float32(1) + np.float32(penalty) * gains[index]
