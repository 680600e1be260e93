"""Reductions to one number or to a few, which a single kernel would do on as few threads.

A kernel makes partial results, with the array's expression fused into it, and NumPy reduces the
small array of those. NumPy has all of a small array. Under `floats="exact"` it has all of a sum
too, which it then adds in its own order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from liftgpu.ir.core import TRUE, Value, integer
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Storage, literal, whole_number
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.host import libraries
from liftgpu.specialise.library.loops import either, fold, up_to
from liftgpu.specialise.library.ndarrays import arrays, strides, summation, views
from liftgpu.specialise.library.ndarrays.array_functions import result_kind
from liftgpu.specialise.library.ndarrays.arrays import extents, kind_of, size
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO

LEAST_SPLIT = 1 << 15  # elements
_BLOCK = 128  # elements
_STRETCHES = 12, 16, 32, 64  # the most of these that is no greater than their length
_FEW = 1 << 12  # results, which would leave a device idle
_DOUBLED: dict[type, type] = {np.float32: np.float64, np.complex64: np.complex128}
_ND: Any = np.ndarray
_MEANS: set[Any] = {np.mean, _ND.mean}
# The reduction that gives the partial results, and then combines those.
_SPLIT: dict[Any, Any] = {
    **dict.fromkeys((np.sum, _ND.sum, *_MEANS), np.sum),
    **dict.fromkeys((np.max, np.amax, _ND.max), np.max),
    **dict.fromkeys((np.min, np.amin, _ND.min), np.min),
    **dict.fromkeys((np.any, _ND.any), np.any),
    **dict.fromkeys((np.all, _ND.all), np.all),
}
_WHOLE: set[Any] = {np.prod, np.var, np.std, np.ptp, np.argmin, np.argmax, np.count_nonzero}
_WHOLE |= {_ND.prod, _ND.var, _ND.std, _ND.argmin, _ND.argmax}


def is_reduction(function: Any) -> bool:
    return function in _SPLIT or function in _WHOLE


def reduce(ctx: Specialiser, function: Any, a: AbstractValue) -> AbstractValue:
    step, is_mean = _SPLIT.get(function), function in _MEANS
    is_rounded = step is np.sum and (NUMBERS[kind_of(ctx, a)].part.is_float or is_mean)
    if not step or (is_rounded and not _may_reorder(ctx, a)):
        return libraries.call(ctx, function, [a], {})
    count, a = size(ctx, a), ctx.consult(a)
    ctx.spare(a)

    def whole() -> AbstractValue:
        is_lazy = isinstance(a.shape, abstract.Lazy)
        return libraries.call(ctx, function, [arrays.made(ctx, a) if is_lazy else a], {})

    def in_parts() -> AbstractValue:
        axis = _order(ctx, a)[-1]
        partials = _partial_sums(ctx, a, axis) if step is np.sum else _of_blocks(ctx, step, a, axis)
        total = libraries.call(ctx, step, [partials], {})
        if not is_rounded:
            return total
        _check_finite(ctx, total, kind := result_kind(ctx, np.sum, a))
        if is_mean:
            total = ctx.operate("div", total, abstract.number(np.intp, count))
        return ctx.objects.cast(total, kind)

    return either(ctx, ctx.builder.apply("lt", count, integer(LEAST_SPLIT)), whole, in_parts)


def axis_of_a_sum(
    ctx: Specialiser, function: Any, given: list[AbstractValue], keywords: dict[str, AbstractValue]
) -> int | None:
    """Return the axis if it is a sum or a mean of a matrix's rows or columns that may be split."""
    axes = [*given[1:], *(x for name, x in keywords.items() if name == "axis")]
    is_plain = len(axes) == 1 and len(given) + len(keywords) == 2
    if _SPLIT.get(function) is not np.sum or not (is_plain and len(extents(given[0])) == 2):
        return None
    axis = {literal(k): k % 2 for k in range(-2, 2)}.get(axes[0])
    return axis if _may_reorder(ctx, given[0]) and not ctx.builder.trapped else None


def sum_along(ctx: Specialiser, function: Any, a: AbstractValue, axis: int) -> AbstractValue:
    """Lower that. If the results are few and their terms many, it goes through partial sums."""
    apply, a = ctx.builder.apply, ctx.consult(a)
    ctx.spare(a)
    length, results = (views.length(ctx, extents(a)[k]) for k in (axis, 1 - axis))
    target = views.allocate(ctx, kind := kind_of(ctx, a), [results])

    count = abstract.number(np.intp, length)
    if function in _MEANS:  # or else NumPy warns
        ctx.builder.check(apply("lt", ZERO, length))

    def add_up(terms: AbstractValue) -> AbstractValue:
        def result(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
            total = summation.total(ctx, parts[0], [axis], at, kind_of(ctx, terms))
            if terms is not a:
                _check_finite(ctx, total, kind)
            quotient = ctx.operate("div", total, count) if function in _MEANS else total
            return ctx.objects.cast(quotient, kind)

        arrays.copy_into(ctx, target, arrays.unmade(ctx, kind, [results], [terms], result))
        return NONE

    is_long = apply("le", integer(LEAST_SPLIT), length)
    is_split = apply("and", is_long, apply("lt", results, integer(_FEW)))
    either(ctx, is_split, lambda: add_up(_partial_sums(ctx, a, axis)), lambda: add_up(a))
    return target.view()


def _check_finite(ctx: Specialiser, total: AbstractValue, kind: type) -> None:
    """In NumPy's order, a sum might not have overflowed."""
    ctx.builder.check(ctx.truth(ctx.apply(np.isfinite, ctx.objects.cast(total, kind))))


def _may_reorder(ctx: Specialiser, a: AbstractValue) -> bool:
    """Partial sums of other classes would be rounded, or wrap, where NumPy's are not."""
    own = NUMBERS[kind_of(ctx, a)]
    return own.part.is_float and own.dtype.itemsize > 2 and not ctx.context.exact


def _order(ctx: Specialiser, a: AbstractValue) -> tuple[int, ...]:
    storage = strides.iterated(ctx, [a]) if len(extents(a)) > 1 else Storage((0,))
    assert storage
    return storage.order


def _partial_sums(ctx: Specialiser, a: AbstractValue, axis: int) -> AbstractValue:
    """Cut the axis into equal stretches, and add those to each other in double precision.

    Neighbouring sums then read neighbouring elements, as vectors and a GPU's threads need. What is
    left over is shorter than a stretch, so each sum takes at most one element of that.
    """
    apply, length = ctx.builder.apply, views.length(ctx, extents(a)[axis])
    stretches = apply("max", length, ONE)  # of a short axis, which has only one sum
    for count in _STRETCHES:
        stretches = apply(
            "select", apply("le", integer(count**2), length), integer(count), stretches
        )
    each = apply("floordiv", length, stretches)
    kind = result_kind(ctx, np.sum, a)
    kind = _DOUBLED.get(kind, kind)
    zero = literal(kind(0))

    def total(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        def place(stretch: Value) -> Value:
            return apply("add", apply("mul", stretch, each), at[axis])

        def term(index: Value) -> AbstractValue:
            indices = [index if k == axis else x for k, x in enumerate(at)]
            return ctx.objects.cast(arrays.element(ctx, parts[0], indices), kind)

        def add(stretch: Value, sum: Sequence[AbstractValue]) -> list[AbstractValue]:
            return [ctx.operate("add", sum[0], term(place(stretch)))]

        extra = term(apply("min", place(stretches), apply("sub", length, ONE)))
        cases = [(apply("lt", place(stretches), length), extra), (TRUE, zero)]
        return fold(ctx, up_to(stretches), [abstract.choose(ctx.builder, cases)], add)[0]

    return _along(ctx, kind, a, axis, each, total)


def _of_blocks(ctx: Specialiser, function: Any, a: AbstractValue, axis: int) -> AbstractValue:
    """Reduce each block of neighbours along the axis."""
    apply, length, block = ctx.builder.apply, extents(a)[axis], integer(_BLOCK)

    def term(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        indices = [x.leaves[0] for x in parts[1:]]
        indices[axis] = apply("add", indices[axis], at[0])
        return arrays.element(ctx, parts[0], indices)

    def of_block(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        starts = [apply("mul", x, block) if k == axis else x for k, x in enumerate(at)]
        count = apply("min", apply("sub", length, starts[axis]), block)
        operands = [parts[0], *map(whole_number, starts)]
        return ctx.apply(function, arrays.unmade(ctx, kind_of(ctx, a), [count], operands, term))

    blocks = apply("add", apply("floordiv", apply("sub", length, ONE), block), ONE)
    return _along(ctx, result_kind(ctx, function, a), a, axis, blocks, of_block)


def _along(
    ctx: Specialiser, kind: type, a: AbstractValue, axis: int, count: Value, how: arrays.Element
) -> AbstractValue:
    """Make an array like `a`, with so many partial results in the place of one axis."""
    lengths = [count if k == axis else n for k, n in enumerate(extents(a))]
    partials = arrays.unmade(ctx, kind, lengths, [a], how)
    return arrays.made(ctx, strides.store(ctx, partials, Storage(_order(ctx, a))))
