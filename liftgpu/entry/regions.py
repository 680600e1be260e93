"""When a dispatcher tries a region, and what it says of a segment that has not become one."""

from __future__ import annotations

import numpy as np

from liftgpu.compiler.programs import has_statements_worth_driving, worth_a_launch
from liftgpu.dispatch import levels
from liftgpu.dispatch.precautions import Postponed, Precautions
from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice
from liftgpu.entry.call import Call
from liftgpu.errors import Declined, Reason
from liftgpu.frontend.lift import ITERABLE
from liftgpu.packing.large_arrays import has_arrays, has_large_arrays
from liftgpu.regions.entry import Circumstances, Form, RegionEntry, RegionOutcome
from liftgpu.regions.native.tracer import can_count, driven_backends
from liftgpu.regions.runs import work_of
from liftgpu.runtime.cost.workload import LEAST_DRIVEN_STEPS, repays_recording
from liftgpu.runtime.launch.runner import Progress
from liftgpu.specialise.core.signature import Frame

_WORTH_LAUNCHES = 1 << 15  # elements
_LEAST_DRIVEN_WORK = 1 << 27  # additions in all, beside which recording the steps is little
_NARROW = "It has few iterations, and its statements have many elements."
_NOTHING = "It has no loop, and no statement on large arrays."
_SIDE_EXIT = "It raised, or came to something that only CPython can do."


class Regions:
    """Those of one loop during one call."""

    def __init__(self, call: Call, site: Site, precautions: Precautions | None) -> None:
        self._call = call
        self._site = site
        self._precautions = precautions
        self.entry: RegionEntry | None = None
        self._has_tried_statements = False  # in its latest attempt

    @property
    def avoided(self) -> float:
        return self.entry.avoided if self.entry else 0.0

    @property
    def is_put_off(self) -> bool:
        """Whether it has a program, against which the model has just decided."""
        return bool(self.entry and self.entry.is_program and self.entry.against)

    @property
    def rules_out_a_kernel(self) -> bool:
        """Whether a program has been put off, and one kernel would be no sooner repaid."""
        return bool(self.entry and self.is_put_off and self.entry.surveyor.has_long_launches)

    def is_time_loop(self, frame: Frame) -> bool:
        """Whether its steps are alike and have large arrays, so that no kernel need be tried."""
        site = self._site
        is_free = site.is_candidate and not (site.marked or site.options.strict or site.inner)
        if not is_free or site.reads_its_item or self._call.observe:
            return False
        return has_large_arrays(site.values(frame.locals), least=_WORTH_LAUNCHES)

    def run(
        self,
        frame: Frame,
        progress: Progress,
        circumstances: Circumstances,
        why: str,
        rival: Choice | None,
        is_first: bool,
    ) -> RegionOutcome:
        """`why` says why the loop is no kernel, unless it has one as a `rival`.

        If a region `is_first` to be tried, it may have one.
        """
        call, site, settled = self._call, self._site, progress.settled
        span = frame.locals.get(ITERABLE)
        if not (forms := Form.TAKES_IN if is_first else self._forms(frame, rival)):
            return RegionOutcome.NEVER
        self.entry = entry = self.entry or RegionEntry(
            site, call.config.sites, call.config.devices, call.stats, self._precautions
        )
        entry.surveyor.rival_work = (
            worth_a_launch(rival.job.sizes) if rival else levels.LAUNCH // 2 * is_first
        )
        if call.observe:
            with np.errstate(all="ignore"):
                survey = (
                    entry.surveyor.survey(span, 1, frame, offloads=False)
                    if forms is Form.TAKES_IN
                    else None
                )
            if survey:
                call.observe(site, survey.jobs)
            return RegionOutcome.NEVER
        try:
            return entry.run(forms, span, frame, progress, circumstances)
        except Postponed:
            site.is_reported |= site.is_candidate and has_large_arrays(site.values(frame.locals))
            raise
        finally:
            self._has_tried_statements = Form.TAKES_IN in forms
            obstacle = entry.surveyor.why_not
            if self._has_tried_statements and obstacle and obstacle.line:
                site.on_obstacle(obstacle.line)
            if progress.settled > settled:
                why = str(rival.obstacle or _NARROW) if rival else why
                site.offloaded(call.config.sites)
                call.stats().ran_as_region(site, entry.device, why, entry.is_program)

    def _forms(self, frame: Frame, rival: Choice | None) -> Form:
        """A mark on a loop inside asks for that loop's own kernel."""
        site = self._site
        may_be_program = site.is_candidate and not site.has_inner_marks
        if rival:
            is_free = may_be_program and (rival.obstacle or not site.marked)
            device = self._call.config.devices[site.loop.site]
            is_better = levels.prefers_program(rival.job, device) or _repays_driver(rival, device)
            return Form.TAKES_IN if is_free and is_better else Form(0)
        forms = Form.OFFLOADS if site.encloses else Form(0)
        runs_once = site.loop.is_segment and not site.is_nested
        if runs_once or (may_be_program and self._has_work_for_statements(frame)):
            forms |= Form.TAKES_IN
        return forms

    def _has_work_for_statements(self, frame: Frame) -> bool:
        """Arrays of any size will do for steps that the native driver may run."""
        site, span = self._site, frame.locals.get(ITERABLE)
        is_long = not site.loop.is_segment and (span is None or span[LEAST_DRIVEN_STEPS:])
        may_be_driven = driven_backends(self._call.config.devices[site.loop.site])
        has_work = has_arrays if is_long and may_be_driven and can_count(span) else has_large_arrays
        return has_work(site.values(frame.locals))

    def _for_a_loop(self, entry: RegionEntry, declined: Declined) -> Declined:
        """What keeps a loop of array statements out of one kernel is beside the point."""
        if entry.is_program and entry.against:
            return Declined(f"It is a loop of array statements. {entry.against.reason}")
        reason = entry.surveyor.why_not if self._has_tried_statements else None
        is_elsewhere = reason and reason.line and f"(line {reason.line}" not in str(declined)
        if reason and (entry.surveyor.has_statements or is_elsewhere):
            return Declined(f"{declined} Nor are its array statements compiled. {reason}")
        return declined

    def refusal(self, declined: Declined, frame: Frame) -> Declined:
        """Return why CPython runs it. A segment that has no arrays loses its hook, unreported."""
        site, entry = self._site, self.entry
        if not entry:
            if site.loop.is_segment and (hooks := self._call.config.hooks):
                hooks.discard(site.loop.site)
            return declined
        if not site.loop.is_segment:
            return self._for_a_loop(entry, declined)
        program, is_large = entry.surveyor, has_large_arrays(site.values(frame.locals))
        is_trivial = program.is_trivial or not (is_large or program.is_typed)
        if is_trivial and site.options.strict and len(self._call.config.sites) == 1:
            site.refuse(Reason(_NOTHING))
        if is_trivial and (hooks := self._call.config.hooks):
            hooks.discard(site.loop.site)
        site.is_reported |= not is_trivial and (is_large or entry.is_program)
        if entry.against:
            return Declined(entry.against.reason)
        if site.is_reported and program.why_not and not program.is_typed:
            site.refuse(program.why_not)
        return Declined(program.why_not or Reason(_SIDE_EXIT))


def _repays_driver(rival: Choice, device: str) -> bool:
    """Whether the statements of a loop's one kernel are better launched by the native driver."""
    job = rival.job
    launches, _ = job.plan.nests(*job.sizes.scalars)
    is_long = repays_recording(job.count, launches) and work_of(job) >= _LEAST_DRIVEN_WORK
    return is_long and bool(driven_backends(device)) and has_statements_worth_driving(job.sizes)
