"""A run's output folder: one writer, and files that are either whole or absent."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self

from hpcstruct.core import notes
from hpcstruct.core.atomic import replacing
from hpcstruct.core.errors import HpcstructError, InputError, bad_file
from hpcstruct.core.guard import (
    CHECKPOINT,
    METRICS,
    MODEL,
    PREVIOUS_CHECKPOINT,
    RUN_FILES,
    refuse_inputs,
)
from hpcstruct.core.memory import format_bytes, free_disk
from hpcstruct.core.types import Tree
from hpcstruct.formats.hdf5 import UnreadableFile, read_tree, write_tree
from hpcstruct.runs.ownership import Ownership, restart_count

ROLL_CALL_PREFIX = ".roll-call-"
FRESH_ONCE = "HPCSTRUCT_FRESH_ONCE"
"""Names a job that may be requeued. Its --fresh counts only until it has cleared the folder."""

_CLEARED_BY = ".cleared-by"
_PARTIAL_STEM = "hpcstruct-run"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def was_cleared_before_requeue(out: str) -> bool:
    """Whether an earlier start of this SLURM job has already acted on its --fresh."""
    job = os.environb.get(FRESH_ONCE.encode())
    if not job or restart_count() == 0:  # A cluster may reuse its jobs' numbers.
        return False
    try:
        return Path(out, _CLEARED_BY).read_bytes() == job
    except (FileNotFoundError, NotADirectoryError):
        return False


class RunFolder:
    """Entering creates the folder and takes it over. Only one rank of a job may do so."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._newest_is_damaged = False

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as undo:
                self._ownership = Ownership(self.path, notes.warn)
                undo.callback(self._ownership.release)
                # Removing partial files also stops an older job that has just passed its
                # ownership check: its rename then fails.
                for partial in self.path.glob(".hpcstruct-*.partial"):
                    partial.unlink(missing_ok=True)
                for roll_call in self.path.glob(f"{ROLL_CALL_PREFIX}*"):
                    shutil.rmtree(roll_call, ignore_errors=True)
                with tempfile.TemporaryFile(dir=self.path):  # The folder can be written.
                    undo.pop_all()
        except OSError as error:
            is_file = isinstance(error, FileExistsError)
            cause = "it is a file" if is_file else error.strerror
            raise bad_file(
                self.path, f"cannot write in this folder ({cause})", "Choose another --out"
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._ownership.release()

    def spare(self, inputs: list[str]) -> None:
        """Refuse a run whose own files would take the place of its data."""
        refuse_inputs(self._files(), inputs)

    def require_space(self, size: int) -> None:
        """Raise unless the disk has room for the run's files to total `size` bytes.

        Files already here count towards that. At the peak there are three checkpoints: the
        previous, the newest and a partial one.
        """
        try:
            held = sum(file.stat().st_size for file in self._files() if file.exists())
        except OSError:
            return
        free = free_disk(self.path)
        if free + held < size:
            raise HpcstructError(
                f"{self.path}: the disk is too full: the run needs {format_bytes(size - held)} "
                f"more, and {format_bytes(free)} are free. Make room, or choose another --out."
            )

    def holds(self, name: str) -> bool:
        return (self.path / name).exists()

    def load_checkpoint(self, kind: str) -> Tree | None:
        """The newest whole checkpoint, or None if the run has never written one."""
        faults: list[str] = []
        for name in (CHECKPOINT, PREVIOUS_CHECKPOINT):
            if not self.holds(name):  # a kill between the two renames leaves only the previous
                continue
            try:
                tree = read_tree(self.path / name, kind)
            except UnreadableFile as error:
                faults.append(f"{self.path / name}: {error.cause}")
                continue
            if faults:
                self._newest_is_damaged = True
                notes.warn(f"{faults[0]}; going on from {name}")
            return tree
        if faults:
            raise InputError(
                f"{'; '.join(faults)}. Restore a checkpoint from a copy, choose another --out, "
                "or start again with --fresh."
            )
        return None

    def save_checkpoint(self, kind: str, tree: Tree) -> None:
        keep_as = None if self._newest_is_damaged else PREVIOUS_CHECKPOINT
        with self._replacing(CHECKPOINT, keep_as) as file:
            write_tree(file, kind, tree)
        self._newest_is_damaged = False

    def save_model(self, tree: Tree) -> None:
        self.save_tree(MODEL, "model", tree)

    def save_tree(self, name: str, kind: str, tree: Tree) -> None:
        with self._replacing(name) as file:
            write_tree(file, kind, tree)

    def load_model(self) -> Tree | None:
        """The model, if it is there and whole."""
        if not self.holds(MODEL):
            return None
        try:
            return read_tree(self.path / MODEL, "model")
        except UnreadableFile as error:
            notes.warn(f"{self.path / MODEL}: {error.cause}")
            return None

    def write_metrics(self, lines: list[dict[str, Any]]) -> None:
        self.write_text(METRICS, "".join(json.dumps(line) + "\n" for line in lines))

    def write_text(self, name: str, text: str) -> None:
        data = text.encode(errors="surrogateescape")
        with contextlib.suppress(OSError):
            if (self.path / name).read_bytes() == data:
                return  # a finished run can then be repeated on a full disk
        with self._replacing(name) as file:
            file.write(data)

    def clear(self) -> None:
        """Remove the run's own files, and nothing else."""
        for file in self._files():
            with self._explaining(file):
                self._ownership.check()
                file.unlink(missing_ok=True)
        self._newest_is_damaged = False
        if job := os.environb.get(FRESH_ONCE.encode()):
            with self._replacing(_CLEARED_BY) as mark:
                mark.write(job)

    def _files(self) -> list[Path]:
        return [self.path / name for name in RUN_FILES]

    @contextlib.contextmanager
    def _replacing(self, name: str, keep_as: str | None = None) -> Iterator[BinaryIO]:
        """Yield a new file that becomes `name` once it is on the disk.

        The file that it replaces is renamed to `keep_as`, if that is given.
        """
        target = self.path / name

        def make_way() -> None:
            self._ownership.check()
            if keep_as is not None and target.exists():
                target.replace(self.path / keep_as)

        with (
            self._explaining(target),
            replacing(target, stem=_PARTIAL_STEM, before_rename=make_way) as file,
        ):
            yield file

    @contextlib.contextmanager
    def _explaining(self, target: Path) -> Iterator[None]:
        """Turn an OSError into a message that names `target` and a remedy."""
        try:
            yield
        except OSError as error:
            with contextlib.suppress(OSError):
                self._ownership.check()  # the cause may be that a newer job took the folder
            remedy = "Make room on the disk" if error.errno in _NO_ROOM else "Mend that"
            raise HpcstructError(
                f"{target}: cannot be written ({error.strerror or error}). {remedy} and run the "
                "same command again: it goes on from the last checkpoint, if there is one."
            ) from None
