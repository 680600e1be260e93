"""Memory that stays on a device from one kernel to the next.

A mirror has the same layout on the device as on the host, so every view of the host's array has
its place there, and views that overlap share one buffer.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from liftgpu.errors import DeviceError
from liftgpu.runtime.devices import transfer
from liftgpu.runtime.devices.device import Accelerator
from liftgpu.runtime.memory.staging import Staging
from liftgpu.runtime.support.locks import Lock
from liftgpu.runtime.support.pool import Lease

if TYPE_CHECKING:
    from liftgpu.runtime.memory.job import ArraySlice

NOTHING = range(0)


@dataclass
class Share:
    """What one device or worker of several has done."""

    device: str
    iterations: int = 0
    kernel_seconds: float = 0.0
    bytes_to_device: int = 0
    bytes_from_device: int = 0


@dataclass
class Traffic:
    to_device: int = 0
    from_device: int = 0
    seconds_in: float = 0.0
    seconds_out: float = 0.0
    shares: dict[str, Share] = field(default_factory=dict)

    def clear(self) -> None:
        vars(self).update(vars(Traffic()))

    def add_beside(self, others: Sequence[Traffic]) -> None:
        """Copies that were made at the same time as each other."""
        self.to_device += sum(x.to_device for x in others)
        self.from_device += sum(x.from_device for x in others)
        self.seconds_in += max((x.seconds_in for x in others), default=0.0)
        self.seconds_out += max((x.seconds_out for x in others), default=0.0)

    def credit(self, name: str, device: str, iterations: int, seconds: float, own: Traffic) -> None:
        share = self.shares.setdefault(name, Share(device))
        share.device = device
        share.iterations += iterations
        share.kernel_seconds += seconds
        share.bytes_to_device += own.to_device
        share.bytes_from_device += own.from_device

    def add_shares(self, other: Traffic) -> None:
        for name, x in other.shares.items():
            moved = Traffic(x.bytes_to_device, x.bytes_from_device)
            self.credit(name, x.device, x.iterations, x.kernel_seconds, moved)


def hull(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop)) if a and b else a or b


def without(whole: range, part: range) -> list[range]:
    sides = (
        range(whole.start, min(part.start, whole.stop)),
        range(max(part.stop, whole.start), whole.stop),
    )
    return [side for side in (sides if part else (whole,)) if side]


class Mirror:
    """`valid` are the bytes that the device has, and `dirty` those of them that the host lacks."""

    def __init__(self, owner: NDArray[Any], maybe_shared: bool = False) -> None:
        """`owner` fills its memory. If that is `maybe_shared`, others may write to it meanwhile."""
        self.start, stop = byte_bounds(owner)
        self.whole = range(stop - self.start)
        self.device: Accelerator | None = None
        self.valid = self.dirty = NOTHING
        self.fixed = False  # others use the device's memory too, so it is always the one to trust
        self.host = owner.ravel("K").view(np.uint8)
        self.lock = Lock()
        self._lease: Lease | None = None
        self._process = os.getpid()
        self._before = np.empty_like(self.host) if maybe_shared else None

    @staticmethod
    def foreign(view: NDArray[Any], device: Accelerator) -> Mirror:
        """For memory that only the device has. The view is at its address there."""
        mirror = Mirror(np.empty(0))
        mirror.start, stop = byte_bounds(view)
        mirror.whole = mirror.valid = mirror.dirty = range(stop - mirror.start)
        mirror.device, mirror.fixed, mirror._lease = device, True, Lease(mirror.start, 0)
        return mirror

    def check_process(self) -> None:
        """A driver does not survive a fork, so a child has only what the host had."""
        if self._process == os.getpid():
            return
        if self.device:
            if self.dirty:
                raise DeviceError(
                    f"The array's contents are on `{self.device.name}`, which a forked process "
                    "cannot reach. Read it before forking, or start processes with `spawn`."
                )
            self._lease, self.device, self.valid = None, None, NOTHING
        self._process, self.lock = os.getpid(), Lock()

    def fix(self, traffic: Traffic) -> None:
        assert self.device
        with self.device.active():
            self.cover(self.whole, traffic)
        self.dirty = self.whole
        self.fixed = True

    @property
    def buffer(self) -> Any:
        assert self._lease
        return self._lease.buffer

    def span(self, view: NDArray[Any]) -> range:
        low, high = byte_bounds(view)
        return range(low - self.start, high - self.start) if view.size else NOTHING

    def move(self, device: Accelerator, traffic: Traffic) -> None:
        if device is not self.device:
            assert not self.fixed
            self.fetch(traffic)
            self.close()
            self._lease, self.device = device.pool.take(len(self.whole)), device

    def lacks(self, part: ArraySlice) -> list[range]:
        """The bytes that would have to be sent before a run."""
        missing = without(hull(self.valid, self.span(part.host[part.touched])), self.valid)
        written = part.host[part.written]
        if part.copy_in or not written.flags.forc:
            return missing
        return [rest for span in missing for rest in without(span, self.span(written))]

    def stage(self, part: ArraySlice, traffic: Traffic) -> None:
        """Get ready for a run, whose results count as there from now on."""
        valid = hull(self.valid, self.span(part.host[part.touched]))
        self._remember(valid)
        for span in self.lacks(part):
            self.send(span, traffic)
        self.valid, self.dirty = valid, hull(self.dirty, self.span(part.host[part.written]))

    def cover(self, span: range, traffic: Traffic) -> None:
        """Send what the device lacks of these bytes."""
        valid = hull(self.valid, span)
        self._remember(valid)
        for missing in without(valid, self.valid):
            self.send(missing, traffic)
        self.valid = valid

    def _remember(self, valid: range) -> None:
        """Keep what the host has in bytes that are about to become valid, if it is contested."""
        if self._before is not None:
            for span in without(valid, self.valid):
                self._before[span.start : span.stop] = self.host[span.start : span.stop]

    def send(self, span: range, traffic: Traffic) -> None:
        assert self.device
        source = self.host if self._before is None else self._before
        start = perf_counter()
        transfer.upload(self.device, self.buffer, source[span.start : span.stop], span.start)
        traffic.seconds_in += perf_counter() - start
        traffic.to_device += len(span)

    def read(self, view: NDArray[Any], traffic: Traffic) -> NDArray[Any]:
        """What a view of one element holds now. The host's memory stays as it is."""
        span = self.span(view)
        # A kernel may have written a part of it, through `.real` or a view of another type.
        newer = range(max(span.start, self.dirty.start), min(span.stop, self.dirty.stop))
        if not (self.device and newer):
            return view
        element = np.empty((), view.dtype) if newer == span else np.array(view)
        data = element.reshape(1).view(np.uint8)[newer.start - span.start :][: len(newer)]
        with self.device.active():
            self._wait()
            transfer.download(self.device, data, self.buffer, newer.start)
        traffic.from_device += len(newer)
        return element

    def fetch(self, traffic: Traffic) -> None:
        """Bring the host up to date, if nobody else writes there and its old bytes do not matter.

        If the device fails, the bytes stay dirty.
        """
        if not (self.device and self.dirty):
            return
        assert self._before is None
        dirty, start = self.dirty, perf_counter()
        with self.device.active():
            self._wait()
            target = self.host[dirty.start : dirty.stop]
            transfer.download(self.device, target, self.buffer, dirty.start)
        traffic.from_device += len(dirty)
        traffic.seconds_out += perf_counter() - start
        self.dirty = dirty if self.fixed else NOTHING

    def retrieve(self, staging: Staging, traffic: Traffic) -> None:
        """Download what the host lacks, for the caller to store before it closes the mirror."""
        if not (self.device and self.dirty):
            return
        dirty, start = slice(self.dirty.start, self.dirty.stop), perf_counter()
        before = None if self._before is None else self._before[dirty]
        with self.device.active():
            staging.download(self.device, self.host[dirty], self.buffer, dirty.start, before)
        traffic.from_device += len(self.dirty)
        traffic.seconds_out += perf_counter() - start

    def _wait(self) -> None:
        if self.fixed and self.device:
            self.device.wait_for_others()

    def close(self) -> None:
        """Forget what the device has."""
        self.dirty = NOTHING
        self.check_process()
        lease, device = self._lease, self.device
        self._lease, self.device, self.valid, self.dirty = None, None, NOTHING, NOTHING
        if lease and device:
            with device.active():
                device.pool.give(lease)
