"""Reductions of a whole array to one number, which a single kernel would do on one thread.

A kernel reduces each row or block, with the array's expression fused into it, and NumPy reduces the
short vector that results. NumPy has all of a small array. Under `floats="exact"` it has all of a
sum too, which it then adds in its own order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from liftgpu.ir.core import Value, integer
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, whole_number
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.host import libraries
from liftgpu.specialise.library.loops import either
from liftgpu.specialise.library.ndarrays import arrays, strides
from liftgpu.specialise.library.ndarrays.array_functions import result_kind
from liftgpu.specialise.library.ndarrays.arrays import size
from liftgpu.specialise.library.ndarrays.views import ONE

LEAST_SPLIT = 1 << 15  # elements
_BLOCK = 128  # elements of a vector
_ND: Any = np.ndarray
# What gives the partial results, and what combines those.
_SPLIT: dict[Any, tuple[Any, Any]] = {
    **dict.fromkeys((np.sum, _ND.sum, np.mean, _ND.mean), (np.sum, np.sum)),
    **dict.fromkeys((np.max, np.amax, _ND.max), (np.max, np.max)),
    **dict.fromkeys((np.min, np.amin, _ND.min), (np.min, np.min)),
    **dict.fromkeys((np.any, _ND.any), (np.any, np.any)),
    **dict.fromkeys((np.all, _ND.all), (np.all, np.all)),
}
_WHOLE: set[Any] = {np.prod, np.var, np.std, np.ptp, np.argmin, np.argmax, np.count_nonzero}
_WHOLE |= {_ND.prod, _ND.var, _ND.std, _ND.argmin, _ND.argmax}


def is_reduction(function: Any) -> bool:
    return function in _SPLIT or function in _WHOLE


def reduce(ctx: Specialiser, function: Any, a: AbstractValue) -> AbstractValue:
    own = NUMBERS[arrays.kind_of(ctx, a)]
    first, second = _SPLIT.get(function, (None, None))
    is_mean = function in (np.mean, _ND.mean)
    is_rounded = first is np.sum and (own.part.is_float or is_mean)
    # Partial sums of other classes would be rounded, or wrap, where NumPy's are not.
    is_plain = own.part.is_float and own.dtype.itemsize > 2
    if not first or (is_rounded and (ctx.context.exact or not is_plain)):
        return libraries.call(ctx, function, [a], {})
    count, a = size(ctx, a), ctx.consult(a)
    ctx.spare(a)

    def whole() -> AbstractValue:
        is_lazy = isinstance(a.shape, abstract.Lazy)
        return libraries.call(ctx, function, [arrays.made(ctx, a) if is_lazy else a], {})

    def in_parts() -> AbstractValue:
        total = libraries.call(ctx, second, [_partial_results(ctx, first, a)], {})
        if is_rounded:  # in NumPy's order, it might not have overflowed
            ctx.builder.check(ctx.truth(ctx.apply(np.isfinite, total)))
        if not is_mean:
            return total
        quotient = ctx.operate("div", total, abstract.number(np.intp, count))
        return ctx.objects.cast(quotient, result_kind(ctx, np.mean, a))

    return either(ctx, ctx.builder.apply("lt", count, integer(LEAST_SPLIT)), whole, in_parts)


def _partial_results(ctx: Specialiser, function: Any, a: AbstractValue) -> AbstractValue:
    if len(arrays.extents(a)) > 1:
        storage = strides.iterated(ctx, [a])
        assert storage
        return ctx.apply(function, a, abstract.literal(storage.order[-1]))
    apply, (length,), block = ctx.builder.apply, arrays.extents(a), integer(_BLOCK)
    kind = arrays.kind_of(ctx, a)

    def term(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        return arrays.element(ctx, parts[0], [apply("add", parts[1].leaves[0], at[0])])

    def of_block(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        start = apply("mul", at[0], block)
        count = apply("min", apply("sub", length, start), block)
        terms = arrays.unmade(ctx, kind, [count], [parts[0], whole_number(start)], term)
        return ctx.apply(function, terms)

    blocks = apply("add", apply("floordiv", apply("sub", length, ONE), block), ONE)
    partials = arrays.unmade(ctx, result_kind(ctx, function, a), [blocks], [a], of_block)
    return arrays.made(ctx, partials)
