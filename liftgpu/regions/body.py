"""The body of a region, as the code that places and runs any region sees it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from liftgpu.codegen.plan import Plan
from liftgpu.dispatch.sites import Site
from liftgpu.ir.items import Span
from liftgpu.regions.queue import Queue
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.cost.workload import Repetition
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.placement.decision import Decision
from liftgpu.specialise.core.signature import Frame

Values = Sequence[Any]  # of the carried variables, and then whatever else passes between steps


class Survey(NamedTuple):
    """What a dry run of one step has found."""

    site: Site  # whose model decides
    job: Job  # the largest
    jobs: Sequence[Job]  # without their arrays
    step: Repetition  # of one step
    is_divisible: bool = True  # its kernels could also be offloaded one by one

    @property
    def plans(self) -> list[Plan]:
        return [job.plan for job in self.jobs]


class Stepper(Protocol):
    first: Values

    @property
    def made(self) -> Collection[int]:
        """The ids of the arrays that the region has made."""

    def iterate(self, item: Any, values: Values, checkpoint: Values) -> Values:
        """Queue the kernels of one step. Raises `SideExit`."""

    def unpublished(self, values: Values) -> Sequence[Any]:
        """Return the objects that `publish` is to store."""

    def publish(self, values: Values) -> None:
        """Make the changes to objects that the steps so far have put off."""


class Outcome(NamedTuple):
    decision: Decision
    reason: str  # for the device
    completed: bool  # any steps
    seconds: float


class Body(Protocol):
    def survey(self, span: Span | None, frame: Frame) -> Survey | None:
        """Try the next step without kernels. Return None if it has none, or must exit."""

    def stepper(
        self, queue: Queue, progress: Progress, frame: Frame, decision: Decision
    ) -> Stepper: ...

    def in_cpython(self, decision: Decision, steps: int) -> float:
        """Return the seconds that CPython would have taken over the steps of its latest run."""

    def note(self, queue: Queue, progress: Progress, outcome: Outcome) -> float:
        """Enter a run in the report, and return the seconds in which it computed."""


def step_in_cpython(decision: Decision) -> float:
    repetition = decision.case.workload.repetition
    assert repetition
    return decision.estimates[PYTHON].total / repetition.steps


def work_of(job: Job) -> int:
    return job.count * job.sizes.work
