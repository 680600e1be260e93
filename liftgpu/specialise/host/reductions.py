"""Reductions of a whole array to one number, which a single kernel would do on one thread.

A kernel reduces each block of a row, with the array's expression fused into it, and NumPy reduces
the small array that results. NumPy has all of a small array. Under `floats="exact"` it has all of a
sum too, which it then adds in its own order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from liftgpu.ir.core import Value, integer
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Storage, whole_number
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.host import libraries
from liftgpu.specialise.library.loops import either
from liftgpu.specialise.library.ndarrays import arrays, strides
from liftgpu.specialise.library.ndarrays.array_functions import result_kind
from liftgpu.specialise.library.ndarrays.arrays import size
from liftgpu.specialise.library.ndarrays.views import ONE

LEAST_SPLIT = 1 << 15  # elements
_BLOCK = 128  # elements, which NumPy's pairwise sum does not split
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
    """Return an array with the reduction of each block along the fastest axis."""
    apply, sizes, block = ctx.builder.apply, arrays.extents(a), integer(_BLOCK)
    storage = strides.iterated(ctx, [a]) if len(sizes) > 1 else Storage((0,))
    assert storage
    axis = storage.order[-1]

    def term(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        indices = [x.leaves[0] for x in parts[1:]]
        indices[axis] = apply("add", indices[axis], at[0])
        return arrays.element(ctx, parts[0], indices)

    def of_block(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        starts = [apply("mul", x, block) if k == axis else x for k, x in enumerate(at)]
        count = apply("min", apply("sub", sizes[axis], starts[axis]), block)
        operands = [parts[0], *map(whole_number, starts)]
        terms = arrays.unmade(ctx, arrays.kind_of(ctx, a), [count], operands, term)
        return ctx.apply(function, terms)

    blocks = apply("add", apply("floordiv", apply("sub", sizes[axis], ONE), block), ONE)
    lengths = [blocks if k == axis else n for k, n in enumerate(sizes)]
    partials = arrays.unmade(ctx, result_kind(ctx, function, a), lengths, [a], of_block)
    return arrays.made(ctx, strides.store(ctx, partials, Storage(storage.order)))
