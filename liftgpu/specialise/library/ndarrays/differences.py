"""Differences between neighbours along an axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import TRUE, Value
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Number, literal
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.ndarrays import arrays, assignment, strides
from liftgpu.specialise.library.ndarrays.arrays import as_array, element, extents, kind_of
from liftgpu.specialise.library.ndarrays.rearranging import axes_of, items_of
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO

_LAST_AXIS = literal(-1)
_SPACINGS = frozenset(map(Number, (int, float, np.float32, np.float64)))


@lowering(np.diff)
def _diff(ctx: Specialiser, a: AbstractValue, *, axis: AbstractValue = _LAST_AXIS) -> AbstractValue:
    (k,) = axes_of([axis], len(extents(a := as_array(ctx, a))))
    later, earlier = (
        assignment.get_item(ctx, a, [*[literal(slice(None))] * k, literal(part)])
        for part in (slice(1, None), slice(-1))
    )
    return ctx.apply(np.not_equal if kind_of(ctx, a) is np.bool_ else np.subtract, later, earlier)


@lowering(np.gradient)
def _gradient(
    ctx: Specialiser, f: AbstractValue, /, *spacings: AbstractValue, axis: AbstractValue = NONE
) -> AbstractValue:
    rank = len(extents(f := as_array(ctx, f)))
    axes = list(range(rank)) if axis == NONE else axes_of(items_of(axis), rank)
    are_uniform = all(_SPACINGS.issuperset(abstract.options(x.shape)) for x in spacings)
    if kind_of(ctx, f) not in (np.float32, np.float64) or not (are_uniform and axes):
        raise Unsupported("`np.gradient` of anything but floats with uniform spacing")
    if len(spacings) not in (0, 1, len(axes)) or len(set(axes)) < len(axes):
        raise Raises
    strides.require_plain(ctx, f)
    ctx.spare(f)
    steps = spacings if len(spacings) > 1 else (spacings or (literal(1.0),)) * len(axes)
    slopes = [_slope(ctx, f, k, step) for k, step in zip(axes, steps, strict=True)]
    return abstract.pack(slopes) if len(slopes) > 1 else slopes[0]


def _slope(ctx: Specialiser, f: AbstractValue, axis: int, step: AbstractValue) -> AbstractValue:
    """Central differences, and one-sided ones at the ends."""
    apply, kind = ctx.builder.apply, kind_of(ctx, f)
    ctx.builder.check(apply("lt", ONE, extents(f)[axis]))

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        source, once, twice = abstract.parts(parts[0])
        k, last = at[axis], apply("sub", extents(source)[axis], ONE)
        ends = apply("min", apply("add", k, ONE), last), apply("max", apply("sub", k, ONE), ZERO)
        above, below = (element(ctx, source, [*at[:axis], x, *at[axis + 1 :]]) for x in ends)
        is_inside = apply("and", apply("lt", ZERO, k), apply("lt", k, last))
        run = abstract.choose(ctx.builder, [(is_inside, twice), (TRUE, once)])
        return ctx.objects.cast(ctx.operate("div", ctx.operate("sub", above, below), run), kind)

    runs = (ctx.operate("mul", literal(factor), step) for factor in (1.0, 2.0))
    operands = abstract.pack([f, *runs])
    return arrays.lazy(ctx, kind, extents(f), [operands], how, strides.like(ctx, f))
