"""Arrays with structured dtypes. Each field that a loop names is an array of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Records, View
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import Specialiser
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
    if not isinstance(whole.shape, View | Records):
        return whole
    nested = isinstance(whole.shape, Records)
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
    return view


def field(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue:
    found = place(ctx, value, name)
    is_number = isinstance(found.shape, View) and not found.shape.axes
    return Layout.of(found).load(ctx) if is_number else found
