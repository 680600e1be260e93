"""Which parts of which arrays a run of iterations needs, and which it changes.

Specialisation resolves every view to the arrays that it may alias, so each load and store names
its array. The copy-out set is then the targets of the stores. The copy-in set is the arrays that
are live on entry: those with a load that no store comes before, and those with a part that is
copied out but may not have been written.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from liftgpu.analysis.dependence.coverage import Box, Coverage
from liftgpu.analysis.ranges.bounds import Bounds, Span
from liftgpu.analysis.ranges.ranges import Access, Ranges, by_array
from liftgpu.analysis.ranges.symbolic import ONE, ZERO, Poly, Symbol, maximum, minimum
from liftgpu.ir.kernel import Array, Kernel

# The first and last iteration of a run of the kernel's loop, counted from 0.
FIRST, LAST = Symbol("first"), Symbol("last")


@dataclass(frozen=True)
class Footprint:
    """Spans are along the array's slowest axis, so each is one run of memory in a dense array."""

    array: Array
    touched: Span
    step: Poly  # from one touched row to the next, up or down
    across: Box  # what is touched along each of the faster axes, from the slowest of them
    written: Span | None
    read_first: bool  # a load may see what the array held before the run
    overwritten: Box | None  # a part that is certain to be written whole


def footprints(kernel: Kernel, ranges: Ranges) -> list[Footprint]:
    loop = kernel.loop
    counter = ranges.loops[loop.attribute].counter
    assert counter
    plain = Bounds(ranges.preconditions)

    def rows(accesses: list[Access], rank: int = 0) -> Span:
        if not accesses[0].indices:
            return Span(ZERO, ZERO)
        indices = dict.fromkeys(a.indices[a.array.order[rank]] for a in accesses)
        spans = [plain.span(index, counter.age) for index in indices]
        return Span(
            minimum(*(plain.lower(s.low.at(counter, end)) for s in spans for end in (FIRST, LAST))),
            maximum(
                *(plain.upper(s.high.at(counter, end)) for s in spans for end in (FIRST, LAST))
            ),
        )

    def footprint(array: Array, accesses: list[Access]) -> Footprint:
        across = tuple(rows(accesses, rank) for rank in range(1, len(array.order)))
        first, *others = (
            {access.indices[array.order[0]] for access in accesses} if array.order else {ONE}
        )
        step = first.split(counter)[0] if first.variables == [counter] and not others else ONE
        if not (writes := [access for access in accesses if access.writes]):
            return Footprint(array, rows(accesses), step, across, None, True, None)
        coverage = Coverage(loop, array, ranges)
        certain = coverage.over(counter, Span(Poly.of(FIRST), Poly.of(LAST)))
        boxes = [box for box in certain if all(s.low.fixed and s.high.fixed for s in box)]
        read_first = coverage.read_first or not all(access.loops for access in accesses)
        overwritten = boxes[0] if len(boxes) == 1 else None
        return Footprint(array, rows(accesses), step, across, rows(writes), read_first, overwritten)

    found = by_array(ranges.accesses.values())
    return [footprint(array, accesses) for array, accesses in found.items() if not array.local]


def widened(whole: Iterable[Footprint], parts: Iterable[Footprint]) -> list[Footprint]:
    """Widen a loop's footprints by those of parts that lack some of its checks.

    Such a part, as of a distributed loop, may go further than the loop would in a run that faults.
    """
    found = {footprint.array: footprint for footprint in whole}
    for part in parts:
        if own := found.get(part.array):
            written = own.written and part.written and _hull(own.written, part.written)
            found[part.array] = replace(
                own,
                touched=_hull(own.touched, part.touched),
                step=own.step if own.step == part.step else ONE,
                across=tuple(map(_hull, own.across, part.across)),
                written=written or own.written or part.written,
            )
    return list(found.values())


def _hull(one: Span, other: Span) -> Span:
    return one if one == other else Span(minimum(one.low, other.low), maximum(one.high, other.high))
