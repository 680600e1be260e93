"""`int` and `float` of a string, and `str` and `bin` of an integer."""

from __future__ import annotations

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import integer
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Number, literal, whole_number
from liftgpu.specialise.core.registry import declare_recipes, lowering
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO
from liftgpu.specialise.library.text import building, strings
from liftgpu.specialise.library.text import numeral_recipes as recipes

_TEN = literal(10)

declare_recipes(recipes)


@lowering(recipes.fused)
def _fused(ctx: Specialiser, /, *operands: AbstractValue) -> AbstractValue:
    return abstract.number(float, ctx.builder.apply("fma", *(x.leaves[0] for x in operands)))


@lowering(int)
def _int(
    ctx: Specialiser, value: AbstractValue, /, base: AbstractValue = _TEN
) -> AbstractValue | None:
    if not strings.kind_of(value.shape):
        return None
    if base == _TEN and strings.reader(ctx, value).length == ONE:
        return ctx.apply(recipes.digit, value, whole_number(ZERO), base)
    return ctx.apply(recipes.parse_int, value, whole_number(ctx.objects.index(base, "a base of")))


@lowering(float)
def _float(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue | None:
    if not strings.kind_of(value.shape) or strings.literal(value) is not None:
        return None  # a constant, such as "inf", is read as the kernel is compiled
    return ctx.apply(recipes.parse_float, value)


def _is_integer(value: AbstractValue) -> bool:
    options = abstract.options(value.shape)
    return all(isinstance(x, Number) and NUMBERS[x.kind].is_integer for x in options)


def _spelt(ctx: Specialiser, number: AbstractValue, base: int, prefix: str) -> AbstractValue:
    end = integer(len(f"-{prefix}{np.base_repr(1 << 63, base)}"))
    out = building.blank(ctx, str, end)
    operands = map(whole_number, (end, ctx.objects.index(number), integer(base)))
    start = ctx.objects.index(ctx.apply(recipes.spell, out.value, *operands, literal(prefix)))
    return building.finished(ctx, out.part(ctx, start, ctx.builder.apply("sub", end, start)))


@lowering(str)
def _str(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    kind = value.shape.python_class()
    if kind is str:
        return value
    if kind is np.str_:  # whose `str` drops any nulls at its end
        return ctx.apply(str.rstrip, value, literal("\0"))
    if not _is_integer(value):
        raise Unsupported(f"`str` of {value.shape.describe()}")
    return _spelt(ctx, value, 10, "")


@lowering(bin)
def _bin(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    if not _is_integer(value):
        raise Unsupported(f"`bin` of {value.shape.describe()}")
    return _spelt(ctx, value, 2, "0b")
