"""Vector operations that only a few kernels need.

Some are written out for AVX-512 or AVX2, where LLVM misses the best instructions. Each of those has
a portable form that gives the same result.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from everlearn.kernels.simd import (
    I8x64,
    I16x64,
    U8x64,
    U16x32,
    U64x8,
    VectorType,
    _call,
    _shuffle,
    _widen,
)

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


@intrinsic
def byte_distances(typing: Any, first: Any, second: Any) -> Any:
    """For two U8x64, the sum of absolute differences over each eight bytes, as a U64x8."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        def lanes(vector: Any, *span: int) -> Any:
            return _shuffle(builder, vector, vector, range(*span))

        (a, b), result = values, context.get_value_type(U64x8)
        if _has(context, "avx512bw"):
            return _call(builder, "llvm.x86.avx512.psad.bw.512", result, a, b)
        if _has(context, "avx2"):
            name, half = "llvm.x86.avx2.psad.bw", ir.VectorType(result.element, 4)
            low = _call(builder, name, half, lanes(a, 32), lanes(b, 32))
            high = _call(builder, name, half, lanes(a, 32, 64), lanes(b, 32, 64))
            return _shuffle(builder, low, high, range(8))
        gaps = builder.select(
            builder.icmp_unsigned(">", a, b), builder.sub(a, b), builder.sub(b, a)
        )
        columns = (builder.zext(lanes(gaps, at, 64, 8), result) for at in range(8))
        return functools.reduce(builder.add, columns)

    return U64x8(U8x64, U8x64), emit


@intrinsic
def joined(typing: Any, first: Any, second: Any) -> Any:
    """Two vectors of one type, end to end."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return _shuffle(builder, values[0], values[1], range(call.return_type.lanes))

    return VectorType(first.dtype, 2 * first.lanes)(first, first), emit


@intrinsic(prefer_literal=True)
def swap_lanes(typing: Any, vector: Any, distance: Any) -> Any:
    """Lane i takes lane i ^ `distance`, which must be a constant."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        order = [index ^ distance.literal_value for index in range(vector.lanes)]
        return _shuffle(builder, values[0], values[0], order)

    return vector(vector, distance), emit
