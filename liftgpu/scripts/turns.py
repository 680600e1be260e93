"""What spliced bytecode does for a loop, done from a trap at its test."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from time import perf_counter
from types import FrameType
from typing import Any, cast

from liftgpu.dispatch.call_stats import CallStats
from liftgpu.dispatch.inline_cache import RunInCPython
from liftgpu.dispatch.launch_cache import CachedLaunch
from liftgpu.entry.call import Call, DispatchConfig
from liftgpu.entry.hooks import Hook, current
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.scripts import frames

_LEAST_GAIN = 100e-6  # seconds in CPython; a shorter entry does not repay its traps


class TurnOutcome(enum.Enum):
    RAN = enum.auto()  # some iterations, on a device
    WAITING = enum.auto()  # the dispatcher wants to be called before the next iteration
    LEFT = enum.auto()  # to CPython


class _Visitor:
    """A thread, with the seconds of its present entry. No trap says when that ends."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.seconds = 0.0


class OsrEntry:
    def __init__(
        self, config: DispatchConfig, number: int, stats: CallStats, stack: frames.Stack, depth: int
    ) -> None:
        """`depth` is that of the stack at the loop's test."""
        self._configs = config
        self._number = number
        self._site = site = config.sites[number]
        self._stats = stats
        self._stack = stack
        self._top = depth - 1
        self._hook = Hook(number, exposed=True, assigns_shared=bool(site.compiler.changing))
        self._nest = [site, *(config.sites[n] for n in site.inner)]
        self._visitors: dict[int, _Visitor] = {}
        self._unclaimed = 0.0  # seconds in CPython of entries that had no turn
        self._last: RunInCPython | None = None
        self._is_auto = config.devices[number] == "auto"

    @property
    def is_too_short(self) -> bool:
        """For a kernel, and with it the loops inside it."""
        return bool(self._last and self._last.course)

    def ran_in_cpython(self, thread: int, seconds: float) -> None:
        if (visitor := self._visitors.get(thread)) and visitor.call.visits:
            visitor.seconds += seconds
        else:
            self._unclaimed += seconds

    def end(self, thread: int) -> None:
        """The thread's entry, if it had one."""
        if (visitor := self._visitors.get(thread)) and self._number in visitor.call.visits:
            visitor.call.abandon(self._number, visitor.seconds)
            visitor.call.close()
            visitor.seconds = 0.0

    def give_way(self, thread: int) -> None:
        """CPython goes on. A stay lasts, so that the dispatcher can relieve it if it overruns."""
        if not isinstance(self._keeper(thread), RunInCPython):
            self.end(thread)

    def _keeper(self, thread: int) -> object:
        visitor = self._visitors.get(thread)
        return visitor and visitor.call.visits.get(self._number, [None])[0]

    def take(self, frame: FrameType, thread: int) -> TurnOutcome:
        if not (visitor := self._visitors.get(thread)):
            visitor = self._visitors[thread] = _Visitor(Call(self._configs, self._stats))
        call = visitor.call
        if self._last:
            self._last.term.left -= self._unclaimed
        self._stats.entry(self._site).measured_seconds += self._unclaimed
        self._unclaimed = 0.0
        stay = self._keeper(thread)
        if isinstance(stay, RunInCPython) and (
            not stay.patience or visitor.seconds < stay.patience
        ):
            self.end(thread)
        elif isinstance(stay, RunInCPython):  # for as long as it has been seen to run
            call.visits[self._number] = stay, perf_counter() - visitor.seconds, None
            visitor.seconds = 0.0
        launches, token, start = self._launches(), current.set(call), perf_counter()
        try:
            rerun = self._run(call, frame)
        finally:
            current.reset(token)
            if call.held:
                call.held.release()
            keeper = self._keeper(thread)
            self._last = keeper if isinstance(keeper, RunInCPython) else None
            if keeper and not self._last:
                visitor.seconds += perf_counter() - start
        if rerun:
            gain = rerun.course.decision.estimates[PYTHON].total
            return TurnOutcome.LEFT if self._is_auto and gain < _LEAST_GAIN else TurnOutcome.RAN
        is_armed = self._number in call.armed
        if not (is_armed or self._last):
            self.end(thread)
        if self._launches() > launches and not self._last:
            return TurnOutcome.RAN
        return TurnOutcome.WAITING if is_armed else TurnOutcome.LEFT

    def _launches(self) -> int:
        return sum(entry.launches for entry in self._stats.reached(self._nest))

    def _run(self, call: Call, frame: FrameType) -> CachedLaunch | None:
        loop, hook = self._site.loop, self._hook
        iterator = self._stack.item(frame, self._top) if loop.is_for else None
        if self._number not in call.visits:
            call.resting = {}
            if (values := hook.enter((iterator, *self._inputs(frame)))) is not None:
                self._store(frame, values)
                rerun = call.log[-1][0] if call.log else None
                return rerun if isinstance(rerun, CachedLaunch) else None
        while dispatcher := hook.dispatcher_due(iterator):
            display = self._stack.item(frame, self._top - loop.display) if loop.display else None
            values = dispatcher.advance(
                iterator, False, display, cast(FrameType, frames.View(frame))
            )
            if values is None:
                break
            self._store(frame, values)
        return None

    def _inputs(self, frame: FrameType) -> list[Any]:
        names = self._site.graph.inputs(self._site.loop)
        return [*map(frames.exchange(frame, {}).get, names)] if names else []

    def _store(self, frame: FrameType, values: Sequence[Any]) -> None:
        graph, own = self._site.graph, {}
        for name, value in zip(self._site.loop.carried, values, strict=True):
            if value is not None and name in graph.globals:
                frame.f_globals[name] = value
            elif value is not None:
                own[name] = value
        if own:
            frames.exchange(frame, own)
        self._hook.settle(None)

    def account(self, otherwise: str) -> None:
        """Bring the call's statistics up to date."""
        for thread, visitor in list(self._visitors.items()):
            self.end(thread)
            visitor.call.stats()
        if self._unclaimed:
            entry = self._stats.entry(self._site)
            entry.measured_seconds += self._unclaimed
            entry.reason, self._unclaimed = entry.reason or otherwise, 0.0
