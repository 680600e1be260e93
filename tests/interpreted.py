"""The reference interpreter in the place of a device."""

import contextlib
from unittest import mock

import numpy as np

from liftgpu.ir.interpreter import Fault, interpret
from liftgpu.ir.kernel import Last
from liftgpu.runtime.memory import CELL
from liftgpu.runtime.outputs import Totals


def totals(outputs):
    """From what the interpreter returns."""
    cells = np.zeros(len(outputs), CELL)
    for cell, (output, events) in zip(cells, outputs.items()):
        if isinstance(output, Last):
            kept = [event for event in events if event[0] >= 0]
            cell["key"] = len(kept) - 1
            for option, bits, imaginary in kept[-1:]:
                cell["high"], cell["low"], cell["real"] = option, bits % 2**64, imaginary
        elif isinstance(events[0][0], float):
            cell["real"] = sum((term for (term,) in events), -0.0)
        else:
            cell["high"], cell["low"] = divmod(sum(term for (term,) in events), 2**64)
    return Totals().plus(list(outputs), cells)


def execute(job, device, progress, first_piece):
    kernel, count = job.plan.kernel, job.count
    arrays = dict(zip(kernel.arrays, job.arrays))
    try:
        interpret(
            kernel, job.extent.scalars, {k: array.copy() for k, array in arrays.items()}, count
        )
    except Fault as fault:
        count, progress.faulted = fault.iteration, True
    progress.totals = totals(interpret(kernel, job.extent.scalars, arrays, count))
    progress.done = count
    progress.launches += 1


@contextlib.contextmanager
def interpreting():
    with mock.patch("liftgpu.guard.execute", execute):
        yield
