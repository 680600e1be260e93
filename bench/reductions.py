"""Time a sum, a histogram and a prefix sum on the GPU beside CuPy, with the data already there."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import liftgpu
from bench.options import parser_for
from bench.programs import Array

try:
    import cupy
except ImportError:
    sys.exit("This benchmark needs an NVIDIA GPU, and CuPy as its peer.")

_LENGTH, _BINS, _ROUNDS, _IN_A_ROW = 1 << 26, 256, 5, 3


def total(a: Array, out: Array) -> Any:
    s = 0.0
    for i in range(len(a)):
        s += a[i]
    return s


def histogram(keys: Array, counts: Array) -> Array:
    for i in range(len(keys)):
        counts[keys[i]] += 1
    return counts


def prefix_sum(a: Array, out: Array) -> Array:
    s = 0
    for i in range(len(a)):
        s += a[i]
        out[i] = s
    return out


class Task(NamedTuple):
    name: str
    function: Callable[..., Any]
    data: Array
    peers: dict[str, Callable[[Any], Any]]  # the quickest counts


def _tasks() -> Iterator[Task]:
    random = np.random.default_rng(0)
    reals, keys = random.random(_LENGTH), random.integers(0, _BINS, _LENGTH)
    yield Task("sum of float64", total, reals, {"sum": cupy.sum})
    edges = cupy.arange(_BINS + 1)
    counters = {
        "bincount": lambda x: cupy.bincount(x, minlength=_BINS),
        "histogram": lambda x: cupy.histogram(x, edges)[0],
        "even histogram": lambda x: cupy.histogram(x, _BINS, (0, _BINS))[0],
    }
    for dtype in ("uint8", "int32", "int64"):
        yield Task(f"histogram of {dtype}", histogram, keys.astype(dtype), counters)
    for data in (reals, keys):
        yield Task(f"prefix sum of {data.dtype}", prefix_sum, data, {"cumsum": cupy.cumsum})


def _peer_seconds(peer: Callable[[Any], Any], data: Any) -> float:
    """The least of a few calls in a row, so that the card and the allocator are warm."""
    times = []
    for _ in range(_IN_A_ROW):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        peer(data)
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 1000)
    return float(min(times))


def _own_seconds(function: Any, arguments: tuple[Any, Any]) -> tuple[float, float]:
    """Likewise: of the kernels, and of the whole call by the wall clock."""
    kernels, calls = [], []
    for _ in range(_IN_A_ROW):
        start = time.perf_counter()
        function(*arguments)
        calls.append(time.perf_counter() - start)
        (loop,) = function.last_report.loops
        assert (loop.bytes_to_device, loop.bytes_from_device) == (0, 0)
        kernels.append(loop.kernel_seconds)
    return min(kernels), min(calls)


def measure(task: Task, devices: list[str]) -> dict[str, float]:
    resident = cupy.asarray(task.data)
    results = [peer(resident).get() for peer in task.peers.values()]
    ours = {}
    for device in devices:
        function = liftgpu.parallel_loop("i", device=device, strict=True)(task.function)
        out = liftgpu.zeros(results[0].shape, results[0].dtype, device)
        ours[device] = function, (data := liftgpu.to_device(task.data, device), out)
        got = function(data, out)
        assert function.last_report
        (loop,) = function.last_report.loops
        if loop.device != device or not all(np.allclose(got, x, rtol=1e-10) for x in results):
            sys.exit(f"wrong: {task.name} on {device}. {loop}")
    times: dict[str, list[float]] = {}
    for _ in range(_ROUNDS):
        for name, peer in task.peers.items():
            times.setdefault(f"cupy {name}", []).append(_peer_seconds(peer, resident))
        for device, contender in ours.items():
            kernels, call = _own_seconds(*contender)
            times.setdefault(f"liftgpu {device}", []).append(kernels)
            times.setdefault(f"liftgpu {device} call", []).append(call)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main() -> None:
    options = parser_for("bench.reductions", __doc__).parse_args()
    found = {x.name: x.description for x in liftgpu.devices() if x.name in ("cuda", "opencl")}
    results: dict[str, Any] = {
        "version": 1,
        "devices": found,
        "cupy": cupy.__version__,
        "tasks": {},
    }
    for task in _tasks():
        row = results["tasks"][task.name] = measure(task, list(found))
        best = min(seconds for name, seconds in row.items() if name.startswith("cupy"))
        each = (f"{name} {s * 1e3:.3f} ms ({s / best:.2f})" for name, s in row.items())
        print(f"{task.name}: {', '.join(each)}", flush=True)
    options.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
