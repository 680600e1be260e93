"""cuSOLVER. Whether a matrix is singular is for NumPy to say, so it gets any that is nearly so."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.runtime.devices.nvidia import binding
from liftgpu.runtime.devices.nvidia.blas import PLAIN, UPPER, Blas
from liftgpu.runtime.devices.nvidia.scratch import Scratch
from liftgpu.runtime.devices.routines import DeviceArray, Unsuited

_MOST_ELEMENTS = (1 << 31) - 1
_MARGIN = 16  # times what rounding could leave of a pivot that is zero


class Solver:
    def __init__(self, blas: Blas) -> None:
        self._blas = blas
        self._library = binding.load("cusolver")
        self._handle = binding.create(self._library, "cusolverDnCreate")

    def _call(self, name: str, dtype: np.dtype[Any], *arguments: Any) -> None:
        self._library(f"cusolverDn{binding.LETTERS[dtype.name]}{name}", self._handle, *arguments)

    def _workspace(self, scratch: Scratch, name: str, a: DeviceArray, first: int) -> DeviceArray:
        n, size = a.shape[0], np.zeros((), np.int32)
        self._call(f"{name}_bufferSize", a.dtype, first, n, a.pointer, n, size)
        return scratch.empty((int(size),), a.dtype)

    def solve(
        self, scratch: Scratch, out: DeviceArray, a: DeviceArray, b: DeviceArray | None
    ) -> None:
        """It works on transposed copies, and so picks its pivots as LAPACK does."""
        (n, count), dtype, blas = out.shape, out.dtype, self._blas
        if n * max(n, count) > _MOST_ELEMENTS:
            raise Unsuited
        blas.copy_matrix(factors := scratch.empty((n, n), dtype), a.transposed)
        workspace = self._workspace(scratch, "getrf", factors, n)
        pivots, info = scratch.empty((n,), np.int32), scratch.empty((1,), np.int32)
        matrix = factors.pointer, n
        self._call("getrf", dtype, n, n, *matrix, workspace.pointer, pivots.pointer, info.pointer)
        _check_pivots(scratch.download(info), abs(self._diagonal(scratch, factors)))
        if b:
            blas.copy_matrix(columns := scratch.empty((count, n), dtype), b.transposed)
        else:
            columns = scratch.zeros((n, n), dtype)
            blas.copy_vector(_diagonal_of(columns), scratch.upload(np.ones(n, dtype)))
        sides = columns.pointer, n
        self._call("getrs", dtype, PLAIN, n, count, *matrix, pivots.pointer, *sides, info.pointer)
        blas.copy_matrix(out, columns.transposed)

    def cholesky(self, scratch: Scratch, out: DeviceArray, a: DeviceArray) -> None:
        """The lower triangle of a matrix in C order is, to cuSOLVER, the upper one."""
        n, dtype, blas = out.shape[0], out.dtype, self._blas
        if n * n > _MOST_ELEMENTS:
            raise Unsuited
        blas.copy_matrix(out, a)
        workspace, info = self._workspace(scratch, "potrf", out, UPPER), scratch.empty((1,), "i4")
        room = workspace.pointer, workspace.shape[0]
        self._call("potrf", dtype, UPPER, n, out.pointer, n, *room, info.pointer)
        _check_pivots(scratch.download(info), abs(self._diagonal(scratch, out)) ** 2)
        lower = scratch.zeros((n, n), dtype)
        blas.copy_lower(lower, out, scratch.empty((n * (n + 1) // 2,), dtype))
        blas.copy_matrix(out, lower)

    def _diagonal(self, scratch: Scratch, a: DeviceArray) -> NDArray[Any]:
        self._blas.copy_vector(diagonal := scratch.empty(a.shape[:1], a.dtype), _diagonal_of(a))
        return scratch.download(diagonal)


def _diagonal_of(a: DeviceArray) -> DeviceArray:
    return a._replace(shape=a.shape[:1], strides=(sum(a.strides),))


def _check_pivots(info: NDArray[Any], sizes: NDArray[Any]) -> None:
    rounding = len(sizes) * np.finfo(sizes.dtype).eps * sizes.max()
    if info[0] or not sizes.min() > _MARGIN * rounding:  # as also with a NaN
        raise Unsuited
