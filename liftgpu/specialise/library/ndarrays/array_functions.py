"""NumPy's functions and methods that make and rearrange arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import TRUE, Value
from liftgpu.ir.kernel import Array
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import (
    AbstractValue,
    Number,
    Static,
    Storage,
    literal,
    whole_number,
)
from liftgpu.specialise.core.arithmetic import python_int
from liftgpu.specialise.core.library import METHODS
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises, Scalars
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.iterables.progressions import progression
from liftgpu.specialise.library.loops import each
from liftgpu.specialise.library.ndarrays import array_recipes as recipes
from liftgpu.specialise.library.ndarrays import arrays, assignment, elementwise, strides, views
from liftgpu.specialise.library.ndarrays.arrays import as_array, element, extents, kind_of, size
from liftgpu.specialise.library.ndarrays.views import ZERO, Layout

_ND: Any = np.ndarray
_EMPTY: Any = np.empty
_FLOAT, _YES, _NOUGHT = AbstractValue(Static(float)), literal(True), literal(0)
_DTYPES = {np.dtype(x).str[1:]: np.dtype(x).type for x in "?bBhHiIlLefdFD"} | np.sctypeDict
_INTS, _DOUBLES = {Number(int), Number(np.int64)}, {Number(float), Number(np.float64)}
_C, _FORTRAN = literal("C"), literal("F")
_ANYTHING = AbstractValue(Static(_EMPTY))  # what an empty array is full of


def dtype_of(value: AbstractValue) -> type | None:
    if isinstance(value.shape, abstract.DType):
        return value.shape.kind
    if value == NONE:
        return None
    named = value.shape.value if isinstance(value.shape, Static) else None
    kind = _DTYPES.get(named) if isinstance(named, str) else named
    if isinstance(kind, type) and kind in NUMBERS:
        element: type = np.dtype(kind).type
        return element
    raise Unsupported("a dtype that is not a class of numbers")


def result_kind(ctx: Specialiser, function: Callable[..., Any], *operands: AbstractValue) -> type:
    kind, *others = arrays.result_kinds(ctx, function, operands)
    if others:
        raise Unsupported("an array whose dtype depends on the path")
    return kind


# Making arrays


def _filled(
    ctx: Specialiser, lengths: Sequence[Value], value: AbstractValue, kind: type | None
) -> AbstractValue:
    if value is _ANYTHING:
        blank = views.allocate(ctx, kind or np.float64, lengths, unset=True)
        return blank.view() if ctx.on_host else assignment.assign(ctx, blank, literal(0))
    if not abstract.is_number(value.shape):
        raise Unsupported(f"an array full of {value.shape.describe()}")
    target = views.allocate(ctx, kind or result_kind(ctx, np.array, value), lengths)
    return assignment.assign(ctx, target, value)


@lowering(np.full)
def _full(
    ctx: Specialiser,
    shape: AbstractValue,
    fill_value: AbstractValue,
    dtype: AbstractValue = NONE,
    order: AbstractValue = _C,
) -> AbstractValue:
    if order not in (_C, _FORTRAN):
        raise Unsupported("an array in such an order")
    sizes = abstract.parts(shape) if isinstance(shape.shape, abstract.Tuple) else [shape]
    filled = _filled(ctx, arrays.lengths_from(ctx, sizes), fill_value, dtype_of(dtype))
    storage = Storage(strides.c_order(len(sizes))[::-1]) if order == _FORTRAN else None
    return strides.store(ctx, filled, storage)


@lowering(np.full_like)
def _full_like(
    ctx: Specialiser, a: AbstractValue, fill_value: AbstractValue, dtype: AbstractValue = NONE
) -> AbstractValue:
    a = as_array(ctx, a)
    lengths = [views.length(ctx, n) for n in extents(a)]
    strides.require_plain(ctx, a)
    filled = _filled(ctx, lengths, fill_value, dtype_of(dtype) or kind_of(ctx, a))
    return strides.store(ctx, filled, strides.like(ctx, a))


def _blank(
    value: AbstractValue,
    ctx: Specialiser,
    shape: AbstractValue,
    dtype: AbstractValue = NONE,
    order: AbstractValue = _C,
) -> AbstractValue:
    return _full(ctx, shape, value, _FLOAT if dtype == NONE else dtype, order)


@lowering(np.ndarray)
def _ndarray(ctx: Specialiser, shape: AbstractValue, dtype: AbstractValue = NONE) -> AbstractValue:
    return _blank(_ANYTHING, ctx, shape, dtype)


def _blank_like(
    value: AbstractValue, ctx: Specialiser, a: AbstractValue, /, dtype: AbstractValue = NONE
) -> AbstractValue:
    return _full_like(ctx, a, value, dtype)


lowering(np.empty)(partial(_blank, _ANYTHING))
lowering(np.zeros)(partial(_blank, literal(0)))
lowering(np.ones)(partial(_blank, literal(1)))
lowering(np.empty_like)(partial(_blank_like, _ANYTHING))
lowering(np.zeros_like)(partial(_blank_like, literal(0)))
lowering(np.ones_like)(partial(_blank_like, literal(1)))


@lowering(np.array)
def _array(ctx: Specialiser, a: AbstractValue, /, dtype: AbstractValue = NONE) -> AbstractValue:
    was_array, kind = (
        isinstance(a.shape, abstract.View | abstract.Lazy | abstract.Bytes),
        dtype_of(dtype),
    )
    a = as_array(ctx, a, kind)
    if not was_array:
        return a
    if not kind:
        strides.require_plain(ctx, a, inherits_class=False)
    return _copied(ctx, a, kind or kind_of(ctx, a), strides.like(ctx, a))


def _copied(
    ctx: Specialiser, a: AbstractValue, kind: type, storage: Storage | None
) -> AbstractValue:
    def how(operands: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        return arrays.converted(ctx, element(ctx, operands[0], at), kind)

    if not extents(a):
        raise Unsupported("an array with no axes")
    return arrays.lazy(ctx, kind, extents(a), [a], how, storage)


def _has_dtype(ctx: Specialiser, a: AbstractValue, kind: type | None) -> bool:
    """Between two names for one dtype, such as `long` and `longlong`, NumPy makes a view."""
    own = kind_of(ctx, a)
    if kind and kind is not own and np.dtype(kind) == np.dtype(own):
        raise Unsupported(f"an array of `{own.__name__}` as one of `{kind.__name__}`")
    return kind in (None, own)


@lowering(_ND.astype)
def _astype(
    ctx: Specialiser, a: AbstractValue, /, dtype: AbstractValue, *, copy: AbstractValue = _YES
) -> AbstractValue:
    if type(copies := static(copy)) is not bool:
        raise Unsupported("`astype` with such a `copy`")
    if not copies:
        strides.track(ctx)
    strides.require_plain(ctx, a, inherits_dtype=not copies)
    if not copies and _has_dtype(ctx, a, dtype_of(dtype) or np.float64):
        return a
    return _array(ctx, a, _FLOAT if dtype == NONE else dtype)


@lowering(np.copy)
def _copy(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    return _array(ctx, a)


@lowering(_ND.copy)
def _copy_method(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    """Unlike the function, it gives C order."""
    strides.require_plain(ctx, a)
    return _copied(ctx, as_array(ctx, a), kind_of(ctx, a), None)


@lowering(np.asarray)
def _asarray(ctx: Specialiser, a: AbstractValue, /, dtype: AbstractValue = NONE) -> AbstractValue:
    a = as_array(ctx, a, kind := dtype_of(dtype))
    return a if _has_dtype(ctx, a, kind) else _array(ctx, a, dtype)


@lowering(np.asanyarray)
def _asanyarray(
    ctx: Specialiser, a: AbstractValue, /, dtype: AbstractValue = NONE
) -> AbstractValue:
    strides.require_plain(ctx, a)
    return _asarray(ctx, a, dtype)


@lowering(np.ascontiguousarray)
def _ascontiguousarray(
    ctx: Specialiser, a: AbstractValue, /, dtype: AbstractValue = NONE
) -> AbstractValue:
    a = as_array(ctx, a, kind := dtype_of(dtype))
    strides.track(ctx)
    strides.require_plain(ctx, a)
    if _has_dtype(ctx, a, kind) and extents(a) and strides.is_contiguous(ctx, a):
        return a
    return _copied(ctx, a, kind or kind_of(ctx, a), None)


@lowering(np.arange)
def _arange(
    ctx: Specialiser, /, *ends: AbstractValue, dtype: AbstractValue = NONE
) -> AbstractValue:
    options = [set(abstract.options(x.shape)) for x in ends]
    is_whole = all(x <= _INTS for x in options)
    kind = dtype_of(dtype) or (np.int64 if is_whole else np.float64)
    if is_whole and kind is np.int64:
        return as_array(ctx, ctx.apply(range, *ends), np.int64)
    is_real = dtype != NONE or any(x <= _DOUBLES for x in options)
    if not (is_real and kind is np.float64 and all(x <= _INTS | _DOUBLES for x in options)):
        raise Unsupported("`np.arange` of anything but 64-bit ints or floats")
    return progression(ctx, ends)


@lowering(np.linspace)
def _linspace(
    ctx: Specialiser,
    start: AbstractValue,
    stop: AbstractValue,
    num: AbstractValue,
    endpoint: AbstractValue = _YES,
) -> AbstractValue:
    if result_kind(ctx, np.linspace, start, stop) is not np.float64:
        raise Unsupported("`np.linspace` of anything but doubles")
    s, (count,), closed = Scalars(ctx.builder), arrays.lengths_from(ctx, [num]), static(endpoint)
    ends = [ctx.objects.cast(x, np.float64) for x in (start, stop)]
    last = s.apply("sub", count, 1) if closed else count
    step = ctx.operate("div", ctx.operate("sub", ends[1], ends[0]), whole_number(last))
    # NumPy takes another way with fewer points, and with a step of zero.
    ctx.builder.check(s.apply("lt", 0, last))
    ctx.builder.check(ctx.truth(step))

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        first, end, stride, final = parts
        point = ctx.operate("add", ctx.operate("mul", whole_number(at[0]), stride), first)
        return abstract.choose(
            ctx.builder, [(s.apply("eq", at[0], final.leaves[0]), end), (TRUE, point)]
        )

    return arrays.lazy(ctx, np.float64, [count], [*ends, step, whole_number(last)], how)


@lowering(np.identity)
def _identity(ctx: Specialiser, n: AbstractValue, dtype: AbstractValue = NONE) -> AbstractValue:
    return _eye(ctx, n, dtype=dtype)


@lowering(np.eye)
def _eye(
    ctx: Specialiser, N: AbstractValue, M: AbstractValue = NONE, *, dtype: AbstractValue = NONE
) -> AbstractValue:
    kind = dtype_of(dtype) or np.float64

    def how(_: object, at: Sequence[Value]) -> AbstractValue:
        return arrays.converted(ctx, abstract.number(bool, ctx.builder.apply("eq", *at)), kind)

    return arrays.lazy(ctx, kind, arrays.lengths_from(ctx, [N, N if M == NONE else M]), [], how)


# Other arrangements


def for_view(
    ctx: Specialiser, copy: AbstractValue, function: Any, a: AbstractValue, *more: AbstractValue
) -> AbstractValue:
    """Where NumPy's function may give a view, a copy serves as long as neither is written."""
    strides.require_plain(ctx, a)
    storage = strides.stored(ctx, copy)
    is_view = bool(storage.ranks) or not strides.is_single(ctx, a)
    strides.store(ctx, copy, storage._replace(is_view=is_view, may_have_base=True))
    if ctx.is_program and isinstance(copy.shape, abstract.Lazy):
        ctx.lazy_views.add(copy.shape.alloc_site)
        return copy  # it is made after all if either is written before it is read
    if isinstance(copy.shape, abstract.View):
        ctx.originals[copy.shape.array] = function, (a, *more)
    source = strides.identity_of(a)
    if source in ctx.lazy_views:
        arrays.as_view(ctx, a)
    ctx.pass_pins(source, strides.identity_of(copy))
    ctx.mark_escaped(strides.identity_of(copy))
    if isinstance(source, Array) and not source.local:
        ctx.pinned.setdefault(source, set()).add(strides.identity_of(copy))
    else:
        ctx.mark_escaped(source)
    return copy


@lowering(np.ravel, _ND.ravel)
def _ravel(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    flat = _reshape(ctx, a := as_array(ctx, a), literal(-1))
    ctx.originals[Layout.of(flat).array] = np.ravel, (a,)
    return flat


@lowering(np.reshape, _ND.reshape)
def _reshape(
    ctx: Specialiser, a: AbstractValue, first: AbstractValue, /, *others: AbstractValue
) -> AbstractValue:
    a, s = as_array(ctx, a), Scalars(ctx.builder)
    given = (
        abstract.parts(first)
        if isinstance(first.shape, abstract.Tuple) and not others
        else [first, *others]
    )
    if not given or given.count(literal(-1)) > 1:
        raise Unsupported("`reshape` with these arguments")
    known, total = (
        iter(arrays.lengths_from(ctx, [x for x in given if x != literal(-1)])),
        size(ctx, a),
    )
    lengths = [None if x == literal(-1) else next(known) for x in given]
    product = functools.reduce(partial(python_int, s, "mul"), filter(None, lengths), views.ONE)
    rest = python_int(s, "floordiv", total, product) if product != views.ONE else total
    ctx.builder.check(
        s.apply("eq", total, s.apply("mul", product, rest) if None in lengths else product)
    )
    sizes, old = [x or rest for x in lengths], [views.length(ctx, n) for n in extents(a)]

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        return element(ctx, parts[0], arrays.unravelled(ctx, _ravelled(ctx, at, sizes), old))

    if ctx.on_host and 1 < len(sizes) < len(old) and not strides.may_merge_axes(ctx, a):
        for length in old:  # so that two axes have to merge, for which NumPy makes a copy
            ctx.builder.check(s.apply("lt", views.ONE, length))
    elif len(sizes) > 1:
        strides.require_c_order(ctx, a, "`reshape`")
    if len(sizes) == 1 < len(old):
        copy = _flattened(ctx, a, sizes[0])
    else:
        copy = arrays.made(ctx, arrays.unmade(ctx, kind_of(ctx, a), sizes, [a], how))
    return for_view(ctx, copy, np.reshape, a, abstract.pack(given))


def _ravelled(ctx: Specialiser, indices: Sequence[Value], lengths: Sequence[Value]) -> Value:
    """Return the number, in C order, of the element that has these indices."""
    number, apply = ZERO, ctx.builder.apply
    for index, length in zip(indices, lengths, strict=True):
        number = apply("add", apply("mul", number, length), index)
    return number


def _flattened(ctx: Specialiser, a: AbstractValue, count: Value) -> AbstractValue:
    """Its loops go through the source, which takes no division."""
    target = views.allocate(ctx, kind_of(ctx, a), [views.length(ctx, count)])
    lengths = [views.length(ctx, n) for n in extents(a)]

    def copy(*at: Value) -> None:
        target.store(ctx, [_ravelled(ctx, at, lengths)], element(ctx, a, at).leaves[0])

    arrays.in_bulk(ctx)
    each(ctx, lengths, copy)
    return target.view()


def part(ctx: Specialiser, a: AbstractValue, name: str) -> AbstractValue:
    """`.real` or `.imag`."""
    function = getattr(np, name)
    copy = elementwise.apply(ctx, function, [a], partial(ctx.apply, function))
    return for_view(ctx, copy, function, a)


def _part(name: str, ctx: Specialiser, val: AbstractValue) -> AbstractValue | None:
    return part(ctx, val, name) if arrays.is_array(val) else None


lowering(np.real)(partial(_part, "real"))
lowering(np.imag)(partial(_part, "imag"))


@lowering(_ND.conj, _ND.conjugate)
def _conjugate(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    """Unlike the ufunc, it returns a real array itself."""
    return ctx.apply(np.conjugate, a) if issubclass(kind_of(ctx, a), np.complexfloating) else a


@lowering(_ND.flatten)
def _flatten(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    strides.require_plain(ctx, a)
    return ctx.apply(recipes.flatten, a)


@lowering(_ND.fill)
def _fill(ctx: Specialiser, a: AbstractValue, value: AbstractValue, /) -> AbstractValue:
    if not arrays.is_scalar(value):
        raise Raises
    assignment.assign(ctx, arrays.as_view(ctx, a), value)
    return NONE


@lowering(_ND.tolist)
def _tolist(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    if len(extents(a)) != 1:
        raise Unsupported("`tolist` of anything but a vector")
    return ctx.apply(list, ctx.apply(map, AbstractValue(Static(METHODS["item"])), a))


def _of_vectors(
    recipe: Callable[..., Any], ctx: Specialiser, /, *operands: AbstractValue
) -> AbstractValue:
    vectors = [as_array(ctx, x) for x in operands]
    if any(len(extents(x)) != 1 or kind_of(ctx, x) is np.bool_ for x in vectors):
        raise Unsupported(f"`{recipe.__name__}` of anything but vectors of numbers")
    if any(NUMBERS[kind_of(ctx, x)].is_complex for x in vectors):
        raise Unsupported(f"`{recipe.__name__}` of complex numbers")
    if recipe is recipes.sort:
        strides.require_plain(ctx, vectors[0])
    return ctx.apply(recipe, *vectors)


lowering(np.sort)(partial(_of_vectors, recipes.sort))
lowering(np.argsort, _ND.argsort)(partial(_of_vectors, recipes.argsort))
lowering(np.outer)(partial(_of_vectors, recipes.outer))
lowering(np.cross)(partial(_of_vectors, recipes.cross))


@lowering(_ND.sort)
def _sort(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    assignment.assign(ctx, arrays.as_view(ctx, a), ctx.apply(np.sort, a))
    return NONE


@lowering(np.cumsum, _ND.cumsum)
def _cumsum(ctx: Specialiser, a: AbstractValue, /) -> AbstractValue:
    a = as_array(ctx, a)
    out = views.allocate(ctx, result_kind(ctx, np.cumsum, a), [size(ctx, a)])
    return ctx.apply(recipes.cumulative_sum, a, out.view())


# Element-wise


@lowering(np.where)
def _where(ctx: Specialiser, condition: AbstractValue, /, *choices: AbstractValue) -> AbstractValue:
    if not choices:
        return ctx.apply(np.nonzero, condition)
    if len(choices) != 2:
        raise Raises
    x, y = choices
    if not any(map(arrays.is_array, (condition, x, y))):
        raise Unsupported("`np.where` of single numbers, which is an array with no axes")

    def lower(test: AbstractValue, a: AbstractValue, b: AbstractValue) -> AbstractValue:
        return abstract.choose(ctx.builder, [(ctx.truth(test), a), (TRUE, b)])

    return elementwise.apply(ctx, np.where, [condition, x, y], lower)


@lowering(np.select)
def _select(
    ctx: Specialiser,
    condlist: AbstractValue,
    choicelist: AbstractValue,
    default: AbstractValue = _NOUGHT,
) -> AbstractValue:
    if not all(isinstance(x.shape, abstract.Tuple) for x in (condlist, choicelist)):
        raise Unsupported("`np.select` of arrays that are not listed one by one")
    tests, choices = abstract.parts(condlist), abstract.parts(choicelist)
    if not tests or len(tests) != len(choices):
        raise Raises
    if not all(extents(x) and kind_of(ctx, x) is np.bool_ for x in tests):
        raise Unsupported("`np.select` by anything but arrays of bools")

    def lower(*items: AbstractValue) -> AbstractValue:
        flags = [*map(ctx.truth, items[: len(tests)]), TRUE]
        return abstract.choose(ctx.builder, list(zip(flags, items[len(tests) :], strict=True)))

    result = elementwise.apply(ctx, _selected, [*tests, *choices, default], lower)
    for _, case in abstract.cases(result):  # one for each class that a number among them may have
        strides.store(ctx, case, Storage(strides.c_order(len(extents(case)))))
    return result


def _selected(*operands: Any) -> Any:
    count = len(operands) // 2
    return np.select(operands[:count], operands[count:-1], operands[-1])


@lowering(np.clip)
def _clip(
    ctx: Specialiser, a: AbstractValue, low: AbstractValue, high: AbstractValue, /
) -> AbstractValue | None:
    if (low == NONE) == (high == NONE) or not (
        arrays.is_array(a) and NUMBERS[kind_of(ctx, a)].is_float
    ):
        return None
    return ctx.apply(np.minimum, a, high) if low == NONE else ctx.apply(np.maximum, a, low)


@lowering(_ND.clip)
def _clip_method(
    ctx: Specialiser, a: AbstractValue, /, min: AbstractValue = NONE, max: AbstractValue = NONE
) -> AbstractValue:
    return ctx.apply(np.clip, a, min, max)


@lowering(_ND.round)
def _round(ctx: Specialiser, a: AbstractValue, /, *decimals: AbstractValue) -> AbstractValue:
    return ctx.apply(np.round, a, *decimals)
