"""The state of one call of a decorated function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import FrameType, FunctionType
from typing import Any, Protocol

from liftgpu import account
from liftgpu.clock import perf_counter
from liftgpu.dispatch.call_stats import CallStats, Logged
from liftgpu.dispatch.inline_cache import InlineCache, RunInCPython
from liftgpu.dispatch.sites import Site
from liftgpu.entry.state import DISPATCHED, NEW, Entry, timesheet
from liftgpu.runtime.devices.math_choices import MathChoices
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.placement.decision import AUTO
from liftgpu.runtime.support.signals import Signals

LONGEST_LOG = 4096
# What a hook costs: for each entry, and for each iteration, of which it is at most a share.
ENTRY_SECONDS, _ITERATION_SECONDS, _MOST_OF_AN_ITERATION = 3e-6, 10e-9, 0.15
NO_LOOPS: dict[int, Any] = {}  # shared, and so never changed
Observer = Callable[[Site, Sequence[Job]], None]  # is shown the jobs of a site, before they run


class Dispatcher(Protocol):
    """The slow path of one loop during one call, which `LoopDispatcher` implements."""

    def enter(self, entry: Entry) -> None: ...

    def take_over(self, entry: Entry, iterator: Any) -> None: ...

    def advance(
        self, iterator: Any, alone: bool, display: Any, frame: FrameType
    ) -> Sequence[Any] | None: ...

    def leave(self, seconds: float) -> None: ...


class Hooks(Protocol):
    """The hooks of one function, which `HookSet` implements."""

    function: FunctionType | None

    def missing_from(self, function: object) -> list[Site]: ...

    def remove(self, number: int) -> None: ...

    def discard(self, number: int) -> None: ...

    def was_idle(self) -> None: ...


class DispatchConfig:
    """What calls have in common if they ask for the same devices."""

    __slots__ = (
        "__weakref__",
        "devices",
        "epoch",
        "hooks",
        "inline_cache",
        "optional",
        "remembers",
        "sites",
    )

    def __init__(
        self, sites: Mapping[int, Site], devices: Mapping[int, str], remembers: bool
    ) -> None:
        self.hooks: Hooks | None = None  # or else the sampler finds the loops, and times them
        self.optional = frozenset[int]()  # the loops that may be left to CPython without a look
        self.remembers = remembers
        self.sites = sites
        self.devices: dict[int, str] = {}
        self.epoch = -1  # the registry's, when its devices were last found
        self.inline_cache: dict[int, InlineCache] = {}
        self.add(devices)

    def add(self, devices: Mapping[int, str]) -> None:
        """Take in more loops, by their numbers."""
        sites = self.sites
        self.inline_cache |= {n: InlineCache(sites[n].fingerprint) for n in devices}
        if self.remembers:
            self.optional |= {
                n for n in devices if devices[n] == AUTO and not sites[n].options.strict
            }
        self.devices = self.devices | dict(devices)

    def settle(self, number: int, gain: float) -> None:
        """Add to a loop's account, and remove its hook if that is then in debt."""
        own = self.sites[number].account
        own.add(gain)
        if own.balance < 0 and self.hooks:
            self.hooks.remove(number)


class Call:
    """Most calls need little of this, so what can be is made only when it is needed."""

    function: object  # the copy with hooks that it runs, if it is a whole call
    inherited: dict[int, RunInCPython] = NO_LOOPS  # by loops within one that is left to CPython
    dispatchers: dict[int, Dispatcher] = NO_LOOPS
    held: Signals | None = None
    failure: BaseException | None = None  # to raise once the variables are set
    successor: Any = None  # the iterator with which a loop is to go on
    observe: Observer | None = None
    _cache: dict[Any, Any] | None = None
    _math: MathChoices | None = None

    def __init__(self, config: DispatchConfig, stats: CallStats | None = None) -> None:
        """Calls that are given the same `stats` are summed in it."""
        self.config = config
        self.entries: dict[int, Entry] = {}  # of the loops that are running
        self.log: list[Logged] = []  # entries that are not yet in `stats`
        self._stats = stats

    def signals(self) -> Signals:
        self.held = self.held or Signals()
        return self.held

    def math_choices(self) -> MathChoices:
        if self._math is None:
            self._math = MathChoices()
        return self._math

    def call_cache(self) -> dict[Any, Any]:
        """Return what devices may keep from one loop to the next, until the call ends."""
        if self._cache is None:
            self._cache = {}
        return self._cache

    def stats(self) -> CallStats:
        """Return the account of all that has happened so far."""
        self._stats = self._stats or CallStats(self.config.sites)
        if self.log:
            log, self.log = self.log, []
            self._stats.take(log)
        return self._stats

    def account_for(self, number: int, entry: Entry) -> float:
        """Credit the time for which CPython has been running an entry, and return that."""
        if not self.config.hooks:
            return 0.0
        (then, others), now = entry.accounted, perf_counter()
        own = max(now - then - (timesheet.seconds - others), 0.0)
        timesheet.seconds += own
        entry.accounted = now, timesheet.seconds
        site = self.config.sites[number]
        site.account.earn(now - then)
        site.budget.earn(own)
        if site.loop.is_segment:  # for which no sampler runs
            account.process.earn(own)
        site.claim(own)
        return own

    def end(self, number: int, is_whole: bool = False, seconds: float | None = None) -> None:
        """End a loop's entry. Only one that `is_whole` tells the model how long the loop takes.

        Unless its `seconds` are given, it is taken to have lasted until now.
        """
        entry = self.entries[number]
        seconds = perf_counter() - entry.since if seconds is None else seconds
        if self.config.hooks:
            most = _MOST_OF_AN_ITERATION * self.account_for(number, entry)
            tests = most if entry.length < 0 else min(entry.length * _ITERATION_SECONDS, most)
            self.config.settle(number, -ENTRY_SECONDS - tests)
        if decision := entry.decision:
            del self.entries[number]
            decision.expiry.left -= seconds
            if is_whole and decision.times is not None:
                decision.times.append((seconds, seconds))
            self.log.append((decision, seconds, 0.0, None))
            if len(self.log) > LONGEST_LOG:
                self.stats()
            return
        was_new = entry.state is NEW or number not in self.dispatchers
        entry.become(DISPATCHED)
        del self.entries[number]
        if not was_new:
            self.dispatchers[number].leave(seconds)

    def close(self) -> None:
        for number in list(self.entries):
            self.end(number)
        self.dispatchers, self._cache = NO_LOOPS, None
        if self.held:
            self.held.release()


# The current one outside any decorated function.
NO_CALL = Call(DispatchConfig({}, {}, remembers=False))
