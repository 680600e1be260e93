"""Running a job in pieces, with one rule for faults.

When iteration k faults, the piece is undone and run again up to k. Those iterations are committed,
and iteration k is left to CPython, which raises, handles or computes whatever the kernel could not.

The last iteration of a piece to leave an object of its own making in a variable counts as one that
faults, since CPython has to make that object.
"""

from __future__ import annotations

import contextlib

from liftgpu.runtime import pipelining
from liftgpu.runtime.copies import Copies
from liftgpu.runtime.cpu import Cpu
from liftgpu.runtime.device import Accelerator, Device
from liftgpu.runtime.in_place import InPlace
from liftgpu.runtime.job import Job
from liftgpu.runtime.journal import Journal
from liftgpu.runtime.memory import NO_FAULT, Workspace
from liftgpu.runtime.mirror import Traffic
from liftgpu.runtime.outputs import Deferred
from liftgpu.runtime.pieces import longest_piece, room_for_arrays
from liftgpu.runtime.runner import Progress, Runner

_GROWTH = 4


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
    plan, longest = job.plan, longest_piece(job, device)
    deferring = plan.defers
    piece, end = first_piece or longest, job.count
    programs = job.programs(device)
    progress.signals.hold()
    with device.active(), contextlib.closing(workspace(device, progress.traffic)) as memory:
        runner = Runner(job, device, programs, memory, progress, journal)
        if isinstance(memory, Copies) and not first_piece and not job.indivisible:
            assert isinstance(device, Accelerator)
            if pieces := pipelining.cut(job, device, progress.done, longest):
                pipelining.Pipeline(job, device, programs, progress).run(
                    pieces, memory, room_for_arrays(device)
                )
                piece = pieces[0][1]  # whatever is left starts with one that faults
        while progress.done < end and not (plan.stateful and progress.done):
            progress.signals.deliver()
            progress.show(progress.settled + progress.done)
            mark = _attempt(runner, min(piece, longest, end - progress.done), deferring)
            if isinstance(mark, Deferred):
                end, deferring = mark.iteration, False  # so what the rerun defers is overwritten
            elif mark == NO_FAULT:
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


def _attempt(runner: Runner, count: int, deferring: bool) -> int | Deferred:
    """Run the next iterations and commit them, or undo them and return the lowest mark."""
    progress = runner.progress
    outcome = runner.run(progress.done, count, runner.job.parts(progress.done, count))
    if not outcome.faulted:
        totals = outcome.added_to(progress.totals, progress.variables)
        if deferring and (iteration := totals.deferred) is not None:
            runner.memory.release()
            return Deferred(iteration)
        runner.memory.commit()
        progress.totals, progress.done = totals, progress.done + count
    runner.memory.release()
    return outcome.mark


def workspace(device: Device, traffic: Traffic) -> Workspace:
    if isinstance(device, Accelerator):
        return Copies(device, traffic)
    assert isinstance(device, Cpu)
    return InPlace(device, traffic)
