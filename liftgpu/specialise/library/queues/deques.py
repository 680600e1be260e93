"""`collections.deque`, as a list whose first slots may be free."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, literal, whole_number
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.registry import declare_recipes, lowering
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import lists, sequence_recipes, sequences
from liftgpu.specialise.library.moves import Aggregate
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO
from liftgpu.specialise.library.queues import deque_recipes as recipes
from liftgpu.specialise.library.queues.given import GivenQueue

declare_recipes(recipes)

_METHODS = "append", "appendleft", "pop", "popleft", "extend", "extendleft", "clear", "rotate"


@dataclass(frozen=True)
class Deque(Aggregate):
    """One that an iteration makes. Its parts are those that its recipes get."""

    def python_class(self) -> type:
        return deque

    def describe(self) -> str:
        return "a deque"


@lowering(deque)
def _new(
    ctx: Specialiser, iterable: AbstractValue | None = None, maxlen: AbstractValue = NONE
) -> AbstractValue:
    if ctx.on_host:
        raise Unsupported("a deque that is made beside array statements")
    if maxlen != NONE:
        if maxlen.shape != abstract.Number(int):
            raise Unsupported(f"{maxlen.shape.describe()} as `maxlen`")
        ctx.builder.check(ctx.builder.apply("le", ZERO, maxlen.leaves[0]))
    items, head = lists.make(ctx, None), lists.make(ctx, ONE, list, (ctx.origin, "head"))
    lists.store(ctx, head, ZERO, whole_number(ZERO))
    parts = [AbstractValue(items), AbstractValue(head), maxlen]
    if iterable:
        ctx.apply(recipes.extend, *parts, iterable)
    return abstract.compound(Deque, parts)


def _parts(ctx: Specialiser, value: AbstractValue) -> list[AbstractValue]:
    if isinstance(value.shape, abstract.Packed) and not value.shape.rank:
        return GivenQueue(ctx, value.shape).as_deque()
    if not isinstance(value.shape, Deque):
        raise Unsupported("one of several deques")
    return abstract.parts(value)


def _method(
    recipe: Callable[..., object], ctx: Specialiser, value: AbstractValue, /, *given: AbstractValue
) -> AbstractValue:
    return ctx.apply(recipe, *_parts(ctx, value), *given)


for _name in _METHODS:
    lowering(getattr(deque, _name))(partial(_method, getattr(recipes, _name)))


@lowering(deque.count)
def _count(ctx: Specialiser, value: AbstractValue, wanted: AbstractValue, /) -> AbstractValue:
    return ctx.apply(sequence_recipes.count, value, wanted)


def _span(ctx: Specialiser, value: AbstractValue) -> tuple[Value, Value]:
    """Return where its items start in its list, and how many they are."""
    items, head, _ = _parts(ctx, value)
    start = ctx.objects.index(ctx.operate("getitem", head, literal(0)))
    return start, ctx.builder.apply("sub", sequences.run(ctx, items).extent, start)


def _slot(ctx: Specialiser, value: AbstractValue, index: AbstractValue) -> AbstractValue:
    start, length = _span(ctx, value)
    return whole_number(ctx.builder.apply("add", start, ctx.objects.position(index, length)))


@protocol.positions.register(deque)
def _positions(ctx: Specialiser, value: AbstractValue) -> Indexable:
    (start, length), items = _span(ctx, value), sequences.run(ctx, _parts(ctx, value)[0])
    return Indexable(length, lambda k: items.at(ctx.builder.apply("add", start, k)))


@protocol.get_item.register(deque)
def _get_item(ctx: Specialiser, value: AbstractValue, index: AbstractValue) -> AbstractValue:
    return ctx.operate("getitem", _parts(ctx, value)[0], _slot(ctx, value, index))


@protocol.set_item.register(deque)
def _set_item(
    ctx: Specialiser, value: AbstractValue, index: AbstractValue, item: AbstractValue
) -> AbstractValue:
    return ctx.operate("setitem", item, _parts(ctx, value)[0], _slot(ctx, value, index))


@protocol.truth.register(deque)
def _truth(ctx: Specialiser, value: AbstractValue) -> Value:
    return ctx.builder.apply("lt", ZERO, _span(ctx, value)[1])


@protocol.contains.register(deque)
def _contains(ctx: Specialiser, value: AbstractValue, item: AbstractValue) -> Value:
    return ctx.truth(ctx.apply(sequence_recipes.contains, value, item))


@protocol.get_attribute.register(deque)
def _get_attribute(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    return _parts(ctx, value)[2] if name == "maxlen" else None
