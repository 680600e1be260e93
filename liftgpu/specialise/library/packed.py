"""Loads and stores in the lists, dicts and instances that a loop is given.

A single object's attribute is an input like any other, unless the loop assigns it. All else is read
through a column, whose numbers are in one array, with a second for their classes if those differ.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import TRUE, Value, integer
from liftgpu.ir.kernel import Array
from liftgpu.ir.types import NUMBERS, UNBOUND, Type
from liftgpu.packing import classes
from liftgpu.packing.columns import (
    ATOMS,
    ITEMS,
    LENGTH,
    MISFIT,
    By,
    Column,
    Slot,
    carrier,
    content,
)
from liftgpu.packing.heap import STACK
from liftgpu.packing.read_set import volatile
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.scalars import Num, Raises, Scalars
from liftgpu.specialise.core.shapes import NOTHING, Number, Object, Packed, View
from liftgpu.specialise.core.signature import ColumnToken, read_column
from liftgpu.specialise.core.walk import NONE, Walk
from liftgpu.specialise.library.views import ZERO, Layout, row

_MOST_KINDS = 16
_SHORT_TUPLE = 8  # up to this length, each position of a column's tuples is a column of its own
_MISSING, _NONE = type(UNBOUND), type(None)


@volatile
def _read_content(column: Column, slot: Slot) -> Any:
    return content(column.objects[0], slot)


def _read_whole(column: Column, name: str) -> Any:
    return getattr(column, name)


def _read_flags(column: Column, slot: Slot) -> Any:
    return column.replaced.setdefault(slot, np.zeros(column.children[slot].shape, bool))


def _read_pack(column: Column, key: tuple[tuple[type, ...], str]) -> Any:
    return getattr(column.pack(key[0]), key[1])


def _read_misfits(column: Column, kinds: tuple[type, ...]) -> str:
    return "misfits" * column.pack(kinds).has_misfits


def _read_tuple_length(column: Column, kind: type[tuple[Any, ...]]) -> str:
    """As text, so that it is part of the signature. Empty if they differ or are long."""
    length = column.length_of(kind)
    return "" if length is None or (kind is tuple and length > _SHORT_TUPLE) else str(length)


def _read_equals(column: Column, text: str) -> Any:
    return column.equal_to(text)


class Table(NamedTuple):
    """A column, with every class that it has or is given."""

    source: int
    kinds: tuple[type, ...]
    has_misfits: bool

    @property
    def is_tagged(self) -> bool:
        return self.has_misfits or len(self.kinds) > 1

    def array(self, m: Walk, part: str) -> Array:
        name = m.inputs.names[self.source] + "_kind" * (part == "tags")
        found = m.inputs.take(_read_pack, self.source, (self.kinds, part), name, boxed=True)
        assert isinstance(found.object.shape, View)
        return found.object.shape.array


def _holder(value: Object) -> Packed:
    assert isinstance(value.shape, Packed)
    return value.shape


def _name(m: Walk, holder: Packed, slot: Slot) -> str:
    name = m.inputs.names[holder.source]
    return f"{name}.{slot.name}" if slot.by is not By.INDEX else name


def _table(m: Walk, holder: Packed, slot: Slot, writes: bool = False) -> Table:
    token = m.inputs.take(read_column, holder.source, slot, _name(m, holder, slot)).token
    kinds = tuple(dict.fromkeys((*token.kinds, *m.inputs.stored(holder.source, slot))))
    if len(kinds) > _MOST_KINDS:
        raise Unsupported(f"`{_name(m, holder, slot)}`, with over {_MOST_KINDS} classes of object")
    outbox = None if writes else m.inputs.outboxes.get((holder.source, slot))
    m.inputs.claim(holder.source, slot, outbox or kinds, writes)
    extents = m.inputs.extents.get(holder.source, ())
    if slot == ITEMS:
        common = _lengths(m, holder)
        extents = (*extents, *common.leaves) if common.leaves else (ZERO,)
    m.inputs.extents.setdefault(token.same_as, extents)
    has_ints = any(kind in NUMBERS and NUMBERS[kind].is_integer for kind in token.kinds)
    misfits = has_ints and m.inputs.take(_read_misfits, token.same_as, kinds, "").token.value
    return Table(token.same_as, kinds, bool(misfits))


def _of_each(m: Walk, value: Object, found: Object) -> Value:
    """From what has been read for a whole column, as one number or an array, this object's."""
    if isinstance(found.shape, View):
        return m.builder.load(found.shape.array, value.leaves, steady=True)
    return found.leaves[0]


def _whole(m: Walk, holder: Packed, what: str) -> Object:
    name = f"{m.inputs.names[holder.source]}_{what}"
    return m.inputs.take(_read_whole, holder.source, what, name, boxed=True).object


def _lengths(m: Walk, holder: Packed) -> Object:
    m.inputs.claim(holder.source, LENGTH, None)
    return _whole(m, holder, "lengths")


def length(m: Walk, value: Object) -> Value:
    return _of_each(m, value, _lengths(m, _holder(value)))


def identity(m: Walk, value: Object) -> Value:
    return _of_each(m, value, _whole(m, _holder(value), "ids"))


def equals(m: Walk, value: Object, text: str) -> Value:
    holder = _holder(value)
    name = f"{m.inputs.names[holder.source]}_is_{text}"
    return _of_each(m, value, m.inputs.take(_read_equals, holder.source, text, name, True).object)


def place(m: Walk, source: int, indices: Sequence[Value]) -> Value:
    """The object's number in its column."""
    number, apply = indices[0] if indices else ZERO, m.builder.apply
    for index, extent in zip(indices[1:], m.inputs.extents.get(source, ())[1:], strict=False):
        number = apply("add", apply("mul", number, extent), index)
    return number


def _item_indices(m: Walk, value: Object, index: Value) -> tuple[Value, ...]:
    holder = _holder(value)
    if _lengths(m, holder).leaves:
        return *value.leaves, index
    return (m.builder.apply("add", _of_each(m, value, _whole(m, holder, "starts")), index),)


def item(m: Walk, value: Object, index: Value) -> Object:
    """Of a list or a tuple, which is known to have it."""
    holder = _holder(value)
    return shapes.bound(_current(m, holder, ITEMS, _item_indices(m, value, index)))


def single_item(m: Walk, value: Object, index: int) -> Object | None:
    """Of one list, if that spares packing it and cannot hide an item that is reached twice."""
    holder = _holder(value)
    if holder.rank or m.inputs.stored(holder.source, ITEMS):
        return None
    slot = Slot(By.INDEX, index)
    found = m.inputs.take(_read_content, holder.source, slot, _name(m, holder, slot))
    if isinstance(found.token, ColumnToken):
        return None
    m.inputs.claim(holder.source, slot, None)
    return shapes.bound(found.object)


def get(m: Walk, value: Object, slot: Slot) -> Object:
    """What it has under a name, which may be nothing."""
    holder = _holder(value)
    if holder.rank or m.inputs.stored(holder.source, slot):
        return _current(m, holder, slot, value.leaves)
    m.inputs.claim(holder.source, slot, None)
    return m.inputs.get(_read_content, holder.source, slot, _name(m, holder, slot))


def _current(m: Walk, holder: Packed, slot: Slot, indices: Sequence[Value]) -> Object:
    """What an outbox replaces stays in the column, so to read that is a fault, unless it is the
    object that this iteration has just put there. The flags also show the dependences."""
    table = _table(m, holder, slot)
    if outbox := m.inputs.outboxes.get((holder.source, slot)):
        m.facts.need(("read", outbox))
        if (latest := m.paths.state.get(("latest", outbox))) and latest.leaves[
            : len(indices)
        ] == tuple(indices):
            return shapes.parts(latest)[-1]
        m.builder.check(m.builder.apply("not", m.builder.load(_flags(m, holder, slot), indices)))
    return _load(m, table, indices)


def _flags(m: Walk, holder: Packed, slot: Slot) -> Array:
    name = f"{_name(m, holder, slot)}_replaced"
    view = m.inputs.take(_read_flags, holder.source, slot, name, boxed=True).object.shape
    assert isinstance(view, View)
    return view.array


def replaced(m: Walk, value: Object, slot: Slot, index: Value | None, item: Object) -> None:
    """After the item has been sent to the slot's outbox."""
    holder = _holder(value)
    if ("read", outbox := m.inputs.outboxes[holder.source, slot]) in m.facts:
        _table(m, holder, slot)
        indices = value.leaves if index is None else _item_indices(m, value, index)
        m.builder.store(_flags(m, holder, slot), indices, TRUE)
        m.change(Packed)
        m.paths.state["latest", outbox] = shapes.pack([*map(shapes.whole_number, indices), item])


def _load(m: Walk, table: Table, indices: Sequence[Value]) -> Object:
    builder, flags = m.builder, [TRUE]
    if table.is_tagged:
        tag = builder.convert(builder.load(table.array(m, "tags"), indices), Type.I64)
        if table.has_misfits:
            builder.check(builder.apply("ne", tag, integer(MISFIT)))
        flags = [builder.apply("eq", tag, integer(k)) for k in range(len(table.kinds))]
    cases = [_as(m, table, kind, tuple(indices)) for kind in table.kinds]
    return shapes.gather(list(zip(flags, cases, strict=True)))


def _as(m: Walk, table: Table, kind: type, indices: tuple[Value, ...]) -> Object:
    """The object, given that it is of this class."""
    if kind in NUMBERS:
        held = m.builder.load(table.array(m, "values"), indices)
        scalars = Scalars(m.builder)
        real = held if NUMBERS[kind].is_complex else scalars.parts(held)[0]
        value = scalars.cast(Num(real.type.dtype.type, real), NUMBERS[kind])
        m.builder.know(value, real)
        return shapes.number(kind, value)
    if kind is _MISSING or kind is _NONE:
        return Object(NOTHING) if kind is _MISSING else NONE
    whole = Object(holder := Packed(table.source, kind, len(indices)), indices)
    if kind is np.ndarray:
        return _stacked(m, holder, indices)
    if kind is tuple or classes.is_named_tuple(kind):
        count = m.inputs.take(_read_tuple_length, table.source, kind, "").token.value
        if count:
            slots = (Slot(By.INDEX, k) for k in range(int(count)))
            parts = [shapes.bound(_load(m, _table(m, holder, x), indices)) for x in slots]
            return shapes.compound(shapes.Tuple, parts, kind)
    return whole


def _stacked(m: Walk, holder: Packed, indices: Sequence[Value]) -> Object:
    name = m.inputs.names[holder.source]
    found = m.inputs.get(_read_whole, holder.source, "stack", name)
    if not isinstance(found.shape, View):
        return Object(
            shapes.Foreign(f"`{name}`, whose items are not arrays of one shape and dtype")
        )
    m.inputs.stacks[found.shape.array] = holder.source
    m.inputs.claim(holder.source, STACK, None)
    layout, value = Layout.of(found), Object(holder, tuple(indices))
    if isinstance((heights := _whole(m, holder, "heights")).shape, View):
        first = layout.axes[0]._replace(extent=_of_each(m, value, heights))
        starts = _of_each(m, value, _whole(m, holder, "floors")), *layout.starts[1:]
        return Layout(layout.array, starts, (first, *layout.axes[1:])).view()
    for index in indices:
        layout = row(m, layout, index)
    return layout.view()


def holds(m: Walk, value: Object, slot: Slot, index: Value | None, item: Object) -> bool:
    """Whether the item is what has been read from there, as it is after `a.b += c` on an array."""
    holder = _holder(value)
    if not m.inputs.is_read(holder.source, slot):
        return False
    if index is None:
        return get(m, value, slot) == item
    return _current(m, holder, slot, _item_indices(m, value, index)) == item


def may_lack(m: Walk, value: Object, slot: Slot) -> bool:
    holder = _holder(value)
    return (
        _MISSING
        in m.inputs.take(read_column, holder.source, slot, _name(m, holder, slot)).token.kinds
    )


def put(m: Walk, value: Object, slot: Slot, index: Value | None, item: Object) -> bool:
    """Store a number or None. Returns whether the column can take it."""
    holder = _holder(value)
    options = shapes.options(item.shape)
    if not all(isinstance(x, Number) or x == NONE.shape for x in options):
        return False
    new = tuple(x.kind if isinstance(x, Number) else _NONE for x in options)
    known = m.inputs.stored(holder.source, slot)
    present = m.inputs.take(read_column, holder.source, slot, _name(m, holder, slot)).token.kinds
    if len(present) == 1 and present[0] not in ATOMS:
        return False  # the heap may have made it one column with another list's
    if not {*present, *known}.issuperset(new) or not (known or holder.rank):
        m.inputs.store(holder.source, slot, tuple(dict.fromkeys((*known, *new))))
    table = _table(m, holder, slot, writes=True)
    indices = value.leaves if index is None else _item_indices(m, value, index)
    if _MISSING in present and slot != ITEMS:
        _keep_order(m, holder, table, indices)
    m.change(Packed)
    cases, machine = shapes.cases(item), carrier(table.kinds)
    if machine and (numbers := [case for case in cases if case[1] != NONE]):
        held = m.objects.converted(_carried(machine), "a store of", shapes.gather(numbers))
        m.builder.store(table.array(m, "values"), indices, held)
    if table.is_tagged:
        tags = [shapes.literal(table.kinds.index(kind)) for kind in new]
        tag = shapes.choose(m.builder, [(x[0], t) for x, t in zip(cases, tags, strict=True)])
        m.builder.store(table.array(m, "tags"), indices, m.builder.convert(tag.leaves[0], Type.U8))
    return True


def _carried(machine: Type) -> Any:
    def convert(scalars: Scalars, x: Num) -> Value:
        if x.type is machine:
            return x.value
        if x.weak and x.type is Type.U64:
            raise Raises
        if machine is Type.I64:
            return scalars.narrow(x, machine)
        return scalars.cast(
            x if x.type.is_complex else Num(float, scalars.exact_double(x)), machine
        )

    return convert


def _keep_order(m: Walk, holder: Packed, table: Table, indices: Sequence[Value]) -> None:
    """New attributes and keys are written back column by column, in the order of the source. An
    object that would get them in another order is left to CPython."""
    earlier = m.creating.setdefault(holder.source, [])
    if table not in earlier:
        earlier.append(table)
    for other in earlier[: earlier.index(table)]:
        tag = m.builder.convert(m.builder.load(other.array(m, "tags"), indices), Type.I64)
        m.builder.check(m.builder.apply("ne", tag, integer(other.kinds.index(_MISSING))))
