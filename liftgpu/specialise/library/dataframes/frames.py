"""Subscripts and attributes of frames, series and indexes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value, integer
from liftgpu.ir.types import UNBOUND
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Slice, View, whole_number
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.dataframes import (
    aliases,
    given,
    labels,
    rows,
    storage,
    vectors,
    writes,
)
from liftgpu.specialise.library.dataframes.columns import Columns
from liftgpu.specialise.library.dataframes.given import Frame, Part, Positional, Series, part_of
from liftgpu.specialise.library.dataframes.storage import Table
from liftgpu.specialise.library.dataframes.vectors import Access
from liftgpu.specialise.library.ndarrays import views


@dataclass(frozen=True)
class Indexer(abstract.Compound):
    """The `iloc`, `loc`, `iat` or `at` of the frame or the series that is its item."""

    name: str

    @property
    def by_position(self) -> bool:
        return self.name in ("iloc", "iat")

    def describe(self) -> str:
        return f"`{self.name}`"


def _cell(ctx: Specialiser, part: Part, row: Value, column: int) -> AbstractValue:
    given.charge(ctx, given.CELL)
    writes.require_current(ctx, part.source, part.taken_at, column)
    vector = vectors.column(ctx, part.source, column)
    vectors.required(vector)
    return vectors.item(ctx, vector, row, Access.SUBSCRIPT)


def _series(ctx: Specialiser, part: Part, span: tuple[Value, ...], column: int) -> AbstractValue:
    return AbstractValue(Series(part.source, writes.take_view(ctx, part), column), span)


def _window(ctx: Specialiser, part: Part, span: tuple[Value, ...]) -> AbstractValue:
    return AbstractValue(dataclasses.replace(part, taken_at=writes.take_view(ctx, part)), span)


def _row(ctx: Specialiser, frame: Part, position: Value) -> AbstractValue:
    style = rows.series_style(ctx, frame.source, Access.SUBSCRIPT, Access.SUBSCRIPT)
    if given.ask(ctx, frame.source, storage.is_one_block):
        view = dataclasses.replace(style, is_view=True)
        return rows.make(ctx, view, position, writes.take_view(ctx, frame))
    writes.require_current(ctx, frame.source, frame.taken_at, writes.ALL)
    return rows.make(ctx, style, position)


def _position(
    ctx: Specialiser, owner: AbstractValue, key: AbstractValue, by_position: bool
) -> Value:
    if not by_position:
        return labels.row_position(ctx, owner, key)
    first, count = owner.leaves
    return ctx.builder.apply("add", first, ctx.objects.wrapped(labels.integer_key(ctx, key), count))


def _span(
    ctx: Specialiser, owner: AbstractValue, ends: AbstractValue, by_position: bool
) -> tuple[Value, Value]:
    start, stop, step = [*abstract.parts(ends), NONE][:3]
    if start == stop == step == NONE:
        return owner.leaves[0], owner.leaves[1]
    if not by_position:
        return labels.row_span(ctx, owner, ends)
    if step != NONE:
        raise Unsupported("a slice of a frame or a series with a step")
    for end in (start, stop):
        if end != NONE:
            labels.integer_key(ctx, end)
    offset, extent, _ = views.cut(ctx, ends, owner.leaves[1])
    return ctx.builder.apply("add", owner.leaves[0], offset), views.length(ctx, extent)


def _is_everything(key: AbstractValue) -> bool:
    return isinstance(key.shape, Slice) and all(x == NONE for x in abstract.parts(key))


def _keys(indexer: AbstractValue, key: AbstractValue) -> list[AbstractValue]:
    """Return the key of the rows, and that of the column if there is one."""
    assert isinstance(indexer.shape, Indexer)
    rank = 2 if isinstance(indexer.shape.items[0], Frame) else 1
    is_pair = rank == 2 and isinstance(key.shape, abstract.Tuple) and key.shape.kind is tuple
    keys = abstract.parts(key) if is_pair else [key]
    is_one_item = len(keys) == rank and not any(isinstance(x.shape, Slice) for x in keys)
    if len(keys) not in (1, rank) or (indexer.shape.name in ("at", "iat") and not is_one_item):
        raise Unsupported(f"such a key for `{indexer.shape.name}`")
    return keys[:1] if keys[1:] and _is_everything(keys[1]) else keys


def _block(ctx: Specialiser, frame: Part, key: AbstractValue) -> AbstractValue | None:
    """Return a frame's memory as a matrix, if it is one and the column is not yet known."""
    if labels.is_constant(key):
        return None
    block = given.read(ctx, frame.source, ctx.inputs.names[frame.source], storage.block_of)
    return block if isinstance(block.shape, View) else None


def _in_block(ctx: Specialiser, row: Value, column: AbstractValue) -> AbstractValue:
    return abstract.pack([whole_number(row), whole_number(labels.integer_key(ctx, column))])


@protocol.get_item.register(Indexer)
def _indexed(ctx: Specialiser, indexer: AbstractValue, key: AbstractValue) -> AbstractValue:
    assert isinstance(indexer.shape, Indexer)
    (owner,), by_position = abstract.parts(indexer), indexer.shape.by_position
    part = part_of(owner)

    def pick(keys: list[AbstractValue]) -> AbstractValue:
        def in_column(action: Callable[[int], AbstractValue]) -> AbstractValue:
            return labels.with_column(ctx, part.source, keys[1], by_position, action)

        if isinstance(keys[0].shape, Slice):
            span = _span(ctx, owner, keys[0], by_position)
            if keys[1:]:
                return in_column(partial(_series, ctx, part, span))
            return _window(ctx, part, span)
        row = _position(ctx, owner, keys[0], by_position)
        if isinstance(part, Series):
            return _cell(ctx, part, row, part.column)
        if not keys[1:]:
            return _row(ctx, part, row)
        if by_position and (block := _block(ctx, part, keys[1])):
            writes.require_current(ctx, part.source, part.taken_at, writes.ALL)
            return ctx.operate("getitem", block, _in_block(ctx, row, keys[1]))
        return in_column(partial(_cell, ctx, part, row))

    return ctx.split(_keys(indexer, key), lambda keys: [pick(keys)])[0]


@protocol.set_item.register(Indexer)
def _assign(
    ctx: Specialiser, indexer: AbstractValue, key: AbstractValue, item: AbstractValue
) -> AbstractValue:
    assert isinstance(indexer.shape, Indexer)
    (owner,), by_position = abstract.parts(indexer), indexer.shape.by_position
    part = part_of(owner)

    def put(keys: list[AbstractValue]) -> AbstractValue:
        if isinstance(keys[0].shape, Slice) or (isinstance(part, Frame) and not keys[1:]):
            raise Unsupported("an assignment to several items of a frame or a series")
        row = _position(ctx, owner, keys[0], by_position)
        if isinstance(part, Series):
            return writes.store(ctx, part, row, item, part.column)
        if by_position and (block := _block(ctx, part, keys[1])):
            return writes.store_in_block(ctx, part, block, _in_block(ctx, row, keys[1]), item)
        store = partial(writes.store, ctx, part, row, item)
        return labels.with_column(ctx, part.source, keys[1], by_position, store)

    return ctx.split(_keys(indexer, key), lambda keys: [put(keys)])[0]


def _indexer(owner: AbstractValue, name: str) -> AbstractValue:
    return abstract.compound(Indexer, [owner], name)


def _has_float_labels(table: Table) -> bool:
    return bool(table.owner.index.dtype.kind == "f")


def _holds_anything(table: Table) -> bool:
    series = table.owner
    is_named = type(series.index) is pd.Index and series.index.is_unique
    return series.dtype.type is np.object_ and is_named


def _item_named(table: Table, label: str) -> Any:
    return table.owner.get(label, UNBOUND)


def _named(ctx: Specialiser, series: Series, key: AbstractValue) -> AbstractValue | None:
    """Make an input of one item of a given series of objects, such as a row."""
    is_given = series.taken_at is None and isinstance(key.shape, abstract.Static)
    if not (is_given and type(static(key)) is str):
        return None
    if not given.ask(ctx, series.source, _holds_anything):
        return None
    return abstract.bound(given.read(ctx, series.source, static(key), _item_named, static(key)))


@protocol.get_item.register(Frame, Series)
def _subscript(ctx: Specialiser, value: AbstractValue, key: AbstractValue) -> AbstractValue:
    part = part_of(value)
    if isinstance(key.shape, Slice):
        if given.ask(ctx, part.source, _has_float_labels):  # whose meaning has changed
            raise Unsupported("a slice without `loc` or `iloc` where the labels are floats")
        return _indexed(ctx, _indexer(value, "iloc"), key)
    if isinstance(part, Series):
        if item := _named(ctx, part, key):
            return item
        return _cell(ctx, part, labels.row_position(ctx, value, key), part.column)
    column = partial(_series, ctx, part, value.leaves)
    return labels.with_column(ctx, part.source, key, False, column)


@protocol.set_item.register(Series)
def _assign_by_label(
    ctx: Specialiser, series: AbstractValue, key: AbstractValue, item: AbstractValue
) -> AbstractValue:
    return _assign(ctx, _indexer(series, "loc"), key, item)


def vector_of(ctx: Specialiser, part: Part, access: Access) -> AbstractValue:
    """Return the vector of a series, of an index, or of the values of a column."""
    assert isinstance(part, Series | Positional)
    if part.column is None:
        return vectors.index(ctx, part.source, access)
    writes.require_current(ctx, part.source, part.taken_at, part.column)
    return vectors.column(ctx, part.source, part.column)


@protocol.get_item.register(Positional)
def _by_position(ctx: Specialiser, value: AbstractValue, key: AbstractValue) -> AbstractValue:
    part = part_of(value)
    if isinstance(key.shape, Slice):
        return AbstractValue(part, _span(ctx, value, key, True))
    vectors.required(vector := vector_of(ctx, part, Access.SUBSCRIPT))
    return vectors.label(ctx, vector, _position(ctx, value, key, True), Access.SUBSCRIPT)


@protocol.length.register(Part)
def _length(ctx: Specialiser, value: AbstractValue) -> Value:
    return value.leaves[1]


# Attributes


def _meaning(table: Table, kind: type, name: str) -> str | None:
    """Say whether an attribute is pandas' own member, or may be a column."""
    if type(table.owner) is kind and name in vars(table.owner):
        return None
    if storage.may_name_an_item(kind, name):
        return "item"
    return "member" if storage.is_original(kind, name) else None


@protocol.get_attribute.register(Frame, Series)
def _attribute(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    part, count = part_of(value), whole_number(value.leaves[1])
    meaning = given.ask(ctx, part.source, _meaning, part.python_class(), name)
    if meaning == "item":
        return _subscript(ctx, value, abstract.literal(name))
    if meaning is None:
        raise Unsupported(f"the attribute `{name}` of {part.describe()}")
    match name:
        case "iloc" | "loc" | "iat" | "at":
            return _indexer(value, name)
        case "index":
            return AbstractValue(Positional(part.source, None, None), value.leaves)
        case "columns" if isinstance(part, Frame):
            return AbstractValue(Columns(part.source))
        case "values":
            return to_numpy(ctx, value)
        case "shape" if isinstance(part, Frame):
            return abstract.pack([count, whole_number(integer(labels.width(ctx, part.source)))])
        case "shape":
            return abstract.pack([count])
        case "size" if isinstance(part, Series):
            return count
        case "empty" if isinstance(part, Series) or labels.width(ctx, part.source):
            return ctx.operate("not", count)
    return None


@protocol.get_attribute.register(Positional)
def _index_attribute(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    if name == "values":
        return to_numpy(ctx, value)
    return whole_number(value.leaves[1]) if name == "size" else None


def _matrix(table: Table) -> Any:
    """It may be a copy, so no store may reach it."""
    if not all(isinstance(x, np.dtype) and x.kind in "iuf" for x in table.owner.dtypes):
        return None
    return _read_only(table.owner.to_numpy())


def _array(table: Table, column: int) -> Any:
    """Return the NumPy array of a column, if it is of numbers or of times without a zone."""
    values = table.column(column).values
    if not isinstance(values.dtype, np.dtype) or values.dtype == object:
        return None
    return _read_only(np.asarray(values)) if storage.copies_on_write() else np.asarray(values)


def _labels(table: Table) -> Any:
    """Return the NumPy array of an index of numbers, or of times without a zone."""
    index = storage.index_of(table)
    if type(index) not in storage.INDEXES or not isinstance(index.dtype, np.dtype):
        return None
    return None if index.dtype.type is np.object_ else _read_only(index.to_numpy())


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


def _holds_objects(table: Table, column: int) -> bool:
    dtype = table.column(column).values.dtype
    return type(dtype) is pd.StringDtype or dtype.type is np.object_


@lowering(pd.DataFrame.to_numpy, pd.Series.to_numpy)
def to_numpy(ctx: Specialiser, value: AbstractValue, /) -> AbstractValue:
    part = receiver(value, Frame, Series, Positional)
    name, (first, count) = f"{ctx.inputs.names[part.source]}.values", value.leaves
    if isinstance(part, Positional):
        array = NONE if part.column is not None else given.read(ctx, part.source, name, _labels)
    elif isinstance(part, Series):
        writes.require_current(ctx, part.source, part.taken_at, part.column)
        if given.ask(ctx, part.source, _holds_objects, part.column):
            taken_at = writes.take_view(ctx, part)
            return AbstractValue(Positional(part.source, taken_at, part.column), value.leaves)
        array = given.read(ctx, part.source, name, _array, part.column)
    elif writes.is_written(ctx, part.source):
        raise Unsupported("the values of a frame that the loop assigns to")
    else:
        array = given.read(ctx, part.source, name, storage.derived, _matrix)
        if not given.ask(ctx, part.source, storage.is_one_block):
            aliases.require_unwritten(ctx, part.source)
    if array == NONE:
        raise Unsupported(f"the values of {part.describe()} of such a dtype")
    ends = whole_number(first), whole_number(ctx.builder.apply("add", first, count))
    return ctx.operate("getitem", array, abstract.compound(Slice, [*ends, NONE]))


def receiver(value: AbstractValue, *kinds: type[Part]) -> Part:
    """A method may be taken from its class, and called on anything."""
    if not isinstance(value.shape, kinds):
        raise Unsupported(f"a method of pandas on {value.shape.describe()}")
    return value.shape
