"""NumPy's functions that join arrays, or that spread one out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import TRUE, Value
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Storage, literal, whole_number
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.ndarrays import arrays, strides, views
from liftgpu.specialise.library.ndarrays.array_functions import result_kind
from liftgpu.specialise.library.ndarrays.arrays import as_array, element, extents, kind_of
from liftgpu.specialise.library.ndarrays.rearranging import axes_of, gathered, items_of
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO

_ND: Any = np.ndarray
_Members = Sequence[AbstractValue]
_FIRST_AXIS, _XY, _CONSTANT = literal(0), literal("xy"), literal("constant")


def _joining(function: Any) -> Callable[[Callable[..., AbstractValue]], None]:
    """Register a lowering that takes the arrays of a sequence, none of which is then a choice."""

    def register(join: Callable[..., AbstractValue]) -> None:
        @lowering(function)
        def lower(
            ctx: Specialiser, sequence: AbstractValue, /, axis: AbstractValue = _FIRST_AXIS
        ) -> AbstractValue:
            if not (isinstance(sequence.shape, abstract.Tuple) and sequence.shape.items):
                raise Unsupported("arrays to join that are not listed one by one")
            if axis is not _FIRST_AXIS and function not in (np.concatenate, np.stack):
                raise Raises
            parts = abstract.parts(sequence)
            return ctx.split(parts, lambda x: [join(ctx, [_member(ctx, y) for y in x], axis)])[0]

    return register


def _member(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    strides.require_plain(ctx, member := as_array(ctx, value), inherits_dtype=False)
    strides.require_falling(ctx, member, "joining")
    return member


def _promoted(*members: Any) -> Any:
    return np.empty(1, np.result_type(*members))


def _join(
    ctx: Specialiser, members: Sequence[AbstractValue], rank: int, axis: int
) -> AbstractValue:
    """A member with one axis too few lacks this one, and takes one place along it."""
    apply, shapes = ctx.builder.apply, []
    for member in members:
        shape = [views.length(ctx, n) for n in extents(member)]
        shapes.append(shape if len(shape) == rank else [*shape[:axis], ONE, *shape[axis:]])
    if any(len(shape) != rank for shape in shapes):
        raise Raises
    lengths = list(shapes[0])
    for shape in shapes[1:]:
        for k in set(range(rank)) - {axis}:
            arrays.check_same(ctx, shape[k], lengths[k])
        lengths[axis] = apply("add", lengths[axis], shape[axis])
    target, start = views.allocate(ctx, result_kind(ctx, _promoted, *members), lengths), ZERO
    for member, shape in zip(members, shapes, strict=True):
        own = [x for x in target.axes if x.of != axis or len(extents(member)) == rank]
        part = target._replace(
            starts=tuple(start if k == axis else ZERO for k in range(rank)),
            axes=tuple(x._replace(extent=n) for x, n in zip(own, extents(member), strict=True)),
        )
        arrays.write(ctx, part, member)
        start = apply("add", start, shape[axis])
    return target.view()


def _common_rank(members: Sequence[AbstractValue]) -> int:
    rank, *others = {len(extents(x)) for x in members}
    if others:
        raise Raises
    return rank


@_joining(np.concatenate)
def _concatenate(ctx: Specialiser, members: _Members, axis: AbstractValue) -> AbstractValue:
    rank = _common_rank(members)
    return _join(ctx, members, rank, *axes_of([axis], rank))


@_joining(np.stack)
def _stack(ctx: Specialiser, members: _Members, axis: AbstractValue) -> AbstractValue:
    rank = _common_rank(members) + 1
    return _join(ctx, members, rank, *axes_of([axis], rank))


@_joining(np.hstack)
def _hstack(ctx: Specialiser, members: _Members, _: AbstractValue) -> AbstractValue:
    rank = _common_rank(members)
    return _join(ctx, members, rank, min(rank - 1, 1))


def _stack_vectors(axis: int, ctx: Specialiser, members: _Members, _: object) -> AbstractValue:
    has_vector = any(len(extents(x)) == 1 for x in members)
    return _join(ctx, members, 2 if has_vector else _common_rank(members), axis)


_joining(np.vstack)(partial(_stack_vectors, 0))
_joining(np.column_stack)(partial(_stack_vectors, 1))


def _period(ctx: Specialiser, length: Value) -> Value:
    return ctx.builder.apply("max", length, ONE)


def _times(ctx: Specialiser, length: Value, count: Value) -> Value:
    length = views.length(ctx, length)
    ctx.builder.check(ctx.builder.apply("can_mul", length, count))
    return arrays.lengths_from(ctx, [whole_number(ctx.builder.apply("mul", length, count))])[0]


@lowering(np.repeat, _ND.repeat)
def _repeat(
    ctx: Specialiser, a: AbstractValue, repeats: AbstractValue, axis: AbstractValue = NONE
) -> AbstractValue:
    sizes = extents(a := as_array(ctx, a))
    if (axis == NONE and len(sizes) != 1) or not abstract.is_number(repeats.shape):
        raise Unsupported("`repeat` with these arguments")
    strides.require_plain(ctx, a)
    (k,) = axes_of([_FIRST_AXIS if axis == NONE else axis], len(sizes))
    (count,) = arrays.lengths_from(ctx, [repeats])

    def source(at: Sequence[Value], numbers: Sequence[Value]) -> list[Value]:
        return [*at[:k], ctx.builder.apply("floordiv", at[k], numbers[0]), *at[k + 1 :]]

    sizes[k] = _times(ctx, sizes[k], count)
    return gathered(ctx, a, sizes, [_period(ctx, count)], source)


@lowering(np.tile)
def _tile(ctx: Specialiser, a: AbstractValue, /, reps: AbstractValue) -> AbstractValue:
    if ctx.on_host and ctx.is_eager:  # NumPy's result is a view of a new array
        raise Unsupported("`np.tile`, kept for later")
    strides.require_plain(ctx, a := as_array(ctx, a))
    strides.require_c_order(ctx, a, "`np.tile`")
    own, counts = extents(a), arrays.lengths_from(ctx, items_of(reps))
    rank = max(len(own), len(counts))
    lengths, counts = ([*[ONE] * (rank - len(x)), *x] for x in (own, counts))

    def source(at: Sequence[Value], periods: Sequence[Value]) -> list[Value]:
        places = list(zip(at, counts, strict=True))[rank - len(own) :]
        return [
            k if count == ONE else ctx.builder.apply("mod", k, period)
            for (k, count), period in zip(places, periods, strict=True)
        ]

    sizes = [n if x == ONE else _times(ctx, n, x) for n, x in zip(lengths, counts, strict=True)]
    storage = Storage(strides.c_order(rank), is_view=True)
    return gathered(ctx, a, sizes, [_period(ctx, n) for n in own], source, storage)


@lowering(np.meshgrid)
def _meshgrid(
    ctx: Specialiser, *given: AbstractValue, indexing: AbstractValue = _XY
) -> AbstractValue:
    vectors = [as_array(ctx, x) for x in given]
    if {len(extents(x)) for x in vectors} != {1} or static(indexing) not in ("xy", "ij"):
        raise Unsupported("`np.meshgrid` with these arguments")
    axes = list(range(len(vectors)))
    if static(indexing) == "xy":
        axes[:2] = axes[1::-1]
    sizes = [extents(vectors[k])[0] for k in axes]

    def grid(vector: AbstractValue, axis: int) -> AbstractValue:
        strides.require_plain(ctx, vector)
        return gathered(ctx, vector, sizes, [], lambda at, _: [at[axis]])

    return abstract.pack(list(map(grid, vectors, axes)))


def _widths(ctx: Specialiser, given: AbstractValue, rank: int) -> list[list[Value]]:
    """Return the widths before and after each axis."""
    items = items_of(given)
    is_nested = any(isinstance(x.shape, abstract.Tuple) for x in items[:1])
    pairs = list(map(items_of, items)) if is_nested else [items]
    if len(pairs) not in (1, rank) or {len(pair) for pair in pairs} not in ({1}, {2}):
        raise Unsupported("`np.pad` with these widths")
    kinds = (x.shape.python_class() for pair in pairs for x in pair)
    if not all(kind and issubclass(kind, int | np.signedinteger) for kind in kinds):
        raise Unsupported("`np.pad` with widths that are not signed integers")
    widths = [arrays.lengths_from(ctx, [pair[0], pair[-1]]) for pair in pairs]
    return widths * rank if len(widths) == 1 else widths


def _clamped(apply: Callable[..., Value], k: Value, length: Value) -> Value:
    return apply("min", apply("max", k, ZERO), apply("sub", length, ONE))


def _reflected(apply: Callable[..., Value], k: Value, length: Value) -> Value:
    last = apply("sub", length, ONE)
    mirrored = apply("sub", last, apply("abs", apply("sub", last, apply("abs", k))))
    return _clamped(apply, mirrored, length)  # which shows the analyses that it is within bounds


# From an index that may lie beyond an axis, to that of the element which is found there.
_PADDINGS: dict[str, Callable[..., Value]] = {
    "constant": _clamped,
    "edge": _clamped,
    "wrap": lambda apply, k, length: apply("mod", k, length),
    "reflect": _reflected,
}


@lowering(np.pad)
def _pad(
    ctx: Specialiser,
    array: AbstractValue,
    pad_width: AbstractValue,
    mode: AbstractValue = _CONSTANT,
    *,
    constant_values: AbstractValue | None = None,
) -> AbstractValue:
    apply, lengths, way = ctx.builder.apply, extents(a := as_array(ctx, array)), static(mode)
    fill, kind = constant_values or literal(0), kind_of(ctx, a)
    if way not in _PADDINGS or (constant_values and way != "constant") or not lengths:
        raise Unsupported("`np.pad` with this mode")
    if not abstract.is_number(fill.shape):
        raise Unsupported("`np.pad` with several constants")
    strides.require_plain(ctx, a, inherits_class=False)
    strides.require_c_order(ctx, a, "`np.pad`")
    fill = arrays.stored(ctx, ctx.objects.cast(fill, result_kind(ctx, np.array, fill)), kind)
    widths, sizes = _widths(ctx, pad_width, len(lengths)), []
    for length, pair in zip(lengths, widths, strict=True):
        for bound in pair if way in ("wrap", "reflect") else [ZERO]:  # wider ones go round again
            ctx.builder.check(apply("lt", bound, length))
        sizes.append(functools.reduce(partial(apply, "add"), pair, length))

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        source, outside, *befores = abstract.parts(parts[0])
        moved = [apply("sub", k, x.leaves[0]) for k, x in zip(at, befores, strict=True)]
        indices = list(map(partial(_PADDINGS[way], apply), moved, extents(source)))
        found = element(ctx, source, indices)
        tests = map(partial(apply, "eq"), moved, indices) if way == "constant" else ()
        is_inside = functools.reduce(partial(apply, "and"), tests, TRUE)
        return abstract.choose(ctx.builder, [(is_inside, found), (TRUE, outside)])

    operands = abstract.pack([a, fill, *(whole_number(before) for before, _ in widths)])
    return arrays.lazy(ctx, kind, sizes, [operands], how)
