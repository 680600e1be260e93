"""Results that have left a device, and have yet to be stored in the host's arrays.

The host's arrays are the checkpoint from which the next device repeats a run. So a commit has two
phases: all results are downloaded first, and only then stored, which needs no device.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.errors import DeviceError
from liftgpu.runtime.devices import transfer
from liftgpu.runtime.devices.device import PINNED_BYTES, Accelerator, Device
from liftgpu.runtime.memory.stores import store
from liftgpu.runtime.support.pool import Lease

_Array = NDArray[Any]


class Staging:
    """Results wait in the pool's pinned buffers, through which they would pass anyway.

    What is too much for the pool waits in ordinary memory, since pinning is slower than copying.
    """

    def __init__(self) -> None:
        self._results: list[tuple[_Array, _Array, _Array | None]] = []
        self._leases: list[tuple[Accelerator, Lease]] = []
        self._pinned_bytes = 0

    def add(self, target: _Array, results: _Array, before: _Array | None) -> None:
        """Add results. Given what the target held `before`, only the changes will be stored."""
        self._results.append((target, results, before))

    def download(
        self, device: Device, target: _Array, buffer: Any, offset: int, before: _Array | None
    ) -> None:
        """Add results that lie in a buffer, in C order. The device must be active."""
        if not isinstance(device, Accelerator):  # whose buffers are in the host's memory
            self.add(target, buffer[offset : offset + len(target)], before)
            return
        if target.flags.c_contiguous:
            target, before = target.reshape(-1), None if before is None else before.reshape(-1)
        dtype, start = target.dtype.newbyteorder("="), 0
        row_bytes = target.nbytes // max(len(target), 1)
        chunk = transfer.CHUNK_BYTES // max(row_bytes, 1)
        while start < len(target):
            is_pinned = chunk > 0 and self._pinned_bytes < PINNED_BYTES
            rows = slice(start, start + chunk if is_pinned else len(target))
            size, at = target[rows].nbytes, offset + start * row_bytes
            if is_pinned:
                device.download(memory := self._pinned(device, size), buffer, at)
            else:
                transfer.download(device, memory := _ordinary(size), buffer, at)
            results = memory.view(dtype).reshape(target[rows].shape)
            self.add(target[rows], results, None if before is None else before[rows])
            start = rows.stop

    def _pinned(self, device: Accelerator, size: int) -> NDArray[np.uint8]:
        lease = transfer.lease_pinned(device, size)
        self._leases.append((device, lease))
        self._pinned_bytes += lease.size
        memory: NDArray[np.uint8] = lease.buffer[:size]
        return memory

    def store(self) -> None:
        for target, results, before in self._results:
            store(target, results, before)

    def close(self) -> None:
        """Drop the results, whether they have been stored or not. It can then be used again."""
        self._results, self._pinned_bytes = [], 0
        while self._leases:
            device, lease = self._leases.pop()
            with contextlib.suppress(DeviceError), device.active():
                device.staging.give(lease)


def _ordinary(size: int) -> NDArray[np.uint8]:
    try:
        return np.empty(size, np.uint8)
    except MemoryError:
        raise DeviceError(f"The host has no memory for {size} bytes of results.") from None
