"""Recipes for least squares and polynomials.

NumPy solves by a singular value decomposition, which also serves where the rank is not full. These
use a QR decomposition by modified Gram-Schmidt, and fault wherever the rank is in doubt.
"""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from liftgpu.specialise.library.numerics.declaration import (
    decline,
    fault_if,
    if_read,
    limit_order,
    require,
    stands_for,
)
from liftgpu.specialise.library.numerics.linear_systems import (
    as_columns,
    back_substitute,
    check_condition,
    check_scale,
    identity,
    result_dtype,
    rounded,
)
from liftgpu.specialise.library.numerics.parameters import (
    Flag,
    Integer,
    Matrix,
    OptionalInteger,
    OptionalReal,
    OptionalVector,
    RealOrArray,
    Vector,
    VectorOrMatrix,
    constant,
)


def _dot(rows: Any, first: int, second: int) -> Any:
    total = np.float64(0)
    for k in range(rows.shape[1]):
        total += rows[first, k] * rows[second, k]
    return total


def _remove(q: Any, k: int, rows: Any, j: int) -> Any:
    """Take from row `j` its part along the unit vector `q[k]`, and return that part's length."""
    length = np.float64(0)
    for i in range(q.shape[1]):
        length += q[k, i] * rows[j, i]
    for i in range(q.shape[1]):
        rows[j, i] -= length * q[k, i]
    return length


def _normalise(rows: Any, k: int) -> Any:
    """Scale a row to a unit vector, and return the length that it had."""
    length = np.sqrt(_dot(rows, k, k))
    check_scale(length)
    for i in range(rows.shape[1]):
        rows[k, i] /= length
    return length


def _least_squares(q: Any, sides: Any, x: Any, rcond: Any) -> tuple[Any, Any]:
    """Store the solutions in the columns of `x`, and return the factor R and its inverse.

    The rows of `q` are the matrix's columns. Those of `sides` are the right sides, and are left
    with the residuals.
    """
    n = len(q)
    require(0 < n <= q.shape[1] and len(sides) > 0)
    r = np.zeros((n, n))
    for k in range(n):
        r[k, k] = _normalise(q, k)
        for j in range(k + 1, n):
            r[k, j] = _remove(q, k, q, j)
        for j in range(len(sides)):
            x[k, j] = _remove(q, k, sides, j)
    inverse = identity(n, np.float64)
    back_substitute(r, inverse)
    condition_number = np.linalg.norm(r) * np.linalg.norm(inverse)  # which it does not exceed
    check_condition(condition_number)
    require(condition_number * rcond < 0.5)
    back_substitute(r, x)
    return r, inverse


def _transposed(a: Any, rows: int) -> Any:
    """Copy the columns of an array that has to have so many rows."""
    fault_if(len(a) != rows)
    copy = np.empty((a.shape[1] if a.ndim == 2 else 1, rows))
    for j in range(len(copy)):
        for i in range(rows):
            copy[j, i] = a[i, j] if a.ndim == 2 else a[i]
    return copy


def _squared_residuals(sides: Any, unknowns: int) -> Any:
    """NumPy gives none for a square system."""
    sums = np.empty(len(sides) if sides.shape[1] > unknowns else 0)
    for j in range(len(sums)):
        sums[j] = _dot(sides, j, j)
    return sums


def _singular_values(r: Any) -> Any:
    """Rotate pairs of rows until all are orthogonal, by Jacobi's method. Their lengths result."""
    n = len(r)
    rows = _transposed(r, n)
    for _ in range(30):
        is_done = True
        for p in range(n):
            for q in range(p + 1, n):
                first, second, mixed = _dot(rows, p, p), _dot(rows, q, q), _dot(rows, p, q)
                if abs(mixed) > 1e-15 * np.sqrt(first) * np.sqrt(second):
                    _rotate(rows, p, q, (second - first) / (2 * mixed))
                    is_done = False
        if is_done:
            break
    values = np.empty(n)
    for k in range(n):
        length = np.sqrt(_dot(rows, k, k))
        for j in range(k):  # an insertion, largest first
            if values[j] < length:
                values[j], length = length, values[j]
        values[k] = length
    return values


def _rotate(rows: Any, p: int, q: int, cotangent: Any) -> None:
    """Rotate two rows by half of the angle that has this cotangent."""
    tangent = np.copysign(1.0, cotangent) / (abs(cotangent) + np.hypot(1.0, cotangent))
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    for k in range(rows.shape[1]):
        first, second = rows[p, k], rows[q, k]
        rows[p, k] = cosine * (first - tangent * second)
        rows[q, k] = cosine * (second + tangent * first)


@stands_for(np.linalg.lstsq, overhead=33, approximate=True)
def lstsq(a: Matrix, b: VectorOrMatrix, rcond: OptionalReal = None) -> Any:
    m, n = a.shape
    limit_order("lstsq", n, 12)
    dtype, sides, x = result_dtype(a, b), _transposed(b, m), np.empty((n, *b.shape[1:]))
    cutoff = np.finfo(np.float64).eps * m if rcond is None else rcond
    r, _ = _least_squares(_transposed(a, m), sides, as_columns(x), cutoff)
    residuals, values = _squared_residuals(sides, n), if_read(_singular_values, r)
    return rounded(x, dtype), rounded(residuals, dtype), np.int32(n), rounded(values, dtype)


@stands_for(np.polyfit, overhead=60, approximate=True)
def polyfit(
    x: Vector,
    y: VectorOrMatrix,
    deg: Integer,
    rcond: OptionalReal = None,
    full: Flag = False,
    w: OptionalVector = None,
    cov: Annotated[Any, constant(False, True, "unscaled")] = False,
) -> Any:
    """As in NumPy, each column of powers is scaled to a length of 1."""
    m, n = len(x), int(deg) + 1
    limit_order("polyfit", n, 12)
    fault_if(n < 1 or (w is not None and len(w) != m))
    powers, sides = np.empty((n, m)), _transposed(y, m)
    for i in range(m):
        power = np.float64(1)
        for k in range(n - 1, -1, -1):
            powers[k, i] = power if w is None else power * w[i]
            power *= x[i]
        if w is not None:
            for j in range(len(sides)):  # in the precision of `y`, as NumPy does
                sides[j, i] = result_dtype(y, y).type(sides[j, i] * w[i])
    scales, squares = np.empty(n), np.empty(len(sides))
    for k in range(n):
        scales[k] = _normalise(powers, k)
    for j in range(len(sides)):
        squares[j] = _dot(sides, j, j)
    cutoff = m * np.finfo(result_dtype(x, x)).eps if rcond is None else rcond
    coefficients = np.empty((n, *y.shape[1:]))
    columns = as_columns(coefficients)
    r, inverse = _least_squares(powers, sides, columns, cutoff)
    for j in range(len(sides)):
        # The slope of flat data is only a rounding error, which programs test or divide by.
        fault_if(abs(columns[0, j]) < 1e-13 * np.sqrt(squares[j] * _dot(inverse, 0, 0)))
        for k in range(n):
            columns[k, j] /= scales[k]
    if full:
        residuals = _squared_residuals(sides, n)
        return coefficients, residuals, np.int32(n), if_read(_singular_values, r), cutoff
    if not cov:
        return coefficients
    if y.ndim == 2:
        decline("`polyfit` of several columns with `cov`")
    fault_if(cov is True and m <= n)
    variance = _dot(sides, 0, 0) / (m - n) if cov is True else 1.0
    return coefficients, _covariance(inverse, scales, variance)


def _covariance(inverse: Any, scales: Any, variance: Any) -> Any:
    n = len(scales)
    matrix = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            matrix[i, j] = _dot(inverse, i, j) / (scales[i] * scales[j]) * variance
    return matrix


@stands_for(np.vander, overhead=10)
def vander(x: Vector, N: OptionalInteger = None, increasing: Flag = False) -> Any:
    n = len(x) if N is None else int(N)
    powers = np.empty((len(x), n), np.result_type(x, np.int64))
    for i in range(len(x)):
        power = powers.dtype.type(1)
        for k in range(n):
            power = power * x[i] if k else power
            powers[i, k if increasing else n - 1 - k] = power
    return powers


@stands_for(np.polyval, overhead=14)
def polyval(p: Vector, x: RealOrArray) -> Any:
    if np.ndim(x) == 0:
        value = type(x)(0) * x + p[0]
        for k in range(1, len(p)):
            value = value * x + p[k]
        return value
    values = np.zeros_like(x) * x + p[0]
    for k in range(1, len(p)):
        values[...] = values * x + p[k]
    return values
