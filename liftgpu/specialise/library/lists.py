"""Lists that an iteration makes, and subscripts of any sequence.

A display that is never changed is held as a tuple is. Any other list has a local array for each
leaf of its items, whose shape grows from walk to walk until it covers all that is stored.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value, integer
from liftgpu.ir.kernel import OPEN
from liftgpu.ir.types import Type
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.arithmetic import python_int
from liftgpu.specialise.core.scalars import Num, Raises, Scalars
from liftgpu.specialise.core.shapes import (
    List,
    Number,
    Object,
    Tuple,
    Window,
    describe,
    whole_number,
)
from liftgpu.specialise.core.walk import Walk
from liftgpu.specialise.library import packed, sequences, views
from liftgpu.specialise.library.loops import each
from liftgpu.specialise.library.views import ONE, ZERO

# Of a list: its items are still its own, and have not moved to a pool; no row of it, as a pool, is
# in two places; and no display among its items is.
_MARKS = ("own", "single", "displays")
_STORABLE = (
    Number,
    shapes.Static,
    shapes.Range,
    shapes.Packed,
    shapes.Records,
    Tuple,
    shapes.Choice,
)


def make(m: Walk, length: Value | None, kind: type = list, origin: Hashable = None) -> List:
    """Its items have yet to be stored. With no length it is empty, and may grow."""
    birth = shapes.Birth(origin or m.origin, m.now())
    m.renew(birth)
    for mark in _MARKS:
        m.renew((mark, birth))
    if length is None or ("grows", birth.origin) in m.facts:
        m.paths.state["length", birth], length = whole_number(length or ZERO), None
    nests = ("nests", birth.origin) in m.facts
    item = m.facts.shapes.get(("item", birth.origin, nests))
    arrays = (
        views.local(m, type, [length or OPEN]) for type in (shapes.slots(item) if item else ())
    )
    pool = make(m, None, list, (birth.origin, "pool")) if nests else None
    return List(birth, item, tuple(arrays), length, kind, pool)


def display(m: Walk, items: Sequence[Object]) -> Object:
    if ("changes", m.origin) not in m.facts:
        m.renew(m.origin)
        return shapes.compound(Tuple, items, list, m.origin)
    made = make(m, integer(len(items)))
    for k, item in enumerate(items):
        store(m, made, integer(k), item)
    return Object(made)


def hand_over(m: Walk, shape: shapes.Shape) -> None:
    """Displays are kept by value, so each may be put in only one place."""
    own = [part.origin for part in shapes.within(shape) if isinstance(part, Tuple) and part.origin]
    if not all([*map(m.spoil, own), take_displays(m, shape)]):
        raise Unsupported("a list that is kept in several places")


def take_displays(m: Walk, shape: shapes.Shape) -> bool:
    """Of the lists that have displays as items. Returns whether no other list has those too."""
    holders = (x for x in shapes.within(shape) if isinstance(x, List) and x.item)
    were = [m.spoil(("displays", x.birth)) for x in holders if x.item and _has_display(x.item)]
    return all(were)


def _has_display(shape: shapes.Shape) -> bool:
    return any(isinstance(part, Tuple) and part.origin for part in shapes.within(shape))


def _as_row(m: Walk, target: List, item: Object) -> Object:
    """Where its items are in the target's pool. A list gives them up to that."""
    m.facts.need(("nests", target.birth.origin))
    pool, shape = target.pool, item.shape
    assert pool
    if isinstance(shape, shapes.Row) and shape.items[0] == pool:
        m.spoil(("single", pool.birth))
        return shapes.pack(shapes.parts(item)[1:])
    if isinstance(shape, Tuple) and shape.origin:
        m.facts.need(("changes", shape.origin))
    if isinstance(shape, Window) and shape.kind is list:
        m.realise(shape.birth)
    if not (
        isinstance(shape, List) and shape.kind is list and not shape.pool and m.spoil(shape.birth)
    ):
        raise Unsupported(f"a list of lists that also holds {describe(shape)}, or one list twice")
    source, start = sequences.run(m, item), sequences.list_length(m, pool)
    copy_into(m, pool, source, start)
    resize(m, pool, python_int(Scalars(m.builder), "add", start, source.extent))
    m.spoil(("own", shape.birth))
    return shapes.pack([whole_number(start), whole_number(source.extent)])


def store(m: Walk, target: List, index: Value, item: Object) -> None:
    is_own = (
        isinstance(item.shape, List | Window | shapes.Row) and shapes.class_of(item.shape) is list
    )
    if target.pool or is_own:
        item = _as_row(m, target, item)
    for part in shapes.within(item.shape):
        shared = isinstance(part, shapes.View) and not part.array.local
        if not (shared or isinstance(part, _STORABLE)):
            raise Unsupported(f"a list that holds {describe(part)} which the iteration has made")
    known = [target.item] if target.item else []
    wide = shapes.join([*known, item.shape])
    m.facts.settle(("item", target.birth.origin, bool(target.pool)), wide)
    for array, leaf in zip(
        target.arrays, shapes.filled(shapes.widen(item, wide), wide), strict=True
    ):
        m.builder.store(array, [index], leaf)


def changeable(m: Walk, value: Object, resized: bool = False) -> List:
    """The list, which the source is about to change."""
    match value.shape:
        case List(birth, length=length, kind=kind) if kind is list:
            if resized and length:
                m.facts.need(("grows", birth.origin))
            m.change(birth)
            if resized:
                m.changed["length", birth] = m.now()
            return value.shape
        case Tuple(origin=origin) if origin:
            m.facts.need(("changes", origin), *[("grows", origin)] * resized)
        case Window(birth=birth, kind=kind) if kind is list:
            m.realise(birth)
    raise Unsupported(f"a change to {describe(value.shape)}")


def resize(m: Walk, target: List, length: Value) -> None:
    m.paths.state["length", target.birth] = whole_number(length)


def push(m: Walk, target: List, item: Object) -> None:
    store(m, target, length := sequences.list_length(m, target), item)
    resize(m, target, python_int(Scalars(m.builder), "add", length, ONE))


def copy_into(m: Walk, target: List, source: sequences.Run, start: Value = ZERO) -> None:
    apply = m.builder.apply
    each(m, [source.extent], lambda k: store(m, target, apply("add", start, k), source.at(k)))


def joined(m: Walk, parts: Sequence[Object], kind: type) -> Object:
    """A new sequence with the items of others."""
    runs = [sequences.run(m, m.consult(x), "a copy of") for x in parts]
    if all(isinstance(x.shape, Tuple) for x in parts) or (
        kind is tuple and all(isinstance(x.extent, Const) and x.extent.value <= 8 for x in runs)
    ):
        counts = [x.extent.value for x in runs if isinstance(x.extent, Const)]
        items = [
            x.at(integer(k)) for x, count in zip(runs, counts, strict=True) for k in range(count)
        ]
        return shapes.pack(items) if kind is tuple else display(m, items)
    starts = [ZERO]
    for x in runs:
        starts.append(python_int(Scalars(m.builder), "add", starts[-1], views.length(m, x.extent)))
    made = make(m, starts[-1], kind)
    for x, start in zip(runs, starts, strict=False):
        copy_into(m, made, x, start)
    whole = shapes.pack([m.consult(x, repeatedly=False) for x in parts]).shape
    inner = (y for x in parts if isinstance(x.shape, Tuple) for y in x.shape.items)
    if not take_displays(m, whole) or any(map(_has_display, inner)):
        m.spoil(("displays", made.birth))
    return Object(made)


def repeated(m: Walk, value: Object, times: Object) -> Object:
    builder, source = m.builder, sequences.run(m, m.consult(value))
    if any(isinstance(x, Tuple) and x.origin for x in list(shapes.within(value.shape))[1:]):
        raise Unsupported("a list of lists that are one and the same")
    count = builder.apply("max", m.objects.index(times, "a list repeated by"), ZERO)
    size, kind = views.length(m, source.extent), shapes.class_of(value.shape)
    made = make(
        m, python_int(Scalars(builder), "mul", size, count), list if kind is list else tuple
    )
    each(m, [count], lambda turn: copy_into(m, made, source, builder.apply("mul", turn, size)))
    take_displays(m, value.shape)
    m.spoil(("displays", made.birth))
    return Object(made)


def get_item(m: Walk, value: Object, subscript: Object) -> Object:
    if isinstance(subscript.shape, shapes.Slice):
        return _sliced(m, value, subscript)
    constant = isinstance(subscript.shape, Number) and isinstance(subscript.leaves[0], Const)
    if constant and isinstance(value.shape, shapes.Packed):
        index = m.objects.index(subscript)
        if isinstance(index, Const) and (found := packed.single_item(m, value, index.value)):
            return found
    extent, at = sequences.run(m, m.consult(value, repeatedly=False), "a subscript of")
    return at(m.objects.position(subscript, extent))


def _sliced(m: Walk, value: Object, ends: Object) -> Object:
    whole, kind = (
        sequences.run(m, m.consult(value, False), "a slice of"),
        shapes.class_of(value.shape),
    )
    assert kind
    kind = tuple if issubclass(kind, tuple) else kind
    first, extent, step = views.cut(m, ends, whole.extent)
    if isinstance(value.shape, Tuple) and all(isinstance(x, Const) for x in (first, extent, step)):
        start, count, stride = (x.value for x in (first, extent, step) if isinstance(x, Const))
        items = [shapes.parts(value)[start + k * stride] for k in range(count)]
        return shapes.pack(items) if kind is tuple else display(m, items)
    parts = [value, *map(whole_number, (first, extent, step))]
    window = shapes.compound(Window, parts, m.birth(), kind)
    if m.is_eager and kind not in (list, tuple):
        raise Unsupported(f"a copy of a part of {describe(value.shape)}")
    return joined(m, [window], kind) if m.is_eager else window


def set_item(m: Walk, item: Object, value: Object, subscript: Object) -> None:
    if isinstance(value.shape, shapes.Buffer):
        array = value.shape.array
        index = m.objects.position(subscript, array.shape[0])
        views.prepare_store(m, array)
        m.builder.store(
            array, [index], m.objects.converted(_buffered(array.type), "a store of", item)
        )
        return
    start, length = ZERO, None
    if isinstance(value.shape, shapes.Row):
        value, (start, length) = shapes.parts(value)[0], value.leaves
    target = changeable(m, value)
    hand_over(m, item.shape)
    index = m.objects.position(subscript, length or sequences.list_length(m, target))
    store(m, target, m.builder.apply("add", start, index), item)


def _buffered(type: Type) -> Callable[[Scalars, Num], Value]:
    def convert(scalars: Scalars, x: Num) -> Value:
        if type.is_float:
            return scalars.builder.convert(scalars.cast(x, Type.F64), type)
        return scalars.narrow(Num(int, scalars.index(x)), type)

    return convert


def pop(m: Walk, value: Object) -> Object:
    target = changeable(m, value, resized=True)
    if not target.item:
        raise Raises
    m.builder.check(m.builder.apply("lt", ZERO, length := sequences.list_length(m, target)))
    resize(m, target, last := m.builder.apply("sub", length, ONE))
    return sequences.list_item(m, target, last)
