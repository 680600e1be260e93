"""Whole arrays within an iteration: element-wise expressions, subscripts and assignments.

An expression is lazy, and so fused into whatever reads it. It gets memory only if it is changed,
if its operands change before it is read, or if it is read again and again.
"""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, TRUE, Const, Value, integer
from liftgpu.ir.kernel import OPEN, is_trap
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.functions import UFUNCS
from liftgpu.specialise.core.paths import Target
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.shapes import (
    Lazy,
    Number,
    Object,
    Static,
    Storage,
    View,
    describe,
    whole_number,
)
from liftgpu.specialise.core.walk import NONE, Walk
from liftgpu.specialise.library import sequences, strides, views
from liftgpu.specialise.library.loops import Heading, each, either, repeat, up_to
from liftgpu.specialise.library.views import ONE, ZERO, Layout

Element = Callable[[Sequence[Object], Sequence[Value]], Object]
_MOST = integer(1 << 36)  # elements along an axis, beyond which NumPy would run out of memory
_UFUNCS = {name: ufunc for ufunc, name in UFUNCS.items()} | {"pow": np.power}


def is_array(value: Object) -> bool:
    return isinstance(value.shape, View | Lazy)


def is_scalar(value: Object) -> bool:
    large = isinstance(value.shape, Static) and type(value.shape.value) is int
    return large or shapes.is_number(value.shape)


def extents(value: Object) -> list[Value]:
    if isinstance(value.shape, Lazy):
        return list(value.leaves[: value.shape.rank])
    return [axis.extent for axis in Layout.of(value).axes] if is_array(value) else []


def kind_of(m: Walk, value: Object) -> type:
    if isinstance(value.shape, Lazy):
        return value.shape.kind
    assert isinstance(value.shape, View)
    return m.inputs.elements[value.shape.array]


def element(m: Walk, value: Object, indices: Sequence[Value]) -> Object:
    """Which is known to be there. A number is its own every element."""
    if isinstance(value.shape, Lazy):
        return value.shape.element(shapes.parts(value)[value.shape.rank :], indices)
    return Layout.of(value).load(m, indices) if is_array(value) else value


def in_bulk(m: Walk) -> None:
    m.builder.position = replace(m.builder.position, in_bulk=True)


def lazy(
    m: Walk,
    kind: type,
    sizes: Sequence[Value],
    operands: Sequence[Object],
    how: Element,
    storage: Storage | None = None,
) -> Object:
    """Nothing that `how` does may raise in NumPy, since it may never be done. It reads each array
    among the operands only at the element's own indices, as broadcasting aligns them."""
    value = strides.store(m, unmade(m, kind, sizes, operands, how), storage)
    return made(m, value) if m.is_eager else _trapped_now(m, value)


def _trapped_now(m: Walk, value: Object) -> Object:
    """Check every element of a lazy array for NumPy's errors at once, and not when it is read."""
    if not m.builder.trapped:
        return value
    assert isinstance(value.shape, Lazy)
    how, sizes = value.shape.element, extents(value)
    trial = m.paths.block(lambda: element(m, value, [Value(Type.I64) for _ in sizes]))
    if any(map(is_trap, trial.walk())):
        in_bulk(m)
        each(m, sizes, lambda *at: element(m, value, at))

    def unchecked(parts: Sequence[Object], at: Sequence[Value]) -> Object:
        with m.builder.untrapped():
            return how(parts, at)

    return Object(replace(value.shape, element=unchecked), value.leaves)


def unmade(
    m: Walk, kind: type, sizes: Sequence[Value], operands: Sequence[Object], how: Element
) -> Object:
    parts = [*map(whole_number, sizes), *operands]
    return shapes.compound(Lazy, parts, m.birth(), kind, len(sizes), how)


def mapped(m: Walk, kind: type, a: Object, function: Callable[[Object], Object]) -> Object:
    """A function of each element, which is never given memory."""
    return unmade(m, kind, extents(a), [a], lambda parts, at: function(element(m, parts[0], at)))


def along(m: Walk, a: Object, axes: Sequence[int], others: Sequence[Value]) -> Object:
    """The part that has these axes, in this order, at these indices of the others."""

    def how(parts: Sequence[Object], at: Sequence[Value]) -> Object:
        moving, fixed = dict(zip(axes, at, strict=True)), (x.leaves[0] for x in parts[1:])
        indices = [moving.get(k) or next(fixed) for k in range(len(at) + len(others))]
        return element(m, parts[0], indices)

    sizes = [extents(a)[k] for k in axes]
    return unmade(m, kind_of(m, a), sizes, [a, *map(whole_number, others)], how)


def unravelled(m: Walk, number: Value, lengths: Sequence[Value]) -> list[Value]:
    """The indices of the element that has this number in C order."""
    indices = list[Value]()
    for n in lengths[:0:-1]:
        indices.insert(0, m.builder.apply("mod", number, n))
        number = m.builder.apply("floordiv", number, n)
    return [number, *indices][: len(lengths)]


def made(m: Walk, value: Object) -> Object:
    """A copy in memory of its own."""
    target = views.allocate(m, kind_of(m, value), [views.length(m, n) for n in extents(value)])
    copy_into(m, target, value)
    storage = strides.stored(m, value) if isinstance(value.shape, Lazy) else None
    return strides.store(m, target.view(), storage)


def copy_into(m: Walk, target: Layout, value: Object) -> None:
    in_bulk(m)
    each(m, extents(value), lambda *at: target.store(m, at, element(m, value, at).leaves[0]))


def as_view(m: Walk, value: Object) -> Layout:
    if isinstance(value.shape, Lazy):
        m.realise(value.shape.birth)
    return Layout.of(value)


def lengths_from(m: Walk, sizes: Sequence[Object]) -> list[Value]:
    if any(Number(bool) in shapes.options(x.shape) for x in sizes):
        raise Raises
    lengths = [m.objects.index(x, "a length that is") for x in sizes]
    for length in lengths:
        m.builder.check(m.builder.apply("le", ZERO, length))
        m.builder.check(m.builder.apply("le", length, _MOST))
    return lengths


def check_same(m: Walk, a: Value, b: Value) -> None:
    if (same := m.builder.apply("eq", views.length(m, a), views.length(m, b))) == FALSE:
        raise Raises
    m.builder.check(same)


# Classes


@functools.lru_cache(maxsize=4096)
def _tried(function: Callable[..., Any], *samples: tuple[type, int | None]) -> type:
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


def result_kinds(m: Walk, function: Callable[..., Any], operands: Sequence[Object]) -> set[type]:
    """One for each combination of the numbers' classes, as the real function gives them."""

    def samples(x: Object) -> list[tuple[type, int | None]]:
        if is_array(x):
            return [(kind_of(m, x), len(extents(x)))]
        return [(o.kind if isinstance(o, Number) else int, None) for o in shapes.options(x.shape)]

    return {
        _tried(function, *combination) for combination in itertools.product(*map(samples, operands))
    }


def converted(m: Walk, number: Object, kind: type) -> Object:
    """As `astype`, but for a fault where a float does not fit."""
    return m.objects.call(kind, [number])


def stored(m: Walk, number: Object, kind: type) -> Object:
    return shapes.number(
        kind, m.objects.converted(lambda s, x: s.stored(x, kind), "a store of", number)
    )


# Sequences as arrays


def as_array(m: Walk, value: Object, kind: type | None = None) -> Object:
    """`kind` is for the numbers of a sequence. An array stays as it is."""
    if is_array(value):
        return m.consult(value)
    one_shot = isinstance(value.shape, shapes.Stream | shapes.Records)
    if (
        one_shot
        or shapes.class_of(value.shape) is bytes
        or not sequences.has_positions(value.shape)
    ):
        raise Unsupported(f"{describe(value.shape)} as an array")
    if isinstance(value.shape, shapes.Buffer):
        return Object(View.of(value.shape.array))
    run = sequences.run(m, m.consult(value))
    item = sequences.sample(m, run.at)
    if item and not shapes.is_number(item):
        return _of_rows(m, value, run, kind)
    buffers = (x.array for x in shapes.within(value.shape) if isinstance(x, shapes.Buffer))
    if isinstance(value.shape, shapes.Window) and value.shape.kind not in (list, tuple):
        whole = lazy(
            m,
            own := m.inputs.elements[next(buffers)],
            [run.extent],
            [value],
            partial(_item, m, own),
        )
        return (
            whole if kind in (None, own) else m.apply(np.array, whole, Object(shapes.DType(kind)))
        )
    if isinstance(value.shape, shapes.Range):
        m.builder.check(m.builder.apply("le", run.extent, _MOST))
    kind = kind or _discovered(m, value, run, item)

    result = unmade(m, kind, [run.extent], [value], partial(_item, m, kind))
    raises = NUMBERS[kind].is_integer and item not in (Number(kind), Number(bool))
    raises &= not (item == Number(int) and NUMBERS[kind] is Type.I64)
    raises |= not NUMBERS[kind].is_complex and Type.C128 in shapes.slots(item or NONE.shape)
    if raises or m.is_eager or isinstance(value.shape, shapes.Tuple):
        return made(m, result)
    return _trapped_now(m, result)


def _item(m: Walk, kind: type, operands: Sequence[Object], at: Sequence[Value]) -> Object:
    return stored(m, sequences.run(m, operands[0]).at(at[0]), kind)


def _discovered(m: Walk, value: Object, run: sequences.Run, item: shapes.Shape | None) -> type:
    """The class that NumPy finds for a list's numbers. Where the data decide, it takes the widest,
    and is wrong about a list with no such number, which is then a fault."""
    if not item:
        return np.float64
    kinds = [x.kind for x in shapes.options(item) if isinstance(x, Number)]
    widest = _tried(_array_of, *((kind, None) for kind in kinds))
    enough = {Number(kind) for kind in kinds if _tried(_array_of, (kind, None)) is widest}
    apply = m.builder.apply
    if isinstance(value.shape, shapes.Tuple):
        if all(isinstance(x, Number) for x in value.shape.items) or enough & set(value.shape.items):
            return widest
    elif widest is np.float64 and len(enough) == len(kinds):
        return widest

    def body(k: Value, target: Target, found: Sequence[Object]) -> None:
        flags = (flag for flag, case in shapes.cases(run.at(k)) if case.shape in enough)
        either = functools.reduce(partial(apply, "or"), flags, found[0].leaves[0])
        m.paths.jump(target, [shapes.number(bool, either)])

    if len(enough) == len(kinds):
        m.builder.check(apply("lt", ZERO, run.extent))
    else:
        (found,) = repeat(m, up_to(run.extent), [shapes.literal(False)], Heading(), body)
        m.builder.check(found.leaves[0])
    return widest


def _array_of(*items: Any) -> Any:
    return np.array(items)


def _of_rows(m: Walk, value: Object, run: sequences.Run, kind: type | None) -> Object:
    m.builder.check(m.builder.apply("lt", ZERO, run.extent))
    spelt = isinstance(value.shape, shapes.Tuple)
    rows = [as_array(m, x, kind) for x in (shapes.parts(value) if spelt else [run.at(ZERO)])]
    kind = kind or _tried(_array_of, *((kind_of(m, x), 1) for x in rows))
    sizes = extents(rows[0])
    target = views.allocate(m, kind, [views.length(m, n) for n in (run.extent, *sizes)])

    def fill(k: Value, row: Object) -> None:
        if len(extents(row)) != len(sizes):
            raise Raises
        for a, b in zip(sizes, extents(row), strict=True):
            check_same(m, a, b)
        _write(m, views.row(m, target, k), row)

    if spelt:
        for k, row in enumerate(rows):
            fill(shapes.literal(k).leaves[0], row)
    else:
        given = kind if kind is not kind_of(m, rows[0]) else None
        each(m, [run.extent], lambda k: fill(k, as_array(m, run.at(k), given)))
    return target.view()


# Element-wise operations


class Fit(enum.Enum):
    """How an operand's axis meets that of the result."""

    EQUAL = enum.auto()
    STRETCHED = enum.auto()
    EITHER = enum.auto()  # as its length turns out


def broadcast(m: Walk, operands: Sequence[Object]) -> tuple[list[Value], list[list[Fit]]]:
    """The extents of the result, and how each operand's axes meet them."""
    own, result = list(map(extents, operands)), list[Value]()
    for axis in range(-max(map(len, own)), 0):
        result.append(_common(m, [x[axis] for x in own if len(x) >= -axis]))
    return result, [_fits(m, x, result) for x in own]


def _common(m: Walk, lengths: Sequence[Value]) -> Value:
    """One that is not 1, if there is such."""
    if len(set(lengths)) == 1:
        return lengths[0]
    known = {n: strides.is_one(m, n) for n in lengths}
    if long := [n for n, is_one in known.items() if is_one is False]:
        return min(long, key=lambda n: not isinstance(n, Const))
    apply, (best, *others) = m.builder.apply, [n for n in known if not known[n]] or [ONE]
    for other in others:
        best = apply("select", apply("eq", best, ONE), other, best)
    return best


def _fits(m: Walk, own: Sequence[Value], sizes: Sequence[Value]) -> list[Fit]:
    """Lengths that cannot be broadcast to the last of the sizes are a fault."""

    def fit(length: Value, size: Value) -> Fit:
        if length == size:
            return Fit.EQUAL
        if is_one := strides.is_one(m, length):
            return Fit.STRETCHED
        if is_one is False:
            check_same(m, length, size)
            return Fit.EQUAL
        apply = m.builder.apply
        same = apply("eq", views.length(m, length), views.length(m, size))
        m.builder.check(apply("or", same, apply("eq", length, ONE)))
        return Fit.EITHER

    return list(map(fit, own, sizes[len(sizes) - len(own) :]))


def _stretched(m: Walk, value: Object, at: Sequence[Value], fits: Sequence[Fit]) -> Object:
    """Its element at these indices of the result."""

    def index(k: Value, length: Value, fit: Fit) -> Value:
        if fit is Fit.EITHER:
            return m.builder.apply("min", k, m.builder.apply("sub", length, ONE))
        return k if fit is Fit.EQUAL else ZERO

    return element(m, value, list(map(index, at[len(at) - len(fits) :], extents(value), fits)))


def elementwise(
    m: Walk, real: Callable[..., Any], operands: Sequence[Object], lower: Callable[..., Object]
) -> Object:
    """`lower` does for single numbers what the `real` function does for arrays."""
    operands = [x if is_scalar(x) else as_array(m, x) for x in operands]
    kind, *others = result_kinds(m, real, operands)
    if others:
        k = next(k for k, x in enumerate(operands) if len(shapes.options(x.shape)) > 1)
        (result,) = m.paths.switch(
            shapes.cases(operands[k]),
            lambda x: [elementwise(m, real, [*operands[:k], x, *operands[k + 1 :]], lower)],
        )
        return result
    sizes, fits = broadcast(m, operands)

    def how(parts: Sequence[Object], at: Sequence[Value]) -> Object:
        pairs = zip(parts, fits, strict=True)
        return m.objects.cast(lower(*(_stretched(m, x, at, fit) for x, fit in pairs)), kind)

    if not sizes:
        return how(operands, ())
    if any(map(is_scalar, operands)):  # for the checks on those, as that an int fits
        ones = [x if is_scalar(x) else shapes.literal(kind_of(m, x)(1)) for x in operands]
        m.objects.cast(lower(*ones), kind)
    whole = list(filter(is_array, operands))
    if real is np.round:
        strides.require_c_order(m, operands[0], "`round`")
    result = strides.store(m, unmade(m, kind, sizes, operands, how), strides.iterated(m, whole))
    for operand in whole:
        strides.check_elision(m, operand, result)
    raises = real in (np.power, operator.pow) and NUMBERS[kind].is_integer and is_array(operands[1])
    return made(m, result) if raises or m.is_eager else _trapped_now(m, result)


def operate(m: Walk, name: str, operands: Sequence[Object], in_place: bool) -> Object:
    if name == "matmul":
        if in_place:
            raise Unsupported("`@=`")
        return m.apply(np.matmul, *operands)
    ufunc, lower = _UFUNCS[name], partial(m.apply, _UFUNCS[name])
    if name == "pow" and is_array(operands[0]) and kind_of(m, operands[0]) is np.bool_:
        raise Unsupported("a power of bools")
    if name == "pow" and operands[1] in (shapes.literal(2), shapes.literal(2.0)):
        lower = partial(_squared, m)
    if not (in_place and is_array(operands[0])):
        return elementwise(m, ufunc, operands, lower)
    target = as_view(m, operands[0])
    operands = [x if is_scalar(x) else as_array(m, x) for x in operands]
    if len(extents(operands[1])) > len(target.axes):
        raise Raises
    result_kinds(m, _in_place(ufunc), operands)
    (_,) = m.split([elementwise(m, ufunc, operands, lower)], lambda x: [assign(m, target, *x)])
    return operands[0]


@functools.cache
def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda a, b: ufunc(a, b, out=a)


def _squared(m: Walk, base: Object, two: Object) -> Object:
    """Which is what `**` does for an array."""
    base = m.objects.cast(
        base,
        _tried(
            np.power, *((x.shape.kind, None) for x in (base, two) if isinstance(x.shape, Number))
        ),
    )
    return m.apply(np.multiply, base, base)


# Subscripts


def get_item(m: Walk, value: Object, parts: Sequence[Object]) -> Object:
    sizes = extents(value)
    if isinstance(value.shape, Lazy) and len(parts) == len(sizes) and all(map(is_scalar, parts)):
        pairs = zip(parts, sizes, strict=True)
        return element(
            m, m.consult(value), [m.objects.wrapped(m.objects.index(x), n) for x, n in pairs]
        )
    view, is_element = views.select(m, as_view(m, value), parts)
    if view.array in m.inputs.stacks and view.view() == value:
        m.resliced.add(value)
    if OPEN in view.array.shape and view.view().shape == value.shape:  # no shape tells them apart
        m.spoil(("whole", view.array))
    return view.load(m) if is_element else view.view()


def set_item(m: Walk, item: Object, value: Object, parts: Sequence[Object]) -> None:
    view, is_element = views.select(m, as_view(m, value), parts)
    if is_element and not is_scalar(item):
        raise Unsupported(f"a store of {describe(item.shape)}")
    assign(m, view, item)


def assign(m: Walk, target: Layout, value: Object) -> Object:
    """NumPy reads all of the value before it stores any, unless it is a vector or a sequence."""
    kind, whole = m.inputs.elements[target.array], target.view()
    if target.array in m.inputs.read_only:
        raise Raises
    if len(target.axes) > 1 and _holds_views(m, value, whole):
        _assign_rows(m, target, value)
        return whole
    value = stored(m, value, kind) if is_scalar(value) else as_array(m, value, kind)
    if value == whole:
        return whole
    if len(extents(value)) > len(target.axes):
        raise Unsupported("an assignment from an array with more axes")
    if not _overtakes(m, whole, value):
        views.prepare_store(m, target.array)
        _write(m, target, value)
    elif _may_trail(m, target, value):
        views.prepare_store(m, target.array)
        _copy_unbuffered(m, target, value)
    else:
        _copy_buffered(m, target, value)
    return whole


def _holds_views(m: Walk, value: Object, target: Object) -> bool:
    """Whether it is a sequence with views among its items that may overlap the target."""
    if is_array(value) or not sequences.has_positions(value.shape):
        return False
    items = (x.item for x in shapes.within(value.shape) if isinstance(x, shapes.List) and x.item)
    held = (memory for shape in (value.shape, *items) for memory in m.memories(shape))
    return not set(m.memories(target.shape)).isdisjoint(held)


def _assign_rows(m: Walk, target: Layout, rows: Object) -> None:
    """A sequence of the target's shape is stored item by item, so each sees the earlier stores."""
    kind, sizes = m.inputs.elements[target.array], [axis.extent for axis in target.axes]
    value = as_array(m, rows, kind)
    if len(extents(value)) > len(sizes):
        raise Unsupported("an assignment from an array with more axes")

    def in_turn() -> Object:
        def store(k: Value, row: Object) -> None:
            m.split([row], lambda x: [assign(m, views.row(m, target, k), x[0])][:0])

        if isinstance(rows.shape, shapes.Tuple):
            for k, row in enumerate(shapes.parts(rows)):
                store(integer(k), row)
        else:
            run = sequences.run(m, rows)
            each(m, [run.extent], lambda k: store(k, run.at(k)))
        return NONE

    apply = m.builder.apply
    same = map(partial(apply, "eq"), extents(value), (views.length(m, n) for n in sizes))
    alike = TRUE if len(extents(value)) == len(sizes) else FALSE
    alike = functools.reduce(partial(apply, "and"), same, alike)
    either(m, alike, in_turn, partial(_copy_buffered, m, target, value))


def _copy_buffered(m: Walk, target: Layout, value: Object) -> Object:
    value = made(m, value)
    views.prepare_store(m, target.array)
    _write(m, target, value)
    return NONE


def _may_trail(m: Walk, target: Layout, value: Object) -> bool:
    """Whether both are vectors in memory, and their strides may differ."""
    if not (isinstance(value.shape, View) and len(value.shape.axes) == len(target.axes) == 1):
        return False
    source = Layout.of(value)
    (own,), (other,) = target.axes, source.axes
    if source.array is target.array:
        alike = own.of == other.of
    elif source.array in m.inputs.stacks or target.array in m.inputs.stacks:
        return False  # the heap sees to it that they are apart
    else:
        dense = (x.array.dense and x.axes[0].of == x.array.order[-1] for x in (target, source))
        alike = all(dense) and source.array.type is target.array.type
    if alike and isinstance(own.step, Const) and isinstance(other.step, Const):
        return own.step != other.step and own.step.value * other.step.value > 0
    return not (alike and own.step == other.step) and None not in (own.of, other.of)


def _copy_unbuffered(m: Walk, target: Layout, value: Object) -> None:
    """Unless their strides have opposite signs, NumPy copies one vector to another in place.

    It starts at the highest address if the source starts below the target, and else at the lowest.
    """
    strides.track(m)
    apply, whole, (axis,) = m.builder.apply, target.view(), target.axes
    own, other = strides.of_view(m, whole), strides.of_view(m, value)
    if not (own and other and (gap := strides.distance(m, value, whole))):
        raise Unsupported("a copy between views that may overlap, and whose strides are not known")
    last, falls = apply("sub", axis.extent, ONE), apply("lt", own[0], ZERO)
    gap_at_end = apply("add", gap, apply("mul", last, apply("sub", own[0], other[0])))
    backwards = apply("select", falls, apply("le", gap_at_end, ZERO), apply("lt", ZERO, gap))
    alike = apply("select", falls, apply("lt", other[0], ZERO), apply("lt", ZERO, other[0]))

    def in_place() -> Object:
        def copy(turn: Value) -> None:
            k = apply("select", backwards, apply("sub", last, turn), turn)
            number = converted(m, element(m, value, [k]), m.inputs.elements[target.array])
            target.store(m, [k], number.leaves[0])

        each(m, [axis.extent], copy)
        return NONE

    in_bulk(m)
    unstretched = apply("eq", extents(value)[0], axis.extent)
    either(m, apply("and", alike, unstretched), in_place, partial(_copy_buffered, m, target, value))


def _write(m: Walk, target: Layout, value: Object) -> None:
    kind, sizes = m.inputs.elements[target.array], [axis.extent for axis in target.axes]
    fits = _fits(m, extents(value), sizes)

    def fill(*at: Value) -> None:
        number = _stretched(m, value, at, fits)
        target.store(m, at, (converted(m, number, kind) if is_array(value) else number).leaves[0])

    if sizes:
        in_bulk(m)
    each(m, sizes, fill)


def _overtakes(m: Walk, target: Object, value: Object) -> bool:
    """Whether a store might change an element of the value that has yet to be read."""
    if value == target:
        return False
    if isinstance(value.shape, Lazy) and all(
        is_array(x) or is_scalar(x) for x in shapes.parts(value)
    ):
        return any(_overtakes(m, target, x) for x in shapes.parts(value))
    return not set(m.memories(target.shape)).isdisjoint(m.memories(value.shape))
