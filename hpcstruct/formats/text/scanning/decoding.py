"""Reading text files and pipes, whatever their compression, encoding and line ends."""

import bz2
import codecs
import contextlib
import functools
import io
import itertools
import lzma
import os
import re
import select
import stat
import sys
import time
import zipfile
import zlib as builtin_zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from hpcstruct.core.errors import InputError, bad_file

try:  # ISA-L unpacks about three times as fast.
    from isal import igzip as gzip
    from isal import isal_zlib as zlib
except ImportError:  # It is not built for every processor.
    import gzip  # type: ignore[no-redef]
    import zlib  # type: ignore[no-redef]

MAX_LINE_LENGTH = 16_000_000
CHUNK_BYTES = 1 << 18
LINE_END = re.compile(r"(\r?\r?\n|\r)")
CUT = "\udffe"
"""In a file of vectors, this stands for a character that was cut in two at the end of a word."""

_HEAD_BYTES = 512
_PAUSE_SECONDS = 0.01
_GATHER_SECONDS = 0.25
_UNPACKERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_DAMAGE: Any = EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, builtin_zlib.error
_WEB_PAGE = "a web page"
_ZIP = rb"PK\x03\x04"
_ABOUT_THE_DATA = re.compile(r"(?i)(^|/)(\.|__MACOSX|readme|licen[cs]e)|(/|\.json|\.md)$")
_NOT_TEXT = {
    _ZIP: ("a ZIP archive or a workbook", "Unpack it, or save it as plain text"),
    rb".{257}ustar[\x00 ]": ("a tar archive", "Unpack it and name one of its files"),
    rb"\x28\xb5\x2f\xfd": ("packed with zstd", "Unpack it, or use gzip, bzip2 or xz"),
    rb"\x89HDF": ("an HDF5 file, such as a model", "Check the order of the arguments"),
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the data with `git lfs pull`"),
    rb"\s*<(?i:!doctype html|html>)": (_WEB_PAGE, "Download the raw file instead"),
}
_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",  # The first starts with a UTF-16 mark.
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}
_SWAPPED_LINE_FEED = "\u0a00"  # This is a line feed in UTF-16 that is read in the wrong byte order.
# Undecodable bytes become a lone surrogate, which no valid text holds. The error's line number
# can then be counted in the decoded text.
_UNDECODABLE = "\udfff"
_LONG_WORD_END = re.compile(rb"(?:[\x80-\xbf]|\A\S*)\Z")
_WIDE_OR_SHIFTED = re.compile(rb"\0|\x1b[$(]")
"""UTF-16, UTF-32 and ISO-2022 can be valid as UTF-8, but have these bytes."""
_MARK_AT_LINE_START = re.compile(r"(?<![^\r\n])\ufeff(?![ \t])")


class Span(NamedTuple):
    """Whole lines of a plain file, as a range of bytes."""

    start: int
    stop: int
    first_line: int = 1


def _mark_cut(error: Any) -> tuple[str, int]:
    """word2vec cuts long words. A short one that seems cut, like café, has another encoding."""
    data, start, end = error.object, error.start, error.end
    is_cut = error.encoding == "utf-8" and data[start] >= 0xC2 and data[end : end + 1] in b" \t"
    is_cut = is_cut and _LONG_WORD_END.search(data[max(start - 24, 0) : start])
    return CUT if is_cut else _UNDECODABLE, end


_MARKING, _MARKING_CUTS = __name__, f"{__name__}.cuts"
codecs.register_error(_MARKING, lambda error: (_UNDECODABLE, error.end))
codecs.register_error(_MARKING_CUTS, _mark_cut)


def name_of(path: str) -> str:
    """The name of an input in messages."""
    return "standard input" if path == "-" else path


def read_text(path: str, encoding: str | None = None) -> str:
    """A whole file, with every line end turned into a line feed."""
    return "".join(map(with_line_feeds, read_chunks(path, encoding)))


def read_lines(
    path: str,
    encoding: str | None = None,
    max_line: int = MAX_LINE_LENGTH,
    has_vectors: bool = False,
) -> Iterator[tuple[int, str]]:
    """Each line's number, from 1, and its text without the line end."""
    chunks = read_chunks(path, encoding, max_line, has_vectors=has_vectors)
    return enumerate((line for chunk in chunks for line in split_lines(chunk)), 1)


def read_chunks(
    path: str,
    encoding: str | None = None,
    max_line: int = MAX_LINE_LENGTH,
    is_eager: bool = False,
    span: Span | None = None,
    is_raw: bool = False,
    keeps_marks: bool = False,
    has_vectors: bool = False,
    is_checked: bool = True,
) -> Iterator[str]:
    """Yield runs of whole lines, with their line ends unchanged. `-` is standard input.

    With `is_eager`, the lines from a pipe or a terminal are yielded whenever the input pauses.
    Text that `is_raw` may be a web page, and may have lines of any length, which come in pieces.
    A file that `has_vectors` may be a ZIP archive, and may have words that are `CUT`.
    Unless it `is_checked`, zeros stay in the text, and bad bytes become lone surrogates.
    """
    name, lines_done, rest = name_of(path), 0, ""
    clean = str if keeps_marks else without_marks
    with open_bytes(path, is_eager, has_vectors) as (head, stream):
        for magic, (kind, remedy) in _NOT_TEXT.items():
            if re.match(magic, head, re.DOTALL) and not (is_raw and kind == _WEB_PAGE):
                raise bad_file(name, f"this is {kind}, not text data", remedy)
        encoding = _choose_encoding(head, encoding)
        pieces = iter(lambda: stream.read1(CHUNK_BYTES), b"")
        if span is not None:
            pieces, lines_done = _pieces_of(path, span), span.first_line - 1
        try:
            for text, used in _decoded(path, pieces, encoding, has_vectors):
                rest += text
                _check_text(name, used, rest if is_checked else "", lines_done + 1)
                sure = rest.rstrip("\r")  # A final CR may be the start of a CRLF.
                cut = max(sure.rfind("\n"), sure.rfind("\r")) + 1
                if is_raw and len(rest) - cut > _HEAD_BYTES * 8:
                    cut = len(sure)
                # Keep a tiny input in one chunk, since its last line helps to recognise the format.
                waits = is_eager and not lines_done and cut < len(rest) < _HEAD_BYTES
                if cut and not waits:
                    yield clean(rest[:cut])
                    lines_done += count_line_ends(rest[:cut])
                    rest = rest[cut:]
                if len(rest) > max_line:
                    cause = f"the line is longer than the limit of {max_line:,} characters"
                    raise bad_file(name, cause, "Check that this is the right file", lines_done + 1)
        except UnicodeError:  # For example, --encoding utf-16 needs a byte-order mark.
            raise _wrong_encoding(name, encoding, lines_done + 1) from None
    if rest := clean(rest):
        yield rest


def _decoded(
    path: str, pieces: Iterator[bytes], named: str, has_vectors: bool
) -> Iterator[tuple[str, str]]:
    """Each piece's text and encoding. Valid UTF-8 is read as such, whatever encoding is `named`.

    The choice waits for a byte that is not plain ASCII. A file is then judged as a whole, and a
    pipe, which cannot be read twice, by that byte's piece.
    """
    errors, encoding = _MARKING_CUTS if has_vectors else _MARKING, named
    for piece in pieces if not named.startswith("utf-8") else ():
        if piece.isascii() and not _WIDE_OR_SHIFTED.search(piece):
            yield piece.decode(), "utf-8"
            continue
        seen = [piece]
        if path != "-" and os.path.isfile(path):
            status = os.stat(path)
            is_utf8 = _is_utf8_file(path, has_vectors, (status.st_size, status.st_ctime_ns))
        else:
            seen += itertools.islice(pieces, int(piece[-1] >= 0x80))
            is_utf8 = _is_utf8(seen, errors, is_whole=seen[-1][-1] < 0x80 or len(seen) == 1)
        pieces, encoding = itertools.chain(seen, pieces), "utf-8" if is_utf8 else named
        break
    for text in codecs.iterdecode(pieces, encoding, errors):
        yield text, encoding


@functools.lru_cache(64)
def _is_utf8_file(path: str, has_vectors: bool, stamp: object) -> bool:
    """The cache serves a file that is read in many ranges. `stamp` changes with the file."""
    with open_bytes(path, may_be_zip=has_vectors) as (_, stream):
        pieces = iter(lambda: stream.read1(CHUNK_BYTES), b"")
        return _is_utf8(pieces, _MARKING_CUTS if has_vectors else _MARKING, is_whole=True)


def _is_utf8(pieces: Iterable[bytes], errors: str, is_whole: bool) -> bool:
    decode = codecs.getincrementaldecoder("utf-8")(errors).decode
    if any(_WIDE_OR_SHIFTED.search(each) or _UNDECODABLE in decode(each) for each in pieces):
        return False
    return not decode(b"", is_whole)


def with_line_feeds(text: str) -> str:
    """CR CR LF is one line end: it is what a CRLF becomes when Windows translates it again."""
    if "\r" not in text:
        return text
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this leaves form feeds and Unicode separators inside words."""
    return with_line_feeds(text).removesuffix("\n").split("\n") if text else []


def count_line_ends(text: str) -> int:
    return with_line_feeds(text).count("\n")


@contextlib.contextmanager
def open_bytes(
    path: str, is_eager: bool = False, may_be_zip: bool = False
) -> Iterator[tuple[bytes, io.BufferedReader]]:
    """An input's first bytes, and a stream of all of it. Both are decompressed if necessary."""
    name = name_of(path)
    if path == "-" and sys.stdin is None:
        raise bad_file(name, "it is closed", "Name a file instead")
    try:
        with contextlib.ExitStack() as stack:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            head, stream = _look_ahead(_Eager(file) if is_eager and is_stream(path) else file)
            if may_be_zip and re.match(_ZIP, head):
                archive = stack.enter_context(zipfile.ZipFile(file))
                head, stream = _look_ahead(stack.enter_context(_only_member(name, archive)))
            for magic, unpack in _UNPACKERS.items():
                if re.match(magic, head):
                    head, stream = _look_ahead(stack.enter_context(unpack(stream)))
            yield head, stream
    except FileNotFoundError:
        raise bad_file(name, "there is no such file", "Check the path") from None
    except IsADirectoryError:
        raise bad_file(name, "this is a folder", "Name a file in it") from None
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.errno:
            cause = f"the file cannot be read ({error.strerror})"
            raise bad_file(name, cause, "Check the path and its permissions") from None
        cause = "the packed file is damaged or cut short"
        raise bad_file(name, cause, "Copy or download it again") from None


def _only_member(name: str, archive: zipfile.ZipFile) -> IO[bytes]:
    """The archive's data. If it comes both as text and as a `.bin` file, the text is taken."""
    members = [each for each in archive.namelist() if not _ABOUT_THE_DATA.search(each)]
    members = [each for each in members if not each.endswith(".bin")] or members
    if len(members) != 1:
        cause = f"this ZIP archive holds {', '.join(members[:5]) or 'no data'}"
        raise bad_file(name, cause, "Unpack it and name one file")
    try:
        return archive.open(members[0])
    except RuntimeError:  # It has a password, or a method of packing that Python lacks.
        raise bad_file(name, "this ZIP archive cannot be read", "Unpack it first") from None


def unpacked_share(path: str, most: int) -> float | None:
    """A packed file's size over its text's, judged by its first `most` bytes. None if plain."""
    with open_bytes(path), open(path, "rb") as file:
        start = file.read(max(most, _HEAD_BYTES))
        for magic, unpack in _UNPACKERS.items():
            if re.match(magic, start):
                size, stream = 0, unpack(io.BytesIO(start))
                with contextlib.suppress(EOFError):
                    while piece := stream.read1(1 << 14):
                        size += len(piece)
                return len(start) / max(size, 1)
    return None


def _pieces_of(path: str, span: Span) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(span.start)
        while piece := file.read(min(CHUNK_BYTES, span.stop - file.tell())):
            yield piece


def is_stream(path: str) -> bool:
    """Whether an input is a pipe or a terminal, whose writer may be waiting for an answer."""
    try:
        return not stat.S_ISREG(os.stat(sys.stdin.fileno() if path == "-" else path).st_mode)
    except (OSError, AttributeError):
        return False


class _Eager(io.RawIOBase):
    """A stream whose reads return early, so that an interactive user gets an answer.

    Once a whole line has arrived, a read ends when the input pauses or after `_GATHER_SECONDS`.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._has_ended = False  # A terminal reports the end of input only once.

    def readinto(self, buffer: Any) -> int:
        size, deadline = 0, None
        while size < len(buffer) and not self._has_ended:
            if deadline is not None and (time.monotonic() > deadline or self._pauses()):
                break
            data = self._stream.read1(len(buffer) - size)
            buffer[size : size + len(data)] = data
            size += len(data)
            self._has_ended = not data
            if deadline is None and b"\n" in data:
                deadline = time.monotonic() + _GATHER_SECONDS
        return size

    def _pauses(self) -> bool:
        return not select.select([self._stream], [], [], _PAUSE_SECONDS)[0]


class _Replay(io.RawIOBase):
    """Puts back the bytes that were taken from a stream, since a pipe cannot seek."""

    def __init__(self, head: bytes, stream: IO[bytes]) -> None:
        self._head = io.BytesIO(head)
        self._stream: Any = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._stream.readinto(buffer)


def _look_ahead(stream: Any) -> tuple[bytes, io.BufferedReader]:
    first = stream.read(max(CHUNK_BYTES, _HEAD_BYTES))
    return first[:_HEAD_BYTES], io.BufferedReader(_Replay(first, stream))


def _choose_encoding(head: bytes, named: str | None) -> str:
    """A byte-order mark overrides --encoding, which may be meant for another file."""
    named = "utf-8" if named is None else named
    try:
        "a".encode(named)
    except (LookupError, ValueError):
        raise InputError(
            f"--encoding is {named!r}, which is not a text encoding. "
            "Use a name such as utf-8, cp1252, latin-1 or gb18030."
        ) from None
    return next((name for marks, name in _MARKS.items() if head.startswith(marks)), named)


def _check_text(name: str, encoding: str, text: str, first_line: int) -> None:
    if (place := text.find("\0")) >= 0:
        cause = "there are zero bytes, as in binary data or in UTF-16 without a byte-order mark"
        remedy = "Remove them, or name the file's --encoding, such as utf-16-le or utf-32-le"
        raise bad_file(name, cause, remedy, first_line + count_line_ends(text[:place]))
    is_ordered = codecs.lookup(encoding).name.startswith("utf-16-")
    for sign in (_UNDECODABLE, _SWAPPED_LINE_FEED) if is_ordered else (_UNDECODABLE,):
        if (place := text.find(sign)) >= 0:
            raise _wrong_encoding(name, encoding, first_line + count_line_ends(text[:place]))


def _wrong_encoding(name: str, encoding: str, line: int) -> InputError:
    cause = f"the text is not {encoding.removesuffix('-sig').upper()}"
    remedy = "Name the file's encoding with --encoding, such as cp1252, latin-1 or utf-16-le"
    return bad_file(name, cause, remedy, line)


def without_marks(lines: str) -> str:
    """Drop the byte-order marks that joining files with `cat` leaves at the start of lines."""
    return _MARK_AT_LINE_START.sub("", lines) if "\ufeff" in lines else lines
