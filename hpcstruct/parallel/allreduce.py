"""Minibatch training of dense layers: each rank takes some shards, and Allreduce sums them."""

import math
from typing import Any, cast

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.learners.adam import Adam, add_in_units
from hpcstruct.learners.base import DivergedError
from hpcstruct.models.base import SHARD_EXAMPLES, DenseModel
from hpcstruct.parallel.base import ShouldPause, Task
from hpcstruct.parallel.minibatch.pipeline import node_part
from hpcstruct.parallel.online import OnlineStrategy
from hpcstruct.parallel.phases import COMMUNICATING, DECODING, UPDATING

_PAUSES, _DIVERGES = -1, -2
"""Two more entries of the sum carry the ranks' votes."""


class Allreduce(OnlineStrategy):
    """A minibatch has the same shards on any ranks, and their gradients are summed as integers.

    So the weights do not depend on the number of ranks. Those of a node share each update.
    """

    name = "minibatch"
    accepts = Adam
    learner: Any

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.learner = self.make_learner(self.team.node_array, self.team.node_array)
        self._total = np.zeros(task.model.weight_count + 2, np.int32)

    def warm_up(self) -> None:
        add_in_units(self._total[:1], np.zeros(1, np.float32), 1.0)
        self.make_learner(np.zeros, np.zeros).step(self._total, slice(1))

    def start(self, state: Tree | None) -> None:
        super().start(state)
        for array in (self.learner.published | self.learner.private).values():
            self.team.broadcast_to_nodes(array)

    def advance(self, epoch: int, should_pause: ShouldPause) -> bool:
        order, team, total, lap = self.epoch_order(epoch), self.team, self._total, self.phases.lap
        while self.position < self.step_count:
            total[:] = 0
            self._add_gradients(self.batch(order, self.position))
            self.position += 1
            total[_PAUSES] = should_pause(self.position * self.batch_size)
            lap(DECODING)
            team.sum_to_all(total)
            lap(COMMUNICATING)
            if total[_DIVERGES]:
                advice = "Train again with --fresh and a lower --learning-rate."
                team.raise_together(
                    DivergedError(f"Training diverged: the loss is not finite. {advice}")
                )
            self.learner.step(total, node_part(team, len(self.learner.weights)))
            team.node_barrier()
            lap(UPDATING)
            if total[_PAUSES] and self.position < self.step_count:
                return False
        self.position = 0
        return True

    def _add_gradients(self, batch: Array) -> None:
        """The examples are dealt to the shards to and fro, longest first."""
        model, count = cast(DenseModel, self.task.model), math.ceil(len(batch) / SHARD_EXAMPLES)
        ordered, turns = batch[np.argsort(-self.costs[batch], kind="stable")], np.arange(len(batch))
        owners = np.minimum(turns % (2 * count), 2 * count - 1 - turns % (2 * count))
        for shard in range(self.team.rank, count, self.team.size):
            seed = self.task.settings["seed"], self.learner.clock, shard
            ids = ordered[owners == shard]
            loss, parts = model.gradient(self.task.examples, ids, self.learner.weights, seed)
            self._total[_DIVERGES] |= not math.isfinite(loss)
            for place, gradient in parts:
                add_in_units(self._total[place], gradient, 2.0**30 / count)
