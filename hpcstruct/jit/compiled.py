"""The compile policy: how a function becomes a kernel, and where its machine code is kept."""

import contextlib
import functools
import hashlib
import importlib.resources
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core import caching, event

_PACKAGE = Path(str(importlib.resources.files("hpcstruct")))
_IMPORT = re.compile(r"^ *from hpcstruct([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

Kernel = Callable[..., Any]


def kernel(function: Kernel | None = None, /, **flags: Any) -> Any:
    """Compile on first use and cache the result. `flags` go to `numba.njit`.

    `forceinline=True` suits small helpers. `_nrt=False` removes reference counting from a
    kernel that allocates nothing. Division by zero follows NumPy, so loops can vectorise.
    """
    if function is None:
        return functools.partial(kernel, **flags)
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **flags)(function)
    if not numba.config.DISABLE_JIT and _cache_folder() is not None:
        dispatcher._cache = _Cache(function)
    return dispatcher


class CompileWatch(event.Listener):
    """Counts the seconds spent compiling, and calls `on_first` when compiling first starts."""

    def __init__(self, on_first: Callable[[], None]) -> None:
        self.seconds = 0.0
        self._on_first = on_first
        self._depth = 0
        self._started = 0.0

    def on_start(self, _: Any) -> None:
        if self._depth == 0:
            if self.seconds == 0:
                self._on_first()
            self._started = time.perf_counter()
        self._depth += 1

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.seconds += time.perf_counter() - self._started


@contextlib.contextmanager
def watch_compiling(on_first: Callable[[], None]) -> Iterator[CompileWatch]:
    watch = CompileWatch(on_first)
    with event.install_listener("numba:compile", watch):
        yield watch


@functools.cache
def _cache_folder() -> Path | None:
    """Where machine code is cached, or None if no folder can be written.

    Each Numba version, processor and bounds-check setting has a subfolder of its own.
    """
    chosen = os.environ.get("HPCSTRUCT_CACHE") or os.environ.get("NUMBA_CACHE_DIR")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(chosen) if chosen else Path(home, "hpcstruct")
    if not _is_writable(folder):
        folder = Path(tempfile.gettempdir(), f"hpcstruct-cache-{os.getuid()}")
        # Cached code is run, so a folder that another user made must not be trusted.
        if not _is_writable(folder) or folder.lstat().st_uid != os.getuid():
            return None
    processor = llvmlite.binding.get_host_cpu_name()
    checks = "-checked" if numba.config.BOUNDSCHECK else ""
    return folder / f"numba-{numba.__version__}-{processor}{checks}"


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@functools.cache
def _imports_of(source: Path) -> list[Path]:
    """The files that `source` names in its `from hpcstruct... import` lines.

    Other forms of import are not followed, so tests/jit forbids them wherever a kernel is affected.
    """
    stems = []
    for module, names in _IMPORT.findall(source.read_text(encoding="utf-8")):
        stem = _PACKAGE.joinpath(*module.split("."))
        stems += [stem, *(stem / name for name in re.findall(r"\w+", names))]
    files = (file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py"))
    return [file for file in dict.fromkeys(files) if file.is_file()]


def hashed_files(source: Path) -> list[Path]:
    """`source` and the package's files that it imports, directly or through others."""
    reached = [source]
    for path in reached:
        reached += [found for found in _imports_of(path) if found not in reached]
    return reached


@functools.cache
def _source_digest(source: Path) -> str:
    """The cache key of a file's kernels.

    Numba's own key covers only that file, and so misses edits to imported kernels and constants.
    """
    contents = b"".join(path.read_bytes() for path in hashed_files(source))
    return hashlib.sha256(contents).hexdigest()[:16]


class _Locator(caching._CacheLocator):
    """Tells Numba which folder caches a kernel, and which key marks it as up to date."""

    def __init__(self, function: Any, source: str) -> None:
        self._py_file = source
        self._module = function.__module__
        self._line = function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Any, source: str) -> "_Locator":
        return cls(function, source)

    def get_cache_path(self) -> str:
        return f"{_cache_folder()}/{self._module}-{self.get_source_stamp()}"

    def get_source_stamp(self) -> str:
        return _source_digest(Path(self._py_file))

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheFiles(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):
    """A cache that compiles again when a file cannot be read or written, instead of failing."""

    _impl_class = _CacheFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a file cut short by a crash can raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)
