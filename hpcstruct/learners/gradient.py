"""What the gradient learners share. All minimise: sum of the examples' losses + c2 |w|^2."""

import math

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.records import LOSS
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.jit.compiled import kernel
from hpcstruct.learners.base import DivergedError, Problem

C2 = Option("c2", float, 1.0, "L2 penalty: c2 times the sum of squared weights", minimum=0)
FEWEST_SITES = 200
GAINS = (
    Option(
        "gain",
        float,
        None,
        "first step size, for a minibatch's summed gradient; default: from --site-gain",
        minimum=0,
    ),
    Option(
        "site_gain",
        float,
        20.0,
        "sets the first gain to this value divided by the words or grid cells in a minibatch "
        f"(counted as at least {FEWEST_SITES}) or, if each feature has its own gain, by ten times "
        "the features of a word; ignored with --gain",
        minimum=0,
    ),
)
PER_FEATURE = "per-feature"
FEATURE_GAINS = "feature_gains"
"""An entry that training adds to a learner's settings: each weight's first gain, float32, in
memory that a node shares. It is None unless `wants_feature_gains` and the model offers them."""

EXPLOSION, FIRST_EXPLOSION = 10.0, 50.0
"""A run has diverged once an epoch's loss exceeds both this many nats per site and this multiple
of the untrained model's loss. The first epoch may have more, since on a small corpus with many
labels most of them are new when they are met."""


def steps_per_epoch(problem: Problem) -> int:
    return -(-problem.example_count // problem.batch_size)


def first_gain(problem: Problem, settings: Settings) -> float:
    """The first step size: --gain, or else --site-gain divided by the sites in a minibatch.

    Features that occur at most sites make the loss's curvature grow with the number of sites.
    """
    if settings["gain"] is not None:
        return settings["gain"]
    sites = problem.site_count * problem.batch_size / problem.example_count
    return settings["site_gain"] / max(sites, FEWEST_SITES)


def wants_feature_gains(settings: Settings) -> bool:
    """SMD adapts its gains as it goes, but starts from these unless --gain is given."""
    is_smd = settings.get("learner") == "smd" and settings["gain"] is None
    return is_smd or settings.get("schedule") == PER_FEATURE


class LossWatch:
    """Stops an online run whose loss is no longer finite, or far worse than guessing."""

    def __init__(self, problem: Problem, advice: str) -> None:
        self._problem = problem
        self._advice = advice
        self._untrained: float | None = None
        self._epoch = 0
        self._total = 0.0

    def add(self, clock: int, buffer: Array, starts: Array, example_count: int) -> None:
        """Count the loss of the step at `clock`."""
        loss = _summed_loss(buffer, starts)
        if not math.isfinite(loss):
            raise self._diverged("the loss is no longer finite")
        if self._untrained is None:
            self._untrained = abs(loss) * self._problem.example_count / example_count
        epoch = clock // steps_per_epoch(self._problem)
        self._total = loss + (self._total if epoch == self._epoch else 0.0)
        self._epoch = epoch
        # Neither limit is safe alone. The untrained loss is estimated from the first examples,
        # which may be short, and the count of sites ignores the examples' weights.
        if self._total > (EXPLOSION if epoch else FIRST_EXPLOSION) * max(
            self._untrained, self._problem.site_count
        ):
            raise self._diverged(f"the loss has grown to {self._total:.3g}")

    def check_finite(self, array: Array) -> None:
        if not (math.isfinite(array.min(initial=0)) and math.isfinite(array.max(initial=0))):
            raise self._diverged("the weights are no longer finite")

    def state(self) -> Tree:
        return {"untrained": self._untrained, "epoch": self._epoch, "total": self._total}

    def restore(self, state: Tree) -> None:
        self._untrained = state["untrained"]
        self._epoch = state["epoch"]
        self._total = state["total"]

    def _diverged(self, cause: str) -> DivergedError:
        return DivergedError(
            f"Training diverged: {cause}. Train again with --fresh and {self._advice}, "
            "scale large feature values down, or use --learner lbfgs, which needs no gain."
        )


@kernel
def _summed_loss(buffer: Array, starts: Array) -> float:
    reals = buffer.view(np.float32)
    total = 0.0
    for start in starts:
        total += reals[start + LOSS]
    return total
