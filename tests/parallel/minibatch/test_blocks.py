import numpy as np
import pytest

from hpcstruct.core import records
from hpcstruct.learners.feature_gains import SETTLED, add_with_gains
from hpcstruct.learners.sparse import add_records
from hpcstruct.parallel.minibatch.blocks import make_block, read_blocks

WEIGHTS = 3000


def random_records(random, examples, width, is_grouped):
    buffer = records.Records().buffer
    for example in examples:
        runs = int(random.integers(0, 60))
        groups = min(runs, 5) * is_grouped
        buffer, start = records.add_record(buffer, example, 1.0, runs, width, 1, groups)
        firsts = width * random.choice(WEIGHTS // width, runs, replace=width > 1)
        records.record_indices(buffer, start)[:] = firsts
        records.record_ends(buffer, start)[:] = np.linspace(0, runs, groups + 1)[1:]
        rows = records.record_values(buffer, start, 0).reshape(-1, width)
        rows[:] = random.choice([1, -1, 2, 0.3, -1e-4], (len(rows), 1))
    return buffer


@pytest.mark.parametrize("stripes", [1, 2, 7])
@pytest.mark.parametrize(
    ("width", "is_grouped", "negligible"),
    [(1, False, 0.0), (9, False, 0.0), (9, True, 0.0), (9, True, SETTLED)],
)
def test_the_stripes_of_blocks_add_up_to_the_records(stripes, width, is_grouped, negligible):
    def add(target, buffer, starts, coefficients):
        if negligible:
            add_with_gains(target, 1.0, buffer, starts, coefficients, np.ones(WEIGHTS, np.float32))
        else:
            add_records(target, 1.0, buffer, starts, coefficients)

    random = np.random.default_rng(0)
    buffers = [random_records(random, ids, width, is_grouped) for ids in ([7, 9, 9], [], [4, 1])]
    coefficients = random.random(5)
    expected, found = np.zeros((2, WEIGHTS), np.float32)
    for buffer, part in ((buffers[2], coefficients[:2]), (buffers[0], coefficients[2:])):
        add(expected, buffer, records.starts_in_example_order(buffer), part)

    words = np.concatenate([make_block(each, stripes, width == 1, negligible) for each in buffers])
    spans = np.array([[0, 0], [0, len(words)]])
    for stripe in range(stripes):
        before, how = found.copy(), (stripe, stripe + 1, stripes, width == 1)
        add(found, *read_blocks(words, spans, *how, records.Records().buffer), coefficients)
        assert (found != before).any()
        assert not before[found != before].any()
    np.testing.assert_array_equal(found, expected)
