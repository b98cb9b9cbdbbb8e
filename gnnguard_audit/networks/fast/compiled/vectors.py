"""A row of an array as one value in a kernel, which LLVM keeps in the processor's vector registers.

A loop over a few dozen columns spends longer on its set-up than on its work. Vectors have `+`, `-`, `*`, `/`
and `>`, with a vector or a number on the right. A comparison gives 0 or 1.
"""

import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # its annotations count an argument that kernels do not pass
FLOAT, LANE = ir.FloatType(), ir.IntType(32)
LINE = 16  # values in a line of the cache
FUSED = ["contract"]  # a product and the sum after it may be one instruction


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.width))


def _address(context: Any, builder: Any, kinds: Any, values: Any, vector: Vector) -> Any:
    """Of the row that an array and a tuple of its leading indices name."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    given = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    index += [context.get_constant(types.intp, 0)] * (kinds[0].ndim - len(index))
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.VectorType(FLOAT, width)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), LANE(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(LANE, width)(None))


def _is_table(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral):  # Numba then tries again with the constant
        return None
    vector = Vector(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, vector), align=4)

    return (vector(array, index, width), emit) if _is_table(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature.args, values, vector), align=4)

    return (types.void(array, index, vector), emit) if _is_table(array) else None


@intrinsic
def add_to(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature.args, values, vector)
        builder.store(builder.fadd(builder.load(address, align=4), values[2], flags=FUSED), address, align=4)

    return (types.void(array, index, vector), emit) if _is_table(array) else None


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral):  # Numba then tries again with the constant
        return None
    vector = Vector(width.literal_value)
    return vector(width), lambda context, *_: context.get_value_type(vector)(None)


def _picked(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(LANE, len(lanes))(list(lanes)))


def _sum(builder: Any, vector: Any) -> Any:
    name, kind = f"llvm.vector.reduce.fadd.v{vector.type.count}f32", [FLOAT, vector.type]
    reduce = cgutils.get_or_insert_function(builder.module, ir.FunctionType(FLOAT, kind), name)
    return builder.call(reduce, [FLOAT(-0.0), vector], fastmath=["reassoc"])


@intrinsic
def total(_: Any, vector: Any) -> Any:
    return types.float32(vector), lambda context, builder, signature, values: _sum(builder, values[0])


@intrinsic(prefer_literal=True)
def totals(_: Any, vector: Any, parts: Any) -> Any:
    """The sum of each of so many equal parts."""
    result, size = Vector(parts.literal_value), vector.width // parts.literal_value

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = context.get_value_type(result)(ir.Undefined)
        for part in range(result.width):
            own = _picked(builder, values[0], range(part * size, (part + 1) * size))
            sums = builder.insert_element(sums, _sum(builder, own), LANE(part))
        return sums

    return result(vector, parts), emit


@intrinsic(prefer_literal=True)
def repeat(_: Any, vector: Any, times: Any) -> Any:
    """As NumPy's: each value so many times in a row."""
    lanes = [lane for lane in range(vector.width) for _ in range(times.literal_value)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _picked(builder, values[0], lanes)

    return Vector(len(lanes))(vector, times), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to bring a place into the cache. It may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(
            _address(context, builder, signature.args, values, Vector(1)), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, LANE, LANE, LANE])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, LANE(0), LANE(3), LANE(1)])  # to be read, and kept, as data

    return types.void(array, index), emit


@intrinsic
def at_least(_: Any, vector: Any, floor: Any) -> Any:
    """What is not a number stays so."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floors = _as_vector(context, builder, values[1], floor, vector.width)
        return builder.select(builder.fcmp_ordered(">", floors, values[0]), floors, values[0])

    return vector(vector, floor), emit


def _define(operators: Any, instruction: Any) -> None:
    def result(left: Any, right: Any) -> Any:
        return left if isinstance(left, Vector) and (right == left or right in types.number_domain) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = zip(values, signature.args, strict=True)
        width = signature.return_type.width
        return instruction(builder, *(_as_vector(context, builder, *side, width) for side in sides))

    for function in operators:
        type_callable(function)(lambda _: result)
        for right in (Vector, types.Number):
            lower_builtin(function, Vector, right)(emit)


_define((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b, flags=FUSED))
_define((operator.sub,), lambda builder, a, b: builder.fsub(a, b, flags=FUSED))
_define((operator.mul,), lambda builder, a, b: builder.fmul(a, b, flags=FUSED))
_define((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b))
_define((operator.gt,), lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type))
