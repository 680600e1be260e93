"""A region on several devices, each of which keeps its part of the arrays from step to step."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from liftgpu.codegen.plan import Plan
from liftgpu.regions.buffer_table import check_mirrorable, check_unshared
from liftgpu.regions.program import SideExit
from liftgpu.runtime.launch import partition
from liftgpu.runtime.launch.device_group import DeviceGroup, Session
from liftgpu.runtime.launch.partition import Chunk
from liftgpu.runtime.launch.runner import Outcome, Progress, Runner
from liftgpu.runtime.memory.job import ArraySlice, Job
from liftgpu.runtime.memory.mirror import Mirror, Traffic
from liftgpu.runtime.memory.replicas import Replicated
from liftgpu.runtime.memory.sharing import may_be_shared, owner_of
from liftgpu.runtime.memory.staging import Staging
from liftgpu.runtime.multi.split import LocalGroup, Workers
from liftgpu.runtime.support.intervals import Intervals


@dataclass
class Division:
    """How the iterations of one loop have been shared out."""

    traffic: Traffic = field(default_factory=Traffic)
    was_split: bool = False
    obstacle: str = ""  # the latest

    @property
    def remark(self) -> str:
        return f" {self.obstacle}, so it is not split." * bool(self.obstacle and not self.was_split)


class ShardedBuffers(DeviceGroup):
    """It is the region's device, its residence and its undo log.

    All kernels are split by the same `weights`, so that a device keeps meeting the same rows.
    Managed arrays come to the host, and are then as any other array.
    """

    def __init__(self, split: LocalGroup, weights: Sequence[float], traffic: Traffic) -> None:
        self.name = split.name
        self.members = split.members
        self.weights = weights
        self._split = split
        self._traffic = traffic
        self._own = {name: (device, Traffic()) for name, device in split.members.items()}
        self._arrays: dict[int, tuple[NDArray[Any], Replicated]] = {}  # by the id of their owner
        self._divisions = defaultdict[Plan, Division](Division)

    def longest_chunk(self, job: Job) -> int:
        return self._split.longest_run(job, self.weights, resident=True)

    @contextlib.contextmanager
    def session(self, job: Job, progress: Progress) -> Iterator[Session]:
        with Workers(self.members, job, progress) as workers:
            yield _Resident(self, workers, job, self._divisions[job.plan])

    def division(self, plans: Iterable[Plan]) -> Division:
        """Of a loop that has run as these."""
        whole = Division()
        for division in map(self._divisions.__getitem__, plans):
            whole.traffic.add_shares(division.traffic)
            whole.was_split |= division.was_split
            whole.obstacle = division.obstacle or whole.obstacle
        return whole

    def of(self, part: ArraySlice) -> Replicated:
        return self._arrays[id(owner_of(part.host))][1]

    def adopt(self, array: NDArray[Any], mirror: Mirror | None) -> None:
        if mirror:
            self._bring_home(mirror)
        elif array.size:
            self._replicate(owner_of(array), blank=True)

    def _bring_home(self, mirror: Mirror) -> None:
        if mirror.fixed:
            raise SideExit
        mirror.fetch(self._traffic)
        mirror.close()

    def settle(self, job: Job) -> Job:
        for mirror in filter(None, job.mirrors):
            self._bring_home(mirror)
        for k in job.plan.interface.arrays:
            if id(owner := check_mirrorable(job.arrays[k])) not in self._arrays:
                self._replicate(owner, blank=False)
        return job.with_mirrors(())

    def _replicate(self, owner: NDArray[Any], blank: bool) -> None:
        check_unshared(owner, (other for other, _ in self._arrays.values()))
        maybe_shared = not blank and owner.flags.writeable and may_be_shared(owner)
        self._arrays[id(owner)] = (
            owner,
            Replicated(np.asarray(owner), self._own, maybe_shared, blank),
        )

    def read(self, element: NDArray[Any]) -> NDArray[Any]:
        check_unshared(owner := owner_of(element), (other for other, _ in self._arrays.values()))
        return self._arrays[id(owner)][1].read(element) if id(owner) in self._arrays else element

    def commit(self, dead: Container[int]) -> None:
        with contextlib.closing(Staging()) as staging:
            for key, (_, array) in self._arrays.items():
                if key not in dead:
                    array.retrieve(staging)
            staging.store()

    def __bool__(self) -> bool:
        """Whether there is anything to undo."""
        return any(array.is_changed for _, array in self._arrays.values())

    def forget(self) -> None:
        for _, array in self._arrays.values():
            array.checkpoint()

    def undo(self) -> None:
        for _, array in self._arrays.values():
            if array.is_changed:
                array.undo()

    def close(self) -> None:
        for name, (_, own) in self._own.items():
            self._traffic.credit(name, name, 0, 0.0, own)
            self._traffic.add_beside([own])
            own.clear()
        with contextlib.ExitStack() as stack:
            while self._arrays:
                stack.callback(self._arrays.popitem()[1][1].close)


class _Resident:
    """What a run writes stays where it is, and it is the region that undoes one which faults."""

    def __init__(
        self, spread: ShardedBuffers, workers: Workers, job: Job, division: Division
    ) -> None:
        self._spread = spread
        self._workers = workers
        self._job = job
        self._division = division
        self._chunks: dict[str, Chunk] = {}
        self._done = range(0)  # the iterations of the present run that stand

    def attempt(self, first: int, count: int) -> Outcome:
        self._chunks, self._done = self._deal(first, count), range(0)
        spread = self._spread
        parts = [(name, part) for name, chunk in self._chunks.items() for part in chunk.parts]
        for name, part in parts:
            spread.of(part).supply(name, part)
        for name, part in (x for x in parts if x[1].is_written):
            spread.of(part).hand_over(name, self._written(part))

        def launch(name: str, runner: Runner, chunk: Chunk) -> Outcome:
            arguments = [x for part in chunk.parts for x in spread.of(part).arguments(name, part)]
            return runner.launch(chunk.first, chunk.length, arguments)

        return self._workers.run(self._chunks, launch)

    def _written(self, part: ArraySlice) -> range:
        return self._spread.of(part).span(part.host[part.written])

    def _deal(self, first: int, count: int) -> dict[str, Chunk]:
        """If the chunks would write the same memory, the device that lacks the least has it all."""
        spread, division = self._spread, self._division
        if not (obstacle := partition.obstacle(self._job.plan, count)):
            chunks = self._workers.deal(first, count, spread.weights)
            if not self._collide(list(chunks.values())):
                division.was_split = True
                return chunks
        division.obstacle = obstacle or "Its chunks would write the same rows"
        (whole,) = partition.cut(self._job, first, [count])

        def missing(name: str) -> int:
            return sum(len(spread.of(part).lacks(name, part)) for part in whole.parts)

        by_speed = sorted(zip(spread.weights, spread.members, strict=True), key=lambda x: -x[0])
        return {min((name for _, name in by_speed), key=missing): whole}

    def _collide(self, chunks: Sequence[Chunk]) -> bool:
        def spans(chunk: Chunk) -> Intervals:
            written = (part for part in chunk.parts if part.is_written)
            return Intervals(range(*byte_bounds(part.host[part.written])) for part in written)

        return bool(partition.repeated_rows(x for chunk in chunks for x in spans(chunk)))

    def commit(self) -> None:
        self._done = partition.covered(self._chunks.values())

    def release(self) -> None:
        for name in self._chunks:
            self._workers.on(name, Runner.release)
        self._workers.account(self._chunks, self._done, self._division.traffic)
