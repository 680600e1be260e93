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
from liftgpu.regions.program import SideExit
from liftgpu.regions.residence import check_mirrorable, check_unshared
from liftgpu.runtime.launch import partition
from liftgpu.runtime.launch.ensemble import Ensemble, Session
from liftgpu.runtime.launch.partition import Piece
from liftgpu.runtime.launch.runner import Outcome, Progress, Runner
from liftgpu.runtime.memory.job import Job, Part
from liftgpu.runtime.memory.mirror import Mirror, Traffic
from liftgpu.runtime.memory.replicas import Replicated
from liftgpu.runtime.memory.sharing import is_contested, owner_of
from liftgpu.runtime.memory.staging import Staging
from liftgpu.runtime.multi.split import Crew, Split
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


class Spread(Ensemble):
    """It is the region's device, its residence and its journal.

    All kernels are split by the same `weights`, so that a device keeps meeting the same rows.
    Managed arrays come to the host, and are then as any other array.
    """

    def __init__(self, split: Split, weights: Sequence[float], traffic: Traffic) -> None:
        self.name = split.name
        self.members = split.members
        self.weights = weights
        self._split = split
        self._traffic = traffic
        self._own = {name: (device, Traffic()) for name, device in split.members.items()}
        self._arrays: dict[int, tuple[NDArray[Any], Replicated]] = {}  # by the id of their owner
        self._divisions = defaultdict[Plan, Division](Division)

    def longest_piece(self, job: Job) -> int:
        return self._split.longest_run(job, self.weights, resident=True)

    @contextlib.contextmanager
    def session(self, job: Job, progress: Progress) -> Iterator[Session]:
        with Crew(self.members, job, progress) as crew:
            yield _Resident(self, crew, job, self._divisions[job.plan])

    def division(self, plans: Iterable[Plan]) -> Division:
        """Of a loop that has run as these."""
        whole = Division()
        for division in map(self._divisions.__getitem__, plans):
            whole.traffic.add_shares(division.traffic)
            whole.was_split |= division.was_split
            whole.obstacle = division.obstacle or whole.obstacle
        return whole

    def of(self, part: Part) -> Replicated:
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
        contested = not blank and owner.flags.writeable and is_contested(owner)
        self._arrays[id(owner)] = owner, Replicated(np.asarray(owner), self._own, contested, blank)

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

    def __init__(self, spread: Spread, crew: Crew, job: Job, division: Division) -> None:
        self._spread = spread
        self._crew = crew
        self._job = job
        self._division = division
        self._pieces: dict[str, Piece] = {}
        self._done = range(0)  # the iterations of the present run that stand

    def attempt(self, first: int, count: int) -> Outcome:
        self._pieces, self._done = self._deal(first, count), range(0)
        spread = self._spread
        parts = [(name, part) for name, piece in self._pieces.items() for part in piece.parts]
        for name, part in parts:
            spread.of(part).supply(name, part)
        for name, part in (x for x in parts if x[1].is_written):
            spread.of(part).hand_over(name, self._written(part))

        def launch(name: str, runner: Runner, piece: Piece) -> Outcome:
            arguments = [x for part in piece.parts for x in spread.of(part).arguments(name, part)]
            return runner.launch(piece.first, piece.length, arguments)

        return self._crew.run(self._pieces, launch)

    def _written(self, part: Part) -> range:
        return self._spread.of(part).span(part.host[part.written])

    def _deal(self, first: int, count: int) -> dict[str, Piece]:
        """If the pieces would write the same memory, the device that lacks the least has it all."""
        spread, division = self._spread, self._division
        if not (obstacle := partition.obstacle(self._job.plan, count)):
            pieces = self._crew.deal(first, count, spread.weights)
            if not self._collide(list(pieces.values())):
                division.was_split = True
                return pieces
        division.obstacle = obstacle or "Its pieces would write the same rows"
        (whole,) = partition.cut(self._job, first, [count])

        def missing(name: str) -> int:
            return sum(len(spread.of(part).lacks(name, part)) for part in whole.parts)

        by_speed = sorted(zip(spread.weights, spread.members, strict=True), key=lambda x: -x[0])
        return {min((name for _, name in by_speed), key=missing): whole}

    def _collide(self, pieces: Sequence[Piece]) -> bool:
        def spans(piece: Piece) -> Intervals:
            written = (part for part in piece.parts if part.is_written)
            return Intervals(range(*byte_bounds(part.host[part.written])) for part in written)

        return bool(partition.repeated_rows(x for piece in pieces for x in spans(piece)))

    def commit(self) -> None:
        self._done = partition.covered(self._pieces.values())

    def release(self) -> None:
        for name in self._pieces:
            self._crew.on(name, Runner.release)
        self._crew.account(self._pieces, self._done, self._division.traffic)
