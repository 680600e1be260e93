"""What the loops inside a region iterate over."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from liftgpu.errors import Declined
from liftgpu.frontend.iterators import SEQUENCES, cursor, length_of
from liftgpu.ir.items import Span
from liftgpu.regions.arrays import identity
from liftgpu.regions.program import SideExit

_LAZY, _COPYING = (enumerate, zip, reversed), (itertools.product, np.ndindex)
MAKERS = frozenset(map(id, (*_LAZY, *_COPYING)))


class Spans:
    """The iterators that it makes are never moved on, so each serves once and must not escape."""

    def __init__(self) -> None:
        self._unused: dict[int, Any] = {}
        self._made: list[Any] = []

    def make(self, maker: Any, *arguments: Any, **keywords: Any) -> Any:
        allowed = {int, bool, range, tuple} | (SEQUENCES if maker in _LAZY else frozenset())
        for x in (*arguments, *keywords.values()):
            if type(x) not in allowed and self._unused.pop(id(x), None) is None:
                raise SideExit
        if maker is zip and keywords and len(set(map(_length, arguments))) > 1:
            raise SideExit
        if maker is np.ndindex and not {int}.issuperset(map(type, _flat(arguments))):
            raise SideExit
        try:
            self._made.append(iterator := maker(*arguments, **keywords))
        except (TypeError, ValueError, OverflowError):
            raise SideExit from None
        self._unused[id(iterator)] = iterator
        return iterator

    def of(self, iterable: Any) -> Span:
        if type(iterable) is range:
            return iterable
        if type(iterable) not in SEQUENCES and self._unused.pop(id(iterable), None) is None:
            raise SideExit
        try:
            found = cursor(iter(iterable))
        except (Declined, TypeError):
            raise SideExit from None
        return found.items

    def end_iteration(self, variables: Iterable[Any]) -> None:
        made, self._made, self._unused = self._made, [], {}
        if made and not set(map(id, made)).isdisjoint(map(id, _flat(variables))):
            raise SideExit


def _length(iterable: Any) -> int | None:
    try:
        return length_of(iter(iterable))
    except TypeError:
        raise SideExit from None


def _flat(values: Iterable[Any]) -> Iterable[Any]:
    return (x for value in values for x in (_flat(value) if type(value) is tuple else [value]))


def key_of(span: Span | None) -> Hashable:
    """The same for the same items, as long as their sequences stay alive."""
    return span if isinstance(span, range | None) else (span.numbers, _key(span.source))


def _key(source: Any) -> Hashable:
    if type(source) is tuple:
        return tuple(map(_key, source))
    return source if type(source) in (int, str, range) else identity(source)
