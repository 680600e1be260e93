"""Recipes for quantiles, which select from a copy of the elements and do not sort it."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from liftgpu.specialise.library.numerics.declaration import (
    are_errors_trapped,
    decline,
    fault_if,
    require,
    stands_for,
)
from liftgpu.specialise.library.numerics.parameters import (
    INTEGERS,
    REALS,
    Array,
    Axis,
    array,
    constant,
    either,
    number,
)

_DOUBLES = frozenset({float, np.float64})
_PERCENTAGES = _DOUBLES | INTEGERS
Percentages = Annotated[Any, either(number(_PERCENTAGES), array(_PERCENTAGES, 1))]
Fractions = Annotated[Any, either(number(_DOUBLES), array(_DOUBLES, 1))]
Linear = Annotated[Any, constant("linear")]

# For float32 data, earlier versions round other steps.
_TAKES_FLOAT32 = np.lib.NumpyVersion(np.__version__) >= "2.4.6"
Data = Annotated[Any, array(REALS if _TAKES_FLOAT32 else REALS - {np.float32})]


def _gather(a: Any, items: Any, skips_nans: bool) -> int:
    """Copy the elements that are no NaN, and return their number, or 0 if the result is a NaN."""
    count = 0
    for x in a.flat:
        items[count] = x
        count += int(x == x)
    fault_if(a.size == 0 or (skips_nans and count == 0))  # of which NumPy warns
    # NumPy interpolates even where it then gives a NaN, and that may overflow.
    fault_if(count < a.size and not skips_nans and are_errors_trapped())
    return count if skips_nans or count == a.size else 0


def _neighbours(items: Any, count: int, k: int) -> tuple[Any, Any]:
    """Return the item of rank `k` among the first `count`, and the next one if there is one.

    This is Hoare's selection. Data that defeat its choice of pivots again and again are a fault.
    """
    low, high = 0, count
    for turn in range(200):
        if high - low <= 1:
            break
        third = (high - low) // 3
        start = low + third * (turn * 633 % 1024) // 1024  # so that no pattern in the data recurs
        first, middle, last = items[start], items[start + third], items[start + 2 * third]
        pivot = max(min(first, middle), min(max(first, middle), last))
        split = _partition(items, low, high, pivot, False)
        if split == low:  # so the pivot is the least, and may be repeated
            split = _partition(items, low, high, pivot, True)
            if k < split:
                break
        low, high = (low, split) if k < split else (split, high)
    else:
        raise ValueError
    following = items[min(k + 1, count - 1)]
    for j in range(k + 2, count):
        following = min(following, items[j])
    return items[k], following


def _partition(items: Any, low: int, high: int, pivot: Any, inclusive: bool) -> int:
    """Move the items below the pivot to the front, with no branch, and return where they end."""
    split = low
    for j in range(low, high):
        x = items[j]
        items[j] = items[split]
        items[split] = x
        split += int(x <= pivot if inclusive else x < pivot)
    return split


def _interpolated(items: Any, count: int, q: Any, scale: int) -> Any:
    """Return one quantile. A Python number for `q` leaves the result the precision of the data."""
    fraction = np.float64(q) / scale
    require(0 <= fraction <= 1)
    kind = type(items.dtype.type(0) * _like(q, fraction))
    if count == 0:
        fault_if(kind is not items.dtype.type)  # NumPy's NaN may have the class of the data
        return kind(np.nan)
    place = (count - 1) * fraction
    below, above = _neighbours(items, count, int(place))
    share, gap = _like(q, place - int(place)), above - below
    from_below, from_above = below + gap * share, above - gap * (1 - share)
    return _checked(from_above if share >= 0.5 else from_below, items, count)


def _checked(result: Any, items: Any, count: int) -> Any:
    """Among zeros of both signs, which one NumPy picks depends on its build."""
    if result == 0:
        for k in range(count):
            fault_if(items[k] == 0 and np.signbit(items[k]))
    return result


def _like(q: Any, x: Any) -> Any:
    """Return a double that is a Python number just if `q` is."""
    return x if isinstance(q, np.generic) else float(x)


def _quantiles(a: Any, q: Any, scale: int, axis: int | None, skips_nans: bool) -> Any:
    if axis is None or (a.ndim == 1 and -1 <= axis <= 0):
        items = np.empty(a.size, a.dtype)
        count = _gather(a, items, skips_nans)
        if np.ndim(q) == 0:
            return _interpolated(items, count, q, scale)
        fault_if(len(q) == 0)
        results = np.empty(len(q))
        for k in range(len(q)):
            results[k] = _interpolated(items, count, q[k], scale)
        return results
    if a.ndim != 2 or np.ndim(q) != 0 or not -2 <= axis <= 1:
        decline("quantiles along an axis, other than one of a matrix")
    rows = a if axis % 2 else a.T
    fault_if(len(rows) == 0)
    results = np.empty(len(rows), type(a.dtype.type(0) * _like(q, np.float64(0))))
    for k in range(len(rows)):
        results[k] = _quantiles(rows[k], q, scale, None, skips_nans)
    return results


@stands_for(np.percentile, overhead=97)
def percentile(a: Data, q: Percentages, axis: Axis = None, *, method: Linear = "linear") -> Any:
    return _quantiles(a, q, 100, axis, False)


@stands_for(np.quantile, overhead=95)
def quantile(a: Data, q: Fractions, axis: Axis = None, *, method: Linear = "linear") -> Any:
    return _quantiles(a, q, 1, axis, False)


@stands_for(np.nanpercentile, overhead=110)
def nanpercentile(a: Data, q: Percentages, axis: Axis = None, *, method: Linear = "linear") -> Any:
    return _quantiles(a, q, 100, axis, True)


@stands_for(np.nanquantile, overhead=110)
def nanquantile(a: Data, q: Fractions, axis: Axis = None, *, method: Linear = "linear") -> Any:
    return _quantiles(a, q, 1, axis, True)


@stands_for(np.nanmedian, overhead=44)
def nanmedian(a: Array) -> Any:
    items = np.empty(a.size, a.dtype if a.dtype.kind == "f" else np.float64)
    count = _gather(a, items, True)
    below, above = _neighbours(items, count, (count - 1) // 2)
    return _checked(below if count % 2 else (below + above) / 2, items, count)
