"""More operations on the SIMD values of ``simd``: across lanes, on the first few, and on the parts of a float."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .simd import I32, Vector, emit_mask, emit_masked, emit_pointer

#: By the bits of a float: those of its fraction, and its exponent's bias.
FORMATS = {32: (23, 127), 64: (52, 1023)}


def _each_part(builder: Any, vectors: Any, operation: Callable[..., Any]) -> Any:
    parts = zip(*(cgutils.unpack_tuple(builder, vector) for vector in vectors))
    return cgutils.pack_array(builder, [operation(*operands) for operands in parts])


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = functools.reduce(builder.fadd, cgutils.unpack_tuple(builder, args[0]))
        while (half := total.type.count // 2) >= 1:
            masks = (ir.VectorType(I32, half)(list(range(first, first + half))) for first in (0, half))
            total = builder.fadd(*[builder.shuffle_vector(total, total, mask) for mask in masks])
        return builder.extract_element(total, I32(0))

    return vector.dtype(vector), emit


@intrinsic(prefer_literal=True)
def load_some(_: Any, array: Any, offset: Any, count: Any, width: Any) -> Any:
    """At most ``count`` numbers of ``array.flat[offset:]`` in float64, then zeros. ``width`` is a power of two."""
    lanes = width.literal_value

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(array.dtype), lanes)
        place = builder.bitcast(emit_pointer(context, builder, signature, args), kind.as_pointer())
        found = emit_masked(builder, "load", kind, kind, place, I32(4), emit_mask(builder, args[2], lanes), kind(None))
        return cgutils.pack_array(builder, [builder.fpext(found, ir.VectorType(ir.DoubleType(), lanes))])

    return Vector(types.float64, lanes)(array, offset, types.intp, width), emit


@intrinsic
def store_some(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """The reverse. Returns the vector as the array's precision has rounded it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(array.dtype), vector.width)
        place = builder.bitcast(emit_pointer(context, builder, signature, args), kind.as_pointer())
        (wide,) = cgutils.unpack_tuple(builder, args[3])
        rounded, mask = builder.fptrunc(wide, kind), emit_mask(builder, args[2], vector.width)
        emit_masked(builder, "store", kind, ir.VoidType(), rounded, place, I32(4), mask)
        return cgutils.pack_array(builder, [builder.fpext(rounded, wide.type)])

    return vector(array, offset, types.intp, vector), emit


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda context, builder, signature, args: _each_part(builder, args, builder.fdiv)


def _choice(comparison: str) -> Any:
    @intrinsic
    def choose(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _each_part(builder, args, lambda x, y: builder.select(builder.fcmp_ordered(comparison, x, y), x, y))

        return a(a, b), emit

    return choose


@intrinsic
def flushed(_: Any, vector: Any, least: Any) -> Any:
    """With zeros for the numbers whose magnitude is below ``least``, another vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def of(part: Any, bound: Any) -> Any:
            small = builder.and_(
                builder.fcmp_ordered("<", part, bound), builder.fcmp_ordered("<", builder.fneg(bound), part)
            )
            return builder.select(small, part.type(None), part)

        return _each_part(builder, args, of)

    return vector(vector, least), emit


larger, smaller = _choice(">"), _choice("<")


def _whole(part: Any, bits: int, number: int) -> Any:
    return ir.VectorType(ir.IntType(bits), part.type.count)([number] * part.type.count)


@intrinsic
def exponent(_: Any, vector: Any) -> Any:
    """Of positive numbers: ``vector = mantissa(vector) * 2 ** exponent(vector)``."""
    bits = vector.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def of(part: Any) -> Any:
            fraction, bias = (_whole(part, bits, number) for number in FORMATS[bits])
            stored = builder.lshr(builder.bitcast(part, bias.type), fraction)
            return builder.sitofp(builder.sub(stored, bias), part.type)

        return _each_part(builder, args, of)

    return vector(vector), emit


@intrinsic
def mantissa(_: Any, vector: Any) -> Any:
    bits = vector.dtype.bitwidth
    fraction, bias = FORMATS[bits]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def of(part: Any) -> Any:
            mask, one = _whole(part, bits, (1 << fraction) - 1), _whole(part, bits, bias << fraction)
            return builder.bitcast(builder.or_(builder.and_(builder.bitcast(part, mask.type), mask), one), part.type)

        return _each_part(builder, args, of)

    return vector(vector), emit
