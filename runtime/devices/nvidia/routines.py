"""The libraries of one device. Each is loaded when it is first needed."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from functools import cached_property

from liftgpu.runtime.devices.device import Accelerator
from liftgpu.runtime.devices.nvidia.blas import Blas
from liftgpu.runtime.devices.nvidia.fft import Fft
from liftgpu.runtime.devices.nvidia.scratch import Scratch
from liftgpu.runtime.devices.nvidia.solver import Solver
from liftgpu.runtime.devices.routines import DeviceArray
from liftgpu.runtime.support.stopwatch import Setup


class Nvidia:
    def __init__(self, device: Accelerator) -> None:
        self._device = device
        self._lock = threading.RLock()  # for the handles and the plans
        self._seen: set[object] = set()  # the sorts of call that have been made

    @cached_property
    def _blas(self) -> Blas:
        return Blas()

    @cached_property
    def _solver(self) -> Solver:
        return Solver(self._blas)

    @cached_property
    def _fft(self) -> Fft:
        return Fft(self._blas)

    @contextlib.contextmanager
    def _calling(self, name: str, out: DeviceArray) -> Iterator[Scratch]:
        """The first call of a sort loads its library and its kernels, and counts as setting up."""
        is_new = (sort := (name, out.dtype)) not in self._seen
        self._seen.add(sort)
        with (
            self._lock,
            Setup() if is_new else contextlib.nullcontext(),
            contextlib.closing(Scratch(self._device)) as scratch,
        ):
            try:
                yield scratch
            finally:
                self._device.wait_for_others()

    def product(self, out: DeviceArray, a: DeviceArray, b: DeviceArray) -> None:
        with self._calling("product", out):
            self._blas.product(out, a, b)

    def solve(self, out: DeviceArray, a: DeviceArray, b: DeviceArray | None = None) -> None:
        with self._calling("solve", out) as scratch:
            self._solver.solve(scratch, out, a, b)

    def cholesky(self, out: DeviceArray, a: DeviceArray) -> None:
        with self._calling("cholesky", out) as scratch:
            self._solver.cholesky(scratch, out, a)

    def transform(self, out: DeviceArray, a: DeviceArray, inverse: bool) -> None:
        with self._calling("transform", out) as scratch:
            self._fft.transform(scratch, out, a, inverse)
