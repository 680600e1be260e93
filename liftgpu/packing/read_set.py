"""The Python objects that a run has read, so that it can notice when someone else changes them.

A kernel gets globals, cells, attributes and items as they were when it was entered. A long run
validates them now and then, as a transaction validates its read set.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from liftgpu.clock import perf_counter
from liftgpu.packing.columns import Column, Slot
from liftgpu.packing.hash_tables.table import Contents

_SMALL_COLUMN = 4096  # objects
# After validating the large columns, the loop runs this many times as long before they are due.
_AMORTISATION = 20

_Read = TypeVar("_Read", bound=Callable[[Any, Any], Any])

VOLATILE: set[Callable[[Any, Any], Any]] = set()


def volatile(read: _Read) -> _Read:
    """Mark a way to read one input, whose answer another thread or a handler can change."""
    VOLATILE.add(read)
    return read


class ReadSet:
    """Each entry is a function that says whether one thing is still as it was read."""

    def __init__(self) -> None:
        self._cheap: dict[Hashable, Callable[[], bool]] = {}
        self._costly: dict[Hashable, Callable[[], bool]] = {}
        self._costly_due = 0.0

    def add(self, key: Hashable, read: Callable[[], Any], value: Any) -> None:
        """Note that `read` gave this very object. Only the first read with a key counts."""
        if key not in self._cheap:
            self._cheap[key] = lambda: _is_the_same(read(), value)

    def add_column(self, holders: Column, slot: Slot, found: Column) -> None:
        """Note what the objects of one column had in a slot."""
        checks = self._cheap if max(holders.size, found.size) <= _SMALL_COLUMN else self._costly
        if (holders, slot) not in checks:
            checks[holders, slot] = partial(_holds_the_same, holders, slot)

    def add_lengths(self, holders: Column) -> None:
        """Note the lengths of the lists in a column."""
        checks = self._cheap if holders.size <= _SMALL_COLUMN else self._costly
        if holders not in checks:
            checks[holders] = partial(_has_the_same_lengths, holders)

    def add_tables(self, holders: Column) -> None:
        """Note the entries of the dicts and sets in a column."""
        contents = Contents.of(holders)
        checks = self._cheap if len(contents.keys) <= _SMALL_COLUMN else self._costly
        checks.setdefault(contents, contents.is_current)

    def add_stack(self, holders: Column) -> None:
        """Note the elements of a column's arrays if they are few. A kernel gets a copy."""
        stack, key = holders.stack, (holders, "stack")
        if stack is not None and stack.size <= _SMALL_COLUMN and key not in self._cheap:
            self._cheap[key] = partial(_has_the_same_elements, holders, stack.tobytes())

    def clear(self) -> None:
        """Let go of the objects, which the compiler's garbage would keep alive through this."""
        self._cheap, self._costly = {}, {}

    def is_stale(self, thorough: bool) -> bool:
        """Whether anything has changed. Large columns count only if `thorough`, and not always."""
        if not all(holds() for holds in self._cheap.values()):
            return True
        start = perf_counter()
        if not thorough or start < self._costly_due:
            return False
        is_stale = not all(holds() for holds in self._costly.values())
        end = perf_counter()
        self._costly_due = end + _AMORTISATION * (end - start)
        return is_stale


def _is_the_same(now: Any, before: Any) -> bool:
    """A reader may make a new tuple each time."""
    if type(now) is tuple and type(before) is tuple and now is not before:
        return len(now) == len(before) and all(map(operator.is_, now, before))
    return now is before


def _has_the_same_lengths(holders: Column) -> bool:
    return np.array_equal(Column(holders.objects, holders.shape).lengths, holders.lengths)


def _has_the_same_elements(holders: Column, before: bytes) -> bool:
    stack = Column(holders.objects, holders.shape).stack
    return stack is not None and stack.tobytes() == before


def _holds_the_same(holders: Column, slot: Slot) -> bool:
    changed = holders.changed_in(slot)
    return changed is not None and not changed.any()
