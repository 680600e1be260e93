"""What the parameters of a recipe accept, as annotations that `stands_for` reads.

Each annotation has a converter. That gets a call's argument, and returns what the recipe is to get,
or None if the recipe does not cover such an argument.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Annotated, Any

import numpy as np

from liftgpu.ir.core import Const
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Number, Static
from liftgpu.specialise.core.scalars import Num
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.ndarrays import arrays, strides

Converter = Callable[[Specialiser, AbstractValue], AbstractValue | None]

INTEGERS = frozenset(kind for kind, type in NUMBERS.items() if type.is_integer)
FLOATS = frozenset({float, np.float32, np.float64})
REALS = INTEGERS | FLOATS
BOOLS = frozenset(kind for kind, type in NUMBERS.items() if type is Type.BOOL)
COMPLEX = frozenset(kind for kind, type in NUMBERS.items() if type.is_complex)
_ANY_RANK = range(1, 65)


def array(kinds: Container[type], *ranks: int) -> Converter:
    """Accept what NumPy takes for an array of these classes, and of these ranks or else any."""

    def convert(ctx: Specialiser, value: AbstractValue) -> AbstractValue | None:
        if arrays.is_scalar(value) or isinstance(value.shape, Static):
            return None
        value = arrays.as_array(ctx, value)
        strides.require_plain(ctx, value, inherits_dtype=False)
        has_rank = len(arrays.extents(value)) in (ranks or _ANY_RANK)
        return value if has_rank and arrays.kind_of(ctx, value) in kinds else None

    return convert


def number(kinds: Container[type]) -> Converter:
    """Accept a number of these classes, as it is."""

    def convert(_: Specialiser, value: AbstractValue) -> AbstractValue | None:
        options = abstract.options(value.shape)
        return value if all(isinstance(x, Number) and x.kind in kinds for x in options) else None

    return convert


def numpy_number(kinds: Container[type]) -> Converter:
    """Accept a number of these classes, and give a Python number the dtype that `asarray` would."""

    def convert(ctx: Specialiser, value: AbstractValue) -> AbstractValue | None:
        if not number(kinds)(ctx, value):
            return None
        return ctx.objects.numeric(lambda _, x: Num(np.dtype(x.kind).type, x.value), "", value)

    return convert


def constant(*choices: object) -> Converter:
    """Accept one of these, if it is known as the loop is compiled."""

    def convert(_: Specialiser, value: AbstractValue) -> AbstractValue | None:
        is_literal = isinstance(value.shape, Number) and isinstance(value.leaves[0], Const)
        if not (is_literal or isinstance(value.shape, Static)):
            return None
        given = static(value)
        return value if any(type(x) is type(given) and x == given for x in choices) else None

    return convert


def pair(converter: Converter) -> Converter:
    """Accept two items that are listed one by one."""

    def convert(ctx: Specialiser, value: AbstractValue) -> AbstractValue | None:
        if not isinstance(value.shape, abstract.Tuple) or value.shape.kind not in (tuple, list):
            return None
        items = [x for part in abstract.parts(value) if (x := converter(ctx, part))]
        return abstract.pack(items) if len(items) == len(value.shape.items) == 2 else None

    return convert


def either(*converters: Converter) -> Converter:
    def convert(ctx: Specialiser, value: AbstractValue) -> AbstractValue | None:
        return next(filter(None, (converter(ctx, value) for converter in converters)), None)

    return convert


def optional(converter: Converter) -> Converter:
    return lambda ctx, value: value if value == NONE else converter(ctx, value)


Real = Annotated[Any, number(REALS)]
OptionalReal = Annotated[Any, optional(number(REALS))]
Integer = Annotated[Any, number(INTEGERS)]
OptionalInteger = Annotated[Any, optional(number(INTEGERS))]
Flag = Annotated[Any, constant(False, True)]
Axis = Annotated[Any, constant(None, *range(-8, 8))]

Vector = Annotated[Any, array(REALS, 1)]
OptionalVector = Annotated[Any, optional(array(REALS, 1))]
Matrix = Annotated[Any, array(REALS, 2)]
VectorOrMatrix = Annotated[Any, array(REALS, 1, 2)]
Array = Annotated[Any, array(REALS)]
RealOrVector = Annotated[Any, either(numpy_number(REALS), array(REALS, 1))]
RealOrArray = Annotated[Any, either(numpy_number(REALS), array(REALS))]
