"""Which decision a dispatcher leaves an entry under, and caches for later entries."""

from __future__ import annotations

from liftgpu.clock import perf_counter
from liftgpu.compiler.dispatch_decision import DispatchDecision
from liftgpu.dispatch.call_stats import EMPTY
from liftgpu.dispatch.inline_cache import LEAST_TIMEOUT, Expiry, RunInCPython
from liftgpu.dispatch.launch_cache import LaunchCache, can_prepare, launch_cache_for
from liftgpu.dispatch.precautions import Postponed
from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice
from liftgpu.entry.call import Call
from liftgpu.entry.state import IN_CPYTHON, Entry
from liftgpu.entry.ticker import ticker
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.launch import prepared
from liftgpu.runtime.placement.decision import AUTO, Decision
from liftgpu.specialise.core.signature import Frame

_OVERRUN = 4  # times what was predicted
_HESITANT = 5e-3  # seconds; a loop that never became a region in so few is not tried again
_DECISION_BYTES = 2048
_ENDS_EARLY = "It has been ending after too few iterations to repay a kernel."


class DecisionRecorder:
    """What the dispatcher has concluded during one entry to a loop."""

    def __init__(self, call: Call, site: Site, entry: Entry) -> None:
        self._call = call
        self._site = site
        self._number = number = site.loop.site
        self._entry = entry
        self._cache = call.config.inline_cache[number]
        self._is_auto = call.config.devices[number] == AUTO
        self._key = entry.key if call.config.remembers else None
        self._cached: RunInCPython | None = None  # for the rest of the entry
        self._by_length = False  # that holds for any entry whose range is as long
        self._hesitation = ""

    def do_not_cache(self) -> None:
        self._key = None

    def refuse(self, reason: str, lasting: bool = False) -> None:
        """What a named device refuses is asked again, unless nothing could change the answer."""
        self._cached, self._by_length = RunInCPython(self._number, reason, Expiry(lasting)), lasting
        if reason != EMPTY:
            self._site.leave(reason, is_settled=True)
            self._site.precautions.debt = reason
        if not (lasting or self._is_auto or self._site.loop.is_segment):
            self._key = None

    def defer(self, reason: str, decision: Decision, is_timed: bool) -> None:
        """Leave the loop to CPython while the decision stands, but not those inside it.

        If it `is_timed`, the model learns how long whole entries then take.
        """
        self._cached = RunInCPython(self._number, reason, decision)
        self._cached.times = decision.times if is_timed and self._key else None
        self._site.leave(reason, is_settled=not decision.owed)

    def postpone(self, postponed: Postponed) -> None:
        """Leave the loop to CPython for a while, and the like entries that come meanwhile."""
        site, build = self._site, postponed.build
        inner = site.inner if postponed.is_imminent else ()
        expiry = Expiry(lasting=bool(build))
        timeout = max(postponed.seconds, LEAST_TIMEOUT)
        self._cached = cached = RunInCPython(self._number, postponed.reason, expiry, timeout, inner)
        cached.is_postponement, self._by_length = True, bool(build)
        if build:
            build.add_done_callback(cached.end)
        elif postponed.is_imminent:
            self._key = None
        site.leave(postponed.reason, postponed.is_settled)

    def hesitate(self, reason: str) -> None:
        """CPython goes on, though the loop may yet become a region."""
        self._hesitation = reason
        self._site.leave(reason, is_settled=True)
        self._call.stats().stayed(self._site, reason)

    def too_short(
        self, choice: Choice, dispatch: DispatchDecision, frame: Frame, whole: bool
    ) -> None:
        """Leave the loop and those inside it to CPython: the `whole` entry, or the rest of it."""
        site, decision, plan = self._site, dispatch.decision, choice.job.plan
        in_order = bool(choice.obstacle)
        self._by_length, shown = (
            site.sized_by(frame, plan, in_order) if self._key else (False, True)
        )
        timeout = max(_OVERRUN * decision.estimates[PYTHON].total, LEAST_TIMEOUT)
        if shown and plan.predictable and not plan.endless:
            timeout = 0.0
        self._by_length |= plan.endless  # whose length no fingerprint would tell
        reason = f"{choice.obstacle or ''} {dispatch.reason}".lstrip()
        self._cached = cached = RunInCPython(self._number, reason, decision, timeout, site.inner)
        cached.dispatch, cached.is_whole = dispatch, whole
        for number in (self._number, *site.inner):
            self._call.config.sites[number].leave(reason, is_settled=not decision.owed)
        cached.times = decision.times if whole and not site.may_end_early else None
        if site.options.strict and (launch_cache := self._launch_cache(choice, dispatch, frame)):
            launch_cache.keep(cached, choice.job, _DECISION_BYTES)

    def ran_whole(
        self, choice: Choice, dispatch: DispatchDecision, frame: Frame, seconds: float
    ) -> bool:
        """A device's kernels have run all of the entry in so many seconds.

        Returns whether the next like it will have a prepared launch.
        """
        job, launch_cache = choice.job, None
        if seconds <= prepared.LONGEST and can_prepare(dispatch, job):
            launch_cache = self._launch_cache(choice, dispatch, frame)
        self._key = None
        return bool(launch_cache and launch_cache.add(dispatch, job))

    def _launch_cache(
        self, choice: Choice, dispatch: DispatchDecision, frame: Frame
    ) -> LaunchCache | None:
        if not self._key:
            return None
        findings = self._site.compiler.findings(frame, in_order=bool(choice.obstacle))
        return launch_cache_for(self._site, self._cache, findings, dispatch, choice.job)

    def ran_part(self, dispatch: DispatchDecision, share: float, cost: float) -> None:
        """A search that CPython would have ended sooner gets that long there next time."""
        whole = dispatch.decision.estimates[PYTHON].total
        trusted = not self._cache.overruns.is_exhausted
        if self._is_auto and trusted and self._site.may_end_early and 2 * share * whole < cost:
            self._remember(
                RunInCPython(self._number, _ENDS_EARLY, Expiry(), cost, self._site.inner)
            )
        self._key = None

    def finish(self) -> None:
        """End the dispatcher's turn. If CPython is to run the rest, the hook takes over."""
        if not (cached := self._cached):
            return
        call, entry, now = self._call, self._entry, perf_counter()
        self._remember(cached, self._by_length)
        call.stats().entry(self._site).measured_seconds += now - entry.since
        call.stats().decided.add(cached)
        entry.since, call.inherited = now, cached.inner
        entry.become(IN_CPYTHON, cached)
        if cached.timeout and call.config.hooks:
            ticker.watch(entry.hook)

    def leave(self, seconds: float) -> None:
        """The entry has ended in the dispatcher's hands."""
        self._call.stats().entry(self._site).measured_seconds += seconds
        if self._hesitation and seconds < _HESITANT and self._is_auto:
            self._remember(RunInCPython(self._number, self._hesitation, Expiry(), LEAST_TIMEOUT))

    def _remember(self, cached: RunInCPython, by_length: bool = False) -> None:
        if self._key and not self._site.options.strict:  # for which a loose match will not do
            self._cache.remember(self._key, cached, by_length)
