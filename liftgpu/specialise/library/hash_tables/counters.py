"""The methods that `collections.Counter` adds to those of a dict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from liftgpu.errors import Unsupported
from liftgpu.specialise.core import protocol
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.hash_tables import dicts, private, recipes


def _check_class(value: AbstractValue) -> None:
    """Its methods are plain functions, which could be called on anything."""
    if value.shape.python_class() is not Counter:
        raise Raises


@lowering(Counter)
def _new(ctx: Specialiser, items: AbstractValue = NONE, /) -> AbstractValue:
    _update(ctx, made := private.make(ctx, Counter), items)
    return made


@lowering(Counter.copy)
def _copy(ctx: Specialiser, counter: AbstractValue, /) -> AbstractValue:
    _check_class(counter)
    return _new(ctx, counter)


@lowering(Counter.update)
def _update(
    ctx: Specialiser, counter: AbstractValue, items: AbstractValue = NONE, /
) -> AbstractValue:
    _check_class(counter)
    if dicts.is_mapping(items):
        ctx.apply(recipes.add_counts, counter, items)
    elif hasattr(items.shape.python_class(), "items"):
        raise Unsupported(f"{items.shape.describe()} as a mapping")
    elif items != NONE:
        ctx.apply(recipes.count_items, counter, items)
    return NONE


@lowering(Counter.most_common)
def _most_common(
    ctx: Specialiser, counter: AbstractValue, /, n: AbstractValue = NONE
) -> AbstractValue:
    _check_class(counter)
    return ctx.apply(recipes.most_common, counter, n)


@lowering(Counter.total)
def _total(ctx: Specialiser, counter: AbstractValue, /) -> AbstractValue:
    _check_class(counter)
    return ctx.apply(sum, ctx.apply(dict.values, counter))


_OPERATORS = {"add": recipes.sum_of, "sub": recipes.difference_of, "and": recipes.least_of}


@protocol.operate.register(Counter)
def _operate(
    ctx: Specialiser, _: AbstractValue, name: str, operands: Sequence[AbstractValue], in_place: bool
) -> AbstractValue | None:
    are_counters = all(x.shape.python_class() is Counter for x in operands)
    if in_place or name not in _OPERATORS or not are_counters:
        return None
    ctx.apply(_OPERATORS[name], made := private.make(ctx, Counter), *operands)
    return made
