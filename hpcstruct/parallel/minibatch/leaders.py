"""The first rank of each node, when there are several: between tasks it passes on the messages."""

import collections
from abc import ABC, abstractmethod

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.parallel.base import ShouldPause
from hpcstruct.parallel.minibatch import schedule
from hpcstruct.parallel.minibatch.balance import NodeShares
from hpcstruct.parallel.minibatch.exchange import FAILED, PAUSES, Link, Reply, Report
from hpcstruct.parallel.minibatch.pool import COEFFICIENTS
from hpcstruct.parallel.minibatch.worker import Worker
from hpcstruct.parallel.online import OnlineStrategy
from hpcstruct.parallel.phases import COMMUNICATING

_NOTHING = np.zeros(0, np.int32)
_RANKS_TO_SPARE_ONE = 6


def decoding_ranks(node_size: int) -> int:
    """The leader of a large node does not decode, so that no message waits for a long sentence."""
    return node_size - (node_size >= _RANKS_TO_SPARE_ONE)


class Leader(Worker, ABC):
    def __init__(self, strategy: OnlineStrategy, layout: schedule.Layout, link: Link) -> None:
        super().__init__(strategy, layout)
        self._link, self._decodes = (
            link,
            decoding_ranks(self._team.node_size) == self._team.node_size,
        )

    def begin(
        self, position: int, version: int, examples: list[list[Array]], should_pause: ShouldPause
    ) -> None:
        super().begin(position, version, examples, should_pause)
        self._reported = 0
        self._unsent, self._unopened = position, position + len(examples)

    def work(self) -> bool:
        if has_served := self._serve():
            self._strategy.phases.lap(COMMUNICATING)
        has_worked = super().work()
        self.is_finished &= self._is_silent()
        return has_served or has_worked

    @abstractmethod
    def _serve(self) -> bool:
        """Send and receive what is ready. False if nothing was."""

    def _is_silent(self) -> bool:
        return self._link.is_idle

    def _busy_microseconds(self) -> int:
        """The time that the node's decoding ranks have worked since the last call."""
        earlier = self._reported
        self._reported = schedule.read(self._counters, schedule.BUSY_NANOSECONDS) // 1000
        return min(self._reported - earlier, 2**31 - 1)


class Root(Leader):
    """Rank 0. It gathers the nodes' records, solves, and sends the update with the next shards."""

    def __init__(
        self, strategy: OnlineStrategy, layout: schedule.Layout, link: Link, shares: NodeShares
    ) -> None:
        super().__init__(strategy, layout, link)
        self._shares = shares

    def _serve(self) -> bool:
        has_served = False
        for message in self._link.arrivals():
            report, has_served = Report.of(message), True
            self._pool.post(report.step, self._pool.first_node + report.node, report.packets)
            self._shares.busy[report.node] += report.busy_microseconds
            if report.flags:
                flag = schedule.HAS_FAILED if report.flags & FAILED else schedule.WANTS_PAUSE
                schedule.write(self._counters, flag, 1)
            self._finish(schedule.RECEIVE, report.step)
        return has_served

    def _divide(self, step: int) -> list[Array]:
        return self._shares.divide(self._strategy.batch(self.order, step))

    def _go_on(self, step: int) -> list[Array]:
        self._shares.busy[0] += self._busy_microseconds()
        examples, pool = super()._go_on(step), self._pool
        flags = self._flags() & FAILED | PAUSES * (not examples)
        coefficients = pool.item(step, COEFFICIENTS)
        for node in range(1, self._team.node_count):
            reply = Reply(step, flags, coefficients, examples[node] if examples else _NOTHING)
            self._link.send(node, pool.message(step, reply.head(), node))
        self._strategy.phases.lap(COMMUNICATING)
        return examples


class Relay(Leader):
    """The leader of another node. Its SOLVE task takes the coefficients from rank 0's message."""

    def __init__(self, strategy: OnlineStrategy, layout: schedule.Layout, link: Link) -> None:
        super().__init__(strategy, layout, link)
        self._replies: collections.deque[Reply] = collections.deque()

    def _serve(self) -> bool:
        step, waiting = self._unsent, len(self._replies)
        if sends := step < self._unopened and schedule.is_decoded(self._counters, step):
            report = Report(step, self._flags(), self._team.node, self._busy_microseconds())
            self._link.send(0, self._pool.message(step, report.head(), -1))
            self._unsent += 1
        self._replies.extend(map(Reply.of, self._link.arrivals()))
        self._solves = bool(self._replies)
        return sends or len(self._replies) > waiting

    def _is_silent(self) -> bool:
        return super()._is_silent() and self._unsent == self._unopened

    def _solve(self, step: int, _: int) -> None:
        self._pool.post(step, COEFFICIENTS, self._replies[0].coefficients)
        self._pool.post(step, self._pool.first_node, self._replies[0].packets)

    def _go_on(self, step: int) -> list[Array]:
        reply, following = self._replies.popleft(), step + self.layout.delay + 1
        if reply.flags & FAILED:
            schedule.write(self._counters, schedule.HAS_FAILED, 1)
        if not reply.flags & PAUSES:
            self._open(following, reply.examples)
            self._unopened += 1
        elif following < self.layout.steps:
            schedule.write(self._counters, schedule.END, following)
        self._finish(schedule.SOLVE, step)
        return []
