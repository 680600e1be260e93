"""A short job on `cpu`, worked out once so that it can run again at the cost of a native call.

It does what `execute` would, to the bit, or else nothing: a run that faults is undone, and is the
caller's to repeat the long way.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.codegen.effects import strided_axes
from liftgpu.ir.kernel import Output
from liftgpu.ir.types import Scalar
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.launch.chunks import is_one_chunk
from liftgpu.runtime.launch.launches import launches
from liftgpu.runtime.launch.outputs import Misspeculation, read_variables
from liftgpu.runtime.memory.job import Job, JobSizes, Usage, words_of
from liftgpu.runtime.memory.sharing import may_be_shared, owner_of
from liftgpu.runtime.memory.stores import store_changes
from liftgpu.runtime.memory.workspace import CELL, NO_FAULT, new_cells
from liftgpu.runtime.support.signals import Signals

_MOST_SAVED = 1 << 20  # bytes
_MOST_KEPT, _OWN_BYTES = 1 << 18, 4096  # with its cells and temporaries, and without
# A run has no safepoint. So it is for jobs that have taken no more than this many seconds, and
# loops that may not end get this many steps for each thread.
LONGEST, _STEPS = 0.03, 1 << 25
_MOST_POLLING = 1 << 15  # items

# In NumPy's ABI an array's pointer follows the object's header. `ctypes.data` takes 1 us more.
_word_at, _DATA = ctypes.c_size_t.from_address, object.__basicsize__
_probe = np.empty(1)
_AVAILABLE = _word_at(id(_probe) + _DATA).value == _probe.ctypes.data


def fits(extent: JobSizes, count: int, usage: Sequence[Usage]) -> bool:
    plan = extent.plan
    if plan.endless or plan.defers or plan.refers or any(x.home for x in usage) or not _AVAILABLE:
        return False
    if plan.polls and count * (extent.width if plan.parallel else 1) > _MOST_POLLING:
        return False
    return not plan.can_fault or sum(x.returned for x in usage) <= _MOST_SAVED


class _Scratch(NamedTuple):
    """The memory of one run at a time."""

    stages: list[list[tuple[bytes, bytes]]]  # what goes before and after the data, in each launch
    mark: memoryview
    claims: list[NDArray[Any]]
    slabs: list[NDArray[Any]]
    outputs: list[tuple[Sequence[Output], NDArray[Any]]]  # with their cells, by stage


class PreparedLaunch:
    """For any scalars that give the job's sizes, and any separate arrays that C can address."""

    @staticmethod
    def of(job: Job, cpu: Cpu) -> PreparedLaunch | None:
        if not (fits(job.extent, job.count, job.usage) and is_one_chunk(job, cpu)):
            return None
        direct = PreparedLaunch(job, cpu)
        return direct if direct.bytes <= _MOST_KEPT else None

    def __init__(self, job: Job, cpu: Cpu) -> None:
        plan = job.plan
        self._cpu = cpu
        self._launch, self._threads = cpu.native_run, cpu.threads
        self._programs = job.programs(cpu)
        self.math = {name: job.math[name] for name in plan.vector_math}
        steps = _STEPS * (cpu.threads if plan.parallel else 1) if plan.polls else None
        self._launches = list(launches(job, cpu, 0, job.count, steps))
        self.bytes = _OWN_BYTES + sum(
            x.claim_bytes + x.slab_bytes + CELL.itemsize * x.cells.stop for x in self._launches
        )
        self._idle: list[_Scratch] = []
        self.count = job.count
        self.launches = sum(len(x.arguments((), 0, ())) for x in self._launches)
        self._scalars = plan.interface.scalars
        self._widens = len(job.extent.words) > len(self._scalars) or any(
            type.high > 1 << 63 for type in plan.types
        )
        parts = list(zip(plan.interface.arrays, job.whole, job.extent.whole, strict=True))
        self._arrays = [(k, strided_axes(x.array), x.host.itemsize) for k, x, _ in parts]
        self._saved = [
            (
                k,
                _transposition(x.array.order),
                (x.written, *reach.across) if x.array.order else ...,
                x.overwritten and not plan.exits,
            )
            for k, x, reach in parts
            if x.is_written and plan.can_fault
        ]
        layout = "".join("d" if type(x) is float else "q" for x in job.extent.words)
        layout += "".join("Nq" + "q" * len(axes) for _, axes, _ in self._arrays)
        self._pack: Callable[..., bytes] = struct.Struct(layout).pack
        self._words = len(layout)

    def run(
        self, scalars: Sequence[Scalar], arrays: Sequence[NDArray[Any]], before: Mapping[str, Any]
    ) -> tuple[dict[str, Any], float] | None:
        """The variables that it changed and the kernels' seconds, if it ran."""
        saved, private = [], []
        for k, order, rows, overwritten in self._saved:
            if overwritten or not may_be_shared(owner_of(array := arrays[k])):
                view = (arrays[k].transpose(order) if order else arrays[k])[rows]
                saved.append((view, view.copy()))
            elif array.nbytes <= _MOST_SAVED and array.flags.c_contiguous and array.ndim:
                # An undo would lose what others write meanwhile, so the kernel gets a copy.
                private.append((array, (old := np.array(array)).copy(), old))
                arrays = (*arrays[:k], private[-1][1], *arrays[k + 1 :])
            else:
                return None
        words: list[Any] = [*map(scalars.__getitem__, self._scalars)]
        if self._widens:
            words = [word for scalar in words for word in words_of(scalar)]
        for k, axes, itemsize in self._arrays:
            words += _word_at(id(arrays[k]) + _DATA).value, 0
            for axis in axes:
                words.append(arrays[k].strides[axis] // itemsize)
        data, assigned = self._pack(*words), None
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = self._scratch()
        stages, mark, claims, _, outputs = scratch
        for buffer in claims:
            buffer.fill(0)
        try:
            start = perf_counter()
            for phases in stages:
                for head, tail in phases:
                    self._launch(head + data + tail, 1, self._threads)
                if mark[0] != NO_FAULT:
                    return None
            seconds = perf_counter() - start
            values = read_variables(outputs, before) if outputs else {}
            if private:
                with Signals():
                    for changes in private:
                        store_changes(*changes)
                    assigned = values
            assigned = values
        except Misspeculation:
            return None
        finally:  # which a signal's handler may bring about, as soon as the kernel returns
            if assigned is None and saved:
                _restore(saved)
        self._idle.append(scratch)
        return assigned, seconds

    def _scratch(self) -> _Scratch:
        status = new_cells(self._launches[-1].cells.stop - 1)
        scratch = _Scratch([], status[:1].view(np.uint32).data, [], [], [])
        for launch, program in zip(self._launches, self._programs, strict=True):
            needs, buffers = launch.needs, []
            for needed, size, kept in (
                (needs.claimed, launch.claim_bytes, scratch.claims),
                (needs.slab, launch.slab_bytes, scratch.slabs),
            ):
                if needed:
                    kept.append(np.empty(size, np.uint8))
                    buffers.append(kept[-1].ctypes.data)
            halves = partial(self._cpu.around, program, launch.items, launch.groups, self._words)
            scratch.stages.append([*map(halves, launch.arguments((), status.ctypes.data, buffers))])
            if needs.outputs:
                cells = status[launch.cells].reshape(launch.groups, needs.columns)
                scratch.outputs.append((needs.outputs, cells))
        return scratch


def _transposition(order: tuple[int, ...]) -> tuple[int, ...]:
    return order if order != tuple(range(len(order))) else ()


def _restore(saved: list[tuple[NDArray[Any], NDArray[Any]]]) -> None:
    with Signals():
        for view, rows in saved:
            view[...] = rows
