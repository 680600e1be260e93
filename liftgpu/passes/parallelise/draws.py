"""Rewrites for a loop that draws random numbers, so that the rest of it can run in parallel.

One stage makes all the draws of a run in order, and leaves them in temporaries. It has the slice of
the body that decides what is drawn. The other stage is the body with loads in place of the draws.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from liftgpu.analysis.cost.costs import is_bounded
from liftgpu.analysis.dependence.slicing import Slice, Slicer
from liftgpu.analysis.ranges.ranges import Ranges, analyse
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import LOOPS, Block, Label, Op, Value, integer
from liftgpu.ir.kernel import FAULTS, OPEN, OUTPUTS, WRITES, Array, Kernel, Temporary, array_of
from liftgpu.ir.rewrite import rewrite
from liftgpu.ir.types import Type
from liftgpu.passes.cleanup import clean
from liftgpu.passes.parallelise.slices import sliced, without_checks
from liftgpu.passes.parallelise.temporaries import numbered

_MOST_AHEAD = 1 << 16  # numbers in one temporary, for one iteration

_Nest = tuple[Op, ...]  # the inner loops around an operation, outermost first


def separate_draws(kernel: Kernel, known: Ranges) -> tuple[Kernel, Kernel] | None:
    """Return the stage that draws and the one that uses the numbers, if they can be apart."""
    kernel, number = numbered(clean(without_checks(kernel, known.needless)), known)
    ranges = analyse(without_checks(kernel), known.preconditions)  # as a slice may lack any
    cut = _Cut(kernel, ranges)
    if (values := cut.crossing()) is None:
        return None
    slots = _Slots(number, ranges, {value: cut.nests[value] for value in values})
    if any(temporary.width > _MOST_AHEAD for temporary in slots.temporaries):
        return None
    body = rewrite(kernel.body, slots.pass_through)
    kernel = replace(kernel, body=body, temporaries=slots.temporaries)
    cut = _Cut(kernel, ranges)
    using = cut.slicer.of(cut.other_effects)
    if cut.touches_stream(using):  # as it may, if storing a value needed more of the body
        return None
    return sliced(kernel, cut.drawing), sliced(kernel, using)


class _Cut:
    """The slice that draws, with all stores to the arrays that it reads, and what is left over."""

    def __init__(self, kernel: Kernel, ranges: Ranges) -> None:
        loop, self._ranges = kernel.loop, ranges
        ops = list(loop.body.walk())
        unbounded = [op for op in ops if op.kind in LOOPS and not is_bounded(op, ranges)]
        self.slicer = Slicer(loop, {op.attribute for op in unbounded})
        self.nests = dict(_nests(loop.body, ()))
        writes = [op for op in ops if op.kind in WRITES and array_of(op) not in self.slicer.private]
        self._temporaries = {x.array for x in kernel.temporaries}
        self._owned: set[Array | None] = {
            *self._temporaries,
            *map(array_of, filter(_is_spare, ops)),
        }
        written = kernel.written - self.slicer.private
        while True:  # An array that the slice reads is its own, so it needs the stores to that too.
            own = (op for op in writes if op.kind != "store" or op.attribute in self._owned)
            self.drawing = self.slicer.of(own)
            reached = written.intersection(map(array_of, self.drawing.ops))
            if reached <= self._owned:
                break
            self._owned |= reached
        effects = (*writes, *unbounded, *(op for op in ops if op.kind in FAULTS | OUTPUTS))
        self.other_effects = [op for op in effects if op not in self.drawing.ops]
        self._makers = loop.body.definitions()

    def crossing(self) -> list[Value] | None:
        """Return the values that the rest needs of the draws, or None if it cannot have them."""
        rest = self.slicer.of(self.other_effects, functools.cache(self._can_cross))
        if self.touches_stream(rest):
            return None
        return [value for value in self.nests if value in rest.given]

    def _can_cross(self, value: Value) -> bool:
        """Whether it comes of a draw, and can be handed on in a temporary of a known size."""
        if value not in self.nests or not all(map(self._is_counted, self.nests[value])):
            return False
        maker = self._makers[value]
        if self._is_on_stream(maker) or self._ends_rejection(maker):
            return True
        return value in self.drawing.values and self.touches_stream(self.slicer.making(value))

    def _ends_rejection(self, scope: Op) -> bool:
        """Whether it is the exit of a loop that draws until it has a number that it accepts."""
        within = (op for body in scope.bodies for op in body.walk())
        loops = (op for op in within if op.kind == "loop" and op in self.drawing.ops)
        return scope.kind == "scope" and any(x.body.jumps_to(scope.attribute) for x in loops)

    def _is_counted(self, loop: Op) -> bool:
        """Whether it is a `for` loop that is short enough for each iteration to have a slot."""
        spare = -self._ranges.loops[loop.attribute].trips + _MOST_AHEAD
        return loop.kind == "for" and self._ranges.preconditions.holds(spare)

    def _is_on_stream(self, op: Op) -> bool:
        """Whether it draws, or touches an array that only the drawing stage may use."""
        is_owned = array_of(op) in self._owned and array_of(op) not in self._temporaries
        return op.kind == "call_extern" or is_owned

    def touches_stream(self, part: Slice) -> bool:
        return any(map(self._is_on_stream, part.ops))


def _is_spare(op: Op) -> bool:
    """Whether it stores the attribute in which a generator's own code puts a number by."""
    is_attribute = op.kind == "store" and op.attribute.boxed and not op.attribute.shape
    return is_attribute and op.position.in_bulk


def _nests(block: Block, around: _Nest) -> Iterator[tuple[Value, _Nest]]:
    """Yield each result in the order in which it is made, with the loops around that."""
    for op in block.ops:
        for body in op.bodies:
            yield from _nests(body, (*around, op) if op.kind in LOOPS else around)
        for result in op.results:
            yield result, around


class _Slots:
    """The values of one type that one loop makes share a temporary, in the order of the source."""

    def __init__(self, number: Value, ranges: Ranges, nests: dict[Value, _Nest]) -> None:
        self._number = number
        self._ranges = ranges
        self._nests = nests
        groups = defaultdict[tuple[Label | None, Type], list[Value]](list)
        for value, nest in nests.items():
            groups[nest[-1].attribute if nest else None, value.type].append(value)
        self._places: dict[Value, tuple[Temporary, Sequence[Value]]] = {}
        for (_, type), values in groups.items():
            nest, array = nests[values[0]], Array("drawn", type, (OPEN,), (0,), dense=True)
            width = len(values) * math.prod(map(self._capacity, nest))
            packed = (integer(len(values)), *map(self._length, nest))
            temporary = Temporary(array, width=width, packed=packed)
            self._places |= dict.fromkeys(values, (temporary, values))
        self.temporaries = tuple(dict.fromkeys(x for x, _ in self._places.values()))

    def _capacity(self, loop: Op) -> int:
        """Return at least its number of iterations. Few are used, so that kernels can be shared."""
        trips = self._ranges.loops[loop.attribute].trips
        if trips.constant is not None:
            return max(trips.constant, 1)
        holds = self._ranges.preconditions.holds
        return next(1 << k for k in itertools.count(3) if holds(-trips + (1 << k)))

    def _length(self, loop: Op) -> Value:
        """Return its number of iterations if that is a parameter, which leaves no gaps."""
        found, preconditions = self._ranges.loops[loop.attribute], self._ranges.preconditions
        for parameter in preconditions.symbols:
            is_exact = found.counter and self._ranges.form(parameter) == found.last + 1
            if is_exact and parameter.type is Type.I64 and preconditions.holds(found.last):
                return parameter
        return integer(self._capacity(loop))

    def pass_through(self, op: Op) -> Iterable[Op]:
        """Store the operation's results that have slots, and load them for their users."""
        made = {x: Value(x.type, x.name) for x in op.results if x in self._places}
        if not made:
            return (op,)
        builder = Builder(op.position)
        for old, new in made.items():
            array, index = self._places[old][0].array, self._index(builder, old)
            builder.store(array, [index], new)
            builder.emit("load", [index], [old], array)
        return (replace(op, results=tuple(made.get(x, x) for x in op.results)), *builder.ops)

    def _index(self, builder: Builder, value: Value) -> Value:
        def scaled(major: Value, length: Value, minor: Value) -> Value:
            return builder.apply("add", builder.apply("mul", major, length), minor)

        index, neighbours = self._number, self._places[value][1]
        for loop in self._nests[value]:
            start, _, step = loop.operands[:3]
            counter = builder.apply("sub", loop.body.params[0], start)
            if step != integer(1):
                counter = builder.apply("floordiv", counter, step)
            index = scaled(index, self._length(loop), counter)
        return scaled(index, integer(len(neighbours)), integer(neighbours.index(value)))
