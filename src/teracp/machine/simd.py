"""A run of numbers as one SIMD value inside Numba kernels, and the decorator that compiles them.

LLVM splits a vector of any width into the registers that the processor has, so one source serves
AVX-512, AVX2 and NEON. Arrays are addressed by flat offset, and nothing is bounds-checked.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from .kernel_cache import keep_on_disk

LINE = 64  # bytes in a cache line
I32 = ir.IntType(32)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and keep the code on disk where a folder is writable."""
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})(function)
    keep_on_disk(compiled, function, sys.modules[__name__])
    return compiled


def register_bytes() -> int:
    """The vector width to build register tiles from."""
    from numba.core.codegen import get_host_cpu_features

    return 64 if "+avx512f" in get_host_cpu_features() else 32


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """An array of equal parts, each a power of two wide: LLVM takes any other width apart lane by lane in a loop."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        part = vector.width & -vector.width
        super().__init__(manager, vector, ir.ArrayType(ir.VectorType(lane, part), vector.width // part))


def _by_part(builder: Any, operation: Callable[..., Any], *vectors: Any) -> Any:
    parts = zip(*(cgutils.unpack_tuple(builder, vector) for vector in vectors))
    return cgutils.pack_array(builder, [operation(*operands) for operands in parts])


def emit_pointer(context: Any, builder: Any, signature: Any, args: Any, at: int = 0) -> Any:
    """The address named by the pair of arguments (array, offset) at position ``at``."""
    data = context.make_array(signature.args[at])(context, builder, args[at]).data
    return builder.gep(data, [context.cast(builder, args[at + 1], signature.args[at + 1], types.intp)])


def emit_splat(builder: Any, scalar: Any, width: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(I32, width)(None))


def emit_masked(builder: Any, verb: str, kind: Any, result: Any, *args: Any) -> Any:
    """LLVM's masked "load" or "store" of a vector of ``kind``."""
    lane = "f64" if isinstance(kind.element, ir.DoubleType) else "f32"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.masked.{verb}.v{kind.count}{lane}.p0")
    return builder.call(function, args)


def emit_mask(builder: Any, count: Any, width: int) -> Any:
    """True in the first ``count`` lanes."""
    lanes = ir.VectorType(I32, width)(list(range(width)))
    return builder.icmp_signed("<", lanes, emit_splat(builder, builder.trunc(count, I32), width))


def emit_prefetch(builder: Any, pointer: Any, size: int) -> None:
    start = builder.bitcast(pointer, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [start.type, I32, I32, I32])
    fetch = builder.module.declare_intrinsic("llvm.prefetch", [start.type], kind)
    for offset in range(0, size, LINE):
        builder.call(fetch, [builder.gep(start, [I32(offset)]), I32(0), I32(3), I32(1)])


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """``array.flat[offset : offset + width]``."""
    vector = Vector(array.dtype, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(vector).as_pointer()
        return builder.load(builder.bitcast(emit_pointer(context, builder, signature, args), kind), align=4)

    return vector(array, offset, width), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """``array.flat[offset : offset + width] = vector``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = builder.bitcast(emit_pointer(context, builder, signature, args), args[2].type.as_pointer())
        builder.store(args[2], place, align=4)

    return types.void(array, offset, vector), emit


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """Start to bring in what ``load`` would read. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        size = width.literal_value * array.dtype.bitwidth // 8
        emit_prefetch(builder, emit_pointer(context, builder, signature, args), size)

    return types.void(array, offset, width), emit


@intrinsic(prefer_literal=True)
def splat(_: Any, like: Any, value: Any, width: Any) -> Any:
    """``value`` in every lane, in the precision of the array ``like``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = context.cast(builder, args[1], signature.args[1], like.dtype)
        kind = context.get_value_type(signature.return_type)
        return cgutils.pack_array(builder, [emit_splat(builder, scalar, kind.element.count)] * kind.count)

    return Vector(like.dtype, width.literal_value)(like, value, width), emit


@intrinsic
def positive_part(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = args[0].type.element(None)
        return _by_part(builder, lambda part: builder.select(builder.fcmp_ordered(">", part, zero), part, zero), *args)

    return vector(vector), emit


@intrinsic
def accumulate(_: Any, total: Any, term: Any) -> Any:
    """``total + term``, not fused with the product that made the term: a chain of plain sums waits half as long."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _by_part(
            builder, functools.partial(builder.fadd, flags=["nsz"]), *args
        )  # with no flag, Numba adds its own

    return total(total, term), emit


def _define(operators: tuple[Any, ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _by_part(builder, functools.partial(getattr(builder, instruction), flags=["contract"]), *args)

        return a(a, b), emit

    def implement(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 (Numba compares signatures)
        if isinstance(a, Vector) and a == b:
            return lambda a, b: apply(a, b)

    for function in operators:
        overload(function)(implement)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
