"""Getting daemon threads out of the drivers before the interpreter ends.

CPython ends a daemon thread wherever it next asks for the GIL. Inside PyOpenCL, or with a CUDA
context pushed, that aborts the process. So such threads are first stopped outside.
"""

from __future__ import annotations

import atexit
import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from liftgpu.runtime.support.other_threads import is_own

_PATIENCE = 5.0  # seconds, for a kernel or a build that cannot be stopped

exiting = threading.Event()  # a loop that sees it is preempted, and so leaves its driver
finalisers: list[Callable[[], None]] = []  # are called once the drivers are idle
_in_drivers: set[int] = set()  # the ids of threads


@contextlib.contextmanager
def in_driver() -> Iterator[None]:
    """Around the use of a driver. Once the process is exiting, a daemon thread gets no further."""
    if (ident := threading.get_ident()) in _in_drivers:
        yield
        return
    try:
        _in_drivers.add(ident)
        if exiting.is_set() and _must_stop(threading.current_thread()):
            _in_drivers.discard(ident)
            threading.Event().wait()
        yield
    finally:
        _in_drivers.discard(ident)


def _must_stop(thread: threading.Thread) -> bool:
    """One of liftgpu's own goes on, since a thread that is in a driver may be waiting for it."""
    return thread is not threading.main_thread() and not is_own(thread)


class _AfterExitHandlers:
    """`atexit` lets go of its handlers' arguments when it has called them all.

    A handler of liftgpu's would come too early, since a later one may join a daemon thread.
    """

    def __del__(self) -> None:
        if threading.main_thread().is_alive():  # the handlers were cleared, as after a fork
            return
        exiting.set()
        deadline = time.monotonic() + _PATIENCE
        while _in_drivers.intersection(x.ident for x in threading.enumerate()):
            if time.monotonic() > deadline:
                return
            time.sleep(0.002)
        while finalisers:
            finalisers.pop()()


atexit.register(id, _AfterExitHandlers())
