"""What pandas gives for a missing value: `NA`, `NaT`, or a NaN among things that are no numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, TRUE, Value, integer
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractType, AbstractValue, Number
from liftgpu.specialise.core.registry import guard_for, lowering
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.boxes import Boxes
from liftgpu.specialise.library.times import scalars
from liftgpu.specialise.library.times.arithmetic import COMPARISONS, FUNCTIONS
from liftgpu.specialise.library.times.scalars import Time

NA, NAT = type(pd.NA), type(pd.NaT)
_MARKERS: dict[type, Any] = {NA: pd.NA, NAT: pd.NaT, float: np.nan}
# The operators whose result does not depend on the other operand's value.
_ABSORBING = {
    NA: COMPARISONS | {"add", "sub", "mul", "div", "neg", "abs"},
    NAT: COMPARISONS | {"add", "sub", "div"},
    float: frozenset({"eq", "ne"}),
}


@dataclass(frozen=True)
class Missing(AbstractType):
    kind: type

    is_storable = True

    def python_class(self) -> type:
        return self.kind

    def is_missing(self) -> bool:
        return True

    def describe(self) -> str:
        return "a missing value"


def marker(kind: type) -> AbstractValue:
    return NONE if kind is type(None) else AbstractValue(Missing(kind))


guard_for(NA, NAT)(lambda _, value: Missing(type(value)))


def _real(value: AbstractValue) -> Any:
    assert isinstance(value.shape, Missing)
    return _MARKERS[value.shape.kind]


def _example(value: AbstractValue) -> Any:
    """Return an object of its type, or None if its class has a say in what an operator does."""
    match value.shape:
        case Missing():
            return _real(value)
        case Number(kind):
            return kind(2)
        case Time(library="pandas" | "datetime") as time:
            return time.box(2)
    return "text" if value.shape.python_class() is str else None


def _constant(result: Any) -> AbstractValue | None:
    if type(result) in (NA, NAT):
        return marker(type(result))
    return abstract.literal(result) if type(result) in NUMBERS else None


@protocol.operate.register(Missing)
def _operate(
    ctx: Specialiser, own: AbstractValue, name: str, operands: Sequence[AbstractValue], _: bool
) -> AbstractValue:
    examples = [_example(x) for x in operands]
    is_fixed = name in _ABSORBING[type(_real(own))] and all(x is not None for x in examples)
    if is_fixed and (result := _constant(scalars.sampled(FUNCTIONS[name], *examples))):
        return result
    raise Unsupported("this arithmetic on a missing value")


@protocol.truth.register(Missing)
def _truth(ctx: Specialiser, value: AbstractValue) -> Value:
    return TRUE if scalars.sampled(bool, _real(value)) else FALSE


@protocol.equals_itself.register(Missing)
def _equals_itself(ctx: Specialiser, value: AbstractValue) -> Value:
    return FALSE


@protocol.identical.register(Missing)
def _identical(ctx: Specialiser, value: AbstractValue, other: AbstractValue) -> Value:
    kinds = [x.python_class() for x in abstract.options(other.shape)]
    if None in kinds or (value.shape == Missing(float) and float in kinds):
        raise Unsupported(f"`is` with a missing value and {other.shape.describe()}")
    return TRUE if value.shape == other.shape else FALSE


@protocol.get_attribute.register(Missing, when=lambda shape: shape.kind is NAT)
def _field(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    if name == "total_seconds":
        return abstract.compound(abstract.Method, [AbstractValue(abstract.Static(_nan)), value])
    found = scalars.sampled(getattr, pd.NaT, name)
    return abstract.literal(found) if type(found) is float else None


def _nan(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    return abstract.literal(np.nan)


lowering(_nan)(_nan)


def _read_marker(_: object, missing: Missing) -> Boxes:
    return Boxes(lambda _: _MARKERS[missing.kind])


@protocol.reference.register(Missing)
def _reference(ctx: Specialiser, value: AbstractValue) -> tuple[int, Value]:
    holder = ctx.inputs.take(_read_marker, FRAME, value.shape, "")
    return holder.source, integer(0)


@lowering(pd.isna, pd.isnull)
def _isna(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    if abstract.is_number(value.shape):
        return abstract.number(bool, ctx.truth(ctx.operate("ne", value, value)))
    if isinstance(value.shape, Time):
        return abstract.number(bool, scalars.is_nat(ctx, value))
    if value.shape.is_missing() or value.shape.python_class() is str:
        return abstract.literal(value.shape.is_missing())
    raise Unsupported(f"`isna` of {value.shape.describe()}")


@lowering(pd.notna, pd.notnull)
def _notna(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    return ctx.operate("not", _isna(ctx, value))
