"""The items of a column or an index, of the classes that pandas gives them."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from liftgpu.errors import Unsupported
from liftgpu.frontend.pandas_iterators import Values
from liftgpu.ir.core import TRUE, Value, integer
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, whole_number
from liftgpu.specialise.core.library import METHODS
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library import sequences
from liftgpu.specialise.library.dataframes import aliases, given, missing, storage
from liftgpu.specialise.library.dataframes.given import Vector
from liftgpu.specialise.library.dataframes.storage import Table
from liftgpu.specialise.library.text import strings
from liftgpu.specialise.library.times.scalars import NAT

_TIMES_STORED = "times stored"  # an assumption


class Access(enum.Enum):
    """How an item is reached, which decides whether a number is NumPy's or Python's."""

    SUBSCRIPT = enum.auto()  # NumPy's
    ITERATION = enum.auto()  # Python's, unless the column is nullable
    AS_OBJECT = enum.auto()  # Python's, as `astype(object)` makes them


def _column(table: Table, position: int) -> Values:
    return table.column(position)


def _index(table: Table) -> Values:
    return table.index()


def column(ctx: Specialiser, source: int, position: int) -> AbstractValue:
    """Return a `Vector`, or a `Foreign` for a column that no kernel can read."""
    label = given.table_now(ctx, source).labels[position]
    table = ctx.inputs.names[source]
    name = table if label is None else f"{table}[{label!r}]"
    return given.read(ctx, source, name, _column, position)


def _is_flat(table: Table) -> bool:
    return type(storage.index_of(table)) in storage.INDEXES


def index(ctx: Specialiser, source: int, access: Access = Access.ITERATION) -> AbstractValue:
    """A subscript of some indexes, such as a `MultiIndex`, gives other objects than they hold."""
    if access is Access.SUBSCRIPT and not given.ask(ctx, source, _is_flat):
        return AbstractValue(abstract.Foreign("an item of such an index"))
    return given.read(ctx, source, f"{ctx.inputs.names[source]}.index", _index)


def required(vector: AbstractValue) -> Vector:
    if not isinstance(vector.shape, Vector):
        raise Unsupported(vector.shape.describe())
    return vector.shape


def _part(vector: storage.Vector, name: str) -> Any:
    return getattr(vector, name)


def part(ctx: Specialiser, vector: Vector, name: str) -> AbstractValue:
    """Return one of the arrays or lists that a `storage.Vector` has."""
    called = ctx.inputs.names[vector.source] + ("" if name == "data" else f"_{name}")
    return given.read(ctx, vector.source, called, _part, name)


def _stored_to(ctx: Specialiser, vector: Vector) -> Hashable:
    """Return the assumption that the loop assigns to its items. Several may have the same times."""
    return "stored to", vector.source if vector.is_text else part(ctx, vector, "data")


def note_store(ctx: Specialiser, vector: Vector) -> None:
    """Call this for strings and times, since pandas' iterators over those read ahead."""
    ctx.assumptions.need(_stored_to(ctx, vector))
    if vector.holds_times:
        ctx.assumptions.need(_TIMES_STORED)


def _may_be_stored_to(ctx: Specialiser, vector: Vector) -> bool:
    if not (vector.is_text or vector.holds_times):
        return False
    may_overlap = ctx.context.in_order and vector.holds_times and _TIMES_STORED in ctx.assumptions
    return may_overlap or _stored_to(ctx, vector) in ctx.assumptions


def load(ctx: Specialiser, sequence: AbstractValue, position: Value) -> AbstractValue:
    extent, at = sequences.run(ctx, sequence)
    return at(given.checked_position(ctx, position, extent))


def item(ctx: Specialiser, value: AbstractValue, position: Value, access: Access) -> AbstractValue:
    """What no kernel can read stays foreign, since it may never be used."""
    if not isinstance(vector := value.shape, Vector):
        return value
    if access is Access.ITERATION and _may_be_stored_to(ctx, vector):
        raise Unsupported("a loop over a column of strings or times that may be assigned to")
    if access is Access.ITERATION and vector.holds_times:
        aliases.require_unwritten(ctx, vector.source)
    if access is not Access.SUBSCRIPT and (vector.time or vector.is_text):
        given.charge(ctx, given.BOXING)
    found = _present(ctx, vector, position, access)
    if not vector.missing:
        return found
    if vector.has_mask:
        (is_missing,) = load(ctx, part(ctx, vector, "mask"), position).leaves
    else:
        is_missing = ctx.builder.apply("eq", found.leaves[0], integer(NAT))
    cases = [(is_missing, missing.marker(vector.missing)), (TRUE, found)]
    return abstract.choose(ctx.builder, cases)


def _present(ctx: Specialiser, vector: Vector, position: Value, access: Access) -> AbstractValue:
    """Return the item, given that it is not missing."""
    if vector.is_in_arrow and not _may_be_stored_to(ctx, vector):
        return _string(ctx, vector, position)
    if vector.has_codes:
        position = ctx.objects.index(load(ctx, part(ctx, vector, "codes"), position))
    data = part(ctx, vector, "data")
    found = load(ctx, data, position)
    if vector.time:
        return vector.time.of(found.leaves[0])
    if isinstance(data.shape, abstract.View) and _gives_python_number(vector, access):
        return ctx.apply(METHODS["item"], found)
    return found


def _string(ctx: Specialiser, vector: Vector, position: Value) -> AbstractValue:
    apply, (codes, offsets) = ctx.builder.apply, abstract.parts(part(ctx, vector, "characters"))
    assert isinstance(codes.shape, abstract.View)
    (start,) = load(ctx, offsets, position).leaves
    (end,) = load(ctx, offsets, apply("add", position, integer(1))).leaves
    return strings.stored(ctx, codes.shape.array, start, apply("sub", end, start))


def _gives_python_number(vector: Vector, access: Access) -> bool:
    return access is Access.AS_OBJECT or (access is Access.ITERATION and not vector.is_nullable)


def label(
    ctx: Specialiser, labels: AbstractValue, position: Value, access: Access
) -> AbstractValue:
    """Return an item, and remember where it is, so that looking it up again needs no search."""
    found = item(ctx, labels, position, access)
    if isinstance(labels.shape, Vector):
        ctx.paths.state["position", labels.shape.source, found] = whole_number(position)
    return found


def known_position(ctx: Specialiser, labels: Vector, key: AbstractValue) -> Value | None:
    found = ctx.paths.state.get(("position", labels.source, key))
    return found.leaves[0] if found else None


@dataclass(frozen=True)
class Iterated(abstract.Compound):
    """What a loop over a vector gives. Its items are the vector, a first position and a count."""


def iterated(vector: AbstractValue, first: Value, count: Value) -> AbstractValue:
    return abstract.compound(Iterated, [vector, whole_number(first), whole_number(count)])


@protocol.positions.register(Iterated)
def _positions(ctx: Specialiser, value: AbstractValue) -> Indexable:
    vector, (first, count) = abstract.parts(value)[0], value.leaves
    add = ctx.builder.apply
    return Indexable(count, lambda k: label(ctx, vector, add("add", first, k), Access.ITERATION))


@sequences.source("column")
def _running(ctx: Specialiser, vector: AbstractValue, first: AbstractValue) -> Any:
    return sequences.run(ctx, iterated(vector, first.leaves[0], integer(0))).at
