"""Letting one job at a time encode into a folder, on file systems without locks too."""

import contextlib
import os
import socket
import threading
import time
from pathlib import Path

LEASE_FILE = ".lease"
STALE_SECONDS = 90.0
"""A lease that is not renewed for so long belongs to a job that has died."""
_RENEW_SECONDS = 5.0


class Lease:
    """The holder creates a file that names its process, and a thread keeps touching that file."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / LEASE_FILE
        self._name = f"process {os.getpid()} on {socket.gethostname()}"
        self._released: threading.Event | None = None
        self._seen: tuple[int, float] = (0, 0.0)
        self.holder = ""
        """Who had the lease when `take` last failed."""

    def take(self, by_force: bool = False) -> bool:
        """Try once, without waiting."""
        if by_force or (self._is_abandoned() and self._is_first_to_notice()):
            self._path.unlink(missing_ok=True)
        try:
            with open(self._path, "x") as file:
                file.write(self._name)
        except FileExistsError:
            return False
        self._released = threading.Event()
        threading.Thread(target=self._renew, args=[self._released], daemon=True).start()
        return True

    def release(self) -> None:
        if self._released is not None:
            self._released.set()
            self._released = None
            with contextlib.suppress(OSError):
                if self._path.read_text(errors="replace") == self._name:
                    self._path.unlink()

    def _is_first_to_notice(self) -> bool:
        """Only one job may remove a lease, or the second would remove the first's new one."""
        try:
            self._path.with_name(f"{LEASE_FILE}-ended-{self._seen[0]}").touch(exist_ok=False)
        except FileExistsError:
            return time.monotonic() - self._seen[1] > 2 * STALE_SECONDS  # That job died too.
        return True

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(_RENEW_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self._path)

    def _is_abandoned(self) -> bool:
        """Only changes of the file's time count, since the nodes' clocks may differ."""
        try:
            with open(self._path, errors="replace") as file:
                self.holder, renewed = file.read(200), os.fstat(file.fileno()).st_mtime_ns
        except FileNotFoundError:
            return False
        if renewed != self._seen[0]:
            self._seen = renewed, time.monotonic()
        process, _, host = self.holder.removeprefix("process ").partition(" on ")
        if host == socket.gethostname() and process.isdecimal() and not _is_alive(int(process)):
            return True
        return time.monotonic() - self._seen[1] > STALE_SECONDS


def _is_alive(process: int) -> bool:
    try:
        os.getpgid(process)
    except ProcessLookupError:
        return False
    return True
