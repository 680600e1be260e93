"""The state of one call of a decorated function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from types import FrameType
from typing import Any, Protocol

from liftgpu.dispatch.call_stats import CallStats, Logged
from liftgpu.dispatch.inline_cache import InlineCache, RunInCPython
from liftgpu.dispatch.sites import Site
from liftgpu.entry.state import DISPATCHED, NEW, Entry
from liftgpu.runtime.devices.math_choices import MathChoices
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.support.signals import Signals

LONGEST_LOG = 4096
NO_LOOPS: dict[int, Any] = {}  # shared, and so never changed
Observer = Callable[[Site, Job | None], None]  # is shown each job before it runs


class Dispatcher(Protocol):
    """The slow path of one loop during one call, which `LoopDispatcher` implements."""

    def enter(self, entry: Entry) -> None: ...

    def take_over(self, entry: Entry, iterator: Any) -> None: ...

    def advance(
        self, iterator: Any, alone: bool, display: Any, frame: FrameType
    ) -> Sequence[Any] | None: ...

    def leave(self, seconds: float) -> None: ...


class DispatchConfig:
    """What calls have in common if they ask for the same devices."""

    __slots__ = ("devices", "epoch", "inline_cache", "remembers", "sites")

    def __init__(
        self, sites: Mapping[int, Site], devices: Mapping[int, str], remembers: bool
    ) -> None:
        self.remembers = remembers
        self.sites = sites
        self.devices = devices
        self.epoch = -1  # the registry's, when its devices were last found
        self.inline_cache = {n: InlineCache(sites[n].fingerprint) for n in devices}


class Call:
    """Most calls need little of this, so what can be is made only when it is needed."""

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

    def end(self, number: int, is_whole: bool = False, seconds: float | None = None) -> None:
        """End a loop's entry. Only one that `is_whole` tells the model how long the loop takes.

        Unless its `seconds` are given, it is taken to have lasted until now.
        """
        entry = self.entries[number]
        seconds = perf_counter() - entry.since if seconds is None else seconds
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
