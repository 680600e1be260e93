"""Micro-benchmarks that measure the overhead model's parameters, in a fraction of a second."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable

import numpy as np

from liftgpu.analysis.entry import Entry
from liftgpu.analysis.ranges import analyse
from liftgpu.codegen.schedule import Stage
from liftgpu.ir.builder import Builder
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.ir.model import Const, Label, Value, integer
from liftgpu.ir.types import Type
from liftgpu.runtime.device import Accelerator, Device
from liftgpu.runtime.execute import execute
from liftgpu.runtime.job import Extent, Job
from liftgpu.runtime.plan import Plan
from liftgpu.runtime.profile import Profile
from liftgpu.runtime.runner import Progress
from liftgpu.runtime.transfer import download, upload

_COPY_BYTES = 16 << 20
_CHAINS = 4
_LONG_ENOUGH = 2e-3  # seconds


@functools.cache
def python_rate() -> float:
    """CPython's operations a second, as `analysis.costs.python_work` counts them."""
    values = np.ones(200)

    def loop() -> None:
        for i in range(200):
            values[i] = values[i] * 0.5 + 0.5

    return 9 * len(values) / least_seconds(loop)


def calibrate(device: Device) -> Profile:
    plan = _plan()
    start = time.perf_counter()
    with device.active():
        device.compile(plan.source(device.dialect) + f"/* {time.time()} */\n", plan.floats)
    compile_seconds = time.perf_counter() - start
    values = np.ones(_COPY_BYTES // 8)

    def run(items: int, rounds: int) -> tuple[float, int]:
        """The kernel's seconds and its work."""
        job, progress = Job(Extent(plan, (items, rounds)), (values[:items],)), Progress()
        try:
            execute(job, device, progress)
        finally:
            progress.signals.release()
        return max(progress.kernel_seconds, 1e-7), job.extent.work * items

    def rate(items: int) -> float:
        rounds = 16
        while (sample := run(items, rounds))[0] < _LONG_ENOUGH:
            rounds *= 4
        return sample[1] / min(sample[0], run(items, rounds)[0])

    run(1, 0)
    copy_seconds, upload_rate, download_rate = _copies(device)
    return Profile(
        compile_seconds=compile_seconds,
        launch_seconds=max(least_seconds(lambda: run(1, 0)) - 2 * copy_seconds, 0.0),
        work_rate=rate(1 << (19 if device.is_gpu else 13)),
        serial_rate=rate(1),
        memory_rate=2 * values.nbytes / min(run(len(values), 0)[0] for _ in range(3)),
        copy_seconds=copy_seconds,
        upload_rate=upload_rate,
        download_rate=download_rate,
    )


def least_seconds(action: Callable[[], object], rounds: int = 3) -> float:
    best = math.inf
    for _ in range(rounds):
        start = time.perf_counter()
        action()
        best = min(best, time.perf_counter() - start)
    return best


def _copies(device: Device) -> tuple[float, float, float]:
    """Latency, and bytes a second each way."""
    if not isinstance(device, Accelerator):
        return 0.0, math.inf, math.inf
    host = np.ones(_COPY_BYTES, np.uint8)
    with device.active():
        lease = device.pool.take(_COPY_BYTES)
        try:
            return (
                least_seconds(lambda: download(device, host[:8], lease.buffer, 0)),
                _COPY_BYTES / least_seconds(lambda: upload(device, lease.buffer, host)),
                _COPY_BYTES / least_seconds(lambda: download(device, host, lease.buffer, 0)),
            )
        finally:
            device.pool.give(lease)


def _plan() -> Plan:
    """For each element: a few independent chains of `x = x * 0.5 + 0.5`, for some rounds."""
    length, rounds, index = (Value(Type.I64, name) for name in ("length", "rounds", "i"))
    array = Array("values", Type.F64, (length,), (0,), dense=True)
    builder, outer, inner = Builder(), Label(), Label()
    half = Const(0.5, Type.F64)
    chains, ends = ([Value(Type.F64, "x") for _ in range(_CHAINS)] for _ in range(2))

    def one_round() -> None:
        stepped = [builder.apply("add", builder.apply("mul", x, half), half) for x in chains]
        builder.emit("jump", stepped, attribute=inner)

    def element() -> None:
        value = builder.emit("load", [index], [Value(Type.F64)], array).result
        starts = [builder.apply("add", value, Const(float(k), Type.F64)) for k in range(_CHAINS)]
        body = builder.block(one_round, [Value(Type.I64, "round"), *chains])
        builder.emit("for", [integer(0), rounds, integer(1), *starts], ends, inner, [body])
        total = functools.reduce(functools.partial(builder.apply, "add"), ends)
        builder.emit("store", [index, total], attribute=array)
        builder.emit("jump", attribute=outer)

    def whole() -> None:
        body = builder.block(element, [index])
        builder.emit("for", [integer(0), length, integer(1)], (), outer, [body])
        builder.emit("return")

    kernel = Kernel("calibration", (array,), builder.block(whole, [length, rounds]))
    ranges = analyse(kernel, Entry(kernel.body.params, (1, 1)))
    return Plan(kernel, [Stage(kernel, (outer,), (0,))], ranges, "close")
