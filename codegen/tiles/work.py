"""What an item costs in a tile, where it shares some operations with its neighbours."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from liftgpu.analysis.cost.costs import expected_trips
from liftgpu.analysis.cost.mix import kind_of
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.ranges.symbolic import ONE, Poly
from liftgpu.codegen.tiles.lockstep import Segment, Step, UniformLoop
from liftgpu.codegen.tiles.patterns import Patterns
from liftgpu.codegen.tiles.tile import Tile, Tiling, Work
from liftgpu.ir.core import Block, Op
from liftgpu.ir.operators import Hint

_ACCESS = 0.25  # of an operation, since a core has other units for those
_IN_LANES = {
    "simple": ("lane", 1.0),
    "divide": ("lane divide", 1.0),
    "trigonometric": ("lane function", 1.0),
    "exponential": ("lane function", 2 / 3),
}


def count_work(tile: Tile, tiling: Tiling, ranges: Ranges, patterns: Patterns) -> list[Work]:
    lockstep = tile.lockstep
    scattered = set(patterns.scattered(lockstep, lockstep.runs))
    if lockstep.diverges or lockstep.item.guarded:
        return []
    if tiling is Tiling.THREADS and scattered:  # and not staged, or they would not be in a run
        return []

    def counts(run: Segment) -> dict[str, float]:
        # A ragged loop is taken to be a triangle.
        sharers = math.prod(tile.each[k] for k in lockstep.full - run.variance)
        share = 1 / sharers / (2 if lockstep.item.ends else 1)
        vectorised = tiling is Tiling.VECTORS and run.variance and lockstep.is_apart(run)
        found = defaultdict[str, float](float)
        for op in Block((), tuple(run.ops)).walk():
            if lockstep.is_subscript(op):
                continue
            kind, count = kind_of(op, op.attribute if isinstance(op.attribute, Hint) else None)
            if vectorised and op not in scattered:
                kind, factor = _IN_LANES[kind]
                count *= factor * _width(op, 8) * (_ACCESS if op.kind in ("load", "store") else 1)
            elif tiling is Tiling.THREADS:
                count *= _width(op, 32)
            found[kind] += count * share
        return found

    def visit(steps: Iterable[Step], times: Poly) -> Iterator[Work]:
        for step in steps:
            if isinstance(step, UniformLoop):
                yield from visit(step.steps, times * expected_trips(step.loop, ranges))
            else:
                yield Work(times, counts(step))

    return list(visit(lockstep.steps, ONE))


def _width(op: Op, least: int) -> float:
    """Return an operation's width as a share of 64 bits, for which parameters are measured."""
    values = op.operands[-1:] if op.kind == "store" else op.results or op.operands
    return max([least, *(min(x.type.bits, 64) for x in values)]) / 64
