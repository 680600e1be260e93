"""The time that goes into what is done only once: analysing, starting drivers and compiling.

It is taken out of what a call measures, since it says nothing of the next call.
"""

from __future__ import annotations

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
