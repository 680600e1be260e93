"""Scalar replacement of the short lists that a host program builds: of slices, lengths or arrays.

Such a list has no memory, so its items keep their constants and stay lazy. That takes a constant
index at each change, and no loop but unrolled ones. Or else the next walk gives it memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, ShortList, Tuple
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import Specialiser

LONGEST = 32


def is_possible(ctx: Specialiser) -> bool:
    """Whether the list that the present operation makes may be one."""
    return ctx.on_host and ("in memory", ctx.origin) not in ctx.assumptions


def make(ctx: Specialiser, items: Sequence[AbstractValue]) -> AbstractValue:
    shape = ShortList(ctx.alloc_site(), ctx.depth)
    ctx.paths.state[shape] = abstract.pack(items)
    return AbstractValue(shape)


def give_memory(ctx: Specialiser, shape: ShortList) -> NoReturn:
    ctx.assumptions.need(("in memory", shape.alloc_site.origin))
    raise Unsupported("a list that a loop or a branch changes")


def rule_out(ctx: Specialiser, shape: abstract.AbstractType) -> None:
    """Give memory to any such list within an object."""
    for part in abstract.within(shape):
        if isinstance(part, ShortList):
            give_memory(ctx, part)


def items_of(ctx: Specialiser, shape: ShortList) -> list[AbstractValue]:
    held = ctx.paths.state.get(shape)
    if not (held and isinstance(held.shape, Tuple)):  # its length depends on the path
        give_memory(ctx, shape)
    return abstract.parts(held)


def as_now(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    """Return a snapshot of such a list, for an operation that neither keeps nor changes it."""
    if not isinstance(value.shape, ShortList):
        return value
    return abstract.compound(Tuple, items_of(ctx, value.shape), list)


def all_as_now(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    """The same for those within tuples and lists too, as NumPy reads its arguments."""
    if not any(isinstance(part, ShortList) for part in abstract.within(value.shape)):
        return value
    if not isinstance(shape := (value := as_now(ctx, value)).shape, Tuple):
        rule_out(ctx, shape)
        return value
    return abstract.with_parts(shape, [all_as_now(ctx, x) for x in abstract.parts(value)])


def append(ctx: Specialiser, shape: ShortList, item: AbstractValue) -> None:
    _replace(ctx, shape, [*items_of(ctx, shape), item])
    ctx.changed["length", shape] = ctx.now()


def set_item(
    ctx: Specialiser, shape: ShortList, subscript: AbstractValue, item: AbstractValue
) -> None:
    items = items_of(ctx, shape)
    if not isinstance(index := ctx.objects.index(subscript), Const):
        ctx.restart_unrolled()
        give_memory(ctx, shape)
    if not -len(items) <= index.value < len(items):
        raise Raises
    items[int(index.value)] = item
    _replace(ctx, shape, items)


def _replace(ctx: Specialiser, shape: ShortList, items: Sequence[AbstractValue]) -> None:
    if ctx.depth > shape.depth:
        ctx.restart_unrolled()
        give_memory(ctx, shape)
    if len(items) > LONGEST:
        give_memory(ctx, shape)
    ctx.paths.state[shape] = abstract.pack(items)


def check_lengths(ctx: Specialiser, iterable: abstract.AbstractType, since: int) -> None:
    """An iterator takes the length of such a list only once."""
    for part in abstract.within(iterable):
        if isinstance(part, ShortList) and ctx.changed.get(("length", part), 0) > since:
            give_memory(ctx, part)
