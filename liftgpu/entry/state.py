"""The state of one entry to a loop, which `docs/architecture.md` draws.

An entry that a cached launch runs is over at once, and has no state.
"""

from __future__ import annotations

import enum

from liftgpu.dispatch.inline_cache import Key, RunInCPython


class State(enum.Enum):
    IN_CPYTHON = enum.auto()  # under a decision, which has the timeout if there is one
    NEW = enum.auto()  # the dispatcher is due before the first iteration
    DISPATCHED = enum.auto()  # it is having a turn, or has had its last
    SUSPENDED = enum.auto()  # it is due again once CPython has run some iterations


IN_CPYTHON, NEW, DISPATCHED, SUSPENDED = State


class _Timesheet:
    """The seconds that entries have accounted for. An entry's own time is what others leave."""

    __slots__ = ("seconds",)

    def __init__(self) -> None:
        self.seconds = 0.0


timesheet = _Timesheet()


class Entry:
    """One execution of a loop.

    While it is `NEW` or `SUSPENDED` its hook is *armed*, and is called before each iteration.
    """

    __slots__ = ("accounted", "decision", "hook", "key", "length", "since", "state")

    key: Key | None  # to cache a decision under. It is set before the dispatcher's first turn.

    def __init__(
        self, hook: list[object], since: float, decision: RunInCPython | None, length: int = -1
    ) -> None:
        self.hook = hook
        self.length = length  # its rough number of iterations, or negative if that is not known
        self.accounted = since, timesheet.seconds  # both clocks, when its account was last settled
        self.since = since  # by `perf_counter`: when it began, or last went to or from CPython
        self.decision = decision  # which it has while it is `IN_CPYTHON`
        self.state = IN_CPYTHON if decision else DISPATCHED

    @property
    def is_armed(self) -> bool:
        return self.state is NEW or self.state is SUSPENDED

    def become(self, state: State, decision: RunInCPython | None = None) -> None:
        """A signal handler may raise after any call, so none comes between the two changes."""
        was_armed = self.is_armed
        self.state, self.decision = state, decision
        if state is NEW or state is SUSPENDED:
            if not was_armed:
                self.hook.append(None)
        elif was_armed:
            self.hook.remove(None)
