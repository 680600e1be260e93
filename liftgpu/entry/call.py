"""The state of one call of a decorated function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from types import FrameType
from typing import Any, Protocol

from liftgpu.dispatch.call_stats import CallStats
from liftgpu.dispatch.inline_cache import InlineCache, Key, RunInCPython
from liftgpu.dispatch.launch_cache import CachedLaunch
from liftgpu.dispatch.sites import Site
from liftgpu.runtime.devices.math_choices import MathChoices
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.support.signals import Signals

LONGEST_LOG = 4096
NO_LOOPS: dict[int, Any] = {}  # shared, and so never changed
Observer = Callable[[Site, Job | None], None]  # is shown each job before it runs


class Dispatcher(Protocol):
    """The slow path of one loop during one call, which `LoopDispatcher` implements."""

    def enter(self, since: float, key: Key | None) -> None: ...

    def relieve(self, stay: RunInCPython, iterator: Any, since: float) -> None: ...

    def advance(
        self, iterator: Any, alone: bool, display: Any, frame: FrameType
    ) -> Sequence[Any] | None: ...

    def leave(self, seconds: float) -> None: ...


class DispatchConfig:
    """What calls have in common if they ask for the same devices."""

    __slots__ = ("devices", "inline_cache", "named", "remembers", "sites")

    def __init__(
        self, sites: Mapping[int, Site], devices: Mapping[int, str], remembers: bool
    ) -> None:
        self.remembers = remembers
        self.sites = sites
        self.devices = devices
        self.named = {*devices.values()} - {"auto", "python", "cpu"}  # which a fork may take away
        self.inline_cache = {n: InlineCache(sites[n].fingerprint) for n in devices}


class Call:
    """Most calls need little of this, so what can be is made only when it is needed."""

    __slots__ = (
        "_stats",
        "armed",
        "config",
        "dispatchers",
        "failure",
        "held",
        "inline_cache",
        "kept",
        "log",
        "math",
        "observe",
        "resting",
        "successor",
        "visits",
    )

    def __init__(self, config: DispatchConfig, stats: CallStats | None = None) -> None:
        """Calls that are given the same `stats` are summed in it."""
        self.config = config
        self.inline_cache = config.inline_cache
        # For each loop that is running: who has it, if anyone has yet, and since when.
        self.visits: dict[int, tuple[RunInCPython | Dispatcher | None, float, Key | None]] = {}
        # Entries that are not yet in `stats`, with their seconds in all and in kernels.
        self.log: list[tuple[RunInCPython | CachedLaunch, float, float]] = []
        self.resting: dict[int, RunInCPython] = NO_LOOPS  # within a loop that was left to CPython
        self.armed: dict[int, list[object]] = {}
        self.dispatchers: dict[int, Dispatcher] = NO_LOOPS
        self.held: Signals | None = None
        self.kept: dict[Any, Any] | None = None
        self.math: MathChoices | None = None
        self.failure: BaseException | None = None  # to raise once the variables are set
        self.successor: Any = None  # the iterator with which a loop is to go on
        self.observe: Observer | None = None
        self._stats = stats

    def arm(self, number: int, hook: list[object]) -> None:
        """Make the loop's bytecode call its hook before every iteration."""
        if number not in self.armed:
            self.armed[number] = hook
            hook.append(None)

    def disarm(self, number: int) -> None:
        if number in self.armed:
            # A handler may raise after any call, so none comes between the two removals.
            hook = self.armed[number]
            del self.armed[number]
            hook.remove(None)

    def signals(self) -> Signals:
        self.held = self.held or Signals()
        return self.held

    def math_choices(self) -> MathChoices:
        if self.math is None:
            self.math = MathChoices()
        return self.math

    def call_cache(self) -> dict[Any, Any]:
        """What devices may keep from one loop to the next, until the call ends."""
        if self.kept is None:
            self.kept = {}
        return self.kept

    def stats(self) -> CallStats:
        """With all that has happened so far."""
        self._stats = self._stats or CallStats(self.config.sites)
        if self.log:
            log, self.log = self.log, []
            self._stats.take(log)
        return self._stats

    def abandon(self, number: int, seconds: float | None = None) -> None:
        """A loop whose end was not seen, as after an exception, says nothing of how long it takes.

        Unless its `seconds` are given, it is taken to have lasted until now.
        """
        keeper, since, _ = self.visits.pop(number)
        seconds = perf_counter() - since if seconds is None else seconds
        self.disarm(number)
        if isinstance(keeper, RunInCPython):
            keeper.term.left -= seconds
            self.log.append((keeper, seconds, 0.0))
            if len(self.log) > LONGEST_LOG:
                self.stats()
        elif keeper:
            keeper.leave(seconds)

    def close(self) -> None:
        for number in list(self.visits):
            self.abandon(number)
        self.dispatchers, self.kept = NO_LOOPS, None
        if self.held:
            self.held.release()


NO_CALL = Call(
    DispatchConfig({}, {}, remembers=False)
)  # the current one outside any decorated function
