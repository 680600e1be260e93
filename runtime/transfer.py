"""Copies between contiguous host arrays and a device's buffers.

A driver copies ordinary memory through a pinned buffer of its own with one thread, at a fraction
of the bus's speed. Large copies go through pooled pinned buffers with several threads instead.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.runtime.cpu import thread_count
from liftgpu.runtime.device import Accelerator
from liftgpu.runtime.signals import despite_signals

STAGED_BYTES = 8 << 20  # and more
_PIECE = 4 << 20
_THREADS = 8

_Bytes = NDArray[np.uint8]


def upload(device: Accelerator, buffer: Any, host: NDArray[Any]) -> None:
    def move(piece: _Bytes, start: int, pinned: _Bytes) -> None:
        np.copyto(pinned, piece)
        device.upload(buffer, pinned, start)

    if not _staged(device, data := _bytes(host), move):
        device.upload(buffer, data, 0)


def download(device: Accelerator, host: NDArray[Any], buffer: Any, offset: int) -> None:
    def move(piece: _Bytes, start: int, pinned: _Bytes) -> None:
        device.download(pinned, buffer, offset + start)
        np.copyto(piece, pinned)

    if not _staged(device, data := _bytes(host), move):
        device.download(data, buffer, offset)


def _bytes(array: NDArray[Any]) -> _Bytes:
    return np.asarray(array).reshape(-1).view(np.uint8)


def _staged(device: Accelerator, data: _Bytes, move: Callable[[_Bytes, int, _Bytes], None]) -> bool:
    """Move the data in pieces, if that is quicker."""
    if (
        len(data) < STAGED_BYTES
        or not device.is_gpu
        or (threads := min(thread_count(), _THREADS)) < 2
    ):
        return False
    size = min(_PIECE, -(-len(data) // threads))
    starts = iter(range(0, len(data), size))

    def work() -> None:
        with device.active():
            lease = device.staging.take(_PIECE)
            try:
                for start in starts:
                    piece = data[start : start + size]
                    move(piece, start, lease.buffer[: len(piece)])
            finally:
                device.staging.give(lease)

    try:
        tasks = [_workers(os.getpid()).submit(work) for _ in range(threads - 1)]
    except RuntimeError:  # the interpreter is shutting down, and starts no more threads
        tasks = []
    try:
        work()
    finally:
        despite_signals(lambda: wait(tasks))
    for task in tasks:
        task.result()
    return True


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS - 1, "liftgpu-copy")
