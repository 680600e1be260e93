"""How much work a kernel does, as a function of the values on entry."""

from __future__ import annotations

from collections.abc import Callable

from liftgpu.analysis.ranges import Ranges
from liftgpu.analysis.symbolic import ONE, ZERO, Poly, floor_divide, maximum
from liftgpu.ir.model import LOOPS, Block, Label, Op
from liftgpu.ir.operators import PRIMITIVES

# A loop with more iterations than this may as well never end.
_ENDLESS = 1 << 30
# The guess for such a loop, and the share of its bound that a loop with an exit is taken to run.
_GUESS = 32
_EARLY = 4


def is_bounded(ranges: Ranges, label: Label) -> bool:
    return ranges.entry.holds(-ranges.loops[label].trips + _ENDLESS)


def native_work(block: Block, ranges: Ranges) -> Poly:
    """In additions."""
    return _work(block, ranges, _native)


def python_work(block: Block, ranges: Ranges) -> Poly:
    """In CPython's arithmetic operations on numbers."""
    return _work(block, ranges, _python)


def _native(op: Op) -> int:
    return PRIMITIVES[op.kind].cost if op.kind in PRIMITIVES else int(op.kind != "scope")


def _python(op: Op) -> int:
    if op.kind in ("load", "store"):
        return 2 + len(op.attribute.shape)
    if op.kind in PRIMITIVES and op.kind not in ("convert", "wrap") and "can_" not in op.kind:
        return 2 if PRIMITIVES[op.kind].approximate else 1
    return int(op.kind in ("jump", "accumulate"))


def _work(block: Block, ranges: Ranges, weight: Callable[[Op], int]) -> Poly:
    total = Poly.of(sum(map(weight, block.ops)))
    for op in block.ops:
        if op.bodies:
            inner = maximum(*(_work(body, ranges, weight) for body in op.bodies), ZERO)
            total += inner * (_trips(op, ranges) if op.kind in LOOPS else ONE)
    return total


def _trips(op: Op, ranges: Ranges) -> Poly:
    if not is_bounded(ranges, op.attribute):
        return Poly.of(_GUESS)
    trips = ranges.loops[op.attribute].trips
    leaves = op.body.escapes() - {op.attribute}
    return floor_divide(trips, Poly.of(_EARLY)) + 1 if leaves else trips


def is_predictable(block: Block, ranges: Ranges) -> bool:
    """Whether the values on entry fix how often every loop in the block runs."""
    loops = [op for op in block.walk() if op.kind in LOOPS]
    counted = all(ranges.loops[op.attribute].counter for op in loops)
    bounded = all(is_bounded(ranges, op.attribute) for op in loops)
    return counted and bounded and not any(op.body.escapes() - {op.attribute} for op in loops)
