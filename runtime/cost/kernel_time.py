"""How long a workload's kernels take: their compute time and their memory time.

Each is the longer of what the whole device needs for all of the work, and what its busiest thread
needs for its share.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from liftgpu.analysis.cost.mix import Leap, Mix
from liftgpu.codegen.tiles.tile import Tiling
from liftgpu.runtime.cost import sweeps, wavefronts
from liftgpu.runtime.cost.parameters import ALONE
from liftgpu.runtime.cost.profile import Profile
from liftgpu.runtime.cost.sweeps import LINE_BYTES
from liftgpu.runtime.cost.workload import Workload
from liftgpu.runtime.devices.device import GROUP_SIZE, group_count
from liftgpu.runtime.launch.geometry import most_slabs
from liftgpu.runtime.memory.job import Usage

_WARP = 32
_DIVIDER_LANES = 2  # doubles, of which a vector divides at least so many in the time of one
# Of a kernel's least time, what remains where Python does not launch it: on a core, and on a GPU.
_DRIVEN = {False: 0.1, True: 0.25}
_WINDOW = 160  # operations that a core looks ahead, so that short loops overlap each other


def kernel_seconds(workload: Workload, rates: Profile, alone: bool) -> tuple[float, float]:
    moved = sum(usage.sent * usage.read_first + usage.returned for usage in workload.usage)

    def times(way: str) -> tuple[float, float]:
        streaming = moved * rates.cost("memory" + way, workload.bytes)
        if not (rates.is_gpu or workload.plan.is_interchanged):
            streaming = max(streaming, sweeps.in_kernel(workload, rates, "memory" + way))
        return _Pricer(workload, rates, way).seconds(), streaming

    stages = len(workload.sizes.stages)
    floor, share = stages * rates.cost("kernel" + ALONE), _busiest_share(workload, rates, alone)
    saving = _DRIVEN[rates.is_gpu] if workload.is_driven_on(rates.backend) else 1.0
    floor *= saving
    compute, memory = times(ALONE)
    if share > 0.999:
        return floor + compute, floor + memory
    most = math.inf
    if rates.backend == "cpu":  # whose caller never waits for a thread to wake
        most = floor + max(compute, memory) + rates.cost("kernel") / 4
    floor = stages * rates.cost("kernel") * (saving if rates.is_gpu else 1.0)  # threads still wake
    floor += wavefronts.handover_seconds(workload, rates)
    pairs = zip(times(""), (compute, memory), strict=True)
    compute, memory = (min(floor + max(whole, share * one), most) for whole, one in pairs)
    return compute, memory


def _busiest_share(workload: Workload, rates: Profile, alone: bool) -> float:
    extent, count, share = workload.sizes, workload.count, 0.0
    plan = workload.plan
    for stage, needs, size in zip(plan.stages, plan.needs, extent.stages, strict=True):
        threads = stage.outermost(count) * size.width
        if stage.wavefront and not alone:
            threads = int(wavefronts.items_at_once(workload, rates))
        elif rates.backend == "cpu":
            if tile := stage.tiles.get(Tiling.VECTORS):  # which one thread runs whole
                threads = tile.count([stage.outermost(count), *size.inner])
            threads = 1 if alone else group_count(threads, count * size.work)
        elif not rates.is_gpu:
            threads //= GROUP_SIZE
        elif stage.cooperative:
            threads *= stage.threads
        if needs.slab_bytes:
            lanes = 1 if rates.backend == "cpu" else GROUP_SIZE
            groups = most_slabs(needs.slab_bytes * lanes, rates.is_gpu)
            threads = min(threads, groups * lanes if rates.is_gpu else groups)
        share += size.work / extent.work / max(threads, 1)
    return share


class _Pricer:
    def __init__(self, workload: Workload, rates: Profile, way: str) -> None:
        self._workload = workload
        self._rates = rates
        self._way = way
        self._usage = {usage.array: usage for usage in workload.usage}

    def _cost(self, name: str, size: float = 1) -> float:
        return self._rates.cost(name + self._way, size)

    def seconds(self) -> float:
        workload, total = self._workload, self._locking()
        if counts := self._in_lockstep():
            return total + workload.count * self._priced(counts)
        for mix, runs in zip(workload.plan.mixes, workload.runs, strict=True):
            entries = 1 / workload.count if mix.parent is None else workload.runs[mix.parent]
            if runs and entries:
                total += workload.count * self._loop(mix, runs, entries)
        return total

    def _priced(self, counts: Mapping[str, float]) -> float:
        return sum(n * self._cost(kind) for kind, n in counts.items())

    def _loop(self, mix: Mix, runs: float, entries: float) -> float:
        """After a masked loop, an item has about one iteration left."""
        scalar = self._iteration(mix, self._workload.count * runs, runs / entries)
        stages = self._workload.plan.stages if self._rates.backend == "cpu" else ()
        for tile in (stage.tiles.get(Tiling.VECTORS) for stage in stages):
            if tile and (masked := tile.head_start) and masked.loop is mix.label:
                each_item = scalar + self._priced(masked.per_item)
                return runs * self._priced(masked.per_iteration) + entries * each_item
        return runs * scalar

    def _locking(self) -> float:
        if self._rates.is_gpu:
            return 0.0
        pairs = zip(self._workload.plan.mixes, self._workload.runs, strict=True)
        updates = self._workload.count * sum(mix.locked * runs for mix, runs in pairs)
        return updates * self._cost("locked")

    def _in_lockstep(self) -> dict[str, float] | None:
        rates, workload = self._rates, self._workload
        if not workload.plan.tuned or not (rates.is_gpu or rates.backend == "cpu"):
            return None
        tiling = Tiling.THREADS if rates.is_gpu else Tiling.VECTORS
        return workload.plan.tile_work(tiling, workload.sizes.scalars)

    def _iteration(self, mix: Mix, runs: float, trips: float) -> float:
        gpu = self._rates.is_gpu
        leaps = [
            x
            for x in (mix.across if gpu and not self._way else mix.along)
            if x.array in self._usage
        ]
        far = [x for x in leaps if _bytes(x, self._usage[x.array]) >= LINE_BYTES]
        waiting = sum(x.share * self._access(x, runs, trips) for x in far)
        if mix.vector_bytes and not far and not gpu:
            dividing = mix.native.get("divide", 0) * self._cost("divide") / _DIVIDER_LANES
            return (mix.native["simple"] * self._cost("vector") + dividing) * mix.vector_bytes / 8
        issuing = sum(count * self._cost(kind) for kind, count in mix.native.items())
        if gpu:  # a thread runs in order, and many hide each other's latency
            return issuing + waiting
        exposed = trips / (trips + _WINDOW / sum(mix.native.values()))
        return max(issuing + waiting, exposed * mix.chain * self._cost("chain"))

    def _access(self, leap: Leap, runs: float, trips: float) -> float:
        size = self._usage[leap.array].touched
        if leap.steps is None:
            return self._missing("random", size)
        # A walk that is repeated finds its lines where the last one left them.
        fresh = min(size / leap.array.type.dtype.itemsize / runs, 1.0)
        if self._rates.is_gpu and not self._way:
            again = _WARP * self._cost("simple")
        else:
            again = self._missing("strided", min(trips * LINE_BYTES, size))
        return fresh * self._missing("strided", size) + (1 - fresh) * again

    def _missing(self, kind: str, size: float) -> float:
        """An array smaller than any that was measured is ever more likely to be at hand."""
        smallest = self._rates.curves[kind + self._way][0][0]
        return self._cost(kind, size) * min(size / smallest, 1.0)


def _bytes(leap: Leap, usage: Usage) -> int:
    return LINE_BYTES if leap.steps is None else sweeps.distance(leap.steps, usage)
