"""Products that kernels are better at than BLAS, which needs its factors in memory.

One is of a vector and a matrix that has yet to be computed, as in `(alpha * a) @ x`. The other is
the inner product of two long arrays, which fuses with the statements around it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from liftgpu.ir.core import Value, integer
from liftgpu.specialise.core.abstract import AbstractValue, Lazy
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.host import libraries, reductions
from liftgpu.specialise.library.loops import either
from liftgpu.specialise.library.ndarrays import array_reductions, arrays, strides, views
from liftgpu.specialise.library.ndarrays.arrays import extents, kind_of

LEAST_RESULTS = 256  # each of which is one thread's
_INNER: set[Any] = {np.matmul, np.dot, np.ndarray.dot, np.inner, np.vdot}
_OF_BLAS = {np.float32, np.float64, np.complex64, np.complex128}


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

    def in_a_library() -> AbstractValue:
        arrays.copy_into(ctx, target, _in_numpy(ctx, function, a, b))
        return NONE

    def in_a_kernel() -> AbstractValue:
        factors = (_stored(ctx, x) if len(extents(x)) == 1 else x for x in (a, b))
        arrays.copy_into(ctx, target, array_reductions.product(ctx, *factors))
        return NONE

    either(ctx, ctx.builder.apply("lt", length, integer(LEAST_RESULTS)), in_a_library, in_a_kernel)
    return target.view()


def is_inner(ctx: Specialiser, function: Any, given: list[AbstractValue]) -> bool:
    if function not in _INNER or len(given) != 2 or ctx.context.exact or ctx.builder.trapped:
        return False
    rank, other = (len(extents(x)) for x in given)
    if not (rank == other == 1 or (function is np.vdot and rank == other > 1)):
        return False
    kinds = {kind_of(ctx, x) for x in given}
    return len(kinds) == 1 and kinds <= _OF_BLAS


def inner(ctx: Specialiser, function: Any, a: AbstractValue, b: AbstractValue) -> AbstractValue:
    apply, a, b = ctx.builder.apply, ctx.consult(a), ctx.consult(b)
    ctx.spare(a)
    ctx.spare(b)
    is_long = apply("le", integer(reductions.LEAST_SPLIT), arrays.size(ctx, a))
    for lengths in zip(extents(a), extents(b), strict=True):
        is_long = apply("and", is_long, apply("eq", *(views.length(ctx, n) for n in lengths)))

    def term(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        x, y = (arrays.element(ctx, part, at) for part in parts)
        return ctx.operate("mul", ctx.apply(np.conjugate, x) if function is np.vdot else x, y)

    def in_kernels() -> AbstractValue:
        terms = arrays.unmade(ctx, kind_of(ctx, a), extents(a), [a, b], term)
        return reductions.reduce(ctx, np.sum, strides.store(ctx, terms, strides.iterated(ctx, [a])))

    return either(ctx, is_long, in_kernels, partial(_in_numpy, ctx, function, a, b))


def _stored(ctx: Specialiser, x: AbstractValue) -> AbstractValue:
    return arrays.made(ctx, x) if isinstance(x.shape, Lazy) else x


def _in_numpy(ctx: Specialiser, function: Any, *factors: AbstractValue) -> AbstractValue:
    return libraries.call(ctx, function, [_stored(ctx, x) for x in factors], {})
