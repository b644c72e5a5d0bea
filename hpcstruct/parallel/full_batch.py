"""One minibatch of all examples: every rank sums its shard's gradient, and rank 0 steps."""

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.types import Array, Tree
from hpcstruct.learners.base import BatchLearner, Problem
from hpcstruct.models.base import ProbabilisticModel
from hpcstruct.parallel.base import ShouldPause, Strategy, Task
from hpcstruct.parallel.phases import COMMUNICATING, DECODING, UPDATING, WAITING

_EVALUATE, _ENDED, _INTERRUPTED = range(3)
_LOSS, _PAUSE_VOTES, _FAILURES = -3, -2, -1
"""Places after the gradient in the summed array, so that one Allreduce carries everything."""


class _InterruptedError(Exception):
    """Leaves the learner's line search, which the next call of `iterate` resumes."""


class FullBatch(Strategy):
    """An epoch is one iteration of the learner.

    The order of summation depends on the number of ranks, so results agree only to rounding.
    """

    name = "minibatch"
    accepts = BatchLearner
    learner: BatchLearner

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        assert issubclass(task.learner_class, BatchLearner)
        assert isinstance(task.model, ProbabilisticModel)
        self._model = task.model
        weight_count, count = task.model.weight_count, task.example_count
        problem = Problem(weight_count, count, count, allocate_published=self.team.node_array)
        self.learner = task.learner_class(problem, task.settings)
        self._shard = shard_of(self.costs, self.team.rank, self.team.size)
        self._sums = np.zeros(weight_count + 3)
        self._command = np.zeros(1, np.int64)
        self._evaluations = 0
        self._failure: HpcstructError | None = None

    @classmethod
    def bytes_per_weight(cls, task: Task) -> int:
        return super().bytes_per_weight(task) + 8 * task.team.node_size

    def warm_up(self) -> None:
        cheapest = np.array([np.argmin(self.costs)], np.int32)
        self._model.add_gradient(
            self.task.examples, cheapest, self.learner.weights, self._sums[:_LOSS]
        )

    def start(self, state: Tree | None) -> None:
        self.team.on_root(lambda: self._start_root(state))

    def advance(self, epoch: int, should_pause: ShouldPause) -> bool:
        if self.team.is_root:
            command = self._broadcast_command(self._iterate(should_pause))
        else:
            while (command := self._broadcast_command(_EVALUATE)) == _EVALUATE:
                self._sum_gradients(should_pause)
        if command == _INTERRUPTED:
            self.team.together(self._raise_failure)
        return command == _ENDED

    def state(self) -> Tree:
        return {"learner": self.learner.state(), "evaluations": self._evaluations}

    def epoch_facts(self) -> Tree:
        return {"objective": self.learner.objective, "passes": self._evaluations}

    def _start_root(self, state: Tree | None) -> None:
        if state is None:
            self._model.initial_weights(self.task.examples, self.learner.weights)
        else:
            self.learner.restore(state["learner"])
            self._evaluations = state["evaluations"]
        self.converged = self.learner.converged

    def _iterate(self, should_pause: ShouldPause) -> int:
        """Run one iteration on rank 0, and return the command that ends it on the other ranks.

        A pause takes effect only after an evaluation, so every call makes progress.
        """
        self._sums[_PAUSE_VOTES] = 0

        def evaluate() -> tuple[float, Array]:
            if self._sums[_PAUSE_VOTES]:
                raise _InterruptedError
            self._broadcast_command(_EVALUATE)
            self._sum_gradients(should_pause)
            if self._sums[_FAILURES]:
                raise _InterruptedError
            self._evaluations += 1
            return float(self._sums[_LOSS]), self._sums[:_LOSS]

        try:
            self.learner.iterate(evaluate)
        except _InterruptedError:
            return _INTERRUPTED
        except HpcstructError as error:
            self._failure = error
            return _INTERRUPTED
        self.converged = self.learner.converged
        return _ENDED

    def _broadcast_command(self, command: int) -> int:
        """Return rank 0's command on every rank. `_EVALUATE` also sends the current weights."""
        self._command[0] = command
        self.team.broadcast_array(self._command)
        self.phases.lap(UPDATING if self.team.is_root else WAITING)
        if self._command[0] == _EVALUATE:
            self.team.broadcast_to_nodes(self.learner.weights)
            self.phases.lap(COMMUNICATING)
        return int(self._command[0])

    def _sum_gradients(self, should_pause: ShouldPause) -> None:
        sums = self._sums
        sums.fill(0)
        try:
            sums[_LOSS] = self._model.add_gradient(
                self.task.examples, self._shard, self.learner.weights, sums[:_LOSS]
            )
        except HpcstructError as error:
            self._failure = error
            sums[_FAILURES] = 1
        sums[_PAUSE_VOTES] = should_pause(self.task.example_count)
        self.phases.lap(DECODING)
        self.team.rest()
        self.phases.lap(WAITING)
        self.team.sum_to_all(sums)
        self.phases.lap(COMMUNICATING)

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure


def shard_of(costs: Array, rank: int, size: int) -> Array:
    """The rank's int32 example numbers: a consecutive range with about 1 / size of the cost."""
    middles = np.cumsum(costs) - costs / 2
    owners = np.minimum(middles * size // (costs.sum() or 1), size - 1)
    return np.flatnonzero(owners == rank).astype(np.int32)
