"""How a dispatcher ends its part in an entry, and which decision it caches for later ones."""

from __future__ import annotations

from time import perf_counter

from liftgpu.compiler.dispatch_decision import DispatchDecision
from liftgpu.dispatch.inline_cache import LEAST_PATIENCE, Expiry, Key, RunInCPython
from liftgpu.dispatch.launch_cache import LaunchCache, launch_cache_for
from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice
from liftgpu.entry.call import Call
from liftgpu.entry.ticker import ticker
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.launch import prepared
from liftgpu.runtime.placement.decision import AUTO, Decision
from liftgpu.specialise.core.signature import Frame

_OVERRUN = 4  # times what was predicted
_HESITANT = 5e-3  # seconds; a loop that never became a region in so few is not tried again
_MOST_OVERRUNS = 4  # after which a search is no longer hoped to end early
_STAY_BYTES = 2048
_ENDS_EARLY = "It has been ending after too few iterations to repay a kernel."


class Handover:
    """What the dispatcher has concluded during one entry to a loop."""

    def __init__(
        self, call: Call, site: Site, hook: list[object], key: Key | None, since: float
    ) -> None:
        self._call = call
        self._site = site
        self._number = number = site.loop.site
        self._hook = hook
        self._since = since
        self._is_auto = call.config.devices[number] == AUTO
        self._key = key if call.config.remembers else None
        self._stay: RunInCPython | None = None  # for the rest of the entry
        self._by_length = False  # that holds for any entry whose range is as long
        self._hesitation = ""

    def do_not_cache(self) -> None:
        self._key = None

    def refuse(self, reason: str, lasting: bool = False) -> None:
        """What a named device refuses is asked again, unless nothing could change the answer."""
        self._stay, self._by_length = RunInCPython(self._number, reason, Expiry(lasting)), lasting
        if not (lasting or self._is_auto):
            self._key = None

    def defer(self, reason: str, decision: Decision) -> None:
        """Leave the loop to CPython while the decision stands, but not those inside it."""
        self._stay = RunInCPython(self._number, reason, decision)

    def hesitate(self, reason: str) -> None:
        """CPython goes on, though the loop may yet become a region."""
        self._hesitation = reason
        self._call.stats().stayed(self._site, reason)

    def rest(self, choice: Choice, course: DispatchDecision, frame: Frame, whole: bool) -> None:
        """Leave the loop and those inside it to CPython, as too short. `whole` is of the entry."""
        site, decision, plan = self._site, course.decision, choice.job.plan
        in_order = bool(choice.obstacle)
        self._by_length, shown = (
            site.sized_by(frame, plan, in_order) if self._key else (False, True)
        )
        patience = max(_OVERRUN * decision.estimates[PYTHON].total, LEAST_PATIENCE)
        if shown and plan.predictable and not plan.endless:
            patience = 0.0
        self._by_length |= plan.endless  # whose length no fingerprint would tell
        reason = f"{choice.obstacle or ''} {course.reason}".lstrip()
        self._stay = stay = RunInCPython(self._number, reason, decision, patience, site.inner)
        stay.course, stay.is_whole = course, whole
        stay.times = decision.times if whole and not site.may_end_early else None
        if site.options.strict and (launch_cache := self._launch_cache(choice, course, frame)):
            launch_cache.keep(stay, choice.job, _STAY_BYTES)

    def ran_whole(
        self, choice: Choice, course: DispatchDecision, frame: Frame, seconds: float
    ) -> bool:
        """A device's kernels have run all of the entry in so many seconds.

        Returns whether the next like it will be a rerun.
        """
        job, launch_cache = choice.job, None
        is_short = course.decision.name == "cpu" and seconds <= prepared.LONGEST
        if is_short and prepared.fits(job.extent, job.count, job.usage):
            launch_cache = self._launch_cache(choice, course, frame)
        self._key = None
        return bool(launch_cache and launch_cache.add(course, job))

    def _launch_cache(
        self, choice: Choice, course: DispatchDecision, frame: Frame
    ) -> LaunchCache | None:
        if not self._key:
            return None
        site, inline_cache = self._site, self._call.inline_cache[self._number]
        findings = site.compiler.findings(frame, in_order=bool(choice.obstacle))
        return launch_cache_for(site, inline_cache, findings, course, choice.job)

    def ran_part(self, course: DispatchDecision, share: float, cost: float) -> None:
        """A search that CPython would have ended sooner gets that long there next time."""
        whole = course.decision.estimates[PYTHON].total
        trusted = self._call.inline_cache[self._number].overruns < _MOST_OVERRUNS
        if self._is_auto and trusted and self._site.may_end_early and 2 * share * whole < cost:
            self._remember(
                RunInCPython(self._number, _ENDS_EARLY, Expiry(), cost, self._site.inner)
            )
        self._key = None

    def finish(self) -> None:
        """End the dispatcher's turn. If CPython is to run the rest, the hook takes over."""
        if not (stay := self._stay):
            return
        call, now = self._call, perf_counter()
        self._remember(stay, self._by_length)
        call.stats().entry(self._site).measured_seconds += now - self._since
        call.stats().decided.add(stay)
        call.visits[self._number], call.resting = (stay, now, None), stay.inner
        if stay.patience:
            ticker.watch(self._hook)

    def leave(self, seconds: float) -> None:
        """The entry has ended in the dispatcher's hands."""
        self._call.stats().entry(self._site).measured_seconds += seconds
        if self._hesitation and seconds < _HESITANT and self._is_auto:
            self._remember(RunInCPython(self._number, self._hesitation, Expiry(), LEAST_PATIENCE))

    def _remember(self, stay: RunInCPython, by_length: bool = False) -> None:
        if self._key and not self._site.options.strict:  # for which a loose match will not do
            self._call.inline_cache[self._number].remember(self._key, stay, by_length)
