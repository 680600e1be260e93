"""Arrays with structured dtypes. Each field that a loop names is an array of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, integer
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Records, View
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import iteration, sequences
from liftgpu.specialise.library.ndarrays import arrays, assignment, subscripts, views
from liftgpu.specialise.library.ndarrays.views import Layout


def _read_field(array: Any, name: str) -> Any:
    return np.asarray(array)[name]


def names(ctx: Specialiser, value: AbstractValue) -> tuple[str, ...]:
    assert isinstance(value.shape, Records)
    found: tuple[str, ...] = ctx.inputs.guards[value.shape.source].dtype.names
    return found


def at(value: AbstractValue, layout: Layout) -> AbstractValue:
    """Other records of the same array."""
    assert isinstance(value.shape, Records)
    return abstract.with_parts(value.shape, [layout.view()])


def place(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue:
    """A field as a view, even where it is one number."""
    shape = value.shape
    assert isinstance(shape, Records)
    if name not in names(ctx, value):
        raise Raises
    whole = ctx.inputs.get(
        _read_field, shape.source, name, f"{ctx.inputs.names[shape.source]}.{name}"
    )
    if not isinstance(whole.shape, View | abstract.Compound):
        return whole
    nested = isinstance(whole.shape, abstract.Compound)  # an array of something other than numbers
    outer, inner = (
        Layout.of(abstract.parts(value)[0]),
        Layout.of(abstract.parts(whole)[0] if nested else whole),
    )
    rank = len(outer.starts)
    view = Layout(
        inner.array, outer.starts + inner.starts[rank:], outer.axes + inner.axes[rank:]
    ).view()
    if isinstance(whole.shape, Records):
        return abstract.compound(Records, [view], whole.shape.source, shape.has_attributes)
    if isinstance(whole.shape, abstract.Compound):
        return abstract.with_parts(whole.shape, [view])
    return view


def field(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue:
    found = place(ctx, value, name)
    if isinstance(found.shape, View):
        return found if found.shape.axes else Layout.of(found).load(ctx)
    is_element = isinstance(found.shape, abstract.Compound) and not isinstance(found.shape, Records)
    if is_element and not arrays.extents(abstract.parts(found)[0]):
        return ctx.operate("getitem", found, abstract.pack([]))
    return found


@protocol.positions.register(Records)
def _positions(ctx: Specialiser, value: AbstractValue) -> Indexable:
    layout = Layout.of(abstract.parts(value)[0])
    if layout.axes:
        return Indexable(layout.axes[0].extent, lambda k: at(value, views.row(ctx, layout, k)))
    fields = names(ctx, value)
    return Indexable(
        integer(len(fields)),
        lambda k: sequences.chosen(ctx, [field(ctx, value, x) for x in fields], k),
    )


def _field_name(ctx: Specialiser, value: AbstractValue, subscript: AbstractValue) -> str | None:
    if isinstance(subscript.shape, abstract.Static) and type(name := subscript.shape.value) is str:
        return name
    if arrays.extents(abstract.parts(value)[0]):
        return None
    index, fields = ctx.objects.index(subscript), names(ctx, value)
    if not isinstance(index, Const):
        raise Unsupported("a field that is chosen as the loop runs")
    if not -len(fields) <= index.value < len(fields):
        raise Raises
    return str(fields[index.value])


def _selected(ctx: Specialiser, value: AbstractValue, subscript: AbstractValue) -> AbstractValue:
    (view,) = abstract.parts(value)
    parts = subscripts.parts_of(ctx, view, subscript)
    return at(value, views.select(ctx, Layout.of(view), parts)[0])


@protocol.get_item.register(Records)
def _get_item(ctx: Specialiser, value: AbstractValue, subscript: AbstractValue) -> AbstractValue:
    name = _field_name(ctx, value, subscript)
    return _selected(ctx, value, subscript) if name is None else field(ctx, value, name)


@protocol.set_item.register(Records)
def _set_item(
    ctx: Specialiser, value: AbstractValue, subscript: AbstractValue, item: AbstractValue
) -> AbstractValue:
    name = _field_name(ctx, value, subscript)
    _assign(
        ctx, _selected(ctx, value, subscript) if name is None else place(ctx, value, name), item
    )
    return NONE


def _assign(ctx: Specialiser, target: AbstractValue, item: AbstractValue) -> None:
    if isinstance(target.shape, View):
        assignment.assign(ctx, Layout.of(target), item)
        return
    if not isinstance(target.shape, Records) or arrays.extents(abstract.parts(target)[0]):
        raise Unsupported(f"an assignment to {target.shape.describe()}")
    fields = names(ctx, target)
    if not (abstract.is_tuple(item.shape) or isinstance(item.shape, Records)):
        raise Unsupported(f"{item.shape.describe()} as a record")
    for name, part in zip(fields, iteration.unpack(ctx, item, len(fields)), strict=True):
        _assign(ctx, place(ctx, target, name), part)


def _is_field(value: AbstractValue, name: str) -> bool:
    assert isinstance(value.shape, Records)
    is_hidden = hasattr(np.recarray, name) or hasattr(np.record, name)
    return value.shape.has_attributes and not is_hidden


@protocol.get_attribute.register(Records)
def _get_attribute(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    if _is_field(value, name):
        return field(ctx, value, name)
    if name in ("shape", "size", "ndim"):
        return protocol.get_attribute.attempt(ctx, abstract.parts(value)[0], name)
    return None


@protocol.set_attribute.register(Records)
def _set_attribute(
    ctx: Specialiser, value: AbstractValue, name: str, item: AbstractValue
) -> AbstractValue | None:
    return _set_item(ctx, value, abstract.literal(name), item) if _is_field(value, name) else None
