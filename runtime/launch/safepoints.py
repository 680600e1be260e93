"""When a running loop hands control back to Python.

A *safepoint* is a moment between two iterations at which all earlier ones are committed. A run is
*preempted* there, so that its variables can be stored, signal handlers called, and its inputs read
again. That happens for one of four reasons:

- A signal has arrived.
- Another thread or process has changed something that the run has read.
- Other threads have not seen the loop's progress for a while. They may be waiting for it.
- The run is on a daemon thread, and the process is exiting.

Work that takes too long to reach a safepoint is abandoned, which takes the loop back to the last.
A run that nobody disturbs is never preempted in a way that would change the order of a float sum.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Any

from numpy.typing import NDArray

from liftgpu.clock import perf_counter
from liftgpu.runtime.launch.pace import Pace
from liftgpu.runtime.memory.job import ArraySlice, Job
from liftgpu.runtime.memory.sharing import CONTROL_BYTES, has_other_writers, may_be_shared, owner_of
from liftgpu.runtime.support import shutdown
from liftgpu.runtime.support.other_threads import has_other_threads
from liftgpu.runtime.support.signals import Signals
from liftgpu.runtime.support.stopwatch import setup_seconds

# In seconds. With the length of a chunk, they keep the loop's answer within 0.2 s.
POLL_INTERVAL = 0.02  # of a thread that waits for a kernel
_VALIDATION_INTERVAL = 0.03
_GRACE = 0.08  # that work has to reach a safepoint before it may be abandoned
_PUBLICATION_INTERVAL = 0.1

# To publish its progress, a run must have lasted this many times as long as resuming it will take.
_AMORTISATION = 20
_WATCHED_BYTES = 1 << 22  # of all arrays together


class Preempted(BaseException):
    """Ends a run at a safepoint. If work was `abandoned`, it took too long to reach the next."""

    def __init__(self, abandoned: bool) -> None:
        super().__init__(abandoned)
        self.abandoned = abandoned


class Safepoints:
    """What a run calls as it goes. This base class lets it go on undisturbed."""

    listens = False  # whether `poll` may raise, so that a long kernel has to be attended

    def __init__(self) -> None:
        self.pace = Pace()

    def begin(self, job: Job) -> None:
        """Call this before each job's first launch."""

    def expect_waiting(self) -> None:
        """Say that one iteration may last until someone else changes what it reads."""

    def watch(self, parts: Iterable[ArraySlice], resident: bool) -> None:
        """Notice when someone else changes these arrays, which are about to be staged.

        If they are `resident`, the run's own writes stay off the host at safepoints.
        """

    def reach(self, copy_seconds: float) -> None:
        """Call this at a safepoint, with the time that copying data in has taken.

        Raises `Preempted`.
        """

    def poll(self) -> None:
        """Call this now and then between safepoints. Raises `Preempted`."""

    def attend(self, launch: Callable[[], None], stop: Callable[[], None]) -> None:
        """Poll while a kernel runs. If that raises, `stop` makes the launch return early."""
        outcome: Future[None] = Future()

        def work() -> None:
            try:
                launch()
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        if not (self.listens and _start_thread(work)):
            work()
        try:
            timeout = _GRACE  # the time that staging took is not held against the kernel
            while not wait([outcome], timeout).done:
                self.poll()
                timeout = POLL_INTERVAL
        finally:
            if not outcome.done():
                stop()
                wait([outcome])
        outcome.result()


class Relay(Safepoints):
    """Safepoints for a runner on another thread, whose kernels the loop's own thread may stop."""

    def __init__(self) -> None:
        super().__init__()
        self._stops: list[Callable[[], None]] = []

    def attend(self, launch: Callable[[], None], stop: Callable[[], None]) -> None:
        self._stops.append(stop)
        try:
            launch()
        finally:
            self._stops.remove(stop)

    def stop(self) -> None:
        for stop in list(self._stops):
            stop()


class Preemption(Safepoints):
    """Decides when to preempt a loop, during one turn of its dispatcher.

    `is_stale` says whether a Python object that the run has read has changed since. It is told
    whether to look at large collections too.
    """

    def __init__(self, signals: Signals, pace: Pace, is_stale: Callable[[bool], bool]) -> None:
        self.pace = pace
        self._signals = signals
        self._objects_changed = is_stale
        self._has_writers = has_other_threads()  # or processes, which `begin` finds
        self._may_publish = True
        self._may_wait = False
        self._start = self._last_safepoint = self._last_validation = _clock()
        self._entry_seconds: float | None = None  # until the first safepoint
        self._for_the_run = _ArrayCopies()
        self._for_the_chunk = _ArrayCopies()

    def begin(self, job: Job) -> None:
        self._signals.hold()
        self._has_writers = self._has_writers or any(map(_is_shared, job.whole))
        self.listens = self._has_writers or self._signals.has_handlers
        if self._may_be_disturbed:
            self.pace.is_timed = True
            self._may_wait = self._may_wait or job.plan.waits
        if self._has_writers and job.plan.reorders_floats:
            self._may_publish = False

    @property
    def _may_be_disturbed(self) -> bool:
        """Whether anything but Ctrl-C may disturb the run."""
        return self._has_writers or self._signals.has_custom_handlers

    def expect_waiting(self) -> None:
        self._may_wait = self._may_wait or self._may_be_disturbed

    def watch(self, parts: Iterable[ArraySlice], resident: bool) -> None:
        for part in parts if self._has_writers else ():
            if part.buffer or not part.read_first or not _is_shared(part):
                continue
            if resident or not part.is_written:
                self._for_the_run.add(part.host[part.touched])
            elif has_other_writers(part, may_stop=True):  # so the kernel may work on a copy
                self._for_the_chunk.add(part.host[part.touched])

    def reach(self, copy_seconds: float) -> None:
        now = self._last_safepoint = _clock()
        self._for_the_chunk.clear()
        if self._entry_seconds is None:
            # Yielding to threads before anything has run could go on for ever.
            self._entry_seconds = now - self._start
            must_yield = self._signals.handler_ran and self._objects_changed(True)
        else:
            resuming = self._entry_seconds + 2 * copy_seconds
            is_overdue = now - self._start > max(_PUBLICATION_INTERVAL, _AMORTISATION * resuming)
            must_publish = is_overdue and self._has_writers and self._may_publish
            must_yield = must_publish or self._is_disturbed(now)
        if must_yield or self._signals.pending:
            raise Preempted(abandoned=False)

    def poll(self) -> None:
        now = _clock()
        if now - self._last_safepoint < _GRACE:
            return
        # An iteration that waits is given up at once, since its work would be lost at the end.
        if self._may_wait or self._signals.pending or self._is_disturbed(now):
            raise Preempted(abandoned=True)

    def _is_disturbed(self, now: float) -> bool:
        if now - self._last_validation < _VALIDATION_INTERVAL:
            return False
        self._last_validation = now
        arrays_changed = self._for_the_run.differ() or self._for_the_chunk.differ()
        return shutdown.is_exiting or arrays_changed or self._objects_changed(self._has_writers)


class _ArrayCopies:
    """Small arrays, each with a copy of its bytes."""

    def __init__(self) -> None:
        self._copies: dict[object, tuple[NDArray[Any], bytes]] = {}
        self._bytes = 0

    def add(self, array: NDArray[Any]) -> None:
        if array.nbytes > min(CONTROL_BYTES, _WATCHED_BYTES - self._bytes):
            return
        view = array.ctypes.data, array.shape, array.strides
        if view not in self._copies:
            self._copies[view] = array, array.tobytes()
            self._bytes += array.nbytes

    def differ(self) -> bool:
        return any(array.tobytes() != copy for array, copy in self._copies.values())

    def clear(self) -> None:
        self._copies, self._bytes = {}, 0


def _is_shared(part: ArraySlice) -> bool:
    return may_be_shared(owner_of(part.host))


def _clock() -> float:
    """Seconds, on a clock that stops while this thread compiles."""
    return perf_counter() - setup_seconds()


def _start_thread(work: Callable[[], None]) -> bool:
    try:
        threading.Thread(target=work, name="liftgpu-launch", daemon=True).start()
    except RuntimeError:  # no more threads are to be had
        return False
    return True
