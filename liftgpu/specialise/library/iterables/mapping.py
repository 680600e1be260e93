"""`np.vectorize` of vectors and `np.apply_along_axis` of matrices, within an iteration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.packing.read_set import volatile
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, whole_number
from liftgpu.specialise.core.guards import ClassGuard
from liftgpu.specialise.core.registry import declare_recipes, guard_for, lowering
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.iterables import mapping_recipes as recipes
from liftgpu.specialise.library.ndarrays import arrays

_Keywords = Mapping[str, AbstractValue]
_WITH_OPTIONS = "with options"

declare_recipes(recipes)


@dataclass(frozen=True)
class Vectorized(abstract.Compound):
    """An `np.vectorize` that an iteration makes, of the function that is its item."""

    def python_class(self) -> type:
        return np.vectorize


@lowering(np.vectorize)
def _vectorize(ctx: Specialiser, pyfunc: AbstractValue) -> AbstractValue:
    return abstract.compound(Vectorized, [pyfunc])


@guard_for(np.vectorize)
def _guard(_: object, vectorize: object) -> ClassGuard:
    return ClassGuard(np.vectorize)


@volatile
def _read_function(vectorize: Any, _: None) -> Any:
    return vectorize.pyfunc


@volatile
def _read_class(vectorize: Any, _: None) -> Any:
    """Return that of the result's elements, or None if the first call is to find it."""
    dtypes = vectorize.otypes
    if vectorize.signature or vectorize.excluded or vectorize.cache or len(dtypes or "d") != 1:
        return _WITH_OPTIONS
    return np.dtype(dtypes[0]).type if dtypes else None


@protocol.call.register(np.vectorize)
def _call(
    ctx: Specialiser, callee: AbstractValue, given: Sequence[AbstractValue], keywords: _Keywords
) -> AbstractValue:
    if isinstance(callee.shape, abstract.Given):
        function = ctx.inputs.get(_read_function, callee.shape.source, None, "pyfunc")
        kind = ctx.inputs.get(_read_class, callee.shape.source, None, "otypes")
    else:
        (function,), kind = abstract.parts(callee), NONE
    if keywords or static(kind) == _WITH_OPTIONS or ctx.builder.trapped:
        raise Unsupported("`np.vectorize` with options, with keywords, or with errors that raise")
    vectors = [x for x in given if not isinstance(x.shape, abstract.Number)]
    if not vectors or not all(arrays.is_array(x) and len(arrays.extents(x)) == 1 for x in vectors):
        raise Unsupported("`np.vectorize` of anything but vectors and numbers")
    (length,), _ = arrays.broadcast(ctx, vectors)
    return ctx.apply(recipes.vectorized, function, kind, whole_number(length), abstract.pack(given))


@lowering(np.apply_along_axis)
def _apply_along_axis(
    ctx: Specialiser,
    func1d: AbstractValue,
    axis: AbstractValue,
    arr: AbstractValue,
    *args: AbstractValue,
) -> AbstractValue:
    if (
        not arrays.is_array(arr)
        or len(arrays.extents(arr)) != 2
        or static(axis) not in range(-2, 2)
    ):
        raise Unsupported("`np.apply_along_axis` of anything but a matrix")
    is_by_rows = static(axis) % 2 == 1
    rows = arr if is_by_rows else ctx.apply(np.transpose, arr)
    out = ctx.apply(recipes.along_rows, func1d, rows, abstract.pack(args))
    if is_by_rows:
        return out
    return ctx.apply(np.moveaxis, out, abstract.literal(0), abstract.literal(-1))
