"""The functions of `cmath`, as recipes, by the formulas of Kahan's "Branch Cuts for Complex
Elementary Functions". They hold far from overflow and underflow, and the rest is left to CPython.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from liftgpu.specialise.core.recipes import are_close


def _parts(z: complex) -> tuple[float, float]:
    z = complex(z)
    size = abs(z.real) + abs(z.imag)
    if not (size == 0 or 1e-150 < size < 1e150):
        raise ValueError
    return z.real, z.imag


def _root(x: float, y: float) -> tuple[float, float]:
    if x == 0 and y == 0:
        return 0.0, y
    size = abs(x) + math.hypot(x, y)
    if size < 1e-300:
        raise ValueError
    large = math.sqrt(size / 2)
    small = abs(y) / (2 * large)
    return (large, math.copysign(small, y)) if x >= 0 else (small, math.copysign(large, y))


def _turned(z: complex) -> complex:
    """Times i."""
    x, y = _parts(z)
    return complex(-y, x)


def _turned_back(z: complex) -> complex:
    return complex(z.imag, -z.real)


def sqrt(z: complex) -> complex:
    x, y = _parts(z)
    real, imag = _root(x, y)
    return complex(real, imag)


def exp(z: complex) -> complex:
    x, y = _parts(z)
    return rect(math.exp(x), y)


def exp2(z: complex) -> complex:
    x, y = _parts(z)
    return rect(math.exp2(x), y * 0.6931471805599453)


def expm1(z: complex) -> complex:
    x, y = _parts(z)
    half = math.sin(y / 2)
    return complex(math.expm1(x) * math.cos(y) - 2 * half * half, math.exp(x) * math.sin(y))


def _log(z: complex) -> complex:
    x, y = _parts(z)
    size, large, small = math.hypot(x, y), max(abs(x), abs(y)), min(abs(x), abs(y))
    if 0.71 <= size <= 1.73:
        return complex(math.log1p((large - 1) * (large + 1) + small * small) / 2, math.atan2(y, x))
    return complex(math.log(size), math.atan2(y, x))


def log(z: complex, base: complex | None = None) -> complex:
    return _log(z) if base is None else _log(z) / _log(base)


def log2(z: complex) -> complex:
    w = _log(z)
    return complex(w.real / 0.6931471805599453, w.imag / 0.6931471805599453)


def log10(z: complex) -> complex:
    w = _log(z)
    return complex(w.real / 2.302585092994046, w.imag / 2.302585092994046)


def log1p(z: Any) -> complex:
    x, y = _parts(z)
    return complex(np.log(np.hypot(z.real + 1, z.imag)), math.atan2(y, x + 1))


def sinh(z: complex) -> complex:
    x, y = _parts(z)
    return complex(math.cos(y) * math.sinh(x), math.sin(y) * math.cosh(x))


def cosh(z: complex) -> complex:
    x, y = _parts(z)
    return complex(math.cos(y) * math.cosh(x), math.sin(y) * math.sinh(x))


def tanh(z: complex) -> complex:
    x, y = _parts(z)
    along, across, secant = math.tanh(x), math.tan(y), 1 / math.cosh(x)
    denominator = 1 + (along * across) * (along * across)
    return complex(
        along * (1 + across * across) / denominator, across / denominator * secant * secant
    )


def sin(z: complex) -> complex:
    return _turned_back(sinh(_turned(z)))


def cos(z: complex) -> complex:
    return cosh(_turned(z))


def tan(z: complex) -> complex:
    return _turned_back(tanh(_turned(z)))


def acos(z: complex) -> complex:
    x, y = _parts(z)
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return complex(2 * math.atan2(a, c), math.asinh(c * b - d * a))


def acosh(z: complex) -> complex:
    x, y = _parts(z)
    (a, b), (c, d) = _root(x - 1, y), _root(x + 1, y)
    return complex(math.asinh(a * c + b * d), 2 * math.atan2(b, c))


def asinh(z: complex) -> complex:
    x, y = _parts(z)
    (a, b), (c, d) = _root(1 + y, -x), _root(1 - y, x)
    return complex(math.asinh(a * d - c * b), math.atan2(y, a * c - b * d))


def atanh(z: complex) -> complex:
    x, y = _parts(z)
    side = -1.0 if x < 0 else 1.0
    x, y = x * side, y * side
    distance = (1 - x) * (1 - x) + y * y
    if distance < 1e-300:
        raise ValueError
    angle = -math.atan2(-2 * y, (1 - x) * (1 + x) - y * y)
    return complex(math.log1p(4 * x / distance) / 4 * side, angle / 2 * side)


def asin(z: complex) -> complex:
    return _turned_back(asinh(_turned(z)))


def atan(z: complex) -> complex:
    return _turned_back(atanh(_turned(z)))


def phase(z: complex) -> float:
    x, y = _parts(z)
    angle = math.atan2(y, x)
    if y != 0 and abs(angle) < 1e-300:
        raise OverflowError  # as some versions do when the C library reports underflow
    return angle


def polar(z: complex) -> tuple[float, float]:
    return abs(complex(z)), phase(z)


def rect(size: float, angle: float) -> complex:
    if not math.isfinite(size):
        raise ValueError
    return complex(float(size) * math.cos(angle), float(size) * math.sin(angle))


def isclose(a: complex, b: complex, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    return are_close(complex(a), complex(b), float(rel_tol), float(abs_tol))


def conjugate(z: complex) -> complex:
    return complex(z.real, -z.imag)


def rint(z: complex) -> complex:
    return complex(np.rint(z.real), np.rint(z.imag))
