"""A search among labels, and the reductions of a series, which skip NaNs as pandas' do.

`nothing` is pandas' result where too few items are left. Its class differs from case to case.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np


def bisect(labels: Any, positions: Any, key: Any) -> Any:
    """Find a key among sorted labels. One that is not there raises."""
    low, count = 0, len(labels)
    while count > 1:
        half = count // 2
        low += half if labels[low + half] <= key else 0
        count -= half
    if labels[low] != key:
        raise KeyError
    return positions[low]


def once(items: Any) -> Iterator[Any]:
    for item in items:  # noqa: UP028 (`yield from` is not lifted)
        yield item


def count(a: Any) -> Any:
    return np.int64(np.count_nonzero(a == a))


def total(a: Any) -> Any:
    return np.where(a == a, a, 0).sum()


def mean(a: Any, nothing: Any) -> Any:
    present = count(a)
    return np.where(a == a, a, 0.0).sum() / present if present else nothing


def least(a: Any, nothing: Any, is_real: bool) -> Any:
    if not is_real:
        return a.min()
    return np.where(a == a, a, np.inf).min() if count(a) else nothing


def greatest(a: Any, nothing: Any, is_real: bool) -> Any:
    if not is_real:
        return a.max()
    return np.where(a == a, a, -np.inf).max() if count(a) else nothing


def variance(a: Any, nothing: Any, ddof: int) -> Any:
    present = count(a)
    if present <= max(ddof, 0):
        return nothing
    deviations = np.where(a == a, np.where(a == a, a, 0.0).sum() / present - a, 0.0)
    return (deviations * deviations).sum() / (present - ddof)


def deviation(a: Any, nothing: Any, ddof: int) -> Any:
    return np.sqrt(variance(a, nothing, ddof))
