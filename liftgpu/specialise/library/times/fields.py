"""The attributes and methods of times."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value, integer
from liftgpu.ir.types import Type
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, whole_number
from liftgpu.specialise.core.arithmetic import python_int
from liftgpu.specialise.core.errstate import own_warnings_raised
from liftgpu.specialise.core.registry import declare_recipes, lowering
from liftgpu.specialise.core.scalars import Scalars
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library.times import calendar_recipes as recipes
from liftgpu.specialise.library.times import scalars
from liftgpu.specialise.library.times.scalars import DATE, NANOSECONDS, TIME_OF_DAY, Time, time_of
from liftgpu.warning_filters import current_filters

declare_recipes(recipes)

_Recipe = Callable[[int, int], Any]
_DAY = NANOSECONDS["D"]
# In nanoseconds. They tell apart the ways of rounding `total_seconds`.
_SAMPLES = [(-3) ** k for k in range(12, 36)] + [7**11 * k for k in range(-20, 20)]

_OF_INSTANTS: dict[str, _Recipe] = {
    "year": recipes.year,
    "quarter": recipes.quarter,
    "month": recipes.month,
    "day": recipes.day,
    "hour": recipes.hour,
    "minute": recipes.minute,
    "second": recipes.second,
    "microsecond": recipes.microsecond,
    "day_of_week": recipes.weekday,
    "day_of_year": recipes.day_of_year,
}
_RENAMED = {"dayofweek": "day_of_week", "dayofyear": "day_of_year"}
_OF_DURATIONS: dict[str, _Recipe] = {
    "days": recipes.whole_days,
    "seconds": recipes.seconds,
    "microseconds": recipes.microsecond,
}


@protocol.get_attribute.register(Time)
def _attribute(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    time = time_of(value)
    if name in _RENAMED and time.library == "pandas":
        name = _present_name(ctx, time, name)
    found = scalars.sampled(attrgetter(name), time.box(0))
    if recipe := (_OF_INSTANTS if time.is_instant else _OF_DURATIONS).get(name):
        return _field(ctx, value, attrgetter(name), recipe)
    if name == "value":
        return whole_number(scalars.ticks_in(Scalars(ctx.builder), value, "ns"))
    if name in _METHODS and callable(found):
        method = AbstractValue(abstract.Static(_METHODS[name]))
        return abstract.compound(abstract.Method, [method, value])
    return None


def _read_is_ignored(_: object, category: type[Warning]) -> str:
    """Return some text if the filters ignore such a warning, wherever it comes from."""
    for action, message, wanted, module, line in current_filters():
        if issubclass(category, wanted) and action != "ignore":
            break
        if issubclass(category, wanted) and not (message or module or line):
            return action
    return ""


def _present_name(ctx: Specialiser, time: Time, name: str) -> str:
    """Return the new name of a field. A kernel gives no warning, so none may be due for the old."""
    try:
        with own_warnings_raised():
            getattr(time.box(0), name, None)
    except Warning as warning:
        category: type = type(warning)
        if not static(ctx.inputs.get(_read_is_ignored, FRAME, category, "")):
            raise Unsupported(
                f"`{name}`, which pandas has deprecated for `{_RENAMED[name]}`"
            ) from None
    return _RENAMED[name] if hasattr(time.kind, name) else name


def _offset(time: Time) -> int:
    """Return the nanoseconds by which its clock is ahead of UTC."""
    offset = time.zone.utcoffset(None) if time.zone else datetime.timedelta()
    if offset is None or offset.microseconds:
        raise Unsupported(f"the calendar of a time in the zone `{time.zone}`")
    return offset // datetime.timedelta(seconds=1) * NANOSECONDS["s"]


def _days_and_rest(ctx: Specialiser, value: AbstractValue) -> tuple[Value, Value]:
    """Split a local time into whole days and ticks."""
    time, s = time_of(value), Scalars(ctx.builder)
    tick = NANOSECONDS[time.unit]
    local = python_int(s, "add", value.leaves[0], integer(_offset(time) // tick))
    return s.apply("floordiv", local, _DAY // tick), s.apply("mod", local, _DAY // tick)


def _field(
    ctx: Specialiser, value: AbstractValue, real: Callable[[Any], Any], *candidates: _Recipe
) -> AbstractValue:
    """Follow the first recipe that agrees with the installed library on samples."""
    time = time_of(value)
    tick = NANOSECONDS[time.unit]
    ticks = [nanoseconds // tick for nanoseconds in _SAMPLES]
    expected = [scalars.sampled(real, time.box(x)) for x in ticks]
    local = [divmod(x * tick + _offset(time), _DAY) for x in ticks]
    for recipe in candidates:
        if repr([recipe(*x) for x in local]) == repr(expected):
            days, rest = _days_and_rest(ctx, value)
            nanoseconds = ctx.builder.apply("mul", rest, integer(tick))
            return ctx.apply(recipe, whole_number(days), whole_number(nanoseconds))
    raise Unsupported(f"a field of {time.describe()} that is computed in an unknown way")


def _weekday(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    return _field(ctx, value, methodcaller("weekday"), recipes.weekday)


def _isoweekday(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    return _field(ctx, value, methodcaller("isoweekday"), recipes.isoweekday)


def _total_seconds(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    return _field(
        ctx,
        value,
        methodcaller("total_seconds"),
        recipes.seconds_plus_microseconds,
        recipes.seconds_plus_nanoseconds,
        recipes.seconds_rounded_once,
    )


def _date(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    days, _ = _days_and_rest(ctx, value)
    return DATE.of(scalars.checked(Scalars(ctx.builder), DATE, days))


def _time(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    _, rest = _days_and_rest(ctx, value)
    since_midnight = Time(np.timedelta64, time_of(value).unit).of(rest)
    ticks = scalars.ticks_in(Scalars(ctx.builder), since_midnight, TIME_OF_DAY.unit, floor=True)
    return TIME_OF_DAY.of(ticks)


def _rounded_down(ctx: Specialiser, value: AbstractValue, nanoseconds: int) -> AbstractValue:
    """Round a local time to a multiple of a length that divides the day."""
    time, s, (_, rest) = time_of(value), Scalars(ctx.builder), _days_and_rest(ctx, value)
    excess = s.apply("mod", rest, nanoseconds // NANOSECONDS[time.unit])
    return time.of(scalars.checked(s, time, python_int(s, "sub", value.leaves[0], excess)))


def _normalize(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    return _rounded_down(ctx, value, _DAY)


def _floor(ctx: Specialiser, value: AbstractValue, /, freq: AbstractValue) -> AbstractValue:
    """The frequency is the distance from 1970 back to the floor of the tick before that."""
    time = time_of(value)
    before = Time(time.kind, time.unit).box(-1)
    floor = scalars.literal(scalars.sampled(methodcaller("floor", static(freq)), before))
    nanoseconds = -static(whole_number(floor.leaves[0])) * NANOSECONDS[time.unit]
    if time_of(floor).unit != time.unit or nanoseconds <= 0 or _DAY % nanoseconds:
        raise Unsupported("`floor` to a frequency that does not divide the day")
    return _rounded_down(ctx, value, nanoseconds)


def _astype(ctx: Specialiser, value: AbstractValue, dtype: AbstractValue, /) -> AbstractValue:
    time, (ticks,) = time_of(value), value.leaves
    wanted = dtype.shape.kind if isinstance(dtype.shape, abstract.DType) else static(dtype)
    sample = scalars.sampled(methodcaller("astype", wanted), time.box(2))
    if type(sample) is np.int64:
        return abstract.number(np.int64, ticks)
    if type(sample) is np.float64:
        ctx.builder.check(ctx.builder.apply("not", scalars.is_nat(ctx, value)))
        return abstract.number(np.float64, ctx.builder.convert(ticks, Type.F64))
    if (target := scalars.type_of(sample)) and target.kind is time.kind:
        return scalars.cast(ctx, value, target)
    raise Unsupported(f"a conversion of {time.describe()} to `{type(sample).__name__}`")


_METHODS: dict[str, Callable[..., AbstractValue]] = {
    "weekday": _weekday,
    "isoweekday": _isoweekday,
    "total_seconds": _total_seconds,
    "date": _date,
    "time": _time,
    "normalize": _normalize,
    "floor": _floor,
    "astype": _astype,
}
# Each stands for itself, so that no receiver but a `Time` can reach it.
for _method in _METHODS.values():
    lowering(_method)(_method)
