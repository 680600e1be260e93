"""The protocol's rules for the user's classes, which inline methods such as `__getitem__`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from liftgpu.errors import Unsupported
from liftgpu.ir.core import TRUE, Value, integer
from liftgpu.packing import classes
from liftgpu.specialise.core import protocol
from liftgpu.specialise.core.abstract import AbstractValue, Number
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.attributes import INSTANCES, special


@protocol.iterator.register(*INSTANCES)
def _iterator(ctx: Specialiser, value: AbstractValue) -> AbstractValue | None:
    method = special(ctx, value, "__iter__")
    return ctx.call(method) if method else None


@protocol.length.register(*INSTANCES)
def _length(ctx: Specialiser, value: AbstractValue) -> Value | None:
    if not (method := special(ctx, value, "__len__")):
        return None
    size = ctx.objects.index(ctx.call(method))
    ctx.builder.check(ctx.builder.apply("le", integer(0), size))
    return size


@protocol.truth.register(*INSTANCES)
def _truth(ctx: Specialiser, value: AbstractValue) -> Value | None:
    if method := special(ctx, value, "__bool__"):
        result = ctx.call(method)
        if result.shape != Number(bool):
            raise Unsupported("a `__bool__` that may return no bool")
        return result.leaves[0]
    if size := _length(ctx, value):
        return ctx.builder.apply("ne", size, integer(0))
    kind = value.shape.python_class()
    return TRUE if kind and classes.is_written_in_python(kind) else None


@protocol.contains.register(*INSTANCES)
def _contains(ctx: Specialiser, value: AbstractValue, item: AbstractValue) -> Value | None:
    method = special(ctx, value, "__contains__")
    return ctx.truth(ctx.call(method, item)) if method else None


@protocol.get_item.register(*INSTANCES)
def _get_item(ctx: Specialiser, value: AbstractValue, key: AbstractValue) -> AbstractValue | None:
    method = special(ctx, value, "__getitem__")
    return ctx.call(method, key) if method else None


@protocol.set_item.register(*INSTANCES)
def _set_item(
    ctx: Specialiser, value: AbstractValue, key: AbstractValue, item: AbstractValue
) -> AbstractValue | None:
    if not (method := special(ctx, value, "__setitem__")):
        return None
    ctx.call(method, key, item)
    return NONE


@protocol.call.register(*INSTANCES)
def _call(
    ctx: Specialiser,
    value: AbstractValue,
    given: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    method = special(ctx, value, "__call__")
    return ctx.call(method, *given, **keywords) if method else None
