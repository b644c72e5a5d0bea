"""A SIMD vector of eight float64 values, its lanes, for use in kernels.

A row of labels is too short for the compiler to vectorise well, so kernels do it explicitly.
Vectors support `+`, `-` and `*`. The code fixes the order of operations, so results do not depend
on the width of the processor's registers. Only `padded` can be called from Python.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hpcstruct.jit import CACHE_LINE
from hpcstruct.jit.compiled import kernel

LANES = 8
_REALS = ir.VectorType(ir.DoubleType(), LANES)
_WHOLES = ir.VectorType(ir.IntType(64), LANES)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _REALS)


def _define_operator(function: Any, instruction: str) -> None:
    @type_callable(function)
    def _type(_: Any) -> Any:
        return lambda left, right: _lanes if left == right == _lanes else None

    @lower_builtin(function, _lanes, _lanes)
    def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)


for _name in ("add", "sub", "mul"):
    _define_operator(getattr(operator, _name), f"f{_name}")
    _define_operator(getattr(operator, f"i{_name}"), f"f{_name}")


@kernel(forceinline=True)
def padded(count: int) -> int:
    """The least multiple of LANES that holds `count`."""
    return (count + LANES - 1) & -LANES


@intrinsic
def lane_zeros(_: Any, shape: Any) -> Any:
    """lane_zeros(shape): an array of float64 zeros that starts on a cache line.

    A vector that straddles two cache lines loads half as fast.
    """
    kind = types.Array(types.float64, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, arguments[0]), shape, strict=True)
        sizes = [context.cast(builder, size, was, types.intp) for size, was in given]
        steps = [context.get_constant(types.intp, 8)]
        for size in reversed(sizes):
            steps.insert(0, builder.mul(steps[0], size))
        memory = context.nrt.meminfo_alloc_aligned(builder, steps[0], CACHE_LINE)
        data = context.nrt.meminfo_data(builder, memory)
        cgutils.memset(builder, data, steps[0], 0)
        array = context.make_array(kind)(context, builder)
        reals = builder.bitcast(data, array.data.type)
        context.populate_array(
            array, data=reals, shape=sizes, strides=steps[1:], itemsize=steps[-1], meminfo=memory
        )
        return array._getvalue()

    return kind(shape), generate


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    first = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for place in (first, builder.add(first, first.type(LANES - 1))):
            cgutils.do_boundscheck(context, builder, place, array.nitems)
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(builder.gep(array.data, [first]), vector.as_pointer()), vector


@intrinsic
def load(_: Any, array: Any, first: Any) -> Any:
    """load(array, first): the LANES values from flat index `first` on.

    The array is contiguous, and float32 or float64.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, vector = _pointer(context, builder, signature, arguments)
        loaded = builder.load(pointer, align=4, typ=vector)
        return loaded if vector == _REALS else builder.fpext(loaded, _REALS)

    return (_lanes(array, first), generate) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, first: Any, lanes: Any) -> Any:
    """store(array, first, lanes): the reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, vector = _pointer(context, builder, signature, arguments)
        value = arguments[2] if vector == _REALS else builder.fptrunc(arguments[2], vector)
        builder.store(value, pointer, align=4)
        return context.get_dummy_value()

    return (types.void(array, first, lanes), generate) if array.layout == "C" else None


def _shuffle(builder: Any, lanes: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(lanes, lanes, ir.VectorType(ir.IntType(32), LANES)(places))


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """spread(number): that number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        real = context.cast(builder, arguments[0], number, types.float64)
        first = builder.insert_element(_REALS(ir.Undefined), real, ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * LANES)

    return _lanes(number), generate


@intrinsic
def larger(_: Any, left: Any, right: Any) -> Any:
    """larger(left, right): the maximum in each lane; `right` where either is NaN."""
    return _lanes(left, right), lambda _, builder, __, arguments: _larger(builder, *arguments)


def _fused(builder: Any, *operands: Any) -> Any:
    shape, name = ir.FunctionType(_REALS, [_REALS] * 3), f"llvm.fmuladd.v{LANES}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), operands)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """multiply_add(left, right, addend): left * right + addend, fused if the processor can."""
    return _lanes(left, right, addend), lambda _, builder, __, operands: _fused(builder, *operands)


@intrinsic
def only_lanes(_: Any, lanes: Any, bits: Any) -> Any:
    """only_lanes(lanes, bits): keep lane n if bit n of `bits` is set, and zero it otherwise."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte = context.cast(builder, arguments[1], bits, types.uint8)
        flags = builder.bitcast(byte, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(flags, arguments[0], _REALS(None))

    return _lanes(lanes, bits), generate


def _reduction(join: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = arguments[0]
        for step in (4, 2, 1):
            lanes = join(builder, lanes, _shuffle(builder, lanes, [n ^ step for n in range(LANES)]))
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return generate


@intrinsic
def lane_sum(_: Any, lanes: Any) -> Any:
    return types.float64(lanes), _reduction(ir.IRBuilder.fadd)


@intrinsic
def lane_max(_: Any, lanes: Any) -> Any:
    return types.float64(lanes), _reduction(_larger)


@intrinsic
def lanes_above(_: Any, left: Any, right: Any) -> Any:
    """lanes_above(left, right): an integer whose bit n says that left > right in lane n."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(left, right), generate


@intrinsic
def exp_lanes(_: Any, lanes: Any) -> Any:
    """exp_lanes(x): exp in each lane for x <= 0, accurate to 1e-13, and exactly 0 below -700.

    Writing x = n log 2 + r with n whole, the result is 2^n times a Taylor series in r.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def constant(number: float) -> Any:
            return _REALS([number] * LANES)

        vanishes = builder.fcmp_ordered("<", arguments[0], constant(-700.0))
        power = arguments[0]
        rounder = constant(1.5 * 2**52 + 1023)  # adding it leaves n + 1023 in the low bits
        biased = _fused(builder, power, constant(1 / math.log(2)), rounder)
        whole = builder.fsub(biased, rounder)
        power = _fused(builder, whole, constant(-math.log(2)), power)
        terms = [constant(1 / math.factorial(degree)) for degree in range(12)]
        while len(terms) > 1:  # Estrin's scheme: a short chain of dependent operations
            pairs = zip(terms[::2], terms[1::2], strict=False)
            odd_one = terms[len(terms) & -2 :]
            terms = [_fused(builder, high, power, low) for low, high in pairs] + odd_one
            power = builder.fmul(power, power)
        scale = builder.shl(builder.bitcast(biased, _WHOLES), _WHOLES([52] * LANES))
        product = builder.fmul(terms[0], builder.bitcast(scale, _REALS))
        return builder.select(vanishes, constant(0.0), product)

    return _lanes(lanes), generate
