"""The lowerings of the intrinsics on which `recipes.py` builds. They unroll what is short."""

from __future__ import annotations

import functools
import itertools
from functools import partial

from liftgpu.ir.core import FALSE, TRUE, Const, Value, integer
from liftgpu.ir.types import Type
from liftgpu.packing import text
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, whole_number
from liftgpu.specialise.core.registry import declare_recipes, lowering
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library.text import characters, recipes, strings

_MOST_UNROLLED = 12  # comparisons

declare_recipes(recipes)


def compare_codes(ctx: Specialiser, name: str, a: Value, b: Value) -> Value:
    """Apply "eq", "ne", "lt" or "le" in the wider of their types."""
    wider = max(a.type, b.type, key=lambda type: type.bits)
    return ctx.builder.apply(name, ctx.builder.convert(a, wider), ctx.builder.convert(b, wider))


@lowering(recipes.code)
def _code(ctx: Specialiser, s: AbstractValue, k: AbstractValue) -> AbstractValue:
    return strings.code_points(ctx, s).at(ctx.objects.index(k))


@lowering(recipes.part)
def _part(
    ctx: Specialiser, s: AbstractValue, start: AbstractValue, stop: AbstractValue
) -> AbstractValue:
    first = ctx.objects.index(start)
    length = ctx.builder.apply("sub", ctx.objects.index(stop), first)
    return strings.span(ctx, s).part(ctx, first, length).value


@lowering(recipes.single)
def _single(ctx: Specialiser, s: AbstractValue, k: AbstractValue) -> AbstractValue:
    return strings.span(ctx, s).part(ctx, ctx.objects.index(k), integer(1)).value


@lowering(recipes.passes)
def _passes(
    ctx: Specialiser, s: AbstractValue, k: AbstractValue, test: AbstractValue
) -> AbstractValue:
    code, kind = strings.reader(ctx, s).code(ctx.objects.index(k)), strings.kind_of(s.shape)
    assert kind
    return abstract.number(bool, characters.passes(ctx, static(test), kind, code))


@lowering(recipes.occurs_at)
def _occurs_at(
    ctx: Specialiser, s: AbstractValue, k: AbstractValue, sub: AbstractValue
) -> AbstractValue:
    whole, wanted = strings.reader(ctx, s), strings.reader(ctx, sub)
    if not (isinstance(wanted.length, Const) and wanted.length.value <= _MOST_UNROLLED):
        return ctx.apply(recipes.matches, s, k, sub)
    start, apply = ctx.objects.index(k), ctx.builder.apply
    tests = (
        compare_codes(ctx, "eq", whole.code(apply("add", start, offset)), wanted.code(offset))
        for offset in map(integer, range(wanted.length.value))
    )
    return abstract.number(bool, functools.reduce(partial(apply, "and"), tests, TRUE))


@lowering(recipes.is_among)
def _is_among(ctx: Specialiser, wanted: AbstractValue, s: AbstractValue) -> AbstractValue:
    code, known, apply = ctx.objects.index(wanted), strings.literal(s), ctx.builder.apply
    if known is None or len(runs := _runs(known)) > _MOST_UNROLLED:
        return ctx.apply(recipes.has_code, s, whole_number(code))

    def is_within(run: range) -> Value:
        if len(run) == 1:
            return apply("eq", code, integer(run.start))
        offset = ctx.builder.convert(apply("sub", code, integer(run.start)), Type.U64)
        return apply("lt", offset, Const(len(run), Type.U64))

    return abstract.number(
        bool, functools.reduce(partial(apply, "or"), map(is_within, runs), FALSE)
    )


def _runs(string: str | bytes) -> list[range]:
    """Return its code points as ranges of consecutive ones."""
    codes = sorted(set(text.code_points(string).tolist()))
    groups = itertools.groupby(enumerate(codes), lambda pair: pair[1] - pair[0])
    runs = ([code for _, code in group] for _, group in groups)
    return [range(run[0], run[-1] + 1) for run in runs]
