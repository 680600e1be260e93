"""Small loops of the kinds that the TSVC suite puts to vectorising compilers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.loops.suite import Array, Data, Program, register

PROGRAMS: list[Program] = []
pattern = partial(register, PROGRAMS)

N = 60
ROWS, COLUMNS = 7, 9
SIDE = 9

Build = Callable[[Data], tuple[Any, ...]]


def vectors(count: int, *scalars: float) -> Build:
    return lambda d: (*d.reals(count, N), *scalars)


def grids(count: int) -> Build:
    return lambda d: d.reals(count, ROWS, COLUMNS)


def squares(count: int) -> Build:
    return lambda d: d.reals(count, SIDE, SIDE)


def flat(count: int) -> Build:
    return lambda d: (*d.reals(count, ROWS * COLUMNS), ROWS, COLUMNS)


def views(*parts: slice) -> Build:
    def build(d: Data) -> tuple[Any, ...]:
        whole = d.real(100)
        return tuple(whole[part] for part in parts)

    return build


def sparse(d: Data) -> tuple[Any, ...]:
    """Where each of 40 rows starts, then the columns and the values."""
    starts = np.concatenate(([0], np.cumsum(d.integers(0, 5, 40))))
    return starts, d.integers(0, 40, int(starts[-1])), d.real(int(starts[-1]))


def planted(a: Array, value: float, *where: int) -> Array:
    a[where] = value
    return a


# Linear subscripts


@pattern(vectors(3, 1.5))
def scaled_sum(a: Array, b: Array, c: Array, scale: float) -> None:
    for i in range(len(a)):
        a[i] = b[i] + scale * c[i]


@pattern(vectors(2))
def odd_from_even(a: Array, b: Array) -> None:
    for i in range(1, len(a), 2):
        a[i] = a[i - 1] + b[i]


@pattern(vectors(2))
def coprime_strides(a: Array, b: Array) -> None:
    for i in range(len(a) // 4):
        a[2 * i] = a[4 * i + 1] * b[i]


@pattern(vectors(2))
def meeting_strides(a: Array, b: Array) -> None:
    for i in range(len(a) // 3):
        a[3 * i] = 0.5 * a[2 * i] + b[i]


@pattern(vectors(2))
def read_ahead(a: Array, b: Array) -> None:
    for i in range(len(a) - 1):
        a[i] = a[i + 1] + b[i]


@pattern(vectors(2))
def reversed_shift(a: Array, b: Array) -> None:
    for i in range(len(a) - 2, -1, -1):
        a[i + 1] = a[i] + b[i]


@pattern(vectors(2))
def reversed_copy(a: Array, b: Array) -> None:
    n = len(a)
    for i in range(n - 1, -1, -1):
        a[n - 1 - i] = b[i]


@pattern(vectors(2))
def upper_half_from_lower(a: Array, b: Array) -> None:
    half = len(a) // 2
    for i in range(half):
        a[i + half] = a[i] + b[i]


@pattern(vectors(2))
def first_element_to_the_rest(a: Array, b: Array) -> None:
    for i in range(1, len(a)):
        a[i] = a[0] + b[i]


@pattern(vectors(2, 3))
def symbolic_step(a: Array, b: Array, step: int) -> None:
    for i in range(0, len(a) - 1, step):
        a[i] = a[i + 1] + b[i]


@pattern(vectors(2, 3))
def symbolic_stride(a: Array, b: Array, stride: int) -> None:
    for i in range(len(a) // stride):
        a[i * stride] += b[i]


@pattern(vectors(2, 0))
def zero_stride(a: Array, b: Array, stride: int) -> None:
    for i in range(len(b)):
        a[i * stride] += b[i]


@pattern(vectors(2, 25, 30))
def distant_offset(a: Array, b: Array, count: int, offset: int) -> None:
    for i in range(count):
        a[i + offset] = a[i] * b[i]


@pattern(vectors(2, 50, 4))
def near_offset(a: Array, b: Array, count: int, offset: int) -> None:
    for i in range(count):
        a[i + offset] = 0.5 * a[i] + b[i]


@pattern(vectors(2))
def unrolled_by_three(a: Array, b: Array) -> None:
    for i in range(0, len(a) - 2, 3):
        a[i] += 2.0 * b[i]
        a[i + 1] += 2.0 * b[i + 1]
        a[i + 2] += 2.0 * b[i + 2]


@pattern(vectors(2))
def halved_subscript(a: Array, b: Array) -> None:
    for i in range(len(a)):
        a[i // 2] = b[i]


@pattern(vectors(2))
def square_subscript(a: Array, b: Array) -> None:
    for i in range(8):
        a[i * i] += b[i]


@pattern(vectors(2, 8))
def tiles(a: Array, b: Array, size: int) -> None:
    n = len(a)
    for start in range(0, n, size):
        for i in range(start, min(start + size, n)):
            a[i] += b[i]


# Flattened subscripts


@pattern(flat(2))
def flat_by_row(a: Array, b: Array, height: int, width: int) -> None:
    for y in range(height):
        for x in range(width):
            a[y * width + x] += b[y * width + x]


@pattern(flat(2))
def flat_by_column(a: Array, b: Array, height: int, width: int) -> None:
    for x in range(width):
        for y in range(height):
            a[y * width + x] += b[y * width + x]


@pattern(flat(2))
def flat_from_row_above(a: Array, b: Array, height: int, width: int) -> None:
    for y in range(1, height):
        for x in range(width):
            a[y * width + x] = 0.5 * a[(y - 1) * width + x] + b[y * width + x]


@pattern(flat(2))
def flat_overlapping_rows(a: Array, b: Array, height: int, width: int) -> None:
    for y in range(height):
        for x in range(width):
            a[y * (width - 2) + x] = 0.5 * a[y * (width - 2) + x] + b[y * width + x]


@pattern(flat(2))
def flat_transpose(a: Array, b: Array, height: int, width: int) -> None:
    for y in range(height):
        for x in range(width):
            a[x * height + y] = b[y * width + x]


@pattern(lambda d: (*d.reals(2, 60), 3, 4, 5))
def flat_volume(a: Array, b: Array, depth: int, height: int, width: int) -> None:
    for z in range(depth):
        for y in range(height):
            for x in range(width):
                a[(z * height + y) * width + x] *= b[(z * height + y) * width + x]


@pattern(lambda d: (*d.reals(2, 60), 3, 4, 5))
def flat_volume_by_column(a: Array, b: Array, depth: int, height: int, width: int) -> None:
    for x in range(width):
        for y in range(height):
            for z in range(1, depth):
                here = z * height * width + y * width + x
                a[here] = 0.5 * a[here - height * width] + b[here]


@pattern(grids(2))
def quotient_and_remainder(a: Array, b: Array) -> None:
    height, width = a.shape
    for i in range(height * width):
        a[i // width, i % width] += b[i // width, i % width]


@pattern(lambda d: (d.real(ROWS), d.real(ROWS * COLUMNS), COLUMNS))
def row_sums_by_quotient(sums: Array, a: Array, width: int) -> None:
    for i in range(len(a)):
        sums[i // width] += a[i]


# Triangles, diagonals and transposes


@pattern(squares(2))
def lower_triangle(a: Array, b: Array) -> None:
    for i in range(len(a)):
        for j in range(i + 1):
            a[i, j] += b[i, j]


@pattern(squares(2))
def mirror_triangle(a: Array, b: Array) -> None:
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = a[j, i] + b[i, j]


@pattern(squares(2))
def mirror_square(a: Array, b: Array) -> None:
    for i in range(len(a)):
        for j in range(len(a)):
            a[i, j] = 0.5 * a[j, i] + b[i, j]


@pattern(squares(1))
def transpose_in_place(a: Array) -> None:
    for i in range(len(a)):
        for j in range(i + 1, len(a)):
            a[i, j], a[j, i] = a[j, i], a[i, j]


@pattern(lambda d: (d.real(COLUMNS, ROWS), d.real(ROWS, COLUMNS)))
def transpose(a: Array, b: Array) -> None:
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            a[j, i] = b[i, j]


@pattern(lambda d: (d.real(45), d.real(SIDE, SIDE)))
def packed_triangle(packed: Array, a: Array) -> None:
    for i in range(len(a)):
        for j in range(i + 1):
            packed[i * (i + 1) // 2 + j] = a[i, j]


@pattern(lambda d: (d.real(45), d.real(SIDE, SIDE)))
def packed_triangle_by_counter(packed: Array, a: Array) -> None:
    k = 0
    for i in range(len(a)):
        for j in range(i + 1):
            packed[k] = a[i, j]
            k += 1


@pattern(lambda d: (d.real(SIDE), d.real(SIDE, SIDE)))
def eliminate_by_column(x: Array, a: Array) -> None:
    for j in range(len(x)):
        for i in range(j + 1, len(x)):
            x[i] -= a[i, j] * x[j]


@pattern(squares(2))
def diagonal(a: Array, b: Array) -> None:
    n = len(a)
    for i in range(n):
        a[i, i] += b[i, n - 1 - i]


@pattern(grids(2))
def from_upper_left(a: Array, b: Array) -> None:
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] = 0.5 * a[i - 1, j - 1] + b[i, j]


@pattern(grids(1))
def wavefront(a: Array) -> None:
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] = 0.5 * (a[i - 1, j] + a[i, j - 1])


@pattern(grids(1))
def wavefront_by_antidiagonal(a: Array) -> None:
    n, m = a.shape
    for total in range(2, n + m - 1):
        for i in range(max(1, total - m + 1), min(n, total)):
            a[i, total - i] = 0.5 * (a[i - 1, total - i] + a[i, total - i - 1])


# Subscripts that wrap


@pattern(vectors(2))
def negative_subscripts(a: Array, b: Array) -> None:
    for i in range(len(a)):
        a[-1 - i] += b[i]


@pattern(vectors(2))
def periodic_difference(a: Array, b: Array) -> None:
    for i in range(len(a)):
        a[i] = b[i] - b[i - 1]


@pattern(vectors(2))
def range_across_zero(a: Array, b: Array) -> None:
    for i in range(-20, 20):
        a[i] = 0.5 * a[i] + b[i + 20]


@pattern(vectors(2))
def range_wrapping_onto_itself(a: Array, b: Array) -> None:
    for i in range(-10, len(a)):
        a[i] = 0.5 * a[i] + b[abs(i)]


@pattern(vectors(2, 17))
def rotate(a: Array, b: Array, shift: int) -> None:
    n = len(a)
    for i in range(n):
        a[(i + shift) % n] = b[i]


@pattern(vectors(1, 17))
def rotate_in_place(a: Array, shift: int) -> None:
    n = len(a)
    for i in range(n):
        a[i] = a[(i + shift) % n]


@pattern(lambda d: (d.real(8), d.real(N)))
def ring_buffer(ring: Array, a: Array) -> None:
    for i in range(len(a)):
        ring[i % len(ring)] = a[i]


@pattern(vectors(1))
def red_black_line(a: Array) -> None:
    for colour in range(2):
        for i in range(1 + colour, len(a) - 1, 2):
            a[i] = 0.5 * (a[i - 1] + a[i + 1])


@pattern(grids(1))
def red_black_grid(a: Array) -> None:
    for colour in range(2):
        for i in range(1, a.shape[0] - 1):
            for j in range(1 + (i + colour) % 2, a.shape[1] - 1, 2):
                a[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


@pattern(grids(1))
def red_squares_by_test(a: Array) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            if (i + j) % 2 == 0:
                a[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


# Induction variables


@pattern(vectors(2))
def plain_induction(a: Array, b: Array) -> int:
    k = 0
    for i in range(len(a) // 2):
        a[k] = b[i]
        k += 2
    return k


@pattern(vectors(2, 3))
def falling_induction(a: Array, b: Array, step: int) -> None:
    k = len(a)
    for i in range(len(a) // step):
        k -= step
        a[k] += b[i]


@pattern(vectors(3))
def induction_in_both_branches(a: Array, b: Array, c: Array) -> None:
    k = -1
    for i in range(len(a)):
        if b[i] > 0.0:
            k += 1
            a[k] = b[i] + c[i]
        else:
            k += 1
            a[k] = b[i] - c[i]


@pattern(vectors(3))
def conditional_induction(a: Array, b: Array, c: Array) -> int:
    k = 0
    for i in range(len(a) // 2):
        a[k] = b[i]
        k += 1
        if c[i] > 0.0:
            a[k] = c[i]
            k += 1
    return k


@pattern(vectors(2))
def coupled_inductions(a: Array, b: Array) -> None:
    j = -1
    for i in range(len(a) // 2):
        k = j + 1
        a[i] = b[k]
        j = k + 1
        b[k] = a[i] + b[j]


@pattern(lambda d: (d.real(ROWS * COLUMNS), d.real(ROWS, COLUMNS)))
def nested_induction(a: Array, b: Array) -> None:
    k = 0
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            a[k] = 2.0 * b[i, j]
            k += 1


@pattern(vectors(2))
def second_order_induction(a: Array, b: Array) -> None:
    k = step = 0
    for i in range(10):
        step = step + 1
        k += step
        a[k] = b[i]


@pattern(vectors(2))
def real_induction(a: Array, b: Array) -> None:
    x = 0.0
    for i in range(len(a)):
        x += 0.125
        a[i] = x * b[i]


@pattern(vectors(1))
def doubling_stride(a: Array) -> None:
    gap = 1
    while gap < len(a):
        for i in range(0, len(a) - gap, 2 * gap):
            a[i] += a[i + gap]
        gap *= 2


@pattern(vectors(2))
def counted_while(a: Array, b: Array) -> None:
    i = 0
    while i < len(a):
        a[i] += b[i] * b[i]
        i += 1


@pattern(vectors(2))
def counted_while_recurrence(a: Array, b: Array) -> None:
    i = len(a) - 2
    while i >= 0:
        a[i] = 0.5 * a[i + 1] + b[i]
        i -= 1


@pattern(vectors(1))
def reverse_with_two_counters(a: Array) -> None:
    low, high = 0, len(a) - 1
    while low < high:
        a[low], a[high] = a[high], a[low]
        low += 1
        high -= 1


# Scalars that wrap around


@pattern(vectors(2))
def previous_value(a: Array, b: Array) -> None:
    previous = b[len(b) - 1]
    for i in range(len(a)):
        a[i] = 0.5 * (b[i] + previous)
        previous = b[i]


@pattern(vectors(2))
def previous_two_values(a: Array, b: Array) -> None:
    old = older = 0.0
    for i in range(len(a)):
        a[i] = (b[i] + old + older) / 3.0
        older = old
        old = b[i]


@pattern(vectors(2))
def previous_index(a: Array, b: Array) -> None:
    before = len(b) - 1
    for i in range(len(a)):
        a[i] = 0.5 * (b[i] + b[before])
        before = i


@pattern(vectors(2))
def hold_last_positive(a: Array, b: Array) -> None:
    held = 0.0
    for i in range(len(a)):
        if b[i] > 0.0:
            held = b[i]
        a[i] = held


# Helpers


def smooth_step(x: float) -> float:
    if x < 0.0:
        return 0.0
    return x * x * (3.0 - 2.0 * x)


def add_into(a: Array, i: int, x: float) -> None:
    a[i] += x


def neighbours(a: Array, i: int) -> float:
    total: float = a[i - 1] + a[i + 1]
    return total


def row_norm(a: Array, i: int) -> float:
    total = 0.0
    for j in range(a.shape[1]):
        total += a[i, j] * a[i, j]
    return math.sqrt(total)


def offset_of(y: int, x: int, width: int) -> int:
    return y * width + x


@pattern(vectors(2))
def scalar_helper(a: Array, b: Array) -> None:
    for i in range(len(a)):
        a[i] = smooth_step(b[i])


@pattern(vectors(2))
def helper_writes_own_element(a: Array, b: Array) -> None:
    for i in range(len(a)):
        add_into(a, i, b[i])


@pattern(vectors(2))
def helper_writes_shared_element(a: Array, b: Array) -> None:
    for i in range(len(a)):
        add_into(a, i % 4, b[i])


@pattern(vectors(2))
def helper_reads_other_array(a: Array, b: Array) -> None:
    for i in range(1, len(a) - 1):
        a[i] = 0.5 * neighbours(b, i)


@pattern(vectors(1))
def helper_reads_written_array(a: Array) -> None:
    for i in range(1, len(a) - 1):
        a[i] = 0.5 * neighbours(a, i)


@pattern(lambda d: (d.real(ROWS), d.real(ROWS, COLUMNS)))
def helper_with_loop(norms: Array, a: Array) -> None:
    for i in range(len(norms)):
        norms[i] = row_norm(a, i)


@pattern(flat(2))
def helper_computes_subscript(a: Array, b: Array, height: int, width: int) -> None:
    for y in range(height):
        for x in range(width):
            a[offset_of(y, x, width)] += b[offset_of(y, x, width)]


# Control flow


@pattern(vectors(3))
def three_branches(a: Array, b: Array, c: Array) -> None:
    for i in range(len(a)):
        if c[i] < -0.3:
            a[i] += b[i]
        elif c[i] < 0.3:
            b[i] = a[i] * c[i]
        else:
            a[i] = -c[i]


@pattern(vectors(2))
def skip_negative(a: Array, b: Array) -> None:
    for i in range(len(a)):
        if b[i] < 0.0:
            continue
        a[i] = math.sqrt(b[i])


@pattern(vectors(3))
def branches_pass_values_on(a: Array, b: Array, c: Array) -> None:
    for i in range(len(a) - 1):
        if b[i] < 0.0:
            c[i + 1] = a[i] * b[i]
        else:
            a[i] = c[i] + b[i]


@pattern(vectors(2))
def branch_on_previous_result(a: Array, b: Array) -> None:
    for i in range(1, len(a)):
        if a[i - 1] > 0.0:
            a[i] = b[i]


@pattern(vectors(2, 0))
def dependence_switched_off(a: Array, b: Array, smooth: int) -> None:
    for i in range(1, len(a)):
        a[i] = b[i] + (0.5 * a[i - 1] if smooth else 0.0)


@pattern(lambda d: (d.integers(1, 30, 40), np.zeros(40, np.int64)))
def uneven_inner_while(starts: Array, lengths: Array) -> None:
    for i in range(len(starts)):
        x = starts[i]
        count = 0
        while x != 1:
            x = x // 2 if x % 2 == 0 else 3 * x + 1
            count += 1
        lengths[i] = count


# Crossing thresholds and splitting the index set


@pattern(vectors(2))
def cross_the_middle(a: Array, b: Array) -> None:
    n = len(a)
    for i in range(n):
        a[i] = a[n - 1 - i] + b[i]


@pattern(vectors(2))
def stop_at_the_middle(a: Array, b: Array) -> None:
    n = len(a)
    for i in range(n // 2):
        a[i] = a[n - 1 - i] + b[i]


@pattern(vectors(2))
def overwrite_the_pivot(a: Array, b: Array) -> None:
    n = len(a)
    for i in range(n):
        a[i] = a[n // 2] + b[i]


@pattern(vectors(2, 20))
def split_at_threshold(a: Array, b: Array, threshold: int) -> None:
    for i in range(len(a)):
        if i < threshold:
            a[i] += b[i]
        else:
            a[i] -= b[i]


@pattern(vectors(2))
def boundary_cases(a: Array, b: Array) -> None:
    n = len(a)
    for i in range(n):
        if i == 0 or i == n - 1:
            a[i] = b[i]
        else:
            a[i] = b[i - 1] - 2.0 * b[i] + b[i + 1]


# Reordering, distribution, interchange and node splitting


@pattern(vectors(3))
def forward_dependence(a: Array, b: Array, c: Array) -> None:
    for i in range(1, len(a)):
        a[i] = c[i] * c[i]
        b[i] = a[i - 1] + c[i]


@pattern(vectors(3))
def backward_dependence(a: Array, b: Array, c: Array) -> None:
    for i in range(1, len(a) - 1):
        a[i] = b[i - 1] * c[i]
        b[i] = c[i + 1] - c[i]


@pattern(vectors(3))
def read_before_overwrite(a: Array, b: Array, c: Array) -> None:
    for i in range(len(a) - 1):
        a[i] *= c[i]
        b[i] += a[i + 1] * c[i]


@pattern(vectors(3))
def mutual_dependence(a: Array, b: Array, c: Array) -> None:
    for i in range(1, len(a)):
        a[i] = b[i - 1] * c[i]
        b[i] = a[i - 1] + c[i]


@pattern(vectors(3))
def map_beside_recurrence(a: Array, b: Array, c: Array) -> None:
    for i in range(1, len(a)):
        a[i] += c[i] * c[i]
        b[i] = 0.5 * b[i - 1] + a[i]


@pattern(vectors(3))
def map_beside_prefix_sum(a: Array, b: Array, c: Array) -> None:
    for i in range(1, len(a)):
        a[i] += c[i] * c[i]
        b[i] = b[i - 1] + a[i]


@pattern(lambda d: (*d.reals(2, ROWS), d.real(ROWS, COLUMNS)))
def imperfect_nest(x: Array, y: Array, a: Array) -> None:
    for i in range(1, len(x)):
        x[i] = y[i] * y[i]
        for j in range(a.shape[1]):
            a[i, j] += x[i - 1]


@pattern(lambda d: (d.real(ROWS), d.real(ROWS, COLUMNS)))
def imperfect_nest_with_feedback(x: Array, a: Array) -> None:
    for i in range(1, len(x)):
        x[i] = 0.5 * a[i - 1, 0]
        for j in range(a.shape[1]):
            a[i, j] += x[i]


@pattern(grids(2))
def recurrence_inside(a: Array, b: Array) -> None:
    for j in range(a.shape[1]):
        for i in range(1, a.shape[0]):
            a[i, j] = a[i - 1, j] * b[i, j] + 1.0


@pattern(grids(2))
def recurrence_outside(a: Array, b: Array) -> None:
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] = a[i - 1, j] * b[i, j] + 1.0


@pattern(grids(2))
def from_upper_right(a: Array, b: Array) -> None:
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1] - 1):
            a[i, j] = a[i - 1, j + 1] * b[i, j] + 1.0


@pattern(vectors(3))
def cycle_through_old_value(a: Array, b: Array, c: Array) -> None:
    for i in range(len(a) - 1):
        a[i] = b[i] * c[i]
        b[i] = a[i] * a[i + 1]


@pattern(vectors(3))
def overlapping_stores(a: Array, b: Array, c: Array) -> None:
    for i in range(len(a) - 1):
        a[i] = b[i] + c[i]
        a[i + 1] = b[i] * c[i]


# Expansion of scalars and arrays


@pattern(vectors(3))
def reused_temporary(a: Array, b: Array, c: Array) -> float:
    t = 0.0
    for i in range(len(a)):
        t = b[i] + c[i]
        a[i] = t * t
        t = b[i] - c[i]
        b[i] = t * a[i]
    return t


@pattern(lambda d: (*d.reals(2, N), d.real(2)))
def scratch_elements(a: Array, b: Array, scratch: Array) -> None:
    for i in range(len(a)):
        scratch[0] = a[i] + b[i]
        scratch[1] = a[i] - b[i]
        a[i] = scratch[0] * scratch[1]


@pattern(lambda d: (d.real(ROWS, COLUMNS), d.real(COLUMNS)))
def scratch_row(a: Array, row: Array) -> None:
    n, m = a.shape
    for i in range(n):
        for j in range(m):
            row[j] = a[i, j] * a[i, j]
        for j in range(m):
            a[i, j] = row[m - 1 - j]


@pattern(lambda d: (d.real(ROWS, COLUMNS), d.real(COLUMNS)))
def scratch_row_kept_from_before(a: Array, row: Array) -> None:
    n, m = a.shape
    for i in range(n):
        for j in range(m):
            a[i, j] -= 0.5 * row[j]
            row[j] = a[i, j]


# Arguments that share memory


@pattern(lambda d: (d.real(N),) * 2)
def same_array_twice(a: Array, b: Array) -> None:
    for i in range(len(a)):
        a[i] = 2.0 * b[i] + 1.0


@pattern(lambda d: (d.real(N),) * 2)
def same_array_twice_shifted(a: Array, b: Array) -> None:
    for i in range(1, len(a)):
        a[i] = 0.5 * b[i - 1] + 1.0


@pattern(views(slice(3, 63), slice(0, 60)))
def overlapping_views(a: Array, b: Array) -> None:
    for i in range(len(a)):
        a[i] = 0.5 * b[i] + 1.0


@pattern(views(slice(0, 50), slice(50, 100)))
def adjacent_views(a: Array, b: Array) -> None:
    for i in range(len(a)):
        a[i] = 0.5 * b[i] + 1.0


@pattern(views(slice(0, None, 2), slice(1, None, 2)))
def interleaved_views(a: Array, b: Array) -> None:
    for i in range(1, len(a)):
        a[i] = b[i - 1] + b[i]


@pattern(views(slice(None), slice(None, None, -1)))
def reversed_view(a: Array, b: Array) -> None:
    for i in range(len(a)):
        a[i] = 0.5 * b[i] + 1.0


# Reductions


@pattern(vectors(1))
def sum_of_elements(a: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i]
    return total


@pattern(vectors(2))
def dot_product(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total = total + a[i] * b[i]
    return total


@pattern(lambda d: (d.positive(N),))
def product(a: Array) -> float:
    result = 1.0
    for i in range(len(a)):
        result *= a[i]
    return result


@pattern(vectors(2))
def sum_in_two_statements(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        a[i] *= 2.0
        total += a[i]
        total -= b[i]
    return total


@pattern(vectors(1))
def minimum_by_call(a: Array) -> float:
    least: float = a[0]
    for i in range(1, len(a)):
        least = min(least, a[i])
    return least


@pattern(vectors(1))
def largest_magnitude_by_test(a: Array) -> float:
    largest = 0.0
    for i in range(len(a)):
        if abs(a[i]) > largest:
            largest = abs(a[i])
    return largest


@pattern(lambda d: (d.integers(0, 256, N) & 0x7E | 0x10,))
def bitwise_folds(a: Array) -> tuple[int, int, int]:
    common, either, parity = 255, 0, 0
    for i in range(len(a)):
        common &= a[i]
        either |= a[i]
        parity ^= a[i]
    return common, either, parity


@pattern(lambda d: (planted(d.real(N), 2.0, 41),))
def any_and_all(a: Array) -> tuple[bool, bool]:
    some, every = False, True
    for i in range(len(a)):
        some = some or a[i] > 1.5
        every = every and a[i] < 1.5
    return some, every


@pattern(vectors(1))
def flag_if_any(a: Array) -> bool:
    found = False
    for i in range(len(a)):
        if a[i] > 0.8:
            found = True
    return found


@pattern(vectors(1))
def argmax_with_value(a: Array) -> tuple[float, int]:
    best, where = a[0], 0
    for i in range(1, len(a)):
        if a[i] > best:
            best = a[i]
            where = i
    return best, where


@pattern(vectors(1))
def argmin_by_index(a: Array) -> int:
    k = 0
    for i in range(1, len(a)):
        if a[i] < a[k]:
            k = i
    return k


@pattern(grids(1))
def argmax_of_grid(a: Array) -> tuple[float, int, int]:
    best, row, column = a[0, 0], 0, 0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] > best:
                best = a[i, j]
                row = i
                column = j
    return best, row, column


@pattern(lambda d: (np.zeros(ROWS, np.int64), d.real(ROWS, COLUMNS)))
def argmin_of_each_row(where: Array, a: Array) -> None:
    for i in range(a.shape[0]):
        k = 0
        for j in range(1, a.shape[1]):
            if a[i, j] < a[i, k]:
                k = j
        where[i] = k


@pattern(vectors(1))
def conditional_sum_and_count(a: Array) -> tuple[float, int]:
    total, count = 0.0, 0
    for i in range(len(a)):
        if a[i] > 0.0:
            total += a[i]
            count += 1
    return total, count


@pattern(vectors(1))
def moments_and_range(a: Array) -> tuple[float, float, float, float]:
    first = second = 0.0
    low = high = a[0]
    for i in range(len(a)):
        x = a[i]
        first += x
        second += x * x
        low = min(low, x)
        high = max(high, x)
    return first, second, low, high


@pattern(vectors(1))
def last_negative(a: Array) -> int:
    where = -1
    for i in range(len(a)):
        if a[i] < 0.0:
            where = i
    return where


@pattern(grids(1))
def sum_of_grid(a: Array) -> float:
    total = 0.0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            total += a[i, j]
    return total


@pattern(lambda d: (d.real(COLUMNS), d.real(ROWS, COLUMNS)))
def column_sums(sums: Array, a: Array) -> None:
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            sums[j] += a[i, j]


@pattern(lambda d: (d.real(44), d.real(40), d.real(5)))
def convolution_by_scatter(out: Array, a: Array, taps: Array) -> None:
    for i in range(len(a)):
        for j in range(len(taps)):
            out[i + j] += a[i] * taps[j]


@pattern(vectors(1))
def running_mean(a: Array) -> float:
    mean = 0.0
    for i in range(len(a)):
        mean += (a[i] - mean) / (i + 1)
    return mean


@pattern(vectors(1))
def best_run(a: Array) -> float:
    best = run = 0.0
    for i in range(len(a)):
        run = max(run + a[i], 0.0)
        best = max(best, run)
    return best


# Histograms


@pattern(lambda d: (np.zeros(8, np.int64), d.real(N)))
def histogram(counts: Array, a: Array) -> None:
    for i in range(len(a)):
        counts[int((a[i] + 1.0) * 0.5 * len(counts))] += 1


@pattern(lambda d: (d.real(12), d.integers(0, 12, N), d.real(N)))
def scatter_add(sums: Array, keys: Array, a: Array) -> None:
    for i in range(len(a)):
        sums[keys[i]] += a[i]


@pattern(lambda d: (d.real(12), d.integers(0, 12, N), d.real(N)))
def scatter_maximum(peaks: Array, keys: Array, a: Array) -> None:
    for i in range(len(a)):
        peaks[keys[i]] = max(peaks[keys[i]], a[i])


@pattern(lambda d: (np.zeros(N, np.int64), np.zeros(12, np.int64), d.integers(0, 12, N)))
def rank_within_key(ranks: Array, counts: Array, keys: Array) -> None:
    for i in range(len(keys)):
        ranks[i] = counts[keys[i]]
        counts[keys[i]] += 1


# Prefix sums and packing


@pattern(vectors(2))
def prefix_sum_in_scalar(out: Array, a: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i]
        out[i] = total
    return total


@pattern(lambda d: (np.zeros(N, np.int64), d.integers(0, 9, N)))
def exclusive_prefix_sum(starts: Array, sizes: Array) -> int:
    total = 0
    for i in range(len(sizes)):
        starts[i] = total
        total += sizes[i]
    return total


@pattern(vectors(2))
def prefix_sum_in_array(out: Array, a: Array) -> None:
    out[0] = a[0]
    for i in range(1, len(a)):
        out[i] = out[i - 1] + a[i]


@pattern(grids(1))
def prefix_sums_of_rows(a: Array) -> None:
    for i in range(a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] += a[i, j - 1]


@pattern(vectors(2))
def running_maximum_in_scalar(out: Array, a: Array) -> None:
    peak = a[0]
    for i in range(len(a)):
        if a[i] > peak:
            peak = a[i]
        out[i] = peak


@pattern(vectors(2))
def running_maximum_in_array(out: Array, a: Array) -> None:
    out[0] = a[0]
    for i in range(1, len(a)):
        out[i] = max(out[i - 1], a[i])


@pattern(vectors(3))
def segmented_sum(out: Array, a: Array, marks: Array) -> None:
    total = 0.0
    for i in range(len(a)):
        if marks[i] > 0.6:
            total = 0.0
        total += a[i]
        out[i] = total


@pattern(vectors(2))
def pack(out: Array, a: Array) -> int:
    k = 0
    for i in range(len(a)):
        if a[i] > 0.0:
            out[k] = a[i]
            k += 1
    return k


@pattern(vectors(3))
def unpack(out: Array, a: Array, mask: Array) -> int:
    k = 0
    for i in range(len(out)):
        if mask[i] > 0.0:
            out[i] = a[k]
            k += 1
    return k


@pattern(lambda d: (d.real(ROWS * COLUMNS), d.real(ROWS, COLUMNS)))
def pack_grid(out: Array, a: Array) -> int:
    k = 0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] > 0.0:
                out[k] = a[i, j]
                k += 1
    return k


@pattern(vectors(1))
def pack_in_place(a: Array) -> int:
    k = 0
    for i in range(len(a)):
        if a[i] > 0.0:
            a[k] = a[i]
            k += 1
    return k


# Recurrences


@pattern(vectors(3))
def first_order_recurrence(a: Array, b: Array, c: Array) -> None:
    for i in range(1, len(a)):
        a[i] = a[i - 1] * b[i] + c[i]


@pattern(vectors(2))
def second_order_recurrence(a: Array, b: Array) -> None:
    for i in range(2, len(a)):
        a[i] = 0.5 * a[i - 1] - 0.25 * a[i - 2] + b[i]


@pattern(vectors(1, 0.75))
def horner(coefficients: Array, x: float) -> float:
    value = 0.0
    for i in range(len(coefficients)):
        value = value * x + coefficients[i]
    return value


@pattern(lambda d: (np.zeros(N, np.int64), 12345))
def congruential_generator(out: Array, state: int) -> int:
    for i in range(len(out)):
        state = (state * 75 + 74) % 65537
        out[i] = state
    return state


# Searches


@pattern(lambda d: (planted(d.real(N), 2.0, 43), 1.5))
def first_above(a: Array, limit: float) -> int:
    for i in range(len(a)):
        if a[i] > limit:
            return i
    return -1


@pattern(lambda d: (planted(d.positive(N), -1.0, 47),))
def first_negative_by_while(a: Array) -> int:
    i = 0
    while i < len(a) and a[i] >= 0.0:
        i += 1
    return i


@pattern(lambda d: (planted(d.real(ROWS, COLUMNS), 2.0, 5, 3), 1.5))
def first_above_in_grid(a: Array, limit: float) -> tuple[int, int]:
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] > limit:
                return i, j
    return -1, -1


@pattern(lambda d: (d.real(N), planted(d.positive(N), -1.0, 45)))
def update_until_negative(a: Array, b: Array) -> None:
    for i in range(len(a)):
        if b[i] < 0.0:
            break
        a[i] += b[i]


@pattern(lambda d: (d.positive(N), 40.0))
def spend_until_budget(costs: Array, budget: float) -> int:
    spent, bought = 0.0, 0
    for i in range(len(costs)):
        spent += costs[i]
        if spent > budget:
            break
        bought = i + 1
    return bought


@pattern(lambda d: (np.zeros(40, np.int64), np.sort(d.real(N)), d.real(40)))
def binary_searches(out: Array, table: Array, keys: Array) -> None:
    for i in range(len(keys)):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < keys[i]:
                low = middle + 1
            else:
                high = middle
        out[i] = low


# Indirect subscripts


@pattern(lambda d: (*d.reals(2, N), d.integers(0, N, N)))
def gather(a: Array, b: Array, index: Array) -> None:
    for i in range(len(a)):
        a[i] += b[index[i]]


@pattern(lambda d: (d.real(N), d.permutation(N)))
def gather_in_place(a: Array, index: Array) -> None:
    for i in range(len(a)):
        a[i] = 0.5 * a[index[i]]


@pattern(lambda d: (*d.reals(2, N), d.permutation(N)))
def scatter_through_permutation(a: Array, b: Array, index: Array) -> None:
    for i in range(len(a)):
        a[index[i]] = b[i]


@pattern(lambda d: (*d.reals(2, N), d.permutation(N)))
def update_through_permutation(a: Array, b: Array, index: Array) -> None:
    for i in range(len(a)):
        a[index[i]] = 0.5 * a[index[i]] + b[i]


@pattern(lambda d: (*d.reals(2, N), d.integers(0, N, N)))
def scatter_with_duplicates(a: Array, b: Array, index: Array) -> None:
    for i in range(len(a)):
        a[index[i]] = b[i]


@pattern(lambda d: (*d.reals(2, N), d.integers(0, N, N)))
def update_with_duplicates(a: Array, b: Array, index: Array) -> None:
    for i in range(len(a)):
        a[index[i]] = 0.5 * a[index[i]] + b[i]


@pattern(lambda d: (d.real(N), d.permutation(N)))
def follow_links(a: Array, links: Array) -> float:
    at, total = 0, 0.0
    for _ in range(len(a)):
        total += a[at]
        at = links[at]
    return total


@pattern(lambda d: (*sparse(d), *d.reals(2, 40)))
def csr_product(starts: Array, columns: Array, values: Array, x: Array, y: Array) -> None:
    for i in range(len(y)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total


@pattern(lambda d: (*sparse(d), *d.reals(2, 40)))
def csr_transposed_product(
    starts: Array, columns: Array, values: Array, x: Array, y: Array
) -> None:
    for i in range(len(x)):
        for k in range(starts[i], starts[i + 1]):
            y[columns[k]] += values[k] * x[i]


@pattern(lambda d: (*sparse(d)[::2], d.real(40)))
def csr_scale_rows(starts: Array, values: Array, scales: Array) -> None:
    for i in range(len(scales)):
        for k in range(starts[i], starts[i + 1]):
            values[k] *= scales[i]
