"""Compiling a kernel that another kernel calls, with less work than Numba would do.

Numba gives every callee a Python wrapper, optimises it and generates its machine code, and then
does the last two again inside each caller. It also compiles a callee anew for each constant and
each width of integer that it is passed. Here a callee is compiled once, only as far as linking
needs, which takes a quarter off the beam tagger's first run. This uses Numba's private parts, so
`make test-numba` tests it on the lowest and the highest version that the package allows.
"""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


def dispatcher_of(function: Any, flags: dict[str, Any]) -> Any:
    flags = flags | {"nopython": True, "boundscheck": flags.get("boundscheck")}
    outer = _FromPython(function, {}, flags, pipeline_class=_Compiler)
    inner_flags = flags | {"no_cpython_wrapper": True}
    outer.callee = _FromKernels(function, {}, inner_flags, pipeline_class=_Compiler)
    return outer


class _FromPython(CPUDispatcher):
    @property
    def _numba_type_(self) -> Any:
        """What another kernel sees under this one's name."""
        return self.callee._numba_type_

    def compile(self, signature: Any) -> Any:
        try:
            with _without_collecting():
                return super().compile(signature)
        finally:
            self._cache.flush()


class _FromKernels(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(_widened, args)), kws)


class _Compiler(Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        kind = _Linkable if state.flags.no_cpython_wrapper else _Library
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()


class _Library(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        """A wrapper only unpacks Python's objects, yet is often longer than its kernel."""
        for function in module.functions:
            if function.name.startswith("_ZN7cpython") and function.blocks:
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Numba builds a pass manager even for each function that is only declared."""
        view = _Definitions(module)
        super()._optimize_functions(view)
        module.data_layout = view.data_layout


class _Definitions:
    """A module that lists only the functions that it defines."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self.functions = [each for each in module.functions if not each.is_declaration]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class _Linkable(_Library):
    _final_module: Any

    def _optimize_final_module(self) -> None:
        """Put the code aside for the callers, and leave only its variables to be loaded."""
        self._finalized = True
        self._get_module_for_linking()
        self._finalized = False
        names = (each.name for each in self._final_module.global_variables)
        lines = [f'@"{name}" = common global i64 0' for name in names if "NumbaEnv" in name]
        blank = str(self._codegen._create_empty_module(self.name))
        self._final_module = llvm.parse_assembly("\n".join([blank, *lines]))


def _widened(kind: Any) -> Any:
    """Numba does arithmetic on signed integers in 64 bits anyway."""
    if isinstance(kind, types.Integer) and kind.signed:
        return types.int64
    return types.boolean if isinstance(kind, types.BooleanLiteral) else kind


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """The compiler makes millions of objects that stay, and each collection visits them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
