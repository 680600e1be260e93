"""Functions of `scipy.special` in terms of those that every device has.

Each gets and gives a double, and stands for the ufunc that has its name.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from liftgpu.specialise.library.numerics.declaration import fault_if, require


def erf(x: Any) -> Any:
    return math.erf(x)


def erfc(x: Any) -> Any:
    """SciPy gives 0 from where `exp(-x * x)` is beyond the reciprocal of the largest double."""
    return 0.0 if x > 26.641747557046326 else math.erfc(x)


def ndtr(x: Any) -> Any:
    return 0.5 * erfc(-x * math.sqrt(0.5))


def log_ndtr(x: Any) -> Any:
    if x > -1:
        return np.log1p(-ndtr(-x))
    if x > -30:
        return np.log(ndtr(x))
    u = 1 / (x * x)  # for the asymptotic series
    series = u * (-1 + u * (3 + u * (-15 + u * (105 + u * (-945 + u * 10395)))))
    return -0.5 * x * x - np.log(-x * math.sqrt(2 * math.pi)) + np.log1p(series)


def _deviate(centre: Any, tail: Any) -> Any:
    """Return the `x` that has these parts of a normal distribution from 0 to it, and beyond it.

    They add up to a half, and the smaller has the more digits. A guess is improved twice by
    Halley's method. That for the tail is formula 26.2.22 of Abramowitz and Stegun.
    """
    if not tail > 1e-300:
        fault_if(tail > 0)
        return np.float64(np.inf if tail == 0 else np.nan)
    root = math.sqrt(2 * math.pi)
    if centre < 0.15:
        x = root * centre * (1 + math.pi / 3 * centre * centre)
    else:
        t = np.sqrt(-2 * np.log(tail))
        x = t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))
    for _ in range(2):
        scaled = x * math.sqrt(0.5)
        error = math.erf(scaled) / 2 - centre if centre < 0.15 else tail - math.erfc(scaled) / 2
        step = error * root * np.exp(x * x / 2)
        x -= step / (1 + x * step / 2)
    return x


def ndtri(p: Any) -> Any:
    return np.copysign(_deviate(abs(p - 0.5), np.minimum(p, 1 - p)), p - 0.5)


def erfinv(y: Any) -> Any:
    fault_if(0 < abs(y) < 1e-300)
    return np.copysign(_deviate(abs(y) / 2, (1 - abs(y)) / 2), y + 0.0) * math.sqrt(0.5)


def gamma(x: Any) -> Any:
    fault_if(x < -170)  # where SciPy's result underflows sooner
    return math.gamma(x)


def gammaln(x: Any) -> Any:
    require(x == 0 or 1e-305 < abs(x) < 1e305)
    return np.inf if x <= 0 and x == np.floor(x) else math.lgamma(x)


def expit(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def log_expit(x: Any) -> Any:
    return np.minimum(x, -0.0) - np.log1p(np.exp(-abs(x)))


def logit(p: Any) -> Any:
    return np.log(p / (1 - p)) if p < 0.25 else np.log1p((2 * p - 1) / (1 - p))


def xlogy(x: Any, y: Any) -> Any:
    return np.float64(0) if x == 0 and y == y else x * np.log(y)


def xlog1py(x: Any, y: Any) -> Any:
    return np.float64(0) if x == 0 and y == y else x * np.log1p(y)


def entr(x: Any) -> Any:
    return np.float64(-np.inf if x < 0 else 0.0) if x <= 0 else -x * np.log(x)


def rel_entr(x: Any, y: Any) -> Any:
    if x != x or y != y:
        return x + y
    if x <= 0 or y <= 0:
        return np.float64(0.0 if x == 0 and y >= 0 else np.inf)
    ratio = x / y
    require(1e-300 < ratio < 1e300)
    return x * (np.log1p((x - y) / y) if 0.5 < ratio < 2 else np.log(ratio))


def log1p(x: Any) -> Any:
    return np.log1p(x)


def expm1(x: Any) -> Any:
    return np.expm1(x)


def cbrt(x: Any) -> Any:
    return np.cbrt(x)
