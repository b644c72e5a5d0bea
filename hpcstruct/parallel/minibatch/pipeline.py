"""Minibatch training on several ranks: sizing the tasks, and starting and ending the workers."""

import collections

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.records import Records
from hpcstruct.core.types import Array, Settings
from hpcstruct.jit.compiled import kernel
from hpcstruct.learners.base import Learner, MeasuringLearner
from hpcstruct.learners.sparse import SparseLearner
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import ShouldPause
from hpcstruct.parallel.minibatch import balance, pool, schedule
from hpcstruct.parallel.minibatch.exchange import Link
from hpcstruct.parallel.minibatch.leaders import Relay, Root, decoding_ranks
from hpcstruct.parallel.minibatch.worker import Worker
from hpcstruct.parallel.online import OnlineStrategy
from hpcstruct.parallel.packets import Packing
from hpcstruct.parallel.phases import COMMUNICATING, UPDATING, WAITING

_EXAMPLES_PER_STRIPE = 4
_EXAMPLES_PER_SHARD = 32
"""A large share is taken in turns, so its records stay in cache and a slow rank takes fewer."""


def copy_count(team: Team, learner: type[Learner], settings: Settings) -> int:
    """A node's copies of the weights. With one, its ranks must all finish a step before an update.

    Each further copy lets them run a step further apart, and costs one more addition of each
    record. Gradients are so large that this would cost more than the waiting.
    """
    if learner.needs_gradients or not issubclass(learner, SparseLearner):
        return 1
    return min(settings["delay"] + 1, team.node_size, 3)


def lay_out(strategy: OnlineStrategy, node_sizes: list[int]) -> schedule.Layout:
    team, learner, batch_size = strategy.team, strategy.learner, strategy.batch_size
    stripes = max(node_sizes)
    if isinstance(learner, SparseLearner):
        stripes = max(1, min(stripes, batch_size // _EXAMPLES_PER_STRIPE))
    ranks = team.node_size if team.node_count == 1 else decoding_ranks(team.node_size)
    turns = max(batch_size // (team.size * _EXAMPLES_PER_SHARD), 1) if team.size > 1 else 1
    return schedule.Layout(
        steps=strategy.step_count,
        delay=strategy.delay,
        copies=copy_count(team, type(learner), strategy.task.settings),
        shards=min(ranks * turns, batch_size),
        stripes=stripes,
        measures=stripes if team.node == 0 and isinstance(learner, MeasuringLearner) else 0,
        messages=team.node_count - 1 if team.node == 0 else 0,
    )


class Pipeline:
    """Every method is called on all ranks together."""

    def __init__(self, strategy: OnlineStrategy) -> None:
        self._strategy = strategy
        self._team = team = strategy.team
        sizes = collections.Counter(team.gather_to_all(team.node))
        node_sizes = [sizes[node] for node in range(team.node_count)]
        layout = lay_out(strategy, node_sizes)
        # Nodes may differ in their number of copies, so each makes those on its own.
        self.worker = team.together(lambda: self._make_worker(layout, node_sizes))

    def _make_worker(self, layout: schedule.Layout, node_sizes: list[int]) -> Worker:
        team, strategy = self._team, self._strategy
        if team.node_count == 1 or not team.is_node_leader:
            return Worker(strategy, layout)
        link = Link(team.leaders)  # type: ignore[attr-defined]
        if not team.is_root:
            return Relay(strategy, layout, link)
        ranks = list(map(decoding_ranks, node_sizes))
        shares = balance.NodeShares(ranks, strategy.batch_size, strategy.costs)
        return Root(strategy, layout, link, shares)

    def advance(self, epoch: int, pending: list[Array], should_pause: ShouldPause) -> list[Array]:
        """Move the strategy's position and its learner's clock on; return the pending records."""
        team, strategy, worker = self._team, self._strategy, self.worker
        learner, position, lap = strategy.learner, strategy.position, strategy.phases.lap
        version, examples = position - len(pending), []
        if team.is_root:
            worker.order[:] = strategy.epoch_order(epoch)
            examples = worker.first_examples(position, version)
        self.fill_copies()
        lap(UPDATING)
        version, examples = team.broadcast((version, examples))
        epoch_clock = learner.clock - version
        worker.begin(position, version, examples, should_pause)
        team.node_barrier()
        lap(WAITING)

        worker.post_pending(pending)
        worker.run()
        team.raise_together(worker.failure)
        lap(WAITING)
        strategy.position, learner.clock = worker.position, epoch_clock + worker.version
        if (newest := worker.copy_of(worker.version)) is not learner.published:
            self._copy(newest["weights"], learner.weights)
        team.node_barrier()
        if team.node_count > 1:
            self._compare_nodes()
        lap(COMMUNICATING)
        return worker.pending() if team.is_root else []

    def fill_copies(self) -> None:
        for copy in self.worker.copies[1:]:
            self._copy(self._strategy.learner.weights, copy["weights"])

    def _copy(self, source: Array, target: Array) -> None:
        part = node_part(self._team, len(source))
        target[part] = source[part]

    def _compare_nodes(self) -> None:
        team, total = self._team, 0
        for array in self._strategy.learner.published.values():
            part = node_part(team, len(array))
            total += int(_checksum(array[part].view(np.uint32), part.start))
        sums = [0] * team.node_count
        for node, each in team.gather_to_all((team.node, total)):
            sums[node] = (sums[node] + each) % 2**64
        if differing := [node for node, each in enumerate(sums) if each != sums[0]]:
            team.raise_together(
                HpcstructError(
                    f"The weights on node {differing[0]} (counting from 0) no longer equal rank "
                    "0's, so its memory or its network may be faulty. Run the same command on "
                    "other nodes: it goes on from the last checkpoint."
                )
            )


def node_part(team: Team, length: int) -> slice:
    """This rank's part of an array that the ranks of its node divide evenly."""
    return slice(*(length * (team.node_rank + end) // team.node_size for end in (0, 1)))


@kernel
def _checksum(words: Array, first: int) -> np.uint64:
    """A sum, modulo 2^64, of each uint32 word times an odd number that depends on its index."""
    total = np.uint64(0)
    for place in range(len(words)):
        total += np.uint64(words[place]) * np.uint64(np.uint32(2 * (first + place) + 1))
    return total


def warm_up_tasks() -> None:
    """Run each kernel of the tasks once, on private arrays."""
    layout, buffer = schedule.Layout(1, 0, 1, 1, 1, 0, 0), Records().buffer
    counters = schedule.new_counters(layout, np.zeros)
    schedule.restart(counters, layout, 0, 0)
    schedule.open_step(counters, 0, 1, 0)
    schedule.write(counters, schedule.WANTS_PAUSE, schedule.read(counters, schedule.END))
    schedule.finish(counters, schedule.claim(counters, 0, True, True)[0], 0, 0)
    schedule.is_decoded(counters, 0)
    schedule.reserve(counters, 0, 0)
    spare = pool.Pool(Team(), layout, counters, 1)
    packing = Packing(1, False, 0.0)
    spare.post(0, spare.first_shard, packing.pack(buffer, np.zeros(0, np.int64)))
    packing.unpack(*spare.records(0), 0, 1, buffer)
    spare.summed(0, 1)
    spare.message(0, buffer, 0)
    balance.NodeShares([1], 1, np.ones(1)).divide(np.zeros(1, np.int32))
    _checksum(np.zeros(1, np.uint32), 0)
