"""The kernels' machine code on disk: one checksummed file for each kernel and signature.

There is no index, so any number of processes may fill one cache at once. A file that is missing
or damaged only makes its kernel compile again. This module uses Numba's private parts.

Kernels are not compiled again after an edit to this file, so a new layout needs a new `_SUFFIX`.
"""

import contextlib
import functools
import hashlib
import inspect
import itertools
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from hpcstruct.core.atomic import replacing
from hpcstruct.core.lock import Lock
from hpcstruct.jit import PORTABLE
from hpcstruct.jit.sources import code_digest, digest, text_digest

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SUFFIX = ".nbc"
_CLAIMS = "claims"
_PATIENCE_SECONDS = 120
"""A process that takes longer over one kernel may have been suspended."""


def attach_cache(dispatcher: Any, function: Any, flags: dict[str, Any]) -> None:
    if os.path.isfile(function.__code__.co_filename):  # A function typed at the prompt has none.
        dispatcher._cache = _KernelCache(function, flags)


def cache_folder() -> Path | None:
    """Where kernels are stored, or None if that is only a temporary stand-in."""
    first, *spares = _roots()
    return None if spares else first


def can_run(level: str) -> bool:
    return level in _portable_levels()


class _KernelCache(NullCache):
    """Stands in for the cache of one of Numba's dispatchers."""

    def __init__(self, function: Any, flags: dict[str, Any]) -> None:
        self._function = function
        self._flags = flags
        self._claim: Lock | None = None
        self._source = Path(function.__code__.co_filename)
        text_digest(self._source)  # Read the files now, before anyone can edit them.

    def load_overload(self, signature: Any, context: Any) -> Any:
        """If another process is compiling this kernel, wait for its result.

        Each kernel has a lock of its own, so processes may compile different ones at once.
        """
        if (found := self._load(signature, context)) is not None:
            return found
        path = self._path(_roots()[-1], signature, context.codegen())
        with contextlib.suppress(OSError):  # A cache that cannot be written is not waited for.
            (claims := path.parent.parent / _CLAIMS).mkdir(exist_ok=True)
            self._claim = Lock(claims / path.stem)
            self._claim.take(_PATIENCE_SECONDS)
        return self._load(signature, context)

    def _load(self, signature: Any, context: Any) -> Any:
        """Code for this processor is preferred. A process that names its own takes no other."""
        levels = (None, *([] if numba.config.CPU_NAME else _portable_levels()))
        for level, root in itertools.product(levels, _roots()):
            try:
                path = self._path(root, signature, context.codegen(), level)
                contents = path.read_bytes()
            except OSError:
                continue
            checksum, payload = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
            if checksum != _checksum(path, payload):
                continue
            # Stored code needs only Numba's allocator. Setting up its whole compiler, as Numba's
            # own cache does, would take longer than all the package's imports.
            rtsys.initialize(context)
            try:
                stored_signature, parts = pickle.loads(payload)
            except (ImportError, AttributeError):  # An argument's class has moved since.
                continue
            if stored_signature == signature:  # Distinct types can print alike.
                return CompileResult._rebuild(context, *parts)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Such code holds addresses that are valid only in this process.
        if compiled.library.has_dynamic_globals or compiled.lifted:
            return
        path = self._path(_roots()[-1], signature, compiled.codegen)
        payload = dumps((signature, compiled._reduce()))
        # A full disk only costs the next run some compiling.
        with contextlib.suppress(OSError), replacing(path, syncs=False) as file:
            file.write(_checksum(path, payload) + payload)

    def flush(self) -> None:
        """Let other processes go on, once the kernel is stored or has failed to compile."""
        if self._claim is not None:
            self._claim.release()
            self._claim = None

    def _path(self, root: Path, signature: Any, codegen: Any, level: str | None = None) -> Path:
        """A portable `level` takes the place of this processor."""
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
        return _folder(root, function.__module__, self._source) / f"{code.co_name}-{key}{_SUFFIX}"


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
    name = f"numba-{numba.__version__}-{processor}"
    return f"{name}-checked" if numba.config.BOUNDSCHECK else name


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
