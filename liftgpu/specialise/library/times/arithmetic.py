"""Operators on times. The class and the unit of a result are found by trying it on samples."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, TRUE, Value, integer
from liftgpu.ir.operators import OPERATORS
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Number
from liftgpu.specialise.core.arithmetic import operate, python_int
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Num, Scalars
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.times import scalars
from liftgpu.specialise.library.times.scalars import (
    DATE,
    GENERIC,
    NANOSECONDS,
    NAT,
    TIME_OF_DAY,
    Time,
    time_of,
)

FUNCTIONS: dict[str, Callable[..., Any]] = {**OPERATORS, "abs": abs}
COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
_DIVISIONS = frozenset({"div", "floordiv", "mod"})
_ON_TIMES = COMPARISONS | _DIVISIONS | {"add", "sub", "neg", "pos", "abs"}
_WITH_INTS = COMPARISONS | {"add", "sub"}  # in NumPy, where an int counts the other's unit
_INTS = frozenset({Number(int), Number(np.int64), Number(np.int32)})


@protocol.operate.register(Time)
def _operate(
    ctx: Specialiser, _: AbstractValue, name: str, operands: Sequence[AbstractValue], __: bool
) -> AbstractValue | None:
    if name in ("eq", "ne") and NONE in operands:
        return _number_like(_sample(name, operands), TRUE if name == "ne" else FALSE)
    times = [x for x in operands if isinstance(x.shape, Time)]
    numbers = [x for x in operands if abstract.is_number(x.shape)]
    if len(times) == len(operands) and name in _ON_TIMES:
        _require_compatible(name, [time_of(x) for x in times])
        return _combine(ctx, name, operands, _sample(name, operands))
    if not numbers:
        return None

    def with_number(number: AbstractValue) -> list[AbstractValue]:
        pair = [x if x is times[0] else number for x in operands]
        sample = _sample(name, pair)
        is_count = name == "mul" or (name in _WITH_INTS and time_of(times[0]).library == "numpy")
        is_count &= not (name in COMPARISONS and time_of(times[0]).is_instant)
        if number.shape not in _INTS or not is_count:
            raise Unsupported(f"this arithmetic on a time and {number.shape.describe()}")
        count = Time(np.timedelta64, GENERIC).of(ctx.objects.index(number))
        return [_combine(ctx, name, [x if x is times[0] else count for x in operands], sample)]

    return ctx.paths.switch(abstract.cases(numbers[0]), with_number)[0]


def _sample(name: str, operands: Sequence[AbstractValue]) -> Any:
    def example(shape: abstract.AbstractType) -> object:
        if isinstance(shape, Time):
            return shape.box(2)
        return shape.kind(2) if isinstance(shape, Number) else None

    return scalars.sampled(FUNCTIONS[name], *(example(x.shape) for x in operands))


def _require_compatible(name: str, types: Sequence[Time]) -> None:
    """Decline the pairs whose classes do not treat each other as times of one clock."""
    instants = [x for x in types if x.is_instant]
    libraries = {x.library for x in types}
    parts = {DATE, TIME_OF_DAY}.intersection(types)  # of an instant
    if (
        libraries == {"numpy", "datetime"}
        or (types[0].kind is datetime.datetime and len(instants) == 1 and "pandas" in libraries)
        or (instants and name in _DIVISIONS)
        or (len(instants) == 1 and name in COMPARISONS)
        or (parts and (len(libraries) > 1 or len(set(instants)) > 1))
        or len({x.zone is None for x in instants}) > 1
    ):
        raise Unsupported("this operator on " + " with ".join(x.describe() for x in types))


def _common_unit(types: Sequence[Time]) -> str:
    units = {x.unit for x in types} - {GENERIC}
    return min(units, key=lambda unit: (NANOSECONDS.get(unit, 0), unit), default=GENERIC)


def _combine(
    ctx: Specialiser, name: str, operands: Sequence[AbstractValue], sample: Any
) -> AbstractValue:
    """Emit the operation, whose result is like the sample."""
    builder, types = ctx.builder, [time_of(x) for x in operands]
    flags = (scalars.is_nat(ctx, x) for x in operands)
    has_nat = functools.reduce(partial(builder.apply, "or"), flags)
    is_known = builder.apply("not", has_nat)
    # Where NaT makes NumPy warn, or pandas change the class, it is left to CPython.
    if any(x.library != "numpy" for x in types) or name in ("floordiv", "mod"):
        builder.check(is_known)
    s, result = Scalars(builder, when=is_known), scalars.type_of(sample)
    unit = result.unit if result else _common_unit(types)
    ticks = [scalars.ticks_in(s, x, unit) for x in operands]
    if name in ("floordiv", "mod") and any(x.library == "pandas" for x in types):
        for x in ticks:  # it multiplies back, which may overflow
            s.within(x, -(1 << 61), 1 << 61)
    if result:
        value = scalars.checked(s, result, python_int(s, name, *ticks))
        return result.of(s.apply("select", has_nat, integer(NAT), value))
    if name in COMPARISONS:
        holds = operate(s, name, *(Num(int, x) for x in ticks)).value
        value = s.apply("select", has_nat, TRUE if name == "ne" else FALSE, holds)
    elif name == "div":
        value = _quotient(s, types, *(s.apply("select", has_nat, 0, x) for x in ticks))  # or NaN
    else:
        value = python_int(s, name, *ticks)
    return _number_like(sample, value)


def _quotient(s: Scalars, types: Sequence[Time], a: Value, b: Value) -> Value:
    """`datetime` divides ints, and so rounds once. The other libraries divide doubles."""
    s.require(s.apply("ne", b, 0))
    if all(x.library == "datetime" for x in types):
        return operate(s, "div", Num(int, a), Num(int, b)).value
    return s.apply("div", *(s.builder.convert(x, Type.F64) for x in (a, b)))


def _number_like(sample: Any, value: Value) -> AbstractValue:
    if NUMBERS.get(type(sample)) is not value.type:
        raise Unsupported(f"arithmetic on times that gives a `{type(sample).__name__}`")
    return abstract.number(type(sample), value)


@protocol.truth.register(Time)
def _truth(ctx: Specialiser, value: AbstractValue) -> Value | None:
    time = time_of(value)
    if time.library == "numpy":  # whose rule has changed between versions
        return None
    return TRUE if time.is_instant else ctx.builder.apply("ne", value.leaves[0], integer(0))


@protocol.equals_itself.register(Time, when=lambda time: time.library == "numpy")
def _equals_itself(ctx: Specialiser, value: AbstractValue) -> Value:
    return ctx.builder.apply("not", scalars.is_nat(ctx, value))


@lowering(np.isnat)
def _isnat(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    if not isinstance(value.shape, Time) or value.shape.library != "numpy":
        raise Unsupported(f"`isnat` of {value.shape.describe()}")
    return abstract.number(np.bool_, scalars.is_nat(ctx, value))
