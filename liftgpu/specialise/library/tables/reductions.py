"""The reductions of a series of doubles or of int64, such as the mean of a moving window."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from liftgpu.errors import Unsupported
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, whole_number
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.loops import either
from liftgpu.specialise.library.ndarrays import arrays
from liftgpu.specialise.library.tables import frames, given, recipes, storage, vectors
from liftgpu.specialise.library.tables.given import Series
from liftgpu.specialise.library.times.scalars import sampled

_ONE = abstract.literal(1)


def _uses_bottleneck(_: object) -> bool:
    return storage.uses_bottleneck()


def _numbers(ctx: Specialiser, series: AbstractValue, name: str) -> AbstractValue:
    part = frames.receiver(series, Series)
    given.charge(ctx, given.REDUCTION)
    if given.ask(ctx, part.source, _uses_bottleneck):
        raise Unsupported(f"`{name}` of a series while pandas uses Bottleneck")
    if vectors.required(frames.vector_of(ctx, part, vectors.Access.SUBSCRIPT)).is_plain:
        array = frames.to_numpy(ctx, series)
        if arrays.kind_of(ctx, array) in (np.float64, np.int64):
            return array
    raise Unsupported(f"`{name}` of a series that is not of float64 or int64")


def _reduced(
    ctx: Specialiser,
    name: str,
    recipe: Callable[..., Any],
    array: AbstractValue,
    *more: AbstractValue,
) -> AbstractValue:
    """The class of the NaN for no items, or none but NaNs, is the installed version's."""
    method, kind = getattr(pd.Series, name), arrays.kind_of(ctx, array)
    if_empty = abstract.literal(sampled(method, pd.Series([], dtype=kind)))
    if_too_few = abstract.literal(sampled(method, pd.Series([np.nan])))
    has_items = ctx.truth(ctx.apply(len, array))
    reduce = partial(ctx.apply, recipe, array, if_too_few, *more)
    return either(ctx, has_items, reduce, lambda: if_empty)


@lowering(pd.Series.sum)
def _sum(ctx: Specialiser, series: AbstractValue, /) -> AbstractValue:
    return ctx.apply(recipes.total, _numbers(ctx, series, "sum"))


@lowering(pd.Series.mean)
def _mean(ctx: Specialiser, series: AbstractValue, /) -> AbstractValue:
    return _reduced(ctx, "mean", recipes.mean, _numbers(ctx, series, "mean"))


@lowering(pd.Series.min)
def _min(ctx: Specialiser, series: AbstractValue, /) -> AbstractValue:
    array = _numbers(ctx, series, "min")
    is_real = arrays.kind_of(ctx, array) is np.float64
    return _reduced(ctx, "min", recipes.least if is_real else recipes.least_integer, array)


@lowering(pd.Series.max)
def _max(ctx: Specialiser, series: AbstractValue, /) -> AbstractValue:
    array = _numbers(ctx, series, "max")
    is_real = arrays.kind_of(ctx, array) is np.float64
    return _reduced(ctx, "max", recipes.greatest if is_real else recipes.greatest_integer, array)


def _spread(
    name: str,
    recipe: Callable[..., Any],
    ctx: Specialiser,
    series: AbstractValue,
    /,
    *,
    ddof: AbstractValue = _ONE,
) -> AbstractValue:
    array = _numbers(ctx, series, name)
    return _reduced(ctx, name, recipe, array, whole_number(ctx.objects.index(ddof)))


lowering(pd.Series.var)(partial(_spread, "var", recipes.variance))
lowering(pd.Series.std)(partial(_spread, "std", recipes.deviation))
