"""Remainders of wide numbers by a constant, with 32-bit products alone.

For a dividend below `2 ** (31 + s)`, where `2 ** s` is at most half of the divisor, its top 31 bits
times a scaled reciprocal give the quotient or one less. One subtraction corrects that.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Const, Op
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.operators import Hint
from liftgpu.ir.rewrite import rewrite
from liftgpu.ir.types import Type


def shorten_remainders(kernel: Kernel, ranges: Ranges) -> Kernel:
    """Each result stays the same value, so what is known of it still holds."""

    def rule(op: Op) -> Iterable[Op]:
        if op.kind != "mod" or op.attribute is not Hint.NATURAL or op.result.type is not Type.I64:
            return (op,)
        dividend, divisor = op.operands
        if not isinstance(divisor, Const) or divisor.value.bit_count() == 1:
            return (op,)
        most = Bounds(ranges.preconditions).upper(ranges.form(dividend))
        shift, holds = divisor.value.bit_length() - 2, ranges.preconditions.holds
        if divisor.value > Type.I32.high or holds(-most + Type.I32.high):
            return (op,)
        if not holds(-most + (1 << 31 + shift) - 1):
            return (op,)
        builder = Builder(op.position)
        apply, convert = builder.apply, builder.convert
        wide, small = convert(dividend, Type.U64), Const(divisor.value, Type.U32)
        top = convert(convert(apply("shr", wide, Const(shift, Type.U64)), Type.U32), Type.U64)
        product = apply("mul", top, Const((1 << 32 + shift) // divisor.value, Type.U64))
        quotient = convert(apply("shr", product, Const(32, Type.U64)), Type.U32)
        rest = apply("sub", convert(wide, Type.U32), apply("mul", quotient, small))
        rest = apply("min", rest, apply("sub", rest, small))
        builder.emit("convert", [rest], op.results)
        return builder.ops

    return replace(kernel, body=rewrite(kernel.body, rule))
