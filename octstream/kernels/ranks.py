"""Count, in each of 16 lanes, the values over a limit. In 16 bits that takes a third of the work of floats."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from octstream.kernels.simd import LANES, intrinsic, lanes

TOP = 2**15 - 1  # the greatest rank
_SHORTS, _INTS, _FLOATS = (ir.VectorType(kind, LANES) for kind in (ir.IntType(16), ir.IntType(32), ir.FloatType()))
_RANKS = types.Array(types.int16, 2, "C")


def _rows(context: Any, builder: Any, ranks: Any) -> tuple[Any, Any]:
    array = context.make_array(_RANKS)(context, builder, ranks)
    return builder.bitcast(array.data, _SHORTS.as_pointer()), builder.extract_value(array.shape, 0)


def _shorts(builder: Any, floats: Any) -> Any:
    return builder.trunc(builder.fptosi(floats, _INTS), _SHORTS)


@intrinsic
def store_ranks(_: Any, ranks: Any, row: Any, values: Any) -> Any:
    """Store values from 0 to `TOP`, rounded down, in a row of a (row, lane) int16 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(_shorts(builder, args[2]), builder.gep(_rows(context, builder, args[0])[0], [args[1]]), align=2)
        return context.get_dummy_value()

    return types.none(_RANKS, types.intp, lanes), generate


@intrinsic
def count_over(_: Any, ranks: Any, limits: Any) -> Any:
    """In each lane, how many of the rows exceed its limit, a whole number up to `TOP`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (first, rows), limit = _rows(context, builder, args[0]), _shorts(builder, args[1])
        counts = cgutils.alloca_once_value(builder, _SHORTS([0] * LANES))
        with cgutils.for_range(builder, rows) as loop:
            over = builder.icmp_signed(">", builder.load(builder.gep(first, [loop.index]), align=2), limit)
            builder.store(builder.sub(builder.load(counts), builder.sext(over, _SHORTS)), counts)
        return builder.sitofp(builder.load(counts), _FLOATS)

    return lanes(_RANKS, lanes), generate
