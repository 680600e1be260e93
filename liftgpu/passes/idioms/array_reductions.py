"""NumPy's functions and methods that reduce and multiply arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.model import Const, Value
from liftgpu.ir.types import NUMBERS
from liftgpu.passes import shapes
from liftgpu.passes.idioms import array_recipes as recipes
from liftgpu.passes.idioms import arrays, views
from liftgpu.passes.idioms.array_functions import result_kind
from liftgpu.passes.idioms.arrays import as_array, element, extents, kind_of
from liftgpu.passes.idioms.registry import idiom
from liftgpu.passes.idioms.views import ZERO
from liftgpu.passes.scalars import Raises, Scalars
from liftgpu.passes.shapes import Object, Static, literal, whole_number
from liftgpu.passes.walk import NONE, Walk, static

_ND: Any = np.ndarray
_NO = literal(False)


def along(m: Walk, a: Object, axes: Sequence[int], others: Sequence[Value]) -> Object:
    """The part that has these axes, at these indices of the others."""

    def how(parts: Sequence[Object], at: Sequence[Value]) -> Object:
        moving, fixed = iter(at), (x.leaves[0] for x in parts[1:])
        indices = [next(moving if k in axes else fixed) for k in range(len(at) + len(others))]
        return element(m, parts[0], indices)

    sizes = [extent for k, extent in enumerate(extents(a)) if k in axes]
    return arrays.unmade(m, kind_of(m, a), sizes, [a, *map(whole_number, others)], how)


def _wide(m: Walk, kind: type) -> type:
    """The class in which a sum is taken, since its order is not NumPy's."""
    if NUMBERS[kind].part.is_float:
        Scalars(m.builder, m.context.exact).inexact("one of NumPy's sums of floats")
        return np.complex128 if NUMBERS[kind].is_complex else np.float64
    return kind


def _zero(m: Walk, a: Object, kind: type) -> Object:
    is_complex = NUMBERS[kind_of(m, a)].is_complex
    return literal(_wide(m, np.complex128 if is_complex else kind)(0))


def _one(m: Walk, a: Object, kind: type) -> Object:
    if NUMBERS[kind].is_complex or kind is np.float16:
        raise Unsupported(f"a product of `{kind.__name__}`")
    return literal(kind(1))


def _first(m: Walk, a: Object, _: type) -> Object:
    for extent in extents(a):
        m.builder.check(m.builder.apply("lt", ZERO, extent))
    return element(m, a, [ZERO] * len(extents(a)))


def _own_zero(m: Walk, a: Object, kind: type) -> Object:
    if kind is np.float16:
        raise Unsupported("a median of halves")
    return literal(kind(0))


def _nothing(*_: object) -> Object:
    return NONE


def _reduced(
    m: Walk,
    real: Callable[..., Any],
    recipe: Callable[..., Any],
    start: Callable[[Walk, Object, type], Object],
    a: Object,
    axis: Object,
    keepdims: Object,
    *more: Object,
) -> Object:
    """The recipe gets an array, what `start` gives for it, and any `more`."""
    sizes = extents(a := as_array(m, a))
    kind = result_kind(m, real, a)

    def reduce(part: Object) -> Object:
        return m.objects.cast(m.apply(recipe, part, start(m, part, kind), *more), kind)

    keeps = static(keepdims)
    if axis == NONE and not keeps:
        return reduce(a)
    several = shapes.is_tuple(axis.shape) and recipe is not recipes.place_of_extreme
    given = list(map(static, shapes.parts(axis) if several else [axis]))
    given = list(range(len(sizes))) if axis == NONE else given
    if not all(type(k) is int and -len(sizes) <= k < len(sizes) for k in given):
        raise Raises
    if len(axes := sorted({k % len(sizes) for k in given})) < len(given):
        raise Raises
    places = [k for k in range(len(sizes)) if keeps or k not in axes]
    if not (kept := [views.ONE if k in axes else sizes[k] for k in places]):
        return reduce(a)
    for k in axes:
        m.builder.check(m.builder.apply("lt", ZERO, sizes[k]))

    def how(parts: Sequence[Object], at: Sequence[Value]) -> Object:
        others = [index for k, index in zip(places, at, strict=True) if k not in axes]
        return reduce(along(m, parts[0], axes, others))

    return arrays.made(m, arrays.unmade(m, kind, kept, [a], how))


def _reduction(name: str, recipe: Callable[..., Any], start: Any, *more: object) -> None:
    real, others = getattr(np, name), [Object(Static(x)) for x in more]

    def plain(m: Walk, a: Object, axis: Object = NONE, *, keepdims: Object = _NO) -> Object:
        return _reduced(m, real, recipe, start, a, axis, keepdims, *others)

    def with_ddof(
        m: Walk, a: Object, axis: Object = NONE, *, ddof: Object = NONE, keepdims: Object = _NO
    ) -> Object:
        return _reduced(m, real, recipe, start, a, axis, keepdims, *[ddof] * (ddof != NONE))

    methods = [getattr(_ND, name)] if callable(getattr(_ND, name, None)) and name != "ptp" else []
    idiom(real, *methods)(with_ddof if name in ("std", "var") else plain)


_reduction("sum", recipes.total, _zero)
_reduction("prod", recipes.product, _one)
_reduction("mean", recipes.mean, _zero)
_reduction("var", recipes.variance, _zero)
_reduction("std", recipes.deviation, _zero)
_reduction("median", recipes.median, _own_zero)
_reduction("ptp", recipes.spread, _nothing)
_reduction("any", recipes.any_true, _nothing)
_reduction("all", recipes.all_true, _nothing)
_reduction("count_nonzero", recipes.count_nonzero, _nothing)
_reduction("argmin", recipes.place_of_extreme, _first, operator.le)
_reduction("argmax", recipes.place_of_extreme, _first, operator.ge)
for _name in ("min", "amin"):
    _reduction(_name, recipes.extreme, _first, np.minimum)
for _name in ("max", "amax"):
    _reduction(_name, recipes.extreme, _first, np.maximum)


@idiom(np.linalg.norm)
def _norm(
    m: Walk, x: Object, ord: Object = NONE, axis: Object = NONE, keepdims: Object = _NO
) -> Object:
    if shapes.is_tuple(axis.shape) or (
        ord != NONE and axis == NONE and len(extents(as_array(m, x))) != 1
    ):
        raise Unsupported("a norm of a matrix")
    if ord.leaves and isinstance(ord.leaves[0], Const) and static(ord) not in (1, 2):
        raise Unsupported("a norm of this order")
    return _reduced(m, np.linalg.norm, recipes.norm, _zero, x, axis, keepdims, ord)


# Products


def _inner(m: Walk, a: Object, b: Object, kind: type) -> Object:
    wide = _wide(m, kind)

    def how(parts: Sequence[Object], at: Sequence[Value]) -> Object:
        return m.operate("mul", *(m.objects.cast(element(m, x, at), wide) for x in parts))

    terms = arrays.unmade(m, wide, extents(a), [a, b], how)
    return m.objects.cast(m.apply(recipes.total, terms, literal(wide(0))), kind)


@idiom(np.matmul, np.dot, _ND.dot)
def _dot(m: Walk, a: Object, b: Object, /) -> Object:
    a, b = as_array(m, a), as_array(m, b)
    left, right = extents(a), extents(b)
    if not {len(left), len(right)} <= {1, 2}:
        raise Unsupported("a product of arrays that are neither vectors nor matrices")
    kind, rows = result_kind(m, np.matmul, a, b), len(left) - 1
    arrays.check_same(m, left[-1], right[0])
    if not (sizes := [*left[:-1], *right[1:]]):
        return _inner(m, a, b, kind)

    def how(x: Sequence[Object], at: Sequence[Value]) -> Object:
        return _inner(m, along(m, x[0], [rows], at[:rows]), along(m, x[1], [0], at[rows:]), kind)

    return arrays.made(m, arrays.unmade(m, kind, sizes, [a, b], how))
