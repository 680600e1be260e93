"""Where a kernel's arrays are while it runs, and how a run that faulted is undone.

A workspace takes a run through `stage`, `launch` and then either `commit` or `undo`. After either,
the host's arrays hold whole iterations only.
"""

from __future__ import annotations

import abc
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.codegen.statements import strided_axes
from liftgpu.errors import DeviceError
from liftgpu.ir.kernel import Array
from liftgpu.runtime.cpu import Cpu
from liftgpu.runtime.device import Accelerator, Device
from liftgpu.runtime.plan import Part
from liftgpu.runtime.pool import Lease

NO_FAULT = 0xFFFFFFFF
CELL = np.dtype([("key", "i8"), ("high", "i8"), ("low", "u8"), ("real", "f8")])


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
    @abc.abstractmethod
    def stage(self, parts: list[Part], can_fault: bool) -> list[Any]:
        """Make the arrays ready, and return their arguments."""

    @abc.abstractmethod
    def status(self, cells: NDArray[Any]) -> Any:
        """The argument through which the kernel reports into `cells`."""

    @abc.abstractmethod
    def collect(self, cells: NDArray[Any]) -> None: ...

    @abc.abstractmethod
    def commit(self) -> None: ...

    @abc.abstractmethod
    def undo(self) -> None:
        """Does nothing after `commit`."""

    @abc.abstractmethod
    def close(self) -> None: ...


class _InPlace(Workspace):
    """The kernel works on the caller's arrays. If it can fault, what it may write is saved."""

    def __init__(self, device: Cpu) -> None:
        self._device = device
        self._saved: list[tuple[NDArray[Any], NDArray[Any], Lease]] = []

    def stage(self, parts: list[Part], can_fault: bool) -> list[Any]:
        arguments = []
        for part in parts:
            host = part.host
            strides = [stride // host.itemsize for stride in host.strides]
            arguments += [host.ctypes.data, 0, *strides[: len(strided_axes(part.array))]]
            if can_fault and (rows := host[part.written]).size:
                lease = self._device.pool.take(rows.nbytes)
                copy = np.ndarray(rows.shape, rows.dtype, lease.buffer)
                self._device.copy(copy, rows)
                self._saved.append((rows, copy, lease))
        return arguments

    def status(self, cells: NDArray[Any]) -> Any:
        return cells.ctypes.data

    def collect(self, cells: NDArray[Any]) -> None:
        pass

    def commit(self) -> None:
        saved, self._saved = self._saved, []
        for _, _, lease in saved:
            self._device.pool.give(lease)

    def undo(self) -> None:
        for rows, copy, _ in self._saved:
            self._device.copy(rows, copy)
        self.commit()

    def close(self) -> None:
        self.undo()


class _Copies(Workspace):
    """The rows that a run touches are packed on the device. The host's are the checkpoint."""

    def __init__(self, device: Accelerator, traffic: Traffic) -> None:
        self._device = device
        self._traffic = traffic
        self._unchanged: dict[Array, tuple[slice, Lease]] = {}  # kept for the next run
        self._changed: list[tuple[Part, Lease]] = []
        self._status: list[Lease] = []  # and whatever else one run needs

    def stage(self, parts: list[Part], can_fault: bool) -> list[Any]:
        arguments = []
        for part in parts:
            rows, lease = self._place(part)
            lengths = _packed(part, rows).shape
            strides = [
                math.prod(lengths[k + 1 :]) * bool(s) for k, s in enumerate(part.host.strides)
            ]
            if part.array.dense:
                strides[-1] = 1
            offset = -rows.start * strides[0]
            arguments += [lease.buffer, offset, *strides[: len(strided_axes(part.array))]]
        return arguments

    def _place(self, part: Part) -> tuple[slice, Lease]:
        rows = part.touched
        if kept := self._unchanged.get(part.array):
            if (
                part.written.stop <= part.written.start
                and kept[0].start <= rows.start <= rows.stop <= kept[0].stop
            ):
                return kept
            self._device.pool.give(self._unchanged.pop(part.array)[1])
        lease = self._device.pool.take(part.size(rows))
        if part.written.stop > part.written.start:
            self._changed.append((part, lease))
        elif part.copy_in:
            self._unchanged[part.array] = rows, lease
        else:
            self._status.append(lease)
        if part.copy_in and part.size(rows):
            self._device.upload(lease.buffer, _bytes(np.ascontiguousarray(_packed(part, rows))))
            self._traffic.to_device += part.size(rows)
        return rows, lease

    def status(self, cells: NDArray[Any]) -> Any:
        self._status.append(lease := self._device.pool.take(cells.nbytes))
        if cells.size:
            self._device.upload(lease.buffer, _bytes(cells[:1]))
        return lease.buffer

    def collect(self, cells: NDArray[Any]) -> None:
        if cells.size:
            self._device.download(_bytes(cells), self._status[-1].buffer, 0)

    def commit(self) -> None:
        try:
            with self._device.active():
                for part, lease in self._changed:
                    self._copy_out(part, lease)
        except DeviceError as error:
            raise LostResults(
                f"{self._device.name} failed while its results were being copied back. {error}"
            ) from None
        self.undo()

    def _copy_out(self, part: Part, lease: Lease) -> None:
        rows = part.host[part.written]
        if not rows.size:
            return
        packed = rows if rows.flags.c_contiguous else np.empty(rows.shape, rows.dtype)
        offset = part.size(slice(part.touched.start, part.written.start))
        self._device.download(_bytes(packed), lease.buffer, offset)
        if packed is not rows:
            np.copyto(rows, packed)
        self._traffic.from_device += rows.nbytes

    def undo(self) -> None:
        leases = [*self._status, *(lease for _, lease in self._changed)]
        self._status, self._changed = [], []
        for lease in leases:
            self._device.pool.give(lease)

    def close(self) -> None:
        self._status += [lease for _, lease in self._unchanged.values()]
        self._unchanged.clear()
        self.undo()


def _packed(part: Part, rows: slice) -> NDArray[Any]:
    """The rows, with one element along each axis of stride zero."""
    once = tuple(slice(None) if stride else slice(1) for stride in part.host.strides)
    return part.host[rows][once]


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(array).reshape(-1).view(np.uint8)
