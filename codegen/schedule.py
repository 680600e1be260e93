"""Which loops run in parallel, and how their iterations are dealt out to threads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from liftgpu.analysis.ranges import Ranges
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.model import LOOPS, Block, Label, Op

_EFFECTS = frozenset({"store", "accumulate", *LOOPS})


@dataclass(frozen=True)
class Schedule:
    """A collapsed nest. One iteration of its innermost loop is an *item*."""

    loops: tuple[Label, ...]  # outermost first
    order: tuple[int, ...]  # positions in `loops`; neighbouring items differ in the last


def schedule(kernel: Kernel, ranges: Ranges, parallel: Callable[[Op, Op], bool]) -> Schedule:
    """`parallel(outer, inner)` says whether the inner loop's iterations are to run apart."""
    nest = [kernel.loop]
    while (inner := _collapsible(nest[-1], ranges)) and parallel(nest[0], inner):
        nest.append(inner)
    labels = tuple(loop.attribute for loop in nest)
    scores = [_locality(label, ranges) for label in labels]
    order = sorted(range(len(nest)), key=scores.__getitem__)
    return Schedule(labels, tuple(order))


def _collapsible(outer: Op, ranges: Ranges) -> Op | None:
    """The one loop in the body, if every item can repeat the code around it to no effect."""
    *ops, end = outer.body.ops
    loops = [op for op in ops if op.kind == "for"]
    if len(loops) != 1 or end.kind != "jump" or end.attribute is not outer.attribute:
        return None
    inner = loops[0]
    around = Block((), tuple(op for op in ops if op is not inner))
    if around.escapes() or any(op.kind in _EFFECTS for op in around.walk()):
        return None
    loop = ranges.loops[inner.attribute]
    if inner.carried or inner.has_exit or not loop.counter:
        return None
    return inner if loop.last.fixed and ranges.entry.holds(loop.last) else None


def _locality(label: Label, ranges: Ranges) -> list[int]:
    """How much the loop moves along the arrays' fastest axes, then their next, and so on."""
    counter = ranges.loops[label].counter
    score = [0] * max((len(access.indices) for access in ranges.accesses.values()), default=0)
    for access in ranges.accesses.values():
        for rank, axis in enumerate(reversed(access.array.order)):
            index = access.indices[axis]
            if counter and counter in index.variables:
                near = abs(ranges.entry.value(index.split(counter)[0])) == 1
                score[rank] += (1 + access.writes) * (2 if near else 1)
    return score
