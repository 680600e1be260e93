"""NumPy's functions and methods that make and rearrange arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import TRUE, Value
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.arithmetic import python_int
from liftgpu.specialise.core.library import METHODS
from liftgpu.specialise.core.registry import idiom
from liftgpu.specialise.core.scalars import Raises, Scalars
from liftgpu.specialise.core.shapes import Number, Object, Static, Storage, literal, whole_number
from liftgpu.specialise.core.walk import NONE, Walk, static
from liftgpu.specialise.library import array_recipes as recipes
from liftgpu.specialise.library import arrays, strides, views
from liftgpu.specialise.library.arrays import as_array, element, extents, kind_of
from liftgpu.specialise.library.loops import each
from liftgpu.specialise.library.views import ZERO, Layout

_ND: Any = np.ndarray
_EMPTY: Any = np.empty
_FLOAT, _YES = Object(Static(float)), literal(True)
_ANYTHING = Object(Static(_EMPTY))  # what an empty array is full of


def _dtype(value: Object) -> type | None:
    if isinstance(value.shape, shapes.DType):
        return value.shape.kind
    if value == NONE:
        return None
    named = value.shape.value if isinstance(value.shape, Static) else None
    kind = np.sctypeDict.get(named) if isinstance(named, str) else named
    if isinstance(kind, type) and kind in NUMBERS:
        element: type = np.dtype(kind).type
        return element
    raise Unsupported("a dtype that is not a class of numbers")


def result_kind(m: Walk, function: Callable[..., Any], *operands: Object) -> type:
    kind, *others = arrays.result_kinds(m, function, operands)
    if others:
        raise Unsupported("an array whose dtype depends on the path")
    return kind


# Making arrays


def _filled(m: Walk, lengths: Sequence[Value], value: Object, kind: type | None) -> Object:
    if value is _ANYTHING:
        return arrays.assign(
            m, views.allocate(m, kind or np.float64, lengths, unset=True), literal(0)
        )
    if not shapes.is_number(value.shape):
        raise Unsupported(f"an array full of {shapes.describe(value.shape)}")
    target = views.allocate(m, kind or result_kind(m, np.array, value), lengths)
    return arrays.assign(m, target, value)


@idiom(np.full)
def _full(m: Walk, shape: Object, fill_value: Object, dtype: Object = NONE) -> Object:
    sizes = shapes.parts(shape) if isinstance(shape.shape, shapes.Tuple) else [shape]
    return _filled(m, arrays.lengths_from(m, sizes), fill_value, _dtype(dtype))


@idiom(np.full_like)
def _full_like(m: Walk, a: Object, fill_value: Object, dtype: Object = NONE) -> Object:
    a = as_array(m, a)
    lengths = [views.length(m, n) for n in extents(a)]
    strides.require_plain(m, a)
    filled = _filled(m, lengths, fill_value, _dtype(dtype) or kind_of(m, a))
    return strides.store(m, filled, strides.like(m, a))


def _blank(value: Object, m: Walk, shape: Object, dtype: Object = NONE) -> Object:
    return _full(m, shape, value, _FLOAT if dtype == NONE else dtype)


def _blank_like(value: Object, m: Walk, a: Object, /, dtype: Object = NONE) -> Object:
    return _full_like(m, a, value, dtype)


idiom(np.empty)(partial(_blank, _ANYTHING))
idiom(np.zeros)(partial(_blank, literal(0)))
idiom(np.ones)(partial(_blank, literal(1)))
idiom(np.empty_like)(partial(_blank_like, _ANYTHING))
idiom(np.zeros_like)(partial(_blank_like, literal(0)))
idiom(np.ones_like)(partial(_blank_like, literal(1)))


@idiom(np.array)
def _array(m: Walk, a: Object, /, dtype: Object = NONE) -> Object:
    was_array, kind = isinstance(a.shape, shapes.View | shapes.Lazy | shapes.Buffer), _dtype(dtype)
    a = as_array(m, a, kind)
    if not was_array:
        return a
    if not kind:
        strides.require_plain(m, a, inherits_class=False)
    return _copied(m, a, kind or kind_of(m, a), strides.like(m, a))


def _copied(m: Walk, a: Object, kind: type, storage: Storage | None) -> Object:
    def how(operands: Sequence[Object], at: Sequence[Value]) -> Object:
        return arrays.converted(m, element(m, operands[0], at), kind)

    if not extents(a):
        raise Unsupported("an array with no axes")
    return arrays.lazy(m, kind, extents(a), [a], how, storage)


@idiom(_ND.astype)
def _astype(m: Walk, a: Object, /, dtype: Object) -> Object:
    strides.require_plain(m, a, inherits_dtype=False)
    return _array(m, a, _FLOAT if dtype == NONE else dtype)


@idiom(np.copy)
def _copy(m: Walk, a: Object, /) -> Object:
    return _array(m, a)


@idiom(_ND.copy)
def _copy_method(m: Walk, a: Object, /) -> Object:
    """Unlike the function, it gives C order."""
    strides.require_plain(m, a)
    return _copied(m, as_array(m, a), kind_of(m, a), None)


@idiom(np.asarray)
def _asarray(m: Walk, a: Object, /, dtype: Object = NONE) -> Object:
    a = as_array(m, a, kind := _dtype(dtype))
    same = kind is None or np.dtype(kind) == np.dtype(kind_of(m, a))
    return a if same else _array(m, a, dtype)


@idiom(np.arange)
def _arange(m: Walk, /, *ends: Object) -> Object:
    if not all({Number(int), Number(np.int64)}.issuperset(shapes.options(x.shape)) for x in ends):
        raise Unsupported("`np.arange` of anything but ints")
    return as_array(m, m.apply(range, *ends), np.int64)


@idiom(np.linspace)
def _linspace(m: Walk, start: Object, stop: Object, num: Object, endpoint: Object = _YES) -> Object:
    if result_kind(m, np.linspace, start, stop) is not np.float64:
        raise Unsupported("`np.linspace` of anything but doubles")
    s, (count,), closed = Scalars(m.builder), arrays.lengths_from(m, [num]), static(endpoint)
    ends = [m.objects.cast(x, np.float64) for x in (start, stop)]
    last = s.apply("sub", count, 1) if closed else count
    step = m.operate("div", m.operate("sub", ends[1], ends[0]), whole_number(last))
    # NumPy takes another way with fewer points, and with a step of zero.
    m.builder.check(s.apply("lt", 0, last))
    m.builder.check(m.truth(step))

    def how(parts: Sequence[Object], at: Sequence[Value]) -> Object:
        first, end, stride, final = parts
        point = m.operate("add", m.operate("mul", whole_number(at[0]), stride), first)
        return shapes.choose(
            m.builder, [(s.apply("eq", at[0], final.leaves[0]), end), (TRUE, point)]
        )

    return arrays.lazy(m, np.float64, [count], [*ends, step, whole_number(last)], how)


@idiom(np.eye, np.identity)
def _eye(m: Walk, n: Object, /, *, dtype: Object = NONE) -> Object:
    kind = _dtype(dtype) or np.float64

    def how(_: object, at: Sequence[Value]) -> Object:
        return arrays.converted(m, shapes.number(bool, m.builder.apply("eq", *at)), kind)

    return arrays.lazy(m, kind, arrays.lengths_from(m, [n]) * 2, [], how)


# Other arrangements


@idiom(np.transpose, _ND.transpose)
def transpose(m: Walk, a: Object, /) -> Object:
    layout = arrays.as_view(m, as_array(m, a))
    return layout._replace(axes=layout.axes[::-1]).view()


def _for_view(m: Walk, a: Object, copy: Object) -> Object:
    """Where NumPy may give a view of the array, a copy serves as long as neither is written."""
    strides.require_plain(m, a)
    strides.store(m, copy, strides.stored(m, copy)._replace(is_view=not strides.is_single(m, a)))
    for value in (a, copy):
        if isinstance(value.shape, shapes.Lazy):
            m.spoil(value.shape.birth)
        elif (array := Layout.of(value).array).local:
            m.spoil(array)
        else:
            m.pinned.add(array)
    return copy


@idiom(np.ravel, _ND.ravel)
def _ravel(m: Walk, a: Object, /) -> Object:
    return _reshape(m, a, literal(-1))


@idiom(np.reshape, _ND.reshape)
def _reshape(m: Walk, a: Object, first: Object, /, *others: Object) -> Object:
    a, s = as_array(m, a), Scalars(m.builder)
    given = (
        shapes.parts(first)
        if isinstance(first.shape, shapes.Tuple) and not others
        else [first, *others]
    )
    if not given or given.count(literal(-1)) > 1:
        raise Unsupported("`reshape` with these arguments")
    known, total = iter(arrays.lengths_from(m, [x for x in given if x != literal(-1)])), size(m, a)
    lengths = [None if x == literal(-1) else next(known) for x in given]
    product = functools.reduce(partial(python_int, s, "mul"), filter(None, lengths), views.ONE)
    rest = python_int(s, "floordiv", total, product) if product != views.ONE else total
    m.builder.check(
        s.apply("eq", total, s.apply("mul", product, rest) if None in lengths else product)
    )
    sizes, old = [x or rest for x in lengths], [views.length(m, n) for n in extents(a)]

    def how(parts: Sequence[Object], at: Sequence[Value]) -> Object:
        number = ZERO
        for index, n in zip(at, sizes, strict=True):
            number = s.apply("add", s.apply("mul", number, n), index)
        return element(m, parts[0], arrays.unravelled(m, number, old))

    if len(sizes) > 1:
        strides.require_c_order(m, a, "`reshape`")
    return _for_view(m, a, arrays.made(m, arrays.unmade(m, kind_of(m, a), sizes, [a], how)))


def part(m: Walk, a: Object, name: str) -> Object:
    """`.real` or `.imag`."""
    function = getattr(np, name)
    return _for_view(m, a, arrays.elementwise(m, function, [a], partial(m.apply, function)))


@idiom(_ND.flatten)
def _flatten(m: Walk, a: Object, /) -> Object:
    strides.require_plain(m, a)
    return m.apply(recipes.flatten, a)


@idiom(_ND.fill)
def _fill(m: Walk, a: Object, value: Object, /) -> Object:
    if not arrays.is_scalar(value):
        raise Raises
    arrays.assign(m, arrays.as_view(m, a), value)
    return NONE


@idiom(_ND.tolist)
def _tolist(m: Walk, a: Object, /) -> Object:
    if len(extents(a)) != 1:
        raise Unsupported("`tolist` of anything but a vector")
    return m.apply(list, m.apply(map, Object(Static(METHODS["item"])), a))


def _of_vectors(recipe: Callable[..., Any], m: Walk, /, *operands: Object) -> Object:
    vectors = [as_array(m, x) for x in operands]
    if any(len(extents(x)) != 1 or kind_of(m, x) is np.bool_ for x in vectors):
        raise Unsupported(f"`{recipe.__name__}` of anything but vectors of numbers")
    if any(NUMBERS[kind_of(m, x)].is_complex for x in vectors):
        raise Unsupported(f"`{recipe.__name__}` of complex numbers")
    if recipe is recipes.sort:
        strides.require_plain(m, vectors[0])
    return m.apply(recipe, *vectors)


idiom(np.sort)(partial(_of_vectors, recipes.sort))
idiom(np.argsort, _ND.argsort)(partial(_of_vectors, recipes.argsort))
idiom(np.diff)(partial(_of_vectors, recipes.differences))
idiom(np.outer)(partial(_of_vectors, recipes.outer))
idiom(np.cross)(partial(_of_vectors, recipes.cross))


@idiom(_ND.sort)
def _sort(m: Walk, a: Object, /) -> Object:
    arrays.assign(m, arrays.as_view(m, a), m.apply(np.sort, a))
    return NONE


@idiom(np.cumsum, _ND.cumsum)
def _cumsum(m: Walk, a: Object, /) -> Object:
    a = as_array(m, a)
    out = views.allocate(m, result_kind(m, np.cumsum, a), [size(m, a)])
    return m.apply(recipes.cumulative_sum, a, out.view())


def size(m: Walk, a: Object) -> Value:
    lengths = (views.length(m, n) for n in extents(a))
    return functools.reduce(partial(m.builder.apply, "mul"), lengths, views.ONE)


def picked(m: Walk, a: Object, picker: Object) -> Object:
    """`a[picker]`, for a vector of indices or of bools."""
    picker, sizes = as_array(m, picker), extents(m.consult(a))
    if len(extents(picker)) != 1 or not sizes:
        raise Unsupported("a subscript with several axes")
    if kind_of(m, picker) is np.bool_:
        if len(sizes) == 1:
            return m.apply(recipes.masked, a, picker)
        rows = m.apply(np.arange, whole_number(views.length(m, sizes[0])))
        picker = m.apply(recipes.masked, rows, picker)

    def how(parts: Sequence[Object], at: Sequence[Value]) -> Object:
        index = m.objects.index(element(m, parts[1], at[:1]))
        return element(m, parts[0], [m.objects.wrapped(index, sizes[0]), *at[1:]])

    if len(sizes) > 2:
        strides.require_c_order(m, a, "a selection")
    strides.require_plain(m, a, inherits_class=False)
    wanted = [*extents(picker), *sizes[1:]]
    for n in sizes[1:]:  # or no index would be checked
        m.builder.check(m.builder.apply("lt", ZERO, n))
    return arrays.made(m, arrays.unmade(m, kind_of(m, a), wanted, [a, picker], how))


def fill_picked(m: Walk, value: Object, a: Object, mask: Object) -> None:
    mask, target = as_array(m, mask), arrays.as_view(m, a)
    alike = len(extents(mask)) == len(target.axes)
    if not (alike and kind_of(m, mask) is np.bool_ and arrays.is_scalar(value)):
        raise Unsupported("an assignment through an array of subscripts")
    for own, axis in zip(extents(mask), target.axes, strict=True):
        arrays.check_same(m, own, axis.extent)
    mask, number = arrays.made(m, mask), arrays.stored(m, value, kind_of(m, a))
    views.prepare_store(m, target.array)

    def fill(*at: Value) -> None:
        m.paths.when(m.truth(element(m, mask, at)), lambda: target.store(m, at, number.leaves[0]))

    each(m, extents(a), fill)


# Element-wise


@idiom(np.where)
def _where(m: Walk, condition: Object, x: Object, y: Object, /) -> Object:
    if not any(map(arrays.is_array, (condition, x, y))):
        raise Unsupported("`np.where` of single numbers, which is an array with no axes")

    def lower(test: Object, a: Object, b: Object) -> Object:
        return shapes.choose(m.builder, [(m.truth(test), a), (TRUE, b)])

    return arrays.elementwise(m, np.where, [condition, x, y], lower)


@idiom(np.clip)
def _clip(m: Walk, a: Object, low: Object, high: Object, /) -> Object | None:
    if (low == NONE) == (high == NONE) or not (
        arrays.is_array(a) and NUMBERS[kind_of(m, a)].is_float
    ):
        return None
    return m.apply(np.minimum, a, high) if low == NONE else m.apply(np.maximum, a, low)


@idiom(_ND.clip)
def _clip_method(m: Walk, a: Object, /, min: Object = NONE, max: Object = NONE) -> Object:
    return m.apply(np.clip, a, min, max)


@idiom(_ND.round)
def _round(m: Walk, a: Object, /, *decimals: Object) -> Object:
    return m.apply(np.round, a, *decimals)
