"""The boxes of elements that an iteration is sure to write, and the loads that those cover."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from liftgpu.analysis.ranges.bounds import Bounds, Span
from liftgpu.analysis.ranges.ranges import Access, Ranges
from liftgpu.analysis.ranges.symbolic import ONE, ZERO, Poly, Symbol
from liftgpu.ir.core import Block, Label, Op
from liftgpu.ir.kernel import Array

Box = tuple[Span, ...]
_Written = frozenset[Box]


class Coverage:
    """Follows the boxes of one array that every path through a loop's body has written so far."""

    def __init__(self, loop: Op, array: Array, ranges: Ranges) -> None:
        self.read_first = False  # a load may see what the array held before the iteration
        self._array = array
        self._ranges = ranges
        self._bounds = Bounds(ranges.preconditions)
        self._loop = ranges.loops[loop.attribute]
        self._arrivals: defaultdict[Label, list[_Written]] = defaultdict(list)
        self._block(loop.body, set())
        self.boxes = _merged(self._arrived(loop.attribute))

    def is_scratch(self, accesses: Sequence[Access]) -> bool:
        """Whether no iteration sees another's stores, and each overwrites those of all before."""
        if self.read_first or not (counter := self._loop.counter):
            return False
        gap = self._bounds.variable("gap", [Span(ZERO, self._loop.last - counter)])
        later = [
            tuple(
                Span(*(end.at(counter, Poly.of(counter) + gap) for end in (s.low, s.high)))
                for s in box
            )
            for box in self.boxes
            if not _varies_within(box, counter)
        ]
        stores = {access.indices for access in accesses if access.writes}
        return all(any(_holds(box, indices, self._bounds) for box in later) for indices in stores)

    def over(self, counter: Symbol, iterations: Span, each: _Written | None = None) -> _Written:
        """The boxes that those of single iterations join up to, with no gaps."""
        joined = set()
        for box in self.boxes if each is None else _merged(each):
            if _varies_within(box, counter):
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
                    joined.add((*box[: moving[0]], swept, *box[moving[0] + 1 :]))
            elif not moving:
                joined.add(box)
        return _merged(frozenset(joined))

    def _arrived(self, label: Label) -> _Written:
        ways = self._arrivals[label]
        return frozenset.intersection(*ways) if ways else frozenset()

    def _block(self, block: Block, written: set[Box]) -> None:
        for op in block.ops:
            if op.attribute is self._array and (access := self._ranges.accesses.get(op)):
                point = tuple(Span(index, index) for index in access.indices)
                if access.is_opaque:
                    self.read_first = True
                elif access.writes:
                    written.add(point)
                elif not self.read_first and point not in written:
                    boxes = _merged(frozenset(written))
                    self.read_first = not any(
                        _holds(box, access.indices, access.bounds) for box in boxes
                    )
            elif op.kind == "jump":
                self._arrivals[op.attribute].append(frozenset(written))
            for body in op.bodies:
                self._block(body, set(written))
            if op.kind == "scope":
                written = set(self._arrived(op.attribute))
            elif op.kind == "for":
                written |= self._by_loop(op, self._arrived(op.attribute) - written)

    def _by_loop(self, op: Op, each: _Written) -> _Written:
        """What a loop that has used up its range has written."""
        loop = self._ranges.loops[op.attribute]
        if not (each and (counter := loop.counter)):
            return frozenset()
        if not self._bounds.proves(loop.last):
            # Only a box of which each iteration writes one slice is empty when the range is.
            steps = (ONE, -ONE)
            each = frozenset(
                box
                for box in each
                if any(s.low == s.high and s.low.split(counter)[0] in steps for s in box)
            )
            return frozenset().union(
                *(self.over(counter, Span(ZERO, loop.last), frozenset([box])) for box in each)
            )
        return self.over(counter, Span(ZERO, loop.last), each)


def _holds(box: Box, indices: Sequence[Poly], bounds: Bounds) -> bool:
    return all(
        bounds.proves(index - span.low) and bounds.proves(span.high - index)
        for span, index in zip(box, indices, strict=True)
    )


def _varies_within(box: Box, counter: Symbol) -> bool:
    ends = (end for span in box for end in (span.low, span.high))
    return any(variable.age > counter.age for end in ends for variable in end.variables)


def _merged(written: _Written) -> _Written:
    """Join boxes that abut, as those of `a[2 * i]` and `a[2 * i + 1]` do."""
    boxes = set(written)
    for axis in reversed(range(max(map(len, boxes), default=0))):
        runs: defaultdict[object, dict[int, Box]] = defaultdict(dict)
        for box in boxes:
            low = box[axis].low
            runs[box[:axis], box[axis + 1 :], low - low.offset][low.offset] = box
        for run in runs.values():
            current, *others = (run[offset] for offset in sorted(run))
            for box in others:
                if box[axis].low == current[axis].high + 1:
                    boxes -= {current, box}
                    box = (*box[:axis], Span(current[axis].low, box[axis].high), *box[axis + 1 :])
                    boxes.add(box)
                current = box
    return frozenset(boxes)
