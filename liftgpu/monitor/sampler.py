"""A thread that looks a hundred times a second at what the others are running."""

from __future__ import annotations

import _thread
import dis
import os
import sys
import threading
import warnings
from collections.abc import Callable, Container
from time import perf_counter, process_time, sleep
from types import CodeType, FrameType
from typing import NamedTuple

from liftgpu.runtime.support.other_threads import innermost_frames

_SECONDS, _SECONDS_WHEN_IDLE = 0.005, 0.02
_YOUTH = 1.0  # seconds of the processor's, after which samples are half as frequent
_USUAL, _SHORT = 5000, 137  # switch intervals in microseconds: CPython's, and no script's own
_DEEPEST = 200  # frames that are looked at
_LONGEST = 0.1  # seconds that one sample can stand for
_USUAL_LIMIT, _TRAP_FRAMES = 1000, 20  # of recursion
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (sys.prefix, sys.base_prefix, "<frozen")
_LIBRARY_WEIGHT = 0.1
_CALLS = {code for name, code in dis.opmap.items() if "CALL" in name or "WITH" in name}
_FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded"

Places = list[tuple[CodeType, int]]  # each frame's code and offset, outermost first
_Top = tuple[int, int, int]  # a thread, the id of the code that it is in, and the offset


class _Sample(NamedTuple):
    top: _Top
    is_calling: bool  # as a thread that waits is
    places: Places
    weight: float


class Sampler:
    """Calls `take` with a thread, its places in the `files`, the seconds that they stand for, and
    whether several threads are busy in those files.

    The seconds are the processor's, so a loop that sleeps or waits never gets hot.
    """

    def __init__(
        self, files: Container[str], take: Callable[[int, Places, float, bool], None]
    ) -> None:
        self._files = files
        self._take = take
        self._is_stopped = False
        self._filter: object = None
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_child=self._start)

    def _start(self) -> None:
        self._hasten(True)
        try:
            _thread.start_new_thread(self._run, ())
        except RuntimeError:  # no more threads are to be had
            self._is_stopped = True

    def stop(self) -> None:
        self._is_stopped = True
        self._hasten(False)

    def _before_fork(self) -> None:
        """CPython warns of a fork among threads, but ours hold no lock that the child needs."""
        if self._filter in warnings.filters:
            warnings.filters.remove(self._filter)  # type: ignore[attr-defined]
        if threading.active_count() == 1:
            warnings.filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)
            self._filter = warnings.filters[0]

    def _run(self) -> None:
        clocks, pause = (perf_counter(), process_time()), _SECONDS
        own, tops = _thread.get_ident(), set[_Top]()
        while not self._is_stopped:
            sleep(pause)
            before, clocks = clocks, (perf_counter(), process_time())
            seconds = min(clocks[0] - before[0], clocks[1] - before[1], _LONGEST)
            if seconds < pause / 10:
                pause = _SECONDS_WHEN_IDLE
                continue
            # The frames are let go first, so that no variable outlives its function.
            samples = [self._sample(*x) for x in innermost_frames().items() if x[0] != own]
            earlier, tops = tops, {x.top for x in samples}
            busy = [x for x in samples if not (x.is_calling and x.top in earlier)]
            self._hasten(len(busy) < 2)
            is_crowded = sum(bool(x.places) for x in busy) > 1
            for sample in samples:
                if sample.places:
                    self._take(sample.top[0], sample.places, seconds * sample.weight, is_crowded)
            pause = _SECONDS if clocks[1] < _YOUTH else 2 * _SECONDS

    def _hasten(self, wanted: bool) -> None:
        """Shorten the switch interval, unless several threads are busy or the script has set it.

        A thread that lets go of the GIL more often than that, as in `print` or NumPy, takes it
        back each time before a waiting one can, and so would never be sampled.
        """
        if round(sys.getswitchinterval() * 1e6) in (_USUAL, _SHORT):
            sys.setswitchinterval(((_SHORT if wanted else _USUAL) + 0.5) / 1e6)

    def _sample(self, thread: int, top: FrameType) -> _Sample:
        """No places within a trap or a decorated function. A library's time counts for little."""
        frame: FrameType | None = top
        places: Places = []
        weight, depth = 1.0, 0
        while frame and (depth := depth + 1) < _DEEPEST:
            file = frame.f_code.co_filename
            if file in self._files:
                places.append((frame.f_code, frame.f_lasti))
            elif file.startswith(_OURS) and not file.endswith("magic.py"):
                places = []
                break
            elif not places and file.startswith(_LIBRARIES):
                weight = _LIBRARY_WEIGHT
            frame = frame.f_back
        while frame and places and (depth := depth + 1) < _USUAL_LIMIT:
            frame = frame.f_back
        if depth > sys.getrecursionlimit() - _TRAP_FRAMES:  # a trap itself might overflow it
            places = []
        code, offset = top.f_code, top.f_lasti
        is_calling = code.co_code[offset] in _CALLS
        return _Sample((thread, id(code), offset), is_calling, places[::-1], weight)
