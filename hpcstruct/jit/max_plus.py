"""The max-plus inner product in vector registers.

Chart parsing takes this product over only a few entries at a time. The compiler vectorises such a
loop only under `fastmath`, and uses its vector code only on long inputs.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8


@intrinsic
def max_of_sums(_: Any, chart: Any, left: Any, right: Any, count: Any) -> Any:
    """max_of_sums(chart, left, right, count): max of chart[left + i] + chart[right + i].

    The maximum is over 0 <= i < count. It ignores NaN, and is -inf if count is 0. `chart` is flat
    float32, and must extend LANES entries past both ranges. Callable from kernels only.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        *starts, length = arguments[1:]
        word = ir.IntType(32)
        reals, words = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(word, LANES)

        def shuffle(vector: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(vector, vector, words(lanes))

        def load(index: Any) -> Any:
            if context.enable_boundscheck:
                last = builder.add(index, index.type(LANES - 1))
                cgutils.do_boundscheck(context, builder, last, array.nitems)
            address = builder.bitcast(builder.gep(array.data, [index]), reals.as_pointer())
            return builder.load(address, align=4)

        def larger(challenger: Any, holder: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", challenger, holder), challenger, holder)

        lowest = reals([float("-inf")] * LANES)
        best = cgutils.alloca_once_value(builder, lowest)
        with cgutils.for_range_slice(builder, length.type(0), length, length.type(LANES)) as loop:
            sums = builder.fadd(*(load(builder.add(start, loop[0])) for start in starts))
            remaining = builder.trunc(builder.sub(length, loop[0]), word)
            limit = shuffle(builder.insert_element(words(None), remaining, word(0)), [0] * LANES)
            inside = builder.icmp_signed("<", words(list(range(LANES))), limit)
            builder.store(larger(builder.select(inside, sums, lowest), builder.load(best)), best)
        result = builder.load(best)
        for bit in range(LANES.bit_length() - 1):
            result = larger(shuffle(result, [lane ^ (1 << bit) for lane in range(LANES)]), result)
        return builder.extract_element(result, word(0))

    return types.float32(chart, types.int64, types.int64, types.int64), generate
