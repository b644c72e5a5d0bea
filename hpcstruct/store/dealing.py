"""Dividing the tasks of loading among the ranks, with progress, errors and stop requests."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from hpcstruct.core.errors import HpcstructError, Stopped
from hpcstruct.core.memory import release_free_memory
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest

T = TypeVar("T")
_TASKS_PER_ROUND = 16
"""Each rank does so many between meetings, so that tasks of unequal length cause little waiting."""


@dataclass(frozen=True)
class Dealer:
    team: Team
    stop: StopRequest
    progress: Progress
    folder: Path
    """Where the tasks write."""

    def deal(self, count: int, work: Callable[[int], T], activity: str) -> list[T]:
        """Collective. Of several errors, that of the earliest task is raised on all ranks."""
        team, results = self.team, dict[int, T]()
        self.progress.begin(activity, count, "blocks")
        for first in range(0, count, _TASKS_PER_ROUND * team.size):
            own, failure = {}, {}
            for number in range(first + team.rank, count, team.size)[:_TASKS_PER_ROUND]:
                try:
                    self.progress.update(number)
                    with self.writing():
                        own[number] = work(number)
                    self.heed_stop()
                except HpcstructError as error:
                    failure[number] = error
                    break
            team.raise_together(None)
            failures: dict[int, HpcstructError] = {}
            for theirs, failed in team.gather_to_all((own, failure)):
                results |= theirs
                failures |= failed
            team.raise_together(failures[min(failures)] if failures else None)
        release_free_memory()
        return [results[number] for number in range(count)]

    def heed_stop(self) -> None:
        if reason := self.stop.reason:
            raise Stopped(reason)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise unusable(self.folder, error) from None

    @contextlib.contextmanager
    def in_step(self) -> Iterator[None]:
        """For code that all ranks run alike: an error between its collectives reaches them all."""
        try:
            with self.writing():
                yield
        except HpcstructError as error:
            if error.is_shared:
                raise
            self.team.raise_together(error)
        self.team.raise_together(None)


def unusable(folder: Path, error: OSError) -> HpcstructError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return HpcstructError(
        f"{folder}: the encoded corpus cannot be written or read ({error.strerror or error}). "
        f"{'Make room there' if is_full else 'Try again'}, or name another folder with --encoded. "
        "The same command goes on from what is done."
    )
