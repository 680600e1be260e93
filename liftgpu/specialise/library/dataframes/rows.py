"""The rows of a frame: a series from `iloc`, `iterrows` or `apply`, or a tuple from `itertuples`.

A row is a copy, unless the frame is one block. So the items that the loop uses are loaded when the
row is made. Which those are is learnt in one walk, and assumed in the next.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from liftgpu.errors import Unsupported
from liftgpu.frontend.pandas_iterators import NamedRows
from liftgpu.ir.core import Value, integer
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, whole_number
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library import sequences
from liftgpu.specialise.library.boxes import Boxes
from liftgpu.specialise.library.dataframes import given, labels, storage, vectors, writes
from liftgpu.specialise.library.dataframes.given import RunningRows
from liftgpu.specialise.library.dataframes.storage import Table
from liftgpu.specialise.library.dataframes.vectors import Access

INDEX = -1  # in the place of a column's position


@dataclass(frozen=True)
class Style:
    """How the rows of a table come about."""

    source: int
    access: Access  # of their items
    label_access: Access = Access.ITERATION
    common: type | None = None  # the class of number to which all items are converted
    is_view: bool = False
    # Of a named tuple: the name of each field, and the position of its column.
    fields: tuple[tuple[str, int], ...] | None = None
    can_be_remade: bool = (
        False  # they are the outermost loop's, and so one object for each position
    )


@dataclass(frozen=True)
class Row(abstract.Compound):
    """Its items are its position, and then what it has in the columns that are `loaded`."""

    style: Style
    loaded: tuple[int, ...]
    taken_at: int | None  # of a view, as a `Part` has it

    is_storable = True

    def describe(self) -> str:
        return "a row of a frame"


def _used(ctx: Specialiser, style: Style) -> tuple[int, ...]:
    columns = range(INDEX, len(given.table_now(ctx, style.source).labels))
    return tuple(column for column in columns if ("row", style, column) in ctx.assumptions)


def make(
    ctx: Specialiser, style: Style, position: Value, taken_at: int | None = None
) -> AbstractValue:
    loaded = () if style.is_view else _used(ctx, style)
    items = [_load(ctx, style, position, column) for column in loaded]
    return abstract.compound(Row, [whole_number(position), *items], style, loaded, taken_at)


def _load(ctx: Specialiser, style: Style, position: Value, column: int) -> AbstractValue:
    if column == INDEX:
        index = vectors.index(ctx, style.source, style.label_access)
        return vectors.label(ctx, index, position, style.label_access)
    vector = vectors.column(ctx, style.source, column)
    if not style.common:
        return vectors.label(ctx, vector, position, style.access)
    if not vectors.required(vector).is_plain:
        raise Unsupported("a row of numbers from a column of another dtype")
    return ctx.objects.cast(vectors.item(ctx, vector, position, Access.SUBSCRIPT), style.common)


def _row(value: AbstractValue) -> Row:
    assert isinstance(value.shape, Row)
    return value.shape


def item(ctx: Specialiser, value: AbstractValue, column: int) -> AbstractValue:
    row, (position, *items) = _row(value), abstract.parts(value)
    if column in row.loaded:
        return items[row.loaded.index(column)]
    if row.style.is_view:
        writes.require_current(ctx, row.style.source, row.taken_at, column)
    else:
        ctx.assumptions.want(("row", row.style, column))
    return _load(ctx, row.style, position.leaves[0], column)


@writes.viewed.register(Row, when=lambda row: row.taken_at is not None)
def _viewed(ctx: Specialiser, value: AbstractValue) -> writes.Viewed:
    return writes.Viewed(_row(value).style.source, writes.ALL, is_row=True)


def is_series(row: Row) -> bool:
    return row.style.fields is None


def _is_tuple(row: Row) -> bool:
    return row.style.fields is not None


def numbers(ctx: Specialiser, value: AbstractValue) -> list[AbstractValue]:
    """Return all the items of a row of numbers."""
    style = _row(value).style
    if not style.common or (width := labels.width(ctx, style.source)) > labels.MOST_COLUMNS:
        raise Unsupported(f"all of a row, unless it is up to {labels.MOST_COLUMNS} numbers")
    return [item(ctx, value, column) for column in range(width)]


def as_array(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    return ctx.apply(np.array, abstract.pack(numbers(ctx, value)))


@protocol.get_item.register(Row, when=is_series)
def _by_label(ctx: Specialiser, value: AbstractValue, key: AbstractValue) -> AbstractValue:
    source = _row(value).style.source
    given.charge(ctx, given.ITEM)
    if key.shape.python_class() is not str and not given.ask(ctx, source, _has_number_labels):
        raise Unsupported(f"{key.shape.describe()} as a label in a row")
    return labels.with_column(ctx, source, key, False, partial(item, ctx, value))


def _has_number_labels(table: Table) -> bool:
    labels: Any = table.labels
    return bool(labels.dtype.kind == "i")


@dataclass(frozen=True)
class _ByPosition(abstract.Compound):
    """The `iloc` of the row that is its item."""


@protocol.get_item.register(_ByPosition)
def _by_position(ctx: Specialiser, indexer: AbstractValue, key: AbstractValue) -> AbstractValue:
    (value,) = abstract.parts(indexer)
    return labels.with_column(ctx, _row(value).style.source, key, True, partial(item, ctx, value))


def _get(
    ctx: Specialiser, value: AbstractValue, /, key: AbstractValue, default: AbstractValue = NONE
) -> AbstractValue:
    if type(label := static(key)) is not str:
        raise Unsupported(f"`get` of {key.shape.describe()} in a row")
    column = labels.column_position(ctx, _row(value).style.source, label)
    return default if column is None else item(ctx, value, column)


lowering(_get)(_get)


def _may_name_an_item(_: Table, name: str) -> bool:
    return storage.may_name_an_item(pd.Series, name)


@protocol.get_attribute.register(Row, when=is_series)
def _attribute(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    if name == "name":
        return item(ctx, value, INDEX)
    if name in ("iloc", "iat"):
        return abstract.compound(_ByPosition, [value])
    if name == "get":
        return abstract.compound(abstract.Method, [AbstractValue(abstract.Static(_get)), value])
    if given.ask(ctx, _row(value).style.source, _may_name_an_item, name):
        return _by_label(ctx, value, abstract.literal(name))
    return None


@protocol.length.register(Row)
def _length(ctx: Specialiser, value: AbstractValue) -> Value:
    style = _row(value).style
    return integer(labels.width(ctx, style.source) if style.fields is None else len(style.fields))


def _fields(value: AbstractValue) -> dict[str, int]:
    return dict(_row(value).style.fields or ())


@protocol.get_attribute.register(Row, when=_is_tuple)
def _field(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    column = _fields(value).get(name)
    return None if column is None else item(ctx, value, column)


def as_tuple(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    return abstract.pack([item(ctx, value, column) for column in _fields(value).values()])


@protocol.positions.register(Row, when=_is_tuple)
def _positions(ctx: Specialiser, value: AbstractValue) -> Indexable:
    return sequences.run(ctx, as_tuple(ctx, value))


@protocol.get_item.register(Row, when=_is_tuple)
def _subscript(ctx: Specialiser, value: AbstractValue, key: AbstractValue) -> AbstractValue:
    if not (isinstance(key.shape, abstract.Number) and labels.is_constant(key)):
        return ctx.operate("getitem", as_tuple(ctx, value), key)
    columns = list(_fields(value).values())
    place = ctx.objects.position(key, integer(len(columns)))
    return item(ctx, value, columns[static(whole_number(place))])


# The styles of a frame's own rows


def _row_class(table: Table) -> type | None:
    """Return the class of number of a row's items, or `object` if each keeps its own."""
    frame = table.owner
    if frame.empty:
        return None
    dtype = frame.iloc[0].dtype
    if isinstance(dtype, np.dtype) and dtype.type in (*NUMBERS, np.object_):
        return dtype.type if dtype.type in NUMBERS else object
    is_text_or_time = type(dtype) is pd.StringDtype or dtype.kind in "mM"
    return object if is_text_or_time and all(x == dtype for x in frame.dtypes) else None


def series_style(ctx: Specialiser, source: int, access: Access, label_access: Access) -> Style:
    """`access` is for the items of a frame of mixed dtypes."""
    if not (kind := given.ask(ctx, source, _row_class)):
        raise Unsupported("a row of a frame that is empty, or whose common dtype is an extension")
    return Style(source, access, label_access, None if kind is object else kind)


# The rows of the outermost loop


def _fields_of(table: Table) -> tuple[tuple[str, int], ...]:
    return tuple((str(name), position) for position, name in enumerate(table.labels))


def _matrix_traits(table: Table) -> tuple[type | None, bool, bool]:
    rows = table.owner
    kind = rows.matrix.dtype.type
    return kind if kind in NUMBERS else None, bool(rows.are_views), rows.index is not None


@sequences.source("rows of a frame")
def _running(ctx: Specialiser, rows: AbstractValue, first: AbstractValue) -> Any:
    if not isinstance(rows.shape, RunningRows):
        raise Unsupported(rows.shape.describe())
    source = rows.shape.source
    if rows.shape.kind is NamedRows:
        style = Style(source, Access.ITERATION, fields=given.ask(ctx, source, _fields_of))
    else:
        common, is_view, has_labels = given.ask(ctx, source, _matrix_traits)
        style = Style(
            source, Access.SUBSCRIPT, common=common, is_view=is_view, can_be_remade=has_labels
        )

    def at(k: Value) -> AbstractValue:
        # `itertuples` boxes every column, whether it is used or not.
        given.charge(ctx, given.BOXING * len(style.fields) / 2 if style.fields else given.SERIES)
        return make(ctx, style, ctx.builder.apply("add", first.leaves[0], k))

    return at


def _read_remade(table: Table, _: None) -> Boxes:
    return Boxes(functools.cache(partial(storage.remade_row, table.owner)))


@protocol.reference.register(Row, when=lambda row: row.style.can_be_remade)
def _reference(ctx: Specialiser, value: AbstractValue) -> tuple[int, Value] | None:
    source = _row(value).style.source
    if writes.WRITTEN in ctx.assumptions and given.ask(ctx, source, _is_shared):
        return None  # since it would be made from what a store has changed
    return ctx.inputs.take(_read_remade, source, None, "").source, value.leaves[0]


def _is_shared(table: Table) -> bool:
    """Whether the matrix may be a frame's own memory. A copy is writable under copy-on-write."""
    return storage.copies_on_write() and not table.owner.matrix.flags.writeable
