"""The operations by which bytecode builds a display or a comprehension."""

from __future__ import annotations

from collections.abc import Iterable

from liftgpu.errors import Unsupported
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.registry import display
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.hash_tables import dicts, private, sets


def _dict_of(ctx: Specialiser, pairs: Iterable[tuple[AbstractValue, ...]]) -> AbstractValue:
    made = private.make(ctx, dict)
    for key, item in pairs:
        dicts.set_item(ctx, made, key, item)
    return made


@display("py.dict")
def _dict(ctx: Specialiser, *items: AbstractValue) -> AbstractValue:
    """Keys and values alternate."""
    return _dict_of(ctx, zip(items[::2], items[1::2], strict=True))


@display("py.keyed")
def _keyed(ctx: Specialiser, *items: AbstractValue) -> AbstractValue:
    """The values are followed by a tuple of their keys."""
    return _dict_of(ctx, zip(abstract.parts(items[-1]), items[:-1], strict=True))


@display("py.update")
def _update(ctx: Specialiser, made: AbstractValue, other: AbstractValue) -> AbstractValue:
    def update(settled: list[AbstractValue]) -> list[AbstractValue]:
        if not dicts.is_mapping(settled[0]):
            raise Unsupported(f"`**` of {settled[0].shape.describe()}")
        return [dicts.update(ctx, made, settled[0])]

    ctx.split([other], update)
    return made


@display("py.set")
def _set(ctx: Specialiser, *items: AbstractValue) -> AbstractValue:
    made = private.make(ctx, set)
    for item in items:
        sets.add(ctx, made, item)
    return made


@display("py.include")
def _include(ctx: Specialiser, made: AbstractValue, other: AbstractValue) -> AbstractValue:
    ctx.apply(set.update, made, other)
    return made


@protocol.collect.register(dict)
def _collect_pair(ctx: Specialiser, made: AbstractValue, pair: AbstractValue) -> AbstractValue:
    return dicts.set_item(ctx, made, *abstract.parts(pair))


protocol.collect.register(set)(sets.add)
