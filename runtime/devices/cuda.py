"""The `cuda` devices, through PyCUDA."""

from __future__ import annotations

import contextlib
import functools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.clock import perf_counter
from liftgpu.errors import DeviceError
from liftgpu.runtime.devices import nvrtc
from liftgpu.runtime.devices.convention import words
from liftgpu.runtime.devices.device import Accelerator, Binder, Copy, Device, NativeQueue, Shape
from liftgpu.runtime.devices.errors import Missing
from liftgpu.runtime.devices.nvidia import handles
from liftgpu.runtime.devices.nvidia.queue import FUNCTIONS, CudaQueue
from liftgpu.runtime.devices.nvidia.routines import Nvidia
from liftgpu.runtime.support.cores import thread_count
from liftgpu.runtime.support.shutdown import DriverAccess, finalisers

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING: it does not wait for the default stream
_DEEPEST_BLOCK, _HIGHEST_GRID = 64, 65535  # on every CUDA device
_DRIVER = "It needs an NVIDIA GPU and its driver; `nvidia-smi` should list the card."


def discover() -> list[Device]:
    try:
        from pycuda import driver
    except ModuleNotFoundError:
        raise Missing("PyCUDA is not installed.", f"{nvrtc.REMEDY} {_DRIVER}") from None
    except ImportError as error:
        raise Missing(f"PyCUDA could not be loaded ({error}).", _DRIVER) from None
    try:
        driver.init()
        found: list[Device] = [Cuda(driver, index) for index in range(driver.Device.count())]
    except driver.Error as error:
        raise Missing(f"The CUDA driver did not start ({error}).", _DRIVER) from None
    if not found:
        raise Missing("The CUDA driver found no GPU.", _DRIVER)
    return found


class _Kernel(NamedTuple):
    launch: Callable[..., None]  # what PyCUDA's own `prepared_async_call` ends in, after packing
    block: Shape  # which its launch bounds say
    module: handles.Module
    entry: str


class Cuda(Accelerator):
    language = "cuda"
    is_gpu = has_native_queue = True
    survives_failed_kernels = False  # every later call in the process returns the same error

    def __init__(self, driver: Any, index: int) -> None:
        self._driver = driver
        self.index = index
        self._streams: list[Any] = []
        self._card = card = driver.Device(index)
        major, minor = card.compute_capability()
        self._capability = 10 * major + minor
        memory, compiler = card.total_memory(), f"NVRTC {nvrtc.version()}"
        super().__init__(
            description=f"{card.name()}, {memory / 2**30:.0f} GiB, {compiler}",
            identity=f"{card.name()} {compiler} {driver.get_driver_version()}",
            memory=memory,
        )
        self.routines = Nvidia(self)
        self.compilers = thread_count()

    @functools.cached_property
    def _access(self) -> DriverAccess:
        """Access through the primary context, which CuPy, Numba and PyTorch share."""
        finalisers.append(self.close)
        return DriverAccess("CUDA", self._driver.Error, self._card.retain_primary_context)

    def active(self) -> DriverAccess:
        return self._access

    def wait_for_others(self) -> None:
        self._driver.Context.synchronize()

    def holds(self, pointer: int) -> bool:
        from cuda.bindings import driver

        wanted = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        with self.active():
            error, (ordinal,) = driver.cuPointerGetAttributes(1, [wanted], pointer)
        return not error and int(ordinal) == self.index

    def close(self) -> None:
        """Give everything back while the driver is still there."""
        with contextlib.suppress(DeviceError), self.active():
            self.pool.trim(0)
            self.staging.trim(0)
            self._programs.clear()
            self._streams.clear()
        with contextlib.suppress(self._driver.Error):
            while self._driver.Context.get_current():  # as Ctrl-C may have left it
                self._driver.Context.pop()

    def after_fork(self) -> None:
        finalisers[:] = [x for x in finalisers if x != self.close]

    def options(self, floats: str) -> list[str]:
        return nvrtc.options(self._capability, floats)

    def compile(self, source: str, floats: str) -> bytes:
        return nvrtc.build(source, self.options(floats))

    def load(self, binary: bytes, entries: Sequence[str]) -> list[Any]:
        size = self._driver.function_attribute.MAX_THREADS_PER_BLOCK
        functions = map(self._driver.module_from_buffer(binary).get_function, entries)
        module = handles.Module(binary)
        return [
            _Kernel(function._launch_kernel, (function.get_attribute(size), 1, 1), module, entry)
            for function, entry in zip(functions, entries, strict=True)
        ]

    def launch(self, kernel: Any, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        if math.prod(block) > (most := kernel.block[0]):
            raise DeviceError(f"A block of this kernel has at most {most} items on `{self.name}`.")
        if block[2] > _DEEPEST_BLOCK or max(grid[1:]) > _HIGHEST_GRID:
            raise DeviceError(
                f"In CUDA, the third axis of a block is at most {_DEEPEST_BLOCK} long, and the "
                f"second and third of a grid at most {_HIGHEST_GRID}."
            )
        self.run([(kernel, grid, block, _packed(arguments))])

    def prepare(self, program: Any, items: int, groups: int, layout: str) -> Binder:
        block, pack = program.block, struct.Struct(layout).pack
        return lambda *arguments: (program, (groups,), block, pack(*arguments))

    def native_queue(self) -> NativeQueue:
        def unpack(launch: Any) -> tuple[int, int, int, bytes]:
            kernel, grid, block, arguments = launch
            return kernel.module.function(kernel.entry), block[0], grid[0], arguments

        stream = self._driver.Stream()
        return CudaQueue(self, handles.addresses(FUNCTIONS), stream, unpack)

    def pointer(self, buffer: Any) -> int:
        return int(buffer)

    @contextlib.contextmanager
    def _stream(self) -> Iterator[Any]:
        """One that no other thread is using. It waits for the default stream, and is waited for."""
        try:
            stream = self._streams.pop()
        except IndexError:
            stream = self._driver.Stream()
        yield stream
        stream.synchronize()
        self._streams.append(stream)

    def run(self, launches: Sequence[Any]) -> float:
        with self._stream() as stream:
            seconds = self._enqueue(launches, stream)
        return seconds()

    def exchange(
        self, uploads: Sequence[Copy], launches: Sequence[Any], downloads: Sequence[Copy]
    ) -> float:
        """Use one stream and the host's clock, as two events take longer than a short kernel."""
        try:
            stream = self._streams.pop()
        except IndexError:
            stream = self._driver.Stream()
        for buffer, host, offset in uploads:
            self._driver.memcpy_htod_async(int(buffer) + offset, host, stream)
        start = perf_counter()
        for kernel, grid, block, arguments in launches:
            kernel.launch(grid, block, arguments, 0, stream)
        stream.synchronize()
        seconds = perf_counter() - start
        for buffer, host, offset in downloads:
            self._driver.memcpy_dtoh_async(host, int(buffer) + offset, stream)
        if downloads:
            stream.synchronize()
        self._streams.append(stream)
        return seconds

    def begin(self, launches: Sequence[Any]) -> Callable[[], float]:
        return self._enqueue(launches, None)  # the default stream, for which the others wait

    def _enqueue(self, launches: Sequence[Any], stream: Any) -> Callable[[], float]:
        start, end = self._driver.Event(), self._driver.Event()
        start.record(stream)
        for kernel, grid, block, arguments in launches:
            kernel.launch(grid, block, arguments, 0, stream)
        end.record(stream)

        def seconds() -> float:
            end.synchronize()
            return float(end.time_since(start)) / 1000

        return seconds

    def copy(self, target: Any, at: int, source: Any, offset: int, size: int) -> None:
        with self._stream() as stream:
            self._driver.memcpy_dtod_async(int(target) + at, int(source) + offset, size, stream)

    def allocate(self, size: int) -> Any:
        try:
            return self._driver.mem_alloc(size)
        except self._driver.MemoryError:
            raise DeviceError(f"It has no memory left for {size} bytes.") from None

    def free(self, buffer: Any) -> None:
        buffer.free()

    def clear(self, buffer: Any, size: int) -> None:
        with self._stream() as stream:
            self._driver.memset_d32_async(buffer, 0, size // 4, stream)

    def pinned(self, size: int) -> NDArray[np.uint8]:
        memory: NDArray[np.uint8] = self._driver.pagelocked_empty(size, np.uint8)
        return memory

    def interrupter(self, buffer: Any) -> Callable[[], None]:
        stream, zeros = self._side_stream, self._zeros

        def interrupt() -> None:
            self._driver.memcpy_htod_async(buffer, zeros, stream)
            stream.synchronize()

        return interrupt

    @functools.cached_property
    def _side_stream(self) -> Any:
        return self._driver.Stream(_NON_BLOCKING)

    def upload(self, buffer: Any, host: NDArray[Any], offset: int) -> None:
        with self._stream() as stream:
            self._driver.memcpy_htod_async(int(buffer) + offset, host, stream)

    def download(self, host: NDArray[Any], buffer: Any, offset: int) -> None:
        with self._stream() as stream:
            self._driver.memcpy_dtoh_async(host, int(buffer) + offset, stream)

    def upload_rows(self, buffer: Any, host: NDArray[Any], step: int) -> None:
        copy = self._driver.Memcpy2D()
        copy.set_src_host(host)
        copy.set_dst_device(int(buffer))
        self._copy_rows(copy, host, 1, step)

    def download_rows(self, host: NDArray[Any], buffer: Any, step: int) -> None:
        copy = self._driver.Memcpy2D()
        copy.set_src_device(int(buffer))
        copy.set_dst_host(host)
        self._copy_rows(copy, host, step, 1)

    def _copy_rows(self, copy: Any, host: NDArray[Any], source_step: int, target_step: int) -> None:
        copy.height = len(host)
        copy.width_in_bytes = width = host.nbytes // len(host)
        copy.src_pitch, copy.dst_pitch = source_step * width, target_step * width
        copy(aligned=False)  # on the default stream, for which the others wait


def _packed(arguments: Sequence[Any]) -> bytes:
    return words([x if type(x) is float else int(x) for x in arguments])
