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
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Static, Storage, literal
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises, Scalars
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.ndarrays import array_recipes as recipes
from liftgpu.specialise.library.ndarrays import arrays, strides, summation
from liftgpu.specialise.library.ndarrays.array_functions import result_kind
from liftgpu.specialise.library.ndarrays.arrays import along, as_array, element, extents, kind_of
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO

_ND: Any = np.ndarray
_NO, _NONE_LOST = literal(False), literal(0)


def _one(ctx: Specialiser, a: AbstractValue, kind: type) -> AbstractValue:
    if NUMBERS[kind].is_complex or kind is np.float16:
        raise Unsupported(f"a product of `{kind.__name__}`")
    return literal(kind(1))


def _first(ctx: Specialiser, a: AbstractValue, _: type) -> AbstractValue:
    for extent in extents(a):
        ctx.builder.check(ctx.builder.apply("lt", ZERO, extent))
    return element(ctx, a, [ZERO] * len(extents(a)))


def _own_zero(ctx: Specialiser, a: AbstractValue, kind: type) -> AbstractValue:
    if kind is np.float16:
        raise Unsupported("a median of halves")
    return literal(kind(0))


def _nothing(*_: object) -> AbstractValue:
    return NONE


@dataclass(frozen=True)
class _Reduction:
    """A reduction of an array along some of its axes."""

    ctx: Specialiser
    a: AbstractValue
    axes: Sequence[int]
    keeps: bool  # those axes, with one element

    @staticmethod
    def of(
        ctx: Specialiser, a: AbstractValue, axis: AbstractValue, keepdims: AbstractValue
    ) -> _Reduction:
        rank = len(extents(a := as_array(ctx, a)))
        ctx.spare(a)  # since math functions are not vectorised within a reduction
        given = list(map(static, abstract.parts(axis) if abstract.is_tuple(axis.shape) else [axis]))
        given = list(range(rank)) if axis == NONE else given
        if not all(type(k) is int and -rank <= k < rank for k in given):
            raise Raises
        if len(axes := sorted({k % rank for k in given})) < len(given):
            raise Raises
        return _Reduction(ctx, a, axes, bool(static(keepdims)))

    @property
    def places(self) -> list[int]:
        """The axes that the result has."""
        return [k for k in range(len(extents(self.a))) if self.keeps or k not in self.axes]

    def count(self) -> AbstractValue:
        """Count the elements behind each result. If there are none, NumPy warns."""
        ctx, lengths = self.ctx, extents(self.a)
        for k in self.axes:
            ctx.builder.check(ctx.builder.apply("lt", ZERO, lengths[k]))
        factors = (lengths[k] for k in self.axes)
        return abstract.number(
            np.intp, functools.reduce(partial(ctx.builder.apply, "mul"), factors, ONE)
        )

    def results(
        self,
        kind: type,
        reduce: Callable[[Sequence[Value]], AbstractValue],
        in_c_order: bool = False,
    ) -> AbstractValue:
        """A number or an array. `reduce` gets the indices along the axes that are not reduced."""
        ctx, places, lengths = self.ctx, self.places, extents(self.a)
        if not places:
            return ctx.objects.cast(reduce(()), kind)

        def how(_: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
            others = [index for k, index in zip(places, at, strict=True) if k not in self.axes]
            return ctx.objects.cast(reduce(others), kind)

        sizes = [ONE if k in self.axes else lengths[k] for k in places]
        result = arrays.unmade(ctx, kind, sizes, [self.a], how)
        if not in_c_order and len(places) > 1 and (source := strides.iterated(ctx, [self.a])):
            order = tuple(places.index(k) for k in source.order if k in places)
            strides.store(ctx, result, Storage(order))
        return arrays.made(ctx, result)

    def total(self, kind: type, others: Sequence[Value]) -> AbstractValue:
        """One of the sums, taken in this class."""
        ctx, own = self.ctx, NUMBERS[kind_of(self.ctx, self.a)]
        is_exact = not own.part.is_float and (own.dtype.itemsize <= 2 or NUMBERS[kind].is_integer)
        if is_exact:  # in any order
            return ctx.apply(recipes.total, along(ctx, self.a, self.axes, others), literal(kind(0)))
        return summation.total(ctx, self.a, self.axes, others, kind)


def _reduction(name: str, recipe: Callable[..., Any], start: Any, *more: object) -> None:
    """The recipe gets an array, what `start` gives for it, and any `more`."""
    real, arguments = getattr(np, name), [AbstractValue(Static(x)) for x in more]
    is_search = recipe is recipes.place_of_extreme

    def lower(
        ctx: Specialiser,
        a: AbstractValue,
        axis: AbstractValue = NONE,
        *,
        keepdims: AbstractValue = _NO,
    ) -> AbstractValue:
        if is_search and abstract.is_tuple(axis.shape):
            raise Raises
        reduction = _Reduction.of(ctx, a, axis, keepdims)
        kind, axes = result_kind(ctx, real, a := reduction.a), reduction.axes
        if reduction.places:
            reduction.count()
        if name == "median" and len(reduction.places) > 1:
            strides.require_c_order(ctx, a, "a median")
        if name == "prod" and len(axes) > 1 and NUMBERS[kind].is_float:
            strides.track(ctx)
            storage = strides.iterated(ctx, [a])
            assert storage
            axes = [k for k in storage.order if k in axes]

        def reduce(others: Sequence[Value]) -> AbstractValue:
            part = along(ctx, a, axes, others)
            with arrays.unordered(ctx, recipe is recipes.extreme):
                return ctx.apply(recipe, part, start(ctx, part, kind), *arguments)

        return reduction.results(kind, reduce, in_c_order=is_search)

    methods = [getattr(_ND, name)] if callable(getattr(_ND, name, None)) and name != "ptp" else []
    lowering(real, *methods)(lower)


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


@lowering(np.sum, _ND.sum)
def _sum(
    ctx: Specialiser, a: AbstractValue, axis: AbstractValue = NONE, *, keepdims: AbstractValue = _NO
) -> AbstractValue:
    reduction = _Reduction.of(ctx, a, axis, keepdims)
    kind = result_kind(ctx, np.sum, reduction.a)
    return reduction.results(kind, partial(reduction.total, kind))


@lowering(np.mean, _ND.mean)
def _mean(
    ctx: Specialiser, a: AbstractValue, axis: AbstractValue = NONE, *, keepdims: AbstractValue = _NO
) -> AbstractValue:
    reduction = _Reduction.of(ctx, a, axis, keepdims)
    kind, count = result_kind(ctx, np.mean, reduction.a), reduction.count()
    working = np.float32 if kind is np.float16 else kind

    def mean(others: Sequence[Value]) -> AbstractValue:
        quotient = ctx.operate("div", reduction.total(working, others), count)
        return ctx.objects.cast(quotient, working) if reduction.places else quotient

    return reduction.results(kind, mean)


def _variance(
    rooted: bool,
    ctx: Specialiser,
    a: AbstractValue,
    axis: AbstractValue = NONE,
    *,
    ddof: AbstractValue = _NONE_LOST,
    keepdims: AbstractValue = _NO,
) -> AbstractValue:
    reduction = _Reduction.of(ctx, a, axis, keepdims)
    a, count = reduction.a, reduction.count()
    working, kind = result_kind(ctx, np.mean, a), result_kind(ctx, np.var, a)
    if not abstract.is_number(ddof.shape):
        raise Unsupported(f"{ddof.shape.describe()} as `ddof`")
    freedom = ctx.operate("sub", count, ddof)
    ctx.builder.check(ctx.truth(ctx.operate("gt", freedom, literal(0))))

    def variance(others: Sequence[Value]) -> AbstractValue:
        mean = ctx.objects.cast(
            ctx.operate("div", reduction.total(working, others), count), working
        )
        squares = _squares(
            ctx, a, kind, lambda x: ctx.operate("sub", ctx.objects.cast(x, working), mean)
        )
        total = replace(reduction, a=squares).total(kind, others)
        quotient = ctx.objects.cast(ctx.operate("div", total, freedom), kind)
        return ctx.apply(np.sqrt, quotient) if rooted else quotient

    return reduction.results(kind, variance)


lowering(np.var, _ND.var)(partial(_variance, False))
lowering(np.std, _ND.std)(partial(_variance, True))


def _squares(
    ctx: Specialiser,
    a: AbstractValue,
    kind: type,
    function: Callable[[AbstractValue], AbstractValue],
) -> AbstractValue:
    """The squared absolute values of a function of each element, as a ufunc would store them."""
    squares = arrays.mapped(ctx, kind, a, lambda x: ctx.apply(recipes.squared, function(x)))
    return strides.store(ctx, squares, strides.iterated(ctx, [a]))


@lowering(np.linalg.norm)
def _norm(
    ctx: Specialiser,
    x: AbstractValue,
    ord: AbstractValue = NONE,
    axis: AbstractValue = NONE,
    keepdims: AbstractValue = _NO,
) -> AbstractValue:
    x = as_array(ctx, x)
    if abstract.is_tuple(axis.shape) or (ord != NONE and axis == NONE and len(extents(x)) != 1):
        raise Unsupported("a norm of a matrix")
    if ord.leaves and isinstance(ord.leaves[0], Const) and static(ord) not in (1, 2):
        raise Unsupported("a norm of this order")
    if not NUMBERS[kind_of(ctx, x)].part.is_float:
        x = ctx.apply(np.array, x, AbstractValue(Static(float)))
    return ctx.apply(recipes.norm, x, ord, axis, keepdims)


@lowering(recipes.euclidean_norm)
def _euclidean_norm(
    ctx: Specialiser, x: AbstractValue, axis: AbstractValue, keepdims: AbstractValue
) -> AbstractValue:
    """Lower a norm, whose squares overflow as NumPy's do. With no axis it is a dot product."""
    reduction = _Reduction.of(ctx, x, axis, keepdims)
    x, kind = reduction.a, result_kind(ctx, np.linalg.norm, reduction.a)
    if axis == NONE:
        working = np.float32 if kind is np.float16 else kind_of(ctx, x)
        squares = _squares(ctx, x, np.float64, lambda number: ctx.objects.cast(number, working))
        total = ctx.objects.cast(_in_any_order(ctx, squares, np.float64), kind)
        return reduction.results(kind, lambda _: ctx.apply(np.sqrt, total))
    if NUMBERS[kind_of(ctx, x)].is_complex:  # NumPy may fuse the steps of the products
        Scalars(ctx.builder, ctx.context.exact).inexact("a norm of complex numbers")
    reduction = replace(reduction, a=_squares(ctx, x, kind, lambda number: number))
    return reduction.results(kind, lambda others: ctx.apply(np.sqrt, reduction.total(kind, others)))


# Products


def _in_any_order(ctx: Specialiser, terms: AbstractValue, kind: type) -> AbstractValue:
    """A sum whose order NumPy leaves to its BLAS. Floats are added in double precision."""
    arrays.in_bulk(ctx, "product")
    if NUMBERS[kind].part.is_float:
        Scalars(ctx.builder, ctx.context.exact).inexact("a dot product of floats")
        kind = np.complex128 if NUMBERS[kind].is_complex else np.float64
    with arrays.unordered(ctx):
        return ctx.apply(recipes.total, terms, literal(kind(0)))


def _inner(ctx: Specialiser, a: AbstractValue, b: AbstractValue, kind: type) -> AbstractValue:
    working = np.float32 if kind is np.float16 else kind

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        return ctx.operate("mul", *(ctx.objects.cast(element(ctx, x, at), working) for x in parts))

    return sum_of_products(ctx, arrays.unmade(ctx, working, extents(a), [a, b], how), kind)


def sum_of_products(ctx: Specialiser, terms: AbstractValue, kind: type) -> AbstractValue:
    total = _in_any_order(ctx, terms, kind)
    if NUMBERS[kind].part is Type.F64:  # in another order, the sum might not have overflowed
        ctx.builder.check(ctx.builder.apply("not", ctx.truth(ctx.apply(np.isinf, total))))
    return ctx.objects.cast(total, kind)


@lowering(np.matmul, np.dot, _ND.dot)
def _dot(ctx: Specialiser, a: AbstractValue, b: AbstractValue, /) -> AbstractValue:
    result = product(ctx, as_array(ctx, a), as_array(ctx, b))
    return arrays.made(ctx, result) if arrays.is_array(result) else result


def product(ctx: Specialiser, a: AbstractValue, b: AbstractValue) -> AbstractValue:
    """Return a number, or an array whose elements have to be stored at once."""
    left, right = extents(a), extents(b)
    if not {len(left), len(right)} <= {1, 2}:
        raise Unsupported("a product of arrays that are neither vectors nor matrices")
    kind, rows = result_kind(ctx, np.matmul, a, b), len(left) - 1
    arrays.check_same(ctx, left[-1], right[0])
    if not (sizes := [*left[:-1], *right[1:]]):
        return _inner(ctx, a, b, kind)

    def how(x: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        return _inner(
            ctx, along(ctx, x[0], [rows], at[:rows]), along(ctx, x[1], [0], at[rows:]), kind
        )

    arrays.in_bulk(ctx, "product")
    return arrays.unmade(ctx, kind, sizes, [a, b], how)
