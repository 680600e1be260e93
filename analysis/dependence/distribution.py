"""Where a loop's body can be cut, so that each part runs for all iterations before the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from liftgpu.analysis.dependence.dependence import never_precede
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.ir.core import LOOPS, Block, Op
from liftgpu.ir.kernel import LastPrivate, Reduction
from liftgpu.ir.operators import PRIMITIVES

_MOST_CUTS = 32


def find_cuts(loop: Op, ranges: Ranges) -> list[int]:
    """Positions among the body's operations. Only a body with a loop in it is worth cutting."""
    ops = loop.body.ops
    contents = [{inner.kind for inner in Block((), (op,)).walk()} for op in ops]
    if loop.carried or all(kinds.isdisjoint(LOOPS) for kinds in contents):
        return []
    effects = [k for k, kinds in enumerate(contents) if kinds & {"store", "accumulate"}]
    ends = [k + 1 for k in effects[:-1]][:_MOST_CUTS]
    return [at for at in ends if _can_cut(loop, at, ranges)]


def part(loop: Op, start: int, stop: int) -> Op:
    """The loop with the operations between two cuts, and those that remake the values they use."""
    ops = loop.body.ops
    end = () if stop == len(ops) else (Op("jump", attribute=loop.attribute),)
    kept = (*_needed(ops[:start], ops[start:stop]), *ops[start:stop], *end)
    return replace(loop, bodies=(Block(loop.body.params, kept),))


def _needed(earlier: Sequence[Op], later: Sequence[Op]) -> list[Op]:
    wanted, found = set(Block((), tuple(later)).uses()), []
    for op in reversed(earlier):
        if not wanted.isdisjoint(op.results):
            found.append(op)
            wanted.update(op.operands)
    return found[::-1]


def _can_cut(loop: Op, at: int, ranges: Ranges) -> bool:
    before, after = Block((), loop.body.ops[:at]), Block((), loop.body.ops[at:])
    if before.escapes():
        return False
    # What the first part makes for itself, or offers in an order of its own, cannot be shared.
    owned = {
        op.attribute
        for op in before.walk()
        if op.kind == "allocate"
        or isinstance(op.attribute, LastPrivate)
        or (isinstance(op.attribute, Reduction) and op.attribute.operator == "mul")
    }
    if any(op.attribute in owned for op in after.walk()):
        return False
    firsts = ranges.within(before)
    written = {access.array for access in firsts if access.writes}
    again = _needed(before.ops, after.ops)
    if not all(
        op.kind in PRIMITIVES or (op.kind == "load" and op.attribute not in written) for op in again
    ):
        return False
    seconds = ranges.within(Block((), (*again, *after.ops)))
    return never_precede(ranges, loop.attribute, seconds, firsts)
