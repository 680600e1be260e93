"""Running a job in pieces, with one rule for faults.

When iteration k faults, the piece is undone and run again up to k. Those iterations are committed,
and iteration k is left to CPython, which raises, handles or computes whatever the kernel could not.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field

import numpy as np

from liftgpu.runtime.device import Accelerator, Device
from liftgpu.runtime.memory import CELL, NO_FAULT, Traffic, Workspace, workspace
from liftgpu.runtime.outputs import Totals
from liftgpu.runtime.plan import Job

# Pieces depend on the job and the kind of device alone, so that sums come out the same every time.
# One is short enough for Ctrl-C to be answered between two, but has the items to fill the device.
_PIECE_WORK = {True: 1 << 39, False: 1 << 31}  # by whether the device is a GPU
_PIECE_ITEMS = {True: 1 << 20, False: 1 << 8}
_PIECE_ITERATIONS = 1 << 30  # the fault word has 31 bits for one
_CHECKPOINT_BYTES = 16 << 20
_FIRST_BUDGET = 1 << 24  # steps in loops that poll, for one item
_GROWTH = 4


@dataclass
class Progress:
    """What has been committed so far. It stays true if a run is interrupted or its device fails."""

    done: int = 0
    faulted: bool = False
    launches: int = 0
    kernel_seconds: float = 0.0
    totals: Totals = field(default_factory=Totals)
    traffic: Traffic = field(default_factory=Traffic)


def execute(job: Job, device: Device, progress: Progress, first_piece: int | None = None) -> None:
    """Run iterations from `progress.done` until the last, or until one that faults."""
    longest = _longest_piece(job, device)
    piece, end = first_piece or longest, job.count
    with device.active(), contextlib.closing(workspace(device, progress.traffic)) as memory:
        runner = _Runner(job, device, memory, progress)
        while progress.done < end:
            count = min(piece, longest, end - progress.done)
            mark = runner.attempt(count)
            if mark == NO_FAULT:
                piece *= _GROWTH
            elif mark % 2:
                runner.raise_budget()
            else:
                end = progress.done + mark // 2
    progress.faulted = end < job.count


def _longest_piece(job: Job, device: Device) -> int:
    least = -(-_PIECE_ITEMS[device.is_gpu] // job.width)
    piece = _PIECE_WORK[device.is_gpu] // max(job.work, 1)
    if job.plan.can_fault and not isinstance(device, Accelerator) and job.count > least:
        whole = _written_bytes(job, job.count)
        if whole > _CHECKPOINT_BYTES:
            one = _written_bytes(job, 1)  # all of it, if every iteration may write anywhere
            piece = min(piece, job.count * max(_CHECKPOINT_BYTES, one) // max(whole - one, 1))
    return min(max(piece, least), _PIECE_ITERATIONS)


def _written_bytes(job: Job, count: int) -> int:
    return sum(part.size(part.written) for part in job.parts(0, count))


class _Runner:
    def __init__(self, job: Job, device: Device, memory: Workspace, progress: Progress) -> None:
        self._job = job
        self._device = device
        self._memory = memory
        self._progress = progress
        self._program = device.program(job.plan.source(device.dialect), job.plan.floats)
        self._words = job.words()
        self._budget = _FIRST_BUDGET

    def attempt(self, count: int) -> int:
        """Run the next iterations and commit them, or undo them and return the lowest mark."""
        job, plan, memory, progress = self._job, self._job.plan, self._memory, self._progress
        items = count * job.width
        groups = self._device.groups(items, count * job.work, bool(plan.outputs))
        reports = plan.can_fault or plan.outputs
        cells = np.empty(1 + groups * len(plan.outputs) if reports else 0, CELL)
        cells[:1] = (-1, 0, 0, 0.0)  # the fault word is at the start
        arguments = [
            *self._words,
            *memory.stage(job.parts(progress.done, count), plan.can_fault),
            *(progress.done, count, *job.inner, items, self._budget),
            memory.status(cells),
        ]
        progress.kernel_seconds += self._device.launch(self._program, items, groups, arguments)
        progress.launches += 1
        memory.collect(cells)
        mark = int(cells.view(np.uint32)[0]) if reports else NO_FAULT
        if mark != NO_FAULT:
            memory.undo()
            return mark
        memory.commit()
        if plan.outputs:
            progress.totals.add(plan.outputs, cells[1:].reshape(groups, -1))
        progress.done += count
        return mark

    def raise_budget(self) -> None:
        """The lowest iteration to stop only ran out of steps. CPython would reach it and go on."""
        self._budget = min(self._budget * _GROWTH, 1 << 62)
