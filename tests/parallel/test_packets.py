import numpy as np
import pytest

from hpcstruct.core import records
from hpcstruct.learners.sparse import NO_GAINS, add_gradients
from hpcstruct.parallel.packets import Packing

WEIGHTS = 3000
LARGEST = 2**31 - 1
KINDS = pytest.mark.parametrize(
    ("are_gradients", "width", "is_grouped", "channels", "negligible"),
    [
        (False, 1, False, 1, 0.0),
        (True, 1, False, 2, 0.0),
        (True, 9, False, 1, 0.0),
        (True, 9, True, 2, 0.0),
        (True, 20, True, 1, 1e-3),
    ],
)


def random_records(random, examples, may_repeat, width, is_grouped, channels):
    made = records.Records()
    for example in examples:
        runs = int(random.integers(0, 60))
        groups = min(runs, 5) * is_grouped
        made.buffer, start = records.add_record(
            made.buffer, example, 1.0, runs, width, channels, groups
        )
        firsts = width * random.choice(WEIGHTS // width, runs, replace=may_repeat)
        records.record_indices(made.buffer, start)[:] = firsts
        records.record_ends(made.buffer, start)[:] = np.linspace(0, runs, groups + 1)[1:]
        for channel in range(channels):
            rows = records.record_values(made.buffer, start, channel).reshape(-1, width)
            rows[:] = random.choice([1, -1, 2, 0.3, -1e-4], (len(rows), 1))
    return made.buffer, made.starts()


def changes(buffer, starts, negligible):
    """For each first index of a run, the examples and the values that it gets, in order."""
    found = {}
    for start in starts:
        ends = records.record_ends(buffer, start)
        channels = range(buffer[start + records.CHANNELS])
        values = np.array([records.record_values(buffer, start, each) for each in channels])
        rows = values.reshape(len(channels), -1, buffer[start + records.WIDTH])
        for run, index in enumerate(records.record_indices(buffer, start).tolist()):
            row = rows[:, np.searchsorted(ends, run, "right") if len(ends) else run]
            if not abs(row).max() < negligible:
                found.setdefault(index, []).append((buffer[start + records.EXAMPLE], row.tobytes()))
    return found


def unpacked(packing, packets, low, high):
    words = np.concatenate(packets)
    spans = np.array([[0, 0], [0, len(words)]])
    return packing.unpack(words, spans, low, high, records.Records().buffer)


@pytest.mark.parametrize("stripes", [1, 2, 7])
@KINDS
def test_each_weight_gets_its_changes_in_order_from_one_stripe(
    stripes, are_gradients, width, is_grouped, channels, negligible
):
    random, kind = np.random.default_rng(0), (are_gradients, width, is_grouped, channels)
    late, none, early = (random_records(random, ids, *kind) for ids in ([7, 900, 900], [], [4, 1]))
    expected = changes(*early, negligible)
    for index, each in changes(*late, negligible).items():
        expected.setdefault(index, []).extend(each)

    packing = Packing(stripes, are_gradients, negligible)
    packets = [packing.pack(*each) for each in (late, none, early)]
    found = {}
    for stripe in range(stripes):
        own = changes(*unpacked(packing, packets, stripe, stripe + 1)[:2], negligible)
        assert own
        assert not own.keys() & found.keys()
        found |= own
    assert found == expected
    assert changes(*unpacked(packing, packets, 0, stripes)[:2], negligible) == expected
    headers, starts, _ = unpacked(packing, packets, 0, 0)
    assert headers[starts + records.EXAMPLE].tolist() == [1, 4, 7, 900, 900]


@pytest.mark.parametrize("has_gains", [False, True])
@KINDS
def test_gradients_are_added_run_by_run(
    has_gains, are_gradients, width, is_grouped, channels, negligible
):
    random = np.random.default_rng(1)
    buffer, starts = random_records(random, range(6), are_gradients, width, is_grouped, channels)
    coefficients = random.random(6)
    gains = np.repeat(random.random(WEIGHTS), width)[:WEIGHTS].astype(np.float32)
    expected, found = np.zeros((2, WEIGHTS), np.float32)
    for index, each in changes(buffer, starts, negligible).items():
        for example, values in each:
            multiple = 2 * coefficients[example] * (gains[index] if has_gains else 1)
            expected[index : index + width] += multiple * np.frombuffer(values, "f4")[:width]
    tables = (gains, gains[15::16].copy()) if has_gains else (NO_GAINS, NO_GAINS)
    add_gradients(found, 2.0, buffer, starts, coefficients, *tables, negligible)
    np.testing.assert_array_equal(found, expected)


def constraints(indices, values, count):
    made = records.Records()
    for example in range(count):
        made.buffer, start = records.add_record(made.buffer, example, 0.0, len(indices), 1, 1, 0)
        records.record_indices(made.buffer, start)[:] = indices
        records.record_values(made.buffer, start, 0)[:] = values
    return made.buffer, made.starts()


@pytest.mark.parametrize("are_gradients", [False, True])
def test_extreme_entries_and_multiples_arrive_bit_for_bit(are_gradients):
    indices, values = [0, LARGEST, LARGEST - 1, 5, 6, 7], [np.nan, -1, 1, np.inf, 1e-45, -3e38]
    sent, multiples = constraints(indices, values, 3), np.random.default_rng(0).normal(size=(2, 3))
    packing = Packing(3, are_gradients, 0.0, 2)
    buffer, starts, arrived = unpacked(packing, [packing.pack(*sent, multiples)], 0, 3)
    np.testing.assert_array_equal(arrived, multiples)
    assert changes(buffer, starts, 0) == changes(*sent, 0)


def test_a_unit_entry_takes_one_word_and_an_idle_constraint_none():
    packing = Packing(1, False, 0.0, 1)
    packet = packing.pack(*constraints(range(1000), [-1, 1] * 500, 2), np.array([[0.0, 0.5]]))
    assert len(packet) <= 1000 + 20
    assert unpacked(packing, [packet], 0, 1).multiples.tolist() == [[0.5]]


@pytest.mark.parametrize("largest", [1, 300, LARGEST])
def test_keys_are_sorted_stably(largest):
    keys = np.random.default_rng(0).integers(0, largest + 1, 500) << 32 | np.arange(500)
    np.testing.assert_array_equal(records.sort_by_high_word(keys.copy()), np.sort(keys))
