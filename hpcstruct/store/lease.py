"""Letting one job at a time encode into a folder, on file systems without locks too."""

import contextlib
import os
import shutil
import socket
import threading
import time
from pathlib import Path

from hpcstruct.core.lock import Lock

STALE_SECONDS = 90.0
"""A lease that is not renewed for so long belongs to a job that has died or is suspended."""
_RENEW_SECONDS = 5.0
_FREE = "free"


class Lease:
    """The right to the one folder under `parent`, which holds the unfinished work.

    A job takes the folder by renaming it to its own `token`. Only one job's rename can succeed,
    and the former holder, should it wake, finds none of the files that it would have changed.
    The holder signs and locks a file in the folder, and a thread keeps touching that file.
    """

    def __init__(self, parent: Path, token: str) -> None:
        self.folder = parent / token
        self._held: contextlib.ExitStack | None = None
        self._seen: tuple[tuple[Path, int] | None, float] = None, 0.0
        self.holder = ""
        """Who had the lease when `take` last failed."""

    def take(self, by_force: bool = False) -> bool:
        """Try once, without waiting."""
        self.release()
        if (current := next(self.folder.parent.glob("*"), None)) is None:
            self._create()
        elif by_force or current.name == _FREE or self._is_abandoned(current):
            with contextlib.suppress(FileNotFoundError):
                current.rename(self.folder)
        try:
            lock = Lock(_signature(self.folder))
        except FileNotFoundError:  # Another job has the folder, or has finished and removed it.
            return False
        self._held, released = contextlib.ExitStack(), threading.Event()
        self._held.callback(released.set)
        self._sign(self._held.enter_context(lock))
        threading.Thread(target=self._renew, args=[released], daemon=True).start()
        return True

    def is_lost(self) -> bool:
        """Whether another job has taken it from this one."""
        return self._held is not None and not os.path.exists(self.folder)

    def release(self) -> None:
        if self._held is not None:
            with contextlib.suppress(OSError):
                self.folder.rename(self.folder.with_name(_FREE))
            self._held.close()
            self._held = None

    def remove(self) -> None:
        """Release it for good, once the work is finished."""
        self.release()
        shutil.rmtree(self.folder.parent, ignore_errors=True)

    def _create(self) -> None:
        """A folder can be renamed only onto an empty one, so one job alone succeeds."""
        parent, token = self.folder.parent, self.folder.name
        (draft := parent.with_name(f".{token}") / token).mkdir(parents=True, exist_ok=True)
        try:
            draft.parent.rename(parent)
        except OSError:
            shutil.rmtree(draft.parent, ignore_errors=True)
            if not parent.is_dir():
                raise

    def _sign(self, lock: Lock) -> None:
        """The second line names the host on which a free lock proves that this job has died."""
        lock.take(patience=1)  # A waiting job may be trying it.
        host, locked_on = socket.gethostname(), ""
        with contextlib.suppress(FileNotFoundError), Lock(lock.path, create=False) as probe:
            locked_on = "" if probe.take() else host
        lock.sign(f"process {os.getpid()} on {host}\n{locked_on}")

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(_RENEW_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(_signature(self.folder))

    def _is_abandoned(self, folder: Path) -> bool:
        """Only changes of the file's time count, since the nodes' clocks may differ."""
        renewed, path = 0, _signature(folder)
        with contextlib.suppress(FileNotFoundError), open(path, errors="replace") as file:
            renewed = os.fstat(file.fileno()).st_mtime_ns
            self.holder, _, locked_on = file.read(1000).rstrip(" ").partition("\n")
            if locked_on == socket.gethostname():
                # Another user's file may be read-only.
                with contextlib.suppress(PermissionError), Lock(path, create=False) as lock:
                    if lock.take():
                        return True
        if (folder, renewed) != self._seen[0]:
            self._seen = (folder, renewed), time.monotonic()
        return time.monotonic() - self._seen[1] > STALE_SECONDS


def _signature(folder: Path) -> Path:
    """Each holder has a file of its own, since a suspended one keeps its lock."""
    return folder / f".lease-{folder.name}"
