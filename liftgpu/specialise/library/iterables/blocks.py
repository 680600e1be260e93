"""Blocks of an iterator's items, each of which one iteration reduces to a sum or an extreme."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from liftgpu.errors import Unsupported, listed
from liftgpu.ir.core import Value
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Number, whole_number
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import iteration, sequences
from liftgpu.specialise.library.iterables import checks, recipes, sources

_WHOLE = frozenset({bool, int, np.bool_})


@dataclass(frozen=True)
class Block(abstract.Compound):
    """A cursor's source, the position there of the block's first item, and its length."""

    def describe(self) -> str:
        return "an iterator"


@sequences.source("blocks")
def _blocks(
    ctx: Specialiser, size: AbstractValue, source: AbstractValue
) -> Callable[[Value], AbstractValue]:
    def at(k: Value) -> AbstractValue:
        first = whole_number(ctx.builder.apply("mul", k, size.leaves[0]))
        groups = sources.grouped(source)
        block = abstract.compound(Block, [groups or source, first, size])
        return ctx.apply(recipes.flatten, block) if groups else block

    return at


@protocol.positions.register(Block)
def _positions(ctx: Specialiser, block: AbstractValue) -> Indexable:
    source, first, size = abstract.parts(block)
    at = sequences.given(ctx, source)
    return Indexable(size.leaves[0], lambda k: at(ctx.builder.apply("add", first.leaves[0], k)))


@lowering(checks.check_summable)
def _check_summable(ctx: Specialiser, term: AbstractValue, start: AbstractValue) -> AbstractValue:
    """NumPy's integers wrap round, so it matters which terms they meet while they are integers."""
    if not abstract.is_number(term.shape):
        raise Unsupported(f"a `sum` of {term.shape.describe()}")
    kinds = {x.kind for x in abstract.options(term.shape) if isinstance(x, Number)}
    wrapping = {kind for kind in kinds if issubclass(kind, np.integer)}
    is_uniform = len(kinds) == 1 or kinds - _WHOLE == {np.int64}
    if np.float16 in kinds or (wrapping and not (is_uniform and start.shape == Number(int))):
        names = sorted(
            f"`{kind.__name__}`" for kind in {*kinds, start.shape.python_class()} if kind
        )
        raise Unsupported(f"a `sum` of {listed(names)}, in which the order of the terms matters")
    return NONE


@lowering(checks.check_ordered)
def _check_ordered(ctx: Specialiser, rank: AbstractValue) -> AbstractValue:
    check, shape = partial(ctx.apply, checks.check_ordered), rank.shape
    if abstract.is_number(shape):
        ctx.builder.check(ctx.truth(ctx.operate("eq", rank, rank)))
    elif shape.python_class() in (tuple, list) and isinstance(shape, abstract.Tuple):
        for part in abstract.parts(rank):
            check(part)
    elif sequences.is_sequence(shape):
        iteration.for_each(ctx, rank, check)
    elif shape.python_class() not in (str, bytes):
        raise Unsupported(f"an order among values such as {shape.describe()}")
    return NONE
