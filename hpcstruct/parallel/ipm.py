"""Iterative parameter mixing (McDonald, Hall & Mann 2010)."""

from typing import Any, ClassVar

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.memory import aligned_zeros
from hpcstruct.core.options import Option
from hpcstruct.core.records import EXAMPLE
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.learners.base import Learner
from hpcstruct.learners.sparse import SparseLearner
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import ShouldPause, Task
from hpcstruct.parallel.online import OnlineStrategy
from hpcstruct.parallel.phases import COMMUNICATING, DECODING, UPDATING, WAITING

EXAMPLES_PER_VOTE = 64


class ParameterMixing(OnlineStrategy):
    """Each rank runs an online epoch on its shard with private weights; then they are mixed.

    Rank r of S takes steps r, r + S, ... of the epoch. Its clock advances by S per step and reads
    the same on every rank. Mixing the averaging accumulators in the same way as the weights
    therefore gives the correct average.
    """

    name = "ipm"
    accepts = SparseLearner
    defaults: ClassVar[Settings] = {"batch_size": 1}
    options = (
        Option(
            "mixing",
            str,
            "uniform",
            "average the ranks' weights equally, or in proportion to each rank's errors",
            choices=("uniform", "errors"),
        ),
    )
    learner: SparseLearner

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        replicas = min(self.team.size, self.step_count)
        self.learner = self.make_learner(aligned_zeros, aligned_zeros, replicas)
        self.by_errors = task.settings["mixing"] == "errors"
        self.steps_unmixed = 0
        self.errors_unmixed = 0

    @classmethod
    def bytes_per_weight(cls, team: Team, learner: type[Learner], settings: Settings) -> int:
        # Twice, because a checkpoint within an epoch mixes a copy.
        return 2 * team.node_size * super().bytes_per_weight(team, learner, settings)

    def start(self, state: Tree | None) -> None:
        super().start(state)
        for array in self._arrays().values():
            self.team.broadcast_array(array)

    def advance(self, epoch: int, should_pause: ShouldPause) -> bool:
        order, team = self.epoch_order(epoch), self.team
        epoch_clock = (epoch - 1) * self.step_count
        failure: HpcstructError | None = None
        steps_per_vote = max(1, EXAMPLES_PER_VOTE // self.batch_size)
        vote = None
        while self.position < self.step_count:
            end = min(self.position + steps_per_vote * team.size, self.step_count)
            try:
                for first in range(self.position, end - team.rank, team.size):
                    self.learner.clock = epoch_clock + first
                    self._step(self.batch(order, first + team.rank))
            except HpcstructError as error:
                failure = failure or error
            self.position = end
            wants_pause = should_pause(end * self.batch_size) or failure is not None
            # Reading each vote one round late spares a fast rank from waiting for a slow one.
            earlier, vote = vote, team.start_vote(wants_pause)
            pause = earlier is not None and earlier()
            self.phases.lap(WAITING)
            if pause:
                break
        if vote is not None:
            vote()
        team.raise_together(failure)
        self.phases.lap(WAITING)
        self.learner.clock = epoch_clock + self.position
        if self.position < self.step_count:
            return False
        self._mix(self._arrays())
        self.phases.lap(COMMUNICATING)
        self.position = self.steps_unmixed = self.errors_unmixed = 0
        team.together(self.learner.end_epoch)
        return True

    def state(self) -> Tree:
        """Within an epoch this mixes a copy, so that checkpoints never alter a run."""
        state = super().state()
        if self.position and self.team.size > 1:
            copies = {name: array.copy() for name, array in self._arrays().items()}
            self._mix(copies)
            state["learner"] |= copies
        return state

    def _step(self, batch: Array) -> None:
        records = self.records
        records.clear()
        self.decode(batch, self.learner.published, self.learner)
        self.phases.lap(DECODING)
        starts = records.starts()
        self.learner.step(records.buffer, starts, len(batch))
        self.steps_unmixed += 1
        if self.by_errors:
            self.errors_unmixed += len(set(records.buffer[starts + EXAMPLE].tolist()))
        self.phases.lap(UPDATING)

    def _arrays(self) -> dict[str, Array]:
        return {**self.learner.published, **self.learner.private}

    def _mix(self, arrays: dict[str, Any]) -> None:
        if self.team.size == 1:
            return
        counts = np.array(self.team.gather_to_all((self.errors_unmixed, self.steps_unmixed > 0)))
        # Weigh the ranks by their errors if any were counted, and otherwise equally among those
        # that took a step.
        shares = next((column for column in counts.T if column.any()), np.ones(self.team.size))
        for array in arrays.values():
            array *= array.dtype.type(shares[self.team.rank] / shares.sum())
            self.team.sum_to_all(array)
