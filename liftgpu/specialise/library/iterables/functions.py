"""The functions of `itertools` within an iteration, and `np.fromiter`."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Static, literal, whole_number
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.registry import declare_recipes, lowering
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import sequences
from liftgpu.specialise.library.iterables import recipes

_DEEPEST_NEST = 4  # loops for the indices of `combinations`
_ENDLESS = literal(1 << 61)  # items
_ZERO, _ONE = literal(0), literal(1)
_FROM_ITERABLE = itertools.chain.from_iterable  # which is a new object each time

declare_recipes(recipes)


@lowering(itertools.starmap)
def _starmap(ctx: Specialiser, function: AbstractValue, items: AbstractValue, /) -> AbstractValue:
    return ctx.apply(recipes.starmap, function, items)


@lowering(itertools.chain)
def _chain(ctx: Specialiser, /, *parts: AbstractValue) -> AbstractValue:
    padded = [*parts, *[literal(())] * (2 - len(parts))]
    return functools.reduce(partial(ctx.apply, recipes.one_after_another), padded)


@protocol.get_attribute.register(type, when=lambda shape: shape == Static(itertools.chain))
def _of_chain(ctx: Specialiser, chain: AbstractValue, name: str) -> AbstractValue | None:
    return AbstractValue(Static(_FROM_ITERABLE)) if name == "from_iterable" else None


@lowering(_FROM_ITERABLE)
def _from_iterable(ctx: Specialiser, groups: AbstractValue, /) -> AbstractValue:
    return ctx.apply(recipes.flatten, groups)


@lowering(itertools.pairwise)
def _pairwise(ctx: Specialiser, items: AbstractValue, /) -> AbstractValue:
    return ctx.apply(recipes.pairwise, items)


@lowering(itertools.accumulate)
def _accumulate(
    ctx: Specialiser,
    iterable: AbstractValue,
    func: AbstractValue = NONE,
    *,
    initial: AbstractValue = NONE,
) -> AbstractValue:
    return ctx.apply(recipes.accumulate, iterable, func, initial)


@lowering(itertools.count)
def _count(
    ctx: Specialiser, start: AbstractValue = _ZERO, step: AbstractValue = _ONE
) -> AbstractValue:
    if not (abstract.is_number(start.shape) and abstract.is_number(step.shape)):
        raise Unsupported("`count` of anything but numbers")
    return ctx.apply(recipes.count, start, step)


@lowering(itertools.islice)
def _islice(
    ctx: Specialiser, items: AbstractValue, first: AbstractValue, /, *others: AbstractValue
) -> AbstractValue:
    if len(others) > 2:
        raise Unsupported("`islice` with these arguments")
    ends = [first, *others, NONE][:3] if others else [NONE, first, NONE]
    start, stop, step = (
        default if end == NONE else _index(ctx, end)
        for end, default in zip(ends, (_ZERO, NONE, _ONE), strict=True)
    )
    return ctx.apply(recipes.islice, items, start, stop, step)


def _index(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    return whole_number(ctx.objects.index(value, "a count of"))


@dataclass(frozen=True)
class Repeat(abstract.Stream):
    """An item, and how many times it comes."""


@lowering(itertools.repeat)
def _repeat(
    ctx: Specialiser, object: AbstractValue, times: AbstractValue = _ENDLESS
) -> AbstractValue:
    parts = [object, _index(ctx, times)]
    return abstract.compound(Repeat, parts, ctx.alloc_site(), itertools.repeat)


@protocol.positions.register(Repeat)
def _positions(ctx: Specialiser, repeat: AbstractValue) -> Indexable:
    assert isinstance(repeat.shape, Repeat)
    sequences.use_up(ctx, repeat.shape.alloc_site)
    item, times = abstract.parts(repeat)
    return Indexable(times.leaves[0], lambda _: item)


def _pool(ctx: Specialiser, iterable: AbstractValue) -> AbstractValue:
    """The iterators copy all that they are given, which a range or a tuple can do without."""
    is_fixed = isinstance(iterable.shape, abstract.Range) or abstract.is_tuple(iterable.shape)
    return iterable if is_fixed else ctx.apply(list, iterable)


def _combinations(
    gap: AbstractValue, ctx: Specialiser, iterable: AbstractValue, r: AbstractValue
) -> AbstractValue:
    pool, r = _pool(ctx, iterable), _index(ctx, r)
    (length,) = r.leaves
    if isinstance(length, Const) and 0 <= length.value <= _DEEPEST_NEST:
        return ctx.apply(recipes.few_combinations, pool, r, _ZERO, gap)
    return ctx.apply(recipes.combinations, pool, r, gap)


lowering(itertools.combinations)(partial(_combinations, _ONE))
lowering(itertools.combinations_with_replacement)(partial(_combinations, _ZERO))


@lowering(itertools.permutations)
def _permutations(
    ctx: Specialiser, iterable: AbstractValue, r: AbstractValue = NONE
) -> AbstractValue:
    pool = _pool(ctx, iterable)
    length = ctx.apply(len, pool) if r == NONE else _index(ctx, r)
    return ctx.apply(recipes.permutations, pool, length)


@lowering(np.fromiter)
def _fromiter(
    ctx: Specialiser,
    items: AbstractValue,
    /,
    dtype: AbstractValue,
    count: AbstractValue | None = None,
) -> AbstractValue:
    if count:
        return ctx.apply(recipes.from_the_first, items, dtype, count)
    return ctx.apply(recipes.from_iterable, items, dtype)
