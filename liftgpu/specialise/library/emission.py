"""Objects that an iteration appends or assigns to what the loop was given, through outboxes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value, integer
from liftgpu.ir.kernel import OPEN
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.packing import outboxes
from liftgpu.packing.columns import ITEMS, LENGTH, Slot
from liftgpu.packing.outboxes import Form, Outbox, Path, Stream
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.facts import Again
from liftgpu.specialise.core.shapes import Object, Packed, Pick, View, describe, whole_number
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.walk import Walk
from liftgpu.specialise.library import arrays, lists, packed, sequences, strides, views
from liftgpu.specialise.library.loops import each
from liftgpu.specialise.library.views import ONE, ZERO, Layout


def _read_blank(_: Any, key: tuple[Any, ...]) -> Any:
    """It gets its real size once the kernel is known."""
    return np.empty((1,) * key[0], key[1].dtype)


def assign(m: Walk, holder: Object, slot: Slot, key: Object | None, item: Object) -> None:
    """To a list's item, a dict's key or an attribute. `key` is for a slot that names none."""
    assert isinstance(holder.shape, Packed)
    index, source = key.leaves[0] if key and slot == ITEMS else None, holder.shape.source
    key = key or shapes.literal(slot.name)
    is_new = slot.name is not None and packed.may_lack(m, holder, slot)
    if is_new and ("new in order", source) in m.facts:
        send(m, holder, slot, key, item, Slot(slot.by))
        return
    is_packed = (slot == ITEMS or slot.name is not None) and packed.put(
        m, holder, slot, index, item
    )
    if is_new:  # packs and outboxes are written back apart, which could change the order of slots
        (ways := m.new_slots.setdefault(source, {})).setdefault(slot, set()).add(is_packed)
        if len(ways) > 1 and not all(map(all, ways.values())):
            m.facts.need(("new in order", source))
    is_known = isinstance(item.shape, View | Packed) and item not in m.resliced
    if not (is_packed or (is_known and packed.holds(m, holder, slot, index, item))):
        send(m, holder, slot, key, item)
        packed.replaced(m, holder, slot, index, item)


def send(
    m: Walk,
    holder: Object,
    slot: Slot,
    key: Object | None,
    item: Object,
    shared: Slot | None = None,
) -> None:
    """With `shared`, through the outbox for that."""
    assert isinstance(holder.shape, Packed)
    m.facts.need("rounds")
    source, bare = holder.shape.source, slot == LENGTH and not holder.shape.rank
    outbox = m.inputs.outboxes.setdefault((source, shared or slot), Outbox(source, slot, bare))
    m.inputs.claim(source, slot, outbox, writes=True)
    lists.hand_over(m, item.shape)
    _Sender(m, outbox).write(
        (), item if bare else shapes.pack([holder, *filter(None, [key]), item])
    )


def begin_iteration(m: Walk) -> None:
    for outbox in m.inputs.outboxes.values():
        m.paths.state.update({("sent", x): whole_number(ZERO) for x in outbox.streams.values()})


def reference(m: Walk, value: Object) -> tuple[int, Value] | None:
    """For an object that the loop was given: the input in which it is, and its place there."""
    if isinstance(shape := value.shape, Packed):
        return shape.source, packed.place(m, shape.source, value.leaves)
    if not isinstance(shape, View) or shape.array.local or not shape.axes or value in m.resliced:
        return None
    source = m.inputs.stacks.get(shape.array)
    rank = 1 if source is None else len(m.inputs.extents[source])
    picks = (Pick.FIXED,) * rank + (Pick.WHOLE,) * (len(shape.picks) - rank)
    if shape != View(shape.array, picks, tuple(range(rank, len(picks)))):
        return None
    if source is not None and isinstance(m.inputs.arguments.values[source].heights, int):
        return source, packed.place(m, source, value.leaves)
    return (m.inputs.sources[shape.array], value.leaves[0]) if source is None else None


class _Sender:
    def __init__(self, m: Walk, outbox: Outbox) -> None:
        self._m = m
        self._outbox = outbox

    def write(self, path: Path, value: Object) -> None:
        self._m.paths.switch(shapes.cases(value), lambda case: self._one(path, case))

    def _one(self, path: Path, value: Object) -> list[Object]:
        m = self._m
        if found := reference(m, value):
            self._push(self._choose(path, outboxes.Reference(found[0])), found[1])
            return []
        match value.shape:
            case shapes.Number(kind):
                self._push(self._choose(path, outboxes.Number(kind)), value.leaves[0])
            case shapes.Static(str() | None as constant):
                self._choose(path, outboxes.Constant(constant))
            case shapes.Tuple(items, kind, names=names):
                self._give_up(m.instances.get(value), names is not None)
                path = self._choose(path, outboxes.Record(kind, len(items), names))
                for k, part in enumerate(shapes.parts(value)):
                    self.write((*path, k), part)
            case shapes.List(birth, kind=kind) | shapes.Window(birth=birth, kind=kind) if kind in (
                list,
                tuple,
            ):
                self._give_up(birth, kind is list)
                self._run(
                    path,
                    kind,
                    sequences.run(m, m.consult(value)),
                    getattr(value.shape, "pool", None),
                )
            case shapes.Lazy(birth=birth):
                self._give_up(birth, True)
                self._array(path, m.consult(value))
            case View(array) if array.local:
                self._give_up(array, True)
                self._view(path, value)
            case _:
                raise Unsupported(f"{describe(value.shape)}, kept in a list or an object for later")
        return []

    def _run(
        self, path: Path, kind: type, items: sequences.Run, pool: shapes.List | None = None
    ) -> None:
        """With a `pool`, the items are rows in that."""
        m, path = self._m, self._choose(path, outboxes.Run(kind))
        self._push(path, views.length(m, items.extent))
        if pool:
            self._give_up(pool.birth, True)
            self._give_up(("single", pool.birth), True)
            each(
                m,
                [items.extent],
                lambda k: self._run((*path, 0), list, sequences.run(m, items.at(k))),
            )
        else:
            each(m, [items.extent], lambda k: self.write((*path, 0), items.at(k)))

    def _give_up(self, thing: Hashable, is_mutable: bool) -> None:
        if is_mutable and not self._m.spoil(thing):
            raise Unsupported("a list or an array that is kept in several places")

    def _view(self, path: Path, value: Object) -> None:
        """A view of a local array goes with all of that array."""
        m, layout = self._m, Layout.of(value)
        strides.track(m, kept=True)
        if not layout.array.shape:
            raise Unsupported("an array with no axes")
        if strides.is_whole(m, value):
            self._array(path, value)
            return
        if OPEN in layout.array.shape:
            raise Unsupported("a view of an array whose length varies, kept for later")
        path = self._choose(path, outboxes.View(tuple(axis.of for axis in layout.axes)))
        moving = {axis.of: axis for axis in layout.axes}
        for k, start in enumerate(layout.starts):
            axis = moving.get(k, views.Axis(k, ONE))
            for number in (start, views.length(m, axis.extent), axis.step):
                self._push(path, number)
        self._array((*path, 0), Object(View.of(layout.array)))

    def _array(self, path: Path, value: Object) -> None:
        m = self._m
        strides.track(m, kept=True)
        order, is_view = strides.stored(m, value)
        if is_view:
            raise Unsupported("a view that outlives the branch that made it, kept for later")
        path = self._choose(path, outboxes.Array(order, arrays.kind_of(m, value)))
        extents = arrays.extents(value := arrays.along(m, value, order, ()))
        for extent in extents:
            self._push(path, views.length(m, extent))
        each(
            m,
            extents,
            lambda *at: self._push((*path, 0, 0), arrays.element(m, value, at).leaves[0]),
        )

    def _choose(self, path: Path, form: Form) -> Path:
        """Say which of the forms at a path comes next. The outermost says so even if it has one."""
        forms = self._outbox.forms.setdefault(path, [])
        number = next(
            (k for k, x in enumerate(forms) if (type(x), x) == (type(form), form)), len(forms)
        )
        forms[number : number + 1] = [form]
        counted = not path and isinstance(form, outboxes.Constant | outboxes.Record)
        if counted or len(forms) > 1:
            self._push(path, self._m.builder.convert(integer(number), Type.U8))
        return *path, number

    def _push(self, path: Path, value: Value) -> None:
        m, builder, streams = self._m, self._m.builder, self._outbox.streams
        if path not in streams:
            name = m.inputs.names[self._outbox.source]
            for rank, type, suffix in ((2, value.type, ""), (1, Type.I32, "_count")):
                m.inputs.take(
                    _read_blank, FRAME, (rank, type, self._outbox, path), name + suffix, True
                )
            streams[path] = Stream(len(m.inputs.arrays) - 2, len(m.inputs.arrays) - 1)
            raise Again
        values, counts = (m.inputs.arrays[k] for k in streams[path])
        assert m.round
        assert value.type in NUMBERS.values()
        count = m.paths.state["sent", streams[path]].leaves[0]
        for index, length in (
            (m.round, values.shape[0]),
            (m.round, counts.shape[0]),
            (count, values.shape[1]),
        ):
            builder.check(builder.apply("lt", index, length))
        builder.store(values, [m.round, count], value)
        builder.store(
            counts, [m.round], builder.convert(count := builder.apply("add", count, ONE), Type.I32)
        )
        m.paths.state["sent", streams[path]] = whole_number(count)
