"""k-best MIRA with one joint quadratic programme per minibatch (Zhao & Huang 2013)."""

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import Option
from hpcstruct.core.records import LOSS, MARGIN
from hpcstruct.core.types import Array, Settings
from hpcstruct.jit.compiled import kernel
from hpcstruct.learners.averaged import StripedLearner
from hpcstruct.learners.base import Problem
from hpcstruct.learners.gram import dot_products, gram_matrix
from hpcstruct.learners.hildreth import hildreth

MAX_CONSTRAINTS = 4096  # the cost of a step grows with the square of their number


class Mira(StripedLearner):
    """Makes the smallest change that gives every constraint a margin of at least its loss."""

    name = "mira"
    options = (
        *StripedLearner.options,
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

    def coefficients(self, buffer: Array, starts: Array, example_count: int) -> Array:
        products, self._scratch = dot_products(buffer, starts, self._scratch)
        if self.sum_over_stripes is not None:
            self.sum_over_stripes(products)
        return _multipliers(products, buffer, starts, self.max_step)


@kernel
def _multipliers(products: Array, buffer: Array, starts: Array, cap: float) -> Array:
    reals = buffer.view(np.float32)
    shortfalls = np.empty(len(starts))
    for record, start in enumerate(starts):
        shortfalls[record] = np.float64(reals[start + LOSS]) - reals[start + MARGIN]
    return hildreth(gram_matrix(products, buffer, starts), shortfalls, cap)
