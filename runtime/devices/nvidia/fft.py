"""cuFFT, for transforms to complex numbers."""

from __future__ import annotations

import math

import numpy as np

from liftgpu.runtime.devices.nvidia import binding
from liftgpu.runtime.devices.nvidia.blas import Blas
from liftgpu.runtime.devices.nvidia.scratch import Scratch
from liftgpu.runtime.devices.routines import DeviceArray, Unsuited

_TYPES = {"complex64": ("C2C", 0x29), "complex128": ("Z2Z", 0x69)}  # cufftType
_FORWARD, _INVERSE = -1, 1
_MOST_AXES, _MOST_ELEMENTS = 3, (1 << 31) - 1
_MOST_PLANS = 8  # since each holds memory of the device's


class Fft:
    def __init__(self, blas: Blas) -> None:
        self._blas = blas
        self._library = binding.load("cufft")
        self._plans: dict[tuple[tuple[int, ...], int], int] = {}  # the latest used comes last

    def transform(self, scratch: Scratch, out: DeviceArray, a: DeviceArray, inverse: bool) -> None:
        size, (name, code) = math.prod(out.shape), _TYPES[out.dtype.name]
        if len(out.shape) > 1 + _MOST_AXES or size > _MOST_ELEMENTS:
            raise Unsuited
        if a.dtype != out.dtype:
            reals, a = a._replace(shape=(size,), strides=(1,)), scratch.zeros(out.shape, out.dtype)
            self._blas.copy_vector(reals._replace(pointer=a.pointer, strides=(2,)), reals)
        plan, direction = self._plan(out.shape, code), _INVERSE if inverse else _FORWARD
        self._library(f"cufftExec{name}", plan, a.pointer, out.pointer, direction)
        if inverse:
            parts = DeviceArray(out.pointer, (2 * size,), (1,), np.finfo(out.dtype).dtype)
            self._blas.scale(parts, out.shape[0] / size)

    def _plan(self, shape: tuple[int, ...], code: int) -> int:
        if (plan := self._plans.pop((shape, code), None)) is None:
            if len(self._plans) >= _MOST_PLANS:
                self._library("cufftDestroy", self._plans.pop(next(iter(self._plans))))
            count, *lengths = shape
            made, dense = np.zeros((), np.int32), (0, 1, 0)
            axes = len(lengths), np.array(lengths, np.int32)
            self._library("cufftPlanMany", made, *axes, *dense, *dense, code, count)
            plan = int(made)
        self._plans[shape, code] = plan
        return plan
