"""Limited-memory BFGS (Nocedal 1980), with L1 by OWL-QN (Andrew & Gao 2007)."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.learners import lbfgs_kernels as kernels
from hpcstruct.learners.base import BatchLearner, DivergedError, Problem
from hpcstruct.learners.gradient import C2

Evaluate = Callable[[], tuple[float, Array]]

SUFFICIENT_DECREASE = 1e-4
MAX_TRIALS = 20
RESOLUTION = 1e-9
"""Relative changes of the objective below this are lost in float32 weights and scores."""
PERIOD = 10
"""Convergence is judged over this many iterations, since single ones vary."""
FLATNESS = 1e-4
"""The least tolerance with which `_is_stationary` judges the gradient."""
SCALE_LIMIT = 1e30
"""Scales are kept within this factor of 1, so that a step divided by one still fits float32."""

_DIAGONAL = ("diagonal", "step_squares", "change_squares")


@dataclass
class _Search:
    """The optimiser's state apart from its vectors."""

    objectives: list[float] = field(default_factory=list)
    """The objective at the latest accepted points, oldest first."""
    slots: list[int] = field(default_factory=list)
    """The rows that hold correction pairs, oldest first."""
    curvatures: list[float] = field(default_factory=list)
    """s . y of each pair, where s is the step and y the change of the gradient."""
    scaling: float = 1.0
    length: float = 1.0
    trials: int = 0
    """Failed trials so far. A paused line search resumes from this and the step `length`."""


class Lbfgs(BatchLearner):
    """Minimises loss + c1 |w|_1 + c2 |w|^2.

    The search sees each weight multiplied by its feature's scale, which changes its path but not
    the objective. The initial inverse Hessian is a learnt diagonal, not a multiple of the
    identity, because frequent features curve the loss far more than rare ones.

    Every trial point is rounded to float32 first, and the line search and the correction
    pairs use the step really taken, so rounding cannot make them inconsistent.
    """

    name = "lbfgs"
    needs_gradients = True
    options = (
        Option("c1", float, 0.0, "L1 penalty: c1 times the sum of absolute weights", minimum=0),
        C2,
        Option("corrections", int, 6, "past steps that L-BFGS remembers", minimum=1, maximum=100),
        Option(
            "tolerance",
            float,
            1e-5,
            f"stop once {PERIOD} iterations lower the objective by less than this fraction",
            minimum=0,
        ),
    )

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self._c1, self._c2 = float(settings["c1"]), float(settings["c2"])
        self._tolerance = settings["tolerance"]
        count, rows = problem.weight_count, settings["corrections"]
        self.private = {
            name: problem.allocate_private(length, np.float32)
            for name, length in (
                ("scales", count),
                ("gradient", count),
                *((name, count) for name in _DIAGONAL),
                ("steps", rows * count),
                ("gradient_changes", rows * count),
            )
        }
        self._scales, self._gradient = self.private["scales"], self.private["gradient"]
        self._scales[:] = 1
        self._steps = self.private["steps"].reshape(rows, count)
        self._changes = self.private["gradient_changes"].reshape(rows, count)
        self._origin = np.zeros(count, np.float32)
        self._downhill = np.zeros(count, np.float32)
        self._direction = np.zeros(count, np.float32)
        self._search = _Search()

    @classmethod
    def bytes_per_weight(cls, settings: Settings) -> int:
        return 36 + 8 * settings["corrections"]

    @property
    def objective(self) -> float:
        return self._search.objectives[-1]

    def precondition(self, scales: Array) -> None:
        # The penalty, not the loss, curves the weight of a feature with small values. Magnifying
        # that weight's steps any further would make it the stiffest of all.
        least = max(1 / SCALE_LIMIT, min(1, math.sqrt(self._c2)))
        np.clip(scales, least, SCALE_LIMIT, out=self._scales)

    def state(self) -> Tree:
        return {**super().state(), "search": asdict(self._search), "converged": self.converged}

    def restore(self, state: Tree) -> None:
        super().restore({"scales": 1, **state})
        self._search = _Search(**state["search"])
        self.converged = state["converged"]

    def iterate(self, evaluate: Evaluate) -> None:
        search = self._search
        if not search.objectives:
            self._begin(evaluate)
        is_stuck = False
        while not is_stuck and not self._descend(evaluate):
            # The line search failed. Retry without the correction pairs, which may be stale; if
            # there were none, no step lowers the objective.
            is_stuck = not search.slots
            search.slots, search.curvatures = [], []
        recent = search.objectives = search.objectives[-PERIOD - 1 :]
        gained = recent[0] - recent[-1] if len(recent) > PERIOD else math.inf
        is_level = is_stuck or gained <= self._tolerance * abs(recent[-1])
        self.stalled = is_level and not self._is_stationary()
        self.converged = is_stuck or (is_level and not self.stalled)
        self.clock += 1

    def _is_stationary(self) -> bool:
        """Whether the pseudo-gradient g is as small as it should be near the optimum.

        With features of scale 1, the curvature of a log loss is of the order of the loss itself.
        A step along g should then gain about |g|^2 / (objective + 2 c2). If that is a real share
        of the objective and the search cannot collect it, the search has stalled.
        """
        self._find_downhill()
        squares, size = self._dot(self._downhill, self._downhill), max(abs(self.objective), 1)
        return squares / (size + 2 * self._c2) <= max(self._tolerance, FLATNESS) * size

    def _find_downhill(self) -> None:
        kernels.steepest_descent(
            self.weights, self._scales, self._gradient, self._c1, self._downhill
        )

    def _dot(self, vector: Array, other: Array) -> float:
        return self.sum_over_ranks(kernels.dot(vector, other))

    def _penalty(self) -> float:
        return self.sum_over_ranks(kernels.penalty(self.weights, self._c1, self._c2))

    def _begin(self, evaluate: Evaluate) -> None:
        loss, gradient = evaluate()
        with np.errstate(over="ignore"):
            self._gradient[:] = (gradient + 2 * self._c2 * self.weights) / self._scales
        if not math.isfinite(loss + self._dot(self._gradient, self._gradient)):
            raise _diverged()
        self._search.objectives.append(loss + self._penalty())

    def _descend(self, evaluate: Evaluate) -> bool:
        """Search along the quasi-Newton direction, and say whether a lower point was found."""
        self._origin[:] = self.weights
        self._choose_direction()
        found = None
        try:
            found = self._backtrack(evaluate)
        finally:
            if found is None:
                self.weights[:] = self._origin
        self._search.length, self._search.trials = 1.0, 0
        if found is not None:
            self._accept(*found)
        return found is not None

    def _choose_direction(self) -> None:
        """The two-loop recursion, each pass fused with the dot product that the next needs."""
        search, direction, summed = self._search, self._direction, self.sum_over_ranks
        self._find_downhill()
        if not search.slots:
            squares = self._dot(self._downhill, self._downhill)
            np.multiply(self._downhill, 1 / math.sqrt(squares or 1), out=direction)
            return
        steps = [self._steps[slot] for slot in search.slots]
        changes = [self._changes[slot] for slot in search.slots]
        direction[:] = self._downhill
        dot = kernels.dot(direction, steps[-1])
        shares = [0.0] * len(steps)
        for pair in reversed(range(len(steps))):
            shares[pair] = summed(dot) / search.curvatures[pair]
            dot = kernels.combine(direction, -shares[pair], changes[pair], steps[max(pair - 1, 0)])
        dot = kernels.stretch(direction, search.scaling, self.private["diagonal"], changes[0])
        for pair, following in enumerate([*changes[1:], steps[-1]]):
            multiple = shares[pair] - summed(dot) / search.curvatures[pair]
            dot = kernels.combine(direction, multiple, steps[pair], following)

    def _backtrack(self, evaluate: Evaluate) -> tuple[float, Array] | None:
        """Shorten the step until Armijo's condition holds; give the objective and gradient."""
        search, objective = self._search, self.objective
        vectors = self.weights, self._scales, self._origin, self._direction, self._downhill
        while search.trials < MAX_TRIALS:
            predicted = self.sum_over_ranks(kernels.move(*vectors, search.length, self._c1))
            if 0 <= predicted <= RESOLUTION * abs(self.objective):
                return None
            shrink = 0.1
            if predicted > 0:  # else projection onto the orthant has turned the step uphill
                loss, gradient = evaluate()
                objective = loss + self._penalty()
                if math.isfinite(objective):
                    gained = self.objective - objective
                    if gained >= SUFFICIENT_DECREASE * predicted:
                        return objective, gradient
                    # Go to the minimum of the parabola through the known values and slope.
                    shrink = max(shrink, predicted / (2 * (predicted - gained)))
            search.length *= shrink
            search.trials += 1
        if not math.isfinite(objective):
            raise _diverged()
        return None

    def _accept(self, objective: float, gradient: Array) -> None:
        search = self._search
        search.objectives.append(objective)
        if len(search.slots) == len(self._steps):
            del search.slots[0], search.curvatures[0]
        slot = min(set(range(len(self._steps))) - set(search.slots))
        step, change = self._steps[slot], self._changes[slot]
        vectors = self._gradient, gradient, self.weights, self._scales, self._origin
        curvature = self.sum_over_ranks(kernels.take_step(*vectors, self._c2, step, change))
        if not math.isfinite(curvature):
            raise _diverged()
        if curvature <= 0:  # Only a loss that is not convex, such as an approximate one, does this.
            return
        fitted = (self.private[name] for name in _DIAGONAL)
        estimate = self.sum_over_ranks(kernels.refit_diagonal(*fitted, step, change, curvature))
        if estimate > 0:  # It underflows if the features' unknown scales are far apart.
            search.slots.append(slot)
            search.curvatures.append(curvature)
            search.scaling = curvature / estimate


def _diverged() -> DivergedError:
    return DivergedError(
        "Training diverged: the loss or its gradient is not finite. "
        "Scale large feature values down, or raise --c2."
    )
