"""Recipes for the functions that `scipy.special` has in Python, around its ufuncs and NumPy's."""

from __future__ import annotations

import importlib
import math
import operator
from typing import Annotated, Any

import numpy as np

from liftgpu.specialise.library.numerics.declaration import fault_if, require, stands_for
from liftgpu.specialise.library.numerics.parameters import FLOATS, Flag, array, number

special: Any = importlib.import_module("scipy.special")

Count = Annotated[Any, number({int, np.int64})]
CountOrDouble = Annotated[Any, number({int, np.int64, float, np.float64})]
Logarithms = Annotated[Any, array(FLOATS)]


@stands_for(special.comb, overhead=10)
def comb(N: CountOrDouble, k: CountOrDouble, *, exact: Flag = False) -> Any:
    if not exact:
        return special.binom(N, k) if 0 <= k <= N else np.float64(0)
    N, k = operator.index(N), operator.index(k)
    return math.comb(N, k) if 0 <= k <= N else 0


@stands_for(special.factorial, overhead=23)
def factorial(n: Count, exact: Flag = False) -> Any:
    fault_if(n < 0)
    return math.factorial(n) if exact else special.gamma(n + 1)


def _shift(a: Any) -> Any:
    """Return the largest element, by which the others are shifted so that none overflows."""
    largest = a.dtype.type(-np.inf)
    for x in a.flat:
        largest = np.maximum(largest, x)
    require(np.isfinite(largest))
    return largest


@stands_for(special.logsumexp, overhead=190, approximate=True)
def logsumexp(a: Logarithms) -> Any:
    """The largest terms are kept apart, so that the others keep their digits."""
    shift, ties, rest = _shift(a), 0, np.float64(0)
    for x in a.flat:
        ties += int(x == shift)
        rest += 0.0 if x == shift else np.exp(x - shift)
    return a.dtype.type(np.log1p(rest / ties) + np.log(ties) + shift)


@stands_for(special.softmax, overhead=28, approximate=True)
def softmax(x: Logarithms) -> Any:
    powers = np.exp(x - _shift(x))
    return powers / np.sum(powers)
