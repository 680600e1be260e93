"""Whole arrays within an iteration: lazy expressions, their classes, and broadcasting.

An expression is lazy, and so fused into whatever reads it. It gets memory only if it is changed,
if its operands change before it is read, if it is read again and again, or if it has grown large.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, Const, Value, integer
from liftgpu.ir.kernel import is_trap
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.packing import text
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import (
    AbstractValue,
    Lazy,
    Number,
    Static,
    Storage,
    View,
    whole_number,
)
from liftgpu.specialise.core.paths import Target
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import sequences, short_lists
from liftgpu.specialise.library.loops import Heading, each, repeat, up_to
from liftgpu.specialise.library.ndarrays import strides, views
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO, Layout

Element = Callable[[Sequence[AbstractValue], Sequence[Value]], AbstractValue]
_MOST = integer(1 << 36)  # elements along an axis, beyond which NumPy would run out of memory
_MOST_FUSED = 48  # operations in one expression, with an operand counted as often as it is used


def is_array(value: AbstractValue) -> bool:
    return isinstance(value.shape, View | Lazy)


def is_scalar(value: AbstractValue) -> bool:
    large = isinstance(value.shape, Static) and type(value.shape.value) is int
    return large or abstract.is_number(value.shape)


def extents(value: AbstractValue) -> list[Value]:
    if isinstance(value.shape, Lazy):
        return list(value.leaves[: value.shape.rank])
    return [axis.extent for axis in Layout.of(value).axes] if is_array(value) else []


def size(ctx: Specialiser, a: AbstractValue) -> Value:
    return count_of(ctx, extents(a))


def count_of(ctx: Specialiser, sizes: Sequence[Value]) -> Value:
    """Return the number of elements that an array with these extents has."""
    lengths = (views.length(ctx, n) for n in sizes)
    return functools.reduce(partial(ctx.builder.apply, "mul"), lengths, ONE)


def kind_of(ctx: Specialiser, value: AbstractValue) -> type:
    if isinstance(value.shape, Lazy):
        return value.shape.kind
    assert isinstance(value.shape, View)
    return ctx.inputs.elements[value.shape.array]


def element(ctx: Specialiser, value: AbstractValue, indices: Sequence[Value]) -> AbstractValue:
    """Return an element that is known to be there. A number is its own every element."""
    if not isinstance(shape := value.shape, Lazy):
        return Layout.of(value).load(ctx, indices) if is_array(value) else value
    if ctx.is_program and (future := ctx.to_be_made.get(shape.alloc_site)):
        return abstract.number(shape.kind, ctx.builder.load(future, indices))
    here, there = ctx.builder.position, shape.alloc_site.position
    if ctx.is_program:  # whose report says which lines each kernel has
        ctx.builder.position = replace(here, line=there.line, helper=there.helper)
    try:
        return shape.element(abstract.parts(value)[shape.rank :], indices)
    finally:
        if ctx.is_program:
            ctx.builder.position = here


def in_bulk(ctx: Specialiser, routine: str = "") -> None:
    position = ctx.builder.position
    routine = routine or position.routine or "numpy"
    ctx.builder.position = replace(position, in_bulk=True, routine=routine)


@contextlib.contextmanager
def unordered(ctx: Specialiser, in_any_order: bool = True) -> Iterator[None]:
    """Mark the loops that are emitted meanwhile, as ones whose order means nothing in NumPy."""
    outer = ctx.builder.position
    ctx.builder.position = replace(outer, in_any_order=in_any_order)
    try:
        yield
    finally:
        ctx.builder.position = outer


def lazy(
    ctx: Specialiser,
    kind: type,
    sizes: Sequence[Value],
    operands: Sequence[AbstractValue],
    how: Element,
    storage: Storage | None = None,
) -> AbstractValue:
    """Nothing that `how` does may raise in NumPy, since it may never be done. It reads each array
    among the operands only at the element's own indices, as broadcasting aligns them."""
    value = strides.store(ctx, unmade(ctx, kind, sizes, operands, how), storage)
    return fused_or_made(ctx, value)


def fused_or_made(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    """Leave a new expression lazy, unless it needs memory or is large.

    Its operands are spelt out at each use, so a chain such as `t = t * t` would double each time.
    """
    operations = sum(isinstance(part, Lazy) for part in abstract.within(value.shape))
    if ctx.is_eager or operations > _MOST_FUSED:
        return made(ctx, value)
    return trapped_now(ctx, value)


def trapped_now(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    """Check every element of a lazy array for NumPy's errors at once, and not when it is read."""
    if not ctx.builder.trapped:
        return value
    assert isinstance(value.shape, Lazy)
    how, sizes = value.shape.element, extents(value)
    trial = ctx.paths.block(lambda: element(ctx, value, [Value(Type.I64) for _ in sizes]))
    if any(map(is_trap, trial.walk())):
        in_bulk(ctx)
        each(ctx, sizes, lambda *at: element(ctx, value, at))

    def unchecked(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        with ctx.builder.untrapped():
            return how(parts, at)

    return AbstractValue(replace(value.shape, element=unchecked), value.leaves)


def unmade(
    ctx: Specialiser,
    kind: type,
    sizes: Sequence[Value],
    operands: Sequence[AbstractValue],
    how: Element,
) -> AbstractValue:
    parts = [*map(whole_number, sizes), *operands]
    return abstract.compound(Lazy, parts, ctx.alloc_site(), kind, len(sizes), how)


def mapped(
    ctx: Specialiser,
    kind: type,
    a: AbstractValue,
    function: Callable[[AbstractValue], AbstractValue],
) -> AbstractValue:
    """A function of each element, which is never given memory."""
    return unmade(
        ctx, kind, extents(a), [a], lambda parts, at: function(element(ctx, parts[0], at))
    )


def along(
    ctx: Specialiser, a: AbstractValue, axes: Sequence[int], others: Sequence[Value]
) -> AbstractValue:
    """The part that has these axes, in this order, at these indices of the others."""

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        moving, fixed = dict(zip(axes, at, strict=True)), (x.leaves[0] for x in parts[1:])
        indices = [moving.get(k) or next(fixed) for k in range(len(at) + len(others))]
        return element(ctx, parts[0], indices)

    sizes = [extents(a)[k] for k in axes]
    return unmade(ctx, kind_of(ctx, a), sizes, [a, *map(whole_number, others)], how)


def unravelled(ctx: Specialiser, number: Value, lengths: Sequence[Value]) -> list[Value]:
    """The indices of the element that has this number in C order."""
    indices = list[Value]()
    for n in lengths[:0:-1]:
        indices.insert(0, ctx.builder.apply("mod", number, n))
        number = ctx.builder.apply("floordiv", number, n)
    return [number, *indices][: len(lengths)]


def made(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    """A copy in memory of its own."""
    target = views.allocate(
        ctx, kind_of(ctx, value), [views.length(ctx, n) for n in extents(value)]
    )
    copy_into(ctx, target, value)
    storage = strides.stored(ctx, value) if isinstance(value.shape, Lazy) else None
    return strides.store(ctx, target.view(), storage)


def copy_into(ctx: Specialiser, target: Layout, value: AbstractValue) -> None:
    in_bulk(ctx)
    each(ctx, extents(value), lambda *at: target.store(ctx, at, element(ctx, value, at).leaves[0]))


def as_view(ctx: Specialiser, value: AbstractValue) -> Layout:
    if isinstance(value.shape, Lazy):
        ctx.materialise(value.shape.alloc_site)
        value = made(ctx, value)
    return Layout.of(value)


def lengths_from(ctx: Specialiser, sizes: Sequence[AbstractValue]) -> list[Value]:
    if any(Number(bool) in abstract.options(x.shape) for x in sizes):
        raise Raises
    lengths = [ctx.objects.index(x, "a length that is") for x in sizes]
    for length in lengths:
        ctx.builder.check(ctx.builder.apply("le", ZERO, length))
        ctx.builder.check(ctx.builder.apply("le", length, _MOST))
    return lengths


def check_same(ctx: Specialiser, a: Value, b: Value) -> None:
    if (same := ctx.builder.apply("eq", views.length(ctx, a), views.length(ctx, b))) == FALSE:
        raise Raises
    ctx.builder.check(same)


# Classes


@functools.lru_cache(maxsize=4096)
def tried(function: Callable[..., Any], *samples: tuple[type, int | None]) -> type:
    """The class of the result's elements. A sample is a class and a rank, or None for a number."""
    operands: Iterator[Any] = (k(2) if n is None else np.full((3,) * n, 2, k) for k, n in samples)
    try:
        with np.errstate(all="ignore"):
            result = function(*operands)
    except (TypeError, ValueError, ArithmeticError, IndexError, Warning):
        raise Raises from None
    kind: type = result.dtype.type if isinstance(result, np.ndarray) else type(result)
    if kind not in NUMBERS:
        raise Unsupported(f"a result of type `{kind.__name__}`")
    return kind


def result_kinds(
    ctx: Specialiser, function: Callable[..., Any], operands: Sequence[AbstractValue]
) -> set[type]:
    """One for each combination of the numbers' classes, as the real function gives them."""

    def samples(x: AbstractValue) -> list[tuple[type, int | None]]:
        if is_array(x):
            return [(kind_of(ctx, x), len(extents(x)))]
        return [(o.kind if isinstance(o, Number) else int, None) for o in abstract.options(x.shape)]

    return {
        tried(function, *combination) for combination in itertools.product(*map(samples, operands))
    }


def converted(ctx: Specialiser, number: AbstractValue, kind: type) -> AbstractValue:
    """Convert as `astype` does, but with a fault where a float does not fit."""
    return ctx.objects.call(kind, [number])


def stored(ctx: Specialiser, number: AbstractValue, kind: type) -> AbstractValue:
    return abstract.number(
        kind, ctx.objects.converted(lambda s, x: s.stored(x, kind), "a store of", number)
    )


# Sequences as arrays


def as_array(ctx: Specialiser, value: AbstractValue, kind: type | None = None) -> AbstractValue:
    """`kind` is for the numbers of a sequence. An array stays as it is."""
    if is_array(value):
        return ctx.consult(value)
    value = short_lists.all_as_now(ctx, value)
    one_shot = isinstance(value.shape, abstract.Stream | abstract.Records)
    if (
        one_shot
        or value.shape.python_class() in text.KINDS
        or not sequences.has_positions(value.shape)
    ):
        raise Unsupported(f"{value.shape.describe()} as an array")
    if isinstance(value.shape, abstract.Bytes):
        return AbstractValue(View.of(value.shape.array))
    run = sequences.run(ctx, ctx.consult(value))
    item = sequences.sample(ctx, run.at)
    if item and not abstract.is_number(item):
        return _of_rows(ctx, value, run, kind)
    buffers = (x.array for x in abstract.within(value.shape) if isinstance(x, abstract.Bytes))
    if isinstance(value.shape, abstract.Window) and value.shape.kind not in (list, tuple):
        whole = lazy(
            ctx,
            own := ctx.inputs.elements[next(buffers)],
            [run.extent],
            [value],
            partial(_item, ctx, own),
        )
        return (
            whole
            if kind in (None, own)
            else ctx.apply(np.array, whole, AbstractValue(abstract.DType(kind)))
        )
    if isinstance(value.shape, abstract.Range):
        ctx.builder.check(ctx.builder.apply("le", run.extent, _MOST))
    kind = kind or _discovered(ctx, value, run, item)

    result = unmade(ctx, kind, [run.extent], [value], partial(_item, ctx, kind))
    raises = NUMBERS[kind].is_integer and item not in (Number(kind), Number(bool))
    raises &= not (item == Number(int) and NUMBERS[kind] is Type.I64)
    raises |= not NUMBERS[kind].is_complex and Type.C128 in (item or NONE.shape).leaf_types()
    if raises or isinstance(value.shape, abstract.Tuple):
        return made(ctx, result)
    return fused_or_made(ctx, result)


def _item(
    ctx: Specialiser, kind: type, operands: Sequence[AbstractValue], at: Sequence[Value]
) -> AbstractValue:
    return stored(ctx, sequences.run(ctx, operands[0]).at(at[0]), kind)


def _discovered(
    ctx: Specialiser,
    value: AbstractValue,
    run: Indexable,
    item: abstract.AbstractType | None,
) -> type:
    """The class that NumPy finds for a list's numbers. Where the data decide, it takes the widest,
    and is wrong about a list with no such number, which is then a fault."""
    if not item:
        return np.float64
    kinds = [x.kind for x in abstract.options(item) if isinstance(x, Number)]
    widest = tried(_array_of, *((kind, None) for kind in kinds))
    enough = {Number(kind) for kind in kinds if tried(_array_of, (kind, None)) is widest}
    apply = ctx.builder.apply
    if isinstance(value.shape, abstract.Tuple):
        if all(isinstance(x, Number) for x in value.shape.items) or enough & set(value.shape.items):
            return widest
    elif widest is np.float64 and len(enough) == len(kinds):
        return widest

    def body(k: Value, target: Target, found: Sequence[AbstractValue]) -> None:
        flags = (flag for flag, case in abstract.cases(run.at(k)) if case.shape in enough)
        either = functools.reduce(partial(apply, "or"), flags, found[0].leaves[0])
        ctx.paths.jump(target, [abstract.number(bool, either)])

    if len(enough) == len(kinds):
        ctx.builder.check(apply("lt", ZERO, run.extent))
    else:
        (found,) = repeat(ctx, up_to(run.extent), [abstract.literal(False)], Heading(), body)
        ctx.builder.check(found.leaves[0])
    return widest


def _array_of(*items: Any) -> Any:
    return np.array(items)


def _of_rows(
    ctx: Specialiser, value: AbstractValue, run: Indexable, kind: type | None
) -> AbstractValue:
    ctx.builder.check(ctx.builder.apply("lt", ZERO, run.extent))
    spelt = isinstance(value.shape, abstract.Tuple)
    rows = [as_array(ctx, x, kind) for x in (abstract.parts(value) if spelt else [run.at(ZERO)])]
    kind = kind or tried(_array_of, *((kind_of(ctx, x), 1) for x in rows))
    sizes = extents(rows[0])
    target = views.allocate(ctx, kind, [views.length(ctx, n) for n in (run.extent, *sizes)])

    def fill(k: Value, row: AbstractValue) -> None:
        if len(extents(row)) != len(sizes):
            raise Raises
        for a, b in zip(sizes, extents(row), strict=True):
            check_same(ctx, a, b)
        write(ctx, views.row(ctx, target, k), row)

    if spelt:
        for k, row in enumerate(rows):
            fill(abstract.literal(k).leaves[0], row)
    else:
        given = kind if kind is not kind_of(ctx, rows[0]) else None
        each(ctx, [run.extent], lambda k: fill(k, as_array(ctx, run.at(k), given)))
    return target.view()


# Broadcasting


class Fit(enum.Enum):
    """How an operand's axis meets that of the result."""

    EQUAL = enum.auto()
    STRETCHED = enum.auto()
    EITHER = enum.auto()  # as its length turns out


def broadcast(
    ctx: Specialiser, operands: Sequence[AbstractValue]
) -> tuple[list[Value], list[list[Fit]]]:
    """The extents of the result, and how each operand's axes meet them."""
    own, result = list(map(extents, operands)), list[Value]()
    for axis in range(-max(map(len, own)), 0):
        result.append(_common(ctx, [x[axis] for x in own if len(x) >= -axis]))
    return result, [fits_of(ctx, x, result) for x in own]


def _stretches(ctx: Specialiser, length: Value) -> bool | None:
    """Whether it is 1, or None if unsure. A wrong "no" is safe, since lengths are then compared."""
    return False if length in ctx.wide else strides.is_one(ctx, length)


def _common(ctx: Specialiser, lengths: Sequence[Value]) -> Value:
    """One that is not 1, if there is such."""
    if len(set(lengths)) == 1:
        return lengths[0]
    known = {n: _stretches(ctx, n) for n in lengths}
    if long := [n for n, is_one in known.items() if is_one is False]:
        return min(long, key=lambda n: not isinstance(n, Const))
    apply, (best, *others) = ctx.builder.apply, [n for n in known if not known[n]] or [ONE]
    for other in others:
        best = apply("select", apply("eq", best, ONE), other, best)
    return best


def fits_of(ctx: Specialiser, own: Sequence[Value], sizes: Sequence[Value]) -> list[Fit]:
    """Lengths that cannot be broadcast to the last of the sizes are a fault."""

    def fit(length: Value, size: Value) -> Fit:
        if length == size:
            return Fit.EQUAL
        if is_one := _stretches(ctx, length):
            return Fit.STRETCHED
        if is_one is False:
            check_same(ctx, length, size)
            return Fit.EQUAL
        apply = ctx.builder.apply
        same = apply("eq", views.length(ctx, length), views.length(ctx, size))
        ctx.builder.check(apply("or", same, apply("eq", length, ONE)))
        return Fit.EITHER

    return list(map(fit, own, sizes[len(sizes) - len(own) :]))


def stretched(
    ctx: Specialiser, value: AbstractValue, at: Sequence[Value], fits: Sequence[Fit]
) -> AbstractValue:
    """Return an operand's element at these indices of the broadcast result."""

    def index(k: Value, length: Value, fit: Fit) -> Value:
        if fit is Fit.EITHER:
            return ctx.builder.apply("min", k, ctx.builder.apply("sub", length, ONE))
        return k if fit is Fit.EQUAL else ZERO

    return element(ctx, value, list(map(index, at[len(at) - len(fits) :], extents(value), fits)))


def write_element(
    ctx: Specialiser, target: Layout, value: AbstractValue, fits: Sequence[Fit], at: Sequence[Value]
) -> None:
    """Store the element of a broadcast value. A number has to be of the target's class already."""
    number = stretched(ctx, value, at, fits)
    if is_array(value):
        number = converted(ctx, number, ctx.inputs.elements[target.array])
    target.store(ctx, at, number.leaves[0])


def write(ctx: Specialiser, target: Layout, value: AbstractValue) -> None:
    sizes = [axis.extent for axis in target.axes]
    fits = fits_of(ctx, extents(value), sizes)
    if sizes:
        in_bulk(ctx)
    each(ctx, sizes, lambda *at: write_element(ctx, target, value, fits, at))
