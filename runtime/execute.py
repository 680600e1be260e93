"""Running a job in pieces, with one rule for faults.

When iteration k faults, the piece is undone and run again up to k. Those iterations are committed,
and iteration k is left to CPython, which raises, handles or computes whatever the kernel could not.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from liftgpu.codegen.interface import Needs
from liftgpu.runtime.copies import Copies
from liftgpu.runtime.cpu import Cpu
from liftgpu.runtime.device import Accelerator, Device
from liftgpu.runtime.in_place import InPlace
from liftgpu.runtime.job import Job
from liftgpu.runtime.memory import NO_FAULT, Traffic, Workspace
from liftgpu.runtime.outputs import Refuted, Totals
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
_SLAB_BYTES = {True: 1 << 30, False: 1 << 28}  # for all the threads' local arrays
_SCANNING_GROUPS = {True: 1024, False: 128}  # each reads the totals of all before it
_WORK_PER_COPIED = 16  # a group does at least this much for each element that it has to merge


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

    def settle(self) -> None:
        """End the present job."""
        self.assigned |= self.totals.variables(self.variables)
        self.variables |= self.assigned
        self.settled, self.done, self.totals = self.settled + self.done, 0, Totals()


def execute(job: Job, device: Device, progress: Progress, first_piece: int | None = None) -> None:
    """Run iterations from `progress.done` until the last, or until one that faults.

    A stateful loop stops after one piece, since what is left of it is another job. The caller
    releases `progress.signals` once it has taken in the results.
    """
    plan, longest = job.plan, _longest_piece(job, device)
    piece, end = first_piece or longest, job.count
    programs = device.programs(plan.source(device.dialect), plan.floats, len(plan.stages))
    progress.signals.hold()
    with device.active(), contextlib.closing(_workspace(device, progress.traffic)) as memory:
        runner = _Runner(job, device, programs, memory, progress)
        while progress.done < end and not (plan.stateful and progress.done):
            progress.signals.deliver()
            mark = runner.attempt(min(piece, longest, end - progress.done))
            if mark == NO_FAULT:
                piece = min(piece * _GROWTH, longest)
            elif mark % 2 and mark > 1 and len(plan.stages) > 1:
                piece = mark // 2  # a later stage may yet fault before the one that is so long
            elif mark % 2:
                # The lowest iteration to stop only ran out of steps, and CPython would go on.
                plan.budget_factor *= _GROWTH
            else:
                end = progress.done + mark // 2
                if not plan.has_effects:  # a search, which has nothing to show for a second run
                    progress.done = end
    progress.faulted = progress.done == end < job.count


def _workspace(device: Device, traffic: Traffic) -> Workspace:
    if isinstance(device, Accelerator):
        return Copies(device, traffic)
    assert isinstance(device, Cpu)
    return InPlace(device)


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

    def attempt(self, count: int) -> int:
        """Run the next iterations and commit them, or undo them and return the lowest mark."""
        job, plan, memory, first = self.job, self.job.plan, self.memory, self.progress.done
        sizes, parallel = job.extent.stages, [bool(stage.loops) for stage in plan.stages]
        items = [
            count * size.width if wide else 1 for size, wide in zip(sizes, parallel, strict=True)
        ]
        groups = [self._groups(k, n, count * sizes[k].work) for k, n in enumerate(items)]
        cells = [n * needs.columns for n, needs in zip(groups, plan.needs, strict=True)]
        shared = [*job.extent.words, *memory.stage(job.parts(first, count), plan.can_fault)]
        status = memory.status(sum(cells), plan.can_fault)
        totals, place, mark = self.progress.totals, 1, NO_FAULT
        for k, needs in enumerate(plan.needs):
            arguments = [*shared, first, count, *sizes[k].inner, items[k], self._budget(), status]
            arguments += [place] * bool(needs.columns)
            buffers = self._buffers(needs, groups[k])
            for phase in ([0], [1])[groups[k] == 1 :] if needs.scans else ([],):
                self._launch(self.programs[k], items[k], groups[k], [*arguments, *phase, *buffers])
            if (mark := memory.collect()) != NO_FAULT:
                break
            rows = memory.cells[place : place + cells[k]].reshape(groups[k], needs.columns)
            totals, place = (
                totals.plus(needs.outputs, rows, self.progress.variables),
                place + cells[k],
            )
        if memory.conflict != NO_FAULT:
            raise Refuted(plan.arrays[memory.conflict])
        if mark == NO_FAULT:
            memory.commit()
            self.progress.totals = totals
            self.progress.done += count
        memory.release()
        return mark

    def _groups(self, number: int, items: int, work: int) -> int:
        device, stage, needs = (
            self.device,
            self.job.plan.stages[number],
            self.job.plan.needs[number],
        )
        copied = sum(size for array, size in stage.capacities.items() if not array.local)
        limits = [device.groups(items, work, bool(needs.columns or copied))]
        if needs.scans:
            limits.append(_SCANNING_GROUPS[device.is_gpu])
        if copied:
            limits.append(work // (_WORK_PER_COPIED * copied))
        if needs.slab:
            limits.append(_SLAB_BYTES[device.is_gpu] // (needs.slab_bytes * device.dialect.lanes))
        return max(min(limits), 1)

    def _budget(self) -> int:
        """Where the whole loop is in order, no iteration starts that CPython would not reach."""
        plan = self.job.plan
        if not (plan.may_not_end and plan.parallel):
            return _NO_BUDGET
        return min(_FIRST_BUDGET[self.device.is_gpu] * plan.budget_factor, _NO_BUDGET)

    def _buffers(self, needs: Needs, groups: int) -> list[Any]:
        buffers = []
        if needs.claimed:
            hosts = dict(zip(self.job.plan.arrays, self.job.arrays, strict=True))
            words = sum(math.prod(hosts[array].shape) for array in needs.claimed)
            buffers.append(self.memory.temporary(4 * words, zeroed=True))
        if needs.slab:
            size = needs.slab_bytes * groups * self.device.dialect.lanes
            buffers.append(self.memory.temporary(size, zeroed=False))
        return buffers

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
