"""Recipes for averages, covariances, and the reductions that skip NaNs."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from liftgpu.specialise.library.numerics.declaration import (
    decline,
    fault_if,
    limit_order,
    require,
    stands_for,
)
from liftgpu.specialise.library.numerics.parameters import (
    BOOLS,
    REALS,
    Array,
    Axis,
    Flag,
    OptionalInteger,
    OptionalVector,
    Real,
    array,
    constant,
    optional,
)

Counted = Annotated[Any, array(REALS | BOOLS)]
OptionalCounted = Annotated[Any, optional(array(REALS | BOOLS))]
Observations = Annotated[Any, array(REALS | BOOLS, 1, 2)]
MoreObservations = Annotated[Any, optional(array(REALS | BOOLS, 1, 2))]
Truth = Annotated[Any, constant(False, True, 0, 1)]


@stands_for(np.average, overhead=26)
def average(a: Counted, axis: Axis = None, weights: OptionalCounted = None) -> Any:
    if weights is None:
        fault_if(a.size == 0)
        return np.mean(a, axis)
    dtype = np.result_type(a, weights) if a.dtype.kind == "f" else np.dtype(np.float64)
    if weights.ndim == a.ndim:
        fault_if(weights.shape != a.shape)
        aligned, total = weights, _sum_as(weights, axis, dtype)
    elif a.ndim == 2 and weights.ndim == 1 and axis is not None and -2 <= axis <= 1:
        fault_if(len(weights) != a.shape[axis])
        aligned, total = weights if axis % 2 else weights[:, None], _sum_as(weights, None, dtype)
    else:
        decline("`average` with weights of such a shape")
    fault_if(_holds_anywhere(total == 0))
    return np.sum(np.asarray(a, dtype) * np.asarray(aligned, dtype), axis) / total


def _sum_as(a: Any, axis: int | None, dtype: Any) -> Any:
    """NumPy converts the terms a buffer at a time, which affects the order of a long sum."""
    if a.dtype.kind != "f":
        for x in a.flat:
            require(abs(float(x)) * a.size * np.finfo(dtype).eps < 1)  # so any order is exact
    elif a.dtype.itemsize != dtype.itemsize:
        require(a.size <= 256)  # the least buffer that sums allow
    return np.sum(np.asarray(a, dtype), axis)


def _holds_anywhere(condition: Any) -> Any:
    return condition if np.ndim(condition) == 0 else condition.any()


@stands_for(np.trapezoid, overhead=20)
def trapezoid(
    y: Array, x: OptionalVector = None, dx: Real = 1.0, axis: Annotated[Any, constant(-1)] = -1
) -> Any:
    widths = dx if x is None else np.diff(x)
    return np.sum(widths * (y[..., 1:] + y[..., :-1]) / 2.0, axis)


# Covariances


def _variables(a: Any, rowvar: Any) -> Any:
    """Return a matrix of doubles with a row for each variable, laid out as NumPy's copy is."""
    matrix = np.array(a, np.float64)
    fault_if(len(a) == 1)  # which some versions do not transpose
    return matrix if rowvar else matrix.T


def _sum_of_products(a: Any, b: Any) -> Any:
    """Four sums take turns, so that none has to wait for its last addition."""
    first = second = third = fourth = np.float64(0)
    for k in range(0, len(a) - 3, 4):
        first += a[k] * b[k]
        second += a[k + 1] * b[k + 1]
        third += a[k + 2] * b[k + 2]
        fourth += a[k + 3] * b[k + 3]
    for k in range(len(a) - len(a) % 4, len(a)):
        first += a[k] * b[k]
    return (first + second) + (third + fourth)


def _covariances(function: str, x: Any, y: Any, rowvar: Any, ddof: Any) -> Any:
    """The means have NumPy's bits, since those decide whether equal values have any variance."""
    if y is None:
        rows = _variables(x, rowvar)
    elif x.ndim == y.ndim == 1:
        fault_if(len(x) != len(y))
        rows = np.empty((2, len(x)))
        rows[0], rows[1] = x, y
    else:
        decline("a covariance of two arrays that are not both vectors")
    n, count = rows.shape
    limit_order(function, n, 16)
    fault_if(count <= ddof)
    fault_if(n < 2)  # for which NumPy gives an array with no axes
    means, centred, matrix = np.mean(rows, 1), np.empty((n, count)), np.empty((n, n))
    centred[...] = rows - means[:, None]
    for i in range(n):
        for j in range(i + 1):
            total = _sum_of_products(centred[i], centred[j])
            fault_if(np.isinf(total))  # which it might not be in another order
            matrix[i, j] = matrix[j, i] = total * (1 / (count - ddof))
    return matrix


@stands_for(np.cov, overhead=51, approximate=True)
def cov(
    m: Observations,
    y: MoreObservations = None,
    rowvar: Truth = True,
    bias: Truth = False,
    ddof: OptionalInteger = None,
) -> Any:
    if m.ndim == 1 and y is None:
        decline("`cov` of one vector, which is an array with no axes")
    return _covariances("cov", m, y, rowvar, int(not bias) if ddof is None else int(ddof))


@stands_for(np.corrcoef, overhead=74, approximate=True)
def corrcoef(x: Observations, y: MoreObservations = None, rowvar: Truth = True) -> Any:
    if x.ndim == 1 and y is None:
        decline("`corrcoef` of one vector")
    matrix = _covariances("corrcoef", x, y, rowvar, 1)
    n = len(matrix)
    deviations = np.empty(n)
    for i in range(n):
        deviations[i] = np.sqrt(matrix[i, i])
    for i in range(n):
        for j in range(n):
            matrix[i, j] = np.clip(matrix[i, j] / deviations[i] / deviations[j], -1.0, 1.0)
    return matrix


# Reductions that skip NaNs


def _filled(a: Any, value: float) -> Any:
    """Return a copy with this value for each NaN."""
    if a.dtype.kind != "f":
        return a
    copy = np.array(a)
    return np.where(np.isnan(copy), a.dtype.type(value), copy)


def _count_present(a: Any, axis: int | None, keepdims: bool) -> Any:
    """Count what is no NaN. Where there is nothing, NumPy warns or raises."""
    count = np.sum(a == a, axis, keepdims=keepdims)
    fault_if(_holds_anywhere(count == 0))
    return count


def _divided(total: Any, count: Any) -> Any:
    """Return the quotient in the precision of the total."""
    quotient = total / count
    return quotient.astype(total.dtype) if np.ndim(total) else type(total)(quotient)


@stands_for(np.nansum, overhead=15)
def nansum(a: Counted, axis: Axis = None, *, keepdims: Flag = False) -> Any:
    return np.sum(_filled(a, 0.0), axis, keepdims=keepdims)


@stands_for(np.nanprod, overhead=15)
def nanprod(a: Array, axis: Axis = None, *, keepdims: Flag = False) -> Any:
    return np.prod(_filled(a, 1.0), axis, keepdims=keepdims)


@stands_for(np.nanmean, overhead=34)
def nanmean(a: Counted, axis: Axis = None, *, keepdims: Flag = False) -> Any:
    if a.dtype.kind != "f":
        return np.mean(a, axis, keepdims=keepdims)
    total = np.sum(_filled(a, 0.0), axis, keepdims=keepdims)
    return _divided(total, _count_present(a, axis, keepdims))


@stands_for(np.nanvar, overhead=78)
def nanvar(a: Counted, axis: Axis = None, *, ddof: Real = 0) -> Any:
    if a.dtype.kind != "f":
        return np.var(a, axis, ddof=ddof)
    freedom = _count_present(a, axis, False) - ddof
    fault_if(_holds_anywhere(freedom <= 0))
    mean = nanmean(a, axis, keepdims=axis is not None and a.ndim > 1)
    copy = np.array(a)
    deviations = np.where(np.isnan(copy), a.dtype.type(0), copy - mean)
    return _divided(np.sum(deviations * deviations, axis), freedom)


@stands_for(np.nanstd, overhead=81)
def nanstd(a: Counted, axis: Axis = None, *, ddof: Real = 0) -> Any:
    return np.sqrt(nanvar(a, axis, ddof=ddof))


@stands_for(np.nanmin, overhead=13)
def nanmin(a: Array, axis: Axis = None) -> Any:
    _count_present(a, axis, False)
    return np.min(_filled(a, np.inf), axis)


@stands_for(np.nanmax, overhead=13)
def nanmax(a: Array, axis: Axis = None) -> Any:
    _count_present(a, axis, False)
    return np.max(_filled(a, -np.inf), axis)


@stands_for(np.nanargmin, overhead=28)
def nanargmin(a: Array, axis: Axis = None) -> Any:
    _count_present(a, axis, False)
    return np.argmin(_filled(a, np.inf), axis)


@stands_for(np.nanargmax, overhead=28)
def nanargmax(a: Array, axis: Axis = None) -> Any:
    _count_present(a, axis, False)
    return np.argmax(_filled(a, -np.inf), axis)
