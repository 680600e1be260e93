"""Running a loop whose iterations depend on each other inside the parallel loops of its body.

That serves where each element of the body's arrays goes its own way, as in a sweep through planes
or a time loop of separate particles. An item then takes its element through all the iterations of a
run. The outer loop is *strip-mined* for that: a run has one iteration of it, whose `strip` says
how many it stands for.
"""

from __future__ import annotations

import math
from dataclasses import replace

from liftgpu.analysis.cost.costs import is_bounded, native_work
from liftgpu.analysis.dependence.legality import Legality
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.ranges.symbolic import ONE
from liftgpu.analysis.workgroups.ownership import owns
from liftgpu.ir.core import LOOPS, Block, Label, Op, Value, integer
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.rewrite import exchange
from liftgpu.ir.types import Type
from liftgpu.passes.optimise.perfect_nests import Level, perfect_nest

LEAST_WORK = 1 << 22  # additions in the loop
LEAST_ITEMS = 128
LEAST_ITEMS_OF_SUMS = 1 << 12  # where the outer loop could run in parallel, with atomic updates


def interchanged(
    kernel: Kernel, ranges: Ranges, legality: Legality
) -> tuple[Kernel, tuple[Label, ...]] | None:
    """Return the kernel and the nest to collapse, if the loop is large and can run that way."""
    if not (legality.is_likely_dependent or legality.updated):
        return None
    root, holds = kernel.loop, ranges.preconditions.holds
    inner = [op for op in root.body.walk() if op.kind in LOOPS]
    if not inner or root.carried or kernel.find("scan", "call_extern") or kernel.multiplies_floats:
        return None
    work = (ranges.loops[root.attribute].last + 1) * native_work(root.body, ranges)
    # An item that never ended would not learn that another has faulted in an earlier iteration.
    if not holds(work - LEAST_WORK) or not all(is_bounded(loop, ranges) for loop in inner):
        return None
    accesses = [x for x in ranges.within(root.body) if not x.array.local]

    def is_apart(level: Level) -> bool:
        labels = [loop.attribute for loop in level]
        is_fixed = ranges.loops[labels[0]].last.fixed
        return is_fixed and owns(labels, accesses, root.attribute, ranges)

    if not (nest := perfect_nest(root, ranges, is_apart, is_rectangular=True)):
        return None
    items = math.prod((ranges.loops[label].last + 1 for label in nest.labels), start=ONE)
    if not holds(items - (LEAST_ITEMS if legality.is_likely_dependent else LEAST_ITEMS_OF_SUMS)):
        return None
    (index,), end, step = root.body.params, root.body.ops[-1], root.operands[2]
    first, length, number, offset = (Value(Type.I64) for _ in range(4))
    label = Label()
    body = (
        Op("mul", (step, number), (offset,)),
        Op("add", (first, offset), (index,)),
        *nest.ops,
        Op("jump", attribute=label),
    )
    strip = Op("strip", results=(length,))
    sunk = Op(
        "for", (integer(0), length, integer(1)), (), label, (Block((number,), body),), root.position
    )
    mined = replace(root, bodies=(Block((first,), (strip, *nest.around([sunk]), end)),))
    return replace(kernel, body=exchange(kernel.body, root, mined)), (root.attribute, *nest.labels)
