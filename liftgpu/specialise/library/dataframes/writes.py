"""Assignments to items of frames and series, and what copy-on-write makes of the loop's views.

A kernel stores in pandas' own memory, which is right only where pandas would do so too. Anything
else is a fault: a column that is new, a value that it cannot hold, or memory that is shared with
another object. CPython's assignment then adds or copies the column, and the kernel can go on.

A view that the loop takes, such as `df["a"]`, shares memory too. Under copy-on-write it would keep
the old values, so it must not outlive a store to its column.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value, integer
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractType, AbstractValue, whole_number
from liftgpu.specialise.core.scalars import Num, Raises, Scalars
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.dataframes import given, storage, vectors
from liftgpu.specialise.library.dataframes.given import Frame, Part, Positional, Series, Vector
from liftgpu.specialise.library.dataframes.missing import Missing
from liftgpu.specialise.library.times import scalars
from liftgpu.specialise.library.times.scalars import Time

ALL = None  # in the place of a column's position
WRITTEN = "written"  # the assumption that the loop assigns to some frame or series
_OUTDATED = "a part of a frame or a series that is kept while the loop assigns to it"


def is_written(ctx: Specialiser, source: int, column: int | None = ALL) -> bool:
    """Whether the loop assigns to that column, or with `ALL` to any."""
    if column is ALL:
        return ("written", source) in ctx.assumptions
    return any(("written", source, x) in ctx.assumptions for x in (column, ALL))


class Viewed(NamedTuple):
    """The memory of a frame or a series to which a view refers."""

    source: int
    column: int | None
    is_row: bool = False  # of a frame that is one block. CPython's first store splits that


# Each type that may be a view, which the loop has taken, has a rule.
viewed = protocol.Operation[[], Viewed]()


@viewed.register(Frame, Series, Positional, when=lambda part: part.taken_at is not None)
def _viewed_part(ctx: Specialiser, value: AbstractValue) -> Viewed:
    part = given.part_of(value)
    return Viewed(part.source, part.column if isinstance(part, Series | Positional) else ALL)


def take_view(ctx: Specialiser, whole: Part) -> int:
    """Return the `taken_at` of a new view of some rows or a column."""
    if not is_written(ctx, whole.source):
        return 0  # so that all views of a column have one type
    return whole.taken_at or ctx.now()


def _note_kept(ctx: Specialiser, source: int, shapes: Iterable[AbstractType]) -> None:
    """Assume that the views of a table within objects of these types exist during its stores."""
    parts = (part for shape in shapes for part in abstract.within(shape))
    for view in (viewed.attempt(ctx, AbstractValue(part)) for part in parts):
        if view and view.source == source and view.is_row:
            ctx.assumptions.need(("row viewed", source))
        elif view and view.source == source:
            ctx.assumptions.need(("viewed", source, view.column))


def require_current(
    ctx: Specialiser, source: int, taken_at: int | None, column: int | None
) -> None:
    """Call this before a column is read through what may be a view."""
    if taken_at is None or not is_written(ctx, source, column):
        return
    # In a loop that has begun since, a store that is further on may come first.
    if max(ctx.changed.get(("table", source), 0), ctx.loop_start) > taken_at:
        raise Unsupported(_OUTDATED)


def store(
    ctx: Specialiser, owner: Part, row: Value, item: AbstractValue, column: int
) -> AbstractValue:
    vector = vectors.required(vectors.column(ctx, owner.source, column))
    _prepare(ctx, owner, column)
    if vector.is_text and given.ask(ctx, owner.source, _copies_on_write):
        return _store_text(ctx, vector, whole_number(row), item)
    if vector.holds_times:
        vectors.note_store(ctx, vector)
        item = abstract.number(np.int64, _ticks(ctx, vector, item))
    elif not vector.is_plain:
        raise Unsupported("an assignment to a column that is not of numbers, times or strings")
    return _store(ctx, vectors.part(ctx, vector, "data"), whole_number(row), item)


def _ticks(ctx: Specialiser, vector: Vector, item: AbstractValue) -> Value:
    """Convert a time that the column holds exactly. Only CPython may give it its first NaT."""
    time, own = item.shape, vector.time
    if vector.missing and time == Missing(vector.missing):
        return integer(scalars.NAT)
    if not (own and isinstance(time, Time) and (time.kind, time.zone) == (own.kind, own.zone)):
        raise Raises
    return scalars.ticks_in(Scalars(ctx.builder), item, own.unit)


def _store_text(
    ctx: Specialiser, vector: Vector, row: AbstractValue, item: AbstractValue
) -> AbstractValue:
    if item.shape.python_class() is not str:
        raise Raises
    vectors.note_store(ctx, vector)
    given.read(ctx, vector.source, "", storage.Text.expect_stores)
    ctx.operate("setitem", item, vectors.part(ctx, vector, "data"), row)
    if vector.missing:
        ctx.operate("setitem", abstract.literal(False), vectors.part(ctx, vector, "mask"), row)
    return NONE


def store_in_block(
    ctx: Specialiser, owner: Part, block: AbstractValue, place: AbstractValue, item: AbstractValue
) -> AbstractValue:
    _prepare(ctx, owner, ALL)
    return _store(ctx, block, place, item)


def _copies_on_write(_: object) -> bool:
    return storage.copies_on_write()


def _prepare(ctx: Specialiser, owner: Part, column: int | None) -> None:
    source = owner.source
    given.charge(ctx, given.STORE)
    if owner.taken_at is not None:
        raise Unsupported("a chained assignment to a frame or a series")
    ctx.assumptions.need(WRITTEN, ("written", source), ("written", source, column))
    _note_kept(ctx, source, (value.shape for value in ctx.live()))
    # A variable that is assigned further on still has its view in the next iteration.
    ctx.final_checks["views", source] = lambda _: _note_kept(ctx, source, ctx.named)
    kept = ctx.assumptions.endings("viewed", source)
    if column in kept or ALL in kept or (kept and column is ALL):
        raise Unsupported(_OUTDATED)
    if ("row viewed", source) in ctx.assumptions and given.ask(ctx, source, _copies_on_write):
        ctx.inputs.may_change = True
        raise Raises
    others = tuple(sorted(kept))
    in_place = given.read(ctx, source, "in_place", storage.writes_in_place, column or 0, others)
    ctx.builder.check(in_place.leaves[0])
    ctx.changed["table", source] = ctx.now()


def _store(
    ctx: Specialiser, array: AbstractValue, place: AbstractValue, item: AbstractValue
) -> AbstractValue:
    assert isinstance(array.shape, abstract.View)
    kind = ctx.inputs.elements[array.shape.array]
    held = ctx.objects.numeric(lambda s, x: _lossless(s, x, kind), "a store of", item)
    ctx.operate("setitem", held, array, place)
    return NONE


def _lossless(s: Scalars, x: Num, kind: Any) -> Num:
    """Convert a number that a column of this class holds exactly."""
    target = NUMBERS[kind]
    if (x.type is Type.BOOL) != (target is Type.BOOL) or x.type.is_complex or target.is_complex:
        raise Raises
    if x.type is target:
        return Num(kind, x.value)
    if x.type.is_integer and target.is_integer:
        return Num(kind, s.narrow(x, target))
    exact = Num(np.float64, s.exact_double(x))
    value = s.narrow(exact, target) if target.is_integer else s.cast(exact, target)
    is_equal = s.apply("eq", s.builder.convert(value, Type.F64), exact.value)
    s.require(s.apply("or", is_equal, s.apply("isnan", exact.value)))
    return Num(kind, value)
