"""Checks that a sum starts within half of its type's range. `passes.headroom` bounds its terms."""

from __future__ import annotations

from collections.abc import Collection

from liftgpu.ir.core import Value
from liftgpu.ir.types import NUMBERS, PYTHON_NUMBERS
from liftgpu.specialise.core.errstate import INVALID, OVER
from liftgpu.specialise.core.numpy_errors import largest
from liftgpu.specialise.core.scalars import Num, Scalars


def check_start(s: Scalars, operator: str, kind: type, start: Num, term: Value) -> None:
    """Check the value that a reduction starts from, where a term of this class joins it."""
    if not may_signal(kind, operator, s.builder.trapped):
        return
    first = s.operand(start, kind)
    if operator != "mul":
        for part in s.parts(first):
            check_half(s, part)
    elif term.type.is_float:  # the host finds an overflow, but not infinity times zero
        s.forbid(s.apply("or", s.apply("isinf", first), s.apply("isinf", term)))


def may_signal(kind: type, operator: str, trapped: Collection[str]) -> bool:
    if kind in PYTHON_NUMBERS or operator not in ("add", "sub", "mul"):
        return False
    return OVER in trapped or (INVALID in trapped and NUMBERS[kind].part.is_float)


def check_half(s: Scalars, value: Value) -> None:
    """An infinity or a NaN passes, since terms within their limit leave it as it is."""
    type = value.type
    if type.is_float:
        check_size(s, value, largest(type) / 4)
    elif type.is_integer:
        check_between(s, value, type.low // 2, type.high // 2)


def check_size(s: Scalars, value: Value, limit: float) -> None:
    """Check that a float is within the limit, unless it is not finite."""
    large = s.apply("lt", limit, s.apply("fabs", value))
    s.forbid(s.apply("and", large, s.apply("isfinite", value)))


def check_between(s: Scalars, value: Value, low: int, high: int) -> None:
    if low > value.type.low:
        s.require_quiet(s.apply("le", low, value))
    if high < value.type.high:
        s.require_quiet(s.apply("le", value, high))
