"""A region on several devices, each of which keeps its part of the arrays from step to step."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from numpy.lib.array_utils import byte_bounds

from liftgpu.codegen.plan import Plan
from liftgpu.runtime.launch import partition
from liftgpu.runtime.launch.device_group import DeviceGroup, Session
from liftgpu.runtime.launch.partition import Chunk
from liftgpu.runtime.launch.runner import Outcome, Progress, Runner
from liftgpu.runtime.memory import resident
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.memory.undo_log import UndoLog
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
        return (
            f" {self.obstacle}, so it is not split." if self.obstacle and not self.was_split else ""
        )


class ShardedGroup(DeviceGroup):
    """The devices of a region.

    All kernels are split by the same `weights`, so that a device keeps meeting the same rows.
    """

    def __init__(self, split: LocalGroup, weights: Sequence[float], traffic: Traffic) -> None:
        self.name = split.name
        self.members = split.members
        self.weights = weights
        self.traffic = traffic
        self.undo_log = UndoLog()
        self._split = split
        self._divisions = defaultdict[Plan, Division](Division)
        traffic.members = {device: name for name, device in split.members.items()}

    def longest_chunk(self, job: Job) -> int:
        return self._split.longest_run(job, self.weights, resident=True)

    @contextlib.contextmanager
    def session(self, job: Job, progress: Progress) -> Iterator[Session]:
        with Workers(self.members, job, progress) as workers:
            yield _Resident(self, workers, job, self._divisions[job.plan])

    def division(self, plans: Iterable[Plan]) -> Division:
        """Sum the divisions of a loop that has run as these plans."""
        whole = Division()
        for division in map(self._divisions.__getitem__, plans):
            whole.traffic.add_shares(division.traffic)
            whole.was_split |= division.was_split
            whole.obstacle = division.obstacle or whole.obstacle
        return whole


class _Resident:
    """What a run writes stays where it is, and it is the region that undoes one which faults."""

    def __init__(self, group: ShardedGroup, workers: Workers, job: Job, division: Division) -> None:
        self._group = group
        self._workers = workers
        self._job = job
        self._division = division
        self._chunks: dict[str, Chunk] = {}
        self._done = range(0)  # the iterations of the present run that stand

    def attempt(self, first: int, count: int) -> Outcome:
        self._chunks, self._done = self._deal(first, count), range(0)
        group = self._group
        work = [
            (group.members[name], x) for name, chunk in self._chunks.items() for x in chunk.parts
        ]
        resident.stage(work, group.traffic, group.undo_log)

        def launch(_: str, runner: Runner, chunk: Chunk) -> Outcome:
            arguments = [x for part in chunk.parts for x in resident.arguments(runner.device, part)]
            return runner.launch(chunk.first, chunk.length, arguments)

        return self._workers.run(self._chunks, launch)

    def _deal(self, first: int, count: int) -> dict[str, Chunk]:
        """Cut a run into chunks.

        If they would write the same memory, the device that lacks the least has it all.
        """
        group, division = self._group, self._division
        if not (obstacle := partition.obstacle(self._job.plan, count)):
            chunks = self._workers.deal(first, count, group.weights)
            if not self._collide(list(chunks.values())):
                division.was_split = True
                return chunks
        division.obstacle = obstacle or "Its chunks would write the same rows"
        (whole,) = partition.cut(self._job, first, [count])

        def missing(name: str) -> int:
            return sum(len(part.missing(group.members[name])) for part in whole.parts)

        by_speed = sorted(zip(group.weights, group.members, strict=True), key=lambda x: -x[0])
        return {min((name for _, name in by_speed), key=missing): whole}

    def _collide(self, chunks: Sequence[Chunk]) -> bool:
        def spans(chunk: Chunk) -> Intervals:
            written = (part for part in chunk.parts if part.is_written)
            return Intervals(*(range(*byte_bounds(part.host[part.written])) for part in written))

        return bool(partition.repeated_rows(x for chunk in chunks for x in spans(chunk)))

    def commit(self) -> None:
        self._done = partition.covered(self._chunks.values())

    def release(self) -> None:
        self._workers.account(self._chunks, self._done, self._division.traffic)
