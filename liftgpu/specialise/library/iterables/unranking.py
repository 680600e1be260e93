"""The item of `combinations` or `permutations` that has a given rank, for an outermost loop."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from liftgpu.ir.core import Value, integer
from liftgpu.ir.types import Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library import sequences
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO


def combinations(
    spread: int, ctx: Specialiser, last: AbstractValue, pool: AbstractValue, tables: AbstractValue
) -> Callable[[Value], AbstractValue]:
    """`last` counts the items after the first, and `tables` has one entry for each index."""
    apply, items, rows = ctx.builder.apply, sequences.run(ctx, pool), abstract.parts(tables)

    def at(position: Value) -> AbstractValue:
        later, found = apply("sub", last.leaves[0], position), []
        for done, row in enumerate(rows):
            k = len(rows) - done
            back, binomial = _largest_binomial(ctx, k, later, row)
            later = apply("sub", later, binomial)
            top = apply("add", items.extent, integer(spread * (k - 1) - 1))
            found.append(_item(ctx, items, apply("sub", top, back)))
        return abstract.pack(found)

    return at


def _item(ctx: Specialiser, items: Indexable, index: Value) -> AbstractValue:
    """The index is within the pool. To clamp it tells the analyses so."""
    apply = ctx.builder.apply
    return items.at(apply("max", apply("min", index, apply("sub", items.extent, ONE)), ZERO))


def _largest_binomial(
    ctx: Specialiser, k: int, bound: Value, tables: AbstractValue
) -> tuple[Value, Value]:
    """Return the largest c for which C(c, k) is at most the bound, and that coefficient."""
    apply = ctx.builder.apply
    if k == 1:
        return bound, bound
    if k == 2:
        root = _square_root(ctx, apply("add", apply("mul", bound, integer(8)), ONE))
        c = apply("shr", apply("add", root, ONE), ONE)
        return c, apply("shr", apply("mul", c, apply("sub", c, ONE)), ONE)
    row, places = (sequences.run(ctx, x) for x in abstract.parts(tables))
    (guess,) = _item(ctx, places, _square_root(ctx, bound)).leaves
    following = apply("add", guess, ONE)
    place = apply(
        "select", apply("le", *_item(ctx, row, following).leaves, bound), following, guess
    )
    return apply("add", place, integer(k - 1)), _item(ctx, row, place).leaves[0]


def _square_root(ctx: Specialiser, number: Value) -> Value:
    builder = ctx.builder
    return builder.convert(builder.apply("sqrt", builder.convert(number, Type.F64)), Type.I64)


def permutations(
    ctx: Specialiser, done: AbstractValue, pool: AbstractValue, weights: AbstractValue
) -> Callable[[Value], AbstractValue]:
    apply, items = ctx.builder.apply, sequences.run(ctx, pool)

    def at(position: Value) -> AbstractValue:
        rest, digits = apply("add", done.leaves[0], position), []
        for weight in weights.leaves:
            digits.append(apply("floordiv", rest, weight))
            rest = apply("sub", rest, apply("mul", digits[-1], weight))
        # Each digit is a place among the indices that the ones before it have left.
        indices: list[Value] = []
        for digit in reversed(digits):
            passed = (ctx.builder.convert(apply("le", digit, x), Type.I64) for x in indices)
            indices = [digit, *map(partial(apply, "add"), indices, passed)]
        return abstract.pack([_item(ctx, items, index) for index in indices])

    return at
