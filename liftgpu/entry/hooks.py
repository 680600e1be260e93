"""What spliced bytecode calls.

An entry that has a cached decision is dealt with here, and any other goes to a `LoopDispatcher`.
Each call of a Python function is a twentieth of what such an entry may cost, which is why these are
so flat.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from operator import length_hint
from time import perf_counter
from typing import Any

from liftgpu.dispatch.inline_cache import Key, RunInCPython
from liftgpu.dispatch.launch_cache import CachedLaunch
from liftgpu.entry.call import LONGEST_LOG, NO_LOOPS, Call, Dispatcher
from liftgpu.entry.dispatcher import LoopDispatcher
from liftgpu.entry.ticker import TICK, ticker
from liftgpu.frontend.iterators import RANGE_ITERATOR, length_of
from liftgpu.runtime.cost.workload import size_class
from liftgpu.runtime.support.other_threads import has_other_threads

_SOLE_HOLDER = 3  # references to an iterator: the loop's, the hook's tuple's, and one to count them

_NOT_VISITED = None, 0.0, None

current: ContextVar[Call] = ContextVar("liftgpu_call")


class Hook(list[object]):
    """A constant of the spliced code, with an item for each call that waits, and perhaps a tick.

    Being a list makes the test before each iteration as cheap as one can be. It holds nothing
    else, since what a code object refers to is never collected as part of a cycle.
    """

    __slots__ = ("assigns_shared", "exposed", "site")
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, site: int, exposed: bool, assigns_shared: bool) -> None:
        """If the loop is `exposed`, its variables can be read after an exception has ended it.

        `assigns_shared` says that it assigns a global or a closure cell.
        """
        super().__init__()
        self.site = site
        self.exposed = exposed
        self.assigns_shared = assigns_shared

    def enter(self, values: tuple[Any, ...]) -> Sequence[Any] | None:
        call, number, now = current.get(), self.site, perf_counter()
        if number in call.visits:  # an exception has ended the last entry
            call.abandon(number)
        if number in call.resting:
            call.visits[number] = call.resting[number], now, None
            return None
        inline_cache = call.inline_cache[number]
        kind = type(values[0])
        length = length_hint(values[0]) if kind is RANGE_ITERATOR else length_of(values[0])
        if length is None:
            length = -id(kind)
        elif length > 15:
            length = size_class(length)
        stay = inline_cache.by_length.get(length)
        if stay is None and length in inline_cache.fingerprinted:
            stay = inline_cache.by_fingerprint.get(inline_cache.fingerprint(length, values))
        if stay is None or stay.term.left <= 0:
            call.resting, stay = NO_LOOPS, None
            needs_dispatcher = self.assigns_shared and has_other_threads()
            for launch_cache in () if needs_dispatcher else inline_cache.launch_caches:
                if found := launch_cache.match(values):
                    if launch_cache is not inline_cache.launch_caches[0]:
                        inline_cache.prefer(launch_cache)
                    if type(found[0]) is RunInCPython:
                        stay = found[0]
                    elif (assigned := self._rerun(call, found, values, now)) is not None:
                        return assigned
                    else:
                        launch_cache.failed()
                    break
            if stay is None:
                call.visits[number] = (
                    None,
                    now,
                    Key(length, inline_cache.fingerprint(length, values)),
                )
                call.arm(self.site, self)
                return None
        call.resting = stay.inner
        call.visits[number] = stay, now, None
        if stay.patience:
            ticker.watch(self)
        return None

    def _rerun(
        self,
        call: Call,
        found: tuple[CachedLaunch, Any, Any, Any],
        values: tuple[Any, ...],
        since: float,
    ) -> Sequence[Any] | None:
        rerun, scalars, arrays, before = found
        direct = rerun.direct
        if direct.math and not call.math_choices().adopt(direct.math):
            return None
        # A single launch that cannot be undone is over before any handler runs. Handlers then need
        # to be held back only if they, or the code that catches their exception, see the variables.
        if (
            self.exposed
            or direct.launches > 1
            or rerun.course.variant.plan.can_fault
            or (values[0] and sys.getrefcount(values[0]) > _SOLE_HOLDER)
        ):
            call.signals().hold()
        if not (outcome := direct.run(scalars, arrays, before)):
            return None
        if values[0]:
            values[0].__setstate__(sys.maxsize)
        assigned, kernel_seconds = outcome
        rerun.term.observe(seconds := perf_counter() - since, kernel_seconds)
        call.log.append((rerun, seconds, kernel_seconds))
        if len(call.log) > LONGEST_LOG:
            call.stats()
        return [*map(assigned.get, before)]

    def advance(self, iterator: Any, display: Any) -> Sequence[Any] | None:
        if not (dispatcher := self.dispatcher_due(iterator)):
            return None
        probe = held = object()  # has two references, as has an iterator that only the loop holds
        alone = sys.getrefcount(iterator) == sys.getrefcount(probe) and held is probe
        return dispatcher.advance(iterator, alone, display, sys._getframe(1))

    def dispatcher_due(self, iterator: Any) -> Dispatcher | None:
        """The dispatcher, if it is to have a turn before this iteration."""
        call = current.get()
        if TICK in self:
            with contextlib.suppress(ValueError):  # another thread has taken it
                self.remove(TICK)
            ticker.watch(self)
        keeper, since, key = call.visits.get(self.site, _NOT_VISITED)
        if type(keeper) is RunInCPython:
            if not keeper.patience or perf_counter() - since < keeper.patience:
                return None
            (dispatcher := self._dispatcher(call)).relieve(keeper, iterator, since)
        elif self.site not in call.armed:  # it is another call that waits
            return None
        elif keeper is None:
            (dispatcher := self._dispatcher(call)).enter(since, key)
        else:
            dispatcher = call.dispatchers[self.site]
        return dispatcher

    def _dispatcher(self, call: Call) -> Dispatcher:
        if self.site not in call.dispatchers:
            call.dispatchers = {
                **call.dispatchers,
                self.site: LoopDispatcher(call, self.site, self),
            }
        return call.dispatchers[self.site]

    def settle(self, iterator: Any) -> Any:
        """Call signal handlers and raise what has waited, now that the variables are set."""
        call = current.get()
        if call.successor is not None:
            iterator, call.successor = call.successor, None
        failure, call.failure = call.failure, None
        try:
            if failure:
                raise failure
        finally:
            failure = None  # or its traceback would hold it through this frame
            if call.held:
                call.held.release()
        return iterator

    def leave(self, _: None) -> None:
        call = current.get()
        if visit := call.visits.pop(self.site, None):
            keeper, seconds = visit[0], perf_counter() - visit[1]
            if call.armed:
                call.disarm(self.site)
            if type(keeper) is RunInCPython:
                keeper.term.left -= seconds
                if keeper.times is not None:
                    keeper.times.append((seconds, seconds))
                call.log.append((keeper, seconds, 0.0))
                if len(call.log) > LONGEST_LOG:
                    call.stats()
            elif keeper:
                call.dispatchers[self.site].leave(seconds)
