"""The reductions of a series or a row of doubles or of int64, such as the mean of a window."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from liftgpu.errors import Unsupported
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, whole_number
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library import attributes
from liftgpu.specialise.library.dataframes import frames, given, recipes, rows, storage, vectors
from liftgpu.specialise.library.dataframes.given import Series
from liftgpu.specialise.library.dataframes.rows import Row
from liftgpu.specialise.library.dataframes.vectors import Access
from liftgpu.specialise.library.loops import either
from liftgpu.specialise.library.ndarrays import arrays
from liftgpu.specialise.library.times.scalars import sampled

_ZERO, _ONE = abstract.literal(0), abstract.literal(1)
_NAMES = ("sum", "mean", "min", "max", "var", "std")
_OF_NUMPY = {getattr(np, name): name for name in _NAMES}


def _uses_bottleneck(_: object) -> bool:
    return storage.uses_bottleneck()


def _numbers(ctx: Specialiser, series: AbstractValue, name: str) -> AbstractValue:
    given.charge(ctx, given.REDUCTION)
    if isinstance(series.shape, Row) and rows.is_series(series.shape):
        source, array = series.shape.style.source, rows.as_array(ctx, series)
    else:
        part = frames.receiver(series, Series)
        if not vectors.required(frames.vector_of(ctx, part, Access.SUBSCRIPT)).is_plain:
            raise Unsupported(f"`{name}` of a series that is not a NumPy array of numbers")
        source, array = part.source, frames.to_numpy(ctx, series)
    if given.ask(ctx, source, _uses_bottleneck):
        raise Unsupported(f"`{name}` of a series while pandas uses Bottleneck")
    if arrays.kind_of(ctx, array) not in (np.float64, np.int64):
        raise Unsupported(f"`{name}` of a series that is not of float64 or int64")
    return array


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


def _extreme(
    name: str, recipe: Callable[..., Any], ctx: Specialiser, series: AbstractValue, /
) -> AbstractValue:
    array = _numbers(ctx, series, name)
    is_real = arrays.kind_of(ctx, array) is np.float64
    return _reduced(ctx, name, recipe, array, abstract.literal(is_real))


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


lowering(pd.Series.min)(partial(_extreme, "min", recipes.least))
lowering(pd.Series.max)(partial(_extreme, "max", recipes.greatest))
lowering(pd.Series.var)(partial(_spread, "var", recipes.variance))
lowering(pd.Series.std)(partial(_spread, "std", recipes.deviation))


def _is_original(_: object, name: str) -> bool:
    return storage.is_original(pd.Series, name)


@protocol.get_attribute.register(Row, when=rows.is_series)
def _method(ctx: Specialiser, row: AbstractValue, name: str) -> AbstractValue | None:
    assert isinstance(row.shape, Row)
    if name not in _NAMES or not given.ask(ctx, row.shape.style.source, _is_original, name):
        return None
    function = AbstractValue(abstract.Static(getattr(pd.Series, name)))
    return abstract.compound(abstract.Method, [function, row])


@protocol.receive.register(Series)
@protocol.receive.register(Row, when=rows.is_series)
def _by_numpy(
    ctx: Specialiser,
    series: AbstractValue,
    function: Any,
    others: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """NumPy calls the method of the same name, with its own default for `ddof`."""
    if not (name := _OF_NUMPY.get(function)) or others:
        return None
    defaults = {"ddof": _ZERO} if name in ("var", "std") else {}
    return ctx.call(attributes.get(ctx, series, name), **{**defaults, **keywords})
