"""A guess at how many more iterations a `while` loop has, which is called its trip budget."""

from __future__ import annotations

import math

from liftgpu.account import Account

_FIRST, _LAST = 64, 1 << 30
_LEAST_LAP = 1e-4  # seconds, of which the hook that times it is only a small part


class TripHistory:
    """What a loop's earlier entries have shown."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self.steps = 0  # that regions ran, in the latest entry that had any
        self._before = 0.0  # its seconds in CPython until then
        self.lap = math.inf  # seconds for which CPython runs an iteration

    def ran_as_region(self, steps: int) -> None:
        self.steps, self._before = steps, self._account.in_cpython

    @property
    def in_cpython(self) -> int:
        """Roughly how many iterations CPython has run since the latest region."""
        return round((self._account.in_cpython - self._before) / self.lap)


class Trips:
    """The guess for one entry, which starts as the length of the latest region."""

    def __init__(self, history: TripHistory) -> None:
        self._history = history
        self._steps = 0  # that regions have run
        self.budget = min(max(history.steps, _FIRST), _LAST)

    def outlasted(self, iterations: int) -> None:
        """It has run this many more, and may well run as many again."""
        self.budget = min(max(self.budget, 8 * iterations), _LAST)

    def ran_as_region(self, steps: int) -> None:
        self._steps += steps
        self._history.ran_as_region(self._steps)

    def time_by(self, lap: float | None) -> float | None:
        """Return CPython's seconds for the budget, if it has just shown those of one iteration.

        Nothing tells how long CPython's entries are, so all since the latest region count as one.
        """
        self._history.lap = lap or self._history.lap
        self.outlasted(self._history.in_cpython)
        return lap * self.budget if lap and lap >= _LEAST_LAP else None
