"""Arrays on a device that last for one call of a library."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from liftgpu.runtime.devices.device import Accelerator
from liftgpu.runtime.devices.routines import DeviceArray
from liftgpu.runtime.support.pool import Lease


class Scratch:
    def __init__(self, device: Accelerator) -> None:
        self._device = device
        self._leases: dict[int, Lease] = {}  # by their pointers

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        """Return an array in C order."""
        lease = self._device.pool.take(math.prod(shape) * np.dtype(dtype).itemsize)
        self._leases[pointer := self._device.pointer(lease.buffer)] = lease
        strides = tuple(math.prod(shape[k + 1 :]) for k in range(len(shape)))
        return DeviceArray(pointer, shape, strides, np.dtype(dtype))

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        array = self.empty(shape, dtype)
        self._device.clear(self._buffer(array), math.prod(shape) * array.dtype.itemsize)
        return array

    def upload(self, host: NDArray[Any]) -> DeviceArray:
        array = self.empty(host.shape, host.dtype)
        self._device.upload(self._buffer(array), host.view(np.uint8), 0)
        return array

    def download(self, array: DeviceArray) -> NDArray[Any]:
        host = np.empty(array.shape, array.dtype)
        self._device.download(host.view(np.uint8), self._buffer(array), 0)
        return host

    def _buffer(self, array: DeviceArray) -> Any:
        return self._leases[array.pointer].buffer

    def close(self) -> None:
        while self._leases:
            self._device.pool.give(self._leases.popitem()[1])
