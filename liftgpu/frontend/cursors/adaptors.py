"""Cursors for `map` and `filter`, and for `chain`, `pairwise`, `repeat` and `starmap`.

Only the collector knows what the iterators of `itertools` hold.
"""

from __future__ import annotations

import gc
import itertools
import operator
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Declined, Reason
from liftgpu.frontend import iterators
from liftgpu.frontend.iterators import Cursor, cursor

_FEW_PARTS = 16  # of a chain, each of which is then a loop of its own
ENDLESS = 1 << 61  # items


def _held(iterator: Any) -> list[Any]:
    """Return what it holds, less its class, which some versions list first."""
    held = gc.get_referents(iterator)
    return held[1:] if held and held[0] is type(iterator) else held


def through(
    iterator: Any, part: Cursor, function: Any, others: tuple[Any, ...], is_one_to_one: bool
) -> Cursor:
    """Return the cursor of an iterator whose items are those of `function(items, *others)`.

    The `items` are the part's, and may be passed a few at a time.
    """
    is_single = is_one_to_one and not part.is_grouped
    source = "first" if is_single else "flattened", ("call", function, others, part.source)
    whole = Cursor(iterator, part.length, source, [part])
    whole.computes = True
    return whole


def _map(iterator: Any) -> Cursor:
    _, (function, *sources), *is_strict = iterator.__reduce__()
    if len(sources) == 1:
        return through(iterator, cursor(sources[0]), partial(map, function), (), True)
    if is_strict:
        raise Declined("It iterates over a strict `map`.")
    part = cursor(zip(*sources, strict=False))
    return through(iterator, part, partial(itertools.starmap, function), (), True)


def _starmap(iterator: Any) -> Cursor:
    items, function = _held(iterator)
    return through(iterator, cursor(items), partial(itertools.starmap, function), (), True)


def _filter(iterator: Any) -> Cursor:
    _, (function, items) = iterator.__reduce__()
    return through(iterator, cursor(items), partial(filter, function), (), False)


class _Repeat(Cursor):
    def __init__(self, iterator: Any) -> None:
        length = operator.length_hint(iterator, ENDLESS)
        super().__init__(iterator, min(length, ENDLESS), ("repeat", gc.get_referents(iterator)[-1]))

    def skip(self, count: int) -> None:
        if self.length < ENDLESS:
            self._consume(count)


class _Pairwise(Cursor):
    """It takes each item from its sequence once, where a kernel reads it twice."""

    def __init__(self, iterator: Any) -> None:
        # Newer versions also hold a spare pair.
        self._inner, *others = _held(iterator)[: -_SPARE_PAIRS or None] or [iter(())]
        part = cursor(self._inner)
        source, length = part.source, part.length if others else max(part.length - 1, 0)
        back = len(others)
        if type(source) is range:
            first = source.start - back * source.step
            sequence, start = range(first, source.stop, source.step), 0
        elif source[0] == "up" and not part.has_bar:
            sequence, start = source[1], source[2] - back
        else:
            raise Declined("It takes pairs from what is no range, list, tuple or array.")
        if others and length and not (start >= 0 and _is_same(sequence[start], others[0])):
            raise Declined("It takes pairs from a sequence that has changed.")
        super().__init__(iterator, length, ("pairwise", sequence, start), [part])

    def skip(self, count: int) -> None:
        if count:
            super().skip(count - 1)
            next(self._iterator)


def _is_same(item: Any, earlier: Any) -> bool:
    if isinstance(item, np.ndarray) and type(earlier) is type(item):
        return bool(item.__array_interface__ == earlier.__array_interface__)
    if isinstance(item, int | float | str | np.generic) and type(earlier) is type(item):
        return repr(item) == repr(earlier)
    return item is earlier


_SPARE_PAIRS = len(_held(itertools.pairwise(()))) - 1


def _chain(iterator: Any) -> Cursor:
    """It goes through a few parts one at a time, and many as the groups of one loop."""
    parts, *active = _held(iterator) or [iter(())]
    later = cursor(parts)
    if active and (present := cursor(active[0])).length:
        whole = Cursor(iterator, present.length, present.source, [present])
        whole.is_partial |= later.length > 0 or later.is_partial
        return whole
    if not later.length:
        return later
    if later.length > _FEW_PARTS and not later.is_grouped:
        return Cursor(iterator, later.length, ("flattened", later.source), [later])
    raise Declined(Reason("It is between two parts of a chain.", passing=True, stepwise=True))


iterators.register(map, _map, is_fallback=True)
iterators.register(filter, _filter)
iterators.register(itertools.starmap, _starmap)
iterators.register(itertools.repeat, _Repeat)
iterators.register(itertools.pairwise, _Pairwise)
iterators.register(itertools.chain, _chain)
