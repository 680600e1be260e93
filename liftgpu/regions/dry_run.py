"""A trial of a region's next iteration, on which the choice of its device rests."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from liftgpu.dispatch.sites import Site
from liftgpu.ir.items import Span
from liftgpu.regions.kernels import NOTHING_ASSIGNED, Chooser, bound_variables
from liftgpu.regions.program import SideExit
from liftgpu.runtime.memory.buffer import Buffer
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.memory.sharing import owner_of

_SURVEYED = 64  # iterations of inner loops


class DryRun:
    """Stands in for a device, and notes what it is asked to run.

    Nothing is computed, so the code may take other branches than it will.
    """

    def __init__(self, chooser: Chooser) -> None:
        self.found: list[tuple[Site, Job]] = []
        self.guessing = False
        self.launches = self.waits = 0
        self._chooser = chooser
        self._ticks = 0
        self._written: set[int] = set()

    def offload(
        self, site: int, names: Sequence[str], values: Sequence[Any], span: Span | None
    ) -> Mapping[str, Any] | None:
        if not (span or span is None):
            return NOTHING_ASSIGNED
        if not (choice := self._chooser.choose(site, bound_variables(names, values), span)):
            return None
        if choice.job.count <= 0:  # a counted `while` whose test fails at once
            return NOTHING_ASSIGNED
        if self._chooser.site(site).is_candidate:
            self.found.append((self._chooser.site(site), choice.job))
        self._written.update(id(owner_of(x.host)) for x in choice.job.whole if x.is_written)
        if choice.job.plan.needs[0].outputs or span is None:
            self.guessing = True
            self.waits += 1
        self.launches += 1
        return NOTHING_ASSIGNED

    def tick(self) -> None:
        self._ticks += 1
        if self._ticks > _SURVEYED:
            self.guessing = True
            raise SideExit

    def repeat(self, key: object) -> bool:
        self.launches += 1
        return True

    def vary(self, key: object, numbers: Iterable[tuple[str, Any]]) -> bool:
        return self.repeat(key)

    def submit(self, key: object, job: Job, keep: object) -> None:
        raise AssertionError("everything counts as repeated")

    def read(self, element: NDArray[Any]) -> Any:
        self.guessing = True
        self.waits += id(owner_of(element)) in self._written
        return element.dtype.type(1)

    def adopt(self, array: NDArray[Any], buffer: Buffer | None) -> None:
        pass
