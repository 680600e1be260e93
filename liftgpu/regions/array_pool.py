"""The arrays that a host program makes. One that is no longer needed serves as the next like it."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.specialise.host.libraries import zeros

_MOST_SPARE = 32

Layout = tuple[type, tuple[int, ...], tuple[int, ...]]  # a class, an order of axes, and lengths


class ArrayPool:
    """Kernels run in the order in which they were queued, so an array is spare at once."""

    def __init__(self, on_drop: Callable[[NDArray[Any]], None]) -> None:
        self._on_drop = on_drop
        self._used: dict[int, tuple[NDArray[Any], Layout | None]] = {}
        self._spare: list[tuple[NDArray[Any], Layout]] = []  # the oldest first

    @property
    def ids(self) -> set[int]:
        return {*self._used, *(id(array) for array, _ in self._spare)}

    def has(self, key: int) -> bool:
        return key in self._used

    def take(self, layout: Layout) -> tuple[NDArray[Any], bool]:
        """Return an array, and whether it is new."""
        for k, (array, own) in enumerate(self._spare):
            if own == layout:
                self._used[id(array)] = self._spare.pop(k)
                return array, False
        kind, order, lengths = layout
        array = np.empty_like(zeros((2,) * len(order), kind, order), shape=lengths)
        self._used[id(array)] = array, layout
        return array, True

    def add(self, array: NDArray[Any]) -> None:
        """Take charge of one that NumPy has made. It serves once, as NumPy makes the next."""
        self._used[id(array)] = array, None

    def give(self, key: int) -> None:
        if found := self._used.pop(key, None):
            array, layout = found
            if not layout:
                self._on_drop(array)
                return
            self._spare.append((array, layout))
            if len(self._spare) > _MOST_SPARE:
                self._on_drop(self._spare.pop(0)[0])

    def part_with(self, key: int) -> None:
        """It is the user's from now on."""
        self._used.pop(key, None)

    def collect(self, held: Container[int]) -> None:
        """Take back all but the arrays with these ids."""
        for key in [key for key in self._used if key not in held]:
            self.give(key)
