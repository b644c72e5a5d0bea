"""Giving up on a job that cannot stop because one of its ranks no longer answers.

The other ranks are then blocked inside MPI, so a thread on each of them holds a roll call through
files. After a stop request every rank keeps rewriting a file named after it, and the lowest rank
that still does so names those that do not. MPI may be called from the main thread only, so the
ranks then exit without it, and the launcher ends the silent ones.
"""

import contextlib
import math
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from hpcstruct.core.errors import EXIT_STOPPED, InputError
from hpcstruct.mpi.launchers import end_job
from hpcstruct.mpi.team import Team
from hpcstruct.runs.folder import ROLL_CALL_PREFIX
from hpcstruct.runs.stop import SIGNALS, StopRequest

PATIENCE_VARIABLE = "HPCSTRUCT_STOP_SECONDS"
GAVE_UP_VARIABLE = "HPCSTRUCT_GAVE_UP_FILE"
"""Names a file to create on giving up, because srun reports the status of a killed rank."""
PATIENCE_SECONDS = 60.0
"""How long a rank may be silent after a stop request."""
SLOW_FACTOR = 10
"""A job whose ranks all answer may be loading or saving, and gets this many times as long."""

_ANSWERS_PER_PATIENCE = 12
_WAITING_MODULES = ("hpcstruct.mpi.", "hpcstruct.parallel.", "mpi4py.")
_MOST_NAMED = 8
_ENDED = "ended"
"""A file in the roll call's folder. Once it is there, the job has given up and said why."""


@contextlib.contextmanager
def giving_up_on_silence(stop: StopRequest, team: Team, out: str | None) -> Iterator[None]:
    """While inside, end the job if it fails to honour a stop request. Entering is collective.

    Rank 0 must own the folder `out`. Without a folder no rank can be named.
    """
    if team.size == 1 or stop.is_watched:
        yield
        return
    patience = team.together(_patience)
    with contextlib.ExitStack() as cleanup:
        folder = team.broadcast(_make_folder(out, cleanup) if team.is_root else None)
        can_answer = folder is not None and os.access(folder, os.W_OK)
        hosts = team.gather_to_all(socket.gethostname() if can_answer else None)
        listener, bell = map(cleanup.enter_context, socket.socketpair())
        bell.setblocking(False)
        if threading.current_thread() is threading.main_thread():
            # Python's handlers do not run while MPI blocks, but this socket is written at once.
            cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(bell.fileno()))
        watch = _Watch(stop, team, folder if can_answer else None, hosts, patience)
        thread = threading.Thread(target=watch.run, args=[listener], daemon=True)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(listener.shutdown, socket.SHUT_RD)
        cleanup.callback(setattr, stop, "is_watched", False)
        stop.is_watched = True
        yield


def _patience() -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or str(PATIENCE_SECONDS)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"{PATIENCE_VARIABLE} is {text!r}. Set it to a positive number of seconds.")


def _make_folder(out: str | None, cleanup: contextlib.ExitStack) -> Path | None:
    if out is None:
        return None
    try:
        folder = Path(tempfile.mkdtemp(prefix=ROLL_CALL_PREFIX, dir=out)).absolute()
    except OSError:  # A full disk is reported when a checkpoint is due.
        return None
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


class _Watch:
    """`hosts` has each rank's host name, or None for a rank that cannot reach the folder."""

    def __init__(
        self,
        stop: StopRequest,
        team: Team,
        folder: Path | None,
        hosts: list[str | None],
        patience: float,
    ) -> None:
        self._stop, self._team, self._folder = stop, team, folder
        self._hosts, self._patience = hosts, patience
        self._worker = threading.get_ident()

    def run(self, listener: socket.socket) -> None:
        """Returns when `listener` is shut down. It receives the number of each signal."""
        asked_at: float | None = None
        pause = min(self._patience, PATIENCE_SECONDS) / _ANSWERS_PER_PATIENCE
        while True:
            numbers = b""
            if select.select([listener], [], [], pause)[0] and not (numbers := listener.recv(64)):
                return
            is_signalled = any(number in SIGNALS for number in numbers)
            if asked_at is None and (is_signalled or self._stop.reason or self._is_called()):
                asked_at = time.monotonic()
            if asked_at is not None:
                self._take_part(time.monotonic() - asked_at)

    def _is_called(self) -> bool:
        """Whether another rank has begun the roll call, as a signal may reach only one."""
        with contextlib.suppress(OSError):
            return self._folder is not None and bool(os.listdir(self._folder))
        return False

    def _take_part(self, waited: float) -> None:
        if self._folder is not None and os.path.exists(self._folder / _ENDED):
            end_job(EXIT_STOPPED)
        now, limit = self._answer(), SLOW_FACTOR * self._patience
        if waited < self._patience:
            return
        silent, busy, speaks = [], [], self._team.is_root
        if now is not None:
            ranks = [rank for rank, host in enumerate(self._hosts) if host is not None]
            lower = (rank for rank in ranks if rank < self._team.rank)
            speaks = not any(self._state(rank, now) for rank in lower)
            states = {rank: self._state(rank, now) for rank in ranks if speaks}
            silent = [rank for rank, state in states.items() if state is None]
            busy = [rank for rank, state in states.items() if state == "busy"]
        if silent:
            self._give_up(f"{self._name(silent)} did not answer", self._patience)
        elif waited >= limit + (0 if speaks else self._patience):
            self._give_up(f"{self._name(busy) if busy else 'the ranks'} did not stop", limit)

    def _answer(self) -> float | None:
        """Write this rank's file. Returns its time on the file server's clock, if that worked."""
        frame = sys._current_frames().get(self._worker)
        module = frame.f_globals.get("__name__", "") if frame else ""
        with contextlib.suppress(OSError):
            if self._folder is not None:
                path = self._folder / str(self._team.rank)
                path.write_text("waiting" if module.startswith(_WAITING_MODULES) else "busy")
                return path.stat().st_mtime
        return None

    def _state(self, rank: int, now: float) -> str | None:
        """What a rank last wrote, or None if it is silent."""
        assert self._folder is not None
        # Opening the file, unlike asking for its time, makes NFS fetch what another node wrote.
        with contextlib.suppress(OSError), open(self._folder / str(rank)) as file:
            # A file server may round times to whole seconds.
            if now - os.fstat(file.fileno()).st_mtime < self._patience + 1:
                return file.read() or "waiting"
        return None

    def _name(self, ranks: list[int]) -> str:
        names = [f"rank {rank} on {self._hosts[rank]}" for rank in ranks[:_MOST_NAMED]]
        if len(ranks) > len(names):
            return f"{', '.join(names)} and {len(ranks) - len(names)} more"
        return ", ".join(names)

    def _give_up(self, cause: str, seconds: float) -> None:
        with contextlib.suppress(OSError, ValueError):
            print(
                f"error: {cause} within {seconds:g} s of the request to stop, so the job ends "
                "without a new checkpoint. The same command goes on from the last one, if there "
                f"is one. To wait longer, set {PATIENCE_VARIABLE}.",
                file=sys.stderr,
                flush=True,
            )
        own = str(self._folder / _ENDED) if self._folder else None
        for mark in filter(None, [os.environ.get(GAVE_UP_VARIABLE), own]):
            with contextlib.suppress(OSError):
                Path(mark).touch()
        end_job(EXIT_STOPPED)
