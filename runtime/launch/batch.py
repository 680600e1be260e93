"""Kernels that are launched one after another, with one wait at the end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.launch.chunks import effort, is_one_chunk
from liftgpu.runtime.launch.execute import workspace
from liftgpu.runtime.launch.launches import launches
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.mirror import Traffic
from liftgpu.runtime.memory.undo_log import UndoLog
from liftgpu.runtime.memory.workspace import NO_FAULT


@dataclass
class Tally:
    launches: int = 0
    seconds: float = 0.0


@dataclass(eq=False)
class Command:
    """A whole job, ready to be launched any number of times."""

    job: Job
    prepared: Any
    work: int
    tally: Tally
    prepare: Callable[[list[Any]], Any]  # given the scalar arguments

    def varied(self, words: list[Any]) -> Command:
        return Command(self.job, self.prepare(words), self.work, self.tally, self.prepare)


class Batcher:
    """On an accelerator, every array of its jobs has a mirror. The device must be active."""

    def __init__(self, device: Device, traffic: Traffic) -> None:
        self._device = device
        self._memory = workspace(device, traffic)
        self._status = self._memory.status(0, can_fault=True)
        self._running: list[tuple[Counter[Command], Callable[[], float]]] = []

    def command(self, job: Job, tally: Tally) -> Command | None:
        """None for a job whose end the host has to see."""
        plan, device = job.plan, self._device
        if (
            len(plan.stages) > 1
            or plan.on(device.dialect)[0][1].parameters
            or plan.polls
            or plan.endless
        ):
            return None
        if not is_one_chunk(job, device):
            return None
        (launch,) = launches(job, device, 0, job.count)
        (program,) = job.programs(device)
        arrays = [x for part in job.whole for x in self._memory.arguments(part)]
        (rest,) = launch.arguments(arrays, self._status, ())

        def prepare(words: list[Any]) -> Any:
            return device.prepare(program, launch.items, launch.groups, words + rest)

        return Command(
            job, prepare(job.extent.words), job.count * effort(job, device), tally, prepare
        )

    def run(self, commands: list[Command], undo_log: UndoLog | None) -> bool:
        """Whether none faulted. If one did, what the arrays hold means nothing."""
        self._launch(
            commands, undo_log, lambda prepared: partial(float, self._device.run(prepared))
        )
        self.wait()
        can_fault = any(command.job.plan.can_fault for command in set(commands))
        if faulted := can_fault and self._memory.collect() != NO_FAULT:
            self._memory.clear_faults()
        return not faulted

    def begin(self, commands: list[Command]) -> None:
        """Launch commands that cannot fault, and go on while they run."""
        self._launch(commands, None, self._device.begin)

    def _launch(
        self,
        commands: list[Command],
        undo_log: UndoLog | None,
        start: Callable[[list[Any]], Callable[[], float]],
    ) -> None:
        distinct = Counter(commands)
        for job in dict.fromkeys(command.job for command in distinct):
            self._memory.reside(job.whole, undo_log)
        self._running.append((distinct, start([command.prepared for command in commands])))

    def wait(self) -> None:
        while self._running:
            distinct, seconds = self._running.pop(0)
            rate = seconds() / max(sum(command.work * n for command, n in distinct.items()), 1)
            for command, n in distinct.items():
                command.tally.launches += n
                command.tally.seconds += command.work * n * rate

    def close(self) -> None:
        self._memory.close()
