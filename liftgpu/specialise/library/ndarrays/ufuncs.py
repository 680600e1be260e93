"""The keywords and the methods of ufuncs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Static, literal
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.ndarrays import arrays, assignment, indexing, views
from liftgpu.specialise.library.ndarrays.array_functions import result_kind
from liftgpu.specialise.library.ndarrays.arrays import as_array, extents, kind_of

_UFUNC: Any = np.ufunc
_YES, _NO, _FIRST_AXIS = literal(True), literal(False), literal(0)
_REDUCTIONS: dict[Any, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_or: np.any,
    np.logical_and: np.all,
}


def has_output(function: Any, given: Sequence[AbstractValue], keywords: Mapping[str, Any]) -> bool:
    return type(function) is np.ufunc and ("out" in keywords or len(given) > function.nin)


def into(
    ctx: Specialiser,
    ufunc: np.ufunc,
    given: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue:
    """Lower a call that has `out`, and perhaps `where`."""
    operands, others = given[: ufunc.nin], dict(keywords)
    outs = [*given[ufunc.nin :], *filter(None, [others.pop("out", None)])]
    where = others.pop("where", _YES)
    if len(outs) == 1 and abstract.is_tuple(outs[0].shape):
        outs = abstract.parts(outs[0])
    if others or ufunc.signature or (len(operands), len(outs), ufunc.nout) != (ufunc.nin, 1, 1):
        raise Unsupported(f"{Static(ufunc).describe()} with these arguments")
    if given[ufunc.nin :] and ufunc in (np.maximum, np.minimum):  # of which NumPy warns
        raise Unsupported(f"{Static(ufunc).describe()} with a third argument")
    if (out := outs[0]) == NONE and where == _YES:
        return ctx.apply(ufunc, *operands)
    operands = [x if arrays.is_scalar(x) else as_array(ctx, x) for x in operands]
    if not (extents(out) and any(map(extents, operands))):
        raise Unsupported(f"{Static(ufunc).describe()} of single numbers, with `out`")
    target = arrays.as_view(ctx, out)
    if any(len(extents(x)) > len(target.axes) for x in (*operands, where)):
        raise Raises
    arrays.result_kinds(ctx, _with_output(ufunc), [*operands, out])
    result = ctx.apply(ufunc, *operands)

    def store(results: list[AbstractValue]) -> list[AbstractValue]:
        (value,) = results
        if where != _YES:
            if not (arrays.is_array(where) and kind_of(ctx, where) is np.bool_):
                raise Unsupported("a `where` that is no array of bools")
            value = ctx.apply(np.asarray, value, AbstractValue(abstract.DType(kind_of(ctx, out))))
            value = ctx.apply(np.where, where, value, target.view())
        assignment.assign(ctx, target, value)
        return []

    ctx.split([result], store)
    return out


@functools.cache
def _with_output(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda *operands: ufunc(*operands[:-1], out=operands[-1])


@lowering(_UFUNC.outer)
def _outer(
    ctx: Specialiser, ufunc: AbstractValue, a: AbstractValue, b: AbstractValue, /
) -> AbstractValue:
    a, b = as_array(ctx, a), as_array(ctx, b)
    spread = [AbstractValue(Static(...)), *[NONE] * len(extents(b))]
    return ctx.call(ufunc, assignment.get_item(ctx, a, spread), b)


@lowering(_UFUNC.reduce)
def _reduce(
    ctx: Specialiser,
    ufunc: AbstractValue,
    array: AbstractValue,
    /,
    axis: AbstractValue = _FIRST_AXIS,
    *,
    keepdims: AbstractValue = _NO,
) -> AbstractValue:
    if not (function := _REDUCTIONS.get(static(ufunc))):
        raise Unsupported(f"`reduce` of {ufunc.shape.describe()}")
    return ctx.apply(function, array, axis, keepdims=keepdims)


@lowering(_UFUNC.accumulate)
def _accumulate(ctx: Specialiser, ufunc: AbstractValue, array: AbstractValue, /) -> AbstractValue:
    if static(ufunc) is not np.add or len(extents(array := as_array(ctx, array))) != 1:
        raise Unsupported(f"`accumulate` of {ufunc.shape.describe()} over this")
    return ctx.apply(np.cumsum, array)


@lowering(_UFUNC.at)
def _at(
    ctx: Specialiser,
    ufunc: AbstractValue,
    a: AbstractValue,
    indices: AbstractValue,
    b: AbstractValue,
    /,
) -> AbstractValue:
    if not arrays.is_array(a) or static(ufunc).nin != 2:
        raise Raises
    if not arrays.is_scalar(b):
        b = as_array(ctx, b)
    elif isinstance(b.shape, abstract.Number):  # which `at` makes an array, and so not weak
        b = ctx.objects.cast(b, result_kind(ctx, np.array, b))
    else:
        raise Unsupported(f"`at` with {b.shape.describe()}")
    if result_kind(ctx, static(ufunc), a, b) is not kind_of(ctx, a):
        raise Unsupported("`at` where the result has another dtype than the array")
    indexing.scatter(ctx, b, a, views.subscripts(indices), partial(ctx.call, ufunc))
    return NONE
