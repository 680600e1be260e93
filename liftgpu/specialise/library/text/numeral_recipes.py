"""Recipes between numbers and their numerals. They raise for all but the plain ASCII forms."""

from __future__ import annotations

from typing import Any

from liftgpu.specialise.library.text.building_recipes import put
from liftgpu.specialise.library.text.recipes import code, part, strip


def fused(a: float, b: float, c: float) -> float:
    """Return `a * b + c`, rounded once. This is an intrinsic."""
    raise NotImplementedError


def spell(out: Any, end: int, number: int, base: int, prefix: str) -> int:
    """Write a numeral so that it ends before `end`, and return where it starts."""
    start, rest = 0, abs(number)
    for k in range(end - 1, len(prefix), -1):
        put(out, k, ord("0") + rest % base)
        rest //= base
        if not rest:
            start = k - len(prefix)
            break
    for k in range(len(prefix)):
        put(out, start + k, code(prefix, k))
    if number < 0:
        start -= 1
        put(out, start, ord("-"))
    return start


def digit(s: Any, k: int, base: int) -> int:
    value = code(s, k) - ord("0")
    if base > 10 and value > 9:
        value = (code(s, k) | 32) - ord("a") + 10
        if value < 10:
            raise ValueError
    if not 0 <= value < base:
        raise ValueError
    return value


def _signed(s: Any) -> tuple[bool, Any]:
    """Return whether it has a minus sign, and what follows any sign."""
    if not len(s):
        raise ValueError
    is_negative = code(s, 0) == ord("-")
    return is_negative, part(s, int(is_negative or code(s, 0) == ord("+")), len(s))


def _integer(s: Any, base: int) -> int:
    is_negative, digits = _signed(s)
    if not (len(digits) and 2 <= base <= 36):
        raise ValueError
    value = 0
    for k in range(len(digits)):
        value = value * base + digit(digits, k, base)
    return -value if is_negative else value


def parse_int(s: Any, base: int) -> int:
    return _integer(strip(s, " \t\r\n"), base)


def parse_float(s: Any) -> float:
    is_negative, s = _signed(strip(s, " \t\r\n"))
    significand = exponent = count = 0
    in_fraction = False
    for k in range(len(s)):
        if code(s, k) in (ord("e"), ord("E")):
            exponent += _integer(part(s, k + 1, len(s)), 10)
            break
        if code(s, k) == ord(".") and not in_fraction:
            in_fraction = True
        else:
            significand = significand * 10 + digit(s, k, 10)
            exponent -= in_fraction
            count += 1
    if not count:
        raise ValueError
    value = _scaled(significand, exponent)
    return -value if is_negative else value


def _scaled(significand: int, exponent: int) -> float:
    """Return `significand * 10 ** exponent`, correctly rounded."""
    if abs(exponent) > 22:  # beyond which a power of ten is no double
        raise ValueError
    power = 1.0
    for _ in range(abs(exponent)):
        power *= 10.0
    high = float(significand)
    value = high / power if exponent < 0 else high * power
    low = float(significand - int(high))
    if not low:  # so there was only one rounding
        return value
    if exponent < 0:
        error = (fused(-value, power, high) + low) / power
    else:
        error = fused(high, power, -value) + low * power
    # The error itself is inexact, which matters only next to a tie.
    margin = value * 1e-24
    if value + (error - margin) != value + (error + margin):
        raise ValueError
    return value + error
