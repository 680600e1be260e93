"""The one limit on the compiler's work. It counts steps, so it is the same on every machine.

Steps are spent where all phases pass: on making, visiting and copying operations, on arithmetic
with polynomials, and on the parts of abstract values. Whatever else takes time in a loop of its own
has to call `spend` too. Each charge is roughly in proportion to its time.
"""

from __future__ import annotations

from contextvars import ContextVar

from liftgpu.errors import Declined, Reason

MAX_STEPS = 500_000

TOO_LARGE = Reason(
    f"With its helpers inlined, analysing it takes over {MAX_STEPS:,} steps.",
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


def cut_to(steps: int) -> None:
    """Leave no more than this for the rest of the work."""
    if budget := _current.get():
        budget.left = min(budget.left, steps)
