"""Turns stop signals and a time budget into a request that a long job can poll.

Only the standard library is imported, so the handlers can be in place before the slow imports.
"""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_ECHO_SECONDS = 1.0  # a terminal and a launcher may each deliver the same Ctrl-C


class StopRequest:
    """While entered, USR1, TERM and INT only set `reason`. A second Ctrl-C ends the process."""

    def __init__(self) -> None:
        self._created = time.monotonic()
        self._deadline: float | None = None
        self._signal: str | None = None
        self._interrupted: float | None = None
        self._previous: dict[int, Any] = {}
        self.is_watched = False
        """Whether a thread is ready to end the job if this request is not honoured."""

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            # None stands for a handler that C code installed, which Python cannot put back.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def set_budget(self, seconds: float | None) -> None:
        """Also ask for a stop `seconds` after this object was made."""
        self._deadline = None if seconds is None else self._created + seconds

    @property
    def reason(self) -> str | None:
        """Why to stop, such as `SIGUSR1` or `the time budget`; None if there is no request."""
        if self._signal is not None:
            return self._signal
        if self._deadline is not None and time.monotonic() >= self._deadline:
            return "the time budget"
        return None

    def _note(self, number: int, _: FrameType | None) -> None:
        self._signal = self._signal or signal.Signals(number).name
        if number != signal.SIGINT:
            return
        if self._interrupted is None:
            self._interrupted = time.monotonic()
        elif time.monotonic() - self._interrupted > _ECHO_SECONDS:
            self._give_up()

    def _give_up(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
