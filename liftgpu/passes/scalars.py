"""Python's and NumPy's operators on numbers of known classes, as primitives and checks.

The class of a result is found by trying the operation on samples, so promotion is the installed
NumPy's own. A check may be stricter than CPython, since a fault only hands CPython the iteration.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.builder import Builder, constant
from liftgpu.ir.model import TRUE, Const, Value, integer
from liftgpu.ir.operators import OPERATORS, PRIMITIVES
from liftgpu.ir.types import NUMBERS, PYTHON_NUMBERS, Type

_MIRRORED = {"gt": "lt", "ge": "le"}
_COMPARISONS = {"lt", "le", "eq", "ne"}
_LOGICAL = {"add": "or", "mul": "and"}  # on NumPy's bools
_EXACT_IN_DOUBLE = 1 << 53
_UNROLLED_POWER = 8


class Raises(Exception):
    """CPython is sure to raise here."""


class Num(NamedTuple):
    """An int from 2**63 to 2**64 has a `U64` value, and is an operand for NumPy only."""

    kind: type
    value: Value

    @property
    def weak(self) -> bool:
        return self.kind in PYTHON_NUMBERS

    @property
    def type(self) -> Type:
        return self.value.type


@functools.cache
def result_kind(function: Callable[..., Any], *kinds: type) -> type:
    try:
        with np.errstate(all="ignore"):
            kind = type(function(*(kind(1) for kind in kinds)))
    except TypeError:
        raise Raises from None
    if kind not in NUMBERS:
        raise Unsupported(f"a result of type `{kind.__name__}`")
    return kind


@functools.cache
def _store_wraps(source: type, target: type) -> bool:
    """Whether NumPy stores an integer that does not fit by wrapping it."""
    try:
        for extreme in (NUMBERS[source].low, NUMBERS[source].high):
            np.empty(1, target)[0] = source(extreme)
    except OverflowError:
        return False
    return True


@dataclass(frozen=True)
class Scalars:
    """Emits arithmetic. Its checks apply only where `when` holds."""

    builder: Builder
    exact: bool = False
    when: Value = TRUE

    def require(self, condition: Value) -> None:
        self.builder.check(self.apply("or", self.apply("not", self.when), condition))

    def apply(self, name: str, *operands: Value | float) -> Value:
        """A primitive, with literals of the other operands' type. Halves compute as floats."""
        type = next(x.type for x in reversed(operands) if isinstance(x, Value))
        values = [x if isinstance(x, Value) else constant(x, type) for x in operands]
        if type is not Type.F16 or name == "select":
            return self.builder.apply(name, *values)
        result = self.builder.apply(name, *(self.builder.convert(x, Type.F32) for x in values))
        return result if PRIMITIVES[name].test else self.builder.convert(result, type)

    def inexact(self, what: str) -> None:
        if self.exact:
            raise Unsupported(f'{what}, whose last bits `floats="exact"` cannot promise')

    # Conversions

    def truth(self, x: Num) -> Value:
        return x.value if x.type is Type.BOOL else self.apply("ne", x.value, 0)

    def cast(self, x: Num, type: Type) -> Value:
        """With no check. A Python int becomes a double on its way to any float."""
        if type is Type.BOOL:
            return self.truth(x)
        value = self.builder.convert(x.value, Type.F64) if x.weak and type.is_float else x.value
        return self.builder.convert(value, type)

    def within(self, value: Value, low: int, high: int) -> None:
        if low > value.type.low:
            self.require(self.apply("le", low, value))
        if high < value.type.high:
            self.require(self.apply("le", value, high))

    def narrow(self, x: Num, type: Type) -> Value:
        """To an integer type, rounding towards zero. A fault if it does not fit."""
        if x.type.is_float:
            real = self.cast(x, Type.F64)
            self.require(self.apply("lt", float(max(type.low - 1, Type.I64.low)), real))
            self.require(self.apply("lt", real, float(type.high + 1)))
            return self.builder.convert(real, type)
        self.within(x.value, type.low, type.high)
        return self.cast(x, type)

    def operand(self, x: Num, kind: type) -> Value:
        """As NumPy converts an operand: a Python int must fit."""
        type = NUMBERS[kind]
        return self.narrow(x, type) if x.weak and type.is_integer else self.cast(x, type)

    def stored(self, x: Num, kind: type) -> Value:
        """As NumPy converts what is assigned to an element."""
        type = NUMBERS[kind]
        if not type.is_integer or (x.type.is_integer and _store_wraps(x.kind, kind) and not x.weak):
            return self.cast(x, type)
        return self.narrow(x, type)

    def index(self, x: Num) -> Value:
        """As `operator.index`."""
        result_kind(operator.index, x.kind)
        return self.narrow(x, Type.I64)

    def exact_double(self, x: Num) -> Value:
        if x.type.is_integer:
            self.within(x.value, -_EXACT_IN_DOUBLE, _EXACT_IN_DOUBLE)
        return self.cast(x, Type.F64)

    # Operators

    def operator(self, name: str, *operands: Num) -> Num:
        kind = result_kind(OPERATORS[name], *(x.kind for x in operands))
        if kind not in PYTHON_NUMBERS:
            return Num(kind, self.numpy(name, kind, *operands))
        if any(x.type is Type.U64 for x in operands):
            raise Unsupported("arithmetic on an int beyond 64 bits")
        if name in _COMPARISONS or name in _MIRRORED:
            return Num(bool, self._compare(name, operands[0], operands[1]))
        if name == "pow" and isinstance(power := operands[1].value, Const) and power.value < 0:
            kind = float
        if kind is float:
            return Num(kind, self._python_float(name, *operands))
        values = [self.cast(x, NUMBERS[kind]) for x in operands]
        return Num(
            kind, self.apply(name, *values) if kind is bool else self.python_int(name, *values)
        )

    def numpy(self, name: str, kind: type, *operands: Num) -> Value:
        """An operator under NumPy's rules, whose result has the given class."""
        if name in _COMPARISONS or name in _MIRRORED:
            return self._compare(name, operands[0], operands[1])
        values = [self.operand(x, kind) for x in operands]
        type = NUMBERS[kind]
        if name == "pos":
            return values[0]
        if name == "pow" and type.is_float:
            if any(x.kind is not kind and not x.weak for x in operands):
                self.inexact("a power of mixed types")
            return self.power(*values)
        if name == "pow":
            self.within(values[1], 0, type.high)
            return self._integer_power(values[0], values[1], self.apply)
        name = _LOGICAL.get(name, name) if type is Type.BOOL else name
        return self.apply("not" if name == "invert" else name, *values)

    def python_int(self, name: str, *values: Value) -> Value:
        a, b = values[0], values[-1]
        match name:
            case "pos":
                return a
            case "invert":
                return self.apply("not", a)
            case "neg" | "abs":
                self.within(a, -Type.I64.high, Type.I64.high)
            case "floordiv":
                self.require(self.apply("ne", b, 0))
                self.require(
                    self.apply("or", self.apply("ne", b, -1), self.apply("ne", a, a.type.low))
                )
            case "mod":
                self.require(self.apply("ne", b, 0))
            case "pow":
                self.within(b, 0, Type.I64.high)
                return self._integer_power(a, b, self.python_int)
            case "shl" | "shr":
                self.within(b, 0, Type.I64.high)
        if f"can_{name}" in PRIMITIVES:
            self.require(self.apply(f"can_{name}", a, b))
        return self.apply(name, *values)

    def _integer_power(self, base: Value, power: Value, apply: Callable[..., Value]) -> Value:
        if isinstance(power, Const) and 1 <= power.value <= _UNROLLED_POWER:
            return functools.reduce(lambda a, b: apply("mul", a, b), [base] * power.value)
        return apply("ipow", base, power)

    def power(self, base: Value, power: Value) -> Value:
        if not self.exact and power == constant(2, power.type):
            return self.apply("mul", base, base)
        return self.apply("pow", base, power)

    def _python_float(self, name: str, *operands: Num) -> Value:
        # CPython rounds the quotient of two ints once, and so do doubles that hold both exactly.
        of_ints = name == "div" and not any(x.type.is_float for x in operands)
        values = [self.exact_double(x) if of_ints else self.cast(x, Type.F64) for x in operands]
        if name == "pos":
            return values[0]
        if name in ("div", "floordiv", "mod"):
            self.require(self.truth(operands[1]))
        if name == "pow":
            return self.finite_unless_nan(self.power(*values), *values)
        return self.apply(name, *values)

    def finite_unless_nan(self, result: Value, *arguments: Value) -> Value:
        """CPython raises for most other results, and is left to decide on the rest."""
        condition = self.apply("isfinite", result)
        for argument in arguments:
            condition = self.apply("or", condition, self.apply("isnan", argument))
        self.require(condition)
        return result

    def _compare(self, name: str, a: Num, b: Num) -> Value:
        if name in _MIRRORED:
            name, a, b = _MIRRORED[name], b, a
        if a.weak and b.weak and (a.type.is_float or b.type.is_float):
            return self.apply(name, self.exact_double(a), self.exact_double(b))
        if a.type.is_float or b.type.is_float:
            kind = result_kind(operator.add, a.kind, b.kind)
            return self.apply(name, self.operand(a, kind), self.operand(b, kind))
        # Integers compare by their true values, whatever their classes.
        if a.type is b.type and a.type.is_integer:
            return self.apply(name, a.value, b.value)
        if Type.U64 not in (a.type, b.type):
            return self.apply(name, self.cast(a, Type.I64), self.cast(b, Type.I64))
        unsigned = self.apply(name, self.cast(a, Type.U64), self.cast(b, Type.U64))
        other = b if a.type is Type.U64 else a
        negative = self.apply("lt", self.cast(other, Type.I64), integer(0))
        if_negative = OPERATORS[name](*((0, -1) if other is b else (-1, 0)))
        return self.apply("select", negative, Const(if_negative, Type.BOOL), unsigned)
