"""Functions of whole arrays that are a few kernels and calls, written in the Python that is lifted.

Each comes with a test of the arguments for which it does what NumPy's function does. Where it
raises, NumPy gets the step.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_DOUBLES, _INTS = (np.float64, 1), (np.int64, 1)  # vectors, as the class and the rank
_INDICES = {(kind, 1) for kind in (np.int64, np.int32, np.int16, np.uint32, np.uint16, np.uint8)}
_RANKS = range(1, 6)
_REALS = {(kind, rank) for kind in (np.float32, np.float64) for rank in _RANKS}
_COMPLEX = {(kind, rank) for kind in (np.complex64, np.complex128) for rank in _RANKS}
_BOOLS = {(np.bool_, rank) for rank in _RANKS}
_FLOAT = {float, np.float64}
_COUNT = type(np.count_nonzero([0]))  # which depends on NumPy's version
_ND: Any = np.ndarray

# The recipe for each of NumPy's functions, with what each of its parameters may be given.
RECIPES: dict[Any, tuple[Callable[..., Any], Mapping[str, Any]]] = {}


def _recipe(function: Any, **allowed: Any) -> Callable[[Any], Any]:
    return lambda recipe: RECIPES.setdefault(function, (recipe, allowed))[0]


# Tests of convergence, and statistics. As reductions of expressions, they stay on a device.


@_recipe(np.linalg.norm, x=_REALS | _COMPLEX)
def norm(x: Any) -> Any:
    total = np.sum(np.square(x.real) + np.square(x.imag) if np.iscomplexobj(x) else np.square(x))
    return np.sqrt(total)


def _are_close(a: Any, b: Any, rtol: float, atol: float) -> Any:
    return (np.abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)


@_recipe(np.isclose, a=_REALS, b=_REALS | _FLOAT, rtol=_FLOAT, atol=_FLOAT)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return _are_close(a, b, rtol, atol)[...]  # NumPy's is a view too


@_recipe(np.allclose, a=_REALS, b=_REALS | _FLOAT, rtol=_FLOAT, atol=_FLOAT)
def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return bool(np.all(_are_close(a, b, rtol, atol)))


@_recipe(np.count_nonzero, a=_BOOLS)
def count_nonzero(a: Any) -> Any:
    return _COUNT(np.sum(a))


@_recipe(np.var, a=_REALS, ddof={int})
@_recipe(_ND.var, a=_REALS, ddof={int})
def var(a: Any, *, ddof: int = 0) -> Any:
    if a.size <= ddof:
        raise ValueError
    return a.dtype.type(np.sum(np.square(a - np.mean(a))) / np.intp(a.size - ddof))


@_recipe(np.std, a=_REALS, ddof={int})
@_recipe(_ND.std, a=_REALS, ddof={int})
def std(a: Any, *, ddof: int = 0) -> Any:
    return np.sqrt(var(a, ddof=ddof))


# Binning and searching


@_recipe(np.histogram, a={_DOUBLES}, bins={int}, range={None, tuple}, weights={None, _DOUBLES})
def histogram(a: Any, bins: int = 10, range: Any = None, *, weights: Any = None) -> Any:
    ends = (a.min(), a.max()) if range is None else range
    edges = np.histogram_bin_edges(a[:1], bins, ends)
    totals = np.zeros(bins, np.intp if weights is None else np.float64)
    if weights is not None and len(weights) != len(a):
        raise ValueError
    for k, x in enumerate(a):
        first, last = edges[0], edges[bins]
        if first <= x <= last:
            place = min(int((x - first) / (last - first) * bins), bins - 1)
            place -= int(x < edges[place])  # since that was rounded
            place += int(place < bins - 1 and x >= edges[place + 1])
            totals[place] += 1 if weights is None else weights[k]
    return totals, edges


@_recipe(np.bincount, x=_INDICES, weights={None, _DOUBLES}, minlength={int})
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    if minlength < 0:
        raise ValueError
    if weights is not None and len(weights) != len(x):
        raise ValueError
    totals = np.zeros(max(int(x.max()) + 1, minlength), np.intp if weights is None else np.float64)
    for k, place in enumerate(x):
        if place < 0:
            raise ValueError
        totals[place] += 1 if weights is None else weights[k]
    return totals


def _count_below(table: Any, x: Any, inclusive: bool) -> int:
    """Bisect in a fixed number of steps, so that neighbours keep in step. A NaN sorts last."""
    low, high = 0, len(table)
    for _ in range(len(table).bit_length()):
        middle = min((low + high) // 2, len(table) - 1)
        is_above = not (x < table[middle] if inclusive else x <= table[middle])
        low, high = (middle + 1, high) if is_above else (low, middle)
    return low


def _check_sorted(table: Any) -> None:
    """Or else the result depends on the order in which NumPy searches."""
    if not np.all(table[:-1] <= table[1:]) & (table[0] == table[0]):
        raise ValueError


@_recipe(np.searchsorted, a={_DOUBLES, _INTS}, v={_DOUBLES, _INTS}, side={"left", "right"})
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    _check_sorted(a)
    places = np.empty(len(v), np.intp)
    for k, x in enumerate(v):
        places[k] = _count_below(a, x, side == "right")
    return places


@_recipe(np.interp, x={_DOUBLES}, xp={_DOUBLES}, fp={_DOUBLES})
def interp(x: Any, xp: Any, fp: Any) -> Any:
    _check_sorted(xp)
    if (len(fp) != len(xp)) | (len(xp) < 2):
        raise ValueError
    values = np.empty(len(x))
    for k, point in enumerate(x):
        j = min(max(_count_below(xp, point, True) - 1, 0), len(xp) - 2)
        if point >= xp[-1]:
            value = fp[-1]
        elif point <= xp[j]:
            value = fp[j]
        else:
            value = (fp[j + 1] - fp[j]) / (xp[j + 1] - xp[j]) * (point - xp[j]) + fp[j]
            if value != value and point == point:  # for which NumPy tries other formulas
                raise ValueError
        values[k] = value
    return values
