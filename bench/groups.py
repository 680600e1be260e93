"""Time the kernels of `workgroups.py` on the GPU beside the same algorithms in CUDA C."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import liftgpu
from bench import workgroups
from bench.measure import machine
from bench.options import parser_for
from bench.programs import Array
from liftgpu.runtime.devices import registry

try:
    from pycuda import driver

    from bench.peers import cuda_c, plans
except ImportError:
    sys.exit("This benchmark needs an NVIDIA GPU, and liftgpu's extra `cuda`.")

_ROUNDS, _IN_A_ROW = 7, 3


class Task(NamedTuple):
    title: str
    function: Callable[..., None]
    arrays: tuple[Array, ...]  # the last is the result
    grid: tuple[int, ...]
    block: tuple[int, int, int]
    sizes: tuple[int, ...]


def _tasks() -> Iterator[Task]:
    """Each at a size that fills its last group, and at one that does not."""

    def data(*shape: int) -> Array:  # small whole numbers, whose sums are exact even when fused
        return np.random.default_rng(0).integers(-8, 8, shape).astype(np.float32)

    for n in (4096, 4001):
        grid, arrays = (-(-n // 16),) * 2, (data(n, n), data(n, n), data(n, n))
        title = f"Tiled product, {n} x {n}"
        yield Task(title, workgroups.tiled_product, arrays, grid, (16, 16, 1), (n, n, n))
    for n in (1 << 26, 60_000_001):
        count, title = -(-n // 256), f"Tree reduction of {n:,}"
        yield Task(title, workgroups.tree_sums, (data(n), data(count)), (count,), (256, 1, 1), (n,))
    for n in (8192, 8001):
        grid, title = (-(-n // 32),) * 2, f"Tiled transpose, {n} x {n}"
        yield Task(
            title, workgroups.tiled_transpose, (data(n, n), data(n, n)), grid, (32, 8, 1), (n, n)
        )


def _by_hand(task: Task) -> tuple[Array, Callable[[], float]]:
    device, result = registry.find("cuda"), np.empty_like(task.arrays[-1])
    launch = plans.Launch(task.function.__name__, task.grid, task.block, task.arrays, task.sizes)
    with device.active():
        twins = {id(x): driver.to_device(x) for x in task.arrays}
        call = cuda_c.prepared("groups.cu", launch, twins)
        call()
        driver.memcpy_dtoh(result, twins[id(task.arrays[-1])])

    def seconds() -> float:
        with device.active():
            return cuda_c.device_seconds([call])

    return result, seconds


def _lifted(task: Task, device: str, expected: Array) -> Callable[[], float]:
    function = liftgpu.parallel_loop(device=device)(task.function)
    arrays = [liftgpu.to_device(x, device) for x in task.arrays]

    def seconds() -> float:
        function(*arrays)
        assert function.last_report
        loops = function.last_report.loops
        assert {(x.device, x.parallel, x.replays) for x in loops} == {(device, True, 0)}
        return loops[0].kernel_seconds

    seconds()
    np.testing.assert_array_equal(np.asarray(arrays[-1]), expected)
    return seconds


def measure(task: Task) -> dict[str, float]:
    """By the device's clock: the median over rounds of the least of a few runs."""
    expected, peer = _by_hand(task)
    gpus = (x for x in ("cuda", "opencl") if x in liftgpu.devices() and registry.find(x).is_gpu)
    ways = {"CUDA C": peer} | {name: _lifted(task, name, expected) for name in gpus}
    rounds = [[min(x() for _ in range(_IN_A_ROW)) for x in ways.values()] for _ in range(_ROUNDS)]
    return dict(zip(ways, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def main() -> None:
    output = parser_for("bench.groups", __doc__).parse_args().output
    results: dict[str, Any] = {}
    for task in _tasks():
        found = results[task.title] = measure(task)
        ratios = (f"{name} {x / found['CUDA C']:.2f}" for name, x in found.items())
        print(f"{task.title}: {found['CUDA C'] * 1e3:.3f} ms,", ", ".join(ratios))
    output.write_text(json.dumps(machine() | {"tasks": results}, indent=1) + "\n")


if __name__ == "__main__":
    main()
