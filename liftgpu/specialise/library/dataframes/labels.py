"""From the label of a row or a column to its position. A label that is not there is a fault."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, Const, Value, integer
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Number, Static, whole_number
from liftgpu.specialise.core.arithmetic import python_int
from liftgpu.specialise.core.registry import declare_recipes
from liftgpu.specialise.core.scalars import Raises, Scalars
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.dataframes import given, recipes, storage, vectors
from liftgpu.specialise.library.dataframes.given import Vector
from liftgpu.specialise.library.dataframes.storage import Table
from liftgpu.specialise.library.times import scalars
from liftgpu.specialise.library.times.scalars import Time

declare_recipes(recipes, "numpy")

_FLOATS = frozenset({Number(float), Number(np.float64)})
MOST_COLUMNS = 32  # among which a kernel chooses as it runs
_SPARSEST = 8  # integer labels get a table if they take up at least one in so many of its slots


def integer_key(ctx: Specialiser, key: AbstractValue) -> Value:
    """pandas does not take a bool for a number."""
    kinds = [x.kind for x in abstract.options(key.shape) if isinstance(x, Number)]
    types = [NUMBERS[kind] for kind in kinds]
    if Type.BOOL in types or not any(type.is_integer for type in types):
        raise Unsupported(f"{key.shape.describe()} where pandas is given a position or a number")
    return ctx.objects.index(key)


# Rows


class _Search(enum.Enum):
    RANGE = enum.auto()  # by arithmetic
    TABLE = enum.auto()  # in an array with a slot for each integer from the least label on
    INTEGERS = enum.auto()  # this and the next two by bisection
    FLOATS = enum.auto()
    TIMES = enum.auto()
    TEXT = enum.auto()  # in a dict


def _has_unique_labels(table: Table) -> bool:
    index = table.owner.index
    return type(index) in storage.INDEXES and index.is_unique


def _search_for(labels: storage.Vector) -> _Search | None:
    if isinstance(labels, storage.Text):
        return None if labels.missing else _Search.TEXT
    data = labels.data
    if isinstance(data, range):
        return _Search.RANGE
    if isinstance(data, list):
        return _Search.TEXT if not labels.missing and set(map(type, data)) == {str} else None
    if labels.time:
        return _Search.TIMES if labels.mask is None and labels.time.library == "pandas" else None
    if labels.is_plain and data.dtype.kind == "i":
        is_dense = data.size and int(data.max()) - int(data.min()) < _SPARSEST * data.size
        return _Search.TABLE if is_dense else _Search.INTEGERS
    return _Search.FLOATS if labels.is_plain and data.dtype == np.float64 else None


def _slots(labels: storage.Vector) -> tuple[int, NDArray[np.int64]]:
    data = np.asarray(labels.data, np.int64)
    least = int(data.min())
    slots = np.full(int(data.max()) - least + 1, -1)
    slots[data - least] = np.arange(data.size)
    return least, slots


def _sorted(labels: storage.Vector) -> tuple[NDArray[Any], NDArray[np.intp]]:
    data = np.asarray(labels.data)
    order = np.argsort(data, kind="stable")
    return data[order], order


def _positions(labels: storage.Vector) -> dict[Any, int]:
    return {label: k for k, label in enumerate(labels.data)}


def _location(table: Table, label: str) -> int:
    return int(table.owner.index.get_loc(label)) if label in table.owner.index else -1


def _derived(ctx: Specialiser, labels: Vector, make: Callable[..., object]) -> AbstractValue:
    name = ctx.inputs.names[labels.source]
    return given.read(ctx, labels.source, name, storage.derived, make)


def _index_of(ctx: Specialiser, source: int) -> Vector:
    if not given.ask(ctx, source, _has_unique_labels):
        raise Unsupported("a label in an index that has repeated or compound labels")
    return vectors.required(vectors.index(ctx, source))


def row_position(ctx: Specialiser, rows: AbstractValue, key: AbstractValue) -> Value:
    """Return the place in the table of one of these rows."""
    part, (first, count) = given.part_of(rows), rows.leaves
    labels = _index_of(ctx, part.source)
    if not (how := given.ask(ctx, labels.source, _search_for)):
        raise Unsupported("a label in an index that is not of ints, doubles, times or strings")
    position = vectors.known_position(ctx, labels, key) or _search(ctx, how, part.source, key)
    given.checked_position(ctx, ctx.builder.apply("sub", position, first), count)
    return position


def _search(ctx: Specialiser, how: _Search, source: int, key: AbstractValue) -> Value:
    s, labels = Scalars(ctx.builder), _index_of(ctx, source)
    if how is _Search.RANGE:
        start, _, step = vectors.part(ctx, labels, "data").leaves
        offset = python_int(s, "sub", integer_key(ctx, key), start)
        if step == integer(1):
            return offset
        s.require(s.apply("eq", python_int(s, "mod", offset, step), 0))
        return python_int(s, "floordiv", offset, step)
    if how is _Search.TABLE:
        least, slots = abstract.parts(_derived(ctx, labels, _slots))
        offset = python_int(s, "sub", integer_key(ctx, key), least.leaves[0])
        return vectors.load(ctx, slots, offset).leaves[0]
    if how is _Search.TEXT and key.shape.python_class() is str:
        if isinstance(key.shape, Static):
            return given.read(ctx, source, "position", _location, static(key)).leaves[0]
        return ctx.objects.index(ctx.operate("getitem", _derived(ctx, labels, _positions), key))
    if how is _Search.INTEGERS:
        key = whole_number(integer_key(ctx, key))
    elif how is _Search.TIMES and _is_of_one_clock(key, labels):
        assert labels.time
        key = whole_number(scalars.ticks_in(s, key, labels.time.unit))
    elif how is not _Search.FLOATS or not _FLOATS.issuperset(abstract.options(key.shape)):
        raise Unsupported(f"{key.shape.describe()} as a label in such an index")
    ordered, order = abstract.parts(_derived(ctx, labels, _sorted))
    return ctx.apply(recipes.bisect, ordered, order, key).leaves[0]


def _is_of_one_clock(key: AbstractValue, labels: Vector) -> bool:
    time, own = key.shape, labels.time
    return (
        isinstance(time, Time)
        and own is not None
        and (time.kind, time.zone is None) == (own.kind, own.zone is None)
    )


def row_span(ctx: Specialiser, rows: AbstractValue, ends: AbstractValue) -> tuple[Value, Value]:
    """Return the first position and the count of a slice by labels, which includes its end."""
    labels = _index_of(ctx, given.part_of(rows).source)
    start, stop, step = [*abstract.parts(ends), NONE][:3]
    is_range = given.ask(ctx, labels.source, _search_for) is _Search.RANGE
    numbers = vectors.part(ctx, labels, "data").leaves if is_range else ()
    if step != NONE or numbers[2:] != (integer(1),):
        raise Unsupported("a slice by labels with a step, or in an index that is no plain range")
    s, (first, count) = Scalars(ctx.builder), rows.leaves
    end = s.apply("add", first, count)

    def clipped(label: AbstractValue, past: int) -> Value:
        offset = python_int(s, "sub", integer_key(ctx, label), numbers[0])
        offset = python_int(s, "add", offset, integer(past))
        return s.apply("min", s.apply("max", offset, first), end)

    low = first if start == NONE else clipped(start, 0)
    high = end if stop == NONE else clipped(stop, 1)
    return low, s.apply("max", s.apply("sub", high, low), 0)


# Columns


def _column_position(table: Table, label: Hashable) -> int | None:
    labels: Any = table.labels
    if label not in labels:
        return None
    return int(labels.index(label) if type(labels) is tuple else labels.get_loc(label))


def column_position(ctx: Specialiser, source: int, label: Hashable) -> int | None:
    return given.ask(ctx, source, _column_position, label)


def _width(table: Table) -> int:
    return len(table.labels)


def width(ctx: Specialiser, source: int) -> int:
    return given.ask(ctx, source, _width)


def _column_labels(table: Table) -> tuple[str | int, ...] | None:
    labels = tuple(table.labels) if len(table.labels) <= MOST_COLUMNS else None
    if labels is None or not {str, int}.issuperset(map(type, labels)):
        return None
    return cast("tuple[str | int, ...]", labels)


def column_labels(ctx: Specialiser, source: int) -> tuple[str | int, ...]:
    if (labels := given.ask(ctx, source, _column_labels)) is None:
        raise Unsupported(f"any of over {MOST_COLUMNS} columns, or of some with unusual labels")
    return labels


def is_constant(key: AbstractValue) -> bool:
    return isinstance(key.shape, Static) or (
        isinstance(key.shape, Number) and isinstance(key.leaves[0], Const)
    )


def with_column(
    ctx: Specialiser,
    source: int,
    key: AbstractValue,
    by_position: bool,
    action: Callable[[int], AbstractValue],
) -> AbstractValue:
    """Take an action on the position of a column, in a branch for each that the key may pick."""
    is_text = key.shape.python_class() is str and not by_position
    number = None if is_text else integer_key(ctx, key)
    if number and by_position:
        number = ctx.objects.position(whole_number(number), integer(width(ctx, source)))
    if isinstance(number, Const) and by_position:
        return action(int(number.value))
    if is_constant(key):
        position = column_position(ctx, source, static(key))
        if position is None:
            ctx.inputs.may_change = True  # if this is a store
            raise Raises
        return action(position)
    labels = column_labels(ctx, source)
    cases = []
    for position, label in enumerate(range(len(labels)) if by_position else labels):
        if (type(label) is str) == is_text and _holds_numbers(ctx, source, position):
            wanted = whole_number(number) if number else key
            picks = ctx.truth(ctx.operate("eq", wanted, abstract.literal(label)))
            cases.append((picks, abstract.literal(position)))
    if not cases:
        raise Unsupported("a column that is chosen as the loop runs, and is not of numbers")
    either = partial(ctx.builder.apply, "or")
    ctx.builder.check(functools.reduce(either, (picks for picks, _ in cases), FALSE))
    return ctx.paths.switch(cases, lambda position: [action(static(position))])[0]


def _is_numeric(table: Table, position: int) -> bool:
    values = table.column(position).values
    if type(values) is list or (type(values) is np.ndarray and values.dtype == object):
        return len(values) > 0 and type(values[0]) in NUMBERS
    return type(values) is range or (values is not None and values.dtype.kind in "biuf")


def _holds_numbers(ctx: Specialiser, source: int, position: int) -> bool:
    return given.ask(ctx, source, _is_numeric, position)
