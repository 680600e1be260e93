"""Measures the machine's limits, in bytes or instructions a second. Each is the best of some runs.

An instruction on a vector counts once for each lane. Memory's rate is that of a large copy,
counting both directions, or that of reading alone if it is higher.
"""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bench.peers.plans import GROUP, Launch
from bench.pieces import assign
from liftgpu.runtime.devices import compiler, registry
from liftgpu.runtime.support.cores import thread_count

_RUNS = 5
_MEMORY_BYTES, _BUS_BYTES = 1 << 30, 1 << 28
_HOST_STEPS = 10_000_000
_DEVICE_BLOCKS, _DEVICE_STEPS = 1 << 14, 1 << 14


def host() -> dict[str, float]:
    source = Path(__file__).with_name("limits.c").read_text()
    library = compiler.load(registry.find("cpu").compile(source, "fast"))
    threads = thread_count()
    half = _MEMORY_BYTES // threads // 128 * 64
    shares = assign(np.empty((threads, 2 * half), np.uint8), 1)
    halves = [(share.ctypes.data, half) for share in shares]

    def rate(name: str, arguments: Sequence[tuple[int, ...]]) -> float:
        function = getattr(library, name)
        function.argtypes, function.restype = [ctypes.c_int64] * len(arguments[0]), ctypes.c_int64

        def once() -> float:
            start = time.perf_counter()
            done: int = sum(pool.map(lambda each: function(*each), arguments))
            return done / (time.perf_counter() - start)

        return max(once() for _ in range(_RUNS))

    with ThreadPoolExecutor(threads) as pool:
        return {
            "host_memory": max(rate("copy_memory", halves), rate("read_memory", halves)),
            **{f"host_{x}": rate(x, [(_HOST_STEPS,)] * threads) for x in ("f32", "f64", "i32")},
        }


def device() -> dict[str, float]:
    from pycuda import driver

    from bench.peers import cuda_c

    def least(call: Callable[[], object]) -> float:
        return min(cuda_c.device_seconds([call]) for _ in range(_RUNS))

    def seconds(kernel: str, blocks: int, count: int) -> float:
        launch = Launch(kernel, (blocks,), (GROUP, 1, 1), (buffer,), (count,))
        return least(cuda_c.prepared("limits.cu", launch, {}))

    half = _MEMORY_BYTES // 2 // 16
    steps = _DEVICE_BLOCKS * GROUP * _DEVICE_STEPS
    with registry.find("cuda").active():
        buffer: Any = driver.mem_alloc(_MEMORY_BYTES)
        driver.memset_d32(buffer, 0, _MEMORY_BYTES // 4)
        pinned = driver.pagelocked_empty(_BUS_BYTES, np.uint8)
        found = {
            f"device_{kind}": each * steps / seconds(kind, _DEVICE_BLOCKS, _DEVICE_STEPS)
            for kind, each in (("f32", 1), ("f64", 1), ("i32", 2))
        }
        memory = min(seconds(x, half // GROUP, half) for x in ("copy_memory", "read_memory"))
        from_device = least(functools.partial(driver.memcpy_dtoh, pinned, buffer))
        to_device = least(functools.partial(driver.memcpy_htod, buffer, pinned))
        buffer.free()
    return {
        "to_device": _BUS_BYTES / to_device,
        "from_device": _BUS_BYTES / from_device,
        "device_memory": _MEMORY_BYTES / memory,
        **found,
    }
