"""Downloading, reading archives, and writing files that appear only once complete."""

import contextlib
import gzip
import hashlib
import itertools
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pooch

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.memory import format_bytes
from hpcstruct.formats.output import open_output
from hpcstruct.runs.progress import Progress

MAX_BYTES = 4_000_000_000
"""The size limit for a download, and separately for what is unpacked from it."""

_PIECE_BYTES = 1 << 18
_TIMEOUT_SECONDS = 60
_DAMAGE = (EOFError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile, zlib.error)
_AGAIN = "Run the command again; if that does not help, try another network or --mirror"

Members = dict[str, Callable[[], Iterator[bytes]]]
"""A reader for each regular file of an archive, by name. The names are never used as paths."""


class NotFound(HpcstructError):
    """The server has no such file."""


@dataclass
class _Meter:
    """The progress bar that pooch updates during a download. It also enforces `MAX_BYTES`."""

    url: str
    file: IO[bytes]
    progress: Progress
    total: int = 0

    def update(self, _: int) -> None:
        _check_size(self.url, self.file.tell())
        self.progress.update(self.file.tell(), self.total)

    def reset(self) -> None:
        """Pooch calls this and `close` when it has finished; there is nothing to clear."""

    close = reset


@dataclass(frozen=True)
class Server:
    """GitHub or a mirror of it, from which repositories are downloaded."""

    address: str
    progress: Progress

    @contextlib.contextmanager
    def download(self, source: str, scratch_folder: Path) -> Iterator[IO[bytes]]:
        """Download into an unnamed temporary file, which even a killed job cannot leave behind."""
        url = f"{self.address.rstrip('/')}/{source}"
        self.progress.say(f"downloading {url}")
        self.progress.begin(source.rpartition("/")[2], 0, "bytes")
        with tempfile.TemporaryFile(dir=scratch_folder) as file:
            meter = _Meter(url, file, self.progress)
            try:
                pooch.HTTPDownloader(meter, _PIECE_BYTES, timeout=_TIMEOUT_SECONDS)(url, file, None)
            except (OSError, ValueError) as error:
                if getattr(getattr(error, "response", None), "status_code", None) == 404:
                    raise NotFound(f"{url}: there is no such file. Check any --mirror.") from None
                raise HpcstructError(
                    f"{url}: the download failed ({error}). Run the command again on a machine "
                    "that reaches the server, such as a cluster's login node."
                ) from None
            file.seek(0)
            yield file

    @contextlib.contextmanager
    def open_archive(self, source: str, scratch_folder: Path) -> Iterator[Members]:
        """Open a .zip or .tar.gz file. Pooch's unpackers would write to the paths that it names."""
        try:
            with contextlib.ExitStack() as stack:
                packed = stack.enter_context(self.download(source, scratch_folder))
                if source.endswith(".zip"):
                    zipped = stack.enter_context(zipfile.ZipFile(packed))
                    names = [entry.filename for entry in zipped.infolist() if not entry.is_dir()]
                    yield {name: _reader(zipped.open, name) for name in names}
                else:
                    # Unpacking to the end checks gzip's own checksum, which tarfile would skip.
                    plain = stack.enter_context(tempfile.TemporaryFile(dir=scratch_folder))
                    plain.writelines(_pieces(gzip.GzipFile(fileobj=packed, mode="rb"), source))
                    plain.seek(0)
                    tar = stack.enter_context(tarfile.open(fileobj=plain, mode="r:"))
                    names = [entry.name for entry in tar if entry.isfile()]
                    yield {name: _reader(tar.extractfile, name) for name in names}
        except _DAMAGE as error:
            raise HpcstructError(f"{source}: the archive is damaged ({error}). {_AGAIN}.") from None

    def store(
        self,
        pieces: Iterable[bytes],
        path: Path,
        size: int | None = None,
        sha256: str | None = None,
    ) -> str:
        """Write a file, unless it differs from what is expected, and return its SHA-256."""
        digest, written = hashlib.sha256(), 0
        with open_output(str(path)) as file:
            for piece in pieces:
                digest.update(piece)
                written += file.write(piece)
                if size is not None and written > size:
                    break
            if sha256 not in (None, digest.hexdigest()):
                raise HpcstructError(
                    f"{path}: the download does not have the SHA-256 {sha256}, "
                    f"so it was not kept. {_AGAIN}."
                )
            file.flush()
            if path.is_file() and not has_checksum(path, digest.hexdigest()):
                self._set_aside(path)
        self.progress.say(f"{path}: {written:,} bytes" + (", SHA-256 checked" if sha256 else ""))
        return digest.hexdigest()

    def _set_aside(self, path: Path) -> None:
        """Rename a file instead of replacing it, since it may hold somebody's corrections."""
        names = (path.with_name(f"{path.name}.old{count or ''}") for count in itertools.count())
        kept = path.rename(next(name for name in names if not name.exists()))
        self.progress.say(f"{path} was damaged or changed; it is now {kept.name}")


def has_checksum(path: Path, sha256: str) -> bool:
    return path.is_file() and pooch.file_hash(str(path)) == sha256


def _pieces(stream: Any, name: str) -> Iterator[bytes]:
    with stream:
        while piece := stream.read(_PIECE_BYTES):
            _check_size(name, stream.tell())
            yield piece


def _reader(open_member: Callable[[str], Any], name: str) -> Callable[[], Iterator[bytes]]:
    return lambda: _pieces(open_member(name), name)


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise HpcstructError(
            f"{name}: it is larger than the limit of {format_bytes(MAX_BYTES)}. "
            "Download it by other means."
        )
