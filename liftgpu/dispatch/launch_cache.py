"""Cached decisions that hold only for entries that the strategy would treat exactly alike.

Those are reruns on `cpu`, and the stays of a strict loop, which has to be checked however short.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from marshal import dumps
from typing import Any

from liftgpu.analysis.dependence.aliases import are_apart
from liftgpu.analysis.ranges.preconditions import CompiledPreconditions
from liftgpu.compiler.dispatch_decision import DispatchDecision
from liftgpu.compiler.variants import Finding
from liftgpu.dispatch.inline_cache import Expiry, InlineCache, RunInCPython
from liftgpu.dispatch.recognition import Recogniser
from liftgpu.dispatch.sites import Site
from liftgpu.frontend.splice import read_locals
from liftgpu.ir.kernel import Reduction
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.launch.prepared import PreparedLaunch
from liftgpu.runtime.memory.job import Job, JobSizes
from liftgpu.runtime.placement.decision import Decision

_MOST_SCALARS = 256
_MOST_BYTES = 8 << 20  # of one routine's reruns
_BACKOFF = 8  # after a rerun is undone, this many jobs have to end well the long way

_Tests = list[tuple[Recogniser, CompiledPreconditions | None]]


class CachedLaunch:
    """A job that `cpu` has run, ready for any other with the same sizes."""

    __slots__ = ("course", "direct", "site", "term")

    def __init__(self, site: int, course: DispatchDecision, direct: PreparedLaunch) -> None:
        self.site = site
        self.course = course
        self.term = course.decision
        self.direct = direct


_Known = tuple[
    Decision | Expiry, CachedLaunch | RunInCPython | None
]  # while that stands, the cached decision


class LaunchCache:
    """The entries that end in one variant. It asks all that the strategy asked on the way there."""

    def __init__(
        self, site: Site, tests: _Tests, course: DispatchDecision, reads_frame: bool
    ) -> None:
        self.tests = tests
        self._site = site
        self._course = course
        self._descent = course.variant.descent
        self._plan = plan = course.variant.plan
        reductions = (x for needs in plan.needs for x in needs.outputs if isinstance(x, Reduction))
        self._reads_frame = reads_frame or any(
            x.variable not in site.scope.inputs for x in reductions
        )
        used = zip(plan.interface.arrays, plan.footprints, strict=True)
        self._written = [k for k, footprint in used if footprint.written]
        self._reruns: dict[object, CachedLaunch | RunInCPython] = {}
        self._by_scalars: dict[bytes, _Known | None] = {}
        self._bytes = self._backoff = 0

    def _sizes(self, *scalars: Any) -> object:
        """With those that a checkpoint and the choice of the loop's level depend on."""
        sizes = self._plan.sizes(*scalars)
        ends = self._plan.ends(0, sizes[1] - 1, *scalars) if self._plan.can_fault else None
        return sizes, ends, self._descent and self._descent(*scalars)

    def match(
        self, values: tuple[Any, ...]
    ) -> tuple[CachedLaunch | RunInCPython, Any, Any, Any] | None:
        """For the hook: an entry's cached decision, scalars, arrays and carried variables."""
        variables = None
        if self._reads_frame:
            variables = read_locals(self._site.graph, sys._getframe(2))
        asked = []
        for recognise, _ in self.tests:
            if not (found := recognise(values, variables)):
                return None
            asked.append(found[0])
        scalars, arrays, before = found  # type: ignore[misc]
        known = self._by_scalars.get(key := dumps(asked, 2))  # which tells 0.0 from -0.0
        if not known or known[0].left <= 0:
            known = self._find(key, asked, arrays)
        if known and (rerun := known[1]) and are_apart(arrays, self._written):
            return rerun, scalars, arrays, before
        return None

    def _find(self, key: bytes, asked: list[Any], arrays: Any) -> _Known | None:
        for (_, conditions), scalars in zip(self.tests, asked, strict=True):
            if conditions and not conditions.match(scalars):
                return None
        rerun = self._reruns.get(self._sizes(*scalars))
        alive = rerun and rerun.term.left > 0
        known = (rerun.term, rerun) if rerun and alive else self._resized(scalars, arrays)
        if len(self._by_scalars) >= _MOST_SCALARS:
            self._by_scalars = {}
        self._by_scalars[key] = known
        return known

    def add(self, course: DispatchDecision, job: Job) -> CachedLaunch | None:
        cpu = course.decision.device
        self._backoff -= self._backoff > 0
        if self._backoff or not isinstance(cpu, Cpu) or not (direct := PreparedLaunch.of(job, cpu)):
            return None
        self.keep(rerun := CachedLaunch(self._site.loop.site, course, direct), job, direct.bytes)
        return rerun

    def keep(self, cache_entry: CachedLaunch | RunInCPython, job: Job, size: int) -> None:
        if (sizes := self._sizes(*job.extent.scalars)) not in self._reruns:
            self._bytes += size
        if self._bytes > _MOST_BYTES:
            self._reruns, self._by_scalars, self._bytes = {}, {}, size
        self._reruns[sizes] = cache_entry

    def reconsider(self) -> None:
        """Forget for which scalars there was nothing to run."""
        self._by_scalars = {k: x for k, x in list(self._by_scalars.items()) if x and x[1]}

    def failed(self) -> None:
        self._reruns, self._by_scalars, self._bytes, self._backoff = {}, {}, 0, _BACKOFF

    def _resized(self, scalars: Sequence[Any], arrays: Any) -> _Known | None:
        """For new sizes, if a decision stands for those near them."""
        job, first = Job(JobSizes(self._plan, scalars), arrays), self._course
        if job.count <= 0 or not (decision := self._site.selector.standing(job, first.decision)):
            return None
        if self._descent or self._backoff:  # so only the dispatcher may add it
            return decision, None
        reason = decision.reason or first.reason
        course = DispatchDecision(
            first.variant, first.obstacle, decision, reason, job.usage, job.count
        )
        return decision, self.add(course, job)


def launch_cache_for(
    site: Site,
    inline_cache: InlineCache,
    findings: Sequence[Finding | None],
    course: DispatchDecision,
    job: Job,
) -> LaunchCache | None:
    """To which the entry's cached decision can be added."""
    outcomes = [x and x.outcome for x in findings]
    if outcomes != [course.obstacle, course.variant][-len(findings) :] or any(job.mirrors):
        return None  # the obstacle is not one that the signature and the conditions imply
    found = [(site.recogniser(x.signature), x.conditions) for x in findings if x]
    tests = [(known.function, conditions) for known, conditions in found if known]
    if len(tests) < len(findings):
        return None
    launch_cache = next((x for x in inline_cache.launch_caches if x.tests == tests), None)
    launch_cache = launch_cache or LaunchCache(
        site, tests, course, any(x and x.reads_frame for x, _ in found)
    )
    inline_cache.prefer(launch_cache)
    launch_cache.reconsider()
    return launch_cache
