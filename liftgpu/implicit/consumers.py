"""Stand-ins for the functions that consume an iterable: `sum`, `max`, `list` and the like.

The real function still gives the result. It is fed with the items that CPython computes, and in
between with what kernels make of the others, such as one term for each block of a sum.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from liftgpu.implicit import loops
from liftgpu.implicit.chunks import known_length
from liftgpu.implicit.pipelines import Pipeline, as_it_is, pipeline
from liftgpu.implicit.sites import ImplicitCall

_Delivery = Callable[[list[Any]], Iterable[Any]]


def _feed(
    call: ImplicitCall,
    items: Pipeline,
    loop: Callable[..., None],
    deliver: _Delivery = iter,
    **variables: Any,
) -> Iterator[Any]:
    """Return what the consumer is to see. `deliver` gives that for the results of kernels."""
    generate, out = items.generate, list[Any]()
    chunks = call.run(loop, items.source, generate=generate, out=out, **variables)

    def parts() -> Iterator[Iterable[Any]]:
        for chunk in chunks:
            if out:
                yield deliver(out)
                out.clear()
            yield generate(chunk)

    return chain.from_iterable(parts())


def collected(call: ImplicitCall, iterable: Any, /) -> Any:
    if not (items := pipeline(iterable, call.is_temporary)):
        return NotImplemented
    with items:
        return call.callee(_feed(call, items, loops.every_item))


def from_iterable(call: ImplicitCall, iterable: Any, /, dtype: Any, count: Any = -1) -> Any:
    """With a `count`, NumPy may stop early, and no kernel must have gone further."""
    items = pipeline(iterable, call.is_temporary)
    if not items or type(count) is not int:
        return NotImplemented
    if count >= 0 and not (items.is_one_to_one and count == known_length(items.source)):
        return NotImplemented
    with items:
        return call.callee(_feed(call, items, loops.every_item), dtype, count)


def total(call: ImplicitCall, iterable: Any, /, start: Any = 0) -> Any:
    if not (items := pipeline(iterable, call.is_temporary)):
        return NotImplemented
    if call.is_exact or type(start) not in (int, float):
        terms = _feed(call, items, loops.every_item)
    else:
        terms = _feed(call, items, loops.partial_sums, in_blocks=True, start=start)
    with items:
        return call.callee(terms, start)


def search(call: ImplicitCall, iterable: Any, /) -> Any:
    if not (items := pipeline(iterable, call.is_temporary)):
        return NotImplemented
    with items:
        return call.callee(_feed(call, items, loops.until_found, wanted=call.callee is any))


def extreme(call: ImplicitCall, iterable: Any, /, *, key: Any = None, **default: Any) -> Any:
    items = pipeline(iterable, call.is_temporary)
    if default.keys() - {"default"} or not (items if key is None else callable(key)):
        return NotImplemented
    items = items or as_it_is(iterable)
    beats = operator.lt if call.callee is min else operator.gt
    ranking = None if key is None else _Ranking(key)
    deliver = ranking.deliver if ranking else iter
    winners = _feed(call, items, loops.extremes, deliver, in_blocks=True, key=key, beats=beats)
    with items:
        return call.callee(winners, key=ranking.key if ranking else None, **default)


class _Ranking:
    """A `key` that is not called again for what a kernel has ranked.

    It is a `partial` whose function is exchanged, so that the other items pay for no Python call.
    """

    def __init__(self, key: Any) -> None:
        self._own = key
        self.key: Any = partial(next)
        self._become(key)

    def _become(self, function: Any, *arguments: Any) -> None:
        self.key.__setstate__((function, arguments, None, None))

    def deliver(self, pairs: list[Any]) -> Iterator[Any]:
        ranks, winners = zip(*pairs, strict=True)
        self._become(next, iter(ranks))
        yield from winners
        self._become(self._own)


def in_order(call: ImplicitCall, iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    """Kernels compute the items and their keys, and CPython sorts them."""
    items = pipeline(iterable, call.is_temporary)
    if type(reverse) is not bool or not (items or key is not None):
        return NotImplemented
    if items:
        with items:
            values = list(_feed(call, items, loops.every_item))
    else:
        values = list(iterable)
    if key is None:
        values.sort(reverse=reverse)
        return values
    keys = list[Any]()
    for chunk in call.run(loops.every_key, iter(values), key=key, out=keys):
        keys += [key(value) for value in chunk]
    values.sort(key=partial(next, iter(keys)), reverse=reverse)
    return values
