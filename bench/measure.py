"""Times one workload under each contender, and checks every result."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import platform
import statistics
import time
import timeit
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import metadata
from typing import Any

import liftgpu
from bench import floors
from bench.checks import Case
from bench.contenders import Choice, Contender, Enter
from bench.contenders import WrongResult as WrongResult
from bench.workloads import Workload
from liftgpu.runtime.support.cores import thread_count

_LIBRARIES = (
    "numpy",
    "numba",
    "numba-cuda",
    "cupy",
    "taichi",
    "dace",
    "pycuda",
    "pyopencl",
    "cuda-bindings",
    "bytecode",
)
ROUNDS = 3
_REPEATS, _ROUND_SECONDS = 5, 0.09  # a contender's turn ends at either
_ENOUGH_SECONDS = 0.6  # of timed runs, after which it gets no further turn
_LONG_SECONDS = 0.7  # a peer's first run that takes this long has little to warm up, and counts
_STEADY_CALLS, _SETTLING_SECONDS = 4, 2.0  # `auto` tries a rival for up to three calls
_PAUSE_SECONDS = 0.03  # in which the last contender's threads stop spinning


def machine() -> dict[str, Any]:
    """The start of every file of results."""
    devices = {device.name: device.description for device in liftgpu.devices()}
    installed = {x.name.lower().replace("_", "-"): x.version for x in metadata.distributions()}
    for wheel in [name for name in installed if name.startswith("cupy-cuda")]:
        installed["cupy"] = installed[wheel]
    found = {name: installed[name] for name in _LIBRARIES if name in installed}
    return {
        "version": 1,
        "date": datetime.date.today().isoformat(),
        "hardware": {"devices": devices, "cores": thread_count(), "system": platform.system()},
        "versions": {"python": platform.python_version(), "liftgpu": liftgpu.__version__, **found},
    }


def least_seconds(action: Callable[[], object], rounds: int = 3) -> float:
    return min(timeit.repeat(action, number=1, repeat=rounds))


def measure(
    workload: Workload,
    size: str,
    names: Iterable[str],
    enter: Enter,
    limits: Mapping[str, float],
    rounds: int = ROUNDS,
) -> dict[str, Any]:
    """Every result is checked: whole against CPython on the sample, and at the size that is timed
    against the first contender. One that raises or is wrong gets an error in place of its times.

    With no rounds, only kernels are timed.
    """
    sample = Case(workload, "sample")
    value, seconds = sample.run(workload.function)
    sample.check("CPython", value)
    scale = workload.work(*workload.size(size)) / workload.work(*workload.size("sample"))
    rows: dict[str, dict[str, Any]] = {"CPython": {"seconds": seconds * scale}}

    @contextlib.contextmanager
    def recording_errors(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            rows[name] = {"error": f"{type(error).__name__}: {error}"[:1000]}

    case = Case(workload, size)
    entrants = []
    for name in names:
        with recording_errors(name):
            if found := enter(name, workload):
                sample.check(name, sample.run(found.run)[0], found.fused)
                entrants.append(_Entrant(name, found, case, rows.setdefault(name, {})))

    # In rounds, so that a change in the machine's load falls on all alike.
    turns = [_Entrant.warm_up, *[_Entrant.time_calls] * rounds] if rounds else []
    # At this size, a loop that fell back to CPython would take hours.
    with warnings.catch_warnings(action="error", category=liftgpu.LiftWarning):
        for turn in (*turns, _Entrant.time_kernels):
            for entrant in (x for x in entrants if "error" not in rows[x.name]):
                with recording_errors(entrant.name):
                    turn(entrant)
    return {
        "title": workload.title,
        "size": list(workload.size(size)),
        "description": workload.description.format(*workload.size(size)),
        "floors": floors.floors(floors.needs(case), limits) if limits and case.expected else {},
        "contenders": rows,
    }


class _Entrant:
    """A contender at the size that is timed. Each of its turns brings its row up to date."""

    def __init__(self, name: str, entry: Contender, case: Case, row: dict[str, Any]) -> None:
        self.name = name
        self._entry = entry
        self._case = case
        self._row = row
        self._times: list[float] = []

    def warm_up(self) -> None:
        if self._entry.kernels_only:
            return
        value, seconds = self._case.run(self._entry.run)
        self._check(value)
        if self._entry.choice:
            self._settle(self._entry.choice, seconds)
        elif seconds > _LONG_SECONDS and not self._entry.specialises:
            self._record([seconds])

    def _settle(self, choice: Callable[[], Choice], spent: float) -> None:
        recent = [choice()]
        while spent < _SETTLING_SECONDS:
            if recent[-_STEADY_CALLS:] == [recent[-1]._replace(settled=True)] * _STEADY_CALLS:
                return
            spent += self._case.run(self._entry.run)[1]
            recent.append(choice())

    def time_calls(self) -> None:
        if self._entry.kernels_only or sum(self._times) > _ENOUGH_SECONDS:
            return
        time.sleep(_PAUSE_SECONDS)
        times: list[float] = []
        while len(times) < _REPEATS and sum(times) < _ROUND_SECONDS:
            value, seconds = self._case.run(self._entry.run)
            times.append(seconds)
        self._check(value)
        self._record(times)

    def time_kernels(self) -> None:
        if not self._entry.resident:
            return
        (value, again), _ = self._case.run(self._entry.resident)
        self._check(value)
        first = next(again)  # not warm, since the check left the device idle
        runs = _REPEATS if first < _ENOUGH_SECONDS else 1
        self._row["kernel_seconds"] = statistics.median(itertools.islice(again, runs))

    def _check(self, value: Any) -> None:
        self._row["differing"] = self._case.check(self.name, value, self._entry.fused)

    def _record(self, times: list[float]) -> None:
        self._times += times
        self._row |= {"seconds": statistics.median(self._times), "runs": len(self._times)}
        if self._entry.choice:
            self._row["device"], self._row["parallel"], _ = self._entry.choice()
