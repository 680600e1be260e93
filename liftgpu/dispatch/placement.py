"""Which device runs a loop during one call, and which takes over when it fails."""

from __future__ import annotations

from liftgpu.dispatch.sites import Site
from liftgpu.errors import DeviceError, Reason
from liftgpu.options import Options, debugging, device_name
from liftgpu.runtime.cluster import is_on_a_worker
from liftgpu.runtime.cost.profile import PYTHON
from liftgpu.runtime.cost.workload import Repetition
from liftgpu.runtime.devices import registry
from liftgpu.runtime.devices.errors import BuildError, InvalidKernel
from liftgpu.runtime.devices.limits import BeyondLimit
from liftgpu.runtime.launch import partition
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.multi.split import LocalGroup
from liftgpu.runtime.placement import places
from liftgpu.runtime.placement.decision import AUTO, DASK, Decision, device_of
from liftgpu.runtime.placement.selector import Unusable


class Placement:
    def __init__(self, site: Site, wanted: str) -> None:
        self._site = site
        self._wanted = meant(wanted)
        self.failures = dict(site.broken)  # a sentence for each device that is not to be tried

    def decide(self, job: Job, repetition: Repetition | None = None) -> tuple[Decision, str]:
        """Choose a device for the job, and give the reason."""
        while True:
            wanted, reason = self._by_name(job, repetition) or (AUTO, "")
            try:
                decision = self._site.selector.decide(job, wanted, [*self.failures], repetition)
            except Unusable as unusable:
                self.fail(unusable.name, unusable.error, lasting=True)
            except DeviceError as error:
                if wanted != DASK:
                    raise
                self.fail(DASK, error)  # its client has gone since the call began
            else:
                return decision, " ".join(
                    filter(None, [*self.failures.values(), reason, decision.reason])
                )

    def _by_name(self, job: Job, repetition: Repetition | None) -> tuple[str, str] | None:
        """The device that was asked for, or else the next that works, whatever they cost."""
        wanted = self._wanted
        if home := job.home:
            apart = any(x and x.fixed and x.device is not home for x in job.buffers)
            if apart or home.name in self.failures or job.plan.needs_library:
                return PYTHON, f"Its arrays are on `{home.name}`, which cannot run it."
            return home.name, "Its arrays are there."
        if wanted == AUTO:
            return None
        way, reason = _as_asked(wanted, job, repetition)
        stays = "" if way == PYTHON else _obstacle(job, device_of(way))
        if not stays and all(_members(way).isdisjoint(_members(x)) for x in self.failures):
            return way, reason
        for backend in ["cpu"] if stays or job.plan.needs_host else registry.BACKENDS:
            found = None if backend in self.failures else registry.discover(backend)
            if isinstance(found, list) and not (found[0].flaw or _obstacle(job, backend)):
                return backend, stays or "The next device took over."
        return None

    def fail(self, name: str, error: DeviceError, lasting: bool = False) -> None:
        """A lack of memory may pass, so the next call tries again. A compiler is asked once."""
        if isinstance(error, InvalidKernel) and debugging():
            raise error
        if isinstance(error, BeyondLimit):
            self._site.remark(f"cannot run on `{name}`", Reason(str(error)))
            self.failures[name] = str(error)
            self._site.selector.reconsider()
            return
        self.failures[name] = f"The device `{name}` failed. {error}"
        if lasting or isinstance(error, BuildError):
            self._site.broken[name] = self.failures[name]
        self._site.selector.reconsider()
        self._site.warn(f"moves off the device `{name}`, which failed", Reason(str(error)), name)


def meant(wanted: str) -> str:
    """A task of Dask's must not wait for others, so within one `dask` is as `auto`."""
    if wanted != DASK or not is_on_a_worker():
        return wanted
    return AUTO if (own := device_name(Options())) == DASK else own


def _obstacle(job: Job, name: str) -> str:
    """A cluster's workers choose their own devices."""
    return places.obstacle(job.plan, name if name == DASK else places.find(name))


def _members(way: str) -> set[str]:
    return {name.removesuffix(":0") for name in device_of(way).split("+")}


def _as_asked(wanted: str, job: Job, repetition: Repetition | None) -> tuple[str, str]:
    """A job that cannot be split goes to the quickest of several devices, or to one worker."""
    if wanted == DASK or "+" in wanted:
        count = None if repetition else job.count  # later steps may grow
        why = partition.obstacle(job.plan, count)
        if why and wanted == DASK:
            return wanted, f"{why}, so one worker has all of it."
        if why and isinstance(split := places.find(wanted), LocalGroup):
            return split.quickest(job), f"{why}, so it is not split over `{wanted}`."
    return wanted, f"The device `{wanted}` was asked for."
