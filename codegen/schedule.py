"""Which loops run in parallel, and how their iterations are dealt out to threads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from liftgpu.analysis.ranges import Access, Ranges
from liftgpu.ir.kernel import Array, Kernel, Last
from liftgpu.ir.model import LOOPS, Block, Label, Op

_EFFECTS = frozenset({"store", "accumulate", "allocate", "scan", *LOOPS})
_LONG_ROW = 1024


@dataclass(frozen=True)
class Stage:
    """A kernel with a collapsed nest, one iteration of whose innermost loop is an *item*.

    With no nest, the only item is the whole loop, in order.
    """

    kernel: Kernel
    loops: tuple[Label, ...] = ()  # outermost first
    order: tuple[int, ...] = ()  # positions in `loops`; neighbouring items differ in the last
    # At least the number of elements, of each local array and of each small one that is updated.
    capacities: Mapping[Array, int] = field(default_factory=dict)
    # On a GPU too, a group takes consecutive items a row at a time, and its threads share the row.
    by_rows: bool = False


def collapse(loop: Op, ranges: Ranges, parallel: Callable[[Op], bool]) -> tuple[Label, ...]:
    """`parallel` says whether an inner loop's iterations are to run apart."""
    nest = [loop]
    while (inner := _collapsible(nest[-1], ranges)) and parallel(inner):
        nest.append(inner)
    return tuple(op.attribute for op in nest)


def thread_order(loop: Op, nest: Sequence[Label], ranges: Ranges) -> tuple[int, ...]:
    accesses = [access for access in ranges.within(loop.body) if not access.array.local]
    scores = [_locality(label, accesses, ranges) for label in nest]
    return tuple(sorted(range(len(nest)), key=scores.__getitem__))


def has_long_rows(
    kernel: Kernel, nest: Sequence[Label], order: Sequence[int], ranges: Ranges
) -> bool:
    """Whether a thread should take several short items, and so work out their row only once."""
    if len(nest) < 2 or len(kernel.find(*LOOPS)) > len(nest):
        return False
    return ranges.entry.holds(ranges.loops[nest[order[-1]]].last + 1 - _LONG_ROW)


def _collapsible(outer: Op, ranges: Ranges) -> Op | None:
    """The one loop in the body, if every item can repeat the code around it to no effect."""
    *ops, end = outer.body.ops
    loops = [op for op in ops if op.kind == "for"]
    if len(loops) != 1 or end.kind != "jump" or end.attribute is not outer.attribute:
        return None
    inner = loops[0]
    around = Block((), tuple(op for op in ops if op is not inner))
    if around.escapes() or any(map(_has_effect, around.walk())):
        return None
    loop = ranges.loops[inner.attribute]
    if inner.carried or inner.has_exit or not loop.counter:
        return None
    return inner if loop.last.fixed and ranges.entry.holds(loop.last) else None


def _has_effect(op: Op) -> bool:
    return op.kind in _EFFECTS or (isinstance(op.attribute, Last) and bool(op.attribute.scale))


def _locality(label: Label, accesses: Sequence[Access], ranges: Ranges) -> list[int]:
    """How much the loop moves along the arrays' fastest axes, then their next, and so on."""
    counter = ranges.loops[label].counter
    score = [0] * max((len(access.indices) for access in accesses), default=0)
    for access in accesses:
        for rank, axis in enumerate(reversed(access.array.order)):
            index = access.indices[axis]
            if counter and counter in index.variables:
                near = abs(ranges.entry.value(index.split(counter)[0])) == 1
                score[rank] += (1 + access.writes) * (2 if near else 1)
    return score
