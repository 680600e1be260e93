"""Cursors for the iterators that pandas makes, which are known by their code. It is not imported.

A loop over a series or an index runs a `map` of `ndarray.item`, or one of a few generators.
`itertuples` and `iterrows` zip several of those, which then move in lockstep.
"""

from __future__ import annotations

import gc
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import BuiltinMethodType, GeneratorType, MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.errors import Declined
from liftgpu.frontend import arrow_iterators, iterators
from liftgpu.frontend.iterators import RANGE_ITERATOR, Cursor

_LIST_ITERATOR: Any = type(iter([]))
_ARRAY_ITERATOR: Any = type(iter(np.empty(0)))
# Each has one `for` loop, with an iteration for each item.
_PLAIN_GENERATORS = ("ExtensionArray.__iter__", "BaseMaskedArray.__iter__")


@dataclass(frozen=True, eq=False)
class Values:
    """The items of a column or an index: a range, a list, or an array of NumPy's or of pandas'."""

    values: Any


@dataclass(frozen=True, eq=False)
class NamedRows:
    """What `itertuples` yields."""

    fields: tuple[str, ...]
    columns: Sequence[Any]


@dataclass(frozen=True, eq=False)
class MatrixRows:
    """What `iterrows` makes its series of. The matrix has the frame's values as the loop began."""

    frame: Any
    labels: Any
    index: Any
    matrix: NDArray[Any]
    are_views: bool


class _Column(Cursor):
    """`first` is None where a generator keeps its position to itself, and so may `values` be."""

    def __init__(
        self, iterator: Any, values: Any, first: int | None, parts: Sequence[Cursor] = ()
    ) -> None:
        super().__init__(iterator, 0, None, parts)
        self.values, self.first = values, first
        if first is not None:
            self.start_at(first, len(values) - first)

    def start_at(self, first: int, length: int) -> None:
        self.length = length
        is_range = type(self.values) is range
        self.source = self.values[first:] if is_range else ("column", Values(self.values), first)

    def skip(self, count: int) -> None:
        if self._parts:
            super().skip(count)
        elif count == self.length:
            self._iterator.close()
        elif count and type(self.values) is range:
            next(self._iterator)  # which starts its `yield from`
            iterators.cursor(self._iterator.gi_yieldfrom).skip(count - 1)
        else:
            self._consume(count)


def _column(iterator: Any) -> _Column | None:
    if type(iterator) is map:
        return _of_array(iterator)
    return _of_generator(iterator) if type(iterator) is GeneratorType else None


def _of_array(iterator: Any) -> _Column | None:
    function, *given = iterator.__reduce__()[1]
    is_item = type(function) is BuiltinMethodType and function.__qualname__ == "ndarray.item"
    if not is_item or list(map(type, given)) != [RANGE_ITERATOR]:
        return None
    array, rest = function.__self__, iterators.remaining(given[0])
    if type(array) is not np.ndarray or array.ndim != 1 or array.dtype.kind not in "biufcO":
        return None
    first = len(array) - len(rest)
    if first < 0 or rest != range(first, len(array)):
        return None
    return _Column(iterator, array, first, [iterators.cursor(given[0])])


def _runs_in_pandas(generator: Any, name: str) -> bool:
    frame = generator.gi_frame
    module = str(frame.f_globals.get("__name__")) if frame else ""
    return module.startswith("pandas.core.") and generator.gi_code.co_name == name


def _variables(generator: Any) -> dict[str, Any]:
    """Up to Python 3.12 the frame keeps a snapshot, in which a row would outlive its iteration."""
    snapshot = generator.gi_frame.f_locals
    variables = dict(snapshot)
    if type(snapshot) is dict:
        snapshot.clear()
    return variables


def _loop_iterator(generator: Any) -> Any:
    """Return the iterator of the `for` loop in which it is suspended, if that is a plain one."""
    kinds = (zip, RANGE_ITERATOR, _ARRAY_ITERATOR)
    return next((x for x in reversed(gc.get_referents(generator)) if type(x) in kinds), None)


def _of_generator(generator: Any) -> _Column | None:
    if not _runs_in_pandas(generator, "__iter__"):
        return None
    variables, name = _variables(generator), generator.gi_code.co_qualname
    values: Any = variables.get("self")
    is_array = generator.gi_frame.f_globals["__name__"].startswith("pandas.core.arrays.")
    if name == "RangeIndex.__iter__":
        values = values._range
    elif not is_array or getattr(values, "ndim", None) != 1:
        return None
    if not generator.gi_suspended:
        return _Column(generator, values, 0)
    left, end = None, len(values)
    if type(values) is range:
        left = operator.length_hint(generator.gi_yieldfrom)
    elif type(generator.gi_yieldfrom) is _ARRAY_ITERATOR and "end_i" in variables:
        # Times are boxed a chunk at a time.
        left, end = operator.length_hint(generator.gi_yieldfrom), variables["end_i"]
    elif name in _PLAIN_GENERATORS:
        left = iterators.length_of(_loop_iterator(generator))
    elif found := arrow_iterators.position(generator):
        if found[0] is not values._pa_array:
            raise Declined("The column that it iterates over has been assigned to.")
        left = end - found[1]
    return _Column(generator, values, None if left is None else end - left)


def _alone(iterator: Any) -> Cursor | None:
    column = _column(iterator)
    if column and column.first is None:
        raise _lost()
    return column


def _lost() -> Declined:
    return Declined(
        "It is partway through a pandas column whose iterator does not tell how far.",
        "Loop over the column's `.tolist()`.",
    )


def _in_lockstep(zipped: Any) -> tuple[list[_Column], int] | None:
    """Return the cursors of a `zip` that pandas has made, and the position that they share."""
    columns = []
    for iterator in zipped.__reduce__()[1]:
        if type(iterator) in (_LIST_ITERATOR, _ARRAY_ITERATOR):
            part = iterators.cursor(iterator)
            columns.append(_Column(iterator, part.source[1], part.source[2], [part]))
        elif column := _column(iterator):
            columns.append(column)
        elif type(iterator) is GeneratorType:  # of items that the loop may never use
            columns.append(_Column(iterator, None, None))
        else:
            return None
    known = {(x.first, x.length) for x in columns if x.first is not None}
    if not known:
        raise _lost()
    if len(known) > 1:
        return None
    ((first, length),) = known
    for column in columns:
        column.start_at(first, length)
    return columns, first


def _itertuples(iterator: Any) -> Cursor | None:
    make, *given = iterator.__reduce__()[1]
    kind: Any = make.__self__ if type(make) is MethodType else None
    is_named_tuple = type(kind) is type and kind.__bases__ == (tuple,) and make.__name__ == "_make"
    if not (is_named_tuple and kind.__module__ == "pandas.core.frame" and type(given[0]) is zip):
        return None
    if not (found := _in_lockstep(given[0])):
        return None
    columns, first = found
    rows = NamedRows(kind._fields, [x.values for x in columns])
    return Cursor(iterator, columns[0].length, ("rows of a frame", rows, first), columns)


def _iterrows(generator: Any) -> Cursor | None:
    if not _runs_in_pandas(generator, "iterrows"):
        return None
    if not generator.gi_suspended:
        raise Declined("`iterrows` has yet to take the frame's values.", passing=True)
    zipped, variables = _loop_iterator(generator), _variables(generator)
    found = _in_lockstep(zipped) if type(zipped) is zip else None
    if not found or not {"self", "columns", "s"} <= variables.keys():
        return None
    (index, matrix), first = found
    latest = variables["s"]._values
    are_views = type(latest) is np.ndarray and np.may_share_memory(latest, matrix.values)
    rows = MatrixRows(
        variables["self"], variables["columns"], index.values, matrix.values, are_views
    )
    source = "zip", index.source, ("rows of a frame", rows, first)
    return Cursor(generator, index.length, source, [index, matrix])


iterators.register(map, _alone)
iterators.register(map, _itertuples)
iterators.register(GeneratorType, _alone)
iterators.register(GeneratorType, _iterrows)
