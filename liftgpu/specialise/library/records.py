"""Arrays with structured dtypes. Each field that a loop names is an array of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.shapes import Object, Records, View
from liftgpu.specialise.core.walk import Walk
from liftgpu.specialise.library.views import Layout


def _read_field(array: Any, name: str) -> Any:
    return np.asarray(array)[name]


def names(m: Walk, value: Object) -> tuple[str, ...]:
    assert isinstance(value.shape, Records)
    found: tuple[str, ...] = m.inputs.tokens[value.shape.source].dtype.names
    return found


def at(value: Object, layout: Layout) -> Object:
    """Other records of the same array."""
    assert isinstance(value.shape, Records)
    return shapes.with_parts(value.shape, [layout.view()])


def place(m: Walk, value: Object, name: str) -> Object:
    """A field as a view, even where it is one number."""
    shape = value.shape
    assert isinstance(shape, Records)
    if name not in names(m, value):
        raise Raises
    whole = m.inputs.get(_read_field, shape.source, name, f"{m.inputs.names[shape.source]}.{name}")
    if not isinstance(whole.shape, View | Records):
        return whole
    nested = isinstance(whole.shape, Records)
    outer, inner = (
        Layout.of(shapes.parts(value)[0]),
        Layout.of(shapes.parts(whole)[0] if nested else whole),
    )
    rank = len(outer.starts)
    view = Layout(
        inner.array, outer.starts + inner.starts[rank:], outer.axes + inner.axes[rank:]
    ).view()
    if isinstance(whole.shape, Records):
        return shapes.compound(Records, [view], whole.shape.source, shape.has_attributes)
    return view


def field(m: Walk, value: Object, name: str) -> Object:
    found = place(m, value, name)
    is_number = isinstance(found.shape, View) and not found.shape.axes
    return Layout.of(found).load(m) if is_number else found
