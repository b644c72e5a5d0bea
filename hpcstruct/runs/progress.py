"""What a job says while it runs, fit for a terminal or a log file."""

import os
import shutil
import sys
import time
from typing import TextIO

from tqdm import tqdm

from hpcstruct.core.options import Option

PROGRESS = Option(
    "progress",
    str,
    "lines",
    "lines suit a log; bar redraws one line in a terminal; none shows only warnings",
    choices=("lines", "bar", "none"),
    may_change=True,
)

_SECONDS_BETWEEN = {"lines": 5.0, "bar": 0.2, "none": float("inf")}
_METER = "{desc}: {percentage:3.0f}%, {rate_fmt}, {remaining} left"
_COUNT = "{desc}: {n_fmt}{unit}, {rate_fmt}"
_BAR = "{desc}: {percentage:3.0f}% |{bar:20}| {rate_fmt}, {remaining} left"


class Progress:
    """Silent off rank 0. Launchers hide whether output is a terminal, so `style` must say."""

    def __init__(self, style: str, is_root: bool = True, stream: TextIO | None = None) -> None:
        self._is_root = is_root
        self._style = style if is_root else "none"
        self._stream = stream or sys.stdout
        self._bar_width = 0
        self.begin("", 0, "")

    def say(self, text: str) -> None:
        if self._style != "none":
            self._write(f"{self._erase_bar()}{text}\n")

    def begin(self, label: str, total: int, unit: str) -> None:
        """Start measuring a stretch of `total` units of work, or 0 if that is unknown."""
        self._label, self._total, self._unit = label, total, unit
        self._first: tuple[float, int] | None = None
        self._next_display = time.monotonic() + _SECONDS_BETWEEN[self._style]

    def update(self, done: int, total: int | None = None) -> None:
        """Cheap enough to call at every step. A new `total` starts the meter again."""
        now = time.monotonic()
        if total is not None and total != self._total:
            self._total, self._first = total, None
        if self._first is None:
            self._first = now, done
        if now < self._next_display or done <= self._first[1] or now <= self._first[0]:
            return
        self._next_display = now + _SECONDS_BETWEEN[self._style]
        elapsed = now - self._first[0]
        meter = tqdm.format_meter(
            min(done, self._total or done),
            self._total,
            elapsed,
            prefix=self._label,
            ascii=True,
            unit=f" {self._unit}",
            unit_scale=True,
            rate=(done - self._first[1]) / elapsed,
            bar_format=_COUNT if not self._total else _BAR if self._style == "bar" else _METER,
        )
        self.status(meter)

    def status(self, text: str) -> None:
        """A line that the next one replaces, if the style is `bar`."""
        if self._style == "bar":
            text = text[: shutil.get_terminal_size().columns - 1]
            self._write(self._erase_bar() + text)
            self._bar_width = len(text)
        else:
            self.say(f"  {text}")

    def count(self, done: int, unit: str) -> None:
        """Show how far one long task of the stretch has come."""
        if time.monotonic() >= self._next_display:
            self._next_display = time.monotonic() + _SECONDS_BETWEEN["lines"]
            self.say(f"  {self._label}: {done:,} {unit}")

    def _erase_bar(self) -> str:
        width, self._bar_width = self._bar_width, 0
        return f"\r{' ' * width}\r" if width else ""

    def _write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            # A closed pipe or a full log must not cost the run, nor fail the flush at exit.
            self._style = "none"
            discard_output(self._stream)


def discard_output(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
