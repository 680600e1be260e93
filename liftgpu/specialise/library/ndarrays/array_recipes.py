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


def block_total(terms: Any, start: int, stop: int) -> Any:
    """The sum of a block of the terms. `summation` has the lowering, and explains the words."""
    raise NotImplementedError


def pairwise_total(
    terms: Any, total: Any, period: int, chunk: int, lanes: int, block: int, lefts: Any, ends: Any
) -> Any:
    """Add each chunk to the total, one block at a time. No chunk crosses a multiple of `period`.

    For each part that has been halved and is not done, `ends` has where it ends, and `lefts` the
    sum of its first half once that is known.
    """
    start = boundary = depth = 0
    for _ in range(terms.size // (block // 4)):
        if depth:
            end = int(ends[depth - 1])
        else:
            if start == boundary:
                boundary += period
            end = min(start + chunk, boundary)
        for _ in range(len(ends)):
            if end - start <= block:
                break
            ends[depth] = end
            depth += 1
            end = start + (end - start) // (2 * lanes) * lanes
        part = block_total(terms, start, end)
        for _ in range(len(ends)):
            if not depth or ends[depth - 1] != end:
                break
            depth -= 1
            part = lefts[depth] + part
        if depth:
            lefts[depth - 1] = part
        else:
            total = type(total)(total + part)
        if end == terms.size:
            break
        start = end
    return total


def squared(x: Any) -> Any:
    """Return the square of its absolute value."""
    return x.real * x.real + x.imag * x.imag if isinstance(x, np.complexfloating) else x * x


def euclidean_norm(a: Any, axis: Any, keepdims: bool) -> Any:
    """`array_reductions` has the lowering."""
    raise NotImplementedError


def norm(a: Any, order: Any, axis: Any, keepdims: Any) -> Any:
    if order is None or order == 2:
        return euclidean_norm(a, axis, keepdims)
    if order == 1:
        return np.sum(np.abs(a), axis, keepdims=keepdims)
    if order == np.inf:
        return np.max(np.abs(a), axis, keepdims=keepdims)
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
    """Sort the elements. Where NumPy puts a zero of each sign depends on its build."""
    for x in a.flat:
        if x == 0 and np.signbit(x):
            raise ValueError
    return sorted(a.flat)


def sort(a: Any) -> Any:
    return np.array(_in_order(a), a.dtype)


def argsort(a: Any) -> Any:
    """Sort the indices. NumPy's order of equal elements depends on its build."""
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


def outer(a: Any, b: Any) -> Any:
    return np.array(a)[:, None] * b


def cross(a: Any, b: Any) -> Any:
    (a0, a1, a2), (b0, b1, b2) = a, b
    return np.array((a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0))


def masked(a: Any, mask: Any) -> Any:
    return np.array([x for x, wanted in zip(a, mask, strict=True) if wanted], a.dtype)
