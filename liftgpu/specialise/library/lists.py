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
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import (
    AbstractValue,
    List,
    Number,
    Tuple,
    Window,
    whole_number,
)
from liftgpu.specialise.core.arithmetic import python_int
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.scalars import Num, Scalars
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import packed, sequences, short_lists
from liftgpu.specialise.library.loops import each
from liftgpu.specialise.library.ndarrays import views
from liftgpu.specialise.library.ndarrays.arrays import in_bulk
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO

_MOST_AXES = 8
# Of a list: its items are still its own, and have not moved to a pool; no row of it, as a pool, is
# in two places; and no display among its items is.
_MARKS = ("own", "single", "displays")


def make(
    ctx: Specialiser,
    length: Value | None,
    kind: type = list,
    origin: Hashable = None,
    item: abstract.AbstractType | None = None,
) -> List:
    """Make a list whose items have yet to be stored. With no length it is empty, and may grow.

    A caller that knows the type of an `item` spares the walk that would find it out.
    """
    alloc_site = abstract.AllocSite(origin or ctx.origin, ctx.now(), ctx.builder.position)
    ctx.renew(alloc_site)
    for mark in _MARKS:
        ctx.renew((mark, alloc_site))
    if length is None or ("grows", alloc_site.origin) in ctx.assumptions:
        ctx.paths.state["length", alloc_site], length = whole_number(length or ZERO), None
    nests = ("nests", alloc_site.origin) in ctx.assumptions
    item = ctx.assumptions.shapes.setdefault(_item_key(ctx, alloc_site.origin, nests), item)
    arrays = (
        views.local(ctx, type, [length or OPEN]) for type in (item.leaf_types() if item else ())
    )
    pool = make(ctx, None, list, (alloc_site.origin, "pool")) if nests else None
    has_headers = ("has headers", alloc_site.origin) in ctx.assumptions
    headers = make(ctx, None, list, (alloc_site.origin, "headers")) if has_headers else None
    return List(alloc_site, item, tuple(arrays), length, kind, pool, headers)


def _item_key(ctx: Specialiser, origin: Hashable, nests: bool) -> Hashable:
    """Name what is known of a list's items. That starts afresh as rows are held in another way."""
    return "item", origin, nests, ("has headers", (origin, "pool")) in ctx.assumptions


def display(ctx: Specialiser, items: Sequence[AbstractValue]) -> AbstractValue:
    if ("changes", ctx.origin) not in ctx.assumptions:
        ctx.renew(ctx.origin)
        return abstract.compound(Tuple, items, list, ctx.origin)
    if short_lists.is_possible(ctx) and len(items) <= short_lists.LONGEST:
        return short_lists.make(ctx, items)
    made = make(ctx, integer(len(items)))
    for k, item in enumerate(items):
        store(ctx, made, integer(k), item)
    return AbstractValue(made)


def hand_over(ctx: Specialiser, shape: abstract.AbstractType) -> None:
    """Displays are kept by value, so each may be put in only one place."""
    own = [
        part.origin for part in abstract.within(shape) if isinstance(part, Tuple) and part.origin
    ]
    if not all([*map(ctx.mark_escaped, own), take_displays(ctx, shape)]):
        raise Unsupported("a list that is kept in several places")


def take_displays(ctx: Specialiser, shape: abstract.AbstractType) -> bool:
    """Of the lists that have displays as items. Returns whether no other list has those too."""
    holders = (x for x in abstract.within(shape) if isinstance(x, List) and x.item)
    were = [
        ctx.mark_escaped(("displays", x.alloc_site))
        for x in holders
        if x.item and _has_display(x.item)
    ]
    return all(were)


def _has_display(shape: abstract.AbstractType) -> bool:
    return any(isinstance(part, Tuple) and part.origin for part in abstract.within(shape))


def _as_row(ctx: Specialiser, target: List, item: AbstractValue) -> AbstractValue:
    """Where its items are in the target's pool. A list gives them up to that."""
    ctx.assumptions.need(("nests", target.alloc_site.origin))
    pool, shape = target.pool, item.shape
    assert pool
    if isinstance(shape, abstract.Row) and shape.items[0] == pool:
        ctx.mark_escaped(("single", pool.alloc_site))
        return abstract.pack(abstract.parts(item)[1:])
    if isinstance(shape, Tuple) and shape.origin:
        ctx.assumptions.need(("changes", shape.origin))
    if isinstance(shape, Window) and shape.kind is list:
        ctx.realise(shape.alloc_site)
    if not (
        isinstance(shape, List)
        and shape.kind is list
        and not shape.pool
        and ctx.mark_escaped(shape.alloc_site)
    ):
        raise Unsupported(f"a list of lists that also holds {shape.describe()}, or one list twice")
    source, start = sequences.run(ctx, item), sequences.list_length(ctx, pool)
    copy_into(ctx, pool, source, start)
    resize(ctx, pool, python_int(Scalars(ctx.builder), "add", start, source.extent))
    ctx.mark_escaped(("own", shape.alloc_site))
    place = [whole_number(start), whole_number(source.extent)]
    if not pool.headers:
        return abstract.pack(place)
    number = sequences.list_length(ctx, pool.headers)
    push(ctx, pool.headers, abstract.pack([*place, whole_number(source.extent)]))
    return abstract.pack([whole_number(number)])


def store(ctx: Specialiser, target: List, index: Value, item: AbstractValue) -> None:
    is_own = (
        isinstance(item.shape, List | Window | abstract.Row) and item.shape.python_class() is list
    )
    short_lists.rule_out(ctx, item.shape)
    if target.pool or is_own:
        item = _as_row(ctx, target, item)
    for part in abstract.within(item.shape):
        lasts = isinstance(part, abstract.View) and not ctx.born.get(part.array)
        if not (lasts or part.is_storable):
            ctx.make_lasting(item.shape)
            raise Unsupported(f"a list that holds {part.describe()} which the iteration has made")
    known = [target.item] if target.item else []
    wide = abstract.join([*known, item.shape])
    ctx.assumptions.settle(_item_key(ctx, target.alloc_site.origin, bool(target.pool)), wide)
    for array, leaf in zip(
        target.arrays, abstract.filled(abstract.widen(item, wide), wide), strict=True
    ):
        ctx.builder.store(array, [index], leaf)


def changeable(ctx: Specialiser, value: AbstractValue, resized: bool = False) -> List:
    """The list, which the source is about to change."""
    match value.shape:
        case List(alloc_site, length=length, kind=kind) if kind is list:
            if resized and length:
                ctx.assumptions.need(("grows", alloc_site.origin))
            ctx.change(alloc_site)
            if resized:
                ctx.changed["length", alloc_site] = ctx.now()
            return value.shape
        case abstract.ShortList():
            short_lists.give_memory(ctx, value.shape)
        case Tuple(origin=origin) if origin:
            ctx.assumptions.need(("changes", origin), *[("grows", origin)] * resized)
        case Window(alloc_site=alloc_site, kind=kind) if kind is list:
            ctx.realise(alloc_site)
    raise Unsupported(f"a change to {value.shape.describe()}")


def resize(ctx: Specialiser, target: List, length: Value) -> None:
    ctx.paths.state["length", target.alloc_site] = whole_number(length)


def push(ctx: Specialiser, target: List, item: AbstractValue) -> None:
    store(ctx, target, length := sequences.list_length(ctx, target), item)
    resize(ctx, target, python_int(Scalars(ctx.builder), "add", length, ONE))


def copy_into(ctx: Specialiser, target: List, source: Indexable, start: Value = ZERO) -> None:
    apply = ctx.builder.apply
    each(ctx, [source.extent], lambda k: store(ctx, target, apply("add", start, k), source.at(k)))


def joined(ctx: Specialiser, parts: Sequence[AbstractValue], kind: type) -> AbstractValue:
    """A new sequence with the items of others."""
    parts = [short_lists.as_now(ctx, x) for x in parts]
    runs = [sequences.run(ctx, ctx.consult(x), "a copy of") for x in parts]
    most = short_lists.LONGEST if ctx.on_host else _MOST_AXES
    if all(isinstance(x.shape, Tuple) for x in parts) or (
        (kind is tuple or short_lists.is_possible(ctx))
        and all(isinstance(x.extent, Const) and x.extent.value <= most for x in runs)
    ):
        counts = [x.extent.value for x in runs if isinstance(x.extent, Const)]
        items = [
            x.at(integer(k)) for x, count in zip(runs, counts, strict=True) for k in range(count)
        ]
        return abstract.pack(items) if kind is tuple else display(ctx, items)
    starts = [ZERO]
    for x in runs:
        starts.append(
            python_int(Scalars(ctx.builder), "add", starts[-1], views.length(ctx, x.extent))
        )
    made = make(ctx, starts[-1], kind)
    for x, start in zip(runs, starts, strict=False):
        copy_into(ctx, made, x, start)
    whole = abstract.pack([ctx.consult(x, repeatedly=False) for x in parts]).shape
    inner = (y for x in parts if isinstance(x.shape, Tuple) for y in x.shape.items)
    if not take_displays(ctx, whole) or any(map(_has_display, inner)):
        ctx.mark_escaped(("displays", made.alloc_site))
    return AbstractValue(made)


def repeated(ctx: Specialiser, value: AbstractValue, times: AbstractValue) -> AbstractValue:
    value = short_lists.as_now(ctx, value)
    builder, source = ctx.builder, sequences.run(ctx, ctx.consult(value))
    if any(isinstance(x, Tuple) and x.origin for x in list(abstract.within(value.shape))[1:]):
        raise Unsupported("a list of lists that are one and the same")
    count = builder.apply("max", ctx.objects.index(times, "a list repeated by"), ZERO)
    size, kind = views.length(ctx, source.extent), value.shape.python_class()
    is_known = isinstance(value.shape, Tuple) and short_lists.is_possible(ctx)
    if is_known and isinstance(count, Const) and count.value <= _MOST_AXES:
        return joined(ctx, [value] * int(count.value), list if kind is list else tuple)
    made = make(
        ctx, python_int(Scalars(builder), "mul", size, count), list if kind is list else tuple
    )
    in_bulk(ctx)
    each(ctx, [count], lambda turn: copy_into(ctx, made, source, builder.apply("mul", turn, size)))
    take_displays(ctx, value.shape)
    ctx.mark_escaped(("displays", made.alloc_site))
    return AbstractValue(made)


def _is_subscriptable(shape: abstract.AbstractType) -> bool:
    return sequences.has_positions(shape) and not isinstance(shape, abstract.Stream)


@protocol.get_item.register(abstract.AbstractType, when=_is_subscriptable)
def get_item(ctx: Specialiser, value: AbstractValue, subscript: AbstractValue) -> AbstractValue:
    value = short_lists.as_now(ctx, value)
    if isinstance(subscript.shape, abstract.Slice):
        return _sliced(ctx, value, subscript)
    constant = isinstance(subscript.shape, Number) and isinstance(subscript.leaves[0], Const)
    if constant and isinstance(value.shape, abstract.Packed):
        index = ctx.objects.index(subscript)
        if isinstance(index, Const) and (found := packed.single_item(ctx, value, index.value)):
            return found
    extent, at = sequences.run(ctx, ctx.consult(value, repeatedly=False), "a subscript of")
    return at(ctx.objects.position(subscript, extent))


def _sliced(ctx: Specialiser, value: AbstractValue, ends: AbstractValue) -> AbstractValue:
    whole, kind = (
        sequences.run(ctx, ctx.consult(value, False), "a slice of"),
        value.shape.python_class(),
    )
    assert kind
    kind = tuple if issubclass(kind, tuple) else kind
    first, extent, step = views.cut(ctx, ends, whole.extent)
    if isinstance(value.shape, Tuple) and all(isinstance(x, Const) for x in (first, extent, step)):
        start, count, stride = (x.value for x in (first, extent, step) if isinstance(x, Const))
        items = [abstract.parts(value)[start + k * stride] for k in range(count)]
        return abstract.pack(items) if kind is tuple else display(ctx, items)
    parts = [value, *map(whole_number, (first, extent, step))]
    window = abstract.compound(Window, parts, ctx.alloc_site(), kind)
    if ctx.is_eager and kind not in (list, tuple):
        raise Unsupported(f"a copy of a part of {value.shape.describe()}")
    return joined(ctx, [window], kind) if ctx.is_eager else window


def set_item(
    ctx: Specialiser, item: AbstractValue, value: AbstractValue, subscript: AbstractValue
) -> None:
    if isinstance(value.shape, abstract.Bytes):
        array = value.shape.array
        index = ctx.objects.position(subscript, array.shape[0])
        views.prepare_store(ctx, array)
        ctx.builder.store(
            array, [index], ctx.objects.converted(_buffered(array.type), "a store of", item)
        )
        return
    if isinstance(value.shape, abstract.ShortList):
        short_lists.set_item(ctx, value.shape, subscript, item)
        return
    start, length = ZERO, None
    if isinstance(value.shape, abstract.Row):
        value, (start, length) = abstract.parts(value)[0], sequences.span_of(ctx, value)
    target = changeable(ctx, value)
    hand_over(ctx, item.shape)
    index = ctx.objects.position(subscript, length or sequences.list_length(ctx, target))
    store(ctx, target, ctx.builder.apply("add", start, index), item)


def _buffered(type: Type) -> Callable[[Scalars, Num], Value]:
    def convert(scalars: Scalars, x: Num) -> Value:
        if type.is_float:
            return scalars.builder.convert(scalars.cast(x, Type.F64), type)
        return scalars.narrow(Num(int, scalars.index(x)), type)

    return convert


@protocol.append.register(List, Tuple, Window)
def _append(ctx: Specialiser, value: AbstractValue, item: AbstractValue) -> AbstractValue:
    target = changeable(ctx, value, resized=True)
    hand_over(ctx, item.shape)
    push(ctx, target, item)
    return NONE


@protocol.truncate.register(List, Tuple, Window, abstract.ShortList)
def _truncate(ctx: Specialiser, value: AbstractValue, length: Value) -> AbstractValue:
    resize(ctx, changeable(ctx, value, resized=True), length)
    return NONE
