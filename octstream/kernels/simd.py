"""Sixteen float32 lanes as one value in a numba kernel.

numba vectorises plain loops well, but cannot be told to keep a block of sums in registers, which is what the hot
kernels need. LLVM maps these values onto whatever the processor has: one AVX-512 register, two of AVX2, four of NEON.
`+ - * /` work on them and take scalars too. Nothing here checks bounds or wraps a negative index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
# The decorated function's first argument is numba's own, and no caller passes it.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


lanes = Lanes()


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


def _widened(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """The arguments as vectors, with each scalar repeated in every lane."""

    def widen(kind: Any, value: Any) -> Any:
        if kind == lanes:
            return value
        first = builder.insert_element(_VECTOR(None), context.cast(builder, value, kind, types.float32), _INT(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))

    return list(map(widen, kinds, values))


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """Where `array[index]` lies. The last axis must be contiguous; the others may have any stride."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = cgutils.unpack_tuple(builder, args[1])
    index = [context.cast(builder, i, kind, types.intp) for i, kind in zip(index, signature.args[1], strict=True)]
    strides = [*cgutils.unpack_tuple(builder, array.strides)[:-1], index[0].type(signature.args[0].dtype.bitwidth // 8)]
    pointer = builder.bitcast(array.data, ir.IntType(8).as_pointer())
    for i, stride in zip(index, strides, strict=True):
        pointer = builder.gep(pointer, [builder.mul(i, stride)])
    return builder.bitcast(pointer, pointee.as_pointer())


def _access(result: Any, pointee: Any, array: Any, index: Any, *value: Any) -> Any:
    if array.dtype != types.float32 or len(index) != array.ndim:
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, pointee)
        if not value:
            return builder.load(address, align=4)
        if pointee == _VECTOR:
            builder.store(_widened(context, builder, value, args[2:])[0], address, align=4)
        else:
            builder.store(context.cast(builder, args[2], value[0], types.float32), address)
        return context.get_dummy_value()

    return result(array, index, *value), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 16 values from `array[index]` on."""
    return _access(lanes, _VECTOR, array, index)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    return _access(types.none, _VECTOR, array, index, value)


@intrinsic
def peek(_: Any, array: Any, index: Any) -> Any:
    """One value, which may lie in a plane's margin."""
    return _access(types.float32, _FLOAT, array, index)


@intrinsic
def poke(_: Any, array: Any, index: Any, value: Any) -> Any:
    return _access(types.none, _FLOAT, array, index, value)


@intrinsic
def store_bytes(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store 16 whole numbers from 0 to 255 in a uint8 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        packed = ir.VectorType(ir.IntType(8), LANES)
        whole = builder.trunc(builder.fptosi(args[2], ir.VectorType(_INT, LANES)), packed)
        builder.store(whole, _address(context, builder, signature, args, packed), align=1)
        return context.get_dummy_value()

    return (types.none(array, index, value), generate) if array.dtype == types.uint8 else None


def _lanewise(result: Any, kinds: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *_widened(context, builder, signature.args, args))

    return result(*kinds), generate


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the lanes in halves: the order is fixed, so the result is the same on every processor."""
    for half in (8, 4, 2, 1):
        swap = ir.VectorType(_INT, LANES)([lane ^ half for lane in range(LANES)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, swap))
    return builder.extract_element(vector, _INT(0))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return _lanewise(lanes, (value,), lambda builder, vector: vector)


@intrinsic
def ramp(_: Any) -> Any:
    """0, 1, … 15."""
    return _lanewise(lanes, (), lambda builder: _VECTOR([float(lane) for lane in range(LANES)]))


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b; `otherwise` elsewhere, and where either is NaN."""
    return _lanewise(lanes, (a, b, then, otherwise), _if_less)


@intrinsic
def lower(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(lanes, (a, b), lambda builder, a, b: _if_less(builder, a, b, a, b))


@intrinsic
def higher(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(lanes, (a, b), lambda builder, a, b: _if_less(builder, b, a, a, b))


@intrinsic
def nearest(_: Any, a: Any) -> Any:
    """The nearest whole numbers."""

    def build(builder: Any, a: Any) -> Any:
        rint = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_VECTOR, [_VECTOR]), "llvm.rint.v16f32")
        return builder.call(rint, [a])

    return _lanewise(lanes, (a,), build)


@intrinsic
def total(_: Any, a: Any) -> Any:
    return _lanewise(types.float32, (a,), lambda builder, a: _fold(builder, a, builder.fadd))


@intrinsic
def largest(_: Any, a: Any) -> Any:
    return _lanewise(
        types.float32, (a,), lambda builder, a: _fold(builder, a, lambda x, y: _if_less(builder, y, x, x, y))
    )


def _define(function: Callable[..., Any], instruction: str) -> None:
    def infer(a: Any, b: Any) -> Any:
        return lanes if lanes in (a, b) else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*_widened(context, builder, signature.args, args), flags=("contract",))

    type_callable(function)(lambda _: infer)
    for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *pair)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, "i" + _name), _instruction)
