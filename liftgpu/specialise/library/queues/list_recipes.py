"""The methods that change a list's length, `heapq` and `bisect`, in the Python that liftgpu lifts.

They rest on subscripts, `append` and `truncate`, so they serve every sort of list that has those.
"""

from __future__ import annotations

import operator
from typing import Any


def truncate(items: Any, length: int) -> None:
    """Keep so many of the items, which are no more than there are. It has a lowering."""
    raise NotImplementedError


def shift(items: Any, first: int, stop: int, step: int) -> None:
    """Move the items from `first` up to `stop` by a constant 1 or -1. It has a lowering.

    With -1 they are the last of the list, and `truncate` has to follow.
    """
    raise NotImplementedError


def shift_by_subscripts(items: Any, first: int, stop: int, step: int) -> None:
    if step < 0:
        for k in range(first, stop):
            items[k - 1] = items[k]
    else:
        for k in range(stop, first, -1):
            items[k] = items[k - 1]


def pop(items: Any, index: Any = -1, /) -> Any:
    item, last = items[operator.index(index)], len(items) - 1
    if index != -1:
        shift(items, int(index) % len(items) + 1, len(items), -1)
    truncate(items, last)
    return item


def insert(items: Any, index: Any, item: Any, /) -> None:
    place, length = operator.index(index), len(items)
    place = max(place + length, 0) if place < 0 else min(place, length)
    items.append(item)
    item = items[length]
    shift(items, place, length, 1)
    items[place] = item


def remove(items: Any, item: Any, /) -> None:
    pop(items, items.index(item))


def delete_slice(items: Any, first: int, count: int, step: int) -> None:
    if count <= 0:
        return
    if step < 0:
        first, step = first + (count - 1) * step, -step
    kept = first
    for k in range(first, len(items)):
        if k - first >= count * step or (k - first) % step:
            items[kept] = items[k]
            kept += 1
    truncate(items, kept)


def clear(items: Any, /) -> None:
    truncate(items, 0)


# The heap's items move just as `heapq` moves them, since that decides the order of equal ones.


def heappush(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, 0)


def heappop(heap: Any, /) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapreplace(heap: Any, item: Any, /) -> Any:
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any, /) -> None:
    for root in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, root)


def _rise(heap: Any, place: int, root: int) -> None:
    item = heap[place]
    while place > root and item < heap[(place - 1) >> 1]:
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = item


def _sink(heap: Any, root: int) -> None:
    """Take the root's item down to a leaf along the lesser children, and let it rise from there."""
    item, place, length = heap[root], root, len(heap)
    while 2 * place + 1 < length:
        child = 2 * place + 1
        if child + 1 < length and not heap[child] < heap[child + 1]:
            child += 1
        heap[place] = heap[child]
        place = child
    heap[place] = item
    _rise(heap, place, root)


def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> int:
    return _search(a, lo, hi, key, lambda item: item < x)


def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> int:
    return _search(a, lo, hi, key, lambda item: not x < item)


def insort_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), lo, hi, key=key), x)


def insort_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)


def _search(items: Any, start: Any, stop: Any, key: Any, comes_before: Any) -> int:
    low, high = operator.index(start), len(items) if stop is None else operator.index(stop)
    if low < 0 or high < 0:
        raise ValueError
    while low < high:
        middle = (low + high) >> 1
        if comes_before(items[middle] if key is None else key(items[middle])):
            low = middle + 1
        else:
            high = middle
    return low
