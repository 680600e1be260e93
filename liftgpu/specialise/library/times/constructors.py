"""Calls that make times: of constants, which are folded, and of counts of a unit."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Mapping
from functools import partial

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const
from liftgpu.specialise.core.abstract import AbstractValue, Number, Static
from liftgpu.specialise.core.arithmetic import python_int
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Scalars
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.times import scalars
from liftgpu.specialise.library.times.scalars import Time

_COUNTS = {"weeks": "W", "days": "D", "hours": "h", "minutes": "m", "seconds": "s"}
_COUNTS |= {"milliseconds": "ms", "microseconds": "us"}


def _is_constant(value: AbstractValue) -> bool:
    is_number = value.shape in (Number(int), Number(float))
    return isinstance(value.leaves[0], Const) if is_number else isinstance(value.shape, Static)


def _construct(
    kind: type, ctx: Specialiser, /, *given: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    if all(map(_is_constant, (*given, *named.values()))):
        make = partial(kind, **{name: static(x) for name, x in named.items()})
        if scalars.CLASSES[kind].is_instant:
            _require_year(given[0] if given else named.get("ts_input", NONE))
        return scalars.literal(scalars.sampled(make, *map(static, given)))
    if kind in (np.datetime64, np.timedelta64) and len(given) == 2 and not named:
        return _of_numpy(ctx, kind, *given)
    if kind is datetime.timedelta and len(given) == 1 and not named:
        return _of_counts(ctx, kind, {"days": given[0]})
    if not given and named.keys() <= _COUNTS.keys():
        return _of_counts(ctx, kind, named)
    raise Unsupported(f"`{kind.__name__}` with these arguments")


def _require_year(first: AbstractValue) -> None:
    """A text such as "now", or for pandas "9:30", is completed from the clock."""
    text = static(first)
    if type(text) is str and text != "NaT" and not text[:4].isdigit():
        raise Unsupported("a time whose text does not start with its year")


def _sampled_type(kind: type, *given: object, **named: object) -> Time:
    if time := scalars.type_of(scalars.sampled(partial(kind, **named), *given)):
        return time
    raise Unsupported(f"such a `{kind.__name__}`")


def _of_numpy(
    ctx: Specialiser, kind: type, count: AbstractValue, unit: AbstractValue
) -> AbstractValue:
    if count.shape not in (Number(int), Number(np.int64)):
        raise Unsupported(f"`{kind.__name__}` of {count.shape.describe()}")
    assert isinstance(count.shape, Number)
    return _sampled_type(kind, count.shape.kind(2), static(unit)).of(count.leaves[0])


def _of_counts(ctx: Specialiser, kind: type, counts: Mapping[str, AbstractValue]) -> AbstractValue:
    """Make a duration from keywords such as `hours`."""
    samples = {}
    for name, count in counts.items():
        if count.shape not in (Number(int), Number(np.int64)):
            raise Unsupported(f"`{kind.__name__}` of {count.shape.describe()}")
        assert isinstance(count.shape, Number)
        samples[name] = count.shape.kind(2)
    time, s = _sampled_type(kind, **samples), Scalars(ctx.builder)
    # pandas goes through nanoseconds, whatever the unit of its result.
    unit = "ns" if time.library == "pandas" else time.unit
    terms = (
        scalars.ticks_in(s, Time(np.timedelta64, _COUNTS[name]).of(count.leaves[0]), unit)
        for name, count in counts.items()
    )
    total = functools.reduce(partial(python_int, s, "add"), terms)
    exact = Time(np.timedelta64, unit).of(scalars.checked(s, time, total))
    return time.of(scalars.ticks_in(s, exact, time.unit))


def lower_calls_to(*kinds: type) -> None:
    for kind in kinds:
        lowering(kind)(partial(_construct, kind))


lower_calls_to(np.datetime64, np.timedelta64)
lower_calls_to(datetime.date, datetime.time, datetime.datetime, datetime.timedelta)
