"""Writing results to standard output, or to a file that is replaced only on success."""

import bz2
import contextlib
import fcntl
import functools
import gzip
import lzma
import os
import re
import shutil
import signal
import sys
import threading
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from hpcstruct.core.errors import HpcstructError, InputError, bad_file

_PACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": functools.partial(bz2.open, mode="wb"),
    ".xz": functools.partial(lzma.open, mode="wb"),
}
_STANDARD_OUTPUT = (None, "-", "/dev/stdout")
_DESCRIPTOR = re.compile(r"/dev/(stderr|fd/\d+)|/proc/self/fd/\d+")
_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial", re.DOTALL)


@contextlib.contextmanager
def text_writer(path: str | None) -> Iterator[Callable[[str], None]]:
    """Writes UTF-8 with line ends as given, compressed if the name ends in .gz, .bz2 or .xz."""
    with open_output(path) as file, contextlib.ExitStack() as stack:
        pack = _PACKERS.get(Path(path or "").suffix)
        stream = stack.enter_context(pack(file)) if pack else file

        def write(text: str) -> None:
            stream.write(text.encode())
            file.flush()  # The caller may wait for this output before it sends more input.

        yield write


def refuse_terminal(path: str | None, ending: str) -> None:
    """Refuse to write binary output to a terminal. Call this before computing the output."""
    if path in _STANDARD_OUTPUT and sys.stdout.isatty():
        raise InputError(f"The output is not text. Name a file for it, as in -o labels{ending}.")


@contextlib.contextmanager
def open_output(path: str | None) -> Iterator[IO[bytes]]:
    """A binary stream; None and `-` are standard output. `path` may be a file being read."""
    try:
        if path is None or path in _STANDARD_OUTPUT:
            path = "standard output"
            sys.stdout.flush()
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif os.path.isdir(path) or not os.path.basename(path):
            raise bad_file(path, "the output is a folder", "Name a file in it")
        elif _DESCRIPTOR.fullmatch(path) or (os.path.exists(path) and not os.path.isfile(path)):
            with _create(path, path, "ab") as file:
                yield file
        else:
            with _replacing(path) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"writing failed ({error.strerror or error})"
        raise HpcstructError(f"{path}: {cause}. Free some space or write elsewhere.") from None


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    target = Path(os.path.realpath(path))  # Replace a symbolic link's target, not the link.
    if target.exists() and not os.access(target, os.W_OK):
        raise bad_file(path, "the output is read-only", "Choose another file")
    stem = _short_name(target.name)
    for leftover in _partial_files(target.parent).pop(stem, ()):
        _remove_if_abandoned(leftover)
    partial = target.with_name(f".{stem}.{uuid.uuid4().hex[:8]}.partial")
    file = _create(path, partial, "xb")
    lock = os.dup(file.fileno())  # The lock must outlast the file's closing, until the rename.
    try:
        with file, _removed_on_termination(partial):
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with contextlib.suppress(OSError):
                shutil.copymode(target, partial)
            yield file
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
        os.close(lock)


def _short_name(name: str) -> str:
    """A name that leaves room for an ending, and differs for names that begin alike."""
    return name if len(name) <= 40 else f"{name[:32]}{zlib.crc32(os.fsencode(name)):08x}"


@functools.lru_cache(maxsize=64)
def _partial_files(folder: Path) -> dict[str, list[Path]]:
    """By their outputs' short names. The folder is listed once, however many outputs it gets."""
    found: dict[str, list[Path]] = {}
    with contextlib.suppress(OSError):
        for match in filter(None, map(_PARTIAL.fullmatch, os.listdir(folder))):
            found.setdefault(match[1], []).append(folder / match[0])
    return found


def _remove_if_abandoned(partial: Path) -> None:
    """A writer that still runs holds a lock on its file, where the file system has locks."""
    with contextlib.suppress(OSError), open(partial, "r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        except OSError:
            pass
        partial.unlink()


@contextlib.contextmanager
def _removed_on_termination(partial: Path) -> Iterator[None]:
    """Remove `partial` on a scheduler's SIGTERM, which would skip every `finally` block."""

    def terminate(number: int, _: object) -> None:
        partial.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with contextlib.ExitStack() as undo:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate))
        yield


def _create(name: str, path: str | Path, mode: str) -> IO[bytes]:
    try:
        return open(path, mode)
    except OSError as error:
        cause = f"the output cannot be written ({error.strerror})"
        raise bad_file(name, cause, "Choose a folder that exists and is writable") from None
