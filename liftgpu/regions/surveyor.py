"""The dry run of a region's step, which tells what its kernels are worth."""

from __future__ import annotations

import contextlib
import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from liftgpu.codegen.plan import Plan
from liftgpu.compiler.programs import WORTH_A_LAUNCH, WORTH_DRIVING, CompiledProgram
from liftgpu.dispatch import levels
from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice
from liftgpu.errors import Declined, Reason
from liftgpu.ir.items import Span
from liftgpu.ir.program import ITEM
from liftgpu.regions.dry_machine import DryMachine, Launch
from liftgpu.regions.inner_loops import InnerLoops
from liftgpu.regions.native.program import NativeProgram, native_of
from liftgpu.regions.native.recorder import MOST_LAUNCHES
from liftgpu.regions.native.tracer import can_count, driven_backends
from liftgpu.regions.product import product_job
from liftgpu.regions.runs import IN_ORDER, Source, work_of
from liftgpu.regions.stepper import run_step
from liftgpu.regions.steps import SideExit, item_of
from liftgpu.runtime.cost.calls import Calls
from liftgpu.runtime.cost.workload import (
    Repetition,
    is_light,
    repays_recording,
    size_class,
)
from liftgpu.runtime.devices import registry
from liftgpu.runtime.devices.builds import Buildable
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.placement.decision import AUTO
from liftgpu.specialise.core.signature import Frame

_LEAST_STEPS = 1 << 22  # in the products and solves of a step, for a GPU to be considered
_MEAN_SHARE = 4  # launches, to which the least work of a step may go on average
_MOST_PRICED = 12  # kernels of a step, besides its largest
_NO_KERNEL = "NumPy's own routines do all of its work."
_SMALL = "Its arrays are too small to repay kernels."
_LEAVES = "It raises, or leaves its loop."


class Survey(NamedTuple):
    """What a dry run of one step has found."""

    job: Job  # the largest
    jobs: Sequence[Job]  # without their arrays
    step: Repetition  # of one step
    # If inner loops have all its work, and so could be offloaded one by one: that of the largest.
    loop: Site | None
    driver: NativeProgram | None  # if its steps are light for some backend, and so need one there
    work: float  # of a step
    largest: Choice | None  # of a program's jobs, without its arrays
    inner: InnerLoops
    offloads: bool  # those have kernels of their own

    @property
    def is_program(self) -> bool:
        """Whether it has work beside the inner loops."""
        return not self.loop

    def buildables(self, device: object) -> list[Buildable]:
        plans: list[Buildable] = [job.plan for job in self.jobs]
        is_driven = isinstance(device, Cpu) and "cpu" in self.step.driven_on
        return [*plans, self.driver] if self.driver and is_driven else plans


class Surveyor:
    def __init__(self, site: Site, sites: Mapping[int, Site], device: str) -> None:
        self._site = site
        self._device = device
        self._inner = InnerLoops(site, sites, device, is_driven=bool(driven_backends(device)))
        # If the loop could also be one kernel that runs in order: the work that a launch needs.
        self.rival_work = 0
        # Of the latest survey:
        self.why_not: Reason | None = None  # if it found nothing
        self.is_typed = False  # it had a program to try
        self.is_trivial = False  # and no values of those classes would give that a kernel
        self.has_long_launches = False  # so that one kernel for the whole loop would save little
        self._offloads = False  # the inner loops have kernels of their own
        self._driven_on: tuple[str, ...] = ()
        self._driver: NativeProgram | None = None

    @property
    def has_statements(self) -> bool:
        return self.is_typed and not self.is_trivial

    def survey(self, span: Span | None, steps: int, frame: Frame, offloads: bool) -> Survey | None:
        """Try the first of so many steps without kernels. Return None if it has none, or must exit.

        Unless it `offloads` them, the inner loops are a part of the program.
        """
        self.why_not, self._offloads = None, offloads
        self.is_typed = self.is_trivial = self.has_long_launches = False
        try:
            program, machine, fresh = self._try_step(span, steps, frame)
            if program.computes or program.calls_numpy or not machine.largest_loop:
                return self._of_a_program(program, machine, steps if span else 1, fresh)
            return self._of_loops(machine)
        except Declined as declined:
            self.why_not = declined.reason
            return None

    def _try_step(
        self, span: Span | None, steps: int, frame: Frame
    ) -> tuple[CompiledProgram, DryMachine, float]:
        """Return its program, the dry run, and how many of its launches are fresh.

        Inner loops are first cut into the many launches that only the native driver can afford.
        """
        if self._inner.is_driven and not (repays_recording(steps, math.inf) and can_count(span)):
            self._do_without_driver()
        try:
            program, machine = self._settled_dry_run(span, frame)
        except Declined:
            if not (self._inner.is_driven and self._site.inner):
                raise
            self._do_without_driver()
            return self._try_step(span, steps, frame)
        fresh = self._fresh_launches(span, frame, machine.launches)
        backends = () if fresh else self._driving(machine, span, steps)
        self._driver = native_of(program) if backends else None
        self._driven_on = backends if self._driver else ()
        has_choices = self._site.inner or any(x.is_optional for x in program.kernels)
        if self._inner.is_driven and has_choices and not self._driven_on:
            self._do_without_driver()
            return self._try_step(span, steps, frame)
        return program, machine, fresh

    def _do_without_driver(self) -> None:
        self._inner = InnerLoops(self._site, self._inner.sites, self._device, is_driven=False)

    def _driving(self, machine: DryMachine, span: Span | None, steps: int) -> tuple[str, ...]:
        """Return the backends on which the native driver would run nearly all of the steps."""
        launches, work = sum(x.times for x in machine.launches), _work(machine.launches)
        is_long = repays_recording(steps, launches) and can_count(span)
        if not (is_long and machine.suits_a_tape and 0 < launches <= MOST_LAUNCHES):
            return ()
        backends = driven_backends(self._device)
        return tuple(x for x in backends if is_light(x, work, launches, machine.waits))

    def _of_loops(self, machine: DryMachine) -> Survey:
        assert machine.largest_loop
        site, job = machine.largest_loop
        return self._found(machine, job, _step(machine, job), site, None)

    def _of_a_program(
        self, program: CompiledProgram, machine: DryMachine, steps: int, fresh: float
    ) -> Survey:
        if self._site.has_inner_marks and not machine.largest_loop:
            raise Declined(_NO_KERNEL)
        # Marked loops go to a named accelerator in any case, and a region spares them the copies.
        spares_copies = self._site.has_inner_marks and self._device not in (AUTO, "cpu")
        if not (spares_copies or self._gains_by_library(machine)):
            self._check_worth(program, machine.launches, steps, fresh)
        largest = machine.largest or _own_product(machine)
        kept = largest._replace(job=largest.job.without_arrays())
        step = _step(machine, largest.job)._replace(
            calls=tuple(Calls(x.routine, *map(size_class, x[1:])) for x in machine.calls.values()),
            crossing=(
                size_class(sum(machine.sent.values())),
                size_class(sum(machine.returned.values())),
            ),
            fresh=round(fresh),
            heaviest=_heaviest(machine.launches, kept.job) if machine.largest else (),
        )
        return self._found(machine, largest.job, step, None, kept)

    def _found(
        self,
        machine: DryMachine,
        job: Job,
        step: Repetition,
        loop: Site | None,
        largest: Choice | None,
    ) -> Survey:
        jobs = [x.job for x in machine.launches]
        work = _work(machine.launches) + sum(x.steps for x in machine.calls.values())
        step = step._replace(driven_on=self._driven_on)
        return Survey(
            job, jobs, step, loop, self._driver, work, largest, self._inner, self._offloads
        )

    def _with_offloads(self, frame: Frame) -> Frame:
        return frame._replace(offloads=self._inner.offloads) if self._offloads else frame

    def _settled_dry_run(
        self, span: Span | None, frame: Frame
    ) -> tuple[CompiledProgram, DryMachine]:
        """Repeat it for as long as it learns more of the inner loops."""
        while True:
            assumed = self._inner.offloads
            try:
                found = self._dry_run(span, 0, frame)
            except Declined:
                if self._inner.offloads == assumed:
                    raise
            if self._inner.offloads == assumed:
                return found

    def _dry_run(
        self, span: Span | None, step: int, frame: Frame
    ) -> tuple[CompiledProgram, DryMachine]:
        try:
            variables = {**frame.locals, ITEM: item_of(span, step)}
        except SideExit:
            raise Declined("Its items come from no range, array, list or tuple.") from None
        frame = self._with_offloads(frame)
        program, arguments = self._site.compiler.program(frame._replace(locals=variables))
        self.is_typed = True
        if not (self._has_work(program) or program.has_portable_calls):
            self.is_trivial = not program.calls_numpy
            raise Declined(_NO_KERNEL)
        try:
            run_step(program, machine := DryMachine(program, self._inner, frame), arguments)
        except SideExit as leaving:
            obstacle = program.program.obstacles.get(leaving.line)
            if not machine.guessing or (obstacle and self._site.loop.is_segment):
                raise Declined(obstacle or _LEAVES) from None
        return program, machine

    def _fresh_launches(self, span: Span | None, frame: Frame, launches: list[Launch]) -> float:
        """Count those of a step whose sizes change, so that no earlier launch can be repeated."""
        following: list[Launch] = []
        if span and span[1:] and self._site.reads_its_item:
            with contextlib.suppress(Declined):
                following = self._dry_run(span, 1, frame)[1].launches
        sizes = defaultdict[Source, set[tuple[int, int]]](set)
        for launch in (*launches, *following):
            sizes[launch.source].add((launch.job.count, launch.job.sizes.work))
        return sum(x.times for x in launches if len(sizes[x.source]) > 1)

    def _has_work(self, program: CompiledProgram) -> bool:
        has_kernels = bool(program.kernels) and not self._site.loop.is_segment
        return program.computes or program.has_offloads or has_kernels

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
        if self._driven_on and not self.rival_work:
            return
        work, count = _work(launches), sum(x.times for x in launches)
        if not launches or work < levels.LEAST_WORK * max(count / _MEAN_SHARE, 1):
            raise Declined(_SMALL)
        # On the host, a few long launches in order are as good as one, and are already typed.
        self.has_long_launches = work >= count * WORTH_A_LAUNCH
        is_as_good = self._device in (AUTO, "cpu") and self.has_long_launches
        in_parallel = _work(x for x in launches if x.job.plan.parallel)
        if 2 * in_parallel < work and self.rival_work and not is_as_good:
            raise Declined(IN_ORDER)
        # The loops inside it could also be offloaded one by one.
        each = min(self.rival_work, WORTH_DRIVING) if self._driven_on else self.rival_work
        least = max(count * each, fresh * levels.ENTRY * bool(self._site.encloses))
        if work < least and not levels.affords_launches(steps * count, self._device):
            raise Declined(_SMALL)


def _step(machine: DryMachine, largest: Job) -> Repetition:
    launches = round(sum(x.times for x in machine.launches))
    weight = round(_work(machine.launches) / max(work_of(largest), 1), 1)
    return Repetition(1, launches, round(machine.waits), weight)


def _heaviest(launches: Iterable[Launch], largest: Job) -> tuple[tuple[Job, float], ...]:
    """Launches of one plan are taken together, as if all were like the largest of them."""
    by_plan = defaultdict[Plan, list[Launch]](list)
    for launch in launches:
        by_plan[launch.job.plan].append(launch)
    own = by_plan.pop(largest.plan)
    others = heapq.nlargest(_MOST_PRICED, by_plan.values(), key=_work)
    jobs = [largest, *(max((x.job for x in alike), key=work_of) for alike in others)]
    pairs = zip(jobs, [own, *others], strict=True)
    return tuple((job, _work(alike) / max(work_of(job), 1)) for job, alike in pairs)


def _own_product(machine: DryMachine) -> Choice:
    """Return the job of a program that has no kernel but for its products."""
    assert machine.product
    a, b = (x[0] for x in machine.product.operands)
    return product_job(np.empty((len(a), b.shape[1]), a.dtype), a, b)


def _work(launches: Iterable[Launch]) -> float:
    return sum(x.times * work_of(x.job) for x in launches)
