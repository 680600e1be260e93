"""Numbers of known classes, and the conversions that Python and NumPy make between them.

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
from liftgpu.ir.core import TRUE, Value
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import NUMBERS, PYTHON_NUMBERS, Type
from liftgpu.specialise.core.errstate import OVER, UNDER, own_warnings_raised

_EXACT_IN_DOUBLE = 1 << 53


class Raises(Exception):
    """CPython is sure to raise here, or to warn."""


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
def result_kinds(function: Callable[..., Any], *kinds: type) -> tuple[type, ...]:
    """Return the class of the function's result, or of each item if that is a tuple."""
    try:
        with np.errstate(all="ignore"), own_warnings_raised():
            result = function(*(kind(2) for kind in kinds))
    except (TypeError, ValueError, ArithmeticError, AttributeError, Warning):
        raise Raises from None
    found = tuple(map(type, result if type(result) is tuple else [result]))
    if foreign := [kind for kind in found if kind not in NUMBERS]:
        raise Unsupported(f"a result of type `{foreign[0].__name__}`")
    return found


def result_kind(function: Callable[..., Any], *kinds: type) -> type:
    (kind,) = result_kinds(function, *kinds)
    return kind


@functools.cache
def _store_wraps(source: type, target: type) -> bool:
    """Whether NumPy stores an integer that does not fit by wrapping it."""
    try:
        for extreme in (NUMBERS[source].low, NUMBERS[source].high):
            with np.errstate(all="ignore"):
                np.empty(1, target)[0] = source(extreme)
    except OverflowError:
        return False
    return True


@dataclass(frozen=True)
class Scalars:
    """Emits primitives and checks. The checks apply only where `when` holds."""

    builder: Builder
    exact: bool = False
    when: Value = TRUE

    def require(self, condition: Value) -> None:
        self.builder.check(self.apply("or", self.apply("not", self.when), condition))

    def require_quiet(self, condition: Value, *result: Value) -> None:
        """Emit a trap: unless the condition holds, NumPy may signal an error for the result."""
        self.builder.trap(self.apply("or", self.apply("not", self.when), condition), *result)

    def forbid(self, error: Value, *result: Value) -> None:
        """Emit a trap for the case that the condition does hold."""
        self.require_quiet(self.apply("not", error), *result)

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

    def finite_unless_nan(self, result: Value, *arguments: Value) -> Value:
        """CPython raises for most other results, and is left to decide on the rest."""
        condition = self.apply("isfinite", result)
        for argument in arguments:
            condition = self.apply("or", condition, self.apply("isnan", argument))
        self.require(condition)
        return result

    # Conversions

    def truth(self, x: Num) -> Value:
        if x.type.is_complex:
            return self.apply("or", *(self.apply("ne", part, 0) for part in self.parts(x.value)))
        return x.value if x.type is Type.BOOL else self.apply("ne", x.value, 0)

    def parts(self, value: Value) -> tuple[Value, Value]:
        """The real and the imaginary."""
        if not value.type.is_complex:
            return value, constant(0, value.type)
        real, imag = (self.builder.apply(p, value, type=value.type.part) for p in ("real", "imag"))
        return real, imag

    def cast(self, x: Num, type: Type) -> Value:
        """Convert, checking only for trapped errors. A Python int goes to any float by a double."""
        if type is Type.BOOL:
            return self.truth(x)
        if type.is_complex and x.type is not type:
            parts = (self.cast(Num(x.kind, part), type.part) for part in self.parts(x.value))
            return self.builder.apply("complex", *parts, type=type)
        if x.type.is_complex and not type.is_complex:
            raise Raises
        value = self.builder.convert(x.value, Type.F64) if x.weak and type.is_float else x.value
        result = self.builder.convert(value, type)
        if type.is_float and self.builder.trapped:
            self._check_rounding(value, result)
        return result

    def _check_rounding(self, value: Value, result: Value) -> None:
        """Only a cast to a narrower float can overflow or underflow."""
        source, target, trapped = value.type, result.type, self.builder.trapped
        narrows = source.is_float and source.bits > target.bits
        if OVER in trapped and narrows:
            self.forbid(
                self.apply("and", self.apply("isinf", result), self.apply("isfinite", value))
            )
        elif OVER in trapped and source.is_integer and target is Type.F16:
            self.forbid(self.apply("isinf", result))
        if UNDER in trapped and narrows:
            small = self.apply("lt", self.apply("fabs", value), float(np.finfo(target.dtype).tiny))
            self.forbid(self.apply("and", small, self.apply("ne", value, 0)))

    def within(self, value: Value, low: int, high: int) -> None:
        if low > value.type.low:
            self.require(self.apply("le", low, value))
        if high < value.type.high:
            self.require(self.apply("le", value, high))

    def narrow(self, x: Num, type: Type) -> Value:
        """Convert to an integer type, rounding towards zero. It is a fault if it does not fit."""
        if x.type.is_float:
            real = self.cast(x, Type.F64)
            if type is not Type.I64:
                self.require(self.apply("lt", float(type.low - 1), real))
            size = self.apply("fabs", real) if type is Type.I64 else real
            self.require(self.apply("lt", size, float(type.high + 1)))
            return self.builder.convert(real, type)
        if x.type.is_integer:
            self.within(x.value, type.low, type.high)
        return self.cast(x, type)

    def operand(self, x: Num, kind: type) -> Value:
        """Convert as NumPy converts an operand: a Python int must fit."""
        type = NUMBERS[kind]
        return self.narrow(x, type) if x.weak and type.is_integer else self.cast(x, type)

    def stored(self, x: Num, kind: type) -> Value:
        """Convert as NumPy converts what is assigned to an element."""
        type = NUMBERS[kind]
        if not type.is_integer or (x.type.is_integer and _store_wraps(x.kind, kind) and not x.weak):
            return self.cast(x, type)
        return self.narrow(x, type)

    def index(self, x: Num) -> Value:
        """Convert as `operator.index` does."""
        result_kind(operator.index, x.kind)
        return self.narrow(x, Type.I64)

    def exact_double(self, x: Num) -> Value:
        if x.type.is_integer:
            self.within(x.value, -_EXACT_IN_DOUBLE, _EXACT_IN_DOUBLE)
        return self.cast(x, Type.F64)
