"""The mirrors of a region's arrays, for as long as the region lasts."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterable
from time import perf_counter
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from liftgpu.analysis.dependence.mappings import find_alias, lender_of
from liftgpu.regions.program import SideExit
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.memory.in_place import is_addressable
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.mirror import Mirror, Traffic
from liftgpu.runtime.memory.sharing import may_be_shared, owner_of
from liftgpu.runtime.memory.staging import Staging
from liftgpu.runtime.memory.undo_log import UndoLog

# A mirror takes room for the whole of the array that a view is cut from.
_MOST_UNUSED = 64 << 20


class BufferTable:
    """On an accelerator, all arrays go back to the region's start unless it is committed."""

    def __init__(self, device: Device, traffic: Traffic) -> None:
        self._device = device if isinstance(device, Accelerator) else None
        self._traffic = traffic
        self._own: dict[int, tuple[NDArray[Any], Mirror]] = {}  # by the id of their owner
        self._managed: dict[int, tuple[NDArray[Any], Mirror]] = {}
        self._blank: set[int] = set()  # the ids of the arrays that the region has made
        self._origin = UndoLog(device)  # of the managed arrays, as the host is of the others
        self._is_committed = False

    def adopt(self, array: NDArray[Any], mirror: Mirror | None) -> None:
        owner = owner_of(array)
        if mirror:
            if mirror.fixed and mirror.device is not self._device:
                raise SideExit
            self._managed[id(owner)] = owner, mirror
        elif self._device and owner.size:
            mirror = self._mirror(owner, maybe_shared=False)
            mirror.valid = mirror.whole
            self._blank.add(id(owner))

    def find(self, array: NDArray[Any]) -> Mirror | None:
        key = id(owner_of(array))
        return (self._own.get(key) or self._managed.get(key) or (None, None))[1]

    def settle(self, job: Job) -> Job:
        """The job, with a mirror for each array if the device needs them."""
        if not all(is_addressable(part.host) for part in job.whole):
            raise SideExit
        for array, mirror in zip(job.arrays, job.mirrors, strict=True):
            if mirror:
                self.adopt(array, mirror)
        mirrors = list(map(self.find, job.arrays))
        for k in job.plan.interface.arrays if self._device else ():
            owner = check_mirrorable(array := job.arrays[k])
            mirror = mirrors[k] = self.find(array) or self._mirror(owner, may_be_shared(owner))
            assert self._device
            mirror.move(self._device, self._traffic)
        settled = job.with_mirrors(mirrors)
        for part in settled.whole if self._device and self._managed else ():
            if id(owner_of(part.host)) not in self._own:
                self._origin.save(part)
        return settled

    def read(self, element: NDArray[Any]) -> NDArray[Any]:
        check_unshared(owner_of(element), (other for other, _ in self._own.values()))
        mirror = self.find(element)
        return mirror.read(element, self._traffic) if mirror else element

    def _mirror(self, owner: NDArray[Any], maybe_shared: bool) -> Mirror:
        assert self._device
        check_unshared(owner, (other for other, _ in self._own.values()))
        mirror = Mirror(np.asarray(owner), maybe_shared)
        mirror.move(self._device, self._traffic)
        self._own[id(owner)] = owner, mirror
        return mirror

    def commit(self, dead: Container[int]) -> None:
        """Bring the host up to date, but for the arrays with these ids."""
        with contextlib.closing(Staging()) as staging:
            for key, (_, mirror) in self._own.items():
                if key in dead:
                    continue
                if key in self._blank:
                    mirror.fetch(self._traffic)
                else:
                    mirror.retrieve(staging, self._traffic)
            start = perf_counter()
            staging.store()
            self._traffic.seconds_out += perf_counter() - start
            self._is_committed = True

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._own:
                stack.callback(self._own.popitem()[1][1].close)
            stack.callback(self._origin.forget if self._is_committed else self._origin.undo)


def check_mirrorable(array: NDArray[Any]) -> NDArray[Any]:
    """Returns its owner, whose layout a device's memory would have."""
    owner = owner_of(array)
    if owner.nbytes > 2 * array.nbytes + _MOST_UNUSED or not (owner.flags.forc and owner.size):
        raise SideExit
    aligned = (array.ctypes.data - byte_bounds(owner)[0]) % array.itemsize == 0
    if not (aligned and is_addressable(array)) or array.flags.writeable > owner.flags.writeable:
        raise SideExit
    return owner


def check_unshared(owner: NDArray[Any], mirrored: Iterable[NDArray[Any]]) -> None:
    """Two arrays that do not own their memory may have the same, unknown to their mirrors."""
    others = [other for other in mirrored if other is not owner]
    for other in others:
        borrowed = not (owner.flags.owndata and other.flags.owndata)
        if borrowed and np.may_share_memory(owner, other):
            raise SideExit
    if lender_of(owner) is not None:
        writable = [x for x in (owner, *others) if x.flags.writeable]
        if find_alias(writable, [owner, *others]):
            raise SideExit
