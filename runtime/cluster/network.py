"""The overhead model's terms for a cluster, measured when its client is first used."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import dask
import numpy as np

from liftgpu.clock import perf_counter
from liftgpu.runtime.cluster import worker
from liftgpu.runtime.cluster.worker import Parcel
from liftgpu.runtime.cost import profile
from liftgpu.runtime.cost.parameters import Curve
from liftgpu.runtime.cost.profile import BRIEF, Profile
from liftgpu.runtime.placement.decision import DASK
from liftgpu.runtime.support.signals import pass_on_if_signalled

_PATIENCE = 120  # seconds, in which a cluster that adapts can start its first worker
_TASKS, _BYTES, _ROUNDS = 8, 4 << 20, 2

_configuring = threading.RLock()  # Dask's settings are global, and are put back as they were found


@contextlib.contextmanager
def large_tasks() -> Iterator[None]:
    """Data travel in tasks, which Dask can send again. It cannot do that with what is scattered."""
    unlimited = {"distributed.admin.large-graph-warning-threshold": 1 << 62}
    with _configuring, dask.config.set(unlimited):
        yield


def measure(client: Any) -> tuple[Profile, Profile]:
    """The network's profile, and that of a worker's `cpu`."""
    try:
        text = client.submit(worker.describe, pure=False).result(timeout=_PATIENCE)
    except TimeoutError as error:
        pass_on_if_signalled(error)
        raise TimeoutError(f"No worker was free within {_PATIENCE} seconds.") from None
    (cpu,) = profile.parsed(json.loads(text))

    def seconds(sizes: Sequence[tuple[int, int]]) -> float:
        start = perf_counter()
        parcels = ((Parcel(np.ones(out, np.uint8)), back) for out, back in sizes)
        with large_tasks():
            tasks = [client.submit(worker.echo, *pair, pure=False) for pair in parcels]
        client.gather(tasks)
        return perf_counter() - start

    def least(*sizes: tuple[int, int]) -> float:
        return min(seconds(sizes) for _ in range(_ROUNDS))

    def beyond(more: float, units: int) -> Curve:
        return ((1, max(more - trip, trip / 100) / units),)

    trip = least((0, 0))
    measured = {
        "round trip": ((1.0, trip),),
        "task": beyond(least(*[(0, 0)] * (_TASKS + 1)), _TASKS),
        "send": beyond(least((_BYTES, 0)), _BYTES),
        "receive": beyond(least((0, _BYTES)), _BYTES),
    }
    return replace(cpu, device=DASK, basis=BRIEF, measured=measured, errors={}), cpu
