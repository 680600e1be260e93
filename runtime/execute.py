"""Running a job in pieces, with one rule for faults.

When iteration k faults, the piece is undone and run again up to k. Those iterations are committed,
and iteration k is left to CPython, which raises, handles or computes whatever the kernel could not.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

from liftgpu.runtime.device import Accelerator, Device
from liftgpu.runtime.job import Job
from liftgpu.runtime.memory import NO_FAULT, Traffic, Workspace, workspace
from liftgpu.runtime.outputs import Totals
from liftgpu.runtime.signals import Signals

# Pieces depend on the job and the kind of device alone, so that sums come out the same every time.
# One is short enough for Ctrl-C to be answered between two, but has the items to fill the device.
_PIECE_WORK = {True: 1 << 39, False: 1 << 28}  # by whether the device is a GPU
_PIECE_ITEMS = {True: 1 << 20, False: 1 << 8}
_PIECE_ITERATIONS = 1 << 30  # the fault word has 31 bits for one
_CHECKPOINT_BYTES = 16 << 20
_FIRST_BUDGET = {True: 1 << 24, False: 1 << 28}  # steps in loops that poll, for one item
_NO_BUDGET = 1 << 62
_GROWTH = 4


@dataclass
class Progress:
    """What has been committed so far. It stays true if a run is interrupted or its device fails."""

    signals: Signals = field(default_factory=Signals)  # held from the first launch on
    done: int = 0
    faulted: bool = False
    launches: int = 0
    kernel_seconds: float = 0.0
    totals: Totals = field(default_factory=Totals)
    traffic: Traffic = field(default_factory=Traffic)


def execute(job: Job, device: Device, progress: Progress, first_piece: int | None = None) -> None:
    """Run iterations from `progress.done` until the last, or until one that faults.

    The caller releases `progress.signals` once it has taken in the results.
    """
    longest = _longest_piece(job, device)
    piece, end = first_piece or longest, job.count
    program = device.program(job.plan.source(device.dialect), job.plan.floats)
    progress.signals.hold()
    with device.active(), contextlib.closing(workspace(device, progress.traffic)) as memory:
        runner = _Runner(job, device, program, memory, progress)
        while progress.done < end:
            progress.signals.deliver()
            mark = runner.attempt(min(piece, longest, end - progress.done))
            if mark == NO_FAULT:
                piece = min(piece * _GROWTH, longest)
            elif mark % 2:
                # The lowest iteration to stop only ran out of steps, and CPython would go on.
                job.plan.budget_factor *= _GROWTH
            else:
                end = progress.done + mark // 2
    progress.faulted = end < job.count


def _longest_piece(job: Job, device: Device) -> int:
    least = -(-_PIECE_ITEMS[device.is_gpu] // job.extent.width)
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
    program: Any
    memory: Workspace
    progress: Progress

    def attempt(self, count: int) -> int:
        """Run the next iterations and commit them, or undo them and return the lowest mark."""
        job, plan, memory, first = self.job, self.job.plan, self.memory, self.progress.done
        items = count * job.extent.width
        groups = self.device.groups(items, count * job.extent.work, bool(plan.outputs))
        budget = _FIRST_BUDGET[self.device.is_gpu] * plan.budget_factor
        budget = min(budget, _NO_BUDGET) if plan.may_not_end else _NO_BUDGET
        arguments = [
            *job.extent.words,
            *memory.stage(job.parts(first, count), plan.can_fault),
            *(first, count, *job.extent.inner, items, budget),
            memory.status(groups * len(plan.outputs), plan.can_fault),
        ]
        progress = self.progress
        progress.launches += 1

        def launch() -> None:
            progress.kernel_seconds += self.device.launch(self.program, items, groups, arguments)

        def launch_on_another_thread() -> None:
            with self.device.active():
                launch()

        if plan.polls:
            progress.signals.during(launch_on_another_thread, memory.interrupter())
        else:
            launch()
        if (mark := memory.collect()) == NO_FAULT:
            memory.commit()
            progress.totals = progress.totals.plus(plan.outputs, memory.cells[1:])
            progress.done += count
        memory.release()
        return mark
