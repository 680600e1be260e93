"""The protocol's rules for an array's items, which choose between basic and advanced indexing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from liftgpu.ir.core import Value
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Lazy, Static, View
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import iteration, sequences, short_lists
from liftgpu.specialise.library.ndarrays import arrays, assignment, indexing, views


def parts_of(
    ctx: Specialiser, array: AbstractValue, subscript: AbstractValue
) -> list[AbstractValue]:
    """A tuple whose length is not known is taken to have an index for each axis."""
    subscript = short_lists.all_as_now(ctx, subscript)
    kind = subscript.shape.python_class()
    if kind and issubclass(kind, tuple) and not isinstance(subscript.shape, abstract.Tuple):
        subscript = abstract.pack(iteration.unpack(ctx, subscript, len(arrays.extents(array))))
    return views.subscripts(subscript)


def _is_advanced(parts: Sequence[AbstractValue]) -> bool:
    return any(arrays.is_array(x) or sequences.is_sequence(x.shape) for x in parts)


@protocol.get_item.register(View, Lazy)
def _get_item(ctx: Specialiser, array: AbstractValue, subscript: AbstractValue) -> AbstractValue:
    parts = parts_of(ctx, array, subscript)
    if _is_advanced(parts):
        return indexing.get_item(ctx, array, parts)
    return assignment.get_item(ctx, array, parts)


@protocol.set_item.register(View, Lazy)
def _set_item(
    ctx: Specialiser, array: AbstractValue, subscript: AbstractValue, item: AbstractValue
) -> AbstractValue:
    parts = parts_of(ctx, array, subscript)
    if _is_advanced(parts):
        indexing.set_item(ctx, item, array, parts)
    else:
        assignment.set_item(ctx, item, array, parts)
    return NONE


@protocol.contains.register(View, Lazy)
def _contains(ctx: Specialiser, array: AbstractValue, item: AbstractValue) -> Value | None:
    if not arrays.is_scalar(item):
        return None
    return ctx.truth(ctx.apply(np.any, ctx.operate("eq", array, item)))


@protocol.get_item.register(type(np.s_), when=lambda shape: shape == Static(np.s_))
def _index_expression(
    ctx: Specialiser, _: AbstractValue, subscript: AbstractValue
) -> AbstractValue:
    return subscript
