"""A prepared launch on `cpu`, which works on the caller's arrays in place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.codegen.effects import strided_axes
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.launch.launch_list import NO_FAULT, LaunchList
from liftgpu.runtime.launch.outputs import read_variables
from liftgpu.runtime.launch.prepared import Box, PreparedLaunch, Result
from liftgpu.runtime.memory.buffer import Buffer
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.sharing import may_be_shared, owner_of
from liftgpu.runtime.memory.stores import store_changes
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.memory.undo_log import UndoLog
from liftgpu.runtime.support.addresses import DATA, word_at

_MOST_PRIVATE = 1 << 20  # bytes in an array that a kernel gets a copy of


class CpuLaunch(PreparedLaunch):
    """A launch for arrays that C can address."""

    def __init__(self, job: Job, cpu: Cpu) -> None:
        super().__init__(job, cpu)
        plan = job.plan
        parts = dict(zip(plan.interface.arrays, job.whole, strict=True))
        self.is_atomic = self.launches == 1 and not (plan.can_fault or self._has_buffers)
        self.depends_on_rows = plan.can_fault
        self._idle: list[LaunchList] = []
        self._arrays = [(k, strided_axes(x.array), x.host.itemsize) for k, x in parts.items()]
        written = zip(plan.interface.arrays, plan.footprints, strict=True)
        self._managed = [(k, bool(x.written)) for k, x in written if job.buffers[k]]
        # The rows that a fault has to undo, and whether a run is sure to store all their elements.
        self._saved = [
            (k, Box.of(x, x.written), x.overwritten and not plan.exits)
            for k, x in parts.items()
            if x.is_written and plan.can_fault
        ]

    def _run(
        self,
        words: list[Any],
        arrays: Sequence[NDArray[Any]],
        buffers: Sequence[Buffer | None],
        before: Mapping[str, Any],
    ) -> Result | None:
        traffic = None
        for k, is_written in self._managed:
            buffer = buffers[k]
            if buffer and buffer.fixed:
                return None
            if buffer and buffer.replicas:
                buffer.check_process()
                buffer.fetch(traffic := traffic or Traffic(), invalidate=is_written)
        undo_log, private = UndoLog() if self._saved else None, []
        try:
            for k, box, is_overwritten in self._saved:
                assert undo_log is not None
                array = arrays[k]
                if is_overwritten or not may_be_shared(owner_of(array)):
                    undo_log.save_view(self._device, box(array))
                elif array.nbytes <= _MOST_PRIVATE and array.flags.c_contiguous and array.ndim:
                    # An undo would lose what others write meanwhile, so the kernel gets a copy.
                    old = np.array(array)
                    private.append((array, copy := old.copy(), old))
                    arrays = (*arrays[:k], copy, *arrays[k + 1 :])
                else:
                    return None
            for k, axes, itemsize in self._arrays:
                words += word_at(id(arrays[k]) + DATA).value, 0
                for axis in axes:
                    words.append(arrays[k].strides[axis] // itemsize)
            try:
                launch_list = self._idle.pop()
            except IndexError:
                launch_list = self._launch_list()
            seconds = launch_list.run(words)
            if launch_list.status.words[0] != NO_FAULT:
                return None
            assigned = read_variables(launch_list.outputs, before) if self._has_outputs else {}
            for changes in private:
                store_changes(*changes)
            if undo_log is not None:
                undo_log.commit()
                undo_log = None
            self._idle.append(launch_list)
            return assigned, seconds, traffic
        finally:
            if undo_log is not None:
                undo_log.rollback()
