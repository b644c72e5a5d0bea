"""Chart axes that end on round numbers."""

import math
from dataclasses import dataclass

_MOST_STEPS = 7


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    is_log: bool = False
    names: list[str] | None = None
    """If the ticks stand for choices, and not for amounts."""

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        if self.is_log:
            return math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def label(self, tick: float) -> str:
        if self.names:
            return self.names[int(tick)]
        step = tick if self.is_log else self.ticks[1] - self.ticks[0]
        if abs(tick) >= 1e7 and step >= abs(tick) / 100:
            return f"{tick:.3g}"
        return f"{tick:,.{max(0, math.ceil(-math.log10(step) - 1e-6))}f}"


def linear_axis(low: float, high: float, least_step: float) -> Axis:
    span = max(high - low, least_step, abs(high) * 1e-6)
    step = next(step for step in _round_numbers(span / _MOST_STEPS) if step >= least_step)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    if first == last:
        first, last = (first - 1, last) if first > 0 else (first, last + 1)
    return Axis(first * step, last * step, [step * count for count in range(first, last + 1)])


def log_axis(low: float, high: float) -> Axis:
    """Ticks are at 1, 2 and 5 times a power of ten, or only at powers on a long axis; low > 0."""
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    ticks = [digit * 10.0**power for power in range(first, last + 2) for digit in (1, 2, 5)]
    low = max(tick for tick in ticks if tick <= low * (1 + 1e-9))
    high = min(tick for tick in ticks if tick >= high * (1 - 1e-9) and tick > low)
    if high / low > 2000:
        ticks = ticks[:: 3 * math.ceil((last - first) / _MOST_STEPS)]
    return Axis(low, high, [tick for tick in ticks if low <= tick <= high], is_log=True)


def _round_numbers(least: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(least))
    return [digit * power for digit in (1, 2, 5, 10, 20, 50, 100) if digit * power >= least]
