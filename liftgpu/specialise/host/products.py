"""A product of a vector and a matrix that has yet to be computed, as in `(alpha * a) @ x`.

BLAS would need that matrix in memory, and a kernel does not.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from liftgpu.ir.core import integer
from liftgpu.specialise.core.abstract import AbstractValue, Lazy
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.host import libraries
from liftgpu.specialise.library.loops import either
from liftgpu.specialise.library.ndarrays import array_reductions, arrays, views
from liftgpu.specialise.library.ndarrays.arrays import extents, kind_of

LEAST_RESULTS = 256  # each of which is one thread's


def is_fusable(ctx: Specialiser, function: Any, given: list[AbstractValue]) -> bool:
    if function not in (np.matmul, np.dot, np.ndarray.dot) or ctx.context.exact:
        return False
    if sorted(len(extents(x)) for x in given) != [1, 2] or ctx.builder.trapped:
        return False
    is_lazy = any(isinstance(x.shape, Lazy) and x.shape.rank == 2 for x in given)
    return is_lazy and {kind_of(ctx, x) for x in given} in ({np.float32}, {np.float64})


def fused(ctx: Specialiser, function: Any, a: AbstractValue, b: AbstractValue) -> AbstractValue:
    a, b = ctx.consult(a), ctx.consult(b)
    ctx.spare(a)
    ctx.spare(b)
    (length,) = (*extents(a)[:-1], *extents(b)[1:])
    target = views.allocate(ctx, kind_of(ctx, a), [views.length(ctx, length)])

    def stored(x: AbstractValue) -> AbstractValue:
        return arrays.made(ctx, x) if isinstance(x.shape, Lazy) else x

    def in_a_library() -> AbstractValue:
        arrays.copy_into(ctx, target, libraries.call(ctx, function, [stored(a), stored(b)], {}))
        return NONE

    def in_a_kernel() -> AbstractValue:
        factors = (stored(x) if len(extents(x)) == 1 else x for x in (a, b))
        arrays.copy_into(ctx, target, array_reductions.product(ctx, *factors))
        return NONE

    either(ctx, ctx.builder.apply("lt", length, integer(LEAST_RESULTS)), in_a_library, in_a_kernel)
    return target.view()
