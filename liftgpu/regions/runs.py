"""What the kernels of a region have done, and how that goes into the report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from liftgpu.codegen.plan import Plan
from liftgpu.dispatch.call_stats import CallStats, RunStats
from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice
from liftgpu.errors import Reason
from liftgpu.ir.core import Position
from liftgpu.ir.program import Outline
from liftgpu.regions.sharded import Division, ShardedGroup
from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.launch.batch import Tally
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.traffic import Traffic
from liftgpu.runtime.placement.decision import Decision

Source = Outline | Site  # of a kernel: array statements, or an inner loop

IN_ORDER = "Most of its work has to run in order."
_PLURALS = {
    "product": "products",
    "solve": "solves",
    "cholesky": "factorisations",
    "transform": "transforms",
}


def work_of(job: Job) -> int:
    return job.count * job.sizes.work


class Outcome(NamedTuple):
    """Of one run of a region."""

    decision: Decision
    reason: str  # for the device
    device: Device | ShardedGroup
    completed: bool  # any steps
    seconds: float
    traffic: Traffic


class _Run(NamedTuple):
    choice: Choice  # the first, without its arrays
    plans: set[Plan]
    tally: Tally


class Runs:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._runs: dict[Source, _Run] = {}

    def tally(self, source: Source, choice: Choice) -> Tally:
        """Return where to count a launch."""
        if source not in self._runs:
            without_arrays = choice._replace(job=choice.job.without_arrays())
            self._runs[source] = _Run(without_arrays, set(), Tally())
        self._runs[source].plans.add(choice.job.plan)
        return self._runs[source].tally

    @property
    def kernel_seconds(self) -> float:
        return sum(run.tally.seconds for run in self._runs.values())

    def _loops(self) -> Mapping[Site, _Run]:
        launched = ((x, run) for x, run in self._runs.items() if run.tally.launches)
        return {x: run for x, run in launched if isinstance(x, Site) and x.is_candidate}

    def report_loops(self, stats: CallStats, outcome: Outcome, has_all: bool) -> None:
        """If the inner loops have all the work, the first gets the bytes and the host's time."""
        runs, device = self._loops(), outcome.device
        reason = f"{outcome.reason} Its data stays there throughout loop `{self._site.variable}`."
        rest = outcome.seconds - sum(run.tally.seconds for run in runs.values())
        for site, (choice, plans, tally) in runs.items():
            traffic, seconds = (outcome.traffic, rest) if has_all else (Traffic(), 0.0)
            division = device.division(plans) if isinstance(device, ShardedGroup) else Division()
            dispatch = choice.dispatch(outcome.decision, reason + division.remark)
            traffic.add_shares(division.traffic)
            seconds += tally.seconds
            run = RunStats(outcome.completed, tally.launches, seconds, tally.seconds, traffic)
            stats.ran(site, dispatch, run)
            stats.entry(site).measured_seconds += seconds
            if has_all:
                stats.predicted(site, dispatch)
            has_all = False

    def report_statements(
        self,
        stats: CallStats,
        outcome: Outcome,
        routines: Collection[str],
        otherwise: Choice | None,
    ) -> None:
        """If it has launched no kernel, it is reported only with a job that stands in for one."""
        runs = {
            x: run for x, run in self._runs.items() if isinstance(x, Outline) and run.tally.launches
        }
        choices = (run.choice for run in runs.values())
        if not (choice := max(choices, key=lambda x: work_of(x.job), default=otherwise)):
            return
        obstacle = None if choice.job.plan.parallel else Reason(IN_ORDER)
        dispatch = choice._replace(obstacle=obstacle).dispatch(outcome.decision, outcome.reason)
        launches = sum(run.tally.launches for run in runs.values())
        in_kernels = sum(run.tally.seconds for run in runs.values())
        seconds = outcome.seconds - sum(run.tally.seconds for run in self._loops().values())
        run = RunStats(outcome.completed, launches, seconds, in_kernels, outcome.traffic)
        stats.ran_statements(self._site, dispatch, run, _describe(runs, routines))


def _describe(outlines: Collection[Outline], routines: Collection[str]) -> str:
    """Say which lines each kernel has, and what else has run on the device."""
    distinct = sorted({(x.number, _lines(x.positions)) for x in outlines})  # among signatures
    numbered = "; ".join(f"({k}) {lines}" for k, (_, lines) in enumerate(distinct, 1))
    sentences = []
    if len(distinct) == 1:
        sentences.append(f"It is one kernel, of {distinct[0][1]}.")
    elif distinct:
        sentences.append(f"Its {len(distinct)} kernels are of {numbered}.")
    if routines:
        sentences.append(f"Its {' and '.join(map(_PLURALS.__getitem__, routines))} ran there.")
    return " ".join(sentences)


def _lines(positions: Iterable[Position]) -> str:
    by_helper = defaultdict[str, list[str]](list)
    for position in positions:
        by_helper[position.helper].append(str(position.line))
    return " and ".join(
        f"line{'s' * (len(lines) > 1)} {', '.join(lines)}" + (f" in `{helper}`" if helper else "")
        for helper, lines in by_helper.items()
    )
