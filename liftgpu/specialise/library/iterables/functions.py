"""The functions of `itertools`."""

from __future__ import annotations

import itertools

import numpy as np

from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.registry import declare_recipes, lowering
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.iterables import recipes

declare_recipes(recipes)


@lowering(itertools.starmap)
def _starmap(ctx: Specialiser, function: AbstractValue, items: AbstractValue, /) -> AbstractValue:
    return ctx.apply(recipes.starmap, function, items)


@lowering(np.fromiter)
def _fromiter(
    ctx: Specialiser,
    items: AbstractValue,
    /,
    dtype: AbstractValue,
    count: AbstractValue | None = None,
) -> AbstractValue:
    if count:
        return ctx.apply(recipes.from_the_first, items, dtype, count)
    return ctx.apply(recipes.from_iterable, items, dtype)
