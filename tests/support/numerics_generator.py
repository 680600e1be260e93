"""Seeded programs that call NumPy's numerical functions on arrays of any dtype and layout.

Some of their data have ties, zeros of both signs, NaNs and infinities.
"""

import random
from dataclasses import dataclass

import numpy as np

from tests.support.numerics import ROWS

# N is a number, V a vector of 6 and M a matrix of 6 rows. All of these have NumPy's very bits.
EXACT = {
    "N": [
        "np.percentile({V}, {Q})", "np.quantile({M}, x[i])", "np.nanpercentile({M}, {Q})",
        "np.nanmedian({V})", "np.polyval({V}, {N})", "np.average({V}, weights={V})",
        "np.average({M})", "np.trapezoid({V}, {V})", "np.trapezoid({V}, dx={N})", "np.nansum({M})",
        "np.nanmean({V})", "np.nanmean({M})", "np.nanstd({M})", "np.nanvar({V}, ddof=1)",
        "np.nanmax({V})", "np.nanargmin({M})", "np.nanprod({V})", "np.searchsorted({V}, {N})",
        "int(np.isclose({N}, {N}, 0.5))", "int(np.allclose({V}, {V}, atol={N}))",
        "int(np.array_equal({V}, {V}, True))", "np.nan_to_num({N} / 2)",
        "np.digitize({N}, [-1, 0.5, 3])",
    ],
    "V": [
        "np.cumprod({V})", "np.polyval({V}[:3], {V})", "np.searchsorted({V}, {V}, 'right')",
        "np.nanmean({M}, axis=1)", "np.nanstd({M}, axis=-1)", "np.nanmin({M}, 1)",
        "np.percentile({M}, {Q}, axis=1)", "np.percentile({V}, [0, 10, 45, 50, 90, 100])",
        "np.average({M}, 1, {V}[:3])", "np.trapezoid({M})", "np.nan_to_num({V} / {V})",
        "np.histogram({M}, 6)[0]", "np.histogram({V}, 5, (-2, 3))[1]",
        "({V} * np.isclose({V}, {N}))",
        "np.bincount(k[i], {V}, 6)", "({V} + {N})", "{V}[::-1]",
    ],
    "M": ["np.nan_to_num({M} * 1.5)", "np.polyval({V}[:2], {M})", "{M}[::-1]", "({M} - {N})"],
}  # fmt: skip
# These are only ever outermost, since nothing that is exact may rest on their last bits.
APPROXIMATE = [
    "np.linalg.solve({M}[:3], {V}[:3])", "np.linalg.inv({M}[3:].T)", "np.linalg.det({M}[1:4])",
    "np.linalg.lstsq({M}, {V})[0]", "np.polyfit({V}, {V}, 1)", "np.polyfit({V}, {M}, 2, w={V})",
    "np.corrcoef({V}, {V})", "np.cov({M}.T)", "np.interp({V}, {V}, {V})",
    "np.interp({N}, np.arange(6), {V}, {N})", "np.convolve({V}, {V}[:3], 'same')",
    "np.correlate({V}[:4], {V}, 'full')",
]  # fmt: skip
ATOMS = {
    "N": ["x[i]", "i", "2", "0.75", "p[i, 0]", "q[i, 1]", "(i if i % 2 else x[i])"],
    "V": ["p[i]", "q[i]", "r[i, :, 1]", "k[i]", "[1, i, 2.5, -1, 0, x[i]]", "p[0]"],
    "M": ["m[i]", "n[i].T", "n[0].T"],
    "Q": ["50", "12.5", "(25 * i)", "(100 * x[i])"],
}
DTYPES = [np.float64] * 4 + [np.float32] * 2 + [np.int64, np.int16, np.uint8]


@dataclass
class Program:
    expression: str
    arrays: dict
    rtol: float


class _Writer(dict):
    """Fills each field of a form anew."""

    def __init__(self, rng, depth):
        self._rng, self._depth = rng, depth

    def __missing__(self, sort):
        if sort not in EXACT or self._rng.random() >= self._depth:
            return self._rng.choice(ATOMS[sort])
        return self._rng.choice(EXACT[sort]).format_map(_Writer(self._rng, self._depth - 0.7))


def _array(rng, *shape):
    dtype = np.dtype(DTYPES[rng.integers(len(DTYPES))])
    if dtype.kind != "f":
        values = rng.integers(0 if dtype.kind == "u" else -9, 99, (ROWS, *shape))
    else:
        values = rng.normal(size=(ROWS, *shape)).round(rng.choice([1, 16]))
        odd = rng.random(values.shape) < rng.choice([0, 0, 0.1])
        values[odd] = rng.choice([np.nan, np.nan, np.nan, np.inf, -np.inf], odd.sum())
    return values.astype(dtype, order=rng.choice(["C", "F"]))


def program(seed):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    shapes = {"p": (6,), "q": (6,), "m": (6, 3), "r": (6, 2), "n": (3, 6)}
    arrays = {name: _array(data, *shape) for name, shape in shapes.items()}
    arrays["k"] = data.integers(0, 6, (ROWS, 6))
    if rng.random() < 0.7:
        return Program(f"{{{rng.choice('NV')}}}".format_map(_Writer(rng, 1.0)), arrays, 0.0)
    for array in arrays.values():  # since LAPACK's least squares may never end on an infinity
        array[~np.isfinite(array)] = 1
    has_singles = any(x.dtype == np.float32 for x in arrays.values())
    expression = rng.choice(APPROXIMATE).format_map(_Writer(rng, 0.0))
    return Program(expression, arrays, 1e-5 if has_singles else 1e-9)
