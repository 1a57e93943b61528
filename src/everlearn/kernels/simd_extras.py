"""Vector operations that are written out for AVX-512, where LLVM misses the best instructions.

Each has a portable form that gives the same result.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from everlearn.kernels.simd import I8x64, I16x64, U16x32, U64x8, _call, _shuffle, _widen

_ODD, _CARRY = 0x96, 0xD4  # Truth tables: of three addends; and of two addends and the sum.


def _has(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


@intrinsic
def full_adder(typing: Any, first: Any, second: Any, third: Any) -> Any:
    """Add three U64x8 bit by bit, giving the sums and the carries."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        a, b, c = values
        if _has(context, "avx512f"):
            name, table = "llvm.x86.avx512.pternlog.q.512", ir.IntType(32)
            total = _call(builder, name, a.type, a, b, c, table(_ODD))
            carry = _call(builder, name, a.type, b, c, total, table(_CARRY))
        else:
            differ = builder.xor(b, c)
            total = builder.xor(a, differ)
            carry = builder.or_(builder.and_(b, c), builder.and_(a, differ))
        return context.make_tuple(builder, call.return_type, [total, carry])

    return types.UniTuple(U64x8, 2)(U64x8, U64x8, U64x8), emit


@intrinsic
def weighted_pair(typing: Any, first: Any, second: Any, weights: Any) -> Any:
    """first * low + second * high, for two I8x64 and an integer whose two bytes are below 128."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        a, b, pair = values[0], values[1], builder.trunc(values[2], ir.IntType(16))
        if not _has(context, "avx512vbmi"):
            wide = context.get_value_type(I16x64)
            both = _widen(context, builder, pair, types.int16, I16x64)
            low, high = builder.and_(both, wide([255] * 64)), builder.lshr(both, wide([8] * 64))
            products = (
                builder.mul(builder.sext(a, wide), low),
                builder.mul(builder.sext(b, wide), high),
            )
            return builder.add(*products)
        both = _widen(context, builder, pair, types.int16, U16x32)
        halves = [
            _call(
                builder,
                "llvm.x86.avx512.pmaddubs.w.512",
                both.type,
                builder.bitcast(both, a.type),
                _shuffle(builder, a, b, [start + at // 2 + 64 * (at % 2) for at in range(64)]),
            )
            for start in (0, 32)
        ]
        return _shuffle(builder, halves[0], halves[1], range(64))

    return I16x64(I8x64, I8x64, types.int64), emit
