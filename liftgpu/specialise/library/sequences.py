"""Whatever has a length and items by position: tuples, lists, arrays, and `zip` and the like."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value, integer
from liftgpu.ir.kernel import Array
from liftgpu.ir.types import Type
from liftgpu.packing import columns
from liftgpu.packing.columns import By, Slot
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, whole_number
from liftgpu.specialise.core.arithmetic import python_int
from liftgpu.specialise.core.protocol import Indexable, positions
from liftgpu.specialise.core.scalars import Raises, Scalars
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library import packed, short_lists
from liftgpu.specialise.library.loops import each
from liftgpu.specialise.library.ndarrays import views
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO, Layout


def is_sequence(shape: abstract.AbstractType) -> bool:
    """Whether it is a list or a tuple."""
    kind = shape.python_class()
    return kind is list or bool(kind and issubclass(kind, tuple))


def has_positions(shape: abstract.AbstractType) -> bool:
    """Whether `run` can take it."""
    return positions.has_rule(shape)


def run(ctx: Specialiser, value: AbstractValue, what: str = "a loop over") -> Indexable:
    """The caller has consulted it. An iterator is used up."""
    return positions.require(what, ctx, value)


@positions.register(abstract.Range)
def _range(ctx: Specialiser, value: AbstractValue) -> Indexable:
    (start, _, step), apply = value.leaves, ctx.builder.apply
    count = _range_extent(ctx, *value.leaves)
    return Indexable(count, lambda k: whole_number(apply("add", start, apply("mul", k, step))))


@positions.register(abstract.Tuple, when=lambda shape: shape.names is None)
def _tuple(ctx: Specialiser, value: AbstractValue) -> Indexable:
    items = abstract.parts(value)
    return Indexable(integer(len(items)), partial(chosen, ctx, items))


@positions.register(abstract.ShortList)
def _short_list(ctx: Specialiser, value: AbstractValue) -> Indexable:
    assert isinstance(value.shape, abstract.ShortList)
    items_now = partial(short_lists.items_of, ctx, value.shape)
    return Indexable(integer(len(items_now())), lambda k: chosen(ctx, items_now(), k))


@positions.register(abstract.View)
def _view(ctx: Specialiser, value: AbstractValue) -> Indexable | None:
    layout = Layout.of(value)
    if not layout.axes:
        return None
    return Indexable(layout.axes[0].extent, lambda k: _row(ctx, views.row(ctx, layout, k)))


@positions.register(abstract.Lazy)
def _lazy(ctx: Specialiser, value: AbstractValue) -> Indexable:
    shape = value.shape
    assert isinstance(shape, abstract.Lazy)
    if shape.rank != 1:
        ctx.realise(shape.alloc_site)
    extent, *operands = abstract.parts(value)
    return Indexable(extent.leaves[0], lambda k: shape.element(operands, [k]))


@positions.register(abstract.Bytes)
def _bytes(ctx: Specialiser, value: AbstractValue) -> Indexable:
    assert isinstance(value.shape, abstract.Bytes)
    array = value.shape.array
    kind = float if array.type.is_float else int
    return Indexable(array.shape[0], partial(_buffered, ctx, array, kind))


@positions.register(abstract.Packed, when=lambda shape: columns.is_sequence(shape.kind))
def _packed(ctx: Specialiser, value: AbstractValue) -> Indexable:
    if number := packed.count_of_objects(ctx, value):
        slots = [Slot(By.INDEX, k) for k in range(number)]
        return Indexable(
            integer(number), lambda k: chosen(ctx, [packed.get(ctx, value, x) for x in slots], k)
        )
    return Indexable(packed.length(ctx, value), partial(packed.item, ctx, value))


@positions.register(abstract.List)
def _list(ctx: Specialiser, value: AbstractValue) -> Indexable:
    shape = value.shape
    assert isinstance(shape, abstract.List)
    if not ctx.is_fresh(("own", shape.alloc_site)):
        raise Unsupported("a list that is used after it has been put in another")
    return Indexable(list_length(ctx, shape), partial(list_item, ctx, shape))


@positions.register(abstract.Window)
def _window(ctx: Specialiser, value: AbstractValue) -> Indexable:
    whole, first, size, stride = abstract.parts(value)
    return _strided(ctx, run(ctx, whole), first.leaves[0], size.leaves[0], stride.leaves[0])


@positions.register(abstract.Row)
def _row_of_a_pool(ctx: Specialiser, value: AbstractValue) -> Indexable:
    return _strided(ctx, run(ctx, abstract.parts(value)[0]), *span_of(ctx, value), ONE)


def span_of(ctx: Specialiser, row: AbstractValue) -> tuple[Value, Value]:
    """Return where a row now starts in its pool, and its length."""
    pool = abstract.parts(row)[0].shape
    assert isinstance(pool, abstract.List)
    start, length, *_ = (list_item(ctx, pool.headers, *row.leaves) if pool.headers else row).leaves
    return start, length


@positions.register(abstract.Across)
def _across(ctx: Specialiser, value: AbstractValue) -> Indexable:
    rows, position = abstract.parts(value)
    height, row = run(ctx, rows)
    return Indexable(height, lambda k: _in_row(ctx, row(k), position.leaves[0]))


def _range_extent(ctx: Specialiser, start: Value, stop: Value, step: Value) -> Value:
    checked = partial(python_int, Scalars(ctx.builder))
    if step == ONE:
        return checked("sub", stop, start)
    return checked("neg", checked("floordiv", checked("sub", start, stop), step))


def chosen(ctx: Specialiser, items: Sequence[AbstractValue], index: Value) -> AbstractValue:
    """Return the item at an index, without a branch."""
    if not items:
        raise Raises
    if isinstance(index, Const):
        return items[min(max(int(index.value), 0), len(items) - 1)]
    tests = (ctx.builder.apply("eq", index, integer(k)) for k in range(len(items)))
    return abstract.choose(ctx.builder, list(zip(tests, items, strict=True)))


def _row(ctx: Specialiser, layout: Layout) -> AbstractValue:
    return layout.view() if layout.axes else layout.load(ctx)


def _buffered(ctx: Specialiser, array: Array, kind: type, index: Value) -> AbstractValue:
    held = abstract.number(array.type.dtype.type, ctx.builder.load(array, [index]))
    return ctx.objects.call(kind, [held])


def list_length(ctx: Specialiser, shape: abstract.List) -> Value:
    return shape.length or ctx.paths.state["length", shape.alloc_site].leaves[0]


def list_item(ctx: Specialiser, shape: abstract.List, index: Value) -> AbstractValue:
    if not shape.item:
        raise Raises
    item = AbstractValue(
        shape.item, tuple(ctx.builder.load(array, [index]) for array in shape.arrays)
    )
    return (
        abstract.compound(abstract.Row, [AbstractValue(shape.pool), *abstract.parts(item)])
        if shape.pool
        else item
    )


def _in_row(ctx: Specialiser, row: AbstractValue, position: Value) -> AbstractValue:
    return ctx.split([row], lambda x: [run(ctx, x[0]).at(position)])[0]


def _columns(ctx: Specialiser, rows: AbstractValue) -> Indexable:
    """`zip(*rows)`, where a row of another length than the first is a fault."""
    count, row = run(ctx, rows)
    ctx.builder.check(ctx.builder.apply("lt", ZERO, count))

    def width(k: Value) -> Value:
        if not has_positions((found := row(k)).shape) or isinstance(found.shape, abstract.Stream):
            raise Unsupported(f"`zip` of {found.shape.describe()}")
        return run(ctx, found).extent

    first = width(ZERO)
    if first not in ctx.inputs.params:
        each(ctx, [count], lambda k: ctx.builder.check(ctx.builder.apply("eq", width(k), first)))

    def column(position: Value) -> AbstractValue:
        across = abstract.compound(abstract.Across, [rows, whole_number(position)])
        window = [across, *map(whole_number, (ZERO, count, ONE))]
        return abstract.compound(abstract.Window, window, ctx.alloc_site(), tuple)

    return Indexable(first, column)


def _strided(
    ctx: Specialiser, whole: Indexable, first: Value, extent: Value, step: Value
) -> Indexable:
    apply = ctx.builder.apply
    return Indexable(extent, lambda k: whole.at(apply("add", first, apply("mul", k, step))))


def is_resized(ctx: Specialiser, shape: abstract.AbstractType, since: int) -> bool:
    short_lists.check_lengths(ctx, shape, since)
    return any(ctx.changed.get(("length", x), 0) > since for x in _containers(shape))


def has_other_keys(ctx: Specialiser, shape: abstract.AbstractType, since: int) -> bool:
    """Whether a dict or a set within it may have gained or lost a key since that time."""
    return any(ctx.changed.get(("keys", x), 0) > since for x in _containers(shape))


def _containers(shape: abstract.AbstractType) -> list[abstract.AllocSite | int]:
    """Return the identities of the lists that an iteration makes, and of given containers."""
    parts = list(abstract.within(shape))
    made = (x.alloc_site for x in parts if isinstance(x, abstract.List))
    given = (x.source for x in parts if isinstance(x, abstract.Packed))
    return [*made, *given]


def use_up(ctx: Specialiser, alloc_site: abstract.AllocSite | None) -> None:
    if alloc_site and not ctx.mark_escaped(alloc_site):
        raise Unsupported("an iterator that may have been used before")


def _has_positional_parts(shape: abstract.Stream) -> bool:
    parts = shape.items[1:] if shape.how is map else shape.items
    return shape.how is not np.flatiter and all(
        has_positions(x) or abstract.is_number(x) for x in parts
    )


@positions.register(abstract.Stream, when=_has_positional_parts)
def _stream(ctx: Specialiser, value: AbstractValue) -> Indexable:
    shape = value.shape
    assert isinstance(shape, abstract.Stream)
    use_up(ctx, shape.alloc_site)
    parts, apply = abstract.parts(value), ctx.builder.apply
    if shape.alloc_site and is_resized(ctx, shape, shape.alloc_site.time):
        raise Unsupported("an iterator over a list whose length has changed")
    if shape.how is enumerate:
        inner, start = run(ctx, parts[0]), parts[1].leaves[0]
        ctx.builder.check(apply("can_add", start, inner.extent))
        return Indexable(
            inner.extent,
            lambda k: abstract.pack([whole_number(apply("add", start, k)), inner.at(k)]),
        )
    if shape.how is abstract.Across:
        return _columns(ctx, parts[0])
    if shape.how is reversed:
        inner = run(ctx, parts[0])
        return _strided(ctx, inner, apply("sub", inner.extent, ONE), inner.extent, integer(-1))
    if shape.how is itertools.product:
        return _product(ctx, [run(ctx, x) for x in parts], ZERO)
    if shape.how is map:
        inner = _zipped(ctx, [run(ctx, x) for x in parts[1:]])

        def mapped(k: Value) -> AbstractValue:
            start, result = ctx.now(), ctx.call(parts[0], *abstract.parts(inner.at(k)))
            short_lists.check_lengths(ctx, abstract.pack(parts[1:]).shape, start)
            return result

        return Indexable(inner.extent, mapped)
    strict, *runs = parts[0].leaves[0], *(run(ctx, x) for x in parts[1:])
    for part, own in zip(parts[1:], runs[:-1], strict=False):
        if any(getattr(x, "how", None) is map for x in abstract.within(part.shape)):
            ctx.builder.check(
                apply("le", own.extent, _zipped(ctx, runs).extent)
            )  # or it is called once more
    for other in runs[1:]:
        same = apply("eq", views.length(ctx, runs[0].extent), views.length(ctx, other.extent))
        ctx.builder.check(apply("or", apply("not", strict), same))
    return _zipped(ctx, runs)


def _zipped(ctx: Specialiser, runs: Sequence[Indexable]) -> Indexable:
    extents = dict.fromkeys(x.extent for x in runs) or [ZERO]
    extent = functools.reduce(partial(ctx.builder.apply, "min"), extents)
    return Indexable(extent, lambda k: abstract.pack([x.at(k) for x in runs]))


def _product(ctx: Specialiser, runs: Sequence[Indexable], done: Value) -> Indexable:
    apply, lengths = ctx.builder.apply, [views.length(ctx, x.extent) for x in runs]

    def at(k: Value) -> AbstractValue:
        rest, items = apply("add", done, k), list[AbstractValue]()
        for position, (pool, length) in reversed(list(enumerate(zip(runs, lengths, strict=True)))):
            items.insert(0, pool.at(apply("mod", rest, length) if position else rest))
            rest = apply("floordiv", rest, length)
        return abstract.pack(items)

    return Indexable(
        functools.reduce(partial(python_int, Scalars(ctx.builder), "mul"), lengths, ONE), at
    )


# For each sort of source that `Items` may have: from its parts to the item at a position.
_Source = Callable[..., Callable[[Value], AbstractValue]]
_SOURCES: dict[str, _Source] = {}


def source(name: str) -> Callable[[_Source], _Source]:
    """Register what a kernel makes of a cursor's source `(name, *parts)`."""
    return partial(_SOURCES.setdefault, name)


def given(ctx: Specialiser, described: AbstractValue) -> Callable[[Value], AbstractValue]:
    """The items of the outermost loop, from the source that `Items` describes."""
    if isinstance(described.shape, abstract.Range):
        return run(ctx, described).at
    how, *parts = abstract.parts(described)
    return _SOURCES[static(how)](ctx, *parts)


@source("zip")
def _given_zip(ctx: Specialiser, *parts: AbstractValue) -> Callable[[Value], AbstractValue]:
    zipped = [given(ctx, x) for x in parts]
    return lambda k: abstract.pack([at(k) for at in zipped])


@source("product")
def _given_product(
    ctx: Specialiser, done: AbstractValue, *pools: AbstractValue
) -> Callable[[Value], AbstractValue]:
    return _product(ctx, [run(ctx, x) for x in pools], done.leaves[0]).at


def _given_sequence(
    step: int, ctx: Specialiser, sequence: AbstractValue, first: AbstractValue
) -> Callable[[Value], AbstractValue]:
    return _strided(ctx, run(ctx, sequence), first.leaves[0], ZERO, integer(step)).at


source("up")(partial(_given_sequence, 1))
source("down")(partial(_given_sequence, -1))


def given_rows(ctx: Specialiser, described: AbstractValue) -> list[Indexable]:
    """The sequences, if the source is the rows of a product."""
    if (
        isinstance(described.shape, abstract.Range)
        or static(abstract.parts(described)[0]) != "rows"
    ):
        return []
    _, done, first, *others = abstract.parts(described)
    return [
        _strided(ctx, run(ctx, first), done.leaves[0], ZERO, ONE),
        *(run(ctx, x) for x in others),
    ]


def sample(ctx: Specialiser, at: Callable[[Value], AbstractValue]) -> abstract.AbstractType | None:
    """The shape of an item, if there can be one. Nothing is emitted."""
    found: list[AbstractValue] = []
    ctx.paths.block(lambda: found.append(at(Value(Type.I64))))
    return found[0].shape if found else None
