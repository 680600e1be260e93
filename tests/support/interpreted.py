"""The reference interpreter in the place of a device."""

import contextlib
import ctypes
import functools
from unittest import mock

import numpy as np

from liftgpu.codegen.dialects import C, header
from liftgpu.codegen.helpers import helpers_for
from liftgpu.ir.interpreter import Conflict, Fault, interpret
from liftgpu.ir.kernel import LastPrivate
from liftgpu.ir.operators import OPERATORS
from liftgpu.regions.entry import RegionEntry, RegionOutcome
from liftgpu.regions.queue import Queue
from liftgpu.runtime.devices import compiler, registry
from liftgpu.runtime.launch.launch_list import CELL
from liftgpu.runtime.launch.outputs import Misspeculation, Totals
from liftgpu.runtime.memory.in_place import InPlace


def cell(output, events):
    """From what the interpreter returns."""
    if isinstance(output, LastPrivate):
        offers = [
            (rank, -key if early else key, option, bits % 2**64, imaginary)
            for key, (rank, early, option, bits, imaginary) in enumerate(events, 1)
            if option >= 0
        ]
        return max(offers, default=(0, 0, 0, 0, 0.0))
    total = functools.reduce(OPERATORS[output.operator], (term for (term,) in events))
    if isinstance(total, float) and output.operator == "mul":
        sizes = np.abs(np.cumprod([1.0, *(x for (x,) in events if x and np.isfinite(x))]))
        return 0, 1, sizes.max().view(np.int64), sizes.min().view(np.int64), total
    if isinstance(total, float):
        return 0, 1, np.float64(total * 2.0**-64).view(np.int64), 0, total
    high = total >> 64 if output.operator == "add" else not -(2**63) <= total < 2**63
    return 0, 1, high, total % 2**64, 0.0


def totals(outputs, earlier=None, before=None):
    cells = np.array([[cell(*pair) for pair in outputs.items()]], CELL)
    return (earlier or Totals()).plus(list(outputs), cells, before)


@functools.cache
def _library_with(helper):
    code = f"void *const address = {helper};"
    source = header("c") + header("rounding") + helpers_for(code, C) + code
    return compiler.load(registry.find("cpu").compile(source, "exact"))


def compiled(extern):
    """The address of one of the helpers that kernels call, compiled by itself."""
    return ctypes.c_void_p.in_dll(_library_with(extern.helper), "address").value


def run(job, count, progress, backwards):
    so_far = progress.totals
    arrays = dict(zip(job.plan.arrays, job.arrays))
    for temporary in {x for stage in job.plan.stages for x in stage.kernel.temporaries}:
        shape = arrays[temporary.shadows].shape if temporary.shadows else count * temporary.width
        arrays[temporary.array] = np.zeros(shape, temporary.array.type.dtype)
    for stage in job.plan.stages:
        nest = stage.loops if backwards and not stage.kernel.find("scan") else ()
        so_far = totals(
            interpret(stage.kernel, job.sizes.scalars, arrays, count, nest, compiled),
            so_far,
            progress.variables,
        )
    return so_far


def execute(job, device, progress, first_chunk):
    """Parallel loops run backwards, so that a dependence shows where a race might not."""
    count, saved = job.count, [array.copy() for array in job.arrays]
    progress.launches += 1
    while True:
        try:
            deferred = run(job, count, progress, backwards=False).deferred
            if deferred is not None:
                count, progress.faulted = deferred, True
            break
        except Fault as fault:
            count, progress.faulted = fault.iteration, True
        except Conflict as conflict:
            raise Misspeculation(conflict.array) from None
        finally:
            for array, before in zip(job.arrays, saved):
                if array.flags.writeable:
                    array[...] = before
    progress.totals = run(job, count, progress, backwards=True)
    progress.done = count


def execute_in_a_step(job, device, progress, undo_log):
    InPlace(device, progress.traffic).reside(job.whole, undo_log)
    progress.launches += 1
    try:
        progress.totals = run(job, job.count, progress, backwards=True)
        progress.done = job.count
    except Fault:
        progress.faulted = True
    except Conflict as conflict:
        raise Misspeculation(conflict.array) from None


@contextlib.contextmanager
def interpreting_programs():
    """Host programs run, with each of their kernels interpreted as soon as it is launched."""
    with (
        mock.patch("liftgpu.entry.dispatcher.execute", execute),
        mock.patch("liftgpu.regions.queue.execute", execute_in_a_step),
        mock.patch.object(Queue, "offer", return_value=False),
    ):
        yield


@contextlib.contextmanager
def interpreting():
    regions = mock.patch.object(RegionEntry, "run", return_value=RegionOutcome.NEVER)
    with mock.patch("liftgpu.entry.dispatcher.execute", execute), regions:
        yield
