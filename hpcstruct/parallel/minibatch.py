"""Synchronous minibatch training (Zhao & Huang 2013)."""

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Tree
from hpcstruct.learners.base import OnlineLearner
from hpcstruct.parallel import balance
from hpcstruct.parallel.base import ShouldPause, Task
from hpcstruct.parallel.online import OnlineStrategy
from hpcstruct.parallel.phases import DECODING, UPDATING


class Minibatch(OnlineStrategy):
    """Rank 0 scatters shards, all decode, and rank 0 gathers, updates and broadcasts.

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
            "how a minibatch is dealt to the ranks",
            choices=balance.RULES,
        ),
    )

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.learner = self.make_learner(self.team.node_array, np.zeros)
        self.rule = balance.RULES.index(task.settings["balance"])
        if self.team.size > 1:
            from hpcstruct.parallel.exchange import Exchange

            self.shards = balance.shard_table(self.team.size, self.batch_size)
            self.exchange = Exchange(self.team, self.shards, self.records, self.phases)

    def start(self, state: Tree | None) -> None:
        super().start(state)
        self._spread_published()

    def advance(self, epoch: int, should_pause: ShouldPause) -> bool:
        failure = None
        if self.team.is_root:
            failure = self._lead(self.epoch_order(epoch), should_pause)
            if self.team.size > 1:
                self.exchange.dismiss(after_failure=failure is not None)
        else:
            self._follow(should_pause)
        self.team.raise_together(failure)
        if self.position < self.step_count:
            return False
        self.position = 0
        self.team.on_root(self.learner.end_epoch)
        self._spread_published()
        return True

    def _lead(self, order: Array, should_pause: ShouldPause) -> HpcstructError | None:
        """Return the learner's failure, if any, for all ranks to raise."""
        learner, records, lap = self.learner, self.records, self.phases.lap
        has_company = self.team.size > 1
        if has_company and self.rule != balance.NONE:
            order = balance.sort_within_batches(order, self.costs, self.batch_size)
        pause = False
        while self.position < self.step_count and not pause:
            shard = batch = self.batch(order, self.position)
            if has_company:
                balance.deal(batch, self.costs, self.rule, self.shards)
                shard = self.exchange.scatter()
            records.clear()
            self.decode(shard, learner.published, learner)
            lap(DECODING)
            if has_company:
                pause = self.exchange.gather()
            starts = records.starts()
            try:
                learner.step(records.buffer, starts, len(batch))
            except HpcstructError as error:
                return error
            lap(UPDATING)
            if self.team.node_count > 1:
                self.exchange.send_changes(learner, learner.changed(records.buffer, starts))
            self.position += 1
            pause |= should_pause(self.position * self.batch_size)
        return None

    def _follow(self, should_pause: ShouldPause) -> None:
        learner, exchange = self.learner, self.exchange
        while (shard := exchange.next_shard()) is not None:
            self.records.clear()
            self.decode(shard, learner.published, learner)
            self.phases.lap(DECODING)
            self.position += 1
            learner.clock += 1
            exchange.send_records(should_pause(self.position * self.batch_size))
            if self.team.node_count > 1:
                exchange.receive_changes(learner)

    def _spread_published(self) -> None:
        for array in self.learner.published.values():
            self.team.spread(array)
