"""A region whose steps are a host program: a time loop of array statements, or one run of those.

Each step is bound afresh to the variables that the one before has left. So arrays may be swapped or
rebound, and a variable may change its class, at the price of one more signature.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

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
from liftgpu.ir.program import ITEM, Attribute, Outline
from liftgpu.ir.types import NUMBERS, UNBOUND, Type
from liftgpu.regions.body import Outcome, Survey, Values, step_in_cpython, work_of
from liftgpu.regions.executor import Executable, Machine, Results
from liftgpu.regions.lifetimes import held_by
from liftgpu.regions.machines import DeviceMachine, DryMachine, Launch
from liftgpu.regions.program import SideExit
from liftgpu.regions.queue import Queue
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.placement.decision import Decision
from liftgpu.runtime.support.stopwatch import setup_seconds
from liftgpu.specialise.core.guards import NumberGuard
from liftgpu.specialise.core.signature import Arguments, Frame, read_local

_MOST_BINDINGS = 16
_NUMPY_SHARE = 16  # times as many bytes as NumPy gets, kernels have to touch to be worth moving
_MEAN_SHARE = 4  # launches, to which the least work of a step may go on average
_SLACK, _NOISE = 1.25, 0.02  # a factor and seconds, by which a run may be slower than CPython
_NO_KERNEL = "NumPy's own routines do all of its work."
_SMALL = "Its arrays are too small to repay kernels."
_SLOWER = "Its kernels proved slower than NumPy."
_IN_ORDER = "Most of its work has to run in order."


def _run(program: CompiledProgram, machine: Machine, arguments: Arguments) -> Results:
    program.executable = executable = program.executable or Executable(program.program)
    results: Results = executable.run(
        machine, arguments.scalars, arguments.arrays, arguments.values
    )
    return results


class CompiledBody:
    def __init__(
        self,
        site: Site,
        device: str,
        stats: Callable[[], CallStats],
        precautions: Precautions | None,
    ) -> None:
        self._precautions = precautions
        self._survey: Survey | None = None
        self._site = site
        self._device = device
        self._stats = stats
        self._runs: dict[Outline, tuple[Choice, int, float]] = {}
        self._machine: DeviceMachine | None = None
        self.has_rival = False  # the loop could also be one kernel that runs in order
        self.why_not: Reason | None = None  # after a survey that found nothing
        self.is_typed = False  # the survey had a program to try
        self.is_trivial = False  # and no values of those classes would give that a kernel

    @property
    def has_statements(self) -> bool:
        return self.is_typed and not self.is_trivial

    def survey(self, span: range | None, frame: Frame) -> Survey | None:
        self.why_not, self._machine = None, None
        self.is_typed = self.is_trivial = False
        try:
            machine = self._dry_run(frame._replace(locals={**frame.locals, ITEM: span and span[0]}))
            launches = machine.launches
            self._check_worth(launches, 1 if span is None else len(span[: 1 << 40]))
        except Declined as declined:
            self.why_not = declined.reason
            return None
        job = machine.largest
        assert job
        touched = sum(x.times * y.touched for x in launches for y in x.job.usage)
        survey = Survey(
            self._site,
            job,
            [x.job for x in launches],
            round(sum(x.times for x in launches)),
            round(machine.waits),
            _work(launches) / max(work_of(job), 1),
            stays_on_host=_NUMPY_SHARE * machine.numpy_bytes > touched,
            is_divisible=False,
        )
        self._survey = survey._replace(job=job.without_arrays())
        return survey

    def _dry_run(self, frame: Frame) -> DryMachine:
        program, arguments = self._site.compiler.program(frame)
        self.is_typed = True
        if not (program.computes or (program.kernels and not self._site.loop.is_segment)):
            self.is_trivial = not program.calls_numpy
            raise Declined(_NO_KERNEL)
        try:
            _run(program, machine := DryMachine(program, frame), arguments)
        except SideExit as leaving:
            obstacle = program.program.obstacles.get(leaving.line)
            if not machine.guessing or (obstacle and self._site.loop.is_segment):
                raise Declined(obstacle or "It raises, or leaves its loop.") from None
        return machine

    def _check_worth(self, launches: list[Launch], steps: int) -> None:
        work, count = _work(launches), sum(x.times for x in launches)
        if not launches or work < levels.LEAST_WORK * max(count / _MEAN_SHARE, 1):
            raise Declined(_SMALL)
        if 2 * _work(x for x in launches if x.job.plan.parallel) < work and self.has_rival:
            raise Declined(_IN_ORDER)
        is_worth = work >= count * WORTH_A_LAUNCH
        if self.has_rival and not (
            is_worth or levels.affords_launches(steps * count, self._device)
        ):
            raise Declined(_SMALL)

    def stepper(
        self, queue: Queue, progress: Progress, frame: Frame, decision: Decision
    ) -> _Stepper:
        assert self._survey
        surveyed, precautions = set(self._survey.plans), self._precautions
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
        return _Stepper(self._site, self._machine, frame, check_pace if precautions else None)

    def in_cpython(self, decision: Decision, steps: int) -> float:
        """It goes by the work that was launched, since later steps may have other sizes."""
        if not (self._machine and self._survey and steps):
            return 0.0
        surveyed = self._survey.weight * work_of(self._survey.job)
        seconds = step_in_cpython(decision) * self._machine.work / surveyed
        is_measured = PYTHON in decision.measured  # and so with NumPy's own functions
        own = self._machine.numpy_seconds
        return max(seconds, own, 1e-9) if is_measured else seconds + own + 1e-9

    def _ran(self, outline: Outline, choice: Choice, launches: int, seconds: float) -> None:
        _, more, longer = self._runs.get(outline, (choice, 0, 0.0))
        choice = choice._replace(job=choice.job.without_arrays())
        self._runs[outline] = choice, launches + more, seconds + longer

    def note(self, queue: Queue, progress: Progress, outcome: Outcome) -> float:
        for (outline, choice), launches, seconds in queue.tally():
            self._ran(outline, choice, launches, seconds)
        runs = {outline: run for outline, run in self._runs.items() if run[1]}
        kernel_seconds = sum(seconds for _, _, seconds in runs.values())
        if runs:
            choice = max((choice for choice, _, _ in runs.values()), key=lambda x: work_of(x.job))
            obstacle = None if choice.job.plan.parallel else Reason(_IN_ORDER)
            dispatch = choice._replace(obstacle=obstacle).dispatch(outcome.decision, outcome.reason)
            launches = sum(launches for _, launches, _ in runs.values())
            run = RunStats(
                outcome.completed, launches, outcome.seconds, kernel_seconds, progress.traffic
            )
            self._stats().ran_statements(self._site, dispatch, run, _describe(runs))
        self._runs = {}
        if self._machine:
            self._machine.close()
        return kernel_seconds + (self._machine.numpy_seconds if self._machine else 0.0)


def _work(launches: Iterable[Launch]) -> float:
    return sum(x.times * work_of(x.job) for x in launches)


def _describe(outlines: Collection[Outline]) -> list[str]:
    """Say which lines each kernel has."""
    distinct = sorted({(x.number, _lines(x.positions)) for x in outlines})  # among signatures
    return [lines for _, lines in distinct]


def _lines(positions: Iterable[Position]) -> str:
    by_helper = defaultdict[str, list[str]](list)
    for position in positions:
        by_helper[position.helper].append(str(position.line))
    return " and ".join(
        f"line{'s' * (len(lines) > 1)} {', '.join(lines)}" + (f" in `{helper}`" if helper else "")
        for helper, lines in by_helper.items()
    )


class _Binding(NamedTuple):
    program: CompiledProgram
    arguments: Arguments
    numbers: list[Any]  # for each variable that is one: its name, its guard's `extract`, its place
    kept: Sequence[Any]  # what has to stay alive for its key to mean the same


class _Stepper:
    """After the variables, its values have the assigned attributes and the number of appends."""

    def __init__(
        self,
        site: Site,
        machine: DeviceMachine,
        frame: Frame,
        check_pace: Callable[[int], None] | None,
    ) -> None:
        self._check_pace = check_pace
        self._steps = 0
        self._compiler = site.compiler
        self._names = site.loop.carried
        self._machine = machine
        self._frame = frame
        self._bindings: dict[Hashable, _Binding] = {}
        self.first: Values = [*(frame.locals.get(x, UNBOUND) for x in self._names), (), 0]

    @property
    def made(self) -> Collection[int]:
        return self._machine.pool.ids

    def iterate(self, item: int, values: Values, checkpoint: Values) -> Values:
        machine, (*own, attributes, appends) = self._machine, values
        if self._check_pace and self._steps:
            self._check_pace(self._steps)
        self._steps += 1
        machine.pool.collect({*held_by(values), *held_by(checkpoint)})
        del machine.appended[appends:]
        variables = dict(zip(self._names, own, strict=True))
        machine.program, arguments = self._bind(variables | {ITEM: item}, attributes)
        assigned = {(column, slot): value for column, slot, value in attributes}
        for target, value in zip(*_run(machine.program, machine, arguments), strict=True):
            if not isinstance(target, Attribute):
                variables[target] = value
            elif value is not UNBOUND:
                assigned[arguments.values[target.source], target.slot] = value
        attributes = tuple((*place, value) for place, value in assigned.items())
        return [*variables.values(), attributes, len(machine.appended)]

    def _bind(
        self, variables: dict[str, Any], attributes: Any
    ) -> tuple[CompiledProgram, Arguments]:
        """A step that differs from an earlier one only in its numbers needs no guards checked."""
        if len(self._bindings) >= _MOST_BINDINGS:
            self._bindings = {}
        if dropped := self._machine.dropped:
            bindings = self._bindings.items()
            self._bindings = {k: x for k, x in bindings if dropped.isdisjoint(held_by(x.kept))}
            dropped.clear()
        key = (*map(_likeness, variables.values()), *[(x[0], x[1], id(x[2])) for x in attributes])
        if not (known := self._bindings.get(key)):
            bound = {
                k: x for k, x in {**self._frame.locals, **variables}.items() if x is not UNBOUND
            }
            assigned = {(id(column), slot): value for column, slot, value in attributes}
            try:
                program, arguments = self._compiler.program(
                    self._frame._replace(locals=bound, assigned=assigned)
                )
            except Declined:
                raise SideExit from None
            numbers: list[Any] = [
                (step.key, guard.extract, arguments.places[step.key])
                for step, guard in program.signature.steps
                if step.read is read_local and step.key in variables and type(guard) is NumberGuard
            ]
            known = self._bindings[key] = _Binding(
                program, arguments, numbers, [*variables.values(), attributes]
            )
        program, arguments, numbers, _ = known
        for name, extract, place in numbers:
            (arguments.scalars[place],) = extract(variables[name])
        return program, arguments

    def unpublished(self, values: Values) -> Sequence[Any]:
        *_, attributes, appends = values
        return [attributes, *(item for _, item in self._machine.appended[:appends])]

    def publish(self, values: Values) -> None:
        *_, attributes, appends = values
        for column, slot, value in attributes:
            object.__setattr__(column.objects[0], slot.name, value)
        for target, item in self._machine.appended[:appends]:
            target.append(item)


def _likeness(value: Any) -> object:
    kind = type(value)
    is_number = kind in NUMBERS and (kind is not int or Type.I64.low <= value <= Type.I64.high)
    return kind if is_number else id(value)
