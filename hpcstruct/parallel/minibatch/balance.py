"""Dividing a minibatch among the ranks. The rule affects waiting time, never the weights."""

import numpy as np

from hpcstruct.core.records import sort_by_high_word
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

RULES = ("none", "pairs", "longest-first")
NONE, PAIRS, LONGEST_FIRST = range(3)
BATCHES_PER_BUCKET = 64
_STEPS_PER_SHARE = 16
_SHARE_RATE = 0.5
_LEAST_SHARE = 1e-4


def shard_table(ranks: int, batch_size: int) -> Array:
    """Int32 [ranks, 1 + capacity]: each row is a shard's size, then its example numbers."""
    fair_share = -(-batch_size // ranks)
    return np.zeros((ranks, 1 + min(batch_size, 4 * fair_share + 4)), np.int32)


@kernel
def assign_shards(batch: Array, costs: Array, rule: int, speeds: Array, shards: Array) -> None:
    """Fill a `shard_table` from `batch`, which holds int32 example numbers.

    PAIRS joins the i-th longest with the i-th shortest and assigns the pairs round-robin (Zhao &
    Huang 2013). LONGEST_FIRST gives each example to the shard that would finish it first (Graham
    1969), at its entry of `speeds`. NONE cuts the batch into equal consecutive parts. Under the
    first two rules, the first shards hold the longest examples. O(batch * shards).
    """
    count, capacity = len(shards), shards.shape[1] - 1
    keys = np.empty(len(batch), np.int64)
    for place, example in enumerate(batch):
        # The bits of a positive float32 are in the same order as its value.
        keys[place] = (2**31 - 1 - np.float32(costs[example]).view(np.int32)) << 32 | place
    if rule != NONE:
        keys = sort_by_high_word(keys)
    loads = np.zeros(count)
    for shard in range(count):
        shards[shard, 0] = 0
    for place, key in enumerate(keys):
        example = batch[key & 0xFFFFFFFF]
        if rule == NONE:
            chosen = place * count // len(batch)
        elif rule == PAIRS:
            chosen = min(place, len(batch) - 1 - place) % count
        else:
            chosen, soonest = -1, np.inf
            for shard in range(count):
                finish = (loads[shard] + costs[example]) / speeds[shard]
                if shards[shard, 0] < capacity and (chosen < 0 or finish < soonest):
                    chosen, soonest = shard, finish
            loads[chosen] += costs[example]
        shards[chosen, 0] += 1
        shards[chosen, shards[chosen, 0]] = example


class NodeShares:
    """Divides minibatches among the nodes, giving less to a node whose ranks have been busier.

    Rank 0's node also makes the updates, and nodes may differ in speed.
    """

    def __init__(self, decoding_ranks: list[int], batch_size: int, costs: Array) -> None:
        self._ranks, self._costs = np.array(decoding_ranks, np.float64), costs
        self._speeds = self._ranks.copy()
        self._table = np.zeros((len(decoding_ranks), 1 + batch_size), np.int32)
        self._steps = 0
        self.busy = [0] * len(decoding_ranks)
        """The time that each node's decoding ranks have worked since the shares last moved."""

    def divide(self, batch: Array) -> list[Array]:
        """Each node's examples, as views that the next call overwrites."""
        self._steps += 1
        if self._steps >= _STEPS_PER_SHARE and all(self.busy):
            loads = np.array(self.busy) / self._ranks
            self._speeds *= np.clip(loads.mean() / loads, 0.5, 2) ** _SHARE_RATE
            self._speeds = np.maximum(self._speeds / self._speeds.sum(), _LEAST_SHARE)
            self._steps, self.busy = 0, [0] * len(self.busy)
        assign_shards(batch, self._costs, LONGEST_FIRST, self._speeds, self._table)
        return [row[1 : 1 + row[0]] for row in self._table]


def group_by_length(order: Array, lengths: Array, batch_size: int) -> Array:
    """Regroup a shuffled order so that the examples of a minibatch are of similar lengths.

    Examples are sorted only within buckets of `BATCHES_PER_BUCKET` minibatches, so that different
    ones share a minibatch in each epoch. The minibatches are then shuffled, by a hash of their
    first examples.
    """
    places = np.arange(len(order) - len(order) % batch_size)
    buckets = places // (BATCHES_PER_BUCKET * batch_size)
    batches = np.lexsort((lengths[order[places]], buckets)).reshape(-1, batch_size)
    batch_order = np.argsort(order[batches[:, 0]] * np.int64(0x9E3779B1) % 2**32)
    return np.concatenate([order[batches[batch_order].ravel()], order[len(places) :]])
