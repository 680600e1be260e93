"""The workspace of `cpu`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.kernel import Array
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.memory.job import ArraySlice
from liftgpu.runtime.memory.sharing import has_other_writers
from liftgpu.runtime.memory.stores import store
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.memory.undo_log import UndoLog
from liftgpu.runtime.memory.workspace import Workspace
from liftgpu.runtime.support.addresses import address_of
from liftgpu.runtime.support.pool import Lease


class InPlace(Workspace):
    """The kernel works on the caller's arrays. If it can fault, what it may write is saved.

    It works on a copy of an array that C cannot address, being unaligned or byte-swapped, and of
    one in which restoring what was saved could undo the writes of others.
    """

    def __init__(self, device: Cpu, traffic: Traffic) -> None:
        self._traffic = traffic
        self._device = device
        self._leases: list[Lease] = []
        self._to_commit: list[Callable[[], None]] = []
        self._undo_log = UndoLog()

    def stage(self, parts: list[ArraySlice], undoable: bool) -> list[Any]:
        self.reside(parts, None)
        arguments = []
        for part in parts:
            host, first, may_be_shared = part.host, 0, has_other_writers(part)
            if needs_copy(part, undoable):
                make = self._copy if part.copy_in else self._blank
                host, first = make(host[part.touched], part.array), part.touched.start
                if part.is_written:
                    rows = host[part.written.start - first : part.written.stop - first]
                    before = self._copy(rows, part.array) if may_be_shared else None
                    self._to_commit.append(partial(store, part.host[part.written], rows, before))
            elif undoable and part.is_written:
                self._undo_log.save_view(self._device, host[part.written])
            strides = [stride // host.itemsize for stride in host.strides]
            arguments += part.arguments(address_of(host), first, strides)
        return arguments

    def reside(self, parts: list[ArraySlice], undo_log: UndoLog | None) -> None:
        for part in parts:
            if part.buffer:
                part.buffer.fetch(self._traffic, invalidate=part.is_written)
            if undo_log is not None and part.is_written:
                undo_log.save_rows(self._device, part.host, part.written)

    def arguments(self, part: ArraySlice) -> list[Any]:
        strides = [stride // part.host.itemsize for stride in part.host.strides]
        return part.arguments(address_of(part.host), 0, strides)

    def _blank(self, rows: NDArray[Any], array: Array) -> NDArray[Any]:
        self._leases.append(lease := self._device.pool.take(rows.nbytes))
        return np.ndarray(rows.shape, array.type.dtype, lease.buffer)

    def _copy(self, rows: NDArray[Any], array: Array) -> NDArray[Any]:
        self._device.copy_array(copy := self._blank(rows, array), rows)
        return copy

    def commit(self) -> None:
        self._undo_log.commit()
        for action in self._to_commit:
            action()

    def release(self) -> None:
        self._undo_log.rollback()
        self._to_commit = []
        while self._leases:
            self._device.pool.give(self._leases.pop())


def needs_copy(part: ArraySlice, undoable: bool) -> bool:
    return not is_addressable(part.host) or (undoable and has_other_writers(part, may_stop=True))


def is_addressable(host: NDArray[Any]) -> bool:
    flags = host.flags
    whole = flags.c_contiguous or not any(stride % host.itemsize for stride in host.strides)
    return whole and flags.aligned and host.dtype.isnative
