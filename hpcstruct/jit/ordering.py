"""Ordered access to counters in shared memory. Each function is callable from kernels only.

What a rank wrote before it changed a counter with `store_release`, `compare_and_swap` or
`atomic_add` is visible to any rank that then sees the change with `load_acquire`, on ARM too.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from hpcstruct.jit.intrinsics import _address


@intrinsic
def load_acquire(_: Any, array: Any, index: Any) -> Any:
    """load_acquire(array, index): read an entry of a flat int64 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load_atomic(address, "acquire", 8, typ=context.get_data_type(types.int64))

    return types.int64(array, index), generate


@intrinsic
def store_release(_: Any, array: Any, index: Any, value: Any) -> Any:
    """store_release(array, index, value): write an entry of a flat int64 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        builder.store_atomic(arguments[2], address, "release", 8)
        return context.get_dummy_value()

    return types.void(array, index, types.int64), generate


@intrinsic
def compare_and_swap(_: Any, array: Any, index: Any, old: Any, new: Any) -> Any:
    """compare_and_swap(array, index, old, new): replace an int64 if it is `old`; True if it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        outcome = builder.cmpxchg(address, arguments[2], arguments[3], "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(array, index, types.int64, types.int64), generate
