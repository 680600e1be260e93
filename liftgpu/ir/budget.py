"""The one limit on the compiler's work. It counts steps, so it is the same on every machine.

Steps are spent where all phases pass: on making, visiting and copying operations, on arithmetic
with polynomials, and on the parts of abstract values. Whatever else takes time in a loop of its own
has to call `spend` too. Each charge is roughly in proportion to its time.
"""

from __future__ import annotations

from collections.abc import Hashable
from contextvars import ContextVar

from liftgpu.errors import Declined, Reason

MAX_STEPS = 500_000
MAX_EXTENSIONS = 6

TOO_LARGE = Reason(
    "With its helpers inlined, it takes more steps to analyse than the limit allows.",
    "To have it compiled, split it into smaller loops.",
)


class Exhausted(Declined):
    """The budget has run out."""

    def __init__(self) -> None:
        super().__init__(TOO_LARGE)


class Budget:
    """Within `with`, the work of this thread draws on it, and not on any budget around it."""

    def __init__(self, steps: float = MAX_STEPS) -> None:
        self.left = steps
        self.extension = steps
        self.extended_for: set[Hashable] = set()

    def __enter__(self) -> Budget:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


_current: ContextVar[Budget | None] = ContextVar("budget", default=None)


def spend(steps: int) -> None:
    """Raise `Exhausted` if that is more than is left. Outside of any budget, work is free."""
    if budget := _current.get():
        budget.left -= steps
        if budget.left < 0:
            raise Exhausted


def extend(cause: Hashable) -> None:
    """Allow as many steps again, once for each cause, where one call stands for much code."""
    budget = _current.get()
    if budget and cause not in budget.extended_for and len(budget.extended_for) < MAX_EXTENSIONS:
        budget.extended_for.add(cause)
        budget.left += budget.extension
