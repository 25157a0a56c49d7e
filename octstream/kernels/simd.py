"""Sixteen float32 lanes as one value in a numba kernel.

numba vectorises plain loops well, but cannot be told to keep a block of sums in registers, which is what the hot
kernels need. LLVM maps these values onto whatever the processor has: one AVX-512 register, two of AVX2, four of NEON.
`+ - * /` work on them and take scalars too. Nothing here checks bounds or wraps a negative index.
Arrays may also hold 8- or 16-bit integers: a load converts them, and a store rounds to the nearest that fits.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
_FEATURES = getattr(config, "CPU_FEATURES", None) or binding.get_host_cpu_features().flatten()
REGISTERS = 32 if "+avx512bw" in _FEATURES else 8  # how many such values the processor holds at once
# The decorated function's first argument is numba's own, and no caller passes it.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR, _WHOLES = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


lanes = Lanes()


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, _WHOLES(None))


def _widened(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """The arguments as vectors, with each scalar repeated in every lane."""

    def widen(kind: Any, value: Any) -> Any:
        return value if kind == lanes else _repeated(builder, context.cast(builder, value, kind, types.float32))

    return list(map(widen, kinds, values))


def _address(context: Any, builder: Any, kinds: Any, args: Any, pointee: Any) -> Any:
    """Where `array[index]` lies. The last axis must be contiguous; the others may have any stride."""
    array = context.make_array(kinds[0])(context, builder, args[0])
    index = cgutils.unpack_tuple(builder, args[1])
    index = [context.cast(builder, i, kind, types.intp) for i, kind in zip(index, kinds[1], strict=True)]
    strides = [*cgutils.unpack_tuple(builder, array.strides)[:-1], index[0].type(kinds[0].dtype.bitwidth // 8)]
    pointer = builder.bitcast(array.data, ir.IntType(8).as_pointer())
    for i, stride in zip(index, strides, strict=True):
        pointer = builder.gep(pointer, [builder.mul(i, stride)])
    return builder.bitcast(pointer, pointee.as_pointer())


def _call(builder: Any, name: str, a: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), [a])


def _to_whole(builder: Any, value: Any, dtype: Any) -> Any:
    """The nearest numbers that the integer `dtype` holds."""
    whole = builder.fptosi(_call(builder, "rint", value), _WHOLES)
    for order, limit in (("<", _WHOLES([dtype.maxval] * LANES)), (">", _WHOLES([dtype.minval] * LANES))):
        whole = builder.select(builder.icmp_signed(order, whole, limit), whole, limit)
    return builder.trunc(whole, ir.VectorType(ir.IntType(dtype.bitwidth), LANES))


def _access(result: Any, vector: bool, array: Any, index: Any, *value: Any) -> Any:
    dtype = array.dtype
    if dtype not in (types.float32, types.int16, types.uint16, types.uint8) or len(index) != array.ndim:
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item, align = context.get_value_type(dtype), dtype.bitwidth // 8
        address = _address(context, builder, signature.args, args, ir.VectorType(item, LANES) if vector else item)
        if not value:
            found = builder.load(address, align=align)
            if dtype == types.float32:
                return found
            return (builder.sitofp if dtype.signed else builder.uitofp)(found, _VECTOR if vector else _FLOAT)
        stored = _widened(context, builder, value, args[2:])[0]
        stored = stored if dtype == types.float32 else _to_whole(builder, stored, dtype)
        builder.store(stored if vector else builder.extract_element(stored, _INT(0)), address, align=align)
        return context.get_dummy_value()

    return result(array, index, *value), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 16 values from `array[index]` on."""
    return _access(lanes, True, array, index)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    return _access(types.none, True, array, index, value)


@intrinsic
def peek(_: Any, array: Any, index: Any) -> Any:
    """One value, which may lie in a plane's margin."""
    return _access(types.float32, False, array, index)


@intrinsic
def poke(_: Any, array: Any, index: Any, value: Any) -> Any:
    return _access(types.none, False, array, index, value)


@intrinsic
def add_pairs(_: Any, sums: Any, array: Any, index: Any, weights: Any, place: Any) -> Any:
    """`sums`, plus the two int16 at `array[index]` times each of the 16 pairs of int16 from `weights[place]` on.

    The sums are int32, though they pass for lanes: start from `splat(0)`, and end with `summed`. Processors have one
    instruction for this, which does twice the work of a multiply-add of floats.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shorts, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        pair, pairs = (
            builder.load(_address(context, builder, signature.args[n : n + 2], args[n : n + 2], kind), align=2)
            for n, kind in ((1, _INT), (3, shorts))
        )
        pair = builder.bitcast(_repeated(builder, pair), shorts)
        each = builder.mul(builder.sext(pair, wide), builder.sext(pairs, wide))
        even, odd = (builder.shuffle_vector(each, each, _WHOLES(list(range(n, 2 * LANES, 2)))) for n in (0, 1))
        return builder.bitcast(builder.add(builder.bitcast(args[0], _WHOLES), builder.add(even, odd)), _VECTOR)

    return (
        (lanes(sums, array, index, weights, place), generate) if array.dtype == weights.dtype == types.int16 else None
    )


@intrinsic
def registers(_: Any, vectors: Any) -> Any:
    """An array with a vector for each item of a tuple. It is on the stack, so it stays in registers if loops unroll."""
    kind = types.Array(types.float32, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        array.data = builder.bitcast(cgutils.alloca_once(builder, _VECTOR, len(vectors)), array.data.type)
        return array._getvalue()

    return kind(vectors), generate


def _lanewise(result: Any, kinds: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *_widened(context, builder, signature.args, args))

    return result(*kinds), generate


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the lanes in halves: the order is fixed, so the result is the same on every processor."""
    for half in (8, 4, 2, 1):
        swap = _WHOLES([lane ^ half for lane in range(LANES)])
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
    return _lanewise(lanes, (a,), lambda builder, a: _call(builder, "rint", a))


@intrinsic
def magnitude(_: Any, a: Any) -> Any:
    return _lanewise(lanes, (a,), lambda builder, a: _call(builder, "fabs", a))


@intrinsic
def root(_: Any, a: Any) -> Any:
    return _lanewise(lanes, (a,), lambda builder, a: _call(builder, "sqrt", a))


@intrinsic
def summed(_: Any, sums: Any) -> Any:
    """What `add_pairs` has added up, as floats."""
    return _lanewise(lanes, (sums,), lambda builder, sums: builder.sitofp(builder.bitcast(sums, _WHOLES), _VECTOR))


@intrinsic
def backward(_: Any, a: Any) -> Any:
    return _lanewise(lanes, (a,), lambda builder, a: builder.shuffle_vector(a, a, _WHOLES(list(range(LANES))[::-1])))


@intrinsic
def tagged(_: Any, a: Any, first: Any) -> Any:
    """With the numbers from `first` on in the lanes' last 8 bits, so that `largest` also tells which lane won."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = _repeated(builder, context.cast(builder, args[1], first, types.int32))
        bits = builder.and_(builder.bitcast(args[0], _WHOLES), _WHOLES([-256] * LANES))
        return builder.bitcast(builder.or_(bits, builder.add(start, _WHOLES(list(range(LANES))))), _VECTOR)

    return lanes(a, first), generate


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
