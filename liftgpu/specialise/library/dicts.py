"""The dicts that a loop is given, read by constant keys."""

from __future__ import annotations

import functools
from functools import partial

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, Const, Value
from liftgpu.packing.columns import By, Slot
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import NOTHING, AbstractValue, Number, Packed, describe
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import emission, packed

_HASHABLE = (Number, abstract.Static, abstract.Choice)


def key_slot(key: AbstractValue) -> Slot | None:
    if isinstance(key.shape, abstract.Static) and type(key.shape.value) is str:
        return Slot(By.KEY, key.shape.value)
    if key.shape == Number(int) and isinstance(key.leaves[0], Const):
        return Slot(By.KEY, key.leaves[0].value)
    return None


def look_up(ctx: Specialiser, table: AbstractValue, key: AbstractValue) -> AbstractValue:
    """What a dict has under a key, which may be nothing."""
    if not isinstance(table.shape, Packed) or table.shape.kind is not dict:
        raise Raises
    if not (slot := key_slot(key)):
        raise Unsupported(f"{describe(table.shape)} that is read by a key which is no constant")
    return packed.get(ctx, table, slot)


@lowering(dict.get)
def _get(
    ctx: Specialiser, table: AbstractValue, key: AbstractValue, default: AbstractValue = NONE, /
) -> AbstractValue:
    cases = abstract.cases(look_up(ctx, table, key))
    return abstract.choose(
        ctx.builder, [(on, default if x.shape == NOTHING else x) for on, x in cases]
    )


@protocol.get_item.register(dict)
def _get_item(ctx: Specialiser, table: AbstractValue, key: AbstractValue) -> AbstractValue:
    return ctx.bound(look_up(ctx, table, key))


@protocol.contains.register(dict)
def _contains(ctx: Specialiser, table: AbstractValue, key: AbstractValue) -> Value:
    cases = abstract.cases(look_up(ctx, table, key))
    flags = (flag for flag, x in cases if x.shape != NOTHING)
    return functools.reduce(partial(ctx.builder.apply, "or"), flags, FALSE)


@protocol.set_item.register(dict)
def _set_item(
    ctx: Specialiser, table: AbstractValue, key: AbstractValue, item: AbstractValue
) -> AbstractValue:
    parts = abstract.within(key.shape)
    if not all(isinstance(x, _HASHABLE) or abstract.is_tuple(x) for x in parts):
        raise Unsupported(f"{describe(key.shape)} as a key")
    emission.assign(ctx, table, key_slot(key) or Slot(By.KEY), key, item)
    return NONE
