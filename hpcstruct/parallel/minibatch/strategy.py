"""Minibatch training (Zhao & Huang 2013), in which updates may lag by a fixed delay."""

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.records import USED, Records, starts_in_example_order
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.learners.base import Learner, OnlineLearner
from hpcstruct.learners.sparse import SparseLearner
from hpcstruct.mpi.launch import ranks_outnumber_cores
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import ShouldPause, Task
from hpcstruct.parallel.minibatch import balance
from hpcstruct.parallel.minibatch.pipeline import Pipeline, copy_count, node_part, warm_up_tasks
from hpcstruct.parallel.online import OnlineStrategy
from hpcstruct.parallel.phases import DECODING, UPDATING

ADVICE_SECONDS = 2.0
"""Runs that trained for less time than this get no advice, as they have little to gain."""


class Minibatch(OnlineStrategy):
    """Rank 0 scatters shards, all decode, and rank 0's node gathers, updates and broadcasts.

    The update sees the records in example order, so the weights are bit-identical on any
    number of ranks and nodes and under any balancing rule.
    """

    name = "minibatch"
    accepts = OnlineLearner
    options = (
        Option(
            "delay",
            int,
            0,
            "how many more minibatches are decoded before one's update is made; "
            "above 0, ranks need not wait for updates or messages",
            minimum=0,
            maximum=16,
        ),
        Option(
            "balance",
            str,
            "longest-first",
            "how a minibatch is divided among the ranks; it never changes the weights",
            choices=balance.RULES,
            may_change=True,
        ),
        Option(
            "similar_lengths", bool, False, "fill each minibatch with examples of similar length"
        ),
    )

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        team, self.delay = self.team, task.settings["delay"]
        # The other nodes repeat each update. A sparse one needs only the weights for that.
        self._is_sparse = issubclass(task.learner_class, SparseLearner)
        private = team.root_node_array if self._is_sparse else team.node_array
        self.learner = self.make_learner(team.node_array, private)
        self._pending: list[Array] = []
        """On rank 0, the records of the steps just before `position` that await their update."""
        self._pipeline = None if team.size == 1 else Pipeline(self)

    @classmethod
    def bytes_per_weight(cls, team: Team, learner: type[Learner], settings: Settings) -> int:
        return super().bytes_per_weight(team, learner, settings) + 4 * (
            copy_count(team, learner, settings) - 1
        )

    def warm_up_sharing(self) -> None:
        if self.team.size > 1:
            warm_up_tasks()

    def start(self, state: Tree | None) -> None:
        super().start(state)
        pending = (state or {}).get("pending", {})
        self._pending = [pending[str(place)] for place in range(len(pending))]
        needed = self.learner.published | ({} if self._is_sparse else self.learner.private)
        for array in needed.values():
            self.team.broadcast_to_nodes(array)

    def state(self) -> Tree:
        pending = {str(place): each[: each[USED]] for place, each in enumerate(self._pending)}
        return super().state() | {"pending": pending}

    def write_weights(self, out: Array) -> None:
        if self.team.node == 0:
            self.learner.write_weights(out, node_part(self.team, len(out)))
            self.team.node_barrier()

    def epoch_order(self, epoch: int) -> Array:
        order, settings = super().epoch_order(epoch), self.task.settings
        if settings["similar_lengths"]:
            lengths = np.diff(self.task.examples["offsets"])
            return balance.group_by_length(order, lengths, self.batch_size)
        return order

    def advance(self, epoch: int, should_pause: ShouldPause) -> bool:
        team = self.team
        if self._pipeline is None:
            team.together(lambda: self._work_alone(self.epoch_order(epoch), should_pause))
        else:
            self._pending = self._pipeline.advance(epoch, self._pending, should_pause)
        if self.position < self.step_count:
            return False
        self.position = 0
        team.together(lambda: self.learner.end_epoch() if team.is_node_leader else None)
        return True

    def advice(self, phase_seconds: dict[str, float]) -> str | None:
        total = sum(phase_seconds.values())
        lost = phase_seconds["waiting"] + phase_seconds["updating"]
        if self.team.size == 1 or total < ADVICE_SECONDS or 2 * lost <= total:
            return None
        if ranks_outnumber_cores():  # they wait for a free core, and no setting helps with that
            return None
        other = ", or --parallel lockfree," if self._is_sparse else ""
        return (
            f"The ranks spent {lost / total:.0%} of their time waiting or updating. "
            f"A larger --batch-size{other} would keep them busier."
        )

    def _work_alone(self, order: Array, should_pause: ShouldPause) -> None:
        """The algorithm itself. One copy of the weights is enough, as the records wait instead."""
        records, learner, pending = self.records, self.learner, self._pending
        spare, pause = [], False
        while self.position < self.step_count and not pause:
            records.clear()
            self.decode(self.batch(order, self.position), learner.published, learner)
            pending.append(records.buffer)
            self.position += 1
            pause = should_pause(self.position * self.batch_size)
            self.phases.lap(DECODING)
            while len(pending) > (self.delay if self.position < self.step_count else 0):
                example_count = len(self.batch(order, self.position - len(pending)))
                spare.append(buffer := pending.pop(0))
                learner.step(buffer, starts_in_example_order(buffer), example_count)
            records.buffer = spare.pop() if spare else Records().buffer
            self.phases.lap(UPDATING)
