"""Three classic kernels as work-groups. `groups.cu` has the same algorithms in CUDA C."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu import groups, items

Array = NDArray[Any]


def tiled_product(a: Array, b: Array, c: Array, side: int = 16) -> None:
    rows, inner = a.shape
    columns = b.shape[1]
    for gy in groups((rows + side - 1) // side):
        for gx in groups((columns + side - 1) // side):
            left, right = np.empty((side, side), a.dtype), np.empty((side, side), b.dtype)
            total = np.zeros((side, side), c.dtype)
            for start in range(0, inner, side):
                for y in items(side):
                    for x in items(side):
                        i, j = gy * side + y, gx * side + x
                        left[y, x] = a[i, start + x] if i < rows and start + x < inner else 0
                        right[y, x] = b[start + y, j] if start + y < inner and j < columns else 0
                for y in items(side):
                    for x in items(side):
                        for k in range(side):
                            total[y, x] += left[y, k] * right[k, x]
            for y in items(side):
                for x in items(side):
                    i, j = gy * side + y, gx * side + x
                    if i < rows and j < columns:
                        c[i, j] = total[y, x]


def tree_sums(a: Array, sums: Array, size: int = 256) -> None:
    for g in groups((len(a) + size - 1) // size):
        part = np.empty(size, a.dtype)
        for t in items(size):
            i = g * size + t
            part[t] = a[i] if i < len(a) else 0
        gap = size // 2
        while gap > 0:
            for t in items(size):
                if t < gap:
                    part[t] += part[t + gap]
            gap //= 2
        sums[g] = part[0]


def tiled_transpose(a: Array, out: Array, side: int = 32, height: int = 8) -> None:
    rows, columns = a.shape
    for gy in groups((rows + side - 1) // side):
        for gx in groups((columns + side - 1) // side):
            tile = np.empty((side, side + 1), a.dtype)  # so that a column meets every bank
            for y in items(height):
                for x in items(side):
                    for k in range(0, side, height):
                        i, j = gy * side + y + k, gx * side + x
                        if i < rows and j < columns:
                            tile[y + k, x] = a[i, j]
            for y in items(height):
                for x in items(side):
                    for k in range(0, side, height):
                        i, j = gy * side + x, gx * side + y + k
                        if i < rows and j < columns:
                            out[j, i] = tile[x, y + k]
