"""A thread that looks a hundred times a second at what the others are running."""

from __future__ import annotations

import _thread
import gc
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Container
from types import CodeType, FrameType

# A busy thread takes as long again to give up the GIL.
_SECONDS, _SECONDS_WHEN_IDLE = 0.005, 0.02
_LONGEST = 0.1  # seconds that one sample can stand for
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (sys.prefix, sys.base_prefix, "<frozen")
_LIBRARY_WEIGHT = 0.1
_FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded"

Places = list[tuple[CodeType, int]]  # each frame's code and offset, outermost first


def threads() -> dict[int, FrameType]:
    """Each thread's innermost frame. A collection meanwhile can deadlock CPython 3.11."""
    collects = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        if collects:
            gc.enable()


class Sampler:
    """Calls `take` with a thread, its places in the `files`, and the seconds that they stand for.

    Those are the processor's, so a loop that sleeps or waits never gets hot.
    """

    def __init__(self, files: Container[str], take: Callable[[int, Places, float], None]) -> None:
        self._files = files
        self._take = take
        self._is_stopped = False
        self._filter: object = None
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_child=self._start)

    def _start(self) -> None:
        try:
            _thread.start_new_thread(self._run, ())
        except RuntimeError:  # no more threads are to be had
            self._is_stopped = True

    def stop(self) -> None:
        self._is_stopped = True

    def _before_fork(self) -> None:
        """CPython warns of a fork among threads, but ours hold no lock that the child needs."""
        if self._filter in warnings.filters:
            warnings.filters.remove(self._filter)  # type: ignore[attr-defined]
        if threading.active_count() == 1:
            warnings.filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)
            self._filter = warnings.filters[0]

    def _run(self) -> None:
        clocks, pause = (time.perf_counter(), time.process_time()), _SECONDS
        sleep, wall, processor = time.sleep, time.perf_counter, time.process_time  # not mocks
        while not self._is_stopped:
            sleep(pause)
            before, clocks = clocks, (wall(), processor())
            seconds = min(clocks[0] - before[0], clocks[1] - before[1], _LONGEST)
            if seconds < pause / 10:
                pause = _SECONDS_WHEN_IDLE
                continue
            pause = _SECONDS
            # The frames are let go first, so that no variable outlives its function.
            for thread, places, weight in [self._places(*x) for x in threads().items()]:
                if places:
                    self._take(thread, places, seconds * weight)

    def _places(self, thread: int, frame: FrameType | None) -> tuple[int, Places, float]:
        """No places within a trap or a decorated function. A library's time counts for little."""
        places: Places = []
        weight = 1.0
        while frame:
            file = frame.f_code.co_filename
            if file in self._files:
                places.append((frame.f_code, frame.f_lasti))
            elif file.startswith(_OURS) and not file.endswith("magic.py"):
                return thread, [], 0.0
            elif not places and file.startswith(_LIBRARIES):
                weight = _LIBRARY_WEIGHT
            frame = frame.f_back
        return thread, places[::-1], weight
