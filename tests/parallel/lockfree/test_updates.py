import numpy as np
import pytest

from hpcstruct.core.records import (
    USED,
    Records,
    add_record,
    record_ends,
    record_indices,
    record_values,
)
from hpcstruct.parallel.lockfree.updates import pack, unpack

RANDOM = np.random.default_rng(0)
LARGEST = 2**31 - 1


def records_of(*parts):
    records = Records()
    for indices, ends, values, width in parts:
        records.buffer, start = add_record(
            records.buffer, 0, 0.0, len(indices), width, 1, len(ends)
        )
        record_indices(records.buffer, start)[:] = indices
        record_ends(records.buffer, start)[:] = ends
        record_values(records.buffer, start, 0)[:] = values
    return records.starts(), records.buffer


@pytest.mark.parametrize(
    "values",
    [
        [1, -1, 2, 1, 1, -7],
        [3] * 6,
        [2**24, -(2**24), 0, 1, 2, 3],
        [3e38, -3e38, 2**31, 1, 2, 3],
        [np.nan, np.inf, 1e-45, -0.5, 2, 3],
    ],
)
def test_records_arrive_bit_for_bit(values):
    starts, buffer = records_of(
        ([0, LARGEST, 5, 5, 1, LARGEST - 1], [], values, 1),
        ([], [], [], 4),
        ([9, 3, 600], [1, 3], values, 3),
        (RANDOM.integers(0, LARGEST, 3000), [], RANDOM.normal(size=6000), 2),
    )
    multiples = RANDOM.normal(size=(2, 4))
    message = pack(pack(Records().buffer, multiples, starts, buffer), -multiples, starts, buffer)
    update = unpack(message[: message[USED]].copy(), 2, Records().buffer)
    np.testing.assert_array_equal(update.multiples, np.hstack([multiples, -multiples]))
    np.testing.assert_array_equal(update.starts[:4], starts)
    sent, arrived = buffer[1 : buffer[USED]], update.buffer[1 : update.buffer[USED]]
    np.testing.assert_array_equal(arrived, np.tile(sent, 2))


def test_a_constraint_takes_the_bits_of_its_indices_and_an_idle_one_none():
    constraint = RANDOM.integers(0, 2**22, 1000), [], RANDOM.choice([-1, 1], 1000), 1
    message = pack(Records().buffer, np.array([[0.0, 0.5]]), *records_of(constraint, constraint))
    assert message[USED] <= 1000 * (22 + 2) / 32 + 16
    assert unpack(message, 1, Records().buffer).multiples.tolist() == [[0.5]]
