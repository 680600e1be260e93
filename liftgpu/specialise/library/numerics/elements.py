"""Recipes that compare or combine the elements of arrays, one by one or with their neighbours."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from liftgpu.specialise.library.numerics.declaration import fault_if, require, stands_for
from liftgpu.specialise.library.numerics.parameters import (
    BOOLS,
    COMPLEX,
    FLOATS,
    REALS,
    Array,
    Flag,
    OptionalReal,
    Real,
    RealOrArray,
    Vector,
    array,
    constant,
    either,
    number,
    numpy_number,
)

_ND: Any = np.ndarray
Compared = Annotated[Any, either(number(REALS), array(REALS))]
Anything = Annotated[Any, array(REALS | BOOLS | COMPLEX)]
Mode = Annotated[Any, constant("full", "same", "valid")]


@stands_for(np.isclose, overhead=37)
def isclose(
    a: Compared, b: Compared, rtol: Real = 1e-5, atol: Real = 1e-8, equal_nan: Flag = False
) -> Any:
    require(np.isfinite(rtol) and np.isfinite(atol))  # of which NumPy warns
    b = _as_floats(b)
    is_near = np.less_equal(abs(a - b), atol + rtol * abs(b))
    result = is_near & np.isfinite(b) | (a == b)
    return result | np.isnan(a) & np.isnan(b) if equal_nan else result


def _as_floats(x: Any) -> Any:
    if np.ndim(x):
        return x if x.dtype.kind == "f" else np.asarray(x, np.float64)
    if isinstance(x, np.generic):
        return x if isinstance(x, np.floating) else np.float64(x)
    return float(x)


@stands_for(np.allclose, overhead=53)
def allclose(
    a: Compared, b: Compared, rtol: Real = 1e-5, atol: Real = 1e-8, equal_nan: Flag = False
) -> bool:
    close = isclose(a, b, rtol, atol, equal_nan)
    return bool(close.all() if np.ndim(close) else close)


@stands_for(np.array_equal, overhead=6)
def array_equal(a1: Anything, a2: Anything, equal_nan: Flag = False) -> bool:
    if a1.ndim != a2.ndim or a1.shape != a2.shape:
        return False
    return bool(np.all((a1 == a2) | (a1 != a1) & (a2 != a2) if equal_nan else a1 == a2))


@stands_for(np.flatnonzero, overhead=4)
def flatnonzero(a: Anything) -> Any:
    return np.array([k for k, x in enumerate(a.flat) if x], np.intp)


@stands_for(np.nonzero, _ND.nonzero, overhead=2)
def nonzero(a: Annotated[Any, array(REALS | BOOLS, 1)]) -> tuple[Any]:
    return (flatnonzero(a),)


@stands_for(np.nan_to_num, overhead=27)
def nan_to_num(
    x: Annotated[Any, either(numpy_number(FLOATS), array(FLOATS))],
    *,
    nan: Real = 0.0,
    posinf: OptionalReal = None,
    neginf: OptionalReal = None,
) -> Any:
    kind = x.dtype.type if np.ndim(x) else type(x)
    for_nan = kind(nan)
    highest = np.finfo(kind).max if posinf is None else kind(posinf)
    lowest = np.finfo(kind).min if neginf is None else kind(neginf)
    if np.ndim(x) == 0:
        return for_nan if x != x else highest if x == np.inf else lowest if x == -np.inf else x
    copy = np.array(x)
    finite = np.where(copy == np.inf, highest, np.where(copy == -np.inf, lowest, copy))
    return np.where(np.isnan(copy), for_nan, finite)


@stands_for(np.sinc, overhead=14, approximate=True)
def sinc(x: RealOrArray) -> Any:
    angle = np.pi * x
    if np.ndim(x) == 0:
        return type(angle)(1) if angle == 0 else np.sin(angle) / angle
    return np.where(angle == 0, angle.dtype.type(1), np.sin(angle) / angle)


@stands_for(np.cumprod, _ND.cumprod, overhead=6)
def cumprod(a: Array) -> Any:
    sort = a.dtype.kind
    products = np.empty(a.size, a.dtype if sort == "f" else np.uint64 if sort == "u" else np.int64)
    for k, x in enumerate(a.flat):
        products[k] = products[k - 1] * x if k else x
    return products


@stands_for(np.convolve, overhead=4, approximate=True)
def convolve(a: Vector, v: Vector, mode: Mode = "full") -> Any:
    return _convolved(a, v, mode, (min(len(a), len(v)) - 1) // 2)


@stands_for(np.correlate, overhead=3, approximate=True)
def correlate(a: Vector, v: Vector, mode: Mode = "valid") -> Any:
    centre = (len(v) - 1) // 2 if len(v) <= len(a) else len(a) // 2
    return _convolved(a, v[::-1], mode, centre)


def _convolved(a: Any, v: Any, mode: str, centre: int) -> Any:
    """`centre` is where the part starts that the mode "same" keeps.

    Each weight is applied to all the results in turn, which vectorises where a sum would not.
    """
    shorter, longer = min(len(a), len(v)), max(len(a), len(v))
    fault_if(shorter == 0)
    if mode == "full":
        start, count = 0, len(a) + len(v) - 1
    elif mode == "same":
        start, count = centre, longer
    else:
        start, count = shorter - 1, longer - shorter + 1
    dtype = np.result_type(a, v)
    sums = np.zeros(count, np.float64 if dtype.kind == "f" else dtype)
    for j in range(len(v) - 1, -1, -1):
        weight = sums.dtype.type(v[j])
        for k in range(max(j - start, 0), min(len(a) + j - start, count)):
            sums[k] += weight * a[k + start - j]
    results = np.asarray(sums, dtype)
    fault_if(np.count_nonzero(np.isinf(results)))  # which they might not be in another order
    return results
