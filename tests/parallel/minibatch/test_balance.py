import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hpcstruct.core.shuffle import shuffled
from hpcstruct.parallel.minibatch import balance


def assigned(costs, ranks, rule):
    costs = np.array(costs, float)
    batch = np.arange(len(costs), dtype=np.int32)
    shards = balance.shard_table(ranks, len(costs))
    balance.assign_shards(batch, costs, rule, np.ones(ranks), shards)
    return [row[1 : 1 + row[0]].tolist() for row in shards]


@given(
    st.lists(st.integers(0, 1000), min_size=1, max_size=60), st.integers(1, 13), st.integers(0, 2)
)
def test_every_rule_assigns_each_example_once(costs, ranks, rule):
    shards = assigned(costs, ranks, rule)
    assert sorted(example for shard in shards for example in shard) == list(range(len(costs)))


def test_the_rules_balance_as_they_say():
    costs = [10, 5, 4, 3, 2, 1]
    assert assigned(costs, 3, balance.PAIRS) == [[0, 5], [1, 4], [2, 3]]
    assert sorted(assigned(costs, 3, balance.LONGEST_FIRST)) == [[0], [1, 4, 5], [2, 3]]


def test_a_node_with_other_work_gets_fewer_examples_until_all_are_equally_busy():
    shares = balance.NodeShares([2, 1], 100, np.ones(100))
    for _ in range(300):
        first, second = map(len, shares.divide(np.arange(100, dtype=np.int32)))
        shares.busy[0] += first + 50
        shares.busy[1] += second
    assert abs(first - 50) <= 1


def test_minibatches_of_similar_lengths_hold_every_example_once_in_no_order_of_length():
    lengths = np.random.default_rng(0).integers(1, 60, 1003)
    order = balance.group_by_length(shuffled(1003, 0, 1), lengths, 10)
    assert sorted(order) == list(range(1003))
    batches = lengths[order[:1000]].reshape(-1, 10)
    assert np.ptp(batches, axis=1).mean() < 2
    assert abs(np.corrcoef(batches.mean(1), np.arange(100))[0, 1]) < 0.3
