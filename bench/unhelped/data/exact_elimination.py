"""Gaussian elimination that looks numeric, on `Fraction`s."""

from fractions import Fraction


def work(matrix: list[list[Fraction]]) -> Fraction:
    n, determinant = len(matrix), Fraction(1)
    for k in range(n):
        determinant *= matrix[k][k]
        for i in range(k + 1, n):
            factor = matrix[i][k] / matrix[k][k]
            for j in range(k, n):
                matrix[i][j] -= factor * matrix[k][j]
    return determinant


def setup() -> tuple[list[list[Fraction]]]:
    return ([[Fraction(1, i + j + 1) for j in range(66)] for i in range(66)],)
