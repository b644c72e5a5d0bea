"""What a learner must provide: storable state, and a step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Settings, Tree

Allocate = Callable[[int, Any], Array]
"""Takes a length and a dtype, and returns a zeroed flat array."""
WHOLE = slice(None)


class DivergedError(HpcstructError):
    """The weights or the loss stopped being finite. The message advises what to lower."""


@dataclass(frozen=True)
class Problem:
    """The sizes that a learner needs, and the memory that the strategy wants it to use."""

    weight_count: int
    example_count: int
    batch_size: int
    allocate_published: Allocate = np.zeros
    allocate_private: Allocate = np.zeros
    site_count: int = 0
    """Words or grid cells in all examples. It scales the first gain and the divergence test."""
    replicas: int = 1
    """How many learners share the steps and are then averaged, as in parameter mixing."""
    delay: int = 0
    """How many updates are made between the decoding of a step's records and its own update."""


class Learner(ABC):
    """Every rank makes one, but a strategy may step only rank 0's.

    So `__init__` leaves large arrays untouched: untouched zeros take no memory.
    """

    name: ClassVar[str]
    options: ClassVar[tuple[Option, ...]] = ()
    needs_gradients: ClassVar[bool] = False

    k_best = 1
    clock = 0
    """The number of steps taken in all epochs, including steps that made no update."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem = problem
        self.weights = problem.allocate_published(problem.weight_count, np.float32)
        self.published = {"weights": self.weights}
        """What decoding reads: `weights`, and `direction` for Hessian-vector products."""
        self.private: dict[str, Array] = {}
        """The other arrays that a checkpoint must hold."""

    @classmethod
    @abstractmethod
    def bytes_per_weight(cls, settings: Settings) -> int:
        """The bytes that this learner holds per weight, for the memory estimate."""

    def state(self) -> Tree:
        """What a checkpoint stores. The arrays are the learner's own, not copies."""
        return {**self.published, **self.private, "clock": self.clock}

    def restore(self, state: Tree) -> None:
        for name, array in {**self.published, **self.private}.items():
            array[:] = state[name]
        self.clock = state["clock"]

    def write_weights(self, out: Array, part: slice = WHOLE) -> None:
        """Fill a part of `out` with the weights to predict with."""
        out[part] = self.weights[part]


class OnlineLearner(Learner):
    """Steps once per minibatch of records: it finds their `coefficients`, and then `apply`s them.

    One rank finds the coefficients. Every node applies them to its own copy of the weights.
    """

    reads_entries: ClassVar[bool] = True
    """If False, `coefficients` may be given the records' headers without their entries."""
    solves_anywhere: ClassVar[bool] = False
    """If True, `coefficients` keeps no state, so that any rank may call it in place of rank 0."""
    negligible = 0.0
    """The update skips a group of runs whose values are all smaller, so it need not be sent."""

    def scale_at(self, clock: int) -> float:
        """Decoding sees `scale * weights` at this step of the current epoch.

        Ranks that never step also call this, so it may depend on the clock and the settings alone.
        """
        return 1.0

    @abstractmethod
    def coefficients(self, buffer: Array, starts: Array, example_count: int) -> Array:
        """Float64 [records]: the multiple of each record to use at step `self.clock`."""

    @abstractmethod
    def apply(
        self, buffer: Array, starts: Array, coefficients: Array, example_count: int, part: range
    ) -> None:
        """Make step `self.clock`'s change to the weights whose indices are in `part`.

        A weight's new value must not depend on how the weights are cut into parts.
        """

    def step(self, buffer: Array, starts: Array, example_count: int) -> None:
        """Update from the records at `starts`, and advance the clock by one."""
        coefficients = self.coefficients(buffer, starts, example_count)
        self.apply(buffer, starts, coefficients, example_count, range(len(self.weights)))
        self.clock += 1

    def end_epoch(self) -> None:
        """Called while no rank is decoding. It may change every published entry."""


class MeasuringLearner(OnlineLearner):
    """Finds its coefficients from sums over the records' entries, so that ranks can share that."""

    @abstractmethod
    def measure(self, buffer: Array, starts: Array, weights: Array) -> Array:
        """Int64 sums over the entries given, which may be those of one stripe of the weights.

        Integers add up to the same bits however many stripes there are.
        """

    @abstractmethod
    def solve(self, sums: Array, buffer: Array, starts: Array) -> Array:
        """The coefficients, from the total of `measure` over the stripes."""

    def coefficients(self, buffer: Array, starts: Array, example_count: int) -> Array:
        return self.solve(self.measure(buffer, starts, self.weights), buffer, starts)


class BatchLearner(Learner):
    """Takes one iteration per epoch, from the summed loss and gradient of all examples.

    Each rank's learner has one part of the weights, and every array of its state is one or more
    vectors of that length. Its decisions must depend only on sums over all the parts.
    """

    converged = False
    """Whether further iterations would change nothing."""
    stalled = False
    """Whether the objective has stopped falling although the weights are not at an optimum."""
    sum_over_ranks: Callable[[float], float] = float
    """Replaced by a strategy that has several ranks. All their learners must call it together."""

    def precondition(self, scales: Array) -> None:
        """Before the first iteration, take note of the scale of each weight's feature."""

    @property
    @abstractmethod
    def objective(self) -> float:
        """The loss with its penalties at `self.weights`, once an iteration has ended."""

    @abstractmethod
    def iterate(self, evaluate: Callable[[], tuple[float, Array]]) -> None:
        """`evaluate` gives the unregularised loss and float64 gradient at `self.weights`.

        If `evaluate` raises, the state can still be stored, and the next call resumes from it.
        """
