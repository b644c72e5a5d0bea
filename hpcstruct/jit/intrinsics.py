"""Processor instructions that Numba does not offer. Each is callable from kernels only."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(array.data, [index])


def _prefetching(for_writing: bool) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        address = builder.bitcast(_address(context, builder, signature, arguments), shape.args[0])
        all_levels, data = word(3), word(1)
        builder.call(function, [address, word(int(for_writing)), all_levels, data])
        return context.get_dummy_value()

    return generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """prefetch(array, index): start loading that entry of a flat array into the cache.

    An index out of bounds is harmless.
    """
    return types.void(array, index), _prefetching(for_writing=False)


@intrinsic
def prefetch_to_write(_: Any, array: Any, index: Any) -> Any:
    """A `prefetch` that also takes the cache line from other cores, so a store need not wait."""
    return types.void(array, index), _prefetching(for_writing=True)


@intrinsic
def atomic_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """atomic_add(array, index, amount): add atomically, and return the old value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = context.cast(builder, arguments[2], signature.args[2], array.dtype)
        operation = "fadd" if isinstance(array.dtype, types.Float) else "add"
        address = _address(context, builder, signature, arguments)
        return builder.atomic_rmw(operation, address, value, "acq_rel")

    return array.dtype(array, index, amount), generate


@intrinsic
def atomic_swap(_: Any, array: Any, index: Any, value: Any) -> Any:
    """atomic_swap(array, index, value): store an integer and return the one it replaced."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        new = context.cast(builder, arguments[2], signature.args[2], array.dtype)
        address = _address(context, builder, signature, arguments)
        return builder.atomic_rmw("xchg", address, new, "acq_rel")

    return array.dtype(array, index, value), generate
