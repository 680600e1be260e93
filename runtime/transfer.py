"""Copies between contiguous host arrays and a device's buffers.

A driver copies ordinary memory through a pinned buffer of its own with one thread, at a fraction
of the bus's speed. Large copies go through pooled pinned buffers with several threads instead.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.runtime.cpu import thread_count
from liftgpu.runtime.device import Accelerator

STAGED_BYTES = 4 << 20  # and more
_PIECE = 2 << 20
_PINNED_BYTES = 1 << 18  # and more, for a thread that is one of several
_THREADS = 14

_thread = threading.local()

_Bytes = NDArray[np.uint8]


def upload(device: Accelerator, buffer: Any, host: NDArray[Any], offset: int = 0) -> None:
    data = _bytes(host)

    def move(piece: slice) -> None:
        with device.active(), pinned(device, _PIECE) as memory:
            np.copyto(memory[: len(data[piece])], data[piece])
            device.upload(buffer, memory[: len(data[piece])], offset + piece.start)

    if not (device.is_gpu and _in_pieces(len(data), move)):
        device.upload(buffer, data, offset)


def download(device: Accelerator, host: NDArray[Any], buffer: Any, offset: int) -> None:
    data = _bytes(host)

    def move(piece: slice) -> None:
        with device.active(), pinned(device, _PIECE) as memory:
            device.download(memory[: len(data[piece])], buffer, offset + piece.start)
            np.copyto(data[piece], memory[: len(data[piece])])

    if not (device.is_gpu and _in_pieces(len(data), move)):
        device.download(data, buffer, offset)


def copy(target: NDArray[Any], source: NDArray[Any]) -> None:
    """On the host, from a contiguous array."""
    if target.flags.c_contiguous and target.dtype == source.dtype:
        into, data = _bytes(target), _bytes(source)
        if _in_pieces(len(data), lambda piece: np.copyto(into[piece], data[piece])):
            return
    np.copyto(target, source)


@contextlib.contextmanager
def pinned(device: Accelerator, size: int) -> Iterator[_Bytes]:
    lease = device.staging.take(size)
    try:
        yield lease.buffer[:size]
    finally:
        device.staging.give(lease)


def _bytes(array: NDArray[Any]) -> _Bytes:
    return np.asarray(array).reshape(-1).view(np.uint8)


def threads() -> int:
    return min(thread_count(), _THREADS)


def spread(tasks: Sequence[Callable[[], None]]) -> list[Future[None]]:
    """Start each on a thread, where its own copies stay. None may need another to have started."""

    def alone(task: Callable[[], None]) -> None:
        _thread.alone = True
        try:
            task()
        finally:
            _thread.alone = False

    started = []
    for task in tasks:
        try:
            started.append(_workers(os.getpid()).submit(alone, task))
        except RuntimeError:  # the interpreter is shutting down, and starts no more threads
            task()
    return started


def _in_pieces(length: int, move: Callable[[slice], None]) -> bool:
    """Move the bytes a piece at a time, on several threads, unless they are too few for that."""
    alone = getattr(_thread, "alone", False)
    if length < (_PINNED_BYTES if alone else STAGED_BYTES) or (threads() < 2 and not alone):
        return False
    count = 1 if alone else threads()
    size = min(_PIECE, -(-length // count))
    starts = iter(range(0, length, size))

    def work() -> None:
        for start in starts:
            move(slice(start, start + size))

    tasks = spread([work] * (count - 1))
    try:
        work()
    finally:
        wait(tasks)
    for task in tasks:
        task.result()
    return True


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "liftgpu-copy")
