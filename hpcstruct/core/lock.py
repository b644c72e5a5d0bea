"""The one way in which processes keep each other away from a file or folder."""

import fcntl
import os
import time
from pathlib import Path

_POLL_SECONDS = 0.05
_SIGNATURE_BYTES = 256


class Lock:
    """An exclusive `flock` on a file, which is created if need be.

    It lasts while its process is suspended, and ends when that process dies. Some file systems
    have no locks, or locks that hold within each node only. `take` then succeeds for a second
    process too, so a holder that must be alone also signs the file.
    """

    def __init__(self, path: Path, create: bool = True) -> None:
        self.path = path
        flags = os.O_RDWR | os.O_NOFOLLOW | (os.O_CREAT if create else 0)
        self._descriptor: int | None = os.open(path, flags, 0o666)

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def take(self, patience: float = 0.0) -> bool:
        """False if another process still holds the lock after `patience` seconds."""
        assert self._descriptor is not None
        deadline = time.monotonic() + patience
        while True:
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL_SECONDS)
                continue
            except OSError:  # This file system has no locks.
                pass
            return True

    def sign(self, text: str) -> None:
        """Write `text`, padded with spaces so that signing again needs no room on a full disk."""
        assert self._descriptor is not None
        os.pwrite(self._descriptor, text.encode().ljust(_SIGNATURE_BYTES), 0)
        os.fsync(self._descriptor)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
