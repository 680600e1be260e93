"""Distributions of `scipy.stats` in their standard forms, and the steps for `loc` and `scale`.

A recipe such as `t_cdf` stands for the method `cdf` of `stats.t`. It gets the argument and then the
shape parameters. Parameters for which SciPy gives a NaN are a fault.
"""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from liftgpu.specialise.library.numerics.declaration import require

special: Any = importlib.import_module("scipy.special")


def standardised(x: Any, loc: Any, scale: Any) -> Any:
    _check_positive(scale)
    return np.float64((x - loc) / scale)


def probability(q: Any, loc: Any, scale: Any) -> Any:
    _check_positive(scale)
    return q


def scaled_density(density: Any, loc: Any, scale: Any) -> Any:
    return density / scale


def scaled_log_density(density: Any, loc: Any, scale: Any) -> Any:
    return density - np.log(scale)


def unscaled(value: Any, loc: Any, scale: Any) -> Any:
    return value


def scaled_point(x: Any, loc: Any, scale: Any) -> Any:
    return x * scale + loc


def _check_positive(parameter: Any) -> None:
    require(0 < parameter < np.inf)


def _check_interior(q: Any) -> None:
    require(0 < q < 1)


# The normal distribution


def norm_pdf(x: Any) -> Any:
    return np.exp(-(x * x) / 2) / math.sqrt(2 * math.pi)


def norm_logpdf(x: Any) -> Any:
    return -(x * x) / 2 - 0.9189385332046727  # the logarithm of the square root of 2 pi


def norm_cdf(x: Any) -> Any:
    return special.ndtr(x)


def norm_sf(x: Any) -> Any:
    return special.ndtr(-x)


def norm_logcdf(x: Any) -> Any:
    return np.float64(0) if x == np.inf else special.log_ndtr(x)


def norm_logsf(x: Any) -> Any:
    return norm_logcdf(-x)


def norm_ppf(q: Any) -> Any:
    return special.ndtri(q)


def norm_isf(q: Any) -> Any:
    return -special.ndtri(q)


# Student's t


def t_logpdf(x: Any, df: Any) -> Any:
    _check_positive(df)
    constant = np.log(special.poch(df / 2, 0.5)) - (np.log(df) + np.log(np.pi)) / 2
    return constant - (df + 1) / 2 * np.log1p(x * x / df)


def t_pdf(x: Any, df: Any) -> Any:
    return np.exp(t_logpdf(x, df))


def t_cdf(x: Any, df: Any) -> Any:
    _check_positive(df)
    return special.stdtr(df, x)


def t_sf(x: Any, df: Any) -> Any:
    return t_cdf(-x, df)


def t_ppf(q: Any, df: Any) -> Any:
    _check_positive(df)
    _check_interior(q)
    return special.stdtrit(df, q)


def t_isf(q: Any, df: Any) -> Any:
    return -t_ppf(q, df)


# Chi-squared


def chi2_cdf(x: Any, df: Any) -> Any:
    _check_positive(df)
    return np.float64(0) if x <= 0 else special.chdtr(df, x)


def chi2_sf(x: Any, df: Any) -> Any:
    _check_positive(df)
    return np.float64(1) if x <= 0 else special.chdtrc(df, x)


def chi2_ppf(q: Any, df: Any) -> Any:
    _check_positive(df)
    _check_interior(q)
    return 2 * special.gammaincinv(df / 2, q)


# Poisson's


def _check_count(k: Any, mu: Any) -> None:
    require(abs(k) < 1e15 and 0 <= mu < np.inf)


def poisson_logpmf(k: Any, mu: Any) -> Any:
    _check_count(k, mu)
    if k < 0 or k != np.floor(k):
        return np.float64(-np.inf)
    return special.xlogy(k, mu) - special.gammaln(k + 1) - mu


def poisson_pmf(k: Any, mu: Any) -> Any:
    return np.minimum(np.exp(poisson_logpmf(k, mu)), 1.0)


def poisson_cdf(k: Any, mu: Any) -> Any:
    _check_count(k, mu)
    return np.float64(0) if k < 0 else np.clip(special.pdtr(np.floor(k), mu), 0.0, 1.0)


def poisson_sf(k: Any, mu: Any) -> Any:
    _check_count(k, mu)
    return np.float64(1) if k < 0 else np.clip(special.pdtrc(np.floor(k), mu), 0.0, 1.0)
