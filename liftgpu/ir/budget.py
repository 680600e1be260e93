"""The one limit on the compiler's work. It counts steps, so it is the same on every machine.

Steps are spent where all phases pass: on making, visiting and copying operations, on arithmetic
with polynomials, and on the parts of abstract values. Whatever else takes time in a loop of its own
has to call `spend` too. Each charge is roughly in proportion to its time.

Work that nobody has asked for also has a *deadline*. Unlike a budget, that depends on the machine,
so what misses it is not remembered, and is tried again when there is more time.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Iterator
from contextvars import ContextVar

from liftgpu.clock import thread_time
from liftgpu.errors import Declined, Reason

MAX_STEPS = 500_000
MAX_EXTENSIONS = 6
_STEPS_PER_LOOK = 2000  # at the clock

TOO_LARGE = Reason(
    "With its helpers inlined, it takes more steps to analyse than the limit allows.",
    "To have it compiled, split it into smaller loops.",
)


class Exhausted(Declined):
    """The budget has run out."""

    def __init__(self) -> None:
        super().__init__(TOO_LARGE)


class Overdue(Exception):
    """The deadline has passed."""

    is_resumable = False  # what has been done so far is kept


class Budget:
    """Within `with`, the work of this thread draws on it, and not on any budget around it."""

    def __init__(self, steps: float = MAX_STEPS) -> None:
        self.left = steps
        self.extension = steps
        self.unclocked = 0  # steps since the last look at the clock
        self.extended_for: set[Hashable] = set()

    def __enter__(self) -> Budget:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


_current: ContextVar[Budget | None] = ContextVar("budget", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """The seconds are the processor's, as are those by which the accounts earn."""
    token = _deadline.set(thread_time() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def spend(steps: int) -> None:
    """Raise `Exhausted` or `Overdue` if it is time to stop. Outside of any budget, work is free."""
    if budget := _current.get():
        budget.left -= steps
        if budget.left < 0:
            raise Exhausted
        budget.unclocked += steps
        if budget.unclocked > _STEPS_PER_LOOK:
            budget.unclocked = 0
            check_deadline()


def check_deadline(is_resumable: bool = False) -> None:
    if thread_time() > _deadline.get():
        overdue = Overdue()
        overdue.is_resumable = is_resumable
        raise overdue


def extend(cause: Hashable) -> None:
    """Allow as many steps again, once for each cause, where one call stands for much code."""
    budget = _current.get()
    if budget and cause not in budget.extended_for and len(budget.extended_for) < MAX_EXTENSIONS:
        budget.extended_for.add(cause)
        budget.left += budget.extension
