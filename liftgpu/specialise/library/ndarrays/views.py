"""Views of arrays: subscripts, slices, and the elements behind them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value, integer
from liftgpu.ir.kernel import OPEN, Array
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.packing.column_store import STACK
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Number, Pick, Slice, Static, View
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser

ZERO, ONE = integer(0), integer(1)
_BOOLS = frozenset(Number(kind) for kind, type in NUMBERS.items() if type is Type.BOOL)


class Axis(NamedTuple):
    of: int | None  # the array's axis along which it moves
    extent: Value  # its length, except that an empty one may have less than zero
    step: Value = ONE


class Layout(NamedTuple):
    array: Array
    starts: tuple[Value, ...]  # of the array's axes
    axes: tuple[Axis, ...]

    @staticmethod
    def of(value: AbstractValue) -> Layout:
        view = value.shape
        assert isinstance(view, View)
        leaves = iter(value.leaves)
        given = [{name: next(leaves) for name in pick.leaves} for pick in view.picks]
        axes = (
            Axis(None, ONE)
            if k is None
            else Axis(k, given[k].get("extent", view.array.shape[k]), given[k].get("step", ONE))
            for k in view.axes
        )
        return Layout(view.array, tuple(x.get("start", ZERO) for x in given), tuple(axes))

    def view(self) -> AbstractValue:
        moving, picks, leaves = {axis.of: axis for axis in self.axes}, [], list[Value]()
        for k, start in enumerate(self.starts):
            needed = {"start": start}
            if axis := moving.get(k):
                needed |= {"extent": axis.extent, "step": axis.step}
                defaults = {"step": ONE, "start": ZERO, "extent": self.array.shape[k]}
                for name, default in defaults.items():
                    if needed[name] != default:
                        break
                    del needed[name]
            picks.append(Pick(" ".join(needed)))
            leaves += needed.values()
        return AbstractValue(
            View(self.array, tuple(picks), tuple(x.of for x in self.axes)), tuple(leaves)
        )

    def place(self, ctx: Specialiser, indices: Sequence[Value]) -> list[Value]:
        """Return the array's indices for an element that is known to be within the view."""
        place, apply = list(self.starts), ctx.builder.apply
        for axis, index in zip(self.axes, indices, strict=True):
            if axis.of is not None:
                place[axis.of] = apply("add", place[axis.of], apply("mul", index, axis.step))
        return place

    def load(self, ctx: Specialiser, indices: Sequence[Value] = ()) -> AbstractValue:
        value = ctx.builder.load(self.array, self.place(ctx, indices))
        return abstract.number(ctx.inputs.elements[self.array], value)

    def store(self, ctx: Specialiser, indices: Sequence[Value], value: Value) -> None:
        ctx.builder.store(self.array, self.place(ctx, indices), value)


def new_view(ctx: Specialiser, layout: Layout) -> AbstractValue:
    """Return a view that is an object of its own, even if it has all of its array."""
    view = layout.view()
    assert isinstance(view.shape, View)
    is_given = view.shape == View.of(layout.array) and not layout.array.local
    if not (ctx.is_program or is_given):  # a kernel has other ways to tell
        return view
    return replace(view, shape=replace(view.shape, origin=ctx.origin))


def have_same_elements(a: AbstractValue, b: AbstractValue) -> bool:
    are_views = isinstance(a.shape, View) and isinstance(b.shape, View)
    return are_views and Layout.of(a) == Layout.of(b)


def length(ctx: Specialiser, extent: Value) -> Value:
    return extent if extent in ctx.inputs.params else ctx.builder.apply("max", extent, ZERO)


def local(
    ctx: Specialiser, type: Type, lengths: Sequence[Value], unset: bool = False, empty: bool = False
) -> Array:
    order = tuple(range(len(lengths)))
    array = Array(
        ctx.name or "items", type, tuple(lengths), order, dense=True, local=True, unset=unset
    )
    ctx.builder.emit("allocate", [ZERO] * len(lengths) if empty else lengths, attribute=array)
    return array


def allocate(
    ctx: Specialiser, kind: type, lengths: Sequence[Value], unset: bool = False, empty: bool = False
) -> Layout:
    """An array whose elements have yet to be stored. A length may be `OPEN`.

    One that is `empty` has no memory until a host program resizes it.
    """
    array = local(ctx, NUMBERS[kind], lengths, unset, empty)
    ctx.inputs.elements[array], ctx.born[array] = kind, ctx.now()
    ctx.renew(array)
    return Layout.of(AbstractValue(View.of(array)))


def resized(layout: Layout, extents: Sequence[Value]) -> Layout:
    """Along the axes that are open."""
    pairs = zip(layout.axes, extents, strict=True)
    return layout._replace(
        axes=tuple(x._replace(extent=n) if x.extent == OPEN else x for x, n in pairs)
    )


def prepare_store(ctx: Specialiser, array: Array) -> None:
    """Call this before a store that the source makes."""
    if array in ctx.inputs.read_only:
        raise Raises
    if array in ctx.inputs.stacks:
        ctx.inputs.claim(ctx.inputs.stacks[array], STACK, None, writes=True)
    ctx.change(array)


def cut(ctx: Specialiser, ends: AbstractValue, extent: Value) -> tuple[Value, Value, Value]:
    """The start, extent and step of a slice of an axis."""
    apply, parts = ctx.builder.apply, [*abstract.parts(ends), NONE][:3]
    start, stop, step = (None if x == NONE else ctx.objects.index(x, "a slice by") for x in parts)
    step = step or ONE
    if backwards := isinstance(step, Const) and step.value < 0:  # then it is cut from the end
        start, stop, step = (
            start and apply("not", start),
            stop and apply("not", stop),
            apply("neg", step),
        )
    ctx.builder.check(apply("lt", ZERO, step))
    low = apply("clamp", start, length(ctx, extent)) if start else ZERO
    span = apply("sub", apply("clamp", stop, length(ctx, extent)) if stop else extent, low)
    if step != ONE:
        span = apply("add", apply("floordiv", apply("sub", span, ONE), step), ONE)
    if ctx.is_program and _is_wide(start, stop):
        ctx.wide.add(span)
    if backwards:
        return apply("sub", apply("sub", extent, ONE), low), span, apply("neg", step)
    return low, span, step


def _is_wide(start: Value | None, stop: Value | None) -> bool:
    """Whether a slice keeps all but a fixed margin of its axis, as `1:-1` does."""
    keeps_start = start is None or (isinstance(start, Const) and start.value >= 0)
    keeps_end = stop is None or (isinstance(stop, Const) and stop.value < 0)
    return keeps_start and keeps_end and (start or stop) is not None


def subscripts(subscript: AbstractValue) -> list[AbstractValue]:
    parts = abstract.parts(subscript) if abstract.is_tuple(subscript.shape) else [subscript]
    if any(not _BOOLS.isdisjoint(abstract.options(x.shape)) for x in parts):
        raise Unsupported("a bool as a subscript")
    return parts


def select(ctx: Specialiser, layout: Layout, parts: Sequence[AbstractValue]) -> tuple[Layout, bool]:
    """What basic subscripts pick, and whether NumPy gives an element for it rather than a view."""
    apply, dots = ctx.builder.apply, [x.shape for x in parts].count(Static(...))
    spare = len(layout.axes) - sum(x.shape not in (NONE.shape, Static(...)) for x in parts)
    if spare < 0 or dots > 1:
        raise Raises
    starts, rest, axes = list(layout.starts), list(layout.axes), list[Axis]()
    for part in parts:
        if part == NONE:
            axes.append(Axis(None, ONE))
        elif part.shape == Static(...):
            axes, rest = axes + rest[:spare], rest[spare:]
        else:
            axis = rest.pop(0)
            if isinstance(part.shape, Slice):
                first, extent, step = cut(ctx, part, axis.extent)
                if axis.of is None and extent != ONE:
                    raise Unsupported("a slice of a new axis")
                axes.append(Axis(axis.of, extent, apply("mul", axis.step, step)))
            else:
                first = ctx.objects.wrapped(ctx.objects.index(part), axis.extent)
            if axis.of is not None:
                starts[axis.of] = apply("add", starts[axis.of], apply("mul", first, axis.step))
    return Layout(layout.array, tuple(starts), (*axes, *rest)), not (dots or axes or rest)


def row(ctx: Specialiser, layout: Layout, index: Value) -> Layout:
    """Return a row that is known to be there."""
    starts = layout.place(ctx, [index, *[ZERO] * len(layout.axes[1:])])
    return Layout(layout.array, tuple(starts), layout.axes[1:])
