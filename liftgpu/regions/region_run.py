"""One run of a region: what runs its steps, how it compares with CPython, and its report."""

from __future__ import annotations

from liftgpu.clock import perf_counter
from liftgpu.dispatch.call_stats import CallStats
from liftgpu.dispatch.precautions import Precautions
from liftgpu.dispatch.sites import Site
from liftgpu.ir.items import Span
from liftgpu.regions.device_machine import DeviceMachine
from liftgpu.regions.launcher import Launcher
from liftgpu.regions.queue import Queue
from liftgpu.regions.runs import Outcome, Runs
from liftgpu.regions.stepper import Stepper
from liftgpu.regions.steps import SideExit
from liftgpu.regions.surveyor import Survey
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.devices.builds import Buildable
from liftgpu.runtime.placement.decision import Decision
from liftgpu.runtime.support.stopwatch import setup_seconds
from liftgpu.specialise.core.signature import Frame

_SLACK, _NOISE = 1.25, 0.02  # a factor and seconds, by which a run may be slower than CPython
_SLOWER = "Its kernels proved slower than NumPy."


class RegionRun:
    def __init__(
        self, site: Site, survey: Survey, decision: Decision, precautions: Precautions | None
    ) -> None:
        self._site = site
        self._survey = survey
        self._decision = decision
        self._precautions = precautions if survey.is_program else None
        self._surveyed = {job.plan for job in survey.jobs}
        self._setup, self._start = setup_seconds(), perf_counter()
        self._runs = Runs(site)
        self._machine: DeviceMachine | None = None  # while it lasts
        self._work_done = 0
        self._unpriced_seconds = 0.0

    def stepper(self, span: Span | None, queue: Queue, frame: Frame) -> Stepper:
        site, survey, sites = self._site, self._survey, self._survey.inner.sites
        if any(sites[n].may_wait for n in site.inner if sites[n].encloses):
            queue.progress.safepoints.expect_waiting()
        frame = frame._replace(offloads=survey.inner.offloads) if survey.offloads else frame
        launcher = Launcher(queue, self._runs, self._may_prepare)
        self._machine = DeviceMachine(queue, launcher, survey.inner, frame)
        check_pace = self._check_pace if self._precautions else None
        is_driven = self._decision.name.partition(":")[0] in survey.step.driven_on
        return Stepper(site, span, self._machine, frame, check_pace, is_driven)

    def _may_prepare(self, plan: Buildable) -> bool:
        """One that the survey did not foresee holds the run up while it is compiled."""
        if not self._precautions or plan in self._surveyed:
            return True
        return self._precautions.affords_setup(setup_seconds() - self._setup)

    def _check_pace(self, steps: int) -> None:
        seconds = perf_counter() - self._start - (setup_seconds() - self._setup)
        if seconds > _NOISE and seconds > _SLACK * self.in_cpython(steps) + _NOISE:
            whole = seconds / self.in_cpython(steps) * self._decision.estimates[PYTHON].total
            self._decision.overran(seconds, whole)
            self._site.precautions.debt = _SLOWER
            raise SideExit

    def in_cpython(self, steps: int) -> float:
        """Return the seconds that CPython would have taken over the steps so far.

        It goes by the work that was launched, since later steps may have other sizes.
        """
        self._take_stock()
        if not steps:
            return 0.0
        decision = self._decision
        repetition = decision.case.workload.repetition
        assert repetition
        step = decision.estimates[PYTHON].total / repetition.steps
        seconds, own = step * self._work_done / max(self._survey.work, 1), self._unpriced_seconds
        is_measured = PYTHON in decision.measured  # and so with all of NumPy's functions
        return max(seconds, own, 1e-9) if is_measured else seconds + own + 1e-9

    def _take_stock(self) -> None:
        if machine := self._machine:
            self._work_done = machine.launcher.work + machine.calls.work
            self._unpriced_seconds = machine.calls.unpriced_seconds

    def finish(self, stats: CallStats, outcome: Outcome) -> float:
        """Enter it in the report, and return the seconds in which it computed."""
        assert self._machine
        self._take_stock()
        machine, self._machine, runs = self._machine, None, self._runs
        calls, has_statements = machine.calls, self._survey.is_program and self._site.is_candidate
        machine.close()
        runs.report_loops(stats, outcome, has_all=not has_statements)
        if has_statements:
            largest = self._survey.largest if calls.work else None
            runs.report_statements(stats, outcome, calls.on_device, largest)
        return runs.kernel_seconds + calls.seconds
