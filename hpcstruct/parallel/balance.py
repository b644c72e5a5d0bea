"""Dealing a minibatch to the ranks. No rule changes the weights, only the waiting."""

import numpy as np

from hpcstruct.core.compiled import kernel
from hpcstruct.core.types import Array

RULES = ("none", "pairs", "longest-first")
NONE, PAIRS, LONGEST_FIRST = range(3)


def shard_table(ranks: int, batch_size: int) -> Array:
    """Int32 [ranks, 1 + capacity]: each row is a shard's size, then its example numbers."""
    fair_share = -(-batch_size // ranks)
    return np.zeros((ranks, 1 + min(batch_size, 4 * fair_share + 4)), np.int32)


@kernel
def deal(batch: Array, costs: Array, rule: int, shards: Array) -> None:
    """Fill a `shard_table` from `batch`, int32 example numbers by falling cost.

    PAIRS joins the i-th longest with the i-th shortest and deals the pairs in turn (Zhao &
    Huang 2013). LONGEST_FIRST gives each example to the rank with the least work so far
    (Graham 1969). NONE cuts the batch, in any order, into equal runs. O(batch * ranks).
    """
    ranks, capacity = len(shards), shards.shape[1] - 1
    loads = np.zeros(ranks)
    for rank in range(ranks):
        shards[rank, 0] = 0
    for place, example in enumerate(batch):
        if rule == NONE:
            chosen = place * ranks // len(batch)
        elif rule == PAIRS:
            chosen = min(place, len(batch) - 1 - place) % ranks
        else:
            chosen = -1
            for rank in range(ranks):
                if shards[rank, 0] < capacity and (chosen < 0 or loads[rank] <= loads[chosen]):
                    chosen = rank
            loads[chosen] += costs[example]
        shards[chosen, 0] += 1
        shards[chosen, shards[chosen, 0]] = example


def sort_within_batches(order: Array, costs: Array, batch_size: int) -> Array:
    """The epoch's order with each minibatch arranged by falling cost."""
    return order[np.lexsort((-costs[order], np.arange(len(order)) // batch_size))]
