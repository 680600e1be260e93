"""The built-in, `math` and NumPy functions of numbers that a kernel can call."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.operators import MATH, OPERATORS, Domain, MathFunction
from liftgpu.ir.types import NUMBERS, PYTHON_NUMBERS, Type
from liftgpu.specialise.core.arithmetic import numpy_operator, operate, python_int
from liftgpu.specialise.core.complexes import magnitude
from liftgpu.specialise.core.library import ATTRIBUTES, METHODS, RECIPES
from liftgpu.specialise.core.numpy_errors import check_integer, check_real
from liftgpu.specialise.core.scalars import Num, Raises, Scalars, result_kind

# Those that take or give more than single numbers. The specialiser handles them by name.
STRUCTURAL = (len, range, min, max, divmod)


class Rule(NamedTuple):
    arities: tuple[int, ...]
    lower: Callable[..., Num]  # takes a `Scalars`, and then the arguments


def is_known(value: object) -> bool:
    return id(value) in _KNOWN


def _math(row: MathFunction, s: Scalars, *arguments: Num) -> Num:
    if not row.libm:
        s.inexact(f"`math.{row.name}`")
    values = [s.cast(x, Type.F64) for x in arguments]
    match row.domain:
        case Domain.NOT_INFINITE:
            s.require(s.apply("not", s.apply("isinf", values[0])))
        case Domain.NOT_NEGATIVE | Domain.POSITIVE:
            below = "lt" if row.domain is Domain.NOT_NEGATIVE else "le"
            tested = arguments[0].value if arguments[0].type.is_integer else values[0]
            s.require(s.apply("not", s.apply(below, tested, 0)))
    result = s.apply(row.name, *values)
    if row.domain is Domain.FINITE_RESULT:
        s.finite_unless_nan(result, *values)
    return Num(float, result)


def _log(s: Scalars, *arguments: Num) -> Num:
    row = next(row for row in MATH if row.name == "log")
    logs = [_math(row, s, x) for x in arguments]
    return operate(s, "div", *logs) if len(logs) == 2 else logs[0]


def _ufunc(row: MathFunction, s: Scalars, *arguments: Num) -> Num:
    assert row.numpy
    kind = result_kind(row.numpy, *(x.kind for x in arguments))
    if NUMBERS[kind].is_complex and row.name != "pow":
        raise Unsupported(f"`np.{row.numpy.__name__}` of a complex number")
    if not NUMBERS[kind].is_float:
        name = "pow" if row.name == "pow" else "pos"
        return Num(kind, numpy_operator(s, name, kind, *arguments, wraps=True))
    if row.name == "nextafter" and NUMBERS[kind] is Type.F16:
        raise Unsupported("`np.nextafter` of halves")
    if row.approximate:
        s.inexact(f"`np.{row.numpy.__name__}`")
    values = [s.operand(x, kind) for x in arguments]
    if row.name == "pow":
        # NumPy may take a square root instead, which differs for -0.0 and -inf.
        base, power = values
        positive = s.apply("lt", 0, s.apply("copysign", 1, base))
        s.require(s.apply("or", s.apply("ne", power, 0.5), positive))
    return Num(kind, check_real(s, row.name, s.apply(row.name, *values), *values))


def _rounded(function: Callable[..., Any], primitive: str, s: Scalars, x: Num) -> Num:
    """Round to a Python int. `math` takes NumPy's integers through a double."""
    if result_kind(function, x.kind) is not int:
        raise Raises
    if x.type.is_float:
        real = s.cast(x, Type.F64)
        x = Num(float, real if primitive == "trunc" else s.apply(primitive, real))
    elif not x.weak and function not in (int, round):
        s.exact_double(x)
    return Num(int, s.narrow(x, Type.I64))


def _absolute(function: Callable[..., Any], s: Scalars, x: Num) -> Num:
    kind = result_kind(function, x.kind)
    if x.type.is_complex:
        parts = s.parts(x.value)
        if function is np.absolute:
            s.inexact("`np.abs` of a complex number")
        size = magnitude(s, *parts) if function is np.absolute else s.apply("hypot", *parts)
        if kind is not float:
            check_real(s, "hypot", size, *parts)
        return Num(kind, s.finite_unless_nan(size, *parts) if x.weak else size)
    value = s.operand(x, kind)
    if kind is int:
        return Num(kind, python_int(s, "abs", value))
    if value.type.is_float:
        return Num(kind, s.apply("fabs", value))
    check_integer(s, "abs", value, wraps=function is np.absolute)
    return Num(kind, s.apply("abs", value) if value.type.is_signed else value)


def _classify(function: Callable[..., Any], s: Scalars, x: Num) -> Num:
    kind, name = result_kind(function, x.kind), function.__name__
    tests = (s.apply(name, part) for part in s.parts(s.cast(x, Type.C128)))
    return Num(kind, s.apply("and" if name == "isfinite" else "or", *tests))


def _part(position: int, function: Callable[..., Any], s: Scalars, x: Num) -> Num:
    kind = result_kind(function, x.kind)
    return Num(kind, s.cast(Num(kind, s.parts(x.value)[position]), NUMBERS[kind]))


def _converted(function: Callable[..., Any], s: Scalars, x: Num) -> Num:
    """Lower a function that changes at most the class."""
    kind = result_kind(function, x.kind)
    return Num(kind, s.narrow(x, Type.I64) if kind is int else s.cast(x, NUMBERS[kind]))


def _complex(s: Scalars, *arguments: Num) -> Num:
    if len(arguments) == 1:
        return Num(complex, s.cast(arguments[0], Type.C128))
    parts = (s.cast(x, Type.F64) for x in arguments)
    return Num(complex, s.builder.apply("complex", *parts, type=Type.C128))


def _numpy_operator(ufunc: np.ufunc, name: str, s: Scalars, *operands: Num) -> Num:
    kind = result_kind(ufunc, *(x.kind for x in operands))
    if name == "mul" and all(x.type.is_complex for x in operands):
        raise Unsupported("`np.multiply` of complex numbers")  # whether it fuses varies
    return Num(kind, numpy_operator(s, name, kind, *operands, wraps=True))


def _angle(ufunc: np.ufunc, s: Scalars, x: Num) -> Num:
    """Convert between degrees and radians, by the factor that NumPy uses at this precision."""
    kind = result_kind(ufunc, x.kind)
    type = Type.F64 if NUMBERS[kind] is Type.F64 else Type.F32
    value = s.builder.convert(s.operand(x, kind), type)
    product = s.apply("mul", value, float(ufunc(type.dtype.type(1))))
    result = s.builder.convert(product, NUMBERS[kind])
    return Num(kind, check_real(s, "mul", result, s.operand(x, kind)))


def _isqrt(s: Scalars, x: Num) -> Num:
    value = s.index(x)
    s.within(value, 0, Type.I64.high)
    return Num(int, s.apply("isqrt", value))


def _scaled(factor: float, s: Scalars, x: Num) -> Num:
    return Num(float, s.apply("mul", s.cast(x, Type.F64), factor))


def _construct(kind: type, s: Scalars, x: Num) -> Num:
    type = NUMBERS[kind]
    checked = type.is_integer and (x.weak or x.type.is_float)
    if x.type.is_complex:
        result_kind(kind, x.kind)
    return Num(kind, s.narrow(x, type) if checked else s.cast(x, type))


def _extreme(ufunc: np.ufunc, s: Scalars, a: Num, b: Num) -> Num:
    """Lower a minimum or a maximum. NumPy's build decides between two zeros, so it is asked."""
    kind, greater = result_kind(ufunc, a.kind, b.kind), ufunc in (np.maximum, np.fmax)
    if NUMBERS[kind].is_complex:
        raise Unsupported("an order among complex numbers")
    x, y = s.operand(a, kind), s.operand(b, kind)
    if x.type is Type.BOOL:
        return Num(kind, s.apply("or" if greater else "and", x, y))
    ties = [bool(np.signbit(ufunc(kind(p), kind(-p)))) for p in (-0.0, 0.0)]
    first = s.apply("le" if ties == [True, False] else "lt", *((y, x) if greater else (x, y)))
    if x.type.is_float:
        first = s.apply("or", first, s.apply("isnan", y if ufunc in (np.fmin, np.fmax) else x))
        if ties[0] == ties[1]:  # by sign, and not by position
            negative = s.apply("lt", s.apply("copysign", 1, x), 0)
            wins = negative if ties[0] else s.apply("not", negative)
            first = s.apply("or", first, s.apply("and", s.apply("eq", x, y), wins))
    return Num(kind, s.apply("select", first, x, y))


def _operator(name: str, s: Scalars, *operands: Num) -> Num:
    return operate(s, name, *operands)


def _rule(arity: int, lower: Callable[..., Num], *first: Any) -> Rule:
    return Rule((arity,), functools.partial(lower, *first))


_UNARY = ("neg", "pos", "invert")
_ROUNDINGS = {
    int: "trunc",
    round: "rint",
    math.floor: "floor",
    math.ceil: "ceil",
    math.trunc: "trunc",
}
_CLASSIFIERS = [
    getattr(ctx, name) for ctx in (math, cmath, np) for name in ("isnan", "isinf", "isfinite")
]
UFUNCS = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "div",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    np.left_shift: "shl",
    np.right_shift: "shr",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.negative: "neg",
    np.positive: "pos",
    np.invert: "invert",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
    np.equal: "eq",
    np.not_equal: "ne",
}

RULES: dict[Any, Rule] = {
    **{f: _rule(1 if name in _UNARY else 2, _operator, name) for name, f in OPERATORS.items()},
    **{row.python: _rule(row.arity, _math, row) for row in MATH if row.python},
    **{row.numpy: _rule(row.arity, _ufunc, row) for row in MATH if row.numpy},
    **{f: _rule(1, _rounded, f, primitive) for f, primitive in _ROUNDINGS.items()},
    **{f: _rule(1, _absolute, f) for f in (abs, operator.abs, np.absolute)},
    **{f: _rule(1, _classify, f) for f in _CLASSIFIERS},
    **{f: _rule(2, _extreme, f) for f in (np.minimum, np.maximum, np.fmin, np.fmax)},
    **{kind: _rule(1, _construct, kind) for kind in NUMBERS if kind not in PYTHON_NUMBERS},
    bool: _rule(1, _construct, bool),
    float: _rule(1, _construct, float),
    complex: Rule((1, 2), _complex),
    **{f: _rule(f.nin, _numpy_operator, f, name) for f, name in UFUNCS.items()},
    **{f: _rule(1, _angle, f) for f in (np.radians, np.deg2rad, np.degrees, np.rad2deg)},
    **{f: _rule(1, _converted, f) for f in (operator.index, METHODS["item"])},
    **{f: _rule(1, _part, 0, f) for f in (np.real, ATTRIBUTES["real"])},
    **{f: _rule(1, _part, 1, f) for f in (np.imag, ATTRIBUTES["imag"])},
    pow: _rule(2, _operator, "pow"),
    math.log: Rule((1, 2), _log),
    math.isqrt: _rule(1, _isqrt),
    math.radians: _rule(1, _scaled, math.pi / 180),
    math.degrees: _rule(1, _scaled, 180 / math.pi),
}

_KNOWN = frozenset(map(id, (*RULES, *RECIPES, *STRUCTURAL)))
