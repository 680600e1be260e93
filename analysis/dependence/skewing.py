"""Whether a nest of two loops can run as a wavefront, although both carry dependences.

Call an iteration of the outer loop a *row*, and one of the inner loop a *column*. If each row
trails the one before by a fixed number of columns, its *skew*, then the rows can run side by side.
That is right if no access meets one in a later row that is further behind it than that.
"""

from __future__ import annotations

from liftgpu.analysis.dependence.dependence import distinct, never_precede
from liftgpu.analysis.dependence.subscripts import equations
from liftgpu.analysis.ranges.bounds import Bounds, Variable
from liftgpu.analysis.ranges.ranges import Access, Ranges, by_array
from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.ir.core import Op

_MOST_SKEW = 8
_MOST_ACCESSES = 64  # to one array, since every pair is tested


def least_skew(outer: Op, inner: Op, ranges: Ranges) -> int | None:
    """Return None if no small one is known to do.

    A store in front of the inner loop counts as a part of the row's first column.
    """
    private = {op.attribute for op in outer.body.walk() if op.kind == "allocate"}
    skew = 0
    for array, found in by_array(ranges.within(outer.body)).items():
        if array in private or not any(x.writes for x in found):
            continue
        accesses = distinct(found)
        beside = [x for x in found if inner.attribute not in x.loops]
        if len(accesses) > _MOST_ACCESSES or not all(x.writes for x in beside):
            return None
        if not never_precede(ranges, outer.attribute, accesses, beside):
            return None
        within = [x for x in found if inner.attribute in x.loops]
        pairs = ((a, b) for a in distinct(within) for b in distinct(within) if a.writes or b.writes)
        for earlier, later in pairs:
            needed = _skew_for(earlier, later, outer, inner, ranges)
            if needed is None or needed > _MOST_SKEW:
                if not never_precede(ranges, outer.attribute, [earlier], [later]):
                    return None
            else:
                skew = max(skew, needed)
    return skew


def _skew_for(earlier: Access, later: Access, outer: Op, inner: Op, ranges: Ranges) -> int | None:
    """Find the distance vector of two accesses, as far as their subscripts fix it."""
    row, column = (ranges.loops[loop.attribute].counter for loop in (outer, inner))
    assert row
    assert column
    plain = Bounds(ranges.preconditions)
    sides = list(equations(earlier, later, row, ranges, (plain, plain)))
    rows, columns = (_distance(sides, counter, row) for counter in (row, column))
    if rows is not None and rows <= 0:
        return 0
    return None if columns is None else max(-(columns // (rows or 1)), 0)


def _distance(sides: list[tuple[Poly, Poly]], counter: Variable, oldest: Variable) -> int | None:
    """Return by how much the counter is greater on the second side, wherever the two are equal."""
    for a, b in sides:
        (slope, first), (same, second) = a.split(counter), b.split(counter)
        others = (*first.variables, *second.variables)
        if slope.constant and slope == same and all(x.age < oldest.age for x in others):
            gap = (first - second).constant
            if gap is not None and gap % slope.constant == 0:
                return gap // slope.constant
    return None
