"""cuBLAS, for arrays with NumPy's strides.

It stores matrices by columns, so to it a matrix in C order is that matrix's transpose.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from liftgpu.runtime.devices.nvidia import binding
from liftgpu.runtime.devices.routines import DeviceArray, Unsuited

PLAIN, TRANSPOSED = 0, 1  # cublasOperation_t
UPPER = 1  # cublasFillMode_t
_DEFAULT_MATH = 0  # cublasMath_t, under which floats are not rounded to TF32


class Blas:
    def __init__(self) -> None:
        self._library = binding.load("cublas")
        self._handle = binding.create(self._library, "cublasCreate_v2")
        self._library("cublasSetMathMode", self._handle, _DEFAULT_MATH)

    def _call(self, name: str, dtype: np.dtype[Any], *arguments: Any) -> None:
        self._library(f"cublas{binding.LETTERS[dtype.name]}{name}", self._handle, *arguments)

    def product(self, out: DeviceArray, a: DeviceArray, b: DeviceArray) -> None:
        """The transpose of the result is the product of the transposes, in the other order."""
        (count, m, n), k = out.shape, a.shape[2]
        (a_form, a_leading), (b_form, b_leading) = _layout(a), _layout(b)
        if min(a.strides[0], b.strides[0]) < 0:
            raise Unsuited
        self._call(
            "gemmStridedBatched_64",
            out.dtype,
            *(b_form, a_form, n, m, k, np.ones(1, out.dtype)),
            *(b.pointer, b_leading, b.strides[0]),
            *(a.pointer, a_leading, a.strides[0]),
            *(np.zeros(1, out.dtype), out.pointer, n, m * n, count),
        )

    def copy_matrix(self, out: DeviceArray, a: DeviceArray) -> None:
        """`out` is in C order."""
        (m, n), (form, leading) = out.shape, _layout(a)
        self._call(
            "geam_64",
            out.dtype,
            *(form, PLAIN, n, m, np.ones(1, out.dtype), a.pointer, leading),
            *(np.zeros(1, out.dtype), out.pointer, n, out.pointer, n),
        )

    def copy_vector(self, out: DeviceArray, a: DeviceArray) -> None:
        vectors = a.pointer, a.strides[0], out.pointer, out.strides[0]
        self._call("copy_v2_64", out.dtype, a.shape[0], *vectors)

    def copy_lower(self, out: DeviceArray, a: DeviceArray, room: DeviceArray) -> None:
        """Copy the lower triangle between matrices in C order, through `room` for it."""
        n = out.shape[0]
        self._call("trttp", out.dtype, UPPER, n, a.pointer, n, room.pointer)
        self._call("tpttr", out.dtype, UPPER, n, room.pointer, out.pointer, n)

    def scale(self, vector: DeviceArray, factor: float) -> None:
        number = np.full(1, factor, vector.dtype)
        self._call("scal_v2_64", vector.dtype, vector.shape[0], number, vector.pointer, 1)


def _layout(a: DeviceArray) -> tuple[int, int]:
    """Return the operation that gives the transpose of its matrices, and the leading dimension."""
    (rows, columns), (down, across) = a.shape[-2:], a.strides[-2:]
    if (columns == 1 or across == 1) and (rows == 1 or down >= columns):
        return PLAIN, down if rows > 1 else columns
    if (rows == 1 or down == 1) and across >= rows:
        return TRANSPOSED, across
    raise Unsuited
