"""Whatever has a length and items by position: tuples, lists, arrays, and `zip` and the like."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value, integer
from liftgpu.ir.kernel import Array
from liftgpu.ir.types import Type
from liftgpu.packing.columns import is_sequence
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.arithmetic import python_int
from liftgpu.specialise.core.scalars import Raises, Scalars
from liftgpu.specialise.core.shapes import Object, describe, whole_number
from liftgpu.specialise.core.walk import Walk, static
from liftgpu.specialise.library import packed, records, views
from liftgpu.specialise.library.loops import each
from liftgpu.specialise.library.views import ONE, ZERO, Layout


class Run(NamedTuple):
    extent: Value  # its length, except that an empty one may have less than zero
    at: Callable[[Value], Object]  # for a position that is known to be within it


def has_positions(shape: shapes.Shape) -> bool:
    """Whether `run` can take it."""
    match shape:
        case shapes.Packed(kind=kind):
            return is_sequence(kind)
        case shapes.Tuple(names=names):
            return names is None
        case shapes.Stream(items, how=how):
            parts = items[1:] if how is map else items
            return how is not np.flatiter and all(
                has_positions(x) or shapes.is_number(x) for x in parts
            )
    return isinstance(shape, _POSITIONAL)


_POSITIONAL = (
    shapes.Range,
    shapes.View,
    shapes.Lazy,
    shapes.Records,
    shapes.Buffer,
    shapes.List,
    shapes.Window,
    shapes.Row,
)


def run(m: Walk, value: Object, what: str = "a loop over") -> Run:
    """The caller has consulted it. An iterator is used up."""
    apply = m.builder.apply
    match value.shape:
        case shapes.Range():
            start, _, step = value.leaves
            count = _range_extent(m, *value.leaves)
            return Run(count, lambda k: whole_number(apply("add", start, apply("mul", k, step))))
        case shapes.Tuple(items, names=None):
            return Run(integer(len(items)), partial(_chosen, m, shapes.parts(value)))
        case shapes.View(axes=axes) if axes:
            layout = Layout.of(value)
            return Run(layout.axes[0].extent, lambda k: _row(m, views.row(m, layout, k)))
        case shapes.Lazy(rank=rank, birth=birth):
            if rank != 1:
                m.realise(birth)
            extent, *operands = shapes.parts(value)
            element = value.shape.element
            return Run(extent.leaves[0], lambda k: element(operands, [k]))
        case shapes.Records():
            return _records(m, value)
        case shapes.Buffer(array):
            kind = float if array.type.is_float else int
            return Run(array.shape[0], partial(_buffered, m, array, kind))
        case shapes.Packed(kind=kind) if is_sequence(kind):
            return Run(packed.length(m, value), partial(packed.item, m, value))
        case shapes.List() as shape:
            if not m.is_fresh(("own", shape.birth)):
                raise Unsupported("a list that is used after it has been put in another")
            return Run(list_length(m, shape), partial(list_item, m, shape))
        case shapes.Window():
            source, first, size, stride = shapes.parts(value)
            return _strided(m, run(m, source), first.leaves[0], size.leaves[0], stride.leaves[0])
        case shapes.Row():
            pool, first, size = shapes.parts(value)
            return _strided(m, run(m, pool), first.leaves[0], size.leaves[0], ONE)
        case shapes.Across():
            rows, position = shapes.parts(value)
            height, row = run(m, rows)
            return Run(height, lambda k: _in_row(m, row(k), position.leaves[0]))
        case shapes.Stream() if has_positions(value.shape):
            return _stream(m, value)
    raise Unsupported(f"{what} {describe(value.shape)}")


def _range_extent(m: Walk, start: Value, stop: Value, step: Value) -> Value:
    checked = partial(python_int, Scalars(m.builder))
    if step == ONE:
        return checked("sub", stop, start)
    return checked("neg", checked("floordiv", checked("sub", start, stop), step))


def _chosen(m: Walk, items: Sequence[Object], index: Value) -> Object:
    if not items:
        raise Raises
    if isinstance(index, Const):
        return items[min(max(int(index.value), 0), len(items) - 1)]
    tests = (m.builder.apply("eq", index, integer(k)) for k in range(len(items)))
    return shapes.choose(m.builder, list(zip(tests, items, strict=True)))


def _row(m: Walk, layout: Layout) -> Object:
    return layout.view() if layout.axes else layout.load(m)


def _records(m: Walk, value: Object) -> Run:
    layout = Layout.of(shapes.parts(value)[0])
    if layout.axes:
        return Run(layout.axes[0].extent, lambda k: records.at(value, views.row(m, layout, k)))
    names = records.names(m, value)
    return Run(
        integer(len(names)), lambda k: _chosen(m, [records.field(m, value, x) for x in names], k)
    )


def _buffered(m: Walk, array: Array, kind: type, index: Value) -> Object:
    held = shapes.number(array.type.dtype.type, m.builder.load(array, [index]))
    return m.objects.call(kind, [held])


def list_length(m: Walk, shape: shapes.List) -> Value:
    return shape.length or m.paths.state["length", shape.birth].leaves[0]


def list_item(m: Walk, shape: shapes.List, index: Value) -> Object:
    if not shape.item:
        raise Raises
    item = Object(shape.item, tuple(m.builder.load(array, [index]) for array in shape.arrays))
    return (
        shapes.compound(shapes.Row, [Object(shape.pool), *shapes.parts(item)])
        if shape.pool
        else item
    )


def _in_row(m: Walk, row: Object, position: Value) -> Object:
    return m.split([row], lambda x: [run(m, x[0]).at(position)])[0]


def _columns(m: Walk, rows: Object) -> Run:
    """`zip(*rows)`, where a row of another length than the first is a fault."""
    count, row = run(m, rows)
    m.builder.check(m.builder.apply("lt", ZERO, count))

    def width(k: Value) -> Value:
        if not has_positions((found := row(k)).shape) or isinstance(found.shape, shapes.Stream):
            raise Unsupported(f"`zip` of {describe(found.shape)}")
        return run(m, found).extent

    first = width(ZERO)
    if first not in m.inputs.params:
        each(m, [count], lambda k: m.builder.check(m.builder.apply("eq", width(k), first)))

    def column(position: Value) -> Object:
        across = shapes.compound(shapes.Across, [rows, whole_number(position)])
        window = [across, *map(whole_number, (ZERO, count, ONE))]
        return shapes.compound(shapes.Window, window, m.birth(), tuple)

    return Run(first, column)


def _strided(m: Walk, whole: Run, first: Value, extent: Value, step: Value) -> Run:
    apply = m.builder.apply
    return Run(extent, lambda k: whole.at(apply("add", first, apply("mul", k, step))))


def is_resized(m: Walk, shape: shapes.Shape, since: int) -> bool:
    lists = (x for x in shapes.within(shape) if isinstance(x, shapes.List))
    return any(m.changed.get(("length", x.birth), 0) > since for x in lists)


def use_up(m: Walk, birth: shapes.Birth | None) -> None:
    if birth and not m.spoil(birth):
        raise Unsupported("an iterator that may have been used before")


def _stream(m: Walk, value: Object) -> Run:
    shape = value.shape
    assert isinstance(shape, shapes.Stream)
    use_up(m, shape.birth)
    parts, apply = shapes.parts(value), m.builder.apply
    if shape.birth and is_resized(m, shape, shape.birth.time):
        raise Unsupported("an iterator over a list whose length has changed")
    if shape.how is enumerate:
        inner, start = run(m, parts[0]), parts[1].leaves[0]
        m.builder.check(apply("can_add", start, inner.extent))
        return Run(
            inner.extent, lambda k: shapes.pack([whole_number(apply("add", start, k)), inner.at(k)])
        )
    if shape.how is shapes.Across:
        return _columns(m, parts[0])
    if shape.how is reversed:
        inner = run(m, parts[0])
        return _strided(m, inner, apply("sub", inner.extent, ONE), inner.extent, integer(-1))
    if shape.how is itertools.product:
        return _product(m, [run(m, x) for x in parts], ZERO)
    if shape.how is map:
        inner = _zipped(m, [run(m, x) for x in parts[1:]])
        return Run(inner.extent, lambda k: m.call(parts[0], *shapes.parts(inner.at(k))))
    strict, *runs = parts[0].leaves[0], *(run(m, x) for x in parts[1:])
    for part, own in zip(parts[1:], runs[:-1], strict=False):
        if any(getattr(x, "how", None) is map for x in shapes.within(part.shape)):
            m.builder.check(
                apply("le", own.extent, _zipped(m, runs).extent)
            )  # or it is called once more
    for other in runs[1:]:
        same = apply("eq", views.length(m, runs[0].extent), views.length(m, other.extent))
        m.builder.check(apply("or", apply("not", strict), same))
    return _zipped(m, runs)


def _zipped(m: Walk, runs: Sequence[Run]) -> Run:
    extents = dict.fromkeys(x.extent for x in runs) or [ZERO]
    extent = functools.reduce(partial(m.builder.apply, "min"), extents)
    return Run(extent, lambda k: shapes.pack([x.at(k) for x in runs]))


def _product(m: Walk, runs: Sequence[Run], done: Value) -> Run:
    apply, lengths = m.builder.apply, [views.length(m, x.extent) for x in runs]

    def at(k: Value) -> Object:
        rest, items = apply("add", done, k), list[Object]()
        for position, (pool, length) in reversed(list(enumerate(zip(runs, lengths, strict=True)))):
            items.insert(0, pool.at(apply("mod", rest, length) if position else rest))
            rest = apply("floordiv", rest, length)
        return shapes.pack(items)

    return Run(functools.reduce(partial(python_int, Scalars(m.builder), "mul"), lengths, ONE), at)


def given(m: Walk, source: Object) -> Callable[[Value], Object]:
    """The items of the outermost loop, from the source that `Items` describes."""
    if isinstance(source.shape, shapes.Range):
        return run(m, source).at
    how, *parts = shapes.parts(source)
    if static(how) == "zip":
        zipped = [given(m, x) for x in parts]
        return lambda k: shapes.pack([at(k) for at in zipped])
    if static(how) == "product":
        return _product(m, [run(m, x) for x in parts[1:]], parts[0].leaves[0]).at
    step = integer(1 if static(how) == "up" else -1)
    return _strided(m, run(m, parts[0]), parts[1].leaves[0], ZERO, step).at


def given_rows(m: Walk, source: Object) -> list[Run]:
    """The sequences, if the source is the rows of a product."""
    if isinstance(source.shape, shapes.Range) or static(shapes.parts(source)[0]) != "rows":
        return []
    _, done, first, *others = shapes.parts(source)
    return [_strided(m, run(m, first), done.leaves[0], ZERO, ONE), *(run(m, x) for x in others)]


def sample(m: Walk, at: Callable[[Value], Object]) -> shapes.Shape | None:
    """The shape of an item, if there can be one. Nothing is emitted."""
    found: list[Object] = []
    m.paths.block(lambda: found.append(at(Value(Type.I64))))
    return found[0].shape if found else None
