"""An array whose bytes stay on devices from one kernel to the next.

Each device has a *replica*, with the host's own layout, so any view of the array is an offset and
strides there. A replica's *valid* bytes are up to date, and its *dirty* ones are those that it has
written and the host lacks. A device is sent only what it lacks. So a managed array crosses once,
and the steps of a stencil on several devices exchange their halos and nothing more.
"""

from __future__ import annotations

import contextlib
import os
import weakref
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from liftgpu.clock import perf_counter
from liftgpu.errors import DeviceError
from liftgpu.runtime.devices import transfer
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.memory.staging import Staging
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.support.intervals import Intervals
from liftgpu.runtime.support.locks import Lock
from liftgpu.runtime.support.pool import Lease

_ALIGNMENT = 256
_EMPTY = Intervals()

_Bytes = NDArray[np.uint8]
# A buffer's device, and whether it is fixed there, all valid there, and dirty anywhere.
Residency = tuple[Device | None, bool, bool, bool]
_ON_THE_HOST = None, False, False, False


class Replica:
    """One device's copy of a `window` of the array. On `cpu` that is host memory of its own."""

    def __init__(self, device: Device, window: range, lease: Lease) -> None:
        self.device = device
        self.window = window
        self.lease = lease
        self.valid = self.dirty = _EMPTY

    def widen(self, span: range) -> None:
        old, window = self.lease, self.window
        wider = range(min(window.start, span.start), max(window.stop, span.stop))
        if wider != window:
            with self.device.active():
                self.lease, self.window = self.device.pool.take(len(wider)), wider
                self.restore(window, old)
                self.device.pool.give(old)

    def put(self, span: range, data: _Bytes, traffic: Traffic) -> None:
        start = perf_counter()
        with self.device.active():
            transfer.upload(self.device, self.lease.buffer, data, span.start - self.window.start)
        traffic.count(self.device, start, sent=len(span))

    def get(self, span: range, data: _Bytes, traffic: Traffic) -> _Bytes:
        start = perf_counter()
        with self.device.active():
            transfer.download(self.device, data, self.lease.buffer, span.start - self.window.start)
        traffic.count(self.device, start, returned=len(span))
        return data

    def restore(self, span: range, copy: Lease) -> None:
        """Fill the span from other memory of the device's."""
        with self.device.active():
            at = span.start - self.window.start
            self.device.copy(self.lease.buffer, at, copy.buffer, 0, len(span))

    def close(self) -> None:
        with self.device.active():
            self.device.pool.give(self.lease)


class Buffer:
    """The replicas of one array. A span is a range of its bytes."""

    def __init__(
        self, owner: NDArray[Any], maybe_shared: bool = False, blank: bool = False
    ) -> None:
        """`owner` fills its memory. If that is `maybe_shared`, others may write to it meanwhile.

        If it is `blank`, what the host holds now does not matter.
        """
        self.start, stop = byte_bounds(owner)
        self.whole = range(stop - self.start)
        self.host: _Bytes = owner.ravel("K").view(np.uint8)
        self.replicas: dict[Device, Replica] = {}
        self.device: Accelerator | None = None  # to which it was last moved
        self.fixed = False  # others use that device's memory too, so it is always the one to trust
        self.lock = Lock()
        self.loans = weakref.WeakSet[Any]()  # NumPy's views. The host stays current while they last
        self.residency: Residency = _ON_THE_HOST
        # What cached launches have found ready on a device. Any change of state empties it.
        self.ready: dict[object, Any] = {}
        self._process = os.getpid()
        self._blank = blank
        # What the host held when a device first took it, in the bytes that have been `_taken`.
        self._before = np.empty_like(self.host) if maybe_shared else None
        self._taken = _EMPTY

    @staticmethod
    def foreign(view: NDArray[Any], device: Accelerator) -> Buffer:
        """Wrap memory that only the device has. The view is at its address there."""
        buffer = Buffer(np.empty(0))
        buffer.start, stop = byte_bounds(view)
        buffer.whole, buffer.device, buffer.fixed = range(stop - buffer.start), device, True
        buffer.replicas[device] = Replica(device, buffer.whole, Lease(buffer.start, 0))
        buffer.mark_written(device, buffer.whole)
        return buffer

    def span(self, view: NDArray[Any]) -> range:
        low, high = byte_bounds(view)
        return range(low - self.start, high - self.start) if view.size else range(0)

    @property
    def dirty_bytes(self) -> int:
        return sum(len(replica.dirty) for replica in list(self.replicas.values()))

    def set_state(self, replica: Replica, valid: Intervals, dirty: Intervals) -> None:
        replica.valid, replica.dirty = valid, dirty
        self.residency = self.device, self.fixed, len(valid) == len(self.whole), bool(dirty)
        self.ready.clear()

    # On the way to a device

    def move(self, device: Accelerator, traffic: Traffic) -> None:
        """Make room for all of it on this device, and leave any other."""
        if device is not self.device:
            assert not self.fixed
            self.fetch(traffic)
            self.close()
            replica, self.device = self.replica(device, self.whole), device
            self.set_state(replica, _EMPTY, _EMPTY)

    def replica(self, device: Device, span: range) -> Replica:
        """Return the device's replica, which then has room for the span."""
        window = range(span.start - span.start % _ALIGNMENT, span.stop)
        if device not in self.replicas:
            with device.active():
                self.replicas[device] = Replica(device, window, device.pool.take(len(window)))
        elif span:
            self.replicas[device].widen(window)
        return self.replicas[device]

    def lacks(self, device: Device, span: range) -> Intervals:
        replica = self.replicas.get(device)
        return (replica.valid if replica else _EMPTY).gaps(span)

    def supply(self, device: Device, span: range, missing: Intervals, traffic: Traffic) -> None:
        """Get ready for a kernel that touches the span, by sending what is `missing` of it."""
        replica, source = self.replica(device, span), self.host
        if self._before is not None:
            for new in self._taken.gaps(span):
                self._before[new.start : new.stop] = self.host[new.start : new.stop]
            source, self._taken = self._before, self._taken | [span]
        for wanted in missing:
            from_host = Intervals(wanted)
            for other in self.replicas.values():
                for newer in other.dirty.within(wanted):
                    data = other.get(newer, np.empty(len(newer), np.uint8), traffic)
                    replica.put(newer, data, traffic)
                    from_host -= [newer]
            for rest in () if self._blank else from_host:
                replica.put(rest, source[rest.start : rest.stop], traffic)
            self.set_state(replica, replica.valid | [wanted], replica.dirty)

    def mark_written(self, device: Device, span: range) -> None:
        """Call this before a device writes the span, which it alone then has."""
        for replica in self.replicas.values():
            if replica.device is not device:
                self.set_state(replica, replica.valid - [span], replica.dirty - [span])
            elif replica.dirty.gaps(span):
                self.set_state(replica, replica.valid | [span], replica.dirty | [span])

    def fix(self, traffic: Traffic) -> None:
        """Keep it on its device from now on."""
        assert self.device
        self.supply(self.device, self.whole, self.lacks(self.device, self.whole), traffic)
        self.fixed, whole = True, Intervals(self.whole)
        self.set_state(self.replicas[self.device], whole, whole)

    # On the way to the host

    def read(self, view: NDArray[Any], traffic: Traffic) -> NDArray[Any]:
        """Return what a view holds now, and leave the host's memory as it is."""
        span = self.span(view)
        # Kernels may have written parts of it, through `.real` or a view of another type.
        newer = [(x, part) for x in self.replicas.values() for part in x.dirty.within(span)]
        if not newer:
            return view
        older = self.host[span.start : span.stop]
        data = np.empty(len(span), np.uint8) if newer[0][1] == span else older.copy()
        self.wait_for_others()
        for replica, part in newer:
            replica.get(part, data[part.start - span.start :][: len(part)], traffic)
        offset = view.ctypes.data - self.start - span.start
        return np.ndarray(view.shape, view.dtype, data, offset, view.strides)

    def fetch(self, traffic: Traffic, invalidate: bool = False) -> None:
        """Bring the host up to date. If a device fails, its bytes stay dirty.

        With `invalidate`, the host is about to write the array.
        """
        self.wait_for_others()
        for replica in self.replicas.values():
            for span in replica.dirty:
                assert self._before is None
                replica.get(span, self.host[span.start : span.stop], traffic)
            if not self.fixed and (replica.dirty or (invalidate and replica.valid)):
                self.set_state(replica, _EMPTY if invalidate else replica.valid, _EMPTY)

    def retrieve(self, staging: Staging, traffic: Traffic) -> None:
        """Download what the host lacks, for the caller to store before it closes the buffer."""
        if self._blank:  # so the host has nothing to lose if a later download fails
            self.fetch(traffic)
        for device, replica in self.replicas.items():
            for span in replica.dirty:
                start, rows = perf_counter(), slice(span.start, span.stop)
                before = None if self._before is None else self._before[rows]
                at = span.start - replica.window.start
                with device.active():
                    staging.download(device, self.host[rows], replica.lease.buffer, at, before)
                traffic.count(device, start, returned=len(span))

    def wait_for_others(self) -> None:
        if self.fixed and self.device:
            with self.device.active():
                self.device.wait_for_others()

    # Its end

    def check_process(self) -> None:
        """A driver does not survive a fork, so a child has only what the host had."""
        if self._process == os.getpid():
            return
        if self.device and self.dirty_bytes:
            raise DeviceError(
                f"The array's contents are on `{self.device.name}`, which a forked process "
                "cannot reach. Read it before forking, or start processes with `spawn`."
            )
        self.close()
        self._process, self.lock = os.getpid(), Lock()

    def close(self) -> None:
        """Forget what the devices have."""
        replicas, self.replicas = self.replicas, {}
        self.device, self.residency, self.ready = None, _ON_THE_HOST, {}
        with contextlib.ExitStack() as stack:
            for replica in replicas.values() if self._process == os.getpid() else ():
                stack.callback(replica.close)
