"""Running a job in pieces, with one rule for faults.

When iteration k faults, the piece is undone and run again up to k. Those iterations are committed,
and iteration k is left to CPython, which raises, handles or computes whatever the kernel could not.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from liftgpu.runtime.copies import Copies
from liftgpu.runtime.cpu import Cpu
from liftgpu.runtime.device import Accelerator, Device
from liftgpu.runtime.in_place import InPlace
from liftgpu.runtime.job import Job, Part
from liftgpu.runtime.journal import Journal
from liftgpu.runtime.launches import launches
from liftgpu.runtime.memory import NO_FAULT, Workspace
from liftgpu.runtime.mirror import Traffic
from liftgpu.runtime.outputs import Refuted, Totals
from liftgpu.runtime.signals import Signals

# Pieces depend on the job and the kind of device alone, so that sums come out the same every time.
# One is short enough for Ctrl-C to be answered between two, but has the items to fill the device.
_PIECE_WORK = {True: 1 << 39, False: 1 << 28}  # by whether the device is a GPU
_PIECE_ITEMS = {True: 1 << 20, False: 1 << 8}
_PIECE_ITERATIONS = 1 << 30  # the fault word has 31 bits for one
_CHECKPOINT_BYTES = 16 << 20
_GROWTH = 4


@dataclass
class Progress:
    """What has been committed so far. It stays true if a run is interrupted or its device fails."""

    signals: Signals = field(default_factory=Signals)  # held from the first launch on
    variables: dict[str, Any] = field(default_factory=dict)  # as the present job found them
    done: int = 0  # iterations of the present job
    totals: Totals = field(default_factory=Totals)  # of those
    settled: int = 0  # iterations of earlier jobs
    assigned: dict[str, Any] = field(default_factory=dict)  # the variables that those changed
    faulted: bool = False
    launches: int = 0
    kernel_seconds: float = 0.0
    traffic: Traffic = field(default_factory=Traffic)

    def another(self, variables: dict[str, Any]) -> Progress:
        """For a loop that runs within this one."""
        return Progress(self.signals, variables, traffic=self.traffic)

    def settle(self) -> None:
        """End the present job."""
        self.assigned |= self.totals.variables(self.variables)
        self.variables |= self.assigned
        self.settled, self.done, self.totals = self.settled + self.done, 0, Totals()


def execute(
    job: Job,
    device: Device,
    progress: Progress,
    first_piece: int | None = None,
    journal: Journal | None = None,
) -> None:
    """Run iterations from `progress.done` until the last, or until one that faults.

    A stateful loop stops after one piece, since what is left of it is another job. The caller
    releases `progress.signals` once it has taken in the results. With a `journal`, the arrays stay
    where the kernel works, and it is the caller who undoes a run that faults.
    """
    plan, longest = job.plan, _longest_piece(job, device)
    piece, end = first_piece or longest, job.count
    programs = device.programs(plan.source(device.dialect), plan.floats, len(plan.stages))
    progress.signals.hold()
    with device.active(), contextlib.closing(workspace(device, progress.traffic)) as memory:
        runner = _Runner(job, device, programs, memory, progress, journal)
        while progress.done < end and not (plan.stateful and progress.done):
            progress.signals.deliver()
            mark = runner.attempt(min(piece, longest, end - progress.done))
            if mark == NO_FAULT:
                piece = min(piece * _GROWTH, longest)
            elif mark % 2 and mark > 1 and len(plan.stages) > 1 and journal is None:
                piece = mark // 2  # a later stage may yet fault before the one that is so long
            elif mark % 2:
                # The lowest iteration to stop only ran out of steps, and CPython would go on.
                plan.budget_factor *= _GROWTH
            else:
                end = progress.done + mark // 2
                if not plan.has_effects:  # a search, which has nothing to show for a second run
                    progress.done = end
            if mark != NO_FAULT and journal is not None:
                end = progress.done
    progress.faulted = progress.done == end < job.count


def workspace(device: Device, traffic: Traffic) -> Workspace:
    if isinstance(device, Accelerator):
        return Copies(device, traffic)
    assert isinstance(device, Cpu)
    return InPlace(device, traffic)


def longest_work(device: Device) -> int:
    return _PIECE_WORK[device.is_gpu]


def is_one_piece(job: Job, device: Device) -> bool:
    return job.count <= _PIECE_ITERATIONS and job.count * job.extent.work <= longest_work(device)


def _longest_piece(job: Job, device: Device) -> int:
    if job.indivisible:
        return _PIECE_ITERATIONS
    least = -(-_PIECE_ITEMS[device.is_gpu] // job.extent.width) if job.plan.parallel else 1
    piece = _PIECE_WORK[device.is_gpu] // max(job.extent.work, 1)
    if job.plan.can_fault and not isinstance(device, Accelerator) and job.count > least:
        whole = _written_bytes(job, job.count)
        if whole > _CHECKPOINT_BYTES:
            one = _written_bytes(job, 1)  # all of it, if every iteration may write anywhere
            piece = min(piece, job.count * max(_CHECKPOINT_BYTES, one) // max(whole - one, 1))
    return min(max(piece, least), _PIECE_ITERATIONS)


def _written_bytes(job: Job, count: int) -> int:
    return sum(part.size(part.written) for part in job.parts(0, count))


@dataclass
class _Runner:
    job: Job
    device: Device
    programs: Sequence[Any]
    memory: Workspace
    progress: Progress
    journal: Journal | None

    def attempt(self, count: int) -> int:
        """Run the next iterations and commit them, or undo them and return the lowest mark."""
        job, memory, progress = self.job, self.memory, self.progress
        stages = list(launches(job, self.device, progress.done, count))
        data = [*job.extent.words, *self._stage(job.parts(progress.done, count))]
        status = memory.status(stages[-1].cells.stop - 1, job.plan.can_fault)
        totals, mark = progress.totals, NO_FAULT
        for stage, program in zip(stages, self.programs, strict=True):
            needs, buffers = stage.needs, []
            if needs.claimed:
                buffers.append(memory.temporary(stage.claim_bytes, zeroed=True))
            if needs.slab:
                buffers.append(memory.temporary(stage.slab_bytes, zeroed=False))
            for arguments in stage.arguments(data, status, buffers):
                self._launch(program, stage.items, stage.groups, arguments)
            if (mark := memory.collect()) != NO_FAULT:
                break
            rows = memory.cells[stage.cells].reshape(stage.groups, needs.columns)
            totals = totals.plus(needs.outputs, rows, progress.variables)
        if memory.conflict != NO_FAULT:
            raise Refuted(job.plan.arrays[memory.conflict])
        if mark == NO_FAULT:
            memory.commit()
            progress.totals = totals
            progress.done += count
        memory.release()
        return mark

    def _stage(self, parts: list[Part]) -> list[Any]:
        if self.journal is None:
            return self.memory.stage(parts, self.job.plan.can_fault)
        self.memory.reside(parts, self.journal)
        return [argument for part in parts for argument in self.memory.arguments(part)]

    def _launch(self, program: Any, items: int, groups: int, arguments: list[Any]) -> None:
        progress = self.progress
        progress.launches += 1

        def launch() -> None:
            progress.kernel_seconds += self.device.launch(program, items, groups, arguments)

        def launch_on_another_thread() -> None:
            with self.device.active():
                launch()

        if self.job.plan.polls:
            progress.signals.during(launch_on_another_thread, self.memory.interrupter())
        else:
            launch()
