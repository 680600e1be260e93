"""Cursors for `combinations`, `combinations_with_replacement`, `permutations` and `product`.

An item's *rank* is its number among all of them, from which a kernel works out its indices in the
pools. These iterators cannot be asked for their indices, nor moved on but by making every item, so
their memory is used. A probe first checks that it is laid out as expected.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import itertools
import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from liftgpu.errors import Declined
from liftgpu.frontend import iterators
from liftgpu.frontend.iterators import Cursor

_LONGEST = 16  # items of a tuple
_MOST_ITEMS = 1 << 40  # whose square root is the length of a table, and is exact in doubles

_Indices = ctypes.POINTER(ctypes.c_ssize_t)
_HEAD: Any = [("head", ctypes.c_byte * object.__basicsize__), ("pool", ctypes.py_object)]
_TAIL: Any = [("latest", ctypes.c_size_t), ("r", ctypes.c_ssize_t), ("is_stopped", ctypes.c_int)]
_increase_count = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
_decrease_count = ctypes.PYFUNCTYPE(None, ctypes.c_size_t)(("Py_DecRef", ctypes.pythonapi))


class _CombinationsObject(ctypes.Structure):
    _fields_ = (*_HEAD, ("indices", _Indices), *_TAIL)


class _PermutationsObject(ctypes.Structure):
    _fields_ = (*_HEAD, ("indices", _Indices), ("cycles", _Indices), *_TAIL)


class _ProductObject(ctypes.Structure):
    """Its `pool` is a tuple of them."""

    _fields_ = (*_HEAD, ("indices", _Indices), ("latest", ctypes.c_size_t), _TAIL[-1])


def _set_latest(state: Any, item: tuple[Any, ...]) -> None:
    """An iterator makes each item from a copy of the one before."""
    _increase_count(item)
    earlier, state.latest = state.latest, id(item)
    _decrease_count(earlier)


class _Product(iterators.Product):
    """A rank has a digit for each pool, which is the index there."""

    def __init__(self, iterator: Any) -> None:
        self._state = state = _ProductObject.from_address(id(iterator))
        self._pools = pools = state.pool
        self._done = 0
        if state.is_stopped:
            self._done = math.prod(map(len, pools))
        elif state.latest:
            for k, pool in enumerate(pools):
                self._done = self._done * len(pool) + state.indices[k]
            self._done += 1
        super().__init__(iterator, list(map(iterators.as_range, pools)), self._done)

    def skip(self, count: int) -> None:
        if not count:
            return
        rank, indices = self._done + count - 1, self._state.indices
        for k in reversed(range(len(self._pools))):
            rank, indices[k] = divmod(rank, len(self._pools[k]))
        _set_latest(self._state, tuple(pool[indices[k]] for k, pool in enumerate(self._pools)))


class _Ranked(Cursor):
    def __init__(self, iterator: Any, state: Any) -> None:
        self._state = state
        self._pool: tuple[Any, ...] = state.pool
        self._r: int = state.r
        if not 0 < self._r <= _LONGEST:
            raise Declined(f"It iterates over tuples of no items, or of more than {_LONGEST}.")
        self._total = total = self._count()
        if total > _MOST_ITEMS:
            raise Declined("It iterates over more tuples than a kernel can number.")
        if state.is_stopped:
            self._done = total
        else:
            self._done = self._rank(state.indices[: self._r]) + 1 if state.latest else 0
        pool = iterators.as_range(self._pool)
        pool = pool if type(pool) is range else list(pool)  # for which one kernel fits any length
        super().__init__(iterator, total - self._done, self._source(pool))

    def _count(self) -> int:
        raise NotImplementedError

    def _rank(self, indices: Sequence[int]) -> int:
        raise NotImplementedError

    def _source(self, pool: Sequence[Any]) -> tuple[Any, ...]:
        raise NotImplementedError

    def _move_to(self, rank: int) -> list[int]:
        """Set the iterator's indices, and return those of the item."""
        raise NotImplementedError

    def skip(self, count: int) -> None:
        if count:
            indices = self._move_to(self._done + count - 1)
            _set_latest(self._state, tuple(self._pool[k] for k in indices))


class _Combinations(_Ranked):
    """Counted from the end, a rank is a sum of one binomial coefficient for each index."""

    _spread = 0  # what is added to an index for each one before it, to make them all differ

    def __init__(self, iterator: Any) -> None:
        super().__init__(iterator, _CombinationsObject.from_address(id(iterator)))

    @property
    def _top(self) -> int:
        """The highest index, once they are spread."""
        return len(self._pool) - 1 + self._spread * (self._r - 1)

    def _count(self) -> int:
        return math.comb(self._top + 1, self._r)

    def _rank(self, indices: Sequence[int]) -> int:
        spread = (index + self._spread * k for k, index in enumerate(indices))
        later = sum(math.comb(self._top - index, self._r - k) for k, index in enumerate(spread))
        return self._total - 1 - later

    def _move_to(self, rank: int) -> list[int]:
        later, indices = self._total - 1 - rank, []
        for k in range(self._r):
            binomial = functools.partial(_binomial, self._r - k)
            back = bisect_right(range(self._top + 1), later, key=binomial) - 1
            later -= binomial(back)
            indices.append(self._top - back - self._spread * k)
        for k, index in enumerate(indices):
            self._state.indices[k] = index
        return indices

    def _source(self, pool: Sequence[Any]) -> tuple[Any, ...]:
        tables = _binomials(self._top + 1, self._r) if self._total else (None,) * self._r
        how = "combinations with replacement" if self._spread else "combinations"
        return how, self._total - 1 - self._done, pool, tables


class _CombinationsWithReplacement(_Combinations):
    _spread = 1


def _binomial(k: int, n: int) -> int:
    return math.comb(n, k)


@functools.lru_cache(maxsize=4)
def _binomials(n: int, r: int) -> tuple[Any, ...]:
    """Return two tables for each k from r down to 3, and None for k = 2 and 1, which need none.

    One has the coefficients C(c, k) from c = k - 1 upwards. The other has, for each s, the place of
    the last that is at most s * s. No two of them lie between the same two squares.
    """
    if r <= 2:
        return (None,) * r
    row, tables = np.cumsum(np.arange(n - r + 2, dtype=np.int64)), []
    for _ in range(3, r + 1):
        row = np.cumsum(row)
        squares = np.arange(math.isqrt(row[-1]) + 1, dtype=np.int64) ** 2
        tables.append((row, np.searchsorted(row, squares, side="right") - 1))
    return *reversed(tables), None, None


class _Permutations(_Ranked):
    """A rank has a digit for each index: its place among those that are not yet taken."""

    def __init__(self, iterator: Any) -> None:
        super().__init__(iterator, _PermutationsObject.from_address(id(iterator)))

    def _count(self) -> int:
        return math.perm(len(self._pool), self._r)

    @property
    def _weights(self) -> list[int]:
        n, r = max(len(self._pool), self._r), self._r
        return [math.perm(n - 1 - k, r - 1 - k) for k in range(r)]

    def _rank(self, indices: Sequence[int]) -> int:
        digits = (index - sum(x < index for x in indices[:k]) for k, index in enumerate(indices))
        return sum(digit * weight for digit, weight in zip(digits, self._weights, strict=True))

    def _move_to(self, rank: int) -> list[int]:
        n, indices = len(self._pool), []
        free = list(range(n))
        for k, weight in enumerate(self._weights):
            digit, rank = divmod(rank, weight)
            indices.append(free.pop(digit))
            self._state.cycles[k] = n - k - digit
        for k, index in enumerate((*indices, *free)):
            self._state.indices[k] = index
        return indices

    def _source(self, pool: Sequence[Any]) -> tuple[Any, ...]:
        return "permutations", self._done, pool, tuple(self._weights)


@functools.cache
def _is_laid_out(kind: Any, layout: Any) -> bool:
    """Whether a sample is where it should be. No pointer is followed until the others are right."""
    pool = tuple(range(5))
    sample = kind(pool, repeat=3) if kind is itertools.product else kind(pool, 3)
    latest = next(itertools.islice(sample, 7, None))
    if kind.__basicsize__ != ctypes.sizeof(layout):
        return False
    state = layout.from_address(id(sample))
    first = ctypes.c_size_t.from_address(id(sample) + layout.pool.offset).value
    if first not in map(id, gc.get_referents(sample)) or state.latest != id(latest):
        return False
    return (getattr(state, "r", 3), state.is_stopped, *state.indices[:3]) == (3, 0, *latest)


def _register(kind: type, layout: type, make: type[Any]) -> None:
    iterators.register(kind, lambda x: make(x) if _is_laid_out(kind, layout) else None)


_register(itertools.combinations, _CombinationsObject, _Combinations)
_register(
    itertools.combinations_with_replacement, _CombinationsObject, _CombinationsWithReplacement
)
_register(itertools.permutations, _PermutationsObject, _Permutations)
_register(itertools.product, _ProductObject, _Product)
