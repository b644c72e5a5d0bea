"""Writing results to standard output, or to a file that is replaced only on success."""

import bz2
import contextlib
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
    partial = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}.partial")
    file = _create(path, partial, "xb")
    try:
        with file, _removed_on_termination(partial):
            with contextlib.suppress(OSError):
                shutil.copymode(target, partial)
            yield file
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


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
