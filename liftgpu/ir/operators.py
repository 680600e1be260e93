"""The operator tables. Typing, faults, folding, the interpreter, costs and C all read them.

`OPERATORS` are Python's, each defined by the function that CPython would call. `PRIMITIVES` are
the machine's: pure, defined for all operands, and with NumPy's meaning, so integers wrap and
division rounds down. What Python would raise is a separate `check` in front of the primitive.
"""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from liftgpu.ir.types import Scalar, Type

OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pow": operator.pow,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "neg": operator.neg,
    "pos": operator.pos,
    "invert": operator.invert,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": operator.eq,
    "ne": operator.ne,
}
# The attribute of an operator that was written as `x += y`, which for numbers is `x = x + y`.
IN_PLACE = "in place"


@dataclass(frozen=True)
class Primitive:
    name: str
    arity: int
    function: Callable[..., Any]  # on NumPy scalars
    cost: int = 1  # in additions
    test: bool = False  # its result is a bool, and not of its last operand's type
    approximate: bool = False  # math libraries may differ in the last bits


class Domain(enum.Enum):
    """The arguments for which a function of `math` does not raise. A NaN is always among them."""

    ALL = enum.auto()
    NOT_INFINITE = enum.auto()
    NOT_NEGATIVE = enum.auto()
    POSITIVE = enum.auto()
    FINITE_RESULT = enum.auto()


@dataclass(frozen=True)
class MathFunction:
    """A function that C's library, `math` and perhaps NumPy share. A row is all that it needs."""

    name: str  # in C
    python: Callable[..., float] | None
    numpy: np.ufunc | None
    domain: Domain = Domain.FINITE_RESULT
    cost: int = 30
    arity: int = 1
    approximate: bool = True
    libm: bool = True  # CPython calls the C library's function, and not one of its own
    vectors: int = 0  # from this minor version, glibc 2 has one for vectors that is within 4 ULP


def fused(a: float, b: float, c: float) -> float:
    """`a * b + c`, rounded once."""
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def exponent(x: float) -> float:
    """Of the highest bit of a finite float other than zero."""
    return math.frexp(x)[1] - 1.0


def scale(x: float, power: float) -> float:
    """`x * 2 ** power`, for a whole power of at most a few thousand."""
    return math.ldexp(x, int(power))


MATH = (
    MathFunction("sqrt", math.sqrt, np.sqrt, Domain.NOT_NEGATIVE, cost=8, approximate=False),
    MathFunction("fabs", math.fabs, np.fabs, Domain.ALL, cost=1, approximate=False),
    MathFunction("floor", None, np.floor, cost=1, approximate=False),
    MathFunction("ceil", None, np.ceil, cost=1, approximate=False),
    MathFunction("trunc", None, np.trunc, cost=1, approximate=False),
    MathFunction("rint", None, np.rint, cost=1, approximate=False),
    MathFunction("copysign", math.copysign, np.copysign, Domain.ALL, 1, 2, approximate=False),
    MathFunction("fmod", math.fmod, np.fmod, arity=2, approximate=False),
    MathFunction("remainder", math.remainder, None, arity=2, approximate=False),
    MathFunction("nextafter", math.nextafter, np.nextafter, Domain.ALL, 4, 2, approximate=False),
    MathFunction("fma", fused, None, cost=1, arity=3, approximate=False),
    MathFunction("logb", exponent, None, cost=4, approximate=False),
    MathFunction("scale", scale, None, cost=4, arity=2, approximate=False),
    MathFunction("sin", math.sin, np.sin, Domain.NOT_INFINITE, vectors=22),
    MathFunction("cos", math.cos, np.cos, Domain.NOT_INFINITE, vectors=22),
    MathFunction("tan", math.tan, np.tan, Domain.NOT_INFINITE, vectors=35),
    MathFunction("asin", math.asin, np.arcsin, vectors=35),
    MathFunction("acos", math.acos, np.arccos, vectors=35),
    MathFunction("atan", math.atan, np.arctan, Domain.ALL, vectors=35),
    MathFunction("atan2", math.atan2, np.arctan2, Domain.ALL, arity=2, vectors=35),
    MathFunction("sinh", math.sinh, np.sinh, vectors=35),
    MathFunction("cosh", math.cosh, np.cosh, vectors=35),
    MathFunction("tanh", math.tanh, np.tanh, Domain.ALL, vectors=35),
    MathFunction("asinh", math.asinh, np.arcsinh, Domain.ALL, vectors=35),
    MathFunction("acosh", math.acosh, np.arccosh, vectors=35),
    MathFunction("atanh", math.atanh, np.arctanh, vectors=35),
    MathFunction("exp", math.exp, np.exp, cost=20, vectors=22),
    MathFunction("exp2", math.exp2, np.exp2, cost=20, vectors=35),
    MathFunction("expm1", math.expm1, np.expm1, vectors=35),
    MathFunction("log", math.log, np.log, Domain.POSITIVE, cost=20, vectors=22),
    MathFunction("log2", math.log2, np.log2, Domain.POSITIVE, cost=20, vectors=35),
    MathFunction("log10", math.log10, np.log10, Domain.POSITIVE, vectors=35),
    MathFunction("log1p", math.log1p, np.log1p, vectors=35),
    MathFunction("cbrt", math.cbrt, np.cbrt, Domain.ALL, vectors=35),
    MathFunction("pow", math.pow, np.power, cost=60, arity=2, vectors=22),
    MathFunction("hypot", None, np.hypot, arity=2),
    MathFunction("pyhypot", math.hypot, None, cost=20, arity=2, libm=False),
    MathFunction("erf", math.erf, None, Domain.ALL, vectors=35),
    MathFunction("erfc", math.erfc, None, Domain.ALL, vectors=35),
    MathFunction("tgamma", math.gamma, None, cost=100, libm=False),
    MathFunction("lgamma", math.lgamma, None, cost=100, libm=False),
)


def _total(row: MathFunction) -> Callable[..., Any]:
    """The row's function, with C's habit of returning a NaN where Python raises."""

    def function(*arguments: float) -> float:
        assert row.python
        try:
            return row.python(*map(float, arguments))
        except (ValueError, OverflowError):
            return math.nan

    if row.domain is Domain.ALL and row.approximate:
        return function  # since NumPy may have a vector version, whose last bits differ
    # The ufunc takes a square root for an exponent of 0.5, where C and the operator do not.
    return operator.pow if row.name == "pow" else row.numpy or function


def _fits(function: Callable[[int, int], int]) -> Callable[[Any, Any], bool]:
    return lambda a, b: Type.I64.low <= function(int(a), int(b)) <= Type.I64.high


def _clipped(count: int) -> int:
    """An exponent or shift that overflows 64 bits exactly when `count` does."""
    return min(max(count, 0), 64)


_PRIMITIVES = (
    Primitive("add", 2, np.add),
    Primitive("sub", 2, np.subtract),
    Primitive("mul", 2, np.multiply),
    Primitive("div", 2, np.divide, cost=8),
    Primitive("floordiv", 2, np.floor_divide, cost=16),
    Primitive("mod", 2, np.remainder, cost=16),
    Primitive("ipow", 2, lambda a, b: np.power(a, max(b, b - b)), cost=16),
    Primitive("isqrt", 1, lambda a: math.isqrt(max(int(a), 0)), cost=16),
    Primitive("shl", 2, np.left_shift),
    Primitive("shr", 2, np.right_shift),
    Primitive("and", 2, np.bitwise_and),
    Primitive("or", 2, np.bitwise_or),
    Primitive("xor", 2, np.bitwise_xor),
    Primitive("not", 1, np.invert),
    Primitive("neg", 1, np.negative),
    Primitive("abs", 1, np.absolute),
    Primitive("lt", 2, np.less, test=True),
    Primitive("le", 2, np.less_equal, test=True),
    Primitive("eq", 2, np.equal, test=True),
    Primitive("ne", 2, np.not_equal, test=True),
    Primitive("isnan", 1, np.isnan, test=True),
    Primitive("isinf", 1, np.isinf, test=True),
    Primitive("isfinite", 1, np.isfinite, test=True),
    Primitive("max", 2, lambda a, b: b if a < b else a),
    Primitive("min", 2, lambda a, b: b if b < a else a),
    Primitive("select", 3, lambda condition, a, b: a if condition else b),
    # To the result's type, as C would. A float beyond an integer type's range gives any value.
    Primitive("convert", 1, lambda a: a),
    Primitive("complex", 2, complex),
    Primitive("real", 1, np.real),
    Primitive("imag", 1, np.imag),
    Primitive("bits", 1, lambda a: a.view(np.int64)),
    # An index that may count from the end of an axis of the given length.
    Primitive("wrap", 2, lambda index, length: index + length if index < 0 else index),
    # The same for an end of a slice, which is then kept between 0 and the length.
    Primitive("clamp", 2, lambda end, n: max(end + n, n - n) if end < 0 else min(end, n), cost=3),
    # Whether the exact result of an operation on two `I64` is an `I64`.
    Primitive("can_add", 2, _fits(operator.add), test=True),
    Primitive("can_sub", 2, _fits(operator.sub), test=True),
    Primitive("can_mul", 2, _fits(operator.mul), cost=2, test=True),
    Primitive("can_shl", 2, _fits(lambda a, b: a << _clipped(b)), test=True),
    Primitive("can_ipow", 2, _fits(lambda a, b: a ** _clipped(b)), cost=16, test=True),
    *(Primitive(f.name, f.arity, _total(f), f.cost, approximate=f.approximate) for f in MATH),
)
PRIMITIVES = {primitive.name: primitive for primitive in _PRIMITIVES}


def identity(name: str, type: Type) -> Scalar:
    """The second operand with which an associative primitive gives its first."""
    if type.is_float:
        return {"add": -0.0, "max": -math.inf, "min": math.inf}[name]
    ones = -1 if type.is_signed else type.high
    value = {"mul": 1, "and": ones, "max": type.low, "min": type.high}.get(name, 0)
    return bool(value) if type is Type.BOOL else value


class Hint(enum.Enum):
    """What range analysis proved of an integer primitive. It never changes the result."""

    EXACT = "exact"  # nothing wraps
    NATURAL = "natural"  # as C computes it: no operand is negative, and the second is in range
    NEAR = "near"  # the dividend of `mod` is at most one positive divisor away from the result


# Python's own versions, for the ints that most indices are. They are many times quicker.
_ON_INDICES: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "lt", "le", "eq", "ne")
    },
    **{x.name: x.function for x in _PRIMITIVES if x.name in ("min", "max", "wrap", "clamp")},
    **{x.name: x.function for x in _PRIMITIVES if x.name.startswith("can_")},
}


def evaluate(name: str, types: Sequence[Type], result: Type, *operands: Scalar) -> Scalar:
    """Apply a primitive to operands of the given types."""
    if types[0] is Type.I64 and (quick := _ON_INDICES.get(name)):
        exact: int = quick(*operands)
        if -(1 << 63) <= exact < 1 << 63:
            return bool(exact) if result is Type.BOOL else int(exact)
    with np.errstate(all="ignore"):
        typed = (type.dtype.type(x) for type, x in zip(types, operands, strict=True))
        value: Scalar = np.asarray(PRIMITIVES[name].function(*typed)).astype(result.dtype).item()
    return value
