"""What the process's other threads are doing. This module imports nothing heavy."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from itertools import chain
from operator import call
from types import FrameType
from typing import Any, cast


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


def innermost_frames() -> dict[int, FrameType]:
    """Return each thread's innermost frame. A collection meanwhile can deadlock CPython 3.11.

    So the collector is turned off, and then put back as it was. Another thread may switch it
    between any two opcodes, which is why lazy iterators make all four calls within one.
    """
    steps: list[Callable[[], Any]] = [gc.disable, sys._current_frames]
    restore = map([gc.disable, gc.enable].__getitem__, map(call, [gc.isenabled]))
    results = chain(map(steps.append, restore), map(call, steps))
    return cast(dict[int, FrameType], list(results)[-2])
