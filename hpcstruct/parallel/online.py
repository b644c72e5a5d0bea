"""What the strategies for online learners share: cutting an epoch into steps, and decoding."""

from typing import Any, cast

import numpy as np

from hpcstruct.core.records import Records
from hpcstruct.core.shuffle import Windows
from hpcstruct.core.types import Array, Tree
from hpcstruct.learners.base import Allocate, OnlineLearner, Problem
from hpcstruct.models.base import MarginModel, ProbabilisticModel
from hpcstruct.parallel.base import Strategy, Task

_EXAMPLES_TO_CHOOSE_FROM = 10_000


class OnlineStrategy(Strategy):
    """An epoch is a shuffled order cut into `step_count` minibatches.

    Every strategy pauses with exactly the first `position` of them done, so a checkpoint
    means the same to any number of ranks.
    """

    learner: OnlineLearner
    delay = 0
    """How many updates are made between the decoding of a step and its own update."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.batch_size: int = min(task.settings["batch_size"], task.example_count)
        self.step_count = -(-task.example_count // self.batch_size)
        self.position = 0
        self.records = Records()

    def make_learner(self, published: Allocate, private: Allocate, replicas: int = 1) -> Any:
        task = self.task
        sizes = task.model.weight_count, task.example_count, self.batch_size
        sites = int(task.examples["offsets"][-1])
        problem = Problem(*sizes, published, private, sites, replicas, self.delay)
        return task.learner_class(problem, task.settings)

    def warm_up(self) -> None:
        learner = self.make_learner(np.zeros, np.zeros)
        self.records.clear()
        # Take an example of median cost. The cheapest may be too short to get wrong, and then
        # the update's kernels would not run.
        some = self.costs[:_EXAMPLES_TO_CHOOSE_FROM]
        typical = np.argsort(some)[len(some) // 2 :][:1].astype(np.int32)
        self.decode(typical, learner.published, learner)
        learner.step(self.records.buffer, self.records.starts(), 1)

    def start(self, state: Tree | None) -> None:
        if state is not None:
            self.learner.restore(state["learner"])
            self.position = state["position"]
        elif self.team.is_root:
            self.task.model.initial_weights(self.task.examples, self.learner.weights)
        self.position, self.learner.clock = self.team.broadcast((self.position, self.learner.clock))

    def state(self) -> Tree:
        return {"learner": self.learner.state(), "position": self.position}

    def epoch_order(self, epoch: int) -> Array:
        settings = self.task.settings
        windows = Windows(self.task.examples["offsets"], settings.get("shuffle_window", 0))
        return windows.order(settings["seed"], epoch)

    def batch(self, order: Array, step: int) -> Array:
        return order[step * self.batch_size : (step + 1) * self.batch_size]

    def decode(self, ids: Array, published: dict[str, Array], learner: OnlineLearner) -> None:
        """Append the examples' records, of the kind that the learner takes."""
        model, examples, weights = self.task.model, self.task.examples, published["weights"]
        self.task.pager.check(ids)
        if learner.needs_gradients:
            scale, direction = learner.scale_at(learner.clock), published.get("direction")
            gradients = cast(ProbabilisticModel, model).gradients
            gradients(examples, ids, weights, scale, direction, self.records)
        else:
            constraints = cast(MarginModel, model).constraints
            constraints(examples, ids, weights, learner.k_best, self.records)
