"""Writing results to standard output, or to a file that is replaced only on success."""

import bz2
import contextlib
import functools
import gzip
import lzma
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from hpcstruct.core.atomic import replacing
from hpcstruct.core.errors import HpcstructError, InputError, bad_file
from hpcstruct.core.guard import FilePath, refuse_losses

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


def check_output(
    path: str | None, inputs: Iterable[FilePath] = (), kind: str | None = None
) -> None:
    """Refuse a path that cannot be written, or not without loss. Call this before the work.

    `kind` is that of the stored file to be written, if it is one.
    """
    refuse_losses([path or "-"], inputs, kind)
    if path is None or _is_stream(path):
        return
    if os.path.isdir(path) or not os.path.basename(path):
        raise bad_file(path, "the output is a folder", "Name a file in it")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise bad_file(path, "the output is read-only", "Choose another file")
    if not os.access(os.path.join(os.path.dirname(os.path.realpath(path)), "."), os.W_OK):
        remedy = "Choose a folder that exists and is writable"
        raise bad_file(path, "the output cannot be written", remedy)


@contextlib.contextmanager
def open_output(path: str | None, kind: str | None = None) -> Iterator[IO[bytes]]:
    """A binary stream; None and `-` are standard output. `path` may be a file being read."""
    check_output(path, kind=kind)
    try:
        if path is None or path in _STANDARD_OUTPUT:
            path = "standard output"
            sys.stdout.flush()
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        else:
            # A symbolic link's target is replaced, not the link.
            target = Path(os.path.realpath(path))
            with open(path, "ab") if _is_stream(path) else replacing(target) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"writing failed ({error.strerror or error})"
        raise HpcstructError(f"{path}: {cause}. Free some space or write elsewhere.") from None


def _is_stream(path: str) -> bool:
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or path in _STANDARD_OUTPUT or _DESCRIPTOR.fullmatch(path) is not None
