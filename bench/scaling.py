"""A compute-bound loop on ever more Dask workers, and on a GPU together with `cpu`."""

from __future__ import annotations

import json
import statistics
import time
from typing import Any

import numpy as np
from distributed import Client
from numpy.typing import NDArray

import liftgpu
from bench.measure import machine
from bench.options import parser_for
from liftgpu.calibration.routine import calibrate_briefly
from liftgpu.runtime.devices import registry
from liftgpu.runtime.support.cores import thread_count

_WORKERS, _ROUNDS = (1, 2, 4, 8), 3
_ORBITS, _STEPS = 1 << 16, 100_000


def orbits(starts: NDArray[np.float64], ends: NDArray[np.float64], steps: int) -> None:
    for i in range(len(starts)):
        x = starts[i]
        for _ in range(steps):
            x = 3.9 * x * (1.0 - x) / (1.0 + 0.01 * x)
        ends[i] = x


def measure(device: str, expected: NDArray[np.float64], steps: int) -> dict[str, Any]:
    """The median of warm calls, each of which must give the very same bits."""
    lifted, times = liftgpu.parallel_loop("i", device=device, strict=True)(orbits), []
    for _ in range(1 + _ROUNDS):
        starts, ends = np.linspace(0.1, 0.9, len(expected)), np.empty_like(expected)
        start = time.perf_counter()
        lifted(starts, ends, steps)
        times.append(time.perf_counter() - start)
        assert lifted.last_report
        (loop,) = lifted.last_report.loops
        assert loop.parallel and set(loop.device.split("+")) <= set(device.split("+"))
        np.testing.assert_array_equal(ends, expected)
        if len(times) == 1:
            predicted = loop.predicted_seconds[device]
    shares = [share["iterations"] for share in loop.shares.values()]
    return {"seconds": statistics.median(times[1:]), "predicted": predicted, "shares": shares}


def _expected(count: int, steps: int) -> NDArray[np.float64]:
    """From `cpu`, with a sample of it from CPython."""
    starts, ends = np.linspace(0.1, 0.9, count), np.empty(count)
    liftgpu.parallel_loop("i", device="cpu", strict=True)(orbits)(starts, ends, steps)
    orbits(starts[:: count // 4], sample := np.empty(4), steps)
    np.testing.assert_array_equal(ends[:: count // 4], sample)
    return ends


def on_workers(count: int, expected: NDArray[np.float64], steps: int) -> dict[str, Any]:
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"LIFTGPU_DEVICE": "cpu"}}
    with Client(n_workers=count, threads_per_worker=1, **options):
        return measure("dask", expected, steps)


def main() -> None:
    parser = parser_for("bench.scaling", __doc__)
    parser.add_argument("--steps", type=int, default=_STEPS)
    options = parser.parse_args()
    results = machine()
    results |= {"orbits": _ORBITS, "steps": options.steps, "workers": {}, "devices": {}}
    has_gpu, expected = "cuda" in liftgpu.devices(), _expected(_ORBITS, options.steps)
    for name in ("cpu", "cuda")[: 1 + has_gpu]:
        calibrate_briefly(registry.find(name))
    for count in (n for n in _WORKERS if n <= thread_count()):
        found = results["workers"][count] = on_workers(count, expected, options.steps)
        print(f"{count} workers", found)
    for name in ("cpu", "cuda", "cuda+cpu") if has_gpu else ():
        found = results["devices"][name] = measure(name, expected, options.steps)
        print(name, found)
    options.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
