"""Handing a region's jobs to its queue, so that later steps can repeat them at little cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice
from liftgpu.regions.lifetimes import held_by
from liftgpu.regions.queue import Queue
from liftgpu.regions.runs import Runs, Source, work_of
from liftgpu.regions.steps import SideExit
from liftgpu.runtime.devices.builds import Buildable
from liftgpu.runtime.devices.cpu import Cpu
from liftgpu.runtime.launch.batch import Tally
from liftgpu.runtime.launch.outputs import Misspeculation
from liftgpu.runtime.launch.runner import Progress
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.support.addresses import address_of

_BYTES_PER_LAUNCH = 4 << 20  # that are copied in the time it takes to make one afresh
_MOST_REMEMBERED = 1 << 12  # launches
_SHORT = 1 << 14  # additions: a loop in order that one thread of a GPU may run


class Keys(NamedTuple):
    """What tells a launch that has been made before."""

    exact: Hashable
    alike: Hashable  # leaves out its numbers
    objects: Sequence[Any]  # which have to stay alive for those to mean the same


class Launched(NamedTuple):
    job: Job
    tally: Tally


def identity(value: Any) -> Hashable:
    """The same for an object that stays alive, and for views of it that are alike."""
    if type(value) is np.ndarray and value.base is not None:
        layout = address_of(value), value.shape, value.strides, value.dtype, value.flags.writeable
        return id(value.base), value.dtype.type, *layout
    return (id(value),)


class Launcher:
    def __init__(self, queue: Queue, runs: Runs, may_prepare: Callable[[Buildable], bool]) -> None:
        self._queue = queue
        self._runs = runs
        self.may_prepare = may_prepare
        self._works: dict[Hashable, int] = {}  # of the launches that may be repeated
        self._keys = defaultdict[int, set[Hashable]](set)  # of the launches with each array
        self._moves = 0  # launches that were made afresh for another place in their arrays
        self.count = self.work = 0  # of all launches so far
        self.trace: list[Any] | None = None  # to which each is added, as `Launched`

    def repeat(self, key: Hashable) -> bool:
        """Queue an earlier launch again, if there is one with this exact key."""
        return self._queue.repeat(key) and self._repeated(key)

    def vary(self, key: Hashable, numbers: Iterable[tuple[Hashable, Any]]) -> bool:
        """The same for one that is alike, and can be given these numbers."""
        return self._queue.vary(key, numbers) and self._repeated(key)

    def _repeated(self, key: Hashable) -> bool:
        self.count += 1
        self.work += self._works.get(key, 0)
        if self.trace is not None:
            command = self._queue.waiting[-1]
            self.trace.append(Launched(command.job, command.tally))
        return True

    def submit(self, source: Source, choice: Choice, keys: Keys | None, progress: Progress) -> bool:
        """Return whether it can wait its turn, for which it needs keys. Otherwise it has run."""
        job, queue = choice.job, self._queue
        self._check_place(source, choice)
        if not self.may_prepare(job.plan):
            raise SideExit
        self.count += 1
        self.work += work_of(job)
        tally = self._runs.tally(source, choice)
        if self.trace is not None:
            self.trace.append(Launched(job, tally))
        progress.begin(job)
        if keys:
            has_moved = self._works.get(keys.alike) == work_of(job)  # and is otherwise as before
            self._moves += has_moved
            lasting = job.widened(self._moves * _BYTES_PER_LAUNCH) if has_moved else job
            if queue.offer(keys[:2], lasting, keys.objects, tally):
                self._remember(keys, work_of(job))
                return True
        try:
            queue.run_now(job, progress)
        except Misspeculation:
            raise SideExit from None
        finally:
            tally.launches += progress.launches
            tally.seconds += progress.kernel_seconds
            progress.launches, progress.kernel_seconds = 0, 0.0
        return False

    def _check_place(self, source: Source, choice: Choice) -> None:
        """Leave the region if a job that belongs on the host's cores is too much for its device."""
        job, is_marked = choice.job, isinstance(source, Site) and source.marked
        may_stay = not (job.plan.needs_library or is_marked) and work_of(job) <= _SHORT
        if job.plan.needs_host and not (may_stay or isinstance(self._queue.device, Cpu)):
            raise SideExit

    def _remember(self, keys: Keys, work: int) -> None:
        if len(self._works) >= _MOST_REMEMBERED:
            self._queue.forget(self._works.keys() - keys[:2])
            self._works.clear()
            self._keys.clear()
        self._works.update(dict.fromkeys(keys[:2], work))
        for array in held_by(keys.objects):
            self._keys[array].update(keys[:2])

    def forget(self, array: int) -> None:
        """Let go of the launches that use the array with this id."""
        self._queue.forget(keys := self._keys.pop(array, set()))
        for key in keys:
            self._works.pop(key, None)
