"""Launches the kernels of `kernels.cu`, compiled with NVRTC's defaults, which include FMA."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pycuda import driver

from bench.programs import FOURIER_STEPS, Array
from liftgpu.runtime import nvrtc, registry


@functools.cache
def _module() -> Any:
    source = Path(__file__).with_name("kernels.cu").read_text()
    major, minor = driver.Device(0).compute_capability()
    return driver.module_from_buffer(nvrtc.build(source, nvrtc.options(10 * major + minor, "fast")))


def _launcher(name: str, layout: str, *shape: int) -> Callable[..., None]:
    kernel = _module().get_function(name).prepare(layout)
    block = (256, 1, 1) if len(shape) == 1 else (32, 8, 1)
    grid = (-(-shape[-1] // block[0]), -(-shape[0] // block[1]) if len(shape) > 1 else 1)
    return functools.partial(kernel.prepared_call, grid, block)


def _on_device(array: Array) -> Any:
    buffer = driver.mem_alloc(array.nbytes)
    driver.memcpy_htod(buffer, array)
    return buffer


class _Port:
    kernel_seconds = 0.0

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start, end = driver.Event(), driver.Event()
        start.record()
        yield
        end.record()
        end.synchronize()
        self.kernel_seconds = end.time_since(start) / 1000

    def _once(
        self, launch: Callable[..., None], inputs: list[Array], out: Array, *rest: float
    ) -> None:
        buffers = [_on_device(array) for array in inputs] + [driver.mem_alloc(out.nbytes)]
        with self._timed():
            launch(*buffers, *rest)
        driver.memcpy_dtoh(out, buffers[-1])

    def sine_cosine(self, angles: Array, out: Array) -> None:
        self._once(_launcher("sine_cosine", "PPi", len(out)), [angles], out, len(out))

    def mandelbrot(self, limit: int, out: Array) -> None:
        height, width = out.shape
        launch = _launcher("mandelbrot", "Piiddi", height, width)
        self._once(launch, [], out, width, height, 3.0 / width, 3.0 / height, limit)

    def fourier(self, out: Array) -> None:
        self._once(_launcher("fourier", "Pii", out.shape[1]), [], out, out.shape[1], FOURIER_STEPS)

    def idea(self, plain: Array, keys: Array, out: Array) -> None:
        blocks = len(plain) // 8
        self._once(_launcher("idea", "PPPi", blocks), [plain, keys], out, blocks)

    def life(self, start: Array, generations: int, out: Array) -> None:
        launch = _launcher("life", "PPii", *start.shape)
        grid, following = _on_device(start), driver.mem_alloc(out.nbytes)
        with self._timed():
            for _ in range(generations):
                launch(grid, following, start.shape[1], start.shape[0])
                grid, following = following, grid
        driver.memcpy_dtoh(out, grid)


def contender(name: str) -> Callable[..., float]:
    """It returns the time of the kernels alone."""

    def run(*arguments: Any) -> float:
        port = _Port()
        with registry.find("cuda").active():
            getattr(port, name)(*arguments)
        return port.kernel_seconds

    return run
