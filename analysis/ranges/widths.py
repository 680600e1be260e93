"""The 64-bit integers that 32 bits can hold. A GPU is twice as quick with those, as are vectors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from liftgpu.analysis.ranges.arithmetic import fits
from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.ranges.symbolic import ONE, ZERO, Poly
from liftgpu.ir.core import LOOPS, Block, Const, Value
from liftgpu.ir.kernel import Kernel, Update
from liftgpu.ir.types import Type


def narrow_values(kernel: Kernel, ranges: Ranges) -> frozenset[Value]:
    """What holds of the arguments becomes an entry condition."""
    return frozenset(_narrow(kernel, ranges))


def _narrow(kernel: Kernel, ranges: Ranges) -> Iterator[Value]:
    def is_narrow(value: Value, bounds: Bounds) -> bool:
        return value.type is Type.I64 and fits(ranges.form(value), Type.I32, bounds)

    used, plain = kernel.body.uses(), Bounds(ranges.preconditions)
    yield from (x for x in kernel.body.params if x in used and is_narrow(x, plain))
    for op in kernel.body.walk():
        bounds = ranges.places[op.attribute if op.bodies and op.attribute else op]
        if op.kind not in LOOPS:
            yield from (x for x in op.results if is_narrow(x, bounds))
            continue
        # A loop's results are its carried variables, and its index goes one step past the end.
        for k, param in enumerate(op.carried):
            if all(is_narrow(x, plain) for x in (param, *op.results[k : k + 1])):
                yield from (param, *op.results[k : k + 1])
        if op.kind == "for" and isinstance(step := op.operands[2], Const):
            start, stop = map(ranges.form, op.operands[:2])
            if all(fits(x, Type.I32, bounds) for x in (start, stop, stop + step.value)):
                yield op.body.params[0]


def small_counters(kernel: Kernel, ranges: Ranges) -> frozenset[Update]:
    """Sums into integer arrays, of natural numbers that come to less than 2 ** 32 in all."""
    plain, totals = Bounds(ranges.preconditions), defaultdict[Update, Poly](lambda: ZERO)
    others = set()

    def visit(block: Block, runs: Poly) -> None:
        for op in block.ops:
            for body in op.bodies:
                visit(body, runs * ranges.loops[op.attribute].trips if op.kind in LOOPS else runs)
            if op.kind == "update":
                term = op.operands[-1]
                adds = op.attribute.operator == "add" and term.type.is_integer
                if adds and plain.proves(ranges.form(term)):
                    totals[op.attribute] += runs * plain.upper(ranges.form(term))
                else:
                    others.add(op.attribute)

    if kernel.find("update"):
        visit(kernel.body, ONE)
    fitting = (
        x for x, total in totals.items() if ranges.preconditions.holds(-total + Type.U32.high)
    )
    return frozenset(fitting) - others
