"""NumPy's functions that change an array in place, as assignments to it."""

from __future__ import annotations

from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, literal
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.loops import each
from liftgpu.specialise.library.ndarrays import arrays, assignment, views
from liftgpu.specialise.library.ndarrays.arrays import as_array, extents, kind_of

_EVERYWHERE = literal(True)


def store_like(ctx: Specialiser, out: AbstractValue, result: AbstractValue) -> None:
    """Store a function's result, for which NumPy broadcasts nothing and may cast otherwise."""
    is_alike = arrays.is_array(result) and len(extents(result)) == len(extents(out))
    if not is_alike or kind_of(ctx, result) is not kind_of(ctx, out):
        raise Unsupported("an `out` with another dtype or other axes than the result")
    for own, other in zip(extents(out), extents(result), strict=True):
        arrays.check_same(ctx, own, other)
    assignment.assign(ctx, arrays.as_view(ctx, out), result)


def _copied_to(source: Any, target: Any) -> Any:
    np.copyto(target, source)
    return target


@lowering(np.copyto)
def _copyto(
    ctx: Specialiser, dst: AbstractValue, src: AbstractValue, *, where: AbstractValue = _EVERYWHERE
) -> AbstractValue:
    src = src if arrays.is_scalar(src) else as_array(ctx, src)
    if not extents(dst) or max(len(extents(x)) for x in (src, where)) > len(extents(dst)):
        raise Unsupported("`np.copyto` with these arguments")
    arrays.result_kinds(ctx, _copied_to, [src, dst])  # which checks the cast
    target, kind = arrays.as_view(ctx, dst), kind_of(ctx, dst)
    if where != _EVERYWHERE:
        if not (extents(where) and kind_of(ctx, where) is np.bool_):
            raise Unsupported("a `where` that is no array of bools")
        if any(
            assignment.overtakes(ctx, target.view(), x)
            for x in (src, where)
            if isinstance(x.shape, abstract.View)
        ):
            raise Unsupported("`np.copyto` with a `where`, between arrays that may overlap")
        dtype = AbstractValue(abstract.DType(kind))
        src = ctx.apply(np.asarray, src, dtype) if extents(src) else arrays.stored(ctx, src, kind)
        src = ctx.apply(np.where, where, src, target.view())
    assignment.assign(ctx, target, src)
    return NONE


@lowering(np.putmask)
def _putmask(
    ctx: Specialiser, a: AbstractValue, /, mask: AbstractValue, values: AbstractValue
) -> AbstractValue:
    if not arrays.is_scalar(values) or len(extents(mask)) != len(extents(a)):
        raise Unsupported("`np.putmask` of anything but one number")
    for own, other in zip(extents(a), extents(mask), strict=True):
        arrays.check_same(ctx, own, other)
    return _copyto(ctx, a, _as_element(ctx, values, a), where=mask)


@lowering(np.fill_diagonal)
def _fill_diagonal(ctx: Specialiser, a: AbstractValue, val: AbstractValue) -> AbstractValue:
    if len(extents(a)) != 2 or not arrays.is_scalar(val):
        raise Unsupported("`np.fill_diagonal` of anything but a matrix and one number")
    target, (number,) = arrays.as_view(ctx, a), _as_element(ctx, val, a).leaves
    views.prepare_store(ctx, target.array)
    arrays.in_bulk(ctx)
    each(ctx, [ctx.builder.apply("min", *extents(a))], lambda k: target.store(ctx, [k, k], number))
    return NONE


def _as_element(ctx: Specialiser, number: AbstractValue, a: AbstractValue) -> AbstractValue:
    if not extents(a):
        raise Raises
    arrays.result_kinds(ctx, _copied_to, [number, a])
    return arrays.stored(ctx, number, kind_of(ctx, a))
