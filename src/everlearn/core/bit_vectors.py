"""Vectors as plain bits: the operations of bit-sliced arithmetic, where each bit is a lane."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from everlearn.core.simd import U64x8, VectorType

_ODD, _CARRY = 0x96, 0xD4  # Truth tables: of three addends; and of two addends and the sum.


@intrinsic
def full_adder(typing: Any, first: Any, second: Any, third: Any) -> Any:
    """Add three U64x8 bit by bit, giving the sums and the carries."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        a, b, c = values
        if "+avx512f" in context.codegen().magic_tuple()[2].split(","):
            # Two instructions. LLVM finds only three or four for the portable form.
            table = ir.IntType(32)
            shape = ir.FunctionType(a.type, [a.type, a.type, a.type, table])
            name = "llvm.x86.avx512.pternlog.q.512"
            logic = cgutils.get_or_insert_function(builder.module, shape, name)
            total = builder.call(logic, [a, b, c, table(_ODD)])
            carry = builder.call(logic, [b, c, total, table(_CARRY)])
        else:
            differ = builder.xor(b, c)
            total = builder.xor(a, differ)
            carry = builder.or_(builder.and_(b, c), builder.and_(a, differ))
        return context.make_tuple(builder, call.return_type, [total, carry])

    return types.UniTuple(U64x8, 2)(U64x8, U64x8, U64x8), emit


@intrinsic(prefer_literal=True)
def as_mask(typing: Any, kind: Any, bits: Any) -> Any:
    """A comparison for a `kind`, which holds in lane i where bit i is set: `bitmask` undone."""
    lanes = kind.instance_type.lanes

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        narrow = builder.trunc(values[1], ir.IntType(lanes))
        return builder.bitcast(narrow, context.get_value_type(call.return_type))

    return VectorType(types.boolean, lanes)(kind, types.int64), emit
