"""Ranges, exits from loops, and names that live before and after a loop."""

import numpy as np

from tests.conformance.casebook import case

N = 2000
GAIN = 1


def reals(seed):
    return np.random.default_rng(seed).uniform(-1.0, 1.0, N)


def integers(seed, low, high):
    return np.random.default_rng(seed).integers(low, high, N)


def with_values(array, values):
    for position, value in values.items():
        array[position] = value
    return array


def amplified(sample):
    return sample * GAIN


def adder(amount):
    def add(value):
        return value + amount

    return add


@case(lambda: (reals(1), np.zeros(N), N - 2, 4, -3), loops="i")
def step_known_only_at_run_time(source, out, start, stop, step):
    """A negative step that arrives as an argument and does not divide the span."""
    for i in range(start, stop, step):
        out[i] = source[i] + i


@case(lambda: (reals(2), np.zeros(N)), loops="i")
def names_after_the_loop(source, out):
    """The loop variable and a temporary keep the values and types of the last iteration."""
    for i in range(3, len(source), 7):
        doubled = source[i] * 2
        out[i] = doubled
    return i, doubled


@case(lambda: (reals(3), 900, 100), loops="i", parallel=False)
def empty_range_changes_nothing(source, start, stop):
    """With no iterations the loop variable is untouched and the sum is still a Python int."""
    i = -7
    total = 0
    for i in range(start, stop):
        total += source[i]
    return i, total


@case(lambda: (np.zeros(N, np.int64), N), loops="i")
def rebinding_the_variable_and_the_bound(out, count):
    """Assigning to the loop variable or to the bound does not alter the iterations."""
    for i in range(count):
        slot = i
        i += 5
        count = i * 2
        out[slot] = i + count
    return i, count


@case(lambda: (integers(4, 2, 900), np.zeros(N, np.int64)), loops="i")
def inner_break_continue_and_else(numbers, factor):
    """break and else belong to the inner loop, whose variable is read afterwards."""
    for i in range(len(numbers)):
        if numbers[i] % 2 == 0:
            continue
        for divisor in range(3, 16, 2):
            if numbers[i] % divisor == 0:
                break
        else:
            factor[i] = -divisor
            continue
        factor[i] = divisor


@case(
    lambda: (with_values(reals(5), {700: 9.0, 1001: 8.0, 1900: 7.0}), np.zeros(N, np.bool_)),
    loops="i",
    parallel=False,
)
def return_at_the_first_hit(source, visited):
    """The earliest hit is returned and no later iteration leaves a trace."""
    for i in range(len(source)):
        visited[i] = True
        if source[i] > 5.0:
            return i, source[i]
    return -1, 0.0


@case(lambda: (with_values(integers(6, 1, 50), {640: 0, 1500: 0}),), loops="i", parallel=False)
def break_skips_the_else(codes):
    """A break ends the updates and the sum at the terminator and skips the else clause."""
    total = 0
    for i in range(len(codes)):
        if codes[i] == 0:
            break
        codes[i] += 100
        total += 1
    else:
        total = -1
    return i, total


@case(lambda: (reals(7), np.zeros(N, np.int64)), loops="i")
def short_circuit_guards(height, out):
    """and, or, chained comparisons and conditional expressions skip operands that would raise."""
    n = len(height)
    for i in range(n):
        rising = i + 1 < n and height[i + 1] > height[i]
        rare = i == 0 or 5000 // i > 40
        inside = 0 < i % 4 <= 6 // (i % 4)
        out[i] = (1 if rising else 0) + 2 * rare + 4 * inside + (800 // i if i else 0) * 8


@case(lambda: (integers(8, -2, 3), integers(9, -2, 3), np.zeros((N, 2), np.int64)), loops="i")
def and_or_give_an_operand(chosen, default, out):
    """and and or evaluate to one of their operands, not to a bool."""
    for i in range(len(chosen)):
        out[i, 0] = chosen[i] or default[i] or 99
        out[i, 1] = chosen[i] and default[i] * 10


@case(lambda: (integers(10, -50, 50), np.zeros((3, N))), loops="i")
def global_changed_between_passes(samples, out):
    """A helper sees each new value, and each new type, of a module global."""
    global GAIN
    for row, gain in enumerate((2, 5, 0.25)):
        GAIN = gain
        for i in range(len(samples)):
            out[row, i] = amplified(samples[i])


@case(lambda: (reals(11), (adder(1.0), adder(-40.0))), loops="i")
def closures_that_share_their_code(values, stages):
    """Two closures made by one factory each use their own captured value."""
    for stage in stages:
        for i in range(len(values)):
            values[i] = stage(values[i]) * 0.5


@case(
    lambda: (with_values(reals(12), {15: 3.0, 420: 6.0, 777: 5.0, 1290: 7.0, 1633: 4.0}),),
    loops="i",
)
def last_conditional_assignment(source):
    """Names assigned in only a few iterations end with the latest of those assignments."""
    where = -1
    what = 0.0
    for i in range(len(source)):
        if source[i] > 2.0:
            where = i
            what = source[i]
    return where, what


@case(lambda: (reals(13), reals(14), np.zeros(N + 1)))
def enumerate_over_a_zip(left, right, out):
    """zip stops with its shorter input and enumerate honours its start."""
    for position, (x, y) in enumerate(zip(left, right[:-300]), 1):
        out[position] = x - y
    return position
