"""Downloading, reading archives, and writing files that are either whole or absent."""

import contextlib
import gzip
import hashlib
import http.client
import itertools
import tarfile
import tempfile
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.memory import format_bytes
from hpcstruct.formats.output import open_output
from hpcstruct.runs.progress import Progress

MAX_BYTES = 4_000_000_000
"""Of a download, and of what is unpacked from it."""

_PIECE_BYTES = 1 << 18
_TIMEOUT_SECONDS = 60
_DAMAGE = (EOFError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile, zlib.error)
_AGAIN = "Run the command again; if that does not help, try another network or --mirror"

Members = dict[str, Callable[[], Iterator[bytes]]]
"""An archive's regular files. Their names are only ever looked up, never used as paths."""


class NotFound(HpcstructError):
    """The site has no such file."""


@dataclass(frozen=True)
class Site:
    """Where repositories are downloaded from, and who is told how it goes."""

    address: str
    progress: Progress

    def download(self, source: str) -> Iterator[bytes]:
        url, name = f"{self.address.rstrip('/')}/{source}", source.rpartition("/")[2]
        self.progress.say(f"downloading {url}")
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                total, received = response.length or 0, 0
                self.progress.begin(name, total, "bytes")
                for piece in _pieces(response, url):
                    received += len(piece)
                    self.progress.update(received)
                    yield piece
                if received < total:
                    raise http.client.HTTPException(f"cut off after {received:,} bytes")
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == 404:
                raise NotFound(f"{url}: the site has no such file. Check any --mirror.") from None
            raise HpcstructError(
                f"{url}: the download failed ({getattr(error, 'reason', error)}). Run the command "
                "again on a machine that reaches the site, such as a cluster's login node."
            ) from None

    @contextlib.contextmanager
    def open_archive(self, source: str, scratch_folder: Path) -> Iterator[Members]:
        """A .zip or a .tar.gz file, held in a nameless file that even a kill cannot leave."""
        try:
            with contextlib.ExitStack() as stack:

                def spooled(pieces: Iterable[bytes]) -> IO[bytes]:
                    file = stack.enter_context(tempfile.TemporaryFile(dir=scratch_folder))
                    file.writelines(pieces)
                    file.seek(0)
                    return file

                packed = spooled(self.download(source))
                if source.endswith(".zip"):
                    zipped = stack.enter_context(zipfile.ZipFile(packed))
                    names = [entry.filename for entry in zipped.infolist() if not entry.is_dir()]
                    yield {name: _reader(zipped.open, name) for name in names}
                else:
                    # Unpacking to the end checks gzip's own checksum, which tarfile would skip.
                    plain = spooled(_pieces(gzip.GzipFile(fileobj=packed, mode="rb"), source))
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
                    f"{path}: what the site sent does not have the SHA-256 {sha256}, "
                    f"so it was not kept. {_AGAIN}."
                )
            file.flush()
            if path.is_file() and not is_whole(path, digest.hexdigest()):
                self._set_aside(path)
        self.progress.say(f"{path}: {written:,} bytes" + ", SHA-256 checked" * bool(sha256))
        return digest.hexdigest()

    def _set_aside(self, path: Path) -> None:
        """A file that differs may hold somebody's corrections."""
        names = (path.with_name(f"{path.name}.old{count or ''}") for count in itertools.count())
        kept = path.rename(next(name for name in names if not name.exists()))
        self.progress.say(f"{path} was damaged or changed; it is now {kept.name}")


def is_whole(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _reader(open_member: Callable[[str], Any], name: str) -> Callable[[], Iterator[bytes]]:
    return lambda: _pieces(open_member(name), name)


def _pieces(stream: Any, name: str) -> Iterator[bytes]:
    size = 0
    with stream:
        while piece := stream.read(_PIECE_BYTES):
            size += len(piece)
            if size > MAX_BYTES:
                raise HpcstructError(
                    f"{name}: it is larger than the limit of {format_bytes(MAX_BYTES)}. "
                    "Download it by other means."
                )
            yield piece
