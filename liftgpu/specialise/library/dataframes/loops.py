"""Loops within a kernel over a series, an index, or the rows or the columns of a frame."""

from __future__ import annotations

import collections
from dataclasses import dataclass
from typing import Any

import pandas as pd

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.library import METHODS
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library.dataframes import (
    aliases,
    frames,
    given,
    recipes,
    rows,
    storage,
    vectors,
    writes,
)
from liftgpu.specialise.library.dataframes.given import Frame, Positional, Series, part_of
from liftgpu.specialise.library.dataframes.rows import Row, Style
from liftgpu.specialise.library.dataframes.storage import Table
from liftgpu.specialise.library.dataframes.vectors import Access

_YES, _PANDAS = abstract.literal(True), abstract.literal("Pandas")


@protocol.iterator.register(Series, Positional)
def _items(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    vectors.required(vector := frames.vector_of(ctx, part_of(value), Access.ITERATION))
    return vectors.iterated(vector, *value.leaves)


@protocol.iterator.register(Row, when=rows.is_series)
def _row_items(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    return abstract.pack([ctx.apply(METHODS["item"], x) for x in rows.numbers(ctx, value)])


def _index(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    return vectors.iterated(vectors.index(ctx, part_of(value).source), *value.leaves)


@lowering(pd.Series.items)
def _pairs(ctx: Specialiser, series: AbstractValue, /) -> AbstractValue:
    frames.receiver(series, Series)
    return ctx.apply(zip, _index(ctx, series), series)


@dataclass(frozen=True)
class _Rows(abstract.Compound):
    """The rows of the frame that is its item."""

    style: Style
    are_plain_tuples: bool = False


@protocol.positions.register(_Rows)
def _positions(ctx: Specialiser, value: AbstractValue) -> Indexable:
    shape, (first, count) = value.shape, value.leaves
    assert isinstance(shape, _Rows)

    def at(k: Value) -> AbstractValue:
        row = rows.make(ctx, shape.style, ctx.builder.apply("add", first, k))
        return rows.as_tuple(ctx, row) if shape.are_plain_tuples else row

    return Indexable(count, at)


def _unwritten(ctx: Specialiser, frame: AbstractValue) -> int:
    source = frames.receiver(frame, Frame).source
    if writes.is_written(ctx, source):
        raise Unsupported("an inner loop over the rows of a frame that is assigned to")
    return source


def _keeps_classes(table: Table) -> bool:
    return storage.keeps_classes(table.owner.to_numpy())


@lowering(pd.DataFrame.iterrows)
def _iterrows(ctx: Specialiser, frame: AbstractValue, /) -> AbstractValue:
    source = _unwritten(ctx, frame)
    aliases.require_unwritten(ctx, source)
    style = rows.series_style(ctx, source, Access.AS_OBJECT, Access.ITERATION)
    if not (style.common or given.ask(ctx, source, storage.derived, _keeps_classes)):
        raise Unsupported(f"the rows of a `DataFrame` {storage.INFERRED}")
    return ctx.apply(zip, _index(ctx, frame), abstract.compound(_Rows, [frame], style))


def _field_names(table: Table, has_index: bool) -> tuple[str, ...]:
    names: Any = ["Index", *table.labels] if has_index else list(table.labels)
    kind: Any = collections.namedtuple("Row", names, rename=True)  # type: ignore[misc]
    return tuple(kind._fields)


@lowering(pd.DataFrame.itertuples)
def _itertuples(
    ctx: Specialiser,
    frame: AbstractValue,
    /,
    index: AbstractValue = _YES,
    name: AbstractValue = _PANDAS,
) -> AbstractValue:
    source, has_index, called = _unwritten(ctx, frame), bool(static(index)), static(name)
    names = given.ask(ctx, source, _field_names, has_index)
    if not names or called not in (None, "Pandas"):
        raise Unsupported("`itertuples` with a name, or of nothing")
    columns = range(rows.INDEX if has_index else 0, len(names) - has_index)
    style = Style(source, Access.ITERATION, fields=tuple(zip(names, columns, strict=True)))
    return ctx.apply(recipes.once, abstract.compound(_Rows, [frame], style, called is None))
