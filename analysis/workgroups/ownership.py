"""Whether each iteration of a loop has elements of its own, throughout a stretch of code.

That is what interchange and fusion need: they change the order of different iterations' accesses,
and keep that of each one's.
"""

from __future__ import annotations

from collections.abc import Sequence

from liftgpu.analysis.ranges.ranges import Access, Ranges, by_array
from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.ir.core import Label


def owns(loops: Sequence[Label], accesses: Sequence[Access], since: Label, ranges: Ranges) -> bool:
    """Each access is in one of the `loops`, whose iterations of the same number count as one.

    The stretch starts with the loop `since`. For every array that is written, all accesses must
    have one subscript in common, which moves with the iteration and with nothing else there.
    """
    if not (start := ranges.loops[since].counter):
        return False

    def subscripts(access: Access) -> set[tuple[int, Poly, Poly]]:
        counters = (ranges.loops[label].counter for label in loops if label in access.loops)
        if not (counter := next(counters, None)):
            return set()
        parts = (index.split(counter) for index in access.indices)
        return {
            (axis, slope, rest)
            for axis, (slope, rest) in enumerate(parts)
            if all(variable.age < start.age for variable in rest.variables)
        }

    def moves(slope: Poly) -> bool:
        return ranges.preconditions.holds(slope - 1) or ranges.preconditions.holds(-slope - 1)

    return all(
        any(moves(slope) for _, slope, _ in set.intersection(*map(subscripts, same)))
        for same in by_array(accesses).values()
        if any(access.writes for access in same)
    )
