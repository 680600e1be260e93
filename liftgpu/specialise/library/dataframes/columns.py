"""The labels of a frame's columns, which are constants to a kernel."""

from __future__ import annotations

from dataclasses import dataclass

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, TRUE, Value, integer
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractType, AbstractValue
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library.dataframes import labels
from liftgpu.specialise.library.dataframes.given import Frame


@dataclass(frozen=True)
class Columns(AbstractType):
    source: int

    def describe(self) -> str:
        return "the `columns` of a frame"


def _source(value: AbstractValue) -> int:
    assert isinstance(value.shape, Columns | Frame)
    return value.shape.source


@protocol.iterator.register(Columns, Frame)
def _labels(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    return abstract.literal(labels.column_labels(ctx, _source(value)))


@protocol.length.register(Columns)
def _length(ctx: Specialiser, value: AbstractValue) -> Value:
    return integer(labels.width(ctx, _source(value)))


@protocol.get_item.register(Columns)
def _label(ctx: Specialiser, value: AbstractValue, key: AbstractValue) -> AbstractValue | None:
    names = labels.column_labels(ctx, _source(value))
    if set(map(type, names)) != {str}:  # the class of a number would depend on that of the index
        return None
    position = abstract.whole_number(labels.integer_key(ctx, key))
    return ctx.operate("getitem", abstract.literal(names), position)


def _position(ctx: Specialiser, value: AbstractValue, label: AbstractValue) -> int | None:
    if type(static(label)) is not str:
        raise Unsupported(f"a search for {label.shape.describe()} among the columns of a frame")
    return labels.column_position(ctx, _source(value), static(label))


@protocol.contains.register(Columns, Frame)
def _contains(ctx: Specialiser, value: AbstractValue, label: AbstractValue) -> Value:
    return FALSE if _position(ctx, value, label) is None else TRUE


def _get_loc(ctx: Specialiser, value: AbstractValue, label: AbstractValue, /) -> AbstractValue:
    if (position := _position(ctx, value, label)) is None:
        raise Raises
    return abstract.literal(position)


lowering(_get_loc)(_get_loc)


@protocol.get_attribute.register(Columns)
def _attribute(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    method = AbstractValue(abstract.Static(_get_loc))
    return abstract.compound(abstract.Method, [method, value]) if name == "get_loc" else None
