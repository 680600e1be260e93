"""The calls of one function that may stand for loops, and when each earns the compiler."""

from __future__ import annotations

import collections
import contextlib
import inspect
import math
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from operator import length_hint
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from liftgpu import account
from liftgpu.clock import perf_counter
from liftgpu.errors import warn_only
from liftgpu.frontend.admission import is_comprehension
from liftgpu.frontend.diversion import Diversion, divert
from liftgpu.implicit import finding, registry
from liftgpu.implicit.chunks import Chunks, known_length
from liftgpu.monitor.imports import own_imports
from liftgpu.monitor.left_behind import COLD
from liftgpu.monitor.loading import loading_compiler, price
from liftgpu.monitor.unit import has_headroom
from liftgpu.options import Options, device_name

if TYPE_CHECKING:
    from liftgpu.implicit.turns import LiftedLoop, Turns
    from liftgpu.reports.report import LoopReport, Report

_SHORT_CALL, _MOST_SHORT_CALLS = 1e-3, 16  # seconds, and calls in a row before it is switched off
# Where a device is named, a call is short if it has few items and ends soon, kernels and all.
_FEW_ITEMS, _SOON = 256, 0.01
_EARLY = 0.02  # seconds, before which a call's pace promises nothing
_FUTURE = 2  # times as long as they have run, calls are taken to go on
_DOUBT = 1.1  # by which a pace grows each time that it is relied on, until it is measured again
_WORTH_A_WARNING = 1.0  # seconds in CPython
_SOLE_HOLDER = 2  # references to an argument: its tuple's, and one to count them


class CallSites:
    """Those of one function."""

    def __init__(self, options: Options, budget: account.Account) -> None:
        self.options = options
        self.budget = budget
        self.sites: list[CallSite] = []
        self.has_warned = False
        self.on_return: Callable[[], None] = lambda: None  # from a stand-in
        self._thread = threading.local()

    def diverted(
        self, code: CodeType, namespace: dict[str, Any], is_in_loop: bool = False
    ) -> CodeType:
        """Return the code with a diversion at each such call, and in its comprehensions too."""
        constants = [
            self.diverted(x, namespace, True) if is_comprehension(x) else x for x in code.co_consts
        ]
        if any(new is not old for new, old in zip(constants, code.co_consts, strict=True)):
            code = code.replace(co_consts=tuple(constants))
        sites = self.find(code, namespace, is_in_loop)
        if not is_in_loop:
            sites |= self._add(code, finding.recursions(code, namespace))
        diversions = {place.number: site.diversion for place, site in sites.items()}
        return divert(code, diversions) if sites else code

    def find(
        self, code: CodeType, namespace: dict[str, Any], is_in_loop: bool = False
    ) -> dict[finding.Place, CallSite]:
        """Add a site for each such call in the code."""
        return self._add(code, finding.places(code, namespace), is_in_loop)

    def _add(
        self, code: CodeType, places: list[finding.Place], is_in_loop: bool = False
    ) -> dict[finding.Place, CallSite]:
        sites = {x: CallSite(self, code, x, is_in_loop or x.is_in_loop) for x in places}
        self.sites += sites.values()
        return sites

    def begin_call(self) -> None:
        """Start a new report, and give each site that is switched off another chance."""
        self.visits.clear()
        self.switch_on()

    @contextlib.contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Begin a call in which the compiler sees each of them, however short it is."""
        self.begin_call()
        self._thread.is_rehearsing = True
        try:
            yield
        finally:
            self._thread.is_rehearsing = False

    @property
    def is_rehearsing(self) -> bool:
        return bool(getattr(self._thread, "is_rehearsing", False))

    def before(self, run: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """Return a function that begins a call, and then runs it."""

        def enter(args: Any, kwargs: Any) -> Any:
            self.begin_call()
            return run(args, kwargs)

        return enter

    def switch_on(self) -> bool:
        """Give each site that is off one more call, and return whether there was any."""
        off = [site.diversion for site in self.sites if not site.diversion]
        for diversion in off:
            diversion[:] = [True]
        return bool(off)

    @property
    def visits(self) -> dict[CallSite, _Visits]:
        """What each site has done in this thread's latest call of the function."""
        found: dict[CallSite, _Visits] = vars(self._thread).setdefault("visits", {})
        return found

    def added_to(self, report: Report) -> Report:
        report.loops += [site.report(visits) for site, visits in list(self.visits.items())]
        report.loops.sort(key=lambda loop: loop.line)
        return report


class _Visits:
    def __init__(self, name: str) -> None:
        self.name = name
        self.seconds = 0.0  # for which CPython ran it before it had the compiler
        self.stats: dict[LiftedLoop, Any] = {}


class CallSite:
    def __init__(
        self, owner: CallSites, code: CodeType, place: finding.Place, is_in_loop: bool
    ) -> None:
        self.owner = owner
        self.code = code
        self.line = place.line
        self._loop_of = registry.recursion if place.is_recursion else registry.implicit_loop
        self.diversion = Diversion(self.choose)
        # Within a loop, `strict` speaks of that loop. A recursion never runs in parallel.
        is_lenient = is_in_loop or place.is_recursion
        self.options = replace(owner.options, strict=False) if is_lenient else owner.options
        self._loops: dict[tuple[FunctionType, str], LiftedLoop] = {}  # by device too
        self._heat = 0.0  # seconds in CPython, in calls that were not short
        self.pace = math.inf  # seconds for an item, in the latest call that CPython ran
        self._short_calls = 0
        self._threads: set[int] = set()  # that are in a stand-in
        self.is_reached = False  # by any call to a stand-in
        self.was_offloaded = False  # at its latest call

    def choose(self, callee: Any) -> Any:
        """Return what is to be called in the callee's place."""
        # A recursion through this call must not get our frames at each of its levels.
        is_free = threading.get_ident() not in self._threads and not sys.is_finalizing()
        loop = self._loop_of(callee) if is_free and has_headroom() else None
        if not loop:
            self._count(is_short=True)
            return callee

        def diverted(*args: Any, **kwargs: Any) -> Any:
            is_temporary = bool(args) and sys.getrefcount(args[0]) == _SOLE_HOLDER
            call = ImplicitCall(self, callee, loop.name, is_temporary)
            return self._stand_in(loop, call, args, kwargs)

        return diverted

    def _stand_in(
        self, loop: registry.ImplicitLoop, call: ImplicitCall, args: Any, kwargs: Any
    ) -> Any:
        with own_imports:
            stand_in, signature = registry.stand_in(loop)
        self.is_reached, start = True, perf_counter()
        try:
            self._threads.add(threading.get_ident())
            fits = _fits(signature, (call, *args), kwargs)
            result = stand_in(call, *args, **kwargs) if fits else NotImplemented
            return call.callee(*args, **kwargs) if result is NotImplemented else result
        finally:
            self._threads.discard(threading.get_ident())
            call.close()
            self.was_offloaded = call.is_offloaded
            if call.items:
                self.pace = math.inf if call.is_offloaded else call.seconds / call.items
            if self.is_asked:
                has_few = max(call.items, call.length) < _FEW_ITEMS
                self._count(is_short=has_few and perf_counter() - start < _SOON)
            else:
                self._count(is_short=call.seconds < _SHORT_CALL and not call.is_offloaded)
                self._heat += call.seconds if call.seconds >= _SHORT_CALL else 0.0
                self._warn_if_due(call)
            self.owner.on_return()

    def _count(self, is_short: bool) -> None:
        self._short_calls = self._short_calls + 1 if is_short else 0
        if self._short_calls >= _MOST_SHORT_CALLS and not self.options.strict:
            self.diversion.clear()

    @property
    def is_asked(self) -> bool:
        return self.options.strict or device_name(self.options) != "auto"

    def is_due(self, seconds: float, promised: float, items: int) -> bool:
        """Whether a call that has run for so long, and has so much to come, is for the compiler."""
        if self.options.strict or self.owner.is_rehearsing:
            return True
        if self.is_asked:  # a turn for each of very many short calls would take far too long
            return self._short_calls < _MOST_SHORT_CALLS or items >= _FEW_ITEMS or seconds >= _SOON
        if self.was_offloaded:
            return True
        if seconds < _SHORT_CALL or self._loops:
            return seconds >= _SHORT_CALL
        budget, cost = self.owner.budget, price()
        future = promised if seconds >= _EARLY else 0.0
        if max(_FUTURE * (self._heat + seconds), future) < cost:
            return False
        if budget.affords(account.ANALYSIS, future) and account.process.affords(cost, future):
            budget.advance(future)
            return True
        return False

    def lifted(self, loop: FunctionType, name: str) -> LiftedLoop:
        key = loop, device_name(self.options)
        if key not in self._loops:
            with own_imports:
                with contextlib.nullcontext() if self.is_asked else loading_compiler():
                    import liftgpu.entry.instrumented  # noqa: F401 (by which `price` tells)
                    from liftgpu.implicit.turns import LiftedLoop

                owner, where = self.owner, (self.code, self.line, name)
                made = LiftedLoop(loop, *where, self.options, owner.budget)
            made.site.account.earn(self._heat)
            self._loops.setdefault(key, made)
        return self._loops[key]

    def _warn_if_due(self, call: ImplicitCall) -> None:
        if self.owner.has_warned or self._heat < _WORTH_A_WARNING or call.is_offloaded:
            return
        sites = (x.site for x in list(self._loops.values()))
        if reason := next((x.why_left for x in sites if x.is_settled), ""):
            self.owner.has_warned, file = True, self.code.co_filename
            where = f"{self.code.co_name} ({os.path.basename(file)}:{self.line})"
            warn_only(f"{where}: loop `{call.name}` runs in CPython.\n  {reason}", file, self.line)

    def report(self, visits: _Visits) -> LoopReport:
        """Where a call has had several loops, report on the one that took longest."""
        from liftgpu.reports.report import LoopReport

        entries = [x for stats in visits.stats.values() for x in stats.report("").loops]
        cold = LoopReport(visits.name, self.line, reason=COLD)
        entry: LoopReport = max(entries, key=lambda x: x.measured_seconds, default=cold)
        if entry is cold:
            entry.measured_seconds = visits.seconds
        return entry


def _fits(signature: inspect.Signature, args: Any, kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


class ImplicitCall:
    """One call that has gone to a stand-in."""

    def __init__(self, site: CallSite, callee: Any, name: str, is_temporary: bool) -> None:
        self._site = site
        self.callee = callee  # the real function, or the real method with its object
        self.name = name
        self.is_temporary = is_temporary  # nothing else holds its first argument
        self.is_exact = site.options.floats == "exact"
        self.is_offloaded = False
        self.seconds = 0.0  # in CPython
        self.items = 0  # in all, as far as that is known
        self.length = 0  # the items that the dispatcher was given
        self._runs: list[Generator[Iterator[Any]]] = []

    def may_last(self, seconds: float, length: int) -> bool:
        """Whether CPython may take so long over so many items, to judge by earlier calls."""
        site = self._site
        site.pace *= _DOUBT
        return site.is_asked or site.pace * length >= seconds

    def run(
        self, loop: Any, iterator: Iterator[Any], /, in_blocks: bool = False, **variables: Any
    ) -> Iterator[Iterator[Any]]:
        """Share an iterator between kernels and CPython, and yield the chunks that CPython gets.

        `loop` is a function with one `for` statement, over its first parameter. Its others are the
        `variables`. It is only ever lifted. It leaves its results in those variables' lists and
        arrays, and the caller does the equivalent for each chunk, whose items come next.

        With `in_blocks`, the loop's items are runs of the iterator's.
        """
        self.items += known_length(iterator)
        self._runs.append(chunks := self._chunks(loop, iterator, in_blocks, variables))
        return chunks

    def run_by_position(self, loop: Any, count: int, /, **variables: Any) -> Iterator[slice]:
        """Do the same for `range(count)`, and yield CPython's chunks as slices."""
        positions = iter(range(count))
        for chunk in self.run(loop, positions, **variables):
            start = count - length_hint(positions)
            if chunk is positions:
                yield slice(start, count)
            else:
                collections.deque(chunk, maxlen=0)
                yield slice(start, count - length_hint(positions))

    def _chunks(
        self, loop: Any, iterator: Iterator[Any], in_blocks: bool, variables: dict[str, Any]
    ) -> Generator[Iterator[Any]]:
        site, chunks = self._site, Chunks(iterator)
        visits = site.owner.visits.setdefault(site, _Visits(self.name))
        # A single item has to be judged before it starts, and so by the call before.
        ahead = site.pace if self.items == 1 and site.pace < math.inf else 0.0
        while not site.is_due(
            self.seconds + ahead, chunks.pace * known_length(iterator) + ahead, self.items
        ):
            try:
                yield chunks.take()
            finally:
                self.seconds += (seconds := chunks.settle())
                visits.seconds += seconds
            if chunks.is_finished:
                return
        lifted = site.lifted(loop, self.name)
        turns = lifted.enter(iterator, in_blocks, variables, visits.stats, site.owner.is_rehearsing)
        self.length += turns.length
        try:
            while not chunks.is_finished:
                yield from self._share(turns, chunks)
        finally:
            self.is_offloaded |= turns.close()

    def _share(self, turns: Turns, chunks: Chunks) -> Iterator[Iterator[Any]]:
        """Give the dispatcher a turn, and then CPython what that leaves to it."""
        with own_imports:
            count = turns.take()
        try:
            yield chunks.rest() if turns.is_over else chunks.take(count)
        finally:
            self.seconds += (seconds := chunks.settle())
            turns.ran_in_cpython(seconds)

    def close(self) -> None:
        """End the loops that a consumer has left early."""
        for chunks in self._runs:
            chunks.close()
