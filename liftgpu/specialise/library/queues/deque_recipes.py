"""The methods of a deque, in the Python that liftgpu lifts.

A deque's items are the end of a list, from the position `head[0]` on. The slots before that are
free. Each recipe first gets that list, the `head`, and the deque's `maxlen` as `limit`.
"""

from __future__ import annotations

import operator
from typing import Any

from liftgpu.specialise.library.queues.list_recipes import truncate

_LEAST_GAP = 8  # slots that are made before the first item, and that are never worth closing


def append(items: Any, head: Any, limit: Any, item: Any, /) -> None:
    items.append(item)
    if limit is not None and len(items) - head[0] > limit:
        popleft(items, head, limit)


def appendleft(items: Any, head: Any, limit: Any, item: Any, /) -> None:
    if head[0] == 0:
        length = len(items)
        head[0] = gap = max(length, _LEAST_GAP)
        for _ in range(gap):
            items.append(item)
        for k in range(length):
            items[gap + k] = items[k]
    head[0] -= 1
    items[head[0]] = item
    if limit is not None and len(items) - head[0] > limit:
        items.pop()


def pop(items: Any, head: Any, limit: Any, /) -> Any:
    if head[0] == len(items):
        raise IndexError
    return items.pop()


def popleft(items: Any, head: Any, limit: Any, /) -> Any:
    """The gap is closed only when it is far longer than `appendleft` makes it, so that each of the
    two takes constant time on average."""
    item, gap = items[head[0]], head[0] + 1
    length = len(items) - gap
    if gap > 3 * (length + _LEAST_GAP):
        for k in range(length):
            items[k] = items[gap + k]
        truncate(items, length)
        gap = 0
    head[0] = gap
    return item


def extend(items: Any, head: Any, limit: Any, others: Any, /) -> None:
    for item in others:
        append(items, head, limit, item)


def extendleft(items: Any, head: Any, limit: Any, others: Any, /) -> None:
    for item in others:
        appendleft(items, head, limit, item)


def clear(items: Any, head: Any, limit: Any, /) -> None:
    truncate(items, 0)
    head[0] = 0


def rotate(items: Any, head: Any, limit: Any, steps: Any = 1, /) -> None:
    length = len(items) - head[0]
    rightwards = operator.index(steps) % max(length, 1)
    if 2 * rightwards <= length:
        for _ in range(rightwards):
            appendleft(items, head, None, items.pop())
    else:
        for _ in range(length - rightwards):
            items.append(popleft(items, head, None))
