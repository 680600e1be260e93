"""The current Dask client, as a device group of its workers."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from liftgpu.errors import DeviceError
from liftgpu.runtime.cluster import is_on_a_worker
from liftgpu.runtime.cluster.chunks import chunk_count, longest_run
from liftgpu.runtime.cluster.errors import reported
from liftgpu.runtime.cost import pricing
from liftgpu.runtime.cost.pricing import Estimate, Priced
from liftgpu.runtime.cost.profile import Profile
from liftgpu.runtime.launch.device_group import Session
from liftgpu.runtime.placement.decision import DASK
from liftgpu.runtime.support.stopwatch import Setup

if TYPE_CHECKING:
    from liftgpu.codegen.plan import Plan
    from liftgpu.runtime.cost.workload import Workload
    from liftgpu.runtime.launch.runner import Progress
    from liftgpu.runtime.memory.job import Job

_REMEDY = "Start a client, as in `from dask.distributed import Client; client = Client()`."

_profiles: weakref.WeakKeyDictionary[Any, tuple[Profile, Profile]] = weakref.WeakKeyDictionary()


def find() -> Cluster:
    if not is_on_a_worker():
        _measured(current())
    return _CLUSTER


def current() -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise DeviceError(
            f"The device 'dask' is not available. Dask could not be loaded ({error}). Install "
            f"liftgpu's extra `dask`, which is `pip install 'dask[distributed]'`. {_REMEDY}"
        ) from None
    try:
        client = Client.current()
    except ValueError:
        raise DeviceError(f"The device 'dask' needs a `distributed.Client`. {_REMEDY}") from None
    if client.asynchronous or client.status != "running":
        raise DeviceError(f"The current Dask client is asynchronous or closed. {_REMEDY}")
    return client


def _measured(client: Any) -> tuple[Profile, Profile]:
    from liftgpu.runtime.cluster import network

    if client not in _profiles:
        with Setup(), reported():
            _profiles[client] = network.measure(client)
    return _profiles[client]


class Cluster(Priced):
    """Dask's workers. It stands for whichever client is current, so a decision may outlast one."""

    name = DASK

    def __init__(self) -> None:
        self._known: tuple[Profile, Profile, int] | None = None  # so that reports need no client

    def rates(self) -> Profile:
        network, cpu = _measured(client := current())
        with reported():
            workers = client.nthreads()
        self._known = network, cpu, max(sum(workers.values()), 1)
        return replace(network, description=f"{len(workers)} workers, {self._known[2]} threads")

    def estimate(self, workload: Workload) -> Estimate:
        """The client's one link carries all the data. Workers are priced by one's `cpu`."""
        assert self._known
        network, cpu, threads = self._known
        work, usage = workload.count * workload.sizes.work, workload.usage
        chunks = chunk_count(workload.plan, workload.count, work, threads)
        each = pricing.estimate(workload.resized(-(-workload.count // chunks)), cpu, alone=True)
        turns = -(-chunks // threads)
        sent, returned = sum(x.sent for x in usage), sum(x.returned for x in usage)
        return Estimate(
            guard=network.cost("round trip"),
            packing=(workload.objects or 0) * cpu.cost("object"),
            copies=sent * network.cost("send") + returned * network.cost("receive"),
            launches=chunks * network.cost("task"),
            compute=turns * each.compute,
            memory=turns * each.memory,
        )

    def setup(self, plan: Plan) -> float:
        return 0.0  # what the workers have compiled is not known here

    def longest_chunk(self, job: Job) -> int:
        return longest_run(job)

    @contextlib.contextmanager
    def session(self, job: Job, progress: Progress) -> Iterator[Session]:
        from liftgpu.runtime.cluster.dispatch import Dispatch

        yield Dispatch(current(), job.on_host(progress.traffic), progress)


_CLUSTER = Cluster()
