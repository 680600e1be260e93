"""Timing a micro-benchmark, by the same clocks as the report of any loop."""

from __future__ import annotations

import math
import statistics
import timeit
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, cast

from liftgpu import account
from liftgpu.clock import perf_counter
from liftgpu.dispatch.sites import Setting, Site
from liftgpu.entry.call import Call
from liftgpu.entry.instrumented import Captured, Instrumented
from liftgpu.errors import Declined, DeviceError
from liftgpu.frontend import versions
from liftgpu.options import Mark, Options
from liftgpu.runtime.cost.workload import Workload
from liftgpu.runtime.memory.job import Job
from liftgpu.runtime.placement.decision import device_of

_LEAST_RUNS, _MOST_RUNS = 4, 100


class Sample(NamedTuple):
    """Medians of warm runs, in seconds."""

    workload: Workload
    total: float
    kernel: float
    copying_in: float
    copying_out: float
    bytes_in: float = 0
    bytes_out: float = 0

    @property
    def on_host(self) -> float:
        return max(self.total - self.kernel - self.copying_in - self.copying_out, 1e-7)


class _Quiet:
    """Waits for a quiet spell. On a shared machine, a busy neighbour can halve Python's speed."""

    def __init__(self) -> None:
        self._best = math.inf

    def wait(self, seconds: float) -> None:
        """Wait up to so many seconds for a short loop to be nearly as quick as it has ever been."""
        end = perf_counter() + seconds
        while True:
            took = min(timeit.repeat(lambda: [x * 0.5 for x in range(300)], number=1, repeat=5))
            self._best = min(self._best, took)
            if took < 1.2 * self._best or perf_counter() > end:
                return


_quiet = _Quiet()


class Probe:
    def __init__(self, function: Callable[..., Any], marks: str = "i", tuned: bool = False) -> None:
        try:
            version = versions.current()
        except Declined as declined:
            raise DeviceError(str(declined)) from None
        self._function = cast(FunctionType, function)
        setting = Setting(self._function, None, account.for_function(False), told=None)
        mark = Mark(tuple(marks), Options(tuned=tuned))
        self._instrumented = Instrumented(setting, [mark], version)

    def measure(self, way: str, arguments: Any, seconds: float, afresh: bool = False) -> Sample:
        """Time it for about so many seconds. `afresh` ignores cached decisions."""
        config = self._instrumented.hooked_config(way, remembers=not afresh)
        runs: list[tuple[Call, float]] = []
        end = math.inf
        _quiet.wait(3 * seconds)
        while len(runs) <= _LEAST_RUNS or (len(runs) < _MOST_RUNS and perf_counter() < end):
            start = perf_counter()
            self._instrumented.run(arguments, {}, call := Call(config))
            runs.append((call, perf_counter() - start))
            end = min(end, perf_counter() + seconds)
        # Only now, since making a report between two runs would cool the caches.
        workloads, *columns = zip(
            *(_sample(way, *run) for run in runs[len(runs) // 3 :]), strict=True
        )
        return Sample(workloads[0], *map(statistics.median, columns))

    def in_python(self, arguments: Any, seconds: float) -> Sample:
        workload = self._workload(arguments)
        runs: list[float] = []
        _quiet.wait(3 * seconds)
        end = perf_counter() + seconds
        while len(runs) < _LEAST_RUNS or perf_counter() < end:
            start = perf_counter()
            self._function(*arguments)
            runs.append(perf_counter() - start)
        return Sample(workload, median := statistics.median(runs), median, 0.0, 0.0)

    def _workload(self, arguments: Any) -> Workload:
        """Return the loop's workload, without building a kernel."""
        jobs: list[Job] = []

        def observe(_: Site, found: Sequence[Job]) -> None:
            jobs.extend(found)
            raise Captured

        self._instrumented.rehearse(arguments, {}, observe)
        return Workload.of(jobs[0], None)


def _sample(way: str, call: Call, seconds: float) -> Sample:
    loop = call.stats().report("").loops[0]
    if loop.device != device_of(way) or not loop._forecast:
        raise DeviceError(loop.reason)
    times = loop.kernel_seconds, loop.seconds_to_device, loop.seconds_from_device
    moved = loop.bytes_to_device, loop.bytes_from_device
    return Sample(loop._forecast.workload, seconds - loop.setup_seconds, *times, *moved)
