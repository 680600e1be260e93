"""The time loops as bare launches of `kernels.cu`, which check nothing and can undo nothing."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver as bindings
from pycuda import driver

from bench.contenders import Contender
from bench.peers import cuda_c
from bench.peers.plans import Launch
from bench.programs import Array
from liftgpu.runtime.devices import registry

_IN_A_GRAPH = 100  # steps, of which every loop has a multiple

# Takes all the steps, waits for the device, and returns the program's value.
_Loop = Callable[[], float | None]


def _launch(kernel: str, side: int, *arguments: Any, stream: Any = None) -> Callable[[], None]:
    launch = Launch(kernel, (-(-side // 32), -(-side // 8)), (32, 8, 1), arguments, (side,))
    return cuda_c.prepared("steps/kernels.cu", launch, {}, stream)


@contextlib.contextmanager
def _one_by_one(steps: int, side: int, u: Any, v: Any) -> Iterator[_Loop]:
    there, back = _launch("swap", side, u, v), _launch("swap", side, v, u)

    def loop() -> None:
        for _ in range(steps // 2):
            there()
            back()
        driver.Context.synchronize()

    yield loop


def _checked(status: Any, *values: Any) -> Any:
    if status:
        raise RuntimeError(f"CUDA failed with {status.name}.")
    return values[0] if values else None


@contextlib.contextmanager
def _as_a_graph(steps: int, side: int, u: Any, v: Any) -> Iterator[_Loop]:
    stream = driver.Stream()
    pair = [_launch("swap", side, *grids, stream=stream) for grids in ((u, v), (v, u))]
    mode = bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    _checked(*bindings.cuStreamBeginCapture(stream.handle, mode))
    for call in pair * (_IN_A_GRAPH // 2):
        call()
    graph = _checked(*bindings.cuStreamEndCapture(stream.handle))
    executable = _checked(*bindings.cuGraphInstantiate(graph, 0))

    def loop() -> None:
        for _ in range(steps // _IN_A_GRAPH):
            _checked(*bindings.cuGraphLaunch(executable, stream.handle))
        stream.synchronize()

    try:
        yield loop
    finally:
        bindings.cuGraphExecDestroy(executable)
        bindings.cuGraphDestroy(graph)


@contextlib.contextmanager
def _testing(
    kernel: str, steps: int, side: int, u: Any, v: Any, tolerance: float
) -> Iterator[_Loop]:
    """Each step waits for its reduction, which comes back to pinned memory."""
    host = driver.pagelocked_zeros(2, np.float64)
    changes = driver.to_device(host)
    turns = [_launch(kernel, side, u, v, changes, 0), _launch(kernel, side, v, u, changes, 1)]

    def loop() -> float:
        for step in range(steps):
            turns[step % 2]()
            driver.memcpy_dtoh(host, changes)
            if (change := host.item(step % 2)) < tolerance:
                break
        return float(change)

    yield loop


def contender(name: str, as_graph: bool) -> Contender | None:
    """Its `resident` times are by the wall clock, since the host's part is what is measured."""
    prepare: Callable[..., contextlib.AbstractContextManager[_Loop]]
    if name in ("swap", "whole_arrays"):
        prepare = _as_a_graph if as_graph else _one_by_one
    elif as_graph:
        return None
    else:
        prepare = functools.partial(_testing, name)

    def timed(steps: int, u: Array, v: Array, *others: float) -> tuple[float | None, float]:
        with registry.find("cuda").active():
            grids = [driver.to_device(u), driver.to_device(v)]
            with prepare(steps, len(u), *grids, *others) as loop:
                start = time.perf_counter()
                value = loop()
                seconds = time.perf_counter() - start
            for array, grid in zip((u, v), grids, strict=True):
                driver.memcpy_dtoh(array, grid)
                grid.free()
        return value, seconds

    def resident(*arguments: Any) -> tuple[Any, Iterator[float]]:
        def again() -> Iterator[float]:
            while True:
                yield timed(*arguments)[1]

        return timed(*arguments)[0], again()

    return Contender(lambda *x: timed(*x)[0], resident=resident, kernels_only=True)
