"""The shape of a tile, and the ways in which its data travel."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.codegen.tiles.lockstep import Lockstep, Variance
from liftgpu.ir.core import Label, Op, Value

WIDEST_ACCESS = 16  # bytes
ITERATION = -1  # beside the positions in the nest: the axis of a sweep's iterations


class Tiling(enum.Enum):
    VECTORS = "vectors"  # one thread has the tile
    THREADS = "threads"  # a group has it


class Fill(NamedTuple):
    """Values that a group works out together, and leaves in shared memory for its lanes."""

    values: tuple[Value, ...]
    variance: Variance
    along: int  # the axis on which neighbouring threads differ, so that their loads coalesce


class Staging(NamedTuple):
    fills: Sequence[Fill]
    chunk: int = 1  # iterations of a sweep at a time


class Bundle(NamedTuple):
    """Loads or stores that, over a thread's lanes of one row, cover a stretch of memory."""

    ops: tuple[Op, ...]  # by their addresses
    places: tuple[Value, ...]  # what each loads, or what stands for the element that it stores


class Work(NamedTuple):
    """Counts of a tile's operations, for the overhead model."""

    times: Poly
    counts: Mapping[str, float]  # by the parameters that price them


class HeadStart(NamedTuple):
    """The same for a masked loop. Only a sample tells how many iterations it stands in for."""

    loop: Label
    per_iteration: Mapping[str, float]
    per_item: Mapping[str, float]  # besides the last iteration, which is scalar


@dataclass(frozen=True)
class Tile:
    """`each` and `threads` have a number for each collapsed loop."""

    lockstep: Lockstep
    each: tuple[int, ...]  # the items of one thread
    threads: tuple[int, ...]
    group: int = 1  # threads in all. Those beyond `threads` only help to fill shared memory
    staged: Mapping[Op | None, Staging] = field(default_factory=dict)  # by sweep; None for outside
    bundles: Sequence[Bundle] = ()
    aligned: Op | None = None  # the store to whose addresses vectors are fitted
    prefetched: frozenset[Op] = frozenset()  # loads of sweeps, in which each lane walks a row
    work: Sequence[Work] = ()  # of an item, if all of it runs in lockstep
    head_start: HeadStart | None = None  # or else of its masked loop

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(a * b for a, b in zip(self.each, self.threads, strict=True))

    @property
    def items(self) -> int:
        return math.prod(self.extents)

    @property
    def residents(self) -> int:
        """The groups that must fit on one unit of a GPU, which limits a thread's registers.

        They cover each other's barriers and loads, and that is worth a few values spilled.
        """
        return 2 if self.staged else 3

    def runs_in_lanes(self, kind: str) -> bool:
        """Whether its lanes spend their time on any operation of this kind."""
        item = self.lockstep.item
        block = item.ops[-1].body if item.resumption else item.block
        return any(op.kind == kind for op in block.walk())

    def count(self, trips: Sequence[int]) -> int:
        """How many cover loops of these lengths."""
        return math.prod(-(-n // extent) for n, extent in zip(trips, self.extents, strict=True))

    def adjacent(self, axis: int) -> int:
        """How many of a thread's lanes lie side by side, if there is shared memory to read."""
        sweeps = (x for loop, x in self.staged.items() if loop)
        sizes = [x.type.dtype.itemsize for s in sweeps for fill in s.fills for x in fill.values]
        return min(self.each[axis], WIDEST_ACCESS // max(sizes, default=WIDEST_ACCESS))

    def padded(self, axis: int) -> int:
        """The length of a row in shared memory, such that a column spreads over its banks."""
        return self.extents[axis] + self.adjacent(axis)
