"""Lowerings for the methods that change a list's length, and for `heapq` and `bisect`."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable
from functools import partial

from liftgpu.errors import Unsupported
from liftgpu.specialise.core import protocol
from liftgpu.specialise.core.abstract import AbstractValue, Packed, Slice, whole_number
from liftgpu.specialise.core.registry import declare_recipes, lowering
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library import sequences
from liftgpu.specialise.library.ndarrays import views
from liftgpu.specialise.library.queues import list_recipes as recipes
from liftgpu.specialise.library.queues.given import GivenQueue, is_given_queue

declare_recipes(recipes)


@lowering(recipes.truncate)
def _truncate(ctx: Specialiser, items: AbstractValue, length: AbstractValue) -> AbstractValue:
    return protocol.truncate.require("a change to", ctx, items, ctx.objects.index(length))


@lowering(recipes.shift)
def _shift(
    ctx: Specialiser,
    items: AbstractValue,
    first: AbstractValue,
    stop: AbstractValue,
    step: AbstractValue,
) -> AbstractValue:
    if not is_given_queue(ctx, items.shape):
        return ctx.apply(recipes.shift_by_subscripts, items, first, stop, step)
    assert isinstance(items.shape, Packed)
    queue = GivenQueue(ctx, items.shape)
    return queue.shift(ctx.objects.index(first), ctx.objects.index(stop), static(step))


@protocol.delete_item.register(list)
def _delete(ctx: Specialiser, items: AbstractValue, index: AbstractValue) -> AbstractValue:
    if not isinstance(index.shape, Slice):
        ctx.apply(recipes.pop, items, index)
        return NONE
    ends = views.cut(ctx, index, sequences.run(ctx, items).extent)
    return ctx.apply(recipes.delete_slice, items, *map(whole_number, ends))


def _on_any_sequence(
    recipe: Callable[..., object],
    ctx: Specialiser,
    /,
    *given: AbstractValue,
    **named: AbstractValue,
) -> AbstractValue:
    return ctx.apply(recipe, *given, **named)


def _on_a_list(
    recipe: Callable[..., object], ctx: Specialiser, items: AbstractValue, /, *given: AbstractValue
) -> AbstractValue:
    if items.shape.python_class() is not list:
        raise Unsupported(f"`{recipe.__name__}` of {items.shape.describe()}")
    return ctx.apply(recipe, items, *given)


for _name in ("pop", "insert", "remove", "clear"):
    lowering(getattr(list, _name))(partial(_on_a_list, getattr(recipes, _name)))
for _name in ("heappush", "heappop", "heapreplace", "heappushpop", "heapify"):
    lowering(getattr(heapq, _name))(partial(_on_a_list, getattr(recipes, _name)))
for _name in ("bisect_left", "bisect_right", "insort_left", "insort_right"):
    lowering(getattr(bisect, _name))(partial(_on_any_sequence, getattr(recipes, _name)))
