"""The buffers of a region's arrays, for as long as the region lasts."""

from __future__ import annotations

import contextlib
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from liftgpu.analysis.dependence.mappings import find_alias, lender_of
from liftgpu.clock import perf_counter
from liftgpu.regions.steps import SideExit
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.devices.routines import DeviceArray, Unsuited
from liftgpu.runtime.launch.device_group import DeviceGroup
from liftgpu.runtime.memory.buffer import Buffer
from liftgpu.runtime.memory.in_place import is_addressable
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.sharing import may_be_shared, owner_of
from liftgpu.runtime.memory.staging import Staging
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.memory.undo_log import UndoLog

# A buffer takes room for the whole of the array that a view is cut from.
_MOST_UNUSED = 64 << 20


class BufferTable:
    """Except on `cpu`, all arrays go back to the region's start unless it is committed.

    For a device group, managed arrays come to the host, and are then as any other array.
    """

    def __init__(self, device: Device | DeviceGroup, traffic: Traffic) -> None:
        self._device = device
        self._is_in_place = isinstance(device, Cpu)
        self._traffic = traffic
        self._own: dict[int, tuple[NDArray[Any], Buffer]] = {}  # by the id of their owner
        self._managed: dict[int, tuple[NDArray[Any], Buffer]] = {}
        self._origin = UndoLog()  # of the managed arrays, as the host is of the others

    def adopt(self, array: NDArray[Any], buffer: Buffer | None) -> None:
        owner = owner_of(array)
        if not buffer:
            if owner.size and not self._is_in_place:
                self._add(owner, blank=True)
        elif buffer.fixed and buffer.device is not self._device:
            raise SideExit
        elif isinstance(self._device, DeviceGroup):
            buffer.fetch(self._traffic)
            buffer.close()
        else:
            self._managed[id(owner)] = owner, buffer

    def drop(self, owner: NDArray[Any]) -> None:
        """Free the buffer of an array that nothing will use again."""
        if found := self._own.pop(id(owner), None):
            found[1].close()

    def _find(self, array: NDArray[Any]) -> Buffer | None:
        key = id(owner_of(array))
        return (self._own.get(key) or self._managed.get(key) or (None, None))[1]

    def settle(self, job: Job) -> Job:
        """Return the job with a buffer for each array, if the device needs them."""
        if not all(is_addressable(part.host) for part in job.whole):
            raise SideExit
        for array, buffer in zip(job.arrays, job.buffers, strict=True):
            if buffer:
                self.adopt(array, buffer)
        for k in () if self._is_in_place else job.plan.interface.arrays:
            owner = _checked_owner(job.arrays[k])
            buffer = self._find(owner) or self._add(owner, blank=False)
            if isinstance(self._device, Accelerator):
                buffer.move(self._device, self._traffic)
        job = job.with_buffers(list(map(self._find, job.arrays)))
        if self._managed and isinstance(self._device, Accelerator):
            for part in job.whole:
                if part.buffer and part.is_written and id(owner_of(part.host)) not in self._own:
                    span = part.buffer.span(part.host[part.written])
                    self._origin.save(part.buffer, self._device, span)
        return job

    def read(self, element: NDArray[Any]) -> NDArray[Any]:
        self._check_unshared(owner_of(element))
        buffer = self._find(element)
        return buffer.read(element, self._traffic) if buffer else element

    def locate(self, array: NDArray[Any]) -> int | None:
        """Bring an array up to date in one place. Return its address if that is the accelerator.

        Raises `Unsuited`.
        """
        if not ((buffer := self._find(array)) and buffer.dirty_bytes):
            return None
        if isinstance(self._device, Accelerator):
            return self.lend(array).pointer
        buffer.fetch(self._traffic)
        return None

    def lend(self, array: NDArray[Any], is_written: bool = False) -> DeviceArray:
        """Bring an array to the accelerator, unless all of it `is_written`. Raises `Unsuited`."""
        device = self._device
        assert isinstance(device, Accelerator)
        try:
            owner = _checked_owner(array)
        except SideExit:
            raise Unsuited from None
        buffer = self._find(owner) or self._add(owner, blank=False)
        buffer.move(device, self._traffic)
        span = buffer.span(array)
        if is_written:
            buffer.mark_written(device, span)
        else:
            buffer.supply(device, span, buffer.lacks(device, span), self._traffic)
        replica = buffer.replicas[device]
        offset = array.ctypes.data - buffer.start - replica.window.start
        strides = tuple(stride // array.itemsize for stride in array.strides)
        pointer = device.pointer(replica.lease.buffer) + offset
        return DeviceArray(pointer, array.shape, strides, array.dtype)

    def _add(self, owner: NDArray[Any], blank: bool) -> Buffer:
        self._check_unshared(owner)
        maybe_shared = not blank and owner.flags.writeable and may_be_shared(owner)
        self._own[id(owner)] = owner, (buffer := Buffer(np.asarray(owner), maybe_shared, blank))
        return buffer

    def _check_unshared(self, owner: NDArray[Any]) -> None:
        """Two arrays that do not own their memory may have the same, unknown to their buffers."""
        others = [other for other, _ in self._own.values() if other is not owner]
        for other in others:
            borrowed = not (owner.flags.owndata and other.flags.owndata)
            if borrowed and np.may_share_memory(owner, other):
                raise SideExit
        if lender_of(owner) is not None:
            writable = [x for x in (owner, *others) if x.flags.writeable]
            if find_alias(writable, [owner, *others]):
                raise SideExit

    def commit(self, dead: Container[int]) -> None:
        """Bring the host up to date, but for the arrays with these ids."""
        with contextlib.closing(Staging()) as staging:
            for key, (_, buffer) in self._own.items():
                if key not in dead:
                    buffer.retrieve(staging, self._traffic)
            start = perf_counter()
            staging.store()
            if self._own:
                self._traffic.seconds_out += perf_counter() - start
            self._origin.commit()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._own:
                stack.callback(self._own.popitem()[1][1].close)
            stack.callback(self._origin.rollback)


def _checked_owner(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array's owner, if a device's memory can have its layout."""
    owner = owner_of(array)
    if owner.nbytes > 2 * array.nbytes + _MOST_UNUSED or not (owner.flags.forc and owner.size):
        raise SideExit
    is_aligned = (array.ctypes.data - byte_bounds(owner)[0]) % array.itemsize == 0
    if not (is_aligned and is_addressable(array)) or array.flags.writeable > owner.flags.writeable:
        raise SideExit
    return owner
