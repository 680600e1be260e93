"""A region whose kernels are the loops inside it, with the code between those interpreted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from liftgpu.codegen.plan import Plan
from liftgpu.dispatch.call_stats import CallStats, RunStats
from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice
from liftgpu.ir.items import Span
from liftgpu.ir.types import UNBOUND
from liftgpu.regions.arrays import Arrays
from liftgpu.regions.body import Outcome, Survey, Values, step_in_cpython, work_of
from liftgpu.regions.dry_run import DryRun
from liftgpu.regions.kernels import Chooser, Kernels
from liftgpu.regions.operations import Operations
from liftgpu.regions.program import LoopProgram, SideExit
from liftgpu.regions.queue import Queue
from liftgpu.regions.sharded import Division, ShardedGroup
from liftgpu.regions.steps import item_of
from liftgpu.runtime.cost.workload import Repetition
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.placement.decision import Decision
from liftgpu.specialise.core.signature import Frame, note_variables

_programs: WeakKeyDictionary[Site, LoopProgram] = WeakKeyDictionary()


class InterpretedBody:
    def __init__(
        self, site: Site, sites: Mapping[int, Site], device: str, stats: Callable[[], CallStats]
    ) -> None:
        """Raises `Declined` if the loop cannot be lifted."""
        if site not in _programs:
            _programs[site] = LoopProgram(site.compiler.outline())
        self._program = _programs[site]
        self._site = site
        self._sites = sites
        self._device = device
        self._stats = stats
        self._runs: dict[Site, tuple[Choice, int, float]] = {}
        self._plans = defaultdict[Site, set[Plan]](set)
        self.line = 0  # of the last side exit that was foreseen

    def survey(self, span: Span | None, frame: Frame) -> Survey | None:
        program, dry_run = self._program, DryRun(self._chooser(frame, quiet=True))
        slots = program.slots(Operations(dry_run, Arrays(dry_run, frame), frame), frame.locals)
        values = [frame.locals.get(name, UNBOUND) for name in self._site.loop.carried]
        try:
            program.iterate(slots, item_of(span, 0), values)
        except SideExit as leaving:
            if not dry_run.guessing:
                self.line = leaving.line
                return None
        if not dry_run.found:
            return None
        site, job = max(dry_run.found, key=lambda x: work_of(x[1]))
        weight = sum(work_of(other) for _, other in dry_run.found) / max(work_of(job), 1)
        jobs = [other.without_arrays() for _, other in dry_run.found]
        step = Repetition(1, dry_run.launches, dry_run.waits, round(weight, 1))
        return Survey(site, job, jobs, step)

    def _chooser(self, frame: Frame, quiet: bool) -> Chooser:
        return Chooser(self._sites, frame, self._device, quiet)

    def stepper(
        self, queue: Queue, progress: Progress, frame: Frame, decision: Decision
    ) -> _Stepper:
        if any(self._sites[n].may_wait for n in self._site.inner if self._sites[n].encloses):
            progress.safepoints.expect_waiting()
        kernels = Kernels(self._chooser(frame, quiet=False), queue, progress, self._ran)
        return _Stepper(self._site, self._program, kernels, queue, frame)

    def _ran(self, site: Site, choice: Choice, launches: int, seconds: float) -> None:
        _, more, longer = self._runs.get(site, (choice, 0, 0.0))
        self._runs[site] = choice, launches + more, seconds + longer
        self._plans[site].add(choice.job.plan)

    def in_cpython(self, decision: Decision, steps: int) -> float:
        return steps * step_in_cpython(decision)

    def note(self, queue: Queue, progress: Progress, outcome: Outcome) -> float:
        """The first loop that is reported on gets the bytes, the prediction and the host's time."""
        for (site, choice), launches, seconds in queue.tally():
            self._ran(site, choice, launches, seconds)
        runs, plans, self._runs, self._plans = self._runs, self._plans, {}, defaultdict(set)
        reason = f"{outcome.reason} Its data stays there throughout loop `{self._site.variable}`."
        reported = {site: run for site, run in runs.items() if site.is_candidate}
        rest, traffic = outcome.seconds - sum(x for _, _, x in reported.values()), progress.traffic
        for site, (choice, launches, kernel) in reported.items():
            if not launches:
                continue
            device = queue.device
            division = (
                device.division(plans[site]) if isinstance(device, ShardedGroup) else Division()
            )
            stats, dispatch = (
                self._stats(),
                choice.dispatch(outcome.decision, reason + division.remark),
            )
            traffic.add_shares(division.traffic)
            run = RunStats(outcome.completed, launches, kernel + rest, kernel, traffic)
            stats.ran(site, dispatch, run)
            stats.entry(site).measured_seconds += kernel + rest
            if rest:
                stats.predicted(site, dispatch)
            traffic, rest = Traffic(), 0.0
        return sum(seconds for _, _, seconds in runs.values())


class _Stepper:
    def __init__(
        self, site: Site, program: LoopProgram, kernels: Kernels, queue: Queue, frame: Frame
    ) -> None:
        if frame.column_store:
            note_variables(frame, frame.column_store)
        self._program = program
        self._arrays = Arrays(queue, frame)
        operations = Operations(kernels, self._arrays, frame)
        self._spans, self._slots = operations.spans, program.slots(operations, frame.locals)
        self.first: Values = [frame.locals.get(name, UNBOUND) for name in site.loop.carried]

    @property
    def made(self) -> Collection[int]:
        return self._arrays.made

    def iterate(self, item: Any, values: Values, checkpoint: Values) -> Values:
        if self._arrays.made:
            self._arrays.collect(values)
        values = self._program.iterate(self._slots, item, values)
        self._spans.end_iteration(values)
        return values

    def unpublished(self, values: Values) -> Sequence[Any]:
        return ()

    def publish(self, values: Values) -> None:
        pass
