"""NumPy's functions of arrays, written in the Python that liftgpu lifts, as `recipes` are.

`array_functions` and `array_reductions` convert their arguments and results.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def total(a: Any, start: Any) -> Any:
    for x in a.flat:
        start = start + x
    return start


def product(a: Any, start: Any) -> Any:
    for x in a.flat:
        start = start * x
    return start


def mean(a: Any, zero: Any) -> Any:
    if not a.size:
        raise ValueError
    return total(a, zero) / a.size


def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if isinstance(x, np.complexfloating) else x * x


def variance(a: Any, zero: Any, ddof: Any = 0) -> Any:
    middle, squares = mean(a, zero), zero.real
    if a.size <= ddof:
        raise ValueError
    for x in a.flat:
        squares = squares + _squared(x - middle)
    return squares / (a.size - ddof)


def deviation(a: Any, zero: Any, ddof: Any = 0) -> Any:
    return np.sqrt(variance(a, zero, ddof))


def norm(a: Any, zero: Any, order: Any = None) -> Any:
    if order is None or (order == 2 and a.ndim == 1):
        squares = zero.real
        for x in a.flat:
            squares = squares + _squared(zero + x)
        return np.sqrt(squares)
    if a.ndim == 1 and order == 1:
        return total(np.abs(a + zero), zero.real)
    if a.ndim == 1 and order == np.inf:
        return np.max(np.abs(a + zero))
    raise ValueError


def extreme(a: Any, best: Any, pick: Any) -> Any:
    for x in a.flat:
        best = pick(best, x)
    if isinstance(best, np.floating) and best == 0:  # which zero wins depends on NumPy's build
        for x in a.flat:
            if x == 0 and np.signbit(x) != np.signbit(best):
                raise ValueError
    return best


def spread(a: Any, _: Any) -> Any:
    return np.max(a) - np.min(a)


def place_of_extreme(a: Any, best: Any, beats: Any) -> int:
    """The first NaN wins."""
    place = 0
    for k, x in enumerate(a.flat):
        if best == best and not beats(best, x):
            best, place = x, k
    return place


def any_true(a: Any, _: Any) -> bool:
    return any(a.flat)


def all_true(a: Any, _: Any) -> bool:
    return all(a.flat)


def count_nonzero(a: Any, _: Any) -> int:
    count = 0
    for x in a.flat:
        count += bool(x)
    return count


def flatten(a: Any) -> Any:
    flat = np.empty(a.size, a.dtype)
    for k, x in enumerate(a.flat):
        flat[k] = x
    return flat


def _in_order(a: Any) -> Any:
    """Where NumPy puts a zero of each sign depends on its build."""
    for x in a.flat:
        if x == 0 and np.signbit(x):
            raise ValueError
    return sorted(a.flat)


def sort(a: Any) -> Any:
    return np.array(_in_order(a), a.dtype)


def argsort(a: Any) -> Any:
    """So does the order of equal elements."""
    order = sorted(range(len(a)), key=lambda k: a[k])
    for k in range(1, len(order)):
        if a[order[k - 1]] == a[order[k]]:
            raise ValueError
    return np.array(order, np.intp)


def median(a: Any, zero: Any) -> Any:
    items = _in_order(a)
    middle = zero + items[len(items) // 2]
    return middle if len(items) % 2 else (items[len(items) // 2 - 1] + middle) / 2


def cumulative_sum(a: Any, out: Any) -> Any:
    for k, x in enumerate(a.flat):
        out[k] = out[k - 1] + x if k else x
    return out


def differences(a: Any) -> Any:
    return a[..., 1:] - a[..., :-1]


def outer(a: Any, b: Any) -> Any:
    return np.array(a)[:, None] * b


def cross(a: Any, b: Any) -> Any:
    (a0, a1, a2), (b0, b1, b2) = a, b
    return np.array((a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0))


def masked(a: Any, mask: Any) -> Any:
    return np.array([x for x, wanted in zip(a, mask, strict=True) if wanted], a.dtype)
