"""Where a rank's time goes."""

from time import perf_counter

PHASES = ("decoding", "waiting", "updating", "communicating")
DECODING, WAITING, UPDATING, COMMUNICATING = range(4)


class PhaseClock:
    """A lap timer: each `lap` charges the time since the last one to a phase."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.seconds = [0.0] * len(PHASES)
        self._last = perf_counter()

    def lap(self, phase: int) -> None:
        now = perf_counter()
        self.seconds[phase] += now - self._last
        self._last = now
