"""Whether a loop is to run as a region, on which device, and what the report says of it."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from liftgpu.clock import perf_counter
from liftgpu.codegen.plan import Plan
from liftgpu.dispatch.call_stats import CallStats, RunStats
from liftgpu.dispatch.placement import Placement, meant
from liftgpu.dispatch.precautions import Precautions
from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice
from liftgpu.errors import Declined, DeviceError
from liftgpu.ir.types import UNBOUND
from liftgpu.regions.arrays import Arrays
from liftgpu.regions.dry_run import DryRun
from liftgpu.regions.kernels import Chooser, Kernels
from liftgpu.regions.operations import Operations
from liftgpu.regions.program import LoopProgram, SideExit
from liftgpu.regions.queue import Queue
from liftgpu.regions.region import LiveOut, Region
from liftgpu.regions.sharded import Division, ShardedGroup
from liftgpu.runtime.cost.pricing import Target
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.cost.workload import Repetition
from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.launch.safepoints import Preempted
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.multi.split import LocalGroup
from liftgpu.runtime.placement.decision import AUTO, DASK, Decision, device_of
from liftgpu.runtime.support.stopwatch import setup_seconds
from liftgpu.specialise.core.errstate import raising
from liftgpu.specialise.core.signature import Frame

_programs: WeakKeyDictionary[Site, LoopProgram] = WeakKeyDictionary()


class RegionOutcome(enum.Enum):
    NEVER = enum.auto()  # CPython runs the rest of the loop
    LATER = enum.auto()  # CPython runs an iteration, and the dispatcher may then try again


class RegionEntry:
    """Runs one loop as a region, during one call."""

    def __init__(
        self,
        site: Site,
        sites: Mapping[int, Site],
        devices: Mapping[int, str],
        stats: Callable[[], CallStats],
        precautions: Precautions | None,
    ) -> None:
        self._precautions = precautions
        self._site = site
        self._sites = sites
        self._stats = stats
        wanted = {meant(devices[n]) for n in site.encloses}
        self._wanted = wanted.pop() if len(wanted) == 1 else PYTHON
        self.device = PYTHON  # the last that ran iterations
        self.against: Decision | None = None  # by which CPython is the quicker, for now
        self.avoided = 0.0  # the seconds that CPython would have taken over its latest run
        self._line = 0  # of the last side exit that was foreseen

    def run(
        self,
        span: range | None,
        frame: Frame,
        progress: Progress,
        trip_budget: int,
        private: set[int],
    ) -> RegionOutcome:
        """`trip_budget` guesses the iterations of a `while` loop. `private` is for `LiveOut`."""
        self.against, self.avoided = None, 0.0
        if self._wanted in (PYTHON, DASK) or (span is not None and not span[1:]):
            return RegionOutcome.NEVER
        try:
            program = _program(self._site)
        except Declined:
            return RegionOutcome.NEVER
        frame = frame._replace(changing=self._site.compiler.changing)
        chooser = partial(Chooser, self._sites, frame, self._wanted)
        start, settled = perf_counter() - setup_seconds(), progress.settled
        kernels_before = progress.kernel_seconds
        with np.errstate(all="ignore"):
            with self._precautions.analysing() if self._precautions else nullcontext():
                dry_run = self._dry_run(program, chooser(quiet=True), span, frame)
            if not dry_run:
                return RegionOutcome.LATER
            site, job = max(dry_run.found, key=lambda x: _work(x[1]))
            steps = trip_budget if span is None else len(span[: 1 << 40])
            weight = sum(_work(other) for _, other in dry_run.found) / max(_work(job), 1)
            placement = Placement(site, self._wanted)
            repetition = Repetition(steps, dry_run.launches, dry_run.waits, round(weight, 1))
            decision, reason = placement.decide(job, repetition)
            if not decision.device or not self._pays(decision, placement, job):
                self.against = None if decision.device or self._wanted != AUTO else decision
                return RegionOutcome.NEVER if span else RegionOutcome.LATER
            if self._precautions and not job.home:
                self._precautions.check_kernels(decision, (x.plan for _, x in dry_run.found))
            live_out = LiveOut(self._site.graph.live_after(self._site.loop), private)
            try:
                progress.traffic = Traffic()
                progress.safepoints.begin(job)
                device = _resident(decision.device, job, repetition, progress.traffic)
                kernel_seconds = self._run(
                    program,
                    chooser(quiet=False),
                    device,
                    decision,
                    reason,
                    span,
                    frame,
                    progress,
                    live_out,
                )
                seconds = perf_counter() - setup_seconds() - start
                if span is not None and not span[progress.settled - settled :]:
                    decision.observe(seconds, kernel_seconds)
                else:
                    decision.spend(seconds)
            except Preempted:
                decision.spend(perf_counter() - setup_seconds() - start)
                raise
            except DeviceError:  # the loops inside meet it too, if it lasts, and say so
                decision.device.recover()
                self._wanted = PYTHON
            finally:
                # Where the steps could not be a region, they would still have their kernels.
                each = decision.estimates[PYTHON].total / steps
                in_cpython = each * (progress.settled - settled)
                self.avoided = max(in_cpython, progress.kernel_seconds - kernels_before)
        return RegionOutcome.LATER

    def _pays(self, decision: Decision, placement: Placement, job: Job) -> bool:
        """A few short steps are done sooner with CPython between the kernels."""
        if job.home or self._wanted != AUTO:
            asked = device_of(self._wanted), *self._wanted.split("+")
            return bool(job.home) or decision.name in asked
        repetition, (single, _) = decision.case.workload.repetition, placement.decide(job)
        assert repetition
        steps = repetition.steps * repetition.weight
        return decision.expected < steps * single.expected

    @property
    def is_notable(self) -> bool:
        """Whether there is something to `explain`."""
        return self.device == PYTHON and bool(self._line)

    def explain(self) -> None:
        """If there never was a region, tell the loops that had to copy their arrays why."""
        if not self.is_notable:
            return
        why = f" Its arrays cross in every step of loop `{self._site.variable}`, "
        why += f"since CPython has to run line {self._line}."
        for entry in self._stats().reached(map(self._sites.__getitem__, self._site.encloses)):
            if entry.bytes_from_device and "cross in" not in entry.reason:
                entry.reason += why

    def _dry_run(
        self, program: LoopProgram, chooser: Chooser, span: range | None, frame: Frame
    ) -> DryRun | None:
        """Try the next iteration without kernels. Return None if it has none or must exit."""
        dry_run = DryRun(chooser)
        slots = program.slots(Operations(dry_run, Arrays(dry_run, frame), frame), frame.locals)
        values = [frame.locals.get(name, UNBOUND) for name in self._site.loop.carried]
        try:
            with raising(frame.trapped):
                program.iterate(slots, span[0] if span else 0, values)
        except SideExit as leaving:
            if not dry_run.guessing:
                self._line = leaving.line
                return None
        return dry_run if dry_run.found else None

    def _run(
        self,
        program: LoopProgram,
        chooser: Chooser,
        device: Device | ShardedGroup,
        decision: Decision,
        reason: str,
        span: range | None,
        frame: Frame,
        progress: Progress,
        live_out: LiveOut,
    ) -> float:
        """Run the region, and return the seconds in its kernels."""
        runs: dict[Site, tuple[Choice, int, float]] = {}
        plans = defaultdict[Site, set[Plan]](set)

        def ran(site: Site, choice: Choice, launches: int, seconds: float) -> None:
            _, more, longer = runs.get(site, (choice, 0, 0.0))
            runs[site] = choice, launches + more, seconds + longer
            plans[site].add(choice.job.plan)

        start, settled = perf_counter(), progress.settled
        if any(self._sites[n].may_wait for n in self._site.inner if self._sites[n].encloses):
            progress.safepoints.expect_waiting()
        with device.active(), raising(frame.trapped):
            queue = Queue(device, progress)
            try:
                kernels = Kernels(chooser, queue, progress, ran)
                Region(program, self._site.loop.carried, kernels, queue, frame).run(
                    span, progress, live_out
                )
            finally:
                queue.close()
                for label, launches, seconds in queue.tally():
                    site, choice = label
                    ran(site, choice, launches, seconds)
                if progress.settled > settled:
                    self.device = decision.name
                divisions = {
                    site: device.division(plans[site])
                    if isinstance(device, ShardedGroup)
                    else Division()
                    for site in runs
                }
                self._note(
                    runs,
                    divisions,
                    decision,
                    reason,
                    progress,
                    progress.settled > settled,
                    perf_counter() - start,
                )
        return sum(seconds for _, _, seconds in runs.values())

    def _note(
        self,
        runs: Mapping[Site, tuple[Choice, int, float]],
        divisions: Mapping[Site, Division],
        decision: Decision,
        reason: str,
        progress: Progress,
        completed: bool,
        seconds: float,
    ) -> None:
        """The first loop that is reported on gets the bytes, the prediction and the host's time."""
        reason += f" Its data stays there throughout loop `{self._site.variable}`."
        rest = seconds - sum(kernel for site, (_, _, kernel) in runs.items() if site.is_candidate)
        traffic = progress.traffic
        for site, (choice, launches, kernel) in runs.items():
            if site.is_candidate and launches:
                stats, division = self._stats(), divisions[site]
                dispatch = choice.dispatch(decision, reason + division.remark)
                traffic.add_shares(division.traffic)
                stats.ran(
                    site, dispatch, RunStats(completed, launches, kernel + rest, kernel, traffic)
                )
                stats.entry(site).measured_seconds += kernel + rest
                if rest:
                    stats.predicted(site, dispatch)
                traffic, rest = Traffic(), 0.0


def _resident(
    device: Target, job: Job, repetition: Repetition, traffic: Traffic
) -> Device | ShardedGroup:
    if isinstance(device, LocalGroup):
        return ShardedGroup(device, device.weights(job, repetition), traffic)
    assert isinstance(device, Device)
    return device


def _work(job: Job) -> int:
    return job.count * job.sizes.work


def _program(site: Site) -> LoopProgram:
    if site not in _programs:
        _programs[site] = LoopProgram(site.compiler.outline())
    return _programs[site]
