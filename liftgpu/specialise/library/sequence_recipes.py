"""Built-in functions of iterables, written in the Python that liftgpu lifts, as `recipes` are."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

_RUN = 16  # items that are sorted by insertion, before runs are merged


def numbered(items: Any, start: int) -> Iterator[Any]:
    for x in items:
        yield start, x
        start += 1


def mapped(function: Any, items: Any) -> Iterator[Any]:
    for x in items:
        yield function(x)


def filtered(function: Any, items: Any) -> Iterator[Any]:
    for x in items:
        if x if function is None else function(x):
            yield x


def rounding_error(total: Any, term: Any) -> float:
    """What CPython's `sum` puts by as it adds these. `sequence_functions` has the lowering."""
    raise NotImplementedError


def corrected(total: Any, lost: float, term: Any = None) -> Any:
    """A sum with what was put by, unless a Python number is to be added next. Likewise."""
    raise NotImplementedError


def total(items: Any, start: Any) -> Any:
    lost = 0.0
    for x in items:
        start = corrected(start, lost, x)
        lost += rounding_error(start, x)
        start = start + x
    return corrected(start, lost)


def product(items: Any, start: Any) -> Any:
    for x in items:
        start = start * x
    return start


def distance(p: Any, q: Any) -> float:
    length = 0.0
    for a, b in zip(p, q, strict=True):
        difference = float(a) - float(b)
        length = math.hypot(length, difference) if length else abs(difference)
    return length


def best(items: Any, key: Any, beats: Any, *default: Any) -> Any:
    """With no items and no default its result is unbound, which is a fault."""
    first = True
    mark: Any
    for x in items:
        rank = x if key is None else key(x)
        if first or beats(rank, mark):  # noqa: F821
            winner, mark = x, rank
        first = False
    return default[0] if default and first else winner


def any_true(items: Any) -> bool:
    for x in items:  # noqa: SIM110
        if x:
            return True
    return False


def all_true(items: Any) -> bool:
    for x in items:  # noqa: SIM110
        if not x:
            return False
    return True


def contains(items: Any, wanted: Any) -> bool:
    return any_true(wanted in (x,) for x in items)


def are_equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all_true(a[k] in (b[k],) for k in range(len(a)))


def count(items: Any, wanted: Any) -> int:
    times = 0
    for x in items:
        times += wanted in (x,)
    return times


def index(items: Any, wanted: Any) -> int:
    for k, x in enumerate(items):
        if wanted in (x,):
            return k
    raise ValueError


def assign_slice(items: Any, first: int, count: int, step: int, values: Any) -> None:
    """One that changes the list's length is a fault."""
    for k, x in zip(range(count), list(values), strict=True):
        items[first + k * step] = x


def reverse(items: Any) -> None:
    for k in range(len(items) // 2):
        items[k], items[~k] = items[~k], items[k]


def sort(items: Any, key: Any, backwards: Any) -> None:
    """Stable, as CPython's is. Where a NaN spoils the order, the result is the algorithm's own."""
    if key is None:
        _sort_either_way(items, _itself, backwards)
    else:
        pairs = [(key(x), x) for x in items]  # from the first item on, since a key may draw
        _sort_either_way(pairs, _first, backwards)
        for k in range(len(pairs)):
            items[k] = pairs[k][1]


def _sort_either_way(items: Any, key: Any, backwards: Any) -> None:
    if backwards:
        reverse(items)
    _sort(items, key)
    if backwards:
        reverse(items)


def _itself(x: Any) -> Any:
    return x


def _first(pair: Any) -> Any:
    return pair[0]


def _sort(items: Any, key: Any) -> None:
    n = len(items)
    for k in range(n):
        x, at = items[k], k
        if key(x) != key(x):
            raise ValueError
        while at % _RUN and key(x) < key(items[at - 1]):
            items[at] = items[at - 1]
            at -= 1
        items[at] = x
    if n > _RUN:
        _merge_runs(items, key, n)


def _merge_runs(items: Any, key: Any, n: int) -> None:
    spare, width = list(items), _RUN
    while width < n:
        for start in range(0, n, 2 * width):
            left, right = start, start + width
            middle, end = min(right, n), min(right + width, n)
            for k in range(start, end):
                if right < end and (left == middle or key(spare[right]) < key(spare[left])):
                    items[k] = spare[right]
                    right += 1
                else:
                    items[k] = spare[left]
                    left += 1
        for k in range(n):
            spare[k] = items[k]
        width *= 2


def keys(table: Any) -> Iterator[Any]:
    for key in table:  # noqa: UP028 (`yield from` is not lifted)
        yield key


def values(table: Any) -> Iterator[Any]:
    for key in table:
        yield table[key]


def items(table: Any) -> Iterator[Any]:
    for key in table:
        yield key, table[key]
