"""The reference interpreter in the place of a device."""

import contextlib
import functools
from unittest import mock

import numpy as np

from liftgpu.ir.interpreter import Conflict, Fault, interpret
from liftgpu.ir.kernel import Last
from liftgpu.ir.operators import OPERATORS
from liftgpu.runtime.memory import CELL
from liftgpu.runtime.outputs import Refuted, Totals


def cell(output, events):
    """From what the interpreter returns."""
    if isinstance(output, Last):
        offers = [
            (rank, -key if early else key, option, bits % 2**64, imaginary)
            for key, (rank, early, option, bits, imaginary) in enumerate(events, 1)
            if option >= 0
        ]
        return max(offers, default=(0, 0, 0, 0, 0.0))
    total = functools.reduce(OPERATORS[output.operator], (term for (term,) in events))
    if isinstance(total, float):
        return 0, 1, 0, 0, total
    high = total >> 64 if output.operator == "add" else not -(2**63) <= total < 2**63
    return 0, 1, high, total % 2**64, 0.0


def totals(outputs, earlier=None):
    cells = np.array([[cell(*pair) for pair in outputs.items()]], CELL)
    return (earlier or Totals()).plus(list(outputs), cells)


def run(job, count, so_far):
    arrays = dict(zip(job.plan.arrays, job.arrays))
    for stage in job.plan.stages:
        so_far = totals(interpret(stage.kernel, job.extent.scalars, arrays, count), so_far)
    return so_far


def execute(job, device, progress, first_piece):
    count = job.count
    progress.launches += 1
    while True:
        saved = [array.copy() for array in job.arrays]
        try:
            progress.totals = run(job, count, progress.totals)
            break
        except (Fault, Conflict, Refuted) as stop:
            for array, before in zip(job.arrays, saved):
                if array.flags.writeable:
                    array[...] = before
            if not isinstance(stop, Fault):
                raise Refuted(stop.array) if isinstance(stop, Conflict) else stop from None
            count, progress.faulted = stop.iteration, True
    progress.done = count


@contextlib.contextmanager
def interpreting():
    with mock.patch("liftgpu.guard.execute", execute):
        yield
