"""The kernels' machine code on disk: one checksummed file for each kernel and signature.

There is no index, so any number of processes may fill one cache at once. A file that is missing
or damaged only makes its kernel compile again. This module uses Numba's private parts,
and if they have moved, kernels run without a cache.
"""

import contextlib
import fcntl
import functools
import hashlib
import inspect
import itertools
import os
import pickle
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import IO, Any

import llvmlite.binding
import numba

from hpcstruct.jit import PORTABLE
from hpcstruct.jit.sources import code_digest, digest, text_digest

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_CLAIMS = "claims"
_PATIENCE_SECONDS = 120
"""A process that takes longer over one kernel may have been suspended."""


def attach_cache(dispatcher: Any, function: Any, flags: dict[str, Any]) -> None:
    numba_cache: type = type(getattr(dispatcher, "_cache", None))
    if _is_known_interface(numba_cache):
        with contextlib.suppress(OSError):  # a function typed at the prompt has no file
            dispatcher._cache = _KernelCache(function, flags)


def cache_folder() -> Path | None:
    """Where kernels are stored, or None if that is only a temporary stand-in."""
    first, *spares = _roots()
    return None if spares else first


def can_run(level: str) -> bool:
    return level in _portable_levels()


@functools.cache
def _is_known_interface(numba_cache: type) -> bool:
    """Whether `_KernelCache` has all that Numba's empty cache has, with as many parameters."""

    def outline(owner: type) -> set[tuple[str, int]]:
        members = (each for each in inspect.getmembers(owner) if not each[0].startswith("_"))
        return {
            (name, len(inspect.signature(member).parameters) if callable(member) else 0)
            for name, member in members
        }

    return outline(numba_cache) == outline(_KernelCache)


class _KernelCache:
    """Stands in for the cache of one of Numba's dispatchers."""

    cache_path = None

    def __init__(self, function: Any, flags: dict[str, Any]) -> None:
        self._function = function
        self._flags = flags
        self._claim: IO[bytes] | None = None
        self._source = Path(function.__code__.co_filename)
        text_digest(self._source)  # Read the files now, before anyone can edit them.

    def load_overload(self, signature: Any, context: Any) -> Any:
        """If another process is compiling this kernel, wait for its result."""
        if (found := self._load(signature, context)) is None:
            with contextlib.suppress(Exception):
                path = self._path(_roots()[-1], signature, context.codegen())
                self._claim = _claim(path.parent.parent / _CLAIMS / path.stem)
                if (found := self._load(signature, context)) is not None:
                    self.flush()
        return found

    def _load(self, signature: Any, context: Any) -> Any:
        """Code for this processor is preferred. A process that names its own takes no other."""
        for level in (None, *([] if numba.config.CPU_NAME else _portable_levels())):
            for root in _roots():
                with contextlib.suppress(Exception):
                    from numba.core.compiler import CompileResult
                    from numba.core.runtime import rtsys

                    # Stored code needs only Numba's allocator. Setting up its whole compiler, as
                    # Numba's own cache does, would take longer than all the package's imports.
                    rtsys.initialize(context)
                    path = self._path(root, signature, context.codegen(), level)
                    contents = path.read_bytes()
                    checksum, payload = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
                    if checksum == _checksum(path, payload):
                        stored_signature, parts = pickle.loads(payload)
                        if stored_signature == signature:  # Distinct types can print alike.
                            return CompileResult._rebuild(context, *parts)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception), self._claim or contextlib.nullcontext():
            from numba.core.serialize import dumps

            # Such code holds addresses that are valid only in this process.
            if compiled.library.has_dynamic_globals or compiled.lifted:
                return
            path = self._path(_roots()[-1], signature, compiled.codegen)
            payload = dumps((signature, compiled._reduce()))
            partial = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                partial.write_bytes(_checksum(path, payload) + payload)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def enable(self) -> None: ...
    def disable(self) -> None: ...

    def flush(self) -> None:
        """Let other processes go on, once the kernel is stored or has failed to compile."""
        if self._claim is not None:
            self._claim.close()
            self._claim = None

    def _path(self, root: Path, signature: Any, codegen: Any, level: str | None = None) -> Path:
        """A portable `level` takes the place of this processor."""
        from numba.core.serialize import dumps

        function, code = self._function, self._function.__code__
        # Functions of one name differ in their code or their closure. Line numbers are left out.
        after_docstring = code.co_consts[function.__doc__ is not None :]
        constants = [each for each in after_docstring if not inspect.iscode(each)]
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        identity = function.__qualname__, code.co_code, code.co_names, constants, self._flags
        machine = codegen.magic_tuple()
        if level is not None:
            root, machine = root.with_name(_subfolder(level)), (machine[0], level, "")
            if not root.is_dir():
                raise FileNotFoundError(root)
        target = machine, sys.implementation.cache_tag, sys.abiflags
        key = digest(repr((identity, dumps(closure), str(signature), target)))
        return _folder(root, function.__module__, self._source) / f"{code.co_name}-{key}.nbc"


def _claim(path: Path) -> IO[bytes]:
    """An open file whose lock tells other processes to wait. A dead process holds no lock."""
    path.parent.mkdir(exist_ok=True)
    file, deadline = path.open("ab"), time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
            continue
        except OSError:  # Some file systems have no locks.
            pass
        break
    return file


@functools.cache
def _portable_levels() -> list[str]:
    """Those that this processor can run, the fastest first."""
    try:
        features = llvmlite.binding.get_host_cpu_features()
    except RuntimeError:
        features = {}
    runs = itertools.takewhile(lambda n: all(map(features.get, PORTABLE[n].split())), PORTABLE)
    return list(runs)[::-1]


def _subfolder(processor: str) -> str:
    return f"numba-{numba.__version__}-{processor}{'-checked' * bool(numba.config.BOUNDSCHECK)}"


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


@functools.cache
def _folder(root: Path, module: str, source: Path) -> Path:
    """The folder of one file's kernels, named after its `code_digest`.

    A link named after the `text_digest` saves later runs from parsing the sources.
    """
    link = root / f"{module}-text-{text_digest(source)}"
    if os.path.isdir(link):
        return link
    folder = root / f"{module}-code-{code_digest(source)}"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder.name)
    return folder


@functools.cache
def _roots() -> list[Path]:
    """The folders that code is read from. It is written to the last one.

    Each Numba version, processor and bounds-check setting has a subfolder of its own.
    """
    chosen = os.environ.get("HPCSTRUCT_CACHE") or os.environ.get("NUMBA_CACHE_DIR")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders = [Path(chosen) if chosen else Path(home, "hpcstruct")]
    # A folder that was named may be meant for other users too, as in a container image.
    if not _is_writable(folders[0], 0o755 if chosen else 0o700):
        with contextlib.suppress(OSError):  # There may be no temporary folder either.
            spare = Path(tempfile.gettempdir(), f"hpcstruct-cache-{os.getuid()}")
            # Cached code is run, so a folder that another user made must not be trusted.
            if _is_writable(spare, 0o700) and spare.lstat().st_uid == os.getuid():
                folders.append(spare)
    processor = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    return [folder / _subfolder(processor) for folder in folders]


def _is_writable(folder: Path, mode: int) -> bool:
    try:
        folder.mkdir(mode=mode, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True
