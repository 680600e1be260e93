"""What an item costs in a tile, where it shares some operations with its neighbours."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from liftgpu.analysis.cost.costs import expected_trips
from liftgpu.analysis.cost.mix import kind_of
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.ranges.symbolic import ONE, Poly
from liftgpu.codegen.tiles.lockstep import Segment, Step, UniformLoop
from liftgpu.codegen.tiles.patterns import Patterns
from liftgpu.codegen.tiles.tile import HeadStart, Tile, Tiling, Work
from liftgpu.ir.core import Block, Op
from liftgpu.ir.operators import Hint

_ACCESS = 0.25  # of an operation, since a core has other units for those
_OCCUPANCY = 0.8  # the share of a masked loop's lanes that are active
_MOVING = 3  # operations with which a lane's value changes places, and returns to scalar code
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

    def visit(steps: Iterable[Step], times: Poly) -> Iterator[Work]:
        for step in steps:
            if isinstance(step, UniformLoop):
                yield from visit(step.steps, times * expected_trips(step.loop, ranges))
            else:
                yield Work(times, _counts(step, tile, tiling, scattered))

    return list(visit(lockstep.steps, ONE))


def count_head_start(tile: Tile) -> HeadStart:
    lockstep, resumption = tile.lockstep, tile.lockstep.item.resumption
    assert resumption
    (sweep,) = lockstep.sweeps
    per_iteration, per_item = defaultdict[str, float](float), defaultdict[str, float](float)
    for run in lockstep.runs:
        for kind, count in _counts(run, tile, Tiling.VECTORS, ()).items():
            per_item[kind] += count  # what comes before the loop, and a lane's last pass
            if run in sweep.steps:
                per_iteration[kind] += count / resumption.rounds / _OCCUPANCY
    per_item["simple"] += _MOVING * len(sweep.loop.carried)
    return HeadStart(resumption.innermost, per_iteration, per_item)


def _counts(run: Segment, tile: Tile, tiling: Tiling, scattered: Container[Op]) -> dict[str, float]:
    lockstep = tile.lockstep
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


def _width(op: Op, least: int) -> float:
    """Return an operation's width as a share of 64 bits, for which parameters are measured."""
    values = op.operands[-1:] if op.kind == "store" else op.results or op.operands
    return max([least, *(min(x.type.bits, 64) for x in values)]) / 64
