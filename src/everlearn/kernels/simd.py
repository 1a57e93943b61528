"""Fixed-width vector values for Numba kernels.

Everything here is target-independent LLVM IR, so one kernel becomes AVX-512, AVX2, SSE or NEON.
Arithmetic and comparison operators work lane by lane, and a scalar on the right is repeated.
Nothing is reassociated, so results do not depend on the processor's vector width.

Memory is either a contiguous array, indexed in its own elements whatever its shape, or an integer
address, indexed in bytes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

from everlearn.kernels.internals import AbstractTemplate, cgutils, infer_global, signature

Vector = Any
"""Annotation for a vector inside a kernel, where Numba infers the real type."""

_I32 = ir.IntType(32)
_BYTE_POINTER = ir.IntType(8).as_pointer()


class VectorType(types.Type):
    """`lanes` values of one number type, held in registers."""

    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, kind.lanes))


U8x16, U8x32, U8x64 = (VectorType(types.uint8, lanes) for lanes in (16, 32, 64))
U16x16, U16x32 = VectorType(types.uint16, 16), VectorType(types.uint16, 32)
I8x64, I16x64 = VectorType(types.int8, 64), VectorType(types.int16, 64)
I32x16, I32x64 = VectorType(types.int32, 16), VectorType(types.int32, 64)
I32x4 = VectorType(types.int32, 4)
I32x8 = VectorType(types.int32, 8)
F32x8 = VectorType(types.float32, 8)
F32x64 = VectorType(types.float32, 64)
U32x8, U64x8 = VectorType(types.uint32, 8), VectorType(types.uint64, 8)
F32x4, F32x16 = VectorType(types.float32, 4), VectorType(types.float32, 16)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    shape = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), values)


def _suffix(kind: VectorType) -> str:
    return f"v{kind.lanes}{'f' if _is_float(kind) else 'i'}{kind.dtype.bitwidth}"


def _is_float(kind: VectorType) -> bool:
    return isinstance(kind.dtype, types.Float)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    order = ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, order)


def _widen(context: Any, builder: Any, value: Any, given: Any, kind: VectorType) -> Any:
    """Repeat a scalar across the lanes of `kind`; leave a vector as it is."""
    if isinstance(given, VectorType):
        return value
    empty = ir.Constant(context.get_value_type(kind), None)
    first = builder.insert_element(empty, context.cast(builder, value, given, kind.dtype), _I32(0))
    return _shuffle(builder, first, empty, [0] * kind.lanes)


def _pointer(
    context: Any, builder: Any, given: Any, values: Any, target: Any, checked: bool = True
) -> Any:
    """Point at a `target` value in the memory and at the index that open the argument list."""
    pointee = context.get_value_type(target)
    index = context.cast(builder, values[1], given[1], types.intp)
    if isinstance(given[0], types.Array):
        array = context.make_array(given[0])(context, builder, values[0])
        if checked and context.enable_boundscheck:
            spans = max(1, context.get_abi_sizeof(pointee) * 8 // given[0].dtype.bitwidth)
            for end in (index, builder.add(index, index.type(spans - 1))):
                cgutils.do_boundscheck(context, builder, end, array.nitems)
        start = array.data
    else:
        start = builder.inttoptr(values[0], _BYTE_POINTER)
    return builder.bitcast(builder.gep(start, [index]), pointee.as_pointer())


@intrinsic
def load(typing: Any, kind: Any, memory: Any, index: Any) -> Any:
    """Read a vector or a scalar of type `kind`."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        place = _pointer(context, builder, call.args[1:], values[1:], call.return_type)
        return builder.load(place, align=1)

    return kind.instance_type(kind, memory, index), emit


@intrinsic
def store(typing: Any, memory: Any, index: Any, value: Any) -> Any:
    """Write a vector or a scalar."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, call.args, values, value), align=1)

    return types.void(memory, index, value), emit


@intrinsic
def prefetch(typing: Any, memory: Any, index: Any) -> Any:
    """Start fetching a cache line. Any address is harmless."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> None:
        place = _pointer(context, builder, call.args, values, types.uint8, checked=False)
        for_reading, keep_close, data = _I32(0), _I32(3), _I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), place, for_reading, keep_close, data)

    return types.void(memory, index), emit


@intrinsic
def matrix_at(typing: Any, kind: Any, address: Any, rows: Any, columns: Any) -> Any:
    """The 2-D array at an address. `numba.carray` needs the reference counts that kernels lack."""
    result = types.Array(kind.instance_type, 2, "C")

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        array = context.make_array(result)(context, builder)
        size = context.get_constant(types.intp, result.dtype.bitwidth // 8)
        context.populate_array(
            array,
            data=builder.inttoptr(values[1], array.data.type),
            shape=list(values[2:]),
            strides=[builder.mul(values[3], size), size],
            itemsize=size,
            meminfo=None,
        )
        return array._getvalue()

    return result(kind, types.intp, types.intp, types.intp), emit


@intrinsic
def splat(typing: Any, kind: Any, scalar: Any) -> Any:
    """Put one value in every lane."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return _widen(context, builder, values[1], scalar, call.return_type)

    return kind.instance_type(kind, scalar), emit


@intrinsic
def lane_numbers(typing: Any, kind: Any) -> Any:
    """0, 1, 2 and so on."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        result = call.return_type
        return ir.Constant(context.get_value_type(result), list(range(result.lanes)))

    return kind.instance_type(kind), emit


@intrinsic
def reinterpret(typing: Any, kind: Any, vector: Any) -> Any:
    """The same bits as another type."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.bitcast(values[1], context.get_value_type(call.return_type))

    return kind.instance_type(kind, vector), emit


@intrinsic
def convert(typing: Any, kind: Any, vector: Any) -> Any:
    """The same numbers as another type. Floats round toward zero, and integers wrap."""
    target = kind.instance_type
    if _is_float(vector):
        instruction = "fptosi"
    elif _is_float(target):
        instruction = "sitofp" if vector.dtype.signed else "uitofp"
    elif target.dtype.bitwidth < vector.dtype.bitwidth:
        instruction = "trunc"
    else:
        instruction = "sext" if vector.dtype.signed else "zext"

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return getattr(builder, instruction)(values[1], context.get_value_type(target))

    return target(kind, vector), emit


@intrinsic(prefer_literal=True)
def lanes_from(typing: Any, kind: Any, vector: Any, first: Any, repeats: Any) -> Any:
    """Fill a `kind` with lanes from `first` on, each `repeats` times. Both must be constants."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        lanes = range(call.return_type.lanes)
        order = [first.literal_value + index // repeats.literal_value for index in lanes]
        return _shuffle(builder, values[1], values[1], order)

    return kind.instance_type(kind, vector, first, repeats), emit


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    """One lane as a scalar."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, types.intp), emit


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes that a comparison picked, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        rest = _widen(context, builder, values[2], otherwise, chosen)
        return builder.select(values[0], values[1], rest)

    return chosen(mask, chosen, otherwise), emit


@intrinsic
def bitmask(typing: Any, mask: Any) -> Any:
    """A comparison as an integer, with bit i set where lane i holds."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def as_mask(typing: Any, kind: Any, bits: Any) -> Any:
    """A comparison for a `kind`, which holds in lane i where bit i is set: `bitmask` undone."""
    lanes = kind.instance_type.lanes

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        narrow = builder.trunc(values[1], ir.IntType(lanes))
        return builder.bitcast(narrow, context.get_value_type(call.return_type))

    return VectorType(types.boolean, lanes)(kind, types.int64), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit of an integer."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@intrinsic
def bit_count(typing: Any, bits: Any) -> Any:
    """The number of set bits of an integer."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), emit


Emitter = Callable[..., Any]
"""Builds IR from (builder, the vector type, operands of that type)."""


def _instruction(on_floats: str, on_signed: str, on_unsigned: str | None = None) -> Emitter:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        if _is_float(kind):
            return getattr(builder, on_floats)(left, right)
        name = on_unsigned if on_unsigned and not kind.dtype.signed else on_signed
        return getattr(builder, name)(left, right)

    return emit


def _comparison(symbol: str) -> Emitter:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        if _is_float(kind):
            return builder.fcmp_ordered(symbol, left, right)
        compare = builder.icmp_signed if kind.dtype.signed else builder.icmp_unsigned
        return compare(symbol, left, right)

    return emit


def _extreme(symbol: str) -> Emitter:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        return builder.select(_comparison(symbol)(builder, kind, left, right), left, right)

    return emit


def _llvm(name: str) -> Emitter:
    def emit(builder: Any, kind: VectorType, *operands: Any) -> Any:
        return _call(builder, f"llvm.{name}.{_suffix(kind)}", operands[0].type, *operands)

    return emit


_add = _instruction("fadd", "add")


def _add_neighbours(builder: Any, kind: VectorType, first: Any, second: Any) -> Any:
    evens, odds = (_shuffle(builder, first, second, range(i, 2 * kind.lanes, 2)) for i in (0, 1))
    return _add(builder, kind, evens, odds)


def _reduction(combine: Emitter) -> Emitter:
    """Fold halves together, which fixes the order of a floating-point sum."""

    def emit(builder: Any, kind: VectorType, vector: Any) -> Any:
        width = kind.lanes // 2
        while width:
            swapped = _shuffle(builder, vector, vector, [i ^ width for i in range(kind.lanes)])
            vector = combine(builder, kind, vector, swapped)
            width //= 2
        return vector

    return emit


def _define(function: Any, emitter: Emitter, arity: int, gives_mask: bool = False) -> None:
    """Give `function` a lane-by-lane meaning when its first argument is a vector."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, given: Any, keywords: Any) -> Any:
            if len(given) != arity or not isinstance(kind := given[0], VectorType):
                return None
            if any(other != kind and not isinstance(other, types.Number) for other in given):
                return None
            return signature(VectorType(types.boolean, kind.lanes) if gives_mask else kind, *given)

    infer_global(function, types.Function(Template))

    @lower_builtin(function, VectorType, *[types.Any] * (arity - 1))
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        kind = call.args[0]
        pairs = zip(values, call.args, strict=True)
        return emitter(builder, kind, *(_widen(context, builder, *pair, kind) for pair in pairs))


def _function(name: str, emitter: Emitter, arity: int) -> Callable[..., Vector]:
    def only_in_kernels(*operands: Vector) -> Vector:
        raise TypeError(f"{name} can only be called from a kernel")

    only_in_kernels.__name__ = only_in_kernels.__qualname__ = name
    _define(only_in_kernels, emitter, arity)
    return only_in_kernels


minimum = _function("minimum", _extreme("<"), 2)
maximum = _function("maximum", _extreme(">"), 2)
multiply_add = _function("multiply_add", _llvm("fmuladd"), 3)
add_saturating = _function("add_saturating", _llvm("uadd.sat"), 2)
add_saturating_signed = _function("add_saturating_signed", _llvm("sadd.sat"), 2)
bit_counts = _function("bit_counts", _llvm("ctpop"), 1)
square_root = _function("square_root", _llvm("sqrt"), 1)
# The sums of lanes (0, 1), (2, 3) and so on of one vector, followed by those of a second.
add_neighbours = _function("add_neighbours", _add_neighbours, 2)
# A reduction leaves its result in every lane, where it is usually wanted next.
total = _function("total", _reduction(_add), 1)
largest = _function("largest", _reduction(_extreme(">")), 1)
smallest = _function("smallest", _reduction(_extreme("<")), 1)

for _operator, _emitter in {
    operator.add: _add,
    operator.sub: _instruction("fsub", "sub"),
    operator.mul: _instruction("fmul", "mul"),
    operator.truediv: _instruction("fdiv", ""),
    operator.and_: _instruction("", "and_"),
    operator.or_: _instruction("", "or_"),
    operator.xor: _instruction("", "xor"),
    operator.lshift: _instruction("", "shl"),
    operator.rshift: _instruction("", "ashr", "lshr"),
}.items():
    _define(_operator, _emitter, 2)
for _operator, _symbol in {operator.eq: "==", operator.lt: "<", operator.gt: ">"}.items():
    _define(_operator, _comparison(_symbol), 2, gives_mask=True)
