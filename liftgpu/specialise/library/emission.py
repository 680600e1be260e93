"""Objects that an iteration appends or assigns to the lists and objects that it was given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value, integer
from liftgpu.ir.kernel import OPEN
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.packing import append_buffers
from liftgpu.packing.append_buffers import AppendBuffer, Form, Path, Stream
from liftgpu.packing.columns import ITEMS, LENGTH, Slot
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import (
    AbstractValue,
    Packed,
    Pick,
    View,
    whole_number,
)
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library import carried_arrays, iteration, lists, packed, sequences
from liftgpu.specialise.library.loops import each
from liftgpu.specialise.library.moves import Aggregate
from liftgpu.specialise.library.ndarrays import arrays, strides, views
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO, Layout
from liftgpu.specialise.library.text import strings

_BY_VALUE = abstract.Static, strings.Character, strings.Text, strings.Suffix


def _read_blank(_: Any, key: tuple[Any, ...]) -> Any:
    """It gets its real size once the kernel is known."""
    return np.empty((1,) * key[0], key[1].dtype)


def assign(
    ctx: Specialiser,
    holder: AbstractValue,
    slot: Slot,
    key: AbstractValue | None,
    item: AbstractValue,
) -> None:
    """Assign to a list's item, a dict's key or an attribute. `key` is for a slot with no name."""
    assert isinstance(holder.shape, Packed)
    if ctx.assign_slot(holder, slot, item):
        return
    index, source = key.leaves[0] if key and slot == ITEMS else None, holder.shape.source
    key = key or abstract.literal(slot.name)
    is_new = slot.name is not None and packed.may_lack(ctx, holder, slot)
    if is_new and ("new in order", source) in ctx.assumptions:
        send(ctx, holder, slot, key, item, Slot(slot.by))
        return
    is_packed = (slot == ITEMS or slot.name is not None) and packed.put(
        ctx, holder, slot, index, item
    )
    if (
        is_new
    ):  # packs and append buffers are written back apart, which could change the order of slots
        (ways := ctx.new_slots.setdefault(source, {})).setdefault(slot, set()).add(is_packed)
        if len(ways) > 1 and not all(map(all, ways.values())):
            ctx.assumptions.need(("new in order", source))
    is_known = isinstance(item.shape, View | Packed) and item not in ctx.resliced
    if not (is_packed or (is_known and packed.holds(ctx, holder, slot, index, item))):
        send(ctx, holder, slot, key, item)
        packed.replaced(ctx, holder, slot, index, item)


def send(
    ctx: Specialiser,
    holder: AbstractValue,
    slot: Slot,
    key: AbstractValue | None,
    item: AbstractValue,
    shared: Slot | None = None,
) -> None:
    """With `shared`, through the append buffer for that."""
    assert isinstance(holder.shape, Packed)
    ctx.assumptions.need("rounds")
    source, bare = holder.shape.source, slot == LENGTH and not holder.shape.rank
    append_buffer = ctx.inputs.append_buffers.setdefault(
        (source, shared or slot), AppendBuffer(source, slot, bare)
    )
    ctx.inputs.claim(source, slot, append_buffer, writes=True)
    lists.hand_over(ctx, item.shape)
    _Sender(ctx, append_buffer).write(
        (), item if bare else abstract.pack([holder, *filter(None, [key]), item])
    )


def begin_iteration(ctx: Specialiser) -> None:
    for append_buffer in ctx.inputs.append_buffers.values():
        ctx.paths.state.update(
            {("sent", x): whole_number(ZERO) for x in append_buffer.streams.values()}
        )


def reference(ctx: Specialiser, value: AbstractValue) -> tuple[int, Value] | None:
    """For an object that the loop was given, return its input and its place there."""
    if found := protocol.reference.attempt(ctx, value):
        return found
    if isinstance(shape := value.shape, Packed):
        return shape.source, packed.place(ctx, shape.source, value.leaves)
    if not isinstance(shape, View) or shape.array.local or not shape.axes or value in ctx.resliced:
        return None
    if carried_arrays.is_reused(ctx, shape.array):
        return None
    source = ctx.inputs.stacks.get(shape.array)
    rank = 1 if source is None else len(ctx.inputs.extents[source])
    picks = (Pick.FIXED,) * rank + (Pick.WHOLE,) * (len(shape.picks) - rank)
    if shape != View(shape.array, picks, tuple(range(rank, len(picks)))):
        return None
    if source is not None and isinstance(ctx.inputs.arguments.values[source].heights, int):
        return source, packed.place(ctx, source, value.leaves)
    return (ctx.inputs.sources[shape.array], value.leaves[0]) if source is None else None


class _Sender:
    def __init__(self, ctx: Specialiser, append_buffer: AppendBuffer) -> None:
        self._ctx = ctx
        self._append_buffer = append_buffer

    def write(self, path: Path, value: AbstractValue) -> None:
        self._ctx.paths.switch(abstract.cases(value), lambda case: self._one(path, case))

    def _one(self, path: Path, value: AbstractValue) -> list[AbstractValue]:
        ctx = self._ctx
        if isinstance(value.shape, _BY_VALUE):
            self._by_value(path, value)
            return []
        if found := reference(ctx, value):
            self._push(self._choose(path, append_buffers.GivenObject(found[0])), found[1])
            return []
        match value.shape:
            case abstract.Number(kind):
                self._push(self._choose(path, append_buffers.Number(kind)), value.leaves[0])
            case abstract.Tuple(items, kind, origin, names):
                self._give_up(ctx.instances.get(value), names is not None and not origin)
                path = self._choose(path, append_buffers.Record(kind, len(items), names))
                for k, part in enumerate(abstract.parts(value)):
                    self.write((*path, k), part)
            case (
                abstract.List(alloc_site, kind=kind)
                | abstract.Window(alloc_site=alloc_site, kind=kind)
            ) if kind in (
                list,
                tuple,
            ):
                self._give_up(alloc_site, kind is list)
                self._run(
                    path,
                    kind,
                    sequences.run(ctx, ctx.consult(value)),
                    getattr(value.shape, "pool", None),
                )
            case Aggregate() if value.shape.python_class() in (dict, Counter):
                self._mapping(path, value)
            case abstract.Lazy(alloc_site=alloc_site):
                self._give_up(alloc_site, True)
                self._array(path, ctx.consult(value))
            case View(array) if array.local:
                self._give_up(array, True)
                self._view(path, value)
            case _:
                raise Unsupported(
                    f"{value.shape.describe()}, kept in a list or an object for later"
                )
        return []

    def _by_value(self, path: Path, value: AbstractValue) -> None:
        """Send None or a string. Making those in bulk is quicker than looking each one up."""
        ctx, kind = self._ctx, value.shape.python_class()
        match value.shape:
            case abstract.Static(str() | bytes() | None as constant):
                self._choose(path, append_buffers.Constant(constant))
            case strings.Suffix():
                self._suffix(path, abstract.parts(value)[0])
            case strings.Text() if (span := strings.span(ctx, value)).is_given:
                array = ctx.inputs.arrays.index(span.array)
                path = self._choose(path, append_buffers.Substring(array, span.kind, span.cases))
                self._push(path, span.flat_start(ctx))
                self._push(path, span.length)
            case strings.Character() | strings.Text() if kind:
                length, code = strings.reader(ctx, value)
                width = strings.code_type(ctx, value).bits
                path = self._choose(path, append_buffers.String(kind, width))
                self._push(path, length)
                each(ctx, [length], lambda k: self._push((*path, 0, 0), code(k)))
            case _:
                raise Unsupported(
                    f"{value.shape.describe()}, kept in a list or an object for later"
                )

    def _suffix(self, path: Path, string: AbstractValue) -> None:
        ctx, kind = self._ctx, strings.kind_of(string.shape)
        assert kind
        length, code = strings.reader(ctx, string)
        path = self._choose(path, append_buffers.Suffixes(kind))
        each(ctx, [length], lambda k: self._push(path, ctx.builder.convert(code(k), Type.U32)))

    def _run(
        self, path: Path, kind: type, items: Indexable, pool: abstract.List | None = None
    ) -> None:
        """With a `pool`, the items are rows in that."""
        ctx, path = self._ctx, self._choose(path, append_buffers.Items(kind))
        self._push(path, views.length(ctx, items.extent))
        if pool:
            self._give_up(pool.alloc_site, True)
            self._give_up(("single", pool.alloc_site), True)
            each(
                ctx,
                [items.extent],
                lambda k: self._run((*path, 0), list, sequences.run(ctx, items.at(k))),
            )
        else:
            each(ctx, [items.extent], lambda k: self.write((*path, 0), items.at(k)))

    def _mapping(self, path: Path, value: AbstractValue) -> None:
        ctx, kind = self._ctx, value.shape.python_class()
        assert kind
        for part in abstract.within(value.shape):
            if isinstance(part, abstract.List):
                self._give_up(part.alloc_site, True)
                self._give_up(("single", part.alloc_site), True)
        path = self._choose(path, append_buffers.Mapping(kind))
        self._push(path, ctx.apply(len, value).leaves[0])

        def write(pair: AbstractValue) -> None:
            key, item = abstract.parts(pair)
            self.write((*path, 0), key)
            if isinstance(item.shape, abstract.Row):
                self._run((*path, 1), list, sequences.run(ctx, item))
            else:
                self.write((*path, 1), item)

        iteration.for_each(ctx, ctx.apply(dict.items, value), write)

    def _give_up(self, thing: Hashable, is_mutable: bool) -> None:
        if is_mutable and not self._ctx.mark_escaped(thing):
            raise Unsupported("a list or an array that is kept in several places")

    def _view(self, path: Path, value: AbstractValue) -> None:
        """A view of a local array goes with all of that array."""
        ctx, layout = self._ctx, Layout.of(value)
        strides.track(ctx, kept=True)
        if not layout.array.shape:
            raise Unsupported("an array with no axes")
        if strides.is_whole(ctx, value):
            self._array(path, value)
            return
        if OPEN in layout.array.shape:
            raise Unsupported("a view of an array whose length varies, kept for later")
        path = self._choose(path, append_buffers.View(tuple(axis.of for axis in layout.axes)))
        moving = {axis.of: axis for axis in layout.axes}
        for k, start in enumerate(layout.starts):
            axis = moving.get(k, views.Axis(k, ONE))
            for number in (start, views.length(ctx, axis.extent), axis.step):
                self._push(path, number)
        self._array((*path, 0), AbstractValue(View.of(layout.array)))

    def _array(self, path: Path, value: AbstractValue) -> None:
        ctx = self._ctx
        strides.track(ctx, kept=True)
        order, is_view, *_ = strides.stored(ctx, value)
        if is_view:
            raise Unsupported("a view that outlives the branch that made it, kept for later")
        path = self._choose(path, append_buffers.Array(order, arrays.kind_of(ctx, value)))
        extents = arrays.extents(value := arrays.along(ctx, value, order, ()))
        for extent in extents:
            self._push(path, views.length(ctx, extent))
        each(
            ctx,
            extents,
            lambda *at: self._push((*path, 0, 0), arrays.element(ctx, value, at).leaves[0]),
        )

    def _choose(self, path: Path, form: Form) -> Path:
        """Say which of the forms at a path comes next. The outermost says so even if it has one."""
        forms = self._append_buffer.forms.setdefault(path, [])
        number = next(
            (k for k, x in enumerate(forms) if (type(x), x) == (type(form), form)), len(forms)
        )
        forms[number : number + 1] = [form]
        counted = not path and isinstance(form, append_buffers.Constant | append_buffers.Record)
        if counted or len(forms) > 1:
            self._push(path, self._ctx.builder.convert(integer(number), Type.U8))
        return *path, number

    def _push(self, path: Path, value: Value) -> None:
        ctx, builder, streams = self._ctx, self._ctx.builder, self._append_buffer.streams
        if path not in streams:
            name = ctx.inputs.names[self._append_buffer.source]
            for rank, type, suffix in ((2, value.type, ""), (1, Type.I32, "_count")):
                ctx.inputs.take(
                    _read_blank, FRAME, (rank, type, self._append_buffer, path), name + suffix, True
                )
            streams[path] = Stream(len(ctx.inputs.arrays) - 2, len(ctx.inputs.arrays) - 1)
        if (flag := ("stream", self._append_buffer, path)) not in ctx.assumptions:
            # The next walk counts from the iteration's start. This one looks for more streams.
            ctx.assumptions.want(flag)
            return
        values, counts = (ctx.inputs.arrays[k] for k in streams[path])
        assert ctx.round
        assert value.type in NUMBERS.values()
        count = ctx.paths.state["sent", streams[path]].leaves[0]
        for index, length in (
            (ctx.round, values.shape[0]),
            (ctx.round, counts.shape[0]),
            (count, values.shape[1]),
        ):
            builder.check(builder.apply("lt", index, length))
        builder.store(values, [ctx.round, count], value)
        builder.store(
            counts,
            [ctx.round],
            builder.convert(count := builder.apply("add", count, ONE), Type.I32),
        )
        ctx.paths.state["sent", streams[path]] = whole_number(count)
