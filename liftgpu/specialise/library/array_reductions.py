"""NumPy's functions and methods that reduce and multiply arrays."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.registry import idiom
from liftgpu.specialise.core.scalars import Raises, Scalars
from liftgpu.specialise.core.shapes import Object, Static, Storage, literal
from liftgpu.specialise.core.walk import NONE, Walk, static
from liftgpu.specialise.library import array_recipes as recipes
from liftgpu.specialise.library import arrays, strides, summation
from liftgpu.specialise.library.array_functions import result_kind
from liftgpu.specialise.library.arrays import along, as_array, element, extents, kind_of
from liftgpu.specialise.library.views import ONE, ZERO

_ND: Any = np.ndarray
_NO, _NONE_LOST = literal(False), literal(0)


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


@dataclass(frozen=True)
class _Reduction:
    """Of an array along some of its axes."""

    m: Walk
    a: Object
    axes: Sequence[int]
    keeps: bool  # those axes, with one element

    @staticmethod
    def of(m: Walk, a: Object, axis: Object, keepdims: Object) -> _Reduction:
        rank = len(extents(a := as_array(m, a)))
        given = list(map(static, shapes.parts(axis) if shapes.is_tuple(axis.shape) else [axis]))
        given = list(range(rank)) if axis == NONE else given
        if not all(type(k) is int and -rank <= k < rank for k in given):
            raise Raises
        if len(axes := sorted({k % rank for k in given})) < len(given):
            raise Raises
        return _Reduction(m, a, axes, bool(static(keepdims)))

    @property
    def places(self) -> list[int]:
        """The axes that the result has."""
        return [k for k in range(len(extents(self.a))) if self.keeps or k not in self.axes]

    def count(self) -> Object:
        """Of the elements behind each result. Of none, NumPy warns."""
        m, lengths = self.m, extents(self.a)
        for k in self.axes:
            m.builder.check(m.builder.apply("lt", ZERO, lengths[k]))
        factors = (lengths[k] for k in self.axes)
        return shapes.number(
            np.intp, functools.reduce(partial(m.builder.apply, "mul"), factors, ONE)
        )

    def results(
        self, kind: type, reduce: Callable[[Sequence[Value]], Object], in_c_order: bool = False
    ) -> Object:
        """A number or an array. `reduce` gets the indices along the axes that are not reduced."""
        m, places, lengths = self.m, self.places, extents(self.a)
        if not places:
            return m.objects.cast(reduce(()), kind)

        def how(_: Sequence[Object], at: Sequence[Value]) -> Object:
            others = [index for k, index in zip(places, at, strict=True) if k not in self.axes]
            return m.objects.cast(reduce(others), kind)

        sizes = [ONE if k in self.axes else lengths[k] for k in places]
        result = arrays.unmade(m, kind, sizes, [self.a], how)
        if not in_c_order and len(places) > 1 and (source := strides.iterated(m, [self.a])):
            order = tuple(places.index(k) for k in source.order if k in places)
            strides.store(m, result, Storage(order))
        return arrays.made(m, result)

    def total(self, kind: type, others: Sequence[Value]) -> Object:
        """One of the sums, taken in this class."""
        m, own = self.m, NUMBERS[kind_of(self.m, self.a)]
        is_exact = not own.part.is_float and (own.dtype.itemsize <= 2 or NUMBERS[kind].is_integer)
        if is_exact:  # in any order
            return m.apply(recipes.total, along(m, self.a, self.axes, others), literal(kind(0)))
        return summation.total(m, self.a, self.axes, others, kind)


def _reduction(name: str, recipe: Callable[..., Any], start: Any, *more: object) -> None:
    """The recipe gets an array, what `start` gives for it, and any `more`."""
    real, arguments = getattr(np, name), [Object(Static(x)) for x in more]
    is_search = recipe is recipes.place_of_extreme

    def lower(m: Walk, a: Object, axis: Object = NONE, *, keepdims: Object = _NO) -> Object:
        if is_search and shapes.is_tuple(axis.shape):
            raise Raises
        reduction = _Reduction.of(m, a, axis, keepdims)
        kind, axes = result_kind(m, real, a := reduction.a), reduction.axes
        if reduction.places:
            reduction.count()
        if name == "median" and len(reduction.places) > 1:
            strides.require_c_order(m, a, "a median")
        if name == "prod" and len(axes) > 1 and NUMBERS[kind].is_float:
            strides.track(m)
            storage = strides.iterated(m, [a])
            assert storage
            axes = [k for k in storage.order if k in axes]

        def reduce(others: Sequence[Value]) -> Object:
            part = along(m, a, axes, others)
            return m.apply(recipe, part, start(m, part, kind), *arguments)

        return reduction.results(kind, reduce, in_c_order=is_search)

    methods = [getattr(_ND, name)] if callable(getattr(_ND, name, None)) and name != "ptp" else []
    idiom(real, *methods)(lower)


_reduction("prod", recipes.product, _one)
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


# Sums, with every step in the class that NumPy takes it in


@idiom(np.sum, _ND.sum)
def _sum(m: Walk, a: Object, axis: Object = NONE, *, keepdims: Object = _NO) -> Object:
    reduction = _Reduction.of(m, a, axis, keepdims)
    kind = result_kind(m, np.sum, reduction.a)
    return reduction.results(kind, partial(reduction.total, kind))


@idiom(np.mean, _ND.mean)
def _mean(m: Walk, a: Object, axis: Object = NONE, *, keepdims: Object = _NO) -> Object:
    reduction = _Reduction.of(m, a, axis, keepdims)
    kind, count = result_kind(m, np.mean, reduction.a), reduction.count()
    working = np.float32 if kind is np.float16 else kind

    def mean(others: Sequence[Value]) -> Object:
        quotient = m.operate("div", reduction.total(working, others), count)
        return m.objects.cast(quotient, working) if reduction.places else quotient

    return reduction.results(kind, mean)


def _variance(
    rooted: bool,
    m: Walk,
    a: Object,
    axis: Object = NONE,
    *,
    ddof: Object = _NONE_LOST,
    keepdims: Object = _NO,
) -> Object:
    reduction = _Reduction.of(m, a, axis, keepdims)
    a, count = reduction.a, reduction.count()
    working, kind = result_kind(m, np.mean, a), result_kind(m, np.var, a)
    if not shapes.is_number(ddof.shape):
        raise Unsupported(f"{shapes.describe(ddof.shape)} as `ddof`")
    freedom = m.operate("sub", count, ddof)
    m.builder.check(m.truth(m.operate("gt", freedom, literal(0))))

    def variance(others: Sequence[Value]) -> Object:
        mean = m.objects.cast(m.operate("div", reduction.total(working, others), count), working)
        squares = _squares(m, a, kind, lambda x: m.operate("sub", m.objects.cast(x, working), mean))
        total = replace(reduction, a=squares).total(kind, others)
        quotient = m.objects.cast(m.operate("div", total, freedom), kind)
        return m.apply(np.sqrt, quotient) if rooted else quotient

    return reduction.results(kind, variance)


idiom(np.var, _ND.var)(partial(_variance, False))
idiom(np.std, _ND.std)(partial(_variance, True))


def _squares(m: Walk, a: Object, kind: type, function: Callable[[Object], Object]) -> Object:
    """The squared absolute values of a function of each element, as a ufunc would store them."""
    squares = arrays.mapped(m, kind, a, lambda x: m.apply(recipes.squared, function(x)))
    return strides.store(m, squares, strides.iterated(m, [a]))


@idiom(np.linalg.norm)
def _norm(
    m: Walk, x: Object, ord: Object = NONE, axis: Object = NONE, keepdims: Object = _NO
) -> Object:
    x = as_array(m, x)
    if shapes.is_tuple(axis.shape) or (ord != NONE and axis == NONE and len(extents(x)) != 1):
        raise Unsupported("a norm of a matrix")
    if ord.leaves and isinstance(ord.leaves[0], Const) and static(ord) not in (1, 2):
        raise Unsupported("a norm of this order")
    if not NUMBERS[kind_of(m, x)].part.is_float:
        x = m.apply(np.array, x, Object(Static(float)))
    return m.apply(recipes.norm, x, ord, axis, keepdims)


@idiom(recipes.euclidean_norm)
def _euclidean_norm(m: Walk, x: Object, axis: Object, keepdims: Object) -> Object:
    """With no axis it is a dot product. Either way the squares overflow as NumPy's do."""
    reduction = _Reduction.of(m, x, axis, keepdims)
    x, kind = reduction.a, result_kind(m, np.linalg.norm, reduction.a)
    if axis == NONE:
        working = np.float32 if kind is np.float16 else kind_of(m, x)
        squares = _squares(m, x, np.float64, lambda number: m.objects.cast(number, working))
        total = m.objects.cast(_in_any_order(m, squares, np.float64), kind)
        return reduction.results(kind, lambda _: m.apply(np.sqrt, total))
    if NUMBERS[kind_of(m, x)].is_complex:  # NumPy may fuse the steps of the products
        Scalars(m.builder, m.context.exact).inexact("a norm of complex numbers")
    reduction = replace(reduction, a=_squares(m, x, kind, lambda number: number))
    return reduction.results(kind, lambda others: m.apply(np.sqrt, reduction.total(kind, others)))


# Products


def _in_any_order(m: Walk, terms: Object, kind: type) -> Object:
    """A sum whose order NumPy leaves to its BLAS. Floats are added in double precision."""
    if NUMBERS[kind].part.is_float:
        Scalars(m.builder, m.context.exact).inexact("a dot product of floats")
        kind = np.complex128 if NUMBERS[kind].is_complex else np.float64
    return m.apply(recipes.total, terms, literal(kind(0)))


def _inner(m: Walk, a: Object, b: Object, kind: type) -> Object:
    working = np.float32 if kind is np.float16 else kind

    def how(parts: Sequence[Object], at: Sequence[Value]) -> Object:
        return m.operate("mul", *(m.objects.cast(element(m, x, at), working) for x in parts))

    total = _in_any_order(m, arrays.unmade(m, working, extents(a), [a, b], how), kind)
    if NUMBERS[kind].part is Type.F64:  # in another order, the sum might not have overflowed
        m.builder.check(m.builder.apply("not", m.truth(m.apply(np.isinf, total))))
    return m.objects.cast(total, kind)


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
