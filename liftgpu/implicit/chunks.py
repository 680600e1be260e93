"""Cutting an iterator into the chunks that CPython runs between the dispatcher's turns."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import chain, islice
from operator import length_hint
from typing import Any

from liftgpu.clock import perf_counter

_SECONDS, _GROWTH = 2e-3, 8  # of a chunk, and from one chunk's length to the next
_COUNTED = {type(iter(range(0))), type(iter([0])), type(iter((0,)))}  # each knows what is left


def known_length(iterator: Any) -> int:
    """Return how many items it has left, or 0 if that takes the compiler to find out."""
    kind = type(iterator)
    if kind is zip:
        return min(map(known_length, iterator.__reduce__()[1]), default=0)
    if kind is enumerate:
        return known_length(iterator.__reduce__()[1][0])
    numpy = sys.modules.get("numpy")
    if numpy and kind is type(iter(numpy.empty(0))):  # as for all that has only `__getitem__`
        is_of_an_array = type(iterator.__reduce__()[1][0]) is numpy.ndarray
        return length_hint(iterator) if is_of_an_array else 0
    return length_hint(iterator) if kind in _COUNTED else 0


class _Flag:
    """Notes that what came before it in a `chain` has ended."""

    is_reached = False

    def __iter__(self) -> Iterator[Any]:
        self.is_reached = True
        return iter(())


class Chunks:
    """The iterator is asked for no item ahead of time, and for none after its end."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator
        self._end = _Flag()
        self._items = chain(iterator, self._end)
        self._end_of_chunk = _Flag()
        self._count = 0  # of the latest chunk
        self._since = 0.0
        self.pace = 0.0  # CPython's seconds for an item, in the latest chunk
        self.is_finished = False

    def take(self, count: int | None = None) -> Iterator[Any]:
        """Return so many items, or else as many as take a few milliseconds."""
        if count is None:
            most = _GROWTH * self._count
            count = max(min(most, int(_SECONDS / self.pace)) if self.pace else most, 1)
        self._count, self._since, self._end_of_chunk = count, perf_counter(), _Flag()
        return chain(islice(self._items, count), self._end_of_chunk)

    def rest(self) -> Iterator[Any]:
        """Return all that is left, at no cost for each item."""
        self._count, self._since, self._end_of_chunk = 0, perf_counter(), _Flag()
        return self._iterator

    def settle(self) -> float:
        """Return the seconds since the latest chunk was taken.

        If that was left unfinished, as by a `map` whose function raises `StopIteration`, so is all.
        """
        seconds = perf_counter() - self._since
        self.pace = seconds / self._count if self._count else 0.0
        self.is_finished = self._end.is_reached or not self._end_of_chunk.is_reached
        return seconds
