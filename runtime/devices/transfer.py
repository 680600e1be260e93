"""Copies between contiguous host arrays and a device's buffers.

A driver copies ordinary memory through a pinned buffer of its own with one thread, at a fraction
of the bus's speed. Large copies go through a ring of pinned buffers instead, a piece at a time. The
native threads of `cpu` fill or empty one while the bus is busy with the others.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.errors import DeviceError
from liftgpu.runtime.devices import registry
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.support.cores import thread_count
from liftgpu.runtime.support.pool import Lease

STAGED_BYTES = 2 << 20  # and more
_PIECE_BYTES, _RING = 8 << 20, 4
_THREADS = 3  # that take chunks of a job. More would only queue for the GIL

_Bytes = NDArray[np.uint8]


def upload(device: Device, buffer: Any, host: NDArray[Any], offset: int = 0) -> None:
    if not (device.is_gpu and host.nbytes >= STAGED_BYTES):
        device.upload(buffer, _bytes(host), offset)
        return
    assert isinstance(device, Accelerator)
    with _Ring(device) as ring:
        for start, piece in _pieces(host):
            memory = ring.next(len(piece))
            copy(memory, piece)
            ring.until(device.start_upload(buffer, memory, offset + start))


def download(device: Device, host: NDArray[Any], buffer: Any, offset: int) -> None:
    if not (device.is_gpu and host.nbytes >= STAGED_BYTES):
        device.download(_bytes(host), buffer, offset)
        return
    assert isinstance(device, Accelerator)
    with _Ring(device) as ring:
        for start, piece in _pieces(host):
            memory = ring.next(len(piece))
            wait = device.start_download(memory, buffer, offset + start)
            ring.until(wait, then=functools.partial(copy, piece, memory))


def _pieces(host: NDArray[Any]) -> Iterator[tuple[int, _Bytes]]:
    """The first and the last overlap with nothing, and each costs some tens of microseconds."""
    data = _bytes(host)
    size = min(max(len(data) // _RING, STAGED_BYTES), _PIECE_BYTES)
    return ((start, data[start : start + size]) for start in range(0, len(data), size))


class _Ring:
    """Pinned buffers that the bus is busy with. Leaving it waits for them all."""

    def __init__(self, device: Accelerator) -> None:
        self._device = device
        self._leases = deque[Lease]()
        self._busy = deque[tuple[Callable[[], None], Callable[[], None] | None]]()

    def __enter__(self) -> _Ring:
        return self

    def next(self, size: int) -> _Bytes:
        """Return a buffer, once the oldest is free if there are enough."""
        if len(self._busy) == _RING:
            self._finish_oldest()
        self._leases.append(lease := lease_pinned(self._device, size))
        memory: _Bytes = lease.buffer[:size]
        return memory

    def until(self, wait: Callable[[], None], then: Callable[[], None] | None = None) -> None:
        """The latest buffer is busy until `wait` returns, and is needed for what comes `then`."""
        self._busy.append((wait, then))

    def _finish_oldest(self) -> None:
        wait, then = self._busy.popleft()
        wait()
        if then:
            then()
        self._device.staging.give(self._leases.popleft())

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            while self._busy and not error:
                self._finish_oldest()
        finally:
            for wait, _ in self._busy:
                with contextlib.suppress(DeviceError), self._device.active():
                    wait()
            while self._leases:
                self._device.staging.give(self._leases.pop())


def copy(target: NDArray[Any], source: NDArray[Any]) -> None:
    """Copy one of the host's arrays to another, on several threads if it is large."""
    if source.nbytes >= STAGED_BYTES // 2 and (cpu := _copier()):
        cpu.copy_array(target, source)
    else:
        np.copyto(target, source)


@functools.cache
def _copier() -> Cpu | None:
    """Return `cpu`, or None where there is no C compiler that works."""
    with contextlib.suppress(DeviceError):
        cpu = registry.find("cpu")
        assert isinstance(cpu, Cpu)
        cpu.start()
        return cpu
    return None


def lease_pinned(device: Accelerator, size: int) -> Lease:
    """Sizes are rounded to a few, since pinning memory takes longer than copying it."""
    return device.staging.take(1 << max(size - 1, 1 << 16).bit_length())


def _bytes(array: NDArray[Any]) -> _Bytes:
    return np.asarray(array).reshape(-1).view(np.uint8)


def threads() -> int:
    return min(thread_count(), _THREADS)


def spread(tasks: Sequence[Callable[[], None]]) -> list[Future[None]]:
    """Start each on a thread. None may need another to have started."""
    started = []
    for task in tasks:
        try:
            started.append(_workers(os.getpid()).submit(task))
        except RuntimeError:  # the interpreter is shutting down, and starts no more threads
            task()
    return started


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "liftgpu-copy")
