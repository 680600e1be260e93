"""The part of an inline cache that holds only for entries which the strategy would treat alike.

It has prepared launches, and the decisions to leave a strict loop to CPython, since such a loop has
to be checked however short it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from marshal import dumps
from typing import Any

from liftgpu.analysis.dependence.aliases import are_apart
from liftgpu.analysis.ranges.preconditions import CompiledPreconditions
from liftgpu.compiler.code_cache import Finding
from liftgpu.compiler.dispatch_decision import CPythonTime, DispatchDecision
from liftgpu.dispatch.guard_function import GuardFunction
from liftgpu.dispatch.inline_cache import Expiry, InlineCache, RunInCPython
from liftgpu.dispatch.sites import Site
from liftgpu.ir.kernel import Reduction
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.devices.device import Accelerator
from liftgpu.runtime.launch.chunks import is_one_chunk
from liftgpu.runtime.launch.prepared import PreparedLaunch, fits
from liftgpu.runtime.launch.prepared_accelerator import AcceleratorLaunch
from liftgpu.runtime.launch.prepared_cpu import CpuLaunch
from liftgpu.runtime.memory.in_place import is_addressable
from liftgpu.runtime.memory.job import ArraySlice, Job, JobSizes
from liftgpu.runtime.placement.decision import Decision
from liftgpu.runtime.support.backoff import Backoff

_MOST_SCALARS = 256
_MOST_BYTES = 8 << 20  # that the launches of one cache keep
_MOST_EACH = {True: 1 << 18, False: 5 << 20}  # and that one keeps, by whether it is on `cpu`
_LONGEST_DELAY = 8  # jobs that have to end well the long way, after a launch is undone

# For each signature that the strategy tries: its guards, and the preconditions of its outcome.
_Tests = list[tuple[GuardFunction, CompiledPreconditions | None]]


class CachedLaunch:
    """A job that a device has run, ready for any other with the same sizes."""

    __slots__ = ("dispatch", "expiry", "in_cpython", "prepared", "site")

    def __init__(
        self,
        site: int,
        dispatch: DispatchDecision,
        prepared: PreparedLaunch,
        in_cpython: CPythonTime,
    ) -> None:
        self.in_cpython = in_cpython
        self.site = site
        self.dispatch = dispatch
        self.expiry = dispatch.decision
        self.prepared = prepared


Cached = CachedLaunch | RunInCPython
_Known = tuple[Decision | Expiry, Cached | None]  # the answer, for as long as the first stands


def can_prepare(dispatch: DispatchDecision, job: Job) -> bool:
    device = dispatch.decision.device
    if not isinstance(device, Cpu | Accelerator) or not is_one_chunk(job, device):
        return False
    is_cpu = isinstance(device, Cpu)
    if not all(
        is_addressable(part.host) and (is_cpu or _is_copied_whole(part)) for part in job.whole
    ):
        return False
    return fits(job.sizes, job.count, job.usage, is_cpu)


def _is_copied_whole(part: ArraySlice) -> bool:
    """Whether `execute` leaves none of its rows' elements out, as being skipped or repeated."""
    axes = zip(part.host.strides, part.host.shape, strict=True)
    return bool(part.buffer) or (part.step == 1 and all(stride or n < 2 for stride, n in axes))


class LaunchCache:
    """The entries that end in one variant. It asks all that the strategy asked on the way there."""

    def __init__(self, site: Site, tests: _Tests, dispatch: DispatchDecision, job: Job) -> None:
        self.tests = tests
        self._checks = [guards.check for guards, _ in tests]
        self._site = site
        self._first = dispatch
        self._home = job.home  # which decided the terms of that first decision
        self._descent = dispatch.variant.descent
        self._plan = plan = dispatch.variant.plan
        reductions = (x for needs in plan.needs for x in needs.outputs if isinstance(x, Reduction))
        self.reads_frame = any(guards.reads_frame for guards, _ in tests) or any(
            x.variable not in site.scope.inputs for x in reductions
        )
        used = zip(plan.interface.arrays, plan.footprints, strict=True)
        self._written = [k for k, footprint in used if footprint.written]
        self._by_sizes: dict[object, Cached] = {}
        self._by_scalars: dict[object, _Known | None] = {}
        self._bytes = 0
        self._backoff = Backoff(longest=_LONGEST_DELAY)
        self._skip = 0  # jobs that are still to go the long way

    def match(self, values: tuple[Any, ...], variables: Any) -> tuple[Cached, Any] | None:
        """Return the decision for a hook's values, with what the last `GuardFunction` gave."""
        asked = []
        for check in self._checks:
            if not (found := check(values, variables)):
                return None
            asked.append(found[0])
        _, arrays, buffers, residencies, _, _ = found
        key = dumps(asked, 2), residencies  # unlike a tuple, a dump tells 0.0 from -0.0
        known = self._by_scalars.get(key)
        if not known or known[0].left <= 0:
            if len(self._by_scalars) >= _MOST_SCALARS:
                self._by_scalars = {}
            known = self._by_scalars[key] = self._find(asked, arrays, buffers, residencies)
        if known and (cached := known[1]) and are_apart(arrays, self._written):
            return cached, found
        return None

    def _find(
        self, asked: list[Any], arrays: Any, buffers: Any, residencies: Sequence[Any]
    ) -> _Known | None:
        for (_, preconditions), scalars in zip(self.tests, asked, strict=True):
            if preconditions and not preconditions.match(scalars):
                return None
        sizes = self._sizes(scalars, residencies)
        cached = self._by_sizes.get(sizes)
        if not (cached and cached.expiry.left > 0):
            cached = self._by_sizes.get(self._with_rows(sizes, scalars))
        if cached and cached.expiry.left > 0:
            return cached.expiry, cached
        return self._resized(Job(JobSizes(self._plan, scalars), arrays, buffers))

    def _sizes(self, scalars: Sequence[Any], residencies: Sequence[Any]) -> tuple[Any, ...]:
        """Return the job's sizes, and those that the choice of the loop's level depends on."""
        return self._plan.sizes(*scalars), self._descent and self._descent(*scalars), *residencies

    def _with_rows(self, sizes: tuple[Any, ...], scalars: Sequence[Any]) -> object:
        (_, count, *_), *_ = sizes
        return sizes, self._plan.ends(0, count - 1, *scalars)

    def _resized(self, job: Job) -> _Known | None:
        """Prepare a launch for new sizes, if a decision stands for those near them."""
        first = self._first
        if job.count <= 0 or job.home is not self._home:
            return None
        if not (decision := self._site.selector.standing(job, first.decision)):
            return None
        if self._descent or self._skip:  # so only the dispatcher may add it
            return decision, None
        reason = decision.reason or first.reason
        dispatch = DispatchDecision(
            first.variant, first.obstacle, decision, reason, job.usage, job.count
        )
        return decision, self.add(dispatch, job) if can_prepare(dispatch, job) else None

    def add(self, dispatch: DispatchDecision, job: Job) -> CachedLaunch | None:
        self._skip = max(self._skip - 1, 0)
        if self._skip:
            return None
        device = dispatch.decision.device
        assert isinstance(device, Cpu | Accelerator)
        prepared = (
            CpuLaunch(job, device) if isinstance(device, Cpu) else AcceleratorLaunch(job, device)
        )
        if prepared.bytes > _MOST_EACH[isinstance(device, Cpu)]:
            return None
        cached = CachedLaunch(self._site.loop.site, dispatch, prepared, dispatch.in_cpython(job))
        self.keep(cached, job, prepared.bytes, prepared.depends_on_rows)
        return cached

    def keep(self, cached: Cached, job: Job, size: int, depends_on_rows: bool = False) -> None:
        key: Any = self._sizes(job.sizes.scalars, job.residencies)
        if depends_on_rows:
            key = self._with_rows(key, job.sizes.scalars)
        if key not in self._by_sizes:
            self._bytes += size
        if self._bytes > _MOST_BYTES:
            self._by_sizes, self._by_scalars, self._bytes = {}, {}, size
        self._by_sizes[key] = cached

    def reconsider(self) -> None:
        """Forget for which scalars there was nothing to run."""
        self._by_scalars = {k: x for k, x in list(self._by_scalars.items()) if x and x[1]}

    def failed(self) -> None:
        """Forget all launches, since one has had to be undone."""
        self._by_sizes, self._by_scalars, self._bytes = {}, {}, 0
        self._skip = self._backoff.fail()


def launch_cache_for(
    site: Site,
    inline_cache: InlineCache,
    findings: Sequence[Finding | None],
    dispatch: DispatchDecision,
    job: Job,
) -> LaunchCache | None:
    """Return the cache to which the decision for an entry with these findings can be added."""
    outcomes = [x and x.outcome for x in findings]
    if outcomes != [dispatch.obstacle, dispatch.variant][-len(findings) :]:
        return None  # the obstacle is not one that the signature and the preconditions imply
    found = [(site.guard_function(x.signature), x.conditions) for x in findings if x]
    tests = [(guards, preconditions) for guards, preconditions in found if guards]
    if len(tests) < len(findings):
        return None
    launch_cache = next((x for x in inline_cache.launch_caches if x.tests == tests), None)
    launch_cache = launch_cache or LaunchCache(site, tests, dispatch, job)
    inline_cache.prefer(launch_cache)
    launch_cache.reconsider()
    return launch_cache
