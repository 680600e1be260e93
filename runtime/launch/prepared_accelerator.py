"""A prepared launch on a device with memory of its own.

Arrays that have buffers are used where they lie. The rows of the host's small arrays go to and from
memory that the launch keeps on the device.
"""

from __future__ import annotations

import contextlib
import math
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.clock import perf_counter
from liftgpu.errors import DeviceError
from liftgpu.runtime.devices.device import Accelerator, Copy
from liftgpu.runtime.launch.launch_list import NO_FAULT, LaunchList
from liftgpu.runtime.launch.outputs import read_variables
from liftgpu.runtime.launch.prepared import Box, PreparedLaunch, Result
from liftgpu.runtime.launch.runner import must_be_undoable
from liftgpu.runtime.memory import resident
from liftgpu.runtime.memory.buffer import Buffer
from liftgpu.runtime.memory.job import ArraySlice, Job
from liftgpu.runtime.memory.sharing import leaves_elements, may_be_shared, owner_of
from liftgpu.runtime.memory.stores import store
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.memory.undo_log import UndoLog
from liftgpu.runtime.support.addresses import DATA, word_at
from liftgpu.runtime.support.pool import Lease

_MOST_SPARE = 1 << 20  # bytes of a buffer for whose checkpoint the launch keeps memory
_LEAST_BYTES = 1 << 14  # that a launch counts as keeping, so that a cache holds few allocations
_MOST_READY = 64  # entries in a buffer's `ready`
_WORTH_TIMING = 60e-6  # seconds of kernels, beside which the device's own clock costs little
_NO_COPIES: tuple[list[Copy], list[Copy]] = [], []


class _HostArray:
    """How the touched rows of one of the host's arrays cross, packed in C's order."""

    def __init__(self, part: ArraySlice) -> None:
        rows, top = part.host[part.touched], part.touched.start
        strides = [math.prod(rows.shape[axis + 1 :]) for axis in range(rows.ndim)]
        self.rows = Box.of(part, part.touched)
        self.size = rows.nbytes
        self.words = part.arguments(None, top, strides)[1:]  # those after the pointer
        self.is_sent = part.copy_in and rows.size > 0
        self.written = slice(part.written.start - top, part.written.stop - top)  # among the rows
        self.offset = rows[: self.written.start].nbytes
        self.results = (rows[self.written].shape, rows.dtype) if part.is_written else None
        self.leaves_elements = leaves_elements(part)


class _Memory(NamedTuple):
    """What one run at a time needs. The keys are the arrays' numbers."""

    launch_list: LaunchList
    undo_log: UndoLog
    leases: dict[int, Lease]  # for the rows of a host's array, or the checkpoint of a buffer
    words: dict[int, list[Any]]  # the arguments of the host's arrays
    results: dict[int, NDArray[Any]]  # where their written rows wait until all have arrived
    downloads: list[Copy]  # to there


class AcceleratorLaunch(PreparedLaunch):
    """A launch for arrays whose buffers have the residencies that the job's had."""

    is_atomic = False
    depends_on_rows = True
    _device: Accelerator

    def __init__(self, job: Job, device: Accelerator) -> None:
        super().__init__(job, device)
        self._sizes = job.sizes
        self._is_vast = job.is_vast
        self._is_undoable = must_be_undoable(job, device, job.whole)
        self._numbers = job.plan.interface.arrays
        parts = dict(zip(self._numbers, job.whole, strict=True))
        self._on_host = {k: _HostArray(part) for k, part in parts.items() if not part.buffer}
        self._is_shared = job.home is not None  # with another library
        written = {k: part.size(part.written) for k, part in parts.items() if part.is_written}
        self._sent = sum(x.size for x in self._on_host.values() if x.is_sent)
        self._returned = sum(written.get(k, 0) for k in self._on_host)
        self._needed = {k: x.size for k, x in self._on_host.items()}  # bytes of `_Memory.leases`
        for k, size in written.items() if self._is_undoable else ():
            if parts[k].buffer and size <= _MOST_SPARE:
                self._needed[k] = size
        self.bytes += max(sum(self._needed.values()) + self._returned, _LEAST_BYTES)
        self._is_long = True  # as far as its last run tells
        self._key = object()  # stands for it in a buffer's `ready`
        self._idle: list[_Memory] = []
        self._process = os.getpid()
        weakref.finalize(self, _free, device, self._idle, self._process).atexit = False
        device.pool.lend_to(self)

    def give_back(self) -> None:
        _free(self._device, self._idle, self._process)

    def _run(
        self,
        words: list[Any],
        arrays: Sequence[NDArray[Any]],
        buffers: Sequence[Buffer | None],
        before: Mapping[str, Any],
    ) -> Result | None:
        if self._process != os.getpid():
            return None
        with self._device.active():
            try:
                memory = self._idle.pop()
            except IndexError:
                memory = self._allocate()
            launch_list, traffic, is_logged = memory.launch_list, None, self._is_undoable
            try:
                data = self._find(words, arrays, buffers, memory, self._is_undoable)
                if data is None:
                    traffic, is_logged = Traffic(), True
                    if not self._stage(arrays, buffers, memory.undo_log, traffic):
                        return None
                    data = self._find(words, arrays, buffers, memory, saves=False)
                    assert data is not None
                if self._on_host:
                    traffic = traffic or Traffic()
                    seconds, stores = self._run_with_copies(data, arrays, memory, traffic)
                else:
                    seconds, stores = (
                        launch_list.run(data, None if self._is_long else _NO_COPIES),
                        [],
                    )
                    self._is_long = seconds > _WORTH_TIMING
                if launch_list.status.words[0] != NO_FAULT:
                    return None
                assigned = read_variables(launch_list.outputs, before) if self._has_outputs else {}
                for target, results, old in stores:
                    store(target, results, old)
                if is_logged:
                    memory.undo_log.commit()
                    is_logged = False
                return assigned, seconds, traffic
            finally:
                try:
                    if is_logged:
                        memory.undo_log.rollback()
                finally:
                    if launch_list.status.words[0] == NO_FAULT:
                        self._idle.append(memory)
                    else:
                        _free(self._device, [memory], self._process)

    def _find(
        self,
        words: list[Any],
        arrays: Sequence[NDArray[Any]],
        buffers: Sequence[Buffer | None],
        memory: _Memory,
        saves: bool,
    ) -> list[Any] | None:
        """Return the words and the arrays' arguments, if the buffers are as `_stage` left them.

        If it `saves`, what the run will write there goes into the undo log.
        """
        data, writes = words.copy(), []
        for number in self._numbers:
            view, buffer = arrays[number], buffers[number]
            if not buffer:
                data += memory.words[number]
                continue
            ready = buffer.ready.get(
                (self._key, number, word_at(id(view) + DATA).value, view.strides)
            )
            if not ready:
                return None
            data += ready[0]
            if saves and ready[1]:
                writes.append((buffer.replicas[self._device], ready[1], memory.leases.get(number)))
        if self._is_shared:
            self._device.wait_for_others()
        for replica, written, spare in writes:
            memory.undo_log.copy(replica, written, spare)
        return data

    def _stage(
        self,
        arrays: Sequence[NDArray[Any]],
        buffers: Sequence[Buffer | None],
        undo_log: UndoLog,
        traffic: Traffic,
    ) -> bool:
        """Get the buffers ready as `execute` would, unless they are not for this launch."""
        job, device = Job(self._sizes, arrays, buffers), self._device
        parts = {k: x for k, x in zip(self._numbers, job.whole, strict=True) if x.buffer}
        used = {k: x.buffer for k, x in parts.items() if x.buffer}
        if job.is_vast != self._is_vast or job.home is not (device if self._is_shared else None):
            return False
        for buffer in used.values():
            if buffer.loans:
                return False
            buffer.check_process()
            buffer.wait_for_others()
            buffer.move(device, traffic)
            if len(buffer.ready) > _MOST_READY:
                buffer.ready.clear()
        resident.stage([(device, x) for x in parts.values()], traffic, undo_log, self._is_undoable)
        for number, part in parts.items():
            view, buffer = arrays[number], used[number]
            key = self._key, number, view.ctypes.data, view.strides
            buffer.ready[key] = (
                resident.arguments(device, part),
                buffer.span(part.host[part.written]),
            )
        return True

    def _run_with_copies(
        self, words: list[Any], arrays: Sequence[NDArray[Any]], memory: _Memory, traffic: Traffic
    ) -> tuple[float, list[tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]]]:
        """Return the kernels' seconds, and the arguments with which to `store` each result."""
        start, uploads, stores = perf_counter(), [], []
        for number, host in self._on_host.items():
            rows, old = host.rows(arrays[number]), None
            if host.is_sent:
                packed = np.ascontiguousarray(rows)
                if host.leaves_elements and may_be_shared(owner_of(rows)):
                    packed = packed.copy()
                    old = packed[host.written]
                uploads.append((memory.leases[number].buffer, packed.ravel().view(np.uint8), 0))
            if host.results:
                stores.append((rows[host.written], memory.results[number], old))
        seconds = memory.launch_list.run(words, (uploads, memory.downloads))
        each = max(perf_counter() - start - seconds, 0.0) / max(self._sent + self._returned, 1)
        traffic.to_device += self._sent
        traffic.from_device += self._returned
        traffic.seconds_in += each * self._sent
        traffic.seconds_out += each * self._returned
        return seconds, stores

    def _allocate(self) -> _Memory:
        memory = _Memory(self._launch_list(), UndoLog(), {}, {}, {}, [])
        try:
            for number, size in self._needed.items():
                memory.leases[number] = memory.launch_list.temporary(size)
        except DeviceError:
            _free(self._device, [memory], self._process)
            raise
        for number, host in self._on_host.items():
            buffer = memory.leases[number].buffer
            memory.words[number] = [self._device.pointer(buffer), *host.words]
            if host.results:
                results = memory.results[number] = np.empty(*host.results)
                memory.downloads.append((buffer, results.ravel().view(np.uint8), host.offset))
        return memory


def _free(device: Accelerator, memories: list[_Memory], process: int) -> None:
    """Empty the list, from which other threads may be taking too."""
    if memories and process == os.getpid():
        with contextlib.suppress(DeviceError, IndexError), device.active():
            while True:
                launch_list = memories.pop().launch_list
                launch_list.close()
                launch_list.status.close()
