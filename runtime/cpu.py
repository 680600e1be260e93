"""The `cpu` device: C on a pool of threads, working on the caller's arrays in place."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import platform
import struct
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import c_char_p, c_int, c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.errors import DeviceError
from liftgpu.runtime import cache, compiler
from liftgpu.runtime.convention import c_file, words
from liftgpu.runtime.cores import thread_count
from liftgpu.runtime.device import Device, Shape
from liftgpu.runtime.device import group_count as group_count
from liftgpu.runtime.pool import Pool

_LARGE_COPY = 1 << 20
_SHARED = ["-std=gnu11", "-fPIC", "-shared", "-pipe"]
# A hand-written function may have a name that the C library has too, such as `step`.
_OWN_NAMES = ["-fno-semantic-interposition", "-Wl,-Bsymbolic"] if sys.platform == "linux" else []


def discover() -> list[Device]:
    return [Cpu(compiler.find())]


class Cpu(Device):
    language = "c"
    is_started = True

    def __init__(self, tool: compiler.Compiler) -> None:
        self.threads = thread_count()
        self._compiler = tool
        self._early: Future[bytes] | None = None  # the pool, compiled beside a kernel
        name, features = compiler.processor()
        description = f"{name}, {self.threads} threads, {tool.name}"
        super().__init__("cpu", description, f"{name} {features} {tool.identity}")
        # For checkpoints: the pages of a fresh array would each have to be faulted in.
        self.pool = Pool(_scratch, lambda _: None, keep=64 << 20)

    @functools.cached_property
    def alone(self) -> Cpu:
        """The same device, with the calling thread running every group in turn."""
        return _Alone(self)

    def options(self, floats: str) -> list[str]:
        x86 = ["-march=native", "-mprefer-vector-width=512"]
        contract = f"-ffp-contract={'fast' if floats == 'fast' else 'off'}"
        return [
            *_SHARED,
            *_OWN_NAMES,
            "-O3",
            *(x86 if platform.machine() == "x86_64" else ["-mcpu=native"]),
            contract,
            "-fno-math-errno",
            "-fno-trapping-math",  # so that both sides of a select may be computed
            "-fno-strict-aliasing",  # views of different types may overlap
            # A compiler may fold `pow` or `sin` to a result that is not the library's.
            "-fno-builtin" if floats == "exact" else "-DLG_VECTOR_MATH",
        ]

    def compile(self, source: str, floats: str) -> bytes:
        """The first kernel on a machine does not have to wait for the pool's turn."""
        key, build = self._pool_recipe
        if "_pool" in vars(self) or cache.holds(key):
            return self._compiler.compile(source, self.options(floats))
        with ThreadPoolExecutor(1, "liftgpu-compile") as helper:
            with contextlib.suppress(RuntimeError):  # no thread is to be had
                self._early = helper.submit(build)
            return self._compiler.compile(source, self.options(floats))

    def load(self, binary: bytes, entries: Sequence[str]) -> list[Any]:
        self.start()
        library = compiler.load(binary)
        return [ctypes.cast(library[name], c_void_p).value for name in entries]

    def start(self) -> None:
        """Compile the pool of threads, which may fail as a kernel may."""
        _ = self._pool

    @functools.cached_property
    def _pool_recipe(self) -> tuple[str, Callable[[], bytes]]:
        source = c_file("threads")
        options = [*_SHARED, "-O0", "-pthread"]  # nothing in it is hot, and a first call waits
        build = functools.partial(self._compiler.compile, source, options)
        return cache.key(self.identity, *options, source), build

    @functools.cached_property
    def _pool(self) -> ctypes.CDLL:
        (key, build), early, self._early = self._pool_recipe, self._early, None
        library = compiler.load(cache.fetch(key, early.result if early else build))
        library.lg_run.argtypes = [c_char_p, c_int64, c_int]
        library.lg_blocks.argtypes = [c_void_p, c_char_p, c_int64, c_int]
        library.lg_copy.argtypes = [c_void_p, c_void_p, c_int64, c_int]
        return library

    def launch(self, kernel: Any, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        """Its buffers are addresses on the host."""
        self._pool.lg_blocks(kernel, words(arguments), math.prod(grid), self.threads)

    def prepare(self, program: Any, items: int, groups: int, arguments: Sequence[Any]) -> Any:
        return b"".join(self.around(program, items, groups, 0, arguments))

    def around(
        self, program: Any, items: int, groups: int, gap: int, arguments: Sequence[Any]
    ) -> tuple[bytes, bytes]:
        """A prepared launch in two halves, between which go the first `gap` arguments, packed."""
        head = struct.pack("4q", program, items, groups, gap + len(arguments))
        return head, words(arguments)

    def run(self, prepared: Sequence[Any]) -> float:
        start = time.perf_counter()
        self._pool.lg_run(b"".join(prepared), len(prepared), self.threads)
        return time.perf_counter() - start

    @property
    def native_run(self) -> Callable[[bytes, int, int], None]:
        """It takes prepared launches as one string, how many they are, and the threads."""
        return self._pool.lg_run

    def copy(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        dense = target.flags.c_contiguous and source.flags.c_contiguous
        if dense and target.dtype == source.dtype and source.nbytes >= _LARGE_COPY:
            threads = self.threads - self.threads // 5  # some cores wait for the bus meanwhile
            self._pool.lg_copy(target.ctypes.data, source.ctypes.data, source.nbytes, threads)
        else:
            np.copyto(target, source)


class _Alone(Cpu):
    threads = 1

    def __init__(self, whole: Cpu) -> None:
        self._whole = whole

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    @functools.cached_property
    def _pool(self) -> ctypes.CDLL:
        return self._whole._pool

    def compile(self, source: str, floats: str) -> bytes:
        return self._whole.compile(source, floats)


def _scratch(size: int) -> NDArray[np.uint8]:
    try:
        return np.empty(size, np.uint8)
    except MemoryError:
        raise DeviceError(f"There is no memory for {size} more bytes.") from None
