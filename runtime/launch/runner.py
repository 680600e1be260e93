"""One run of some of a job's iterations, through all of its stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from liftgpu.ir.kernel import Output
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.launch.chunks import effort, longest_work
from liftgpu.runtime.launch.launches import Launch, launches
from liftgpu.runtime.launch.outputs import Misspeculation, Reference, Totals
from liftgpu.runtime.launch.safepoints import Safepoints
from liftgpu.runtime.memory.job import ArraySlice, Job, PackedArgs
from liftgpu.runtime.memory.mirror import Traffic
from liftgpu.runtime.memory.undo_log import UndoLog
from liftgpu.runtime.memory.workspace import NO_FAULT, Workspace


@dataclass
class Progress:
    """What has been committed so far. It stays true if a run is interrupted or its device fails."""

    safepoints: Safepoints = field(default_factory=Safepoints)
    variables: dict[str, Any] = field(default_factory=dict)  # as the present job found them
    done: int = 0  # iterations of the present job
    totals: Totals = field(default_factory=Totals)  # of those
    settled: int = 0  # iterations of earlier jobs
    assigned: dict[str, Any] = field(default_factory=dict)  # the variables that those changed
    packed_args: PackedArgs | None = None  # of the present job
    faulted: bool = False
    launches: int = 0
    kernel_seconds: float = 0.0
    traffic: Traffic = field(default_factory=Traffic)
    show: Callable[[int], None] = field(default=lambda _: None)  # is told how many are done
    kept: dict[Any, Any] = field(default_factory=dict)  # for a device group, until the call ends

    def another(self, variables: dict[str, Any]) -> Progress:
        """For a loop that runs within this one."""
        return Progress(self.safepoints, variables, traffic=self.traffic)

    def begin(self, job: Job) -> None:
        """Before it runs."""
        if packed_args := job.packed_args:
            packed_args.pack()
        self.packed_args = packed_args

    def settle(self) -> None:
        """End the present job."""
        for name, value in self.totals.variables(self.variables).items():
            refers = type(value) is Reference and self.packed_args
            self.assigned[name] = refers.referent(*value) if refers else value
        if self.packed_args:
            packed_args, self.packed_args = self.packed_args, None
            packed_args.deliver(self.done, self.faulted)
        self.variables |= self.assigned
        self.settled, self.done, self.totals = self.settled + self.done, 0, Totals()


class Outcome(NamedTuple):
    mark: int  # the lowest
    cells: list[tuple[Sequence[Output], NDArray[Any]]]  # of each stage

    @property
    def faulted(self) -> bool:
        return self.mark != NO_FAULT

    def added_to(self, totals: Totals, before: Mapping[str, Any]) -> Totals:
        for outputs, rows in self.cells:
            totals = totals.plus(outputs, rows, before)
        return totals


@dataclass
class Runner:
    """With a `undo_log`, the arrays stay where the kernel works, and are saved there first."""

    job: Job
    device: Device
    programs: Sequence[Any]
    memory: Workspace
    progress: Progress  # which it tells of launches alone
    undo_log: UndoLog | None = None

    def attempt(self, first: int, count: int) -> Outcome:
        """The caller then commits or releases it."""
        return self.run(first, count, self.job.parts(first, count))

    def commit(self) -> None:
        self.memory.retrieve(is_final=True)
        self.memory.commit()

    def release(self) -> None:
        self.memory.release()

    def run(self, first: int, count: int, parts: list[ArraySlice]) -> Outcome:
        return self.launch(first, count, self._stage(parts))

    def launch(self, first: int, count: int, arrays: Sequence[Any]) -> Outcome:
        """With the arguments for arrays that are ready."""
        job, memory = self.job, self.memory
        cells: list[tuple[Sequence[Output], NDArray[Any]]] = []
        stages = list(launches(job, self.device, first, count))
        data = [*job.extent.words, *arrays]
        status = memory.status(stages[-1].cells.stop - 1, job.plan.can_fault)
        # What is sure to be no longer than a chunk needs no thread to attend it.
        is_short = count * effort(job, self.device) <= longest_work(self.device)
        watched = job.plan.polls and not (job.plan.predictable and is_short)
        for stage, program in zip(stages, self.programs, strict=True):
            needs, buffers = stage.needs, []
            if needs.claimed:
                buffers.append(memory.temporary(stage.claim_bytes, zeroed=True))
            if needs.slab:
                buffers.append(memory.temporary(stage.slab_bytes, zeroed=False))
            for arguments in stage.arguments(data, status, buffers):
                self._launch(program, stage, arguments, watched)
            if (mark := memory.collect()) != NO_FAULT:
                break
            cells.append(
                (needs.outputs, memory.cells[stage.cells].reshape(stage.groups, needs.columns))
            )
        if memory.conflict != NO_FAULT:
            raise Misspeculation(job.plan.arrays[memory.conflict])
        return Outcome(mark, cells)

    def _stage(self, parts: list[ArraySlice]) -> list[Any]:
        if self.undo_log is None:
            return self.memory.stage(parts, self.job.plan.can_fault or self._may_fail_late(parts))
        self.memory.reside(parts, self.undo_log)
        return [argument for part in parts for argument in self.memory.arguments(part)]

    def _may_fail_late(self, parts: list[ArraySlice]) -> bool:
        """Whether the device could fail after it has updated a mirror, and yet keep its memory.

        The next device would then apply the update again.
        """
        written = [part for part in parts if part.is_written]
        updates_mirror = any(part.mirror and part.read_first for part in written)
        if not (updates_mirror and isinstance(self.device, Accelerator)):
            return False
        first, *later = self.job.plan.needs
        goes_on = later or first.scans or first.outputs or not all(x.mirror for x in written)
        return bool(goes_on) or self.device.survives_failed_kernels

    def _launch(self, program: Any, stage: Launch, arguments: list[Any], watched: bool) -> None:
        progress = self.progress
        progress.launches += 1

        def launch() -> None:
            prepared = self.device.prepare(program, stage.items, stage.groups, arguments)
            progress.kernel_seconds += self.device.run([prepared])

        def launch_on_another_thread() -> None:
            with self.device.active():
                launch()

        if watched:
            progress.safepoints.attend(launch_on_another_thread, self.memory.interrupter())
        else:
            launch()
