"""Subscripts of whole arrays, and assignments to them with NumPy's results where views overlap."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from functools import partial

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, TRUE, Const, Value, integer
from liftgpu.ir.kernel import OPEN
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import (
    AbstractValue,
    Lazy,
    View,
)
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import sequences
from liftgpu.specialise.library.loops import each, either
from liftgpu.specialise.library.ndarrays import strides, views
from liftgpu.specialise.library.ndarrays.arrays import (
    as_array,
    as_view,
    converted,
    element,
    extents,
    in_bulk,
    is_array,
    is_scalar,
    made,
    stored,
    write,
)
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO, Layout


def get_item(
    ctx: Specialiser, value: AbstractValue, parts: Sequence[AbstractValue]
) -> AbstractValue:
    sizes = extents(value)
    if isinstance(value.shape, Lazy) and len(parts) == len(sizes) and all(map(is_scalar, parts)):
        pairs = zip(parts, sizes, strict=True)
        return element(
            ctx,
            ctx.consult(value),
            [ctx.objects.wrapped(ctx.objects.index(x), n) for x, n in pairs],
        )
    view, is_element = views.select(ctx, as_view(ctx, value), parts)
    if view.array in ctx.inputs.stacks and view.view() == value:
        ctx.resliced.add(value)
    if OPEN in view.array.shape and view.view().shape == value.shape:  # no shape tells them apart
        ctx.mark_escaped(("whole", view.array))
    return view.load(ctx) if is_element else views.new_view(ctx, view)


def set_item(
    ctx: Specialiser, item: AbstractValue, value: AbstractValue, parts: Sequence[AbstractValue]
) -> None:
    view, is_element = views.select(ctx, as_view(ctx, value), parts)
    if is_element and not is_scalar(item):
        raise Unsupported(f"a store of {item.shape.describe()}")
    assign(ctx, view, item)


def assign(ctx: Specialiser, target: Layout, value: AbstractValue) -> AbstractValue:
    """NumPy reads all of the value before it stores any, unless it is a vector or a sequence."""
    kind, whole = ctx.inputs.elements[target.array], target.view()
    if target.array in ctx.inputs.read_only:
        raise Raises
    if len(target.axes) > 1 and _holds_views(ctx, value, whole):
        _assign_rows(ctx, target, value)
        return whole
    value = stored(ctx, value, kind) if is_scalar(value) else as_array(ctx, value, kind)
    if views.have_same_elements(value, whole):
        return whole
    if len(extents(value)) > len(target.axes):
        raise Unsupported("an assignment from an array with more axes")
    if not overtakes(ctx, whole, value):
        views.prepare_store(ctx, target.array)
        write(ctx, target, value)
    elif _may_trail(ctx, target, value):
        views.prepare_store(ctx, target.array)
        _copy_unbuffered(ctx, target, value)
    else:
        _copy_buffered(ctx, target, value)
    return whole


def _holds_views(ctx: Specialiser, value: AbstractValue, target: AbstractValue) -> bool:
    """Whether it is a sequence with views among its items that may overlap the target."""
    if is_array(value) or not sequences.has_positions(value.shape):
        return False
    items = (
        x.item for x in abstract.within(value.shape) if isinstance(x, abstract.List) and x.item
    )
    held = (memory for shape in (value.shape, *items) for memory in ctx.memories(shape))
    return not set(ctx.memories(target.shape)).isdisjoint(held)


def _assign_rows(ctx: Specialiser, target: Layout, rows: AbstractValue) -> None:
    """A sequence of the target's shape is stored item by item, so each sees the earlier stores."""
    kind, sizes = ctx.inputs.elements[target.array], [axis.extent for axis in target.axes]
    value = as_array(ctx, rows, kind)
    if len(extents(value)) > len(sizes):
        raise Unsupported("an assignment from an array with more axes")

    def in_turn() -> AbstractValue:
        def store(k: Value, row: AbstractValue) -> None:
            ctx.split([row], lambda x: [assign(ctx, views.row(ctx, target, k), x[0])][:0])

        if isinstance(rows.shape, abstract.Tuple):
            for k, row in enumerate(abstract.parts(rows)):
                store(integer(k), row)
        else:
            run = sequences.run(ctx, rows)
            each(ctx, [run.extent], lambda k: store(k, run.at(k)))
        return NONE

    apply = ctx.builder.apply
    same = map(partial(apply, "eq"), extents(value), (views.length(ctx, n) for n in sizes))
    alike = TRUE if len(extents(value)) == len(sizes) else FALSE
    alike = functools.reduce(partial(apply, "and"), same, alike)
    either(ctx, alike, in_turn, partial(_copy_buffered, ctx, target, value))


def _copy_buffered(ctx: Specialiser, target: Layout, value: AbstractValue) -> AbstractValue:
    value = made(ctx, value)
    views.prepare_store(ctx, target.array)
    write(ctx, target, value)
    return NONE


def _may_trail(ctx: Specialiser, target: Layout, value: AbstractValue) -> bool:
    """Whether both are vectors in memory, and their strides may differ."""
    if not (isinstance(value.shape, View) and len(value.shape.axes) == len(target.axes) == 1):
        return False
    source = Layout.of(value)
    (own,), (other,) = target.axes, source.axes
    if source.array is target.array:
        alike = own.of == other.of
    elif source.array in ctx.inputs.stacks or target.array in ctx.inputs.stacks:
        return False  # the column store sees to it that they are apart
    else:
        dense = (x.array.dense and x.axes[0].of == x.array.order[-1] for x in (target, source))
        alike = all(dense) and source.array.type is target.array.type
    if alike and isinstance(own.step, Const) and isinstance(other.step, Const):
        return own.step != other.step and own.step.value * other.step.value > 0
    return not (alike and own.step == other.step) and None not in (own.of, other.of)


def _copy_unbuffered(ctx: Specialiser, target: Layout, value: AbstractValue) -> None:
    """Unless their strides have opposite signs, NumPy copies one vector to another in place.

    It starts at the highest address if the source starts below the target, and else at the lowest.
    """
    strides.track(ctx)
    apply, whole, (axis,) = ctx.builder.apply, target.view(), target.axes
    own, other = strides.of_view(ctx, whole), strides.of_view(ctx, value)
    if not (own and other and (gap := strides.distance(ctx, value, whole))):
        raise Unsupported("a copy between views that may overlap, and whose strides are not known")
    last, falls = apply("sub", axis.extent, ONE), apply("lt", own[0], ZERO)
    gap_at_end = apply("add", gap, apply("mul", last, apply("sub", own[0], other[0])))
    backwards = apply("select", falls, apply("le", gap_at_end, ZERO), apply("lt", ZERO, gap))
    alike = apply("select", falls, apply("lt", other[0], ZERO), apply("lt", ZERO, other[0]))

    def in_place() -> AbstractValue:
        def copy(turn: Value) -> None:
            k = apply("select", backwards, apply("sub", last, turn), turn)
            number = converted(ctx, element(ctx, value, [k]), ctx.inputs.elements[target.array])
            target.store(ctx, [k], number.leaves[0])

        each(ctx, [axis.extent], copy)
        return NONE

    in_bulk(ctx)
    unstretched = apply("eq", extents(value)[0], axis.extent)
    either(
        ctx, apply("and", alike, unstretched), in_place, partial(_copy_buffered, ctx, target, value)
    )


def overtakes(ctx: Specialiser, target: AbstractValue, value: AbstractValue) -> bool:
    """Whether a store might change an element of the value that has yet to be read."""
    if views.have_same_elements(value, target):
        return False
    if isinstance(value.shape, Lazy) and all(
        is_array(x) or is_scalar(x) for x in abstract.parts(value)
    ):
        return any(overtakes(ctx, target, x) for x in abstract.parts(value))
    return not set(ctx.memories(target.shape)).isdisjoint(ctx.memories(value.shape))
