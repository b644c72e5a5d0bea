"""Which job may write in a run's folder.

The owner holds a lock on one file, and writes its name in it. The lock turns a second job
away. Where locks fail, or hold on one node only, the second job writes its own name instead,
and the first finds that out before its next rename.
"""

import os
import secrets
import socket
import time
from collections.abc import Callable
from pathlib import Path

from hpcstruct.core.errors import HpcstructError, bad_file
from hpcstruct.core.guard import OWNER_FILE
from hpcstruct.core.lock import Lock

PATIENCE_SECONDS = 10.0
"""How long to wait for the lock: a killed job holds it until its last write returns."""

_POLL_SECONDS = 0.05
_QUIET_SECONDS = 1.0


class Ownership:
    """Constructing this takes over the folder. File system failures are raised as OSError."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder = folder
        self._path = folder / OWNER_FILE
        job, self._restarts = os.environ.get("SLURM_JOB_ID"), restart_count()
        self._slurm_job = f"SLURM job {job}" if job else ""
        process = f"process {os.getpid()} on {socket.gethostname()}"
        self._name = [process, self._slurm_job, str(self._restarts), secrets.token_hex(8)]
        self._lock = Lock(self._path)
        try:
            self._wait(warn)
            self._lock.sign("\n".join(self._name))
        except BaseException:
            self.release()
            raise

    def check(self) -> None:
        """Raise if the folder is no longer this job's."""
        owner = self._read_name()
        if owner == self._name:
            return
        if owner[0]:
            cause = f"a newer job ({_describe(owner)}) has taken over this folder"
        else:
            cause = f"the folder or its {OWNER_FILE} file was removed"
        raise HpcstructError(
            f"{self._folder}: {cause}, so this job stops. Give each job an --out of its own."
        )

    def release(self) -> None:
        self._lock.release()

    def _wait(self, warn: Callable[[str], None]) -> None:
        started, has_warned = time.monotonic(), False
        while not self._lock.take(_POLL_SECONDS):
            owner = self._read_name()
            if self._is_earlier_attempt(owner):
                return
            waited = time.monotonic() - started
            if waited >= PATIENCE_SECONDS:
                cause = f"another job ({_describe(owner)}) is using this folder"
                raise bad_file(self._folder, cause, "Let it end, or choose another --out")
            if waited >= _QUIET_SECONDS and not has_warned:
                warn(f"waiting for {_describe(owner)} to leave {self._folder}")
                has_warned = True

    def _is_earlier_attempt(self, owner: list[str]) -> bool:
        """Whether the owner is this job before a requeue, whose lock may outlive its node."""
        _, job, restarts, _ = owner
        is_earlier = restarts.isdecimal() and int(restarts) < self._restarts
        return bool(job) and job == self._slurm_job and is_earlier

    def _read_name(self) -> list[str]:
        try:  # opening the file anew makes NFS fetch what another node wrote
            fields = self._path.read_text("utf-8", "replace").rstrip(" ").split("\n")
        except FileNotFoundError:
            fields = []
        return fields if len(fields) == len(self._name) else [""] * len(self._name)


def restart_count() -> int:
    count = os.environ.get("SLURM_RESTART_COUNT", "")
    return int(count) if count.isdecimal() else 0


def _describe(owner: list[str]) -> str:
    return ", ".join(field for field in owner[:2] if field) or "an unknown process"
