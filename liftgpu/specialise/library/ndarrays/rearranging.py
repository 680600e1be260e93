"""NumPy's functions that show the elements of an array in other places."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import TRUE, Const, Value
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Storage, literal, whole_number
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.ndarrays import arrays, assignment, strides, views
from liftgpu.specialise.library.ndarrays.array_functions import for_view
from liftgpu.specialise.library.ndarrays.arrays import as_array, element, extents, kind_of
from liftgpu.specialise.library.ndarrays.views import ONE

_ND: Any = np.ndarray
_NEAR = 1 << 20  # a shift that cannot make an index overflow
_DIAGONAL, _ONCE = literal(0), literal(1)


def items_of(value: AbstractValue) -> list[AbstractValue]:
    return abstract.parts(value) if isinstance(value.shape, abstract.Tuple) else [value]


def axes_of(given: Sequence[AbstractValue], rank: int) -> list[int]:
    axes = list(map(static, given))
    if not all(type(k) is int for k in axes):
        raise Unsupported("an axis that is no int")
    if not all(-rank <= k < rank for k in axes):
        raise Raises
    return [k % rank for k in axes]


def distinct_axes(axis: AbstractValue, rank: int) -> list[int]:
    axes = axes_of(items_of(axis), rank)
    if len(set(axes)) < len(axes):
        raise Raises
    return axes


def gathered(
    ctx: Specialiser,
    a: AbstractValue,
    sizes: Sequence[Value],
    numbers: Sequence[Value],
    source: Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]],
    storage: Storage | None = None,
) -> AbstractValue:
    """A lazy array of `a`'s elements. From its indices and the numbers, `source` gives `a`'s."""

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        array, *own = abstract.parts(parts[0])
        return element(ctx, array, source(at, [x.leaves[0] for x in own]))

    # Within a tuple, an operand is not taken to be read at the element's own indices.
    operands = abstract.pack([a, *map(whole_number, numbers)])
    return arrays.lazy(ctx, kind_of(ctx, a), sizes, [operands], how, storage)


def _permuted(ctx: Specialiser, a: AbstractValue, axes: Sequence[int]) -> AbstractValue:
    layout = arrays.as_view(ctx, a)
    if sorted(axes) != list(range(len(layout.axes))):
        raise Raises
    return views.new_view(ctx, layout._replace(axes=tuple(layout.axes[k] for k in axes)))


@lowering(np.transpose)
def _transpose(ctx: Specialiser, a: AbstractValue, axes: AbstractValue = NONE) -> AbstractValue:
    return transpose(ctx, a, axes)


@lowering(_ND.transpose)
def transpose(ctx: Specialiser, a: AbstractValue, /, *axes: AbstractValue) -> AbstractValue:
    rank = len(extents(a := as_array(ctx, a)))
    if axes in ((), (NONE,)):
        return _permuted(ctx, a, range(rank)[::-1])
    return _permuted(ctx, a, axes_of(items_of(axes[0]) if len(axes) == 1 else axes, rank))


@lowering(np.swapaxes, _ND.swapaxes)
def _swapaxes(
    ctx: Specialiser, a: AbstractValue, axis1: AbstractValue, axis2: AbstractValue, /
) -> AbstractValue:
    rank = len(extents(a := as_array(ctx, a)))
    first, second = axes_of([axis1, axis2], rank)
    return _permuted(ctx, a, [{first: second, second: first}.get(k, k) for k in range(rank)])


@lowering(np.matrix_transpose)
def matrix_transpose(ctx: Specialiser, x: AbstractValue, /) -> AbstractValue:
    return _swapaxes(ctx, x, literal(-2), literal(-1))


def axis_moved(ctx: Specialiser, a: AbstractValue, source: int, destination: int) -> AbstractValue:
    axes = [k for k in range(len(extents(a))) if k != source]
    return _permuted(ctx, a, [*axes[:destination], source, *axes[destination:]])


@lowering(np.moveaxis)
def _moveaxis(
    ctx: Specialiser, a: AbstractValue, source: AbstractValue, destination: AbstractValue
) -> AbstractValue:
    rank = len(extents(a := as_array(ctx, a)))
    return axis_moved(ctx, a, *axes_of([source, destination], rank))


@lowering(np.flip)
def _flip(ctx: Specialiser, m: AbstractValue, axis: AbstractValue = NONE) -> AbstractValue:
    rank = len(extents(m := as_array(ctx, m)))
    axes = list(range(rank)) if axis == NONE else distinct_axes(axis, rank)
    slices = [literal(slice(None, None, -1 if k in axes else None)) for k in range(rank)]
    return assignment.get_item(ctx, m, slices)


@lowering(np.flipud)
def _flipud(ctx: Specialiser, m: AbstractValue) -> AbstractValue:
    return _flip(ctx, m, literal(0))


@lowering(np.fliplr)
def _fliplr(ctx: Specialiser, m: AbstractValue) -> AbstractValue:
    return _flip(ctx, m, literal(1))


@lowering(np.rot90)
def _rot90(ctx: Specialiser, m: AbstractValue, k: AbstractValue = _ONCE) -> AbstractValue:
    if type(turns := static(k)) is not int:
        raise Unsupported("`np.rot90` by a number of turns that is no int")
    flipped = [(), (1,), (0, 1), (0,)][turns % 4]
    if len(extents(m := _flip(ctx, m, abstract.pack(list(map(literal, flipped)))))) < 2:
        raise Raises
    return _swapaxes(ctx, m, literal(0), literal(turns % 2))


@lowering(np.roll)
def _roll(
    ctx: Specialiser, a: AbstractValue, shift: AbstractValue, axis: AbstractValue = NONE
) -> AbstractValue:
    apply, sizes = ctx.builder.apply, extents(a := as_array(ctx, a))
    if axis == NONE and ctx.on_host and ctx.is_eager:  # NumPy's result is a view of a new array
        raise Unsupported("`np.roll` with no axis, kept for later")
    if axis == NONE and (len(sizes) != 1 or strides.is_one(ctx, sizes[0])):
        raise Unsupported("`np.roll` of a flattened array")
    axes, shifts = (
        axes_of(items_of(literal(0) if axis == NONE else axis), len(sizes)),
        items_of(shift),
    )
    shifts = shifts * len(axes) if len(shifts) == 1 else shifts
    if len(shifts) != len(axes) or len(set(axes)) < len(axes):
        raise Unsupported("`np.roll` with these arguments")
    strides.require_plain(ctx, a)
    moves = []
    for k, number in zip(axes, shifts, strict=True):
        by, period = ctx.objects.index(number, "a shift that is"), apply("max", sizes[k], ONE)
        is_near = isinstance(by, Const) and abs(by.value) < _NEAR
        moves += [by if is_near else apply("mod", by, period), period]

    def source(at: Sequence[Value], numbers: Sequence[Value]) -> list[Value]:
        indices = list(at)
        for k, by, period in zip(axes, numbers[::2], numbers[1::2], strict=True):
            indices[k] = apply("mod", apply("sub", at[k], by), period)
        return indices

    storage = strides.like(ctx, a)
    if storage and axis == NONE:
        storage = storage._replace(is_view=True)
    return gathered(ctx, a, sizes, moves, source, storage)


def _diagonal_of(ctx: Specialiser, a: AbstractValue, what: str) -> AbstractValue:
    if len(sizes := extents(a)) != 2:
        raise Unsupported(f"{what} of anything but a matrix")
    return gathered(ctx, a, [ctx.builder.apply("min", *sizes)], [], lambda at, _: [*at, *at])


@lowering(np.diag)
def _diag(ctx: Specialiser, v: AbstractValue, /) -> AbstractValue:
    """It takes a matrix's diagonal, or makes a matrix of a vector."""
    v = as_array(ctx, v)
    if len(extents(v)) != 1:
        return _diagonal(ctx, v)
    strides.require_plain(ctx, v, inherits_class=False)
    kind = kind_of(ctx, v)

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        (vector,) = abstract.parts(parts[0])
        on_diagonal = ctx.builder.apply("eq", *at), element(ctx, vector, at[:1])
        return abstract.choose(ctx.builder, [on_diagonal, (TRUE, literal(kind(0)))])

    return arrays.lazy(ctx, kind, extents(v) * 2, [abstract.pack([v])], how)


@lowering(np.diagonal, _ND.diagonal)
def _diagonal(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    """NumPy gives a read-only view, but an axis of a `Layout` cannot move along two axes."""
    copy = _diagonal_of(ctx, a := as_array(ctx, a), "a diagonal")
    return for_view(ctx, copy, np.diagonal, a)


@lowering(np.trace, _ND.trace)
def _trace(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    if strides.encoding(ctx, a := as_array(ctx, a)) != "native":
        raise Unsupported("a trace of a byte-swapped or unaligned array")
    return ctx.apply(np.sum, _diagonal_of(ctx, a, "a trace"))


def _triangle(
    is_upper: bool, ctx: Specialiser, m: AbstractValue, k: AbstractValue = _DIAGONAL
) -> AbstractValue:
    if len(extents(m := as_array(ctx, m))) != 2:
        raise Unsupported("a triangle of anything but a matrix")
    strides.require_plain(ctx, m)
    strides.require_c_order(ctx, m, "a triangle")
    apply, kind = ctx.builder.apply, kind_of(ctx, m)

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        ends = parts[1].leaves[0], apply("sub", at[1], at[0])
        is_inside = apply("le", *(ends if is_upper else ends[::-1]))
        cases = [(is_inside, element(ctx, parts[0], at)), (TRUE, literal(kind(0)))]
        return abstract.choose(ctx.builder, cases)

    diagonal = whole_number(ctx.objects.index(k, "a diagonal that is"))
    return arrays.lazy(ctx, kind, extents(m), [m, diagonal], how)


lowering(np.triu)(partial(_triangle, True))
lowering(np.tril)(partial(_triangle, False))
