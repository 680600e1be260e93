"""Which loops run in parallel, and how their iterations are dealt out to threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.ranges import Access, Ranges
from liftgpu.analysis.ranges.symbolic import ONE, ZERO, Poly
from liftgpu.analysis.workgroups.threads import WorkGroup
from liftgpu.analysis.workgroups.windows import Window
from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.tiles.tile import Tile, Tiling
from liftgpu.ir.core import LOOPS, Block, Label, Op, Value, integer
from liftgpu.ir.kernel import Array, Kernel, LastPrivate, Update

_EFFECTS = frozenset({"store", "update", "accumulate", "allocate", "scan", "call_extern", *LOOPS})
_LONG_ROW = 1024


class Wavefront(NamedTuple):
    """A nest of two loops whose rows run side by side, each some columns behind the one above."""

    lag: int  # in columns
    rows: int  # in the band that a group takes
    steps: int  # in a tile, after which the band below may follow
    lanes: int = 1  # rows that take turns, where one thread has the band
    threads: int = 0  # of a group that has it together: one for each row, and all to fill windows
    windows: Sequence[Window] = ()
    polls: bool = False  # it may take so long that a run has to be stoppable

    def bands(self, rows: int) -> int:
        return -(-rows // self.rows)

    def span(self, rows: int, columns: int) -> int:
        """Return the steps on its critical path, where each band has a group to itself."""
        return columns + self.lag * rows + self.steps * (self.bands(rows) - 1)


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
    work: Poly = ZERO  # in one iteration of the outermost loop, as it was written
    trips: tuple[Poly, ...] = ()  # of each of `loops`

    tuned: bool = False
    ragged: bool = (
        False  # the range of the innermost of `loops` varies, and `trips` covers them all
    )
    narrow: frozenset[Value] = frozenset()  # what 32 bits hold
    counters: frozenset[Update] = frozenset()  # the sums into arrays that 32 bits hold
    tiles: Mapping[Tiling, Tile] = field(default_factory=dict)

    wavefront: Wavefront | None = None  # its items depend on each other
    block: tuple[int, ...] = ()  # for each of `loops`, as the option `tile` asks
    work_group: WorkGroup | None = None  # all the threads of a group run one item together
    # The same stage for a dialect that has threads, where those of a group work together.
    cooperative: Stage | None = None

    def on(self, dialect: Dialect) -> Stage:
        return self.cooperative if self.cooperative and dialect.tiling is Tiling.THREADS else self

    @property
    def threads(self) -> int:
        """The threads that a group has to have, or zero."""
        stage = self.cooperative or self
        if stage.work_group:
            return stage.work_group.size
        if stage.wavefront:
            return stage.wavefront.threads
        return math.prod(self.block) if self.block else 0

    @property
    def shared_bytes(self) -> int:
        """The shared memory that the user has asked for in a group."""
        stage = self.cooperative or self
        return sum(map(stage.shared_size, stage.work_group.shared)) if stage.work_group else 0

    @property
    def polls(self) -> bool:
        return self.kernel.polls or bool(self.wavefront and self.wavefront.polls)

    def shared_size(self, array: Array) -> int:
        """Return a shared array's bytes, as it is aligned."""
        return -(-self.capacities[array] * array.type.dtype.itemsize // 16) * 16

    def outermost(self, count: int) -> int:
        """Return how many of a run's iterations have items of their own."""
        return 1 if self.kernel.is_strip_mined or not self.loops else count

    def lanes(self, dialect: Dialect) -> int:
        """The threads in a group where their number is the stage's own, or else zero."""
        return self.threads if dialect.tiling is Tiling.THREADS else 0

    def tile(self, dialect: Dialect) -> Tile | None:
        return self.tiles.get(dialect.tiling) if dialect.tiling else None


def collapse(
    loop: Op, ranges: Ranges, parallel: Callable[[Op], bool], ragged: bool = False
) -> tuple[Label, ...]:
    """`parallel` says whether an inner loop's iterations are to run apart.

    With `ragged`, the last may be one whose range moves with those around it, as in a triangle.
    """
    nest = [loop]
    while inner := _collapsible(nest[-1], ranges):
        last = ranges.loops[inner.attribute].last
        fits = (
            ranges.preconditions.holds(last)
            if last.fixed
            else ragged and _is_broad(inner, nest, ranges)
        )
        if not (fits and parallel(inner)):
            break
        nest.append(inner)
        if not last.fixed:
            break
    return tuple(op.attribute for op in nest)


def trips(loop: Op, ranges: Ranges) -> Poly:
    """Count a collapsed loop's iterations or, if it is ragged, the indices of all its runs."""
    if (last := ranges.loops[loop.attribute].last).fixed:
        return last + 1
    plain, (start, stop) = Bounds(ranges.preconditions), map(ranges.form, loop.operands[:2])
    return plain.upper(stop) - plain.lower(start)


def _is_broad(loop: Op, around: Sequence[Op], ranges: Ranges) -> bool:
    """Whether a ragged loop is linear, and its longest run has most of the indices."""
    counters = {ranges.loops[op.attribute].counter for op in around}
    ends = map(ranges.form, loop.operands[:2])
    if loop.operands[2] != integer(1) or not all(counters.issuperset(x.variables) for x in ends):
        return False
    holds, width = ranges.preconditions.holds, trips(loop, ranges)
    return holds(width - 1) and holds(ranges.loops[loop.attribute].trips * 2 - width)


def nest_trips(kernel: Kernel, nest: Sequence[Label], ranges: Ranges) -> tuple[Poly, ...]:
    outermost, *inner = (trips(op, ranges) for op in kernel.find("for") if op.attribute in nest)
    return ONE if kernel.is_strip_mined else outermost, *inner


def thread_order(kernel: Kernel, nest: Sequence[Label], ranges: Ranges) -> tuple[int, ...]:
    accesses = [access for access in ranges.within(kernel.loop.body) if not access.array.local]
    scores = [_locality(label, accesses, ranges) for label in nest]
    if kernel.is_strip_mined:  # so that every item is in the first iteration
        scores[0] = []
    return tuple(sorted(range(len(nest)), key=scores.__getitem__))


def has_long_rows(
    kernel: Kernel, nest: Sequence[Label], order: Sequence[int], ranges: Ranges
) -> bool:
    """Whether a thread should take several short items, and so work out their row only once."""
    if len(nest) < 2 or len(kernel.find(*LOOPS)) > len(nest):
        return False
    last = ranges.loops[nest[order[-1]]].last
    return last.fixed and ranges.preconditions.holds(last + 1 - _LONG_ROW)


def _collapsible(outer: Op, ranges: Ranges) -> Op | None:
    """The one loop in the body, if every item can repeat the code around it to no effect."""
    *ops, end = outer.body.ops
    loops = [op for op in ops if op.kind == "for"]
    if len(loops) != 1 or end.kind != "jump" or end.attribute is not outer.attribute:
        return None
    inner = loops[0]
    around = Block((), tuple(op for op in ops if op is not inner))
    if around.escapes() or any(map(has_effect, around.walk())):
        return None
    counted = ranges.loops[inner.attribute].counter
    return inner if counted and not (inner.carried or inner.has_exit) else None


def has_effect(op: Op) -> bool:
    return op.kind in _EFFECTS or (
        isinstance(op.attribute, LastPrivate) and bool(op.attribute.scale)
    )


def _locality(label: Label, accesses: Sequence[Access], ranges: Ranges) -> list[int]:
    """How much the loop moves along the arrays' fastest axes, then their next, and so on."""
    counter = ranges.loops[label].counter
    score = [0] * max((len(access.indices) for access in accesses), default=0)
    for access in accesses:
        for rank, axis in enumerate(reversed(access.array.order)):
            index = access.indices[axis]
            if counter and counter in index.variables:
                near = abs(ranges.preconditions.value(index.split(counter)[0])) == 1
                score[rank] += (1 + access.writes) * (2 if near else 1)
    return score
