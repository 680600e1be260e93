"""The guard of one loop during one call: it decides, runs what it can, and hands back the rest."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from operator import length_hint
from time import perf_counter
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from liftgpu.errors import Declined, DeviceError, LiftError, Reason
from liftgpu.frontend.lift import ITERABLE
from liftgpu.frontend.splice import RANGE_ITERATOR, read_locals, remaining, skip
from liftgpu.ledger import Ledger
from liftgpu.managed import adapt
from liftgpu.options import debugging
from liftgpu.passes.inputs import Frame
from liftgpu.placement import Placement
from liftgpu.regions.entry import Outcome, RegionEntry
from liftgpu.regions.lifetimes import private_arrays
from liftgpu.runtime.execute import execute
from liftgpu.runtime.job import Job
from liftgpu.runtime.memory import LostResults
from liftgpu.runtime.model import PYTHON, Decision
from liftgpu.runtime.outputs import Refuted
from liftgpu.runtime.plan import Plan
from liftgpu.runtime.runner import Progress
from liftgpu.runtime.signals import Signals, pass_on_if_signalled
from liftgpu.sites import Site, Verdict
from liftgpu.strategy import Choice, Premature, Strategy

if TYPE_CHECKING:
    from liftgpu.hooks import Call

_DECISION_SECONDS = 100e-6
_LEAST_WATCH = 0.01  # seconds
# What a fault costs, in CPython's operations: so many, and one for so many bytes of its arrays.
_FAULT_WORK, _BYTES_PER_WORK = 10_000, 50
_FREQUENT_FAULTS = 256  # iterations left to CPython in a row


class _Stay(NamedTuple):
    """CPython has been running the loop since this time."""

    since: float
    verdict: Verdict
    length: int  # of the range then
    forecast: tuple[Plan, float] | None = None  # with the seconds of an iteration


class Guard:
    """While it is *armed*, the spliced code calls `advance` before every iteration.

    That is how it takes over again after a fault, and how it watches a loop that it left to
    CPython on a guess.
    """

    def __init__(self, call: Call, site: Site, hook: list[None]) -> None:
        self._call = call
        self._site = site
        self._hook = hook
        self._device = call.devices[site.loop.site]
        self._ledger = Ledger(call.report, call.sites, site)
        self._placement = Placement(site, self._device)
        self._strategy = Strategy(site, call.sites, self._device != "auto", bool(call.observe))
        self._region: RegionEntry | None = None
        self._signals = Signals()
        self._unchanged = (None,) * len(site.loop.carried)
        # Of the last entry: why CPython ran it, if that took less time than deciding does.
        self._brief = site.brief if self._device == "auto" and not call.observe else None
        self._short = 0  # a range that was brief in this call, so that no shorter one is watched
        self._foreign: type | None = None  # a kind of iterator that was declined in this call
        # Of the present entry:
        self._entered: float | None = None
        self._iterator: Any = None
        self._stay: _Stay | None = None
        self._armed = False
        self._skip = 0  # `advance` lets this many iterations pass, and any before the deadline
        self._deadline = 0.0
        self._backoff = 1
        self._piece: int | None = None
        self._private: set[int] = set()
        self._decided = False
        self._interruption: BaseException | None = None

    def enter(self, iterator: Any) -> None:
        self._entered = now = perf_counter()
        self._iterator, self._stay, self._decided = iterator, None, False
        if type(iterator) is self._foreign:
            return
        length = length_hint(iterator) if type(iterator) is RANGE_ITERATOR else None
        resting = self._call.resting
        if resting and resting is not self and self._site.loop.header in resting._site.loop.blocks:
            self._ledger.stayed(resting._ledger.entry.reason)
        elif self._device == PYTHON:
            self._ledger.stayed("The device `python` was asked for.")
        elif length == 0:
            self._ledger.empty()
        elif self._brief and length is not None and length <= self._short:
            self._stay = _Stay(now, self._brief, length)
        else:
            self._backoff, self._piece = 1, None
            self._strategy.enter()
            self._stay = _Stay(now, self._brief, length or 0) if self._brief else None
            self._arm(deadline=now + _DECISION_SECONDS if self._brief else 0.0)

    def leave(self) -> None:
        if self._entered is None:
            return
        now, stay = perf_counter(), self._stay
        self._ledger.spent(now - self._entered)
        self._entered = None
        self._disarm()
        if self._region:
            self._region.explain()
        if self._call.resting is self:
            self._call.resting = None
        brief = stay and now - stay.since < _DECISION_SECONDS and not self._site.options.strict
        self._brief = self._site.brief = stay.verdict if stay and brief else None
        if stay:
            self._short = max(self._short, stay.length) if brief else 0
            self._ledger.stayed(stay.verdict.reason)
            if not self._decided and stay.verdict.decision:
                self._ledger.predicted(stay.verdict.decision)
            self._learn(stay, stay.length - self._length(), now)
        self._signals.release()

    def advance(self, iterator: Any, frame: FrameType) -> Sequence[Any]:
        """Run iterations. Return the new value of each carried variable, or None to keep it."""
        self._skip -= 1
        if not self._armed or self._skip >= 0 or (now := perf_counter()) < self._deadline:
            return self._unchanged
        self._disarm()
        if self._stay:  # it is taking far longer than was thought
            self._learn(self._stay, -self._skip, now)
            self._strategy.outlasted(-self._skip)
            self._stay = self._call.resting = None
        progress = Progress(self._signals, variables := read_locals(self._site.graph, frame))
        self._private = private_arrays(variables) if self._site.encloses else set()
        try:
            self._attempt(
                iterator, Frame(variables, frame.f_globals, frame.f_builtins, adapt), progress
            )
        except BaseException as interruption:
            self._interruption = interruption
        progress.settle()
        if progress.settled and iterator is not None:
            skip(iterator, progress.settled)
        return tuple(map(progress.assigned.get, self._site.loop.carried))

    def settle(self) -> None:
        """Raise what interrupted `advance`, now that the variables agree with the arrays."""
        self._signals.release()
        if self._interruption:
            try:
                raise self._interruption
            finally:
                self._interruption = None

    def _arm(self, skip: int = 0, deadline: float = 0.0) -> None:
        self._skip, self._deadline = skip, deadline
        if not self._armed:
            self._armed = True
            self._hook.append(None)

    def _disarm(self) -> None:
        if self._armed:
            self._armed = False
            self._hook.pop()

    def _learn(self, stay: _Stay, iterations: int, now: float) -> None:
        if stay.forecast:
            plan, each = stay.forecast
            self._site.forecaster.learn(PYTHON, plan, each * iterations, now - stay.since)

    def _attempt(self, iterator: Any, frame: Frame, progress: Progress) -> None:
        try:
            self._run(iterator, frame, progress)
        except Premature as premature:
            self._stay = _Stay(perf_counter(), Verdict(str(premature.reason)), self._length())
            self._arm(skip=premature.iterations - 1)
        except Declined as declined:
            self._ledger.stayed(str(declined.reason))
            self._stay = _Stay(perf_counter(), Verdict(str(declined.reason)), self._length())
            if self._call.observe:
                self._call.observe(self._site, None)
        except (LiftError, DeviceError, Warning):
            raise
        except Exception as error:
            pass_on_if_signalled(error)
            self._survive(error)

    def _length(self) -> int:
        return length_hint(self._iterator) if type(self._iterator) is RANGE_ITERATOR else 0

    def _run(self, iterator: Any, frame: Frame, progress: Progress) -> None:
        """Each job runs the rest of the loop, or leaves it with new variables for the next."""
        span = self._span(iterator)
        while span is None or span[progress.settled :]:
            rest = {} if span is None else {ITERABLE: span[progress.settled :]}
            now = frame._replace(locals=progress.variables | rest)
            try:
                choice = self._strategy.choose(now)
            except Declined as declined:
                if not self._as_region(rest.get(ITERABLE), now, progress, str(declined)):
                    raise
                return
            try:
                if not self._place(choice, progress):
                    return
            except Refuted as refuted:
                self._strategy.refute(choice, refuted.culprit)
            self._strategy.outlasted(progress.done)
            progress.settle()

    def _as_region(self, span: range | None, frame: Frame, progress: Progress, why: str) -> bool:
        """Whether any iterations ran. CPython gets ever more of them while none do."""
        call, settled = self._call, progress.settled
        if call.observe or not self._site.encloses:
            return False
        self._region = self._region or RegionEntry(
            self._site, call.sites, call.devices, call.report
        )
        try:
            outcome = self._region.run(span, frame, progress, self._strategy.horizon, self._private)
        finally:
            if ran := progress.settled > settled:
                self._ledger.ran_as_region(self._region.device, why)
        if outcome is Outcome.LATER:
            self._arm(skip=0 if ran else self._backoff - 1)
            self._backoff = 1 if ran else 2 * self._backoff
            self._strategy.outlasted(self._backoff)
        return ran

    def _span(self, iterator: Any) -> range | None:
        """What is left of a `for` loop."""
        try:
            if not {"ignore", "warn"}.issuperset(np.geterr().values()):
                raise Declined(
                    "`np.errstate` asks for more than a warning on floating-point errors."
                )
            if not self._site.loop.is_for:
                return None
            self._foreign = None if type(iterator) is RANGE_ITERATOR else type(iterator)
            return remaining(iterator)
        except Declined as declined:
            if self._length() or type(iterator) is not RANGE_ITERATOR:
                self._strategy.refuse(self._site, declined.reason)
                raise
        return range(0)

    def _place(self, choice: Choice, progress: Progress) -> bool:
        """Run a job where that is best, and return whether another is to follow."""
        job = choice.job
        if self._call.observe:
            self._ledger.stayed(str(choice.obstacle or ""))
            self._call.observe(self._site, job.plan)
        if job.count <= 0:
            self._ledger.empty()
        while progress.done < job.count and not progress.faulted:
            if job.plan.stateful and progress.done:
                return True
            decision = self._placement.decide(job)
            if not self._decided:
                self._decided = True
                self._ledger.predicted(decision, choice if decision.device else None)
            if decision.device is None:
                self._rest(choice, decision)
                return False
            self._offload(choice, decision, progress)
        if progress.faulted:
            self._after_fault(job, progress.settled + progress.done)
        return job.plan.endless and not progress.faulted

    def _rest(self, choice: Choice, decision: Decision) -> None:
        """Leave the loop, and those inside it, to CPython."""
        job, reason = choice.job, f"{choice.obstacle or ''} {decision.reason}".lstrip()
        self._ledger.stayed(reason)
        if len(decision.estimates) == 1 and self._site.marked and not self._placement.failures:
            self._site.warn("runs in CPython", Reason(decision.reason))
        self._call.resting = self
        now, predicted = perf_counter(), decision.estimates[PYTHON].kernel
        self._stay = _Stay(
            now, Verdict(reason, decision), self._length(), (job.plan, predicted / job.count)
        )
        if job.plan.endless or not job.plan.predictable:
            self._arm(deadline=now + max(2 * predicted, _LEAST_WATCH))

    def _offload(self, choice: Choice, decision: Decision, progress: Progress) -> None:
        assert decision.device
        job, name, whole = choice.job, decision.device.name, not progress.done
        seconds, piece = progress.kernel_seconds, self._piece
        try:
            with self._ledger.running(choice, decision, progress):
                execute(job, decision.device, progress, piece and max(piece, 4 * progress.settled))
        except LostResults:
            raise
        except DeviceError as error:
            decision.device.recover()
            self._placement.fail(name, error)
        else:
            if whole and progress.done == job.count and name in decision.estimates:
                predicted, measured = (
                    decision.estimates[name].kernel,
                    progress.kernel_seconds - seconds,
                )
                self._site.forecaster.learn(name, job.plan, predicted, measured)

    def _after_fault(self, job: Job, done: int) -> None:
        """CPython runs the iteration, or ever more of them while faults come close together.

        No clock is asked, so that a sum is split in the same places on every run.
        """
        cost = _FAULT_WORK + sum(x.size(x.touched) for x in job.parts(0, 1)) // _BYTES_PER_WORK
        repaid = done * job.extent.python_work >= cost
        self._backoff = 1 if repaid or self._piece is None else 2 * self._backoff + done
        self._piece = 2 * done + self._backoff
        self._arm(skip=self._backoff)
        if (
            self._ledger.entry.replays > 4
            and self._backoff >= _FREQUENT_FAULTS
            and self._site.marked
        ):
            cause = "Its iterations keep raising exceptions or needing ints beyond 64 bits."
            self._site.warn("runs mostly in CPython", Reason(cause))

    def _survive(self, error: Exception) -> None:
        if debugging():
            raise error
        place = traceback.extract_tb(error.__traceback__)[-1]
        reason = Reason(
            f"This is a bug in liftgpu: {error!r} in `{place.name}`.",
            "The result is not affected. LIFTGPU_DEBUG=1 raises it, for a report.",
        )
        self._ledger.stayed(str(reason))
        if self._site.options.strict:
            self._site.refuse(reason)
        self._site.warn("runs in CPython", reason, "bug")
