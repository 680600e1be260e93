"""The workspace of a device that has memory of its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.kernel import Array
from liftgpu.runtime.devices import transfer
from liftgpu.runtime.devices.device import INTERRUPT_BYTES, Accelerator
from liftgpu.runtime.memory.job import ArraySlice
from liftgpu.runtime.memory.mirror import Traffic
from liftgpu.runtime.memory.sharing import has_other_writers
from liftgpu.runtime.memory.staging import Staging
from liftgpu.runtime.memory.undo_log import UndoLog
from liftgpu.runtime.memory.workspace import CELL, Workspace, array_arguments, new_cells
from liftgpu.runtime.support.pool import Lease


class _Kept(NamedTuple):
    rows: slice
    box: object
    lease: Lease


class Copies(Workspace):
    """The rows that a run touches are packed on the device. The host's are the checkpoint.

    An array that has a mirror is worked on there, and saved on the device to undo a run.
    """

    def __init__(self, device: Accelerator, traffic: Traffic, lender: Copies | None = None) -> None:
        """What the `lender` keeps is used as it is."""
        self._borrowed = dict(lender._kept) if lender else {}
        self._device = device
        self._traffic = traffic
        self._leases: list[Lease] = []
        self._written: list[tuple[ArraySlice, Lease]] = []
        self._before: dict[Array, NDArray[Any]] = {}  # written rows as they were uploaded
        self._sparse: list[tuple[ArraySlice, Lease]] = []  # written too, and cut down to their rows
        self._can_fault = False
        self._status: Any = None
        self._undo_log = UndoLog(device)
        self._staging = Staging()
        self._is_committed = False
        self._kept: dict[Array, _Kept] = {}  # unchanged, so good for the next run

    def stage(self, parts: list[ArraySlice], undoable: bool) -> list[Any]:
        for part in parts:
            if part.mirror:
                part.mirror.move(self._device, self._traffic)
                if undoable or not part.mirror.dirty:  # in which case nothing has to be copied
                    self._undo_log.save(part)
        self.reside([part for part in parts if part.mirror], None)
        arguments = []
        for part in parts:
            if part.mirror:
                arguments += self.arguments(part)
                continue
            rows, lease = self._place(part)
            lengths = distinct(part, rows).shape
            strides = [
                math.prod(lengths[k + 1 :]) * bool(s) for k, s in enumerate(part.host.strides)
            ]
            arguments += array_arguments(
                part.array, lease.buffer, (part.top + rows.start, *part.origin), strides
            )
        return arguments

    def reside(self, parts: list[ArraySlice], undo_log: UndoLog | None) -> None:
        for part in parts:
            assert part.mirror
            part.mirror.move(self._device, self._traffic)
            if undo_log is not None:
                undo_log.save(part)
        # Where views overlap, what one reads is sent before another says it will be overwritten.
        for part in sorted(parts, key=lambda part: not part.copy_in):
            assert part.mirror
            part.mirror.stage(part, self._traffic)

    def arguments(self, part: ArraySlice) -> list[Any]:
        assert part.mirror
        size, offset = part.host.itemsize, part.host.ctypes.data - part.mirror.start
        strides = [stride // size for stride in part.host.strides]
        pointer, start, *rest = array_arguments(
            part.array, part.mirror.buffer, (0, *part.origin), strides
        )
        return [pointer, start + offset // size, *rest]

    def _place(self, part: ArraySlice) -> tuple[slice, Lease]:
        rows = part.touched
        box = (part.origin, part.host.shape)
        if part.step > 1 and all(part.host.strides):
            return rows, self._place_sparsely(part)
        for kept in (self._borrowed.get(part.array), self._kept.get(part.array)):
            inside = kept and kept.rows.start <= rows.start and rows.stop <= kept.rows.stop
            if kept and inside and kept.box == box and not part.is_written:
                return kept.rows, kept.lease
        if part.array in self._kept:
            self._device.pool.give(self._kept.pop(part.array).lease)
        lease = self._device.pool.take(size := part.size(rows))
        if part.copy_in and not part.is_written:
            self._kept[part.array] = _Kept(rows, box, lease)
        else:
            self._leases.append(lease)
        if part.is_written:
            self._written.append((part, lease))
        if part.copy_in and size:
            start, may_be_shared = perf_counter(), has_other_writers(part)
            packed = np.ascontiguousarray(distinct(part, rows), part.array.type.dtype)
            if may_be_shared:
                packed = packed.copy()
                written = slice(part.written.start - rows.start, part.written.stop - rows.start)
                self._before[part.array] = packed[written]
            transfer.upload(self._device, lease.buffer, packed)
            self._traffic.to_device += size
            self._traffic.seconds_in += perf_counter() - start
        return rows, lease

    def _place_sparsely(self, part: ArraySlice) -> Lease:
        """The buffer has room for the gaps, since the kernel's subscripts count them."""
        self._leases.append(lease := self._device.pool.take(part.size(part.touched)))
        rows, start = part.host[part.touched][:: part.step], perf_counter()
        may_be_shared = has_other_writers(part)
        packed = np.array(rows, part.array.type.dtype, order="C")
        if packed.size:
            self._device.upload_rows(lease.buffer, packed, part.step)
            self._traffic.to_device += packed.nbytes
            self._traffic.seconds_in += perf_counter() - start
        if part.is_written:
            self._sparse.append((part._replace(host=rows), lease))
        if may_be_shared:
            self._before[part.array] = packed
        return lease

    def status(self, outputs: int, can_fault: bool) -> Any:
        self.cells, self._can_fault = new_cells(outputs), can_fault
        self._status = self.temporary(max(self.cells.nbytes, INTERRUPT_BYTES), zeroed=False)
        if can_fault:
            transfer.upload(self._device, self._status, self.cells[:1])
        return self._status

    def temporary(self, size: int, zeroed: bool) -> Any:
        self._leases.append(lease := self._device.pool.take(size))
        if zeroed and size:
            self._device.clear(lease.buffer, size)
        return lease.buffer

    def clear_faults(self) -> None:
        super().clear_faults()
        transfer.upload(self._device, self._status, self.cells[:1])

    def interrupter(self) -> Callable[[], None]:
        return self._device.interrupter(self._status)

    def collect(self) -> int:
        skipped = not self._can_fault  # its fault word was never set
        if (cells := self.cells[skipped:]).size:
            transfer.download(self._device, cells, self._status, skipped * CELL.itemsize)
        return super().collect()

    def retrieve(self, is_final: bool) -> None:
        start = perf_counter()
        for part, lease in self._written:
            self._download(part, lease, is_final)
        for part, lease in self._sparse:
            rows = np.empty(part.host.shape, part.array.type.dtype)
            self._device.download_rows(rows, lease.buffer, part.step)
            self._staging.add(part.host, rows, self._before.get(part.array))
            self._traffic.from_device += rows.nbytes
        self._count_time(start)

    def _download(self, part: ArraySlice, lease: Lease, is_final: bool) -> None:
        """Rows that a repeated run would overwrite without reading them need no staging."""
        rows = part.host[part.written]
        offset = part.size(slice(part.touched.start, part.written.start))
        is_expendable = is_final and not (part.copy_in or part.shared)
        if is_expendable and rows.flags.c_contiguous and rows.dtype.isnative:
            transfer.download(self._device, rows, lease.buffer, offset)
        else:
            before = self._before.get(part.array)
            self._staging.download(self._device, rows, lease.buffer, offset, before)
        self._traffic.from_device += rows.nbytes

    def commit(self) -> None:
        start = perf_counter()
        self._staging.store()
        self._count_time(start)
        self._is_committed = True

    def _count_time(self, start: float) -> None:
        if self._written or self._sparse:
            self._traffic.seconds_out += perf_counter() - start

    def release(self) -> None:
        self._written, self._sparse, self._before = [], [], {}
        self._staging.close()
        is_committed, self._is_committed = self._is_committed, False
        if is_committed:
            self._undo_log.forget()
        else:
            self._undo_log.undo()
        while self._leases:
            self._device.pool.give(self._leases.pop())

    def close(self) -> None:
        self._leases += [self._kept.pop(array).lease for array in list(self._kept)]
        self.release()


def distinct(part: ArraySlice, rows: slice) -> NDArray[Any]:
    """The rows, with one element along each axis of stride zero."""
    if all(part.host.strides):
        return part.host[rows]
    return part.host[rows][tuple(slice(None if stride else 1) for stride in part.host.strides)]
