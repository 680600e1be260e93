"""NumPy's arrays of `datetime64` and `timedelta64`, as views of their ticks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.errors import Unsupported
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.inputs import Taken, value_of
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.registry import guard_for
from liftgpu.specialise.core.signature import Arguments
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import attributes, sequences
from liftgpu.specialise.library.times import scalars
from liftgpu.specialise.library.times.scalars import GENERIC, Time


@dataclass(frozen=True)
class TimeArray(abstract.Compound):
    """Its one item is a view of the same memory as int64."""

    element: Time

    def describe(self) -> str:
        return f"an array of `{self.element.kind.__name__}`"


@dataclass(frozen=True)
class TimeArrayGuard:
    element: Time


@guard_for(np.ndarray)
def _guard(_: Arguments, array: NDArray[Any]) -> TimeArrayGuard | None:
    time = scalars.type_of_dtype(array.dtype)
    return TimeArrayGuard(time) if time and time.unit != GENERIC else None


def _read_ticks(array: NDArray[Any], _: None) -> NDArray[np.int64]:
    return array.view(np.int64)


@value_of.register
def _given(guard: TimeArrayGuard, taken: Taken) -> AbstractValue:
    ticks = taken.inputs.get(_read_ticks, taken.source, None, taken.name)
    return abstract.compound(TimeArray, [ticks], guard.element)


def _opened(array: AbstractValue) -> tuple[AbstractValue, Time]:
    assert isinstance(array.shape, TimeArray)
    return abstract.parts(array)[0], array.shape.element


def as_times(ticks: AbstractValue, time: Time) -> AbstractValue:
    """Return the time or the array of times for which an int64 or a view of those stands."""
    if isinstance(ticks.shape, abstract.View):
        return abstract.compound(TimeArray, [ticks], time)
    if not isinstance(ticks.shape, abstract.Number):
        raise Unsupported("a copy of an array of times")
    return time.of(ticks.leaves[0])


@protocol.positions.register(TimeArray)
def _positions(ctx: Specialiser, array: AbstractValue) -> Indexable:
    ticks, time = _opened(array)
    extent, at = sequences.run(ctx, ticks)
    return Indexable(extent, lambda k: as_times(at(k), time))


def _require_basic(subscript: AbstractValue) -> None:
    basic = abstract.Number | abstract.Choice | abstract.Static | abstract.Slice
    parts = abstract.parts(subscript) if abstract.is_tuple(subscript.shape) else [subscript]
    if not all(isinstance(part.shape, basic) for part in parts):
        raise Unsupported("a mask or an array of indices for an array of times")


@protocol.get_item.register(TimeArray)
def _get_item(ctx: Specialiser, array: AbstractValue, subscript: AbstractValue) -> AbstractValue:
    _require_basic(subscript)
    ticks, time = _opened(array)
    return as_times(ctx.operate("getitem", ticks, subscript), time)


@protocol.set_item.register(TimeArray)
def _set_item(
    ctx: Specialiser, array: AbstractValue, subscript: AbstractValue, item: AbstractValue
) -> AbstractValue:
    _require_basic(subscript)
    ticks, time = _opened(array)
    if not isinstance(item.shape, Time) or item.shape.kind is not time.kind:
        raise Unsupported(f"a store of {item.shape.describe()} in {array.shape.describe()}")
    stored = abstract.number(np.int64, scalars.cast(ctx, item, time).leaves[0])
    ctx.operate("setitem", stored, ticks, subscript)
    return NONE


@protocol.get_attribute.register(TimeArray)
def _attribute(ctx: Specialiser, array: AbstractValue, name: str) -> AbstractValue | None:
    ticks, _ = _opened(array)
    return attributes.get(ctx, ticks, name) if name in ("shape", "size", "ndim") else None
