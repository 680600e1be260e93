"""What NumPy says of an array or a dtype without reading an element."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, DType, Number, Static, literal
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.ndarrays import array_functions, arrays, strides, views
from liftgpu.specialise.library.ndarrays.arrays import extents, kind_of

_LIMITS = {"bits", "eps", "epsneg", "max", "min", "resolution", "smallest_normal", "tiny"}


def attribute(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    """Of an array, a dtype, or what `finfo` or `iinfo` gives."""
    match value.shape, name:
        case DType(kind), "type":
            return AbstractValue(Static(kind))
        case DType(kind), "itemsize" | "kind" | "name":
            return literal(getattr(np.dtype(kind), name))
        case Static(np.finfo() | np.iinfo() as limits), _ if name in _LIMITS:
            number = getattr(limits, name, None)
            return literal(number) if number is not None else None
    return _of_array(ctx, value, name) if arrays.is_array(value) else None


def _of_array(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    itemsize = literal(np.dtype(kind_of(ctx, value)).itemsize)
    match name:
        case "shape":
            return abstract.pack(
                [abstract.whole_number(views.length(ctx, n)) for n in extents(value)]
            )
        case "ndim":
            return literal(len(extents(value)))
        case "size":
            return abstract.whole_number(arrays.size(ctx, value))
        case "itemsize":
            return itemsize
        case "nbytes":
            return ctx.operate("mul", abstract.whole_number(arrays.size(ctx, value)), itemsize)
        case "dtype":
            strides.require_plain(ctx, value, inherits_class=False)
            return AbstractValue(DType(kind_of(ctx, value)))
    return None


def _as_function(
    name: str, of_a_number: Any, ctx: Specialiser, a: AbstractValue, /
) -> AbstractValue | None:
    if abstract.is_number(a.shape):
        return literal(of_a_number)
    return _of_array(ctx, arrays.as_array(ctx, a), name)


lowering(np.shape)(partial(_as_function, "shape", ()))
lowering(np.ndim)(partial(_as_function, "ndim", 0))
lowering(np.size)(partial(_as_function, "size", 1))


@lowering(np.isscalar)
def _isscalar(ctx: Specialiser, element: AbstractValue) -> AbstractValue:
    if not (abstract.is_number(element.shape) or arrays.is_array(element)):
        raise Unsupported(f"`np.isscalar` of {element.shape.describe()}")
    return literal(abstract.is_number(element.shape))


def _has_class(is_complex: bool, ctx: Specialiser, x: AbstractValue) -> AbstractValue:
    kind = x.shape.kind if isinstance(x.shape, Number) else kind_of(ctx, arrays.as_array(ctx, x))
    return literal(NUMBERS[kind].is_complex == is_complex)


lowering(np.iscomplexobj)(partial(_has_class, True))
lowering(np.isrealobj)(partial(_has_class, False))


@lowering(np.dtype)
def _dtype(ctx: Specialiser, dtype: AbstractValue, /) -> AbstractValue:
    return AbstractValue(DType(array_functions.dtype_of(dtype) or np.float64))


@lowering(np.result_type)
def _result_type(ctx: Specialiser, /, *operands: AbstractValue) -> AbstractValue:
    def sample(x: AbstractValue) -> Any:
        if isinstance(x.shape, Number):
            return x.shape.kind(1)
        return kind_of(ctx, x) if arrays.is_array(x) else array_functions.dtype_of(x)

    if not operands:
        raise Raises
    return AbstractValue(DType(np.result_type(*map(sample, operands)).type))


@cache
def _limits_of(describer: Any, kind: type | None) -> Any:
    try:
        return describer(kind)
    except (TypeError, ValueError):
        raise Raises from None


def _limits(describer: Any, ctx: Specialiser, dtype: AbstractValue, /) -> AbstractValue:
    if not (kind := array_functions.dtype_of(dtype)):
        raise Raises
    return AbstractValue(Static(_limits_of(describer, kind)))


lowering(np.finfo)(partial(_limits, np.finfo))
lowering(np.iinfo)(partial(_limits, np.iinfo))
