"""NVIDIA's libraries for the emulated GPU: what their manuals say of each function, in NumPy."""

import ctypes
import re

import numpy as np
from numpy.lib.stride_tricks import as_strided

DTYPES = {"S": "f", "D": "d", "C": "F", "Z": "D"}


def vector(dtype, pointer, count, step=1):
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * (((count - 1) * step + 1) * size)).from_address(pointer)
    return np.frombuffer(memory, dtype)[::step]


def matrix(dtype, pointer, rows, columns, leading, is_transposed=False):
    """Return it as stored by columns, and then transposed if that is asked."""
    if is_transposed:
        return matrix(dtype, pointer, columns, rows, leading).T
    assert leading >= rows
    flat = vector(dtype, pointer, (columns - 1) * leading + rows)
    return as_strided(flat, (rows, columns), (flat.itemsize, leading * flat.itemsize))


class Libraries:
    def __init__(self):
        self.called = []
        self._plans = []

    def __call__(self, function, *arguments):
        self.called.append(function)
        if function.startswith("cufft"):
            getattr(self, re.sub("[CZ]2[CZ]", "", function))(*arguments)
        elif typed := re.fullmatch(
            r"(?:cublas|cusolverDn)([SDCZ])(?!reate|et)(.*?)(_v2)?(_64)?", function
        ):
            getattr(self, typed[2])(DTYPES[typed[1]], *arguments[1:])

    def gemmStridedBatched(self, t, turn_a, turn_b, m, n, k, alpha, *operands):
        a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count = operands
        assert (alpha.dtype, alpha, beta) == (t, 1, 0)
        for offset in range(0, count * alpha.itemsize, alpha.itemsize):
            left = matrix(t, a + offset * step_a, m, k, lda, turn_a)
            right = matrix(t, b + offset * step_b, k, n, ldb, turn_b)
            matrix(t, c + offset * step_c, m, n, ldc)[...] = left @ right

    def geam(self, t, turn, _, m, n, alpha, a, lda, beta, b, ldb, c, ldc):
        assert (alpha, beta) == (1, 0)
        matrix(t, c, m, n, ldc)[...] = matrix(t, a, m, n, lda, turn)

    def copy(self, t, n, x, step_x, y, step_y):
        vector(t, y, n, step_y)[...] = vector(t, x, n, step_x)

    def scal(self, t, n, alpha, x, step):
        vector(t, x, n, step)[...] *= alpha

    def trttp(self, t, is_upper, n, a, lda, packed):
        assert is_upper
        vector(t, packed, n * (n + 1) // 2)[...] = matrix(t, a, n, n, lda).T[np.tril_indices(n)]

    def tpttr(self, t, is_upper, n, packed, a, lda):
        assert is_upper
        matrix(t, a, n, n, lda).T[np.tril_indices(n)] = vector(t, packed, n * (n + 1) // 2)

    def getrf_bufferSize(self, t, m, n, a, lda, size):
        size[...] = n

    potrf_bufferSize = getrf_bufferSize

    def getrf(self, t, m, n, a, lda, workspace, pivots, info):
        a, pivots, info = matrix(t, a, m, n, lda), vector("i4", pivots, n), vector("i4", info, 1)
        info[0] = 0
        for k in range(n):
            pivots[k] = (p := k + np.argmax(abs(a[k:, k]))) + 1
            a[[k, p]] = a[[p, k]]
            if not a[k, k]:
                info[0] = k + 1
                return
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])

    def getrs(self, t, turn, n, count, a, lda, pivots, b, ldb, info):
        assert not turn
        a, b = matrix(t, a, n, n, lda), matrix(t, b, n, count, ldb)
        for k, p in enumerate(vector("i4", pivots, n) - 1):
            b[[k, p]] = b[[p, k]]
        b[...] = np.linalg.solve(np.triu(a), np.linalg.solve(np.tril(a, -1) + np.eye(n), b))

    def potrf(self, t, is_upper, n, a, lda, workspace, size, info):
        assert is_upper
        a, info = matrix(t, a, n, n, lda), vector("i4", info, 1)
        try:
            a[...], info[0] = np.tril(a, -1) + np.linalg.cholesky(a, upper=True), 0
        except np.linalg.LinAlgError:
            info[0] = 1

    def cufftPlanMany(self, plan, rank, lengths, *layouts_type_and_count):
        *_, code, count = layouts_type_and_count
        plan[...] = len(self._plans)
        self._plans.append(({0x29: "F", 0x69: "D"}[code], (count, *lengths[:rank])))

    def cufftDestroy(self, plan):
        self._plans[plan] = None

    def cufftExec(self, plan, source, target, sign):
        t, shape = self._plans[plan]
        a, out = (vector(t, x, np.prod(shape)).reshape(shape) for x in (source, target))
        transform, norm = (np.fft.fftn, "backward") if sign < 0 else (np.fft.ifftn, "forward")
        out[...] = transform(a, axes=range(1, a.ndim), norm=norm)
