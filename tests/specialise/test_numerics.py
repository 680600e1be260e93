"""Statistics, tables and comparisons of arrays within an iteration."""

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.runtime.devices import nvrtc
from tests.support.harness import compare, job_of
from tests.support.numerics import agrees, cases, is_declined, loop_of


@pytest.mark.parametrize(
    "expression",
    cases(
        quick=[
            "np.polyval(v[i], a[i].T)",
            "np.percentile(long[i], [0, 2.5, 50, 100])",
            "np.nanmedian(gaps[i])",
            "np.average(f[i], weights=u[i])",
            "np.trapezoid(v[i], t)",
            "np.nanstd(gaps[i, 1], ddof=1)",
            "np.nanmax(gaps[i], axis=1)",
            "np.isclose(f[i], v[i], rtol=3e-8, atol=0)",
            "np.array_equal(k[i, i:], k[1, 1:])",
            "t.searchsorted(gaps[i, 1], side='right')",
            "np.bincount(u[i] // 30, v[i], minlength=5)",
            "np.histogram(k[i], bins=6, range=(0, 6))",
        ],
        slow=[
            "np.polyval([1, 2, 3], i), np.polyval(f[i], 0.3), np.polyval(u[i], u[i])",
            "np.quantile(m[i], x[i], axis=-1), np.percentile(np.round(v[i]), 0)",
            "np.flatnonzero(m[i].T > 0), k[i].nonzero(), v[i][np.where(w[i] > i)]",
            "np.vander(f[i], 4), np.vander(u[i, :i], increasing=True)",
            "np.poly1d(v[i])(t), np.poly1d([1, i, 3])(x[i]), line(f[i])",
            "np.percentile(k[i], 30 * i), np.percentile(u[i], 33)",
            "np.percentile(gaps[i], 33) + 1, np.percentile(m[i], 33, axis=0)",
            "np.nanpercentile(gaps[i], 80), np.nanquantile(gaps[i], 0.3, axis=1)",
            "np.nanmedian(k[i, i:]), np.nanmedian(f[i, i:])",
            "np.average(k[i], weights=f[i]), np.average(v[i], weights=v[i] > -1)",
            "np.average(m[i], axis=0, weights=w[i]), np.average(m[i], 1, m[0]), np.average(v[i])",
            "np.trapezoid(f[i], dx=0.1), np.trapezoid(u[i]), np.trapezoid(m[i].T, t)",
            "np.nansum(gaps[i].T, axis=0), np.nansum(k[i] > 2), np.nanprod(gaps[i, 1])",
            "np.nanmean(gaps[i].astype(np.float32), axis=1), np.nanmean(k[i])",
            "np.nanvar(gaps[i], axis=0), np.nanstd(f[i])",
            "np.nanmin(gaps[i]), np.nanargmin(gaps[i]), np.nanargmax(gaps[i], 0)",
            "np.isclose(x[i], 0.5, atol=0.2), np.isclose(i, 2), np.isclose(u[i], k[i], 30)",
            "np.isclose(gaps[i], gaps[1], equal_nan=True), np.allclose(x[i], x[1])",
            "np.allclose(v[i], 0, atol=1.5), np.array_equal(a[i], v[i])",
            "np.array_equal(gaps[i], gaps[1], equal_nan=True), np.array_equal([i, 1], (1, 1))",
            "np.nan_to_num(gaps[i, 1, 1], nan=-1), np.nan_to_num(f[i] / (k[i] > 2), posinf=9)",
            "np.nan_to_num(gaps[i] / k[i]), u[i].cumprod()",
            "np.cumprod(a[i].T), np.bincount(k[i])",
            "np.searchsorted(np.sort(k[i]), i), np.searchsorted(np.cumsum(u[i]), 300.5)",
            "np.digitize(v[i], t), np.digitize(i, [0, 1, 3], right=True)",
            "np.histogram(long[i], 5), np.histogram(m[i], t, density=True)[0]",
        ],
    ),
)
def test_it_has_numpys_bits_and_classes(expression):
    agrees(expression, floats="exact", line=np.poly1d([0.5, 2]))


@pytest.mark.slow
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.6", reason="They are declined.")
def test_so_do_quantiles_of_float32():
    agrees("np.percentile(f[i], 37.3), np.quantile(f[i], x[i]), np.percentile(f[i], (5, 95))")


@pytest.mark.parametrize(
    "expression",
    cases(
        quick=[
            "np.corrcoef(v[i], k[i])",
            "np.cov(m[i], rowvar=False, ddof=i)",
            "np.convolve(w[i, : i + 1], v[i], 'same')",
            "np.interp(gaps[i, 1], t, k[i], left=-1, right=7.5)",
        ],
        slow=[
            "np.cov(v[i], f[i], bias=True), np.corrcoef(m[i].T)",
            "np.corrcoef(v[i], np.full(9, 0.25 * i))",
            "np.convolve(v[i], w[i, :4]), np.convolve(u[i], u[0], 'valid')",
            "np.correlate(v[i], w[i, : i + 1], 'same'), np.correlate(w[i, : i + 1], v[i], 'same')",
            "np.correlate(k[i, : i + 1], v[i], 'full'), np.correlate(v[i], w[i, : i + 1])",
            "np.interp(x[i], t, v[i]), np.interp(t, t, f[i])",
            "np.sinc(v[i] * k[i]), np.sinc(i / 3)",
        ],
    ),
)
def test_it_has_numpys_values_and_classes(expression):
    agrees(expression, rtol=1e-12)


@pytest.mark.parametrize(
    "expression",
    cases(
        quick=[
            "np.searchsorted(long[i], long[0])",
            "np.interp(long[0], long[i] + np.arange(-20, 20) / 9, long[1])",
        ],
        slow=[
            "np.searchsorted(long[i], x[i], 'right')",
            "np.interp(v[i], [-1, 1, 0, 2], [1, 5, 2, 3])",
        ],
    ),
)
def test_a_table_that_is_not_sorted_gives_numpys_result(expression):
    agrees(expression, rtol=1e-12)


MIXTURE = "np.percentile(long[i], 90) + np.interp(x[i], t, v[i]) + np.nanmax(gaps[i])"


def test_devices_have_them(device):
    agrees(MIXTURE, device, rtol=1e-12)


@pytest.mark.slow
def test_nvrtc_compiles_them():
    pytest.importorskip("cuda.bindings.nvrtc")
    function, arguments = loop_of(f"{MIXTURE} + np.linalg.solve(a[i], np.polyfit(t, v[i], 2))[0]")
    source = parallel_loop("i")(function).kernel_source("cuda", *arguments)
    assert nvrtc.build(source, nvrtc.options(90, "close"))


@pytest.mark.parametrize(
    "expression",
    cases(
        quick=[
            "np.nanmin(v[i] + (np.nan if i == 2 else 0)) + 1",
            "np.percentile(v[i], 101 if i == 2 else 50)",
            "np.average(v[i], weights=w[i] * (i != 2))",
        ],
        slow=[
            "np.nanmean(v[i] + (np.nan if i == 2 else 0)) + 1",
            "np.nanargmax(v[i] + (np.nan if i == 2 else 0))",
            "np.quantile(v[i] * (i != 2), 0.5)",  # among zeros of both signs
            "np.cov(v[i, : 1 if i == 2 else 9], w[i, : 1 if i == 2 else 9])",
            "np.bincount(k[i] - 9 * (i == 2))",
            "np.digitize(x[i], -t if i == 2 else t + 0)",
            "np.histogram(v[i] + (np.inf if i == 2 else 0))",
            "np.convolve(v[i], w[i, : abs(i - 2)])",
            "np.interp(x[i], t, v[i] / (i != 2)) + 1",
        ],
    ),
)
def test_numpy_gets_an_iteration_in_which_it_may_warn_or_raise(expression):
    agrees(expression, rtol=1e-12, replays=1)


@pytest.mark.slow
def test_selection_copes_with_any_order_of_the_data():
    function, (results, _) = loop_of("np.percentile(s[i], [0, 1, 33, 50, 99.9])", s=np.ones(1))
    ramp = np.arange(3000.0)
    rows = np.array([ramp, ramp[::-1], np.minimum(ramp, ramp[::-1]), ramp % 2])
    lifted = parallel_loop("i", device="cpu")(function)
    compare(function, lifted, (results, rows))
    assert (lifted.last_report.loops[0].device, lifted.last_report.loops[0].replays) == ("cpu", 0)


def test_a_trapped_error_is_raised_where_numpy_raises_it():
    with np.errstate(over="raise"):
        agrees("np.polyval(v[i], 1e300 if i == 2 else 0.5)", replays=1)


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("np.percentile(v[i], 5, method='lower')", "a string as its `method`"),
        ("np.percentile(m[i], [5, 95], axis=0)", "quantiles along an axis"),
        ("np.cov(v[i])", "an array with no axes"),
        ("np.interp(x[i], t, v[i], period=2)", "with these arguments"),
        ("np.nansum(z[i])", "array of `complex128`"),
    ],
)
def test_other_uses_are_declined(expression, why):
    is_declined(expression, why)


def test_the_model_knows_that_numpy_is_slow_on_single_numbers():
    def calls(expression):
        function, arguments = loop_of(expression)
        return job_of(function, *arguments).plan.mixes[0].python["ufunc"]

    assert calls("np.isclose(x[i], 0.5)") > 20 > calls("np.searchsorted(t, x[i])") > 0
