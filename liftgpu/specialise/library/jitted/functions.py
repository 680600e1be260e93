"""The functions that code under Numba may call in a kernel, with what Numba makes of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numba
import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Number, Static
from liftgpu.specialise.core.registry import declare_recipes
from liftgpu.specialise.core.scalars import Num, Scalars
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.jitted import numbers, recipes
from liftgpu.specialise.library.ndarrays import arrays

declare_recipes(recipes)

# Each gets the function and its arguments, and returns None for those that it does not take.
_Rule = Callable[[Specialiser, Any, Sequence[AbstractValue]], AbstractValue | None]
_RULES: dict[int, _Rule] = {}
_MOST_UNROLLED = 16  # is the exponent of a power
_INVERTIBLE = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_TRANSCENDENTAL = ("exp", "expm1", "log", "log2", "log10", "log1p", *_INVERTIBLE)
_ZEROS: dict[type, float] = {np.float64: 0.0, np.int64: 0}
_EXACT = {math.sqrt, math.fabs, math.copysign, math.isnan, math.isinf, math.isfinite}
_ROUNDINGS = (math.floor, math.ceil, math.trunc, round)


def call(ctx: Specialiser, function: Any, given: Sequence[AbstractValue]) -> AbstractValue:
    rule = _RULES.get(id(function))
    if result := rule and rule(ctx, function, given):
        return result
    arguments = " with these arguments" if rule else ""
    raise Unsupported(f"{Static(function).describe()}{arguments} under Numba")


def _rule(*functions: Any) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(map(id, functions), rule))
        return rule

    return register


def _are(values: Sequence[AbstractValue], *types: Type) -> bool:
    """Whether they are numbers of these types, on every path."""
    shapes = (shape for x in values for shape in abstract.options(x.shape))
    return all(isinstance(x, Number) and NUMBERS[x.kind] in types for x in shapes)


def as_plain(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    return ctx.objects.numeric(numbers.plain, "arithmetic on", value)


def are_doubles(ctx: Specialiser, values: Sequence[AbstractValue]) -> bool:
    """Whether Numba and NumPy both compute in double precision with these arrays and numbers."""
    return all(
        arrays.kind_of(ctx, x) is np.float64
        if arrays.is_array(x)
        else _are([x], Type.I64, Type.F64)
        for x in values
    )


# Numbers


@_rule(range, numba.prange)
def _range(ctx: Specialiser, _: Any, given: Sequence[AbstractValue]) -> AbstractValue | None:
    return ctx.apply(range, *given) if _are(given, Type.I32, Type.I64) else None


@_rule(*_EXACT, math.atan2, math.hypot, math.pow, math.erf, math.erfc, math.gamma, math.lgamma)
@_rule(*(getattr(math, x) for x in (*_TRANSCENDENTAL, *(f"a{name}" for name in _INVERTIBLE))))
def _of_floats(
    ctx: Specialiser, function: Any, given: Sequence[AbstractValue]
) -> AbstractValue | None:
    if not _are(given, Type.I32, Type.I64, Type.F64):
        return None
    if ctx.context.exact and function not in _EXACT:
        return None
    return ctx.apply(function, *(ctx.apply(float, x) for x in given))


@_rule(np.sqrt, np.hypot, np.arctan2)
@_rule(*(getattr(np, x) for x in (*_TRANSCENDENTAL, *(f"arc{name}" for name in _INVERTIBLE))))
def _ufunc(ctx: Specialiser, ufunc: Any, given: Sequence[AbstractValue]) -> AbstractValue | None:
    is_single = ufunc is np.sqrt and _are(given, Type.F32)
    if len(given) == ufunc.nin and (is_single or are_doubles(ctx, given)):
        return ctx.apply(ufunc, *given)
    return None


@_rule(np.floor, np.ceil, np.isnan, np.isinf, np.isfinite, *_ROUNDINGS)
def _of_a_double(
    ctx: Specialiser, function: Any, given: Sequence[AbstractValue]
) -> AbstractValue | None:
    if len(given) == 1 and _are(given, Type.F64):
        return ctx.apply(function, as_plain(ctx, given[0]))
    return None


@_rule(abs, np.absolute)
def _absolute(ctx: Specialiser, _: Any, given: Sequence[AbstractValue]) -> AbstractValue | None:
    if len(given) != 1:
        return None
    if _are(given, Type.I64, Type.F64) or (_are(given, Type.C128) and not ctx.context.exact):
        return ctx.apply(abs, as_plain(ctx, given[0]))
    return ctx.apply(abs, *given) if _are(given, Type.F32) or are_doubles(ctx, given) else None


@_rule(min, max)
def _extreme(
    ctx: Specialiser, function: Any, given: Sequence[AbstractValue]
) -> AbstractValue | None:
    def of_two(s: Scalars, best: Num, other: Num) -> Num:
        kind: type = float if best.type.is_float or other.type.is_float else int
        kind = np.float32 if best.type is other.type is Type.F32 else kind
        a, b = (s.cast(x, NUMBERS[kind]) for x in (best, other))
        wins = s.apply("lt", b, a) if function is min else s.apply("lt", a, b)
        return Num(kind, s.apply("select", wins, b, a))

    if len(given) < 2 or not _are(given, Type.I32, Type.I64, Type.F32, Type.F64):
        return None
    best = given[0]
    for other in given[1:]:
        best = ctx.objects.numeric(of_two, "", best, other)
    return best


@_rule(math.gcd)
def _gcd(ctx: Specialiser, _: Any, given: Sequence[AbstractValue]) -> AbstractValue | None:
    return ctx.apply(math.gcd, *given) if _are(given, Type.I64) else None


@_rule(int, float, bool, complex)
def _convert(ctx: Specialiser, kind: Any, given: Sequence[AbstractValue]) -> AbstractValue | None:
    """Numba leaves a narrow number as it is, if that is of the same sort."""
    floats = (Type.F64, Type.F32) if kind is int else (Type.F64,)
    integers = [x for x in Type if x.is_integer and kind is float]
    if given and _are(given, Type.BOOL, Type.I64, *floats, *integers):
        return ctx.apply(kind, *(as_plain(ctx, x) for x in given))
    return None


@_rule(np.float64, np.float32, np.int64, np.int32, np.uint8)
def _cast(ctx: Specialiser, kind: Any, given: Sequence[AbstractValue]) -> AbstractValue | None:
    if len(given) != 1 or not abstract.is_number(given[0].shape):
        return None
    return converted(ctx, given[0], kind)


def converted(ctx: Specialiser, value: AbstractValue, kind: type) -> AbstractValue:
    """Convert a number as Numba does. One that does not fit is a fault."""

    def convert(s: Scalars, x: Num) -> Num:
        if x.type is NUMBERS[kind]:
            return Num(kind, x.value)
        if x.type.is_integer and NUMBERS[kind].part is Type.F32:  # which would be rounded twice
            s.exact_double(x)
        return Num(kind, s.operand(numbers.plain(s, x), kind))

    return ctx.objects.numeric(convert, "a conversion of", value)


def power(ctx: Specialiser, base: AbstractValue, exponent: AbstractValue) -> AbstractValue | None:
    """Return None if it is not a float to the power of an int, which Numba finds by squaring."""
    is_single = _are([base], Type.F32)
    if not ((is_single or _are([base], Type.F64)) and _are([exponent], Type.I64)):
        return None
    base = base if is_single else as_plain(ctx, base)
    result, known = abstract.literal(np.float32(1) if is_single else 1.0), exponent.leaves[0]
    if not (type(known) is Const and known.type is Type.I64 and 0 < known.value <= _MOST_UNROLLED):
        return ctx.apply(recipes.power, base, as_plain(ctx, exponent), result)
    factors = []
    for bit in reversed(f"{known.value:b}"):
        factors += [base] if bit == "1" else []
        base = ctx.operate("mul", base, base)
    return functools.reduce(partial(ctx.operate, "mul"), factors)


# Arrays


@_rule(len, enumerate, zip)
def _of_sequences(ctx: Specialiser, function: Any, given: Sequence[AbstractValue]) -> AbstractValue:
    return ctx.apply(function, *given)


@_rule(np.zeros, np.ones, np.empty, np.zeros_like, np.empty_like, np.ndarray.copy)
def _new(ctx: Specialiser, function: Any, given: Sequence[AbstractValue]) -> AbstractValue:
    return ctx.apply(function, *given)


@_rule(np.sum, np.ndarray.sum)
def _sum(ctx: Specialiser, _: Any, given: Sequence[AbstractValue]) -> AbstractValue | None:
    if len(given) != 1 or len(arrays.extents(given[0])) != 1:
        return None
    zero = _ZEROS.get(arrays.kind_of(ctx, given[0]))
    return None if zero is None else ctx.apply(recipes.total, given[0], abstract.literal(zero))


@_rule(np.dot)
def _dot(ctx: Specialiser, _: Any, given: Sequence[AbstractValue]) -> AbstractValue | None:
    are_vectors = [len(arrays.extents(x)) for x in given] == [1, 1]
    return ctx.apply(np.dot, *given) if are_vectors and are_doubles(ctx, given) else None
