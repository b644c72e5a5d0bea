"""Synchronous minibatch training (Zhao & Huang 2013)."""

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Tree
from hpcstruct.learners.averaged import StripedLearner
from hpcstruct.learners.base import OnlineLearner
from hpcstruct.learners.sparse import SparseLearner
from hpcstruct.mpi.launch import ranks_outnumber_cores
from hpcstruct.parallel.base import ShouldPause, Task
from hpcstruct.parallel.minibatch import balance
from hpcstruct.parallel.online import OnlineStrategy
from hpcstruct.parallel.phases import DECODING, UPDATING

ADVICE_SECONDS = 2.0
"""Runs that trained for less time than this get no advice, as they have little to gain."""


class Minibatch(OnlineStrategy):
    """Rank 0 scatters shards, all decode, and rank 0's node gathers, updates and broadcasts.

    The update sees the records in example order, so the weights are bit-identical on any
    number of ranks and under any balancing rule.
    """

    name = "minibatch"
    accepts = OnlineLearner
    options = (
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
        team = self.team
        is_split = issubclass(task.learner_class, StripedLearner)
        # A split update has every rank of rank 0's node write to the private arrays.
        private = team.root_node_array if is_split else np.zeros
        self.learner = self.make_learner(team.node_array, private)
        self.rule = balance.RULES.index(task.settings["balance"])
        self._failure: HpcstructError | None = None
        if team.size > 1:
            from hpcstruct.parallel.minibatch.exchange import Exchange

            self.shards = balance.shard_table(team.size, self.batch_size)
            self.exchange = Exchange(team, self.learner, self.shards, self.records, self.phases)

    def warm_up(self) -> None:
        super().warm_up()
        if self.team.size > 1:
            balance.assign_shards(np.zeros(0, np.int32), self.costs, self.rule, self.shards)
            self.exchange.warm_up()

    def start(self, state: Tree | None) -> None:
        super().start(state)
        self._broadcast_published()

    def epoch_order(self, epoch: int) -> Array:
        order, settings = super().epoch_order(epoch), self.task.settings
        if settings["similar_lengths"]:
            lengths = np.diff(self.task.examples["offsets"])
            return balance.group_by_length(order, lengths, self.batch_size)
        return order

    def advance(self, epoch: int, should_pause: ShouldPause) -> bool:
        order = self.epoch_order(epoch)
        if self.team.size == 1:
            self.team.together(lambda: self._work_alone(order, should_pause))
        elif self.team.is_root:
            self._lead(order, should_pause)
        else:
            self._follow(order, should_pause)
        self.team.raise_together(self._failure)
        if self.position < self.step_count:
            return False
        self.position = 0
        self.team.on_root(self.learner.end_epoch)
        if self.learner.needs_gradients:
            self._broadcast_published()
        return True

    def advice(self, phase_seconds: dict[str, float]) -> str | None:
        total = sum(phase_seconds.values())
        lost = phase_seconds["waiting"] + phase_seconds["updating"]
        if self.team.size == 1 or total < ADVICE_SECONDS or 2 * lost <= total:
            return None
        if ranks_outnumber_cores():  # they wait for a free core, and no setting helps with that
            return None
        other = ", or --parallel lockfree," * isinstance(self.learner, SparseLearner)
        return (
            f"The ranks spent {lost / total:.0%} of their time waiting or updating. "
            f"A larger --batch-size{other} would keep them busier."
        )

    def _work_alone(self, order: Array, should_pause: ShouldPause) -> None:
        pause = False
        while self.position < self.step_count and not pause:
            batch = self.batch(order, self.position)
            pause = self._decode_shard(batch, should_pause)
            self.learner.step(self.records.buffer, self.records.starts(), len(batch))
            self.phases.lap(UPDATING)

    def _lead(self, order: Array, should_pause: ShouldPause) -> None:
        if self.rule != balance.NONE:
            order = balance.sort_within_batches(order, self.costs, self.batch_size)
        pause, failure = False, None
        while self.position < self.step_count and not pause and failure is None:
            batch = self.batch(order, self.position)
            balance.assign_shards(batch, self.costs, self.rule, self.shards)
            pause = self._decode_shard(self.exchange.scatter(), should_pause)
            pause, failure = self.exchange.learn(len(batch), pause)
        self.exchange.stop()
        self._failure = self._failure or failure

    def _follow(self, order: Array, should_pause: ShouldPause) -> None:
        while (shard := self.exchange.next_shard()) is not None:
            example_count = len(self.batch(order, self.position))
            self.exchange.learn(example_count, self._decode_shard(shard, should_pause))

    def _decode_shard(self, shard: Array, should_pause: ShouldPause) -> bool:
        self.records.clear()
        try:
            self.decode(shard, self.learner.published, self.learner)
        except HpcstructError as error:
            self._failure = error  # raised later, as the other ranks wait for this step to end
        self.position += 1
        pause = should_pause(self.position * self.batch_size) or self._failure is not None
        self.phases.lap(DECODING)
        return pause

    def _broadcast_published(self) -> None:
        for array in self.learner.published.values():
            self.team.broadcast_to_nodes(array)
