"""Loops that raise: the exception type and the writes made before it must match."""

import math

import numpy as np

from tests.conformance.casebook import case

N = 2000


def reals(seed, shape=N):
    return np.random.default_rng(seed).uniform(1.0, 9.0, shape)


def with_values(array, values):
    for position, value in values.items():
        array[position] = value
    return array


def read_only(array):
    array.flags.writeable = False
    return array


class OutOfStock(Exception):
    pass


def share(amount, people):
    return amount / people


@case(lambda: (with_values(reals(1), {1234: -1.0}), np.zeros(N)), loops="i", parallel=False)
def failed_assert_beside_a_sum(weights, squares):
    """An assert that fails in one iteration raises AssertionError and stops later stores."""
    total = 0.0
    for i in range(len(weights)):
        assert weights[i] > 0, "weights must be positive"
        squares[i] = weights[i] * weights[i]
        total += weights[i]
    return total


@case(lambda: (np.full(N, -1.0), 650), loops="i", parallel=False)
def zero_division_in_a_helper(out, centre):
    """Python numbers raise ZeroDivisionError, also from inside a called function."""
    for i in range(len(out)):
        out[i] = share(120.0, i - centre)


@case(lambda: (reals(2), reals(3, N - 450)), loops="i", parallel=False)
def updates_in_place_before_an_index_error(balance, fees):
    """Earlier iterations are applied exactly once, and the failing one only up to the fault."""
    for i in range(len(balance)):
        balance[i] *= 2.0
        balance[i] -= fees[i]


@case(
    lambda: (reals(4, (N, 4)), with_values(np.arange(N) % 4, {801: 4}), np.zeros(N)),
    loops="i",
    parallel=False,
)
def column_out_of_range_inside_the_buffer(table, column, out):
    """Each axis is checked on its own, even when the flat offset would be valid."""
    for i in range(len(column)):
        out[i] = table[i, column[i]]


@case(lambda: (with_values(reals(5), {990: -4.0}), np.zeros(N)), loops="i", parallel=False)
def earliest_fault_wins(source, out):
    """Of a ValueError and a later ZeroDivisionError on an earlier line, the first is raised."""
    for i in range(len(source)):
        scale = 1 / (i - 1000)
        out[i] = math.sqrt(source[i]) * scale


@case(lambda: (np.zeros(N, np.uint8),), loops="i", parallel=False)
def python_int_too_large_to_store(levels):
    """Storing a Python int that does not fit raises OverflowError instead of wrapping."""
    for i in range(len(levels)):
        levels[i] = i // 5


@case(
    lambda: (with_values(reals(6), {1500: np.nan}), np.zeros(N, np.int64)),
    loops="i",
    parallel=False,
)
def nan_has_no_integer(position, cell):
    """int of a NaN raises ValueError instead of giving an arbitrary number."""
    for i in range(len(position)):
        cell[i] = int(position[i] * 10)


@case(
    lambda: (with_values(reals(7), {300: 20.0}), np.zeros(N), read_only(np.zeros(N))),
    loops="i",
    parallel=False,
)
def store_to_a_read_only_array(source, copy, outliers):
    """A read-only array raises ValueError at the first store that is reached, not before."""
    for i in range(len(source)):
        copy[i] = source[i]
        if source[i] > 10.0:
            outliers[i] = source[i]


@case(lambda: (reals(8), np.zeros(N)), loops="i", parallel=False)
def name_that_no_iteration_binds(source, out):
    """A name bound only on a path never taken raises UnboundLocalError after the loop."""
    for i in range(len(source)):
        out[i] = source[i] + 1.0
        if source[i] < 0:
            culprit = i
    return culprit


@case(
    lambda: (with_values(np.full(N, 9), {444: 1, 1600: 0}), 3),
    loops="i",
    parallel=False,
)
def handler_sees_the_state_at_the_fault(stock, wanted):
    """A handler around the loop sees the exception, index and sum of the failing iteration."""
    shipped = 0
    try:
        for i in range(len(stock)):
            if stock[i] < wanted:
                raise OutOfStock(i, "short")
            stock[i] -= wanted
            shipped += wanted
    except OutOfStock as error:
        return error.args, i, shipped
    return None


@case(lambda: (np.zeros(N), np.zeros(N, np.int64)), loops="i", parallel=False)
def fault_handled_in_the_body(out, attempts):
    """An exception caught inside the body affects its own iteration only."""
    for i in range(len(out)):
        try:
            out[i] = 1.0 / (i % 13)
        except ZeroDivisionError:
            out[i] = -1.0
        finally:
            attempts[i] += 1


@case(lambda: (with_values(reals(9), {1100: 0.0}), np.zeros(N)), loops="i", parallel=False)
def error_state_turns_a_warning_into_a_fault(source, out):
    """Under np.errstate(divide="raise") a NumPy division by zero raises FloatingPointError."""
    with np.errstate(divide="raise"):
        for i in range(len(source)):
            out[i] = 1.0 / source[i]


@case(lambda: (reals(10), np.zeros(N)), loops="i")
def checks_that_never_fire(source, out):
    """A raise and an assert that are never reached do not keep the loop from running together."""
    for i in range(len(source)):
        if source[i] < 0:
            raise ValueError(f"negative value at {i}")
        assert source[i] < 100
        out[i] = math.sqrt(source[i])
