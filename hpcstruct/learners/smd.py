"""Stochastic meta-descent (Vishwanathan et al. 2006): every weight adapts its own gain."""

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.records import (
    RUNS,
    WIDTH,
    record_ends,
    record_indices,
    record_values,
    row_of_run,
)
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch
from hpcstruct.learners.base import OnlineLearner, Problem
from hpcstruct.learners.gradient import (
    C2,
    FEATURE_GAINS,
    GAINS,
    LossWatch,
    first_gain,
    wants_feature_gains,
)
from hpcstruct.learners.sparse import PREFETCH_AHEAD

NEGLIGIBLE = 1e-12
"""Smaller entries become zero. Their products would be denormal, which is many times slower."""
SMALLEST_GAIN = 1e-12

Rates = tuple[np.float32, np.float32, np.float32]
"""The L2 factor 2 c2 b / N for b of N examples, the meta-gain and the trace decay."""


class Smd(OnlineLearner):
    """The exact algorithm: the penalty makes every step rewrite every weight."""

    name = "smd"
    needs_gradients = True
    reads_entries = False
    options = (
        C2,
        *GAINS,
        Option("meta_gain", float, 0.1, "how fast the gains adapt; 0 is plain SGD", minimum=0),
        Option(
            "trace_decay",
            float,
            1.0,
            "how much of the past steps' effect the gains remember",
            minimum=0,
            maximum=1,
        ),
    )

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self._settings = settings
        count = problem.weight_count
        self._direction = problem.allocate_published(count, np.float32)
        self._gains = problem.allocate_private(count, np.float32)
        self.published["direction"] = self._direction
        self.private["gains"] = self._gains
        self._sums = problem.allocate_private(2 * count, np.float32)
        own_gains = settings.get(FEATURE_GAINS)
        self._first_gain = first_gain(problem, settings) if own_gains is None else own_gains
        tenths = np.max(self._first_gain) / 10, settings["meta_gain"] / 10
        self._watch = LossWatch(problem, "--gain {:.2g} --meta-gain {:.2g} or less".format(*tenths))

    @classmethod
    def bytes_per_weight(cls, settings: Settings) -> int:
        return 20 + 4 * wants_feature_gains(settings)

    def coefficients(self, buffer: Array, starts: Array, example_count: int) -> Array:
        self._watch.add(self.clock, buffer, starts, example_count)
        return np.ones(len(starts))

    def apply(
        self, buffer: Array, starts: Array, coefficients: Array, example_count: int, part: range
    ) -> None:
        settings, low, high = self._settings, part.start, part.stop
        arrays = self.weights[low:high], self._gains[low:high], self._direction[low:high]
        if self.clock == 0:
            self._gains[low:high] = np.broadcast_to(self._first_gain, len(self._gains))[low:high]
        penalty = 2 * settings["c2"] * example_count / self.problem.example_count
        rates = tuple(map(np.float32, (penalty, settings["meta_gain"], settings["trace_decay"])))
        _step(*arrays, self._sums[2 * low : 2 * high], low, buffer, starts, rates)

    def end_epoch(self) -> None:
        self._watch.check_finite(self.weights)
        self._watch.check_finite(self._direction)

    def state(self) -> Tree:
        return {**super().state(), "watch": self._watch.state()}

    def restore(self, state: Tree) -> None:
        super().restore(state)
        self._watch.restore(state["watch"])


@kernel
def _step(
    weights: Array,
    gains: Array,
    direction: Array,
    sums: Array,
    low: int,
    buffer: Array,
    starts: Array,
    rates: Rates,
) -> None:
    """One step on the d weights from index `low` on, as float32 [d] arrays. O(d + entries).

    `sums` [2 d] is zero before and after.
    The few weights that the records touch are stepped in a scratch array and written back at the
    end. The pass over all weights then applies only the penalty, and need not read `sums`.
    """
    most = min(_sum_records(sums, low, buffer, starts), len(weights))
    places = np.empty(most, np.uint32)
    stepped = np.empty((most, 3), np.float32)
    count = 0
    for start in starts:
        indices = record_indices(buffer, start)
        for run in range(len(indices)):
            ahead = indices[min(run + PREFETCH_AHEAD, len(indices) - 1)] - low
            prefetch(weights, ahead)
            prefetch(gains, ahead)
            prefetch(direction, ahead)
            first = indices[run] - low
            for offset in range(max(0, -first), min(buffer[start + WIDTH], len(weights) - first)):
                at = np.int64(np.uint32(first + offset))
                gradient, product = sums[2 * at], sums[2 * at + 1]
                if gradient != 0 or product != 0:
                    sums[2 * at] = sums[2 * at + 1] = 0
                    places[count] = at
                    stepped[count, 0], stepped[count, 1], stepped[count, 2] = _step_one(
                        weights[at], gains[at], direction[at], gradient, product, rates
                    )
                    count += 1
    _step_all_on_penalty(weights, gains, direction, rates)
    for entry in range(count):
        place = places[entry]
        weights[place] = stepped[entry, 0]
        gains[place] = stepped[entry, 1]
        direction[place] = stepped[entry, 2]


@kernel
def _sum_records(sums: Array, low: int, buffer: Array, starts: Array) -> int:
    """Add the gradients and Hessian-vector products to `sums`, interleaved; count the entries."""
    entries = 0
    for start in starts:
        indices, width = record_indices(buffer, start), buffer[start + WIDTH]
        gradient, product = record_values(buffer, start, 0), record_values(buffer, start, 1)
        entries += buffer[start + RUNS] * width
        ends, row = record_ends(buffer, start), np.int64(0)
        for run in range(len(indices)):
            prefetch(sums, 2 * (indices[min(run + PREFETCH_AHEAD, len(indices) - 1)] - low))
            row, first = row_of_run(ends, run, row), indices[run] - low
            for offset in range(max(0, -first), min(width, len(sums) // 2 - first)):
                at = np.int64(np.uint32(first + offset))
                source = np.uint32(row * width + offset)
                sums[2 * at] += gradient[source]
                sums[2 * at + 1] += product[source]
    return entries


@kernel(_nrt=False)
def _step_all_on_penalty(weights: Array, gains: Array, direction: Array, rates: Rates) -> None:
    zero = np.float32(0)
    for at in range(len(weights)):
        weights[at], gains[at], direction[at] = _step_one(
            weights[at], gains[at], direction[at], zero, zero, rates
        )


@kernel(forceinline=True)
def _step_one(
    weight: np.float32,
    gain: np.float32,
    trace: np.float32,
    gradient: np.float32,
    product: np.float32,
    rates: Rates,
) -> tuple[np.float32, np.float32, np.float32]:
    """With g and Hv the penalised gradient and Hessian-vector product, and v the trace:

    gain <- gain * max(1/2, 1 - mu g v);  w <- w - gain g;  v <- lambda v - gain (g + lambda Hv)
    """
    penalty, meta_gain, decay = rates
    gradient += penalty * weight
    product += penalty * trace
    floor = min(gain, np.float32(SMALLEST_GAIN))
    gain *= max(np.float32(0.5), np.float32(1) - meta_gain * gradient * trace)
    gain = max(gain, floor)
    trace = decay * trace - gain * (gradient + decay * product)
    return _flushed(weight - gain * gradient), gain, _flushed(trace)


@kernel(forceinline=True)
def _flushed(value: np.float32) -> np.float32:
    return np.float32(0) if abs(value) < np.float32(NEGLIGIBLE) else value
