"""Launches the kernels of `kernels.cu`, compiled with NVRTC's defaults, which include FMA."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pycuda import driver

from bench.peers import plans
from bench.programs import Array
from liftgpu.runtime.devices import nvrtc, registry


@functools.cache
def _module(file: str) -> Any:
    source = Path(__file__).parents[1].joinpath(file).read_text()
    major, minor = driver.Device(0).compute_capability()
    return driver.module_from_buffer(nvrtc.build(source, nvrtc.options(10 * major + minor, "fast")))


@functools.cache
def _kernel(file: str, name: str, layout: str) -> Any:
    return _module(file).get_function(name).prepare(layout)


def prepared(
    file: str, launch: plans.Launch, twins: dict[int, Any], stream: Any = None
) -> Callable[[], None]:
    values = [twins.get(id(x), x) for x in (*launch.arguments, *launch.sizes)]
    layout = "".join({int: "i", float: "d"}.get(type(x), "P") for x in values)
    grid = (*launch.grid, 1, 1)[:3]
    call = _kernel(file, launch.kernel, layout).prepared_async_call
    return functools.partial(call, grid, launch.block, stream, *values)


def device_seconds(calls: Sequence[Callable[[], object]]) -> float:
    start, end = driver.Event(), driver.Event()
    start.record()
    for call in calls:
        call()
    end.record()
    end.synchronize()
    return float(end.time_since(start)) / 1000


def _empty(array: Array) -> Any:
    return driver.mem_alloc(array.nbytes)


def _upload(array: Array) -> Any:
    driver.memcpy_htod(buffer := _empty(array), array)
    return buffer


def resident(name: str, *arguments: Any) -> tuple[Any, Iterator[float]]:
    """Runs the program. With its value come the times of further runs of its kernels alone."""
    device = registry.find("cuda")
    plan: plans.Plan = getattr(plans, name)(*arguments)
    with device.active():
        twins = plan.twins(_upload, _empty)
        calls = [prepared("kernels.cu", launch, twins) for launch in plan.launches]
        for call in calls:
            call()
        for array in plan.outputs:
            driver.memcpy_dtoh(array, twins[id(array)])

    def again() -> Iterator[float]:
        while True:
            with device.active():
                seconds = device_seconds(calls)
            yield seconds

    return plan.finish(), again()


def contender(name: str) -> Callable[..., Any]:
    return lambda *arguments: resident(name, *arguments)[0]
