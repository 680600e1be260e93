"""The parts of `liftgpu.random` that are written apart for kernels, in unsigned words that wrap.

Like the other recipes, these are inlined and never run by CPython. So a `raise` is just a fault,
which leaves the error's message to the function of the same name in `liftgpu.random`.
What may wrap goes through a ufunc, since to an operator that is an error which may be trapped.
"""

from __future__ import annotations

import operator
from typing import Any

from numpy import add, imag, int32, int64, multiply, subtract, uint32, uint64


def require(holds: bool, name: str, quality: str, value: Any) -> None:
    """A division's check can wait until a vector is done, where a `raise` would be a branch."""
    _ = 1.0 / holds


def fractions(seed: Any, index: Any, draw: Any, stream: int) -> tuple[float, float]:
    first, second = _block(seed, index, draw, stream)
    return _fraction(first), _fraction(second)


def _fraction(word: Any) -> float:
    """Its top 53 bits in two parts, since AVX2 converts only 32-bit integers to floats."""
    upper, lower = int32(word >> 33), int32(uint32(word >> 11) & 0x3FFFFF)
    return float(upper) * 2.0**-31 + float(lower) * 2.0**-53


def between(seed: Any, index: Any, draw: Any, low: Any, high: Any) -> int:
    start = int64(operator.index(low))
    if not start < high or (high > int64(2**63 - 1) and high != uint64(2**63)):
        raise ValueError
    first, second = _block(seed, index, draw, 2)
    # The last of the offsets, whose number may not fit.
    last = subtract(subtract(_word(high), uint64(start)), 1)
    upper, middle = _times_next(first, last)
    carried = _times_next(second, last)[0]
    return int(int64(add(add(uint64(start), upper), uint64(add(middle, carried) < middle))))


def _times_next(a: Any, b: Any) -> tuple[Any, Any]:
    """The high and low words of `a * (b + 1)`."""
    a0, a1, b0, b1 = a & 0xFFFFFFFF, a >> 32, b & 0xFFFFFFFF, b >> 32
    inner = multiply(a1, b0) + a1 + (multiply(a0, b0) + a0 >> 32)
    outer = multiply(a0, b1) + (inner & 0xFFFFFFFF)
    return multiply(a1, b1) + (inner >> 32) + (outer >> 32), add(multiply(a, b), a)


def _block(seed: Any, index: Any, draw: Any, stream: int) -> tuple[Any, Any]:
    turn = operator.index(draw)
    if not 0 <= turn < 2**56:
        raise ValueError
    return _philox(_word(seed), _word(index), uint64(stream << 56) | uint64(turn))


def _philox(key: Any, first: Any, second: Any) -> tuple[Any, Any]:
    k0, k1 = uint32(key), uint32(key >> 32)
    c0, c1, c2, c3 = uint32(first), uint32(first >> 32), uint32(second), uint32(second >> 32)
    for _ in range(10):
        p, q = multiply(uint64(c0), 0xD2511F53), multiply(uint64(c2), 0xCD9E8D57)
        c0, c2 = uint32(q >> 32) ^ c1 ^ k0, uint32(p >> 32) ^ c3 ^ k1
        c1, c3 = uint32(q), uint32(p)
        k0, k1 = add(k0, 0x9E3779B9), add(k1, 0xBB67AE85)
    return uint64(c1) << 32 | uint64(c0), uint64(c3) << 32 | uint64(c2)


def _word(n: Any) -> Any:
    """The two's complement of an integer of any class, which may be too large for `index`."""
    operator.index(imag(n))  # a fault for other classes, and no code for these
    return uint64(n) if n > int64(2**63 - 1) else uint64(int64(n))
