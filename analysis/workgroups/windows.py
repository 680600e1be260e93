"""The parts of arrays that a tile of a wavefront keeps in shared memory.

Take one access in a nest of rows and columns, the *anchor*, and call the element that it reaches
in an iteration that iteration's *cell*. Another access is a *translate* of the anchor if it always
reaches the cell of the iteration at some constant offset, as `d[i - 1, j]` is of `d[i, j]`. A
*window* has the cells that a tile's iterations reach through such accesses.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from liftgpu.analysis.ranges.ranges import Access, Ranges, by_array
from liftgpu.analysis.ranges.symbolic import ZERO, Poly
from liftgpu.ir.core import Label, Op, Value
from liftgpu.ir.kernel import Array
from liftgpu.ir.operators import PRIMITIVES

_FARTHEST = 8  # rows or columns from the anchor
# These stay linear a little beyond the nest's edges, where the outermost cells are.
_LINEAR = frozenset({"add", "sub", "mul", "neg"})


class Offset(NamedTuple):
    rows: int
    columns: int


_NEAREST_FIRST = sorted(
    itertools.starmap(Offset, itertools.product(range(-_FARTHEST, _FARTHEST + 1), repeat=2)),
    key=lambda offset: abs(offset.rows) + abs(offset.columns),
)


@dataclass(frozen=True)
class Window:
    """If its array is written, it has all the stores, and no two of its cells are one element."""

    anchor: Op  # a load
    indexing: frozenset[Op]  # what computes the anchor's subscripts and the inner loop's range
    offsets: Mapping[Op, Offset]
    by_row: bool  # the cell changes from one row to the next
    by_column: bool

    @property
    def array(self) -> Array:
        array: Array = self.anchor.attribute
        return array


class _Axis(NamedTuple):
    """A subscript, as a function of the numbers of the row and the column."""

    down: Poly
    along: Poly
    corner: Poly


def linear_arrays(nest: Sequence[Label], ranges: Ranges) -> set[Array]:
    """Return the arguments all of whose subscripts are linear in the nest's counters.

    A device has every element that such a subscript may name, whatever tests stand before it.
    """
    counters = {ranges.loops[label].counter for label in nest}
    return {
        array
        for array, accesses in by_array(ranges.accesses.values()).items()
        if not array.local
        and all(counters.issuperset(index.variables) for x in accesses for index in x.indices)
    }


def find_windows(outer: Op, inner: Op, ranges: Ranges, among: Collection[Array]) -> list[Window]:
    """Those of written arrays come first, as each row waits for them."""
    finder = _Finder(outer, inner, ranges)
    arrays = by_array(x for x in ranges.within(outer.body) if x.array in among).values()
    ordered = sorted(arrays, key=lambda accesses: not any(x.writes for x in accesses))
    return [window for accesses in ordered for window in finder.windows(accesses)]


class _Finder:
    def __init__(self, outer: Op, inner: Op, ranges: Ranges) -> None:
        row, column = (ranges.loops[loop.attribute].counter for loop in (outer, inner))
        assert row
        assert column
        self._row, self._column = row, column
        self._inner = inner
        self._ranges = ranges
        self._definitions = outer.body.definitions()
        self._unconditional = {*outer.body.ops, *inner.body.ops}
        self._deeper = {x for op in inner.body.walk() for body in op.bodies for x in body.params}

    def windows(self, accesses: Sequence[Access]) -> Iterator[Window]:
        stores, served = {x.op for x in accesses if x.writes}, set[Op]()
        for anchor in (x for x in accesses if not (x.writes or x.op in served)):
            indexing = self._indexing([*anchor.op.operands, *self._inner.operands])
            if indexing is None or not (axes := self._axes(anchor)):
                continue
            found = ((x.op, self._offset(x, axes)) for x in accesses if x.op not in served - stores)
            offsets = {op: offset for op, offset in found if offset}
            served.update(offsets)
            by_row = any(axis.down != ZERO for axis in axes)
            by_column = any(axis.along != ZERO for axis in axes)
            is_exact = not stores or (
                stores <= offsets.keys() and self._is_one_to_one(axes, offsets.values())
            )
            if is_exact and (by_row or by_column):
                yield Window(anchor.op, indexing, offsets, by_row, by_column)

    def _indexing(self, values: Sequence[Value]) -> frozenset[Op] | None:
        """Return the operations in the nest that make these values, if all are linear."""
        found, pending = set[Op](), list(values)
        while pending:
            if (value := pending.pop()) in self._deeper:
                return None
            if (op := self._definitions.get(value)) and op not in found:
                is_plain = op in self._unconditional and op.kind in PRIMITIVES
                if not (op.kind in _LINEAR or (is_plain and self._ranges.is_fixed(value))):
                    return None
                found.add(op)
                pending += op.operands
        return frozenset(found)

    def _axes(self, access: Access) -> list[_Axis] | None:
        axes = []
        for index in access.indices:
            down, rest = index.split(self._row)
            axes.append(_Axis(down, *rest.split(self._column)))
        if not all(part.fixed for axis in axes for part in axis):
            return None
        return [_Axis(self._pinned(x.down), self._pinned(x.along), x.corner) for x in axes]

    def _pinned(self, slope: Poly) -> Poly:
        """A short step becomes a constant, by a precondition."""
        preconditions = self._ranges.preconditions
        value = int(preconditions.value(slope))
        is_short = abs(value) <= _FARTHEST and preconditions.holds(slope - value)
        return Poly.of(value) if is_short and preconditions.holds(-slope + value) else slope

    def _offset(self, access: Access, anchor: Sequence[_Axis]) -> Offset | None:
        """A store that only the first column makes need not move along the row."""
        if not (axes := self._axes(access)):
            return None
        is_first = access.writes and access.bounds.upper(Poly.of(self._column)) == ZERO
        pairs = list(zip(axes, anchor, strict=True))
        if not all(a.down == b.down and (is_first or a.along == b.along) for a, b in pairs):
            return None
        gaps = [b._replace(corner=a.corner - b.corner) for a, b in pairs]
        now = [tuple(map(self._ranges.preconditions.value, gap)) for gap in gaps]
        for rows, columns in _NEAREST_FIRST:
            is_likely = all(down * rows + along * columns == gap for down, along, gap in now)
            if is_likely and all(x.down * rows + x.along * columns == x.corner for x in gaps):
                return Offset(rows, columns)
        return None

    def _is_one_to_one(self, axes: Sequence[_Axis], offsets: Collection[Offset]) -> bool:
        """Whether each axis tells apart the cells along which it moves, as `i * w + j` may."""
        columns = [offset.columns for offset in offsets]
        width = self._ranges.loops[self._inner.attribute].last + (1 + max(columns) - min(columns))
        holds = self._ranges.preconditions.holds

        def tells(axis: _Axis) -> bool:
            down, along = axis.down.constant, axis.along.constant
            if along == 0:
                return down is not None
            return along is not None and (down == 0 or holds(axis.down - width * abs(along)))

        return all(map(tells, axes))
