"""Random numbers for parallel loops, with the same bits in CPython and on every device.

There is no state. A number is a function of a `seed`, the `index` of an item such as a particle,
and which `draw` for that item it is. So the iterations of a loop may run in any order.
"""

# The compiler inlines these functions. Their constants are literals, since a global would become
# an argument of the kernel. Importing liftgpu imports this module, so it does without NumPy.

from __future__ import annotations

import functools
import importlib
import math
import operator
from collections.abc import Callable
from typing import Any, SupportsFloat, SupportsIndex, TypeVar, cast

from liftgpu.packing.standin import StandIn

__all__ = ["integers", "normal", "uniform"]

_F = TypeVar("_F", bound=Callable[..., Any])


def uniform(
    seed: SupportsIndex,
    index: SupportsIndex,
    low: SupportsFloat = 0.0,
    high: SupportsFloat = 1.0,
    *,
    draw: SupportsIndex = 0,
) -> float:
    """A float from `low` up to `high`, which is left out unless the two are equal."""
    start, stop = _finite(low, "low"), _finite(high, "high")
    width = _finite(stop - start, "high - low")
    _require(width >= 0.0, "high - low", "zero or more", width)
    x = start + width * _fractions(seed, index, draw, 0)[0]
    return x if x < stop else start  # it may have been rounded up


def normal(
    seed: SupportsIndex,
    index: SupportsIndex,
    mean: SupportsFloat = 0.0,
    sd: SupportsFloat = 1.0,
    *,
    draw: SupportsIndex = 0,
) -> float:
    """A float from the normal distribution with that mean and standard deviation."""
    centre, spread = _finite(mean, "mean"), _finite(sd, "sd")
    _require(spread >= 0.0, "sd", "zero or more", spread)
    # Box and Muller's method. A sine over half a turn is distributed as one over a whole turn.
    u, v = _fractions(seed, index, draw, 1)
    radius = math.sqrt(-2.0 * _log(1.0 - u))
    return centre + spread * (radius * _sin(3.141592653589793 * (v - 0.5)))


def integers(
    seed: SupportsIndex,
    index: SupportsIndex,
    low: SupportsIndex,
    high: SupportsIndex,
    *,
    draw: SupportsIndex = 0,
) -> int:
    """An int from `low` up to `high`, which is left out."""
    return _between(seed, index, draw, low, high)


def _finite(x: SupportsFloat, name: str) -> float:
    _require(math.isfinite(x), name, "finite", x)
    return float(x)


# Math libraries differ in their last bits, and arithmetic does not.


def _log(x: float) -> float:
    """From 2 ** -63 to 1, by the series of atanh."""
    fraction, power = x, 0.0
    for k in range(6):  # unlike `math.frexp`, this vectorises
        step = 32 >> k
        scaled = fraction * (1 << step)
        if scaled < 1.4142135623730951:
            fraction, power = scaled, power - step
    s = (fraction - 1.0) / (fraction + 1.0)
    z = s * s
    rest = 1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19))))
    rest = 1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * rest)))
    return 0.6931471805599453 * power + 2.0 * (s + s * z * rest)


def _sin(x: float) -> float:
    """Within a quarter of a turn from zero, by its Taylor series."""
    z = x * x
    rest = 1 / 355687428096000 - z * (1 / 121645100408832000 - z * (1 / 51090942171709440000))
    rest = 1 / 39916800 - z * (1 / 6227020800 - z * (1 / 1307674368000 - z * rest))
    rest = 1 / 6 - z * (1 / 120 - z * (1 / 5040 - z * (1 / 362880 - z * rest)))
    return x - x * z * rest


# CPython is quickest with its own long ints, and a kernel with unsigned words.


class _Twofold(StandIn):
    """A function for CPython. A kernel gets the one of that name in `random_recipes`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    @functools.cached_property
    def _original(self) -> Any:
        recipes = importlib.import_module("liftgpu.random_recipes")
        return getattr(recipes, self._function.__name__.removeprefix("_"))


def _with_recipe(function: _F) -> _F:
    return cast(_F, _Twofold(function))


@_with_recipe
def _require(holds: bool, name: str, quality: str, value: Any) -> None:
    if not holds:
        raise ValueError(f"{name} must be {quality}, not {value}")


@_with_recipe
def _fractions(seed: Any, index: Any, draw: Any, stream: int) -> tuple[float, float]:
    """Two multiples of 2 ** -53, from 0 up to 1."""
    first, second = _block(seed, index, draw, stream)
    return (first >> 11) * 2.0**-53, (second >> 11) * 2.0**-53


@_with_recipe
def _between(seed: Any, index: Any, draw: Any, low: Any, high: Any) -> int:
    """Scaled from all 128 bits, so that no value is favoured by more than a part in 2 ** 64."""
    start, stop = _integer(low, "low"), _integer(high, "high")
    if not -(2**63) <= start < stop <= 2**63:
        rule = "low < high" if start >= stop else "-2**63 <= low and high <= 2**63"
        raise ValueError(f"integers needs {rule}, but low is {start} and high is {stop}")
    first, second = _block(seed, index, draw, 2)
    return start + ((first << 64 | second) * (stop - start) >> 128)


def _block(seed: Any, index: Any, draw: Any, stream: int) -> tuple[int, int]:
    """Each public function has its own `stream`, which is the top byte of the counter."""
    key, item, turn = _word(seed, "seed"), _word(index, "index"), _integer(draw, "draw")
    if not 0 <= turn < 2**56:
        raise ValueError(f"draw must be from 0 to 2**56 - 1, not {turn}")
    return _philox(key, item, stream << 56 | turn)


def _philox(key: int, first: int, second: int) -> tuple[int, int]:
    """Philox 4x32-10. The key and each half of the counter and result hold two words, low first."""
    k0, k1 = key & 0xFFFFFFFF, key >> 32
    c0, c1, c2, c3 = first & 0xFFFFFFFF, first >> 32, second & 0xFFFFFFFF, second >> 32
    for _ in range(10):
        p, q = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c2 = (q >> 32 ^ c1 ^ k0) & 0xFFFFFFFF, (p >> 32 ^ c3 ^ k1) & 0xFFFFFFFF
        c1, c3 = q, p  # like the key, they are cut to 32 bits where they are used
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return (c1 & 0xFFFFFFFF) << 32 | c0, (c3 & 0xFFFFFFFF) << 32 | c2


def _word(value: Any, name: str) -> int:
    n = _integer(value, name)
    if not -(2**63) <= n < 2**64:
        raise ValueError(f"{name} must fit in 64 bits, as {name} % 2**64 does, but is {n}")
    return n & 0xFFFFFFFFFFFFFFFF


def _integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__!r}") from None
