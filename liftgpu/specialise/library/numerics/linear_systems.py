"""Recipes for small square matrices, by Gaussian elimination with partial pivoting.

Like NumPy they work in double precision, whatever the dtype. LAPACK rounds in another order, so a
matrix is a fault if it is ill-conditioned enough for that to matter.
"""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from liftgpu.specialise.library.numerics.declaration import (
    fault_if,
    limit_order,
    require,
    stands_for,
)
from liftgpu.specialise.library.numerics.parameters import COMPLEX, REALS, Matrix, array

Square = Annotated[Any, array(REALS | COMPLEX, 2)]
RightSide = Annotated[Any, array(REALS | COMPLEX, 1, 2)]

_SlogdetResult = type(np.linalg.slogdet([[1.0]]))


def check_condition(condition_number: Any) -> None:
    """Up to this bound, two stable algorithms agree in about nine digits or more."""
    require(condition_number < 1e7)


def check_scale(size: Any) -> None:
    """Fault for a pivot that is zero or a NaN, or whose square might be out of range."""
    require(1e-140 < size < 1e140)


def check_finite(a: Any) -> None:
    for x in a.flat:
        require(np.isfinite(x))


def result_dtype(a: Any, b: Any) -> Any:
    """Return the dtype that `np.linalg` gives, for which any integer counts as a double."""
    return np.result_type(_inexact(a.dtype), _inexact(b.dtype))


def _inexact(dtype: Any) -> Any:
    return dtype if dtype.kind == "f" or dtype.kind == "c" else np.float64


def rounded(a: Any, dtype: Any) -> Any:
    """Convert a result that was worked out in double precision."""
    return np.asarray(a, dtype)


def _size(x: Any) -> Any:
    return abs(x.real) + abs(x.imag) if np.iscomplexobj(x) else abs(x)


def _order(function: str, a: Any) -> int:
    n = len(a)
    limit_order(function, n, 32)
    fault_if(a.shape[1] != n or n == 0)
    return n


def _factorise(function: str, a: Any, dtype: Any) -> tuple[Any, Any]:
    """Return the factors L and U in one matrix, and the row that each step swapped with its own."""
    n = _order(function, a)
    lu, swaps = np.empty((n, n), np.result_type(dtype, np.float64)), np.empty(n, np.intp)
    for i in range(n):
        for j in range(n):
            lu[i, j] = a[i, j]
    for k in range(n):
        row, largest = k, _size(lu[k, k])
        for i in range(k + 1, n):
            if _size(lu[i, k]) > largest:
                row, largest = i, _size(lu[i, k])
        check_scale(largest)
        swaps[k] = row
        _swap_rows(lu, k, row)
        reciprocal = 1 / lu[k, k]
        for i in range(k + 1, n):
            lu[i, k] = factor = lu[i, k] * reciprocal
            for j in range(k + 1, n):
                lu[i, j] -= factor * lu[k, j]
    _check_factors(lu)
    return lu, swaps


def _swap_rows(a: Any, first: int, second: int) -> None:
    for j in range(a.shape[1]):
        a[first, j], a[second, j] = a[second, j], a[first, j]


def _check_factors(lu: Any) -> None:
    """Estimate the condition number, in a way that the units of the unknowns do not affect.

    Rounding perturbs the matrix by a small multiple of |L| |U|. So this solves for a right side of
    that size, whose signs are chosen one by one to make the solution grow.
    """
    n = len(lu)
    scales, sums, x = np.zeros(n), np.zeros(n), np.empty(n, lu.dtype)
    for j in range(n):
        for i in range(j + 1):
            scales[j] += _size(lu[i, j])
        unit = 1 / scales[j]
        for i in range(j + 1):
            sums[i] += _size(lu[i, j]) * unit
    for i in range(n):
        total, error = lu.dtype.type(0), sums[i]
        for j in range(i):
            total -= lu[i, j] * x[j]
            error += _size(lu[i, j]) * sums[j]
        x[i] = _enlarged(total, error)
    for i in range(n - 1, -1, -1):
        total = lu.dtype.type(0)
        for j in range(i + 1, n):
            total -= lu[i, j] * x[j]
        x[i] = _enlarged(total, _size(x[i])) / lu[i, i]
        check_condition(_size(x[i]) * scales[i])


def _enlarged(x: Any, amount: Any) -> Any:
    return x + np.copysign(amount, x.real)


def _substitute(lu: Any, swaps: Any, x: Any) -> None:
    """Replace each column of `x` by the solution for that right side."""
    n, columns = len(lu), x.shape[1]
    for k in range(n):
        _swap_rows(x, k, swaps[k])
    for i in range(n):
        for k in range(i):
            for j in range(columns):
                x[i, j] -= lu[i, k] * x[k, j]
    back_substitute(lu, x)


def back_substitute(upper: Any, x: Any) -> None:
    """Do the same for the triangle on and above a matrix's diagonal."""
    n, columns = x.shape
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            for j in range(columns):
                x[i, j] -= upper[i, k] * x[k, j]
        for j in range(columns):
            x[i, j] /= upper[i, i]
    check_finite(x)


def identity(n: int, dtype: Any) -> Any:
    """Unlike that of `np.eye`, it has memory at once."""
    matrix = np.zeros((n, n), dtype)
    for k in range(n):
        matrix[k, k] = 1
    return matrix


def as_columns(a: Any) -> Any:
    return a if a.ndim == 2 else a[:, None]


@stands_for(np.linalg.solve, overhead=14, approximate=True)
def solve(a: Square, b: RightSide) -> Any:
    dtype = result_dtype(a, b)
    lu, swaps = _factorise("solve", a, dtype)
    fault_if(len(b) != len(a))
    x = np.empty((len(a), *b.shape[1:]), lu.dtype)
    x[...] = b
    _substitute(lu, swaps, as_columns(x))
    return rounded(x, dtype)


@stands_for(np.linalg.inv, overhead=13, approximate=True)
def inv(a: Square) -> Any:
    dtype = result_dtype(a, a)
    lu, swaps = _factorise("inv", a, dtype)
    x = identity(len(a), lu.dtype)
    _substitute(lu, swaps, x)
    return rounded(x, dtype)


def _sign_and_logarithm(function: str, a: Any) -> tuple[Any, Any]:
    lu, swaps = _factorise(function, a, result_dtype(a, a))
    sign, logarithm = lu.dtype.type(1), np.float64(0)
    for k in range(len(lu)):
        size = abs(lu[k, k])
        sign *= (lu[k, k] if swaps[k] == k else -lu[k, k]) / size
        logarithm += np.log(size)
    return sign, logarithm


@stands_for(np.linalg.det, overhead=8, approximate=True)
def det(a: Square) -> Any:
    """NumPy too goes by way of the logarithm."""
    kind = result_dtype(a, a).type
    if _order("det", a) and not a.any():  # as for a flat part of an image
        return kind(0)
    sign, logarithm = _sign_and_logarithm("det", a)
    require(abs(logarithm) < 700)
    return kind(sign * np.exp(logarithm))


@stands_for(np.linalg.slogdet, overhead=12, approximate=True)
def slogdet(a: Square) -> Any:
    kind = result_dtype(a, a).type
    sign, logarithm = _sign_and_logarithm("slogdet", a)
    return _SlogdetResult(kind(sign), kind(logarithm).real)


@stands_for(np.linalg.cholesky, overhead=12, approximate=True)
def cholesky(a: Matrix, /) -> Any:
    """It reads only the lower triangle."""
    n = _order("cholesky", a)
    lower = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            rest = np.float64(a[i, j])
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = rest / lower[j, j]
            else:
                check_scale(rest)
                check_condition(a[i, i] / rest)
                lower[i, i] = np.sqrt(rest)
    return rounded(lower, result_dtype(a, a))
