"""The arrays that a host program makes. One that is no longer needed serves as the next like it."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.specialise.host.libraries import zeros

_MOST_SPARE = 32
_SLACK, _MOST_RECURRING = 1.5, 2  # times the peak

Layout = tuple[type, tuple[int, ...], tuple[int, ...]]  # a class, an order of axes, and lengths


class ArrayPool:
    """Kernels run in the order in which they were queued, so an array is spare at once."""

    def __init__(self, on_drop: Callable[[NDArray[Any]], None]) -> None:
        self._on_drop = on_drop
        self._used: dict[int, tuple[NDArray[Any], Layout | None]] = {}
        self._parts = Counter[int]()  # of each that NumPy has made, which are in use
        self._spare: list[tuple[NDArray[Any], Layout]] = []  # the oldest first
        self._dropped = deque[Layout](maxlen=_MOST_SPARE)
        self._recurring = 0  # bytes that were dropped and then needed again
        self.peak = 0  # of the bytes in use

    @property
    def ids(self) -> set[int]:
        return {*self._used, *(id(array) for array, _ in self._spare)}

    def has(self, key: int) -> bool:
        return key in self._used

    def take(self, layout: Layout) -> tuple[NDArray[Any], bool]:
        """Return an array, and whether it is new.

        The same spare ones give the same choice, so that steps soon repeat each other's launches.
        """
        if alike := [(id(x), k) for k, (x, own) in enumerate(self._spare) if own == layout]:
            key, k = min(alike)
            self._used[key] = self._spare.pop(k)
            return self._used[key][0], False
        kind, order, lengths = layout
        size = math.prod(lengths) * np.dtype(kind).itemsize
        self._recurring += size if layout in self._dropped else 0
        self._make_room(size)
        array = np.empty_like(zeros((2,) * len(order), kind, order), shape=lengths)
        self._used[id(array)] = array, layout
        return array, True

    def _make_room(self, size: int) -> None:
        """Drop spare arrays, so that all together are not much more than has been needed at once.

        Where steps keep asking again for what was dropped, that is kept too.
        """
        used = size + sum(array.nbytes for array, _ in self._used.values())
        self.peak = max(self.peak, used)
        room = _SLACK * self.peak + min(self._recurring, _MOST_RECURRING * self.peak) - used
        while sum(array.nbytes for array, _ in self._spare) > room:
            array, layout = self._spare.pop(0)
            self._dropped.append(layout)
            self._on_drop(array)

    def add(self, array: NDArray[Any]) -> None:
        """Take charge of a function's result. One that NumPy has made serves only once."""
        self._used.setdefault(id(array), (array, None))
        self._parts[id(array)] += 1

    def give(self, key: int) -> None:
        """Several results of one function may be parts of one array."""
        if self._parts[key] > 1:
            self._parts[key] -= 1
        else:
            self._take_back(key)

    def _take_back(self, key: int) -> None:
        self._parts.pop(key, None)
        if found := self._used.pop(key, None):
            array, layout = found
            if not layout:
                self._on_drop(array)
                return
            self._spare.append((array, layout))
            if len(self._spare) > _MOST_SPARE:
                self._on_drop(self._spare.pop(0)[0])

    def keep(self, held: Iterable[int]) -> None:
        """Steps that it has not seen have left the arrays with these ids in use."""
        kept = set(held)
        self._used |= {id(x): (x, layout) for x, layout in self._spare if id(x) in kept}
        self._spare = [(x, layout) for x, layout in self._spare if id(x) not in kept]

    def part_with(self, key: int) -> None:
        """It is the user's from now on."""
        self._used.pop(key, None)
        self._parts.pop(key, None)

    def collect(self, held: Iterable[int]) -> None:
        """Take back all but the arrays with these ids."""
        kept = set(held) if self._used else ()
        for key in [key for key in self._used if key not in kept]:
            self._take_back(key)
