"""How much spare room a table gets for what a kernel adds to it."""

from __future__ import annotations

from collections.abc import Hashable

_GROWTH = 6  # of a vector that has run out
_MOST_GUESSED = 1 << 23  # elements


class Room:
    """Learns from each run of one kernel how long the vectors of its table have to be.

    A full vector is a fault, after which the table is packed again. So a bad guess costs only time.
    """

    def __init__(self) -> None:
        self._expected: dict[Hashable, int] = {}

    def capacity(self, vector: Hashable, used: int, least_spare: int) -> int:
        return max(used + max(least_spare, used // 2), self._expected.get(vector, 0))

    def note(self, vector: Hashable, used: int, capacity: int) -> None:
        """Record how much of a vector was in use when a run ended."""
        has_run_out = 8 * used > 7 * capacity
        expected = _GROWTH * used if has_run_out else used + used // 2
        self._expected[vector] = min(expected, _MOST_GUESSED)
