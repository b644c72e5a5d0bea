"""A log of events that all ranks of a job append to, and read in the same order.

Event n is the file `n`, and whoever creates it first owns that place. Files are used because a
rank that is busy in a kernel answers no MPI message, and the others must not wait for it.
"""

import itertools
import json
import os
from pathlib import Path
from typing import NamedTuple


class Event(NamedTuple):
    kind: str
    run: str
    text: str


class EventLog:
    """No method is collective. Without a `folder` the log is one process's own."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._read = folder, 0
        self._unread: list[Event] = []

    def append(self, event: Event) -> None:
        if self._folder is None:
            return self._unread.append(event)
        for place in itertools.count(self._read):
            try:
                with open(self._folder / str(place), "x", encoding="ascii") as file:
                    file.write(json.dumps(event) + "\n")
                return None
            except FileExistsError:
                continue

    def next(self) -> Event | None:
        """The oldest event that this rank has not seen, if it is there yet."""
        if self._folder is None:
            return self._unread.pop(0) if self._unread else None
        # Opening the folder makes NFS forget that the file was missing a moment ago.
        os.close(os.open(self._folder, os.O_RDONLY))
        try:
            line = (self._folder / str(self._read)).read_text("ascii")
        except FileNotFoundError:
            return None
        if not line.endswith("\n"):
            return None
        self._read += 1
        return Event(*json.loads(line))
