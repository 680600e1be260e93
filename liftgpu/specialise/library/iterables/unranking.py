"""The item of `combinations` or `permutations` that has a given rank, for an outermost loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from liftgpu.ir.core import Value, integer
from liftgpu.ir.types import Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, whole_number
from liftgpu.specialise.core.library import METHODS
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library import sequences
from liftgpu.specialise.library.loops import fold, up_to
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
    ctx: Specialiser, k: int, bound: Value, table: AbstractValue
) -> tuple[Value, Value]:
    """Return the largest c for which C(c, k) is at most the bound, and that coefficient."""
    builder, apply = ctx.builder, ctx.builder.apply
    if k == 1:
        return bound, bound
    if k == 2:
        square = apply("add", apply("mul", bound, integer(8)), ONE)
        root = builder.convert(apply("sqrt", builder.convert(square, Type.F64)), Type.I64)
        c = apply("shr", apply("add", root, ONE), ONE)
        return c, apply("shr", apply("mul", c, apply("sub", c, ONE)), ONE)
    row = sequences.run(ctx, table)

    def halve(_: Value, carried: Sequence[AbstractValue]) -> list[AbstractValue]:
        low, width = (x.leaves[0] for x in carried)
        half = apply("shr", width, ONE)
        middle = apply("add", low, half)
        fits = apply("le", _item(ctx, row, middle).leaves[0], bound)
        return [
            whole_number(apply("select", fits, middle, low)),
            whole_number(apply("sub", width, half)),
        ]

    steps = ctx.apply(METHODS["bit_length"], whole_number(row.extent)).leaves[0]
    place = fold(ctx, up_to(steps), [whole_number(ZERO), whole_number(row.extent)], halve)[0]
    return apply("add", place.leaves[0], integer(k - 1)), _item(ctx, row, place.leaves[0]).leaves[0]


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
