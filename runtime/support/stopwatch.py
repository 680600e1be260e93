"""The time that goes into what is done only once: analysing, starting drivers and compiling.

It is taken out of what a call measures, since it says nothing of the next call.
"""

from __future__ import annotations

import math
import threading

from liftgpu.clock import perf_counter


class _Total(threading.local):
    seconds = 0.0


_total = _Total()


def setup_seconds() -> float:
    """Return the seconds that this thread has spent on setting up so far."""
    return _total.seconds


class Setup:
    """A context whose time counts, once, however such contexts nest."""

    def __enter__(self) -> None:
        self._origin = _total.seconds - perf_counter()

    def __exit__(self, *_: object) -> None:
        _total.seconds = self._origin + perf_counter()


class Laps:
    """The times between marks."""

    __slots__ = ("_marked", "_shortest", "count")

    def __init__(self) -> None:
        self.count = -1
        self._marked, self._shortest = -math.inf, math.inf

    def mark(self) -> None:
        now = perf_counter()
        self._marked, self._shortest = now, min(self._shortest, now - self._marked)
        self.count += 1

    @property
    def shortest(self) -> float | None:
        """One alone says little, since the thread may have been held up."""
        return self._shortest if self.count > 1 else None
