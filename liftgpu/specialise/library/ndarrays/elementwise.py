"""Operators and ufuncs on whole arrays within an iteration, as lazy expressions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, Value
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import (
    AbstractValue,
    Number,
)
from liftgpu.specialise.core.functions import UFUNCS
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.ndarrays import complex_products, strides
from liftgpu.specialise.library.ndarrays.arrays import (
    Fit,
    as_array,
    as_view,
    broadcast,
    extents,
    fused_or_made,
    is_array,
    is_scalar,
    kind_of,
    made,
    result_kinds,
    stretched,
    tried,
    unmade,
)
from liftgpu.specialise.library.ndarrays.assignment import assign

_UFUNCS = {name: ufunc for ufunc, name in UFUNCS.items()} | {"pow": np.power}


def apply(
    ctx: Specialiser,
    real: Callable[..., Any],
    operands: Sequence[AbstractValue],
    lower: Callable[..., AbstractValue],
) -> AbstractValue:
    """`lower` does for single numbers what the `real` function does for arrays."""
    operands = [x if is_scalar(x) else as_array(ctx, x) for x in operands]
    if real in (np.multiply, np.square) and complex_products.are_complex(ctx, *operands):
        return _complex_product(ctx, operands[0], operands[-1], is_operator=False)
    kind, *others = result_kinds(ctx, real, operands)
    if others:
        k = next(k for k, x in enumerate(operands) if len(abstract.options(x.shape)) > 1)
        (result,) = ctx.paths.switch(
            abstract.cases(operands[k]),
            lambda x: [apply(ctx, real, [*operands[:k], x, *operands[k + 1 :]], lower)],
        )
        return result
    sizes, fits = broadcast(ctx, operands)

    for operand, own in zip(operands, fits, strict=True):
        if len(own) < len(sizes) or Fit.STRETCHED in own:
            ctx.spare(operand)

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        pairs = zip(parts, fits, strict=True)
        return ctx.objects.cast(lower(*(stretched(ctx, x, at, fit) for x, fit in pairs)), kind)

    if not sizes:
        return how(operands, ())
    if any(map(is_scalar, operands)):  # for the checks on those, as that an int fits
        ones = [x if is_scalar(x) else abstract.literal(kind_of(ctx, x)(1)) for x in operands]
        ctx.objects.cast(lower(*ones), kind)
    whole = list(filter(is_array, operands))
    if real is np.round:
        strides.require_c_order(ctx, operands[0], "`round`")
    result = strides.store(
        ctx, unmade(ctx, kind, sizes, operands, how), strides.iterated(ctx, whole)
    )
    for operand in whole:
        strides.check_elision(ctx, operand, result)
    raises = real in (np.power, operator.pow) and NUMBERS[kind].is_integer and is_array(operands[1])
    return made(ctx, result) if raises else fused_or_made(ctx, result)


def operate(
    ctx: Specialiser, name: str, operands: Sequence[AbstractValue], in_place: bool
) -> AbstractValue:
    if name == "matmul":
        if in_place:
            raise Unsupported("`@=`")
        return ctx.apply(np.matmul, *operands)
    ufunc, lower = _UFUNCS[name], partial(ctx.apply, _UFUNCS[name])
    if name == "pow" and is_array(operands[0]) and kind_of(ctx, operands[0]) is np.bool_:
        raise Unsupported("a power of bools")
    if name == "pow" and operands[1] in (abstract.literal(2), abstract.literal(2.0)):
        lower = partial(_squared, ctx)
        if complex_products.are_complex(ctx, operands[0]):
            if operands[1] != abstract.literal(2):  # which only some versions take for a square
                raise Unsupported("a complex array to the power `2.0`")
            ufunc, operands = np.multiply, [operands[0]] * 2
    elif name == "mul" and not in_place and complex_products.are_complex(ctx, *operands):
        a, b = (x if is_scalar(x) else as_array(ctx, x) for x in operands)
        return _complex_product(ctx, a, b, is_operator=True)
    if not (in_place and is_array(operands[0])):
        return apply(ctx, ufunc, operands, lower)
    target = as_view(ctx, operands[0])
    operands = [x if is_scalar(x) else as_array(ctx, x) for x in operands]
    if len(extents(operands[1])) > len(target.axes):
        raise Raises
    result_kinds(ctx, _in_place(ufunc), operands)
    (_,) = ctx.split([apply(ctx, ufunc, operands, lower)], lambda x: [assign(ctx, target, *x)])
    return operands[0]


def _complex_product(
    ctx: Specialiser, a: AbstractValue, b: AbstractValue, is_operator: bool
) -> AbstractValue:
    (kind,) = result_kinds(ctx, np.multiply, [a, b])
    complex_products.check_vectorised(ctx, kind, a, b)
    swapped = complex_products.is_swapped(ctx, kind, a, b) if is_operator else FALSE
    operands = a, b, abstract.number(bool, swapped)
    return apply(ctx, _in_either_order, operands, partial(complex_products.multiply, ctx, kind))


def _in_either_order(a: Any, b: Any, _: bool) -> Any:
    return np.multiply(a, b)


@functools.cache
def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda a, b: ufunc(a, b, out=a)


def _squared(ctx: Specialiser, base: AbstractValue, two: AbstractValue) -> AbstractValue:
    """Multiply the base by itself, which is what `** 2` does for an array."""
    base = ctx.objects.cast(
        base,
        tried(
            np.power, *((x.shape.kind, None) for x in (base, two) if isinstance(x.shape, Number))
        ),
    )
    return ctx.apply(np.multiply, base, base)
