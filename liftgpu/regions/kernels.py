"""The loops inside a region, as kernels."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice, RetryLater, Strategy
from liftgpu.errors import Declined, LiftError
from liftgpu.frontend.lift import ITERABLE
from liftgpu.ir.items import Span
from liftgpu.ir.kernel import Reduction
from liftgpu.ir.types import NUMBERS, UNBOUND, Type
from liftgpu.regions.arrays import identity
from liftgpu.regions.program import SideExit
from liftgpu.regions.queue import Queue
from liftgpu.regions.sharded import ShardedGroup
from liftgpu.regions.spans import key_of
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.launch.outputs import Misspeculation
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.memory.job import Job
from liftgpu.specialise.core.signature import Frame

_SHORT = 1 << 14  # additions: a loop in order that one thread of a GPU may run
_UNCHECKED = 1 << 14  # iterations of inner loops between two waits

NOTHING_ASSIGNED: Mapping[str, Any] = {}


class Chooser:
    def __init__(self, sites: Mapping[int, Site], frame: Frame, device: str, quiet: bool) -> None:
        self._sites = sites
        self._frame = frame
        self._device = device
        self._quiet = quiet

    def choose(self, number: int, variables: dict[str, Any], span: Span | None) -> Choice | None:
        """Choose an inner loop's job, or return None if its body is part of the region's code."""
        site = self._sites[number]
        if site.is_enclosing:
            return None
        frame = self._frame._replace(locals=variables | ({} if span is None else {ITERABLE: span}))
        try:
            choice = Strategy(site, self._sites, self._device, self._quiet).choose(frame)
            if not site.is_candidate and _reorders(choice):  # nobody has asked for that
                choice = Choice(*site.compiler.in_order(frame))
        except Declined:
            if site.encloses:
                return None
            raise SideExit from None
        except (RetryLater, LiftError):
            raise SideExit from None
        plan, packed_args = choice.job.plan, choice.job.packed_args
        if (
            plan.endless
            or plan.defers
            or (packed_args and (packed_args.sends or packed_args.copies_arrays))
        ):
            raise SideExit
        return choice

    def site(self, number: int) -> Site:
        return self._sites[number]


def _reorders(choice: Choice) -> bool:
    kernels = [stage.kernel for stage in choice.job.plan.stages]
    reductions = (x.kind for kernel in kernels for x in kernel.outputs if isinstance(x, Reduction))
    scans = (
        op.results[0].type
        for kernel in kernels
        for op in kernel.find("scan")
        if op.attribute == "add"
    )
    types = (*map(NUMBERS.__getitem__, reductions), *scans)
    return choice.variant.reorders or any(type.part.is_float for type in types)


def check_place(job: Job, device: Device | ShardedGroup, is_marked: bool) -> None:
    """Leave the region if a job that belongs on the host's cores is too much for its device."""
    if not isinstance(device, Cpu) and job.plan.needs_host:
        short = job.count * job.sizes.work <= _SHORT and not is_marked
        if job.plan.needs_library or not short:
            raise SideExit


def _is_scalar(value: Any) -> bool:
    return type(value) in NUMBERS and (type(value) is not int or abs(value) <= Type.I64.high)


def bound_variables(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    return {name: value for name, value in zip(names, values, strict=True) if value is not UNBOUND}


class Kernels:
    """`ran` is told of each loop that the host had to wait for."""

    def __init__(
        self,
        chooser: Chooser,
        queue: Queue,
        progress: Progress,
        ran: Callable[[Site, Choice, int, float], None],
    ) -> None:
        self._chooser = chooser
        self._queue = queue
        self._progress = progress
        self._ran = ran
        self._ticks = itertools.count(1)

    def offload(
        self, site: int, names: Sequence[str], values: Sequence[Any], span: Span | None
    ) -> Mapping[str, Any] | None:
        key = (site, items := key_of(span), *[x if type(x) is int else identity(x) for x in values])
        if self._queue.repeat(key) or not (span or span is None):
            return NOTHING_ASSIGNED
        likeness = (None, site, items, *[type(x) if _is_scalar(x) else identity(x) for x in values])
        numbers = [
            (name, x.item() if isinstance(x, np.generic) else x)
            for name, x in zip(names, values, strict=True)
            if _is_scalar(x)
        ]
        if self._queue.vary(likeness, numbers):
            return NOTHING_ASSIGNED
        progress = self._progress.another(bound_variables(names, values))
        while choice := self._chooser.choose(
            site, progress.variables, span and span[progress.settled :]
        ):
            job, label = choice.job, (self._chooser.site(site), choice)
            check_place(job, self._queue.device, label[0].marked)
            if job.count <= 0:
                return progress.assigned
            progress.begin(job)
            if not progress.settled and self._queue.offer(key, job, (values, span), label):
                self._queue.alias(key, likeness)
                return NOTHING_ASSIGNED
            try:
                self._queue.run_now(job, progress)
            except Misspeculation:
                raise SideExit from None
            finally:
                self._ran(*label, progress.launches, progress.kernel_seconds)
                progress.launches, progress.kernel_seconds = 0, 0.0
            finished = progress.done == job.count
            progress.settle()
            if finished:
                return progress.assigned
        if progress.settled:
            raise SideExit
        return None

    def tick(self) -> None:
        # A loop may be endless in an iteration that a waiting kernel's fault rules out.
        if self._queue.is_full or next(self._ticks) % _UNCHECKED == 0:
            self._queue.flush(whole=False)
            self._queue.work = 0
        self._progress.safepoints.poll()
