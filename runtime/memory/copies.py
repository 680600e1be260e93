"""The workspace of a device that has memory of its own."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.clock import perf_counter
from liftgpu.ir.kernel import Array
from liftgpu.runtime.devices import transfer
from liftgpu.runtime.devices.device import Accelerator
from liftgpu.runtime.memory import resident
from liftgpu.runtime.memory.job import ArraySlice
from liftgpu.runtime.memory.sharing import has_other_writers
from liftgpu.runtime.memory.staging import Staging
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.memory.undo_log import UndoLog
from liftgpu.runtime.memory.workspace import Workspace
from liftgpu.runtime.support.pool import Lease


class _Kept(NamedTuple):
    rows: slice
    box: object
    lease: Lease


class Copies(Workspace):
    """The rows that a run touches are packed on the device. The host's are the checkpoint.

    An array that has a buffer is worked on there, and saved on the device to undo a run.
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
        self._undo_log = UndoLog()
        self._staging = Staging()
        self._kept: dict[Array, _Kept] = {}  # unchanged, so good for the next run

    def stage(self, parts: list[ArraySlice], undoable: bool) -> list[Any]:
        self.reside([part for part in parts if part.buffer], self._undo_log, undoable)
        arguments = []
        for part in parts:
            if part.buffer:
                arguments += self.arguments(part)
                continue
            rows, lease = self._place(part)
            arguments += packed_arguments(part, rows, self._device.pointer(lease.buffer))
        return arguments

    def reside(
        self, parts: list[ArraySlice], undo_log: UndoLog | None, undoable: bool = True
    ) -> None:
        for part in parts:
            assert part.buffer
            part.buffer.move(self._device, self._traffic)
        resident.stage([(self._device, part) for part in parts], self._traffic, undo_log, undoable)

    def arguments(self, part: ArraySlice) -> list[Any]:
        return resident.arguments(self._device, part)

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
            self._traffic.count(self._device, start, sent=size)
        return rows, lease

    def _place_sparsely(self, part: ArraySlice) -> Lease:
        """The buffer has room for the gaps, since the kernel's subscripts count them."""
        self._leases.append(lease := self._device.pool.take(part.size(part.touched)))
        rows, start = part.host[part.touched][:: part.step], perf_counter()
        may_be_shared = has_other_writers(part)
        packed = np.array(rows, part.array.type.dtype, order="C")
        if packed.size:
            self._device.upload_rows(lease.buffer, packed, part.step)
            self._traffic.count(self._device, start, sent=packed.nbytes)
        if part.is_written:
            self._sparse.append((part._replace(host=rows), lease))
        if may_be_shared:
            self._before[part.array] = packed
        return lease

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
        self._undo_log.commit()

    def _count_time(self, start: float) -> None:
        if self._written or self._sparse:
            self._traffic.seconds_out += perf_counter() - start

    def release(self) -> None:
        self._written, self._sparse, self._before = [], [], {}
        self._staging.close()
        self._undo_log.rollback()
        while self._leases:
            self._device.pool.give(self._leases.pop())

    def close(self) -> None:
        self._leases += [self._kept.pop(array).lease for array in list(self._kept)]
        self.release()


def packed_arguments(part: ArraySlice, rows: slice, pointer: Any) -> list[Any]:
    """Return a kernel's arguments for these rows, packed in C's order."""
    lengths = distinct(part, rows).shape
    strides = [math.prod(lengths[k + 1 :]) if s else 0 for k, s in enumerate(part.host.strides)]
    return part.arguments(pointer, rows.start, strides)


def distinct(part: ArraySlice, rows: slice) -> NDArray[Any]:
    """The rows, with one element along each axis of stride zero."""
    if all(part.host.strides):
        return part.host[rows]
    return part.host[rows][tuple(slice(None if stride else 1) for stride in part.host.strides)]
