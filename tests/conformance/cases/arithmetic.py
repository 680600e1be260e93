"""Scalar arithmetic where Python, NumPy 2 and machine instructions disagree."""

import math

import numpy as np

from tests.conformance.casebook import case

N = 2000


def reals(seed, low=-1.0, high=1.0, dtype=np.float64):
    return np.random.default_rng(seed).uniform(low, high, N).astype(dtype)


def integers(seed, low, high, dtype=np.int64):
    return np.random.default_rng(seed).integers(low, high, N, dtype=dtype)


def picks(seed, values, dtype=np.float64):
    return np.random.default_rng(seed).choice(np.array(values, dtype), N)


def table(columns, dtype=np.float64):
    return np.zeros((N, columns), dtype)


@case(
    lambda: (
        integers(1, -500, 500, np.int32),
        picks(2, [-9, -4, -1, 2, 7], np.int32),
        table(4, np.int64),
    ),
    loops="i",
)
def floor_division_signs(offset, pitch, out):
    """Quotients round down and remainders take the divisor's sign, in NumPy and Python ints."""
    for i in range(len(offset)):
        out[i, 0] = offset[i] // pitch[i]
        out[i, 1] = offset[i] % pitch[i]
        out[i, 2] = (i - 1000) // 8
        out[i, 3] = (i - 1000) % -6


@case(
    lambda: (
        picks(3, [-(2**63), -17, 0, 5, 2**63 - 1], np.int64),
        picks(4, [-1, 0, 3], np.int64),
        table(2, np.int64),
        np.zeros(N),
    ),
    loops="i",
)
def numpy_division_never_raises(top, bottom, whole, ratio):
    """NumPy scalars divide by zero, and the lowest int64 by -1, without raising or trapping."""
    for i in range(len(top)):
        whole[i, 0] = top[i] // bottom[i]
        whole[i, 1] = top[i] % bottom[i]
        ratio[i] = top[i] / bottom[i]


@case(lambda: (reals(5, dtype=np.float32), 0.1, np.float64(0.1), table(3)), loops="i")
def float32_with_python_float(level, weak, strong, out):
    """A Python float or int leaves a float32 as float32, but a float64 scalar widens it."""
    for i in range(len(level)):
        out[i, 0] = level[i] * weak + 0.3
        out[i, 1] = level[i] * strong + 0.3
        out[i, 2] = level[i] * i


@case(
    lambda: (integers(6, 0, 256, np.uint8), integers(7, 0, 256, np.uint8), table(4, np.int64)),
    loops="i",
)
def uint8_wraps_before_it_is_stored(left, right, out):
    """Arithmetic on uint8 wraps at every step, however wide the destination is."""
    for i in range(len(left)):
        out[i, 0] = (left[i] + right[i]) // 2
        out[i, 1] = abs(left[i] - right[i])
        out[i, 2] = left[i] * 3 > 200
        out[i, 3] = (int(left[i]) + int(right[i])) // 2


@case(
    lambda: (integers(8, 2**63, 2**63 + 900, np.uint64), 37, np.zeros(N, np.uint64)),
    loops="i",
)
def uint64_with_python_int(ticks, delay, due):
    """A uint64 combined with a Python int stays an exact uint64, with no detour through float."""
    late = 0
    for i in range(len(ticks)):
        due[i] = ticks[i] + delay
        if ticks[i] + delay > ticks[0]:
            late += 1
    return late


@case(lambda: (reals(9), reals(10), table(3)), loops="i")
def each_operation_rounds_once(x, y, out):
    """No fused multiply-add, no reassociation and no multiplying by a reciprocal."""
    for i in range(len(x)):
        out[i, 0] = x[i] * y[i] - x[i] / 3.0
        out[i, 1] = (x[i] + 1e9) - 1e9
        out[i, 2] = x[i] * x[i] + y[i] * y[i]


@case(lambda: (np.arange(-N // 2, N // 2) * 0.25, table(4, np.int64)), loops="i")
def round_half_even(price, out):
    """round sends ties to the even neighbour and, like int, floor and ceil, returns an int."""
    total = 0
    for i in range(len(price)):
        out[i, 0] = round(price[i])
        out[i, 1] = int(price[i])
        out[i, 2] = math.floor(price[i])
        out[i, 3] = math.ceil(price[i])
        total += round(price[i])
    return total


@case(
    lambda: (
        picks(11, [np.nan, 0.0, -0.0, 1.5, -np.inf]),
        picks(12, [np.nan, 0.0, -0.0, -2.5, np.inf]),
        table(3),
    ),
    loops="i",
)
def min_and_max_with_nan(first, second, out):
    """Built-in min and max keep their first argument when it is NaN or ties; np.maximum differs."""
    for i in range(len(first)):
        out[i, 0] = max(first[i], second[i])
        out[i, 1] = min(first[i], second[i])
        out[i, 2] = np.maximum(first[i], second[i] + 1.0)


@case(lambda: (reals(13), np.zeros(N)), loops="i", parallel=False)
def negative_integer_exponent(mantissa, out):
    """A Python int raised to a negative int is a float, not zero."""
    for i in range(len(mantissa)):
        out[i] = mantissa[i] * 2 ** (i % 9 - 4)


@case(lambda: (1_900_000_000, np.zeros(N, np.int64)), loops="i")
def index_arithmetic_beyond_32_bits(first, serials):
    """Python ints built from the loop variable may outgrow 32 bits and 53 bits."""
    for i in range(len(serials)):
        number = first + i
        serials[i] = number * number + number % 97


@case(lambda: (2**61 - 1, np.zeros(N, np.int64)), loops="i", parallel=False)
def intermediate_beyond_64_bits(modulus, out):
    """A Python int product outgrows 64 bits in late iterations only, before it is reduced."""
    for i in range(len(out)):
        seed = i * 2_000_003
        out[i] = seed * seed % modulus


@case(lambda: (integers(14, -999, 999), integers(15, 0, 80), table(3, np.int64)), loops="i")
def shifts_past_the_width(word, count, out):
    """Shifting by the word size or more gives zero or the sign; the count is never masked."""
    for i in range(len(word)):
        out[i, 0] = word[i] << count[i]
        out[i, 1] = word[i] >> count[i]
        out[i, 2] = (i - 1000) >> (i % 80)


@case(
    lambda: (integers(16, 0, 256, np.uint8), reals(17, 0.0, 1.0, np.float32)),
    loops="i",
    rtol=1e-5,
)
def accumulator_takes_the_element_type(octets, weights):
    """Sums that start as Python numbers end as a wrapped uint8, a Python int and a float32."""
    checksum = 0
    exact = 0
    mass = 0.0
    for i in range(len(octets)):
        checksum += octets[i]
        exact += int(octets[i])
        mass += weights[i]
    return checksum, exact, mass


@case(lambda: (reals(18, dtype=np.float32), np.zeros(N)), loops="i")
def branch_decides_the_precision(signal, out):
    """A variable is a float32 on one path and a Python float on the other."""
    for i in range(len(signal)):
        value = signal[i]
        if value < 0:
            value = 0.7
        out[i] = value / 3 + 0.1


@case(lambda: (reals(19), reals(20), table(4, np.int64)), loops="i")
def two_kinds_of_bool(x, y, out):
    """Adding NumPy bools is a logical or, while adding Python bools counts."""
    for i in range(len(x)):
        out[i, 0] = (x[i] > 0) + (y[i] > 0)
        out[i, 1] = (float(x[i]) > 0) + (float(y[i]) > 0)
        out[i, 2] = ~(x[i] > 0)
        out[i, 3] = (x[i] > 0) + 1


@case(lambda: (reals(21, 0.0, 4.0, np.float32), table(3)), loops="i")
def math_widens_and_numpy_does_not(area, out):
    """math.sqrt of a float32 is a double, np.sqrt stays single, and subnormals are kept."""
    for i in range(len(area)):
        out[i, 0] = math.sqrt(area[i])
        out[i, 1] = np.sqrt(area[i])
        out[i, 2] = area[i] * 1e-30 * 1e-11
