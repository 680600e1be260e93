"""Where a kernel's arrays are while it runs, and how a run that faulted is undone.

A workspace takes a run from `stage` to `release`, with a `commit` between if nothing faulted. After
`release` the host's arrays hold whole iterations only.
"""

from __future__ import annotations

import abc
import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.codegen.statements import strided_axes
from liftgpu.errors import DeviceError
from liftgpu.ir.kernel import Array
from liftgpu.runtime import transfer
from liftgpu.runtime.cpu import Cpu
from liftgpu.runtime.device import INTERRUPT_BYTES, Accelerator, Device
from liftgpu.runtime.job import Part
from liftgpu.runtime.pool import Lease
from liftgpu.runtime.sharing import has_other_writers, write_back

NO_FAULT = 0xFFFFFFFF
CELL = np.dtype([("key", "i8"), ("high", "i8"), ("low", "u8"), ("real", "f8")])
_PROTECTED_BYTES = 64 << 20


class LostResults(DeviceError):
    """A copy back failed part of the way, so no other device can take the run over."""


@dataclass
class Traffic:
    to_device: int = 0
    from_device: int = 0


def workspace(device: Device, traffic: Traffic) -> Workspace:
    if isinstance(device, Accelerator):
        return _Copies(device, traffic)
    assert isinstance(device, Cpu)
    return _InPlace(device)


class Workspace(abc.ABC):
    cells: NDArray[Any]  # the status, as `codegen.emit` describes it

    @abc.abstractmethod
    def stage(self, parts: list[Part], can_fault: bool) -> list[Any]:
        """Make the arrays ready, and return their arguments."""

    @abc.abstractmethod
    def status(self, outputs: int, can_fault: bool) -> Any:
        """Make the cells ready, and return their argument."""

    @abc.abstractmethod
    def interrupter(self) -> Callable[[], None]:
        """A function that makes the running kernel believe that its first iteration has faulted."""

    def collect(self) -> int:
        """Read the cells, and return the fault word."""
        return int(self.cells.view(np.uint32)[0])

    @abc.abstractmethod
    def commit(self) -> None:
        """Leave the run's results in the host's arrays."""

    @abc.abstractmethod
    def release(self) -> None:
        """End the run, and undo it if it was not committed."""

    def close(self) -> None:
        self.release()


class _InPlace(Workspace):
    """The kernel works on the caller's arrays. If it can fault, what it may write is saved.

    It works on a copy of an array that C cannot address, being unaligned or byte-swapped, and of
    one in which restoring what was saved could undo the writes of others.
    """

    def __init__(self, device: Cpu) -> None:
        self._device = device
        self._leases: list[Lease] = []
        self._to_commit: list[Callable[[], None]] = []
        self._to_undo: list[Callable[[], None]] = []

    def stage(self, parts: list[Part], can_fault: bool) -> list[Any]:
        arguments = []
        for part in parts:
            host, first = part.host, 0
            if not _addressable(host) or (can_fault and has_other_writers(part)):
                host, first = self._copy(host[part.touched], part.array), part.touched.start
                if part.is_written:
                    rows = host[part.written.start - first : part.written.stop - first]
                    before = self._copy(rows, part.array) if has_other_writers(part) else None
                    self._to_commit.append(partial(write_back, part, rows, before))
            elif can_fault and part.is_written:
                saved = self._copy(host[part.written], part.array)
                self._to_undo.append(partial(self._device.copy, host[part.written], saved))
            strides = [stride // host.itemsize for stride in host.strides]
            arguments += _arguments(part.array, host.ctypes.data, first, strides)
        return arguments

    def _copy(self, rows: NDArray[Any], array: Array) -> NDArray[Any]:
        self._leases.append(lease := self._device.pool.take(rows.nbytes))
        copy = np.ndarray(rows.shape, array.type.dtype, lease.buffer)
        self._device.copy(copy, rows)
        return copy

    def status(self, outputs: int, can_fault: bool) -> Any:
        self.cells = _cells(outputs)
        return self.cells.ctypes.data

    def interrupter(self) -> Callable[[], None]:
        return partial(self.cells.view(np.uint32)[:1].fill, 0)

    def commit(self) -> None:
        self._to_undo = []
        for action in self._to_commit:
            action()

    def release(self) -> None:
        for action in self._to_undo:
            action()
        self._to_commit, self._to_undo = [], []
        while self._leases:
            self._device.pool.give(self._leases.pop())


class _Copies(Workspace):
    """The rows that a run touches are packed on the device. The host's are the checkpoint."""

    def __init__(self, device: Accelerator, traffic: Traffic) -> None:
        self._device = device
        self._traffic = traffic
        self._leases: list[Lease] = []
        self._written: list[tuple[Part, Lease]] = []
        self._before: dict[Array, NDArray[Any]] = {}  # written rows as they were uploaded
        self._can_fault = False
        self._kept: dict[Array, tuple[slice, Lease]] = {}  # unchanged, so good for the next run

    def stage(self, parts: list[Part], can_fault: bool) -> list[Any]:
        arguments = []
        for part in parts:
            rows, lease = self._place(part)
            lengths = _distinct(part, rows).shape
            strides = [
                math.prod(lengths[k + 1 :]) * bool(s) for k, s in enumerate(part.host.strides)
            ]
            arguments += _arguments(part.array, lease.buffer, rows.start, strides)
        return arguments

    def _place(self, part: Part) -> tuple[slice, Lease]:
        rows = part.touched
        if kept := self._kept.get(part.array):
            if not part.is_written and kept[0].start <= rows.start and rows.stop <= kept[0].stop:
                return kept
            self._device.pool.give(self._kept.pop(part.array)[1])
        lease = self._device.pool.take(size := part.size(rows))
        if part.copy_in and not part.is_written:
            self._kept[part.array] = rows, lease
        else:
            self._leases.append(lease)
        if part.is_written:
            self._written.append((part, lease))
        if part.copy_in and size:
            packed = np.ascontiguousarray(_distinct(part, rows), part.array.type.dtype)
            if has_other_writers(part):
                packed = packed.copy()
                written = slice(part.written.start - rows.start, part.written.stop - rows.start)
                self._before[part.array] = packed[written]
            transfer.upload(self._device, lease.buffer, packed)
            self._traffic.to_device += size
        return rows, lease

    def status(self, outputs: int, can_fault: bool) -> Any:
        self.cells, self._can_fault = _cells(outputs), can_fault
        self._leases.append(
            lease := self._device.pool.take(max(self.cells.nbytes, INTERRUPT_BYTES))
        )
        if can_fault:
            transfer.upload(self._device, lease.buffer, self.cells[:1])
        return lease.buffer

    def interrupter(self) -> Callable[[], None]:
        return self._device.interrupter(self._leases[-1].buffer)

    def collect(self) -> int:
        skipped = not self._can_fault  # its fault word was never set
        if (cells := self.cells[skipped:]).size:
            transfer.download(self._device, cells, self._leases[-1].buffer, skipped * CELL.itemsize)
        return super().collect()

    def commit(self) -> None:
        """If the device fails meanwhile, the next one must be able to repeat the run.

        So what the run read before it wrote is replaced only once everything has arrived, unless
        that would take too much pinned memory.
        """
        updated = [part for part, _ in self._written if part.read_first]
        protected = sum(part.size(part.written) for part in updated) <= _PROTECTED_BYTES
        with contextlib.ExitStack() as stack:
            try:
                with self._device.active():  # so that the driver's errors become ours here
                    held = [self._fetch(*pair, stack, protected) for pair in self._written]
            except DeviceError as error:
                if protected:
                    raise
                what = f"The device `{self._device.name}` failed while updating arrays in place."
                raise LostResults(f"{what} {error}") from None
            for (part, _), rows in zip(self._written, held, strict=True):
                if rows is not None:
                    write_back(part, rows, self._before.get(part.array))

    def _fetch(
        self, part: Part, lease: Lease, stack: contextlib.ExitStack, protected: bool
    ) -> NDArray[Any] | None:
        """Download the written rows. Return them, unless they went into the array itself."""
        rows, dtype = part.host[part.written], part.array.type.dtype
        offset = part.size(slice(part.touched.start, part.written.start))
        if protected and part.read_first:
            memory = stack.enter_context(transfer.pinned(self._device, rows.nbytes))
            self._device.download(memory, lease.buffer, offset)
            packed = memory.view(dtype).reshape(rows.shape)
        else:
            direct = rows.flags.c_contiguous and rows.dtype == dtype
            direct = direct and part.array not in self._before
            packed = rows if direct else np.empty(rows.shape, dtype)
            transfer.download(self._device, packed, lease.buffer, offset)
        self._traffic.from_device += rows.nbytes
        return None if packed is rows else packed

    def release(self) -> None:
        self._written, self._before = [], {}
        while self._leases:
            self._device.pool.give(self._leases.pop())

    def close(self) -> None:
        self._leases += [self._kept.pop(array)[1] for array in list(self._kept)]
        self.release()


def _cells(outputs: int) -> NDArray[Any]:
    cells = np.empty(1 + outputs, CELL)
    cells["key"] = -1  # so the fault word has all its bits set
    return cells


def _arguments(array: Array, pointer: Any, first_row: int, strides: list[int]) -> list[Any]:
    """For rows that start at the pointer."""
    passed = len(strided_axes(array))
    return [pointer, -first_row * (strides[0] if passed else 1), *strides[:passed]]


def _addressable(host: NDArray[Any]) -> bool:
    flags = host.flags
    whole = flags.c_contiguous or not any(stride % host.itemsize for stride in host.strides)
    return whole and flags.aligned and host.dtype.isnative


def _distinct(part: Part, rows: slice) -> NDArray[Any]:
    """The rows, with one element along each axis of stride zero."""
    if all(part.host.strides):
        return part.host[rows]
    return part.host[rows][tuple(slice(None if stride else 1) for stride in part.host.strides)]
