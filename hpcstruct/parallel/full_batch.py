"""One minibatch of all examples. Each rank sums a shard's gradient and steps a part."""

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.learners.base import BatchLearner, Learner, Problem
from hpcstruct.models.base import ProbabilisticModel
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import ShouldPause, Strategy, Task
from hpcstruct.parallel.partition import partition_of
from hpcstruct.parallel.phases import COMMUNICATING, DECODING, UPDATING, WAITING


class _InterruptedError(Exception):
    """Leaves the learner's line search, which the next call of `iterate` resumes."""


class FullBatch(Strategy):
    """An epoch is one iteration of the learner.

    Every rank runs the learner on its own part of the weights. All see the same sums, so all
    take the same decisions. The order of summation depends on the number of ranks, so results
    agree only to rounding.
    """

    name = "minibatch"
    accepts = BatchLearner
    learner: BatchLearner

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        assert isinstance(task.model, ProbabilisticModel)
        self._model, team, length = task.model, self.team, task.model.weight_count
        self._partition = partition = partition_of(length, team)
        self._weights = team.node_array(length, np.float32)
        self._gradient = team.node_array(length, np.float64)
        self._shard_gradient = self._gradient if team.is_node_leader else np.zeros(length)
        self._shard = shard_of(self.costs, team.rank, team.size)
        self.learner = self._make_learner(self._weights[partition.own])
        self.learner.sum_over_ranks = lambda part: partition.sum_numbers(part)[0]
        self._evaluations = 0

    @classmethod
    def bytes_per_weight(cls, team: Team, learner: type[Learner], settings: Settings) -> int:
        whole = super().bytes_per_weight(team, learner, settings)
        # Rank 0 also holds all the parts while it writes or reads a checkpoint.
        gathered = whole if team.size > 1 and team.node == 0 else 0
        return -(-whole * team.node_size // team.size) + gathered + 8 * team.node_size

    def warm_up(self) -> None:
        cheapest = np.array([np.argmin(self.costs)], np.int32)
        self.task.pager.check(cheapest)
        self._model.add_gradient(self.task.examples, cheapest, self._weights, self._shard_gradient)
        # Two iterations on a parabola run all of the learner's kernels.
        point = np.zeros(1, np.float32)
        learner = self._make_learner(point)
        for _ in range(2):
            learner.iterate(lambda: (float(point[0] - 9) ** 2, 2 * (point - np.full(1, 9.0))))

    def start(self, state: Tree | None) -> None:
        own = self._partition.scatter(self.team.on_root(lambda: self._whole_start(state)) or {})
        self._evaluations = own.pop("evaluations")
        if "clock" in own:
            self.learner.restore(own)
        else:
            self.learner.weights[:] = own["weights"]
            if own["scales"] is not None:
                self.learner.precondition(own["scales"])
        self.converged = self.learner.converged
        self._partition.publish(self._weights)

    def advance(self, epoch: int, should_pause: ShouldPause) -> bool:
        """A pause takes effect only after an evaluation, so every call makes progress."""
        votes, failure, has_ended = 0.0, None, False

        def evaluate() -> tuple[float, Array]:
            nonlocal votes, failure
            if votes:
                raise _InterruptedError
            self._publish_weights()
            loss = 0.0
            try:
                loss = self._add_shard()
            except HpcstructError as error:
                failure = error
            vote = should_pause(self.task.example_count)
            self.phases.lap(DECODING)
            self.team.rest()
            self.phases.lap(WAITING)
            loss, votes, failures = self._partition.sum_numbers(loss, vote, failure is not None)
            if failures:
                raise _InterruptedError
            self._partition.sum_vectors(self._gradient, self._shard_gradient)
            self.phases.lap(COMMUNICATING)
            self._evaluations += 1
            return loss, self._gradient[self._partition.own]

        try:
            self.learner.iterate(evaluate)
            has_ended = True
        except _InterruptedError:
            pass
        except HpcstructError as error:
            failure = error
        self.phases.lap(UPDATING)
        self.team.raise_together(failure)
        self.converged = self.learner.converged
        if self.converged:  # The last point evaluated may have been rejected.
            self._publish_weights()
        return has_ended

    def state(self) -> Tree:
        whole = self._partition.gather(self.learner.state())
        return {"learner": whole, "evaluations": self._evaluations}

    def write_weights(self, out: Array) -> None:
        if self.team.is_root:
            out[:] = self._weights

    def epoch_facts(self) -> Tree:
        facts = {"objective": self.learner.objective, "passes": self._evaluations}
        return facts | ({"stalled": True} if self.learner.stalled else {})

    def _make_learner(self, weights: Array) -> BatchLearner:
        task, count = self.task, self.task.example_count
        assert issubclass(task.learner_class, BatchLearner)
        problem = Problem(len(weights), count, count, allocate_published=lambda *_: weights)
        return task.learner_class(problem, task.settings)

    def _whole_start(self, state: Tree | None) -> Tree:
        """What rank 0 scatters: a learner's state, or else the first weights and their scales."""
        if state is not None:
            return state["learner"] | {"evaluations": state["evaluations"]}
        self._model.initial_weights(self.task.examples, self._weights)
        scales = self._model.feature_scales(self.task.examples)
        return {"weights": self._weights, "scales": scales, "evaluations": 0}

    def _publish_weights(self) -> None:
        self.phases.lap(UPDATING)
        self._partition.publish(self._weights)
        self.phases.lap(COMMUNICATING)

    def _add_shard(self) -> float:
        self._shard_gradient.fill(0)
        return sum(
            self._model.add_gradient(self.task.examples, ids, self._weights, self._shard_gradient)
            for ids in self.task.pager.in_order(self._shard)
        )


def shard_of(costs: Array, rank: int, size: int) -> Array:
    """The rank's int32 example numbers: a consecutive range with about 1 / size of the cost."""
    middles = np.cumsum(costs) - costs / 2
    owners = np.minimum(middles * size // (costs.sum() or 1), size - 1)
    return np.flatnonzero(owners == rank).astype(np.int32)
