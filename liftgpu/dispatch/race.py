"""Holding a loop's kernels to CPython's pace, during one entry."""

from __future__ import annotations

import math

from liftgpu.compiler.dispatch_decision import CPythonTime, DispatchDecision
from liftgpu.dispatch.precautions import Precautions
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.launch.pace import Pace
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.placement.decision import Decision

_UNEVENNESS = 3  # times as long as the mean, the iterations of one chunk may take
_SLACK = 1.5  # the same where they are even, and CPython has been timed
_LEAST_LOSS = 1e-3  # seconds


class Race:
    def __init__(self, precautions: Precautions, is_optional: bool, timed: float | None) -> None:
        """Only a loop that `is_optional` may be given back to CPython."""
        self._precautions = precautions
        self._is_optional = is_optional
        self.pace = Pace()
        self.timed = timed  # seconds for the rest of the loop, at the pace that CPython just had
        self._measured: float | None = None  # of those for an iteration, while a job is on trial

    def begin(self, job: Job, decision: Decision, has_an_end: bool) -> None:
        """Take the precautions for a launch. Raises `Postponed`."""
        precautions, self._measured = self._precautions, None
        if not self._is_optional or job.home:
            self.pace.race(math.inf)
            return
        precautions.check_kernels(decision, [job.plan])
        is_divisible = has_an_end and job.count > 1  # or timing CPython would leave nothing to run
        if is_divisible and precautions.is_on_trial(decision, job.plan):
            precautions.time_cpython(self.timed)
            self._measured = self.timed and self.timed / job.count
        if self._measured and job.plan.is_even:
            precautions.paces[job.plan] = self._measured / max(job.sizes.work, 1)
        mean = max(decision.estimates[PYTHON].total / job.count, self._measured or 0.0)
        uneven = _UNEVENNESS * mean if job.plan.predictable else math.inf
        self.pace.race(_SLACK * self._even_iteration(job) or uneven, self._measured)

    def _even_iteration(self, job: Job) -> float:
        """Return CPython's seconds for one, or zero unless the plan is even and has been timed."""
        return self._precautions.paces.get(job.plan, 0.0) * job.sizes.work

    def in_cpython(self, job: Job, dispatch: DispatchDecision, done: int, kernel: float) -> float:
        """Return CPython's seconds for the iterations that a `kernel` has done in so many."""
        if each := self._even_iteration(job):
            return done * each
        whole, per_kernel_second = dispatch.in_cpython(job)
        return CPythonTime(whole * done / job.count, per_kernel_second).given(kernel)

    def lose(self, job: Job, decision: Decision, done: int, seconds: float) -> None:
        """A kernel has taken longer over these iterations than CPython would have."""
        decision.overran(seconds, seconds * job.count / done)
        predicted = decision.estimates[PYTHON].total / job.count
        each = self._measured or self._even_iteration(job) or predicted
        self._precautions.fell_behind(decision, job.plan, max(seconds - each * done, _LEAST_LOSS))
