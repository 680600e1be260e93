"""Hands a program's bands to `pipeline.c`, through CUDA's driver alone."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.peers.expert import source
from bench.peers.plans import Launch, Plan
from bench.programs import Array
from liftgpu.runtime.devices import compiler, nvrtc
from liftgpu.runtime.support.cores import thread_count

DRIVER_FUNCTIONS = (
    "cuCtxSetCurrent",
    "cuMemHostAlloc",
    "cuStreamCreate",
    "cuStreamSynchronize",
    "cuStreamQuery",
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpy2DAsync_v2",
    "cuLaunchKernel",
)
# Each piece holds up the bus for a moment, so they are as large as leaves each worker a few.
LEAST_PIECE_BYTES, PIECE_BYTES, PIECES_EACH = 1 << 20, 8 << 20, 3
_CAPABILITY = (75, 76)  # the driver's numbers for the two attributes

_Word = ctypes.c_uint64


def _call(function: Any, *arguments: Any) -> None:
    """Integers are passed as words, and arrays as their addresses."""
    plain = (x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments)
    if status := function(*(_Word(x) if isinstance(x, int) else x for x in plain)):
        raise RuntimeError(f"{function.__name__} failed with CUDA's error {status}.")


def _make(function: Any, *arguments: Any) -> int:
    """Call a function whose first argument receives its result."""
    result = _Word()
    _call(function, ctypes.byref(result), *arguments)
    return result.value


class Card:
    """The first GPU's primary context, with the kernels loaded and the workers started."""

    def __init__(self, driver: ctypes.CDLL, workers: int) -> None:
        self.driver, self.workers = driver, workers
        _call(driver.cuInit, 0)
        self._context = _make(driver.cuDevicePrimaryCtxRetain, 0)
        text = Path(__file__).with_suffix(".c").read_text()
        options = ["-std=gnu11", "-O2", "-fPIC", "-shared", "-pthread"]
        self.library = compiler.load(compiler.find().compile(text, options))
        table = (ctypes.c_void_p * len(DRIVER_FUNCTIONS))(
            *(ctypes.cast(driver[name], ctypes.c_void_p) for name in DRIVER_FUNCTIONS)
        )
        with self.active():
            _call(self.library.start, table, self._context, workers, PIECE_BYTES)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        _call(self.driver.cuCtxPushCurrent_v2, self._context)
        try:
            yield
        finally:
            _make(self.driver.cuCtxPopCurrent_v2)

    @functools.cached_property
    def module(self) -> int:
        major, minor = (_make(self.driver.cuDeviceGetAttribute, x, 0) for x in _CAPABILITY)
        binary = nvrtc.build(source.text(), nvrtc.options(10 * major + minor, "fast"))
        return _make(self.driver.cuModuleLoadData, binary)

    def free(self, addresses: Iterable[int]) -> None:
        with self.active():
            for address in addresses:
                self.driver.cuMemFree_v2(_Word(address))


@functools.cache
def first_card() -> Card:
    """All its threads spin, so some cores are left free, or else one may be held up for long."""
    return Card(ctypes.CDLL("libcuda.so.1"), max(thread_count() * 3 // 4, 1))


class Pipeline:
    """The bands of a program on one set of arrays, with its memory on the device."""

    def __init__(self, card: Card, bands: Iterable[Plan]) -> None:
        self._card = card
        self._bands = list(bands)  # they keep the arrays alive
        self._twins: dict[int, int] = {}  # by the `id` of the array that owns the host's memory
        self._arguments: list[Array] = []
        weakref.finalize(self, card.free, self._twins.values()).atexit = False
        uploads: dict[tuple[int, ...], None] = {}  # what several bands read is copied once
        launches: list[tuple[int, ...]] = []
        downloads: list[tuple[int, ...]] = []
        ends = []
        size_in = self._piece_bytes(x for band in self._bands for x in band.inputs)
        size_out = self._piece_bytes(x for band in self._bands for x in band.outputs)
        with card.active():
            for band in self._bands:
                uploads |= dict.fromkeys(self._pieces(band.inputs, size_in))
                launches += map(self._launch, band.launches)
                downloads += self._pieces(band.outputs, size_out)
                ends.append((len(uploads), len(launches), len(downloads)))
        tables = (list(uploads), launches, downloads, ends)
        self._tables = [np.array(table, np.uint64) for table in tables]

    def run(self) -> Any:
        with self._card.active():
            _call(self._card.library.run, *self._tables, len(self._bands))
        return self._bands[-1].finish()

    def launch(self) -> None:
        """Queue all the kernels on the default stream. The context must be current."""
        launches = self._tables[1]
        _call(self._card.library.launch, launches, len(launches), 0)

    def _address(self, array: Array) -> int:
        """A view has the same place in its owner's twin as it has in its owner."""
        owner = array.base if isinstance(array.base, np.ndarray) else array
        if id(owner) not in self._twins:
            self._twins[id(owner)] = _make(self._card.driver.cuMemAlloc_v2, owner.nbytes)
        return self._twins[id(owner)] + int(array.ctypes.data - owner.ctypes.data)

    def _piece_bytes(self, arrays: Iterable[Array]) -> int:
        total = sum({x.ctypes.data: x.nbytes for x in arrays}.values())
        share = total // (self._card.workers * PIECES_EACH) // 4096 * 4096
        return int(min(max(share, LEAST_PIECE_BYTES), PIECE_BYTES))

    def _pieces(self, arrays: Sequence[Array], size: int) -> Iterator[tuple[int, ...]]:
        for array in arrays:
            host, device = array.ctypes.data, self._address(array)
            if array.flags.c_contiguous:
                for at in range(0, array.nbytes, size):
                    yield host + at, device + at, min(size, array.nbytes - at), 1, 0
                continue
            width, pitch = array[0].nbytes, array.strides[0]
            assert array[0].flags.c_contiguous and width <= size
            for row in range(0, len(array), size // width):
                rows = min(size // width, len(array) - row)
                yield host + row * pitch, device + row * pitch, width, rows, pitch

    def _launch(self, launch: Launch) -> tuple[int, ...]:
        layout, values = "", []
        for x in launch.arguments:
            is_array = isinstance(x, np.ndarray)
            values.append(self._address(x) if is_array else x)
            if isinstance(x, bytes):
                layout += f"0i{len(x)}s"
            else:
                layout += "P" if is_array else {int: "i", float: "d"}[type(x)]
        packed = np.frombuffer(struct.pack(layout, *values), np.uint8)
        self._arguments.append(packed)
        card = self._card
        kernel = _make(card.driver.cuModuleGetFunction, card.module, launch.kernel.encode())
        return kernel, *launch.grid, *launch.block, packed.ctypes.data, len(packed)
