"""Recipes that look numbers up in a table, or count them into bins.

A test that a table is sorted would take longer than the search. So these look at the same items as
NumPy does, and give its result for any table.
"""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from liftgpu.specialise.library.ndarrays import program_recipes
from liftgpu.specialise.library.numerics.declaration import fault_if, require, stands_for
from liftgpu.specialise.library.numerics.parameters import (
    INTEGERS,
    REALS,
    Flag,
    Integer,
    OptionalReal,
    OptionalVector,
    RealOrVector,
    Vector,
    array,
    constant,
    either,
    number,
    optional,
    pair,
)

_ND: Any = np.ndarray
Side = Annotated[Any, constant("left", "right")]


def _precedes(item: Any, key: Any, side: str) -> Any:
    """Whether the key belongs after the item, given that a NaN sorts last."""
    item, key = np.result_type(item, key).type(item), np.result_type(item, key).type(key)
    if side == "left":
        return (item < key) | (key != key) & (item == item)
    return (item <= key) | (key != key)


def _bisect(table: Any, key: Any, side: str, low: int, high: int) -> int:
    for _ in range(64):
        if low >= high:
            break
        middle = (low + high) // 2
        low, high = (middle + 1, high) if _precedes(table[middle], key, side) else (low, middle)
    return low


def _search_on(table: Any, key: Any, side: str, last_key: Any, last_place: int) -> int:
    """Search on one side of where the last key went, as NumPy does up to 2.4."""
    if last_key is None:
        return _bisect(table, key, side, 0, len(table))
    is_later = _precedes(last_key, key, side)
    low, high = (last_place, len(table)) if is_later else (0, min(last_place + 1, len(table)))
    return _bisect(table, key, side, low, high)


def _search_afresh(table: Any, key: Any, side: str, _last_key: Any, _last_place: int) -> int:
    """Search in a fixed number of steps, as later versions do."""
    base, span = 0, len(table)
    for _ in range(64):
        if span <= 1:
            break
        half = span // 2
        base += half if _precedes(table[base + half], key, side) else 0
        span -= half
    return base + int(span > 0 and _precedes(table[base], key, side))


# A table that is not sorted tells which way the installed NumPy has.
_search = _search_afresh if np.searchsorted([0, 0, 0, 2, 0], 1) == 3 else _search_on


@stands_for(np.searchsorted, _ND.searchsorted, overhead=3)
def searchsorted(a: Vector, v: RealOrVector, side: Side = "left") -> Any:
    if np.ndim(v) == 0:
        return np.intp(_search(a, v, side, None, 0))
    places = np.empty(len(v), np.intp)
    for k in range(len(v)):
        if k == 0:
            places[k] = _search(a, v[k], side, None, 0)
        else:
            places[k] = _search(a, v[k], side, v[k - 1], int(places[k - 1]))
    return places


@stands_for(np.digitize, overhead=8)
def digitize(x: RealOrVector, bins: Vector, right: Flag = False) -> Any:
    """Bins that do not rise are a fault."""
    _check_rising(bins)
    return searchsorted(bins, x, "left" if right else "right")


def _check_rising(edges: Any) -> None:
    is_rising = edges[0] == edges[0]
    for k in range(1, len(edges)):
        is_rising &= edges[k - 1] <= edges[k]
    require(is_rising)


def _interval(table: Any, x: Any, last: int) -> int:
    """Find the last item that is not above `x`, which is between the table's ends.

    NumPy looks first beside the last one that it found, and then within 8 items of that.
    """
    n = len(table)
    near = max(min(last, n - 3), 1)
    if n <= 4:
        low = high = 1
        for _ in range(1, n):
            if x >= table[low]:
                low = high = low + 1
    elif x < table[near]:
        if x < table[near - 1]:
            low = near - 8 if near > 8 and x >= table[near - 8] else 0
            high = near - 1
        else:
            low = high = near
    elif x < table[near + 1]:
        low = high = near + 1
    elif x < table[near + 2]:
        low = high = near + 2
    else:
        low = near + 2
        high = near + 8 if near + 9 < n and x < table[near + 8] else n
    return _bisect(table, x, "right", low, high) - 1


def _interpolate(x: Any, xp: Any, fp: Any, left: Any, right: Any, last: int) -> tuple[Any, int]:
    """Return the value at one point, and its interval."""
    if x != x:
        return x, last
    if x > xp[-1]:
        return np.float64(fp[-1] if right is None else right), len(xp)
    if x < xp[0]:
        return np.float64(fp[0] if left is None else left), -1
    k = _interval(xp, x, last)
    start, value = np.float64(xp[k]), np.float64(fp[k])
    if k < len(xp) - 1 and x != start:
        value += (fp[k + 1] - value) / (xp[k + 1] - start) * (x - start)
    fault_if(value != value)  # for which NumPy tries other formulas
    return value, k


@stands_for(np.interp, overhead=3, approximate=True)
def interp(
    x: RealOrVector, xp: Vector, fp: Vector, left: OptionalReal = None, right: OptionalReal = None
) -> Any:
    """It is approximate only in that some builds of NumPy fuse a product and a sum."""
    fault_if(len(xp) != len(fp) or len(xp) < 2)
    if np.ndim(x) == 0:
        return _interpolate(np.float64(x), xp, fp, left, right, 0)[0]
    values, last = np.empty(len(x)), 0
    for k in range(len(x)):
        values[k], last = _interpolate(np.float64(x[k]), xp, fp, left, right, last)
    return values


@stands_for(np.bincount, overhead=2)
def bincount(
    x: Annotated[Any, array(INTEGERS - {np.uint64, np.ulonglong}, 1)],
    /,
    weights: OptionalVector = None,
    minlength: Integer = 0,
) -> Any:
    return program_recipes.bincount(x, weights, int(minlength))


@stands_for(np.histogram, overhead=120)
def histogram(
    a: Annotated[Any, array(REALS - {np.float32})],
    bins: Annotated[Any, either(number(INTEGERS), array(REALS, 1))] = 10,
    range: Annotated[Any, optional(pair(number({int, float, np.int64, np.float64})))] = None,
    density: Annotated[Any, constant(None, False, True)] = None,
) -> Any:
    edges = _even_edges(a, bins, range) if np.ndim(bins) == 0 else bins
    _check_rising(edges)
    counts = _counts(a, edges)
    if density:
        return counts / np.array(np.diff(edges), np.float64) / counts.sum(), edges
    return counts, edges


def _even_edges(a: Any, bins: int, ends: Any) -> Any:
    first, last = (a.min(), a.max()) if ends is None else ends
    first, last = np.float64(first), np.float64(last)
    require(-1e15 < first <= last < 1e15)  # within which an integer is a double too
    if first == last:
        first, last = first - 0.5, last + 0.5
    # Rounding must move no edge by anything like a bin.
    require((last - first) / bins > 1e-9 * max(abs(first), abs(last), 1e-200))
    return np.linspace(first, last, int(bins) + 1)


def _counts(a: Any, edges: Any) -> Any:
    """The last bin includes its upper edge."""
    bins = len(edges) - 1
    fault_if(bins < 1)
    counts = np.zeros(bins, np.intp)
    first, last = np.float64(edges[0]), np.float64(edges[bins])
    scale = bins / (last - first)
    for x in a.flat:
        if edges[0] <= x <= edges[bins]:
            guess = (x - first) * scale  # as if the bins were even
            place = int(guess) if 0 < guess < bins else 0
            if not edges[place] <= x < edges[place + 1]:
                place = _bisect(edges, x, "right", 1, bins) - 1
            counts[place] += 1
    return counts
