"""The one way to write a file: it is either whole or as it was before."""

import contextlib
import functools
import os
import re
import secrets
import shutil
import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from hpcstruct.core.lock import Lock

_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8,16}\.partial", re.DOTALL)
_STARTED = time.time()


@contextlib.contextmanager
def replacing(
    target: Path,
    *,
    syncs: bool = True,
    stem: str | None = None,
    before_rename: Callable[[], None] | None = None,
) -> Iterator[BinaryIO]:
    """Yield a new file, `.STEM.*.partial`, that becomes `target` unless an error ends the context.

    With `syncs` it reaches the disk before it takes the name. Leave that out only for a file that
    is checked when it is read, and can be made again. Failures are plain OSErrors. A path that a
    user chose goes through `formats.output.open_output`, which guards it and explains failures.
    """
    stem = stem or _short_name(target.name)
    for leftover in _partial_files(target.parent).pop(stem, ()):
        _remove_if_abandoned(leftover)
    partial = target.with_name(f".{stem}.{secrets.token_hex(8)}.partial")
    with _removed_afterwards(partial), Lock(partial) as lock:
        lock.take()
        with open(partial, "r+b") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(target, partial)
            yield file
            if syncs:
                file.flush()
                os.fsync(file.fileno())
        if before_rename is not None:
            before_rename()
        os.replace(partial, target)
    if syncs:
        _sync_names(target.parent)


def _sync_names(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Not every file system can sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _short_name(name: str) -> str:
    """A name that leaves room for an ending, and differs for names that begin alike."""
    return name if len(name) <= 40 else f"{name[:32]}{zlib.crc32(os.fsencode(name)):08x}"


@functools.lru_cache(maxsize=64)
def _partial_files(folder: Path) -> dict[str, list[Path]]:
    """By their stems. The folder is listed once, however many files it gets."""
    found: dict[str, list[Path]] = {}
    with contextlib.suppress(OSError):
        for match in filter(None, map(_PARTIAL.fullmatch, os.listdir(folder))):
            found.setdefault(match[1], []).append(folder / match[0])
    return found


def _remove_if_abandoned(partial: Path) -> None:
    """A running writer locks its file. Where locks fail, another rank's is spared by its age."""
    with contextlib.suppress(OSError), Lock(partial, create=False) as lock:
        if partial.stat().st_mtime < _STARTED and lock.take():
            partial.unlink()


@contextlib.contextmanager
def _removed_afterwards(partial: Path) -> Iterator[None]:
    """Also on a scheduler's SIGTERM, which would skip every `finally` block."""

    def remove() -> None:
        with contextlib.suppress(OSError):
            partial.unlink()

    def terminate(number: int, _: object) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with contextlib.ExitStack() as undo:
        undo.callback(remove)
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate))
        yield
