"""Buffers kept for reuse, since allocating device memory can cost more than a kernel."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from liftgpu.errors import DeviceError

_SMALLEST = 512


class Lease(NamedTuple):
    buffer: Any
    size: int


class Pool:
    def __init__(
        self, allocate: Callable[[int], Any], free: Callable[[Any], None], keep: int
    ) -> None:
        """At most `keep` bytes lie idle. The buffers that have been idle longest go first."""
        self._allocate = allocate
        self._free = free
        self._keep = keep
        self._idle: list[Lease] = []
        self._lock = threading.Lock()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    @property
    def idle_bytes(self) -> int:
        return sum(lease.size for lease in self._idle)

    def take(self, size: int) -> Lease:
        """Sizes are rounded up by at most an eighth, so that like requests share buffers."""
        grain = max(1 << max(size.bit_length() - 4, 0), _SMALLEST)
        size = max(-(-size // grain), 1) * grain
        with self._lock:
            for k in reversed(range(len(self._idle))):
                if self._idle[k].size == size:
                    return self._idle.pop(k)
        try:
            return Lease(self._allocate(size), size)
        except DeviceError:
            self.trim(0)
            return Lease(self._allocate(size), size)

    def give(self, lease: Lease) -> None:
        with self._lock:
            self._idle.append(lease)
        self.trim(self._keep)

    def trim(self, keep: int) -> None:
        with self._lock:
            while self.idle_bytes > keep:
                self._free(self._idle.pop(0).buffer)
