"""Fusing the launches of a batch on `cpu`, so that rows pass through several while in the cache.

A *chain* is a run of launches in which each iteration depends only on nearby iterations of the
earlier ones, as in the steps of a stencil. Its iterations are cut into *stretches*, and a thread
takes each through all the launches, a block of rows at a time. That is time skewing. Beside a cut,
each launch leaves out a few more iterations than the one before, its *insets*. Those *gaps* are
filled once all stretches are done, which is split tiling.

    launch 3    . . . . . . # # # # # # . . . . . .
    launch 2    . . . . . . . # # # # . . . . . . .      . two stretches
    launch 1    . . . . . . . . # # . . . . . . . .      # the gap between them
    launch 0    . . . . . . . . . . . . . . . . . .

A short launch that cannot be cut, such as one that sets a boundary row, counts as one iteration at
the row that it writes. The kernels are the usual ones, and each item runs once, so the bits are
the same.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from liftgpu.codegen.plan import Plan
from liftgpu.ir.types import Scalar
from liftgpu.runtime.devices.convention import words
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.launch.links import Insets, Link, Unbounded
from liftgpu.runtime.memory.job import Job, JobSizes

CACHE_BYTES = 768 << 10  # that a core has for the rows in flight
# Where that holds too few rows for so many links, a core's share of the last cache has to do.
_FEW_LINKS, _SHARED_CACHE = 4, 8  # times the other
_BLOCKS_IN_CACHE = 6
_STRETCHES_PER_THREAD = 2  # which even out the threads' speeds
_MOST_LINKS = 256  # that are remembered
_TRIES = 2  # of each way

_Linked = tuple[Link | None, bytes]  # a launch, with its link if it can be part of a chain

_trials = WeakKeyDictionary[Plan, dict[int, "Trial"]]()  # by the job's size


def overflows_caches(job: Job, device: Cpu) -> bool:
    """Whether the cores could not keep its arrays from one launch to the next."""
    return sum(usage.touched for usage in job.usage) > 2 * CACHE_BYTES * device.threads


class Trial:
    """Whether to fuse the batches of some job. The bits are the same, so a measurement can decide.

    Fusing loses where the cores limit a kernel and memory does not.
    """

    def __init__(self) -> None:
        self._rates: dict[bool, list[float]] = {True: [], False: []}

    @staticmethod
    def of(job: Job) -> Trial:
        size = (job.count * job.sizes.work).bit_length()
        return _trials.setdefault(job.plan, {}).setdefault(size, Trial())

    @property
    def fuses(self) -> bool:
        fused, plain = self._rates[True], self._rates[False]
        if len(plain) < _TRIES:
            return len(fused) <= len(plain)
        return min(fused) <= min(plain)

    def note(self, was_fused: bool, rate: float) -> None:
        """`rate` is the seconds of a batch over its work."""
        rates = self._rates[was_fused]
        rates[:] = sorted([*rates, rate])[:_TRIES]


class Chainer:
    def __init__(self, device: Cpu) -> None:
        self._device = device
        self._links: dict[Hashable, Link | None] = {}

    def link(self, job: Job, scalars: Sequence[Scalar]) -> Link | None:
        """Return that of a job when it is launched with these scalars, unless it can be none."""
        key = job, *(job.plan.ends(k, k, *scalars) for k in (0, job.count - 1))
        if key not in self._links:
            if len(self._links) >= _MOST_LINKS:
                self._links.clear()
            exact = Job(JobSizes(job.plan, scalars), job.arrays)
            self._links[key] = Link.of(exact, self._device, most_whole=CACHE_BYTES)
        return self._links[key]

    def fused(self, launches: Sequence[_Linked]) -> Iterator[bytes]:
        """Yield launches that have the effect of these. In a time loop the same chains recur."""
        known: dict[_Linked, _Fusion] = {}  # by its first launch
        start = 0
        while start < len(launches):
            found = known.get(launches[start])
            if not found or launches[start : start + len(found.seen)] != found.seen:
                found = known[launches[start]] = self._fusion(launches, start)
            yield from found.launches
            start += found.length

    def _fusion(self, launches: Sequence[_Linked], start: int) -> _Fusion:
        """Fuse as many as can be, from the `start` on."""
        chain, end = _Chain(self._device), start
        while end < len(launches):
            link, launch = launches[end]
            if not (link and chain.add(link, launch)):
                break
            end += 1
        fused = chain.launches() if end > start else [launches[start][1]]
        return _Fusion(launches[start : end + 1], max(end - start, 1), fused)


class _Fusion(NamedTuple):
    seen: Sequence[_Linked]  # its own, and the one that could not join them
    length: int  # how many are its own
    launches: list[bytes]  # which run in their place


class _Head(NamedTuple):
    """A `chain` of `chains.c`."""

    links: int
    span: int  # of the iterations of all links
    stretches: int
    block: int  # iterations
    widest_inset: int
    fills_gaps: bool


class _Chain:
    def __init__(self, device: Cpu) -> None:
        self._device = device
        self._launches: list[tuple[Link, bytes, Insets]] = []
        self._latest: dict[Link, Insets] = {}  # which are the widest that each link has had
        self._slopes: dict[int, int] = {}  # of all its links
        self._span = 0
        self._passes = 0  # the links that move through their arrays
        self._widest = Insets(0, 0)

    def add(self, link: Link, launch: bytes) -> bool:
        """Return False, and stay as it is, if the launch has to start another chain."""
        left = right = 0
        try:
            for earlier, insets in self._latest.items():
                if reach := link.reach(earlier):
                    left = max(left, insets.left + reach.left)
                    right = max(right, insets.right + reach.right)
        except Unbounded:
            return False
        widest = Insets(max(left, self._widest.left), max(right, self._widest.right))
        span, slopes = max(self._span, link.iterations.stop), self._slopes | link.slopes
        room = CACHE_BYTES * (_SHARED_CACHE if self._passes < _FEW_LINKS else 1)
        is_cached = (widest.right + 2) * sum(slopes.values()) <= room
        if self._launches and not (is_cached and sum(widest) * self._device.threads < span):
            return False
        self._launches.append((link, launch, Insets(left, right)))
        self._latest[link] = Insets(left, right)
        self._passes += bool(link.slopes)
        self._span, self._slopes, self._widest = span, slopes, widest
        return True

    def launches(self) -> list[bytes]:
        """Return what is to run in its place."""
        row_bytes, threads = sum(self._slopes.values()), self._device.threads
        reuses = row_bytes < sum(sum(link.slopes.values()) for link, _, _ in self._launches)
        if not reuses:
            return [launch for _, launch, _ in self._launches]
        narrowest = 2 * sum(self._widest) + 1
        is_wide = self._span >= narrowest * threads * _STRETCHES_PER_THREAD and threads > 1
        stretches = min(threads * (_STRETCHES_PER_THREAD if is_wide else 1), self._span)
        block = max(CACHE_BYTES // _BLOCKS_IN_CACHE // row_bytes, 1)
        head = _Head(len(self._launches), self._span, stretches, block, self._widest.right, False)
        links = b"".join(link.encoded(launch, insets) for link, launch, insets in self._launches)
        tasks = {head: stretches}
        if stretches > 1 and any(self._widest):
            tasks[head._replace(fills_gaps=True)] = stretches - 1
        return [self._device.chain(words(x) + links, count) for x, count in tasks.items()]
