"""The tile that suits an item, for each kind of device. Every choice gives the same results."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from liftgpu.analysis.cost.costs import is_bounded, native_work
from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.ranges.symbolic import ONE, Poly
from liftgpu.codegen.tiles.item import Item
from liftgpu.codegen.tiles.lockstep import TALLIES, Lockstep, Segment, UniformLoop
from liftgpu.codegen.tiles.masking import with_masked_loop
from liftgpu.codegen.tiles.patterns import Patterns
from liftgpu.codegen.tiles.tile import WIDEST_ACCESS, Bundle, Fill, Staging, Tile, Tiling
from liftgpu.codegen.tiles.work import count_head_start, count_work
from liftgpu.ir.core import Block, Label, Op
from liftgpu.ir.operators import PRIMITIVES

Shape = tuple[int, int]  # rows and columns

_SHORTEST_AXIS = 16
_MOST_LOOPS = 16  # within an item. Each becomes several, and a compiler would take seconds
# A tile is made smaller until there are so many. They keep a CPU's threads or a GPU's units busy.
ENOUGH_TILES = {Tiling.VECTORS: 64, Tiling.THREADS: 256}
_MOST_TRIPS, _MOST_ITEMS = 1 << 30, 1 << 34  # so that 32 bits count lanes and tiles

_LONG_ROW_BYTES = 2048
_SHORT_ROW = 128  # items, which are not worth cutting to make more tiles
_STREAMS = 8  # rows that a core reads side by side, before they evict each other
_UNCACHED_BYTES = 32 << 20  # in such rows, from which they are worth prefetching
_STACK_BYTES = 128 << 10  # for the lanes' values
_CACHED_BYTES = 28 << 10

_GROUP = 256
_WARP = 32
_FULL_GPU = 1 << 16  # threads
_REGISTERS = 64  # in which a thread keeps its lanes' sums
_SHARED_BYTES = 32 << 10  # the least that OpenCL promises
_SHORT_SWEEP = 16
_LIGHT = 256  # additions in an item, up to which a thread takes several
_CHUNKS = (256, 128, 64, 32, 16, 8, 4)


def choose_tiles(
    item: Item, ranges: Ranges, nest: Sequence[Label], order: Sequence[int], trips: Sequence[Poly]
) -> dict[Tiling, Tile]:
    if len(item.kernel.find("for")) - len(nest) > _MOST_LOOPS or item.kernel.find("loop"):
        return {}
    long = _long_axes(ranges, order, trips)
    if not long or not (chooser := _Chooser(item, ranges, nest, long, trips)).is_possible():
        return {}
    tiles = {Tiling.VECTORS: chooser.for_vectors(), Tiling.THREADS: chooser.for_threads()}
    return {
        tiling: replace(tile, work=count_work(tile, tiling, ranges, chooser.patterns))
        for tiling, tile in tiles.items()
        if tile
    }


def choose_masks(
    item: Item, ranges: Ranges, nest: Sequence[Label], order: Sequence[int], trips: Sequence[Poly]
) -> dict[Tiling, Tile]:
    """Return a tile with a masked loop, for an item that cannot run in vectors as a whole."""
    long = _long_axes(ranges, order, trips)
    if not long or not (masked := with_masked_loop(item, ranges, long[-1])):
        return {}
    chooser = _Chooser(masked, ranges, nest, long, trips)
    if not (chooser.is_possible() and (tile := chooser.with_masks())):
        return {}
    return {Tiling.VECTORS: replace(tile, head_start=count_head_start(tile))}


def _long_axes(ranges: Ranges, order: Sequence[int], trips: Sequence[Poly]) -> list[int]:
    return [k for k in order if ranges.preconditions.holds(trips[k] - _SHORTEST_AXIS)]


class _Chooser:
    def __init__(
        self,
        item: Item,
        ranges: Ranges,
        nest: Sequence[Label],
        order: Sequence[int],
        trips: Sequence[Poly],
    ) -> None:
        self._item = item
        self._ranges = ranges
        self._holds = ranges.preconditions.holds
        self.patterns = Patterns(ranges, nest, order)
        self._trips = trips
        self._items = math.prod(trips, start=ONE)
        self._column = order[-1]
        self._line = self._plane = Lockstep(item, order[-1:])
        self._row = None
        if len(order) > 1:
            self._row, self._plane = order[-2], Lockstep(item, order[-2:])

    @property
    def _is_bounded(self) -> bool:
        """Lanes in lockstep report a deferred check only at their end, so they must have one."""
        return all(is_bounded(loop, self._ranges) for loop in self._item.kernel.find("for"))

    @property
    def _is_plain(self) -> bool:
        return self._is_bounded and not self._item.guarded

    def is_possible(self) -> bool:
        if self._item.ends and not (
            self._column == len(self._trips) - 1
            and all(map(self.patterns.is_safe_beside, (self._line, self._plane)))
        ):
            return False
        limits = [-x + _MOST_TRIPS for x in self._trips] + [-self._items + _MOST_ITEMS]
        for end in map(
            Bounds(self._ranges.preconditions).span, map(self._ranges.form, self._item.ends)
        ):
            limits += end.low + _MOST_TRIPS // 2, -end.high + _MOST_TRIPS // 2
        return all(map(self._holds, limits))

    def _spread(self, shape: Shape) -> tuple[int, ...]:
        lengths = {self._row: shape[0], self._column: shape[1]}
        return tuple(lengths.get(k, 1) for k in range(len(self._trips)))

    def _first(self, shapes: Sequence[Shape], threads: int, tiling: Tiling) -> Shape:
        """The largest that leaves enough tiles, or else the last."""
        needs = (ENOUGH_TILES[tiling] * threads * math.prod(shape) for shape in shapes)
        fitting = (x for x, n in zip(shapes, needs, strict=True) if self._holds(self._items - n))
        return next(fitting, shapes[-1])

    def _is_shared_by_rows(self) -> bool:
        """Whether, in a tile of several rows, a sweep would compute anything once for them all."""
        plane = self._plane
        runs = (run for sweep in plane.sweeps for run in _runs(sweep))
        shared = any(run.variance == {self._column} for run in runs)
        return self._row is not None and shared and not plane.diverges

    def for_vectors(self) -> Tile | None:
        lockstep, shapes = self._line, [(1, 256), (1, 64), (1, 16)]
        if lockstep.diverges or not self._is_plain:
            return None
        if self._is_shared_by_rows():
            # What the rows share is worth more of them if it has to be gathered.
            largest = (64, 64) if self.patterns.gathers_columns(self._plane) else (32, 128)
            lockstep, shapes = self._plane, [largest, (16, 128), (8, 64), (4, 32), (2, 32)]
        elif self.patterns.transposed(self._plane) and not lockstep.sweeps:
            lockstep, shapes = self._plane, [(64, 32), (16, 16)]
        elif not lockstep.sweeps and all(map(lockstep.is_apart, lockstep.runs)):
            shapes.insert(0, (1, 2048))
            if self._row is not None and not self._item.ends:
                lockstep, shapes = self._plane, [(8, 2048), (2, 2048), (1, 1024), (2, 128), (2, 32)]
                shapes = self._whole_rows() or shapes
        elif not lockstep.sweeps:
            shapes[0] = (1, 128)  # so that a core loads the next tile while it tallies this one
        prefetched = set[Op]()
        for sweep in lockstep.sweeps:
            if scattered := self.patterns.scattered(lockstep, _runs(sweep)):
                # Lanes then serve only to hide each other's latency.
                if not sweep.loop.carried or any(op.kind == "store" for op in scattered):
                    return None
                lockstep, shapes = self._line, [(1, _STREAMS)]
                prefetched.update(self._streams(sweep, scattered))
        size = sum(max(x.type.dtype.itemsize, 4) for x in lockstep.kept)
        if not (shapes := [shape for shape in shapes if size * math.prod(shape) <= _STACK_BYTES]):
            return None
        shape = self._first(shapes, 1, Tiling.VECTORS)
        aligned = self._aligned(lockstep, shape[1])
        tile = Tile(lockstep, self._spread(shape), self._spread((1, 1)), aligned=aligned)
        return replace(tile, prefetched=frozenset(prefetched))

    def _streams(self, sweep: UniformLoop, loads: Sequence[Op]) -> list[Op]:
        """Those that walk along rows from memory. A core by itself follows so many too late."""
        label = sweep.loop.attribute
        walks = [op for op in loads if op.kind == "load" and self.patterns.is_near(op, label)]
        walks = [op for op in walks if self._item.slice(op.operands) is not None]
        trips = self._ranges.loops[label].trips
        size = sum(op.attribute.type.dtype.itemsize for op in walks)
        is_long = walks and trips.fixed and self._holds(trips * size - _LONG_ROW_BYTES)
        return (
            walks if is_long and self._holds(self._items * trips * size - _UNCACHED_BYTES) else []
        )

    def _aligned(self, lockstep: Lockstep, width: int) -> Op | None:
        """The store to fit vectors to, if the rows are long enough to repay a head and a tail."""
        # The order of a sum must not depend on an address.
        if self._item.ends or lockstep.sweeps or self._item.kernel.find(*TALLIES):
            return None
        if not (store := self.patterns.streaming_store(lockstep)):
            return None
        least = _LONG_ROW_BYTES // store.attribute.type.dtype.itemsize
        return store if width >= least and self._holds(self._trips[self._column] - least) else None

    def _whole_rows(self) -> list[Shape]:
        """The shape with such rows, if it leaves enough tiles. It breaks no stream of accesses."""
        rows = math.prod((n for k, n in enumerate(self._trips) if k != self._column), start=ONE)
        if any(self._column in self._plane.variance(x) for x in self._plane.kept):
            return []
        columns = self._trips[self._column]
        for shape in [(8, 2048), (1, 2048)] if self._holds(-columns + 2048) else [(2, 8192)]:
            if self._holds(rows - ENOUGH_TILES[Tiling.VECTORS] * shape[0]):
                return [shape]
        return [(1, 2048)] if self._holds(-columns + _SHORT_ROW) else []

    def with_masks(self) -> Tile | None:
        """A longer tile has more lanes with which to fill vectors, but must stay in the cache."""
        size = sum(x.type.dtype.itemsize for x in self._line.kept)
        shapes = [(1, n) for n in (512, 256, 64, 32) if size * n <= _CACHED_BYTES]
        # Larger items would leave threads idle.
        if not shapes or not self._holds(self._items - ENOUGH_TILES[Tiling.VECTORS] * 8):
            return None
        shape = self._first(shapes, 1, Tiling.VECTORS)
        return Tile(self._line, self._spread(shape), self._spread((1, 1)))

    def for_threads(self) -> Tile | None:
        staged = self._staged() if self._is_plain and not any(self._item.margins) else None
        return staged or (None if self._item.ends else self._in_registers())

    def _staged(self) -> Tile | None:
        # Tallies have shared memory of their own, and take whole groups.
        if self._item.kernel.find(*TALLIES):
            return None
        if self._is_shared_by_rows() and (fills := self._fills(self._plane)):
            sweeps = [sweep for sweep in self._plane.sweeps if sweep.loop in fills]
            lanes = _REGISTERS // max(1, *map(_registers, sweeps))
            if not all(map(_is_light, sweeps)):
                lanes = min(lanes, 4)
            shapes = [x for x in [(8, 8), (8, 4), (4, 4), (2, 2)] if math.prod(x) <= lanes]
            each = self._first([*shapes, (1, 1)], _GROUP, Tiling.THREADS)
            return self._with_fills(self._plane, fills, each, (16, 16), _GROUP)
        if fills := self._fills(self._line):
            threads = self._first([(1, 256), (1, 128), (1, 64), (1, _WARP)], 1, Tiling.THREADS)
            group = threads[1]
            if any(fill.variance for found in fills.values() for fill in found):
                # Memory needs more loads in flight than so few rows would give it threads.
                threads = self._first([(1, 64), (1, _WARP), (1, 16)], 1, Tiling.THREADS)
                group = _GROUP
            return self._with_fills(self._line, fills, (1, 1), threads, group)
        loads = [op for op in self.patterns.transposed(self._plane) if op.kind == "load"]
        values = tuple(op.result for op in loads if self._item.slice(op.results))
        if values and self._row is not None and not self._item.ends:
            fill = Fill(values, self._plane.full, self._row)
            return self._with_fills(self._plane, {None: [fill]}, (4, 1), (8, _WARP), _GROUP)
        return None

    def _fills(self, lockstep: Lockstep) -> dict[Op | None, list[Fill]]:
        found: dict[Op | None, list[Fill]] = {}
        few = not self._holds(self._items - _FULL_GPU)
        for sweep in lockstep.sweeps:
            loop = self._ranges.loops[sweep.loop.attribute]
            step = self._ranges.form(sweep.loop.operands[2])
            counts_up = step.fixed and self._holds(step - 1) and self._holds(-step + _MOST_TRIPS)
            long = counts_up and self._holds(loop.trips - _SHORT_SWEEP)
            if long and (fills := self.patterns.fills(lockstep, sweep, few)):
                found[sweep.loop] = fills
        return found

    def _with_fills(
        self,
        lockstep: Lockstep,
        fills: Mapping[Op | None, list[Fill]],
        each: Shape,
        threads: Shape,
        group: int,
    ) -> Tile | None:
        # A group must stop as one, which it decides where it has a barrier anyway.
        for loop in (op for op in self._item.block.walk() if op.kind == "for"):
            polls = loop.body.ops[0].kind == "poll"
            if polls and not any(op in fills for op in Block((), (loop,)).walk()):
                return None
        given = [x for found in fills.values() for fill in found for x in fill.values]
        staged = {loop: Staging(found) for loop, found in fills.items()}
        lockstep = Lockstep(self._item, lockstep.full, given)
        tile = Tile(lockstep, self._spread(each), self._spread(threads), group, staged)
        size = sum(
            x.type.dtype.itemsize * math.prod(map(tile.padded, lockstep.variance(x))) for x in given
        )
        room = (_SHARED_BYTES - 64) * group // _GROUP
        chunks = (1,) if None in fills else _CHUNKS
        if not (chunk := next((n for n in chunks if n * size <= room), None)):
            return None
        return replace(tile, staged={loop: Staging(x, chunk) for loop, x in fills.items()})

    def _in_registers(self) -> Tile | None:
        lockstep = self._plane
        if not self._is_bounded and any(self._item.margins):
            return None
        if lockstep.diverges or not self._is_bounded:
            # A warp takes a patch and not a strip, since items that are close last about as long.
            threads = (1, _GROUP) if self._row is None else (_WARP, _GROUP // _WARP)
            return Tile(lockstep, self._spread((1, 1)), self._spread(threads), _GROUP)
        bundles = list(self.patterns.bundles(lockstep))
        work = native_work(self._item.block, self._ranges)
        light = bool(lockstep.sweeps) or self._holds(-work + _LIGHT)
        columns = self._columns(lockstep, bundles) if light else 1
        rows = 4 if light and self._row is not None else 1
        each = self._first([(rows, columns), (1, 1)], 2 * _GROUP, Tiling.THREADS)
        threads = (1, _GROUP) if self._row is None else (_GROUP // _WARP, _WARP)
        bundles = [bundle for bundle in bundles if _is_wide(bundle, each[1])]
        given = [x for bundle in bundles if bundle.ops[0].results for x in bundle.places]
        diverted = {
            op: place
            for bundle in bundles
            for op, place in zip(*bundle, strict=True)
            if op.kind == "store"
        }
        lockstep = Lockstep(self._item, lockstep.full, given, diverted)
        return Tile(lockstep, self._spread(each), self._spread(threads), _GROUP, bundles=bundles)

    def _columns(self, lockstep: Lockstep, bundles: Sequence[Bundle]) -> int:
        """Items side by side in one thread. They pay where their accesses become wide ones."""
        accesses = [
            x for x in self._ranges.within(self._item.block) if self._column in lockstep.of(x.op)
        ]
        widest = max((x.array.type.dtype.itemsize for x in accesses), default=WIDEST_ACCESS)
        if sum(len(bundle.ops) for bundle in bundles) == len(accesses):
            widest = max(map(_bytes, bundles), default=widest)
            accesses_each = 2 if self._row is None else 1
            return min(max(accesses_each * WIDEST_ACCESS // widest, 1), 8)
        return max(4 // widest, 1)


def _runs(sweep: UniformLoop) -> list[Segment]:
    return [step for step in sweep.steps if isinstance(step, Segment)]


def _registers(sweep: UniformLoop) -> int:
    """Count one lane's registers. Wide sums count double, for their operands are as wide."""
    return sum(x.type.bits // 16 if x.type.bits > 32 else 1 for x in sweep.loop.carried)


def _is_light(sweep: UniformLoop) -> bool:
    ops = _runs(sweep)[-1].ops
    return sum(PRIMITIVES[op.kind].cost if op.kind in PRIMITIVES else 4 for op in ops) <= 12


def _bytes(bundle: Bundle) -> int:
    """Return the bytes that one item has of the bundle."""
    return len(bundle.ops) * bundle.places[0].type.dtype.itemsize


def _is_wide(bundle: Bundle, columns: int) -> bool:
    size = _bytes(bundle) * columns
    return len(bundle.ops) * columns > 1 and (size in (4, 8) or size % WIDEST_ACCESS == 0)
