"""Reductions, aliases and loops whose iterations may or may not be independent."""

import numpy as np

from tests.conformance.casebook import case

N = 4000


def reals(seed, shape=N):
    return np.random.default_rng(seed).uniform(0.0, 1.0, shape)


def integers(seed, low, high, shape=N):
    return np.random.default_rng(seed).integers(low, high, shape)


def twice(array):
    return array, array


def shifted_views():
    buffer = integers(11, 0, 100)
    return buffer[:-3], buffer[3:], buffer


@case(lambda: (reals(1), 1000), loops="i")
def conditional_count_from_nonzero(scores, passed):
    """The starting value of a guarded sum or product is counted once, not once per thread."""
    parity = -3
    for i in range(len(scores)):
        if scores[i] >= 0.4:
            passed += 1
            parity *= -1
    return passed, parity


@case(lambda: (integers(2, 0, 90), integers(3, 0, 90)), loops="i")
def subtracting_reductions(income, spending):
    """Sums written out with minus signs and with the accumulator in the middle."""
    balance = 500
    net = 7
    for i in range(len(income)):
        balance = balance - spending[i]
        net = income[i] + net - spending[i]
    return balance, net


@case(lambda: (reals(4), np.zeros(N, np.int64)), loops="i", parallel=False)
def counter_read_inside_the_loop(demand, ticket):
    """A counter whose running value is stored is not a plain reduction."""
    issued = 100
    for i in range(len(demand)):
        if demand[i] > 0.5:
            issued += 1
            ticket[i] = issued
    return issued


@case(lambda: (integers(5, 0, 256),), loops="i", parallel=False)
def updates_that_only_look_like_reductions(data):
    """Mixing operators on an accumulator, or subtracting it, makes the order matter."""
    digest = 1
    swing = 0
    for i in range(len(data)):
        digest *= 31
        digest += data[i]
        swing = data[i] - swing
    return digest, swing


@case(lambda: (integers(6, 0, 40).astype(np.float64),), loops="i")
def first_of_equal_maxima(votes):
    """A hand-written argmax with a strict comparison keeps the earliest of many ties."""
    best = -1.0
    winner = -1
    for i in range(len(votes)):
        if votes[i] > best:
            best = votes[i]
            winner = i
    return winner, best


@case(lambda: (reals(7, (1500, 6)), np.ones(6)), loops="i", rtol=1e-12)
def column_totals(readings, totals):
    """Every iteration adds into the same few array elements."""
    for i in range(readings.shape[0]):
        for channel in range(readings.shape[1]):
            totals[channel] += readings[i, channel]


@case(lambda: (integers(8, -8, 8), np.arange(8, dtype=np.uint8)), loops="i")
def histogram_with_wrapping_bins(keys, counts):
    """Colliding increments through positive and negative indices into uint8 counters."""
    for i in range(len(keys)):
        counts[keys[i]] += 1


@case(lambda: (reals(9), np.zeros(N), np.zeros(N)), loops="i")
def second_loop_reads_the_neighbours(source, energy, slope):
    """Two loops over one range cannot be fused when the second reads ahead."""
    n = len(source)
    for i in range(n):
        energy[i] = source[i] * source[i]
    for i in range(n):
        slope[i] = energy[(i + 1) % n] - energy[i]


@case(lambda: (integers(10, 0, 3, (1000, 7)), np.zeros(1000, np.int64)), loops="i")
def fresh_scratch_in_each_iteration(ballots, margin):
    """A list built in the body is private to its iteration and starts anew each time."""
    for i in range(ballots.shape[0]):
        tally = [0, 0, 0]
        for k in range(ballots.shape[1]):
            tally[ballots[i, k]] += 1
        margin[i] = tally[0] - tally[2]


@case(lambda: (reals(12, (1500, 3)), np.zeros(3), np.zeros(1500)), loops="i", parallel=False)
def scratch_shared_by_all_iterations(points, scratch, out):
    """One work array is overwritten by every iteration and keeps the last one's values."""
    for i in range(points.shape[0]):
        for axis in range(3):
            scratch[axis] = points[i, axis] - 0.5
        out[i] = scratch[0] * scratch[1] - scratch[2]


@case(lambda: (reals(13), np.zeros(2 * N + 1)), loops="i", parallel=False)
def stores_overlap_at_the_seams(tiles, strip):
    """Neighbouring iterations store to one element, and the later iteration must win."""
    for i in range(len(tiles)):
        strip[2 * i] = tiles[i]
        strip[2 * i + 1] = 0.5
        strip[2 * i + 2] = -tiles[i]


@case(lambda: (reals(14),), loops="i")
def odd_cells_from_even_cells(line):
    """Reads and writes of one array are provably disjoint because of the step."""
    for i in range(1, len(line) - 1, 2):
        line[i] = 0.5 * (line[i - 1] + line[i + 1])


@case(lambda: twice(reals(15)), loops="i", parallel=False)
def one_array_passed_twice(source, target):
    """An out-of-place stencil becomes a recurrence when both arguments are one array."""
    for i in range(1, len(source) - 1):
        target[i] = source[i - 1] * 0.75 + source[i + 1] * 0.25


@case(shifted_views, loops="i", parallel=False)
def overlapping_views(source, target, buffer):
    """An elementwise loop becomes a recurrence over two shifted views of one buffer."""
    for i in range(len(source)):
        target[i] = source[i] + 1


@case(lambda: (integers(16, -300, 300), np.zeros(300, np.int64)), loops="i", parallel=False)
def scatter_with_duplicates(slots, owner):
    """When scattered stores collide, the last iteration wins."""
    for i in range(len(slots)):
        owner[slots[i]] = i


@case(lambda: (np.random.default_rng(17).permutation(N), reals(18), np.zeros(N)), loops="i")
def scatter_through_a_permutation(order, source, out):
    """Scattered stores are independent when the indices turn out to be distinct."""
    for i in range(len(order)):
        out[order[i]] = source[i]


@case(lambda: (reals(19, (12, 600)),))
def only_the_inner_loop_is_independent(cost):
    """Each row needs the finished row above it, so only the columns may run together."""
    rows, columns = cost.shape
    for row in range(1, rows):
        for column in range(1, columns - 1):
            cost[row, column] += min(cost[row - 1, column - 1], cost[row - 1, column + 1])
