"""Python's and NumPy's operators on real numbers, as primitives and checks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from liftgpu.errors import Unsupported
from liftgpu.ir.builder import constant
from liftgpu.ir.core import TRUE, Const, Value, integer
from liftgpu.ir.operators import OPERATORS, PRIMITIVES
from liftgpu.ir.types import NUMBERS, PYTHON_NUMBERS, Type
from liftgpu.specialise.core.complexes import complex_operator
from liftgpu.specialise.core.errstate import DEPRECATED
from liftgpu.specialise.core.numpy_errors import check_integer, check_real
from liftgpu.specialise.core.scalars import Num, Scalars, result_kind

_MIRRORED = {"gt": "lt", "ge": "le"}
_COMPARISONS = {"lt", "le", "eq", "ne"}
_LOGICAL = {"add": "or", "mul": "and"}  # on NumPy's bools
_UNROLLED_POWER = 8


def operate(s: Scalars, name: str, *operands: Num) -> Num:
    if name == "invert" and operands[0].kind is bool:  # of which CPython at most warns
        if DEPRECATED in s.builder.trapped:
            s.forbid(TRUE)
        operands = (Num(int, s.cast(operands[0], Type.I64)),)
    kind = result_kind(OPERATORS[name], *(x.kind for x in operands))
    if any(x.type.is_complex for x in operands):
        return Num(kind, complex_operator(s, name, kind, operands))
    if kind not in PYTHON_NUMBERS:
        return Num(kind, numpy_operator(s, name, kind, *operands, wraps=False))
    if any(x.type is Type.U64 for x in operands):
        raise Unsupported("arithmetic on an int beyond 64 bits")
    if name in _COMPARISONS or name in _MIRRORED:
        return Num(bool, _compare(s, name, operands[0], operands[1]))
    if name == "pow" and isinstance(power := operands[1].value, Const) and power.value < 0:
        kind = float
    if kind is float:
        return Num(kind, _python_float(s, name, *operands))
    values = [s.cast(x, NUMBERS[kind]) for x in operands]
    return Num(kind, s.apply(name, *values) if kind is bool else python_int(s, name, *values))


def numpy_operator(s: Scalars, name: str, kind: type, *operands: Num, wraps: bool) -> Value:
    """An operator under NumPy's rules, whose result has the given class.

    `wraps` says that it is a ufunc, to which the overflow of an integer is no error.
    """
    if any(x.type.is_complex for x in operands):
        return complex_operator(s, name, kind, operands)
    if name in _COMPARISONS or name in _MIRRORED:
        return _compare(s, name, operands[0], operands[1])
    values = [s.operand(x, kind) for x in operands]
    type = NUMBERS[kind]
    if name == "pos":
        return values[0]
    if name == "pow" and type.is_float:
        if any(x.kind is not kind and not x.weak for x in operands):
            s.inexact("a power of mixed types")
        result = _power(s, *values)
        if _is_square(s, values[1]):
            return check_real(s, "mul", result, values[0], values[0])
        return check_real(s, "pow", result, *values)
    if name == "pow":
        s.within(values[1], 0, type.high)
        return _integer_power(values[0], values[1], s.apply)
    if type.is_float:
        return check_real(s, name, s.apply(name, *values), *values)
    if type.is_integer:
        check_integer(s, name, *values, wraps=wraps)
    name = _LOGICAL.get(name, name) if type is Type.BOOL else name
    return s.apply("not" if name == "invert" else name, *values)


def python_int(s: Scalars, name: str, *values: Value) -> Value:
    a, b = values[0], values[-1]
    match name:
        case "pos":
            return a
        case "invert":
            return s.apply("not", a)
        case "neg" | "abs":
            s.within(a, -Type.I64.high, Type.I64.high)
        case "floordiv":
            s.require(s.apply("ne", b, 0))
            s.require(s.apply("or", s.apply("ne", b, -1), s.apply("ne", a, a.type.low)))
        case "mod":
            s.require(s.apply("ne", b, 0))
        case "pow":
            s.within(b, 0, Type.I64.high)
            if isinstance(a, Const) and a.value == -1:  # the sign of an alternating series
                return s.apply("sub", 1, s.apply("mul", s.apply("and", b, 1), 2))
            return _integer_power(a, b, functools.partial(python_int, s))
        case "shl" | "shr":
            s.within(b, 0, Type.I64.high)
    if f"can_{name}" in PRIMITIVES:
        s.require(s.apply(f"can_{name}", a, b))
    return s.apply(name, *values)


def _integer_power(base: Value, power: Value, apply: Callable[..., Value]) -> Value:
    if isinstance(power, Const) and 1 <= power.value <= _UNROLLED_POWER:
        return functools.reduce(lambda a, b: apply("mul", a, b), [base] * power.value)
    return apply("ipow", base, power)


def _is_square(s: Scalars, power: Value) -> bool:
    """Whether this power is computed as a product."""
    return not s.exact and power == constant(2, power.type)


def _power(s: Scalars, base: Value, power: Value) -> Value:
    if _is_square(s, power):
        return s.apply("mul", base, base)
    result = s.apply("pow", base, power)
    if s.exact or isinstance(power, Const):
        return result
    return s.apply("select", s.apply("eq", power, 2), s.apply("mul", base, base), result)


def _python_float(s: Scalars, name: str, *operands: Num) -> Value:
    # CPython rounds the quotient of two ints once, and so do doubles that hold both exactly.
    of_ints = name == "div" and not any(x.type.is_float for x in operands)
    values = [s.exact_double(x) if of_ints else s.cast(x, Type.F64) for x in operands]
    if name == "pos":
        return values[0]
    if name in ("div", "floordiv", "mod"):
        s.require(s.truth(operands[1]))
    if name == "pow":
        return s.finite_unless_nan(_power(s, *values), *values)
    return s.apply(name, *values)


def _compare(s: Scalars, name: str, a: Num, b: Num) -> Value:
    if name in _MIRRORED:
        name, a, b = _MIRRORED[name], b, a
    if a.weak and b.weak and (a.type.is_float or b.type.is_float):
        return s.apply(name, s.exact_double(a), s.exact_double(b))
    if a.type.is_float or b.type.is_float:
        kind = result_kind(operator.add, a.kind, b.kind)
        return s.apply(name, s.operand(a, kind), s.operand(b, kind))
    # Integers compare by their true values, whatever their classes.
    if a.type is b.type and a.type.is_integer:
        return s.apply(name, a.value, b.value)
    if Type.U64 not in (a.type, b.type):
        return s.apply(name, s.cast(a, Type.I64), s.cast(b, Type.I64))
    unsigned = s.apply(name, s.cast(a, Type.U64), s.cast(b, Type.U64))
    other = b if a.type is Type.U64 else a
    negative = s.apply("lt", s.cast(other, Type.I64), integer(0))
    if_negative = OPERATORS[name](*((0, -1) if other is b else (-1, 0)))
    return s.apply("select", negative, Const(if_negative, Type.BOOL), unsigned)
