"""Subscripts that are arrays: masks, arrays of indices, and one vector among slices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Slice, Static, literal, whole_number
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.loops import each, either, fold, up_to
from liftgpu.specialise.library.ndarrays import array_recipes as recipes
from liftgpu.specialise.library.ndarrays import arrays, assignment, strides, views
from liftgpu.specialise.library.ndarrays.arrays import as_array, element, extents, kind_of
from liftgpu.specialise.library.ndarrays.rearranging import axis_moved
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO, Layout

_ND: Any = np.ndarray
_WHOLE, _ELLIPSIS = literal(slice(None)), literal(...)

_INTS = {(abstract.Number(kind),) for kind, type in NUMBERS.items() if type.is_integer}

Combine = Callable[[AbstractValue, AbstractValue], AbstractValue]


def get_item(ctx: Specialiser, a: AbstractValue, parts: Sequence[AbstractValue]) -> AbstractValue:
    a, pickers, axis = _to_the_front(ctx, a, parts)
    picked = gather(ctx, a, pickers)
    return axis_moved(ctx, picked, 0, axis) if axis else picked


def set_item(
    ctx: Specialiser, value: AbstractValue, a: AbstractValue, parts: Sequence[AbstractValue]
) -> None:
    a, pickers, axis = _to_the_front(ctx, a, parts)
    if axis and not arrays.is_scalar(value):
        value = as_array(ctx, value, kind_of(ctx, a))
        if (missing := len(extents(a)) - len(extents(value))) < 0:
            raise Unsupported("an assignment through subscripts from an array with more axes")
        value = assignment.get_item(ctx, value, [*[NONE] * missing, _ELLIPSIS])
        value = axis_moved(ctx, value, axis, 0)
    scatter(ctx, value, a, pickers)


def within_subarray(
    ctx: Specialiser, a: AbstractValue, parts: Sequence[AbstractValue]
) -> tuple[AbstractValue, Sequence[AbstractValue]]:
    """Turn `a[i, j, mask]` into `a[i, j][mask]`. Other subscripts stay as they are."""
    *numbers, last = parts
    are_ints = all(abstract.options(x.shape) in _INTS for x in numbers)
    if not (numbers and are_ints and extents(last) and _is_mask(ctx, last)):
        return a, parts
    return assignment.get_item(ctx, a, [*numbers, _ELLIPSIS]), [last]


def _to_the_front(
    ctx: Specialiser, a: AbstractValue, parts: Sequence[AbstractValue]
) -> tuple[AbstractValue, Sequence[AbstractValue], int]:
    """Return a view whose first axes the arrays pick from, those arrays, and their place in `a`.

    NumPy too puts that axis first in memory, and then transposes what it has picked.
    """
    a, parts = within_subarray(ctx, a, parts)
    rank = len(extents(a))
    own = [k for k, x in enumerate(parts) if not isinstance(x.shape, Slice | Static)]
    if own == list(range(len(own))) and all(x == _WHOLE for x in parts[len(own) :]):
        if len(parts) > rank:
            raise Raises
        return a, parts[: len(own)], 0
    k, *others = own
    if others or NONE in parts or len(extents(picker := as_array(ctx, parts[k]))) != 1:
        raise Unsupported("a subscript with slices, and anything but one vector beside them")
    view = assignment.get_item(ctx, a, [*parts[:k], _WHOLE, *parts[k + 1 :]])
    axis = k + rank - len(parts) if _ELLIPSIS in parts[:k] else k
    return axis_moved(ctx, view, axis, 0), [picker], axis


def _pickers(
    ctx: Specialiser, a: AbstractValue, given: Sequence[AbstractValue]
) -> list[AbstractValue]:
    if len(given) > len(extents(a)):
        raise Raises
    pickers = [x if arrays.is_scalar(x) else as_array(ctx, x) for x in given]
    if not any(map(extents, pickers)):
        raise Unsupported("an array with no axes as a subscript")
    kinds = [kind_of(ctx, x) for x in pickers if arrays.is_array(x)]
    if np.bool_ in kinds and len(pickers) > 1:
        raise Unsupported("a mask among other subscripts")
    if not all(kind is np.bool_ or NUMBERS[kind].is_integer for kind in kinds):
        raise Raises
    return pickers


def _is_mask(ctx: Specialiser, picker: AbstractValue) -> bool:
    return arrays.is_array(picker) and kind_of(ctx, picker) is np.bool_


class _Places:
    """The elements that arrays of indices pick, which have the shape `sizes`."""

    def __init__(
        self, ctx: Specialiser, a: AbstractValue, pickers: Sequence[AbstractValue], of_mask: bool
    ) -> None:
        self._ctx = ctx
        self._lengths = extents(a)
        self._own, self._fits = arrays.broadcast(ctx, pickers)
        rest = self._lengths[len(pickers) :]
        self.sizes = [*self._own, *rest]
        may_hide = self._own if len(pickers) > 1 and not of_mask else ()
        for n in (*rest, *may_hide):  # or no index would be checked
            ctx.builder.check(ctx.builder.apply("lt", ZERO, n))

    def at(self, pickers: Sequence[AbstractValue], at: Sequence[Value]) -> list[Value]:
        ctx, own = self._ctx, at[: len(self._own)]
        indices = (
            ctx.objects.wrapped(ctx.objects.index(arrays.stretched(ctx, x, own, fits)), length)
            for x, fits, length in zip(pickers, self._fits, self._lengths, strict=False)
        )
        return [*indices, *at[len(self._own) :]]


def _rows_of(ctx: Specialiser, a: AbstractValue, mask: AbstractValue) -> list[AbstractValue]:
    """Return the indices that a mask picks, with a vector for each of its axes."""
    _check_covers(ctx, a, mask)
    if ctx.on_host:
        return abstract.parts(ctx.apply(np.nonzero, mask))
    flat = ctx.apply(recipes.flatten, mask) if extents(mask)[1:] else mask
    count = whole_number(views.length(ctx, extents(flat)[0]))
    numbers, inner = ctx.apply(recipes.masked, ctx.apply(np.arange, count), flat), []
    for extent in reversed(extents(mask)[1:]):
        length = whole_number(views.length(ctx, extent))
        inner.append(ctx.operate("mod", numbers, length))
        numbers = ctx.operate("floordiv", numbers, length)
    return [numbers, *reversed(inner)]


def _check_covers(ctx: Specialiser, a: AbstractValue, mask: AbstractValue) -> None:
    if len(extents(mask)) > len(extents(a)):
        raise Raises
    for own, length in zip(extents(mask), extents(a), strict=False):
        arrays.check_same(ctx, own, length)


def gather(ctx: Specialiser, a: AbstractValue, given: Sequence[AbstractValue]) -> AbstractValue:
    pickers, rank = _pickers(ctx, a, given), len(extents(ctx.consult(a)))
    if of_mask := _is_mask(ctx, mask := pickers[0]):
        if len(extents(mask)) == rank:
            _check_covers(ctx, a, mask)
            flat = [x if rank == 1 else ctx.apply(recipes.flatten, x) for x in (a, mask)]
            return ctx.apply(recipes.masked, *flat)
        pickers = _rows_of(ctx, a, mask)
    places = _Places(ctx, a, pickers, of_mask)
    if len(places.sizes) > 2 or any(len(extents(x)) > 1 for x in pickers):
        for operand in filter(arrays.is_array, (a, *pickers)):
            strides.require_c_order(ctx, operand, "a selection")
    strides.require_plain(ctx, a, inherits_class=False)

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        return element(ctx, parts[0], places.at(parts[1:], at))

    return arrays.made(ctx, arrays.unmade(ctx, kind_of(ctx, a), places.sizes, [a, *pickers], how))


def _apart(ctx: Specialiser, target: Layout, value: AbstractValue) -> AbstractValue:
    """Return it in a form that stores to the target cannot change."""
    is_shared = not set(ctx.memories(target.view().shape)).isdisjoint(ctx.memories(value.shape))
    return arrays.made(ctx, value) if is_shared else value


def scatter(
    ctx: Specialiser,
    value: AbstractValue,
    a: AbstractValue,
    given: Sequence[AbstractValue],
    combine: Combine | None = None,
) -> None:
    """Store to the elements in order, so that the last store to each counts.

    With `combine`, what is stored is a function of the old element and the value's.
    """
    pickers, target, kind = _pickers(ctx, a, given), arrays.as_view(ctx, a), kind_of(ctx, a)
    if not arrays.is_scalar(value):
        value = as_array(ctx, value, None if combine else kind)
        # Whether NumPy first copies it depends on its version, and on the sort of subscript.
        if isinstance(value.shape, abstract.View) and value.shape.array is target.array:
            raise Unsupported("an assignment through subscripts from a view of the same array")
        value = _apart(ctx, target, value)
    elif not combine:
        value = arrays.stored(ctx, value, kind)
    for picker in pickers:
        is_own = isinstance(picker.shape, abstract.View) and picker.shape.array is target.array
        if is_own and not views.have_same_elements(picker, a):
            raise Unsupported("an assignment through subscripts that are in the same array")
    if of_mask := _is_mask(ctx, mask := pickers[0]):
        if combine:
            raise Unsupported("`at` with a mask")
        unmasked = len(target.axes) - len(extents(mask))
        is_same_for_all = len(extents(value)) <= unmasked
        if is_same_for_all or not unmasked:
            _check_covers(ctx, a, mask)
            store_masked = _fill_masked if is_same_for_all else _store_masked
            store_masked(ctx, target, _apart(ctx, target, mask), value)
            return
        pickers = _rows_of(ctx, a, mask)
    if any(len(extents(x)) > 1 for x in pickers) and not arrays.is_scalar(value):
        for operand in filter(arrays.is_array, (value, *pickers)):  # which decide the order
            strides.track(ctx)
            strides.require_c_order(ctx, operand, "an assignment through subscripts")
    for picker in pickers if arrays.is_array(value) else ():  # or NumPy may go through it backwards
        strides.require_forwards(ctx, picker, "an assignment through subscripts")
    pickers = [_apart(ctx, target, x) for x in pickers]
    places = _Places(ctx, a, pickers, of_mask)
    if len(extents(value)) > len(places.sizes):
        raise Unsupported("an assignment from an array with more axes")
    fits = arrays.fits_of(ctx, extents(value), places.sizes)
    views.prepare_store(ctx, target.array)

    def store(*at: Value) -> None:
        place, number = places.at(pickers, at), arrays.stretched(ctx, value, at, fits)
        number = combine(target.load(ctx, place), number) if combine else number
        target.store(ctx, place, arrays.converted(ctx, number, kind).leaves[0])

    arrays.in_bulk(ctx)
    # A mask picks no element twice, and of equal stores any may be the last.
    with arrays.unordered(ctx, of_mask or (arrays.is_scalar(value) and not combine)):
        each(ctx, places.sizes, store)


def assign_where(
    ctx: Specialiser, a: AbstractValue, mask: AbstractValue, value: AbstractValue
) -> None:
    """Copy the elements that a mask picks, between arrays of its shape."""
    target = arrays.as_view(ctx, a)
    _check_covers(ctx, a, mask)
    apart = (arrays.made(ctx, x) if assignment.overtakes(ctx, a, x) else x for x in (mask, value))
    _fill_masked(ctx, target, *apart)


@lowering(np.take, _ND.take)
def _take(
    ctx: Specialiser, a: AbstractValue, indices: AbstractValue, axis: AbstractValue = NONE
) -> AbstractValue:
    a, indices = as_array(ctx, a), as_array(ctx, indices)
    is_first_axis = axis == literal(0) or (axis == NONE and len(extents(a)) == 1)
    if not (is_first_axis and NUMBERS[kind_of(ctx, indices)].is_signed):
        raise Unsupported("`take` with these arguments")
    strides.require_plain(ctx, a)
    return gather(ctx, a, [indices])


def _fill_masked(
    ctx: Specialiser, target: Layout, mask: AbstractValue, value: AbstractValue
) -> None:
    """Give one value to each element or subarray that a mask for the leading axes picks."""
    sizes = [axis.extent for axis in target.axes]
    fits = arrays.fits_of(ctx, extents(value), sizes)
    views.prepare_store(ctx, target.array)
    arrays.in_bulk(ctx)

    def fill(*at: Value) -> None:
        is_picked = ctx.truth(element(ctx, mask, at[: len(extents(mask))]))
        ctx.paths.when(is_picked, lambda: arrays.write_element(ctx, target, value, fits, at))

    each(ctx, sizes, fill)


def _store_masked(
    ctx: Specialiser, target: Layout, mask: AbstractValue, value: AbstractValue
) -> None:
    """Give the items of a vector, in turn, to the elements that a mask for all axes picks."""
    apply, kind = ctx.builder.apply, ctx.inputs.elements[target.array]
    sizes = [axis.extent for axis in target.axes]
    views.prepare_store(ctx, target.array)
    arrays.in_bulk(ctx)
    if len(extents(value)) != 1:
        raise Unsupported("an assignment through a mask from anything but a number or a vector")
    length = views.length(ctx, extents(value)[0])
    is_one = apply("eq", length, ONE)

    def store(at: Sequence[Value], count: AbstractValue) -> AbstractValue:
        position = apply("select", is_one, ZERO, count.leaves[0])
        ctx.builder.check(apply("le", ZERO, position))
        ctx.builder.check(apply("lt", position, length))
        number = arrays.converted(ctx, element(ctx, value, [position]), kind)
        target.store(ctx, at, number.leaves[0])
        return whole_number(apply("add", count.leaves[0], ONE))

    def walk(at: Sequence[Value], count: AbstractValue) -> AbstractValue:
        if len(at) < len(sizes):
            return fold(ctx, up_to(sizes[len(at)]), [count], lambda k, x: [walk([*at, k], x[0])])[0]
        is_picked = ctx.truth(element(ctx, mask, at))
        return either(ctx, is_picked, lambda: store(at, count), lambda: count)

    (count,) = walk([], whole_number(ZERO)).leaves
    ctx.builder.check(apply("or", is_one, apply("eq", count, length)))
