"""A region whose steps are a host program: a time loop of array statements, or one run of those."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

import numpy as np

from liftgpu.clock import perf_counter
from liftgpu.codegen.plan import Plan
from liftgpu.compiler.programs import WORTH_A_LAUNCH, CompiledProgram
from liftgpu.dispatch import levels
from liftgpu.dispatch.call_stats import CallStats, RunStats
from liftgpu.dispatch.precautions import Precautions
from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice
from liftgpu.errors import Declined, Reason
from liftgpu.ir.core import Position
from liftgpu.ir.items import Span
from liftgpu.ir.program import ITEM, Outline
from liftgpu.regions.body import Outcome, Survey, step_in_cpython, work_of
from liftgpu.regions.host.device_machine import DeviceMachine
from liftgpu.regions.host.dry_machine import DryMachine, Launch
from liftgpu.regions.host.product import product_job
from liftgpu.regions.host.stepper import ProgramStepper, run_step
from liftgpu.regions.program import SideExit
from liftgpu.regions.queue import Queue
from liftgpu.regions.steps import item_of
from liftgpu.runtime.cost.calls import Calls
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.cost.workload import Repetition, size_class
from liftgpu.runtime.devices import registry
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.placement.decision import AUTO, Decision
from liftgpu.runtime.support.stopwatch import setup_seconds
from liftgpu.specialise.core.signature import Frame

_LEAST_STEPS = 1 << 22  # in the products and solves of a step, for a GPU to be considered
_MEAN_SHARE = 4  # launches, to which the least work of a step may go on average
_SLACK, _NOISE = 1.25, 0.02  # a factor and seconds, by which a run may be slower than CPython
_NO_KERNEL = "NumPy's own routines do all of its work."
_SMALL = "Its arrays are too small to repay kernels."
_SLOWER = "Its kernels proved slower than NumPy."
_IN_ORDER = "Most of its work has to run in order."
_PLURALS = {
    "product": "products",
    "solve": "solves",
    "cholesky": "factorisations",
    "transform": "transforms",
}


class CompiledBody:
    def __init__(
        self,
        site: Site,
        device: str,
        stats: Callable[[], CallStats],
        precautions: Precautions | None,
    ) -> None:
        self._precautions = precautions
        # Of the latest survey:
        self._plans: set[Plan] = set()
        self._work = 0.0  # of its step
        self._largest: Choice | None = None
        # Of the latest run:
        self._work_done = 0
        self._unpriced_seconds = 0.0
        self._site = site
        self._device = device
        self._stats = stats
        self._runs: dict[Outline, tuple[Choice, int, float]] = {}
        self._machine: DeviceMachine | None = None
        # If the loop could also be one kernel that runs in order: the work that a launch needs.
        self.rival_work = 0
        self.why_not: Reason | None = None  # after a survey that found nothing
        self.is_typed = False  # the survey had a program to try
        self.is_trivial = False  # and no values of those classes would give that a kernel
        self.has_long_launches = False  # so that one kernel for the whole loop would save little

    @property
    def has_statements(self) -> bool:
        return self.is_typed and not self.is_trivial

    def survey(self, span: Span | None, frame: Frame) -> Survey | None:
        self.why_not, self._machine = None, None
        self.is_typed = self.is_trivial = self.has_long_launches = False
        try:
            program, machine = self._dry_run(span, 0, frame)
            fresh = self._fresh_launches(span, frame, machine.launches)
            if not self._gains_by_library(machine):
                steps = 1 if span is None else len(span[: 1 << 40])
                self._check_worth(program, machine.launches, steps, fresh)
            largest = machine.largest or _own_product(machine)
        except Declined as declined:
            self.why_not = declined.reason
            return None
        launches, job = machine.launches, largest.job
        self._plans = {x.job.plan for x in launches}
        self._work = _work(launches) + sum(x.steps for x in machine.calls.values())
        self._largest = largest._replace(job=job.without_arrays())
        step = Repetition(
            1,
            round(sum(x.times for x in launches)),
            round(machine.waits),
            round(_work(launches) / max(work_of(job), 1), 1),
            tuple(Calls(x.routine, *map(size_class, x[1:])) for x in machine.calls.values()),
            (size_class(sum(machine.sent.values())), size_class(sum(machine.returned.values()))),
            round(fresh),
        )
        return Survey(self._site, job, [x.job for x in launches], step, is_divisible=False)

    def _dry_run(
        self, span: Span | None, step: int, frame: Frame
    ) -> tuple[CompiledProgram, DryMachine]:
        try:
            variables = {**frame.locals, ITEM: item_of(span, step)}
        except SideExit:
            raise Declined("Its items are neither numbers nor arrays.") from None
        program, arguments = self._site.compiler.program(frame._replace(locals=variables))
        self.is_typed = True
        if not (self._has_work(program) or program.has_portable_calls):
            self.is_trivial = not program.calls_numpy
            raise Declined(_NO_KERNEL)
        try:
            run_step(program, machine := DryMachine(program, frame), arguments)
        except SideExit as leaving:
            obstacle = program.program.obstacles.get(leaving.line)
            if not machine.guessing or (obstacle and self._site.loop.is_segment):
                raise Declined(obstacle or "It raises, or leaves its loop.") from None
        return program, machine

    def _fresh_launches(self, span: Span | None, frame: Frame, launches: list[Launch]) -> float:
        """Count those of a step whose sizes change, so that no earlier launch can be repeated."""
        following: list[Launch] = []
        if span and span[1:] and self._site.reads_its_item:
            with contextlib.suppress(Declined):
                following = self._dry_run(span, 1, frame)[1].launches
        sizes = defaultdict[Outline, set[tuple[int, int]]](set)
        for launch in (*launches, *following):
            sizes[launch.outline].add((launch.job.count, launch.job.sizes.work))
        return sum(x.times for x in launches if len(sizes[x.outline]) > 1)

    def _has_work(self, program: CompiledProgram) -> bool:
        return program.computes or bool(program.kernels and not self._site.loop.is_segment)

    def _gains_by_library(self, machine: DryMachine) -> bool:
        """Whether its calls alone may be quicker than they are in NumPy."""
        calls = machine.calls.values()
        may_move = registry.may_have_gpu() if self._device == AUTO else self._device != "cpu"
        is_quicker = may_move or any(x.rereads for x in calls)
        is_long = sum(x.steps for x in calls) >= _LEAST_STEPS
        return is_quicker and is_long and bool(machine.largest or machine.product)

    def _check_worth(
        self, program: CompiledProgram, launches: list[Launch], steps: int, fresh: float
    ) -> None:
        if not self._has_work(program):
            raise Declined(_NO_KERNEL)
        work, count = _work(launches), sum(x.times for x in launches)
        if not launches or work < levels.LEAST_WORK * max(count / _MEAN_SHARE, 1):
            raise Declined(_SMALL)
        # On the host, a few long launches in order are as good as one, and are already typed.
        self.has_long_launches = work >= count * WORTH_A_LAUNCH
        is_as_good = self._device in (AUTO, "cpu") and self.has_long_launches
        in_parallel = _work(x for x in launches if x.job.plan.parallel)
        if 2 * in_parallel < work and self.rival_work and not is_as_good:
            raise Declined(_IN_ORDER)
        # The loops inside it could also be offloaded one by one.
        least = max(count * self.rival_work, fresh * levels.ENTRY * bool(self._site.encloses))
        if work < least and not levels.affords_launches(steps * count, self._device):
            raise Declined(_SMALL)

    def stepper(
        self, queue: Queue, progress: Progress, frame: Frame, decision: Decision
    ) -> ProgramStepper:
        surveyed, precautions = self._plans, self._precautions
        setup, start = setup_seconds(), perf_counter()

        def may_prepare(plan: Plan) -> bool:
            """One that the survey did not foresee holds the run up while it is compiled."""
            spent = setup_seconds() - setup
            return not precautions or plan in surveyed or precautions.affords_setup(spent)

        def check_pace(steps: int) -> None:
            seconds = perf_counter() - start - (setup_seconds() - setup)
            if seconds > _NOISE and seconds > _SLACK * self.in_cpython(decision, steps) + _NOISE:
                whole = (
                    seconds / self.in_cpython(decision, steps) * decision.estimates[PYTHON].total
                )
                decision.overran(seconds, whole)
                self._site.precautions.debt = _SLOWER
                raise SideExit

        self._runs = {}
        self._machine = DeviceMachine(queue, progress, frame, self._ran, may_prepare)
        return ProgramStepper(self._site, self._machine, frame, check_pace if precautions else None)

    def in_cpython(self, decision: Decision, steps: int) -> float:
        """It goes by the work that was launched, since later steps may have other sizes."""
        self._take_stock()
        if not steps:
            return 0.0
        seconds, own = (
            step_in_cpython(decision) * self._work_done / self._work,
            self._unpriced_seconds,
        )
        is_measured = PYTHON in decision.measured  # and so with all of NumPy's functions
        return max(seconds, own, 1e-9) if is_measured else seconds + own + 1e-9

    def _take_stock(self) -> None:
        if machine := self._machine:
            self._work_done = machine.work + machine.calls.work
            self._unpriced_seconds = machine.calls.unpriced_seconds

    def _ran(self, outline: Outline, choice: Choice, launches: int, seconds: float) -> None:
        _, more, longer = self._runs.get(outline, (choice, 0, 0.0))
        choice = choice._replace(job=choice.job.without_arrays())
        self._runs[outline] = choice, launches + more, seconds + longer

    def note(self, queue: Queue, progress: Progress, outcome: Outcome) -> float:
        for (outline, choice), launches, seconds in queue.tally():
            self._ran(outline, choice, launches, seconds)
        runs = {outline: run for outline, run in self._runs.items() if run[1]}
        kernel_seconds = sum(seconds for _, _, seconds in runs.values())
        machine = self._machine
        assert machine
        assert self._largest
        if runs or machine.calls.work:
            choices = (choice for choice, _, _ in runs.values())
            choice = max(choices, key=lambda x: work_of(x.job), default=self._largest)
            obstacle = None if choice.job.plan.parallel else Reason(_IN_ORDER)
            dispatch = choice._replace(obstacle=obstacle).dispatch(outcome.decision, outcome.reason)
            launches = sum(launches for _, launches, _ in runs.values())
            run = RunStats(
                outcome.completed, launches, outcome.seconds, kernel_seconds, progress.traffic
            )
            parts = _describe(runs, machine.calls.on_device)
            self._stats().ran_statements(self._site, dispatch, run, parts)
        self._take_stock()
        self._runs, self._machine, library_seconds = {}, None, machine.calls.seconds
        machine.close()
        return kernel_seconds + library_seconds


def _own_product(machine: DryMachine) -> Choice:
    """Return the job of a program that has no kernel but for its products."""
    assert machine.product
    a, b = (x[0] for x in machine.product.operands)
    return product_job(np.empty((len(a), b.shape[1]), a.dtype), a, b)


def _work(launches: Iterable[Launch]) -> float:
    return sum(x.times * work_of(x.job) for x in launches)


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
