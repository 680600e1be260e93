"""The guard of one loop during one call: it decides, runs what it can, and hands back the rest."""

from __future__ import annotations

import signal
import traceback
from collections.abc import Sequence
from operator import length_hint
from time import perf_counter
from types import FrameType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from liftgpu.errors import Declined, DeviceError, LiftError, Reason
from liftgpu.frontend.lift import ITERABLE
from liftgpu.frontend.splice import read_locals
from liftgpu.ledger import Ledger
from liftgpu.options import debugging
from liftgpu.passes.inputs import Frame
from liftgpu.pipeline import Variant
from liftgpu.placement import Placement
from liftgpu.runtime.calibrate import python_rate
from liftgpu.runtime.execute import Progress, execute
from liftgpu.runtime.job import Job
from liftgpu.runtime.memory import LostResults
from liftgpu.runtime.model import PYTHON, Decision
from liftgpu.sites import Site

if TYPE_CHECKING:
    from liftgpu.hooks import Call

_RANGE_ITERATOR = type(iter(range(0)))
_DECISION_SECONDS = 50e-6
# An attempt that commits less work than this, in CPython's operations, did not repay its fault.
_WORTH_A_FAULT = 10_000
_FREQUENT_FAULTS = 256  # iterations left to CPython in a row
_LEAST_WATCH = 0.01  # seconds


class Guard:
    def __init__(self, call: Call, site: Site, hook: list[None]) -> None:
        self._call = call
        self._site = site
        self._hook = hook
        self._device = call.devices[site.loop.site]
        self._ledger = Ledger(call.report, call.sites, site)
        self._placement = Placement(site, self._device)
        self._unchanged = (None,) * len(site.loop.carried)
        self._armed = False
        self._entered: float | None = None
        # While armed: CPython runs this many more iterations first.
        self._skip = 0
        self._backoff = 1
        self._piece: int | None = None
        self._watch: tuple[float, float, int] | None = None  # since when, predicted, iterations
        self._interruption: BaseException | None = None

    def enter(self, iterator: Any) -> None:
        self._entered = perf_counter()
        resting, loop = self._call.resting, self._site.loop
        if resting and resting is not self and loop.header in resting._site.loop.blocks:
            self._ledger.stayed(resting._ledger.entry.reason)
        elif self._device == PYTHON and not self._call.observe:
            self._ledger.stayed("The device `python` was asked for.")
        elif type(iterator) is _RANGE_ITERATOR and length_hint(iterator) < self._shortest():
            self._ledger.stayed("It has too few iterations to gain from any device.")
        else:
            self._backoff, self._piece, self._watch = 1, None, None
            self._arm(0)

    def leave(self) -> None:
        if self._entered is None:
            return
        now = perf_counter()
        self._ledger.spent(now - self._entered)
        self._entered = None
        self._disarm()
        if self._call.resting is self:
            self._call.resting = None
            if self._watch:
                self._site.forecaster.learn(PYTHON, self._watch[1], now - self._watch[0])

    def advance(self, iterator: Any, frame: FrameType) -> Sequence[Any]:
        """Run iterations. Return the new value of each carried variable, or None to keep it."""
        if not self._armed:
            return self._unchanged
        self._skip -= 1
        if self._skip >= 0 or (self._watch and not self._overdue()):
            return self._unchanged
        self._disarm()
        variables, progress = read_locals(self._site.graph, frame), Progress()
        try:
            self._attempt(iterator, Frame(variables, frame.f_globals, frame.f_builtins), progress)
        except BaseException as interruption:
            self._interruption = interruption
        if not progress.done:
            return self._unchanged
        if iterator is not None:
            iterator.__setstate__(_position(iterator) + progress.done)
        return tuple(map(progress.totals.variables(variables).get, self._site.loop.carried))

    def settle(self) -> None:
        """Raise what interrupted `advance`, now that the variables agree with the arrays."""
        interruption, self._interruption = self._interruption, None
        if interruption:
            raise interruption

    def _shortest(self) -> int:
        return max(self._site.too_short, 1) if self._device == "auto" else 1

    def _arm(self, skip: int) -> None:
        self._skip = skip
        if not self._armed:
            self._armed = True
            self._hook.append(None)

    def _disarm(self) -> None:
        if self._armed:
            self._armed = False
            self._hook.pop()

    def _overdue(self) -> bool:
        """Whether CPython is taking far longer than predicted, which is then learnt."""
        assert self._watch
        since, predicted, count = self._watch
        if (elapsed := perf_counter() - since) < max(2 * predicted, _LEAST_WATCH):
            return False
        self._site.forecaster.learn(PYTHON, predicted * -self._skip / count, elapsed)
        self._watch = self._call.resting = None
        return True

    def _attempt(self, iterator: Any, frame: Frame, progress: Progress) -> None:
        try:
            self._run(iterator, frame, progress)
        except Declined as declined:
            self._ledger.stayed(str(declined.reason))
            if self._call.observe:
                self._call.observe(self._site, None)
            self._site.refuse(declined.reason)
        except Exception as error:
            if isinstance(error, LiftError | DeviceError | Warning) or not _is_ours(error):
                raise
            self._survive(error)

    def _run(self, iterator: Any, frame: Frame, progress: Progress) -> None:
        site = self._site
        if site.loop.is_for:
            frame = frame._replace(locals={**frame.locals, ITERABLE: _remaining(iterator)})
            if not frame.locals[ITERABLE]:
                return
        if any(mode not in ("ignore", "warn") for mode in np.geterr().values()):
            raise Declined("`np.errstate` asks for more than a warning on floating-point errors.")
        job, variant = site.compiler.job(frame)
        if self._call.observe:
            self._call.observe(site, job.plan)
        for number, reason in variant.inner.items():
            if reason and self._call.sites[number].marked:
                self._call.sites[number].refuse(reason)
        if job.count <= 0:
            self._ledger.stayed("It has too few iterations to gain from any device.")
            return
        while progress.done < job.count and not progress.faulted:
            decision = self._placement.decide(job)
            if decision.device is None:
                self._rest(job, decision, progress)
                return
            self._offload(job, variant, decision, progress)
        if progress.faulted:
            self._after_fault(job, progress.done)

    def _rest(self, job: Job, decision: Decision, progress: Progress) -> None:
        """Leave the loop, and those inside it, to CPython."""
        self._ledger.stayed(decision.reason, decision)
        if job.plan.fixed_work and not self._site.options.strict:
            self._site.too_short = int(_DECISION_SECONDS * python_rate() / job.plan.fixed_work)
        if len(decision.estimates) == 1 and self._site.marked and not self._placement.failures:
            self._site.warn("runs in CPython", Reason(decision.reason))
        self._call.resting = self
        if not progress.done:
            self._watch = perf_counter(), decision.estimates[PYTHON].kernel, job.count
            if not job.plan.predictable:
                self._arm(0)

    def _offload(self, job: Job, variant: Variant, decision: Decision, progress: Progress) -> None:
        assert decision.device
        name, whole = decision.device.name, not progress.done
        try:
            with self._ledger.running(job.count, variant, decision, progress):
                execute(job, decision.device, progress, self._piece)
        except LostResults:
            raise
        except DeviceError as error:
            self._placement.fail(name, error)
        else:
            if whole and not progress.faulted and name in decision.estimates:
                predicted = decision.estimates[name].kernel
                self._site.forecaster.learn(name, predicted, progress.kernel_seconds)

    def _after_fault(self, job: Job, done: int) -> None:
        """CPython runs the iteration, or ever more of them while faults come close together."""
        self._backoff = 1 if done * job.extent.python_work >= _WORTH_A_FAULT else 2 * self._backoff
        self._piece = 2 * done + self._backoff
        self._arm(self._backoff)
        if self._backoff == _FREQUENT_FAULTS and self._site.marked:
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


def _is_ours(error: Exception) -> bool:
    """Whether it came from liftgpu, and not from a signal handler that ran in the meantime."""
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return not any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _position(iterator: Any) -> int:
    """Some versions keep an index into the range, and the others shorten the range."""
    return iterator.__reduce__()[2] or 0


def _remaining(iterator: Any) -> range:
    if type(iterator) is not _RANGE_ITERATOR:
        kind = type(iterator).__name__.removesuffix("_iterator")
        what = "an array" if kind == "iterator" else f"an object of type `{kind}`"
        raise Declined(f"It iterates over {what}, which is not supported.", "Loop over a range.")
    whole: range = cast(Any, iterator).__reduce__()[1][0]
    return whole[_position(iterator) :]
