"""What each integer primitive does to forms and their bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from liftgpu.analysis.ranges.bounds import Bounds, Span
from liftgpu.analysis.ranges.symbolic import (
    ONE,
    ZERO,
    Poly,
    derive,
    floor_divide,
    long_divide,
    maximum,
    minimum,
)
from liftgpu.ir.operators import Hint
from liftgpu.ir.types import Type


@dataclass(frozen=True)
class Transfer:
    """The value of a primitive if nothing wraps, or a span that holds it."""

    value: Poly | Span
    hint: Hint | None = None
    also: tuple[Span, ...] = ()  # more that hold it


def whole(type: Type) -> Span:
    return Span(Poly.of(type.low), Poly.of(type.high))


def fits(value: Poly | Span, type: Type, bounds: Bounds) -> bool:
    span = value if isinstance(value, Span) else Span(value, value)
    return bounds.proves(span.low - type.low) and bounds.proves(-span.high + type.high)


def outcome(kind: str, operands: Sequence[Poly], type: Type, bounds: Bounds) -> Transfer | None:
    a, b = operands[0], operands[-1]
    match kind:
        case "convert":
            return Transfer(a)
        case "add":
            return Transfer(a + b, Hint.EXACT)
        case "sub":
            return Transfer(a - b, Hint.EXACT)
        case "neg":
            return Transfer(-a, Hint.EXACT)
        case "mul":
            return Transfer(_product(a, b, bounds), Hint.EXACT)
        case "not":
            return Transfer(-a + (-1 if type.is_signed else type.high))
        case "abs":
            return Transfer(Span(ZERO, maximum(bounds.upper(a), bounds.upper(-a))))
        case "isqrt":
            return Transfer(Span(ZERO, derive(_root, bounds.upper(a))))
        case "floordiv" if bounds.proves(b - 1):
            return Transfer(_quotient(a, b, bounds), Hint.NATURAL if bounds.proves(a) else None)
        case "mod" if bounds.proves(b - 1):
            return _remainder(a, b, bounds)
        case "shl" | "shr" if b.constant is not None and 0 <= b.constant < type.bits:
            scale = Poly.of(1 << b.constant)
            if kind == "shl":
                return Transfer(a * scale)
            return Transfer(_quotient(a, scale, bounds), Hint.NATURAL)
        case "shr" if bounds.proves(a):
            return Transfer(Span(ZERO, bounds.upper(a)))
        case "and":
            if masks := [bounds.upper(x) for x in operands if bounds.proves(x)]:
                return Transfer(Span(ZERO, minimum(*masks)))
        case "or" | "xor" if bounds.proves(a) and bounds.proves(b):
            return Transfer(Span(ZERO, derive(_ones, maximum(bounds.upper(a), bounds.upper(b)))))
        case "max" | "min":
            return _extreme(a, b, kind == "max", bounds)
        case "clamp" if bounds.proves(a):
            return _extreme(a, b, False, bounds)
        case "clamp" if bounds.proves(-a - 1):
            return _extreme(a + b, ZERO, True, bounds)
        case "clamp":
            return Transfer(Span(ZERO, b))
        case "wrap":
            if bounds.proves(a):
                return Transfer(a, Hint.NATURAL)
            # The checks in front of a `wrap` keep it within the axis.
            return Transfer(a + b if bounds.proves(-a - 1) else Span(ZERO, b - 1))
    return None


def _extreme(a: Poly, b: Poly, greater: bool, bounds: Bounds) -> Transfer:
    for high, low in ((a, b), (b, a)):
        if bounds.proves(high - low):
            return Transfer(high if greater else low)
    if greater:
        top = maximum(bounds.upper(a), bounds.upper(b))
        return Transfer(Span(a, top), also=(Span(b, top),))
    bottom = minimum(bounds.lower(a), bounds.lower(b))
    return Transfer(Span(bottom, a), also=(Span(bottom, b),))


def _root(value: int) -> int:
    return math.isqrt(max(value, 0))


def _ones(value: int) -> int:
    return (1 << value.bit_length()) - 1


def _product(a: Poly, b: Poly, bounds: Bounds) -> Poly | Span:
    if a.fixed or b.fixed:
        return a * b
    x, y = bounds.span(a), bounds.span(b)
    if bounds.preconditions.holds(x.low) and bounds.preconditions.holds(y.low):
        return Span(x.low * y.low, x.high * y.high)
    corners = [p * q for p in (x.low, x.high) for q in (y.low, y.high)]
    return Span(ZERO if a == b else minimum(*corners), maximum(*corners))


def _quotient(a: Poly, b: Poly, bounds: Bounds) -> Poly | Span:
    """Bound a quotient whose divisor is positive."""
    if a.fixed and b.fixed:
        return floor_divide(a, b)
    if b.fixed and (division := long_divide(a, b))[1] == ZERO:
        return division[0]
    x = bounds.span(a)
    if b.fixed:
        return Span(floor_divide(x.low, b), floor_divide(x.high, b))
    return Span(minimum(x.low, ZERO), maximum(x.high, ZERO))


def _remainder(a: Poly, b: Poly, bounds: Bounds) -> Transfer:
    """Bound a remainder whose divisor is positive."""
    natural = Hint.NATURAL if bounds.proves(a) else None
    if a.fixed and b.fixed:
        return Transfer(a - b * floor_divide(a, b), natural)
    near = bounds.proves(a + b) and bounds.proves(b * 2 - ONE - a)
    return Transfer(Span(ZERO, b - 1), Hint.NEAR if near else natural)
