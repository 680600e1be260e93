"""What Numba computes in another order than Python or NumPy."""

from __future__ import annotations

from typing import Any


def power(base: Any, exponent: int, one: Any) -> Any:
    """Of a float, by squaring."""
    left, result = abs(exponent), one
    if left > 0x10000:  # where Numba turns to `pow`
        raise OverflowError
    while left:
        if left & 1:
            result *= base
        left >>= 1
        base *= base
    if exponent < 0 and result == 0:
        raise ZeroDivisionError
    return one / result if exponent < 0 else result


def total(a: Any, zero: Any) -> Any:
    for x in a:
        zero += x.item()
    return zero
