"""Checkpoints of memory that kernels change where it lies: a mirror's, or the host's own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.memory.job import ArraySlice
from liftgpu.runtime.memory.mirror import NOTHING, Mirror, hull, without
from liftgpu.runtime.support.pool import Lease


class UndoLog:
    """All methods need the device to be active."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._saved: dict[object, range] = {}
        self._states: dict[Mirror, tuple[range, range]] = {}
        self._undoing: list[Callable[[], None]] = []
        self._leases: list[Lease] = []

    def __bool__(self) -> bool:
        return bool(self._saved)

    def save(self, part: ArraySlice) -> None:
        """Before the part is staged or written."""
        if not part.is_written:
            return
        if isinstance(self._device, Cpu):
            self._save_rows(self._device, part)
        else:
            assert isinstance(self._device, Accelerator)
            assert part.mirror
            self._save_bytes(self._device, part.mirror, part.mirror.span(part.host[part.written]))

    def _new(self, key: object, wanted: range) -> list[range]:
        known = self._saved.get(key, NOTHING)
        self._saved[key] = hull(known, wanted)
        return without(self._saved[key], known)

    def _save_rows(self, device: Cpu, part: ArraySlice) -> None:
        host = part.host
        key = (host.ctypes.data, host.shape, host.strides, host.itemsize)
        for span in self._new(key, range(part.written.start, part.written.stop)):
            rows = host[span.start : span.stop]
            self._leases.append(lease := device.pool.take(rows.nbytes))
            device.copy(saved := np.ndarray(rows.shape, rows.dtype, lease.buffer), rows)
            self._undoing.append(partial(device.copy, rows, saved))

    def _save_bytes(self, device: Accelerator, mirror: Mirror, written: range) -> None:
        """Where the host has it all, it is enough to forget what the device has."""
        dirty = mirror.dirty
        _, dirty = self._states.setdefault(mirror, (mirror.valid if dirty else NOTHING, dirty))
        for span in self._new(mirror, written):
            if dirty:
                self._leases.append(lease := device.pool.take(len(span)))
                device.copy(lease.buffer, 0, mirror.buffer, span.start, len(span))
                restore = partial(
                    device.copy, mirror.buffer, span.start, lease.buffer, 0, len(span)
                )
                self._undoing.append(restore)

    def undo(self) -> None:
        try:
            for mirror, (valid, dirty) in self._states.items():  # which needs no working device
                mirror.valid, mirror.dirty = valid, dirty
            for action in reversed(self._undoing):
                action()
        finally:
            self.forget()

    def forget(self) -> None:
        self._saved, self._states, self._undoing = {}, {}, []
        while self._leases:
            self._device.pool.give(self._leases.pop())
