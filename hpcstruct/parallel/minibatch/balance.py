"""Dividing a minibatch among the ranks. The rule affects waiting time, never the weights."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

RULES = ("none", "pairs", "longest-first")
NONE, PAIRS, LONGEST_FIRST = range(3)
BATCHES_PER_BLOCK = 64


def shard_table(ranks: int, batch_size: int) -> Array:
    """Int32 [ranks, 1 + capacity]: each row is a shard's size, then its example numbers."""
    fair_share = -(-batch_size // ranks)
    return np.zeros((ranks, 1 + min(batch_size, 4 * fair_share + 4)), np.int32)


@kernel
def assign_shards(batch: Array, costs: Array, rule: int, shards: Array) -> None:
    """Fill a `shard_table` from `batch`, int32 example numbers in order of decreasing cost.

    PAIRS joins the i-th longest with the i-th shortest and assigns the pairs round-robin (Zhao &
    Huang 2013). LONGEST_FIRST gives each example to the rank with the least work so far
    (Graham 1969). NONE cuts the batch, which need not be sorted, into equal consecutive parts.
    O(batch * ranks).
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
    """The epoch's order with each minibatch sorted by decreasing cost."""
    return order[np.lexsort((-costs[order], np.arange(len(order)) // batch_size))]


def group_by_length(order: Array, lengths: Array, batch_size: int) -> Array:
    """Regroup a shuffled order so that the examples of a minibatch are of similar lengths.

    Examples are sorted only within blocks of `BATCHES_PER_BLOCK` minibatches, so that different
    ones share a minibatch in each epoch. The minibatches are then shuffled, by a hash of their
    first examples.
    """
    places = np.arange(len(order) - len(order) % batch_size)
    blocks = places // (BATCHES_PER_BLOCK * batch_size)
    batches = np.lexsort((lengths[order[places]], blocks)).reshape(-1, batch_size)
    batch_order = np.argsort(order[batches[:, 0]] * np.int64(0x9E3779B1) % 2**32)
    return np.concatenate([order[batches[batch_order].ravel()], order[len(places) :]])
