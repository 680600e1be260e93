"""A compiled variant of a loop, together with the choice of a device for one entry to it."""

from __future__ import annotations

from typing import NamedTuple

from liftgpu.compiler.planning import Variant
from liftgpu.errors import Reason
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.memory.job import Job, Usage
from liftgpu.runtime.placement.decision import Decision

_FAR_LONGER = 100


class CPythonTime(NamedTuple):
    """An estimate. Where the data decide how long a job is, its kernels' time may raise that."""

    seconds: float
    per_kernel_second: float

    def given(self, kernel_seconds: float) -> float:
        return max(self.seconds, self.per_kernel_second * kernel_seconds)


class DispatchDecision(NamedTuple):
    """How the model saw an entry, and what it decided. It holds none of the entry's data."""

    variant: Variant
    obstacle: Reason | None  # why the loop runs in order
    decision: Decision
    reason: str  # for the device
    usage: tuple[Usage, ...]
    iterations: int

    def in_cpython(self, job: Job) -> CPythonTime:
        """How long CPython would take. It is no rival for arrays that are on a device."""
        own, chosen = (self.decision.estimates[x] for x in (PYTHON, self.decision.way))
        if job.home:
            return CPythonTime(max(own.total, _FAR_LONGER * chosen.total), _FAR_LONGER)
        if (speedup := self.decision.case.swinging_speedup(self.decision.way)) is not None:
            return CPythonTime(0.0, speedup)
        follows_data = not job.plan.predictable and chosen.kernel
        return CPythonTime(own.total, own.total / chosen.kernel if follows_data else 0.0)
