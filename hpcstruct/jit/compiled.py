"""The compile policy: how a function becomes a kernel."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core import event

from hpcstruct.jit.cache import attach_cache
from hpcstruct.jit.linking import dispatcher_of

Kernel = Callable[..., Any]


def kernel(function: Kernel | None = None, /, **flags: Any) -> Any:
    """Compile on first use and cache the result. `flags` go to `numba.njit`.

    `forceinline=True` suits small helpers. `_nrt=False` removes reference counting from a
    kernel that allocates nothing. Division by zero follows NumPy, so loops can vectorise.
    Kernels release the GIL, so that a rank in a long one still answers a roll call.
    """
    if function is None:
        return functools.partial(kernel, **flags)
    if numba.config.DISABLE_JIT:
        return function
    flags = {"error_model": "numpy", "no_cfunc_wrapper": True, "nogil": True, **flags}
    dispatcher = dispatcher_of(function, flags)
    attach_cache(dispatcher, function, flags)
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
