"""Python objects for abstract values, as a host program hands them to CPython or to NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value
from liftgpu.ir.kernel import OPEN, Array
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.packing import classes
from liftgpu.packing.columns import ITEMS, Column
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Pick, View
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library.ndarrays import arrays, strides
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO, Layout


class Boxer:
    """Makes one object for each value, so that two names for an array are still the same array."""

    def __init__(self, ctx: Specialiser, is_kept: bool) -> None:
        """An object that `is_kept` outlives the step, and has to be just what CPython's is."""
        self._ctx = ctx
        self._is_kept = is_kept
        self._made: dict[AbstractValue, Value] = {}
        self._originals: dict[Array, Value] = {}
        self.arrays: set[Array] = set()  # which the objects refer to

    def box(self, value: AbstractValue) -> Value:
        if value not in self._made:
            self._made[value] = self._box(value)
        return self._made[value]

    def _box(self, value: AbstractValue) -> Value:
        match shape := value.shape:
            case abstract.Number(kind):
                return self._make(kind, value.leaves)
            case abstract.Static(constant):
                return self._make(lambda: constant, ())
            case abstract.DType(kind):
                return self._make(lambda: np.dtype(kind), ())
            case abstract.View() | abstract.Lazy():
                return self._array(value)
            case abstract.Packed(source, rank=0):
                return self._make(_only_object, [self._emit("input", source, ())])
            case abstract.Helper(source) | abstract.Module(source):
                return self._emit("input", source, ())
            case abstract.Bytes(array):
                return self._emit("input", self._ctx.inputs.sources[array], ())
            case abstract.Range():
                return self._make(range, value.leaves)
            case abstract.Slice():
                return self._make(slice, self._parts(value))
            case abstract.Tuple(kind=kind, names=None) if self._is_immutable(kind):
                plain = kind if self._is_kept or kind is list else tuple
                return self._make(partial(_sequence, plain), self._parts(value))
            case abstract.Choice():
                flags, cases = zip(*abstract.cases(value), strict=True)
                return self._emit("choose", None, [*flags, *map(self.box, cases)])
        raise Unsupported(f"{shape.describe()} that outlives the statements that use it")

    def _is_immutable(self, kind: type) -> bool:
        """A list is as good as that to a function that only reads it."""
        return kind is tuple or classes.is_named_tuple(kind) or (kind is list and not self._is_kept)

    def _parts(self, value: AbstractValue) -> list[Value]:
        return list(map(self.box, abstract.parts(value)))

    def _array(self, value: AbstractValue) -> Value:
        ctx = self._ctx
        layout = arrays.as_view(ctx, value)
        array = layout.array
        if self._is_kept and (original := ctx.originals.get(array)):
            whole = self._original(array, *original)
        elif self._is_kept and strides.stored(ctx, value).is_view:
            raise Unsupported(
                "a view of an array that was made in a branch or a loop, kept for later"
            )
        elif self._is_kept and array in ctx.berths and not ctx.is_fresh(array):
            raise Unsupported("an array with two names that a branch or a loop has made")
        elif array.local:
            self.arrays.add(array)
            whole = self._emit("whole", array, ())
        else:
            whole = self._emit("input", ctx.inputs.sources[array], ())
        if is_array_itself(value):
            return whole
        return self._make(partial(_view, tuple(x.of for x in layout.axes)), [whole, *_cuts(layout)])

    def _original(self, copy: Array, function: Any, operands: Sequence[AbstractValue]) -> Value:
        """Make the view for which a copy has stood."""
        if copy not in self._originals:
            self._originals[copy] = self._make(
                partial(_viewed, function), list(map(self.box, operands))
            )
        return self._originals[copy]

    def _make(self, function: Callable[..., Any], operands: Sequence[Value]) -> Value:
        return self._emit("make", function, operands)

    def _emit(self, kind: str, attribute: object, operands: Sequence[Value]) -> Value:
        return self._ctx.builder.emit(kind, operands, [Value(Type.OBJECT)], attribute).result


def ask(
    ctx: Specialiser, function: Callable[..., Any], kind: type, operands: Sequence[AbstractValue]
) -> AbstractValue:
    """Return the number that a function makes of objects, without reading any of their elements."""
    emit, objects = ctx.builder.emit, list(map(Boxer(ctx, is_kept=True).box, operands))
    answer = emit("make", objects, [Value(Type.OBJECT)], function).result
    return abstract.number(kind, emit("unbox", [answer], [Value(NUMBERS[kind])], kind).result)


def number_in(
    ctx: Specialiser, holder: AbstractValue, index: AbstractValue
) -> AbstractValue | None:
    """Read an item of a given list of numbers, at a place that is known only as the step runs.

    Return None for any other subscript. The item has to be of the class of the list's last.
    """
    shape, is_int = holder.shape, index.shape in (abstract.Number(int), abstract.Number(np.int64))
    is_list = isinstance(shape, abstract.Packed) and shape.kind in (list, tuple) and not shape.rank
    if not (is_list and is_int) or isinstance(index.leaves[0], Const):
        return None
    assert isinstance(shape, abstract.Packed)
    if not (kind := static(ctx.inputs.get(_read_kind_of_last, shape.source, None, ""))):
        return None
    ctx.inputs.claim(shape.source, ITEMS, None)
    return ask(ctx, _item, kind, [holder, index])


def _read_kind_of_last(column: Column, _: None) -> type | None:
    items = column.objects[0]
    return type(items[-1]) if items and type(items[-1]) in NUMBERS else None


def _item(items: Sequence[Any], index: int) -> Any:
    if type(item := items[index]) is int and not Type.I64.low <= item <= Type.I64.high:
        raise OverflowError
    return item


def is_array_itself(value: AbstractValue) -> bool:
    """Whether it is no view. An array that is resized has its lengths among its leaves."""
    if not isinstance(view := value.shape, View):
        return True
    picks = tuple(Pick.PREFIX if n == OPEN else Pick.WHOLE for n in view.array.shape)
    return view == replace(View.of(view.array), picks=picks)


def _cuts(layout: Layout) -> list[Value]:
    """Return the start, the extent and the step along each axis of the array."""
    moving = {axis.of: (axis.extent, axis.step) for axis in layout.axes}
    cuts = ((start, *moving.get(k, (ZERO, ONE))) for k, start in enumerate(layout.starts))
    return [value for cut in cuts for value in cut]


def _view(axes: tuple[int | None, ...], array: NDArray[Any], *cuts: int) -> NDArray[Any]:
    """`axes` is as a `View` has it."""
    if type(array) is not np.ndarray:
        raise TypeError
    subscripts: list[Any] = []
    for k in range(array.ndim):
        start, extent, step = cuts[3 * k : 3 * k + 3]
        stop = start + extent * step
        if k not in axes:
            subscripts.append(start)
        elif extent <= 0:
            subscripts.append(slice(0, 0))
        else:
            subscripts.append(slice(start, stop if stop >= 0 else None, step))
    kept = [k for k in axes if k is not None]
    turned = array[*subscripts, ...].transpose([sorted(kept).index(k) for k in kept])
    return turned[*(None if k is None else slice(None) for k in axes), ...]


def _viewed(function: Callable[..., Any], array: NDArray[Any], *more: Any) -> Any:
    """A copy would be made too soon, since kernels may have yet to write the array."""
    if not np.may_share_memory(view := function(array, *more), array):
        raise ValueError
    return view


def _only_object(column: Column) -> Any:
    return column.objects[0]


def _sequence(kind: Any, *items: Any) -> Any:
    return list(items) if kind is list else tuple.__new__(kind, items)
