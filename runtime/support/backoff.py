"""Exponential back-off, for whatever liftgpu tries again after it has failed."""

from __future__ import annotations

import sys


class Backoff:
    """Counts failures in a row. The `delay` is how many chances to let pass before the next try."""

    def __init__(self, tries: int = sys.maxsize, longest: int = sys.maxsize) -> None:
        self.failures = self.delay = 0
        self._tries = tries
        self._longest = longest

    @property
    def is_exhausted(self) -> bool:
        return self.failures >= self._tries

    def fail(self, extra: int = 0) -> int:
        """Return the new delay, which is 1 at first, and then twice the last and `extra`."""
        self.failures += 1
        self.delay = min(2 * self.delay + extra if self.delay else 1, self._longest)
        return self.delay

    def reset(self) -> None:
        self.failures = self.delay = 0
