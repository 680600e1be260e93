"""What the process's other threads are doing. This module imports nothing heavy."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator
from types import FrameType


def has_other_threads() -> bool:
    """Whether the program runs more than one thread, not counting liftgpu's own."""
    if threading.active_count() == 1:
        return False
    return sum(not is_own(thread) for thread in threading.enumerate()) > 1


def is_own(thread: threading.Thread) -> bool:
    return thread.name.startswith("liftgpu-")


def own_threads() -> set[int | None]:
    """Return the identifiers of those that liftgpu has started through `threading`."""
    return {thread.ident for thread in threading.enumerate() if is_own(thread)}


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Keep the garbage collector from running within a block."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


def innermost_frames() -> dict[int, FrameType]:
    """Return each thread's innermost frame. A collection meanwhile can deadlock CPython 3.11."""
    with uncollected():
        return sys._current_frames()
