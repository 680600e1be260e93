"""An array that several devices work on from one kernel to the next.

Each device has a *replica* of the bytes that it has needed. Every byte's newest value is *dirty* in
one replica, or else still in the host's array, which is not written until the end. A device is sent
only what it lacks, so the steps of a stencil exchange their halos and nothing more.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from liftgpu.runtime.devices import transfer
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.memory.job import ArraySlice
from liftgpu.runtime.memory.mirror import NOTHING, Traffic, hull
from liftgpu.runtime.memory.staging import Staging
from liftgpu.runtime.memory.workspace import array_arguments
from liftgpu.runtime.support.intervals import Intervals
from liftgpu.runtime.support.pool import Lease

_ALIGNMENT = 256
_EMPTY = Intervals()

_Bytes = NDArray[np.uint8]


class _Replica:
    """Its buffer holds a `window` of the array. On `cpu` that is host memory of its own."""

    def __init__(self, device: Device, traffic: Traffic) -> None:
        self.valid = self.dirty = _EMPTY
        self.window = NOTHING
        self.lease: Lease | None = None
        self._device = device
        self._traffic = traffic
        self._kept = _EMPTY  # what was dirty at the checkpoint
        self._unsaved = _EMPTY  # and has not been copied since
        self._saved: list[tuple[range, Lease]] = []

    def cover(self, span: range) -> None:
        window = hull(self.window, range(span.start - span.start % _ALIGNMENT, span.stop))
        if window != self.window:
            with self._device.active():
                lease = self._device.pool.take(len(window))
                if old := self.lease:
                    self._copy(lease, self.window.start - window.start, old, 0, len(self.window))
                    self._device.pool.give(old)
            self.window, self.lease = window, lease

    def _copy(self, target: Lease, at: int, source: Lease, offset: int, size: int) -> None:
        if isinstance(self._device, Accelerator):
            self._device.copy(target.buffer, at, source.buffer, offset, size)
        else:
            transfer.copy(target.buffer[at : at + size], source.buffer[offset : offset + size])

    @contextlib.contextmanager
    def _at(self, span: range) -> Iterator[tuple[Lease, int]]:
        assert self.lease
        with self._device.active():
            yield self.lease, span.start - self.window.start

    def put(self, span: range, data: _Bytes) -> None:
        self.protect(span)
        start = perf_counter()
        with self._at(span) as (lease, at):
            if isinstance(self._device, Accelerator):
                transfer.upload(self._device, lease.buffer, data, at)
                self._traffic.to_device += len(span)
            else:
                transfer.copy(lease.buffer[at : at + len(span)], data)
        self._traffic.seconds_in += perf_counter() - start

    def get(self, span: range, data: _Bytes | None = None) -> _Bytes:
        start, data = perf_counter(), np.empty(len(span), np.uint8) if data is None else data
        with self._at(span) as (lease, at):
            if isinstance(self._device, Accelerator):
                transfer.download(self._device, data, lease.buffer, at)
                self._traffic.from_device += len(span)
            else:
                transfer.copy(data, lease.buffer[at : at + len(span)])
        self._traffic.seconds_out += perf_counter() - start
        return data

    def retrieve(self, span: range, staging: Staging, host: _Bytes, before: _Bytes | None) -> None:
        start = perf_counter()
        with self._at(span) as (lease, at):
            if isinstance(self._device, Accelerator):
                staging.download(self._device, host, lease.buffer, at, before)
                self._traffic.from_device += len(span)
            else:
                staging.add(host, lease.buffer[at : at + len(span)], before)
        self._traffic.seconds_out += perf_counter() - start

    @property
    def pointer(self) -> Any:
        assert self.lease
        buffer = self.lease.buffer
        return buffer if isinstance(self._device, Accelerator) else buffer.ctypes.data

    def protect(self, span: range) -> None:
        """Before it is overwritten."""
        for part in self._unsaved & Intervals([span]):
            with self._at(part) as (lease, at):
                self._saved.append((part, copy := self._device.pool.take(len(part))))
                self._copy(copy, 0, lease, at, len(part))
            self._unsaved -= Intervals([part])

    def checkpoint(self) -> None:
        self._kept = self._unsaved = self.dirty
        while self._saved:
            with self._device.active():
                self._device.pool.give(self._saved.pop()[1])

    def undo(self) -> None:
        for span, copy in self._saved:
            with self._at(span) as (lease, at):
                self._copy(lease, at, copy, 0, len(span))
        self.valid = self.dirty = self._kept
        self.checkpoint()

    def close(self) -> None:
        self.checkpoint()
        if lease := self.lease:
            self.lease = None
            with self._device.active():
                self._device.pool.give(lease)


class Replicated:
    def __init__(
        self,
        owner: NDArray[Any],
        devices: Mapping[str, tuple[Device, Traffic]],
        maybe_shared: bool = False,
        blank: bool = False,
    ) -> None:
        """`owner` fills its memory. Others may write it if it is `maybe_shared`. If it is `blank`,
        what it holds does not matter."""
        self.start, stop = byte_bounds(owner)
        self.whole = range(stop - self.start)
        self.is_changed = False  # since the checkpoint
        self._host: _Bytes = owner.ravel("K").view(np.uint8)
        self._origin = self._host.copy() if maybe_shared else self._host
        self._blank = blank
        self._replicas = {name: _Replica(*pair) for name, pair in devices.items()}

    def span(self, view: NDArray[Any]) -> range:
        low, high = byte_bounds(view)
        return range(low - self.start, high - self.start) if view.size else NOTHING

    def lacks(self, name: str, part: ArraySlice) -> Intervals:
        """What would have to be sent before a run."""
        missing = Intervals([self.span(part.host[part.touched])]) - self._replicas[name].valid
        written = part.host[part.written]
        if part.copy_in or not written.flags.forc:
            return missing
        return missing - Intervals([self.span(written)])

    def supply(self, name: str, part: ArraySlice) -> None:
        replica, missing = self._replicas[name], self.lacks(name, part)
        replica.cover(self.span(part.host[part.touched]) or replica.window or range(1))
        untouched = missing
        for other in self._replicas.values():
            for span in missing & other.dirty:
                replica.put(span, other.get(span))
            untouched -= other.dirty
        for span in () if self._blank else untouched:
            replica.put(span, self._origin[span.start : span.stop])
        replica.valid |= missing

    def hand_over(self, name: str, span: range) -> None:
        """Before a device writes these bytes, which are then its own."""
        self._replicas[name].protect(span)
        written, self.is_changed = Intervals([span]), True
        for other, replica in self._replicas.items():
            change: Callable[..., Intervals] = (
                Intervals.__or__ if other == name else Intervals.__sub__
            )
            replica.valid, replica.dirty = (
                change(replica.valid, written),
                change(replica.dirty, written),
            )

    def arguments(self, name: str, part: ArraySlice) -> list[Any]:
        replica, size = self._replicas[name], part.host.itemsize
        offset = part.host.ctypes.data - self.start - replica.window.start
        strides = [stride // size for stride in part.host.strides]
        pointer, start, *rest = array_arguments(
            part.array, replica.pointer, (0, *part.origin), strides
        )
        return [pointer, start + offset // size, *rest]

    def read(self, view: NDArray[Any]) -> NDArray[Any]:
        """What one element holds now. Its bytes may be dirty in several replicas, or in none."""
        span, element = self.span(view), np.array(view)
        data = element.reshape(1).view(np.uint8)
        for replica in self._replicas.values():
            for newer in replica.dirty & Intervals([span]):
                replica.get(newer, data[newer.start - span.start :][: len(newer)])
        return element

    def retrieve(self, staging: Staging) -> None:
        """Bring the newest bytes to the host. A blank array has nothing to lose by taking them."""
        for replica in self._replicas.values():
            for span in replica.dirty:
                rows = slice(span.start, span.stop)
                if self._blank:
                    replica.get(span, self._host[rows])
                else:
                    before = None if self._origin is self._host else self._origin[rows]
                    replica.retrieve(span, staging, self._host[rows], before)

    def _each(self, action: Callable[[_Replica], None]) -> None:
        self.is_changed = False
        with contextlib.ExitStack() as stack:
            for replica in self._replicas.values():
                stack.callback(action, replica)

    def checkpoint(self) -> None:
        self._each(_Replica.checkpoint)

    def undo(self) -> None:
        self._each(_Replica.undo)

    def close(self) -> None:
        self._each(_Replica.close)
