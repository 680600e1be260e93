"""Checks that an operation of NumPy's signals none of the errors that are trapped.

No device shows the processor's floating-point flags, so each error is told from the operands and
the result. A NaN or an infinity that merely passes through is no error. Where NumPy's flags depend
on how it was built, a check fails for all the values in doubt, and CPython decides.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from liftgpu.ir.core import FALSE, TRUE, Value
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import Type
from liftgpu.specialise.core.errstate import DIVIDE, INVALID, OVER, UNDER
from liftgpu.specialise.core.scalars import Scalars

_FLOAT_ERRORS = frozenset({DIVIDE, OVER, UNDER, INVALID})
_ALWAYS_QUIET = frozenset({"neg", "fabs", "floor", "ceil", "trunc", "rint", "copysign"})
_NEVER_INFINITE = frozenset({"sqrt", "sin", "cos", "asin", "acos", "atan", "atan2", "tanh", "fmod"})
_NEVER_TINY = frozenset({"add", "sub", "sqrt", "fmod", "log", "log2", "log10", "acos", "acosh"})
# From finite operands, these give an infinity only at a pole, which counts as a division by zero.
_ONLY_POLES = frozenset({"log", "log2", "log10", "log1p", "atanh"})
# These have a pole where the operand at this position is zero, and can overflow elsewhere.
_POLE_OPERANDS = {"div": 1, "pow": 0}


def check_real(s: Scalars, name: str, result: Value, *operands: Value) -> Value:
    """Check a primitive on floats, as NumPy applies it, and return its result."""
    trapped = s.builder.trapped & _FLOAT_ERRORS
    if not trapped or name in _ALWAYS_QUIET:
        return result
    if name in ("floordiv", "mod"):
        s.forbid(_division_errors(s, result, *operands))
        return result
    errors = []
    if INVALID in trapped:
        errors.append(_appears(s, "isnan", result, operands))
    if name not in _NEVER_INFINITE:
        errors.append(_infinite(s, name, result, operands))
    if UNDER in trapped and name not in _NEVER_TINY:
        errors.append(_underflows(s, name, result, operands))
    s.forbid(_any(s, errors), result)
    return result


def _infinite(s: Scalars, name: str, result: Value, operands: Sequence[Value]) -> Value:
    """Whether it overflows or divides by zero, as far as those are trapped."""
    trapped = s.builder.trapped
    if name in _POLE_OPERANDS:
        pole = s.apply("eq", operands[_POLE_OPERANDS[name]], 0)
    else:
        pole = TRUE if name in _ONLY_POLES else FALSE
    if DIVIDE in trapped and OVER in trapped:
        wanted = TRUE
    else:
        wanted = pole if DIVIDE in trapped else s.apply("not", pole) if OVER in trapped else FALSE
    if PRIMITIVES[name].approximate:  # so NumPy may overflow just before the device does
        infinite = s.apply("lt", largest(result.type) / 2, s.apply("fabs", result))
    else:
        infinite = s.apply("isinf", result)
    if name == "pow" and OVER in trapped:  # which NumPy's AVX-512 version signals more freely
        return infinite
    # Zero to the power of minus infinity is a pole too.
    causes = operands[:1] if name == "pow" and DIVIDE in trapped else operands
    inherited = _any(s, (s.apply("isinf", x) for x in causes))
    return _all(s, [wanted, infinite, s.apply("not", inherited)])


def _underflows(s: Scalars, name: str, result: Value, operands: Sequence[Value]) -> Value:
    tiny = _tiny(result.type)
    ordinary = [s.apply("and", s.apply("ne", x, 0), s.apply("isfinite", x)) for x in operands]
    small = s.apply("le", s.apply("fabs", result), 2 * tiny)
    if name in ("mul", "div"):
        return _all(s, [small, *ordinary])
    # The polynomials in a library's function may underflow although its result does not.
    extreme = _any(s, (_is_extreme(s, x) for x in operands))
    vanishes = small if name == "nextafter" else _all(s, [small, *ordinary])
    return s.apply("or", extreme, vanishes)


def _division_errors(s: Scalars, result: Value, a: Value, b: Value) -> Value:
    """NumPy computes a floored quotient and a remainder together, so either may signal."""
    trapped, quotient = s.builder.trapped, s.apply("div", a, b)
    errors = [_appears(s, "isnan", result, (a, b))] if INVALID in trapped else []
    huge = s.apply("lt", largest(a.type) / 2, s.apply("fabs", quotient))
    if DIVIDE in trapped:
        errors.append(s.apply("eq", b, 0))
    if not trapped.isdisjoint({OVER, INVALID}):
        errors.append(s.apply("and", huge, s.apply("ne", b, 0)))
    if UNDER in trapped:
        errors.append(_underflows(s, "div", quotient, (a, b)))
    return _any(s, errors)


def check_complex(s: Scalars, name: str, result: Value, *operands: Value) -> None:
    """Check an operator of NumPy's on complex numbers."""
    if s.builder.trapped.isdisjoint(_FLOAT_ERRORS) or name in ("pos", "neg"):
        return
    parts = [s.parts(x) for x in operands]
    if name in ("add", "sub"):
        for own, *given in zip(s.parts(result), *parts, strict=True):
            check_real(s, name, own, *given)
        return
    # The steps of a product or a quotient may go out of range although its result does not.
    given = [part for pair in parts for part in pair]
    errors = [s.apply("lt", largest(x.type) ** 0.5 / 2, s.apply("fabs", x)) for x in given]
    if UNDER in s.builder.trapped:
        errors += (_is_extreme(s, x) for x in (*given, *s.parts(result)))
    if name != "mul":
        errors += (s.apply("not", s.apply("isfinite", x)) for x in s.parts(result))
        size = s.apply("add", *(s.apply("fabs", x) for x in parts[-1 if name == "div" else 0]))
        errors.append(s.apply("lt", size, _tiny(size.type)) if name == "div" else FALSE)
    s.forbid(_any(s, errors))


def check_recipe(s: Scalars, results: Iterable[Value], operands: Iterable[Value]) -> None:
    """Check a function of NumPy's whose recipe does not take the same steps as NumPy."""
    if UNDER in s.builder.trapped:
        numbers = (x for x in (*results, *operands) if x.type.part.is_float)
        s.forbid(_any(s, (_is_extreme(s, part) for x in numbers for part in s.parts(x))))


def check_integer(s: Scalars, name: str, *operands: Value, wraps: bool) -> None:
    """Check a primitive on integers. A ufunc `wraps` in silence, and a scalar's operator not."""
    trapped, a, b = s.builder.trapped, operands[0], operands[-1]
    if name in ("floordiv", "mod"):
        if DIVIDE in trapped:
            s.forbid(s.apply("eq", b, 0))
        if OVER in trapped and a.type.is_signed:
            s.forbid(s.apply("and", s.apply("eq", a, a.type.low), s.apply("eq", b, -1)))
    elif OVER in trapped and not wraps:
        if name in ("add", "sub", "mul"):
            _check_fits(s, name, a, b)
        elif name in ("neg", "abs") and a.type.is_signed:
            s.require_quiet(s.apply("lt", a.type.low, a))
        elif name == "neg":
            s.require_quiet(s.apply("eq", a, 0))


def _check_fits(s: Scalars, name: str, a: Value, b: Value) -> None:
    """Check for overflow, where possible by tests that range analysis can remove."""
    type, convert, result = a.type, s.builder.convert, s.apply(name, a, b)
    if type is Type.I64:
        s.require_quiet(s.apply(f"can_{name}", a, b), result)
    elif type is not Type.U64:
        wide = Type.U64 if (name, type) == ("mul", Type.U32) else Type.I64
        exact = s.apply(name, convert(a, wide), convert(b, wide))
        s.require_quiet(s.apply("le", type.low, exact), result)
        s.require_quiet(s.apply("le", exact, type.high), result)
    elif name == "mul":
        product = s.apply("mul", convert(a, Type.F64), convert(b, Type.F64))
        s.require_quiet(s.apply("lt", product, 2.0**64 - 2.0**14), result)
    else:
        s.require_quiet(s.apply("le", b, s.apply("not", a) if name == "add" else a), result)


def _is_extreme(s: Scalars, x: Value) -> Value:
    """Whether it is finite and not zero, and yet its powers or their inverses may underflow."""
    size, least = s.apply("fabs", x), _tiny(x.type) ** 0.25
    small = s.apply("and", s.apply("lt", size, least), s.apply("ne", x, 0))
    return s.apply(
        "or", small, s.apply("and", s.apply("lt", 1 / least, size), s.apply("isfinite", x))
    )


def _appears(s: Scalars, test: str, result: Value, operands: Sequence[Value]) -> Value:
    """Whether the test holds of the result, and of no operand."""
    inherited = _any(s, (s.apply(test, x) for x in operands))
    return s.apply("and", s.apply(test, result), s.apply("not", inherited))


def _any(s: Scalars, conditions: Iterable[Value]) -> Value:
    return functools.reduce(functools.partial(s.apply, "or"), conditions, FALSE)


def _all(s: Scalars, conditions: Sequence[Value]) -> Value:
    return functools.reduce(functools.partial(s.apply, "and"), conditions)


def largest(type: Type) -> float:
    """Return the greatest finite float."""
    return float(np.finfo(type.dtype).max)


def _tiny(type: Type) -> float:
    """Return the least float that has full precision."""
    return float(np.finfo(type.dtype).tiny)
