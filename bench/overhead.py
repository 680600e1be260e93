"""What liftgpu costs when it has little to gain: a short loop, the import and a first call."""

from __future__ import annotations

import gc
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import liftgpu
from bench import scientific
from bench.measure import machine
from bench.options import parser_for
from bench.programs import Array
from bench.sweep import SWEEPS
from liftgpu.runtime.support.cores import thread_count

_ROUNDS, _CALLS = 200, 200
_PROCESSES = 3

_IMPORT = """
import time, numpy
start = time.perf_counter()
import liftgpu
print(time.perf_counter() - start)
"""
# Each library is imported, and the function decorated, before the clock starts.
_FIRST_CALL = """
import sys, time, types
from bench.sweep import SWEEPS
sweep, library = SWEEPS[int(sys.argv[1])], sys.argv[2]
arguments = sweep.arguments(sweep.sizes(7, 8)[3])
if library == "numba":
    import numba
    namespace = sweep.function.__globals__
    for name, value in list(namespace.items()):
        if isinstance(value, types.FunctionType):
            namespace[name] = numba.njit(value)
    function = namespace[sweep.name]
else:
    import liftgpu
    function = liftgpu.parallel_loop(*sweep.loops.split(), device=library)(sweep.function)
start = time.perf_counter()
function(*arguments)
print(time.perf_counter() - start)
"""


def _rows(a: Array, names: str) -> None:
    for _ in names:
        for i in range(len(a)):
            a[i] = 1.0


def _unliftable(a: Array, seen: set[float]) -> None:
    for i in range(len(a)):
        seen.add(a[i])


def short_loops() -> dict[str, dict[str, float]]:
    """Seconds for each entry: more than undecorated in CPython, and in all on `cpu`."""
    a, out = np.full(4, 0.5), np.ones(4)
    programs: list[tuple[Callable[..., Any], tuple[Any, ...], int]] = [
        (scientific.triad, (a, a, 2.0, out), 1),
        (scientific.dot, (a, a), 1),
        (scientific.histogram, (a, np.zeros(4, np.int64)), 1),
        (scientific.convolution, (a, a[:2], out), 1),
        (scientific.collatz, (np.ones(4, np.int64),), 1),
        (_rows, (out, "x" * 20), 20),
        (_unliftable, (a, set()), 1),
    ]
    found = {}
    for function, arguments, entries in programs:
        if function is _unliftable:
            lifted = {"auto": liftgpu.parallel_loop(function)}
        else:
            lifted = {x: liftgpu.parallel_loop("i", device=x)(function) for x in ("auto", "cpu")}
        times = race({"plain": function, **lifted}, arguments)
        for device, decorated in lifted.items():
            assert decorated.last_report
            assert decorated.last_report.loops[0].device == device.replace("auto", "python")
        found[function.__name__.strip("_")] = {
            f"{name}_{kind}": (pick(times[name]) - pick(times["plain"]) * (name == "auto"))
            / entries
            for name in lifted
            for kind, pick in (("least", min), ("median", statistics.median))
        }
    return found


def race(functions: dict[str, Any], arguments: tuple[Any, ...]) -> dict[str, list[float]]:
    timers = {
        name: timeit.Timer("f(*x)", "gc.enable()", globals={"f": f, "x": arguments, "gc": gc})
        for name, f in functions.items()
    }
    rounds = [[timer.timeit(_CALLS) / _CALLS for timer in timers.values()] for _ in range(_ROUNDS)]
    return dict(zip(timers, map(list, zip(*rounds, strict=True)), strict=True))


def _fresh(script: str, *arguments: object, processes: int = _PROCESSES) -> float:
    """The median of what it prints, each time in a new process with an empty cache."""

    def once() -> float:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", script, *map(str, arguments)]
            environment = {**os.environ, "LIFTGPU_CACHE_DIR": cache}
            return float(subprocess.check_output(command, env=environment))

    return statistics.median(once() for _ in range(processes))


def first_calls(processes: int) -> dict[str, dict[str, float]]:
    def row(number: int) -> dict[str, float]:
        return {
            x: _fresh(_FIRST_CALL, number, x, processes=processes) for x in ("numba", "cpu", "auto")
        }

    # Numba cannot type IDEA as it is written.
    chosen = {sweep.name: k for k, sweep in enumerate(SWEEPS) if sweep.name != "idea"}
    with ThreadPoolExecutor(max(thread_count() // 4, 1)) as pool:
        return dict(zip(chosen, pool.map(row, chosen.values()), strict=True))


def main() -> int:
    parser = parser_for("bench.overhead", __doc__)
    parser.add_argument("--processes", type=int, default=_PROCESSES, help="for each first call")
    options = parser.parse_args()
    results: dict[str, Any] = {
        "short_loops": short_loops(),
        "import_seconds": _fresh(_IMPORT, processes=7),
    }
    if importlib.util.find_spec("numba"):
        calls = results["first_calls"] = first_calls(options.processes)
        results["first_call_to_numba"] = {
            x: statistics.median(row[x] / row["numba"] for row in calls.values())
            for x in ("cpu", "auto")
        }
    options.output.write_text(json.dumps(machine() | results, indent=1) + "\n")
    print(json.dumps(results, indent=1))
    return 0


if __name__ == "__main__":
    sys.exit(main())
