"""NumPy's functions that give views with more axes or fewer, or that cut an array into views."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value, integer
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Storage, literal, whole_number
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.ndarrays import arrays, assignment, strides, views
from liftgpu.specialise.library.ndarrays.array_functions import for_view
from liftgpu.specialise.library.ndarrays.arrays import as_array, extents
from liftgpu.specialise.library.ndarrays.rearranging import (
    axes_of,
    distinct_axes,
    gathered,
    items_of,
)
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO

_ND: Any = np.ndarray
_ALL, _FIRST = literal(slice(None)), literal(0)
_MOST_SECTIONS = 32


@lowering(np.expand_dims)
def _expand_dims(ctx: Specialiser, a: AbstractValue, axis: AbstractValue) -> AbstractValue:
    rank = len(extents(a := as_array(ctx, a))) + len(items_of(axis))
    new = distinct_axes(axis, rank)
    return assignment.get_item(ctx, a, [NONE if k in new else _ALL for k in range(rank)])


@lowering(np.squeeze, _ND.squeeze)
def _squeeze(ctx: Specialiser, a: AbstractValue, /, axis: AbstractValue = NONE) -> AbstractValue:
    """With no `axis`, a length that is not known is taken not to be 1."""
    sizes = extents(a := as_array(ctx, a))
    if axis.shape.python_class() is list:
        raise Raises
    ones = [k for k, n in enumerate(sizes) if axis == NONE and strides.is_one(ctx, n)]
    ones = ones if axis == NONE else distinct_axes(axis, len(sizes))
    for k, length in enumerate(sizes):
        if k in ones or axis == NONE:
            ctx.builder.check(ctx.builder.apply("eq" if k in ones else "ne", length, ONE))
    if len(ones) == len(sizes):
        raise Unsupported("an array with no axes")
    parts = [_FIRST if k in ones else _ALL for k in range(len(sizes))]
    return assignment.get_item(ctx, a, parts) if ones else a


def _at_least(rank: int, ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    if not (own := len(extents(a := as_array(ctx, a)))):
        raise Unsupported("an array with no axes")
    if own >= rank:
        return a
    return assignment.get_item(ctx, a, [*[NONE] * (own == 1), *[_ALL] * own, *[NONE] * (rank == 3)])


lowering(np.atleast_1d)(partial(_at_least, 1))
lowering(np.atleast_2d)(partial(_at_least, 2))
lowering(np.atleast_3d)(partial(_at_least, 3))


@lowering(np.ix_)
def _open_mesh(ctx: Specialiser, /, *indices: AbstractValue) -> AbstractValue:
    vectors = [as_array(ctx, x) for x in indices]
    if not all(
        len(extents(x)) == 1 and issubclass(arrays.kind_of(ctx, x), np.integer) for x in vectors
    ):
        raise Unsupported("`np.ix_` of anything but vectors of ints")
    axes = range(len(vectors))
    subscripts = ([_ALL if k == own else NONE for k in axes] for own in axes)
    return abstract.pack(list(map(partial(assignment.get_item, ctx), vectors, subscripts)))


# Sections


def _split(
    is_even: bool,
    ctx: Specialiser,
    ary: AbstractValue,
    indices_or_sections: AbstractValue,
    axis: AbstractValue = _FIRST,
) -> AbstractValue:
    sizes = extents(a := as_array(ctx, ary))
    (along,) = axes_of([axis], len(sizes))
    if isinstance(indices_or_sections.shape, abstract.Tuple):
        ends = [NONE, *abstract.parts(indices_or_sections), NONE]
    else:
        ends = _section_ends(ctx, sizes[along], static(indices_or_sections), is_even)
    cuts = (abstract.compound(abstract.Slice, [*pair, NONE]) for pair in pairwise(ends))
    sections = [assignment.get_item(ctx, a, [*[_ALL] * along, cut]) for cut in cuts]
    return ctx.apply(list, abstract.pack(sections))


def _section_ends(
    ctx: Specialiser, extent: Value, count: object, is_even: bool
) -> list[AbstractValue]:
    if type(count) is not int or not 0 < count <= _MOST_SECTIONS:
        raise Unsupported("a split into so many sections")
    apply, length = ctx.builder.apply, views.length(ctx, extent)
    each, spare = (apply(name, length, integer(count)) for name in ("floordiv", "mod"))
    if is_even:
        ctx.builder.check(apply("eq", spare, ZERO))
        spare = ZERO
    numbers = map(integer, range(count + 1))
    return [
        whole_number(apply("add", apply("mul", k, each), apply("min", k, spare))) for k in numbers
    ]


def _split_along(
    axis: int, ctx: Specialiser, ary: AbstractValue, indices_or_sections: AbstractValue
) -> AbstractValue:
    if (rank := len(extents(ary := as_array(ctx, ary)))) == 1 and not axis:
        raise Raises
    return _split(True, ctx, ary, indices_or_sections, literal(min(axis, rank - 1)))


lowering(np.split)(partial(_split, True))
lowering(np.array_split)(partial(_split, False))
lowering(np.vsplit)(partial(_split_along, 0))
lowering(np.hsplit)(partial(_split_along, 1))


# Read-only views that show an element several times


def _storage(ranks: Sequence[int]) -> Storage:
    order = tuple(sorted(range(len(ranks)), key=lambda k: -ranks[k]))
    return Storage(order, is_view=True, ranks=tuple(ranks))


@lowering(np.broadcast_to)
def _broadcast_to(ctx: Specialiser, array: AbstractValue, shape: AbstractValue) -> AbstractValue:
    a, sizes = as_array(ctx, array), arrays.lengths_from(ctx, items_of(shape))
    if (added := len(sizes) - len(extents(a))) < 0:
        raise Raises
    ranks, moving = [0] * added, []
    for own, size, rank in zip(extents(a), sizes[added:], strides.ranks_of(ctx, a), strict=True):
        moving.append(not strides.is_one(ctx, own))
        ranks.append(rank * moving[-1])
        if moving[-1]:
            arrays.check_same(ctx, own, size)

    def source(at: Sequence[Value], _: object) -> list[Value]:
        return [k if moves else ZERO for k, moves in zip(at[added:], moving, strict=True)]

    copy = gathered(ctx, a, sizes, [], source, _storage(ranks))
    return for_view(ctx, copy, np.broadcast_to, a, abstract.pack(items_of(shape)))


@lowering(sliding_window_view)
def _windows(
    ctx: Specialiser, x: AbstractValue, window_shape: AbstractValue, axis: AbstractValue = NONE
) -> AbstractValue:
    apply, sizes = ctx.builder.apply, extents(a := as_array(ctx, x))
    widths = arrays.lengths_from(ctx, items_of(window_shape))
    axes = list(range(len(sizes))) if axis == NONE else axes_of(items_of(axis), len(sizes))
    if len(axes) != len(widths):
        raise Raises
    for k, width in zip(axes, widths, strict=True):
        ctx.builder.check(apply("and", apply("lt", ZERO, width), apply("le", width, sizes[k])))
        sizes[k] = apply("add", apply("sub", sizes[k], width), ONE)

    def source(at: Sequence[Value], _: object) -> list[Value]:
        indices = list(at[: len(sizes)])
        for k, offset in zip(axes, at[len(sizes) :], strict=True):
            indices[k] = apply("add", indices[k], offset)
        return indices

    ranks = strides.ranks_of(ctx, a)
    copy = gathered(ctx, a, sizes + widths, [], source, _storage(ranks + [ranks[k] for k in axes]))
    how = abstract.pack(items_of(window_shape)), literal(tuple(axes))
    return for_view(ctx, copy, sliding_window_view, a, *how)
