"""The methods of `random.Random` that cannot be inlined from the library. Each draws as it does."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from liftgpu.specialise.library.streams.draws import draw, require
from liftgpu.specialise.library.streams.sampling import add_if_new, empty_set, first_above


def seed(generator: Any, number: int) -> None:
    draw(generator, "python seed", abs(number))
    generator.gauss_next = None


def spare(cell: Any) -> Any:
    """Return the `gauss_next` of a generator that the iteration has made. A NaN stands for None."""
    return None if math.isnan(cell[0]) else float(cell[0])


def put_by(cell: Any, number: Any) -> None:
    require(number is None or not math.isnan(number))
    cell[0] = math.nan if number is None else number


def random(generator: Any, /) -> Any:
    return draw(generator, "uniform")


def getrandbits(generator: Any, count: Any, /) -> Any:
    count = operator.index(count)
    require((count >= 0) & (count < 64))
    return draw(generator, "bits", count)


def below(generator: Any, n: Any) -> Any:
    require(n > 0)
    return draw(generator, "python index", operator.index(n) - 1)


def randrange(generator: Any, start: Any, stop: Any, step: Any) -> Any:
    start = operator.index(start)
    if stop is None:
        if step is not None:
            raise TypeError
        return below(generator, start)
    width = operator.index(stop) - start
    if step is None:
        return start + below(generator, width)
    step = operator.index(step)
    return start + step * below(generator, -(-width // step))


def choices(
    generator: Any, population: Any, weights: Any = None, *, cum_weights: Any = None, k: Any = 1
) -> Any:
    n = len(population)
    if weights is None and cum_weights is None:
        return [population[math.floor(random(generator) * n)] for _ in range(k)]
    if weights is not None and cum_weights is not None:
        raise TypeError
    totals = cum_weights if weights is None else _running_totals(weights)
    total = totals[-1] + 0.0
    if len(totals) != n or not 0.0 < total < math.inf:
        raise ValueError
    return [population[first_above(totals, random(generator) * total, n - 1)] for _ in range(k)]


def _running_totals(weights: Any) -> Any:
    totals = list(weights)
    for k in range(1, len(totals)):
        totals[k] = totals[k - 1] + totals[k]
    return totals


def sample(generator: Any, population: Any, k: int) -> Any:
    """`random` has two ways, and takes the one for which it needs less memory."""
    n = len(population)
    if not 0 <= k <= n:
        raise ValueError
    places = np.empty(k, np.int64)
    if n <= 21 + (_power_of_four(3 * k) if k > 5 else 0):
        left = np.arange(min(n, 21 + 12 * k))  # which is `n`, but bounds it for a vast range
        for i in range(k):
            j = below(generator, n - i)
            places[i], left[j] = left[j], left[n - i - 1]
    else:
        taken = empty_set(k)
        for i in range(k):
            places[i] = below(generator, n)
            while not add_if_new(taken, places[i]):
                places[i] = below(generator, n)
    return [population[places[i]] for i in range(k)]


def _power_of_four(least: int) -> int:
    power = 4
    while power < least:
        power *= 4
    return power
