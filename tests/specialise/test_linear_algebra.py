"""Small linear systems and fits within an iteration."""

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.support.harness import compare, declined, define, reals
from tests.support.numerics import ROWS, agrees, cases, is_declined, loop_of

DOUBLE, SINGLE = 1e-11, 2e-6


@pytest.mark.parametrize(
    "expression",
    cases(
        quick=[
            "np.linalg.solve(z[i], [1, 2, 3])",
            "np.linalg.inv(m[i].T @ m[i])",
            "np.linalg.det(a[i] * i)",
            "np.polyfit(k[i], f[i], deg=2, w=w[i])",
        ],
        slow=[
            "np.linalg.solve(a[i].T, m[i].T)",
            "np.linalg.solve([[0, 1], [i + 1, 7]], k[i, :2])",
            "np.linalg.det(z[i])",
            "np.linalg.cholesky(a[i] @ a[i].T)",
            "np.linalg.lstsq(m[i], v[i], rcond=None)",
            "np.linalg.slogdet(a[i])",
            "np.linalg.lstsq(a[i], m[i].T, -1)[:3]",
            "np.polyfit(f[i], m[i], i)",
            "np.polyfit(f[i], w[i], 2, full=True)",
            "np.polyfit(t, v[i], 2, cov=True)",
            "np.polyfit(range(9), v[i], 2, cov='unscaled')",
        ],
    ),
)
def test_it_has_numpys_values_and_classes(expression):
    agrees(expression, rtol=DOUBLE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "expression",
    [
        "np.linalg.solve(a[i].astype(np.float32), f[i, :3])",
        "np.linalg.inv(z[i].astype(np.complex64))",
        "np.linalg.det(f[i].reshape(3, 3))",
        "np.linalg.lstsq(m[i].astype(np.float32), f[i])",
    ],
)
def test_single_precision_is_kept(expression):
    agrees(expression, rtol=SINGLE)


@pytest.mark.slow
def test_devices_solve_and_fit(device):
    agrees("np.linalg.solve(a[i], np.polyfit(t, v[i], 2))", device, rtol=DOUBLE)


def spoiled(matrix):
    a = reals((ROWS, 3, 3)) + 9 * np.eye(3)
    a[2] = matrix
    return a


SINGULAR = np.arange(1.0, 10.0).reshape(3, 3)  # whose last pivot may or may not round to 0
DOUBTFUL = {
    "zero": np.zeros((3, 3)),
    "singular": SINGULAR / 10,
    "ill-conditioned": SINGULAR + 1e-9 * np.eye(3),
    "tiny": 1e-200 * np.eye(3),
    "NaN": np.diag([1, np.nan, 1]),
    "infinite": np.diag([1, np.inf, 1]),
}


@pytest.mark.parametrize(
    "call",
    cases(
        quick=["solve(s[i], v[i, :3])"],
        slow=["inv(s[i])", "slogdet(s[i])", "lstsq(s[i], v[i, :3])[:3]", "cholesky(s[i] @ s[i].T)"],
    ),
)
def test_a_matrix_for_which_rounding_could_decide_is_left_to_numpy(call):
    function, (results, *others) = loop_of(f"np.linalg.{call}", s=spoiled(1))
    lifted = parallel_loop("i", device="cpu")(function)
    for name, matrix in DOUBTFUL.items():
        if "lstsq" not in call or np.isfinite(matrix).all():  # or LAPACK prints, or never ends
            compare(function, lifted, (results, spoiled(matrix), *others[1:]), DOUBLE)
            loop = lifted.last_report.loops[0]
            assert (loop.device, loop.replays) == ("cpu", 1), name


def test_a_matrix_with_large_pivots_may_still_be_ill_conditioned():
    triangle = np.eye(12) - 8 * np.triu(np.ones((12, 12)), 1)
    agrees("np.linalg.det(s if i == 2 else s * (s > 0))", rtol=DOUBLE, replays=1, s=triangle)


@pytest.mark.slow
def test_the_units_of_the_unknowns_do_not_count():
    units = np.array([1e-9, 1.0, 1e12])
    agrees("np.linalg.solve(a[i] * units, v[i, :3]) * units", rtol=DOUBLE, units=units)


@pytest.mark.slow
def test_a_poor_fit_warns_as_in_numpy():
    function, arguments = loop_of("np.polyfit(t * (i != 2) + 1, v[i], 1)")
    lifted = parallel_loop("i", device="cpu")(function)
    with pytest.warns(np.exceptions.RankWarning) as caught:
        lifted(*arguments)
    assert (len(caught), lifted.last_report.loops[0].replays) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "expression",
    [
        "np.polyfit(t, v[i] * (i != 2) + 0.7, 1)[0] > 0",
        "np.polyfit(t, v[i], 1, rcond=0.99 * (i == 2))",
        "np.linalg.lstsq(m[i, : 2 if i == 2 else 9], v[i, : 2 if i == 2 else 9])[0]",
        "np.linalg.solve(a[i], v[i, : 2 if i == 2 else 3])",
        "np.linalg.inv(a[i, : 2 if i == 2 else 3])",
    ],
)
def test_other_faults(expression):
    agrees(expression, rtol=DOUBLE, replays=1)


def test_singular_values_are_computed_only_if_they_are_read():
    function, arguments = loop_of("np.linalg.lstsq(m[i], v[i])[0]")
    assert "hypot" not in parallel_loop("i")(function).kernel_source("cpu", *arguments)


def solve_each(a, b, out):
    for i in range(len(a)):
        out[i] = np.linalg.solve(a[i], b)


def test_large_matrices_are_left_to_lapack():
    arguments = reals((3, 33, 33)), reals(33), np.zeros((3, 33))
    declined(solve_each, arguments, "`solve` (line")


@pytest.mark.slow
def test_the_limit_is_tested_on_each_entry():
    lifted = parallel_loop("i", device="cpu")(solve_each)
    for n, where in [(32, "cpu"), (33, "python"), (2, "cpu")]:
        compare(solve_each, lifted, (reals((3, n, n)), reals(n), np.zeros((3, n))), 1e-9)
        assert lifted.last_report.loops[0].device == where


@pytest.mark.slow
def test_a_large_matrix_whose_size_the_data_decide_is_a_fault():
    sizes = np.array([3, 12, 33, 1])
    expression = "np.linalg.det(s[: sizes[i], : sizes[i]])"
    agrees(expression, rtol=1e-9, replays=1, s=reals((33, 33)), sizes=sizes)


def test_a_time_loop_keeps_its_large_solve_in_numpy(any_size):
    source = """
        def f(a, u):
            for _ in range(5):
                u[:] = np.linalg.solve(a, u * u + 1)
                u[1:] += 0.5 * u[:-1]
        """
    function = define(source, np=np)
    lifted = parallel_loop(device="cpu")(function)
    compare(function, lifted, (reals((40, 40)), reals(40)))  # to the bit
    assert lifted.last_report.loops[0].device == "cpu"


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("np.linalg.inv(a)", "a 3-dimensional array of `float64` as its `a`"),
        ("np.linalg.lstsq(z[i], v[i, :3])", "array of `complex128` as its `a`"),
        ("np.polyfit(t, v[i], 1.0)", "as its `deg`"),
        ("np.linalg.cholesky(a[i], upper=True)", "with these arguments"),
    ],
)
def test_other_uses_are_declined(expression, why):
    is_declined(expression, why)


def test_exact_floats_and_trapped_errors_decline():
    is_declined("np.linalg.inv(a[i])", 'floats="exact"', floats="exact")
    with np.errstate(over="raise"):
        is_declined("np.linalg.inv(a[i])", "errors are to raise")
