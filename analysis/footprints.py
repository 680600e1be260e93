"""Which parts of which arrays a run of iterations needs, and which it changes.

Specialisation resolves every view to the arrays that it may alias, so each load and store names
its array. The copy-out set is then the targets of the stores. The copy-in set is the arrays that
are live on entry: those with a load that no store comes before, and those with a part that is
copied out but may not have been written.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from liftgpu.analysis.bounds import Bounds, Span
from liftgpu.analysis.ranges import Access, Ranges
from liftgpu.analysis.symbolic import ZERO, Poly, Symbol, maximum, minimum
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.ir.model import Block, Label, Op

# The first and last iteration of a run of the kernel's loop, counted from 0.
FIRST, LAST = Symbol("first"), Symbol("last")

Box = tuple[Span, ...]
_Written = frozenset[tuple[Array, Box]]


@dataclass(frozen=True)
class Footprint:
    """Spans are along the array's slowest axis, so each is one run of memory in a dense array."""

    array: Array
    touched: Span
    written: Span | None
    read_first: bool  # a load may see what the array held before the run
    overwritten: Box | None  # a part that is certain to be written whole


def footprints(kernel: Kernel, ranges: Ranges) -> list[Footprint]:
    liveness = _Liveness(ranges)
    loop = kernel.loop
    counter = ranges.loops[loop.attribute].counter
    assert counter
    liveness.block(loop.body, frozenset())
    each = liveness.arrived(loop.attribute)
    certain = _merged(liveness.over(each, counter, Span(Poly.of(FIRST), Poly.of(LAST))))
    plain = Bounds(ranges.entry)

    def rows(accesses: list[Access]) -> Span:
        if not accesses[0].indices:
            return Span(ZERO, ZERO)
        spans = [plain.span(a.indices[a.array.order[0]], counter.age) for a in accesses]
        return Span(
            minimum(*(plain.lower(s.low.at(counter, end)) for s in spans for end in (FIRST, LAST))),
            maximum(
                *(plain.upper(s.high.at(counter, end)) for s in spans for end in (FIRST, LAST))
            ),
        )

    found = []
    for array in dict.fromkeys(access.array for access in ranges.accesses.values()):
        accesses = [access for access in ranges.accesses.values() if access.array is array]
        writes = [access for access in accesses if access.writes]
        boxes = [
            box
            for a, box in certain
            if a is array and all(s.low.fixed and s.high.fixed for s in box)
        ]
        read_first = array in liveness.read_first or not all(a.loops for a in accesses)
        overwritten = boxes[0] if len(boxes) == 1 else None
        written = rows(writes) if writes else None
        found.append(Footprint(array, rows(accesses), written, read_first, overwritten))
    return found


class _Liveness:
    """Follows the boxes that every path has written so far."""

    def __init__(self, ranges: Ranges) -> None:
        self.read_first: set[Array] = set()
        self._ranges = ranges
        self._bounds = Bounds(ranges.entry)
        self._arrivals: defaultdict[Label, list[_Written]] = defaultdict(list)

    def arrived(self, label: Label) -> _Written:
        ways = self._arrivals[label]
        return frozenset.intersection(*ways) if ways else frozenset()

    def block(self, block: Block, written: _Written) -> None:
        for op in block.ops:
            if access := self._ranges.accesses.get(op):
                point = tuple(Span(index, index) for index in access.indices)
                if access.writes:
                    written |= {(access.array, point)}
                elif not any(a is access.array and self._holds(box, point) for a, box in written):
                    self.read_first.add(access.array)
            elif op.kind == "jump":
                self._arrivals[op.attribute].append(written)
            for body in op.bodies:
                self.block(body, written)
            if op.kind == "scope":
                written = self.arrived(op.attribute)
            elif op.kind == "for":
                written |= self._by_loop(op, written)

    def _by_loop(self, op: Op, before: _Written) -> _Written:
        """What a loop that has used up its range has written."""
        loop = self._ranges.loops[op.attribute]
        each = self.arrived(op.attribute) - before
        if not (each and loop.counter and self._bounds.proves(loop.last)):
            return frozenset()
        return self.over(each, loop.counter, Span(ZERO, loop.last))

    def over(self, each: _Written, counter: Symbol, iterations: Span) -> _Written:
        """The boxes that those of single iterations join up to, with no gaps."""
        joined = set()
        for array, box in _merged(each):
            ends = [end for span in box for end in (span.low, span.high)]
            if any(variable.age > counter.age for end in ends for variable in end.variables):
                continue
            moving = [k for k, s in enumerate(box) if counter in s.low.variables + s.high.variables]
            if len(moving) == 1:
                span = box[moving[0]]
                slope = span.low.split(counter)[0]
                rises = self._bounds.rises(slope)
                overlap = span.high - span.low + 1 - (slope if rises else -slope)
                if slope == span.high.split(counter)[0] and self._bounds.proves(overlap):
                    low, high = (iterations.low, iterations.high)[:: 1 if rises else -1]
                    swept = Span(span.low.at(counter, low), span.high.at(counter, high))
                    joined.add((array, (*box[: moving[0]], swept, *box[moving[0] + 1 :])))
            elif not moving:
                joined.add((array, box))
        return frozenset(joined)

    def _holds(self, box: Box, point: Box) -> bool:
        return all(
            self._bounds.proves(p.low - s.low) and self._bounds.proves(s.high - p.high)
            for s, p in zip(box, point, strict=True)
        )


def _merged(written: _Written) -> _Written:
    """Join boxes that abut, as those of `a[2 * i]` and `a[2 * i + 1]` do."""
    boxes = set(written)
    for axis in reversed(range(max((len(box) for _, box in boxes), default=0))):
        runs: defaultdict[tuple[Array, object], dict[int, Box]] = defaultdict(dict)
        for array, box in boxes:
            if axis < len(box):
                low = box[axis].low
                runs[array, (box[:axis], box[axis + 1 :], low - low.offset)][low.offset] = box
        for (array, _), run in runs.items():
            current, *others = (run[offset] for offset in sorted(run))
            for box in others:
                if box[axis].low == current[axis].high + 1:
                    boxes -= {(array, current), (array, box)}
                    box = (*box[:axis], Span(current[axis].low, box[axis].high), *box[axis + 1 :])
                    boxes.add((array, box))
                current = box
    return frozenset(boxes)
