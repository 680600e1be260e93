"""One thread at a time works with a buffer, since that knows who has which of an array's bytes.

A thread waits only for locks that it asks for together, in one order, and while it holds no other
lock of liftgpu's. So there is no deadlock.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator
from functools import partial


class Lock:
    """A reentrant lock that knows when others are waiting for it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.try_acquire = partial(self._lock.acquire, False)
        self.release = self._lock.release
        self.waiting: set[int] = set()  # the ids of those threads

    def acquire(self) -> None:
        if self.try_acquire():
            return
        self.waiting.add(thread := threading.get_ident())
        try:
            self._lock.acquire()
        finally:
            self.waiting.discard(thread)


@contextlib.contextmanager
def holding(locks: Iterable[Lock]) -> Iterator[None]:
    """Hold them all. Every thread takes them in the same order."""
    with contextlib.ExitStack() as stack:
        for lock in sorted(locks, key=id):
            lock.acquire()
            stack.callback(lock.release)
        yield


class LockSet:
    """The locks of a loop. Each of its runs takes them as it meets their arrays."""

    def __init__(self) -> None:
        self._held: set[Lock] = set()
        self._needed: set[Lock] = set()  # by the last run, if it could not get them all

    def begin(self) -> None:
        """Start a run. Wait for the locks that have stopped the one before it."""
        needed, self._needed = self._needed, set()
        for lock in sorted(needed, key=id):
            lock.acquire()
            self._held.add(lock)

    def take(self, lock: Lock) -> bool:
        """Return False if another thread has it. The run then ends, and the next one waits."""
        if lock not in self._held and lock.try_acquire():
            self._held.add(lock)
        if lock not in self._held:
            self._needed = {*self._held, lock}
        return lock in self._held

    @property
    def was_refused(self) -> bool:
        return bool(self._needed)

    @property
    def is_wanted(self) -> bool:
        """Whether another thread is waiting for one of them."""
        return any(lock.waiting for lock in self._held)

    def release(self) -> None:
        while self._held:
            self._held.pop().release()
