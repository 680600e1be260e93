"""The state of one call of a decorated function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from types import FrameType
from typing import Any, Protocol

from liftgpu.dispatch.ledger import Ledger
from liftgpu.dispatch.precedents import Key, Precedents, Stay
from liftgpu.dispatch.reruns import Rerun
from liftgpu.dispatch.sites import Site
from liftgpu.runtime.devices.math_choices import MathChoices
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.support.signals import Signals

LONGEST_LOG = 4096
NO_LOOPS: dict[int, Any] = {}  # shared, and so never changed
Observer = Callable[[Site, Job | None], None]  # is shown each job before it runs


class Dispatcher(Protocol):
    """The slow path of one loop during one call. `guard.Guard` is the one that there is."""

    def enter(self, since: float, key: Key | None) -> None: ...

    def relieve(self, stay: Stay, iterator: Any, since: float) -> None: ...

    def advance(
        self, iterator: Any, alone: bool, display: Any, frame: FrameType
    ) -> Sequence[Any] | None: ...

    def leave(self, seconds: float) -> None: ...


class Terms:
    """What calls have in common if they ask for the same devices."""

    __slots__ = ("devices", "named", "precedents", "remembers", "sites")

    def __init__(
        self, sites: Mapping[int, Site], devices: Mapping[int, str], remembers: bool
    ) -> None:
        self.remembers = remembers
        self.sites = sites
        self.devices = devices
        self.named = {*devices.values()} - {"auto", "python", "cpu"}  # which a fork may take away
        self.precedents = {n: Precedents(sites[n].fingerprint) for n in devices}


class Call:
    """Most calls need little of this, so what can be is made only when it is needed."""

    __slots__ = (
        "_ledger",
        "armed",
        "failure",
        "guards",
        "held",
        "kept",
        "log",
        "math",
        "observe",
        "precedents",
        "resting",
        "successor",
        "terms",
        "visits",
    )

    def __init__(self, terms: Terms, ledger: Ledger | None = None) -> None:
        """Calls that are given the same `ledger` are summed in it."""
        self.terms = terms
        self.precedents = terms.precedents
        # For each loop that is running: who has it, if anyone has yet, and since when.
        self.visits: dict[int, tuple[Stay | Dispatcher | None, float, Key | None]] = {}
        # Entries that the ledger has yet to see, with their seconds in all and in kernels.
        self.log: list[tuple[Stay | Rerun, float, float]] = []
        self.resting: dict[int, Stay] = NO_LOOPS  # within a loop that was left to CPython
        self.armed: dict[int, list[object]] = {}
        self.guards: dict[int, Dispatcher] = NO_LOOPS
        self.held: Signals | None = None
        self.kept: dict[Any, Any] | None = None
        self.math: MathChoices | None = None
        self.failure: BaseException | None = None  # to raise once the variables are set
        self.successor: Any = None  # the iterator with which a loop is to go on
        self.observe: Observer | None = None
        self._ledger = ledger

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

    def keepsakes(self) -> dict[Any, Any]:
        """What devices may keep from one loop to the next, until the call ends."""
        if self.kept is None:
            self.kept = {}
        return self.kept

    def ledger(self) -> Ledger:
        """With all that has happened so far."""
        self._ledger = self._ledger or Ledger(self.terms.sites)
        if self.log:
            log, self.log = self.log, []
            self._ledger.take(log)
        return self._ledger

    def abandon(self, number: int, seconds: float | None = None) -> None:
        """A loop whose end was not seen, as after an exception, says nothing of how long it takes.

        Unless its `seconds` are given, it is taken to have lasted until now.
        """
        keeper, since, _ = self.visits.pop(number)
        seconds = perf_counter() - since if seconds is None else seconds
        self.disarm(number)
        if isinstance(keeper, Stay):
            keeper.term.left -= seconds
            self.log.append((keeper, seconds, 0.0))
            if len(self.log) > LONGEST_LOG:
                self.ledger()
        elif keeper:
            keeper.leave(seconds)

    def close(self) -> None:
        for number in list(self.visits):
            self.abandon(number)
        self.guards, self.kept = NO_LOOPS, None
        if self.held:
            self.held.release()


NO_CALL = Call(Terms({}, {}, remembers=False))  # the current one outside any decorated function
