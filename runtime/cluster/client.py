"""The current Dask client, as an ensemble of its workers."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from liftgpu.errors import DeviceError
from liftgpu.runtime import partition, pricing
from liftgpu.runtime.cluster import is_on_a_worker
from liftgpu.runtime.decision import DASK
from liftgpu.runtime.ensemble import Priced, Session
from liftgpu.runtime.pieces import MOST_ITERATIONS
from liftgpu.runtime.pricing import Estimate
from liftgpu.runtime.profile import Profile
from liftgpu.runtime.signals import pass_on_if_signalled
from liftgpu.runtime.stopwatch import Setup

if TYPE_CHECKING:
    from liftgpu.runtime.job import Job
    from liftgpu.runtime.plan import Plan
    from liftgpu.runtime.runner import Progress
    from liftgpu.runtime.workload import Workload

_RUN_BYTES = 1 << 30  # which the scheduler holds until the run ends
_PIECE_WORK = 1 << 26  # additions, which repay a task
_EVENING = 4  # pieces for each thread, so that a slow one holds the others up less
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


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """Dask passes on whatever a worker, a connection or unpickling raises."""
    try:
        yield
    except Exception as error:
        pass_on_if_signalled(error)
        advice = " Every worker needs the same liftgpu." * isinstance(error, ImportError)
        what = f"{type(error).__name__}: {error}".rstrip(".: ")
        raise DeviceError(f"Dask reported: {what}.{advice}") from error


def _measured(client: Any) -> tuple[Profile, Profile]:
    from liftgpu.runtime.cluster import network

    if client not in _profiles:
        with Setup(), reported():
            _profiles[client] = network.measure(client)
    return _profiles[client]


def piece_count(plan: Plan, count: int, work: int, threads: int) -> int:
    """Each thread gets one. If all write their own rows, long ones are cut further.

    Those of a search are not, since a worker may start a later piece ahead of the one with the hit.
    """
    if partition.obstacle(plan):
        return 1
    uncut = plan.updates or plan.scratch or not plan.has_effects
    rounds = 1 if uncut else min(work // (_PIECE_WORK * threads), _EVENING)
    return min(threads * max(rounds, 1), count)


def most_pieces(job: Job, first: int) -> int:
    """Where every iteration may write all over a large array, each piece returns all of it."""
    each = sum(part.size(part.written) for part in job.parts(first, 1))
    return max(_RUN_BYTES // max(each, 1), 2)


class Cluster(Priced):
    """It stands for whichever client is current, so that a decision may outlast one."""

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
        work, usage = workload.count * workload.extent.work, workload.usage
        pieces = piece_count(workload.plan, workload.count, work, threads)
        each = pricing.estimate(workload.resized(-(-workload.count // pieces)), cpu, alone=True)
        turns = -(-pieces // threads)
        sent, returned = sum(x.sent for x in usage), sum(x.returned for x in usage)
        return Estimate(
            guard=network.cost("round trip"),
            packing=(workload.objects or 0) * cpu.cost("object"),
            copies=sent * network.cost("send") + returned * network.cost("receive"),
            launches=pieces * network.cost("task"),
            compute=turns * each.compute,
            memory=turns * each.memory,
        )

    def setup(self, plan: Plan) -> float:
        return 0.0  # what the workers have compiled is not known here

    def longest_piece(self, job: Job) -> int:
        one, whole = (sum(x.size(x.touched) for x in job.parts(0, n)) for n in (1, job.count))
        if job.indivisible or whole - one <= _RUN_BYTES:
            return MOST_ITERATIONS
        return min(max(job.count * _RUN_BYTES // (whole - one), 1), MOST_ITERATIONS)

    @contextlib.contextmanager
    def session(self, job: Job, progress: Progress) -> Iterator[Session]:
        from liftgpu.runtime.cluster.dispatch import Dispatch

        yield Dispatch(current(), job.on_host(progress.traffic), progress)


_CLUSTER = Cluster()
